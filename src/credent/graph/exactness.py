"""Finds the arithmetic whose last bit matters, which must be done as it was written.

49 * (1 / 49) is a little under 1. In a sum that is rounding, but under `floor` or `==` it is another answer.
"""

import math
from collections.abc import Sequence

from credent.graph.node import Node

# The `attr` of a product, quotient or power that may be neither regrouped nor fused with an addition.
EXACT = "exact"

_ROUNDINGS = frozenset(["floor", "rint", "trunc", "checked_index"])
_COMPARISONS = frozenset(["less", "less_equal", "equal", "not_equal"])
# The sign of each of these follows from the signs of its arguments, however they are rounded.
_KEEP_SIGNS = frozenset(
    [
        "multiply",
        "divide",
        "power",
        "negative",
        "absolute",
        "maximum",
        "minimum",
        "where",
        "hold",
        "reshape",
        "expand",
        "take",
        "scatter",
        "max",
    ]
)
# Any other function rounds differently from one library to the next, so exactness ends there.
_ARITHMETIC = _KEEP_SIGNS | {"add", "subtract", "sqrt", "sum", "cumsum"}


def exact_nodes(order: Sequence[Node]) -> set[Node]:
    """Among nodes listed arguments first, those whose value feeds a step function or is a ratio of counts."""
    exact: set[Node] = set()
    only_sign: set[Node] = set()
    for node in reversed(order):
        op, args = node.op, node.args
        if op in _COMPARISONS:
            if any(arg.equals(0) for arg in args):
                only_sign.update(args)
            elif not any(arg.equals(math.inf) or arg.equals(-math.inf) for arg in args):
                exact.update(args)
        elif op in _ROUNDINGS:
            exact.update(args)
        elif op == "sign":
            only_sign.update(args)
        elif op in _ARITHMETIC:
            if node in exact or (node in only_sign and op not in _KEEP_SIGNS):
                exact.update((node, *args))
            elif node in only_sign:
                only_sign.update(args)
            if node.attr is EXACT or (op == "divide" and all(arg.kind != "float" for arg in args)):
                exact.add(node)
    return exact
