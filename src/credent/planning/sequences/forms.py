"""How a sequence's step depends on the state before it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, data
from credent.graph.structural import expand, plain, positions
from credent.planning.structure import owners


def at_zero(variables: Mapping[Node, object]) -> Substitution:
    return Substitution({node: data(np.zeros(node.shape), node.axes) for node in variables})


def require_owners(root: Node, groups: Mapping[Node, np.ndarray], allowed: np.ndarray) -> None:
    """Each element of an expression may depend only on the group that `allowed` gives for it."""
    found = owners(root, groups)
    if ((found >= 0) & (found != allowed)).any():
        raise NoSuchForm


def slope(root: Node, directions: Mapping[Node, Node]) -> Node:
    """As `linear_part`, with zeros where the expression does not move."""
    found = linear_part(root, directions)
    return expand(data(0.0) if found is None else plain(found), root.shape)


def unit_steps(node: Node) -> list[dict[Node, Node]]:
    """For each element of a state, a step of 1 in it at every time."""
    width = int(np.prod(node.shape[1:]))
    return [{node: data((positions(node.shape) % width == at) * 1.0)} for at in range(width)]


class Affine(NamedTuple):
    """`coefficients * before + drifts`, element by element. Both are by (transition, element)."""

    coefficients: Node
    drifts: Node


def by_element(root: Node, before: Node) -> Node:
    """A value for each of the states in `before`, by (transition, element)."""
    return plain(expand(plain(root), before.shape), (len(before), int(np.prod(before.shape[1:]))))


def elementwise_affine(root: Node, before: Node) -> Affine:
    """Raises NoSuchForm unless each element of `root` is affine in that element of `before` alone."""
    root = expand(plain(root), before.shape)
    coefficients = slope(root, {before: data(np.ones(before.shape))})
    require_owners(root, {before: positions(before.shape)}, positions(before.shape))
    return Affine(by_element(coefficients, before), by_element(at_zero({before: None})(root), before))
