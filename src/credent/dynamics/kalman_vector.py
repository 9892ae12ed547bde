"""Kalman kernels for a state of several numbers, in square-root form.

The filter keeps x = mean + root @ z, with z standard normal. A reading shrinks z along one direction
(Potter's update), and a transition mixes z with new noise by reflections. Undoing those steps carries a
draw of z, or its spread, backwards. Nothing is inverted and no covariance is subtracted from another, so
states that are diffuse or have no noise keep their precision.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native import kernel
from credent.dynamics.kalman_scalar import LOG_TWO_PI
from credent.dynamics.system import System
from credent.dynamics.unrolling import size_of


class Work(NamedTuple):
    # By time: the filtered mean and root, and the d reflections of the transition that led there.
    means: np.ndarray
    roots: np.ndarray
    mirrors: np.ndarray
    # By reading: the root's transpose times the loadings, the gain, and (error, variance, Potter's factor).
    directions: np.ndarray
    gains: np.ndarray
    updates: np.ndarray
    # Four each of vectors of length 2d, and of matrices of shape (d, 2d).
    vectors: np.ndarray
    matrices: np.ndarray


def _entry(values: np.ndarray, at: int) -> int:
    return max(0, min(at, len(values) - 1))


def _rows_at(system: System, t: int) -> tuple[int, int]:
    return int(system.ends[t - 1]) if t else 0, int(system.ends[t])


def _dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    total = 0.0
    for at in range(size):
        total += a[at] * b[at]
    return total


def _add_multiple(target: np.ndarray, weight: float, source: np.ndarray, size: int) -> None:
    for at in range(size):
        target[at] += weight * source[at]


def _copy(target: np.ndarray, source: np.ndarray, size: int) -> None:
    for at in range(size):
        target[at] = source[at]


def _combine(out: np.ndarray, weights: np.ndarray, rows: np.ndarray, size: int) -> None:
    """out = weights @ rows."""
    for at in range(size):
        out[at] = 0.0
    for row in range(size):
        if weights[row]:
            _add_multiple(out, weights[row], rows[row], size)


def _triangularise(wide: np.ndarray, mirrors: np.ndarray, fixed: tuple) -> None:
    """Reflect the rows of a (d, 2d) matrix until a lower triangle is left. Each reflection is I - m m'."""
    size = size_of(fixed, wide)
    for i in range(size):
        mirror = mirrors[i]
        for at in range(2 * size):
            mirror[at] = wide[i, at] if at >= i else 0.0
        norm = math.copysign(math.sqrt(_dot(mirror, mirror, 2 * size)), mirror[i])
        mirror[i] += norm
        scale = 1.0 / math.sqrt(norm * mirror[i]) if norm * mirror[i] > 0.0 else 0.0
        for at in range(2 * size):
            mirror[at] *= scale
        for row in range(i + 1, size):
            _add_multiple(wide[row], -_dot(wide[row], mirror, 2 * size), mirror, 2 * size)
        for at in range(i, 2 * size):
            wide[i, at] = -norm if at == i else 0.0


def _predict(system: System, work: Work, t: int, fixed: tuple) -> None:
    size = size_of(fixed, system.first_mean)
    coefficients = system.coefficients[_entry(system.coefficients, t - 1)]
    drift, added = system.drifts[_entry(system.drifts, t - 1)], system.roots[_entry(system.roots, t - 1)]
    wide = work.matrices[0]
    for i in range(size):
        work.means[t, i] = drift[i] + _dot(coefficients[i], work.means[t - 1], size)
        _combine(wide[i], coefficients[i], work.roots[t - 1], size)
        _copy(wide[i, size:], added[i], size)
    _triangularise(wide, work.mirrors[t], fixed)
    for i in range(size):
        _copy(work.roots[t, i], wide[i], size)


