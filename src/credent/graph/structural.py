"""Primitives that move or combine elements: a constructor, a NumPy value and a derivative each.

Every kind of indexing, slicing and transposing is `take`, and every kind of stacking is `scatter`.
Each is the other's derivative.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from credent.errors import DataError
from credent.graph.axes import PLAIN, Axes, Shape
from credent.graph.clock import data_work
from credent.graph.elementwise import align
from credent.graph.node import PRIMITIVES, Node, Primitive, data, make

# NumPy is slow to reduce a last axis shorter than this, and adds it in order, so slices give the same bits.
_SHORT_AXIS = 8


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def positions(shape: Shape) -> np.ndarray:
    """The flat position of each element of an array of this shape."""
    with data_work:
        return np.arange(math.prod(shape)).reshape(shape)


def take(x: Node, index: Node, axes: Axes | None = None, moved: Axes = ()) -> Node:
    """The elements of `x` at flat positions. `moved` lists the axes that were picked from by position."""
    return make("take", (x, index), index.shape, axes, x.kind, moved)


def _take(node: Node, x: np.ndarray, index: np.ndarray) -> np.ndarray:
    index = index.astype(np.int64, copy=False)
    if len(index) == 1:
        return np.take(_flat(x), index[0], axis=1)
    return np.take_along_axis(_flat(x), _flat(index), axis=1).reshape(index.shape)


def checked_index(index: Node, length: int, description: str) -> Node:
    """An index that is not known yet. Evaluating it out of range is an error."""
    return make("checked_index", (index,), index.shape, index.axes, "int", (length, description))


def _checked_index(node: Node, index: np.ndarray) -> np.ndarray:
    length, description = node.attr
    wrong = ~((index >= 0) & (index < length) & (index == np.floor(index * 1.0)))
    if wrong.any():
        where = np.argwhere(wrong)[0]
        row = f" in row {where[1]}" if node.shape and node.args[0].is_data else ""
        raise DataError(
            f"{description} is {index[tuple(where)]}{row}, but positions on this axis run from 0 to "
            f"{length - 1}. Count from 0, or declare the variable with over= and index it by label."
        )
    return index


def scatter(parts: Sequence[tuple[Node, Node]], shape: Shape, axes: Axes | None = None) -> Node:
    """Zeros of this shape, with each part's values added at its flat positions."""
    kinds = {values.kind for values, _ in parts}
    kind = "float" if "float" in kinds else "int"
    return make("scatter", [node for part in parts for node in part], shape, axes, kind)


def scatter_parts(node: Node) -> list[tuple[Node, Node]]:
    return list(zip(node.args[::2], node.args[1::2], strict=True))


def _scatter(node: Node, *arrays: np.ndarray) -> np.ndarray:
    draws = max(len(array) for array in arrays)
    total = np.zeros((draws, node.size))
    for values, index in zip(arrays[::2], arrays[1::2], strict=True):
        targets = _flat(index).astype(np.int64, copy=False) + node.size * np.arange(draws)[:, None]
        np.add.at(
            total.reshape(-1), targets.ravel(), np.broadcast_to(_flat(values), targets.shape).ravel() * 1.0
        )
    return total.reshape(draws, *node.shape)


def reshape(x: Node, shape: Shape, axes: Axes | None = None) -> Node:
    if axes is None:
        # An axis keeps its meaning if it keeps its length and the number of elements before it.
        # Plain axes are left out, so that one of length 1 cannot hide a single row.
        meaningful = [at for at in reversed(range(x.ndim)) if x.axes[at] != PLAIN]
        old = {(math.prod(x.shape[:at]), x.shape[at]): x.axes[at] for at in meaningful}
        axes = tuple(old.pop((math.prod(shape[:at]), size), PLAIN) for at, size in enumerate(shape))
    return x if (shape, axes) == (x.shape, x.axes) else make("reshape", (x,), shape, axes, x.kind)


def plain(x: Node, shape: Shape | None = None) -> Node:
    """The same elements on axes that mean nothing, so that they pair with any others."""
    shape = x.shape if shape is None else shape
    return reshape(x, shape, (PLAIN,) * len(shape))


def join_flat(parts: Sequence[Node]) -> Node:
    """All their elements end to end, as floats."""
    flat = [take(part * 1.0, data(np.arange(part.size)), moved=part.axes) for part in parts if part.size]
    return np.concatenate(flat) if len(flat) > 1 else flat[0] if flat else data(np.empty(0))


def split_flat(joined: Node, like: Sequence[Node], leading: Axes = ()) -> list[Node]:
    """Undo `join_flat` along the last axis. `leading` gives the meaning of the axes before it."""
    parts, start, places = [], 0, positions(joined.shape)
    for part in like:
        index = places[..., start : start + part.size].reshape(joined.shape[:-1] + part.shape)
        parts.append(take(joined, data(index), leading + part.axes))
        start += part.size
    return parts


def expand(x: Node, shape: Shape, axes: Axes | None = None) -> Node:
    """Broadcast to a shape."""
    if shape == x.shape and axes in (None, x.axes):
        return x
    return make("expand", (x,), shape, axes, x.kind)


