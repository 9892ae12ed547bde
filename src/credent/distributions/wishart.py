"""Distributions over covariance and precision matrices."""

import math
from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.last_axis import sum_last
from credent.distributions.matrix_support import (
    POSITIVE_DEFINITE,
    diagonal_of,
    half_log_determinant,
)
from credent.distributions.positive import representable
from credent.distributions.support import Interval, Requirement, Support
from credent.errors import ShapeError
from credent.graph.axes import Axes, Shape
from credent.graph.elementwise import lgamma
from credent.graph.linalg import cholesky, solve_lower
from credent.graph.node import Node, data


def _trace_of_ratio(top: Node, bottom: Node) -> Node:
    """trace(inv(B) @ T), from the Cholesky factors of T and B."""
    ratio = solve_lower(bottom, top)
    return sum_last(sum_last(ratio * ratio))


class _WishartFamily(Distribution):
    domains = {"scale": POSITIVE_DEFINITE}
    parameter_ranks = {"scale": 2}

    def __init__(self, df: Any, scale: Any, **placement: Unpack[Placement]) -> None:
        matrix = self._numeric("scale", scale)
        if matrix.shape[-1] != matrix.shape[-2]:
            raise ShapeError(f"{self._title()}'s scale must be square, but it has shape {matrix.shape}.")
        super().__init__({"df": df, "scale": matrix}, placement)

    @property
    def support(self) -> Support:
        return POSITIVE_DEFINITE

    @property
    def side(self) -> int:
        return self.scale.shape[-1]

    def event(self) -> tuple[Shape, Axes]:
        return self.scale.shape[-2:], self.scale.axes[-2:]

    def requirements(self) -> list[Requirement]:
        enough = Requirement.within("df", self.df, Interval(self.side - 1, open_below=True))
        return [enough, *super().requirements()]

    def _log_normaliser(self) -> Node:
        """With the identity as scale."""
        side = self.side
        log_gammas = sum_last(lgamma(0.5 * (self.df[..., None] - np.arange(side))))
        return 0.5 * side * math.log(2) * self.df + 0.25 * side * (side - 1) * math.log(math.pi) + log_gammas

    def _products_of_diagonal(self) -> Node:
        diagonal = diagonal_of(self.scale)
        return diagonal[..., None] * diagonal[..., None, :]

    def _standard_factors(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        """Bartlett's Cholesky factors of Wishart draws whose scale is the identity."""
        side, steps = self.side, np.arange(self.side)
        factors = np.tril(rng.standard_normal((*size, side, side)), -1)
        squares = rng.chisquare(self.df.value[..., None] - steps, (*size, side))
        factors[..., steps, steps] = np.sqrt(representable(squares))
        return factors


class Wishart(_WishartFamily):
    """The sum of the outer products of `df` vectors from MultivariateNormal(0, cov=scale)."""

    usage = "Wishart(df, scale), whose mean is df * scale"

    def _log_density(self, x: Node) -> Node:
        factor, scale_factor = cholesky(x), cholesky(self.scale)
        return (
            (self.df - self.side - 1.0) * half_log_determinant(factor)
            - 0.5 * _trace_of_ratio(factor, scale_factor)
            - (self.df * half_log_determinant(scale_factor) + self._log_normaliser())
        )

    def _moments(self) -> Moments:
        df = self.df[..., None, None]
        return df * self.scale, df * (self.scale * self.scale + self._products_of_diagonal())

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        root = cholesky(self.scale).value @ self._standard_factors(rng, size)
        return root @ root.mT

    def typical(self) -> Node:
        return self.df[..., None, None] * self.scale


class InverseWishart(_WishartFamily):
    """A matrix whose inverse is Wishart(df, inv(scale))."""

    usage = "InverseWishart(df, scale), whose mean is scale / (df - k - 1) for matrices of shape (k, k)"

    def _log_density(self, x: Node) -> Node:
        factor, scale_factor = cholesky(x), cholesky(self.scale)
        return (
            -(self.df + self.side + 1.0) * half_log_determinant(factor)
            - 0.5 * _trace_of_ratio(scale_factor, factor)
            + (self.df * half_log_determinant(scale_factor) - self._log_normaliser())
        )

    def _moments(self) -> Moments:
        spare = self.df[..., None, None] - self.side - 1.0
        spread = (spare + 2.0) * self.scale * self.scale + spare * self._products_of_diagonal()
        variance = np.where(spare > 2, spread / ((spare + 1.0) * spare * spare * (spare - 2.0)), np.inf)
        # Off the diagonal both tails are heavy, so a mean that diverges has no sign.
        lacking = np.where(np.eye(self.side), np.inf, np.nan)
        return np.where(spare > 0, self.scale / spare, lacking), np.where(spare > 0, variance, lacking)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        root = solve_lower(data(self._standard_factors(rng, size)), data(cholesky(self.scale).value.mT)).value
        return root.mT @ root

    def typical(self) -> Node:
        return self.scale / self.df[..., None, None]
