"""`value[key]` with NumPy's rules, plus labels and indices that are random."""

import math
import operator
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError
from credent.graph.axes import PLAIN, Axis, Levels, Shape, broadcast
from credent.graph.clock import data_work
from credent.graph.node import LITERAL, Node, as_node, data, source_of
from credent.graph.structural import checked_index, expand, reshape, take
from credent.phrases import first_few

_EVERYTHING = slice(None)


def _name(value: Node) -> str:
    if value.op == "variable":
        return f"'{value.attr}'"
    return f"'{min(value.attr.inputs)}'" if value.is_data and value.attr.inputs else "a value"


def _slice(x: Node, part: slice) -> slice:
    ends = (part.start, part.stop, part.step)
    if any(end is not None and not hasattr(end, "__index__") for end in ends) or (
        part.step is not None and int(part.step) == 0
    ):
        raise ModelError(
            f"{_name(x)} cannot be sliced by {part}. A slice takes whole positions, and a step other than 0; "
            "pick labels with a list."
        )
    return slice(*(None if end is None else operator.index(end) for end in ends))


def _spell_out(x: Node, key: Any) -> list[Any]:
    """A slice or a node for each axis of `x`, and None for each new axis.

    An ellipsis stays, after the slices that it stands for, as even an empty one separates index arrays.
    """
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is Ellipsis:
            parts.append(part)
        else:
            parts.append(_slice(x, part) if isinstance(part, slice) else as_node(part))
    gaps = [at for at, part in enumerate(parts) if part is Ellipsis]
    used = sum(_axes_taken(part) for part in parts)
    if used > x.ndim or len(gaps) > 1:
        raise ShapeError(
            f"Too many indices were given to {_name(x)}, which has shape {x.shape}. Give one an axis, or "
            "declare more axes with shape= or over=."
        )
    gap = gaps[0] if gaps else len(parts)
    return parts[:gap] + [_EVERYTHING] * (x.ndim - used) + parts[gap:]


def _axes_taken(part: Any) -> int:
    if isinstance(part, Node) and part.kind == "bool":
        return max(1, part.ndim)
    return int(part is not None and part is not Ellipsis)


def _by_mask(x: Node, lengths: Shape, mask: Node) -> list[Node]:
    """The positions that a mask picks, along each axis that it covers."""
    if not mask.is_data:
        raise ModelError(
            f"A mask that depends on random variables would give {_name(x)} a random length. Write "
            "np.where(mask, value, 0), or value[mask.astype(int)] to choose between entries 0 and 1."
        )
    if mask.shape != lengths:
        raise ShapeError(
            f"A mask of shape {mask.shape} cannot pick from {_name(x)}, which has shape {x.shape}. "
            "To choose between entries 0 and 1 in each row, write value[mask.astype(int)]."
        )
    axes = (mask.axes[0].by_position(),)
    return [data(places, axes, source_of([mask])) for places in np.nonzero(mask.value)]


def _by_label(x: Node, levels: Levels, index: Node) -> Node:
    if not index.is_data:
        raise ModelError(
            f"{_name(x)} is indexed by the labels of '{levels.name}', so a random position cannot pick from "
            "it. Declare it with shape= instead."
        )
    with data_work:
        found = levels.find(index.value)
    if (found < 0).any():
        where = tuple(np.argwhere(found < 0)[0]) if found.shape else ()
        place = f" (row {where[0]} of {_name(index)})" if where and index.attr.inputs else ""
        known = first_few(levels.labels, 5)
        raise DataError(
            f"{_name(x)} has no label '{index.value[where]}'{place}. It is indexed by the labels of "
            f"'{levels.name}' ({known}), not by position. Pool labels from several columns with "
            "cr.levels(...)."
        )
    return data(found, index.axes, source_of([index]))


def _by_position(x: Node, length: int, index: Node) -> Node:
    if index.kind == "label":
        raise DataError(
            f"{_name(index).capitalize()} holds labels, but this axis of {_name(x)} has positions. "
            "Declare the variable with over=, naming that column."
        )
    if index.is_data and index.attr is LITERAL:
        # Only an index that is written out may count from the end; in data it is a mistake.
        from_the_end = (index.value < 0) & (index.value >= -length)
        index = data(np.where(from_the_end, index.value + length, index.value), index.axes)
    label = "" if _name(index) == "a value" else f" {_name(index)}"
    return checked_index(index, length, f"The index{label} into {_name(x)}")


