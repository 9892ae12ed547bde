"""From a graph to machine code: simplify, schedule, emit, load."""

import ctypes
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from credent.compiler import calls, jit, operations
from credent.compiler.body import element_at, safe_positions
from credent.compiler.ir import Lanes, Module
from credent.compiler.layout import aligned_zeros
from credent.compiler.memory import Memory
from credent.compiler.packing import work_of
from credent.compiler.schedule import Loop, Schedule, is_inline
from credent.compiler.vector_loop import VectorLoop
from credent.graph.clock import data_work
from credent.graph.derivative import gradient
from credent.graph.node import Node
from credent.graph.simplify import Simplifier
from credent.graph.structural import total


class Offload(Protocol):
    """Another device that takes some of the loops."""

    def choose(self, loops: list[Loop]) -> list[Loop]: ...

    def emit(self, loop: Loop, writer: "Writer") -> None:
        """Write the code that hands a loop over and collects its results."""

    def enrol(self, program: "Program", workspace: np.ndarray) -> None:
        """Meet a new caller."""


class Writer:
    """Emits a schedule as one function of a workspace and a table."""

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], width: int, offload: Offload | None
    ) -> None:
        self.module = Module()
        self.function = self.module.function("run", "void", "ptr noalias %workspace, ptr noalias %table")
        # A rough count of the processor cycles in one run.
        self.cycles = 0.0
        self.scalars: dict[Node, Lanes] = {}
        schedule = Schedule(outputs)
        sums = [
            node
            for node in schedule.in_memory
            if node.op == "scatter" or (node.op == "sum" and node.size > 1)
        ]
        self.memory = Memory(self.function, inputs, outputs, sums)
        loops = [step for step in schedule.steps if isinstance(step, Loop)]
        offloaded = offload.choose(loops) if offload else []
        most_work = max((loop.size * work_of(loop) for loop in loops), default=0)
        for step in schedule.steps:
            if isinstance(step, Node):
                self._call_kernel(step)
            elif step.size == 1:
                self._scalar_tasks(step)
            elif offload and step in offloaded:
                offload.emit(step, self)
            elif step.size:
                loop = VectorLoop(
                    step, self.memory, width, self.scalar, 2 * step.size * work_of(step) > most_work
                )
                self.scalars |= loop.emit()
                self.cycles += loop.packed.layout.cycles
        self.cycles += 3.0 * len(self.scalars)
        self.function.do("ret void")

    def scalar(self, root: Node) -> Lanes:
        """The value of a node of one element, emitted the first time that it is asked for."""
        stack = [root]
        while stack:
            node = stack[-1]
            args = node.args[node.op == "take" :] if is_inline(node) else ()
            missing = [
                arg for arg in args if arg not in self.scalars and not (node.op == "take" and arg.is_data)
            ]
            if missing:
                stack += missing
            elif stack.pop() not in self.scalars:
                self.scalars[node] = self._emit_scalar(node)
        return self.scalars[root]

    def _emit_scalar(self, node: Node) -> Lanes:
        if node.is_data:
            return self.memory.number(float(node.value.item()))
        if node.op == "take":
            pointer, in_range = self._element(*node.args)
            value = self.function.load(pointer)
            return value if in_range is None else in_range.select(value, float("nan"))
        if is_inline(node):
            return operations.emit(node, [self.scalars[arg] for arg in node.args], inline=False)
        return self.function.load(self.memory.pointer(node))

    def _element(self, array: Node, index: Node) -> tuple[str, Lanes | None]:
        pointer = self.memory.pointer(array)
        if index.is_data:
            return self.function.offset(pointer, int(index.value.item())), None
        in_range, at = safe_positions(self.scalar(index), self.memory.entry(array.size))
        return element_at(pointer, at), in_range

    def _scalar_tasks(self, loop: Loop) -> None:
        for task in loop.tasks:
            value = operations.as_number(self.scalar(task.source))
            if task.kind == "add":
                assert isinstance(task.index, Node)
                pointer, _ = self._element(task.target, task.index)
                self.function.store(pointer, self.function.load(pointer) + value)
            else:
                self.function.store(self.memory.pointer(task.target), value)

    def _call_kernel(self, node: Node) -> None:
        if not all(arg.size for arg in node.args):
            return
        for arg in node.args:
            if arg.op == "sum" and arg in self.scalars:
                self.function.store(self.memory.pointer(arg), self.scalars[arg])
        self.cycles += calls.emit(node, self.memory)


class Program:
    """Machine code that computes `outputs` from `inputs`, both laid end to end in a workspace.

    Any number of threads may run it at once, each with its own workspace. `settings` are further
    variables, which keep their values from one run to the next.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        settings: Sequence[Node] = (),
        processor: jit.Processor | None = None,
        offload: Offload | None = None,
    ) -> None:
        processor = processor or jit.host()
        simplify = Simplifier(primitives_only=True)
        self.inputs = list(inputs)
        self.outputs = _each_in_its_own_memory([simplify(output) for output in outputs])
        writer = Writer(self.inputs, self.outputs, processor.width, offload)
        self._memory = memory = writer.memory
        for node in settings:
            memory.offset(node)
        self.table = memory.finish()
        self.input_size, self.output_size = memory.input_size, memory.output_size
        self.output_start = memory.output_start
        self._offload = offload
        self.cycles = writer.cycles
        self.text = str(writer.module)
        self._engine = jit.load(self.text, processor)
        self.address = self._engine.get_function_address("run")
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.address)

    def new_workspace(self) -> np.ndarray:
        with data_work:
            workspace = aligned_zeros((self._memory.size,))
        if self._offload is not None:
            self._offload.enrol(self, workspace)
        return workspace

    def view(self, workspace: np.ndarray, node: Node) -> np.ndarray:
        """The part of a workspace that holds an input, a setting or one of `self.outputs`."""
        start = self._memory.offsets[node]
        return workspace[start : start + node.size].reshape(node.shape)

    def run(self, workspace: np.ndarray, point: np.ndarray | None = None) -> np.ndarray:
        """Run once from Python. The result is a view of the workspace."""
        if point is not None:
            workspace[: self.input_size] = point
        self._run(workspace.ctypes.data, self.table.ctypes.data)
        return workspace[self.output_start : self.output_start + self.output_size]


def _each_in_its_own_memory(outputs: list[Node]) -> list[Node]:
    """Wrap the outputs that live elsewhere already, or are named twice, so that they are copied."""
    seen: set[Node] = set()
    result = []
    for node in outputs:
        elsewhere = node in seen or node.op in ("variable", "data") or (node.op == "sum" and node.size == 1)
        result.append(Node("reshape", (node,), node.shape) if elsewhere else node)
        seen.add(node)
    return result


def value_and_gradient(terms: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """The sum of all elements of all terms, then its derivative with respect to each input."""
    value = Simplifier(split_sums=True)(sum((total(term) for term in terms[1:]), total(terms[0])))
    return [value, *gradient(value, inputs)]
