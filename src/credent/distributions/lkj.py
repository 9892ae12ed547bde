"""The distribution of Lewandowski, Kurowicka and Joe over correlation matrices."""

import math
from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.last_axis import sum_last
from credent.distributions.logspace import log_rising_excess, weighted
from credent.distributions.matrix_support import CORRELATIONS, half_log_determinant
from credent.distributions.showing import show, show_keywords
from credent.distributions.support import POSITIVE, Support
from credent.distributions.usage import refuse
from credent.graph.axes import PLAIN, Axes, Shape
from credent.graph.linalg import cholesky
from credent.graph.node import Node, data

# A small eta draws partial correlations that round to 1, which would make the matrix singular.
_LARGEST_PARTIAL = 1.0 - 1e-14


class LKJ(Distribution):
    """Correlation matrices of shape (dim, dim), with a density proportional to det(x) ** (eta - 1)."""

    usage = "LKJ(dim, eta), such as LKJ(3, 2) for a correlation matrix of shape (3, 3)"
    domains = {"eta": POSITIVE}

    def __init__(self, dim: int, eta: Any, **placement: Unpack[Placement]) -> None:
        if not isinstance(dim, int | np.integer) or dim < 2:
            refuse(LKJ, f"needs a whole number of at least 2 as its dim, not {show(dim)}")
        self.dim = int(dim)
        super().__init__({"eta": eta}, placement)

    def __repr__(self) -> str:
        return f"LKJ({show_keywords({'dim': self.dim, **self.parameters, **self.placement})})"

    @property
    def support(self) -> Support:
        return CORRELATIONS

    def event(self) -> tuple[Shape, Axes]:
        return (self.dim, self.dim), (PLAIN, PLAIN)

    def _concentrations(self, columns: np.ndarray) -> Node:
        """The partial correlations are independent, and each is Beta(c, c) stretched over (-1, 1)."""
        return self.eta[..., None] + 0.5 * (self.dim - 2 - columns)

    def _log_density(self, x: Node) -> Node:
        columns = np.arange(self.dim - 1)
        c = self._concentrations(columns)
        # The integral of (1 - r ** 2) ** (c - 1) is sqrt(pi) * Gamma(c) / Gamma(c + 1/2).
        log_integrals = 0.5 * (math.log(math.pi) - np.log(c)) - log_rising_excess(c, 0.5)
        log_volume = sum_last((self.dim - 1.0 - columns) * log_integrals)
        return weighted(2.0 * (self.eta - 1.0), half_log_determinant(cholesky(x))) - log_volume

    def _moments(self) -> Moments:
        identity = np.eye(self.dim)
        return identity, (1.0 - identity) / (2.0 * self.eta[..., None, None] + self.dim - 1.0)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        columns = np.tril_indices(self.dim, -1)[1]
        c = self._concentrations(columns).value
        partial = 2.0 * rng.beta(c, c, size + columns.shape) - 1.0
        return CORRELATIONS.constrain(data(np.arctanh(partial * _LARGEST_PARTIAL)))[0].value.copy()

    def typical(self) -> Node:
        return data(np.eye(self.dim))