def _filter(system: System, work: Work, fixed: tuple) -> float:
    size = size_of(fixed, system.first_mean)
    total = len(work.updates) * LOG_TWO_PI
    for i in range(size):
        work.means[0, i] = system.first_mean[i]
        _copy(work.roots[0, i], system.first_root[i], size)
    for t in range(len(work.means)):
        if t:
            _predict(system, work, t, fixed)
        mean, root = work.means[t], work.roots[t]
        start, end = _rows_at(system, t)
        for row in range(start, end):
            loadings, sd = system.loadings[_entry(system.loadings, row)], system.sds[_entry(system.sds, row)]
            direction = work.directions[row]
            _combine(direction, loadings, root, size)
            spread = _dot(direction, direction, size) + sd * sd
            error, inverse = system.readings[row] - _dot(loadings, mean, size), 1.0 / spread
            shrinkage = 1.0 / (spread + abs(sd) * math.sqrt(spread))
            work.updates[row, 0], work.updates[row, 1], work.updates[row, 2] = error, spread, shrinkage
            for i in range(size):
                covariance = _dot(root[i], direction, size)
                work.gains[row, i] = covariance * inverse
                mean[i] += covariance * inverse * error
                _add_multiple(root[i], -shrinkage * covariance, direction, size)
            total += error * error * inverse + math.log(spread)
    return -0.5 * total


def _add_slope_in_root(
    slope: np.ndarray, root: np.ndarray, pull: np.ndarray, stiffness: np.ndarray, size: int
) -> None:
    for i in range(size):
        for k in range(size):
            _add_multiple(slope[i], pull[i] * pull[k] - stiffness[i, k], root[k], size)


def _pull_through_transition(system: System, slopes: System, work: Work, t: int, fixed: tuple) -> None:
    """From the state after time t to the state at it."""
    size = size_of(fixed, system.first_mean)
    pull, moved = work.vectors[0], work.vectors[1]
    stiffness, covariance, product = work.matrices[1], work.matrices[2], work.matrices[3]
    at = _entry(system.coefficients, t)
    coefficients, slope = system.coefficients[at], slopes.coefficients[at]
    _add_multiple(slopes.drifts[_entry(system.drifts, t)], 1.0, pull, size)
    at = _entry(system.roots, t)
    _add_slope_in_root(slopes.roots[at], system.roots[at], pull, stiffness, size)
    _combine(moved, pull, coefficients, size)
    for i in range(size):
        _combine(product[i], stiffness[i], coefficients, size)
    for i in range(size):
        smoothed = work.means[t, i] + _dot(covariance[i], moved, size)
        for k in range(size):
            slope[k, i] += pull[k] * smoothed - _dot(product[k], covariance[i], size)
            stiffness[i, k] = 0.0
        for k in range(size):
            _add_multiple(stiffness[i], coefficients[k, i], product[k], size)
    _copy(pull, moved, size)


def _pull_through_reading(system: System, slopes: System, work: Work, row: int, fixed: tuple) -> None:
    size = size_of(fixed, system.first_mean)
    pull, stiff_gain, smoothed = work.vectors[0], work.vectors[1], work.vectors[2]
    stiffness, covariance = work.matrices[1], work.matrices[2]
    at, gain, spread = _entry(system.loadings, row), work.gains[row], work.updates[row, 1]
    loadings, sd = system.loadings[at], system.sds[_entry(system.sds, row)]
    _combine(stiff_gain, gain, stiffness, size)
    residual = work.updates[row, 0] / spread - _dot(gain, pull, size)
    curvature = 1.0 / spread + _dot(gain, stiff_gain, size)
    slopes.readings[row] = -residual
    slopes.sds[_entry(system.sds, row)] += (residual * residual - curvature) * sd
    for i in range(size):
        slopes.loadings[at, i] += residual * smoothed[i] - gain[i] + _dot(covariance[i], stiff_gain, size)
        pull[i] += loadings[i] * residual
        _add_multiple(stiffness[i], curvature * loadings[i] - stiff_gain[i], loadings, size)
        _add_multiple(stiffness[i], -loadings[i], stiff_gain, size)
        _add_multiple(covariance[i], spread * gain[i], gain, size)


