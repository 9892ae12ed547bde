"""Independent variables, given that they increase along the last axis."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from credent.distributions.base import Distribution, Moments, as_shape
from credent.distributions.compound import Compound, draw_by_rejection
from credent.distributions.last_axis import sum_last
from credent.distributions.logspace import select
from credent.distributions.order_cells import distinct_rows, draw_in_order, log_probability_in_order
from credent.distributions.vector_support import Increasing
from credent.errors import ModelError, ShapeError
from credent.graph.axes import PLAIN, Axes, Shape
from credent.graph.clock import data_work
from credent.graph.node import Node, data, source_of

# Each different row of parameters costs a quadrature of some milliseconds.
_MOST_QUADRATURES = 200


def _event_of(base: Distribution) -> tuple[Shape, Axes]:
    batch, axes = base.batch()
    declared = as_shape(base.placement.get("shape", ()), "shape=")
    if declared and batch[-1:] in ((), (1,)):
        return declared[-1:], (PLAIN,)
    if not batch:
        raise ShapeError(
            f"{base!r} has no axis of known length to order. Give it shape=, as in "
            "Normal(0, sd=1, shape=3).ordered(), or a vector as a parameter."
        )
    return batch[-1:], axes[-1:]


def _is_identical_along_last_axis(base: Distribution) -> bool:
    varying = []

    def note(node: Node, rank: int) -> Node:
        source = node.args[0] if node.op == "expand" else node
        axis = source.ndim - rank - 1
        if axis >= 0 and source.shape[axis] > 1:
            varying.append(not source.is_data or not (source.value == source.value.take([0], axis)).all())
        return node

    base.map(note)
    return not any(varying)


class Ordered(Compound):
    """What `distribution.ordered()` gives.

    Identical components are in order with probability 1 / k!, whatever their parameters. For others the
    parameters must be data, and the probability is found by quadrature when it is first needed.
    """

    event_is_placed = True

    def __init__(self, base: Distribution) -> None:
        if base.event()[0] or base.support.discrete:
            raise ModelError(
                f"{base!r} cannot be ordered: ordered() takes a continuous distribution over single numbers, "
                "repeated along an axis."
            )
        self._event = _event_of(base)
        self.is_identical = _is_identical_along_last_axis(base)
        super().__init__([base], {}, base.placement, absorbs_axis=True)
        self._needs_quadrature = base.is_proper and not self.is_identical
        if self._needs_quadrature:
            self._require_fixed_and_possible()

    def _require_fixed_and_possible(self) -> None:
        if not all(node.is_data for node in self.nodes()):
            raise ModelError(
                f"{self!r} has unlike components with random parameters, so the probability that they are in "
                "order has no formula. Give all components the same parameters, with shape=, or make the "
                "parameters constant, or add up positive steps: first + np.cumsum(steps)."
            )
        lower, upper = (
            np.broadcast_to(end.value, self.base.batch()[0]) for end in self.base.interval().ends()
        )
        if (np.maximum.accumulate(lower, axis=-1) >= upper).any():
            raise ModelError(
                f"{self.base!r} can never be in increasing order. Make its ranges overlap or rise."
            )

    @cached_property
    def _log_probability(self) -> Node | None:
        """None if the quadrature does not settle, or there would be too many."""
        shape, axes = self.batch()
        with data_work:
            rows, found = distinct_rows(self.base, shape), np.full(math.prod(shape), np.nan)
            for positions, row in rows if len(rows) <= _MOST_QUADRATURES else []:
                found[positions] = log_probability_in_order(row)
        return data(found.reshape(shape), axes, source_of(self.nodes())) if np.isfinite(found).all() else None

    def map(self, function: Callable[[Node, int], Node]) -> Self:
        mapped = super().map(function)
        vars(mapped).pop("_log_probability", None)
        return mapped

    def up_to_a_constant(self) -> Self:
        unscaled = copy.copy(self)
        unscaled._needs_quadrature = False
        return unscaled

    def __repr__(self) -> str:
        return f"{self.base!r}.ordered()"

    def _title(self) -> str:
        return f"Ordered {self.base._title()}"

    @property
    def base(self) -> Distribution:
        return self.parts[0]

    @property
    def support(self) -> Increasing:
        return Increasing(self.base.interval())

    @property
    def is_proper(self) -> bool:
        return self.base.is_proper

    @property
    def is_normalised(self) -> bool:
        return not self._needs_quadrature or self._log_probability is not None

    def event(self) -> tuple[Shape, Axes]:
        return self._event

    def ordered(self) -> Distribution:
        return self

    def truncated(self, lower: Any = None, upper: Any = None) -> Distribution:
        return self.base.truncated(lower, upper).ordered()

    def _log_density(self, x: Node) -> Node:
        independent = sum_last(self.base.log_kernel(x))
        if self.is_proper and self.is_identical:
            return independent + math.lgamma(x.shape[-1] + 1)
        constant = self._log_probability if self._needs_quadrature else None
        return independent if constant is None else independent - constant

    def _moments(self) -> Moments:
        raise ModelError(f"The moments of {self!r} have no formula. Estimate them from sample(n).")

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        def independent(remaining: Ordered, shape: Shape) -> np.ndarray:
            return remaining.base.draw(rng, shape + self._event[0])

        def by_cells(remaining: Ordered, count: int) -> np.ndarray:
            draws = np.empty((count, *self._event[0]))
            for positions, row in distinct_rows(remaining.base, (count,)):
                draws[positions] = draw_in_order(rng, row, positions.size)
            return draws

        if self.is_identical:
            return np.sort(independent(self, size))
        return draw_by_rejection(self, size, independent, by_cells)

    def typical(self) -> Node:
        (batch, batch_axes), (event, event_axes), support = self.batch(), self._event, self.support
        fallback = support.constrain(data(np.zeros(batch + event), batch_axes + event_axes))[0]
        try:
            rising = self.base.quantile(data((np.arange(event[0]) + 0.5) / event[0]))
        except ModelError:
            return fallback
        return select(support.contains(rising)[..., None], rising, fallback)
