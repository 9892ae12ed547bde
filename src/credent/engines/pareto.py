"""Pareto-smoothed importance sampling (Vehtari and others, arXiv 1507.02646).

The largest weights are replaced by the quantiles of a generalised Pareto distribution fitted to them. Its
shape, k, says whether the weights can be trusted: they have about 1/k finite moments.
"""

import math
from typing import Any

import numpy as np

LARGEST_K = 0.7
_SHORTEST_TAIL = 5
# The estimate of k is drawn towards a half, as if by this many more weights.
_PRIOR_COUNT = 10
# Log weights that differ by less than this differ only by rounding.
_ONLY_ROUNDING = 1e-9


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Log weights that sum to one."""
    shifted = log_weights - log_weights.max()
    return shifted - math.log(np.exp(shifted).sum())


def effective_size(log_weights: np.ndarray) -> float:
    """How many equally weighted draws would be as precise."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def tail_length(count: int, efficiency: float = 1.0) -> int:
    """How many of the largest weights make up the tail, if each draw is worth `efficiency` of one."""
    return int(min(count / 5, 3.0 * math.sqrt(count / efficiency)))


def _shape_and_scale(excesses: Any) -> tuple[Any, Any]:
    """Zhang and Stephens's fit to sorted positive values: a posterior mean of -shape / scale over a grid."""
    count = len(excesses)
    points = 30 + math.isqrt(count)
    quartile = excesses[int(count / 4 + 0.5) - 1]
    ratios = 1.0 / excesses[-1] + (1.0 - np.sqrt(points / (np.arange(points) + 0.5))) / (3.0 * quartile)
    shapes = np.log1p(-ratios[:, None] * excesses).mean(axis=1)
    profile = count * (np.log(-ratios / shapes) - shapes - 1.0)
    profile = np.where(profile > -np.inf, profile, -np.inf)
    weights = np.exp(profile - profile.max())
    ratio = (weights * ratios).sum() / weights.sum()
    shape = np.log1p(-ratio * excesses).mean()
    return (count * shape + 0.5 * _PRIOR_COUNT) / (count + _PRIOR_COUNT), -shape / ratio


def smoothed_tail(excesses: Any) -> tuple[Any, Any]:
    """The quantiles to put in place of sorted excesses over a cutoff, and k, which is NaN if the fit fails.

    The excesses are an array or a graph value.
    """
    shape, scale = _shape_and_scale(excesses)
    shape = np.where((np.abs(shape) < np.inf) & (scale > 0.0), shape, np.nan)
    depths = -np.log1p(-(np.arange(len(excesses)) + 0.5) / len(excesses))
    return scale * np.where(shape == 0.0, depths, np.expm1(shape * depths) / shape), shape


@np.errstate(all="ignore")
def smoothed(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The smoothed log weights of independent draws, normalised to sum to one, and k.

    NaN counts as no weight. k is inf if too few draws have weight to tell, and -inf if the largest weights
    are equal, or so often tied that they have no tail: then they are bounded and need no smoothing.
    """
    logs = np.fmax(np.asarray(log_weights, dtype=float).ravel(), -np.inf)
    if not np.isfinite(logs.max()):
        return np.full(len(logs), np.nan), math.inf
    logs = logs - logs.max()
    length = tail_length(len(logs))
    if length < _SHORTEST_TAIL:
        return normalised(logs), math.inf
    largest = np.argpartition(logs, -length - 1)[-length - 1 :]
    largest = largest[np.argsort(logs[largest])]
    tail, cutoff = largest[1:], math.exp(logs[largest[0]])
    if logs[tail[-_SHORTEST_TAIL]] > -_ONLY_ROUNDING:
        return normalised(logs), -math.inf
    excesses = np.exp(logs[tail]) - cutoff
    tail, excesses = tail[excesses > 0.0], excesses[excesses > 0.0]
    if len(tail) < _SHORTEST_TAIL:
        return normalised(logs), math.inf
    quantiles, shape = smoothed_tail(excesses)
    if np.isnan(shape):
        return normalised(logs), math.inf
    logs[tail] = np.minimum(np.log(cutoff + quantiles), 0.0)
    return normalised(logs), float(shape)
