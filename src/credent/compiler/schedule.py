"""Decides what is computed when, and fuses all work on the same number of elements into one loop.

Every loop has the same flat form: for each element, load operands, evaluate elementwise expressions
in registers, and store or add the results. Broadcasting, slicing, gathers and partial sums differ only
in the index through which they load or add. An array gets memory only if something reads it through
an index, so a likelihood and its gradient are one pass over the data.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from credent.graph.axes import Shape
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import Node, ancestors
from credent.graph.structural import kept_shape, positions, scatter_parts

# A product with a data matrix joins the loop over its rows if it has at most this many columns.
MOST_FUSED_COLUMNS = 512
_CHEAP = frozenset(
    "add multiply absolute maximum minimum where less less_equal equal not_equal logical_and logical_or "
    "logical_not reshape expand take checked_index".split()
)


class Spread(NamedTuple):
    """The index that broadcasts one shape to another."""

    small: Shape
    large: Shape


# Which element of a buffer each element of a loop uses: its own (None), by broadcasting, or from a
# node, which is data unless the index is random.
Index = Node | Spread | None


def index_array(index: Node | Spread) -> np.ndarray:
    if isinstance(index, Spread):
        return np.broadcast_to(positions(index.small), index.large).ravel()
    return index.value.ravel()


def spread(small: Shape, large: Shape) -> Spread:
    return Spread((1,) * (len(large) - len(small)) + small, large)


@dataclass(eq=False)
class Task:
    """One result of a loop.

    "store" writes `source` to the buffer of `target`; "add" adds it there through `index`; "sum" adds it
    all up; "project" multiplies it by the transpose of the data matrix that `target` names.
    """

    kind: str
    target: Node
    source: Node
    index: Index = None
    needs: set[Node] = field(default_factory=set)


@dataclass(eq=False)
class Loop:
    size: int
    tasks: list[Task]
    # The arrays computed in registers, arguments first, and the operands that they load.
    body: list[Node] = field(default_factory=list)
    scalars: list[Node] = field(default_factory=list)
    columns: list[Node] = field(default_factory=list)
    reads: list[tuple[Node, Index]] = field(default_factory=list)


def is_row_product(node: Node) -> bool:
    """A data matrix times a vector."""
    if node.op != "matmul" or node.ndim != 1 or not node.args[0].is_data:
        return False
    rows, columns = node.args[0].shape
    return 1 < columns <= MOST_FUSED_COLUMNS and rows > 1


def is_inline(node: Node) -> bool:
    """Whether one element of it can be computed without computing the others."""
    if node.op == "matmul":
        return is_row_product(node) and not node.attr[0]
    return node.op in ELEMENTWISE or node.op in ("reshape", "expand", "take", "checked_index")


def operands(node: Node) -> Iterator[tuple[Node, Index, bool]]:
    """What an inline node reads: each argument, its index, and whether it is read from memory."""
    if node.op == "take":
        if not node.args[1].is_data:
            yield node.args[1], None, False
        yield node.args[0], node.args[1], True
    elif node.op == "matmul":
        yield node.args[1], None, True
    else:
        for arg in node.args:
            if arg.size in (1, node.size):
                yield arg, None, False
            else:
                yield arg, spread(arg.shape, node.shape), not arg.is_data


def _tasks_for(node: Node) -> list[Task]:
    """The tasks that fill a node's memory. A node with none is computed by a fixed kernel."""
    if is_inline(node) or node.is_data:
        return [Task("store", node, node)]
    if node.op == "sum" and node.size == 1:
        return [Task("sum", node, node.args[0])]
    if node.op == "sum":
        return [Task("add", node, node.args[0], spread(kept_shape(node), node.args[0].shape))]
    if node.op == "scatter":
        return [Task("add", node, values, index) for values, index in scatter_parts(node)]
    return [Task("project", node, node.args[1])] if is_row_product(node) else []


