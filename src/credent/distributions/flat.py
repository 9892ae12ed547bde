"""Distributions whose density is constant: on an interval, a half-line, the line, or whole numbers."""

from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.logspace import Tails, log_tails_of, select
from credent.distributions.support import (
    NON_NEGATIVE,
    REAL,
    Integers,
    Interval,
    Requirement,
    Support,
    bounds_in_order,
)
from credent.graph.axes import Shape
from credent.graph.node import Node, data


class Improper(Distribution):
    """A log density of zero, which integrates to infinity."""

    def __init__(self, **placement: Unpack[Placement]) -> None:
        super().__init__({}, placement)

    @property
    def is_proper(self) -> bool:
        return False

    def _log_density(self, x: Node) -> Node:
        return data(0.0)


class Flat(Improper):
    """An improper prior that is constant on the whole line."""

    usage = "Flat()"


class HalfFlat(Improper):
    """An improper prior that is constant from zero up."""

    usage = "HalfFlat()"

    @property
    def support(self) -> Support:
        return NON_NEGATIVE


class Between(Distribution):
    """Equal weight everywhere between two bounds, both included."""

    def __init__(self, lower: Any, upper: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"lower": lower, "upper": upper}, placement)

    def requirements(self) -> list[Requirement]:
        return [
            *super().requirements(),
            bounds_in_order(self.lower, self.upper, may_meet=self.support.discrete),
        ]

    def _start(self) -> Node:
        """Where the cumulative probability leaves zero."""
        return self.interval().before(self.lower)

    def _width(self) -> Node:
        return self.upper - self._start()

    def _log_density(self, x: Node) -> Node:
        return -np.log(self._width())

    def _log_tails(self, x: Node) -> Tails:
        return log_tails_of((x - self._start()) / self._width(), (self.upper - x) / self._width())

    def _moments(self) -> Moments:
        return 0.5 * (self.lower + self.upper), (self._width() ** 2 - float(self.support.discrete)) / 12.0


class Uniform(Between):
    """A constant density from `lower` to `upper`."""

    usage = "Uniform(lower, upper)"
    domains = {"lower": REAL, "upper": REAL}

    @property
    def support(self) -> Support:
        return Interval(self.lower, self.upper)

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        low, high = (
            self.lower + self._width() * np.exp(log_below),
            self.upper - self._width() * np.exp(log_above),
        )
        return select(log_below < log_above, low, high)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.uniform(self.lower.value, self.upper.value, size)

    def typical(self) -> Node:
        return 0.5 * (self.lower + self.upper)


class DiscreteUniform(Between):
    """Equal mass on each whole number from `lower` to `upper`, both included."""

    usage = "DiscreteUniform(lower, upper)"
    domains = {"lower": Integers(), "upper": Integers()}

    @property
    def support(self) -> Support:
        return Integers(self.lower, self.upper)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        lower, upper = self.lower.value.astype(np.int64), self.upper.value.astype(np.int64)
        return rng.integers(lower, upper, size, endpoint=True)

    def typical(self) -> Node:
        return np.floor(0.5 * (self.lower + self.upper))
