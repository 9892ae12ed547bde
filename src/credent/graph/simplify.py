"""Rewrites a graph so that equal expressions are one node and each is computed at its smallest size.

Three normal forms do most of the work. Broadcasting moves outwards; a scalar factor moves outwards,
past sums; and a function of gathered values becomes a gather of the function. So a normal likelihood
and its gradient come out as a few plain sums of residuals, with no work on the scale inside the loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credent.graph.axes import Shape
from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import Node, ancestors, data, make
from credent.graph.structural import positions, scatter_parts

_LARGEST_UNROLLED_POWER = 16


class Simplifier:
    """Call it on each root. Results share their common parts, and have plain axes.

    `split_sums` turns the sum of a + b into two sums, which suits the terms of a log density.
    `primitives_only` replaces composite functions by their definitions.
    """

    def __init__(self, *, split_sums: bool = False, primitives_only: bool = False) -> None:
        self._split_sums = split_sums
        self._primitives_only = primitives_only
        self._done: dict[Node, Node] = {}
        self._unique: dict[Any, Node] = {}
        self._arrays: dict[Any, list[Node]] = {}

    def __call__(self, root: Node) -> Node:
        done = self._done
        for node in ancestors([root], done):
            if node.op == "variable":
                result = node
            elif node.op == "data":
                result = self._data(node.value)
            elif node.op in ELEMENTWISE:
                result = self._apply(node.op, *(done[arg] for arg in node.args), kind=node.kind)
            else:
                args = [done[arg] for arg in node.args]
                rule: Callable[..., Node] | None = getattr(self, f"_rewrite_{node.op}", None)
                result = (
                    rule(node, *args) if rule else self._node(node.op, args, node.shape, node.kind, node.attr)
                )
            done[node] = done[result] = result
        return done[root]

    # Making nodes

    def _data(self, value: Any) -> Node:
        value = np.asarray(value)
        if not value.shape:
            key = ("number", value.dtype.kind, value.item())
            return self._unique[key] if key in self._unique else self._unique.setdefault(key, data(value))
        with data_work:
            alike = self._arrays.setdefault((value.shape, value.dtype.kind, value.flat[:8].tobytes()), [])
            for node in alike:
                if node.value is value or np.array_equal(node.value, value):
                    return node
            alike.append(data(value))
            return alike[-1]

    def _node(
        self, op: str, args: Sequence[Node], shape: Shape, kind: str = "float", attr: Any = None
    ) -> Node:
        key = (op, tuple(map(id, args)), shape, attr)
        node = self._unique.get(key)
        if node is None:
            node = make(op, args, shape, None, kind, attr)
            node = self._unique[key] = self._data(node.value) if node.is_data else node
        return node

    def _expand(self, x: Node, shape: Shape) -> Node:
        if x.shape == shape:
            return x
        # Data is not folded here: a broadcast constant is worth recognising later.
        x = x.args[0] if x.op == "expand" else x
        key = ("expand", id(x), shape)
        return self._unique.setdefault(key, Node("expand", (x,), shape, None, x.kind))

    def _reshape(self, x: Node, shape: Shape) -> Node:
        x = x.args[0] if x.op == "reshape" else x
        if x.shape == shape:
            return x
        if x.op == "expand" and x.args[0].size == 1:
            return self._expand(self._reshape(x.args[0], ()), shape)
        if not x.shape:
            return self._expand(x, shape)
        factor, rest = self._factor(x)
        if factor is not None:
            return self._times(factor, self._reshape(rest, shape))
        return self._node("reshape", [x], shape, x.kind)

    def _apply(self, op: str, *operands: Node | float, kind: str | None = None) -> Node:
        args = [operand if isinstance(operand, Node) else self._data(operand) for operand in operands]
        shape = _common_shape(args)
        args = [arg.args[0] if arg.op == "expand" else arg for arg in args]
        args = [self._reshape(arg, ()) if arg.size == 1 and arg.shape else arg for arg in args]
        kind = kind or ("bool" if ELEMENTWISE[op].kind == "bool" else "float")
        result = None
        if not all(arg.is_data for arg in args):
            rule = getattr(self, f"_simplify_{op}", None)
            result = rule(*args) if rule else None
            if result is None:
                result = self._inside_gather(op, args, kind)
            if result is None and self._primitives_only and ELEMENTWISE[op].composite:
                result = self(ELEMENTWISE[op].value(*args))
        if result is None:
            result = self._node(op, args, _common_shape(args), kind)
        return self._expand(result, shape)

    def _inside_gather(self, op: str, args: list[Node], kind: str) -> Node | None:
        arrays = [arg for arg in args if arg.shape]
        if not arrays or any(arg.op != "take" for arg in arrays):
            return None
        source, index = arrays[0].args
        if source.size >= index.size or any(
            arg.args[1] is not index or arg.args[0].shape != source.shape for arg in arrays
        ):
            return None
        inner = self._apply(op, *(arg.args[0] if arg.shape else arg for arg in args), kind=kind)
        return self._take(inner, index)

    # Scalar factors

    def _factor(self, x: Node) -> tuple[Node | None, Node]:
        """Split off the factor: a scalar for an array, a known number for a scalar."""
        if x.op == "multiply" and not x.args[0].shape and (x.shape or x.args[0].is_data):
            return x.args[0], x.args[1]
        return None, x

    def _times(self, *factors: Node | float | None) -> Node:
        first, *others = (factor for factor in factors if factor is not None)
        for other in others:
            first = self._apply("multiply", first, other)
        return first if isinstance(first, Node) else self._data(first)

    def _simplify_multiply(self, a: Node, b: Node) -> Node | None:
        if not b.shape and (a.shape or b.is_data):
            a, b = b, a
        if a.equals(1) or a.equals(0):
            return b if a.equals(1) else self._data(0.0)
        factor_b, rest_b = self._factor(b)
        if not a.shape and (b.shape or a.is_data):
            if factor_b is not None:
                return self._times(self._times(a, factor_b), rest_b)
            return self._node("multiply", [a, b], b.shape)
        factor_a, rest_a = self._factor(a)
        if factor_a is None and factor_b is None:
            return self._unique.get(("multiply", (id(b), id(a)), _common_shape([a, b]), None))
        return self._times(self._times(factor_a, factor_b), self._times(rest_a, rest_b))

    def _simplify_divide(self, a: Node, b: Node) -> Node | None:
        # Whole numbers are really divided, so that 49 / 49 is exactly 1.
        if a.kind == "float" and not a.equals(1) and (b.is_data or b.size < a.size or _is_gather(b)):
            return self._times(a, self._apply("divide", 1.0, b))
        (factor_a, rest_a), (factor_b, rest_b) = self._factor(a), self._factor(b)
        if not a.equals(1) and not a.shape and a.kind == "float" and (b.shape or not a.is_data):
            return self._times(a, self._apply("divide", 1.0, b))
        if factor_a is None and factor_b is None:
            return None
        reciprocal = None if factor_b is None else self._apply("divide", 1.0, factor_b)
        return self._times(self._times(factor_a, reciprocal), self._apply("divide", rest_a, rest_b))

    def _simplify_negative(self, x: Node) -> Node:
        return self._times(-1.0, x)

    def _simplify_subtract(self, a: Node, b: Node) -> Node:
        return self._apply("add", a, self._times(-1.0, b))

    def _simplify_add(self, a: Node, b: Node) -> Node | None:
        if a.equals(0) or b.equals(0):
            return b if a.equals(0) else a
        (factor_a, rest_a), (factor_b, rest_b) = self._factor(a), self._factor(b)
        if rest_a is rest_b:
            both = self._apply("add", *(1.0 if factor is None else factor for factor in (factor_a, factor_b)))
            return self._times(both, rest_a)
        if factor_a is factor_b and factor_a is not None:
            return self._times(factor_a, self._apply("add", rest_a, rest_b))
        if a.shape == b.shape and _is_sparse(a) and _is_sparse(b):
            return self._node("scatter", a.args + b.args, a.shape)
        return None

    # Functions

    def _simplify_log(self, x: Node) -> Node | None:
        if x.op == "exp":
            return x.args[0]
        if x.op == "expit":
            return self._times(-1.0, self._apply("softplus", self._times(-1.0, x.args[0])))
        if x.op == "sqrt":
            return self._times(0.5, self._apply("log", x.args[0]))
        if x.op == "divide" and x.args[0].equals(1):
            return self._times(-1.0, self._apply("log", x.args[1]))
        return None

    def _simplify_log1p(self, x: Node) -> Node | None:
        factor, rest = self._factor(x)
        if factor is not None and factor.equals(-1) and rest.op == "expit":
            return self._times(-1.0, self._apply("softplus", rest.args[0]))
        return None

    def _simplify_absolute(self, x: Node) -> Node | None:
        factor, rest = self._factor(x)
        return self._apply("absolute", rest) if factor is not None and factor.equals(-1) else None

    def _simplify_power(self, x: Node, exponent: Node) -> Node | None:
        if exponent.is_data and not exponent.shape:
            power = float(exponent.value)
            if power < 0 and (2 * power).is_integer():
                return self._apply("divide", 1.0, self._apply("power", x, -power))
            if power == 0.5:
                return self._apply("sqrt", x)
            if power.is_integer() and power <= _LARGEST_UNROLLED_POWER:
                half = self._apply("power", x, power // 2) if power > 1 else 1.0
                return self._times(half, half, x if power % 2 else None)
        return self(_power_by_logs(x, exponent)) if self._primitives_only else None

    def _simplify_where(self, condition: Node, a: Node, b: Node) -> Node | None:
        if condition.is_data:
            with data_work:
                return a if condition.value.all() else None if condition.value.any() else b
        return a if a is b else None

    def _simplify_logical_and(self, a: Node, b: Node) -> Node | None:
        for known, other in ((a, b), (b, a)):
            if known.is_data and other.kind == "bool" and known.value.all():
                return other
        return None

    # Structure

    def _rewrite_expand(self, node: Node, x: Node) -> Node:
        return self._expand(x, node.shape)

    def _rewrite_reshape(self, node: Node, x: Node) -> Node:
        return self._reshape(x, node.shape)

    def _rewrite_take(self, node: Node, x: Node, index: Node) -> Node:
        return self._take(x, index)

    def _take(self, x: Node, index: Node) -> Node:
        x = x.args[0] if x.op == "reshape" else x
        if x.size == 1 or (x.op == "expand" and x.args[0].size == 1):
            return self._expand(self._reshape(x.args[0] if x.op == "expand" else x, ()), index.shape)
        if index.is_data and not x.is_data:
            with data_work:
                if x.op == "expand":
                    spread = np.broadcast_to(positions(x.args[0].shape), x.shape)
                    return self._take(
                        x.args[0], self._data(spread.flat[index.value.ravel()].reshape(index.shape))
                    )
                if x.op == "take" and x.args[1].is_data:
                    return self._take(x.args[0], self._data(x.args[1].value.ravel()[index.value]))
                if index.size == x.size and np.array_equal(index.value.ravel(), np.arange(x.size)):
                    return self._reshape(x, index.shape)
        return self._node("take", [x, index], index.shape, x.kind)

    def _rewrite_scatter(self, node: Node, *args: Node) -> Node:
        if len(args) == 2 and args[0].size > node.size:
            factor, rest = self._factor(args[0])
            return self._times(factor, self._node("scatter", [rest, args[1]], node.shape, node.kind))
        return self._node("scatter", args, node.shape, node.kind)

    def _rewrite_matmul(self, node: Node, a: Node, b: Node) -> Node:
        factor, rest = self._factor(b) if b.size > node.size else (None, b)
        return self._times(factor, self._node("matmul", [a, rest], node.shape, attr=node.attr))

    def _rewrite_sum(self, node: Node, x: Node) -> Node:
        if node.size == 1:
            return self._expand(self._total(x), node.shape)
        factor, rest = self._factor(x)
        return self._times(factor, self._node("sum", [rest], node.shape, node.kind, node.attr))

    def _total(self, x: Node) -> Node:
        result = self._data(0.0)
        pending: list[tuple[Node | float, Node]] = [(1.0, x)]
        while pending:
            weight, term = pending.pop()
            factor, rest = self._factor(term)
            if term.size <= 1:
                part = self._reshape(term, ()) if term.size else self._data(0.0)
                result = self._apply("add", result, self._times(weight, part))
            elif factor is not None:
                pending.append((self._times(weight, factor), rest))
            elif term.op in ("expand", "reshape") or (
                term.op == "add" and (self._split_sums or _ends_in_log(term))
            ):
                pending += [(self._times(weight, term.size / arg.size), arg) for arg in term.args]
            elif _is_gather(term):
                source, index = term.args
                with data_work:
                    uses = np.bincount(index.value.ravel(), minlength=source.size).reshape(source.shape)
                pending.append((weight, self(np.where(uses > 0, uses * source, 0.0))))
            else:
                whole = self._node("sum", [term], (), "float", tuple(range(term.ndim)))
                result = self._apply("add", result, self._times(weight, whole))
        return result


def _common_shape(args: Sequence[Node]) -> Shape:
    shapes = {arg.shape for arg in args} - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop() if shapes else ()


def _is_gather(x: Node) -> bool:
    return x.op == "take" and x.args[1].is_data and x.args[0].size < x.size


def _ends_in_log(addition: Node) -> bool:
    """Softplus does. Its logarithms are cheaper to sum on their own."""
    return addition.args[1].op == "log1p"


def _is_sparse(x: Node) -> bool:
    return x.op == "scatter" and all(values.size < x.size for values, _ in scatter_parts(x))


def _power_by_logs(x: Node, exponent: Node) -> Node:
    size = np.where(exponent == 0.0, 1.0, np.exp(exponent * np.log(abs(x))))
    if x.op == "exp" or (x.is_data and (x.value >= 0).all()):
        return size
    is_whole, is_even = exponent == np.floor(exponent), exponent == 2.0 * np.floor(0.5 * exponent)
    return size * np.where(x < 0.0, np.where(is_even, 1.0, np.where(is_whole, -1.0, np.nan)), 1.0)
