"""Reverse-mode differentiation, from a graph to a graph."""

from collections.abc import Sequence

import numpy as np

from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import PRIMITIVES, Node, ancestors, data
from credent.graph.structural import expand, sum_to

_BRANCHES = frozenset(["where", "maximum", "minimum", "max"])
_KEEPS_ZEROS = frozenset(["add", "subtract", "negative", "where", "maximum", "minimum"])


def _leaves_some_out(node: Node) -> bool:
    """Whether some element of an argument may have no effect on the result."""
    if node.op != "take":
        return node.op in _BRANCHES
    x, index = node.args
    if not index.is_data or index.size < x.size:
        return True
    with data_work:
        return not np.bincount(index.value.ravel(), minlength=x.size).all()


def _may_turn_zero_to_nan(node: Node, position: int) -> bool:
    if node.op not in ELEMENTWISE or node.op in _KEEPS_ZEROS:
        return False
    if node.op == "multiply" and (other := node.args[1 - position]).is_data:
        with data_work:
            return not np.isfinite(other.value).all()
    return True


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The derivative of the sum of `output` with respect to each input.

    A branch that is not taken contributes zero even where its own derivative is infinite or NaN.
    """
    active = set(inputs)
    order = ancestors([output], active)
    for node in order:
        if node.kind == "float" and any(arg in active for arg in node.args):
            active.add(node)
    cotangents = {output: expand(data(1.0), output.shape)}
    # Nodes whose cotangent may hold zeros that mean "unused", which must stay zero.
    partly_unused: set[Node] = set()
    for node in reversed(order):
        if node not in cotangents or node not in active:
            continue
        cotangent = cotangents.pop(node)
        for position, arg in enumerate(node.args):
            part = PRIMITIVES[node.op].pullback(node, cotangent, position) if arg in active else None
            if part is None:
                continue
            if node in partly_unused and _may_turn_zero_to_nan(node, position):
                part = np.where(cotangent == 0.0, 0.0, part)
            if arg.args and (node in partly_unused or _leaves_some_out(node)):
                partly_unused.add(arg)
            part = sum_to(part, arg.shape)
            cotangents[arg] = cotangents[arg] + part if arg in cotangents else part
    return [cotangents.get(node, expand(data(0.0), node.shape)) for node in inputs]
