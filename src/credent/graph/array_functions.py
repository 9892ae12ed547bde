"""NumPy's functions of whole arrays, written in primitives. Each takes NumPy's own arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from functools import reduce as fold
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from credent.errors import ShapeError
from credent.graph import structural
from credent.graph.axes import PLAIN, Axis, broadcast, describe, merge
from credent.graph.elementwise import apply, hold
from credent.graph.indexing import getitem
from credent.graph.linalg import cholesky
from credent.graph.node import Node, as_node, data, make
from credent.graph.structural import expand, positions, scatter, take

Over = int | Sequence[int] | None


def _axes_of(x: Node, axis: Over) -> tuple[int, ...]:
    try:
        return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    except np.exceptions.AxisError:
        raise ShapeError(f"A value of shape {x.shape} has no axis {axis}.") from None


def _reduce(op: str, x: Any, axis: Over = None, *, keepdims: bool = False) -> Node:
    x = as_node(x)
    over = _axes_of(x, axis)
    result = structural.reduce(op, x, over)
    return _expand_dims(result, over) if keepdims else result


_sum = partial(_reduce, "sum")
_max = partial(_reduce, "max")


def _count(x: Node, axis: Over) -> int:
    return math.prod(x.shape[at] for at in _axes_of(x, axis))


def _mean(x: Node, axis: Over = None, *, keepdims: bool = False) -> Node:
    return _sum(x, axis, keepdims=keepdims) / _count(x, axis)


def _var(x: Node, axis: Over = None, *, ddof: int = 0, keepdims: bool = False) -> Node:
    deviation = x - _mean(x, axis, keepdims=True)
    return _sum(deviation * deviation, axis, keepdims=keepdims) / (_count(x, axis) - ddof)


def logsumexp(x: Any, axis: Over = None, *, keepdims: bool = False) -> Node:
    """log(sum(exp(x))), without overflow."""
    x = as_node(x)
    largest = hold(np.maximum(_max(x, axis, keepdims=True), -1e300))
    result = largest + np.log(_sum(np.exp(x - largest), axis, keepdims=True))
    return result if keepdims else _squeeze(result, _axes_of(x, axis))


def softmax(x: Any, axis: int = -1) -> Node:
    """exp(x), scaled to sum to 1 along an axis."""
    return np.exp(x - logsumexp(x, axis, keepdims=True))


def along(x: Node, axis: int, part: Any) -> Node:
    """Pick by position along one axis, whatever its labels."""
    plain = structural.reshape(
        x, x.shape, tuple(a.by_position() if at == axis else a for at, a in enumerate(x.axes))
    )
    return getitem(plain, (slice(None),) * axis + (part,))


def _one_axis(x: Any, axis: int | None) -> tuple[Node, int]:
    x = as_node(x)
    return (_reshape(x, -1), 0) if axis is None else (x, _axes_of(x, axis)[0])


def _cumprod(x: Node, axis: int | None = None) -> Node:
    x, axis = _one_axis(x, axis)
    axes, reach = x.axes, 1
    while reach < x.shape[axis]:
        later = along(x, axis, slice(reach, None)) * along(x, axis, slice(None, -reach))
        x, reach = _concatenate([along(x, axis, slice(reach)), later], axis), 2 * reach
    return structural.reshape(x, x.shape, axes)


def _prod(x: Node, axis: int | None = None) -> Node:
    x, axis = _one_axis(x, axis)
    return along(_cumprod(x, axis), axis, -1)


def _diff(x: Node, n: int = 1, axis: int = -1) -> Node:
    x, axis = _one_axis(x, axis)
    for _ in range(n):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(None, -1))
    return x


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape)) if isinstance(shape, tuple | list) else (int(shape),)


def _reshape(x: Node, shape: Any) -> Node:
    try:
        shape = np.broadcast_to(0, x.shape).reshape(_sizes(shape)).shape
    except ValueError:
        raise ShapeError(f"A value of shape {x.shape} cannot be reshaped to {shape}.") from None
    return structural.reshape(x, shape)


def _expand_dims(x: Node, axis: int | Sequence[int]) -> Node:
    rank = x.ndim + np.size(axis)
    new = normalize_axis_tuple(axis, rank)
    return getitem(x, tuple(None if at in new else slice(None) for at in range(rank)))


def _squeeze(x: Node, axis: Over = None) -> Node:
    kept = [at for at in range(x.ndim) if x.shape[at] != 1 or at not in _axes_of(x, axis)]
    return structural.reshape(x, tuple(x.shape[at] for at in kept), tuple(x.axes[at] for at in kept))


def _broadcast_to(x: Any, shape: Any) -> Node:
    x, shape = as_node(x), _sizes(shape)
    return expand(x, *broadcast([(x.shape, x.axes), (shape, (PLAIN,) * len(shape))]))


def _transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
    return structural.transpose(x, range(x.ndim)[::-1] if axes is None else _axes_of(x, axes))


def _swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return structural.transpose(x, order)


def _moveaxis(x: Node, source: int, destination: int) -> Node:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return structural.transpose(x, order)


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Node:
    parts = [as_node(array) for array in arrays]
    axis = _axes_of(parts[0], axis)[0]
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
    return scatter([(part, data(place)) for part, place in zip(parts, places, strict=True)], shape, axes)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Node:
    parts = [as_node(array) for array in arrays]
    if len({part.shape for part in parts}) > 1:
        listed = ", ".join(str(part.shape) for part in parts[:6])
        raise ShapeError(
            f"Values of shapes {listed} cannot be stacked. Use np.broadcast_to to make them equal."
        )
    return _concatenate([_expand_dims(part, axis) for part in parts], axis)


def _at_least(rank: int, x: Any) -> Node:
    x = as_node(x)
    return getitem(x, (None,) * max(0, rank - x.ndim))


def _hstack(arrays: Sequence[Any]) -> Node:
    parts = [_at_least(1, array) for array in arrays]
    return _concatenate(parts, min(1, parts[0].ndim - 1))


def _column_stack(arrays: Sequence[Any]) -> Node:
    parts = [_at_least(1, array) for array in arrays]
    return _concatenate([part[:, None] if part.ndim == 1 else part for part in parts], 1)


def _append(x: Any, values: Any, axis: int | None = None) -> Node:
    if axis is None:
        return _concatenate([_reshape(as_node(x), -1), _reshape(as_node(values), -1)])
    return _concatenate([x, values], axis)


def _rearranged(function: Callable[..., np.ndarray]) -> Callable[..., Node]:
    """A NumPy function that only picks elements, so that it can be run on their positions."""

    def rearrange(x: Node, *args: Any, **keywords: Any) -> Node:
        args = tuple(arg.value if isinstance(arg, Node) and arg.is_data else arg for arg in args)
        index = function(positions(x.shape), *args, **keywords)
        axes = tuple(axis.by_position() for axis in x.axes) if index.shape == x.shape else None
        return take(x, data(index), axes, x.axes)

    return rearrange


def _diag(x: Node) -> Node:
    if x.ndim == 2:
        return _rearranged(np.diagonal)(x)
    return scatter([(x, data(np.arange(x.size) * (x.size + 1)))], x.shape * 2, x.axes * 2)


def _matmul(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if "label" in (a.kind, b.kind):
        return apply("multiply", a, b)
    inner = max(-2, -b.ndim)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[inner]:
        raise ShapeError(
            f"Shapes {describe(a.shape, a.axes)} and {describe(b.shape, b.axes)} cannot be multiplied with @. "
            "The last axis of the first must be as long as the first axis of the second."
        )
    merge(a.axes[-1], b.axes[inner])
    if a.ndim == 2 and b.ndim <= 2:
        return structural.matmul(a, b)
    if b.ndim == 1:
        return _sum(a * b, -1)
    if a.ndim == 1:
        return structural.matmul(b, a, flip_a=True) if b.ndim == 2 else _sum(a[:, None] * b, -2)
    return _sum(a[..., None] * b[..., None, :, :], -2)


def _dot(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if b.ndim > 2:
        raise ShapeError("np.dot takes vectors and matrices here. Write a @ b for stacks of matrices.")
    return _matmul(a, b) if a.ndim and b.ndim else a * b


def _norm(x: Node, *, axis: Over = None, keepdims: bool = False) -> Node:
    return np.sqrt(_sum(x * x, axis, keepdims=keepdims))


def _astype(x: Node, dtype: Any) -> Node:
    kind = np.dtype(dtype).kind
    if kind == "b":
        return x != 0
    return apply("trunc", x) if kind in "iu" else make("reshape", (x,), x.shape, x.axes, "float")


def _full_like(x: Node, fill_value: Any, dtype: Any = None) -> Node:
    return expand(as_node(fill_value), x.shape, x.axes)


def _take(x: Any, indices: Any, axis: int | None = None) -> Node:
    x, axis = _one_axis(x, axis)
    return getitem(x, (slice(None),) * axis + (indices,))


def _outer(function: Callable[[Any, Any], Node]) -> Callable[[Any, Any], Node]:
    return lambda a, b: function(getitem(as_node(a), (..., *[None] * as_node(b).ndim)), b)


def _bincount(x: Node, weights: Any = None, minlength: int = 0) -> Node:
    length = max(int(minlength), int(np.max(x)) + 1)
    index = structural.checked_index(x, length, "The index given to np.bincount")
    return scatter([(_broadcast_to(1 if weights is None else weights, x.shape), index)], (length,), (Axis(),))


ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": getitem,
    "take": _take,
    "sum": _sum,
    "max": _max,
    "amax": _max,
    "min": lambda x, axis=None, *, keepdims=False: -_max(-x, axis, keepdims=keepdims),
    "amin": lambda x, axis=None, *, keepdims=False: -_max(-x, axis, keepdims=keepdims),
    "mean": _mean,
    "var": _var,
    "std": lambda x, axis=None, *, ddof=0, keepdims=False: np.sqrt(
        _var(x, axis, ddof=ddof, keepdims=keepdims)
    ),
    "any": lambda x, axis=None: _sum(x != 0, axis) > 0,
    "all": lambda x, axis=None: _sum(x == 0, axis) == 0,
    "count_nonzero": lambda x, axis=None: _sum(x != 0, axis),
    "prod": _prod,
    "norm": _norm,
    "logaddexp.reduce": lambda x, axis=0, *, keepdims=False: logsumexp(x, axis, keepdims=keepdims),
    "cumsum": lambda x, axis=None: structural.cumsum(*_one_axis(x, axis)),
    "cumprod": _cumprod,
    "diff": _diff,
    "bincount": _bincount,
    "reshape": _reshape,
    "ravel": lambda x: _reshape(x, -1),
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "atleast_1d": partial(_at_least, 1),
    "atleast_2d": partial(_at_least, 2),
    "broadcast_to": _broadcast_to,
    "transpose": _transpose,
    "swapaxes": _swapaxes,
    "moveaxis": _moveaxis,
    "concatenate": _concatenate,
    "stack": _stack,
    "hstack": _hstack,
    "vstack": lambda arrays: _concatenate([_at_least(2, array) for array in arrays]),
    "column_stack": _column_stack,
    "append": _append,
    **{f.__name__: _rearranged(f) for f in (np.flip, np.roll, np.repeat, np.tile, np.diagonal, np.delete)},
    "diag": _diag,
    "trace": lambda x: _sum(_rearranged(np.diagonal)(x), -1),
    "tril": lambda x, k=0: np.where(np.tri(*x.shape[-2:], k, dtype=bool), x, 0),
    "triu": lambda x, k=0: np.where(np.tri(*x.shape[-2:], k - 1, dtype=bool), 0, x),
    "matmul": _matmul,
    "dot": _dot,
    "outer": lambda a, b: _reshape(as_node(a), -1)[:, None] * _reshape(as_node(b), -1),
    **{f"{f.__name__}.outer": _outer(f) for f in (np.add, np.subtract, np.multiply)},
    "cholesky": cholesky,
    "astype": _astype,
    "zeros_like": lambda x, dtype=None: _full_like(x, 0.0),
    "ones_like": lambda x, dtype=None: _full_like(x, 1.0),
    "full_like": _full_like,
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x, axis=None: _count(x, axis),
    "copy": lambda x: x,
}
