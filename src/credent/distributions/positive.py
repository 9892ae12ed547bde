"""Continuous distributions on the positive half of the line."""

import math
from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.incomplete import INVERSE_REACH, gamma_quantile, gamma_tails
from credent.distributions.logspace import (
    LOG_HALF,
    Tails,
    log1mexp,
    log_of,
    log_tails_of,
    normal_log_cdf,
    select,
    sharpen,
    weighted_log,
)
from credent.distributions.support import NON_NEGATIVE, POSITIVE, REAL, Support
from credent.distributions.symmetric import LOG_ROOT_TWO_PI, Normal
from credent.distributions.usage import one_of
from credent.graph.axes import Shape
from credent.graph.elementwise import apply, lgamma
from credent.graph.node import Node


def representable(draws: np.ndarray) -> np.ndarray:
    """Vague priors give draws that round to 0 or infinity, which no child could take as a scale."""
    limits = np.finfo(float)
    return np.clip(draws, limits.tiny, limits.max)


class HalfLine(Distribution):
    """A distribution on the numbers from zero up."""

    @property
    def support(self) -> Support:
        return NON_NEGATIVE

    def _rate(self, rate: Any, scale: Any) -> Any:
        name, value = one_of(type(self), rate=rate, scale=scale)
        return value if name == "rate" else 1.0 / self._checked(name, value, POSITIVE)


class HalfNormal(HalfLine):
    """The absolute value of Normal(0, sd)."""

    usage = "HalfNormal(sd=...)"
    domains = {"sd": POSITIVE}

    def __init__(self, *, sd: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"sd": sd}, placement)

    def _log_density(self, x: Node) -> Node:
        z = x / self.sd
        return -0.5 * (z * z) - log_of(self.sd) - (LOG_ROOT_TWO_PI + LOG_HALF)

    def _log_tails(self, x: Node) -> Tails:
        z = x / self.sd
        return sharpen(np.log(apply("erf", z / math.sqrt(2))), normal_log_cdf(-z) - LOG_HALF)

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        low = math.sqrt(2) * apply("erfinv", np.exp(log_below))
        return self.sd * select(log_below < log_above, low, -apply("ndtri_exp", log_above + LOG_HALF))

    def _moments(self) -> Moments:
        return self.sd * math.sqrt(2 / math.pi), self.sd * self.sd * (1 - 2 / math.pi)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self.sd.value * np.abs(rng.standard_normal(size))

    def typical(self) -> Node:
        return 0.7 * self.sd


class HalfCauchy(HalfLine):
    """The absolute value of Cauchy(0, scale)."""

    usage = "HalfCauchy(scale=...)"
    domains = {"scale": POSITIVE}

    def __init__(self, *, scale: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"scale": scale}, placement)

    def _log_density(self, x: Node) -> Node:
        z = x / self.scale
        return math.log(2 / math.pi) - log_of(self.scale) - np.log1p(z * z)

    def _log_tails(self, x: Node) -> Tails:
        return log_tails_of(
            np.arctan2(x, self.scale) / (math.pi / 2), np.arctan2(self.scale, x) / (math.pi / 2)
        )

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        return self.scale * np.sin(math.pi / 2 * np.exp(log_below)) / np.sin(math.pi / 2 * np.exp(log_above))

    def _moments(self) -> Moments:
        return np.inf, np.inf

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self.scale.value * np.abs(rng.standard_cauchy(size))

    def typical(self) -> Node:
        return self.scale


class LogNormal(Distribution):
    """The exponential of Normal(mu, sd). Both parameters describe the log."""

    usage = "LogNormal(mu, sd=...)"
    domains = {"mu": REAL, "sd": POSITIVE}

    def __init__(self, mu: Any, *, sd: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"mu": mu, "sd": sd}, placement)

    @property
    def support(self) -> Support:
        return POSITIVE

    def _of_log(self) -> Normal:
        return Normal(self.mu, sd=self.sd)

    def _log_density(self, x: Node) -> Node:
        log_x = log_of(x)
        return self._of_log()._log_density(log_x) - log_x

    def _log_tails(self, x: Node) -> Tails:
        return self._of_log()._log_tails(log_of(x))

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        return np.exp(self._of_log()._quantile(log_below, log_above))

    def _moments(self) -> Moments:
        log_variance = self.sd * self.sd
        mean = np.exp(self.mu + 0.5 * log_variance)
        return mean, mean * mean * np.expm1(log_variance)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return representable(rng.lognormal(self.mu.value, self.sd.value, size))

    def typical(self) -> Node:
        return np.exp(self.mu)

    def location_scale(self) -> tuple[Node, Node]:
        return self.mu, self.sd


