"""Where chains meet the card.

Each chain runs the ordinary compiled density on its own thread. At a large loop it writes a request,
raises its flag and waits. One more thread gathers the raised flags, runs the loop once for all of them,
and lowers them. A chain's result does not depend on which others shared its pass.

Both sides wait by spinning, because waking a sleeping thread takes longer than a pass over a million rows.
"""

import ctypes
import threading
from typing import Any

import numpy as np

from credent.compiler import jit, operations
from credent.compiler.board import YIELD
from credent.compiler.body import is_random
from credent.compiler.gpu.device import DeviceLoop, require_gpu
from credent.compiler.gpu.kernel import WARP, LoopKernel, operands_of
from credent.compiler.ir import Function, Module
from credent.compiler.lanes import Cell, Lanes
from credent.compiler.packing import PackedLoop
from credent.compiler.program import Program
from credent.compiler.schedule import Loop
from credent.compiler.writer import Writer
from credent.errors import FitError
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import variable

# How many times the server yields while it waits for a chain that was in the last pass, or for any chain.
_PATIENCE_FOR_A_STRAGGLER = 2_000
_PATIENCE_FOR_ANYONE = 20_000
_IDLE_SECONDS = 2e-4
# In host processor cycles: a round trip to the card, and each number that a pass reads there.
_LATENCY, _CYCLES_A_NUMBER = 1.5e5, 0.02


def obstacle(loop: Loop) -> str | None:
    """Why a loop cannot go to the card, if it cannot."""
    for node in loop.body:
        if node.op in ELEMENTWISE and operations.needs_library(node):
            return f"it applies {node.op} to each row, which runs only on the CPU"
    moved = [*operands_of(loop), *(task.target for task in loop.tasks)]
    if any(node.size >= loop.size for node in moved):
        return (
            "it needs an unknown or an intermediate result for every row, such as a latent variable a row, a "
            "cumulative sum or a product with a matrix of unknowns, and moving those would cost more than "
            "it saves"
        )
    return "it indexes by a random value" if any(is_random(task.index) for task in loop.tasks) else None


def choose_loops(loops: list[Loop]) -> list[Loop]:
    """The largest loop, and any others nearly as large that the card can take."""
    largest = max(loops, key=lambda loop: loop.size)
    reason = "it has no loop over rows" if largest.size < 2 else obstacle(largest)
    if reason:
        raise FitError(f'This model cannot run on the GPU: {reason}. Use device="cpu".')
    return [loop for loop in loops if 4 * loop.size >= max(largest.size, 8) and not obstacle(loop)] or [
        largest
    ]


def _flag(function: Function, pointer: str) -> Lanes:
    return function.integer(function.let(f"load atomic i64, ptr {pointer} acquire, align 8"))


def _set_flag(function: Function, pointer: str, value: int) -> None:
    function.do(f"store atomic i64 {value}, ptr {pointer} release, align 8")


def _server_code() -> str:
    """`serve(flags, batch, chains)` lowers the last batch's flags, gathers the next, and gives its size."""
    module = Module()
    function = module.function("serve", "i64", "ptr %flags, ptr %batch, i64 %chains")
    chains, zero = function.integer("%chains"), function.integer(0)
    expected, found, waited, patience = Cell(zero), Cell(zero), Cell(zero), Cell(zero + _PATIENCE_FOR_ANYONE)
    with function.count(0, chains) as chain:
        was_served = function.load(function.offset("%batch", chain.name, "i64"), "i64")
        with function.repeat(lambda: was_served > 0, again=False):
            _set_flag(function, function.offset("%flags", chain.name, "i64"), 0)
            expected.add(1)
        function.store(function.offset("%batch", chain.name, "i64"), zero)
    with function.repeat(lambda: waited.get() < patience.get()):
        function.call(YIELD, "i32")
        found.set(zero)
        with function.count(0, chains) as chain:
            raised = _flag(function, function.offset("%flags", chain.name, "i64"))
            function.store(function.offset("%batch", chain.name, "i64"), raised)
            found.add((raised > 0).select(function.integer(1), 0))
        waited.add(1)
        limit = (found.get() >= expected.get()).select(zero, waited.get() + _PATIENCE_FOR_A_STRAGGLER)
        patience.set(((found.get() > 0) & (limit < patience.get())).select(limit, patience.get()))
    function.do(f"ret i64 {found.get().name}")
    return str(module)


