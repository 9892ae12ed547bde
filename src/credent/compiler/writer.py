"""Emits a schedule as `run`, a function of a workspace and a table.

LLVM's time grows faster than the length of a function. So long code goes on in one section after another,
and where there are many loops each is a function of its own, compiled once for all the loops like it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from credent.compiler import calls, operations
from credent.compiler.board import Board
from credent.compiler.body import element_at, safe_positions
from credent.compiler.cut_loop import CutLoop
from credent.compiler.ir import Function, Module
from credent.compiler.lanes import Lanes
from credent.compiler.memory import Memory
from credent.compiler.packing import PackedLoop, work_of
from credent.compiler.pieces import Pieces, pieces_of
from credent.compiler.schedule import Loop, Schedule, Task, is_inline
from credent.compiler.vector_loop import VectorLoop
from credent.errors import FitError
from credent.graph.node import Node

if TYPE_CHECKING:
    from credent.compiler.program import Program

_PARAMETERS = "ptr noalias %workspace, ptr noalias %table"
# A section or a detached loop also gets an array through which scalars come and go.
_WITH_SCALARS = f"{_PARAMETERS}, ptr noalias %scalars"
_LONGEST_SECTION = 1500
_MOST_INLINE_LOOPS = 12
_MOST_INLINE_MOVES = 16
# Scattered positions are 32-bit integers.
_LARGEST_ARRAY = 2**31 - 1


class Offload(Protocol):
    """Another device that takes some of the loops."""

    def choose(self, loops: list[Loop]) -> list[Loop]: ...

    def emit(self, loop: Loop, writer: Writer) -> None:
        """Write the code that hands a loop over and collects its results."""

    def enrol(self, program: Program, workspace: np.ndarray) -> None:
        """Meet a new caller."""


class Writer:
    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        settings: Sequence[Node],
        width: int,
        offload: Offload | None,
    ) -> None:
        self.module, self._width = Module(), width
        self._sections = [self.module.function("run", "void", _PARAMETERS)]
        # A rough count of the processor cycles in one run.
        self.cycles = 0.0
        self.scalars: dict[Node, Lanes] = {}
        # Where each scalar that outlives its section is kept.
        self._kept: dict[Node, int] = {}
        self._with_loops: set[Function] = set()
        # Where in the workspace the pieces of cut loops are offered, if there are any.
        self.board: int | None = None
        self.most_pieces = 1
        schedule = Schedule(outputs)
        _require_addressable(schedule, [*inputs, *settings])
        sums = [
            node
            for node in schedule.in_memory
            if node.op == "scatter" or (node.op == "sum" and node.size > 1)
        ]
        self.memory = Memory(self.function, inputs, outputs, sums)
        for node in settings:
            self.memory.offset(node)
        self._emit_steps(schedule.steps, offload)
        scalar_cycles = 3.0 * len(self.scalars)
        # If long scalar code is nearly all the work, the loops are not worth the slower compiler either.
        self.is_worth_optimising = len(self._sections) <= 2 or 4 * self.cycles > scalar_cycles
        self.cycles += scalar_cycles
        self._join_sections()

    @property
    def function(self) -> Function:
        return self._sections[-1]

    def _emit_steps(self, steps: list[Loop | Node], offload: Offload | None) -> None:
        loops = [step for step in steps if isinstance(step, Loop)]
        offloaded = offload.choose(loops) if offload else []
        work = {loop: loop.size * work_of(loop) for loop in loops if loop.size > 1}
        most_work = max(work.values(), default=0)
        emit_loop = self._inline_loop if len(work) <= _MOST_INLINE_LOOPS else self._detached_loop
        for step in steps:
            if isinstance(step, Node):
                self._call_kernel(step)
            elif step.size == 1:
                self._scalar_tasks(step)
            elif step.size:
                self._compute(step.scalars)
                if offload and step in offloaded:
                    offload.emit(step, self)
                    continue
                packed = PackedLoop(step, self._width)
                self.cycles += packed.layout.cycles
                if not offload and (pieces := pieces_of(step, packed)):
                    self.scalars |= self._cut_loop(step, packed, pieces)
                else:
                    self.scalars |= emit_loop(step, packed, 2 * work[step] > most_work)

    # Sections

    def _end_long_section(self) -> None:
        if self.function.length <= _LONGEST_SECTION:
            return
        if len(self._sections) == 1:
            # Its place is filled in when the number of kept scalars is known.
            self._scalars_entry = len(self.memory.table)
            start = self.memory.entry(0).name
            self.function.do(f"%scalars = getelementptr double, ptr %workspace, i64 {start}")
        name = f"section{len(self._sections)}"
        self._sections.append(self.module.function(name, "void", _WITH_SCALARS, "internal"))
        self.memory.move_to(self.function)

    def _from_earlier_section(self, node: Node, value: Lanes) -> Lanes:
        if not node.args:
            return self._emit_scalar(node)
        if node not in self._kept:
            self._kept[node] = len(self._kept)
            earlier = value.function
            earlier.store(earlier.offset("%scalars", self._kept[node]), operations.as_number(value))
        return self.function.load(self.function.offset("%scalars", self._kept[node]))

    def _join_sections(self) -> None:
        run, *later = self._sections
        if later:
            self.memory.table[self._scalars_entry] = self.memory.reserve(len(self._kept))
        for section in later:
            run.call(section.name, "void", [("ptr", "%workspace"), ("ptr", "%table"), ("ptr", "%scalars")])
        for section in self._sections:
            # Optimising long scalar code takes far longer than it ever saves.
            section.is_optimised = not later or section in self._with_loops
            section.do("ret void")

    # Loops

    def _cut_loop(self, loop: Loop, packed: PackedLoop, pieces: Pieces) -> dict[Node, Lanes]:
        self.most_pieces = max(self.most_pieces, len(pieces))
        if self.board is None:
            self.board = self.memory.reserve(Board.SIZE)
        scalars = {node: self.scalar(node) for node in loop.scalars}
        self._with_loops.add(self.function)
        return CutLoop(loop, packed, pieces, self.memory).emit(scalars, self.board)

    def _inline_loop(self, loop: Loop, packed: PackedLoop, is_main: bool) -> dict[Node, Lanes]:
        return self._vector_loop(loop, packed, {node: self.scalar(node) for node in loop.scalars}, is_main)

    def _vector_loop(
        self, loop: Loop, packed: PackedLoop, scalars: dict[Node, Lanes], is_main: bool
    ) -> dict[Node, Lanes]:
        self._with_loops.add(self.memory.function)
        return VectorLoop(loop, packed, self.memory, scalars, is_main).emit()

    def _detached_loop(self, loop: Loop, packed: PackedLoop, is_main: bool) -> dict[Node, Lanes]:
        caller = self.function
        passed = caller.slot(f"[{max(len(loop.scalars), len(loop.tasks))} x double]")
        for at, node in enumerate(loop.scalars):
            caller.store(caller.offset(passed, at), operations.as_number(self.scalar(node)))
        function = self.module.function(f"loop{len(self.memory.table)}", "void", _WITH_SCALARS, "internal")
        with self.memory.detached(function) as origin:
            scalars = {
                node: function.load(function.offset("%scalars", at)) for at, node in enumerate(loop.scalars)
            }
            sums = self._vector_loop(loop, packed, scalars, is_main)
        for at, value in enumerate(sums.values()):
            function.store(function.offset("%scalars", at), value)
        function.do("ret void")
        pointers = ["%workspace", caller.offset("%table", origin, "i64"), passed]
        caller.call(self.module.share(function), "void", [("ptr", pointer) for pointer in pointers])
        return {node: caller.load(caller.offset(passed, at)) for at, node in enumerate(sums)}

    # Scalars

    def scalar(self, node: Node) -> Lanes:
        """The value of a node of one element that the current step needs."""
        if self.scalars[node].function is not self.function:
            self.scalars[node] = self._from_earlier_section(node, self.scalars[node])
        return self.scalars[node]

    def _compute(self, roots: Sequence[Node]) -> None:
        """Emit the scalars that have not been emitted yet. Only here may a new section start."""
        self._end_long_section()
        stack = list(reversed(roots))
        while stack:
            node = stack[-1]
            args = node.args[node.op == "take" :] if is_inline(node) else ()
            missing = [
                arg for arg in args if arg not in self.scalars and not (node.op == "take" and arg.is_data)
            ]
            if missing:
                stack += reversed(missing)
            elif stack.pop() not in self.scalars:
                self._end_long_section()
                self.scalars[node] = self._emit_scalar(node)

    def _emit_scalar(self, node: Node) -> Lanes:
        if node.is_data:
            return self.memory.number(float(node.value.item()))
        if node.op == "take":
            pointer, in_range = self._element(*node.args)
            value = self.function.load(pointer)
            return value if in_range is None else in_range.select(value, math.nan)
        if is_inline(node):
            return operations.emit(node, [self.scalar(arg) for arg in node.args], inline=False)
        return self.function.load(self.memory.pointer(node))

    def _element(self, array: Node, index: Node) -> tuple[str, Lanes | None]:
        pointer = self.memory.pointer(array)
        if index.is_data:
            return self.function.offset(pointer, int(index.value.item())), None
        in_range, at = safe_positions(self.scalar(index), self.memory.entry(array.size))
        return element_at(pointer, at), in_range

    def _scalar_tasks(self, loop: Loop) -> None:
        tasks = loop.tasks
        for kind in ("store", "add") if len(tasks) > _MOST_INLINE_MOVES else ():
            moves = {task: move for task in tasks if task.kind == kind and (move := self._as_move(task))}
            if len(moves) > _MOST_INLINE_MOVES:
                self._emit_moves(list(moves.values()), kind)
                tasks = [task for task in tasks if task not in moves]
        for task in tasks:
            self._compute(task.roots())
            value = operations.as_number(self.scalar(task.source))
            if task.kind == "add":
                assert isinstance(task.index, Node)
                pointer, in_range = self._element(task.target, task.index)
                value = value if in_range is None else in_range.select(value, 0.0)
                self.function.store(pointer, self.function.load(pointer) + value)
            else:
                self.function.store(self.memory.pointer(task.target), value)

    def _as_move(self, task: Task) -> tuple[int, int] | None:
        """From where to where in the workspace a task moves a number, if that is all it does."""
        source, start, end = task.source, 0, 0
        while source.op in ("reshape", "expand"):
            source = source.args[0]
        if source.op == "take" and source.args[1].is_data:
            source, start = source.args[0], source.args[1].value.item()
        elif source.op != "variable":
            return None
        if isinstance(task.index, Node):
            if not task.index.is_data:
                return None
            end = task.index.value.item()
        return self.memory.offset(source) + start, self.memory.offset(task.target) + end

    def _emit_moves(self, moves: list[tuple[int, int]], kind: str) -> None:
        """Many scalars enter or leave an array through one loop over a list of their places."""
        function, places = self.function, self.memory.address(np.array(moves, np.int64))
        with function.count(0, self.memory.entry(2 * len(moves)), 2) as at:
            source, target = (
                element_at("%workspace", function.load(function.offset(places, place.name, "i64"), "i64"))
                for place in (at, at + 1)
            )
            value = function.load(source)
            function.store(target, function.load(target) + value if kind == "add" else value)
        self.cycles += 2.0 * len(moves)

    def _call_kernel(self, node: Node) -> None:
        self._end_long_section()
        for arg in node.args:
            if arg.op == "sum" and arg in self.scalars:
                self.function.store(self.memory.pointer(arg), self.scalar(arg))
        if node.size:
            self.cycles += calls.emit(node, self.memory)


def _require_addressable(schedule: Schedule, given: Sequence[Node]) -> None:
    known = set(given)
    for node in schedule.variables:
        if node not in known:
            raise ValueError(
                f"The program depends on '{node.attr}', which is neither an input nor a setting."
            )
    largest = max((node.size for node in (*schedule.in_memory, *given)), default=0)
    if largest > _LARGEST_ARRAY:
        raise FitError(
            f"The model needs an array of {largest:,} unknown values, and the limit is {_LARGEST_ARRAY:,}. "
            "Check its shapes for an accidental broadcast."
        )
