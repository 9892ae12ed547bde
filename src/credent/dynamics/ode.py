"""The primitive behind `cr.ode`. Its derivative solves a larger equation, that of the sensitivities.

Its arguments are those of `integrate`. Its routine takes the time, a flat state, and then the values
that lie end to end in the arguments `unknown` and `known`.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credent.compiler.calls import Call
from credent.dynamics.dormand_prince import SCRATCH_ROWS, integrate
from credent.dynamics.primitives import program_of, register, result_of, run
from credent.dynamics.stiff import Room, room_for
from credent.graph.batching import batched
from credent.graph.derivative import gradient
from credent.graph.node import Node, Substitution, data, variable
from credent.graph.routine import Routine, placeholder_for
from credent.graph.structural import expand, plain, split_flat

_INITIAL, _START, _TIMES, _UNKNOWN, _KNOWN, _LIMITS, _SENSITIVITIES = range(7)


class Rate(NamedTuple):
    """After the time and the state, the next `unknowns` inputs of the routine need derivatives."""

    routine: Routine
    unknowns: int
    # The rate whose sensitivities this one carries, if it does.
    source: "Rate | None" = None


def solution(rate: Rate, args: Sequence[Node], sensitivities: Sequence[float] = ()) -> Node:
    return run("ode", [*args, data(np.array(sensitivities, float))], [0], rate)[0]


def _call(node: Node) -> Call:
    size, count = node.args[_INITIAL].size + node.args[_SENSITIVITIES].size, node.args[_TIMES].size
    shapes = [*((arg.size,) for arg in node.args), (count, size), (SCRATCH_ROWS, size)]
    return Call(
        integrate,
        [*shapes, *room_for(node.args[_INITIAL].size, size)],
        cycles_an_element=1000.0,
        grouped=lambda arrays: (*arrays[: len(shapes)], Room(*arrays[len(shapes) :])),
        program=lambda: program_of(node.attr.routine),
    )


def _with_sensitivities(rate: Rate, to_initial: bool, to_unknown: bool) -> Rate:
    """Its state has the solution as its first row, then a row for each number that it is sensitive to."""
    time, state, *closed = rate.routine.inputs
    output, size = rate.routine.output, state.size
    weights = placeholder_for(state)
    slopes = gradient(output * weights, [state, *closed[: rate.unknowns * to_unknown]])
    by_state, *by_unknown = batched(slopes, {weights: data(np.eye(size))})
    unmoved = [data(np.zeros((size * to_initial, size)))]
    forcing = np.concatenate(unmoved + [plain(part, (size, part.size // size)).T for part in by_unknown])
    whole = variable("sensitivities", ((1 + len(forcing)) * size,))
    rows = plain(whole, (1 + len(forcing), size))
    # A call to BLAS costs more than the whole of a small product.
    carried = np.sum(rows[1:, None, :] * by_state, axis=-1) if size <= 4 else rows[1:] @ by_state.T
    change = plain(np.concatenate([output[None], carried + forcing]), whole.shape)
    return Rate(Routine([time, whole, *closed], Substitution({state: rows[0]})(change)), rate.unknowns, rate)


def _rates_at(node: Node, times: Node, states: Node) -> Node:
    time, state, *closed = node.attr.routine.inputs
    packed = np.concatenate([plain(arg) for arg in node.args[_UNKNOWN:_LIMITS]])
    values = split_flat(packed, closed)
    (rates,) = batched([node.attr.routine.output], {time: times, state: states})
    return Substitution(dict(zip(closed, values, strict=True)))(rates)


def _pullback(node: Node, cotangent: Node, position: int) -> Node | None:
    if position > _UNKNOWN:
        return None
    assert node.attr.source is None, "Nothing takes a second derivative."
    rate, (initial, start, times, unknown) = node.attr, map(plain, node.args[: _UNKNOWN + 1])
    states = result_of(node, 0)
    weights = plain(expand(plain(cotangent), node.shape)[: states.size], states.shape)
    if position == _TIMES:
        return np.sum(weights * _rates_at(node, times, states), axis=1)
    wanted = not (initial.is_data and start.is_data), not unknown.is_data
    size, initial_rows = initial.size, initial.size * wanted[0]
    at_start = np.eye(initial_rows + unknown.size * wanted[1], size) * wanted[0]
    larger = rate.routine.once(wanted, lambda: _with_sensitivities(rate, *wanted))
    solved = solution(larger, node.args[:_SENSITIVITIES], at_start.ravel())
    sensitivities = plain(solved, (len(times), 1 + len(at_start), size))[:, 1:]
    # A time that the density does not use may be one that was not reached.
    terms = np.where(weights[:, None, :] != 0, sensitivities * weights[:, None, :], 0.0)
    slopes = np.sum(terms, axis=(0, 2))
    if position == _START:
        return -np.sum(slopes[:size] * _rates_at(node, start[None], initial[None])[0])
    return slopes[:size] if position == _INITIAL else slopes[initial_rows:]


def _lowered(node: Node, graph: Sequence[Node]) -> Node | None:
    """Where the sensitivities are solved for, the solution comes with them."""
    for other in graph:
        is_larger = other.op == "ode" and other.attr.source == node.attr
        if is_larger and all(map(operator.is_, node.args[:_SENSITIVITIES], other.args)):
            states = result_of(other, 0)[:, : node.args[_INITIAL].size]
            return np.concatenate([states.ravel(), np.zeros(node.size - states.size)])
    return None


register("ode", _call, _pullback, _lowered)
