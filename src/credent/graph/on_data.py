"""Runs any NumPy or SciPy function on known values, and works out what the axes of its result mean."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from credent.errors import DataError, ModelError
from credent.graph.axes import PLAIN, Axes, Shape, broadcast
from credent.graph.clock import data_work
from credent.graph.elementwise import apply
from credent.graph.node import Node, data, numpy_time, source_of
from credent.graph.plain_arrays import note_plain_array
from credent.graph.summaries import REDUCTIONS

_COMPARISONS = frozenset(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])


def _unwrap(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item) for item in value)
    if isinstance(value, np.ndarray):
        note_plain_array(value)
    return value.value if isinstance(value, Node) else numpy_time(value)


def _by_name(function: Callable, args: tuple, keywords: dict) -> dict[str, Any]:
    try:
        return dict(inspect.signature(function).bind(*args, **keywords).arguments) | keywords
    except (TypeError, ValueError):
        return keywords


def _axes_left(shape: Shape, reduced: Node, axis: Any) -> Axes:
    """The axes that survive a reduction. Any that it adds, as a list of quantiles does, come first."""
    over = range(reduced.ndim) if axis is None else normalize_axis_tuple(axis, reduced.ndim)
    dimensions = list(enumerate(zip(reduced.shape, reduced.axes, strict=True)))
    with_ones = [(1, PLAIN) if at in over else dimension for at, dimension in dimensions]
    for left in (with_ones, [dimension for at, dimension in dimensions if at not in over]):
        added = len(shape) - len(left)
        if added >= 0 and shape[added:] == tuple(size for size, _ in left):
            return (PLAIN,) * added + tuple(meaning for _, meaning in left)
    return (PLAIN,) * len(shape)


def _inherited_axes(shape: Shape, nodes: list[Node]) -> Axes:
    """Those of the arguments, where lengths match."""
    if all(node.shape in (shape, ()) for node in nodes):
        return broadcast([(shape, (PLAIN,) * len(shape))] + [(node.shape, node.axes) for node in nodes])[1]
    leading = {node.shape[0]: node.axes[0] for node in nodes[::-1] if node.shape and node.axes[0] != PLAIN}
    return tuple(leading.pop(size, PLAIN) for size in shape)


def in_numpy(name: str, function: Callable | None, args: tuple, keywords: dict, nodes: list[Node]) -> Any:
    function = function or getattr(np, name)
    inputs = ", ".join(sorted(source_of(nodes).inputs))
    named = _by_name(function, args, keywords) if name in REDUCTIONS else {}
    if inputs and (named.get("return_inverse") or name == "unique_inverse"):
        raise ModelError(
            f"Codes made from '{inputs}' by np.unique would change their meaning with new rows. Declare the "
            f"variable with over={inputs} and index it by that column."
        )
    if isinstance(function, np.ufunc) and function.signature is None:
        # This refuses to pair two axes that do not belong together.
        broadcast([(node.shape, node.axes) for node in nodes])
    try:
        with data_work, np.errstate(all="ignore"):
            if name in _COMPARISONS and nodes[0].dtype.kind == "M":
                args = tuple(np.datetime64(arg) if isinstance(arg, str) else arg for arg in args)
            result = function(*_unwrap(args), **{key: _unwrap(value) for key, value in keywords.items()})
    except (TypeError, ValueError, IndexError) as error:
        for node in nodes:
            if node.dtype.kind in "OU":
                # Arithmetic on labels has a message of its own.
                apply("negative", node)
        raise DataError(f"np.{name} cannot take {inputs or 'these values'}: {error}") from None

    def wrap(value: Any) -> Node:
        shape = np.shape(value)
        axes = (
            _axes_left(shape, nodes[0], named.get("axis", 0 if name.endswith(".reduce") else None))
            if name in REDUCTIONS
            else _inherited_axes(shape, nodes)
        )
        return data(value, axes, source_of(nodes))

    return tuple(map(wrap, result)) if isinstance(result, tuple | list) else wrap(result)
