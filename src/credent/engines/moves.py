"""The moves of a Gibbs sweep that know only a log density: slice, enumeration and Metropolis.

A move works on groups of elements that are conditionally independent. Its program gives one log density
for each group, so one run of it serves a proposal in every group. A density that is NaN counts as zero.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native_calls import call_program
from credent.engines.random import uniform

SCRATCH_ROWS = 7
_LEFT, _RIGHT, _SHRINKING, _DONE = range(4)
_MOST_STEPS_OUT = 32
# By then an interval has shrunk to the current point, whatever its first width.
_MOST_ROUNDS = 2000
_WALKS = 4
_WALK_ACCEPTANCE = 0.35


class Move(NamedTuple):
    address: int
    table: int
    workspace: np.ndarray
    log_densities: np.ndarray
    # By (column, group), laid flat: the place of an element in the workspace, or -1 where there is none.
    places: np.ndarray
    # For each place in the workspace, the place in the state.
    reads: np.ndarray
    # For each column, where its values start in `values` and how many they are. A count has none.
    domains: np.ndarray
    values: np.ndarray
    state: np.ndarray
    scales: np.ndarray
    scratch: np.ndarray
    stream: np.ndarray
    halt: np.ndarray


def _measure_current(move: Move) -> None:
    """The first row of the scratch holds each group's log density."""
    call_program(move.address, move.workspace, move.table)
    current = move.scratch[0]
    for group in range(len(move.log_densities)):
        value = move.log_densities[group]
        current[group] = value if value < math.inf else -math.inf


def _is_accepted(stream: np.ndarray, proposed: float, current: float) -> bool:
    return -math.inf < proposed < math.inf and (
        proposed >= current or uniform(stream) < math.exp(proposed - current)
    )


def _settle(move: Move, place: int, is_kept: bool) -> None:
    if is_kept:
        move.state[move.reads[place]] = move.workspace[place]
    else:
        move.workspace[place] = move.state[move.reads[place]]


def _slice_column(move: Move, places: np.ndarray, gain: float) -> None:
    """Stepping out and shrinkage (Neal, "Slice sampling", 2003). Each group goes at its own pace."""
    stream, workspace, scratch = move.stream, move.workspace, move.scratch
    current, level, left, right = scratch[0], scratch[1], scratch[2], scratch[3]
    steps_left, steps_right, phase = scratch[4], scratch[5], scratch[6]
    for group, place in enumerate(places):
        phase[group] = _DONE if place < 0 else _LEFT
        if place >= 0:
            width = move.scales[move.reads[place]]
            level[group] = current[group] + math.log1p(-uniform(stream))
            left[group] = workspace[place] - width * uniform(stream)
            right[group] = left[group] + width
            steps_left[group] = math.floor(_MOST_STEPS_OUT * uniform(stream))
            steps_right[group] = _MOST_STEPS_OUT - 1 - steps_left[group]
    for _ in range(_MOST_ROUNDS):
        unfinished = 0
        for group, place in enumerate(places):
            if phase[group] == _LEFT and steps_left[group] <= 0:
                phase[group] = _RIGHT
            if phase[group] == _RIGHT and steps_right[group] <= 0:
                phase[group] = _SHRINKING
            if phase[group] != _DONE:
                unfinished += 1
                share = uniform(stream) if phase[group] == _SHRINKING else 1.0 * (phase[group] == _RIGHT)
                workspace[place] = left[group] + share * (right[group] - left[group])
        if not unfinished:
            return
        call_program(move.address, workspace, move.table)
        for group, place in enumerate(places):
            if phase[group] == _DONE:
                continue
            at, value = move.reads[place], move.log_densities[group]
            is_inside = value >= level[group] and -math.inf < value < math.inf
            width, distance = move.scales[at], workspace[place] - move.state[at]
            if phase[group] == _LEFT:
                left[group] -= width * is_inside
                steps_left[group] = (steps_left[group] - 1) * is_inside
            elif phase[group] == _RIGHT:
                right[group] += width * is_inside
                steps_right[group] = (steps_right[group] - 1) * is_inside
            elif is_inside or distance == 0.0:
                _settle(move, place, True)
                current[group], phase[group] = value if is_inside else current[group], _DONE
                if gain and is_inside:
                    wanted = min(max(5.0 * abs(distance), 1e-3 * width, 1e-200), 1e100)
                    move.scales[at] = width * (wanted / width) ** gain
            elif distance < 0.0:
                left[group] = workspace[place]
            else:
                right[group] = workspace[place]
    for place in places:
        if place >= 0:
            _settle(move, place, False)


def slice_each(move: Move, gain: float) -> None:
    """`gain` is how fast the widths adapt, and is zero after warm-up."""
    count = len(move.log_densities)
    _measure_current(move)
    for start in range(0, len(move.places), count):
        if not move.halt[0]:
            _slice_column(move, move.places[start : start + count], gain)