class Exponential(HalfLine):
    """The density is rate * exp(-rate * x). The scale, which is the mean, is 1 / rate."""

    usage = "Exponential(rate=...) or Exponential(scale=...)"
    domains = {"rate": POSITIVE}

    def __init__(self, *, rate: Any = None, scale: Any = None, **placement: Unpack[Placement]) -> None:
        super().__init__({"rate": self._rate(rate, scale)}, placement)

    def _log_density(self, x: Node) -> Node:
        return log_of(self.rate) - self.rate * x

    def _log_tails(self, x: Node) -> Tails:
        log_above = -(self.rate * x)
        return log1mexp(log_above), log_above

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        return -log_above / self.rate

    def _moments(self) -> Moments:
        mean = 1.0 / self.rate
        return mean, mean * mean

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.standard_exponential(size) / self.rate.value

    def typical(self) -> Node:
        return 1.0 / self.rate


class Gamma(HalfLine):
    """The density is proportional to x ** (k - 1) * exp(-rate * x). The scale is 1 / rate."""

    usage = "Gamma(k, rate=...) or Gamma(k, scale=...), where k is the shape parameter"
    domains = {"k": POSITIVE, "rate": POSITIVE}
    quantile_reach = INVERSE_REACH

    def __init__(
        self, k: Any, *, rate: Any = None, scale: Any = None, **placement: Unpack[Placement]
    ) -> None:
        super().__init__({"k": k, "rate": self._rate(rate, scale)}, placement)

    def _log_density(self, x: Node) -> Node:
        return weighted_log(self.k - 1.0, x) - self.rate * x + self.k * log_of(self.rate) - lgamma(self.k)

    def _log_tails(self, x: Node) -> Tails:
        return gamma_tails(self.k, self.rate * x)

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        return gamma_quantile(self.k, log_below, log_above) / self.rate

    def _moments(self) -> Moments:
        mean = self.k / self.rate
        return mean, mean / self.rate

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return representable(rng.standard_gamma(self.k.value, size) / self.rate.value)

    def typical(self) -> Node:
        # The mode of log x, which stays moderate under a vague prior where the median is nearly zero.
        return self.k / self.rate


class InverseGamma(Distribution):
    """1 / Gamma(k, rate=scale). The density is proportional to x ** -(k + 1) * exp(-scale / x)."""

    usage = "InverseGamma(k, scale=...), where k is the shape parameter"
    domains = {"k": POSITIVE, "scale": POSITIVE}
    quantile_reach = INVERSE_REACH

    def __init__(self, k: Any, *, scale: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"k": k, "scale": scale}, placement)

    @property
    def support(self) -> Support:
        return POSITIVE

    def _log_density(self, x: Node) -> Node:
        return self.k * log_of(self.scale) - lgamma(self.k) - (self.k + 1.0) * log_of(x) - self.scale / x

    def _log_tails(self, x: Node) -> Tails:
        above, below = gamma_tails(self.k, self.scale / x)
        return below, above

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        return self.scale / gamma_quantile(self.k, log_above, log_below)

    def _moments(self) -> Moments:
        mean = np.where(self.k > 1, self.scale / (self.k - 1.0), np.inf)
        return mean, np.where(self.k > 2, mean * mean / (self.k - 2.0), np.inf)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return representable(np.divide(self.scale.value, rng.standard_gamma(self.k.value, size)))

    def typical(self) -> Node:
        return self.scale / self.k


class Weibull(HalfLine):
    """The survival function is exp(-(x / scale) ** k)."""

    usage = "Weibull(k, scale=...), where k is the shape parameter"
    domains = {"k": POSITIVE, "scale": POSITIVE}

    def __init__(self, k: Any, *, scale: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"k": k, "scale": scale}, placement)

    def _log_hazard(self, x: Node) -> Node:
        """The log of the cumulative hazard."""
        return self.k * (log_of(x) - log_of(self.scale))

    def _log_density(self, x: Node) -> Node:
        constant = log_of(self.k) - self.k * log_of(self.scale)
        return constant + weighted_log(self.k - 1.0, x) - np.exp(self._log_hazard(x))

    def _log_tails(self, x: Node) -> Tails:
        log_hazard = self._log_hazard(x)
        log_above = -np.exp(log_hazard)
        # A tiny hazard equals the probability below, and its log does not underflow.
        return select(log_hazard < -40.0, log_hazard, log1mexp(log_above)), log_above

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        return self.scale * np.exp(select(log_below < -40.0, log_below, np.log(-log_above)) / self.k)

    def _moments(self) -> Moments:
        first, second = lgamma(1.0 + 1.0 / self.k), lgamma(1.0 + 2.0 / self.k)
        mean = self.scale * np.exp(first)
        return mean, mean * mean * np.expm1(second - 2.0 * first)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return representable(self.scale.value * rng.weibull(self.k.value, size))

    def typical(self) -> Node:
        return self.scale
