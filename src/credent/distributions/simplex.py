"""Vectors of shares, and vectors of counts drawn with them."""

from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.last_axis import last_of, sum_last
from credent.distributions.logspace import weighted_log
from credent.distributions.positive import representable
from credent.distributions.support import COUNT, POSITIVE, Support
from credent.distributions.vector_support import SIMPLEX, Counts, Vectors
from credent.graph.axes import Axes, Shape
from credent.graph.elementwise import lgamma
from credent.graph.node import Node
from credent.graph.structural import cumsum


class Dirichlet(Distribution):
    """Probabilities that sum to 1, with a density proportional to prod(x ** (alpha - 1))."""

    usage = "Dirichlet(alpha), with one concentration for each share, such as Dirichlet(np.ones(3))"
    domains = {"alpha": Vectors(POSITIVE)}
    parameter_ranks = {"alpha": 1}

    def __init__(self, alpha: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"alpha": alpha}, placement)

    @property
    def support(self) -> Support:
        return SIMPLEX

    def event(self) -> tuple[Shape, Axes]:
        return last_of(self.alpha)

    def _log_density(self, x: Node) -> Node:
        constant = lgamma(sum_last(self.alpha)) - sum_last(lgamma(self.alpha))
        return sum_last(weighted_log(self.alpha - 1.0, x)) + constant

    def _moments(self) -> Moments:
        total = sum_last(self.alpha)[..., None]
        mean = self.alpha / total
        return mean, mean * (1.0 - mean) / (total + 1.0)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        alpha, shape = self.alpha.value, size + self.event()[0]
        if np.all(alpha >= 1):
            gammas = rng.standard_gamma(alpha, shape)
        else:
            # Gamma(a) is Gamma(a + 1) * U ** (1 / a). In logs, small concentrations cannot all underflow.
            logs = np.log(rng.standard_gamma(alpha + 1.0, shape)) - rng.standard_exponential(shape) / alpha
            gammas = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return representable(gammas / gammas.sum(axis=-1, keepdims=True))

    def typical(self) -> Node:
        return self._moments()[0]


class Multinomial(Distribution):
    """How often each position comes up in n draws from Categorical(p)."""

    usage = "Multinomial(n, p)"
    domains = {"n": COUNT, "p": SIMPLEX}
    parameter_ranks = {"p": 1}

    def __init__(self, n: Any, p: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"n": n, "p": p}, placement)

    @property
    def support(self) -> Support:
        return Counts(self.n)

    def event(self) -> tuple[Shape, Axes]:
        return last_of(self.p)

    def _log_density(self, x: Node) -> Node:
        return sum_last(weighted_log(x, self.p)) + (lgamma(self.n + 1.0) - sum_last(lgamma(x + 1.0)))

    def _moments(self) -> Moments:
        mean = self.n[..., None] * self.p
        return mean, mean * (1.0 - self.p)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        p = self.p.value
        return rng.multinomial(self.n.value.astype(np.int64), p / p.sum(axis=-1, keepdims=True), size)

    def typical(self) -> Node:
        # Rounding the running totals, and not the counts, keeps their sum at n.
        mean = self._moments()[0]
        running = cumsum(mean, mean.ndim - 1)
        return np.rint(running) - np.rint(running - mean)