class Schedule:
    """`steps` lists loops, and nodes for fixed kernels, in an order that respects their needs."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.in_memory: dict[Node, None] = dict.fromkeys(node for node in outputs if node.op != "variable")
        self.steps: list[Loop | Node] = []
        self._needs: dict[Node, frozenset[Node]] = {}
        self._computed_in: dict[Node, Loop] = {}
        for node in ancestors(outputs):
            self._note_needs(node)
        self._order()

    def _keep(self, node: Node) -> frozenset[Node]:
        if node.op in ("variable", "data"):
            return frozenset()
        self.in_memory[node] = None
        return frozenset([node])

    def _note_needs(self, node: Node) -> None:
        """Record which nodes must be in memory before this one can be used as an operand."""
        if is_inline(node):
            parts = [self._keep(arg) if stored else self._needs[arg] for arg, _, stored in operands(node)]
            self._needs[node] = parts[0].union(*parts[1:])
            return
        self._needs[node] = self._keep(node)
        if node.args and not _tasks_for(node):
            for arg in node.args:
                self._keep(arg)

    def _order(self) -> None:
        tasks: dict[Node, list[Task]] = {node: _tasks_for(node) for node in self.in_memory}
        calls = [node for node in self.in_memory if not tasks[node]]
        pending: dict[int, list[Task]] = defaultdict(list)
        for task in (task for group in tasks.values() for task in group):
            random_index = self._needs[task.index] if isinstance(task.index, Node) else frozenset()
            task.needs = {*self._needs[task.source], *random_index}
            pending[task.source.size].append(task)
        unfinished = {node: max(1, len(group)) for node, group in tasks.items()}
        finished: set[Node] = set()
        while calls or pending:
            call = next(
                (node for node in calls if all(unfinished.get(arg, 0) == 0 for arg in node.args)), None
            )
            if call is not None:
                calls = [node for node in calls if node is not call]
                self.steps.append(call)
                unfinished[call] = 0
                finished.add(call)
                continue
            ready = {
                size: [task for task in group if task.needs <= finished] for size, group in pending.items()
            }
            # A large loop waits, so that it can take all its tasks in one pass.
            size = min(
                (size for size in ready if ready[size]),
                key=lambda size: (size > 1 and len(ready[size]) < len(pending[size]), size),
            )
            pending[size] = [task for task in pending[size] if not task.needs <= finished]
            if not pending[size]:
                del pending[size]
            self._add_loop(Loop(size, ready[size]), finished)
            for task in ready[size]:
                unfinished[task.target] -= 1
                if not unfinished[task.target]:
                    finished.add(task.target)

    def _is_loaded(self, node: Node, finished: set[Node]) -> bool:
        """Whether a loop takes an array from memory. A costly one that was computed before is kept for it."""
        if node not in self.in_memory and node in self._computed_in and node.op not in _CHEAP:
            self.in_memory[node] = None
            self._computed_in[node].tasks.append(Task("store", node, node))
            finished.add(node)
        return node in finished or not is_inline(node)

    def _add_loop(self, loop: Loop, finished: set[Node]) -> None:
        self.steps.append(loop)
        if loop.size <= 1:
            return
        seen: set[Node] = set()
        reads: dict[tuple[Node, object], tuple[Node, Index]] = {}
        roots = [task.source for task in loop.tasks]
        roots += [
            task.index for task in loop.tasks if isinstance(task.index, Node) and not task.index.is_data
        ]
        stack = [(root, False) for root in reversed(roots)]
        while stack:
            node, visited = stack.pop()
            if visited:
                loop.body.append(node)
                self._computed_in.setdefault(node, loop)
            elif node in seen:
                continue
            elif node.size == 1:
                loop.scalars.append(node)
            elif node.is_data:
                loop.columns.append(node)
            elif self._is_loaded(node, finished):
                reads[node, None] = (node, None)
            else:
                stack.append((node, True))
                for arg, index, stored in operands(node):
                    if index is None and not stored:
                        stack.append((arg, False))
                    elif node.op != "matmul":
                        reads[arg, id(index) if isinstance(index, Node) else index] = (arg, index)
            seen.add(node)
        loop.reads = list(reads.values())
