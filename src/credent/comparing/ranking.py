"""Ranks fitted models of the same data."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from credent.errors import CredentError, DataError, FitError
from credent.results.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd

    from credent.comparing.loo import Loo

Score = TypeVar("Score")


def _observations(post: Posterior) -> dict[str, np.ndarray]:
    if post.saved is not None:
        found = dict(post.saved.observations)
    else:
        found = {name: seen.values for name, seen in post.statement("be compared").observations.items()}
    return {name: values.ravel() for name, values in found.items() if not np.isnan(values).all()}


def require_same_data(posteriors: Mapping[str, Posterior]) -> None:
    is_mapping = isinstance(posteriors, Mapping) and not isinstance(posteriors, Posterior)
    if not (is_mapping and posteriors and all(isinstance(post, Posterior) for post in posteriors.values())):
        raise CredentError('Pass a dict from names to fitted posteriors: {"line": post, "curve": other}.')
    (first, expected), *others = ((name, _observations(post)) for name, post in posteriors.items())
    for name, seen in others:
        for variable in sorted(expected.keys() | seen.keys()):
            is_shared = variable in expected and variable in seen
            if not (is_shared and np.array_equal(expected[variable], seen[variable], equal_nan=True)):
                fault = "they observe different values of" if is_shared else "only one of them observes"
                raise DataError(
                    f"'{first}' and '{name}' were fitted to different data: {fault} '{variable}'. Give every "
                    "model the same observations, under the same names and in the same order."
                )


def shares_of(weights: Any, names: list[str], subject: str) -> np.ndarray:
    """A weight for each name, from a dict or a column of a table, scaled to sum to 1."""
    given = dict(weights) if hasattr(weights, "keys") else {}
    if set(given) != set(names):
        raise CredentError(f"{subject} must be a dict with a number for each of {names}, and no other.")
    values = np.array([given[name] for name in names], float)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.sum() > 0):
        raise CredentError(f"{subject} must be finite, not negative and not all 0, but it is {given}.")
    return values / values.sum()


def model_probabilities(log_evidences: np.ndarray, prior: np.ndarray | float = 1.0) -> np.ndarray:
    with np.errstate(divide="ignore"):
        log_joint = log_evidences - log_evidences.max() + np.log(prior)
    weights = np.exp(log_joint - log_joint.max())
    return weights / weights.sum()


def _scores(
    posteriors: Mapping[str, Posterior], score: Callable[[Posterior], Score], notes: dict[str, list[str]]
) -> dict[str, Score]:
    """Each model's score, or else a note of why it has none."""
    found = {}
    for name, post in posteriors.items():
        try:
            found[name] = score(post)
        except CredentError as error:
            notes[name].append(str(error))
    return found


def _stacking_weights(log_densities: np.ndarray) -> np.ndarray:
    """The mixture of models that best predicts the points left out, from log densities by (model, point)."""
    from scipy.optimize import minimize

    densities = np.exp(log_densities - log_densities.max(axis=0))

    # Weights that minimise this sum to 1 by themselves, so bounds are the only constraints.
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = weights @ densities
        return weights.sum() - np.log(mixed).mean(), 1.0 - (densities / mixed).mean(axis=1)

    count, options = len(densities), {"ftol": 1e-14, "gtol": 1e-9}
    found = minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(1e-12, 1)] * count, options=options
    ).x
    return found / found.sum()


def _loo_columns(loos: dict[str, "Loo"]) -> dict[str, dict[str, float]]:
    from credent.comparing.loo import error_of_sum

    best = max(loos.values(), key=lambda loo: loo.elpd, default=None)
    gaps = {name: loo.elpd_i - best.elpd_i for name, loo in loos.items()} if best else {}
    return {
        "elpd_loo": {name: loo.elpd for name, loo in loos.items()},
        "elpd_error": {name: loo.se for name, loo in loos.items()},
        "elpd_difference": {name: gap.sum() for name, gap in gaps.items()},
        "difference_error": {name: error_of_sum(gap) for name, gap in gaps.items()},
        "p_loo": {name: loo.p for name, loo in loos.items()},
    }


def compare(posteriors: Mapping[str, Posterior], prior: Mapping[str, float] | None = None) -> "pd.DataFrame":
    """A row for each model, best first: by posterior probability, or by LOO if some model has no evidence.

    `prior` weighs the models, equally by default. Bayes factors are over the model with the most evidence.
    """
    import pandas as pd

    from credent.results.frames import WholeFrame

    require_same_data(posteriors)
    names = list(posteriors)
    shares = 1.0 if prior is None else shares_of(prior, names, "prior")
    notes: dict[str, list[str]] = {name: [] for name in names}
    evidences = _scores(posteriors, Posterior.log_evidence, notes)
    loos = _scores(posteriors, Posterior.loo, notes)
    is_alike = len({(loo.names, len(loo.elpd_i)) for loo in loos.values()}) <= 1
    for name, loo in loos.items():
        notes[name].append(loo.warning if is_alike else "The models divide the data into different points.")
    loos = loos if is_alike else {}
    has_evidence = len(evidences) == len(names)
    if not has_evidence and len(loos) < len(names):
        reasons = "".join(f"\n- {name}: {note}" for name in names for note in notes[name] if note)
        raise FitError(f"Neither the evidence nor LOO is known for all of these models.{reasons}")

    table = WholeFrame(index=pd.Index(names, name="model"))

    def column(values: Mapping[str, float]) -> list[float]:
        return [values.get(name, np.nan) for name in names]

    values = np.array(column({name: estimate.value for name, estimate in evidences.items()}))
    table["log_evidence"] = values
    table["evidence_error"] = column({name: estimate.error for name, estimate in evidences.items()})
    table["log_bayes_factor"] = values - values.max()
    table["bayes_factor"] = np.exp(values - values.max())
    table["probability"] = model_probabilities(values, shares)
    for heading, by_name in _loo_columns(loos).items():
        table[heading] = column(by_name)
    pointwise = np.array([loo.elpd_i for loo in loos.values()])
    table["stacking_weight"] = _stacking_weights(pointwise) if len(loos) == len(names) else np.nan
    table["note"] = [" ".join(notes[name]).strip() for name in names]
    # Probabilities underflow to 0 together, and the evidence still orders those.
    keys = ["probability", "log_evidence"] if has_evidence else ["elpd_loo"]
    table = table.sort_values(keys, ascending=False, kind="stable")
    table.attrs["ranked_by"] = keys[0]
    return table
