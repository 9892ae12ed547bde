"""Flattens a likelihood whose points each have a short axis of their own, such as categories or components.

A sampler is better served by the arrays as they are. LOO takes every draw at once, so it would have to hold
draws by points by categories, unless each category becomes a column that is computed along with its point.
"""

from functools import reduce

import numpy as np

from credent.graph.axes import Shape
from credent.graph.node import Node, data
from credent.graph.structural import matmul, plain, positions, scatter_parts, take
from credent.planning.rows import Flattener

_LONGEST_AXIS = 64


class WrittenOut(Flattener):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._indices: dict[bytes, np.ndarray] = {}

    def _at(self, node: Node, index: np.ndarray | None) -> Node:
        """Equal indices become one object, so a softmax's total is written out once for all categories."""
        index = np.arange(node.size) if index is None else index.astype(np.int64, copy=False)
        return super()._at(node, self._indices.setdefault(index.tobytes(), index))

    def _rebuild(self, node: Node, index: np.ndarray | None) -> Node:
        if index is not None and not node.is_data and 2 * node.size > max(self.count, 2):
            rule = {
                "sum": self._reduced,
                "max": self._reduced,
                "matmul": self._product,
                "scatter": self._joined,
            }
            if node.op in rule and (found := rule[node.op](node, index)) is not None:
                return found
        return super()._rebuild(node, index)

    def _reduced(self, node: Node, index: np.ndarray) -> Node | None:
        (whole,), over = node.args, node.attr
        if whole.size > _LONGEST_AXIS * node.size:
            return None
        columns = np.moveaxis(positions(whole.shape), over, range(len(over))).reshape(-1, node.size)
        parts = [self._at(whole, column[index]) for column in columns]
        return reduce(np.add if node.op == "sum" else np.maximum, parts)

    def _product(self, node: Node, index: np.ndarray) -> Node | None:
        """Rows of data times a matrix of coefficients."""
        (table, coefficients), (is_table_flipped, is_flipped) = node.args, node.attr
        if node.ndim != 2 or not table.is_data or node.shape[1] > _LONGEST_AXIS:
            return None
        rows, columns = np.divmod(index, node.shape[1])
        predictors = data((table.value.T if is_table_flipped else table.value)[rows])
        by_column = positions(coefficients.shape) if is_flipped else positions(coefficients.shape).T
        products = {
            column: matmul(predictors, take(plain(coefficients), data(by_column[column])))
            for column in np.unique(columns).tolist()
        }
        return _chosen([(columns == column, product) for column, product in products.items()])

    def _joined(self, node: Node, index: np.ndarray) -> Node | None:
        """A concatenation, in which each element comes from one part."""
        parts = scatter_parts(node)
        if len(parts) > _LONGEST_AXIS or not all(at.is_data and at.shape == x.shape for x, at in parts):
            return None
        targets = np.concatenate([at.value.ravel() for _, at in parts])
        if (np.bincount(targets, minlength=node.size) != 1).any():
            return None
        source, choices = np.argsort(targets)[index], []
        for values, _ in parts:
            if (is_own := (source >= 0) & (source < values.size)).any():
                choices.append((is_own, self._at(values, np.where(is_own, source, 0))))
            source = source - values.size
        return _chosen(choices)


def _chosen(choices: list[tuple[np.ndarray, Node]]) -> Node:
    """For each row, the value whose mask holds there."""
    return reduce(lambda rest, choice: np.where(choice[0], choice[1], rest), choices[1:], choices[0][1])
