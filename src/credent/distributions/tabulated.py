"""Distributions over a short list of values, with one probability for each."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement
from credent.distributions.last_axis import max_last, pick_last, sum_last
from credent.distributions.logspace import Tails, log_of, sharpen
from credent.distributions.showing import show, show_keywords
from credent.distributions.support import REAL, Integers, Support, Values
from credent.distributions.usage import one_of, refuse
from credent.distributions.vector_support import SIMPLEX, Increasing, Logits
from credent.graph.axes import Shape, broadcast
from credent.graph.elementwise import softplus
from credent.graph.node import Node, as_node, data
from credent.graph.reductions import logsumexp
from credent.graph.structural import cumsum, expand


def tails_of_table(log_masses: Node, values: Node, x: Node) -> Tails:
    """The tails at x, by summing the masses that lie along the last axis."""
    is_below = values <= x[..., None]
    return sharpen(
        logsumexp(np.where(is_below, log_masses, -np.inf), -1),
        logsumexp(np.where(is_below, -np.inf, log_masses), -1),
    )


def draw_positions(rng: np.random.Generator, weights: np.ndarray, size: Shape) -> np.ndarray:
    """Positions along the last axis of `weights`, drawn in proportion to them."""
    cumulative = np.cumsum(weights, axis=-1)
    levels = rng.random(size) * cumulative[..., -1]
    if cumulative.size == cumulative.shape[-1]:
        return np.searchsorted(cumulative.ravel()[:-1], levels, side="right")
    # One pass for each position, so that memory does not grow with their number.
    positions = np.zeros(size, np.int64)
    for position in range(weights.shape[-1] - 1):
        positions += cumulative[..., position] <= levels
    return positions


def _stack_broadcast(values: list[Node]) -> Node:
    shape, axes = broadcast([(value.shape, value.axes) for value in values])
    return np.stack([expand(value, shape, axes) for value in values], axis=-1)


class Tabulated(Distribution):
    """A subclass gives the log masses, along the last axis."""

    def _log_masses(self) -> Node:
        raise NotImplementedError

    def _values(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def support(self) -> Support:
        return Integers(0, len(self._values()) - 1)

    def _log_tails(self, x: Node) -> Tails:
        return tails_of_table(self._log_masses(), data(self._values()), x)

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        masses = np.exp(self._log_masses())
        below, above = (
            cumsum(masses, masses.ndim - 1)[..., :-1],
            cumsum(masses, masses.ndim - 1, True)[..., 1:],
        )
        # The smaller tail decides, since it is the precise one.
        is_short = np.where(
            (log_below < log_above)[..., None],
            below < np.exp(log_below)[..., None],
            above > np.exp(log_above)[..., None],
        )
        return data(self._values() * 1.0)[np.sum(is_short, axis=-1)]

    def _moments(self) -> Moments:
        masses, values = np.exp(self._log_masses()), self._values()
        mean = sum_last(masses * values)
        return mean, sum_last(masses * (values - mean[..., None]) ** 2)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self._values()[draw_positions(rng, np.exp(self._log_masses().value), size)]

    def typical(self) -> Node:
        log_masses = self._log_masses()
        return max_last(np.where(log_masses == max_last(log_masses)[..., None], self._values(), -np.inf))


class Categorical(Tabulated):
    """A position from 0, with probabilities `p` along the last axis. `logit` is log(p) plus any constant."""

    usage = "Categorical(p) or Categorical(logit=...)"
    domains = {"p": SIMPLEX, "logit": Logits()}
    parameter_ranks = {"p": 1, "logit": 1}

    def __init__(self, p: Any = None, *, logit: Any = None, **placement: Unpack[Placement]) -> None:
        super().__init__(dict([one_of(Categorical, p=p, logit=logit)]), placement)

    @property
    def p(self) -> Node:
        """The probabilities, however they were given."""
        return self.parameters["p"] if "p" in self.parameters else np.exp(self._log_masses())

    def _values(self) -> np.ndarray:
        return np.arange(self.nodes()[0].shape[-1])

    def _log_masses(self) -> Node:
        return (
            log_of(self.p)
            if "p" in self.parameters
            else self.logit - logsumexp(self.logit, -1, keepdims=True)
        )

    def _log_density(self, x: Node) -> Node:
        if "logit" in self.parameters:
            return pick_last(self.logit, x) - logsumexp(self.logit, -1)
        # Take the logs of the table or of the entries picked, whichever are fewer.
        if self.p.op == "exp" or self.p.size <= x.size:
            return pick_last(log_of(self.p), x)
        return np.log(pick_last(self.p, x))


class Finite(Tabulated):
    """Each key of a dictionary, with its value as the probability. The keys are any finite numbers."""

    usage = "Finite({value: probability, ...})"
    domains = {"p": SIMPLEX}
    parameter_ranks = {"p": 1}
    spelled = {"p": "table"}

    def __init__(self, table: Mapping[Any, Any], **placement: Unpack[Placement]) -> None:
        if not isinstance(table, Mapping) or not table:
            refuse(Finite, "takes a dictionary with at least one entry")
        for value in table:
            if not isinstance(value, Real | np.bool_) or not np.isfinite(float(value)):
                refuse(Finite, f"takes finite numbers as values, so {value!r} needs a numeric code")
        ascending = sorted(table)
        values = np.array(ascending, float)
        is_whole = np.all((values == np.floor(values)) & (np.abs(values) <= 2**53))
        self.values = values.astype(np.int64) if is_whole else values
        super().__init__({"p": _stack_broadcast([as_node(table[value]) for value in ascending])}, placement)

    @classmethod
    def over(cls, values: np.ndarray, p: Any) -> "Finite":
        """From values in ascending order, with their probabilities along the last axis of `p`."""
        law = cls({0: 1.0})
        law.values, law.parameters = values, {"p": as_node(p)}
        return law

    def __repr__(self) -> str:
        entries = ", ".join(f"{value:g}: {show(self.p[..., at])}" for at, value in enumerate(self.values))
        return f"Finite({{{entries}}}{', ' * bool(self.placement)}{show_keywords(dict(self.placement))})"

    @property
    def support(self) -> Support:
        return Values(self.values)

    def _values(self) -> np.ndarray:
        return self.values

    def _log_masses(self) -> Node:
        return np.log(self.p)

    def _log_density(self, x: Node) -> Node:
        return pick_last(self._log_masses(), sum_last(self.values < x[..., None]))


class OrderedLogistic(Tabulated):
    """How many cutpoints lie below eta plus logistic noise: P(X <= k) = expit(cutpoints[k] - eta)."""

    usage = "OrderedLogistic(eta, cutpoints)"
    domains = {"eta": REAL, "cutpoints": Increasing(REAL)}
    parameter_ranks = {"cutpoints": 1}

    def __init__(self, eta: Any, cutpoints: Any, **placement: Unpack[Placement]) -> None:
        super().__init__({"eta": eta, "cutpoints": cutpoints}, placement)

    def _values(self) -> np.ndarray:
        return np.arange(self.cutpoints.shape[-1] + 1)

    def _log_masses(self) -> Node:
        by_category = self.map(lambda node, rank: node[..., None, :] if rank else node[..., None])
        return by_category._log_density(data(self._values()))

    def _log_density(self, x: Node) -> Node:
        infinity = data(np.full((*self.cutpoints.shape[:-1], 1), np.inf))
        starts = np.concatenate([-infinity, self.cutpoints], axis=-1)
        ends = np.concatenate([self.cutpoints, infinity], axis=-1)
        # The difference of two logistic cdfs, as a product in which nothing cancels.
        return (
            pick_last(np.log(-np.expm1(starts - ends)), x)
            - softplus(pick_last(starts, x) - self.eta)
            - softplus(self.eta - pick_last(ends, x))
        )

    def _log_tails(self, x: Node) -> Tails:
        margin = pick_last(self.cutpoints, x) - self.eta
        return -softplus(-margin), -softplus(margin)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        latent = self.eta.value + rng.logistic(size=size)
        return sum(cutpoint < latent for cutpoint in np.moveaxis(self.cutpoints.value, -1, 0))
