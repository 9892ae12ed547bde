"""The posterior of a model with Python loops, as one of the same model in arrays."""

import copy
from functools import partial

import numpy as np

from credent.planning.stacking import Stacking, stacked
from credent.results.draws import variables_of
from credent.results.posterior import Posterior


def in_arrays(post: Posterior, purpose: str) -> tuple[Posterior, Stacking | None]:
    """Its statement and variables are the stacked ones. A model with no loop gives the posterior itself."""
    if (stacking := stacked(post.statement(purpose))) is None:
        return post, None
    draws_of = partial(stacking.draws, draws_of=lambda name: post.variables[name].flat)
    view = copy.copy(post)
    view.variables = variables_of(stacking.statement, lambda node: draws_of(node.attr), is_posterior=True)
    view.problem = lambda: stacking.statement
    return view, stacking


def rows_by_member(stacking: Stacking, stack: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Share out an array that has a row for each element of a stack that is not missing."""
    names, seen = stacking.members[stack], stacking.declared.observations
    counts = [seen[name].values.size - seen[name].missing_count for name in names]
    return dict(zip(names, np.split(rows, np.cumsum(counts)[:-1]), strict=True))
