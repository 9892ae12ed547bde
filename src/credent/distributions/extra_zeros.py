"""Distributions that give zero a probability of its own."""

from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.compound import Compound
from credent.distributions.logspace import (
    LOG_HALF,
    Tails,
    known_false,
    log1mexp,
    log_complement,
    log_of,
    select,
    weighted,
)
from credent.distributions.showing import show, show_keywords
from credent.distributions.support import UNIT, Integers, Interval, Requirement
from credent.distributions.usage import refuse
from credent.graph.axes import Shape
from credent.graph.node import Node, as_node, data


class _WithZeros(Compound):
    """Above zero, the base's density times a weight. Zero takes the rest."""

    domains = {"p": UNIT}

    def __init__(self, p: Any, base: Distribution, placement: Placement) -> None:
        if not isinstance(base, Distribution):
            refuse(type(self), "takes a distribution second, not a value or a variable of the model")
        base._require_proper("cannot be given a probability of zero")
        support = base.interval()
        if support.discrete and not isinstance(support, Integers):
            refuse(type(self), "does not take a Finite, which can list zero among its own values")
        super().__init__([base], {"p": p}, base.placement | placement, absorbs_axis=False)

    def __repr__(self) -> str:
        own = {name: value for name, value in self.placement.items() if name not in self.base.placement}
        placement = f", {show_keywords(own)}" if own else ""
        return f"{self._title()}({show(self.p)}, {self.base!r}{placement})"

    @property
    def base(self) -> Distribution:
        return self.parts[0]

    @property
    def support(self) -> Interval:
        own = self.base.interval()
        return (Integers if own.discrete else Interval)(0, own.upper)

    def requirements(self) -> list[Requirement]:
        least = self.base.interval().ends()[0]
        own = Requirement("distribution", "one whose least value is 0 or more", least >= 0, least)
        return [*super().requirements(), own]

    def _log_base_zero(self) -> Node:
        """The log of the base's own probability of zero."""
        support, zero = self.base.support, data(0.0)
        if not support.discrete:
            return data(-np.inf)
        return select(support.contains(zero), self.base._log_density(zero), -np.inf)

    def _log_weight(self) -> Node:
        raise NotImplementedError

    def _log_zero(self) -> Node:
        raise NotImplementedError

    def _otherwise(self) -> Distribution:
        """What is drawn with probability 1 - p."""
        return self.base

    def _log_density(self, x: Node) -> Node:
        is_possible = self.base.support.contains(x) | (x == 0)
        above = select(is_possible, self._log_weight() + self.base._log_density(x), -np.inf)
        return select(x == 0, self._log_zero(), above)

    def _log_tails(self, x: Node) -> Tails:
        above = np.minimum(self._log_weight() + self.base.log_tails(x)[1], 0.0)
        return select(x == 0, self._log_zero(), log1mexp(above)), above

    def _moments(self) -> Moments:
        weight, (mean, variance) = np.exp(self._log_weight()), map(as_node, self.base._moments())
        spread = variance + np.where(np.isinf(mean), 0.0, (1.0 - weight) * mean * mean)
        return weighted(weight, mean), weighted(weight, spread)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return np.where(rng.random(size) < self.p.value, 0, self._otherwise().draw(rng, size))

    def typical(self) -> Node | None:
        centre = self._otherwise().typical()
        return None if centre is None else select(self.p > 0.5, 0.0, centre)


class ZeroInflated(_WithZeros):
    """Zero with probability p, and otherwise a count from `base`, which may be zero too."""

    usage = "ZeroInflated(p, counts), with p the probability of an extra zero: ZeroInflated(0.3, Poisson(4))"

    def __init__(self, p: Any, base: Distribution, **placement: Unpack[Placement]) -> None:
        if isinstance(base, Distribution) and not base.support.discrete:
            refuse(ZeroInflated, "is for counts; for continuous values there is Hurdle(p, distribution)")
        super().__init__(p, base, placement)

    def _log_weight(self) -> Node:
        return log_complement(self.p)

    def _log_zero(self) -> Node:
        return np.logaddexp(log_of(self.p), self._log_weight() + self._log_base_zero())


class Hurdle(_WithZeros):
    """Zero with probability p, and otherwise a value from `base`, given that it is positive."""

    usage = "Hurdle(p, distribution), with p the probability of zero: Hurdle(0.3, Gamma(2, rate=1))"

    def __init__(self, p: Any, base: Distribution, **placement: Unpack[Placement]) -> None:
        super().__init__(p, base, placement)
        if (log_zero := self._log_base_zero()).is_data and not known_false(log_zero == 0):
            refuse(Hurdle, f"needs a distribution that can be positive, and {base!r} cannot")

    @property
    def has_point_masses(self) -> bool:
        return not self.base.support.discrete

    def _log_weight(self) -> Node:
        if not self.base.support.discrete:
            return log_complement(self.p)
        return log_complement(self.p) - log1mexp(self._log_base_zero())

    def _log_zero(self) -> Node:
        return log_of(self.p)

    def _otherwise(self) -> Distribution:
        return self.base.truncated(lower=1) if self.base.support.discrete else self.base

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        if self.support.discrete:
            return super()._quantile(log_below, log_above)
        is_zero = log_below <= self._log_zero()
        # The rows that give zero get the median, so that the base sees only levels that it can invert.
        above = select(is_zero, LOG_HALF, np.minimum(log_above - self._log_weight(), 0.0))
        return select(is_zero, 0.0, self.base._quantile(log1mexp(above), above))
