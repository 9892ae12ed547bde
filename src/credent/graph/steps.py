"""One pass of a loop that carries a value, cut out of a graph so that passes can be compared."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from credent.graph.axes import Shape
from credent.graph.node import Node, ancestors, make
from credent.graph.vectorising import setting_of


class _Operation(NamedTuple):
    """`op` may also be "previous" or "input". `args` are positions among the step's operations."""

    op: str
    shape: Shape
    args: tuple[int, ...] = ()
    kind: str = ""
    attr: Any = None


class Step(NamedTuple):
    """What is done to the previous value. Steps are equal if they differ only in their inputs."""

    operations: tuple[_Operation, ...]
    results: tuple[int, ...]

    def __call__(self, previous: Node, inputs: Sequence[Node]) -> list[Node]:
        values, waiting = [previous], iter(inputs)
        for op, shape, args, kind, attr in self.operations[1:]:
            is_input = op == "input"
            values.append(
                next(waiting) if is_input else make(op, [values[at] for at in args], shape, None, kind, attr)
            )
        return [values[at] for at in self.results]


class _Boundary:
    def __init__(self, previous: Node, may_follow: Callable[[Node], bool]) -> None:
        self._previous, self._may_follow = previous, may_follow

    def __contains__(self, node: Node) -> bool:
        return node is self._previous or not self._may_follow(node)


def cut(roots: Sequence[Node], previous: Node, may_follow: Callable[[Node], bool]) -> tuple[Step, list[Node]]:
    """The step from a value to some roots, and its inputs, which are all else that it reads.

    `may_follow` keeps the search short. It must hold for each node that depends on `previous`.
    """
    operations, places, inputs = [_Operation("previous", previous.shape)], {previous: 0}, []

    def place_of(node: Node) -> int:
        if node in places:
            return places[node]
        inputs.append(node)
        operations.append(_Operation("input", node.shape))
        return len(operations) - 1

    for node in ancestors(roots, _Boundary(previous, may_follow)):
        if any(arg in places for arg in node.args):
            args = tuple(map(place_of, node.args))
            places[node] = len(operations)
            operations.append(_Operation(node.op, node.shape, args, node.kind, setting_of(node)))
    results = tuple(map(place_of, roots))
    return Step(tuple(operations), results), inputs
