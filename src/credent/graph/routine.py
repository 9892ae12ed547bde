"""A function as a closed graph, which a primitive can hold and run many times."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from credent.graph.node import LITERAL, Node, Substitution, dependents, variable
from credent.graph.simplify import Simplifier

_Made = TypeVar("_Made")


def placeholder_for(node: Node) -> Node:
    return variable("placeholder", node.shape, None, node.kind)


def taken_from_outside(output: Node, arguments: Sequence[Node]) -> list[Node]:
    """What a traced function closes over. A primitive takes these as arguments, so that rules see them."""
    inside = dependents([output], arguments)
    used = dict.fromkeys([output, *(arg for node in inside for arg in node.args)])
    return [node for node in used if node not in inside]


class Routine:
    """`output` as a function of `inputs`, which stand for the nodes given, and of nothing else."""

    def __init__(self, given: Sequence[Node], output: Node) -> None:
        self.inputs = [placeholder_for(node) for node in given]
        # Literals stay as they are, because a known exponent or position makes quicker code.
        pairs = zip(given, self.inputs, strict=True)
        replacements = {old: new for old, new in pairs if not (old.is_data and old.attr is LITERAL)}
        self.output = Simplifier()(Substitution(replacements)(output))
        self._derived: dict[Hashable, Any] = {}

    def once(self, key: Hashable, build: Callable[[], _Made]) -> _Made:
        """Something made from this routine. It is kept, since compiled code holds only its address."""
        return self._derived[key] if key in self._derived else self._derived.setdefault(key, build())
