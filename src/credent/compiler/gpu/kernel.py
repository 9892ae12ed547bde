"""Emits one loop as a PTX kernel. The body is the same as on the CPU; only loads and sums differ.

A warp takes a block of 32 rows. The warps of a thread block work for different chains on the same rows,
so the data crosses from memory once for all of them.

Nothing is added atomically. Threads write partial sums to places of their own, and a second kernel adds
them in a fixed order, so a seed gives the same draws every time.
"""

from collections.abc import Callable
from functools import cache, partial

import llvmlite.binding as llvm

from credent.compiler import jit, operations
from credent.compiler.body import Body, element_at, index_key
from credent.compiler.ir import Function, Module
from credent.compiler.lanes import Cell, Lanes
from credent.compiler.layout import Pattern
from credent.compiler.packing import PackedLoop, buffers_read
from credent.compiler.schedule import Index, Loop, Task
from credent.graph.node import Node

WARP = 32
_MOST_COLUMNS_IN_REGISTERS = 48
_CACHE_LINE = 128


def end_to_end(nodes: list[Node], start: int) -> tuple[dict[Node, int], int]:
    """Where each distinct node starts when they are laid end to end, and where the last one ends."""
    offsets: dict[Node, int] = {}
    for node in dict.fromkeys(nodes):
        offsets[node], start = start, start + node.size
    return offsets, start


def operands_of(loop: Loop) -> list[Node]:
    """What the host sends for each run of a loop."""
    weights = [node.args[1] for node in loop.body if node.op == "matmul"]
    return [*loop.scalars, *(node for node, _ in buffers_read(loop)), *weights]


def _register(function: Function, name: str) -> Lanes:
    value = function.call(f"llvm.nvvm.read.ptx.sreg.{name}", "i32")
    return Lanes(function, [value], 1, "i32").convert("zext", "i64")


def _warp_total(value: Lanes) -> Lanes:
    """The sum over the warp, in every thread. One copy serves all callers, as it is seldom run."""
    module = value.function.module
    if "warp_total" not in module.functions:
        function = module.function("warp_total", "double", "double %x", "internal")
        total = Lanes(function, ["%x"], 1)
        for distance in (16, 8, 4, 2, 1):
            other = function.integer(0)
            for shift in (0, 32):
                half = (total.bits() >> shift).convert("trunc", "i32")
                arguments = [("i32", "-1"), ("i32", half.name), ("i32", str(distance)), ("i32", "31")]
                swapped = Lanes(
                    function, [function.call("llvm.nvvm.shfl.sync.bfly.i32", "i32", arguments)], 1, "i32"
                )
                other = other | (swapped.convert("zext", "i64") << shift)
            total = total + other.from_bits()
        function.do(f"ret double {total.name}")
    return value.call("warp_total")


class _Thread:
    """A kernel, and where one of its threads stands. The first number of a request says if it is wanted."""

    def __init__(self, module: Module, name: str, parameters: str, request_size: int) -> None:
        self.function = function = module.function(
            name, "void", f"ptr %requests, i64 %chains, {parameters}", "ptx_kernel"
        )
        self.lane, self.block = _register(function, "tid.x"), _register(function, "ctaid.x")
        self.chains, self._request_size = function.integer("%chains"), request_size
        self.chain = _register(function, "ctaid.y") * _register(function, "ntid.y") + _register(
            function, "tid.y"
        )
        self.request = function.offset("%requests", (self.chain * request_size).name)
        for is_idle in (lambda: self.chain >= self.chains, lambda: function.load(self.request).equals(0.0)):
            with function.repeat(is_idle, again=False):
                function.do(f"ret void\n{function.label()}:")

    def is_first_at_work(self) -> Lanes:
        """Whether no warp before this one in the thread block has a request."""
        function, others = self.function, Cell(self.function.constant(0.0))
        with function.count(self.chain - _register(function, "tid.y"), self.chain) as chain:
            others.add(function.load(function.offset("%requests", (chain * self._request_size).name)))
        return others.get().equals(0.0)

    def partial_sum(self, array: str, position: Lanes) -> str:
        return self.function.offset(array, (position * self.chains + self.chain).name)

    def store_total(self, pointer: str, value: Lanes) -> None:
        total = _warp_total(value)
        with self.function.repeat(lambda: self.lane.equals(0), again=False):
            self.function.store(pointer, total)