class Exchange:
    """The offload of a `Program` to the GPU, for this many callers. The program runs inside a `with` block.

    If the card fails, `halt[0]` is set, and leaving the block raises an error.
    """

    def __init__(self, chains: int, halt: np.ndarray) -> None:
        require_gpu()
        self._flags = np.zeros(chains, np.int64)
        self._seat, self._seats_taken = variable("seat"), 0
        self._loops: list[DeviceLoop] = []
        self._closing = threading.Event()
        self._failure: BaseException | None = None
        self._halt = halt

    choose = staticmethod(choose_loops)

    def enrol(self, program: Program, workspace: np.ndarray) -> None:
        if self._seats_taken == len(self._flags):
            raise FitError(f"The GPU was set up for {len(self._flags)} chains.")
        program.view(workspace, self._seat)[...] = self._seats_taken
        self._seats_taken += 1

    def emit(self, loop: Loop, writer: Writer) -> None:
        kernel = LoopKernel(loop, PackedLoop(loop, WARP))
        self._loops.append(device := DeviceLoop(kernel, len(self._flags)))
        writer.cycles += _LATENCY + _CYCLES_A_NUMBER * kernel.packed.data.size
        function, memory = writer.function, writer.memory
        seat = function.load(memory.pointer(self._seat)).convert("fptosi", "i64")
        request = function.offset(memory.address(device.requests), (seat * kernel.request_size).name)
        reply = function.offset(memory.address(device.replies), (seat * kernel.reply_size).name)
        for node, offset in kernel.request_offsets.items():
            if node.size == 1:
                function.store(function.offset(request, offset), operations.as_number(writer.scalar(node)))
            else:
                function.copy(memory.pointer(node), function.offset(request, offset), node.size, add=False)
        flag = function.offset(memory.address(self._flags), seat.name, "i64")
        _set_flag(function, flag, len(self._loops))
        with function.repeat(lambda: _flag(function, flag).differs(0)):
            function.call(YIELD, "i32")
        for node, offset in kernel.reply_offsets.items():
            if node.op == "sum" and node.size == 1:
                writer.scalars[node] = function.load(function.offset(reply, offset))
            else:
                function.copy(
                    function.offset(reply, offset),
                    memory.pointer(node),
                    node.size,
                    add=node.op != "matmul",
                )

    def _serve(self, serve: Any) -> None:
        batch = np.zeros_like(self._flags)
        arguments = (self._flags.ctypes.data, batch.ctypes.data, len(batch))
        self._loops[0].device.use()
        while not self._closing.is_set():
            if not serve(*arguments):
                self._closing.wait(_IDLE_SECONDS)
                continue
            for number, loop in enumerate(self._loops, 1):
                waiting = batch == number
                try:
                    if self._failure is None and (len(self._loops) == 1 or waiting.any()):
                        loop.run(waiting)
                except Exception as error:
                    # The chains must still be answered, or they would wait for ever.
                    self._failure, self._halt[0] = error, 1
                if self._failure is not None:
                    loop.replies[:] = np.nan

    def __enter__(self) -> "Exchange":
        self._engine = jit.load(_server_code(), jit.host())
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        serve = signature(self._engine.get_function_address("serve"))
        self._server = threading.Thread(target=self._serve, args=(serve,), name="credent-gpu", daemon=True)
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._server.join()
        if self._failure is not None:
            raise FitError(f"The GPU failed during the fit: {self._failure}") from self._failure
        for loop in self._loops:
            loop.release()
