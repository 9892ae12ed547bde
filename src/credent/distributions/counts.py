"""Counts with no upper limit."""

from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.incomplete import beta_tails, gamma_tails
from credent.distributions.logspace import (
    Tails,
    log1mexp,
    log_complement,
    log_of,
    log_rising_excess,
    weighted_log,
    weighted_log_complement,
)
from credent.distributions.support import COUNT, NON_NEGATIVE, POSITIVE, REAL, Integers, Interval, Support
from credent.distributions.usage import one_of
from credent.errors import ModelError
from credent.graph.axes import Shape
from credent.graph.elementwise import lgamma
from credent.graph.node import Node

_FROM_ONE = Integers(1)
_LARGEST_RATE = 9e18


def _poisson_draws(rng: np.random.Generator, rate: np.ndarray, size: Shape) -> np.ndarray:
    if not np.all(rate <= _LARGEST_RATE):
        raise ModelError(
            f"A count with a mean of {np.max(rate):.3g} is too large to draw. "
            "Narrow the priors that the mean depends on, or rescale the predictors."
        )
    return rng.poisson(rate, size)


class Poisson(Distribution):
    """The mass at x is rate ** x * exp(-rate) / x!. `log_rate` is log(rate)."""

    usage = "Poisson(rate) or Poisson(log_rate=...)"
    domains = {"rate": NON_NEGATIVE, "log_rate": REAL}

    def __init__(self, rate: Any = None, *, log_rate: Any = None, **placement: Unpack[Placement]) -> None:
        super().__init__(dict([one_of(Poisson, rate=rate, log_rate=log_rate)]), placement)

    @property
    def support(self) -> Support:
        return COUNT

    @property
    def rate(self) -> Node:
        """The mean, however it was given."""
        return self.parameters["rate"] if "rate" in self.parameters else np.exp(self.log_rate)

    def _log_density(self, x: Node) -> Node:
        power = weighted_log(x, self.rate) if "rate" in self.parameters else x * self.log_rate
        return power - self.rate - lgamma(x + 1.0)

    def _log_tails(self, x: Node) -> Tails:
        if x.equals(0):
            # Truncation at one is common, and needs no special function.
            return -self.rate, log1mexp(-self.rate)
        above, below = gamma_tails(x + 1.0, self.rate)
        return below, above

    def _moments(self) -> Moments:
        return self.rate, self.rate

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return _poisson_draws(rng, self.rate.value, size)

    def typical(self) -> Node:
        return np.rint(self.rate)


class NegativeBinomial(Distribution):
    """A Poisson count whose rate is gamma distributed. The variance is mean + mean² / dispersion."""

    usage = "NegativeBinomial(mean, dispersion=...), whose variance is mean + mean**2 / dispersion"
    domains = {"mu": NON_NEGATIVE, "dispersion": POSITIVE}
    spelled = {"mu": "mean"}

    def __init__(self, mean: Any, *, dispersion: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"mu": mean, "dispersion": dispersion}, placement)

    @property
    def support(self) -> Support:
        return COUNT

    def _log_ratio(self) -> Node:
        """The log of the variance over the mean."""
        return np.log1p(self.mu / self.dispersion)

    def _log_density(self, x: Node) -> Node:
        # Arranged so that each term tends to the Poisson's as the dispersion grows.
        return (
            weighted_log(x, self.mu)
            - (self.dispersion + x) * self._log_ratio()
            - lgamma(x + 1.0)
            + log_rising_excess(self.dispersion, x)
        )

    def _log_tails(self, x: Node) -> Tails:
        if x.equals(0):
            log_at_zero = -self.dispersion * self._log_ratio()
            return log_at_zero, log1mexp(log_at_zero)
        total = self.mu + self.dispersion
        return beta_tails(self.dispersion, x + 1.0, self.dispersion / total, self.mu / total)

    def _moments(self) -> Moments:
        return self.mu, self.mu + self.mu * self.mu / self.dispersion

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        dispersion = self.dispersion.value
        return _poisson_draws(rng, rng.standard_gamma(dispersion, size) / dispersion * self.mu.value, size)

    def typical(self) -> Node:
        return np.rint(self.mu)


class Geometric(Distribution):
    """The number of trials up to and including the first success, so it starts at 1."""

    usage = "Geometric(p)"
    domains = {"p": Interval(0, 1, open_below=True)}

    def __init__(self, p: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"p": p}, placement)

    @property
    def support(self) -> Support:
        return _FROM_ONE

    def _log_density(self, x: Node) -> Node:
        return weighted_log_complement(x - 1.0, self.p) + log_of(self.p)

    def _log_tails(self, x: Node) -> Tails:
        log_above = x * log_complement(self.p)
        return log1mexp(log_above), log_above

    def _moments(self) -> Moments:
        return 1.0 / self.p, (1.0 - self.p) / (self.p * self.p)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.geometric(self.p.value, size)

    def typical(self) -> Node:
        return np.rint(1.0 / self.p)
