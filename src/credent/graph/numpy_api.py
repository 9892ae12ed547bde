"""Routes NumPy's and SciPy's functions, called on graph values, to primitives.

Data alone may go through any NumPy function. Values that depend on random variables may go through
those listed here.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError
from credent.graph.array_functions import ARRAY_FUNCTIONS
from credent.graph.axes import PLAIN, Axes, broadcast
from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE, apply, expit, lgamma, softplus
from credent.graph.node import Node, as_node, data, source_of
from credent.graph.summaries import as_summary


def _logical(op: str) -> Callable[..., Node]:
    def on_truth_values(*operands: Any) -> Node:
        args = [as_node(operand) for operand in operands]
        if any(arg.kind != "bool" for arg in args):
            raise ModelError(
                "&, |, ^ and ~ combine comparisons. Write (x == 1) & (y > 0), with the brackets."
            )
        return apply(op, *args)

    return on_truth_values


def _floor_divide(a: Any, b: Any) -> Node:
    quotient = np.floor(apply("divide", a, b))
    return quotient if "float" in (as_node(a).kind, as_node(b).kind) else apply("trunc", quotient)


def _logaddexp(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if a.equals(0) or b.equals(0):
        return softplus(a + b)
    larger = np.maximum(a, b)
    return larger + softplus(np.where(larger == -np.inf, -np.inf, np.minimum(a, b) - larger))


def times_unless_zero(x: Any, y: Node) -> Node:
    """x * y, taking 0 * inf as 0."""
    x = as_node(x)
    if x.is_data and x.value.all():
        return x * y
    return np.where((x == 0) & ~np.isfinite(y), 0.0, x * y)


def _clip(x: Any, min: Any = None, max: Any = None) -> Node:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in ELEMENTWISE},
    **ARRAY_FUNCTIONS,
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "bitwise_and": _logical("logical_and"),
    "bitwise_or": _logical("logical_or"),
    "bitwise_xor": _logical("not_equal"),
    "invert": _logical("logical_not"),
    "logical_xor": lambda a, b: (as_node(a) != 0) != (as_node(b) != 0),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "positive": lambda x: x,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "float_power": partial(apply, "power"),
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - b * _floor_divide(a, b),
    "ceil": lambda x: -np.floor(-x),
    "round": lambda x, decimals=0: np.rint(x * 10.0**decimals) / 10.0**decimals,
    "clip": _clip,
    "exp2": lambda x: np.exp(x * math.log(2)),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan": lambda x: np.arctan2(x, 1.0),
    "sinh": lambda x: 0.5 * (np.expm1(x) - np.expm1(-x)),
    "cosh": lambda x: 0.5 * (np.exp(x) + np.exp(-x)),
    "arctanh": lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "expit": expit,
    "log_expit": lambda x: -softplus(-x),
    "logit": lambda p: np.log(p) - np.log1p(-p),
    "loggamma": lgamma,
    "gamma": lambda x: np.exp(lgamma(x)) * np.where(x > 0, 1.0, np.sign(np.sin(np.pi * x))),
    "betaln": lambda a, b: lgamma(a) + lgamma(b) - lgamma(a + b),
    "xlogy": lambda x, y: times_unless_zero(x, apply("log", y)),
    "xlog1py": lambda x, y: times_unless_zero(x, apply("log1p", y)),
}

_SUMMARIES = frozenset(
    "sum mean average std var min max amin amax ptp prod median quantile percentile norm any all unique "
    "count_nonzero cov corrcoef histogram_bin_edges matmul dot polyfit logaddexp.reduce "
    "nansum nanmean nanstd nanvar nanmin nanmax nanmedian nanquantile nanpercentile".split()
)
# On labels and dates these keep their own rules for axes; other functions are left to NumPy.
_MOVES_LABELS = frozenset(["getitem", "take", "reshape", "ravel", "transpose", "shape", "ndim", "size"])


def _nodes_in(value: Any) -> list[Node]:
    if isinstance(value, list | tuple):
        return [node for item in value for node in _nodes_in(item)]
    return [value] if isinstance(value, Node) else []


def _unwrap(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item) for item in value)
    return value.value if isinstance(value, Node) else value


def _inherited_axes(name: str, shape: tuple[int, ...], nodes: list[Node], axis: Any) -> Axes:
    """The axes of what a foreign function returned: those of its arguments, where lengths match."""
    if name in _SUMMARIES and axis in (None, 0):
        return (PLAIN,) * len(shape)
    if all(node.shape in (shape, ()) for node in nodes):
        return broadcast([(shape, (PLAIN,) * len(shape))] + [(node.shape, node.axes) for node in nodes])[1]
    leading = {node.shape[0]: node.axes[0] for node in nodes if node.shape}
    return tuple(PLAIN if at else leading.get(size, PLAIN) for at, size in enumerate(shape))


def _on_data(name: str, function: Callable | None, args: tuple, keywords: dict, nodes: list[Node]) -> Any:
    """Run NumPy's own function on known values."""
    try:
        with data_work:
            plain_keywords = {key: _unwrap(value) for key, value in keywords.items()}
            result = (function or getattr(np, name))(*_unwrap(args), **plain_keywords)
    except (TypeError, ValueError) as error:
        labelled = [node for node in nodes if node.kind == "label" and node.dtype.kind in "OU"]
        if labelled:
            apply("negative", labelled[0])
        inputs = ", ".join(sorted(source_of(nodes).inputs))
        raise DataError(f"np.{name} cannot take {inputs or 'these values'}: {error}") from None

    def wrap(value: Any) -> Node:
        axes = _inherited_axes(name, np.shape(value), nodes, keywords.get("axis"))
        return data(value, axes, source_of(nodes))

    return tuple(map(wrap, result)) if isinstance(result, tuple | list) else wrap(result)


