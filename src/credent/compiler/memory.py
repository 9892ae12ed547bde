"""Where a program keeps things: a workspace for each caller, and a table that all callers share.

Sizes, offsets and addresses go in the table and numbers in an array that it points to, so the code does not
depend on them, and a model that meets new data needs no new code.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from credent.compiler.ir import Function
from credent.compiler.lanes import Lanes
from credent.graph.clock import data_work
from credent.graph.node import Node

# The widest vector. A loop may read this far past the end of a buffer.
PADDING = 8


def padded(size: int) -> int:
    return -(-size // PADDING) * PADDING


class Memory:
    """The workspace holds, in order: inputs, outputs, sums that start at zero, and everything else."""

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        sums: Sequence[Node],
    ) -> None:
        self.function = function
        self.table: list[int] = []
        self.arrays: list[np.ndarray] = []
        self.offsets: dict[Node, int] = {}
        self._numbers: list[float] = []
        # For a scalar in a row of them: the first of the row.
        self._row_of: dict[Node, Node] = {}
        # What the current function has loaded, and where in the table its `%table` points.
        self._pointers: dict[Node | None, str] = {}
        self._origin = 0
        self._numbers_entries: list[int] = []
        self._lay_out(inputs, 0)
        self.input_size = sum(node.size for node in inputs)
        self.output_start = padded(self.input_size + PADDING)
        self._lay_out(outputs, self.output_start)
        self.output_size = sum(node.size for node in outputs)
        self.size = padded(self.output_start + self.output_size + PADDING)
        for node in sums:
            self.offset(node)
        start = function.offset("%workspace", self.entry(self.output_start).name)
        function.clear(start, self.entry(self.size - self.output_start))

    def _lay_out(self, nodes: Sequence[Node], start: int) -> None:
        """Place nodes end to end. A row of scalars shares one entry of the table."""
        first = None
        for node in nodes:
            first = None if node.size != 1 else node if first is None else first
            if first is not None and first is not node:
                self._row_of[node] = first
            self.offsets[node], start = start, start + node.size

    def move_to(self, function: Function) -> None:
        """Go on in another function that has the same workspace and table."""
        self.function, self._pointers = function, {}

    @contextmanager
    def detached(self, function: Function) -> Iterator[int]:
        """Write a function whose code does not depend on its place: its table starts at the entry given."""
        outer = self.function, self._pointers, self._origin, self._row_of
        self.move_to(function)
        self._origin, self._row_of = len(self.table), {}
        yield self._origin
        self.function, self._pointers, self._origin, self._row_of = outer

    def entry(self, number: int) -> Lanes:
        """An integer that the code reads from the table."""
        self.table.append(number)
        place = self.function.offset("%table", len(self.table) - 1 - self._origin, "i64")
        return self.function.load(place, "i64")

    def address(self, array: np.ndarray) -> str:
        """A pointer to an array that is only read."""
        self.arrays.append(array)
        return self.function.let(f"inttoptr i64 {self.entry(array.ctypes.data).name} to ptr")

    def number(self, value: float) -> Lanes:
        if abs(value) in (0.0, 0.5, 1.0, 2.0, np.inf):
            return self.function.constant(value)
        if None not in self._pointers:
            self._numbers_entries.append(len(self.table))
            self._pointers[None] = self.address(np.zeros(1))
        self._numbers.append(value)
        return self.function.load(self.function.offset(self._pointers[None], len(self._numbers) - 1))

    def reserve(self, size: int) -> int:
        start, self.size = self.size, self.size + padded(size)
        return start

    def offset(self, node: Node) -> int:
        if node not in self.offsets:
            self.offsets[node] = self.reserve(node.size)
        return self.offsets[node]

    def is_padded(self, node: Node) -> bool:
        """Whether a whole vector may be written at a node's end. Outputs have neighbours there."""
        return self.offsets[node] >= self.output_start + self.output_size

    def pointer(self, node: Node) -> str:
        """Where a node's elements start. Ask outside loops, so that the result can be used anywhere after."""
        if node not in self._pointers:
            if node.is_data:
                with data_work:
                    self._pointers[node] = self.address(np.ascontiguousarray(node.value, float))
            elif node in self._row_of:
                first = self._row_of[node]
                step = self.offsets[node] - self.offsets[first]
                self._pointers[node] = self.function.offset(self.pointer(first), step)
            else:
                self._pointers[node] = self.function.offset("%workspace", self.entry(self.offset(node)).name)
        return self._pointers[node]

    def redirect(self, node: Node, pointer: str) -> None:
        """Within the current function, keep a node's elements elsewhere."""
        self._pointers[node] = pointer

    def finish(self) -> np.ndarray:
        """The table, once all code has been written."""
        self.size += PADDING
        self.arrays.append(np.array([*self._numbers, 0.0]))
        for entry in self._numbers_entries:
            self.table[entry] = self.arrays[-1].ctypes.data
        return np.array(self.table, np.int64)
