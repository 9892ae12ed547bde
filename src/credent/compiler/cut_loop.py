"""Emits a loop that is cut into pieces: a function for one piece, and the code that has them all run."""

from itertools import accumulate

from credent.compiler import operations
from credent.compiler.board import PIECE_PARAMETERS, offering_function
from credent.compiler.lanes import Lanes
from credent.compiler.memory import PADDING, Memory, padded
from credent.compiler.packing import PackedLoop
from credent.compiler.pieces import Pieces
from credent.compiler.schedule import Loop
from credent.compiler.vector_loop import Span, VectorLoop
from credent.graph.node import Node


class CutLoop:
    """A piece's row holds its complete sums, then its projections, then its copies of arrays of sums."""

    def __init__(self, loop: Loop, packed: PackedLoop, pieces: Pieces, memory: Memory) -> None:
        self._loop, self._packed, self._pieces, self._memory = loop, packed, pieces, memory
        self._sums = [task.target for task in loop.tasks if task.kind == "sum"]
        arrays = [task.target for task in loop.tasks if task.kind == "project"] + pieces.copied
        # A vector may reach past an array's end, and must not reach another piece's row.
        *starts, end = accumulate((node.size + PADDING for node in arrays), initial=len(self._sums))
        self._starts, self._stride = dict(zip(arrays, starts, strict=True)), padded(end + 1)
        self._rows = memory.reserve(len(pieces) * self._stride)

    def emit(self, scalars: dict[Node, Lanes], board: int) -> dict[Node, Lanes]:
        """Gives the value of each complete sum. `board` is its place in the workspace."""
        memory, caller = self._memory, self._memory.function
        passed = caller.slot(f"[{len(scalars)} x double]")
        for at, value in enumerate(scalars.values()):
            caller.store(caller.offset(passed, at), operations.as_number(value))
        function = caller.module.function(f"piece{len(memory.table)}", "void", PIECE_PARAMETERS, "internal")
        with memory.detached(function) as origin:
            self._emit_piece(list(scalars))
        posted, rows = (caller.offset("%workspace", memory.entry(at).name) for at in (board, self._rows))
        code, table = f"@{caller.module.share(function)}", caller.offset("%table", origin, "i64")
        arguments = [("ptr", pointer) for pointer in (posted, code, "%workspace", table, passed, rows)]
        arguments += [("i64", memory.entry(number).name) for number in (len(self._pieces), self._stride)]
        caller.call(offering_function(caller.module, self._packed.layout.width), "void", arguments)
        for node, start in self._starts.items():
            source, target = caller.offset(rows, memory.entry(start).name), memory.pointer(node)
            caller.copy(source, target, memory.entry(node.size), add=node.op != "matmul")
        return {node: caller.load(caller.offset(rows, at)) for at, node in enumerate(self._sums)}

    def _emit_piece(self, passed: list[Node]) -> None:
        memory, function = self._memory, self._memory.function
        piece, stride = function.integer("%piece"), memory.entry(self._stride)
        row = function.offset("%workspace", (piece * stride + memory.entry(self._rows)).name)
        function.clear(row, stride)
        for node, start in self._starts.items():
            memory.redirect(node, function.offset(row, memory.entry(start).name))
        edges = function.offset(memory.address(self._pieces.edges), (piece * 2).name, "i64")
        first_run, first_block, end = (
            function.load(function.offset(edges, at, "i64"), "i64") for at in range(3)
        )
        scalars = {node: function.load(function.offset("%scalars", at)) for at, node in enumerate(passed)}
        span = Span(self._pieces.runs, first_run, end, first_block)
        sums = VectorLoop(self._loop, self._packed, memory, scalars, True, span).emit()
        for at, node in enumerate(self._sums):
            function.store(function.offset(row, at), sums[node])
        function.do("ret void")
