"""`cr.Markov`: a distribution over sequences, in which each state depends on the one before.

The step is traced once, on a placeholder. The density gives that trace a leading axis of times, so it is
one expression however long the sequence is. Draws go time by time, for all draws at once.
"""

import copy
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Self, Unpack

import numpy as np

from credent.distributions.base import Distribution, Placement, as_shape
from credent.distributions.logspace import known_false
from credent.distributions.support import REAL, Requirement
from credent.distributions.usage import one_of, refuse
from credent.distributions.vector_support import REAL_VECTORS
from credent.errors import CredentError, DataError, ModelError, ShapeError
from credent.graph.axes import PLAIN, Axes, Axis, Shape, broadcast, describe
from credent.graph.batching import batched
from credent.graph.node import Node, Substitution, ancestors, as_node, dependents, variable, variables_in
from credent.graph.structural import expand, plain, reduce
from credent.inputs import labels
from credent.language.lengths import length_for
from credent.language.paths import Exactly, Paths, all_in_each
from credent.language.simulate import bound
from credent.language.statement import substituted
from credent.language.trace import Joint, axes_of


class TransitionCountError(ShapeError):
    """A sequence's inputs do not have one entry for each transition."""


def _time_axis(steps: Any, over: Any) -> tuple[int, Axis]:
    if one_of(Markov, steps=steps, over=over)[0] == "steps":
        if isinstance(steps, tuple | list) or (hasattr(steps, "ndim") and steps.ndim):
            refuse(Markov, "takes one number as steps=, and a column of times as over=")
        found = [(length_for(as_shape(steps, "Markov's steps=")[0]), PLAIN)]
    else:
        found = labels.resolve(over)
    if len(found) != 1:
        refuse(Markov, "has one axis of times. For several sequences side by side, give `first` the other")
    length, axis = found[0]
    if not length:
        raise ShapeError("Markov needs at least one time, for its first state, but it was given none.")
    times = axis.levels.labels if axis.levels else np.empty(0)
    if axis.levels and times.dtype.kind != "O" and (early := np.flatnonzero(times[1:] < times[:-1])).size:
        raise DataError(
            f"The time {times[early[0] + 1]} of '{axis.levels.name}' is new, but comes before "
            f"{times[early[0]]}. A sequence grows only at its end: fit again with all the times declared."
        )
    return length, axis


def _per_transition(inputs: Any, length: int) -> list[Node]:
    nodes = [as_node(part) for part in (inputs if isinstance(inputs, tuple) else (inputs,))]
    for node in nodes:
        if node.kind == "label":
            raise DataError(
                "Markov's inputs must be numbers. Divide gaps between dates by a unit, as in "
                "gaps / np.timedelta64(1, 'D'), and look labels up beforehand, as in effect[labels]."
            )
        if node.shape[:1] != (length - 1,):
            raise TransitionCountError(
                f"A sequence of {length} states has {length - 1} transitions, and its inputs need one entry "
                f"for each, but they have shape {node.shape}. From one value a time, write x[1:], or "
                "np.diff(times) for the gaps; where times repeat, take cr.per(times, x) first. Several "
                "inputs go in a tuple."
            )
    return nodes


def _require_rows_in_order(times: Any, inputs: list[Node]) -> None:
    """The states are in the order of their labels, and gaps that are taken row by row must be too."""
    if isinstance(times, Node) and any(node.axes[0].inputs & times.axes[0].inputs for node in inputs):
        values = times.value.ravel()
        if values.dtype.kind != "O" and (early := np.flatnonzero(values[1:] < values[:-1])).size:
            raise DataError(
                f"The times are out of order: row {early[0] + 1} has {values[early[0] + 1]}, after "
                f"{values[early[0]]}. Sort the rows by time, or take the gaps from cr.per(times, times)."
            )


def _as_distribution(value: Any, role: str) -> Distribution:
    if value is None or isinstance(value, Markov) or callable(value):
        found = "None" if value is None else "a sequence" if isinstance(value, Markov) else "a function"
        refuse(Markov, f"needs a distribution or an expression as {role}, but got {found}")
    return value if isinstance(value, Distribution) else Exactly(value)


