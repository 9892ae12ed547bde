"""Emits one loop as explicit vector code for the CPU.

In each run, a main loop takes several whole blocks side by side. A second loop takes what is left one
block at a time, and masks the lanes past the end.
"""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from credent.compiler import operations
from credent.compiler.body import Body, element_at, gather, index_key, is_random, safe_positions
from credent.compiler.lanes import Cell, Lanes, join
from credent.compiler.layout import Pattern
from credent.compiler.log_sums import LogSum, summed_logs
from credent.compiler.memory import Memory
from credent.compiler.packing import PackedLoop, buffers_read, work_of
from credent.compiler.schedule import Index, Loop, Task
from credent.graph.node import Node

# Below this many rows a loop is compiled for size, not speed.
_SHORTEST_HOT_LOOP = 48
_MOST_UNROLLED_COLUMNS = 8
# Independent chains of instructions that keep the processor busy. More would only spill registers.
_CHAINS_AT_ONCE = 8


class Span(NamedTuple):
    """The part of a loop that one piece takes, while other threads may be taking others."""

    runs: np.ndarray
    first_run: Lanes
    end: Lanes
    first_block: Lanes


class VectorLoop(Body):
    """`is_main` says whether the loop takes enough of the program's time to be worth unrolling."""

    def __init__(
        self,
        loop: Loop,
        packed: PackedLoop,
        memory: Memory,
        scalars: dict[Node, Lanes],
        is_main: bool,
        span: Span | None = None,
    ) -> None:
        self.loop, self.packed, self.memory, self._span = loop, packed, memory, span
        self.width = width = packed.layout.width
        self.function = memory.function
        self.inline_functions = loop.size >= _SHORTEST_HOT_LOOP
        self._scalars = scalars
        accesses = buffers_read(loop) + [
            (task.target, task.index) for task in loop.tasks if task.kind != "sum"
        ]
        for node in [node for node, _ in accesses] + [
            node.args[1] for node in loop.body if node.op == "matmul"
        ]:
            memory.pointer(node)
        self._sizes = {node: memory.entry(node.size) for node, index in accesses if is_random(index)}

        self._pattern = packed.pattern
        self._has_runs = span is not None or len(packed.runs) > 1
        self._parts = self._side_by_side(loop.size / len(packed.runs)) if is_main else 0
        self._block_size = packed.column_count * width
        self._data = memory.address(packed.data) if packed.column_count else ""
        self._positions = memory.address(packed.positions) if packed.scattered else ""
        self._runs = memory.address(span.runs if span else packed.runs)
        self._first_run = span.first_run if span else 0
        self._end = span.end if span else memory.entry(len(packed.runs)) if self._has_runs else 1

    def _side_by_side(self, run_length: float) -> int:
        """How many blocks the main loop takes at once, or 0 if there is only the masked loop."""
        if not self.inline_functions or run_length < 2 * self.width:
            return 0
        work = work_of(self.loop)
        # Over few rows, an unmasked copy of a very long body takes longer to compile than it saves.
        if work > 480 and self.loop.size < 1000:
            return 0
        affordable = 4 if work <= 120 else 2 if work <= 240 else 1
        return min(
            affordable, 4 if run_length >= 24 * self.width else 2 if run_length >= 6 * self.width else 1
        )

    def _zeros(self) -> Lanes:
        return self.function.constant(0.0, width=self.width)

    def emit(self) -> dict[Node, Lanes]:
        """Write the loop, and give the value of each complete sum."""
        function, width = self.function, self.width
        self._log_sums = {
            task: LogSum(self._zeros()) for task in summed_logs(self.loop) if self.inline_functions
        }
        sums = [task for task in self.loop.tasks if task.kind == "sum" and task not in self._log_sums]
        self._sums = {task: Cell(self._zeros()) for task in sums}
        self._projections = {
            task: function.slot(f"[{task.target.size} x <{width} x double>]")
            for task in self.loop.tasks
            if task.kind == "project"
        }
        for task, slot in self._projections.items():
            self._for_columns(task.target.size, partial(self._clear_column, slot))
        self._scalars = {node: value.broadcast(width) for node, value in self._scalars.items()}
        self._block = Cell(self._span.first_block if self._span else function.integer(0))
        with (
            function.count(self._first_run, self._end)
            if self._has_runs
            else nullcontext(function.integer(0)) as run
        ):
            self._emit_run(function.offset(self._runs, (run * (1 + len(self.packed.regular))).name, "i64"))
        for task, slot in self._projections.items():
            self._for_columns(
                task.target.size, partial(self._finish_column, slot, self.memory.pointer(task.target))
            )
        totals = {task.target: log_sum.total() for task, log_sum in self._log_sums.items()}
        return totals | {task.target: cell.get().total() for task, cell in self._sums.items()}

    def _emit_run(self, record: str) -> None:
        function, width = self.function, self.width
        length = function.load(record, "i64")
        self._starts = {
            key: function.load(function.offset(record, 1 + at, "i64"), "i64")
            for at, key in enumerate(self.packed.regular)
        }
        self._fixed = {
            (id(node), index_key(index)): function.load(self._start_of(node, index)).broadcast(width)
            for node, index in self.loop.reads
            if not node.is_data and self._pattern(index) is Pattern.FIXED
        }
        self._run_sums = {
            task: Cell(self._zeros())
            for task in self.loop.tasks
            if task.kind == "add" and self._pattern(task.index) is Pattern.FIXED
        }
        self._row = Cell(function.integer(0))
        if self._parts:
            last = length - self._parts * width
            with function.repeat(lambda: self._row.get() <= last):
                self._emit_blocks(self._parts, None)
        with function.repeat(lambda: self._row.get() < length):
            numbering = "<" + ", ".join(f"i64 {lane}" for lane in range(width)) + ">"
            remaining = (length - self._row.get()).broadcast(width)
            self._emit_blocks(1, Lanes(function, [numbering], width, "i64") < remaining)
        for task, cell in self._run_sums.items():
            self._add_to(self._start_of(task.target, task.index), cell.get().total())

    def _clear_column(self, slot: str, column: int | str) -> None:
        self.function.store(self._lanes(slot, column), self._zeros())

    def _finish_column(self, slot: str, target: str, column: int | str) -> None:
        lanes = self.function.load(self._lanes(slot, column), width=self.width)
        self.function.store(self.function.offset(target, column), lanes.total())

    def _start_of(self, node: Node, index: Index) -> str:
        return self.function.offset(self.memory.pointer(node), self._starts[index_key(index)].name)

    def _add_to(self, pointer: str, value: Lanes) -> None:
        self.function.store(pointer, self.function.load(pointer, width=value.width) + value)

    def _lanes(self, pointer: str, vectors: int | str) -> str:
        return self.function.offset(pointer, vectors, f"<{self.width} x double>")

    def _for_columns(self, count: int, emit: Callable[[int | str], None]) -> None:
        self.function.for_each(count, _MOST_UNROLLED_COLUMNS, emit)

    # One pass through the body

    def _emit_blocks(self, parts: int, mask: Lanes | None) -> None:
        function = self.function
        self._count, self._at_row, self._at_block = parts, self._row.get(), self._block.get()
        self._block_data = (
            function.offset(self._data, (self._at_block * self._block_size).name) if self._data else ""
        )
        self._loaded_positions: dict[Hashable, list[Lanes]] = {}
        skipped = frozenset(task.source for task in self._log_sums)
        values = self.evaluate(self.loop, skipped, _CHAINS_AT_ONCE // parts if self.inline_functions else 1)
        for task in self.loop.tasks:
            if task in self._log_sums:
                self._log_sums[task].add(task.source, values[task.source.args[0]], mask)
                continue
            value = operations.as_number(values[task.source])
            if task.kind == "store":
                self._store(task, value, mask)
                continue
            value = value if mask is None else mask.select(value, 0.0)
            if task.kind == "project":
                self._project(task, value)
            elif task in self._sums or task in self._run_sums:
                (self._sums.get(task) or self._run_sums[task]).add(value.fold())
            else:
                self._scatter(task, value, values)
        self._row.set(self._at_row + parts * self.width)
        self._block.set(self._at_block + parts)

    def _vectors_at(self, node: Node, index: Index) -> list[str]:
        first = self.function.offset(self._start_of(node, index), self._at_row.name)
        return [self._lanes(first, part) for part in range(self._count)]

    def _positions_of(self, index: Index) -> list[Lanes]:
        key, function, width = index_key(index), self.function, self.width
        if key not in self._loaded_positions:
            stride = len(self.packed.scattered) * width
            block = function.offset(self._positions, (self._at_block * stride).name, "i32")
            self._loaded_positions[key] = [
                function.load(
                    function.offset(
                        block, part * stride + self.packed.scattered.index(key) * width + lane, "i32"
                    ),
                    "i32",
                )
                for part in range(self._count)
                for lane in range(width)
            ]
        return self._loaded_positions[key]

    def _column(self, node: Node, index: Index = None, column: int | str = 0) -> Lanes:
        function = self.function
        first = self._lanes(self._lanes(self._block_data, column), self.packed.column(node, index))
        return join(
            [
                function.load(function.offset(first, part * self._block_size), width=self.width)
                for part in range(self._count)
            ]
        )

    def scalar(self, node: Node) -> Lanes:
        return join([self._scalars[node]] * self._count)

    def buffer(self, node: Node) -> tuple[str, Lanes]:
        return self.memory.pointer(node), self._sizes[node]

    def read(self, node: Node, index: Index) -> Lanes:
        if node.is_data:
            return self._column(node, index)
        if self._pattern(index) is Pattern.FIXED:
            return join([self._fixed[id(node), index_key(index)]] * self._count)
        if self._pattern(index) is Pattern.COUNTING:
            return join(
                [self.function.load(pointer, width=self.width) for pointer in self._vectors_at(node, index)]
            )
        return gather(self.memory.pointer(node), self._positions_of(index), self.width)

    def row_product(self, node: Node) -> Lanes:
        matrix, vector = node.args
        function, weights = self.function, self.memory.pointer(vector)

        def term(column: int | str) -> Lanes:
            weight = function.load(function.offset(weights, column)).broadcast(self.width, self._count)
            return self._column(matrix, None, column) * weight

        # The first columns are unrolled; the rest go in groups, which spreads the cost of looping.
        leading = vector.size if vector.size <= _MOST_UNROLLED_COLUMNS else 1 + (vector.size - 1) % 4
        total = sum((term(column) for column in range(1, leading)), term(0))
        if leading == vector.size:
            return total
        cells = [Cell(part) for part in total.split()]
        with function.count(leading, vector.size, 4) as first:
            total = sum(
                (term((first + step).name) for step in range(4)), join([cell.get() for cell in cells])
            )
            for cell, part in zip(cells, total.split(), strict=True):
                cell.set(part)
        return join([cell.get() for cell in cells])

    def _project(self, task: Task, value: Lanes) -> None:
        def add_column(column: int | str) -> None:
            pointer = self._lanes(self._projections[task], column)
            terms = (self._column(task.target.args[0], None, column) * value).split()
            self.function.store(pointer, sum(terms, self.function.load(pointer, width=self.width)))

        self._for_columns(task.target.size, add_column)

    def _store(self, task: Task, value: Lanes, mask: Lanes | None) -> None:
        function = self.function
        if self._pattern(None) is Pattern.COUNTING and self._span and mask is not None:
            # What lies past the end of the run may be another thread's to write.
            function.store_where(mask, self._vectors_at(task.target, None)[0], value)
        elif self._pattern(None) is Pattern.COUNTING:
            may_overrun = not self._has_runs and self.memory.is_padded(task.target)
            for pointer, part in zip(self._vectors_at(task.target, None), value.split(), strict=True):
                if mask is None or may_overrun:
                    function.store(pointer, part)
                else:
                    function.blend_into(mask, pointer, part)
        elif self._pattern(None) is Pattern.FIXED:
            function.store(self._start_of(task.target, None), value.scalars()[0])
        else:
            # Backwards, so that a real row is written after the padding that repeats its position.
            for at, lane in reversed(list(zip(self._positions_of(None), value.scalars(), strict=True))):
                function.store(element_at(self.memory.pointer(task.target), at), lane)

    def _scatter(self, task: Task, value: Lanes, values: dict[Node, Lanes]) -> None:
        if self._pattern(task.index) is Pattern.COUNTING:
            for pointer, part in zip(self._vectors_at(task.target, task.index), value.split(), strict=True):
                self._add_to(pointer, part)
            return
        if isinstance(task.index, Node) and is_random(task.index):
            in_range, at = safe_positions(values[task.index], self._sizes[task.target])
            positions, value = at.scalars(), in_range.select(value, 0.0)
        else:
            positions = self._positions_of(task.index)
        for at, lane in zip(positions, value.scalars(), strict=True):
            self._add_to(element_at(self.memory.pointer(task.target), at), lane)