def _accepts(function: Callable, args: tuple, keywords: dict) -> bool:
    if isinstance(function, partial) and function.func is apply:
        return not keywords and (function.args != ("where",) or len(args) == 3)
    try:
        inspect.signature(function).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def _summarises(name: str, result: Node, nodes: list[Node]) -> bool:
    def row_axes(node: Node) -> int:
        return sum(bool(axis.inputs or axis.levels) for axis in node.axes)

    if not result.attr.inputs or row_axes(result):
        return False
    # What is computed from summaries alone is one too, which covers x.sum() / len(x).
    return result.attr.is_summary or (name in _SUMMARIES and any(map(row_axes, nodes)))


def call(name: str, args: tuple, keywords: dict, original: Callable | None = None) -> Any:
    nodes = _nodes_in(args) + _nodes_in(list(keywords.values())) if keywords else _nodes_in(args)
    ours = _FUNCTIONS.get(name)
    if (
        ours is not None
        and (keywords or len(args) == 1 and name == "where")
        and not _accepts(ours, args, keywords)
    ):
        ours = None
    if "out" in keywords:
        raise ModelError("An array cannot take a graph value in place. Write x = x + value, not x += value.")
    if not all(node.op == "data" for node in nodes):
        if ours is None:
            how = f" with {', '.join(keywords)}=" if name in _FUNCTIONS and keywords else ""
            raise ModelError(
                f"{name}{how} is not supported on values that depend on random variables. Write it with "
                "arithmetic, np.where, np.exp, np.log, np.sum, np.cumsum, np.stack, @ and indexing."
            )
        return ours(*args, **keywords)
    has_labels = any(node.kind == "label" for node in nodes) or any(isinstance(arg, str) for arg in args)
    if ours is None or (has_labels and name not in _MOVES_LABELS):
        result = _on_data(name, original, args, keywords, nodes)
    else:
        result = ours(*args, **keywords)
    if isinstance(result, Node) and _summarises(name, result, nodes):
        return as_summary(name, result)
    return result
