"""Means and variances that have no closed form."""

import numpy as np

from credent.distributions.base import Distribution, Moments
from credent.distributions.last_axis import leading
from credent.errors import ModelError
from credent.graph.node import Node, data
from credent.graph.structural import reduce

# The tanh-sinh rule, whose outermost points leave a probability of 1e-226 beyond them.
_STEP = 1 / 64
_REACH = 5.8
_NEGLIGIBLE_LOG_TAIL = -50.0
_MOST_TERMS = 20_000_000


def _weighted_moments(points: Node, weights: Node) -> Moments:
    # A point so far out that it overflows has no weight to speak of.
    points = np.where(np.isfinite(points), points, 0.0)
    total = reduce("sum", weights, [0])
    mean = reduce("sum", weights * points, [0]) / total
    return mean, reduce("sum", weights * (points - mean) * (points - mean), [0]) / total


def moments_by_quadrature(distribution: Distribution) -> Moments:
    """Integrate the quantile function, which puts the points where the mass is, at any scale."""
    rank = len(distribution.batch()[0])
    steps = np.arange(-_REACH, _REACH, _STEP)
    logits = np.pi * np.sinh(steps)
    log_below, log_above = -np.logaddexp(0, -logits), -np.logaddexp(0, logits)
    points = distribution._quantile(leading(log_below, rank), leading(log_above, rank))
    return _weighted_moments(points, leading(np.cosh(steps) * np.exp(log_below + log_above), rank))


def moments_by_summing(distribution: Distribution) -> Moments:
    """Sum over every value of a discrete distribution whose mass is not negligible."""
    rank = len(distribution.batch()[0])
    if distribution.support.kind == "int" and all(node.is_data for node in distribution.nodes()):
        tiny, nearly_all = data(_NEGLIGIBLE_LOG_TAIL), data(-np.exp(_NEGLIGIBLE_LOG_TAIL))
        first, last = distribution._quantile(tiny, nearly_all), distribution._quantile(nearly_all, tiny)
        count = np.max(last.value - first.value) + 1
        points = first + leading(np.arange(count), rank) if count * first.size <= _MOST_TERMS else None
    else:
        values = distribution.support.enumerate()
        points = None if values is None else leading(values, rank)
    if points is None:
        raise ModelError(
            f"The mean and variance of {distribution!r} are sums over too many values. "
            "Estimate them from draws, or give it both bounds."
        )
    return _weighted_moments(points, np.exp(distribution.log_density(points)))
