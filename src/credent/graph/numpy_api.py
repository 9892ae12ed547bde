"""Routes NumPy's and SciPy's functions, called on graph values, to primitives.

Data alone may go through any NumPy function. Values that depend on random variables may go through
those listed here.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from credent.errors import ModelError
from credent.graph.composites import COMPOSITES
from credent.graph.elementwise import ELEMENTWISE, apply, expit, lgamma, softplus
from credent.graph.node import Node, as_node, nodes_in
from credent.graph.on_data import in_numpy
from credent.graph.products import PRODUCT_FUNCTIONS
from credent.graph.reductions import REDUCING_FUNCTIONS
from credent.graph.shaping import SHAPING_FUNCTIONS
from credent.graph.summaries import answered, keeping_summaries, with_reference_rows_kept


def _logical(op: str) -> Callable[..., Node]:
    def on_truth_values(*operands: Any) -> Node:
        args = [as_node(operand) for operand in operands]
        if any(arg.kind != "bool" for arg in args):
            raise ModelError(
                "&, |, ^ and ~ combine comparisons. Write (x == 1) & (y > 0), with the brackets, or "
                "np.logical_and, np.logical_or and np.logical_not for values that are 0 or 1."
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
    return larger + softplus(np.where(np.isinf(larger), -np.inf, np.minimum(a, b) - larger))


def times_unless_zero(x: Any, y: Node) -> Node:
    """x * y, taking 0 * inf as 0."""
    x = as_node(x)
    if x.is_data and x.value.all():
        return x * y
    return np.where((x == 0) & ~np.isfinite(y), 0.0, x * y)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    for op, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        x = x if bound is None else apply(op, x, bound)
    return x


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Node:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = apply("where", condition, choice, default)
    return default


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in ELEMENTWISE},
    **REDUCING_FUNCTIONS,
    **PRODUCT_FUNCTIONS,
    **SHAPING_FUNCTIONS,
    **COMPOSITES,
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
    "fabs": lambda x: abs(x) * 1.0,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "float_power": partial(apply, "power"),
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(np.square(as_node(a)) + np.square(as_node(b))),
    "select": _select,
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - _floor_divide(a, b) * b,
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
    "arccosh": lambda x: np.log1p((x - 1.0) + np.sqrt(x - 1.0) * np.sqrt(x + 1.0)),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "expit": expit,
    "log_expit": lambda x: -softplus(-x),
    "logit": lambda p: np.log(p) - np.log1p(-p),
    "loggamma": lgamma,
    "gamma": lambda x: np.exp(lgamma(x)) * np.where(x > 0, 1.0, np.sign(np.sin(np.pi * x))),
    "betaln": lambda a, b: lgamma(a) + lgamma(b) - lgamma(apply("add", a, b)),
    "xlogy": lambda x, y: times_unless_zero(x, apply("log", y)),
    "xlog1py": lambda x, y: times_unless_zero(x, apply("log1p", y)),
}

# On labels and dates these keep their own rules for axes; other functions are left to NumPy.
_MOVES_LABELS = frozenset(
    [
        "getitem",
        "take",
        "reshape",
        "ravel",
        "transpose",
        "shape",
        "ndim",
        "size",
        "zeros_like",
        "ones_like",
        "broadcast_to",
    ]
)
# On data NumPy's own are better: exact on large integers and at a remainder of zero, and free of overflow.
_LEFT_TO_NUMPY = frozenset(["floor_divide", "remainder", "round", "astype", "hypot"])
# NumPy's also report a singular matrix.
_LEFT_TO_NUMPY |= {"solve", "inv", "slogdet", "det"}
# And they are quicker, with no intermediate arrays.
_LEFT_TO_NUMPY |= COMPOSITES.keys()

_REMEDIES = dict.fromkeys(
    ["sort", "argsort", "median", "quantile", "percentile"],
    "For values in increasing order, declare the variable with .ordered().",
)
_GENERAL_REMEDY = (
    "Write it with arithmetic, np.where, np.exp, np.log, np.sum, np.cumsum, np.stack, @ and indexing."
)

_signature = cache(inspect.signature)


def _accepts(name: str, args: tuple, keywords: dict) -> bool:
    """Whether our version of a function takes these arguments."""
    if name in ELEMENTWISE:
        return not keywords and (name != "where" or len(args) == 3)
    if name not in _FUNCTIONS:
        return False
    try:
        _signature(_FUNCTIONS[name]).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def _unsupported(name: str, keywords: dict) -> ModelError:
    how = ""
    if name in _FUNCTIONS:
        how = f" with {'=, '.join(keywords)}=" if keywords else " with these arguments"
    remedy = _REMEDIES.get(name, _GENERAL_REMEDY)
    return ModelError(f"{name}{how} is not supported on values that depend on random variables. {remedy}")


def call(name: str, args: tuple, keywords: dict, original: Callable | None = None) -> Any:
    if keywords.get("out") is not None:
        raise ModelError("An array cannot take a graph value in place. Write x = x + value, not x += value.")
    if name in ELEMENTWISE:
        args = with_reference_rows_kept(args)
    nodes = nodes_in([args, *keywords.values()])
    is_ours = _accepts(name, args, keywords)
    if not all(node.op == "data" for node in nodes):
        if not is_ours:
            raise _unsupported(name, keywords)
        return _FUNCTIONS[name](*args, **keywords)
    if (summary := answered(name, args, keywords)) is not None:
        return summary
    has_labels = any(node.kind == "label" for node in nodes) or any(isinstance(arg, str) for arg in args)
    if not is_ours or name in _LEFT_TO_NUMPY or (has_labels and name not in _MOVES_LABELS):
        return keeping_summaries(name, partial(in_numpy, name, original, args, keywords, nodes), nodes)
    return keeping_summaries(name, partial(_FUNCTIONS[name], *args, **keywords), nodes)