def _traced_step(step: Any, arguments: list[Any]) -> Distribution:
    if not callable(step):
        refuse(Markov, "takes a function as its step, such as lambda previous: cr.Normal(previous, sd=1)")
    try:
        inspect.signature(step).bind(*arguments)
    except TypeError:
        call = (
            "step(previous, x), as it has inputs" if arguments[1:] else "step(previous), as it has no inputs"
        )
        refuse(Markov, f"calls {call}, and this step takes other arguments")
    except ValueError:
        pass
    return _as_distribution(step(*arguments), "the result of its step")


def _state_of(law: Distribution) -> tuple[Shape, Axes]:
    shape, axes = axes_of("", law)
    return shape, tuple(
        axis._replace(variables=frozenset(mark for mark in axis.variables if mark[0])) for axis in axes
    )


class Markov(Distribution):
    """A random sequence. `first` is the distribution of state 0, and `step(previous)` gives that of the next.

    Either may be a plain expression, for a state with no noise. The times are `steps=T` positions, or the
    labels of `over=times`. With `inputs`, which have one entry a transition, the step is `step(previous, x)`.
    """

    usage = (
        "Markov(first, step, steps=T) or Markov(first, step, over=times), and inputs=xs for step(previous, x)"
    )
    is_drawn_in_steps = True
    _times_left_out = 0

    def __init__(
        self,
        first: Any,
        step: Callable[..., Any],
        *,
        steps: Any = None,
        inputs: Any = None,
        **placement: Unpack[Placement],
    ) -> None:
        if "shape" in placement:
            refuse(Markov, "has no shape=. For several sequences side by side, give that to `first`")
        self.placement = {}
        self.length, time_axis = _time_axis(steps, placement.get("over"))
        self.stated_steps = None if steps is None else int(steps)
        self._first = _as_distribution(first, "its first state")
        self.state_shape, state_axes = _state_of(self._first)
        self._axes = (time_axis, *state_axes)
        self._inputs = [] if inputs is None else _per_transition(inputs, self.length)
        _require_rows_in_order(placement.get("over"), self._inputs)
        self._previous = variable("previous", self.state_shape, state_axes, self._first.support.kind)
        self._entries = [variable("x", node.shape[1:], node.axes[1:], node.kind) for node in self._inputs]
        given = [tuple(self._entries)] if isinstance(inputs, tuple) else self._entries
        self._step = _traced_step(step, [self._previous, *given])
        self._check_step()
        noisy = [law.support for law in (self._first, self._step) if not isinstance(law, Exactly)]
        self.is_discrete = any(support.discrete for support in noisy)
        self.kind = "int" if {support.kind for support in noisy} == {"int"} else "float"
        # What the two distributions take from outside. `parameters` holds what now stands for each.
        inside = dependents(self._step.nodes(), [self._previous, *self._entries])
        used = [*self._step.nodes(), *(arg for node in inside for arg in node.args)]
        self._of_step = [node for node in used if node not in inside]
        self._outside = list(dict.fromkeys([*self._first.nodes(), *self._inputs, *self._of_step]))
        self.parameters = {str(at): node for at, node in enumerate(self._outside)}
        # The parameters last checked, and their requirements, which copies with the same parameters share.
        self._known_requirements: tuple[list[Node], list[Requirement]] | None = None
        try:
            self.check()
        except ModelError as error:
            hint = " Positions count transitions. If the inputs are gaps, the times must increase."
            is_gap = any(x.is_data and x.ndim == 1 and (x.value <= 0).any() for x in self._inputs)
            error.args = (f"{error}{hint * is_gap}",)
            raise

    def _check_step(self) -> None:
        state, (shape, axes) = self._previous, _state_of(self._step)
        fits = len(shape) <= state.ndim and all(
            size in (1, own) for size, own in zip(shape[::-1], state.shape[::-1], strict=False)
        )
        event = self._step.event()[0]
        if not fits or state.shape[state.ndim - len(event) :] != event:
            raise ShapeError(
                f"Markov's first state has shape {describe(state.shape, state.axes)}, but its step gives "
                f"shape {describe(shape, axes)}. Give `first` that shape, or if a value in the step has one "
                "entry a time, pass it as inputs= and write step(previous, x)."
            )
        broadcast([(state.shape, state.axes), (shape, axes)])
        if (
            not isinstance(self._first, Exactly)
            and self._first.support.discrete != self._step.support.discrete
        ):
            first, later = ("discrete", "not") if self._first.support.discrete else ("continuous", "discrete")
            raise ModelError(
                f"Markov's first state is {first}, but its step is {later}. Give both discrete "
                "distributions, or both continuous ones."
            )

    def __repr__(self) -> str:
        return f"Markov({self._first!r}, then {self._step!r}, steps={self.length})"

    def map(self, function: Callable[[Node, int], Node]) -> Self:
        mapped = copy.copy(self)
        pairs = zip(self.parameters.items(), self._outside, strict=True)
        mapped.parameters = {name: function(node, original.ndim) for (name, node), original in pairs}
        return mapped

    def _current(self) -> dict[Node, Node]:
        return dict(zip(self._outside, self.nodes(), strict=True))

    def ending(self, length: int, last_rows: Callable[[Node, int | None], Node]) -> Self:
        """The last times alone, to be `continued`. `last_rows` cuts a parameter to a count, if given one."""
        short, current = copy.copy(self), self._current()
        short.length, short._axes = length, (PLAIN, *self._axes[1:])
        short._times_left_out = self.length - length
        short._inputs = [variable("xs", (length - 1, *x.shape[1:]), kind=x.kind) for x in self._inputs]
        now = {node: last_rows(current[node], None) for node in self._of_step}
        for stand_in, node in zip(short._inputs, self._inputs, strict=True):
            now[stand_in] = last_rows(current[node], length - 1)
        short._outside = list(now)
        short.parameters = {str(at): node for at, node in enumerate(now.values())}
        return short

    def batch(self) -> tuple[Shape, Axes]:
        """Empty, unless the parameters have been given an axis of draws."""
        ranks = [(node, node.ndim - original.ndim) for original, node in self._current().items()]
        return broadcast([(node.shape[:rank], node.axes[:rank]) for node, rank in ranks])

    def event(self) -> tuple[Shape, Axes]:
        return (self.length, *self.state_shape), self._axes

    @property
    def support(self) -> Paths:
        return Paths(self)

    @property
    def is_proper(self) -> bool:
        return self._first.is_proper and self._step.is_proper

    @property
    def has_point_masses(self) -> bool:
        return self._first.has_point_masses or self._step.has_point_masses

    @property
    def is_normalised(self) -> bool:
        return self._first.is_normalised and self._step.is_normalised

    @property
    def is_noise_free(self) -> bool:
        return isinstance(self._step, Exactly)

    @property
    def first(self) -> Distribution:
        current = self._current()
        return self._first.map(lambda node, _: plain(current[node]))

    @property
    def inputs(self) -> list[Node]:
        current = self._current()
        return [plain(current[node]) for node in self._inputs]

    @property
    def input_names(self) -> frozenset[str]:
        """The model's inputs from which `inputs` were computed."""
        return frozenset().union(*(node.attr.inputs for node in ancestors(self.inputs) if node.is_data))

    def _current_step(self) -> Distribution:
        return substituted(self._step, Substitution(self._current()))

    def moves(self, previous: Node, transitions: np.ndarray | None = None) -> Distribution:
        """The distributions of the states that follow each of these, which lie along the first axis.

        `transitions` says which inputs go with each. By default they are taken in turn, over and over.
        """
        step, count, inputs = self._current_step(), len(previous), self.inputs
        if inputs and (transitions is not None or count != self.length - 1):
            chosen = np.arange(count) % (self.length - 1) if transitions is None else transitions
            inputs = [node[chosen] for node in inputs]
        replacements = {self._previous: previous, **dict(zip(self._entries, inputs, strict=True))}
        inside = dependents(step.nodes(), list(replacements))
        varying = [node for node in step.nodes() if node in inside]
        found = dict(zip(varying, batched(varying, replacements), strict=True))
        rank = len(self.state_shape) - len(step.event()[0])

        def with_times(node: Node, own: int) -> Node:
            if node not in found:
                return plain(node)
            return plain(found[node], (count,) + (1,) * (rank + own - node.ndim) + node.shape)

        return step.map(with_times)

    def split(self, x: Node) -> tuple[Node, Node, Node]:
        """Of any number of sequences: the first states, then the states before and after each transition."""
        copies = math.prod(x.shape[: x.ndim - len(self._axes)])
        x = plain(x, (copies, self.length, *self.state_shape))
        shape = (copies * (self.length - 1), *self.state_shape)
        return x[:, 0], plain(x[:, :-1], shape), plain(x[:, 1:], shape)

    def requirements(self) -> list[Requirement]:
        """Those that do not depend on the path. The density and the draws check the others."""
        if self.batch()[0]:
            return []
        if self._known_requirements is not None and all(
            map(operator.is_, self._known_requirements[0], self.nodes())
        ):
            return self._known_requirements[1].copy()
        later = self.moves(before := self.support.before).requirements()
        fixed = [each for each in later if before not in set(variables_in([each.holds]))]
        self._known_requirements = (self.nodes(), self.first.requirements() + fixed)
        return self._known_requirements[1].copy()

    def log_density(self, x: Node) -> Node:
        inside = self.support.contains(x)
        outside = np.where(all_in_each(x == x, inside.shape), -np.inf, np.nan)
        # The step may not even be defined on a path that is impossible.
        if known_false(inside):
            return outside
        for each in self.requirements():
            inside = inside & all_in_each(each.holds, ())
        return np.where(inside, self.log_kernel(x), outside)

    def _log_density(self, x: Node) -> Node:
        leading = x.shape[: x.ndim - len(self._axes)]
        start, previous, following = self.split(x)
        moves = self.moves(previous)
        later = moves.log_kernel(following)
        for each in moves.requirements():
            if each.holds.shape and each.support not in (REAL, REAL_VECTORS):
                later = later + np.where(each.holds, 0.0, -np.inf)
        start, later = (
            reduce("sum", plain(term, (*leading, term.size // max(1, math.prod(leading)))), [len(leading)])
            for term in (self.first.log_kernel(start), later)
        )
        return start + later

    def typical(self) -> Node | None:
        start = self.first.typical()
        return None if start is None or self.is_discrete else expand(start, self.event()[0])

    def _moments(self) -> NoReturn:
        raise ModelError("A sequence has no mean or variance in closed form. Summarise its draws instead.")

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self.continued(np.empty((math.prod(size), 0, *self.state_shape)), rng, size)

    def continued(self, past: np.ndarray, rng: np.random.Generator, size: Shape) -> np.ndarray:
        """Draws of paths that begin with `past`, by (draw, time, ...). The parameters are data here."""
        count, values = math.prod(size), {}
        for original, node in self._current().items():
            is_shared = node.size == original.size
            spread = node.value if is_shared else np.broadcast_to(node.value, size + original.shape)
            values[original] = spread.reshape(1 if is_shared else count, *original.shape)
        paths = np.empty((count, self.length, *self.state_shape), np.int64 if self.kind == "int" else float)
        paths[:, : past.shape[1]] = past
        for time in range(past.shape[1], self.length):
            law = self._step if time else self._first
            if time:
                values[self._previous] = paths[:, time - 1]
                values |= {
                    x: values[xs][:, time - 1] for x, xs in zip(self._entries, self._inputs, strict=True)
                }
            rank = len(self.state_shape) - len(law.event()[0])
            try:
                at_draws = bound(law, values, rank)
                at_draws.check()
                paths[:, time] = at_draws.draw(rng, (count, *self.state_shape[:rank]))
            except CredentError as error:
                error.args = (f"At state {self._times_left_out + time} of the sequence: {error}",)
                raise
        return paths.reshape(*size, *paths.shape[1:])


def sequences_in(joint: Joint) -> dict[str, Markov]:
    return {name: x.distribution for name, x in joint.random.items() if isinstance(x.distribution, Markov)}
