"""Arithmetic on one clique, in a buffer that all the cliques share."""

from typing import NamedTuple

import numpy as np

from credent.contraction.buckets import END, Tree, of_bucket, of_input
from credent.contraction.packing import Packed, entry_of

_COPY, _MULTIPLY, _ADD, SUM_INTO = range(4)
SHORTEST_BLOCK = 16
_SCATTERED = -1


class Work(NamedTuple):
    messages: np.ndarray
    clique: np.ndarray
    # A clique summed onto one message's axes.
    reduced: np.ndarray
    # For each bucket, what its message was divided by, and the message's span.
    scales: np.ndarray
    spans: np.ndarray
    # By variable, the strides of the table in hand. They are zero between uses.
    strides: np.ndarray
    index: np.ndarray
    totals: np.ndarray


def entries_of(packed: Packed, axes: np.ndarray) -> int:
    entries = 1
    for variable in axes:
        entries *= packed.sizes[variable]
    return entries


def _offsets(packed: Packed, axes: np.ndarray, strides: np.ndarray, out: np.ndarray) -> int:
    """List a table's offset at each joint state of these axes, and give their number."""
    count, out[0] = 1, 0
    for at in range(len(axes) - 1, -1, -1):
        for state in range(1, packed.sizes[axes[at]]):
            step, part = np.uint64(state * strides[axes[at]]), out[state * count :]
            for entry in range(count):
                part[entry] = out[entry] + step
        count *= packed.sizes[axes[at]]
    return count


def _block(packed: Packed, axes: np.ndarray, strides: np.ndarray) -> tuple[int, int, int]:
    """Split a clique into blocks: one's first axis, its entries, and the table's step along it."""
    split, width, step = len(axes), 1, min(strides[axes[-1]], 1) if len(axes) else 0
    while split > 0 and strides[axes[split - 1]] == step * width:
        split -= 1
        width *= packed.sizes[axes[split]]
    if split == 0 or width >= SHORTEST_BLOCK:
        return split, width, step
    while split > 0 and width < 8 * SHORTEST_BLOCK:
        split -= 1
        width *= packed.sizes[axes[split]]
    return split, width, _SCATTERED


def combine(
    packed: Packed, work: Work, axes: np.ndarray, scope: np.ndarray, table: np.ndarray, action: int
) -> None:
    """One pass over the clique, with a table broadcast against it.

    Along a block the table is constant, or in a row, or at offsets that are listed once for all the blocks.
    So the inner loop is long however few states the variables have.
    """
    stride = 1
    for at in range(len(scope) - 1, -1, -1):
        work.strides[scope[at]] = stride
        stride *= packed.sizes[scope[at]]
    split, width, step = _block(packed, axes, work.strides)
    blocks = _offsets(packed, axes[:split], work.strides, work.index)
    inner = work.index[blocks : blocks + width]
    if step == _SCATTERED:
        _offsets(packed, axes[split:], work.strides, inner)
    for variable in scope:
        work.strides[variable] = 0
    for block in range(blocks):
        part, other = work.clique[block * width : (block + 1) * width], table[work.index[block] :]
        if action == SUM_INTO:
            _sum_block(part, other, step, inner)
        elif action == _ADD:
            for at in range(width):
                part[at] += other[inner[at]] if step == _SCATTERED else other[at * step]
        else:
            _multiply_block(part, other, step, inner, action == _COPY)


def _multiply_block(
    part: np.ndarray, table: np.ndarray, step: int, inner: np.ndarray, is_first: bool
) -> None:
    if step == 0:
        value = table[0]
        for at in range(len(part)):
            part[at] = value if is_first else part[at] * value
    elif step == 1:
        for at in range(len(part)):
            part[at] = table[at] if is_first else part[at] * table[at]
    else:
        for at in range(len(part)):
            part[at] = table[inner[at]] if is_first else part[at] * table[inner[at]]


def _sum_block(part: np.ndarray, table: np.ndarray, step: int, inner: np.ndarray) -> None:
    if step == 0:
        table[0] += total_of(part)
    elif step == 1:
        for at in range(len(part)):
            table[at] += part[at]
    else:
        for at in range(len(part)):
            table[inner[at]] += part[at]


def total_of(values: np.ndarray) -> float:
    total = 0.0
    for at in range(len(values)):
        total += values[at]
    return total


def fill(array: np.ndarray, value: float) -> None:
    for at in range(len(array)):
        array[at] = value


def build_clique(
    packed: Packed, tree: Tree, work: Work, codes: np.ndarray, bucket: int, in_logs: bool
) -> float:
    """Multiply a bucket's inputs, but for those that are single numbers. Gives the product's span."""
    axes, tables = tree.axes[of_bucket(tree, bucket)], tree.tables
    span, action, item = 0.0, _COPY, tree.first[bucket]
    while item != END:
        scope = tree.axes[of_input(tree, item)]
        if not is_number(scope, codes):
            if item < tables:
                table = (packed.logs if in_logs else packed.values)[entry_of(packed, item, codes) :]
                span += packed.spans[item]
            else:
                table = work.messages[tree.places[item - tables] :]
                span += work.spans[item - tables]
            combine(packed, work, axes, scope, table, action)
            action = _ADD if in_logs else _MULTIPLY
        item = tree.following[item]
    if action == _COPY:
        fill(work.clique[: entries_of(packed, axes)], 0.0 if in_logs else 1.0)
    return span


def is_number(scope: np.ndarray, codes: np.ndarray) -> bool:
    unknown = 0
    for variable in scope:
        unknown += codes[variable] < 0
    return unknown == 0
