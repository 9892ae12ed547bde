"""NumPy's functions that reshape, join and pick, written in primitives. Each takes NumPy's own arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from functools import reduce as fold
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from credent.errors import ModelError, ShapeError
from credent.graph import structural
from credent.graph.axes import PLAIN, Axis, broadcast, merge
from credent.graph.elementwise import apply
from credent.graph.indexing import getitem
from credent.graph.node import Node, as_node, data, make
from credent.graph.structural import expand, positions, scatter, take

Over = int | Sequence[int] | None


def axes_of(x: Node, axis: Over) -> tuple[int, ...]:
    try:
        return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    except ValueError:
        raise ShapeError(f"A value of shape {x.shape} has no axis {axis}. Count its axes from 0.") from None


def along(x: Node, axis: int, part: Any) -> Node:
    """Pick by position along one axis, whatever its labels."""
    plain = structural.reshape(
        x, x.shape, tuple(a.by_position() if at == axis else a for at, a in enumerate(x.axes))
    )
    return getitem(plain, (slice(None),) * axis + (part,))


def one_axis(x: Any, axis: int | None) -> tuple[Node, int]:
    x = as_node(x)
    return (reshaped(x, -1), 0) if axis is None else (x, axes_of(x, axis)[0])


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape)) if isinstance(shape, tuple | list) else (int(shape),)


def reshaped(x: Node, shape: Any) -> Node:
    try:
        shape = np.broadcast_to(0, x.shape).reshape(_sizes(shape)).shape
    except ValueError:
        raise ShapeError(f"A value of shape {x.shape} cannot be reshaped to {shape}.") from None
    result = structural.reshape(x, shape)
    if x.shape and shape and result.axes[0] == PLAIN and x.axes[0] not in result.axes:
        # Rows that are flattened, or folded into a matrix, still run along the first axis.
        return structural.reshape(x, shape, (x.axes[0].by_position(), *result.axes[1:]))
    return result


def expand_dims(x: Node, axis: int | Sequence[int]) -> Node:
    rank = x.ndim + np.size(axis)
    new = normalize_axis_tuple(axis, rank)
    return getitem(x, tuple(None if at in new else slice(None) for at in range(rank)))


def squeeze(x: Node, axis: Over = None) -> Node:
    kept = [at for at in range(x.ndim) if x.shape[at] != 1 or at not in axes_of(x, axis)]
    return structural.reshape(x, tuple(x.shape[at] for at in kept), tuple(x.axes[at] for at in kept))


def broadcast_to(x: Any, shape: Any) -> Node:
    x, shape = as_node(x), _sizes(shape)
    both, axes = broadcast([(x.shape, x.axes), (shape, (PLAIN,) * len(shape))])
    if both != shape:
        raise ShapeError(f"A value of shape {x.shape} cannot be broadcast to the smaller shape {shape}.")
    return expand(x, shape, axes)


def _transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
    order = range(x.ndim)[::-1] if axes is None else axes_of(x, axes)
    if len(order) != x.ndim:
        raise ShapeError(f"To transpose a value of shape {x.shape}, name each of its axes, not {axes}.")
    return structural.transpose(x, order)


def _swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    order, (axis1,), (axis2,) = list(range(x.ndim)), axes_of(x, axis1), axes_of(x, axis2)
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return structural.transpose(x, order)


def _moveaxis(x: Node, source: Over, destination: Over) -> Node:
    moves = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
    others = (at for at in range(x.ndim) if at not in moves.values())
    return structural.transpose(x, [moves[at] if at in moves else next(others) for at in range(x.ndim)])


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    parts = [as_node(array) for array in arrays]
    if axis is None:
        parts, axis = [reshaped(part, -1) for part in parts], 0
    axis = axes_of(parts[0], axis)[0]
    if (
        len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1
        or len({p.ndim for p in parts}) > 1
    ):
        listed = ", ".join(str(part.shape) for part in parts[:6])
        raise ShapeError(f"Values of shapes {listed} cannot be joined. They must match off axis {axis}.")
    lengths = [part.shape[axis] for part in parts]
    shape = (*parts[0].shape[:axis], sum(lengths), *parts[0].shape[axis + 1 :])
    axes = tuple(
        fold(merge, (part.axes[at].by_position() if at == axis else part.axes[at] for part in parts))
        for at in range(len(shape))
    )
    places = np.split(positions(shape), np.cumsum(lengths)[:-1], axis)
    joined = scatter([(part, data(place)) for part, place in zip(parts, places, strict=True)], shape, axes)
    return joined != 0 if all(part.kind == "bool" for part in parts) else joined


def _stack(arrays: Sequence[Any], axis: int = 0) -> Node:
    parts = [as_node(array) for array in arrays]
    if len({part.shape for part in parts}) > 1:
        listed = ", ".join(str(part.shape) for part in parts[:6])
        raise ShapeError(
            f"Values of shapes {listed} cannot be stacked. Use np.broadcast_to to make them equal."
        )
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def _at_least(rank: int, x: Any) -> Node:
    x = as_node(x)
    return getitem(x, (None,) * max(0, rank - x.ndim))


def _hstack(arrays: Sequence[Any]) -> Node:
    parts = [_at_least(1, array) for array in arrays]
    return concatenate(parts, min(1, parts[0].ndim - 1))


def _column_stack(arrays: Sequence[Any]) -> Node:
    parts = [_at_least(1, array) for array in arrays]
    return concatenate([part[:, None] if part.ndim == 1 else part for part in parts], 1)


def rearranged(function: Callable[..., np.ndarray]) -> Callable[..., Node]:
    """A NumPy function that only picks elements, so that it can be run on their positions."""

    def known(value: Any) -> Any:
        if isinstance(value, Node) and not value.is_data:
            raise ModelError(f"Only the first argument of np.{function.__name__} may be random.")
        return value.value if isinstance(value, Node) else value

    def rearrange(x: Any, *args: Any, **keywords: Any) -> Node:
        x, settings = as_node(x), {key: known(value) for key, value in keywords.items()}
        try:
            index = function(positions(x.shape), *map(known, args), **settings)
        except (ValueError, IndexError) as error:
            raise ShapeError(f"np.{function.__name__} cannot take shape {x.shape}: {error}") from None
        axes = None
        if index.ndim == x.ndim:
            # An axis that changes length still grows with its inputs, but its entries are no longer theirs.
            axes = tuple(
                axis.by_position() if before == after else Axis(axis.by_position().inputs)
                for axis, before, after in zip(x.axes, x.shape, index.shape, strict=True)
            )
        return take(x, data(index), axes, x.axes)

    return rearrange


def _diag(x: Node, k: int = 0) -> Node:
    if x.ndim != 1:
        return rearranged(np.diag)(x, k)
    size = x.size + abs(k)
    places = data(np.arange(x.size) * (size + 1) + (k if k > 0 else -k * size))
    return scatter([(x, places)], (size, size), None if k else x.axes * 2)


def _astype(x: Node, dtype: Any) -> Node:
    kind = np.dtype(dtype).kind
    if kind not in "biuf":
        raise ModelError(f"A random value cannot become {np.dtype(dtype)}. Convert it to float, int or bool.")
    if kind == "b":
        return x != 0
    return apply("trunc", x) if kind in "iu" else make("reshape", (x,), x.shape, x.axes, "float")


def _full_like(x: Node, fill_value: Any, dtype: Any = None) -> Node:
    filler = as_node(fill_value)
    return expand(filler if dtype is None else _astype(filler, dtype), x.shape, x.axes)


def _take(x: Any, indices: Any, axis: int | None = None) -> Node:
    x, axis = one_axis(x, axis)
    return getitem(x, (slice(None),) * axis + (indices,))


SHAPING_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": getitem,
    "take": _take,
    "reshape": reshaped,
    "ravel": lambda x: reshaped(x, -1),
    "expand_dims": expand_dims,
    "squeeze": squeeze,
    "atleast_1d": partial(_at_least, 1),
    "atleast_2d": partial(_at_least, 2),
    "broadcast_to": broadcast_to,
    "transpose": _transpose,
    "swapaxes": _swapaxes,
    "moveaxis": _moveaxis,
    "concatenate": concatenate,
    "stack": _stack,
    "hstack": _hstack,
    "vstack": lambda arrays: concatenate([_at_least(2, array) for array in arrays]),
    "column_stack": _column_stack,
    "append": lambda x, values, axis=None: concatenate([x, values], axis),
    **{f.__name__: rearranged(f) for f in (np.flip, np.roll, np.repeat, np.tile, np.diagonal, np.delete)},
    "diag": _diag,
    "linalg.diagonal": lambda x, *, offset=0: rearranged(np.diagonal)(x, offset, -2, -1),
    "matrix_transpose": lambda x: _swapaxes(x, -1, -2),
    "tril": lambda x, k=0: np.where(np.tri(*x.shape[-2:], k, dtype=bool), x, 0),
    "triu": lambda x, k=0: np.where(np.tri(*x.shape[-2:], k - 1, dtype=bool), 0, x),
    "astype": _astype,
    "zeros_like": lambda x, dtype=None: _full_like(x, 0.0, dtype),
    "ones_like": lambda x, dtype=None: _full_like(x, 1.0, dtype),
    "full_like": _full_like,
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "copy": lambda x: x,
}
