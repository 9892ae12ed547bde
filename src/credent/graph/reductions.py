"""NumPy's reductions and running totals, written in primitives. Each takes NumPy's own arguments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from credent.errors import ModelError, ShapeError
from credent.graph import structural
from credent.graph.axes import Axis
from credent.graph.elementwise import hold
from credent.graph.node import Node, as_node
from credent.graph.shaping import (
    Over,
    along,
    axes_of,
    broadcast_to,
    concatenate,
    expand_dims,
    one_axis,
    squeeze,
)
from credent.graph.structural import scatter


def _reduce(op: str, x: Any, axis: Over = None, *, keepdims: bool = False) -> Node:
    x = as_node(x)
    over = axes_of(x, axis)
    if op == "max" and not _count(x, over):
        raise ShapeError(f"A value of shape {x.shape} is empty, so it has no largest or smallest element.")
    result = structural.reduce(op, x, over)
    result = result != 0 if op == "max" and x.kind == "bool" else result
    return expand_dims(result, over) if keepdims else result


sum_over = partial(_reduce, "sum")


_max = partial(_reduce, "max")


def _min(x: Node, axis: Over = None, *, keepdims: bool = False) -> Node:
    return ~_max(~x, axis, keepdims=keepdims) if x.kind == "bool" else -_max(-x, axis, keepdims=keepdims)


def _argmax(x: Node, axis: int | None = None) -> Node:
    x, axis = one_axis(x, axis)
    places = np.arange(x.shape[axis]).reshape((-1,) + (1,) * (x.ndim - 1 - axis))
    largest = _max(x, axis, keepdims=True)
    return _min(np.where((x == largest) | (x != x), places, x.shape[axis]), axis)


def _count(x: Node, axis: Over) -> int:
    return math.prod(x.shape[at] for at in axes_of(x, axis))


def _mean(x: Node, axis: Over = None, *, keepdims: bool = False) -> Node:
    return sum_over(x, axis, keepdims=keepdims) / _count(x, axis)


def _average(x: Any, axis: int | None = None, weights: Any = None) -> Node:
    x = as_node(x)
    if weights is None:
        return _mean(x, axis)
    weights = as_node(weights)
    if axis is not None and weights.ndim == 1:
        weights = weights[(..., *[None] * (x.ndim - 1 - axes_of(x, axis)[0]))]
    return sum_over(x * weights, axis) / sum_over(broadcast_to(weights, x.shape), axis)


def _var(x: Node, axis: Over = None, *, ddof: int = 0, keepdims: bool = False) -> Node:
    deviation = x - _mean(x, axis, keepdims=True)
    return sum_over(deviation * deviation, axis, keepdims=keepdims) / (_count(x, axis) - ddof)


def logsumexp(x: Any, axis: Over = None, *, keepdims: bool = False) -> Node:
    """log(sum(exp(x))), without overflow."""
    x = as_node(x)
    largest = hold(np.maximum(_max(x, axis, keepdims=True), -1e300))
    result = largest + np.log(sum_over(np.exp(x - largest), axis, keepdims=True))
    return result if keepdims else squeeze(result, axes_of(x, axis))


def softmax(x: Any, axis: int = -1) -> Node:
    """exp(x), scaled to sum to 1 along an axis."""
    return np.exp(x - logsumexp(x, axis, keepdims=True))


def _accumulated(combine: np.ufunc, x: Node, axis: int | None = None) -> Node:
    """Each pass doubles the stretch that an entry covers."""
    x, axis = one_axis(x, axis)
    axes, reach = x.axes, 1
    while reach < x.shape[axis]:
        later = combine(along(x, axis, slice(reach, None)), along(x, axis, slice(None, -reach)))
        x, reach = concatenate([along(x, axis, slice(reach)), later], axis), 2 * reach
    return structural.reshape(x, x.shape, axes)


def _prod(x: Node, axis: Over = None, *, keepdims: bool = False) -> Node:
    over = axes_of(x, axis)
    for at in over:
        x = (
            along(_accumulated(np.multiply, x, at), at, slice(-1, None))
            if x.shape[at]
            else 1 + sum_over(x, at, keepdims=True)
        )
    # Summing over axes of length 1 drops them, and shows that their entries were combined.
    return sum_over(x, over, keepdims=keepdims)


def _diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Node:
    x, axis = one_axis(x, axis)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if prepend is not None or append is not None:
        parts = [as_node(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([part if part.shape else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(None, -1))
        x = later != earlier if x.kind == "bool" else later - earlier
    return x


def _bincount(x: Node, weights: Any = None, minlength: int = 0) -> Node:
    x = as_node(x)
    if not x.is_data and not int(minlength):
        raise ModelError("np.bincount of random values would have a random length. Pass minlength=.")
    length = max(int(minlength), int(x.value.max(initial=-1)) + 1 if x.is_data else 0)
    index = structural.checked_index(x, length, "The index given to np.bincount")
    return scatter([(broadcast_to(1 if weights is None else weights, x.shape), index)], (length,), (Axis(),))


REDUCING_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": sum_over,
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
    "any": lambda x, axis=None, *, keepdims=False: sum_over(x != 0, axis, keepdims=keepdims) > 0,
    "all": lambda x, axis=None, *, keepdims=False: sum_over(x == 0, axis, keepdims=keepdims) == 0,
    "count_nonzero": lambda x, axis=None: sum_over(x != 0, axis),
    "prod": _prod,
    "logaddexp.reduce": lambda x, axis=0, *, keepdims=False: logsumexp(x, axis, keepdims=keepdims),
    "cumsum": lambda x, axis=None: structural.cumsum(*one_axis(x, axis)),
    "cumprod": partial(_accumulated, np.multiply),
    **{
        f"{f.__name__}.accumulate": partial(_accumulated, f, axis=0)
        for f in (np.add, np.multiply, np.maximum, np.minimum, np.logaddexp)
    },
    "diff": _diff,
    "bincount": _bincount,
    "size": lambda x, axis=None: _count(x, axis),
}
