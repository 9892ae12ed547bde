"""Bridge sampling: the integral of a density, from its own draws and those of a proposal fitted to them."""

import math
from collections.abc import Callable

import numpy as np

from credent.errors import FitError
from credent.results.convergence import monte_carlo_errors
from credent.results.posterior import Estimate

_FEWEST_DRAWS_IN_A_HALF = 20
# The error is a first-order formula. Beyond this a few draws carry the estimate, and it says too little.
_LARGEST_ERROR = 0.3
_BISECTIONS = 100
# This share of the proposal is Student's t. Tails that only the chains could reach would often go unseen, and
# the estimate would then be too low and its error too small.
_HEAVY_SHARE, _HEAVY_DF = 0.2, 4
_MORE_DRAWS = 'Fit with more draws, or with method="smc", which estimates the evidence itself.'


class _Proposal:
    """Nearly normal in the first `size` columns. Each other column has its observed frequencies."""

    def __init__(self, draws: np.ndarray, size: int) -> None:
        self._size, self._mean = size, draws[:, :size].mean(axis=0)
        spread = draws[:, :size].std(axis=0)
        if not (spread > 0).all():
            raise FitError(f"Bridge sampling needs every continuous variable to vary. {_MORE_DRAWS}")
        scores = (draws[:, :size] - self._mean) / spread
        correlation = scores.T @ scores / len(draws)
        # Correlations are shrunk by the share of them that noise would explain.
        noise = size * (size - 1) / len(draws)
        signal = ((correlation - np.eye(size)) ** 2).sum()
        shrinkage = min(noise / signal, 1.0) if signal > 0 else 1.0
        # Shrinking would blur a thin ridge, so it is kept for when the draws are few for the dimension.
        shrinkage = shrinkage if 20 * size > len(draws) else 1e-12
        self._root = spread[:, None] * np.linalg.cholesky(
            (1 - shrinkage) * correlation + shrinkage * np.eye(size)
        )
        tallies = (np.unique(column, return_counts=True) for column in draws[:, size:].T)
        self._tables = [(values, counts / len(draws)) for values, counts in tallies]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        is_heavy = rng.random((count, 1)) < _HEAVY_SHARE
        stretch = np.where(is_heavy, np.sqrt(_HEAVY_DF / rng.chisquare(_HEAVY_DF, (count, 1))), 1.0)
        free = self._mean + stretch * rng.standard_normal((count, self._size)) @ self._root.T
        return np.column_stack([free, *(rng.choice(values, count, p=p) for values, p in self._tables)])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scores = np.linalg.solve(self._root, (points[:, : self._size] - self._mean).T)
        squares, size, power = (scores**2).sum(axis=0), self._size, (_HEAVY_DF + self._size) / 2
        normal = -0.5 * (squares + size * math.log(2 * math.pi))
        heavy = math.lgamma(power) - math.lgamma(_HEAVY_DF / 2) - size / 2 * math.log(_HEAVY_DF * math.pi)
        heavy -= power * np.log1p(squares / _HEAVY_DF)
        total = np.logaddexp(math.log1p(-_HEAVY_SHARE) + normal, math.log(_HEAVY_SHARE) + heavy)
        total -= np.log(np.diag(self._root)).sum()
        for column, (values, p) in zip(points[:, self._size :].T, self._tables, strict=True):
            at = np.minimum(np.searchsorted(values, column), len(values) - 1)
            total += np.where(values[at] == column, np.log(p[at]), -np.inf)
        return total

    def reflected(self, points: np.ndarray) -> np.ndarray:
        return np.hstack([2 * self._mean - points[:, : self._size], points[:, self._size :]])


def _error_of_mean(terms: np.ndarray) -> float:
    """`terms` is by (chain, draw), and may be constant."""
    return float(np.nan_to_num(monte_carlo_errors(terms[..., None])[0][0]))


def _solved(own: np.ndarray, proposed: np.ndarray, worth: float) -> tuple[Estimate, np.ndarray]:
    """Meng and Wong's estimate, and the terms of the density's own draws, from log ratios to the proposal.

    `own` is by (chain, draw). `proposed` holds as many independent draws, and one of `own` is `worth` of one.
    """
    finite = np.concatenate([own[np.isfinite(own)], proposed[np.isfinite(proposed)], [0.0]])
    margin = 2 * math.log(own.size)
    low, high = finite.min() - margin, finite.max() + margin
    for _ in range(_BISECTIONS):
        # Halving on this scale closes in as fast on ratios of 1e300 as on ordinary ones.
        guess = float(np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2))
        shifted = guess - math.log(worth)
        of_own = worth * np.exp(-np.logaddexp(0.0, own - shifted))
        of_proposed = np.exp(-np.logaddexp(0.0, shifted - proposed))
        low, high = (guess, high) if of_own.mean() < of_proposed.mean() else (low, guess)
    overlap = min(of_own.mean(), of_proposed.mean())
    error = math.hypot(_error_of_mean(of_own), of_proposed.std() / math.sqrt(proposed.size))
    return Estimate(guess, float(error / overlap) if overlap * own.size >= 1 else math.inf), of_own


def _estimate(own: np.ndarray, proposed: np.ndarray) -> Estimate:
    """A first pass finds how far autocorrelation discounts the density's own draws."""
    first, terms = _solved(own, proposed, 1.0)
    error = _error_of_mean(terms)
    return (
        _solved(own, proposed, min(terms.var() / terms.size / error**2, 1.0))[0] if error > 1e-100 else first
    )


def bridge_sampling(
    log_density: Callable[[np.ndarray], np.ndarray],
    draws: np.ndarray,
    continuous_size: int,
    rng: np.random.Generator,
) -> Estimate:
    """`draws` is by (chain, draw, column), and the columns past `continuous_size` are discrete."""
    chains, length, width = draws.shape
    if length < 2 * _FEWEST_DRAWS_IN_A_HALF:
        raise FitError(f"Bridge sampling needs {2 * _FEWEST_DRAWS_IN_A_HALF} draws a chain. {_MORE_DRAWS}")
    # A proposal that was fitted to the very draws that it is compared with would bias the estimate down.
    proposal = _Proposal(draws[:, : length // 2].reshape(-1, width), continuous_size)
    held_out = draws[:, length // 2 :].reshape(-1, width)

    def log_ratios(points: np.ndarray) -> np.ndarray:
        # The average of the density and its mirror image has the same integral, and no skew.
        mirrored = np.logaddexp(log_density(points), log_density(proposal.reflected(points))) - math.log(2)
        return mirrored - proposal.log_density(points)

    estimate = _estimate(
        log_ratios(held_out).reshape(chains, -1), log_ratios(proposal.draw(len(held_out), rng))
    )
    if not estimate.error <= _LARGEST_ERROR:
        raise FitError(
            f"The posterior of these {width:,} numbers is too far from normal for bridge sampling to "
            f"estimate the evidence from {chains * length:,} draws. {_MORE_DRAWS}"
        )
    return estimate
