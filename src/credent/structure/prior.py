"""The prior over graphs: a weight for each number of parents, and the edges that are ruled in or out."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from credent.errors import ModelError
from credent.networks.graphs import parents_first
from credent.networks.labelled import names_in
from credent.structure.data import Cases

# Far beyond what data support in practice, and what keeps a sampled graph's storage small.
MOST_PARENTS = 30


class GraphPrior(NamedTuple):
    """A graph's log weight is the sum of `by_size` over its nodes. The matrices are by parent and child."""

    by_size: np.ndarray  # It ends at the largest number of parents allowed.
    allowed: np.ndarray
    required: np.ndarray


def graph_prior(
    cases: Cases, prior: Any, max_parents: int | None, required: Any, forbidden: Any, tiers: Any
) -> GraphPrior:
    names, nodes = cases.names, len(cases.names)
    needed, banned = _edge_matrix(cases, required, "required"), _edge_matrix(cases, forbidden, "forbidden")
    backwards = _against_tiers(cases, tiers)
    for ruled_out, why in ((banned, "is forbidden too"), (backwards, "points to an earlier tier")):
        for parent, child in np.argwhere(needed & ruled_out):
            raise ModelError(
                f"The required edge {names[parent]} -> {names[child]} {why}. Drop one of the two."
            )
    parents_first(named_parents(names, needed))
    limit = min(nodes - 1, MOST_PARENTS, nodes if max_parents is None else max_parents)
    for child in np.flatnonzero(needed.sum(axis=0) > limit):
        raise ModelError(
            f"'{names[child]}' has {needed[:, child].sum()} required parents, but the limit is {limit}. "
            "Raise max_parents, or require fewer."
        )
    allowed = ~(banned | backwards | needed.T | np.eye(nodes, dtype=bool))
    return GraphPrior(_by_size(prior, nodes, limit), allowed.view(np.uint8), needed.view(np.uint8))


def named_parents(names: tuple[str, ...], edges: np.ndarray) -> dict[str, tuple[str, ...]]:
    """A matrix by parent and child, as each node's parents."""
    return {name: tuple(names[at] for at in np.flatnonzero(edges[:, to])) for to, name in enumerate(names)}


def _by_size(prior: Any, nodes: int, limit: int) -> np.ndarray:
    if isinstance(prior, numbers.Real) and 0 < float(prior) < 1:
        return np.arange(limit + 1) * math.log(float(prior) / (1 - float(prior)))
    name = prior.lower() if isinstance(prior, str) else None
    if name == "uniform":
        return np.zeros(limit + 1)
    if name in ("sparse", "fair"):
        return -np.log([float(math.comb(nodes - 1, size)) for size in range(limit + 1)])
    raise ModelError(
        f"The prior {prior!r} is not known. Use 'uniform', 'sparse', or a number between 0 and 1 for how "
        "likely an edge is."
    )


def _edge_matrix(cases: Cases, edges: Any, what: str) -> np.ndarray:
    if isinstance(edges, Mapping):
        raise ModelError(f"Give the {what} edges as a list of (parent, child) pairs.")
    matrix, items = np.zeros((len(cases.names),) * 2, bool), names_in(edges)
    is_one_pair = len(items) == 2 and all(isinstance(item, str) and "->" not in item for item in items)
    for edge in [items] if is_one_pair else items:
        ends = [end.strip() for end in edge.split("->")] if isinstance(edge, str) else names_in(edge)
        if len(ends) != 2:
            raise ModelError(
                f"The {what} edge {edge!r} must be a (parent, child) pair, or 'parent -> child'."
            )
        if what == "required" or cases.left_out.keys().isdisjoint(ends):
            matrix[cases.index(ends[0]), cases.index(ends[1])] = True
    return matrix


def _against_tiers(cases: Cases, tiers: Any) -> np.ndarray:
    """The edges from a later tier to an earlier one. A variable in no tier is free."""
    rank = np.full(len(cases.names), np.nan)
    if isinstance(tiers, Mapping):
        tiers = [[name for name in tiers if tiers[name] == level] for level in sorted(set(tiers.values()))]
    for level, tier in enumerate(names_in(tiers)):
        for name in names_in(tier):
            if name not in cases.left_out:
                if rank[cases.index(name)] < level:
                    raise ModelError(f"'{name}' is in two tiers. Keep it in one.")
                rank[cases.index(name)] = level
    return rank[:, None] > rank[None, :]
