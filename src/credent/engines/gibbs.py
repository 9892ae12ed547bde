"""A Gibbs sweep, as a kernel that reads a table of steps and calls their programs through pointers.

A chain's state is one vector. Each step copies its Markov blanket from there into its own workspace, and
writes back the variables that it updates.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native import kernel
from credent.compiler.native_calls import call_program
from credent.engines.moves import Move, change_together, enumerate_values, slice_each, walk_each
from credent.engines.random import fill_normal, gamma_variate, log_gamma_variate, uniform

KINDS = ("draw", "gamma", "inverse gamma", "beta", "dirichlet", "slice", "enumerate", "walk", "together")
_DRAW, _GAMMA, _INVERSE_GAMMA, _BETA, _DIRICHLET, _SLICE, _ENUMERATE, _WALK, _TOGETHER = range(len(KINDS))

# The columns of the table. The last five mark where a step's four lists start and end in `Sweep.integers`.
_KIND, _ADDRESS, _TABLE, _WORKSPACE, _OUTPUT, _UNIFORMS, _NORMALS, _GROUPS, _SPAN = range(9)
_READS, _WRITES, _PLACES, _DOMAINS, _END = range(9, 14)

# Draws stay this far inside their supports, where logs and reciprocals are finite.
_SMALLEST, _LARGEST, _JUST_UNDER_ONE = 1e-300, 1e300, 1.0 - 2.0**-53


class Sweep(NamedTuple):
    steps: np.ndarray
    integers: np.ndarray
    values: np.ndarray


class Walker(NamedTuple):
    """One chain's memory."""

    state: np.ndarray
    # For each element of the state, the width of its slice or the length of its jumps.
    scales: np.ndarray
    workspaces: np.ndarray
    scratch: np.ndarray
    # One more than the number of a step whose conditional could not be drawn from, or zero.
    fault: np.ndarray


def _within(value: float, largest: float) -> float:
    """NaN stays NaN."""
    return _SMALLEST if value < _SMALLEST else largest if value > largest else value


def _draw_scalars(kind: int, parameters: np.ndarray, count: int, stream: np.ndarray) -> None:
    """The first `count` parameters are shapes, which the draws replace. Rates or second shapes follow."""
    for at in range(count):
        shape, second = parameters[at], parameters[count + at]
        if kind == _BETA:
            log_odds = log_gamma_variate(stream, shape) - log_gamma_variate(stream, second)
            parameters[at] = _within(1.0 / (1.0 + math.exp(-log_odds)), _JUST_UNDER_ONE)
            continue
        if not second > 0.0:
            value = math.nan
        elif shape >= 1.0:
            value = gamma_variate(stream, shape) / second
        else:
            value = math.exp(log_gamma_variate(stream, shape) - math.log(second))
        parameters[at] = _within(value if kind == _GAMMA else 1.0 / value, _LARGEST)


def _draw_simplex(row: np.ndarray, stream: np.ndarray) -> None:
    largest, total = -math.inf, 0.0
    for at in range(len(row)):
        row[at] = log_gamma_variate(stream, row[at])
        largest = max(largest, row[at])
    for at in range(len(row)):
        row[at] = math.exp(row[at] - largest)
        total += row[at]
    for at in range(len(row)):
        row[at] = _within(row[at] / total, 1.0)


def _draw_exactly(step: np.ndarray, workspace: np.ndarray, stream: np.ndarray) -> None:
    """Leave a draw from the conditional at the start of the program's outputs."""
    kind, count, results = step[_KIND], step[_PLACES] - step[_WRITES], workspace[step[_OUTPUT] :]
    first_uniform = step[_WRITES] - step[_READS]
    first_normal = first_uniform + step[_UNIFORMS]
    for at in range(first_uniform, first_normal):
        workspace[at] = uniform(stream)
    fill_normal(stream, workspace[first_normal : first_normal + step[_NORMALS]])
    call_program(step[_ADDRESS], workspace, step[_TABLE])
    if kind == _DIRICHLET:
        for start in range(0, count, step[_SPAN]):
            _draw_simplex(results[start : start + step[_SPAN]], stream)
    elif kind != _DRAW:
        _draw_scalars(kind, results, count, stream)


def _move(
    sweep: Sweep, step: np.ndarray, walker: Walker, stream: np.ndarray, gain: float, halt: np.ndarray
) -> None:
    kind, integers, workspace = step[_KIND], sweep.integers, walker.workspaces[step[_WORKSPACE] :]
    # The log densities follow the values that are written.
    first = step[_OUTPUT] + step[_PLACES] - step[_WRITES]
    move = Move(
        step[_ADDRESS],
        step[_TABLE],
        workspace,
        workspace[first : first + step[_GROUPS]],
        integers[step[_PLACES] : step[_DOMAINS]],
        integers[step[_READS] : step[_WRITES]],
        integers[step[_DOMAINS] : step[_END]],
        sweep.values,
        walker.state,
        walker.scales,
        walker.scratch,
        stream,
        halt,
    )
    if kind == _SLICE:
        slice_each(move, gain)
    elif kind == _ENUMERATE:
        enumerate_values(move, step[_SPAN])
    elif kind == _WALK:
        walk_each(move, gain)
    else:
        change_together(move, step[_SPAN])
    if first > step[_OUTPUT]:
        call_program(move.address, workspace, move.table)


def sweep_once(sweep: Sweep, walker: Walker, stream: np.ndarray, gain: float, halt: np.ndarray) -> bool:
    """Update every variable. False if that was cut short, by a fault or by `halt`."""
    state, integers = walker.state, sweep.integers
    for number in range(len(sweep.steps)):
        step = sweep.steps[number]
        workspace = walker.workspaces[step[_WORKSPACE] :]
        for place, at in enumerate(integers[step[_READS] : step[_WRITES]]):
            workspace[place] = state[at]
        if step[_KIND] < _SLICE:
            _draw_exactly(step, workspace, stream)
        else:
            _move(sweep, step, walker, stream, gain, halt)
        results = workspace[step[_OUTPUT] :]
        for place, at in enumerate(integers[step[_WRITES] : step[_PLACES]]):
            if not abs(results[place]) < math.inf:
                walker.fault[0] = number + 1
                return False
            state[at] = results[place]
    return not halt[0]


def gain_at(iteration: int) -> float:
    """How fast scales adapt in warm-up."""
    return 1.0 / math.sqrt(iteration + 2.0)


@kernel
def run(
    sweep: Sweep,
    walker: Walker,
    stream: np.ndarray,
    is_warm_up: int,
    thin: int,
    start: int,
    stop: int,
    draws: np.ndarray,
    halt: np.ndarray,
) -> int:
    """Fill rows `start` to `stop` with the first part of the state, and return the row reached."""
    for row in range(start, stop):
        for _ in range(thin):
            if not sweep_once(sweep, walker, stream, gain_at(row) if is_warm_up else 0.0, halt):
                return row
        for at in range(draws.shape[1]):
            draws[row, at] = walker.state[at]
    return stop
