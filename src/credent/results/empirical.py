"""A marginal distribution that is known only through draws."""

from typing import Any

import numpy as np

from credent.blocks import VALUES_IN_CACHE, blocks_of
from credent.cores import on_all_cores
from credent.distributions import Finite
from credent.distributions.base import Distribution
from credent.errors import DataError

_MOST_TABULATED_VALUES = 10_000


def quantiles(draws: np.ndarray, probabilities: Any, method: Any = "linear") -> np.ndarray:
    """`np.quantile` along the first axis. Sorting a few columns at a time in the cache is much quicker."""
    columns = draws.reshape(len(draws), -1)

    def of_block(block: slice) -> np.ndarray:
        ordered = np.array(columns[:, block].T, np.promote_types(columns.dtype, np.int64), order="C")
        ordered.sort()
        # Where the quantiles lie is the same for every column, so NumPy's rule is applied to the ranks.
        place = np.quantile(np.arange(len(columns)), probabilities, method=method)
        below, above = (ordered.T[rounded(place).astype(int)] for rounded in (np.floor, np.ceil))
        if place.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                below = np.where(below == above, below, below + (above - below) * (place % 1)[..., None])
        return np.where(np.isnan(ordered[:, -1]), ordered[:, -1], below)

    blocks = blocks_of(columns.shape[1], len(columns), VALUES_IN_CACHE)
    parts = on_all_cores(of_block, blocks) if len(blocks) > 1 else [of_block(slice(None))]
    return np.concatenate(parts, axis=-1).reshape(np.shape(probabilities) + draws.shape[1:])[()]


class Empirical:
    """It answers as a distribution does, for each element of a variable. Its density is a kernel estimate."""

    def __init__(self, draws: np.ndarray) -> None:
        self._draws = np.asarray(draws, float)

    def __repr__(self) -> str:
        return f"<distribution of {len(self._draws):,} draws of shape {self._draws.shape[1:]}>"

    def _against(self, x: Any) -> np.ndarray:
        """x less each draw, with the draws on the last axis."""
        return np.asarray(x, float)[..., None] - np.moveaxis(self._draws, 0, -1)

    def mean(self) -> Any:
        return self._draws.mean(axis=0)

    def var(self) -> Any:
        return self._draws.var(axis=0, ddof=min(1, len(self._draws) - 1))

    def cdf(self, x: Any) -> Any:
        return (self._against(x) >= 0).mean(axis=-1)

    def logcdf(self, x: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(self.cdf(x))

    def logsf(self, x: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log1p(-self.cdf(x))

    def quantile(self, p: Any) -> Any:
        if not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
            raise DataError(f"quantile takes probabilities from 0 to 1, not {p}.")
        return quantiles(self._draws, p)

    def logpdf(self, x: Any) -> Any:
        # Silverman's rule for the bandwidth.
        spread = np.minimum(np.sqrt(self.var()), np.diff(self.quantile([0.25, 0.75]), axis=0)[0] / 1.34)
        width = np.asarray(0.9 * spread * len(self._draws) ** -0.2)
        kernels = -0.5 * (self._against(x) / width[..., None]) ** 2
        return np.logaddexp.reduce(kernels, axis=-1) - np.log(len(self._draws) * width * np.sqrt(2 * np.pi))

    def sample(self, n: Any = (), seed: Any = None) -> Any:
        return self._draws[np.random.default_rng(seed).integers(len(self._draws), size=n)]


def from_draws(draws: np.ndarray, is_discrete: bool) -> Distribution | Empirical:
    """Frequencies for a discrete variable, else the draws themselves."""
    values = np.unique(draws) if is_discrete else None
    if values is None or len(values) > _MOST_TABULATED_VALUES:
        return Empirical(draws)
    cells = np.searchsorted(values, draws) + len(values) * np.arange(draws[0].size).reshape(draws.shape[1:])
    counts = np.bincount(cells.ravel(), minlength=len(values) * draws[0].size)
    shares = counts.reshape(*draws.shape[1:], len(values)) / len(draws)
    return Finite.over(values.astype(np.int64) if values.dtype.kind == "b" else values, shares)
