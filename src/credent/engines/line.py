"""A sampler for one number: independence Metropolis, with a fine histogram of the density as the proposal.

Nearly every proposal is accepted, so the draws are nearly independent and each costs one evaluation.
The Metropolis step corrects whatever the histogram gets wrong. The density may also depend a little on
some standard normal scores, which are proposed afresh at each step.
"""

from collections.abc import Callable, Sequence

import numpy as np

from credent.compiler.native import exact_kernel

_FIRST_GRID = np.sinh(np.linspace(-5.3, 5.3, 161))
_CELLS, _CUTS_AT_A_PEAK, _MOST_CELLS = 300, 16, 5000
_MOST_REFINEMENTS = 12
# In log density, below the highest: where mass stops counting, and where bumps are taken for rounding.
_NEGLIGIBLE, _ONLY_ROUNDING = 22.0, 1e9
_LEAST_ACCEPTANCE = 0.9

Density = Callable[[np.ndarray], np.ndarray]


def _may_hide_a_peak(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The cells beside each local maximum that is too coarsely sampled to show whether it holds mass."""
    widths = np.diff(points)
    slopes = np.diff(values) / widths
    slopes[~np.isfinite(slopes)] = 0.0
    inner, best = values[1:-1], values.max()
    # Under a concave peak, a slope carried across the next cell overshoots the top.
    headroom = np.maximum(slopes[:-1] * widths[1:], -slopes[1:] * widths[:-1])
    is_peak = (inner >= values[:-2]) & (inner >= values[2:]) & (inner > best - _ONLY_ROUNDING)
    is_open = is_peak & (headroom > 1.0) & (inner + headroom > best - _NEGLIGIBLE)
    return np.append(is_open, False) | np.append(False, is_open)


def _grid(density: Density, start: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Points that resolve the density and its log there, or None if it does not die away within reach."""
    points = start + _FIRST_GRID
    values = density(points)
    for _ in range(_MOST_REFINEMENTS):
        best = values.max()
        if not np.isfinite(best) or max(values[0], values[-1]) > best - _NEGLIGIBLE:
            return None
        heights, widths = np.exp(values - best), np.diff(points)
        upper = np.maximum(heights[1:], heights[:-1])
        # The mass that a cell's histogram could misplace. Cutting in proportion to its root is best.
        doubt = widths * np.abs(np.diff(heights)) + 1e-3 * widths * upper
        unresolved = _may_hide_a_peak(points, values)
        if doubt.sum() < 0.04 * (widths @ upper) and not unresolved.any():
            return points, values
        cuts = np.maximum(np.rint(_CELLS * np.sqrt(doubt) / np.sqrt(doubt).sum()).astype(int), 1)
        cuts[unresolved] = np.maximum(cuts[unresolved], _CUTS_AT_A_PEAK)
        if cuts.sum() > _MOST_CELLS:
            return None
        cell = np.repeat(np.arange(len(cuts)), cuts)
        steps = np.arange(len(cell)) - (np.cumsum(cuts) - cuts)[cell]
        points = np.append(points[cell] + steps * (widths / cuts)[cell], points[-1])
        values = density(points)
    return None


@exact_kernel
def _walk(log_ratios: np.ndarray, log_levels: np.ndarray, held: np.ndarray) -> None:
    """For each step of each chain, which proposal it holds."""
    for chain in range(len(held)):
        current = 0
        for step in range(held.shape[1]):
            if not log_levels[chain, step] > log_ratios[chain, step] - log_ratios[chain, current]:
                current = step
            held[chain, step] = current


def sample(
    density: Density, start: float, scores: int, draws: int, seeds: Sequence[np.random.SeedSequence]
) -> tuple[np.ndarray, dict[str, np.ndarray]] | None:
    """Draws and their statistics, or None if this density does not suit the method.

    A draw is a row, as the density takes it: the number, then the scores. Chains lie end to end.
    """

    def at_zero_scores(numbers: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(numbers), 1 + scores))
        rows[:, 0] = numbers
        return np.fmax(density(rows), -np.inf)

    with np.errstate(all="ignore"):
        grid = _grid(at_zero_scores, start)
        if grid is None:
            return None
        points, values = grid
        heights = np.exp(values - values.max())
        heights = heights[1:] + heights[:-1]
        masses = np.append(0.0, np.cumsum(heights * np.diff(points)))
        # The first few steps forget the first proposal, which nothing corrected.
        spare = 20
        rngs = [np.random.default_rng(seed) for seed in seeds]
        levels = np.stack([rng.random((2, spare + draws)) for rng in rngs], axis=1)
        targets = levels[0] * masses[-1]
        cell = np.searchsorted(masses, targets, side="right") - 1
        proposals = np.empty((*cell.shape, 1 + scores))
        proposals[..., 0] = points[cell] + (targets - masses[cell]) / heights[cell]
        proposals[..., 1:] = [rng.standard_normal((spare + draws, scores)) for rng in rngs]
        log_densities = np.fmax(density(proposals.reshape(cell.size, -1)), -np.inf).reshape(cell.shape)
        held = np.empty(cell.shape, np.int64)
        _walk(log_densities - np.log(heights)[cell], np.log(levels[1]), held)
    accepted = (held == np.arange(spare + draws))[:, spare:]
    chosen = (np.arange(len(held))[:, None], held[:, spare:])
    if (held[:, 1:] != held[:, :-1]).mean() < _LEAST_ACCEPTANCE or not np.isfinite(
        log_densities[chosen]
    ).all():
        return None
    return proposals[chosen].reshape(-1, 1 + scores), {
        "lp": log_densities[chosen],
        "accepted": accepted,
        "diverging": np.zeros_like(accepted),
    }
