"""NumPy's functions of whole arrays, written in primitives. Each takes NumPy's own arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from functools import reduce as fold
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from credent.errors import ModelError, ShapeError
from credent.graph import lu, structural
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
    except ValueError:
        raise ShapeError(f"A value of shape {x.shape} has no axis {axis}. Count its axes from 0.") from None


def _reduce(op: str, x: Any, axis: Over = None, *, keepdims: bool = False) -> Node:
    x = as_node(x)
    over = _axes_of(x, axis)
    if op == "max" and not _count(x, over):
        raise ShapeError(f"A value of shape {x.shape} is empty, so it has no largest or smallest element.")
    result = structural.reduce(op, x, over)
    result = result != 0 if op == "max" and x.kind == "bool" else result
    return _expand_dims(result, over) if keepdims else result


_sum = partial(_reduce, "sum")
_max = partial(_reduce, "max")


def _min(x: Node, axis: Over = None, *, keepdims: bool = False) -> Node:
    return ~_max(~x, axis, keepdims=keepdims) if x.kind == "bool" else -_max(-x, axis, keepdims=keepdims)


def _argmax(x: Node, axis: int | None = None) -> Node:
    x, axis = _one_axis(x, axis)
    places = np.arange(x.shape[axis]).reshape((-1,) + (1,) * (x.ndim - 1 - axis))
    largest = _max(x, axis, keepdims=True)
    return _min(np.where((x == largest) | (x != x), places, x.shape[axis]), axis)


def _count(x: Node, axis: Over) -> int:
    return math.prod(x.shape[at] for at in _axes_of(x, axis))


def _mean(x: Node, axis: Over = None, *, keepdims: bool = False) -> Node:
    return _sum(x, axis, keepdims=keepdims) / _count(x, axis)


def _average(x: Any, axis: int | None = None, weights: Any = None) -> Node:
    x = as_node(x)
    if weights is None:
        return _mean(x, axis)
    weights = as_node(weights)
    if axis is not None and weights.ndim == 1:
        weights = weights[(..., *[None] * (x.ndim - 1 - _axes_of(x, axis)[0]))]
    return _sum(x * weights, axis) / _sum(_broadcast_to(weights, x.shape), axis)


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


def _prod(x: Node, axis: Over = None, *, keepdims: bool = False) -> Node:
    over = _axes_of(x, axis)
    for at in over:
        x = along(_cumprod(x, at), at, slice(-1, None)) if x.shape[at] else 1 + _sum(x, at, keepdims=True)
    # Summing over axes of length 1 drops them, and shows that their entries were combined.
    return _sum(x, over, keepdims=keepdims)


def _diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Node:
    x, axis = _one_axis(x, axis)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if prepend is not None or append is not None:
        parts = [as_node(part) for part in (prepend, x, append) if part is not None]
        x = _concatenate([part if part.shape else _broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(None, -1))
        x = later != earlier if x.kind == "bool" else later - earlier
    return x


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(map(int, shape)) if isinstance(shape, tuple | list) else (int(shape),)


def _reshape(x: Node, shape: Any) -> Node:
    try:
        shape = np.broadcast_to(0, x.shape).reshape(_sizes(shape)).shape
    except ValueError:
        raise ShapeError(f"A value of shape {x.shape} cannot be reshaped to {shape}.") from None
    result = structural.reshape(x, shape)
    if x.shape and shape and result.axes[0] == PLAIN and x.axes[0] not in result.axes:
        # Rows that are flattened, or folded into a matrix, still run along the first axis.
        return structural.reshape(x, shape, (x.axes[0].by_position(), *result.axes[1:]))
    return result


def _expand_dims(x: Node, axis: int | Sequence[int]) -> Node:
    rank = x.ndim + np.size(axis)
    new = normalize_axis_tuple(axis, rank)
    return getitem(x, tuple(None if at in new else slice(None) for at in range(rank)))


def _squeeze(x: Node, axis: Over = None) -> Node:
    kept = [at for at in range(x.ndim) if x.shape[at] != 1 or at not in _axes_of(x, axis)]
    return structural.reshape(x, tuple(x.shape[at] for at in kept), tuple(x.axes[at] for at in kept))


def _broadcast_to(x: Any, shape: Any) -> Node:
    x, shape = as_node(x), _sizes(shape)
    both, axes = broadcast([(x.shape, x.axes), (shape, (PLAIN,) * len(shape))])
    if both != shape:
        raise ShapeError(f"A value of shape {x.shape} cannot be broadcast to the smaller shape {shape}.")
    return expand(x, shape, axes)


def _transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
    order = range(x.ndim)[::-1] if axes is None else _axes_of(x, axes)
    if len(order) != x.ndim:
        raise ShapeError(f"To transpose a value of shape {x.shape}, name each of its axes, not {axes}.")
    return structural.transpose(x, order)


def _swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    order, (axis1,), (axis2,) = list(range(x.ndim)), _axes_of(x, axis1), _axes_of(x, axis2)
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return structural.transpose(x, order)


def _moveaxis(x: Node, source: Over, destination: Over) -> Node:
    moves = dict(zip(_axes_of(x, destination), _axes_of(x, source), strict=True))
    others = (at for at in range(x.ndim) if at not in moves.values())
    return structural.transpose(x, [moves[at] if at in moves else next(others) for at in range(x.ndim)])


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    parts = [as_node(array) for array in arrays]
    if axis is None:
        parts, axis = [_reshape(part, -1) for part in parts], 0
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
    joined = scatter([(part, data(place)) for part, place in zip(parts, places, strict=True)], shape, axes)
    return joined != 0 if all(part.kind == "bool" for part in parts) else joined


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


def _rearranged(function: Callable[..., np.ndarray]) -> Callable[..., Node]:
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
        return _rearranged(np.diag)(x, k)
    size = x.size + abs(k)
    places = data(np.arange(x.size) * (size + 1) + (k if k > 0 else -k * size))
    return scatter([(x, places)], (size, size), None if k else x.axes * 2)


def _trace(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    return _sum(_rearranged(np.diagonal)(x, offset, axis1, axis2), -1)


def _along_rows_of(kernel: Node, x: Node, at: int) -> Node:
    """What a matrix with a row and a column for each row of an input multiplies has one entry a row too."""
    if kernel.ndim < 2 or not kernel.axes[-1].inputs & kernel.axes[-2].inputs or x.is_data:
        return x
    axes = list(x.axes)
    axes[at] = merge(axes[at], kernel.axes[-1])
    return structural.reshape(x, x.shape, tuple(axes))


def _matmul(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if "label" in (a.kind, b.kind):
        return apply("multiply", a, b)
    inner = max(-2, -b.ndim)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[inner]:
        raise ShapeError(
            f"Shapes {describe(a.shape, a.axes)} and {describe(b.shape, b.axes)} cannot be multiplied with "
            "@. The last axis of the first must be as long as the first axis of the second."
        )
    merge(a.axes[-1], b.axes[inner])
    a, b = _along_rows_of(b, a, -1), _along_rows_of(a, b, inner)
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
    if kind not in "biuf":
        raise ModelError(f"A random value cannot become {np.dtype(dtype)}. Convert it to float, int or bool.")
    if kind == "b":
        return x != 0
    return apply("trunc", x) if kind in "iu" else make("reshape", (x,), x.shape, x.axes, "float")


def _full_like(x: Node, fill_value: Any, dtype: Any = None) -> Node:
    filler = as_node(fill_value)
    return expand(filler if dtype is None else _astype(filler, dtype), x.shape, x.axes)


def _take(x: Any, indices: Any, axis: int | None = None) -> Node:
    x, axis = _one_axis(x, axis)
    return getitem(x, (slice(None),) * axis + (indices,))


def _outer(function: Callable[[Any, Any], Node]) -> Callable[[Any, Any], Node]:
    return lambda a, b: function(getitem(as_node(a), (..., *[None] * as_node(b).ndim)), b)


def _bincount(x: Node, weights: Any = None, minlength: int = 0) -> Node:
    x = as_node(x)
    if not x.is_data and not int(minlength):
        raise ModelError("np.bincount of random values would have a random length. Pass minlength=.")
    length = max(int(minlength), int(x.value.max(initial=-1)) + 1 if x.is_data else 0)
    index = structural.checked_index(x, length, "The index given to np.bincount")
    return scatter([(_broadcast_to(1 if weights is None else weights, x.shape), index)], (length,), (Axis(),))


ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": getitem,
    "take": _take,
    "sum": _sum,
    "max": _max,
    "amax": _max,
    "min": _min,
    "amin": _min,
    "argmax": _argmax,
    "argmin": lambda x, axis=None: _argmax(-x, axis),
    "average": _average,
    "mean": _mean,
    "var": _var,
    "std": lambda x, axis=None, *, ddof=0, keepdims=False: np.sqrt(
        _var(x, axis, ddof=ddof, keepdims=keepdims)
    ),
    "any": lambda x, axis=None, *, keepdims=False: _sum(x != 0, axis, keepdims=keepdims) > 0,
    "all": lambda x, axis=None, *, keepdims=False: _sum(x == 0, axis, keepdims=keepdims) == 0,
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
    "append": lambda x, values, axis=None: _concatenate([x, values], axis),
    **{f.__name__: _rearranged(f) for f in (np.flip, np.roll, np.repeat, np.tile, np.diagonal, np.delete)},
    "diag": _diag,
    "trace": _trace,
    "linalg.trace": lambda x, *, offset=0: _trace(x, offset, -2, -1),
    "linalg.diagonal": lambda x, *, offset=0: _rearranged(np.diagonal)(x, offset, -2, -1),
    "matrix_transpose": lambda x: _swapaxes(x, -1, -2),
    "vecdot": lambda a, b: _sum(as_node(a) * b, -1),
    "tril": lambda x, k=0: np.where(np.tri(*x.shape[-2:], k, dtype=bool), x, 0),
    "triu": lambda x, k=0: np.where(np.tri(*x.shape[-2:], k - 1, dtype=bool), 0, x),
    "matmul": _matmul,
    "dot": _dot,
    "outer": lambda a, b: _reshape(as_node(a), -1)[:, None] * _reshape(as_node(b), -1),
    **{f"{f.__name__}.outer": _outer(f) for f in (np.add, np.subtract, np.multiply)},
    "cholesky": cholesky,
    **{f.__name__: f for f in (lu.solve, lu.inv, lu.slogdet, lu.det)},
    "astype": _astype,
    "zeros_like": lambda x, dtype=None: _full_like(x, 0.0, dtype),
    "ones_like": lambda x, dtype=None: _full_like(x, 1.0, dtype),
    "full_like": _full_like,
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x, axis=None: _count(x, axis),
    "copy": lambda x: x,
}
