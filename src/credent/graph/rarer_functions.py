"""Less common functions of NumPy and `scipy.special`, each a line or two in the common ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from credent.errors import ModelError, ShapeError
from credent.graph.elementwise import apply, lgamma
from credent.graph.node import Node, as_node, data
from credent.graph.shaping import along, one_axis, rearranged
from credent.graph.structural import plain, positions, take


def _known(function: str, name: str, value: Any) -> np.ndarray:
    if not (node := as_node(value)).is_data:
        raise ModelError(f"The {name} of np.{function} must not depend on a random variable.")
    return node.value


def _filled(function: str, arrange: Callable[..., np.ndarray], x: Any, values: Any) -> Node:
    """`arrange` lays out the positions of x's elements and of the new values, which follow them."""
    x, values = as_node(x), as_node(values)
    try:
        index = arrange(positions(x.shape), x.size + positions(values.shape))
    except (ValueError, IndexError) as error:
        raise ShapeError(f"np.{function} cannot take shape {x.shape}: {error}") from None
    return take(np.concatenate([np.ravel(x), np.ravel(values)]), data(index), None, x.axes)


def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Node:
    places = obj if isinstance(obj, slice) else _known("insert", "positions", obj)
    return _filled("insert", lambda old, new: np.insert(old, places, new, axis), arr, values)


def _pad(array: Node, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Node:
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        return rearranged(np.pad)(array, pad_width, mode)
    if mode != "constant":
        raise ModelError(f"np.pad cannot use mode={mode!r} on random values. Write it with np.concatenate.")
    return _filled(
        "pad", lambda old, new: np.pad(old, pad_width, constant_values=new), array, constant_values
    )


def _split(function: Callable[..., list], ary: Node, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    x, axis = one_axis(ary, axis)
    try:
        parts = function(np.arange(x.shape[axis]), _known(function.__name__, "places", indices_or_sections))
    except ValueError as error:
        raise ShapeError(f"np.{function.__name__} cannot take shape {x.shape}: {error}") from None
    return [np.take(x, part, axis) for part in parts]


def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Node:
    x, axis = one_axis(as_node(arr), axis)
    if (index := as_node(indices)).ndim != x.ndim:
        raise ShapeError(f"np.take_along_axis needs equal ranks, but got shapes {x.shape} and {index.shape}.")
    return x[tuple(index if at == axis else own for at, own in enumerate(np.indices(x.shape, sparse=True)))]


def _searchsorted(a: Any, v: Any, side: str = "left") -> Node:
    edges, x = plain(as_node(a)), as_node(v)[..., None]
    if edges.ndim != 1 or side not in ("left", "right"):
        raise ShapeError(
            f"The edges must be a vector, and side 'left' or 'right': got {edges.shape}, {side!r}."
        )
    return np.sum(edges < x if side == "left" else edges <= x, axis=-1)


def _digitize(x: Any, bins: Any, right: bool = False) -> Node:
    bins = as_node(bins)
    if bins.is_data and bins.ndim == 1 and bins.size and bins.value[0] > bins.value[-1]:
        return _searchsorted(-bins, -as_node(x), "right" if right else "left")
    return _searchsorted(bins, x, "left" if right else "right")


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Node:
    y, axis = one_axis(as_node(y), axis)
    if x is not None:
        x = as_node(x)
        dx = np.diff(x, axis=axis) if x.ndim > 1 else np.diff(x)[(..., *[None] * (y.ndim - 1 - axis))]
    return np.sum(0.5 * (along(y, axis, slice(1, None)) + along(y, axis, slice(-1))) * dx, axis=axis)


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Node:
    start, width = as_node(start), as_node(stop) - start
    return start + width * np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * width.ndim)


def _binom(n: Any, k: Any) -> Node:
    """Out of range it is 0 for whole numbers. For others it is NaN, as compiled log-gamma is below 0."""
    n, k = as_node(n), as_node(k)
    size = np.exp(lgamma(n + 1.0) - lgamma(k + 1.0) - lgamma(n - k + 1.0))
    are_counts = (n >= 0) & (n == np.floor(n)) & (k == np.floor(k))
    return np.where((k > -1) & (n > -1) & (n - k > -1), size, np.where(are_counts, 0.0, np.nan))


def _boxcox(x: Any, power: Any) -> Node:
    log, power = np.log(as_node(x)), as_node(power)
    return np.where(power == 0, log + 0.5 * power * log * log, np.expm1(power * log) / power)


RARER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "insert": _insert,
    "pad": _pad,
    **{f.__name__: partial(_split, f) for f in (np.split, np.array_split)},
    "take_along_axis": _take_along_axis,
    "searchsorted": _searchsorted,
    "digitize": _digitize,
    "trapezoid": _trapezoid,
    "linspace": _linspace,
    "binom": _binom,
    "boxcox": _boxcox,
    "i0": lambda x: apply("i0e", x) * np.exp(abs(x)),
    "i1": lambda x: apply("i1e", x) * np.exp(abs(x)),
}
