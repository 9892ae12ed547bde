"""Distributions on the whole real line."""

import math
from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Placement
from credent.distributions.support import POSITIVE, REAL
from credent.graph.axes import Shape
from credent.graph.node import Node


class Normal(Distribution):
    domains = {"loc": REAL, "sd": POSITIVE}

    def __init__(self, mean: Any, *, sd: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"loc": mean, "sd": sd}, placement)

    def _log_density(self, x: Node) -> Node:
        z = (x - self.loc) / self.sd
        return -0.5 * (z * z) - np.log(self.sd) - 0.5 * math.log(2 * math.pi)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.normal(self.loc.value, self.sd.value, size)

    def typical(self) -> Node:
        return self.loc

    def location_scale(self) -> tuple[Node, Node]:
        return self.loc, self.sd
