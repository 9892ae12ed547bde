"""The code by which a caller offers the pieces of a loop, and by which other threads take some.

Each workspace has a board. The caller posts a loop there and takes pieces from the front, while helpers take
them from the back, so that a core meets the same rows again in its cache. The caller waits only for pieces
that a helper has begun, so helpers that are asleep, or absent, hold nothing up.
"""

import sys
from enum import IntEnum

from credent.compiler.ir import Function, Module
from credent.compiler.lanes import Cell, Lanes

YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
PIECE_PARAMETERS = "ptr noalias %workspace, ptr noalias %table, ptr noalias %scalars, i64 %piece"
_POSTED = ("%code", "%workspace", "%table", "%scalars")
# How often a helper looks at the boards in vain before it gives up, and the most pieces that it takes a call.
_PATIENCE, _MOST_PIECES_A_CALL = 2_000, 100_000
# A piece is usually done within microseconds, and on a busy machine a yield costs a whole time slice.
_LOOKS_BEFORE_YIELDING = 200_000


class Board(IntEnum):
    """Places on a board, in 64-bit words."""

    UNCLAIMED = 0
    LAST_TAKEN = 1
    FINISHED_BY_HELPERS = 2
    POSTED = 3
    SIZE = POSTED + len(_POSTED)


def _place(function: Function, board: str, word: int) -> str:
    return function.offset(board, int(word), "i64")


def _read(function: Function, board: str, word: int) -> Lanes:
    place = _place(function, board, word)
    return function.integer(function.let(f"load atomic i64, ptr {place} acquire, align 8"))


def _add(function: Function, board: str, word: Board, amount: int) -> Lanes:
    """Gives the number as it was before."""
    place = _place(function, board, word)
    return function.integer(function.let(f"atomicrmw add ptr {place}, i64 {amount} acq_rel, align 8"))


def _run_piece(function: Function, posted: list[str], piece: Lanes) -> None:
    code, *pointers = posted
    function.do(f"call void {code}({', '.join(f'ptr {pointer}' for pointer in pointers)}, i64 {piece.name})")


def offering_function(module: Module, width: int) -> str:
    """The name of a function that has every piece run, and then adds the pieces' rows to the first."""
    if "offer" in module.functions:
        return "offer"
    parameters = [f"ptr {name}" for name in ("%board", *_POSTED, "%rows")] + ["i64 %count", "i64 %stride"]
    function = module.function("offer", "void", ", ".join(parameters), "internal")
    count, stride, own = function.integer("%count"), function.integer("%stride"), Cell(function.integer(0))
    for word, name in enumerate(_POSTED, Board.POSTED):
        function.do(f"store ptr {name}, ptr {_place(function, '%board', word)}")
    function.store(_place(function, "%board", Board.LAST_TAKEN), count)
    function.store(_place(function, "%board", Board.FINISHED_BY_HELPERS), function.integer(0))
    function.do(
        f"store atomic i64 %count, ptr {_place(function, '%board', Board.UNCLAIMED)} release, align 8"
    )
    with function.repeat(lambda: _add(function, "%board", Board.UNCLAIMED, -1) > 0):
        _run_piece(function, list(_POSTED), own.get())
        own.add(1)
    looks = Cell(function.integer(0))
    with function.repeat(lambda: _read(function, "%board", Board.FINISHED_BY_HELPERS) + own.get() < count):
        looks.add(1)
        with function.repeat(lambda: looks.get() > _LOOKS_BEFORE_YIELDING, again=False):
            function.call(YIELD, "i32")
    with function.count(stride, count * stride, stride) as row, function.count(0, stride, width) as at:
        total = function.offset("%rows", at.name)
        term = function.load(function.offset(total, row.name), width=width)
        function.store(total, function.load(total, width=width) + term)
    function.do("ret void")
    return "offer"


def helper_code() -> str:
    """`help(boards, count, stop)` runs pieces until none has come for a moment, and says how many it ran.

    It also watches the flag `stop`, since on a busy machine each yield may give up a whole time slice.
    """
    module = Module()
    function = module.function("help", "i64", "ptr %boards, i64 %count, ptr %stop")
    zero = function.integer(0)
    taken, in_vain = Cell(zero), Cell(zero)
    with function.repeat(
        lambda: (
            (in_vain.get() < _PATIENCE)
            & (taken.get() < _MOST_PIECES_A_CALL)
            & _read(function, "%stop", 0).equals(0)
        )
    ):
        function.call(YIELD, "i32")
        in_vain.add(1)
        with function.count(0, function.integer("%count")) as seat:
            board = function.let(f"load ptr, ptr {function.offset('%boards', seat.name, 'ptr')}")
            with (
                function.repeat(lambda: _read(function, board, Board.UNCLAIMED) > 0),
                function.repeat(lambda: _add(function, board, Board.UNCLAIMED, -1) > 0, again=False),
            ):
                # Read only after the claim, which keeps the caller from posting another loop.
                places = [_place(function, board, at) for at in range(Board.POSTED, Board.SIZE)]
                posted = [function.let(f"load ptr, ptr {place}") for place in places]
                _run_piece(function, posted, _add(function, board, Board.LAST_TAKEN, -1) - 1)
                _add(function, board, Board.FINISHED_BY_HELPERS, 1)
                taken.add(1)
                in_vain.set(zero)
    function.do(f"ret i64 {taken.get().name}")
    return str(module)
