"""What a reader needs in order to get a fit again: the call, the versions, and a digest of the data."""

import hashlib
import platform
from importlib.metadata import version
from typing import Any

import numpy as np

from credent.inputs.columns import Column
from credent.language.lengths import without_additions
from credent.options import Options
from credent.plots.page import Block, Code, Table
from credent.results.posterior import Posterior

_ALWAYS_SHOWN = ("draws", "chains", "seed")
_SHOWN_IF_CHANGED = ("method", "rewrite", "repair", "target_accept", "max_depth", "device")
_MOST_ARRAYS = 40


def _literal(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    return repr(value) if isinstance(value, str | int | float | None) else "..."


def _keywords(values: dict[str, str]) -> list[str]:
    return [
        f"{name}={text}" if name.isidentifier() else f"**{{{name!r}: {text}}}"
        for name, text in values.items()
    ]


def _fit_options(post: Posterior) -> list[str]:
    options, usual = post.options, Options()
    names = [name for name in _SHOWN_IF_CHANGED if getattr(options, name) != getattr(usual, name)]
    chosen = {name: getattr(options, name) for name in (*names, *_ALWAYS_SHOWN)} | dict(options.extras)
    return _keywords({name: _literal(value) for name, value in chosen.items()})


def _data_of(post: Posterior) -> tuple[str, dict[str, Any], dict[str, Any], dict[str, np.ndarray]]:
    """The model's name, its inputs, what was set, and what was observed."""
    if saved := post.saved:
        return saved.model, saved.inputs, saved.interventions, saved.observations
    statement = post.statement("be reported")
    observed = {name: seen.values for name, seen in statement.observations.items()}
    return statement.function.__name__, dict(statement.inputs), dict(statement.interventions), observed


def model_name(post: Posterior) -> str:
    return post.formula.text if post.formula else _data_of(post)[0]


def observation_count(post: Posterior) -> int:
    return sum(int(np.count_nonzero(~np.isnan(values))) for values in _data_of(post)[3].values())


def _call(post: Posterior) -> str:
    name, all_inputs, *parts = _data_of(post)
    own = without_additions(all_inputs)
    added = "".join(f"# Times that updates {key}: {n}\n" for key, n in all_inputs.items() if key not in own)

    def arguments(values: dict[str, Any]) -> str:
        texts = {key: _literal(value).replace("...", f"data[{key!r}]") for key, value in values.items()}
        return ", ".join(_keywords(texts))

    inputs, interventions, observed = map(arguments, (own, *parts))
    steps = f".do({interventions})" * bool(interventions) + f".given({observed})" * bool(observed)
    return f"{added}problem = {name}({inputs})\npost = problem{steps}.fit({', '.join(_fit_options(post))})"


def _formula_call(post: Posterior) -> str:
    """The priors are written out, since any of them may have been the user's own."""
    formula = post.formula
    options = [f"family={formula.family!r}", f"link={formula.link!r}", *_fit_options(post)]
    options += ["missing='drop'"] * formula.recipe.drops_missing
    priors = [f"    {name!r}: {text!r}," for name, text in formula.recipe.priors.items()]
    call = f"post = cr.regress({formula.text!r}, data, priors=priors, {', '.join(options)})"
    return "\n".join(["priors = {", *priors, "}", call])


def _digest(values: np.ndarray) -> str:
    content = repr(values.tolist()).encode() if values.dtype.kind == "O" else values.tobytes()
    return hashlib.sha256(content).hexdigest()[:12]


def reproduction(post: Posterior, command: str | None) -> list[Block]:
    _, inputs, _, observed = _data_of(post)
    arrays = {name: value.values for name, value in inputs.items() if isinstance(value, Column)} | observed
    arrays = post.formula.table if post.formula else arrays
    rows = [
        [name, " × ".join(f"{size:,}" for size in values.shape) or "1", _digest(values)]
        for name, values in list(arrays.items())[:_MOST_ARRAYS]
    ]
    versions = f"Credent {version('credent')}, NumPy {np.__version__} and Python {platform.python_version()}"
    blocks: list[Block] = [Code(_formula_call(post) if post.formula else _call(post))]
    if command:
        blocks[:0] = [Code(command), "Or in Python, where data is the table:"]
    if post.history is not None:
        blocks.append(
            "This posterior came from update(). The call fits all its data at once, with other draws."
        )
    return [
        *blocks,
        Table(["Data", "Size", "SHA-256, first 12 digits"], rows),
        f"This report was made with {versions}, on {platform.system()} {platform.machine()}.",
    ]
