"""Which variables each expression of a model depends on, found in one pass however much they share."""

from collections.abc import Sequence

from credent.graph.node import Node, ancestors


class Lineage:
    """In a loop that carries an expression, each step depends on all before it. Each is visited once."""

    def __init__(self) -> None:
        self._names: list[str] = []
        # Bit i is set if the node depends on the variable `_names[i]`.
        self._bits: dict[Node, int] = {}
        # Expressions that a later declaration builds on.
        self.shared: set[Node] = set()

    def add(self, roots: Sequence[Node]) -> None:
        bits = self._bits
        order = ancestors(roots, bits)
        used = (*roots, *(arg for node in order for arg in node.args))
        self.shared.update(node for node in used if node.args and node in bits)
        for node in order:
            bits[node] = self._union(node.args)
            if node.op == "variable":
                bits[node] = 1 << len(self._names)
                self._names.append(node.attr)

    def _union(self, nodes: Sequence[Node]) -> int:
        bits = 0
        for node in nodes:
            bits |= self._bits[node]
        return bits

    def bits_of(self, roots: Sequence[Node]) -> int:
        """The variables in some expressions, as a set that `&` and `|` work on quickly."""
        if not all(root in self._bits for root in roots):
            self.add(roots)
        return self._union(roots)

    def variables_in(self, roots: Sequence[Node]) -> list[str]:
        return self.names_in(self.bits_of(roots))

    def names_in(self, bits: int) -> list[str]:
        names = []
        while bits:
            at = bits.bit_length() - 1
            names.append(self._names[at])
            bits ^= 1 << at
        return names[::-1]
