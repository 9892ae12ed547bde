"""Evaluates a graph at many values of some of its nodes at once, by giving it a leading axis."""

from collections.abc import Mapping, Sequence

import numpy as np

from credent.graph import structural
from credent.graph.axes import Shape
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.lu import LU_OPS
from credent.graph.node import Node, ancestors, data, make
from credent.graph.structural import expand, plain, scatter, take


class _Batcher:
    def __init__(self, replacements: Mapping[Node, Node]) -> None:
        self.done = {node: plain(value) for node, value in replacements.items()}
        self.count = len(next(iter(self.done.values())))

    def full(self, node: Node) -> Node:
        """The batched form of any node, repeated if it does not vary."""
        return self.done[node] if node in self.done else expand(plain(node), (self.count, *node.shape))

    def aligned(self, node: Node, rank: int) -> Node:
        if node not in self.done:
            return node
        return plain(self.done[node], (self.count,) + (1,) * (rank - node.ndim) + node.shape)

    def shifted(self, index: Node, size: int) -> Node:
        """Flat positions in a batched array, from positions in one of its members."""
        starts = size * np.arange(self.count).reshape((-1,) + (1,) * index.ndim)
        return (self.done[index] if index in self.done else plain(index)) + data(starts)

    def rebuild(self, node: Node) -> Node:
        op, args = node.op, node.args
        shape: Shape = (self.count, *node.shape)
        if op in ELEMENTWISE or op in ("expand", "checked_index"):
            return make(op, [self.aligned(arg, node.ndim) for arg in args], shape, None, node.kind, node.attr)
        if op == "reshape":
            return plain(self.done[args[0]], shape)
        if op == "take":
            x, index = args
            return (
                take(self.done[x], self.shifted(index, x.size))
                if x in self.done
                else take(x, self.done[index])
            )
        if op == "scatter":
            parts = structural.scatter_parts(node)
            return scatter(
                [(self.full(values), self.shifted(index, node.size)) for values, index in parts], shape
            )
        if op in ("sum", "max"):
            return structural.reduce(op, self.done[args[0]], [axis + 1 for axis in node.attr])
        if op == "cumsum":
            return structural.cumsum(self.done[args[0]], node.attr[0] + 1, node.attr[1])
        if op == "matmul":
            return self.product(node)
        if op in ("cholesky", "solve_lower", *LU_OPS):
            return make(op, [self.full(arg) for arg in args], shape, None, node.kind, node.attr)
        members = [
            [self.done[arg][at] if arg in self.done else arg for arg in args] for at in range(self.count)
        ]
        return np.stack([make(op, member, node.shape, None, node.kind, node.attr) for member in members])

    def product(self, node: Node) -> Node:
        (a, b), (flip_a, flip_b) = node.args, node.attr
        if a not in self.done and b.ndim == 1:
            return plain(structural.matmul(self.done[b], a, False, not flip_a))
        left, right = (self.done[arg] if arg in self.done else plain(arg) for arg in (a, b))
        left = np.swapaxes(left, -1, -2) if flip_a else left
        right = right[..., None] if b.ndim == 1 else np.swapaxes(right, -1, -2) if flip_b else right
        return plain(left @ right, (self.count, *node.shape))


def batched(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Each root with a leading axis. Each replacement is its node's values along that axis."""
    batcher = _Batcher(replacements)
    for node in ancestors(roots, replacements):
        if any(arg in batcher.done for arg in node.args):
            batcher.done[node] = batcher.rebuild(node)
    return [batcher.full(root) for root in roots]
