"""Arithmetic on logs of probabilities, written to stay accurate and to keep compiled loops short."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credent.graph.clock import data_work
from credent.graph.elementwise import apply, lgamma, softplus
from credent.graph.node import Node, as_node, data, source_of
from credent.graph.numpy_api import times_unless_zero
from credent.graph.structural import take

# log P(X <= x) and log P(X > x). Each is accurate where the other is close to zero.
Tails = tuple[Node, Node]

LOG_HALF = -math.log(2)
# From here on, two terms of Stirling's series are exact to rounding.
_STIRLING_FROM = 1e3


def known_true(condition: Node) -> bool:
    """Whether the data alone show that a condition holds everywhere."""
    with data_work:
        return condition.is_data and bool(condition.value.all())


def known_false(condition: Node) -> bool:
    """Whether the data alone show that a condition holds nowhere."""
    with data_work:
        return condition.is_data and not condition.value.any()


def select(condition: Node, if_true: Any, if_false: Any) -> Node:
    """np.where, except that a branch which the data rule out never enters the graph."""
    if known_false(condition):
        return as_node(if_false)
    return as_node(if_true) if known_true(condition) else np.where(condition, if_true, if_false)


def _simplified_log(x: Node) -> Node | None:
    """The log of a value that is positive by its form, without computing that value."""
    if x.op == "exp":
        return x.args[0]
    if x.op == "expit":
        return -softplus(-x.args[0])
    if x.op == "multiply":
        for factor, other in (x.args, x.args[::-1]):
            if other.op == "exp" and known_true(factor > 0):
                return np.log(factor) + other.args[0]
    return None


def log_of(x: Node) -> Node:
    simplified = _simplified_log(x)
    return np.log(x) if simplified is None else simplified


def log_complement(p: Node) -> Node:
    """log(1 - p)."""
    return -softplus(p.args[0]) if p.op == "expit" else np.log1p(-p)


def weighted(weight: Node, log_value: Node) -> Node:
    """A weight times a log, where a weight of zero cancels a log of zero."""
    if known_false(weight != 0):
        return weight * 0.0
    if log_value.is_data and known_true(np.isfinite(log_value)):
        return weight * log_value
    return times_unless_zero(weight, log_value)


def weighted_log(weight: Node, x: Node) -> Node:
    """weight * log(x), which is zero where the weight is."""
    simplified = _simplified_log(x)
    if simplified is not None:
        return weight * simplified
    if weight.is_data and not x.is_data and 1 < weight.size <= x.size and not known_true(weight != 0):
        # The log is taken in every row anyway, and moving x off zero is cheaper than a branch.
        return weight * np.log(x + (weight == 0))
    return weighted(weight, np.log(x))


def weighted_log_complement(weight: Node, p: Node) -> Node:
    """weight * log(1 - p), which is zero where the weight is."""
    return weight * log_complement(p) if p.op == "expit" else weighted(weight, log_complement(p))


def log1mexp(x: Node) -> Node:
    """log(1 - exp(x)) for x <= 0."""
    return select(x > LOG_HALF, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_tails_of(below: Node, above: Node) -> Tails:
    """The logs of two probabilities that sum to 1. The smaller one carries the precision of both."""
    is_low = below < above
    smaller = select(is_low, below, above)
    return swap_unless(is_low, np.log(smaller), np.log1p(-smaller))


def sharpen(log_below: Node, log_above: Node) -> Tails:
    """Recompute the larger of two log tails from the smaller, which restores its last digits."""
    is_low = log_below < log_above
    smaller = select(is_low, log_below, log_above)
    return swap_unless(is_low, smaller, np.log1p(-np.exp(smaller)))


def swap_unless(condition: Node, first: Node, second: Node) -> tuple[Node, Node]:
    return select(condition, first, second), select(condition, second, first)


def log_choose(n: Node, k: Node) -> Node:
    return lgamma(n + 1.0) - lgamma(k + 1.0) - lgamma(n - k + 1.0)


def log_rising_excess(base: Node, count: Any) -> Node:
    """log(Gamma(base + count) / (Gamma(base) * base**count)), which tends to 0 as the base grows.

    For a large base the two log-gammas cancel, so their difference is taken in Stirling's series.
    """

    def remainder(z: Node) -> Node:
        inverse = 1.0 / z
        return inverse * (1 / 12 - inverse * inverse / 360)

    def excess(count: Node) -> Node:
        top = base + count
        direct = lgamma(top) - lgamma(base) - count * log_of(base)
        is_large = base > _STIRLING_FROM
        if known_false(is_large):
            return direct
        series = (top - 0.5) * np.log1p(count / base) - count + (remainder(top) - remainder(base))
        return select(is_large, series, direct)

    is_shared = base.shape == () and not base.is_data
    return _once_per_value(excess, as_node(count)) if is_shared else excess(as_node(count))


def _once_per_value(function: Callable[[Node], Node], x: Node) -> Node:
    """Counts repeat, so a costly function of them is tabulated and looked up."""
    if not x.is_data:
        return function(x)
    with data_work:
        distinct, position = np.unique(x.value, return_inverse=True)
    if 4 * distinct.size > x.size:
        return function(x)
    return take(function(data(distinct)), data(position.reshape(x.shape), x.axes, source_of([x])), x.axes)


def normal_log_cdf(z: Node) -> Node:
    return apply("log_ndtr", z)
