"""The paths that a random sequence can take, and the point mass that stands for a step with no noise."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.last_axis import all_last
from credent.distributions.support import Interval, Support
from credent.graph.axes import Shape
from credent.graph.node import Node, Substitution, data, variable, variables_in
from credent.graph.structural import expand, plain

if TYPE_CHECKING:
    from credent.language.markov import Markov

# Relative. A path that was computed in another order differs by rounding.
_TOLERANCE = 1e-8


class Point(Support):
    def __init__(self, value: Node) -> None:
        self.value = value

    def contains(self, x: Node) -> Node:
        return abs(x - self.value) <= _TOLERANCE * (1.0 + abs(x))

    def describe(self) -> str:
        return "the value that is written for it"

    def free_shape(self, shape: Shape) -> Shape:
        return (0,)

    def enumerate(self) -> np.ndarray | None:
        return np.unique(self.value.value) if self.value.is_data else None


class Exactly(Distribution):
    """All the probability is on one value."""

    def __init__(self, value: Any) -> None:
        super().__init__({"loc": value}, {})

    @property
    def support(self) -> Support:
        return Point(self.loc)

    def typical(self) -> Node:
        return self.loc

    def _title(self) -> str:
        return "A state"

    def _log_density(self, x: Node) -> Node:
        return data(0.0)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return np.broadcast_to(self.loc.value, size)


def all_in_each(condition: Node, leading: Shape) -> Node:
    """Whether a condition holds throughout each of the parts along its leading axes."""
    return all_last(plain(condition, (*leading, condition.size // max(1, math.prod(leading)))))


def constrained(support: Support, free: Node, shape: Shape) -> tuple[Node, Node]:
    """A value of this shape from flat coordinates, and terms that sum to the log Jacobian."""
    if isinstance(support, Point):
        return expand(plain(support.value), shape), data(0.0)
    value, jacobian = support.constrain(plain(free, support.free_shape(shape)))
    return plain(value), plain(jacobian)


class Paths(Support):
    """Sequences whose first state, and each later one given the one before, lie in their own supports."""

    def __init__(self, sequence: "Markov") -> None:
        self.sequence, self.discrete, self.kind = sequence, sequence.is_discrete, sequence.kind
        self.later_shape = (sequence.length - 1, *sequence.state_shape)

    @cached_property
    def before(self) -> Node:
        """Stands for every state but the last, in `later`."""
        return variable("previous", self.later_shape, kind=self.kind)

    @cached_property
    def first(self) -> Support:
        return self.sequence.first.support

    @cached_property
    def later(self) -> Support:
        return self.sequence.moves(self.before).support

    @property
    def follows_the_state(self) -> bool:
        """Whether the values that a state can take depend on the state before it."""
        return self.before in set(variables_in([self.later.contains(variable("next", self.later_shape))]))

    @property
    def is_elementwise(self) -> bool:
        """Whether each element has a coordinate of its own."""
        parts = self.first, self.later
        return all(isinstance(getattr(part, "element", part), Interval) for part in parts) and (
            not self.follows_the_state
        )

    def contains(self, x: Node) -> Node:
        sequence = self.sequence
        leading = x.shape[: x.ndim - len(self.later_shape)]
        start, previous, following = sequence.split(x)
        # A placeholder keeps gaps and bad values out of the step's parameters, where the support needs none.
        before = variable("previous", previous.shape, kind=self.kind)
        later = Substitution({before: previous})(sequence.moves(before).support.contains(following))
        return all_in_each(self.first.contains(start), leading) & all_in_each(later, leading)

    def describe(self) -> str:
        first, later = self.first.describe(), self.later.describe()
        return f"{first} at every time" if first == later else f"{first} at first, and then {later}"

    def enumerate(self) -> np.ndarray | None:
        first, later = self.first.enumerate(), self.later.enumerate()
        if first is None or later is None:
            return None
        return np.union1d(first, later).astype(np.int64 if self.kind == "int" else float)

    def first_size(self) -> int:
        """How many coordinates the first state has. They come before those of the others."""
        return math.prod(self.first.free_shape(self.sequence.state_shape))

    def free_shape(self, shape: Shape) -> Shape:
        return (self.first_size() + math.prod(self.later.free_shape(self.later_shape)),)

    def parts(self, free: Node) -> tuple[Node, Node, Node, Node]:
        """The first state and the others, each with its log Jacobian. The others may depend on `before`."""
        flat, count = plain(free, (free.size,)), self.first_size()
        return (
            *constrained(self.first, flat[:count], self.sequence.state_shape),
            *constrained(self.later, flat[count:], self.later_shape),
        )

    def constrain(self, free: Node) -> tuple[Node, Node]:
        start, start_jacobian, later, later_jacobian = self.parts(free)
        if self.is_elementwise:
            jacobian = np.concatenate(
                [expand(start_jacobian, (1, *start.shape)), expand(later_jacobian, later.shape)]
            )
        else:
            jacobian = np.sum(start_jacobian) + np.sum(later_jacobian)
        return np.concatenate([start[None], later]), jacobian

    def unconstrain(self, x: Node) -> Node:
        x = plain(x)
        parts = [
            np.ravel(support.unconstrain(part))
            for support, part in ((self.first, x[0]), (self.later, x[1:]))
            if not isinstance(support, Point)
        ]
        return Substitution({self.before: x[:-1]})(np.concatenate([np.zeros(0), *parts]))
