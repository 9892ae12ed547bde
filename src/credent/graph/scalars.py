"""Writes small arrays out element by element, so that their code needs no loops and no memory.

A loop over a few elements spends most of its time starting, and waiting for the stores before it.
"""

from functools import reduce

import numpy as np

from credent.graph.axes import Shape
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import Node, ancestors, data, make
from credent.graph.structural import kept_shape, plain, positions, scatter_parts, take

# Beyond these, vector loops are as quick and compile sooner.
_LARGEST_ARRAY = 160
_MOST_ELEMENTS = 1500
_CHEAP = frozenset(["add", "multiply", "divide", "where", "less", "less_equal", "equal", "not_equal"])
# Vector code computes this many exponentials, say, in the time of one or two.
_MOST_COSTLY = 4


def _sources(small: Shape, large: Shape) -> list[int]:
    return np.broadcast_to(positions(small), large).ravel().tolist()


def _added_up(size: int, parts: list[tuple[int, Node]]) -> list[Node]:
    groups: list[list[Node]] = [[data(0.0)] for _ in range(size)]
    for target, element in parts:
        groups[target].append(element * 1.0)
    return [reduce(np.add, group) for group in groups]


def _written_out(node: Node, found: dict[Node, list[Node]]) -> list[Node] | None:
    op, args = node.op, node.args
    if not args or node.size > _LARGEST_ARRAY or any(arg not in found for arg in args):
        return None
    if op in ELEMENTWISE and (op in _CHEAP or node.size <= _MOST_COSTLY):
        columns = [[found[arg][at] for at in _sources(arg.shape, node.shape)] for arg in args]
        return [make(op, row, (), None, node.kind, node.attr) for row in zip(*columns, strict=True)]
    if op == "reshape":
        return found[args[0]]
    if op == "expand":
        return [found[args[0]][at] for at in _sources(args[0].shape, node.shape)]
    if op == "take" and args[1].is_data:
        return [found[args[0]][at] for at in args[1].value.ravel()]
    if op == "sum":
        targets = _sources(kept_shape(node), args[0].shape)
        return _added_up(node.size, list(zip(targets, found[args[0]], strict=True)))
    if op == "scatter" and all(index.is_data for index in args[1::2]):
        parts = [zip(index.value.ravel(), found[part], strict=True) for part, index in scatter_parts(node)]
        return _added_up(node.size, [pair for part in parts for pair in part])
    return None


def in_pieces(root: Node) -> list[Node]:
    """Values whose elements, end to end, are those of a simplified graph: scalars if it is small."""
    order = ancestors([root])
    if root.size > _LARGEST_ARRAY or sum(node.size for node in order if node.args) > _MOST_ELEMENTS:
        return [root]
    found: dict[Node, list[Node]] = {}
    for node in order:
        if (elements := _written_out(node, found)) is not None:
            found[node] = elements
        elif node.size == 1:
            found[node] = [plain(node, ())]
        elif node.size <= _LARGEST_ARRAY:
            found[node] = [take(node, data(at)) for at in range(node.size)]
    return found[root]
