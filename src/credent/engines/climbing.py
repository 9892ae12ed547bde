"""Climbs a smooth function by L-BFGS, backing away from wherever it is not finite.

A climber names a point and is told the value and slope there. So the same steps serve a compiled density,
with no Python between evaluations, and any Python function.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from credent.compiler.native import kernel
from credent.compiler.native_calls import call_program
from credent.engines.nuts import Density

_MEMORY, _MOST_TRIALS, _MOST_STALLS = 12, 60, 5
# The Wolfe conditions: the share of the promised rise that a step needs, and of the slope that may be left.
_RISE, _FLATTENING = 1e-4, 0.9
# Compiled code hands back to Python after about this many processor cycles, so that Ctrl-C is heard.
_CYCLES_IN_A_TURN = 1e8

# A climber's vectors. _KEPT is the furthest trial of a line search that rose but was still steep.
_HERE, _HERE_SLOPE, _TRIAL, _TRIAL_SLOPE, _KEPT, _KEPT_SLOPE, _DIRECTION = range(7)
# Its numbers. The line search is at _LENGTH, between _LOW and _HIGH, and _RATE is the slope along it at 0.
_VALUE, _KEPT_VALUE, _RATE, _LOW, _HIGH, _LENGTH = range(6)
# Its counts. It has made no trials until it knows the value at its start.
_STEPS, _TRIALS, _STALLS, _REMEMBERED = range(4)


class Point(NamedTuple):
    position: np.ndarray
    value: float
    slope: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.slope).all())


class Goal(NamedTuple):
    """A climb ends when no slope exceeds `slope`, when steps gain at most `gain`, or after `steps`."""

    slope: float
    gain: float
    steps: int


class _Climber(NamedTuple):
    vectors: np.ndarray
    numbers: np.ndarray
    counts: np.ndarray
    # Rings of the latest steps, the changes in slope over them, and the products of the two.
    steps: np.ndarray
    changes: np.ndarray
    products: np.ndarray
    shares: np.ndarray


def rounding(value: float) -> float:
    """Changes in a sum of many terms that are smaller than this mean nothing."""
    return 1e-13 * (1.0 + abs(value))


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def _combine(out: np.ndarray, a: np.ndarray, factor: float, b: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = a[i] + factor * b[i]


def _copy_point(vectors: np.ndarray, target: int, source: int) -> None:
    for i in range(vectors.shape[1]):
        vectors[target, i], vectors[target + 1, i] = vectors[source, i], vectors[source + 1, i]


def _steepest(slope: np.ndarray) -> float:
    largest = 0.0
    for element in slope:
        largest = max(largest, abs(element)) if math.isfinite(element) else math.inf
    return largest


def _aim(climber: _Climber) -> bool:
    """Begin a line search, and say whether its direction leads up."""
    slope, direction = climber.vectors[_HERE_SLOPE], climber.vectors[_DIRECTION]
    count, steps, changes = climber.counts[_REMEMBERED], climber.steps, climber.changes
    _combine(direction, slope, 0.0, slope)
    for back in range(min(count, _MEMORY)):
        at = (count - 1 - back) % _MEMORY
        climber.shares[at] = _dot(steps[at], direction) / climber.products[at]
        _combine(direction, direction, -climber.shares[at], changes[at])
    at = (count - 1) % _MEMORY
    scale = climber.products[at] / _dot(changes[at], changes[at]) if count else 1 / max(1.0, _steepest(slope))
    for i in range(len(direction)):
        direction[i] *= scale
    for step in range(max(0, count - _MEMORY), count):
        at = step % _MEMORY
        share = climber.shares[at] - _dot(changes[at], direction) / climber.products[at]
        _combine(direction, direction, share, steps[at])
    numbers = climber.numbers
    numbers[_RATE], numbers[_LOW], numbers[_HIGH], numbers[_LENGTH] = _dot(slope, direction), 0, math.inf, 1
    climber.counts[_TRIALS] = 0
    return numbers[_RATE] > 0.0


def _narrow(climber: _Climber, value: float) -> bool:
    """Judge a trial of the line search, and say whether it is good enough to end it."""
    vectors, numbers = climber.vectors, climber.numbers
    here, rate, length = numbers[_VALUE], numbers[_RATE], numbers[_LENGTH]
    along = _dot(vectors[_TRIAL_SLOPE], vectors[_DIRECTION])
    # Near the top, values differ only by rounding, and the slope has to tell whether a step overshot.
    is_level = value >= here - rounding(here) and along > -rate
    if math.isfinite(value + along) and (value > here + _RISE * length * rate or is_level):
        _copy_point(vectors, _KEPT, _TRIAL)
        numbers[_LOW], numbers[_KEPT_VALUE] = length, value
        if along <= _FLATTENING * rate:
            return True
    else:
        numbers[_HIGH] = length
    low, high = numbers[_LOW], numbers[_HIGH]
    numbers[_LENGTH] = 2.0 * length if high == math.inf else 0.5 * (low + high) if low else 0.25 * high
    return False


def _step(climber: _Climber, goal: Goal) -> None:
    vectors, numbers, counts = climber.vectors, climber.numbers, climber.counts
    at, step, change = counts[_REMEMBERED] % _MEMORY, vectors[_TRIAL], vectors[_TRIAL_SLOPE]
    _combine(step, vectors[_KEPT], -1.0, vectors[_HERE])
    _combine(change, vectors[_HERE_SLOPE], -1.0, vectors[_KEPT_SLOPE])
    product = _dot(step, change)
    if product > 0.0:
        _combine(climber.steps[at], step, 0.0, step)
        _combine(climber.changes[at], change, 0.0, change)
        climber.products[at] = product
        counts[_REMEMBERED] += 1
    is_stalled = numbers[_KEPT_VALUE] - numbers[_VALUE] <= max(goal.gain, rounding(numbers[_VALUE]))
    counts[_STALLS] = counts[_STALLS] + 1 if is_stalled else 0
    numbers[_VALUE] = numbers[_KEPT_VALUE]
    _copy_point(vectors, _HERE, _KEPT)


def _set_out(climber: _Climber, goal: Goal) -> bool:
    """Begin the next line search, unless the climb is over."""
    counts, steepest = climber.counts, _steepest(climber.vectors[_HERE_SLOPE])
    counts[_STEPS] += 1
    is_finite = math.isfinite(climber.numbers[_VALUE] + steepest)
    if not is_finite or steepest <= goal.slope or counts[_STALLS] >= _MOST_STALLS:
        return False
    if _aim(climber):
        return counts[_STEPS] <= goal.steps
    counts[_REMEMBERED] = 0
    return _aim(climber) and counts[_STEPS] <= goal.steps


def _learn(climber: _Climber, goal: Goal, value: float) -> bool:
    """Take in the value and slope at the trial point, and say whether there is a new one."""
    vectors, numbers, counts = climber.vectors, climber.numbers, climber.counts
    if not counts[_TRIALS]:
        numbers[_VALUE] = value
        _copy_point(vectors, _HERE, _TRIAL)
        goes_on = _set_out(climber, goal)
    elif not _narrow(climber, value) and counts[_TRIALS] < _MOST_TRIALS:
        goes_on = True
    elif numbers[_LOW]:
        _step(climber, goal)
        goes_on = _set_out(climber, goal)
    else:
        # A search that found no rise may have been misled by old curvature.
        had_memory, counts[_REMEMBERED] = counts[_REMEMBERED] > 0, 0
        goes_on = had_memory and _set_out(climber, goal)
    counts[_TRIALS] += 1
    _combine(vectors[_TRIAL], vectors[_HERE], numbers[_LENGTH], vectors[_DIRECTION])
    return goes_on


@kernel
def _tell(climber: _Climber, goal: Goal, value: float) -> int:
    return 1 if _learn(climber, goal, value) else 0


@kernel
def _follow(
    climber: _Climber, goal: Goal, density: Density, origin: np.ndarray, axes: np.ndarray, turn: int
) -> int:
    """Make up to `turn` trials at `origin + trial @ axes`. Empty axes stand for the coordinates' own."""
    size, trial, slope = len(origin), climber.vectors[_TRIAL], climber.vectors[_TRIAL_SLOPE]
    x, raw = density.workspace[:size], density.workspace[density.output + 1 : density.output + 1 + size]
    for _ in range(turn):
        _combine(x, origin, 0.0 if len(axes) else 1.0, trial)
        for k in range(len(axes)):
            _combine(x, x, trial[k], axes[k])
        call_program(density.address, density.workspace, density.table)
        for k in range(size):
            slope[k] = _dot(axes[k], raw) if len(axes) else raw[k]
        if not _learn(climber, goal, density.workspace[density.output]):
            return 0
    return 1


