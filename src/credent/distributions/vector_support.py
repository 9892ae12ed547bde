"""Sets of vectors, which lie along the last axis, and their changes of variables."""

import math

import numpy as np

from credent.distributions.last_axis import all_last, max_last, part_last, sum_last
from credent.distributions.support import COUNT, REAL, Interval, Support, tighter
from credent.graph.axes import Shape
from credent.graph.node import Node, data
from credent.graph.reductions import logsumexp
from credent.graph.structural import expand, reshape

# Loose enough for probabilities that were stored in single precision.
_SUM_TOLERANCE = 1e-6


class Vectors(Support):
    """Vectors whose elements each lie in one interval."""

    def __init__(self, element: Interval) -> None:
        self.element = element

    def contains(self, x: Node) -> Node:
        return all_last(self.element.contains(x))

    def describe(self) -> str:
        return f"{self.element.describe()} in every element"

    def constrain(self, free: Node) -> tuple[Node, Node]:
        return self.element.constrain(free)

    def unconstrain(self, x: Node) -> Node:
        return self.element.unconstrain(x)


class Logits(Support):
    """Logs of weights. Some may be -inf, but not all."""

    def contains(self, x: Node) -> Node:
        return abs(max_last(x)) < np.inf

    def describe(self) -> str:
        return "finite or -inf in every element, and finite in at least one"


class Counts(Support):
    """Vectors of counts with a given sum."""

    discrete = True
    kind = "int"

    def __init__(self, total: Node) -> None:
        self.total = total

    def contains(self, x: Node) -> Node:
        return all_last(COUNT.contains(x)) & (sum_last(x) == self.total)

    def describe(self) -> str:
        return (
            f"counts that sum to {self.total.item():g}"
            if self.total.is_data and self.total.size == 1
            else "counts that sum to n"
        )


class ZeroSum(Support):
    """Vectors that sum to 0.

    The coordinates are those in an orthonormal basis (a Householder reflection), so no element is special
    and a symmetric distribution stays round. Densities are over all the elements but the last.
    """

    def contains(self, x: Node) -> Node:
        size = sum_last(abs(x))
        return (size < np.inf) & (abs(sum_last(x)) <= _SUM_TOLERANCE * size)

    def describe(self) -> str:
        return "finite numbers that sum to 0"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Node) -> tuple[Node, Node]:
        length = free.shape[-1] + 1
        root, total = math.sqrt(length), sum_last(free)[..., None]
        value = np.concatenate([free - total / (length + root), -total / root], axis=-1)
        return value, expand(data(-math.log(root)), total.shape)

    def unconstrain(self, x: Node) -> Node:
        return part_last(x, slice(-1)) - part_last(x, slice(-1, None)) / (1.0 + math.sqrt(x.shape[-1]))


class Simplex(Support):
    """Probabilities that sum to 1. The coordinates are those of the centred logs, which sum to 0."""

    def contains(self, x: Node) -> Node:
        return all_last(x >= 0) & (abs(sum_last(x) - 1.0) <= _SUM_TOLERANCE)

    def describe(self) -> str:
        return "probabilities that sum to 1"

    def free_shape(self, shape: Shape) -> Shape:
        return ZERO_SUM.free_shape(shape)

    def constrain(self, free: Node) -> tuple[Node, Node]:
        centred, length = ZERO_SUM.constrain(free)[0], free.shape[-1] + 1
        log_x = centred - logsumexp(centred, -1, keepdims=True)
        return np.exp(log_x), log_x + math.log(math.sqrt(length)) / length

    def unconstrain(self, x: Node) -> Node:
        log_x = np.log(x)
        return ZERO_SUM.unconstrain(log_x - sum_last(log_x)[..., None] / x.shape[-1])


class Increasing(Vectors):
    """Vectors that increase strictly. The bounds of the elements may differ along the vector."""

    def contains(self, x: Node) -> Node:
        return super().contains(x) & all_last(part_last(x, slice(1, None)) > part_last(x, slice(-1)))

    def describe(self) -> str:
        return f"increasing, and {super().describe()}"

    def _is_sum_of_steps(self) -> bool:
        """Whether only the first element can meet a bound."""
        lower = self.element.lower
        return self.element.upper is None and (lower is None or lower.shape[-1:] in ((), (1,)))

    def _bounds(self, like: Node) -> list[tuple[Node | None, Node | None]]:
        """Each element's own lower bound, and the least upper bound from that element on."""
        bounds: list[tuple[Node | None, Node | None]] = []
        ceiling = None
        for position in reversed(range(like.shape[-1])):
            lower, upper = (_bound_at(bound, position) for bound in (self.element.lower, self.element.upper))
            ceiling = tighter(np.minimum, ceiling, upper)
            bounds.append((lower, ceiling))
        return bounds[::-1]

    def constrain(self, free: Node) -> tuple[Node, Node]:
        if self._is_sum_of_steps():
            first, first_jacobian = self.element.constrain(part_last(free, slice(1)))
            log_steps = part_last(free, slice(1, None))
            values = np.cumsum(np.concatenate([first, np.exp(log_steps)], axis=-1), axis=-1)
            jacobian = np.concatenate([expand(first_jacobian, first.shape), log_steps], axis=-1)
            return reshape(values, free.shape, free.axes), jacobian
        elements: list[Node] = []
        jacobian = data(0.0)
        for position, (lower, upper) in enumerate(self._bounds(free)):
            floor = tighter(np.maximum, lower, elements[-1] if elements else None)
            value, term = Interval(floor, upper).constrain(part_last(free, position))
            elements.append(value)
            jacobian = jacobian + term
        return reshape(np.stack(elements, axis=-1), free.shape, free.axes), jacobian

    def unconstrain(self, x: Node) -> Node:
        if self._is_sum_of_steps():
            first = self.element.unconstrain(part_last(x, slice(1)))
            return np.concatenate([first, np.log(np.diff(x))], axis=-1)
        coordinates = []
        for position, (lower, upper) in enumerate(self._bounds(x)):
            floor = tighter(np.maximum, lower, part_last(x, position - 1) if position else None)
            coordinates.append(Interval(floor, upper).unconstrain(part_last(x, position)))
        return np.stack(coordinates, axis=-1)


def _bound_at(bound: Node | None, position: int) -> Node | None:
    if bound is None or not bound.shape:
        return bound
    return part_last(bound, min(position, bound.shape[-1] - 1))


ZERO_SUM = ZeroSum()
SIMPLEX = Simplex()
REAL_VECTORS = Vectors(REAL)
