"""Where values may lie, and the change of variables that lets a sampler roam freely."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from credent.distributions.last_axis import max_last, sum_last, true_throughout
from credent.distributions.logspace import known_true
from credent.errors import ModelError
from credent.graph.axes import Shape
from credent.graph.clock import data_work
from credent.graph.elementwise import expit, softplus
from credent.graph.node import Node, as_node, data
from credent.graph.structural import expand
from credent.phrases import first_few


class Support:
    """A set of values. For a vector distribution, it is a set of vectors."""

    discrete = False
    # The kind of graph value that can hold a member. It is "float" for some discrete sets too.
    kind = "float"

    def contains(self, x: Node) -> Node:
        """True or false for each value, or each vector."""
        raise NotImplementedError

    def describe(self) -> str:
        """A phrase that follows "must be", such as "positive"."""
        raise NotImplementedError

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained coordinates of a value of this shape."""
        return shape

    def constrain(self, free: Node) -> tuple[Node, Node]:
        """The value at these coordinates, and terms that sum to the log Jacobian of the map."""
        raise NotImplementedError

    def unconstrain(self, x: Node) -> Node:
        raise NotImplementedError

    def enumerate(self) -> np.ndarray | None:
        """The numbers that any element can take, in order, if the data show that they are finitely many."""
        return None


def as_bound(value: Any, infinity: float) -> Node | None:
    """A bound as a graph value, or None if it bounds nothing."""
    if value is None:
        return None
    node = as_node(value)
    return None if node.is_data and np.all(node.value == infinity) else node


def tighter(pick: Any, first: Node | None, second: Node | None) -> Node | None:
    """Of two bounds that may be absent, the one that np.maximum or np.minimum picks."""
    if first is None or second is None:
        return second if first is None else first
    return pick(first, second)


def _partly_infinite(bound: Node | None) -> bool:
    return bound is not None and bound.is_data and bool(np.isinf(bound.value).any())


class Interval(Support):
    """Finite numbers between two bounds, which may be arrays, depend on variables, or be absent."""

    def __init__(self, lower: Any = None, upper: Any = None, *, open_below: bool = False) -> None:
        self.lower, self.upper = as_bound(lower, -np.inf), as_bound(upper, np.inf)
        self.open_below = open_below

    def _surrounds(self, x: Node) -> bool:
        """Whether data lie strictly between single bounds. Most do, and NumPy tells sooner than a graph."""
        lower, upper = self.ends()
        if not (x.is_data and x.size and all(end.is_data and not end.shape for end in (lower, upper))):
            return False
        with data_work:
            return bool(lower.value < x.value.min() and x.value.max() < upper.value)

    def contains(self, x: Node) -> Node:
        if self._surrounds(x):
            return true_throughout(x)
        lower = -np.inf if self.lower is None else self.lower
        above = x > lower if self.open_below or self.lower is None else x >= lower
        return above & (x < np.inf if self.upper is None else x <= self.upper)

    def ends(self) -> tuple[Node, Node]:
        """Both bounds, infinite where they are absent."""
        return (
            data(-np.inf) if self.lower is None else self.lower,
            data(np.inf) if self.upper is None else self.upper,
        )

    def is_bounded(self) -> bool:
        return all(bound is not None and not _partly_infinite(bound) for bound in (self.lower, self.upper))

    def restricted(self, lower: Node | None, upper: Node | None) -> Self:
        """The members that lie between two more bounds."""
        narrower = copy.copy(self)
        narrower.lower = tighter(np.maximum, self.lower, lower)
        narrower.upper = tighter(np.minimum, self.upper, upper)
        if self.open_below and lower is not None and self.lower is not None:
            narrower.open_below = not known_true(lower > self.lower)
        return narrower

    def before(self, x: Node) -> Node:
        """A point at which the cumulative probability is P(X < x)."""
        return x

    def describe(self) -> str:
        def spell(bound: Node, side: str) -> str:
            return f"{bound.item():g}" if bound.is_data and bound.size == 1 else f"its {side} bound"

        if self.lower is None:
            return "finite" if self.upper is None else f"at most {spell(self.upper, 'upper')}"
        lower = spell(self.lower, "lower")
        if self.upper is not None:
            return f"{'above' if self.open_below else 'from'} {lower} up to {spell(self.upper, 'upper')}"
        return (
            f"at least {lower}" if not self.open_below else "positive" if lower == "0" else f"above {lower}"
        )

    def _cases(self) -> list[tuple[Node, "Interval"]]:
        """Where some bounds in an array are infinite: which elements have which kind of interval."""
        lower, upper = self.ends()
        below, above = np.isfinite(lower), np.isfinite(upper)
        return [
            (~below & ~above, Interval()),
            (below & ~above, Interval(np.where(below, lower, 0.0))),
            (~below & above, Interval(None, np.where(above, upper, 0.0))),
            (
                below & above,
                Interval(np.where(below & above, lower, 0.0), np.where(below & above, upper, 1.0)),
            ),
        ]

    def constrain(self, free: Node) -> tuple[Node, Node]:
        if _partly_infinite(self.lower) or _partly_infinite(self.upper):
            value = jacobian = data(0.0)
            for applies, interval in self._cases():
                case_value, case_jacobian = interval.constrain(free)
                value, jacobian = (
                    np.where(applies, case_value, value),
                    np.where(applies, case_jacobian, jacobian),
                )
            return value, jacobian
        if self.lower is None:
            return (free, data(0.0)) if self.upper is None else (self.upper - np.exp(free), free)
        if self.upper is None:
            return (np.exp(free) if self.lower.equals(0) else self.lower + np.exp(free)), free
        width = self.upper - self.lower
        # On the unit interval the value stays a bare expit, whose logs densities can take exactly.
        value = expit(free) if self.lower.equals(0) and width.equals(1) else self.lower + width * expit(free)
        return value, np.log(width) + free - 2.0 * softplus(free)

    def unconstrain(self, x: Node) -> Node:
        if _partly_infinite(self.lower) or _partly_infinite(self.upper):
            free = x
            for applies, interval in self._cases():
                free = np.where(applies, interval.unconstrain(x), free)
            return free
        if self.lower is None:
            return x if self.upper is None else np.log(self.upper - x)
        return np.log(x - self.lower) - (0.0 if self.upper is None else np.log(self.upper - x))


