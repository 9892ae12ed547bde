"""R-hat, effective sample sizes and Monte Carlo errors, equal to ArviZ's defaults.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization". They run after every fit, so each column is sorted once and everything else is
read off that order, and autocovariances are computed only as far as they are used.
"""

from collections.abc import Iterator
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from credent.compiler.native import exact_kernel, kernel

# ArviZ takes the tails from its default interval probability, where the paper has 0.05 and 0.95.
TAIL_PROBABILITIES = (1 - 0.89, 0.89)

_FEWEST_DRAWS = 4
# The working copies of a block of columns with this many values stay in the processor's cache.
_BLOCK_VALUES = 1 << 15
# About this many lags, computed one by one, cost as much as one FFT that gives them all.
_DIRECT_LAGS = 64


class Convergence(NamedTuple):
    """One value per column of the draws."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def convergence(draws: np.ndarray) -> Convergence:
    """Rank-normalised split R-hat (the larger of bulk and folded), bulk ESS and tail ESS.

    `draws` has shape (chain, draw, k). All three are NaN for a column that is constant or not finite,
    and with fewer than four draws a chain. R-hat is NaN for a single chain too.
    """
    r_hat, ess_bulk, ess_tail = np.full((3, draws.shape[2]), np.nan)
    with np.errstate(all="ignore"):
        for positions, columns in _usable_blocks(draws):
            halves = _split_chains(columns)
            count, _, length = halves.shape
            pooled = halves.reshape(count, -1)
            series = np.empty((4, *halves.shape))
            bulk, low_tail, high_tail, folded = series.reshape(4, count, -1)
            ordered = np.empty_like(pooled)
            scratch = np.empty(pooled.shape[1]), np.empty(pooled.shape[1], np.intp)
            _score_ranks(
                pooled, pooled.argsort(), _normal_scores(pooled.shape[1]), ordered, bulk, folded, *scratch
            )
            if halves.size < columns.size:
                # The quantiles count the middle draws, which splitting an odd chain leaves out.
                ordered = np.sort(columns.reshape(count, -1))
            for indicator, probability in zip((low_tail, high_tail), TAIL_PROBABILITIES, strict=True):
                indicator[:] = pooled <= _quantile(ordered, probability)[:, None]

            within, between = _centre(series)
            if draws.shape[0] > 1:
                ratio = between / within
                # Folding two equally common values leaves a constant, whose NaN must not hide the bulk.
                r_hat[positions] = np.sqrt(np.fmax(ratio[0], ratio[3]) + (length - 1) / length)
            sizes = _effective_sizes(series[:3], within[:3], between[:3])
            ess_bulk[positions] = sizes[0]
            ess_tail[positions] = np.minimum(sizes[1], sizes[2])
    return Convergence(r_hat, ess_bulk, ess_tail)


def monte_carlo_errors(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Monte Carlo standard errors of each column's mean and standard deviation.

    `draws` has shape (chain, draw, k), and the results are NaN where the effective sample sizes are.
    The second error uses the effective size of the squared deviations, as ArviZ 1.3 does.
    """
    mcse_mean, mcse_sd = np.full((2, draws.shape[2]), np.nan)
    total = draws.shape[0] * draws.shape[1]
    with np.errstate(all="ignore"):
        for positions, columns in _usable_blocks(draws):
            deviations = columns - columns.mean(axis=(1, 2), keepdims=True)
            squares = deviations**2
            variance = squares.mean(axis=(1, 2))
            series = np.stack([_split_chains(deviations), _split_chains(squares)])
            ess_mean, ess_squares = _effective_sizes(series, *_centre(series))
            mcse_mean[positions] = np.sqrt(variance * total / (total - 1) / ess_mean)
            mcse_sd[positions] = np.sqrt(squares.var(axis=(1, 2)) / ess_squares / (4 * variance))
    return mcse_mean, mcse_sd


def energy_fraction(energy: np.ndarray) -> np.ndarray:
    """Each chain's E-BFMI, from energies of shape (chain, draw). NaN if they are constant or not finite."""
    if energy.shape[1] < 2:
        return np.full(energy.shape[0], np.nan)
    with np.errstate(all="ignore"):
        fraction = np.square(np.diff(energy, axis=1)).mean(axis=1) / energy.var(axis=1, ddof=1)
        return np.where(np.ptp(energy, axis=1) > 0, fraction, np.nan)


