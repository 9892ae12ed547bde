"""Reverse-mode differentiation, from a graph to a graph."""

from collections.abc import Sequence

import numpy as np

from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import PRIMITIVES, Node, ancestors, data
from credent.graph.structural import expand, scatter, scatter_parts, sum_to, total

# The function inside a scan or an ode may hold a branch.
_BRANCHES = frozenset(["where", "maximum", "minimum", "max", "scan", "ode"])
_KEEPS_ZEROS = frozenset(["add", "subtract", "negative", "where", "maximum", "minimum"])
_ONLY_MOVES = frozenset(["take", "scatter", "reshape", "expand", "sum", "max", "cumsum"])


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
    if node.op in _KEEPS_ZEROS or node.op in _ONLY_MOVES:
        return False
    if node.op in ("multiply", "matmul") and (other := node.args[1 - position]).is_data:
        with data_work:
            return not np.isfinite(other.value).all()
    return True


def _zero_where_unused(node: Node, cotangent: Node, part: Node) -> Node:
    """A primitive that mixes its elements counts as unused only if all of its result is."""
    is_used = cotangent if node.op in ELEMENTWISE else total(abs(cotangent))
    return np.where(is_used, part, 0.0)


def _may_share(part: Node) -> bool:
    """Overlapping slices, as in x[1:] - x[:-1], would wait for each other's stores in a shared array."""
    return part.op == "scatter" and not part.size < 2 * part.args[0].size <= 2 * part.size


def _added(parts: list[Node]) -> Node:
    """Scatters share one array, or picking n elements one at a time would cost n arrays of zeros."""
    if len(parts) == 1:
        return parts[0]
    scatters = [part for part in parts if _may_share(part)]
    if len(scatters) > 1:
        merged = scatter([pair for part in scatters for pair in scatter_parts(part)], parts[0].shape)
        parts = [merged, *(part for part in parts if not _may_share(part))]
    return sum(parts[1:], parts[0])


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The derivative of the sum of `output` with respect to each input.

    A branch that is not taken contributes zero even where its own derivative is infinite or NaN.
    """
    active = set(inputs)
    order = ancestors([output], active)
    for node in order:
        if node.kind == "float" and any(arg in active for arg in node.args):
            active.add(node)
    cotangents = {output: [expand(data(1.0), output.shape)]}
    # Nodes whose cotangent may hold zeros that mean "unused", which must stay zero.
    partly_unused: set[Node] = set()
    for node in reversed(order):
        if node not in cotangents or node not in active:
            continue
        cotangent = _added(cotangents.pop(node))
        for position, arg in enumerate(node.args):
            part = PRIMITIVES[node.op].pullback(node, cotangent, position) if arg in active else None
            if part is None:
                continue
            if node in partly_unused and _may_turn_zero_to_nan(node, position):
                part = _zero_where_unused(node, cotangent, part)
            if arg.args and (node in partly_unused or _leaves_some_out(node)):
                partly_unused.add(arg)
            cotangents.setdefault(arg, []).append(sum_to(part, arg.shape))
    return [
        _added(cotangents[node]) if node in cotangents else expand(data(0.0), node.shape) for node in inputs
    ]
