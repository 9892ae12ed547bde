"""Climbs a smooth function by L-BFGS, backing away from wherever it is not finite."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MEMORY, _MOST_TRIALS, _MOST_STALLS = 12, 60, 5
# The Wolfe conditions: the share of the promised rise that a step needs, and of the slope that may be left.
_RISE, _FLATTENING = 1e-4, 0.9


class Point(NamedTuple):
    position: np.ndarray
    value: float
    slope: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.slope).all())


def rounding(value: float) -> float:
    """Changes in a sum of many terms that are smaller than this mean nothing."""
    return 1e-13 * (1.0 + abs(value))


def _direction(slope: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]]) -> np.ndarray:
    if not history:
        return slope / max(1.0, np.abs(slope).max())
    direction, shares = slope.copy(), []
    for step, change, product in reversed(history):
        shares.append(step @ direction / product)
        direction -= shares[-1] * change
    _, change, product = history[-1]
    direction *= product / (change @ change)
    for (step, change, product), share in zip(history, reversed(shares), strict=True):
        direction += (share - change @ direction / product) * step
    return direction


def _along(objective: Objective, here: Point, direction: np.ndarray) -> Point | None:
    rate, low, high, length, best = here.slope @ direction, 0.0, np.inf, 1.0, None
    for _ in range(_MOST_TRIALS if rate > 0.0 else 0):
        position = here.position + length * direction
        trial = Point(position, *objective(position))
        # Near the top, values differ only by rounding, and the slope has to tell whether a step overshot.
        is_level = trial.value >= here.value - rounding(here.value) and trial.slope @ direction > -rate
        if not (trial.is_finite and (trial.value > here.value + _RISE * length * rate or is_level)):
            high = length
        elif trial.slope @ direction > _FLATTENING * rate:
            low, best = length, trial
        else:
            return trial
        length = 2.0 * length if high == np.inf else 0.5 * (low + high) if low else 0.25 * high
    return best


@np.errstate(all="ignore")
def climb(objective: Objective, start: np.ndarray, tolerance: float, most_steps: int) -> Point:
    """Stops when no slope exceeds `tolerance`, or no progress is left. The caller judges which it was."""
    here, stalls = Point(start, *objective(start)), 0
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    for _ in range(most_steps if here.is_finite else 0):
        if np.abs(here.slope).max() <= tolerance or stalls >= _MOST_STALLS:
            break
        there = _along(objective, here, _direction(here.slope, history))
        if there is None:
            if not history:
                break
            history.clear()
            continue
        step, change = there.position - here.position, here.slope - there.slope
        if (product := float(step @ change)) > 0.0:
            history.append((step, change, product))
        stalls = stalls + 1 if there.value - here.value <= rounding(here.value) else 0
        here = there
    return here
