"""Work along the last axis of a graph value, by position, whatever labels that axis has.

These call the primitives directly. NumPy's spellings would mark a sum over an input as a summary,
which keeps its training value when the model meets new data.
"""

from typing import Any

import numpy as np

from credent.graph.axes import Axes, Shape
from credent.graph.node import Node, data, source_of
from credent.graph.shaping import along
from credent.graph.structural import positions, reduce, take


def sum_last(x: Node) -> Node:
    return reduce("sum", x, [x.ndim - 1])


def max_last(x: Node) -> Node:
    return reduce("max", x, [x.ndim - 1])


def true_throughout(x: Node, rank: int = 0) -> Node:
    """The outcome of a test that data have passed, for each block of their last `rank` axes."""
    kept = x.ndim - rank
    return data(np.ones(x.shape[:kept], bool), x.axes[:kept], source_of([x]))


def all_last(condition: Node) -> Node:
    if condition.is_data and condition.value.all():
        return true_throughout(condition, 1)
    return sum_last(np.logical_not(condition)) == 0


def last_of(x: Node) -> tuple[Shape, Axes]:
    return x.shape[-1:], x.axes[-1:]


def part_last(x: Node, part: Any) -> Node:
    """x[..., part], for a position or a slice."""
    return along(x, x.ndim - 1, part)


def pick_last(table: Node, index: Node) -> Node:
    """One entry from each row of a table. An index out of range picks the first, so it is always safe."""
    length = table.shape[-1]
    flat = np.trunc(np.where((index >= 0) & (index < length), index, 0))
    if table.ndim > 1:
        flat = flat + data(positions(table.shape[:-1]) * length, table.axes[:-1])
    return take(table, flat, flat.axes)


def rows_picked(node: Node) -> np.ndarray | None:
    """If `pick_last` made this node from a random index, the row of the table that each element is from."""
    table, flat = node.args
    if flat.op != "add" or flat.args[0].op != "trunc" or not flat.args[1].is_data or table.ndim < 2:
        return None
    safe, (rows, within) = flat.args[0].args[0], np.divmod(flat.args[1].value, table.shape[-1])
    if safe.op != "where" or safe.args[0].op != "logical_and" or not safe.args[2].equals(0) or within.any():
        return None
    low, high = safe.args[0].args
    is_above = low.op == "less_equal" and low.args[0].equals(0) and low.args[1] is safe.args[1]
    is_below = high.op == "less" and high.args[0] is safe.args[1] and high.args[1].equals(table.shape[-1])
    return np.broadcast_to(rows, node.shape) if is_above and is_below else None


def leading(values: np.ndarray, rank: int) -> Node:
    """Numbers laid along a new first axis, in front of `rank` others."""
    return data(values.reshape(-1, *[1] * rank))
