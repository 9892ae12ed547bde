"""Learns the sampler's coordinates from draws and their gradients.

The linear map that brings a posterior closest to a standard normal, in Fisher divergence, comes from
the geometric mean of cov(x) and the inverse of cov(gradient) (arXiv 2603.18845). For a normal posterior
that is exact from any draws that span the space, so a short warm-up is enough.

There is one form: a scale for each coordinate, then a stretch along some directions. No directions is a
diagonal metric and all of them a dense one. A direction is kept if it saves more than it costs.
"""

import numpy as np

from credent.engines.nuts import Coordinates

# Dense estimation takes about this many processor cycles times the cube of the dimension.
_CYCLES_FOR_DENSE = 12.0
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 8, 64


def diagonal(scale: np.ndarray) -> Coordinates:
    return Coordinates(scale.copy(), np.zeros((0, len(scale))), np.zeros(0))


def _deviations(values: np.ndarray) -> np.ndarray:
    """Rows less the mean of their own chain, so that chains in different modes do not widen the metric."""
    return (values - values.mean(axis=1, keepdims=True)).reshape(-1, values.shape[2])


def _geometric_mean(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stretches and directions of the matrix S for which S cov(g) S = cov(x)."""
    # The ridge leaves alone any direction in which neither draws nor gradients varied.
    ridge = 1e-9 * np.eye(x.shape[1]) * min(np.mean(x * x), np.mean(g * g)) * len(x)
    root_x, root_g = np.linalg.cholesky(np.stack([x.T @ x + ridge, g.T @ g + ridge]))
    left, singular, _ = np.linalg.svd(root_x.T @ root_g)
    directions, stretch, _ = np.linalg.svd(root_x @ left / np.sqrt(singular))
    return stretch, directions.T


def _leading_subspace(x: np.ndarray, g: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Orthonormal columns near the directions in which cov(x) and cov(g) differ most, either way.

    Where the posterior is white already, g = -x and the sampling noise in the two cancels.
    """
    basis = rng.standard_normal((x.shape[1], count))
    for _ in range(4):
        basis = np.linalg.qr(x.T @ (x @ basis) - g.T @ (g @ basis))[0]
    return basis


def _worth_keeping(stretch: np.ndarray, rest: float, size: int, step_cycles: float) -> np.ndarray:
    """The directions that give the least work a draw: steps in a trajectory times the cost of a step.

    `rest` is the least ratio of widest to narrowest that the uncorrected directions are taken to have.
    """
    order = np.argsort(-np.abs(np.log(stretch)))
    left_over = np.append(stretch[order], 1.0)[::-1]
    widest = np.maximum(np.maximum.accumulate(left_over)[::-1], np.sqrt(rest))
    # The step size answers to all narrow directions together, through the fourth power of their frequencies.
    excess = np.cumsum(np.maximum(left_over**-4.0 - 1.0, 0.0))[::-1]
    frequency = np.maximum((1.0 + excess / size) ** 0.25, 0.6 / np.minimum.accumulate(left_over)[::-1])
    cycles = step_cycles + np.arange(len(left_over)) * (1.2 * size + 40.0)
    return order[: np.argmin(widest * frequency * cycles)]


def learn(
    draws: np.ndarray,
    gradients: np.ndarray,
    old: Coordinates,
    step_cycles: float,
    spent: float,
    rng: np.random.Generator,
) -> Coordinates:
    """New coordinates from (chain, draw, coordinate) arrays.

    `step_cycles` is the cost of a leapfrog step and `spent` that of making these draws. Both are
    counted, not timed, so that a seed always gives the same metric.
    """
    x, g = _deviations(draws), _deviations(gradients)
    count, size = x.shape
    with np.errstate(all="ignore"):
        scale = (np.einsum("ij,ij->j", x, x) / np.einsum("ij,ij->j", g, g)) ** 0.25
        scale = np.where((scale > 1e-100) & (scale < 1e100), scale, old.scale)
        x, g = x / scale, g * scale
        if size == 1 or not (np.isfinite(np.vdot(x, x) * np.vdot(g, g)) and x.any() and g.any()):
            return diagonal(scale)
    try:
        if count >= 1.5 * size and _CYCLES_FOR_DENSE * size**3 <= max(spent, 1e6):
            stretch, directions = _geometric_mean(x, g)
            # With few draws a dimension, this much of the spread in the stretches is noise.
            rest = 1.0 + 0.5 * size / count
        else:
            affordable = int(np.clip(spent / (20.0 * count * size), _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
            half = count // 2
            basis = _leading_subspace(x[:half], g[:half], min(affordable, size, max(1, half // 3)), rng)
            # The stretches come from other draws than the directions did, or they would be exaggerated.
            stretch, directions = _geometric_mean(x[half:] @ basis, g[half:] @ basis)
            directions, rest = directions @ basis.T, 2.0
    except np.linalg.LinAlgError:
        return diagonal(scale)
    kept = _worth_keeping(stretch, rest, size, step_cycles)
    return Coordinates(scale, np.ascontiguousarray(directions[kept]), stretch[kept])


def describe(coordinates: Coordinates) -> str:
    rank, size = coordinates.directions.shape
    return "diagonal" if not rank else "dense" if 2 * rank > size else f"low-rank ({rank})"
