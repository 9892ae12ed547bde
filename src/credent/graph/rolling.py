"""Rolls a Python loop over scalars back into arrays, so that its code is compiled once, not once a pass.

Scalars that are computed by the same operations from leaves at the same depth cannot depend on each
other, so they can be the elements of one array. A recurrence has a depth for each step, and stays as it is.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import Node, ancestors, data, make, with_args
from credent.graph.structural import expand, reshape, scatter, scatter_parts, take

_FEWEST_ALIKE = 16
# A smaller graph compiles quickly as it is.
_FEWEST_NODES = 200


def _is_pick(node: Node) -> bool:
    return node.op == "take" and node.args[1].is_data and node.args[0].size > 1


def _is_wrapper(node: Node) -> bool:
    return node.op in ("reshape", "expand")


def _families(order: Sequence[Node]) -> list[list[Node]]:
    """Nodes that are alike, shallowest first. An array is alike to nothing."""
    depths: dict[Node, int] = {}
    numbers: dict[Node, int] = {}
    families: dict[Hashable, list[Node]] = defaultdict(list)
    for node in order:
        depth = depths[node] = 1 + max([depths[arg] for arg in node.args], default=0)
        key: Hashable
        if node.size != 1:
            key = id(node)
        elif node.op in ELEMENTWISE or _is_wrapper(node):
            key = (node.op, node.attr, node.kind, *[numbers[arg] for arg in node.args])
        else:
            key = ("pick", id(node.args[0])) if _is_pick(node) else (node.is_data, node.kind, depth)
        family = families[key]
        family.append(node)
        numbers[node] = id(family)
    return sorted(families.values(), key=lambda family: depths[family[0]])


class _Roller:
    def __init__(self) -> None:
        self._rebuilt: dict[Node, Node] = {}
        # The array that holds a scalar, and its position there.
        self._homes: dict[Node, tuple[Node, int]] = {}

    def rebuilt(self, node: Node) -> Node:
        if node not in self._rebuilt:
            array, position = self._homes[node]
            self._rebuilt[node] = take(array, data(np.full(node.shape, position)))
        return self._rebuilt[node]

    def visit(self, family: list[Node]) -> None:
        first = family[0]
        is_rolled = len(family) >= _FEWEST_ALIKE and not first.is_data
        if is_rolled and _is_pick(first):
            index = np.array([node.args[1].value.item() for node in family])
            array = take(self.rebuilt(first.args[0]), data(index))
        elif is_rolled and (first.op in ELEMENTWISE or _is_wrapper(first)):
            args = [self._in_a_row(nodes) for nodes in zip(*(node.args for node in family), strict=True)]
            shape = max(arg.shape for arg in args)
            array = (
                args[0] if _is_wrapper(first) else make(first.op, args, shape, None, first.kind, first.attr)
            )
        else:
            self._rebuilt |= {node: self._on_its_own(node) for node in family}
            if not is_rolled:
                return
            array = self._in_a_row(family)
        if array.shape:
            self._homes |= {node: (array, position) for position, node in enumerate(family)}
        else:
            self._rebuilt |= {node: reshape(array, node.shape) for node in family}

    def _on_its_own(self, node: Node) -> Node:
        if (
            node.op == "scatter"
            and len(node.args) >= 2 * _FEWEST_ALIKE
            and all(part.size == index.size == 1 and index.is_data for part, index in scatter_parts(node))
        ):
            index = data([index.value.item() for index in node.args[1::2]])
            return scatter([(expand(self._in_a_row(node.args[::2]), index.shape), index)], node.shape)
        return with_args(node, [self.rebuilt(arg) for arg in node.args])

    def by_home(self, nodes: Sequence[Node]) -> list[tuple[Node, list[int]]]:
        """Arrays and lone values that hold the nodes between them, each with its places in the sequence."""
        places: dict[Node, list[int]] = defaultdict(list)
        lone = []
        for at, node in enumerate(nodes):
            if node in self._homes:
                places[self._homes[node][0]].append(at)
            else:
                lone.append((self.rebuilt(node), [at]))
        return lone + [
            (take(array, data([self._homes[nodes[at]][1] for at in ats])), ats)
            for array, ats in places.items()
        ]

    def _in_a_row(self, nodes: Sequence[Node]) -> Node:
        """An array of these scalars, or one scalar if they are all the same."""
        if all(node.is_data for node in nodes):
            values = np.array([node.value.item() for node in nodes])
            return data(values[0] if values.tobytes() == values[:1].tobytes() * len(nodes) else values)
        if len({self._rebuilt.get(node, node) for node in nodes}) == 1:
            return reshape(self.rebuilt(nodes[0]), ())
        parts = [(part, data(np.reshape(ats, part.shape))) for part, ats in self.by_home(nodes)]
        return parts[0][0] if len(parts) == 1 else scatter(parts, (len(nodes),))


def roll_up(terms: Sequence[Node]) -> list[Node]:
    """Terms whose elements have the same sum."""
    order = ancestors(terms)
    families = _families(order) if len(order) >= _FEWEST_NODES else []
    if not any(len(family) >= _FEWEST_ALIKE and family[0].args for family in families):
        return list(terms)
    roller = _Roller()
    for family in families:
        roller.visit(family)
    return [part for part, _ in roller.by_home(terms)]