@kernel
def vector_likelihood(
    system: System, log_density: np.ndarray, slopes: System, work: Work, fixed: tuple
) -> None:
    """The gradient is the disturbance smoother, as for a scalar state."""
    size = size_of(fixed, system.first_mean)
    log_density[0] = _filter(system, work, fixed)
    pull, smoothed, stiffness, covariance = (
        work.vectors[0],
        work.vectors[2],
        work.matrices[1],
        work.matrices[2],
    )
    pull[:], slopes.sds[:] = 0.0, 0.0
    stiffness[:], slopes.first_root[:], slopes.drifts[:], slopes.loadings[:] = 0.0, 0.0, 0.0, 0.0
    slopes.coefficients[:], slopes.roots[:] = 0.0, 0.0
    for t in range(len(work.means) - 1, -1, -1):
        for i in range(size):
            for k in range(i + 1):
                covariance[i, k] = covariance[k, i] = _dot(work.roots[t, i], work.roots[t, k], size)
        if t < len(work.means) - 1:
            _pull_through_transition(system, slopes, work, t, fixed)
        for i in range(size):
            smoothed[i] = work.means[t, i] + _dot(covariance[i], pull, size)
        start, end = _rows_at(system, t)
        for row in range(end - 1, start - 1, -1):
            _pull_through_reading(system, slopes, work, row, fixed)
    _copy(slopes.first_mean, pull, size)
    _add_slope_in_root(slopes.first_root, system.first_root, pull, stiffness, size)


def _undo_time(system: System, work: Work, t: int, score: np.ndarray, shift: float, fixed: tuple) -> None:
    """From z after time t's readings, followed by noise, to z a time before. `shift` is 0 for a spread."""
    size = size_of(fixed, system.first_mean)
    start, end = _rows_at(system, t)
    for row in range(end - 1, start - 1, -1):
        direction, update = work.directions[row], work.updates[row]
        along = shift * update[0] / update[1] - update[2] * _dot(direction, score, size)
        _add_multiple(score, along, direction, size)
    for i in range(size - 1, -1, -1):
        mirror = work.mirrors[t, i]
        _add_multiple(score, -_dot(mirror, score, 2 * size), mirror, 2 * size)


@kernel
def vector_smoother(
    system: System, noise: np.ndarray, path: np.ndarray, variances: np.ndarray, work: Work, fixed: tuple
) -> None:
    """Standard normal noise gives a draw, and zeros the means. `variances` may be empty, to skip them."""
    size = size_of(fixed, system.first_mean)
    _filter(system, work, fixed)
    score, column, spread, wide = work.vectors[0], work.vectors[1], work.matrices[0], work.matrices[1]
    _copy(score, noise[len(path) - 1], size)
    for t in range(len(path) - 1, -1, -1):
        for i in range(size):
            path[t, i] = work.means[t, i] + _dot(work.roots[t, i], score, size)
        if t:
            _copy(score[size:], noise[t - 1], size)
            _undo_time(system, work, t, score, 1.0, fixed)
    for i in range(size):
        for k in range(size):
            spread[i, k] = 1.0 if i == k else 0.0
    for t in range(len(variances) - 1, -1, -1):
        for i in range(size):
            _combine(column, work.roots[t, i], spread, size)
            variances[t, i] = _dot(column, column, size)
        for k in range(2 * size if t else 0):
            for i in range(size):
                column[i], column[size + i] = spread[i, k] if k < size else 0.0, 1.0 if k == size + i else 0.0
            _undo_time(system, work, t, column, 0.0, fixed)
            for i in range(size):
                wide[i, k] = column[i]
        if t:
            _triangularise(wide, work.matrices[2], fixed)
            spread, wide = wide, spread
