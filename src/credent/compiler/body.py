"""The inside of a loop, for any back end: elementwise expressions over operands that it is handed."""

from collections import defaultdict
from collections.abc import Hashable

from credent.compiler import operations
from credent.compiler.lanes import Lanes, from_scalars, join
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

    def evaluate(
        self, loop: Loop, skipped: frozenset[Node] = frozenset(), abreast: int = 1
    ) -> dict[Node, Lanes]:
        """`abreast` is how many independent uses of one function may have their instructions interleaved."""
        values = {node: self.scalar(node) for node in loop.scalars}
        values |= {node: self.read(node, None) for node in loop.columns}
        values |= {node: self.read(node, None) for node, index in loop.reads if index is None}

        def arguments(node: Node) -> list[Lanes]:
            return [
                values[arg] if index is None else self.read(arg, index) for arg, index, _ in operands(node)
            ]

        for group in _in_groups([node for node in loop.body if node not in skipped], abreast):
            node = group[0]
            if node.op == "matmul":
                values[node] = self.row_product(node)
            elif node.op == "take" and is_random(node.args[1]):
                pointer, size = self.buffer(node.args[0])
                in_range, at = safe_positions(values[node.args[1]], size)
                values[node] = in_range.select(gather(pointer, at.scalars(), at.width), float("nan"))
            elif node.op == "take":
                values[node] = arguments(node)[0]
            elif len(group) == 1:
                values[node] = operations.emit(node, arguments(node), self.inline_functions)
            else:
                joined = join([operations.as_number(arguments(member)[0]) for member in group])
                parts = operations.emit(node, [joined], self.inline_functions).split()
                count = len(parts) // len(group)
                values |= {
                    member: join(parts[at * count : (at + 1) * count]) for at, member in enumerate(group)
                }
        return values


def _in_groups(body: list[Node], largest: int) -> list[list[Node]]:
    """An order for a loop's body in which independent uses of one function, as in a softmax, come together.

    A function's instructions wait for each other, so one use alone leaves the processor partly idle.
    """
    groups = [[node] for node in body]
    if largest < 2:
        return groups
    depth: dict[Node, int] = {}
    alike = defaultdict(list)
    for node in body:
        function = operations.vector_function(node)
        depth[node] = max(depth.get(arg, 0) for arg in node.args) + (function is not None)
        if function is not None:
            alike[depth[node], function].append(node)
    if all(len(nodes) == 1 for nodes in alike.values()):
        return groups
    # Everything else waits for the first function that needs it, which keeps few values alive.
    stage = {node: level for (level, _), nodes in alike.items() for node in nodes}
    groups = [[node] for node in body if node not in stage]
    for node in reversed(body):
        for arg in node.args:
            if arg in depth and operations.vector_function(arg) is None:
                stage[arg] = min(stage.get(arg, len(body)), stage.get(node, len(body)))
    groups += [nodes[at : at + largest] for nodes in alike.values() for at in range(0, len(nodes), largest)]
    return sorted(groups, key=lambda group: stage.get(group[0], len(body)))