def _without(items: tuple, dropped: Sequence[int]) -> tuple:
    return tuple(item for at, item in enumerate(items) if at not in dropped)


def reduce(op: str, x: Node, over: Sequence[int] | None = None) -> Node:
    """The "sum" or "max" over some axes, by default all."""
    over = tuple(range(x.ndim)) if over is None else tuple(sorted(over))
    if not over:
        return x
    if op == "max" and len(over) > 1:
        return reduce(op, reduce(op, x, over[-1:]), over[:-1])
    kind = "int" if x.kind == "bool" else x.kind
    return make(op, (x,), _without(x.shape, over), _without(x.axes, over), kind, over)


def _reduced(function: np.ufunc, node: Node, x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    over = tuple(axis + 1 for axis in node.attr)
    if over != (x.ndim - 1,) or not 0 < x.shape[-1] < _SHORT_AXIS:
        return function.reduce(x, over, dtype)
    result = x[..., 0].astype(dtype)
    for at in range(1, x.shape[-1]):
        function(result, x[..., at], out=result)
    return result


def total(x: Node) -> Node:
    return reduce("sum", x)


def kept_shape(reduction: Node) -> Shape:
    """The shape of a reduction with its reduced axes kept, at length 1."""
    return tuple(1 if at in reduction.attr else size for at, size in enumerate(reduction.args[0].shape))


def _spread(reduction: Node, value: Node) -> Node:
    return expand(reshape(value, kept_shape(reduction)) if value.shape else value, reduction.args[0].shape)


def _max_pullback(node: Node, cotangent: Node, position: int) -> Node:
    is_largest = node.args[0] == _spread(node, node)
    return np.where(is_largest, _spread(node, cotangent / reduce("sum", is_largest, node.attr)), 0.0)


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo broadcasting by summing."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    over = [at for at, size in enumerate(x.shape) if size != padded[at]]
    summed = reduce("sum", x, over)
    return summed if summed.shape == shape else reshape(summed, shape)


def matmul(a: Node, b: Node, flip_a: bool = False, flip_b: bool = False) -> Node:
    """A matrix, transposed if flipped, times a matrix or a vector."""
    rows, columns = int(flip_a), int(not flip_b)
    shape = (a.shape[rows],) + ((b.shape[columns],) if b.ndim == 2 else ())
    axes = (a.axes[rows],) + ((b.axes[columns],) if b.ndim == 2 else ())
    return make("matmul", (a, b), shape, axes, "float", (flip_a, flip_b))


def _matmul(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    flip_a, flip_b = node.attr
    a, b = (a.mT if flip_a else a).astype(float, copy=False), (b.mT if flip_b else b)
    if b.ndim == 3:
        return a @ b
    return b @ a[0].T if len(a) == 1 else (a @ b[..., None])[..., 0]


def _matmul_pullback(node: Node, g: Node, position: int) -> Node:
    (a, b), (flip_a, flip_b) = node.args, node.attr
    if position == 1:
        return matmul(g, a, True, flip_a) if flip_b else matmul(a, g, not flip_a, False)
    if b.ndim == 1:
        column, row = (b, g) if flip_a else (g, b)
        return reshape(column, (column.size, 1)) * row
    return matmul(b, g, flip_b, True) if flip_a else matmul(g, b, False, not flip_b)


def cumsum(x: Node, axis: int, backwards: bool = False) -> Node:
    return make("cumsum", (x,), x.shape, x.axes, "int" if x.kind == "bool" else x.kind, (axis, backwards))


def _cumsum(node: Node, x: np.ndarray) -> np.ndarray:
    axis, backwards = node.attr[0] + 1, node.attr[1]
    return np.flip(np.cumsum(np.flip(x, axis), axis), axis) if backwards else np.cumsum(x, axis)


def transpose(x: Node, order: Sequence[int]) -> Node:
    axes = tuple(x.axes[at] for at in order)
    if x.is_data:
        return data(x.value.transpose(order), axes, x.attr)
    return take(x, data(positions(x.shape).transpose(order)), axes)


PRIMITIVES.update(
    take=Primitive(
        _take, lambda node, g, at: None if at else scatter([(g, node.args[1])], node.args[0].shape)
    ),
    scatter=Primitive(_scatter, lambda node, g, at: None if at % 2 else take(g, node.args[at + 1])),
    checked_index=Primitive(_checked_index, lambda node, g, at: None),
    reshape=Primitive(
        lambda node, x: x.reshape(len(x), *node.shape), lambda node, g, at: reshape(g, node.args[0].shape)
    ),
    expand=Primitive(
        lambda node, x: np.broadcast_to(align(x, node.ndim), (len(x), *node.shape)), lambda node, g, at: g
    ),
    sum=Primitive(lambda node, x: _reduced(np.add, node, x, float), lambda node, g, at: _spread(node, g)),
    max=Primitive(lambda node, x: _reduced(np.maximum, node, x, x.dtype), _max_pullback),
    matmul=Primitive(_matmul, _matmul_pullback),
    cumsum=Primitive(_cumsum, lambda node, g, at: cumsum(g, node.attr[0], not node.attr[1])),
)
