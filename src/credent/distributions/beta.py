"""The beta distribution."""

from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.incomplete import INVERSE_REACH, beta_tails
from credent.distributions.logspace import Tails, select, weighted_log, weighted_log_complement
from credent.distributions.support import POSITIVE, UNIT, Support
from credent.graph.axes import Shape
from credent.graph.elementwise import apply, lgamma
from credent.graph.node import Node


class Beta(Distribution):
    """The density is proportional to x ** (a - 1) * (1 - x) ** (b - 1), from 0 to 1."""

    usage = "Beta(a, b)"
    domains = {"a": POSITIVE, "b": POSITIVE}
    quantile_reach = INVERSE_REACH

    def __init__(self, a: Any, b: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"a": a, "b": b}, placement)

    @property
    def support(self) -> Support:
        return UNIT

    def _log_density(self, x: Node) -> Node:
        constant = lgamma(self.a + self.b) - lgamma(self.a) - lgamma(self.b)
        return weighted_log(self.a - 1.0, x) + weighted_log_complement(self.b - 1.0, x) + constant

    def _log_tails(self, x: Node) -> Tails:
        return beta_tails(self.a, self.b, x, 1.0 - x)

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        is_low = log_below < log_above
        p = np.exp(select(is_low, log_below, log_above))
        return select(is_low, apply("betaincinv", self.a, self.b, p), apply("betainccinv", self.a, self.b, p))

    def _moments(self) -> Moments:
        total = self.a + self.b
        return self.a / total, (self.a / total) * (self.b / total) / (total + 1.0)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        # Small shapes give draws that round to an end, where the density is infinite.
        return np.clip(
            rng.beta(self.a.value, self.b.value, size), np.finfo(float).tiny, np.nextafter(1.0, 0.0)
        )

    def typical(self) -> Node:
        return self.a / (self.a + self.b)
