"""The values that finite variables can take together, and what holds at all of them."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from credent.distributions.support import Integers, Support
from credent.graph.evaluate import evaluate
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, ancestors, variables_in

# The most elements that any one array of a sum may have, beyond those that it had before.
MOST_ELEMENTS = 4e6
_MOST_VALUES = 1e6
# An expression built without these is smooth, so if it is not zero at one point it is almost nowhere.
_KINKS = frozenset(
    {"less", "less_equal", "equal", "not_equal", "maximum", "minimum", "max", "absolute", "sign"}
    | {"floor", "trunc", "rint"}
)


def guarded(term: Node) -> Node:
    """NaN, from a parameter that this value makes invalid, counts as impossible and has no gradient."""
    return np.where(term > -np.inf, term, -np.inf)


def _reach(bound: Node, choices: Mapping[Node, np.ndarray]) -> np.ndarray:
    """Every value of a bound."""
    if bound.op == "variable":
        return choices[bound]
    own = {node: choices[node] for node in variables_in([bound])}
    return evaluate([bound], joint_values(own, bound.size))[0]


def values_in(support: Support, supports: Mapping[Node, Support]) -> np.ndarray | None:
    """The values that any element can take. Its bounds may depend on the finite variables in `supports`."""
    if not isinstance(support, Integers) or not support.is_bounded():
        return support.enumerate()
    lower, upper = support.ends()
    if lower.is_data and upper.is_data:
        return None if np.max(upper.value - lower.value, initial=0) > _MOST_VALUES else support.enumerate()
    try:
        # Found once for both bounds, or a chain of such variables would take exponential time.
        choices = {node: _required(node, supports) for node in variables_in([lower, upper])}
        first, last = _reach(lower, choices).min(), _reach(upper, choices).max()
    except NoSuchForm:
        return None
    return np.arange(math.ceil(first), math.floor(last) + 1) if 0 <= last - first <= _MOST_VALUES else None


def _required(node: Node, supports: Mapping[Node, Support]) -> np.ndarray:
    values = values_in(supports[node], supports) if node in supports else None
    if values is None:
        raise NoSuchForm
    return values


def grid_of(scalars: Iterable[Node], supports: Mapping[Node, Support], size: int) -> dict[Node, np.ndarray]:
    """Every joint value of some finite scalars, along a first axis, if arrays of `size` can afford one."""
    return joint_values({node: _required(node, supports) for node in scalars}, size)


def joint_values(choices: Mapping[Node, np.ndarray], size: int) -> dict[Node, np.ndarray]:
    if (
        any(node.size != 1 for node in choices)
        or math.prod(map(len, choices.values())) * size > MOST_ELEMENTS
    ):
        raise NoSuchForm
    grids = np.meshgrid(*choices.values(), indexing="ij")
    return {node: grid.reshape(-1, *node.shape) for node, grid in zip(choices, grids, strict=True)}


def require_positive(quantities: list[Node], supports: Mapping[Node, Support]) -> None:
    """Raises NoSuchForm unless they are positive at every finite value, and at an arbitrary continuous one.

    A closed form under a flat prior needs this, since it has no meaning where the data say too little.
    """
    nodes = ancestors(quantities)
    smooth: set[Node] = set()
    variables = [node for node in nodes if node.op == "variable"]
    finite = [
        node for node in variables if node.kind != "float" or (node in supports and supports[node].discrete)
    ]
    for node in nodes:
        if (node.op == "variable" and node not in finite) or not smooth.isdisjoint(node.args):
            smooth.add(node)
    if any(node.op in _KINKS for node in smooth):
        raise NoSuchForm
    rng = np.random.default_rng(0)
    points = {node: rng.uniform(0.3, 0.7, (1, *node.shape)) for node in variables}
    points |= grid_of(finite, supports, max(node.size for node in nodes) if finite else 1)
    with np.errstate(all="ignore"):
        if not all((values > 0).all() for values in evaluate(quantities, points)):
            raise NoSuchForm
