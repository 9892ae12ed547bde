"""What the form of an expression says about its range, so that needless checks stay out of the density."""

from collections.abc import Mapping, Sequence

import numpy as np

from credent.distributions.support import REAL, Interval, Requirement, Support
from credent.distributions.vector_support import REAL_VECTORS, SIMPLEX
from credent.graph.clock import data_work
from credent.graph.node import Node, Substitution, ancestors, data

_MOVES = ("take", "reshape", "expand")
_TOTAL = frozenset(
    {*_MOVES, "variable", "checked_index", "scatter", "sum", "matmul", "where", "less", "less_equal", "equal"}
    | {"add", "subtract", "negative", "multiply", "exp", "expit", "softplus", "absolute"}
)


def is_within(support: Support | None, lower: float, upper: float) -> bool:
    if not isinstance(support, Interval):
        return False
    start, end = support.ends()
    return start.is_data and end.is_data and bool((start.value >= lower).all() and (end.value <= upper).all())


def is_positive(root: Node, supports: Mapping[Node, Support]) -> bool:
    """Whether an expression is positive, except perhaps at a point of no probability."""
    found: dict[Node, bool] = {}
    for node in ancestors([root]):
        if node.is_data:
            with data_work:
                found[node] = node.kind != "label" and bool((node.value > 0).all())
        elif node.op == "variable":
            support = supports.get(node)
            found[node] = (
                support is not None and not support.discrete and is_within(support, 0.0, float("inf"))
            )
        elif node.op in _MOVES or node.op in ("sqrt", "power"):
            found[node] = found[node.args[0]]
        elif node.op in ("add", "multiply", "divide", "where"):
            found[node] = all(found[arg] for arg in node.args[node.op == "where" :])
        else:
            found[node] = node.op in ("exp", "expit", "softplus")
    return found[root]


def is_defined(roots: Sequence[Node], supports: Mapping[Node, Support]) -> bool:
    """Whether the form of some expressions shows that they are numbers for any values of their variables."""

    def is_safe(node: Node) -> bool:
        if node.op in ("sqrt", "log", "divide"):
            return is_positive(node.args[-1], supports)
        return node.op in _TOTAL or (node.is_data and node.kind != "label" and np.isfinite(node.value).all())

    return all(map(is_safe, ancestors(roots)))


def _source_of_rows(node: Node) -> Node:
    """The array from which whole rows were picked, as in `phi[topic]`, or else the node itself."""
    if node.op != "take" or not node.shape or node.shape[-1:] != node.args[0].shape[-1:]:
        return node
    (source, index), length = node.args, node.shape[-1]
    # An index is affine in its random parts, so two trials show where they lead.
    picks = [part for part in ancestors([index]) if part.op == "checked_index"]
    for trial in (0, 1) if picks else (0,):
        with data_work:
            places = Substitution({part: data(np.full(part.shape, trial), part.axes) for part in picks})(
                index
            )
            if not places.is_data:
                return node
            starts = places.value - np.arange(length)
            if (starts % length).any() or (starts != starts[..., :1]).any():
                return node
    return source


def _has_rows_of_probabilities(node: Node, supports: Mapping[Node, Support]) -> bool:
    source = _source_of_rows(node)
    if source.op == "matmul" and not any(source.attr) and source.args[1].ndim == 2:
        return all(_has_rows_of_probabilities(arg, supports) for arg in source.args)
    return supports.get(source) is SIMPLEX


def always_holds(requirement: Requirement, supports: Mapping[Node, Support]) -> bool:
    """A parameter that is NaN, or at the very edge of its range, spoils the density without any check."""
    domain, value = requirement.support, requirement.value
    if domain is REAL or domain is REAL_VECTORS or (domain is not None and supports.get(value) is domain):
        return True
    if domain is SIMPLEX:
        return _has_rows_of_probabilities(value, supports)
    if type(domain) is not Interval or domain.lower is None or not domain.lower.equals(0):
        return False
    if domain.upper is None:
        return is_positive(value, supports)
    while value.op in _MOVES:
        value = value.args[0]
    return domain.upper.equals(1) and (value.op == "expit" or is_within(supports.get(value), 0.0, 1.0))
