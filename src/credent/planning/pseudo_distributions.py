"""Densities that only the planner makes, to stand for what a rewrite leaves behind."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.support import NON_NEGATIVE, POSITIVE, Requirement, Support
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.graph.axes import Axes, Shape
from credent.graph.node import Node, data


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
