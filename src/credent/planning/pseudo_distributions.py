"""Densities that only the planner makes, to stand for what a rewrite leaves behind."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.last_axis import last_of, sum_last
from credent.distributions.multivariate_normal import MultivariateNormal
from credent.distributions.support import NON_NEGATIVE, POSITIVE, Requirement, Support
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.distributions.vector_support import REAL_VECTORS
from credent.graph.axes import Axes, Shape
from credent.graph.linalg import normal_exponent
from credent.graph.node import Node, data
from credent.graph.structural import plain


class Residuals(Distribution):
    """The joint density of `count` normal residuals, as a function of their sum of squares."""

    domains = {"sd": POSITIVE}

    def __init__(self, sd: Any, count: Any) -> None:
        super().__init__({"sd": sd, "count": count}, {})

    @property
    def support(self) -> Support:
        return NON_NEGATIVE

    def _log_density(self, x: Node) -> Node:
        return -self.count * (np.log(self.sd) + LOG_ROOT_TWO_PI) - 0.5 * x / (self.sd * self.sd)


class Dense(MultivariateNormal):
    """One long normal vector, as a primitive that has a cheap derivative but that no rule can read."""

    def _log_density(self, x: Node) -> Node:
        residuals = plain(x - self.loc, (x.size, 1))
        return normal_exponent(plain(self.cov), residuals) - x.size * LOG_ROOT_TWO_PI


class Rotated(Distribution):
    """The normal vector `loc + basis @ (sd * z)`, where the basis is known and z is standard normal."""

    domains = {"sd": POSITIVE}
    parameter_ranks = {"loc": 1, "sd": 1}

    def __init__(self, loc: Node, sd: Node, basis: np.ndarray) -> None:
        self.basis, self.inverse = basis, np.linalg.inv(basis)
        self.log_volume = float(np.linalg.slogdet(basis)[1])
        super().__init__({"loc": loc, "sd": sd}, {})

    @property
    def support(self) -> Support:
        return REAL_VECTORS

    def event(self) -> tuple[Shape, Axes]:
        return last_of(self.loc)

    def typical(self) -> Node:
        return self.loc

    def root(self) -> Node:
        return data(self.basis) * self.sd

    def _log_density(self, x: Node) -> Node:
        z = times_rows(self.inverse, plain(x) - plain(self.loc)) / self.sd
        return sum_last(-0.5 * z * z - np.log(self.sd) - LOG_ROOT_TWO_PI) - self.log_volume


def times_rows(matrix: np.ndarray, vectors: Node) -> Node:
    return data(matrix) @ vectors if vectors.ndim == 1 else vectors @ data(matrix.T)


class Absorbed(Distribution):
    """The prior of a variable whose density has moved into a factor: only a support and a start."""

    def __init__(self, like: Distribution) -> None:
        self.like: Distribution = like.like if isinstance(like, Absorbed) else like
        self.parameters, self.placement = {}, {}

    @property
    def support(self) -> Support:
        return self.like.support

    @property
    def is_proper(self) -> bool:
        return self.like.is_proper

    def event(self) -> tuple[Shape, Axes]:
        return self.like.event()

    def typical(self) -> Node | None:
        return self.like.typical()

    def nodes(self) -> list[Node]:
        return self.like.nodes()

    def map(self, function: Callable[[Node, int], Node]) -> Self:
        mapped = copy.copy(self)
        mapped.like = self.like.map(function)
        return mapped

    def requirements(self) -> list[Requirement]:
        return []

    def _log_density(self, x: Node) -> Node:
        return data(0.0)


class Penalised(Absorbed):
    """A vector that is best moved in the coordinates of the normal prior that its penalty `resembles`."""

    def __init__(self, like: Distribution, resembles: Rotated) -> None:
        super().__init__(like)
        self.resembles = resembles

    def nodes(self) -> list[Node]:
        return [*super().nodes(), *self.resembles.nodes()]

    def map(self, function: Callable[[Node, int], Node]) -> Self:
        mapped = super().map(function)
        mapped.resembles = self.resembles.map(function)
        return mapped
