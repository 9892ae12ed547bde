"""A likelihood's parameters, rewritten so that everything that varies by row is a flat column."""

import numpy as np

from credent.graph.axes import Shape
from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, ancestors, data, make
from credent.graph.structural import matmul, plain, positions, take

_MOST_NODES = 400
_MOST_SUMMED_COLUMNS = 32
# Weights cost a little in each row, so merging must remove at least this share of them.
LEAST_SAVING = 0.25


class Flattener:
    """Gives scalars, or nodes of shape (n,) built elementwise from data, gathers and matrix products."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.count = shape, int(np.prod(shape))
        self._done: dict[tuple[Node, int], tuple[Node, object]] = {}

    def __call__(self, node: Node, places: np.ndarray | None = None) -> Node:
        """With `places`, only the rows at those flat positions."""
        if len(ancestors([node])) > _MOST_NODES:
            raise NoSuchForm
        return self._at(node, self._through_broadcast(node, self.shape, places))

    def _through_broadcast(self, node: Node, shape: Shape, index: np.ndarray | None) -> np.ndarray | None:
        if node.size in (1, int(np.prod(shape))):
            return index
        with data_work:
            spread = np.broadcast_to(positions(node.shape), shape).ravel()
            return spread if index is None else spread[index]

    def _at(self, node: Node, index: np.ndarray | None) -> Node:
        """The elements of a node at flat positions, one a row. None is every position in turn."""
        key = (node, id(index))
        if key not in self._done:
            # The index is kept so that its id stays its own.
            self._done[key] = (self._rebuild(node, index), index)
        return self._done[key][0]

    def _rebuild(self, node: Node, index: np.ndarray | None) -> Node:
        def pick(values: np.ndarray) -> np.ndarray:
            with data_work:
                return values if index is None else values[index]

        if node.size == 1:
            return plain(node, ())
        if node.is_data:
            return data(pick(node.value.ravel()))
        if node.op in ("reshape", "expand") or (node.op == "sum" and node.size == node.args[0].size):
            return self._at(node.args[0], self._through_broadcast(node.args[0], node.shape, index))
        if node.op == "take" and node.args[1].is_data:
            return self._at(node.args[0], pick(node.args[1].value.ravel()))
        if 2 * node.size > self.count:
            if node.op in ELEMENTWISE:
                args = [self._at(arg, self._through_broadcast(arg, node.shape, index)) for arg in node.args]
                return make(node.op, args, max(arg.shape for arg in args), None, node.kind)
            if node.op == "matmul" and node.ndim == 1 and node.args[0].is_data:
                return matmul(
                    data(pick(node.args[0].value.T if node.attr[0] else node.args[0].value)), node.args[1]
                )
            if (
                node.op == "sum"
                and node.attr == (node.ndim,)
                and node.args[0].shape[-1] <= _MOST_SUMMED_COLUMNS
            ):
                width = node.args[0].shape[-1]
                first, *rest = (
                    self._at(node.args[0], pick(np.arange(node.size) * width + at)) for at in range(width)
                )
                return sum(rest, first)
        return take(plain(node), data(pick(np.arange(node.size))))


def row_nodes(roots: list[Node]) -> list[Node]:
    """Of flattened nodes, the parts with one element a row, arguments first.

    What a gather or a product reads from is not one.
    """
    order = ancestors(roots)
    by_row = {root for root in roots if root.shape}
    for node in reversed(order):
        if node in by_row:
            own = node.args[1:] if node.op == "take" else node.args[:1] if node.op == "matmul" else node.args
            by_row.update(arg for arg in own if arg.shape)
    return [node for node in order if node in by_row]


def at_rows(nodes: list[Node], rows: np.ndarray) -> dict[Node, Node]:
    """Each of `row_nodes`, at only these rows."""
    shorter: dict[Node, Node] = {}
    for node in nodes:
        args = [shorter.get(arg, arg) for arg in node.args]
        shorter[node] = (
            data(node.value[rows])
            if node.is_data
            else make(node.op, args, rows.shape, None, node.kind, node.attr)
        )
    return shorter


def _has_few_repeats(column: np.ndarray) -> bool:
    """Whether one column alone shows that merging is hopeless, as a continuous one does."""
    if column.dtype.kind != "f" or len(np.unique(column[:256])) < min(len(column), 256) * (1 - LEAST_SAVING):
        return False
    return np.count_nonzero(np.diff(np.sort(column))) > (1 - LEAST_SAVING) * len(column)


def identical_rows(nodes: list[Node], count: int) -> tuple[np.ndarray, np.ndarray]:
    """`cells_of` the data among `row_nodes`. Raises NoSuchForm if it is plain that few rows repeat."""
    columns = [column for node in nodes if node.is_data for column in node.value.reshape(count, -1).T]
    if any(map(_has_few_repeats, columns)):
        raise NoSuchForm
    return cells_of(columns, count)


def cells_of(keys: list[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct combinations of some columns. Gives each row's number, and a row of each."""
    cell, size = np.zeros(count, np.int64), 1
    for key in keys:
        if key.dtype.kind == "f" or key.min() < 0 or key.max() > 4 * count:
            key = np.unique(key, return_inverse=True)[1]
        cell, size = cell * (int(key.max()) + 1) + key, size * (int(key.max()) + 1)
        if size > 4 * count:
            cell = np.unique(cell, return_inverse=True)[1]
            size = int(cell.max()) + 1
    example = np.full(size, -1)
    example[cell] = np.arange(count)
    return (np.cumsum(example >= 0) - 1)[cell], example[example >= 0]
