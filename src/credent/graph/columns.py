"""Splits tall arrays with a short last axis into one array for each column.

A softmax over three classes then reduces across registers, not across memory, and the whole likelihood
with its gradient is one loop over rows. The same goes for mixtures and for (X * b[group]).sum(-1).
"""

from functools import reduce

import numpy as np

from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import Node, ancestors, data, make, with_args
from credent.graph.structural import expand, matmul, positions, reshape, scatter_parts, take, total

# Each column gets its own code, so there may be only a few.
_MOST_COLUMNS = 12
_FEWEST_ROWS = 32
# A product with more weights than this is better left to BLAS.
_MOST_WEIGHTS = 512


def _is_tall(node: Node) -> bool:
    return (
        node.ndim > 1 and 1 < node.shape[-1] <= _MOST_COLUMNS and node.size >= _FEWEST_ROWS * node.shape[-1]
    )


def _is_pointwise(node: Node) -> bool:
    return node.op in ELEMENTWISE or node.op == "expand"


def _is_data_product(node: Node) -> bool:
    return (
        node.op == "matmul"
        and node.ndim == 2
        and node.args[0].is_data
        and not any(node.attr)
        and node.args[1].size <= _MOST_WEIGHTS
    )


def _column_of(array: np.ndarray, at: int) -> Node:
    with data_work:
        return data(array[..., at].copy())


def _sides(node: Node) -> list[Node] | None:
    """The parts of a join along the last axis, from left to right."""
    if node.op != "scatter":
        return None
    start = 0
    for values, index in scatter_parts(node):
        if not index.is_data or values.shape != index.shape or values.shape[:-1] != node.shape[:-1]:
            return None
        with data_work:
            if not np.array_equal(index.value, positions(node.shape)[..., start : start + values.shape[-1]]):
                return None
        start += values.shape[-1]
    return list(node.args[::2]) if start == node.shape[-1] else None


class _Splitter:
    def __init__(self) -> None:
        self.whole: dict[Node, Node] = {}
        self._columns: dict[Node, list[Node]] = {}
        # Tall arrays that cost less by columns, even if they are only added up.
        self._better_split: set[Node] = set()

    def visit(self, node: Node) -> None:
        result = self._by_columns(node) if node.args and _is_tall(node.args[0]) else None
        self.whole[node] = (
            with_args(node, [self.whole[arg] for arg in node.args]) if result is None else result
        )
        if _is_tall(node) and (
            _is_data_product(node)
            or (
                (_is_pointwise(node) or node.op == "scatter")
                and any(arg in self._better_split or _is_one_column(arg) for arg in node.args)
            )
        ):
            self._better_split.add(node)

    def _by_columns(self, node: Node) -> Node | None:
        x = node.args[0]
        if node.op in ("sum", "max") and node.attr == (x.ndim - 1,):
            return reduce(np.add if node.op == "sum" else np.maximum, self._split(x))
        if node.op == "sum" and not node.shape and x in self._better_split:
            return total(reduce(np.add, self._split(x)))
        if node.op == "take" and x in self._better_split and node.args[1].is_data:
            return self._one_from_each_row(x, node.args[1].value)
        return None

    def _one_from_each_row(self, x: Node, index: np.ndarray) -> Node | None:
        if index.size * x.shape[-1] != x.size:
            return None
        with data_work:
            row, column = np.divmod(index.reshape(x.shape[:-1]), x.shape[-1])
            if not np.array_equal(row, positions(row.shape)):
                return None
            is_chosen = [data(column == at) for at in range(1, x.shape[-1])]
        picked, *others = self._split(x)
        for condition, other in zip(is_chosen, others, strict=True):
            picked = np.where(condition, other, picked)
        return reshape(picked, index.shape)

    def _split(self, root: Node) -> list[Node]:
        """A node's columns, each of its shape without the last axis."""
        stack = [root]
        while stack:
            node = stack.pop()
            if node in self._columns:
                continue
            parts = list(node.args) if node.shape and _is_pointwise(node) else _sides(node)
            missing = [part for part in parts or () if part not in self._columns]
            if missing:
                stack += [node, *missing]
            elif parts and node.op == "scatter":
                self._columns[node] = [column for part in parts for column in self._columns[part]]
            else:
                count = node.shape[-1] if node.shape else 1
                self._columns[node] = [self._column(node, at) for at in range(count)]
        return self._columns[root]

    def _column(self, node: Node, at: int) -> Node:
        whole, shape = self.whole[node], node.shape[:-1]
        if not node.shape:
            return whole
        if _is_pointwise(node):
            args = [columns[at % len(columns)] for columns in map(self._columns.__getitem__, node.args)]
            return (
                expand(args[0], shape)
                if node.op == "expand"
                else make(node.op, args, shape, None, node.kind, node.attr)
            )
        if node.shape[-1] == 1:
            return reshape(whole, shape)
        if whole.is_data:
            return _column_of(whole.value, at)
        if _is_data_product(whole):
            matrix, weights = whole.args
            return matmul(matrix, take(weights, _column_of(positions(weights.shape), at)))
        return take(whole, _column_of(positions(node.shape), at))


def _is_one_column(node: Node) -> bool:
    return not node.is_data and node.size > 1 and node.shape[-1] == 1


def split_columns(root: Node) -> Node:
    """An equal graph, or the same one if nothing in it gains from being split."""
    order = ancestors([root])
    if not any(map(_is_tall, order)):
        return root
    splitter = _Splitter()
    for node in order:
        splitter.visit(node)
    return splitter.whole[root]
