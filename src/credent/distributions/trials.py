"""The number of successes in a fixed number of trials."""

from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.incomplete import beta_tails
from credent.distributions.logspace import (
    Tails,
    log_choose,
    log_complement,
    log_of,
    log_rising_excess,
    normal_log_cdf,
    weighted_log,
    weighted_log_complement,
)
from credent.distributions.support import COUNT, POSITIVE, REAL, UNIT, Integers, Support
from credent.distributions.tabulated import tails_of_table
from credent.distributions.usage import one_of
from credent.errors import ModelError
from credent.graph.axes import Shape
from credent.graph.elementwise import apply, expit, softplus
from credent.graph.node import Node, as_node

_BINARY = Integers(0, 1)
_LINKS = {"expit": "logit", "ndtr": "probit"}


class Trials(Distribution):
    """Trials with one chance of success, which is held as `p`, `logit` or `probit`."""

    domains = {"n": COUNT, "p": UNIT, "logit": REAL, "probit": REAL}

    def _chance(self, p: Any, logit: Any) -> dict[str, Any]:
        """A chance that was written through a link is kept on the link's scale, where its logs are exact."""
        name, value = one_of(type(self), p=p, logit=logit)
        if name == "p" and isinstance(value, Node) and value.op in _LINKS:
            return {_LINKS[value.op]: value.args[0]}
        return {name: value}

    @property
    def p(self) -> Node:
        """The chance of success, however it was given."""
        if "p" in self.parameters:
            return self.parameters["p"]
        return expit(self.logit) if "logit" in self.parameters else apply("ndtr", self.probit)

    def _failure(self) -> Node:
        if "p" in self.parameters:
            return 1.0 - self.p
        return expit(-self.logit) if "logit" in self.parameters else apply("ndtr", -self.probit)

    def _log_chances(self) -> tuple[Node, Node]:
        """Of success and of failure."""
        if "p" in self.parameters:
            return log_of(self.p), log_complement(self.p)
        if "logit" in self.parameters:
            return -softplus(-self.logit), -softplus(self.logit)
        return normal_log_cdf(self.probit), normal_log_cdf(-self.probit)

    def _is_per_row(self, x: Node) -> bool:
        """Whether the logs of the chance would be taken anew for every value, in compiled code."""
        chance = next(node for name, node in self.parameters.items() if name != "n")
        return not chance.is_data and chance.size >= x.size

    def _log_sequence(self, successes: Node, failures: Node) -> Node:
        """The log probability of one sequence of outcomes."""
        if "p" in self.parameters:
            return weighted_log(successes, self.p) + weighted_log_complement(failures, self.p)
        log_success, log_failure = self._log_chances()
        return successes * log_success + failures * log_failure


class Bernoulli(Trials):
    """1 with probability p, and otherwise 0. `logit` is log(p / (1 - p))."""

    usage = "Bernoulli(p) or Bernoulli(logit=...)"

    def __init__(self, p: Any = None, *, logit: Any = None, **placement: Unpack[Placement]) -> None:
        super().__init__(self._chance(p, logit), placement)

    @property
    def support(self) -> Support:
        return _BINARY

    def _log_density(self, x: Node) -> Node:
        if not self._is_per_row(x) or ("p" in self.parameters and self.p.op == "expit"):
            return self._log_sequence(x, 1.0 - x)
        # Folding the outcome into a sign leaves one transcendental function a row, and no branch.
        if "logit" in self.parameters:
            return -softplus((1.0 - 2.0 * x) * self.logit)
        sign = 2.0 * x - 1.0
        if "probit" in self.parameters:
            return normal_log_cdf(sign * self.probit)
        return np.log((1.0 - x) + sign * self.p)

    def _log_tails(self, x: Node) -> Tails:
        log_success, log_failure = self._log_chances()
        return log_failure, log_success

    def _moments(self) -> Moments:
        return self.p, self.p * self._failure()

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.random(size) < self.p.value

    def typical(self) -> Node:
        return np.rint(self.p)


class Binomial(Trials):
    """The number of successes in n trials, each with probability p. `logit` is log(p / (1 - p))."""

    usage = "Binomial(n, p) or Binomial(n, logit=...)"

    def __init__(self, n: Any, p: Any = None, *, logit: Any = None, **placement: Unpack[Placement]) -> None:
        super().__init__({"n": n, **self._chance(p, logit)}, placement)

    @property
    def support(self) -> Support:
        return Integers(0, self.n)

    def _log_density(self, x: Node) -> Node:
        if "logit" in self.parameters and self._is_per_row(x):
            return x * self.logit - self.n * softplus(self.logit) + log_choose(self.n, x)
        return self._log_sequence(x, self.n - x) + log_choose(self.n, x)

    def _log_tails(self, x: Node) -> Tails:
        return beta_tails(self.n - x, x + 1.0, self._failure(), self.p)

    def _moments(self) -> Moments:
        return self.n * self.p, self.n * self.p * self._failure()

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.binomial(self.n.value.astype(np.int64), self.p.value, size)

    def typical(self) -> Node:
        return np.rint(self.n * self.p)


class BetaBinomial(Distribution):
    """The number of successes in n trials that share one probability, drawn from Beta(a, b)."""

    usage = "BetaBinomial(n, a, b)"
    domains = {"n": COUNT, "a": POSITIVE, "b": POSITIVE}

    def __init__(self, n: Any, a: Any, b: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"n": n, "a": a, "b": b}, placement)

    @property
    def support(self) -> Support:
        return Integers(0, self.n)

    def _log_density(self, x: Node) -> Node:
        # A binomial, and corrections that vanish as a and b grow.
        total, failures = self.a + self.b, self.n - x
        binomial = (
            log_choose(self.n, x) + x * log_of(self.a) + failures * log_of(self.b) - self.n * np.log(total)
        )
        return (
            binomial
            + log_rising_excess(self.a, x)
            + log_rising_excess(self.b, failures)
            - log_rising_excess(total, self.n)
        )

    def _log_tails(self, x: Node) -> Tails:
        if not self.n.is_data:
            raise ModelError("BetaBinomial's cdf is a sum over 0 to n, so n must be known. Give n as data.")
        counts = as_node(np.arange(self.n.value.max(initial=0) + 1))
        by_count = self.map(lambda node, rank: node[..., None])
        log_masses = np.where(counts <= by_count.n, by_count._log_density(counts), -np.inf)
        return tails_of_table(log_masses, counts, x)

    def _moments(self) -> Moments:
        total = self.a + self.b
        mean = self.n * (self.a / total)
        return mean, mean * (self.b / total) * (total + self.n) / (total + 1.0)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.binomial(self.n.value.astype(np.int64), rng.beta(self.a.value, self.b.value, size), size)

    def typical(self) -> Node:
        return np.rint(self._moments()[0])
