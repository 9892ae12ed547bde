"""Normal effects that sum to zero, which an intercept cannot be confused with."""

import math
from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement, as_shape
from credent.distributions.last_axis import sum_last
from credent.distributions.logspace import log_of
from credent.distributions.support import POSITIVE, Support
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.distributions.usage import refuse
from credent.distributions.vector_support import ZERO_SUM
from credent.errors import ShapeError
from credent.graph.axes import PLAIN, Axes, Shape
from credent.graph.node import Node, data
from credent.inputs import labels


class ZeroSumNormal(Distribution):
    """Independent Normal(0, sd) values, given that they sum to zero along the last axis.

    As on a simplex, the density is that of all the elements but the last.
    """

    usage = "ZeroSumNormal(sd=..., shape=n), or with over=labels in place of shape="
    domains = {"sd": POSITIVE}
    event_is_placed = True

    def __init__(self, *, sd: Any, **placement: Unpack[Placement]) -> None:
        over, shape = placement.get("over"), placement.get("shape")
        asked = [] if over is None else labels.resolve(over)
        asked += [] if shape is None else [(size, PLAIN) for size in as_shape(shape, "shape=")]
        if not asked or asked[-1][0] < 2:
            refuse(ZeroSumNormal, "needs an axis of at least 2 entries to sum along")
        self.length, self._axis = asked[-1]
        super().__init__({"sd": sd}, placement)
        if self.sd.ndim >= len(asked):
            raise ShapeError(
                f"ZeroSumNormal takes one sd for each vector that sums to zero, but its sd has shape "
                f"{self.sd.shape}. Give it the shape {tuple(size for size, _ in asked[:-1])}, or one number."
            )

    @property
    def support(self) -> Support:
        return ZERO_SUM

    def event(self) -> tuple[Shape, Axes]:
        return (self.length,), (self._axis,)

    def location_scale(self) -> tuple[Node, Node] | None:
        # An array of sds lines up with the vectors, and not with their coordinates.
        return None if self.sd.shape else (data(0.0), self.sd)

    def _log_density(self, x: Node) -> Node:
        log_volume = (self.length - 1.0) * (log_of(self.sd) + LOG_ROOT_TWO_PI) - 0.5 * math.log(self.length)
        return -0.5 * sum_last(x * x) / (self.sd * self.sd) - log_volume

    def _moments(self) -> Moments:
        return 0.0, (self.sd * self.sd)[..., None] * (1.0 - 1.0 / self.length)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        noise = rng.standard_normal((*size, self.length))
        return self.sd.value[..., None] * (noise - noise.mean(axis=-1, keepdims=True))

    def typical(self) -> Node:
        return data(np.zeros(self.length))
