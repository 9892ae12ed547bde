"""The elementwise primitives: one row each, with the NumPy value and the derivative.

A derivative rule takes the cotangent `g`, the result `y` and the arguments, and gives the
cotangent of one argument.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from math import pi, sqrt
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError
from credent.graph.axes import broadcast
from credent.graph.clock import loading
from credent.graph.node import PRIMITIVES, Node, Primitive, as_node, make

_SHORT = 64

Rule = Callable[..., Node] | None


@dataclass(frozen=True)
class Elementwise:
    value: Callable[..., Any]
    # One rule an argument; None, or no entry, where the derivative is zero.
    rules: tuple[Rule, ...] = ()
    # "float", "bool", "int", or "same" to keep whole numbers whole.
    kind: str = "float"
    # The value is written in other primitives, and the compiler uses that same definition.
    composite: bool = False


def apply(op: str, *operands: Any) -> Node:
    args = [as_node(operand) for operand in operands]
    shape, axes = broadcast([(arg.shape, arg.axes) for arg in args])
    kinds = [arg.kind for arg in args]
    if "label" in kinds:
        names = [name for arg in args if arg.kind == "label" for name in sorted(arg.attr.inputs)]
        subject = repr(names[0]) if names else "A value"
        if any(arg.is_data and arg.value.dtype.kind in "Mm" for arg in args):
            raise DataError(
                f"{subject} gives dates or durations here, and arithmetic needs numbers. Divide a difference "
                'by a unit, as in (t - t.min()) / np.timedelta64(1, "D").'
            )
        raise DataError(
            f"{subject} holds labels, not numbers, so it cannot be used in arithmetic. Use it to index a "
            "variable declared with over=, or compare it: (column == 'label')."
        )
    return make(op, args, shape, axes, result_kind(op, kinds))


def result_kind(op: str, kinds: list[str]) -> str:
    if ELEMENTWISE[op].kind != "same":
        return ELEMENTWISE[op].kind
    carried = set(kinds[1:] if op == "where" else kinds)
    return "float" if "float" in carried else "bool" if op == "where" and carried == {"bool"} else "int"


def _special(name: str) -> Callable[..., Any]:
    """A function of scipy.special, imported on first use because the import is slow."""

    def call(*args: Any) -> Any:
        with loading:
            function = getattr(import_module("scipy.special"), name)
        return function(*args)

    return call


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def _expit(x: Any) -> Any:
    # It shares its exponential with softplus, of which it is the derivative.
    small = np.exp(-np.abs(x))
    # NumPy's `where` branches, and mixed signs make that several times slower.
    above = np.where(x < 0.0, small, 1.0) if isinstance(x, Node) else np.maximum(small, x >= 0.0)
    return above / (1.0 + small)


def _sign(x: Any) -> Any:
    return np.where(x > 0.0, 1.0, np.where(x < 0.0, -1.0, x))


def _by_differences(op: str, position: int) -> Rule:
    """The derivative in a positive shape parameter, for which no closed form exists.

    Five points leave a relative error near 1e-10. An error in a gradient can only slow a
    Metropolis-corrected sampler, never bias it.
    """

    def rule(g: Node, y: Node, *args: Node) -> Node:
        at = args[position]
        step = 2e-3 * np.minimum(at, np.sqrt(at))

        def shifted(steps: float) -> Node:
            return apply(op, *args[:position], at + steps * step, *args[position + 1 :])

        return g * (8.0 * (shifted(1) - shifted(-1)) - (shifted(2) - shifted(-2))) / (12.0 * step)

    return rule


def _gamma_density(a: Node, x: Node) -> Node:
    return np.exp((a - 1.0) * np.log(x) - x - lgamma(a))


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return np.exp((a - 1.0) * np.log(x) + (b - 1.0) * np.log1p(-x) + lgamma(a + b) - lgamma(a) - lgamma(b))


def _inverse(name: str, forward: str, shapes: int) -> Elementwise:
    """The inverse of `forward` in its last argument, differentiated implicitly."""

    def slope(position: int, g: Any, x: Node, args: tuple[Node, ...]) -> Node:
        rule = ELEMENTWISE[forward].rules[position]
        assert rule is not None
        return rule(g, args[-1], *args[:-1], x)

    def by_probability(g: Node, x: Node, *args: Node) -> Node:
        return g / slope(shapes, 1.0, x, args)

    def by_shape(position: int) -> Rule:
        return lambda g, x, *args: slope(position, -by_probability(g, x, *args), x, args)

    return Elementwise(_special(name), (*map(by_shape, range(shapes)), by_probability))


def _undefined(g: Node, y: Node, *args: Node) -> Node:
    raise ModelError(f"{y.op} has no derivative here, so its argument must not depend on a random variable.")


ELEMENTWISE: dict[str, Elementwise] = {
    "add": Elementwise(np.add, (lambda g, y, a, b: g, lambda g, y, a, b: g), "same"),
    "subtract": Elementwise(np.subtract, (lambda g, y, a, b: g, lambda g, y, a, b: -g), "same"),
    "multiply": Elementwise(np.multiply, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a), "same"),
    "divide": Elementwise(np.divide, (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y)),
    "negative": Elementwise(np.negative, (lambda g, y, x: -g,), "same"),
    "power": Elementwise(
        np.power,
        (
            lambda g, y, a, b: g * b * a ** np.where(b == 0.0, 0.0, b - 1.0),
            lambda g, y, a, b: g * y * np.log(np.where(a == 0.0, 1.0, a)),
        ),
    ),
    "sqrt": Elementwise(np.sqrt, (lambda g, y, x: 0.5 * g / y,)),
    "exp": Elementwise(np.exp, (lambda g, y, x: g * y,)),
    "expm1": Elementwise(np.expm1, (lambda g, y, x: g * np.exp(x),)),
    "log": Elementwise(np.log, (lambda g, y, x: g / x,)),
    "log1p": Elementwise(np.log1p, (lambda g, y, x: g / (1.0 + x),)),
    "absolute": Elementwise(np.abs, (lambda g, y, x: g * np.sign(x),), "same"),
    "sign": Elementwise(_sign, kind="same", composite=True),
    "floor": Elementwise(np.floor),
    "rint": Elementwise(np.rint),
    "trunc": Elementwise(np.trunc, kind="int"),
    "maximum": Elementwise(
        np.maximum,
        (lambda g, y, a, b: np.where(a >= b, g, 0.0), lambda g, y, a, b: np.where(a >= b, 0.0, g)),
        "same",
    ),
    # At a tie maximum follows a and minimum follows b, so that a formula in both has the right derivative.
    "minimum": Elementwise(
        np.minimum,
        (lambda g, y, a, b: np.where(a < b, g, 0.0), lambda g, y, a, b: np.where(a < b, 0.0, g)),
        "same",
    ),
    "where": Elementwise(
        np.where,
        (None, lambda g, y, c, a, b: np.where(c, g, 0.0), lambda g, y, c, a, b: np.where(c, 0.0, g)),
        "same",
    ),
    "less": Elementwise(np.less, kind="bool"),
    "less_equal": Elementwise(np.less_equal, kind="bool"),
    "equal": Elementwise(np.equal, kind="bool"),
    "not_equal": Elementwise(np.not_equal, kind="bool"),
    "logical_and": Elementwise(np.logical_and, kind="bool"),
    "logical_or": Elementwise(np.logical_or, kind="bool"),
    "logical_not": Elementwise(np.logical_not, kind="bool"),
    "hold": Elementwise(lambda x: x, composite=True),
    "sin": Elementwise(np.sin, (lambda g, y, x: g * np.cos(x),)),
    "cos": Elementwise(np.cos, (lambda g, y, x: -g * np.sin(x),)),
    "arcsin": Elementwise(np.arcsin, (lambda g, y, x: g / np.sqrt(1.0 - x * x),)),
    "arccos": Elementwise(np.arccos, (lambda g, y, x: -g / np.sqrt(1.0 - x * x),)),
    "arcsinh": Elementwise(np.arcsinh, (lambda g, y, x: g / np.sqrt(1.0 + x * x),)),
    "arctan2": Elementwise(
        np.arctan2,
        (lambda g, y, a, b: g * b / (a * a + b * b), lambda g, y, a, b: -g * a / (a * a + b * b)),
    ),
    "tanh": Elementwise(np.tanh, (lambda g, y, x: g * (1.0 - y * y),)),
    "softplus": Elementwise(_softplus, (lambda g, y, x: g * expit(x),), composite=True),
    "expit": Elementwise(_expit, (lambda g, y, x: g * y * expit(-x),), composite=True),
    "gammaln": Elementwise(_special("gammaln"), (lambda g, y, x: g * apply("psi", x),)),
    "psi": Elementwise(_special("psi"), (_undefined,)),
    "erf": Elementwise(_special("erf"), (lambda g, y, x: g * (2 / sqrt(pi)) * np.exp(-x * x),)),
    "erfc": Elementwise(_special("erfc"), (lambda g, y, x: g * (-2 / sqrt(pi)) * np.exp(-x * x),)),
    "i0e": Elementwise(_special("i0e"), (lambda g, y, x: g * (apply("i1e", x) - np.sign(x) * y),)),
    "i1e": Elementwise(
        _special("i1e"),
        (lambda g, y, x: g * np.where(x == 0.0, 0.5, apply("i0e", x) - y * (np.sign(x) + 1.0 / x)),),
    ),
    "erfinv": _inverse("erfinv", "erf", 0),
    "ndtr": Elementwise(
        lambda x: 0.5 * _special("erfc")(-x / sqrt(2)),
        (lambda g, y, x: g * np.exp(-0.5 * x * x) / sqrt(2 * pi),),
        composite=True,
    ),
    "ndtri_exp": _inverse("ndtri_exp", "log_ndtr", 0),
    "log_ndtr": Elementwise(
        _special("log_ndtr"), (lambda g, y, x: g * np.exp(-0.5 * x * x - y) / sqrt(2 * pi),)
    ),
    "ndtri": Elementwise(_special("ndtri"), (lambda g, y, p: g * sqrt(2 * pi) * np.exp(0.5 * y * y),)),
    "gammainc": Elementwise(
        _special("gammainc"), (_by_differences("gammainc", 0), lambda g, y, a, x: g * _gamma_density(a, x))
    ),
    "gammaincc": Elementwise(
        _special("gammaincc"), (_by_differences("gammaincc", 0), lambda g, y, a, x: -g * _gamma_density(a, x))
    ),
    "betainc": Elementwise(
        _special("betainc"),
        (
            _by_differences("betainc", 0),
            _by_differences("betainc", 1),
            lambda g, y, a, b, x: g * _beta_density(a, b, x),
        ),
    ),
    "betaincc": Elementwise(
        _special("betaincc"),
        (
            _by_differences("betaincc", 0),
            _by_differences("betaincc", 1),
            lambda g, y, a, b, x: -g * _beta_density(a, b, x),
        ),
    ),
    "gammaincinv": _inverse("gammaincinv", "gammainc", 1),
    "gammainccinv": _inverse("gammainccinv", "gammaincc", 1),
    "betaincinv": _inverse("betaincinv", "betainc", 2),
    "betainccinv": _inverse("betainccinv", "betaincc", 2),
}

softplus = partial(apply, "softplus")
expit: Callable[..., Node] = partial(apply, "expit")
lgamma = partial(apply, "gammaln")
hold = partial(apply, "hold")


def align(array: np.ndarray, rank: int) -> np.ndarray:
    """Insert axes after the leading axis of draws, so that NumPy broadcasts as the graph does."""
    return array.reshape(array.shape[:1] + (1,) * (rank + 1 - array.ndim) + array.shape[1:])


def _value(node: Node, *arrays: np.ndarray) -> np.ndarray:
    function = ELEMENTWISE[node.op].value
    aligned = [align(array, node.ndim).astype(float, copy=False) for array in arrays]
    # NumPy is slow over a short innermost axis, so for a short vector the draws go innermost.
    is_short = (
        node.ndim == 1 and node.size < _SHORT < max(map(len, arrays)) and isinstance(function, np.ufunc)
    )
    return function(*aligned, order="F") if is_short else function(*aligned)


def _pullback(node: Node, cotangent: Node, position: int) -> Node | None:
    rules = ELEMENTWISE[node.op].rules
    rule = rules[position] if position < len(rules) else None
    return None if rule is None else rule(cotangent, node, *node.args)


PRIMITIVES.update(dict.fromkeys(ELEMENTWISE, Primitive(_value, _pullback)))
