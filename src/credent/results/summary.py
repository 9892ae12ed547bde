"""Estimates, element by element, as columns of numbers and as text."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from credent.results.diagnostics import sampled_elements
from credent.results.draws import Variable, tails_of

if TYPE_CHECKING:
    from credent.results.posterior import Posterior

_MOST_PRINTED_ROWS = 40
_PRINTED_ELEMENTS_OF_A_LONG_VARIABLE = 5


def summarised(post: "Posterior") -> list[Variable]:
    """Random variables, imputations, and derived quantities that are not one to a row."""
    return [
        v
        for v in post.variables.values()
        if v.is_summarised and (v.observed is None or np.isnan(v.observed).any())
    ]


def columns_of(
    post: "Posterior", variable: Variable, prob: float, limit: int | None = None
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The names and the statistics of a variable's first `limit` elements."""
    from credent.results.convergence import convergence, monte_carlo_errors

    if len(variable.flat) == 1:
        draws, places = (
            post[variable.name].reshape(post.chains, post.draws, -1),
            np.arange(math.prod(variable.shape)),
        )
    else:
        draws, places = sampled_elements(variable, post.chains)
    draws, places = draws[..., :limit].astype(float), places[:limit]
    pooled, (low, high) = draws.reshape(post.chains * post.draws, -1), tails_of(prob)
    r_hat, bulk, tail = convergence(draws)
    with np.errstate(all="ignore"):
        lower, upper = np.quantile(pooled, (low, high), axis=0)
        columns = {"mean": pooled.mean(axis=0), "sd": pooled.std(axis=0, ddof=min(1, len(pooled) - 1))}
    columns |= {f"{100 * low:g}%": lower, f"{100 * high:g}%": upper, "mcse": monte_carlo_errors(draws)[0]}
    if post.closed_form(variable.name) is not None:
        exact = (post.mean(variable.name), post.sd(variable.name), *post.interval(variable.name, prob))
        columns |= {key: np.ravel(values)[places] * 1.0 for key, values in zip(columns, exact, strict=False)}
        columns["mcse"] = np.zeros(len(places))
    names = variable.element_names()
    return [names[place] for place in places], columns | {"ess_bulk": bulk, "ess_tail": tail, "r_hat": r_hat}


def _number(value: float, sd: float) -> str:
    """A value to the precision that its standard deviation warrants."""
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return "-" if math.isnan(value) else f"{value:.4g}"
    last_digit = math.floor(math.log10(sd)) - 1
    if -7 <= last_digit <= 6:
        return f"{value:.{max(0, -last_digit)}f}"
    return f"{value:.{int(np.clip(math.floor(math.log10(max(abs(value), sd))) - last_digit, 1, 15))}e}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    full = [row for row in rows if len(row) > 1]
    widths = [max(len(row[at]) for row in full) for at in range(len(full[0]))]
    return [
        "  ".join(
            cell.rjust(width) if at else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=False))
        ).rstrip()
        for row in rows
    ]


def _printable(name: str) -> str:
    """Labels are users' text, and must not move the cursor or start a line of their own."""
    return name if name.isprintable() else repr(name)[1:-1]


def table_text(post: "Posterior") -> list[str]:
    variables = summarised(post)
    sizes = [math.prod(v.shape) if v.observed is None else int(np.isnan(v.observed).sum()) for v in variables]
    limit = None if sum(sizes) <= _MOST_PRINTED_ROWS else _PRINTED_ELEMENTS_OF_A_LONG_VARIABLE
    rows = [["", "mean", "sd", "2.5%", "97.5%", "ess", "r_hat"]]
    for variable, size in list(zip(variables, sizes, strict=True))[:_MOST_PRINTED_ROWS]:
        names, columns = columns_of(post, variable, 0.95, limit)
        for at, name in enumerate(names):
            estimates = [_number(columns[key][at], columns["sd"][at]) for key in rows[0][1:5]]
            checks = [
                f"{columns[key][at]:.{digits}f}".replace("nan", "-")
                for key, digits in (("ess_bulk", 0), ("r_hat", 3))
            ]
            rows.append([_printable(name), *estimates, *checks])
        if size > len(names):
            rows.append([f"... and {size - len(names):,} more of {variable.name}; see summary()"])
    if len(variables) > _MOST_PRINTED_ROWS:
        rows.append([f"... and {len(variables) - _MOST_PRINTED_ROWS} more variables; see summary()"])
    return _aligned(rows)
