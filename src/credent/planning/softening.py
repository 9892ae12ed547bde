"""A stand-in for a density that is zero almost everywhere, which slopes towards the possible states."""

from dataclasses import replace

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.support import REAL, Integers, Support, Values
from credent.graph.node import Node, variable
from credent.graph.structural import plain
from credent.planning.blankets import is_wall, unsummed
from credent.planning.gibbs_steps import few_values
from credent.planning.mixed_target import MixedTarget
from credent.planning.sites import Site, Sites

_FURTHEST = 1e15


class _Tethered(Distribution):
    """A weak pull back to where a search began, which keeps what no constraint guides from wandering off."""

    def __init__(self, anchor: Node, support: Support) -> None:
        super().__init__({"anchor": anchor}, {})
        self._support = support

    @property
    def support(self) -> Support:
        return self._support

    def _log_density(self, x: Node) -> Node:
        return -np.log1p((plain(x) - self.anchor) ** 2)


def _shortfall(condition: Node) -> Node:
    """Zero where a condition holds. Elsewhere it is at least 1, and more the further a comparison is off."""
    if condition.op == "logical_or" and condition.args[1].is_data:
        return np.where(plain(condition.args[1]), 0.0, _shortfall(condition.args[0]))
    if condition.op in ("logical_and", "logical_or"):
        combine = np.add if condition.op == "logical_and" else np.minimum
        return combine(*map(_shortfall, condition.args))
    if condition.op in ("equal", "less", "less_equal"):
        gap = abs(plain(condition.args[0]) * 1.0 - plain(condition.args[1]))
        return np.where(plain(condition), 0.0, 1.0 + np.where(gap < _FURTHEST, gap, _FURTHEST))
    return np.where(plain(condition), 0.0, 1.0)


def _violation(term: Node) -> Node:
    if is_wall(term):
        return _shortfall(term.args[0])
    if term.op == "where" and term.args[0].is_data:
        return np.where(plain(term.args[0]), *map(_violation, term.args[1:]))
    if term.op == "multiply" and term.args[0].is_data:
        return _violation(term.args[1])
    return np.where(abs(plain(term)) < np.inf, 0.0, 1.0)


def softened(mixed: MixedTarget, strictness: Node) -> tuple[Sites, dict[Node, Node]]:
    """A model of the same coordinates, whose density falls with every violation; and each one's anchor."""
    anchors = {node: variable("anchor", node.shape) for node in mixed.target.columns}
    latents = [Site(c.site.item, _Tethered(anchors[c.free], REAL), c.free) for c in mixed.target.coordinates]
    for site in mixed.discrete.latents:
        values = few_values(site)
        support = Integers() if values is None else Values(values)
        latents.append(replace(site, distribution=_Tethered(anchors[site.value], support)))
    parts = [(item, part) for item, term in mixed.terms for part in unsummed(term) if not part.is_data]
    factors = [(item, -strictness * _violation(part)) for item, part in parts]
    return Sites(latents, [], factors), anchors
