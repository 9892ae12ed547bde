"""Arithmetic that only chooses among its terms, rewritten as the choice that it makes.

Dummy coding, `a * (1 - d) + b * d`, is `np.where(d, b, a)`, and a product with a one-hot matrix is an index.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from credent.distributions.support import Support
from credent.graph.clock import data_work
from credent.graph.node import Node, ancestors, data, with_args
from credent.graph.structural import expand, plain, take
from credent.planning.ranges import is_within


class _Switch(NamedTuple):
    """A factor that is 0 or 1. Two with the same `test` and opposite senses add up to 1."""

    test: Hashable
    sense: bool


def is_complement(node: Node) -> bool:
    return node.op == "subtract" and node.args[0].is_data and bool((node.args[0].value == 1).all())


def _identity(node: Node) -> Hashable:
    return (node.shape, node.kind, node.value.tobytes()) if node.is_data else id(node)


def _switch(node: Node, supports: Mapping[Node, Support]) -> _Switch | None:
    if is_complement(node) or (node.op == "logical_not" and not node.is_data):
        inner = _switch(node.args[-1], supports)
        return None if inner is None else _Switch(inner.test, not inner.sense)
    is_cast = node.op in ("trunc", "reshape") and node.shape == node.args[0].shape
    if is_cast or (node.op in ("multiply", "add") and node.args[1].equals(node.op == "multiply")):
        return _switch(node.args[0], supports)
    if node.op in ("less", "less_equal"):
        is_strict = node.op == "less"
        return _Switch(("less", *map(_identity, node.args[:: 1 if is_strict else -1])), is_strict)
    if node.op in ("equal", "not_equal"):
        return _Switch(("equal", *map(_identity, node.args)), node.op == "equal")
    is_bit = node.kind == "bool" or (node.kind == "int" and is_within(supports.get(node), 0, 1))
    return _Switch(id(node), True) if is_bit and not node.is_data else None


def _factors(node: Node) -> list[Node]:
    found, pending = [], [node]
    while pending:
        last = pending.pop()
        if last.op == "multiply" and last.args[0] is not last.args[1]:
            pending += last.args
        else:
            found.append(plain(last) if last.is_data else last)
    return found


def _switched_sum(node: Node, supports: Mapping[Node, Support]) -> Node:
    """A sum of two products that a random switch turns on in turn."""
    left, right = map(_factors, node.args)
    switches = {_switch(factor, supports): at for at, factor in enumerate(right)}
    for at, factor in enumerate(left):
        switch = _switch(factor, supports)
        other = None if switch is None else switches.get(_Switch(switch.test, not switch.sense))
        if other is not None:
            first, second = (
                _product(side[:skip] + side[skip + 1 :]) for side, skip in ((left, at), (right, other))
            )
            return expand(np.where(plain(factor) != 0, first, second), node.shape, node.axes)
    return node


def _product(factors: list[Node]) -> Node:
    product = plain(factors[0]) if factors else data(1.0)
    for factor in factors[1:]:
        product = product * plain(factor)
    return product


def _picked(node: Node) -> Node:
    """A matrix times a vector, as an index if no row has two entries."""
    matrix = node.args[0].value.T if node.attr[0] else node.args[0].value
    if np.count_nonzero(matrix) > len(matrix) or (np.count_nonzero(matrix, axis=1) > 1).any():
        return node
    picked = take(node.args[1], data((matrix != 0).argmax(axis=1))) * data(matrix.sum(axis=1))
    return expand(picked, node.shape, node.axes)


def as_selections(root: Node, supports: Mapping[Node, Support]) -> Node:
    """The same value, with each sum of which only one term is ever on written as a choice."""
    done: dict[Node, Node] = {}
    # The elements of each node that are not known to be zero.
    live: dict[Node, np.ndarray] = {}
    with data_work:
        for node in ancestors([root]):
            new = with_args(node, [done[arg] for arg in node.args])
            live[node] = np.array(True)
            if node.is_data and node.kind != "label":
                live[node] = node.value != 0
            elif node.op == "multiply":
                live[node] = live[node.args[0]] & live[node.args[1]]
            elif node.op == "add":
                first, second = (live[arg] for arg in node.args)
                live[node] = first | second
                if not (first.any() and second.any()):
                    new = expand(new.args[int(second.any())], node.shape, node.axes)
                elif (first & second).any():
                    new = _switched_sum(new, supports)
                else:
                    new = expand(np.where(data(first), *map(plain, new.args)), node.shape, node.axes)
            elif node.op == "matmul" and node.ndim == 1 and node.args[0].is_data:
                new = _picked(new)
            done[node] = new
    return done[root]