def _new_climber(size: int) -> _Climber:
    rings = *np.empty((2, _MEMORY, size)), *np.ones((2, _MEMORY))
    return _Climber(np.zeros((7, size)), np.zeros(6), np.zeros(4, np.int64), *rings)


def climb(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, goal: Goal) -> Point:
    """Climb from zero. The caller judges why the climb ended."""
    climber, goes_on = _new_climber(size), 1
    while goes_on:
        value, climber.vectors[_TRIAL_SLOPE] = objective(climber.vectors[_TRIAL])
        goes_on = _tell(climber, goal, float(value))
    return Point(climber.vectors[_HERE], float(climber.numbers[_VALUE]), climber.vectors[_HERE_SLOPE])


def climb_density(
    density: Density, cycles: float, start: np.ndarray, factor: np.ndarray | None, goal: Goal
) -> np.ndarray:
    """Where a climb along the columns of `factor` ends. A gradient takes about `cycles`."""
    climber = _new_climber(len(start))
    axes = np.empty((0, 0)) if factor is None else np.ascontiguousarray(factor.T)
    while _follow(climber, goal, density, start, axes, 1 + int(_CYCLES_IN_A_TURN / (1.0 + cycles))):
        pass
    return start + (climber.vectors[_HERE] if factor is None else factor @ climber.vectors[_HERE])