class Integers(Interval):
    """Whole numbers between two bounds, both included."""

    discrete = True
    kind = "int"

    def contains(self, x: Node) -> Node:
        return super().contains(x) & (x == np.floor(x))

    def describe(self) -> str:
        return "a whole number" + (
            "" if self.lower is None and self.upper is None else f" {super().describe()}"
        )

    def restricted(self, lower: Node | None, upper: Node | None) -> Self:
        return super().restricted(
            None if lower is None else np.ceil(lower), None if upper is None else np.floor(upper)
        )

    def before(self, x: Node) -> Node:
        return np.ceil(x) - 1.0

    def enumerate(self) -> np.ndarray | None:
        lower, upper = self.ends()
        if not (self.is_bounded() and lower.is_data and upper.is_data):
            return None
        ranges = np.stack(np.broadcast_arrays(lower.value, upper.value), -1).reshape(-1, 2).astype(np.int64)
        # Taken in order of their starts, each range adds only what lies past those before it.
        pieces, reached = [np.empty(0, np.int64)], np.iinfo(np.int64).min
        for first, last in np.unique(ranges, axis=0):
            pieces.append(np.arange(max(first, reached), last + 1))
            reached = max(reached, last + 1)
        return np.concatenate(pieces)


class Values(Interval):
    """The numbers of a sorted list, which need not be whole."""

    discrete = True

    def __init__(self, values: np.ndarray) -> None:
        super().__init__(values[0], values[-1])
        self.values = values
        self.kind = "int" if values.dtype.kind == "i" else "float"

    def contains(self, x: Node) -> Node:
        return super().contains(x) & (sum_last(x[..., None] == self.values) > 0)

    def describe(self) -> str:
        values = self.enumerate()
        return "one of " + first_few((f"{value:g}" for value in values), 12)

    def before(self, x: Node) -> Node:
        return max_last(np.where(self.values < x[..., None], self.values, -np.inf))

    def enumerate(self) -> np.ndarray:
        lower, upper = (end[..., None] for end in self.ends())
        inside = (self.values >= lower) & (self.values <= upper)
        if not inside.is_data:
            return self.values
        return self.values[inside.value.reshape(-1, len(self.values)).any(axis=0)]


REAL = Interval()
POSITIVE = Interval(0, open_below=True)
NON_NEGATIVE = Interval(0)
UNIT = Interval(0, 1)
COUNT = Integers(0)


@dataclass(frozen=True)
class Requirement:
    """A condition on a distribution's parameters: `subject` must be `phrase`, wherever `holds`."""

    subject: str
    phrase: str
    # None if all that it says is that `value` lies in `support`.
    condition: Node | None
    # What to show when it fails.
    value: Node
    support: Support | None = None

    @classmethod
    def within(cls, subject: str, value: Node, support: Support) -> Self:
        return cls(subject, support.describe(), None, value, support)

    @cached_property
    def holds(self) -> Node:
        """Built on demand, since it would take most of the time of tracing a long loop."""
        if self.condition is None and self.support is not None:
            return self.support.contains(self.value)
        return as_node(self.condition)

    def enforce(self, owner: str) -> None:
        """Raise an error if the condition is known to fail."""
        is_unknown = self.condition is None and not self.value.is_data
        if is_unknown or not self.holds.is_data or known_true(self.holds):
            return
        where = tuple(np.argwhere(~self.holds.value)[0]) if self.holds.shape else ()
        found = self.value.value
        shown = found[where] if found.shape[: len(where)] == self.holds.shape else found
        place = f" at position {', '.join(map(str, where))}" if where else ""
        raise ModelError(f"{owner}'s {self.subject} must be {self.phrase}, but it is {shown}{place}.")


def bounds_in_order(lower: Node, upper: Node, *, may_meet: bool) -> Requirement:
    """That an interval is not empty."""
    holds = lower <= upper if may_meet else lower < upper
    limit = f" ({upper.item():g})" if upper.is_data and upper.size == 1 else ""
    phrase = f"{'at most' if may_meet else 'below'} its upper bound{limit}"
    return Requirement("lower bound", phrase, holds, expand(lower, holds.shape, holds.axes))
