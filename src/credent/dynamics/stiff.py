"""One step for a stiff equation: the linearly implicit Euler method, extrapolated to the sixth order.

Its order does not depend on the Jacobian, which serves only to keep it stable (Hairer and Wanner, Solving
Ordinary Differential Equations II, IV.9). So differences are good enough, and the matrix that serves the
solution serves each of its sensitivities too.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler import lu_kernels
from credent.compiler.native_calls import call_program
from credent.graph.axes import Shape

_ORDER, _FEWEST_PARTS = 6, 2
_STATE, _EARLY_SLOPE, _LATE_SLOPE = range(3)
# Each step factorises a matrix with a row for each state, and every solution reserves room for it.
_MOST_STATES = 100
_NUDGE = 1e-8
# The slope at an end also shows the error of the state there, which is no fault of this step.
_SLACK_AT_THE_ENDS = 20.0
_factorise, _solve = lu_kernels.lu.function, lu_kernels.solve_lu.function


class Room(NamedTuple):
    """Scratch space. A column of `right` or `change` is for the solution, or for one of its sensitivities."""

    jacobian: np.ndarray
    matrix: np.ndarray
    factors: np.ndarray
    right: np.ndarray
    change: np.ndarray
    estimates: np.ndarray


class Compiled(NamedTuple):
    """The rate: `call_program` reads the time from `workspace[0]` and the state from `argument`."""

    address: int
    workspace: np.ndarray
    table: int
    argument: np.ndarray
    result: np.ndarray


def room_for(states: int, size: int) -> list[Shape]:
    """The shapes in a `Room`, where `size` counts the sensitivities too. It is empty for a large system."""
    rows, columns = states if states <= _MOST_STATES else 0, size // states
    return [
        (rows, rows),
        (1, rows, rows),
        (1, rows + 1, rows),
        *[(1, rows, columns)] * 2,
        (_ORDER, 3, rows * columns),
    ]


def _differentiate(
    rate: Compiled, now: float, state: np.ndarray, slope: np.ndarray, tiny: float, jacobian: np.ndarray
) -> None:
    rate.workspace[0] = now
    for i in range(len(state)):
        rate.argument[i] = state[i]
    for column in range(len(jacobian)):
        nudge = math.copysign(_NUDGE * max(abs(state[column]), tiny), state[column])
        rate.argument[column] += nudge
        call_program(rate.address, rate.workspace, rate.table)
        rate.argument[column] = state[column]
        for row in range(len(jacobian)):
            jacobian[row, column] = (rate.result[row] - slope[row]) / nudge


def _damp(vector: np.ndarray, part: float, room: Room) -> None:
    """Turn a slope into the change that it makes in one part of a step."""
    _, rows, columns = room.right.shape
    for column in range(columns):
        for row in range(rows):
            room.right[0, row, column] = part * vector[column * rows + row]
    _solve(room.matrix, room.factors, room.right, room.change)
    for column in range(columns):
        for row in range(rows):
            vector[column * rows + row] = room.change[0, row, column]


def _euler_steps(rate: Compiled, now: float, part: float, count: int, found: np.ndarray, room: Room) -> None:
    """From the rate's argument, find the state after some parts, and the slopes next to either end."""
    for row in range(len(room.jacobian)):
        for column in range(len(room.jacobian)):
            room.matrix[0, row, column] = (row == column) - part * room.jacobian[row, column]
    _factorise(room.matrix, room.factors)
    for done in range(count):
        rate.workspace[0] = now + done * part
        call_program(rate.address, rate.workspace, rate.table)
        for i in range(len(rate.result)):
            found[_STATE, i] = found[_LATE_SLOPE, i] = rate.result[i]
            if done == 1:
                found[_EARLY_SLOPE, i] = rate.result[i]
        _damp(found[_STATE], part, room)
        for i in range(len(rate.result)):
            found[_STATE, i] = rate.argument[i] = rate.argument[i] + found[_STATE, i]


def _extrapolate(estimates: np.ndarray, latest: int) -> None:
    """Neville's scheme: each row becomes what it and the later ones give for parts of no length."""
    for row in range(latest - 1, -1, -1):
        weight = (row + _FEWEST_PARTS) / (latest - row)
        for kind in range(3):
            for i in range(estimates.shape[2]):
                finer = estimates[row + 1, kind, i]
                estimates[row, kind, i] = finer + weight * (finer - estimates[row, kind, i])


def implicit_step(
    rate: Compiled,
    now: float,
    step: float,
    state: np.ndarray,
    slope: np.ndarray,
    tiny: float,
    errors: np.ndarray,
    room: Room,
) -> None:
    """Leave the state after the step in the rate's argument, and its slope in the rate's result."""
    _differentiate(rate, now, state, slope, tiny, room.jacobian)
    for latest in range(_ORDER):
        for i in range(len(state)):
            rate.argument[i] = state[i]
        count = latest + _FEWEST_PARTS
        _euler_steps(rate, now, step / count, count, room.estimates[latest], room)
        _extrapolate(room.estimates, latest)
    best, next_best = room.estimates[0], room.estimates[1]
    for i in range(len(state)):
        rate.argument[i] = best[_STATE, i]
    rate.workspace[0] = now + step
    call_program(rate.address, rate.workspace, rate.table)
    # Extrapolation moves a jump in the first or last part to the end of the step. Only the slopes show it.
    for i in range(len(state)):
        best[_EARLY_SLOPE, i] -= slope[i]
        best[_LATE_SLOPE, i] -= rate.result[i]
    _damp(best[_EARLY_SLOPE], step / count, room)
    _damp(best[_LATE_SLOPE], step / count, room)
    for i in range(len(state)):
        at_the_ends = abs(best[_EARLY_SLOPE, i]) + abs(best[_LATE_SLOPE, i])
        errors[i] = abs(best[_STATE, i] - next_best[_STATE, i]) + at_the_ends / _SLACK_AT_THE_ENDS
