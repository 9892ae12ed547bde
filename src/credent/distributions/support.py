"""Where values may lie, and the change of variables that lets a sampler roam freely."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from credent.graph.axes import Shape
from credent.graph.elementwise import expit, softplus
from credent.graph.node import Node, as_node, data


class Support:
    """A set of values. For a vector distribution, it is a set of vectors."""

    discrete = False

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


def _bound(value: Any, infinity: float) -> Node | None:
    if value is None:
        return None
    node = as_node(value)
    return None if node.is_data and np.all(node.value == infinity) else node


def _partly_infinite(bound: Node | None) -> bool:
    return bound is not None and bound.is_data and bool(np.isinf(bound.value).any())


class Interval(Support):
    """Finite numbers between two bounds, which may be arrays, depend on variables, or be absent."""

    def __init__(self, lower: Any = None, upper: Any = None, *, open_below: bool = False) -> None:
        self.lower, self.upper = _bound(lower, -np.inf), _bound(upper, np.inf)
        self.open_below = open_below

    def contains(self, x: Node) -> Node:
        lower = -np.inf if self.lower is None else self.lower
        above = x > lower if self.open_below or self.lower is None else x >= lower
        return above & (x < np.inf if self.upper is None else x <= self.upper)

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
        lower = as_node(-np.inf if self.lower is None else self.lower)
        upper = as_node(np.inf if self.upper is None else self.upper)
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
        return self.lower + width * expit(free), np.log(width) - softplus(free) - softplus(-free)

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

    def contains(self, x: Node) -> Node:
        return super().contains(x) & (x == np.floor(x))

    def describe(self) -> str:
        return "a whole number" + (
            "" if self.lower is None and self.upper is None else f" {super().describe()}"
        )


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
    holds: Node
    # What to show when it fails, and the set it must lie in if that is all the condition says.
    value: Node
    support: Support | None = None
