"""Predictions that carry the uncertainty about which model is right."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credent.comparing.ranking import model_probabilities, require_same_data, shares_of
from credent.comparing.trust import require_trusted
from credent.language.statement import input_defaults
from credent.results.draws import Draws, Variable
from credent.results.posterior import Posterior
from credent.seeds import seed_sequence


def _mixed(variables: Sequence[Variable], picks: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    # What is the same in every draw is held once.
    parts = [v.flat[rows % len(v.flat)] for v, rows in zip(variables, picks, strict=True) if len(rows)]
    return np.concatenate(parts)[order]


def _is_shared(name: str, predictions: Sequence[Draws]) -> bool:
    if not all(name in each for each in predictions):
        return False
    first, *others = (each.variables[name] for each in predictions)
    return all(
        other.shape == first.shape
        and all(
            np.array_equal(a.labels, b.labels)
            for a, b in zip(first.dimensions, other.dimensions, strict=True)
        )
        for other in others
    )


def predict_averaged(
    posteriors: Mapping[str, Posterior],
    inputs: Any = None,
    *,
    weights: Mapping[str, float] | None = None,
    seed: int | None = None,
    **keywords: Any,
) -> Draws:
    """As `Posterior.predict`, with each draw from one model. It holds the variables that all of them have.

    `weights` defaults to the posterior probabilities of the models, under equal prior ones.
    """
    require_same_data(posteriors)
    posts = list(posteriors.values())
    for post in posts:
        require_trusted(post, "Averaging", may_approximate=True)
    if weights is None:
        shares = model_probabilities(np.array([post.log_evidence().value for post in posts]))
    else:
        shares = shares_of(weights, list(posteriors), "weights")
    rng = np.random.default_rng(seed_sequence(seed, "averaging"))
    accepted = [input_defaults(post.statement("predict").function) for post in posts]
    # What no model takes as an input is `given`, `do` or a mistake, and each model must see it.
    for_all = keywords.keys() - {name for names in accepted for name in names}
    predictions = [
        post.predict(
            inputs,
            seed=int(rng.integers(2**63)),
            **{name: value for name, value in keywords.items() if name in own or name in for_all},
        )
        for post, own in zip(posts, accepted, strict=True)
    ]
    # No model is asked for more draws than it has, so none is used twice.
    smallest = min(posts, key=lambda post: post.chains * post.draws)
    total = smallest.chains * smallest.draws
    picks = [
        rng.choice(post.chains * post.draws, count, replace=False)
        for post, count in zip(posts, rng.multinomial(total, shares), strict=True)
    ]
    order, variables = rng.permutation(total), {}
    for name in (name for name in predictions[0] if _is_shared(name, predictions)):
        each = [prediction.variables[name] for prediction in predictions]
        variables[name] = replace(each[0], compute=partial(_mixed, each, picks, order))
    return Draws(variables, (smallest.chains, smallest.draws))
