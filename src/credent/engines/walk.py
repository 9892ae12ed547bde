"""Random-walk Metropolis on a prior times a power of the likelihood.

A position holds continuous coordinates, then discrete values. The program gives the log prior and the log
likelihood there. Every proposal is symmetric.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native import exact_kernel
from credent.compiler.native_calls import call_program
from credent.engines.nuts import Density
from credent.engines.random import fill_normal, uniform

# How often a sweep tries a leap, and how often a discrete step changes a second element too.
_LEAP_SHARE, _PAIR_SHARE = 0.25, 0.25
# A step along the whole numbers has a length of every order of magnitude up to the element's reach.
FIRST_REACH = 4.0


class Discrete(NamedTuple):
    """Each discrete element's column, and its span of `choices`. With none it walks the whole numbers."""

    columns: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    choices: np.ndarray


class Steps(NamedTuple):
    """The continuous coordinates move by `factor`, which is lower triangular, times standard normals.

    A leap adds the difference of two rows of `others`, which carries a point from one mode to another.
    """

    factor: np.ndarray
    reaches: np.ndarray
    others: np.ndarray


class Walker(NamedTuple):
    """`scores` is the log prior and log likelihood. `accepted` counts continuous steps, then discrete."""

    position: np.ndarray
    scores: np.ndarray
    noise: np.ndarray
    accepted: np.ndarray
    stream: np.ndarray


def new_walker(size: int, continuous: int, stream: np.ndarray) -> Walker:
    return Walker(np.zeros(size), np.zeros(2), np.zeros(continuous), np.zeros(2, np.int64), stream)


def ideal_acceptance(continuous: int) -> float:
    """For a normal target it falls from 0.44 in one dimension to 0.234 in many."""
    return 0.234 + 0.206 / max(continuous, 1)


def ideal_scale(continuous: int) -> float:
    """The best step for a normal target, in its standard deviations."""
    return 2.38 / math.sqrt(max(continuous, 1))


def rescaling(rate: float, continuous: int) -> float:
    """By how much to lengthen the steps, having seen this rate of acceptance.

    For a normal target in one dimension, the step is inversely proportional to tan(rate * pi / 2).
    """
    seen, ideal = min(max(rate, 0.01), 0.98), ideal_acceptance(continuous)
    return math.tan(0.5 * math.pi * seen) / math.tan(0.5 * math.pi * ideal)


def _below(stream: np.ndarray, count: int) -> int:
    return int(uniform(stream) * count)


def _settle(density: Density, walker: Walker, power: float) -> int:
    """Accept or refuse the point in the workspace, which is left holding the walker's position."""
    workspace, position, scores = density.workspace, walker.position, walker.scores
    call_program(density.address, workspace, density.table)
    prior, likelihood = workspace[density.output], workspace[density.output + 1]
    gain = (prior - scores[0]) + power * (likelihood - scores[1])
    if math.log1p(-uniform(walker.stream)) < gain and prior + likelihood < math.inf:
        scores[0], scores[1] = prior, likelihood
        for at in range(len(position)):
            position[at] = workspace[at]
        return 1
    for at in range(len(position)):
        workspace[at] = position[at]
    return 0


def _change(workspace: np.ndarray, discrete: Discrete, steps: Steps, at: int, stream: np.ndarray) -> None:
    column = discrete.columns[at]
    if discrete.counts[at]:
        workspace[column] = discrete.choices[discrete.starts[at] + _below(stream, discrete.counts[at])]
    else:
        length = math.floor(math.exp(uniform(stream) * math.log(steps.reaches[at])))
        workspace[column] += length if uniform(stream) < 0.5 else -length


def _leap(
    workspace: np.ndarray, discrete: Discrete, position: np.ndarray, to: np.ndarray, away: np.ndarray
) -> None:
    for at in range(len(position)):
        workspace[at] += to[at] - away[at]
    # Listed values are exchanged instead: with rounding, a sum can hit one where its reverse misses.
    for at in range(len(discrete.columns)):
        if discrete.counts[at]:
            column = discrete.columns[at]
            now = position[column]
            workspace[column] = (
                to[column] if now == away[column] else away[column] if now == to[column] else now
            )


def _sweep(density: Density, discrete: Discrete, steps: Steps, walker: Walker, power: float) -> None:
    workspace, noise, stream = density.workspace, walker.noise, walker.stream
    if len(noise):
        fill_normal(stream, noise)
        for row in range(len(noise)):
            for column in range(row + 1):
                workspace[row] += steps.factor[row, column] * noise[column]
        walker.accepted[0] += _settle(density, walker, power)
    for at in range(len(discrete.columns)):
        _change(workspace, discrete, steps, at, stream)
        # Values that an observation ties together, as a known sum does, can only move in pairs.
        if len(discrete.columns) > 1 and uniform(stream) < _PAIR_SHARE:
            _change(workspace, discrete, steps, _below(stream, len(discrete.columns)), stream)
        walker.accepted[1] += _settle(density, walker, power)
    if len(steps.others) and uniform(stream) < _LEAP_SHARE:
        first, second = _below(stream, len(steps.others)), _below(stream, len(steps.others))
        _leap(workspace, discrete, walker.position, steps.others[first], steps.others[second])
        _settle(density, walker, power)


@exact_kernel
def walk(
    density: Density,
    discrete: Discrete,
    steps: Steps,
    walker: Walker,
    power: float,
    sweeps: int,
    rows_are_starts: int,
    positions: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill each row after `sweeps` more sweeps: of one chain, or from the point that the row holds."""
    for row in range(len(positions)):
        for at in range(positions.shape[1]):
            if rows_are_starts:
                walker.position[at] = positions[row, at]
            density.workspace[at] = walker.position[at]
        if rows_are_starts:
            walker.scores[0], walker.scores[1] = scores[row, 0], scores[row, 1]
        for _ in range(sweeps):
            _sweep(density, discrete, steps, walker, power)
        for at in range(positions.shape[1]):
            positions[row, at] = walker.position[at]
        scores[row, 0], scores[row, 1] = walker.scores[0], walker.scores[1]


def reaches_for(positions: np.ndarray, discrete: Discrete) -> np.ndarray:
    return np.maximum(FIRST_REACH, 4.0 * positions[:, discrete.columns].std(axis=0))


def covariance_of(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(axis=0)
    return centred.T @ centred / len(points)


def factor_of(covariance: np.ndarray) -> np.ndarray:
    """A Cholesky factor, also where rounding or too few distinct points leave the matrix singular."""
    sd = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    correlation = covariance / sd / sd[:, None]
    return np.ascontiguousarray(sd[:, None] * np.linalg.cholesky(correlation + 1e-12 * np.eye(len(sd))))