def _put_joint_value(move: Move, group: int, first: int, span: int, number: int) -> None:
    """The digits of `number` pick a value for each of `span` columns."""
    for column in range(first, first + span):
        start, length = move.domains[2 * column], move.domains[2 * column + 1]
        place = move.places[column * len(move.log_densities) + group]
        if place >= 0:
            move.workspace[place] = move.values[start + (number % length if span > 1 else number)]
        if span > 1:
            number //= length


def enumerate_values(move: Move, span: int) -> None:
    """Exact draws, `span` columns at a time, from the weights of all their joint values."""
    count, largest, total, chosen = len(move.log_densities), move.scratch[0], move.scratch[1], move.scratch[2]
    for first in range(0, len(move.places) // count, span):
        if move.halt[0]:
            return
        choices = 1
        for column in range(first, first + span):
            choices *= move.domains[2 * column + 1]
        for group in range(count):
            largest[group], total[group], chosen[group] = -math.inf, 0.0, -1.0
        for number in range(choices):
            for group in range(count):
                _put_joint_value(move, group, first, span, number)
            call_program(move.address, move.workspace, move.table)
            for group, value in enumerate(move.log_densities):
                if -math.inf < value < math.inf:
                    weight = math.exp(-abs(value - largest[group]))
                    if value > largest[group]:
                        total[group], largest[group], weight = total[group] * weight, value, 1.0
                    total[group] += weight
                    if uniform(move.stream) * total[group] < weight:
                        chosen[group] = number
        for group in range(count):
            _put_joint_value(move, group, first, span, max(int(chosen[group]), 0))
            _settle_columns(move, group, first, span, chosen[group] >= 0.0)


def _settle_columns(move: Move, group: int, first: int, span: int, is_kept: bool) -> None:
    for column in range(first, first + span):
        place = move.places[column * len(move.log_densities) + group]
        if place >= 0:
            _settle(move, place, is_kept)


def _signed(stream: np.ndarray, size: float) -> float:
    return size if uniform(stream) < 0.5 else -size


def walk_each(move: Move, gain: float) -> None:
    """Random-walk Metropolis on the integers. A tenth of the jumps are long, to cross gaps and valleys."""
    count, stream, current = len(move.log_densities), move.stream, move.scratch[0]
    _measure_current(move)
    for attempt in range(_WALKS * len(move.places) // count):
        if move.halt[0]:
            return
        start = attempt // _WALKS * count
        places = move.places[start : start + count]
        for place in places:
            if place >= 0:
                scale = move.scales[move.reads[place]] * (10.0 if uniform(stream) < 0.1 else 1.0)
                move.workspace[place] += _signed(stream, 1.0 + int(-scale * math.log1p(-uniform(stream))))
        call_program(move.address, move.workspace, move.table)
        for group, place in enumerate(places):
            if place >= 0:
                is_kept = _is_accepted(stream, move.log_densities[group], current[group])
                _settle(move, place, is_kept)
                if is_kept:
                    current[group] = move.log_densities[group]
                if gain:
                    scale = move.scales[move.reads[place]] * math.exp(gain * (is_kept - _WALK_ACCEPTANCE))
                    move.scales[move.reads[place]] = min(max(scale, 0.5), 1e12)


def _change(move: Move, group: int, column: int, jump: float) -> None:
    """Give an element another of its values, each as likely, or move a count by `jump` either way."""
    place = move.places[column * len(move.log_densities) + group]
    start, length = move.domains[2 * column], move.domains[2 * column + 1]
    if place >= 0 and length:
        value = move.values[start + int(uniform(move.stream) * (length - 1))]
        move.workspace[place] = move.values[start + length - 1] if value == move.workspace[place] else value
    elif place >= 0:
        move.workspace[place] += _signed(move.stream, jump)


def change_together(move: Move, attempts: int) -> None:
    """Metropolis on two or more elements at once, which can keep a constraint that one alone would break."""
    count, stream, current = len(move.log_densities), move.stream, move.scratch[0]
    _measure_current(move)
    width = len(move.places) // count
    for _ in range(attempts):
        for group in range(count):
            jump, changed = float(int(1.0 / (1e-6 + 0.999999 * uniform(stream)))), 0
            while changed < 2 or uniform(stream) < 0.4:
                _change(move, group, int(uniform(stream) * width), jump)
                changed += 1
        call_program(move.address, move.workspace, move.table)
        for group, value in enumerate(move.log_densities):
            is_kept = _is_accepted(stream, value, current[group])
            _settle_columns(move, group, 0, width, is_kept)
            if is_kept:
                current[group] = value
