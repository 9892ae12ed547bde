"""Splits tall arrays with a short last axis into one array for each column.

A softmax over three classes then reduces across registers, not across memory, and the whole likelihood
with its gradient is one loop over rows. The same goes for mixtures, for (X * b[group]).sum(-1)
and for a narrow layer of a neural network.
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
# Where the tall factor is computed, each weight gets its own code and its own sum in the gradient.
_MOST_WRITTEN_OUT_WEIGHTS = 16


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


def _columns_picked(x: Node, index: Node) -> np.ndarray | None:
    """If a known index takes equally many entries from each row of x in turn, their columns, by row."""
    rows = x.shape[:-1]
    if not index.is_data or not index.size or index.size * x.shape[-1] % x.size:
        return None
    with data_work:
        row, column = np.divmod(index.value.reshape(*rows, -1), x.shape[-1])
        return column if (row == positions(rows)[..., None]).all() else None


def _adds_up_rows(node: Node) -> bool:
    """Whether a node is the sum over its first argument's last axis, however that is written."""
    x = node.args[0]
    if node.op != "scatter":
        return node.op == "sum" and node.attr == (x.ndim - 1,)
    if len(node.args) > 2 or node.shape != x.shape[:-1]:
        return False
    index = node.args[1]
    with data_work:
        return index.is_data and index.shape == x.shape and (index.value == positions((*node.shape, 1))).all()


class _Splitter:
    def __init__(self) -> None:
        self.whole: dict[Node, Node] = {}
        self._columns: dict[Node, list[Node]] = {}
        # Tall arrays that cost less by columns, even if they are only added up.
        self._better_split: set[Node] = set()
        # With those, what is built on a column of data. It gains only if it would otherwise be stored.
        self._easily_split: set[Node] = set()

    def visit(self, node: Node) -> None:
        result = self._by_columns(node) if node.args and _is_tall(node.args[0]) else None
        self.whole[node] = (
            with_args(node, [self.whole[arg] for arg in node.args]) if result is None else result
        )
        if not _is_tall(node):
            return
        args = node.args if _is_pointwise(node) or node.op == "scatter" else ()
        if (
            node in self._columns
            or _is_data_product(node)
            or any(arg in self._better_split or (_is_one_column(arg) and not arg.is_data) for arg in args)
        ):
            self._better_split.add(node)
        if node in self._better_split or any(
            arg in self._easily_split or _is_one_column(arg) for arg in args
        ):
            self._easily_split.add(node)

    def _by_columns(self, node: Node) -> Node | None:
        """The node from its first argument's columns. Of a tall one, only its own columns are noted."""
        x = node.args[0]
        if _adds_up_rows(node):
            return reduce(np.add, self._split(x))
        if node.op == "max" and node.attr == (x.ndim - 1,):
            return reduce(np.maximum, self._split(x))
        if node.op == "sum" and not node.shape and x in self._better_split:
            return total(reduce(np.add, self._split(x)))
        columns = self._mixtures_of_columns(node) if x in self._easily_split else []
        if len(columns) == 1:
            return reshape(columns[0], node.shape)
        if columns:
            self._columns[node] = columns
        return None

    def _mixtures_of_columns(self, node: Node) -> list[Node]:
        """The columns of a gather within rows, or of a product with a small matrix. Otherwise none."""
        x, count = node.args[0], node.size * node.args[0].shape[-1] // node.args[0].size
        if count != 1 and not (_is_tall(node) and node.shape[:-1] == x.shape[:-1]):
            return []
        if node.op == "take" and (picked := _columns_picked(x, node.args[1])) is not None:
            return [self._one_from_each_row(x, picked[..., at]) for at in range(count)]
        if node.op == "matmul" and not any(node.attr) and node.args[1].size <= _MOST_WRITTEN_OUT_WEIGHTS:
            weights, parts = self.whole[node.args[1]], self._split(x)
            return [
                reduce(np.add, (part * take(weights, data(k * count + at)) for k, part in enumerate(parts)))
                for at in range(count)
            ]
        return []

    def _one_from_each_row(self, x: Node, column: np.ndarray) -> Node:
        with data_work:
            first, *others = np.flatnonzero(np.bincount(column.ravel()))
            is_chosen = {at: data(column == at) for at in others}
        columns = self._split(x)
        picked = columns[first]
        for at, condition in is_chosen.items():
            picked = np.where(condition, columns[at], picked)
        return picked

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
    return node.size > 1 and node.shape[-1] == 1


def split_columns(root: Node) -> Node:
    """An equal graph, or the same one if nothing in it gains from being split."""
    order = ancestors([root])
    if not any(map(_is_tall, order)):
        return root
    splitter = _Splitter()
    for node in order:
        splitter.visit(node)
    return splitter.whole[root]
