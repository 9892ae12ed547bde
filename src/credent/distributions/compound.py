"""What distributions that are built from other distributions share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from credent.distributions.base import Distribution, Placement
from credent.distributions.inversion import elements
from credent.distributions.last_axis import all_last
from credent.distributions.support import Requirement
from credent.errors import ModelError
from credent.graph.axes import Axes, Shape, broadcast
from credent.graph.node import Node, data

# A round of rejection that keeps a smaller share than this is slower than the exact fallbacks.
_LEAST_ACCEPTANCE = 0.15


class Compound(Distribution):
    """A distribution with `parts`, besides any parameters of its own.

    If `absorbs_axis`, the last axis of the parts' batch belongs to one distribution of this kind.
    """

    def __init__(
        self, parts: list[Distribution], parameters: dict[str, Any], placement: Placement, absorbs_axis: bool
    ) -> None:
        for part in parts:
            if part.has_point_masses:
                raise ModelError(
                    f"{part!r} has both masses and a density, so no other distribution can be built on it. "
                    "Truncate or mix first, and apply censored() or Hurdle last, once."
                )
        self.absorbs_axis = absorbs_axis
        self.parts = [part.map(_with_batch_axis) for part in parts] if absorbs_axis else parts
        super().__init__(parameters, placement)

    def batch(self) -> tuple[Shape, Axes]:
        kept = slice(-1) if self.absorbs_axis else slice(None)
        batches = [part.batch() for part in self.parts]
        return broadcast([super().batch(), *((shape[kept], axes[kept]) for shape, axes in batches)])

    def nodes(self) -> list[Node]:
        return super().nodes() + [node for part in self.parts for node in part.nodes()]

    def map(self, function: Callable[[Node, int], Node]) -> Self:
        mapped = super().map(function)
        mapped.parts = [
            part.map(lambda node, rank: function(node, rank + self.absorbs_axis)) for part in self.parts
        ]
        return mapped

    def requirements(self) -> list[Requirement]:
        inherited = [requirement for part in self.parts for requirement in part.requirements()]
        if self.absorbs_axis:
            inherited = [
                replace(each, condition=all_last(each.holds)) if each.holds.shape else each
                for each in inherited
            ]
        return inherited + super().requirements()


def _with_batch_axis(node: Node, rank: int) -> Node:
    return node if node.ndim > rank else node[None]


def draw_by_rejection(
    distribution: Any,
    size: Shape,
    propose: Callable[[Any, Shape], np.ndarray],
    fallback: Callable[[Any, int], np.ndarray],
) -> np.ndarray:
    """Keep the proposals that lie in the support, for as long as enough do, and draw the rest another way.

    Both functions take the distributions that still need a draw. Each way is exact, so their blend is.
    """
    event = distribution.event()[0]
    proposals = np.array(propose(distribution, size))
    is_kept = distribution.support.contains(data(proposals))
    draws, pending = proposals.reshape(-1, *event), np.flatnonzero(~is_kept.value)
    tried = len(draws)
    while pending.size:
        remaining = elements(distribution, size, pending)
        if pending.size > (1 - _LEAST_ACCEPTANCE) * tried:
            draws[pending] = fallback(remaining, pending.size)
            break
        tried = pending.size
        draws[pending] = proposals = propose(remaining, (tried,))
        pending = pending[~remaining.support.contains(data(proposals)).value]
    return draws.reshape(size + event)
