"""Rewrites a graph so that equal expressions are one node and each is computed at its smallest size.

Three normal forms do most of the work. Broadcasting moves outwards; a scalar factor moves outwards,
past sums; and a function of gathered values becomes a gather of the function. So a normal likelihood
and its gradient come out as a few plain sums of residuals, with no work on the scale inside the loop.

A finite result changes only by rounding, unless a product of scalars overflows where the original order
did not, or the original overflowed on the way, as log(exp(1000)) does. An infinity or a NaN stays one of
the two. Where rounding itself would show, `exactness` keeps the arithmetic as written.
"""

import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

from credent.graph.axes import Shape
from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE, result_kind
from credent.graph.exactness import EXACT, exact_nodes
from credent.graph.node import PRIMITIVES, Node, ancestors
from credent.graph.structural import positions
from credent.graph.unique import UniqueNodes

_LARGEST_UNROLLED_POWER = 16


def _lowered(node: Node, graph: Sequence[Node]) -> Node | None:
    rule = PRIMITIVES[node.op].lowered
    return None if rule is None else rule(node, graph)


class Simplifier(UniqueNodes):
    """Call it on each root. Results share their common parts, and have plain axes.

    `split_sums` turns the sum of a + b into two sums, which suits the terms of a log density.
    `primitives_only` replaces composite functions by their definitions.

    Rules are found by name. For an elementwise primitive, `_simplify_<op>` takes the simplified arguments and
    gives None if it does not apply, and `_exact_<op>` takes its place where no bit may change. For any other
    primitive, `_rewrite_<op>` takes the node too, and always gives a result.
    """

    def __init__(self, *, split_sums: bool = False, primitives_only: bool = False) -> None:
        super().__init__()
        self._split_sums = split_sums
        self._primitives_only = primitives_only
        self._done: dict[Node, Node] = {}
        self._totals: dict[Node, Node] = {}

    def __call__(self, root: Node) -> Node:
        return self.together([root])[0]

    def together(self, roots: Sequence[Node]) -> list[Node]:
        """Several roots at once, so that a part they share is exact if any of them needs it to be."""
        done = self._done
        order = ancestors(roots, done)
        exact = exact_nodes(order)
        for node in order:
            args = [done[arg] for arg in node.args]
            if node in done:
                continue
            if node.op == "variable":
                result = node
            elif node.op == "data":
                result = self._data(node.value)
            elif node.op in ELEMENTWISE:
                result = self._apply(node.op, *args, exact=node in exact)
            elif self._primitives_only and (quicker := _lowered(node, order)) is not None:
                result = self(quicker)
            else:
                rule: Callable[..., Node] | None = getattr(self, f"_rewrite_{node.op}", None)
                result = (
                    rule(node, *args) if rule else self._node(node.op, args, node.shape, node.kind, node.attr)
                )
            done[node] = done[result] = result
        return [done[root] for root in roots]

    # Making nodes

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

    def _apply(self, op: str, *operands: Node | float, exact: bool = False) -> Node:
        args = [operand if isinstance(operand, Node) else self._data(operand) for operand in operands]
        shape = _common_shape(args)
        if shape:
            args = [arg.args[0] if arg.op == "expand" else arg for arg in args]
            args = [self._repeated.get(arg, arg) for arg in args]
            args = [self._reshape(arg, ()) if arg.size == 1 and arg.shape else arg for arg in args]
        result, attr = None, None
        if not all(arg.is_data for arg in args):
            rule = getattr(self, f"_simplify_{op}", None)
            if exact and hasattr(self, f"_exact_{op}"):
                rule, attr = getattr(self, f"_exact_{op}"), None if op == "add" else EXACT
            result = rule(*args) if rule else None
            if result is None and shape:
                result = self._inside_gather(op, args, exact)
            if result is None and self._primitives_only and ELEMENTWISE[op].composite:
                result = self(ELEMENTWISE[op].value(*args))
        if result is None:
            kind = result_kind(op, [arg.kind for arg in args])
            result = self._node(op, args, _common_shape(args), kind, attr)
        return self._expand(result, shape)

    def _inside_gather(self, op: str, args: list[Node], exact: bool) -> Node | None:
        # A random index is left alone: out of range it gives NaN, which not every function passes on.
        arrays = [arg for arg in args if arg.shape]
        if not arrays or not all(map(_is_gather, arrays)):
            return None
        source, index = arrays[0].args
        if any(arg.args[1] is not index or arg.args[0].shape != source.shape for arg in arrays):
            return None
        inner = self._apply(op, *(arg.args[0] if arg.shape else arg for arg in args), exact=exact)
        return self._take(inner, index)

    # Rewrites that change no bit

    def _exact_add(self, a: Node, b: Node) -> Node | None:
        return b if a.equals(0) else a if b.equals(0) else None

    def _exact_subtract(self, a: Node, b: Node) -> Node:
        return self._apply("add", a, self._times(-1, b), exact=True)

    def _exact_multiply(self, a: Node, b: Node) -> Node | None:
        return self._simplify_multiply(a, b) if any(x.equals(1) or x.equals(-1) for x in (a, b)) else None

    def _exact_divide(self, a: Node, b: Node) -> Node | None:
        return a if b.equals(1) and a.kind == "float" else None

    def _exact_power(self, x: Node, exponent: Node) -> Node | None:
        if exponent.equals(2):
            return self._apply("multiply", x, x, exact=True)
        # Only whole powers land on a step often enough to be worth the C library's call in every lane.
        return (
            self._simplify_power(x, exponent)
            if exponent.kind == "float" or exponent.size == 1 and exponent.is_data
            else None
        )

    # Scalar factors

    def _factor(self, x: Node) -> tuple[Node | None, Node]:
        """Split off the factor: a scalar for an array, a known number for a scalar."""
        if x.op == "multiply" and x.attr is None and not x.args[0].shape and (x.shape or x.args[0].is_data):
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
        if a.equals(1):
            return b
        if a.equals(0) and b.kind == "bool":
            return a
        factor_b, rest_b = self._factor(b)
        if not a.shape and (b.shape or a.is_data):
            if factor_b is not None:
                return self._times(self._times(a, factor_b), rest_b)
            return self._node("multiply", [a, b], b.shape, result_kind("multiply", [a.kind, b.kind]))
        factor_a, rest_a = self._factor(a)
        if factor_a is None and factor_b is None:
            return self._unique.get(("multiply", (id(b), id(a)), _common_shape([a, b]), None))
        return self._times(self._times(factor_a, factor_b), self._times(rest_a, rest_b))

    def _simplify_divide(self, a: Node, b: Node) -> Node | None:
        is_worth_inverting = (
            b.is_data or b.size < a.size or _is_gather(b) or not a.shape and (b.shape or not a.is_data)
        )
        # A square root's derivative divides by it too, and it is never so small that its inverse overflows.
        if (is_worth_inverting or b.op == "sqrt") and not a.equals(1):
            return None if _has_subnormals(b) else self._times(a, self._apply("divide", 1.0, b))
        (factor_a, rest_a), (factor_b, rest_b) = self._factor(a), self._factor(b)
        if factor_a is None and factor_b is None:
            return None
        inverse = None if factor_b is None else self._apply("divide", 1.0, factor_b)
        return self._times(self._times(factor_a, inverse), self._apply("divide", rest_a, rest_b))

    def _simplify_negative(self, x: Node) -> Node:
        return self._times(-1, x)

    def _simplify_subtract(self, a: Node, b: Node) -> Node:
        return self._apply("add", a, self._times(-1, b))

    def _simplify_add(self, a: Node, b: Node) -> Node | None:
        if a.equals(0) or b.equals(0):
            return self._exact_add(a, b)
        (factor_a, rest_a), (factor_b, rest_b) = self._factor(a), self._factor(b)
        if rest_a is rest_b:
            both = self._apply("add", *(1 if factor is None else factor for factor in (factor_a, factor_b)))
            return self._times(both, rest_a)
        if factor_a is factor_b and factor_a is not None:
            return self._times(factor_a, self._apply("add", rest_a, rest_b))
        return None

    # Functions

    def _simplify_log(self, x: Node) -> Node | None:
        if x.op == "exp":
            return x.args[0]
        if x.op == "expit":
            return self._times(-1, self._apply("softplus", self._times(-1, x.args[0])))
        if x.op == "sqrt":
            return self._times(0.5, self._apply("log", x.args[0]))
        if x.op == "divide" and x.args[0].equals(1):
            return self._times(-1, self._apply("log", x.args[1]))
        return None

    def _simplify_log1p(self, x: Node) -> Node | None:
        factor, rest = self._factor(x)
        if factor is not None and factor.equals(-1) and rest.op == "expit":
            return self._times(-1, self._apply("softplus", rest.args[0]))
        return None

    def _simplify_absolute(self, x: Node) -> Node | None:
        factor, rest = self._factor(x)
        return self._apply("absolute", rest) if factor is not None and factor.equals(-1) else None

    def _simplify_power(self, x: Node, exponent: Node) -> Node | None:
        if exponent.is_data and not exponent.shape:
            power = float(exponent.value)
            if -_LARGEST_UNROLLED_POWER <= power < 0 and (power.is_integer() or power == -0.5):
                return self._apply("divide", 1.0, self._apply("power", x, -power))
            if power == 0.5:
                return self._apply("sqrt", x)
            if power.is_integer() and 0 <= power <= _LARGEST_UNROLLED_POWER:
                half = self._apply("power", x, power // 2) if power > 1 else 1.0
                return self._times(half, half, x if power % 2 else None)
        # One value at a time, the C library's power is as quick.
        by_logs = self._primitives_only and (x.shape or exponent.shape)
        return self(_power_by_logs(x, exponent)) if by_logs else None

    def _simplify_where(self, condition: Node, a: Node, b: Node) -> Node | None:
        if condition.is_data:
            with data_work:
                return a if condition.value.all() else None if condition.value.any() else b
        return a if a is b else None

    def _simplify_logical_and(self, a: Node, b: Node) -> Node | None:
        for known, other in ((a, b), (b, a)):
            if known.equals(1) and other.kind == "bool":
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
        index = self._positions(index, x.size)
        if not x.size or not index.size:
            return self._expand(self._data(math.nan), index.shape)
        if x.size == 1 or (x.op == "expand" and x.args[0].size == 1):
            only = self._reshape(x.args[0] if x.op == "expand" else x, ())
            if index.is_data:
                return self._expand(only, index.shape)
            return self(np.where((index >= 0) & (index < x.size), only, math.nan))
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

    def _positions(self, index: Node, size: int) -> Node:
        """Compiled code trusts a known index, so it is checked here."""
        known = index.args[0] if index.op == "expand" else index
        if not known.is_data:
            return index
        with data_work:
            ends = (known.value.min(), known.value.max()) if known.size > 1 else known.value.ravel().tolist()
            if index.size and not all(0 <= end < size for end in ends):
                raise IndexError(f"A position lies outside an array of {size} elements.")
            if known is index and index.value.dtype == np.int64:
                return index
            return self._data(np.broadcast_to(known.value, index.shape).astype(np.int64))

    def _rewrite_scatter(self, node: Node, *args: Node) -> Node:
        indices = [self._positions(index, node.size) for index in args[1::2]]
        parts = [
            part if part.size == index.size else self._expand(self._reshape(part, ()), index.shape)
            for part, index in zip(args[::2], indices, strict=True)
        ]
        factors, rests = zip(*map(self._factor, parts), strict=True) if parts else ((), ())
        factor = factors[0] if len(set(factors)) == 1 else None
        if (
            factor is None
            or sum(part.size for part in parts) <= node.size
            or not _may_scale(factor, indices, node.size)
        ):
            factor, rests = None, tuple(parts)
        pairs = [arg for pair in zip(rests, indices, strict=True) for arg in pair]
        kind = result_kind("add", [rest.kind for rest in rests])
        return self._times(factor, self._node("scatter", pairs, node.shape, kind))

    def _rewrite_matmul(self, node: Node, a: Node, b: Node) -> Node:
        factor, rest = self._factor(b) if b.size > node.size else (None, b)
        return self._times(factor, self._node("matmul", [a, rest], node.shape, attr=node.attr))

    def _rewrite_sum(self, node: Node, x: Node) -> Node:
        if node.size == 1 or not x.size:
            return self._expand(self._total(x), node.shape)
        if node.size == x.size:
            return self._reshape(x, node.shape)
        factor, rest = self._factor(x)
        return self._times(factor, self._sum(rest, node.shape, node.attr))

    def _sum(self, x: Node, shape: Shape, over: tuple[int, ...]) -> Node:
        return self._node("sum", [x], shape, result_kind("add", [x.kind]), over)

    def _total(self, x: Node) -> Node:
        totals, pending = self._totals, [x]
        while pending:
            term = pending.pop()
            if term in totals:
                continue
            parts = self._summands(term)
            missing = [part for _, part in parts if part not in totals]
            if missing:
                pending += [term, *missing]
            elif parts:
                first, *others = (self._times(weight, totals[part]) for weight, part in parts)
                totals[term] = self._apply("add", first, *others) if others else first
            elif term.size <= 1:
                totals[term] = self._reshape(term, ()) if term.size else self._data(0)
            else:
                totals[term] = self._sum(term, (), tuple(range(term.ndim)))
        return totals[x]

    def _summands(self, term: Node) -> list[tuple[Node | int | None, Node]]:
        """One or two weights and arrays whose totals make up the term's, or none if it has to be summed."""
        if term.size <= 1:
            return []
        factor, rest = self._factor(term)
        if factor is not None:
            return [(factor, rest)]
        if term.op in ("expand", "reshape") or (
            term.op == "add" and (self._split_sums or _ends_in_log(term))
        ):
            return [(term.size // arg.size, arg) for arg in term.args]
        if not _is_gather(term):
            return []
        source, index = term.args
        with data_work:
            uses = np.bincount(index.value.ravel(), minlength=source.size).reshape(source.shape)
            is_used = uses > 0
        # An element that is never picked may be NaN.
        picked = self._apply("where", self._data(is_used), source, 0)
        return [(None, self._times(self._data(uses), picked))]


def _common_shape(args: Sequence[Node]) -> Shape:
    shapes = {arg.shape for arg in args} - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop() if shapes else ()


def _is_gather(x: Node) -> bool:
    return x.op == "take" and x.args[1].is_data and x.args[0].size < x.size


def _ends_in_log(addition: Node) -> bool:
    """Softplus does. Its logarithms are cheaper to sum on their own."""
    return addition.args[1].op == "log1p"


def _has_subnormals(x: Node) -> bool:
    """Their reciprocals overflow."""
    if not x.is_data or x.kind != "float":
        return False
    if x.size == 1:
        return 0 < abs(x.value.item()) < sys.float_info.min
    with data_work:
        return bool(((abs(x.value) < sys.float_info.min) & (x.value != 0)).any())


def _may_scale(factor: Node, indices: Sequence[Node], size: int) -> bool:
    """Whether a factor can move out of a scatter. An infinite one would turn an unreached zero into NaN."""
    if factor.is_data:
        return bool(np.isfinite(factor.value))
    with data_work:
        is_reached = np.zeros(size, bool)
        for index in indices:
            is_reached[index.value if index.is_data else []] = True
        return bool(is_reached.all())


def _power_by_logs(x: Node, exponent: Node) -> Node:
    logarithm = np.log(x if x.op == "exp" else abs(x))
    size = np.where((exponent == 0.0) | (logarithm == 0.0), 1.0, np.exp(exponent * logarithm))
    with data_work:
        if x.op == "exp" or (x.is_data and (x.value >= 0).all()):
            return size
    is_whole, is_even = exponent == np.floor(exponent), exponent == 2.0 * np.floor(0.5 * exponent)
    if_fraction = np.where(x == -np.inf, 1.0, np.nan)
    return size * np.where(x < 0.0, np.where(is_even, 1.0, np.where(is_whole, -1.0, if_fraction)), 1.0)
