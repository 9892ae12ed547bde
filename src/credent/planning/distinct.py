"""Finds the elements of an array that are the same function of the unknowns, to compute each once."""

import numpy as np

from credent.graph.clock import data_work
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data
from credent.graph.structural import plain, positions, scatter_parts
from credent.planning.rows import Flattener, at_rows, identical_rows, row_nodes

_MOST_PRODUCTS = 8


def _are_all_different(places: Node, count: int) -> bool:
    return places.is_data and np.count_nonzero(np.bincount(places.value.ravel())) == count


class _ToTheLeaves(Flattener):
    """Also goes through small arrays, joined ones and short products."""

    def __init__(self, node: Node) -> None:
        super().__init__(node.shape)
        self.count = 0

    def _product(self, node: Node, index: np.ndarray | None) -> Node:
        a, b = node.args
        rows, columns = np.divmod(np.arange(node.size) if index is None else index, node.shape[1])
        left, right = (
            positions(x.shape).T if flip else positions(x.shape)
            for x, flip in zip(node.args, node.attr, strict=True)
        )
        first, *rest = (
            self._at(a, left[rows, k]) * self._at(b, right[k, columns]) for k in range(len(right))
        )
        return sum(rest, first)

    def _rebuild(self, node: Node, index: np.ndarray | None) -> Node:
        if node.size == 1:
            return super()._rebuild(node, index)
        if node.op == "matmul" and node.ndim == 2 and 0 < node.args[0].size <= _MOST_PRODUCTS * len(node):
            return self._product(node, index)
        parts = scatter_parts(node) if node.op == "scatter" else []
        if not parts or not all(_are_all_different(at, x.size) for x, at in parts):
            return super()._rebuild(node, index)
        total = data(0.0)
        for values, at in parts:
            source = np.full(node.size, -1)
            source[at.value.ravel()] = np.arange(values.size)
            source = source if index is None else source[index]
            total = total + np.where(source >= 0, self._at(values, source.clip(0)), 0.0)
        return total


def distinct_elements(node: Node) -> tuple[Node, np.ndarray]:
    """A flat array, and for each element of the node, its position there."""
    try:
        flat = _ToTheLeaves(node)(node)
        if not flat.shape:
            return plain(flat, (1,)), np.zeros(node.shape, int)
        nodes = row_nodes([flat])
        with data_work:
            cell, example = identical_rows(nodes, node.size)
    except NoSuchForm:
        return plain(node, (node.size,)), positions(node.shape)
    return at_rows(nodes, example)[flat], cell.reshape(node.shape)