def _indices_for(x: Node, dimension: int, index: Node) -> list[Node]:
    """The positions that one entry of a key picks, along each axis that it takes."""
    axis = x.axes[dimension]
    if axis.levels is not None and not (index.kind == "bool" and _is_mask_for(axis.levels, index)):
        return [_by_label(x, axis.levels, index)]
    if index.kind == "bool" and index.shape:
        return _by_mask(x, x.shape[dimension : dimension + index.ndim], index)
    return [_by_position(x, x.shape[dimension], index)]


def _is_mask_for(levels: Levels, index: Node) -> bool:
    """Truth values are labels on an axis that is labelled by them, unless they lie along that very axis."""
    return bool(index.shape) and (levels.labels.dtype.kind != "b" or index.axes[0].levels is levels)


def getitem(x: Node, key: Any) -> Node:
    parts = _spell_out(x, key)
    # For each axis of the result that a slice or None makes: the flat positions along it, and its meaning.
    offsets: list[range] = []
    sliced: list[Axis] = []
    # For each axis of x that is picked from: the positions, and the distance between neighbours.
    picks: list[tuple[Node, int]] = []
    moved: list[Axis] = []
    resolved: list[Any] = []
    start = dimension = 0
    for part in parts:
        if isinstance(part, Node):
            start = start if picks else len(sliced)
            for index in _indices_for(x, dimension, part):
                axis, dimension = x.axes[dimension], dimension + 1
                picks.append((index, math.prod(x.shape[dimension:])))
                is_by_label = (
                    axis.levels is not None and index.shape == part.shape and index.axes == part.axes
                )
                moved += [] if is_by_label else [axis]
                resolved.append(index.value)
            continue
        resolved.append(part)
        if part is None:
            offsets.append(range(1))
            sliced.append(PLAIN)
        elif part is not Ellipsis:
            axis, length = x.axes[dimension], x.shape[dimension]
            dimension += 1
            stride = max(1, math.prod(x.shape[dimension:]))
            offsets.append(range(0, length * stride, stride)[part])
            is_whole = part.indices(length) == (0, length, 1)
            sliced.append(axis if is_whole else axis.by_position())
            moved += [] if is_whole else [axis]

    # NumPy puts the axes of the index arrays where they stand if they are adjacent, else first.
    picked = [at for at, part in enumerate(parts) if isinstance(part, Node)]
    start = start if picked and picked[-1] - picked[0] == len(picked) - 1 else 0
    index_shape, index_axes = broadcast([(index.shape, index.axes) for index, _ in picks])
    lengths = [len(along) for along in offsets]
    shape = (*lengths[:start], *index_shape, *lengths[start:])
    axes = (*sliced[:start], *index_axes, *sliced[start:])
    if not picks and not moved:
        return reshape(x, shape, axes)
    if x.is_data and all(index.is_data for index, _ in picks):
        source = source_of([x, *(index for index, _ in picks)])._replace(categories=x.attr.categories)
        with data_work:
            return data(np.asarray(x.value[tuple(resolved)], x.dtype), axes, source)
    return take(x, _flat_positions(shape, offsets, picks, start), axes, tuple(moved))


def _flat_positions(shape: Shape, offsets: list[range], picks: list[tuple[Node, int]], start: int) -> Node:
    """Where each element of the result comes from. The work grows with the result, not with its source."""
    after_indices = (1,) * (len(offsets) - start)
    with data_work:
        known = np.zeros(shape, np.int64)
        for at, along in enumerate(offsets):
            later = len(shape) - 1 - at if at < start else len(offsets) - 1 - at
            known += np.arange(along.start, along.stop, along.step).reshape((len(along),) + (1,) * later)
        for index, stride in picks:
            if index.is_data:
                known += stride * index.value.reshape(index.shape + after_indices)
    flat = data(known)
    for index, stride in picks:
        if not index.is_data:
            placed = index.shape + after_indices
            flat = flat + stride * expand(reshape(index, placed, (PLAIN,) * len(placed)), shape)
    return flat
