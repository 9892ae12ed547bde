"""`value[key]` with NumPy's rules, plus labels and indices that are random."""

import math
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError
from credent.graph.axes import PLAIN, Axes, Axis, Levels, broadcast
from credent.graph.clock import data_work
from credent.graph.node import LITERAL, Node, as_node, data, source_of
from credent.graph.structural import checked_index, positions, reshape, take

_EVERYTHING = slice(None)


def _name(value: Node) -> str:
    if value.op == "variable":
        return f"'{value.attr}'"
    return f"'{min(value.attr.inputs)}'" if value.is_data and value.attr.inputs else "a value"


def _spell_out(x: Node, key: Any) -> list[Any]:
    """One entry per axis of `x`, and None for each new axis. An entry is a slice or a node."""
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, slice):
            parts.append(
                slice(*(None if end is None else int(end) for end in (part.start, part.stop, part.step)))
            )
        else:
            parts.append(part if part is None or part is Ellipsis else as_node(part))
    used = sum(part is not None and part is not Ellipsis for part in parts)
    if used > x.ndim:
        raise ShapeError(
            f"{used} indices were given to {_name(x)}, which has shape {x.shape}. Declare it with shape= or over=."
        )
    gap = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    return parts[:gap] + [_EVERYTHING] * (x.ndim - used) + parts[gap + 1 :]


def _by_label(x: Node, levels: Levels, index: Node) -> Node:
    if not index.is_data:
        raise ModelError(
            f"{_name(x)} is indexed by the labels of '{levels.name}', so a random position cannot pick from it. "
            "Declare it with shape= instead."
        )
    with data_work:
        found = levels.find(index.value)
    if (found < 0).any():
        where = tuple(np.argwhere(found < 0)[0]) if found.shape else ()
        place = f" (row {where[0]} of {_name(index)})" if where and index.attr.inputs else ""
        known = ", ".join(map(str, levels.labels[:5])) + (", ..." if len(levels.labels) > 5 else "")
        raise DataError(
            f"{_name(x)} has no label '{index.value[where]}'{place}. It is indexed by the labels of "
            f"'{levels.name}' ({known}), not by position. Pool labels from several columns with cr.levels(...)."
        )
    return data(found, index.axes, source_of([index]))


def _by_position(x: Node, length: int, index: Node) -> Node:
    if index.kind == "label":
        raise DataError(
            f"{_name(index).capitalize()} holds labels, but this axis of {_name(x)} has positions. "
            "Declare the variable with over=, naming that column."
        )
    if index.is_data and index.kind == "bool":
        if index.shape != (length,):
            raise ShapeError(f"A mask of shape {index.shape} cannot pick from an axis of length {length}.")
        return data(np.flatnonzero(index.value), (index.axes[0].by_position(),), source_of([index]))
    if index.is_data and index.attr is LITERAL:
        # Only an index that is written out may count from the end; in data it is a mistake.
        from_the_end = (index.value < 0) & (index.value >= -length)
        index = data(np.where(from_the_end, index.value + length, index.value), index.axes)
    label = "" if _name(index) == "a value" else f" {_name(index)}"
    return checked_index(index, length, f"The index{label} into {_name(x)}")


def _result_axes(parts: list[Any], sliced: list[Axis]) -> Axes:
    """NumPy puts the axes of the index arrays where they stand if they are adjacent, else first."""
    picked = [at for at, part in enumerate(parts) if isinstance(part, Node)]
    _, index_axes = broadcast([(parts[at].shape, parts[at].axes) for at in picked])
    start = picked[0] if picked and picked[-1] - picked[0] == len(picked) - 1 else 0
    return (*sliced[:start], *index_axes, *sliced[start:])


def getitem(x: Node, key: Any) -> Node:
    parts = _spell_out(x, key)
    sliced: list[Axis] = []
    moved: list[Axis] = []
    strides: dict[int, int] = {}
    dimension = 0
    for at, part in enumerate(parts):
        if part is None:
            sliced.append(PLAIN)
            continue
        axis, length = x.axes[dimension], x.shape[dimension]
        dimension += 1
        if isinstance(part, slice):
            is_whole = part.indices(length) == (0, length, 1)
            sliced.append(axis if is_whole else axis.by_position())
            moved += [] if is_whole else [axis]
            continue
        is_mask = part.kind == "bool" and part.axes == (axis,)
        if axis.levels is not None and not is_mask:
            parts[at] = _by_label(x, axis.levels, part)
        else:
            parts[at] = _by_position(x, length, part)
            moved.append(axis)
        strides[at] = math.prod(x.shape[dimension:])

    axes = _result_axes(parts, sliced)
    indices = [parts[at] for at in strides]
    if not indices and not moved:
        return reshape(x, np.broadcast_to(0, x.shape)[tuple(parts)].shape, axes)
    known = tuple(
        (part.value if part.is_data else np.zeros(part.shape, int)) if isinstance(part, Node) else part
        for part in parts
    )
    if x.is_data and all(index.is_data for index in indices):
        with data_work:
            return data(x.value[known], axes, source_of([x, *indices])._replace(categories=x.attr.categories))
    with data_work:
        flat = data(positions(x.shape)[known])
    for at, stride in strides.items():
        if not parts[at].is_data:
            # Lay the random index out as the result is, by indexing a stand-in for its elements.
            flat = flat + stride * take(parts[at], data(_elements_of(x, parts, at, known)))
    return take(x, flat, axes, tuple(moved))


def _elements_of(x: Node, parts: list[Any], at: int, known: tuple) -> np.ndarray:
    """For each element of the result, which element of the index `parts[at]` chose it."""
    dimension = sum(part is not None for part in parts[:at])
    size = parts[at].size
    along = np.arange(size).reshape([size if other == dimension else 1 for other in range(x.ndim)])
    stand_in = np.broadcast_to(along, (*x.shape[:dimension], size, *x.shape[dimension + 1 :]))
    return stand_in[(*known[:at], positions(parts[at].shape), *known[at + 1 :])]
