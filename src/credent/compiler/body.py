"""The inside of a loop, for any back end: elementwise expressions over operands that it is handed."""

from collections.abc import Hashable

from credent.compiler import operations
from credent.compiler.lanes import Lanes, from_scalars
from credent.compiler.schedule import Index, Loop, operands
from credent.graph.node import Node


def index_key(index: Index) -> Hashable:
    """Nodes compare element by element, so they are known by identity here."""
    return id(index) if isinstance(index, Node) else index


def is_random(index: Index) -> bool:
    return isinstance(index, Node) and not index.is_data


def safe_positions(index: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
    """Whether a computed index is in range, and a position that is, whatever the index."""
    index = operations.as_number(index)
    limit = size.convert("sitofp", "double").broadcast(index.width, len(index.parts))
    in_range = (index >= 0.0) & (index < limit)
    return in_range, in_range.select(index, 0.0).convert("fptosi", "i32")


def gather(pointer: str, positions: list[Lanes], width: int) -> Lanes:
    function = positions[0].function
    return from_scalars([function.load(element_at(pointer, at)) for at in positions], width)


def element_at(pointer: str, position: Lanes) -> str:
    return position.function.let(f"getelementptr double, ptr {pointer}, {position.type} {position.name}")


class Body:
    """A back end says how to load each kind of operand, and `evaluate` does the rest."""

    inline_functions = True

    def scalar(self, node: Node) -> Lanes:
        raise NotImplementedError

    def read(self, node: Node, index: Index) -> Lanes:
        """Elements of a buffer or of data, through an index that is known."""
        raise NotImplementedError

    def buffer(self, node: Node) -> tuple[str, Lanes]:
        """The pointer to a buffer, and its size."""
        raise NotImplementedError

    def row_product(self, node: Node) -> Lanes:
        raise NotImplementedError

    def evaluate(self, loop: Loop, skipped: frozenset[Node] = frozenset()) -> dict[Node, Lanes]:
        values = {node: self.scalar(node) for node in loop.scalars}
        values |= {node: self.read(node, None) for node in loop.columns}
        values |= {node: self.read(node, None) for node, index in loop.reads if index is None}
        for node in loop.body:
            if node in skipped:
                continue
            if node.op == "matmul":
                values[node] = self.row_product(node)
            elif node.op == "take" and is_random(node.args[1]):
                pointer, size = self.buffer(node.args[0])
                in_range, at = safe_positions(values[node.args[1]], size)
                values[node] = in_range.select(gather(pointer, at.scalars(), at.width), float("nan"))
            else:
                args = [
                    values[arg] if index is None else self.read(arg, index)
                    for arg, index, _ in operands(node)
                ]
                values[node] = (
                    args[0] if node.op == "take" else operations.emit(node, args, self.inline_functions)
                )
        return values
