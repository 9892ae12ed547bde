"""Decides what is computed when, and fuses all work on the same number of elements into one loop.

Every loop has the same flat form: for each element, load operands, evaluate elementwise expressions
in registers, and store or add the results. Broadcasting, slicing, gathers and partial sums differ only
in the index through which they load or add. An array gets memory only if something reads it through
an index, so a likelihood and its gradient are one pass over the data.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
    [
        "add",
        "multiply",
        "absolute",
        "maximum",
        "minimum",
        "where",
        "less",
        "less_equal",
        "equal",
        "not_equal",
        "logical_and",
        "logical_or",
        "logical_not",
        "reshape",
        "expand",
        "take",
        "checked_index",
    ]
)
# An array is stored if it ends a chain of this many operations. That bounds the length of a loop's body,
_LONGEST_CHAIN = 128
# and this bounds what a later loop computes again.
_LONGEST_REPEATED_CHAIN = 12
# A loop with more results than this is split into the parts that share nothing.
_MOST_FUSED_TASKS = 48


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

    def roots(self) -> list[Node]:
        """What has to be computed for each element."""
        index = self.index
        return [self.source, index] if isinstance(index, Node) and not index.is_data else [self.source]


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
        self.variables: list[Node] = []
        self._finished: set[Node] = set()
        self._computed_in: dict[Node, Loop] = {}
        self._chain: dict[Node, int] = {}
        # An inline node waits until it can be computed, and a task or a kernel until it can start. Each waits
        # for nodes to be in memory (True), or only to be computable in registers (False).
        self._waiting: dict[tuple[Node, bool], list[Node | Task]] = defaultdict(list)
        self._awaited: dict[Node | Task, int] = {}
        self._ready: dict[int, list[Task]] = defaultdict(list)
        self._ready_calls: list[Node] = []
        for node in ancestors(outputs):
            self._note_needs(node)
        self._order()

    def _wait(self, waiter: Node | Task, needs: Iterable[tuple[Node, bool]]) -> None:
        count = 0
        for node, stored in needs:
            stored = stored or not is_inline(node)
            if stored and node.args:
                self.in_memory[node] = None
            if node.args and (stored or self._awaited[node]):
                self._waiting[node, stored].append(waiter)
                count += 1
        self._awaited[waiter] = count
        if not count:
            self._start(waiter)

    def _start(self, waiter: Node | Task) -> None:
        if isinstance(waiter, Task):
            self._ready[waiter.source.size].append(waiter)
        elif not is_inline(waiter):
            self._ready_calls.append(waiter)

    def _finish(self, node: Node) -> None:
        self._finished.add(node)
        waiters = self._waiting.pop((node, True), [])
        for waiter in waiters:
            self._awaited[waiter] -= 1
            if not self._awaited[waiter]:
                self._start(waiter)
                waiters += self._waiting.pop((waiter, False), ()) if isinstance(waiter, Node) else ()

    def _note_needs(self, node: Node) -> None:
        if is_inline(node):
            needs, chain = [], 0
            for arg, _, stored in operands(node):
                length = self._chain.get(arg, 0)
                stored = stored or length >= _LONGEST_CHAIN
                needs.append((arg, stored))
                chain = max(chain, 0 if stored else length)
            self._chain[node] = chain + 1 if node.size > 1 else 0
            self._wait(node, needs)
        elif node.op == "variable":
            self.variables.append(node)
        elif node.args:
            self.in_memory[node] = None
            if not _tasks_for(node):
                self._wait(node, [(arg, True) for arg in node.args])

    def _order(self) -> None:
        tasks = [task for node in self.in_memory for task in _tasks_for(node)]
        for task in tasks:
            self._wait(task, [(root, False) for root in task.roots()])
        of_target = Counter(task.target for task in tasks)
        of_size = Counter(task.source.size for task in tasks)
        while self._ready_calls or self._ready:
            if self._ready_calls:
                self.steps.append(call := self._ready_calls.pop())
                self._finish(call)
                continue
            # A large loop waits, so that it can take all its tasks in one pass.
            size = min(
                self._ready, key=lambda size: (size > 1 and len(self._ready[size]) < of_size[size], size)
            )
            ready = self._ready.pop(size)
            of_size[size] -= len(ready)
            for group in self._unrelated(ready) if size > 1 and len(ready) > _MOST_FUSED_TASKS else [ready]:
                self._add_loop(Loop(size, group))
            for task in ready:
                of_target[task.target] -= 1
                if not of_target[task.target]:
                    self._finish(task.target)

    def _unrelated(self, tasks: list[Task]) -> list[list[Task]]:
        """Groups of tasks that compute no array in common."""
        leader = list(range(len(tasks)))

        def find(at: int) -> int:
            while leader[at] != at:
                leader[at] = leader[leader[at]]
                at = leader[at]
            return at

        first_user: dict[Node, int] = {}
        for at, task in enumerate(tasks):
            stack = task.roots()
            while stack:
                node = stack.pop()
                if node in first_user:
                    leader[find(first_user[node])] = find(at)
                elif node.size > 1 and is_inline(node) and node not in self._finished:
                    first_user[node] = at
                    stack += [arg for arg, index, stored in operands(node) if index is None and not stored]
        groups = defaultdict(list)
        for at, task in enumerate(tasks):
            groups[find(at)].append(task)
        return list(groups.values())

    def _is_loaded(self, node: Node) -> bool:
        """Whether a loop takes an array from memory. A costly one that was computed before is kept for it."""
        if (
            node in self._computed_in
            and node not in self.in_memory
            and (node.op not in _CHEAP or self._chain[node] > _LONGEST_REPEATED_CHAIN)
        ):
            self.in_memory[node] = None
            self._computed_in[node].tasks.append(Task("store", node, node))
            self._finished.add(node)
        return node in self._finished or not is_inline(node)

    def _add_loop(self, loop: Loop) -> None:
        self.steps.append(loop)
        if loop.size <= 1:
            return
        seen: set[Node] = set()
        reads: dict[tuple[Node, object], tuple[Node, Index]] = {}
        roots = [root for task in loop.tasks for root in task.roots()]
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
            elif self._is_loaded(node):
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
