"""`cr.scan` and `cr.ode`: states that follow from a function, which is traced once on placeholders."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError
from credent.graph.axes import Axis, broadcast, describe
from credent.graph.node import Node, as_node, data, variable
from credent.graph.routine import Routine, taken_from_outside
from credent.graph.structural import expand, join_flat, plain, positions, split_flat, take


def _numbers(value: Any, role: str) -> Node:
    if value is None:
        raise ModelError(f"{role} must be a number, an array or a graph value, but it is None.")
    node = as_node(value)
    if node.kind == "label":
        raise DataError(
            f"{role} must be numbers. Divide dates by a unit, as in (dates - dates.min()) / "
            "np.timedelta64(1, 'D'), and look labels up beforehand, as in effect[labels]."
        )
    return node


def _parts(value: Any, role: str) -> list[Node]:
    parts = value if isinstance(value, tuple) else (value,)
    if not parts:
        raise ModelError(f"{role} is an empty tuple. Give it at least one value.")
    return [_numbers(part, role) for part in parts]


def _called(function: Any, usage: str, *arguments: Any) -> Any:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise ModelError(f"The first argument must be a function that can be called as {usage}.") from None
    except ValueError:
        # NumPy's own functions may have no signature.
        pass
    return function(*arguments)


class _State:
    """One value or a tuple of them, which the primitives see as one flat vector."""

    def __init__(self, initial: Any, role: str) -> None:
        self._is_tuple, self._parts = isinstance(initial, tuple), _parts(initial, role)
        self.initial = join_flat(self._parts)
        if not self.initial.size:
            raise ShapeError(f"{role} must hold at least one number.")
        self.placeholder = variable("state", self.initial.shape)

    def as_given(self, flat: Node, *leading: Axis) -> Any:
        parts = split_flat(flat, self._parts, leading)
        return tuple(parts) if self._is_tuple else parts[0]

    def flattened(self, result: Any, role: str) -> Node:
        if self._is_tuple and not (isinstance(result, tuple | list) and len(result) == len(self._parts)):
            raise ShapeError(f"The state is a tuple of {len(self._parts)}, so {role} must be one too.")
        parts = [_numbers(part, role.capitalize()) for part in (result if self._is_tuple else [result])]
        for part, own in zip(parts, self._parts, strict=True):
            if part.shape not in ((), own.shape):
                raise ShapeError(
                    f"The state starts with shape {describe(own.shape, own.axes)}, but {role} has shape "
                    f"{describe(part.shape, part.axes)}. Give the initial state that shape. A value with "
                    "one entry a step goes in scan's xs."
                )
            broadcast([(own.shape, own.axes), (part.shape, part.axes)])
        return join_flat([expand(part, own.shape) for part, own in zip(parts, self._parts, strict=True)])


def _time_axis(series: Sequence[Node]) -> Axis:
    if len({node.shape[:1] for node in series}) > 1 or not series[0].shape:
        raise ShapeError(
            "scan's xs needs one entry for each step along its first axis, but its shape is "
            f"{' and '.join(str(node.shape) for node in series)}. For T steps alone, pass np.arange(T)."
        )
    return broadcast([(node.shape[:1], node.axes[:1]) for node in series])[1][0]


def scan(step: Callable[[Any, Any], Any], init: Any, xs: Any) -> Any:
    """The state after each step of `state = step(state, x)`, for each `x` along the first axis of `xs`.

    If `init` is a tuple, so are the state and the result. If `xs` is a tuple, so is `x`.
    """
    from credent.dynamics.scan import Step, states_after

    state, series = _State(init, "scan's init"), _parts(xs, "scan's xs")
    time_axis = _time_axis(series)
    entries = [variable("x", node.shape[1:], node.axes[1:], node.kind) for node in series]
    x = tuple(entries) if isinstance(xs, tuple) else entries[0]
    result = _called(step, "step(state, x)", state.as_given(state.placeholder), x)
    following, arguments = state.flattened(result, "the result of scan's step"), [state.placeholder, *entries]
    if not len(series[0]):
        return state.as_given(data(np.empty((0, following.size))), time_axis)
    closed = taken_from_outside(following, arguments)
    traced = Step(Routine([*arguments, *closed], following), len(series))
    return state.as_given(states_after(traced, [state.initial, *series, *closed]), time_axis)


def _limits(rtol: float, atol: float, max_steps: int) -> Node:
    given = {"rtol": rtol, "atol": atol, "max_steps": max_steps}
    for name, value in given.items():
        number = value.item() if isinstance(value, Node) and value.is_data and not value.shape else value
        if not isinstance(number, numbers.Real) or not 0 < float(number) < np.inf:
            raise ModelError(f"ode's {name}= must be a known, finite, positive number, but it is {value!r}.")
    return data([float(value) for value in given.values()])


def _check_times(times: Node, start: Node) -> None:
    if start.shape:
        raise ShapeError(f"ode's start= is one time, but it has shape {start.shape}.")
    if any(node.is_data and not np.isfinite(node.value).all() for node in (times, start)):
        raise DataError("ode's times and start must be finite, but one is missing or infinite.")
    if times.is_data and start.is_data and times.value.min() < start.value:
        raise DataError(
            f"ode solves forwards from the time {start.value}, but it was asked for {times.value.min()}. "
            "Pass start=, the time at which y0 holds. By default that is the earliest time of the fit."
        )


def ode(
    rate: Callable[[Any, Any], Any],
    y0: Any,
    times: Any,
    *,
    start: Any = None,
    rtol: float = 1e-6,
    atol: float = 1e-8,
    max_steps: int = 10_000,
) -> Any:
    """The solution of dy/dt = rate(t, y) at each of `times`, where y is `y0` at the time `start`.

    By default `start` is the earliest time. If `y0` is a tuple, so are `y`, the rate and the result.
    A time that cannot be reached in `max_steps` steps gets NaN.
    """
    from credent.dynamics.ode import Rate, solution

    state, times, time = _State(y0, "ode's y0"), _numbers(times, "ode's times"), variable("t")
    if times.ndim != 1 or not times.size:
        raise ShapeError(f"ode's times must be a vector of at least one time, but have shape {times.shape}.")
    # The minimum of an input is a summary, which a prediction at later times keeps from the fit.
    start = np.min(times) if start is None else _numbers(start, "ode's start=")
    _check_times(times, start)
    result = _called(rate, "rate(t, y)", time, state.as_given(state.placeholder))
    change, arguments = state.flattened(result, "the result of ode's rate"), [time, state.placeholder]
    closed = taken_from_outside(change, arguments)
    unknown = [node for node in closed if node.kind == "float" and not node.is_data]
    known = [node for node in closed if node.kind != "float" or node.is_data]
    traced = Rate(Routine([*arguments, *unknown, *known], change), len(unknown))
    order = np.argsort(times.value) if times.is_data else np.arange(len(times))
    in_order, limits = take(plain(times), data(order)), _limits(rtol, atol, max_steps)
    states = solution(traced, [state.initial, start, in_order, join_flat(unknown), join_flat(known), limits])
    return state.as_given(take(states, data(positions(states.shape)[np.argsort(order)])), times.axes[0])