class LoopKernel(Body):
    """Partial sums go to three arrays: an entry a thread block, a piece of a run, or a row."""

    def __init__(self, loop: Loop, packed: PackedLoop) -> None:
        self.loop, self.packed = loop, packed
        self.request_offsets, self.request_size = end_to_end(operands_of(loop), 1)
        self.reply_offsets, self.reply_size = end_to_end([task.target for task in loop.tasks], 0)
        self.by_block = [task for task in loop.tasks if task.kind in ("sum", "project")]
        adds = [task for task in loop.tasks if task.kind == "add"]
        self.by_piece = [task for task in adds if packed.pattern(task.index) is Pattern.FIXED]
        self.by_row = [task for task in adds if task not in self.by_piece]
        self.module = Module()
        self._emit_loop()
        self._emit_segment_sums()

    def _for_columns(self, count: int, emit: Callable[[int | str], None]) -> None:
        self.function.for_each(count, _MOST_COLUMNS_IN_REGISTERS, emit)

    def _emit_loop(self) -> None:
        pointers = ", ".join(
            f"ptr %{name}" for name in ("data", "positions", "pieces", "by_block", "by_piece", "by_row")
        )
        self._thread = thread = _Thread(
            self.module, "loop", f"i64 %piece_count, {pointers}", self.request_size
        )
        self.function = function = thread.function
        self._scalars = {node: function.load(self._sent(node)) for node in self.loop.scalars}
        self._prefetches = thread.is_first_at_work()
        self._totals = {task: function.slot(f"[{task.target.size} x double]") for task in self.by_block}
        for task, slot in self._totals.items():
            self._for_columns(task.target.size, partial(self._clear, slot))
        with function.count(
            thread.block, function.integer("%piece_count"), _register(function, "nctaid.x")
        ) as piece:
            self._emit_piece(piece)
        position = thread.block * sum(task.target.size for task in self.by_block)
        for task, slot in self._totals.items():
            self._for_columns(task.target.size, partial(self._finish, slot, position))
            position = position + task.target.size
        function.do("ret void")

    def _clear(self, slot: str, column: int | str) -> None:
        self.function.store(self.function.offset(slot, column), self.function.constant(0.0))

    def _finish(self, slot: str, first: Lanes, column: int | str) -> None:
        function, thread = self.function, self._thread
        thread.store_total(
            thread.partial_sum("%by_block", first + function.integer(column)),
            function.load(function.offset(slot, column)),
        )

    def _emit_piece(self, piece: Lanes) -> None:
        """A piece's record holds its first block, its length, and where each regular index starts."""
        function, thread, regular = self.function, self._thread, self.packed.regular
        record = function.offset("%pieces", (piece * (2 + len(regular))).name, "i64")
        first, length, *starts = (
            function.load(function.offset(record, at, "i64"), "i64") for at in range(2 + len(regular))
        )
        self._starts = dict(zip(regular, starts, strict=True))
        piece_sums = {task: Cell(function.constant(0.0)) for task in self.by_piece}
        with function.count(0, length, WARP) as row:
            is_real = row + thread.lane < length
            self._row, self._block = is_real.select(row + thread.lane, 0), first + (row >> 5)
            self._columns: dict[tuple[int, int | str], Lanes] = {}
            block_data = function.offset("%data", (self._block * (self.packed.column_count * WARP)).name)
            self._own_data = function.offset(block_data, thread.lane.name)
            with function.repeat(lambda: self._prefetches, again=False):
                self._prefetch(block_data)
            values = self.evaluate(self.loop)
            for task in self.loop.tasks:
                value = is_real.select(operations.as_number(values[task.source]), 0.0)
                if task in piece_sums:
                    piece_sums[task].add(value)
                elif task in self._totals:
                    self._for_columns(task.target.size, partial(self._accumulate, task, value))
                else:
                    position = (self._block * WARP + thread.lane) * len(self.by_row) + self.by_row.index(task)
                    function.store(thread.partial_sum("%by_row", position), value)
        for at, cell in enumerate(piece_sums.values()):
            thread.store_total(thread.partial_sum("%by_piece", piece * len(piece_sums) + at), cell.get())

    def _prefetch(self, block_data: str) -> None:
        """Ask for the next block now, so that memory stays busy while this one is computed."""
        function, size = self.function, 8 * WARP * self.packed.column_count
        for start in range(0, size, WARP * _CACHE_LINE):
            ahead = self._thread.lane * _CACHE_LINE + (start + size)
            pointer = function.offset(block_data, (ahead < 2 * size).select(ahead, 0).name, "i8")
            function.do(f'call void asm sideeffect "prefetch.L2 [$0];", "l"(ptr {pointer})')

    def _accumulate(self, task: Task, value: Lanes, column: int | str) -> None:
        pointer = self.function.offset(self._totals[task], column)
        term = value if task.kind == "sum" else self._column(task.target.args[0], None, column) * value
        self.function.store(pointer, self.function.load(pointer) + term)

    def _sent(self, node: Node) -> str:
        return self.function.offset(self._thread.request, self.request_offsets[node])

    def _column(self, node: Node, index: Index, column: int | str = 0) -> Lanes:
        function, key = self.function, (self.packed.column(node, index), column)
        if key not in self._columns:
            at = (function.integer(column) + key[0]) * WARP
            self._columns[key] = function.load(function.offset(self._own_data, at.name))
        return self._columns[key]

    def scalar(self, node: Node) -> Lanes:
        return self._scalars[node]

    def buffer(self, node: Node) -> tuple[str, Lanes]:
        return self._sent(node), self.function.integer(node.size)

    def read(self, node: Node, index: Index) -> Lanes:
        if node.is_data:
            return self._column(node, index)
        function, key, scattered = self.function, index_key(index), self.packed.scattered
        if key in scattered:
            at = (self._block * len(scattered) + scattered.index(key)) * WARP + self._thread.lane
            position = function.load(function.offset("%positions", at.name, "i32"), "i32")
        else:
            position = self._starts[key] + (
                self._row if self.packed.pattern(index) is Pattern.COUNTING else 0
            )
        return function.load(element_at(self._sent(node), position))

    def row_product(self, node: Node) -> Lanes:
        (matrix, vector), function = node.args, self.function
        # Two sums, so that each addition need not wait for the one before.
        totals = [Cell(function.constant(0.0)) for _ in range(2)]

        def add(column: int | str) -> None:
            weight = function.load(function.offset(self._sent(vector), column))
            totals.reverse()
            totals[0].add(self._column(matrix, None, column) * weight)

        self._for_columns(vector.size, add)
        return totals[0].get() + totals[1].get()

    def _emit_segment_sums(self) -> None:
        """Block s adds up the entries of `source` at order[bounds[s]:bounds[s + 1]]."""
        parameters = "ptr %source, ptr %order, ptr %bounds, ptr %out, i64 %segment_stride, i64 %chain_stride"
        thread = _Thread(self.module, "segment_sums", parameters, self.request_size)
        function, total = thread.function, Cell(thread.function.constant(0.0))
        start, stop = (
            function.load(function.offset("%bounds", (thread.block + at).name, "i64"), "i64") for at in (0, 1)
        )
        with function.count(start + thread.lane, stop, WARP) as at:
            position = function.load(function.offset("%order", at.name, "i32"), "i32").convert("zext", "i64")
            total.add(function.load(thread.partial_sum("%source", position)))
        place = thread.block * function.integer("%segment_stride") + thread.chain * function.integer(
            "%chain_stride"
        )
        thread.store_total(function.offset("%out", place.name), total.get())
        function.do("ret void")

    def ptx(self) -> str:
        return _machine().emit_assembly(jit.prepare(str(self.module), _machine()))


@cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # The driver compiles this for the card that it finds, from Volta on.
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(
        cpu="sm_70", features="+ptx70", opt=2
    )
