"""Work along the last axis of a graph value, by position, whatever labels that axis has.

These call the primitives directly. NumPy's spellings would mark a sum over an input as a summary,
which keeps its training value when the model meets new data.
"""

from typing import Any

import numpy as np

from credent.graph.array_functions import along
from credent.graph.axes import Axes, Shape
from credent.graph.node import Node, data
from credent.graph.structural import positions, reduce, take


def sum_last(x: Node) -> Node:
    return reduce("sum", x, [x.ndim - 1])


def max_last(x: Node) -> Node:
    return reduce("max", x, [x.ndim - 1])


def all_last(condition: Node) -> Node:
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


def leading(values: np.ndarray, rank: int) -> Node:
    """Numbers laid along a new first axis, in front of `rank` others."""
    return data(values.reshape(-1, *[1] * rank))