def _usable_blocks(draws: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The columns that are finite and vary, a few at a time: their positions, and (column, chain, draw)."""
    chains, length, width = draws.shape
    if chains == 0 or length < _FEWEST_DRAWS:
        return
    step = max(1, _BLOCK_VALUES // (chains * length))
    for start in range(0, width, step):
        columns = np.ascontiguousarray(draws[:, :, start : start + step].transpose(2, 0, 1), dtype=float)
        least, greatest = columns.min(axis=(1, 2)), columns.max(axis=(1, 2))
        usable = np.flatnonzero((-np.inf < least) & (least < greatest) & (greatest < np.inf))
        if usable.size:
            # Indexing copies, so the kernels never meet the caller's array, which may be read-only.
            yield start + usable, columns[usable]


def _split_chains(columns: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a trend within it shows as disagreement."""
    count, chains, length = columns.shape
    if length % 2:
        columns = np.delete(columns, length // 2, axis=2)
    return np.ascontiguousarray(columns).reshape(count, 2 * chains, length // 2)


def _quantile(ordered: np.ndarray, probability: float) -> np.ndarray:
    """`np.quantile` of sorted rows, rounded the same way: a last bit decides which tail a draw is in."""
    index, weight = divmod((ordered.shape[1] - 1) * probability, 1)
    below, above = ordered[:, int(index)], ordered[:, int(index) + 1]
    gap = above - below
    return below + gap * weight if weight < 0.5 else above - gap * (1 - weight)


@lru_cache(maxsize=2)
def _normal_scores(count: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count.

    Values that tie from sorted position i to j share their mean rank, whose score is entry i + j.
    """
    lower_half = (1 + np.arange(count) / 2 - 3 / 8) / (count + 1 / 4)
    scores = np.fromiter(map(NormalDist().inv_cdf, lower_half.data), float, count)
    return np.concatenate([scores, -scores[-2::-1]])


def _centre(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Subtract each chain's mean in place. Returns the variance within chains and that of their means."""
    chains, length = series.shape[-2:]
    means = np.einsum("...d->...", series) / length
    series -= means[..., None]
    within = np.einsum("...cd,...cd->...", series, series) / (chains * (length - 1))
    return within, means.var(axis=-1, ddof=1)


def _effective_sizes(centred: np.ndarray, within: np.ndarray, between: np.ndarray) -> np.ndarray:
    """The effective sample size of each series of shape (..., chain, draw), given `_centre`'s results."""
    *leading, chains, length = centred.shape
    centred, within, between = centred.reshape(-1, chains, length), within.ravel(), between.ravel()
    times = np.empty(len(centred))
    _autocorrelation_times(centred, within, between, np.empty((len(centred), 0)), times)
    slow = np.flatnonzero(np.isinf(times))
    if slow.size:
        slow_times = np.empty(slow.size)
        products = _lagged_products(centred[slow])
        _autocorrelation_times(centred[slow], within[slow], between[slow], products, slow_times)
        times[slow] = slow_times
    total = chains * length
    return (total / np.maximum(times, 1 / np.log10(total))).reshape(leading)


def _lagged_products(centred: np.ndarray) -> np.ndarray:
    """For each series and every lag, the sum over chains and draws of x[t] * x[t + lag]."""
    length = centred.shape[-1]
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), padded)


def _scatter_scores(ordered: np.ndarray, source: np.ndarray, scores: np.ndarray, target: np.ndarray) -> None:
    """Give each sorted value the score of its rank, at the position that it came from."""
    first = 0
    for last in range(ordered.size):
        if last + 1 == ordered.size or ordered[last + 1] != ordered[last]:
            score = scores[first + last]
            while first <= last:
                target[source[first]] = score
                first += 1


@exact_kernel
def _score_ranks(
    pooled: np.ndarray,
    order: np.ndarray,
    scores: np.ndarray,
    ordered: np.ndarray,
    bulk: np.ndarray,
    folded: np.ndarray,
    distances: np.ndarray,
    distance_source: np.ndarray,
) -> None:
    """Fill in each row sorted, its normal scores, and the normal scores of its distances from the median."""
    rows, count = pooled.shape
    for row in range(rows):
        values, source = ordered[row], order[row]
        for position in range(count):
            values[position] = pooled[row, source[position]]
        _scatter_scores(values, source, scores, bulk[row])

        # The farthest value is always at one end, so walking inwards sorts the distances in one pass.
        median = (values[count // 2 - 1] + values[count // 2]) / 2
        left = 0
        for position in range(count - 1, -1, -1):
            below, above = median - values[left], values[left + position] - median
            from_left = below > above
            distances[position] = below if from_left else above
            # Arithmetic in place of a branch, which would be mispredicted half of the time.
            distance_source[position] = source[left + position * (1 - from_left)]
            left += from_left
        _scatter_scores(distances, distance_source, scores, folded[row])


def _lagged_product(chains: np.ndarray, lag: int) -> float:
    total = 0.0
    for chain in range(chains.shape[0]):
        early, late = chains[chain], chains[chain, lag:]
        for draw in range(late.size):
            total += early[draw] * late[draw]
    return total


@kernel
def _autocorrelation_times(
    centred: np.ndarray, within: np.ndarray, between: np.ndarray, products: np.ndarray, times: np.ndarray
) -> None:
    """Fill `times` by Geyer's initial monotone sequence, which sums pairs of lags while they are positive.

    If `products` has no columns the lags are computed here, and a series that needs too many gets infinity.
    """
    rows, chains, length = centred.shape
    direct = products.shape[1] == 0
    for row in range(rows):
        variance = within[row] * (length - 1) / length + between[row]
        if variance == 0:
            # A tail indicator of discrete draws can be constant, and then every draw counts.
            times[row] = 1.0
            continue
        offset, scale = 1 - within[row] / variance, 1 / (chains * length * variance)
        time, smallest_pair = -1.0, np.inf
        for lag in range(0, length, 2):
            if direct and lag > _DIRECT_LAGS:
                time = np.inf
                break
            even = _lagged_product(centred[row], lag) if direct else products[row, lag]
            odd = _lagged_product(centred[row], lag + 1) if direct else products[row, lag + 1]
            even = offset + scale * even if lag else 1.0
            pair = even + (offset + scale * odd)
            if not pair > 0 or lag + 4 >= length:
                # Half of the last pair counts, which steadies the estimate for antithetic chains.
                if even > 0 or not pair < 0:
                    time += even
                break
            smallest_pair = pair if pair < smallest_pair else smallest_pair
            time += 2 * smallest_pair
        times[row] = time
