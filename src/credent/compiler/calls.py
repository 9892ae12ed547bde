"""Emits calls from a compiled program to fixed kernels and to BLAS."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from credent.compiler import array_kernels, lu_kernels
from credent.compiler.memory import Memory
from credent.compiler.native import Kernel
from credent.compiler.operations import capsule_address
from credent.graph.axes import Shape
from credent.graph.clock import loading
from credent.graph.node import Node

if TYPE_CHECKING:
    from credent.compiler.program import Program


class Call(NamedTuple):
    """`shapes` says how the kernel sees each argument, and then the parts of the result, laid end to end.

    An option is an integer or a tuple of them. `grouped` may gather the arrays into named tuples.
    A kernel that runs a `program` takes its address, a workspace, its table and its `output_start` last.
    """

    kernel: Kernel
    shapes: list[Shape]
    options: tuple = ()
    cycles_an_element: float = 2.0
    grouped: Callable[[list[np.ndarray]], tuple] = tuple
    program: Callable[[], Program] | None = None


def _around(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _stack(node: Node) -> Shape:
    return _around(node.shape, node.ndim - 2)


def _largest(node: Node) -> Call:
    shape = _around(node.args[0].shape, node.attr[0])
    return Call(array_kernels.largest, [shape, shape[::2]])


CALLS: dict[str, Callable[[Node], Call]] = {
    "cumsum": lambda node: Call(array_kernels.cumsum, [_around(node.shape, node.attr[0])] * 2, node.attr[1:]),
    "max": _largest,
    "lu": lambda node: Call(lu_kernels.lu, [_stack(node.args[0]), _stack(node)], (), 10 + node.shape[-1] / 5),
    "solve_lu": lambda node: Call(
        lu_kernels.solve_lu, [*map(_stack, (*node.args, node))], (), node.shape[-2]
    ),
    "log_abs_det": lambda node: Call(lu_kernels.log_abs_det, [*map(_stack, node.args), (node.size,)]),
    "cholesky": lambda node: Call(array_kernels.cholesky, [_stack(node)] * 2, (), 10 + node.shape[-1] / 10),
    "solve_lower": lambda node: Call(
        array_kernels.solve_lower,
        [_stack(node.args[0]), _stack(node), _stack(node)],
        (node.attr,),
        node.shape[-2] / 2,
    ),
}


def _function_at(address: int, memory: Memory) -> str:
    return memory.function.let(f"inttoptr i64 {memory.entry(address).name} to ptr")


def inner_program(program: Program, memory: Memory) -> tuple[str, str, str, str]:
    """For a program that another runs: its address, a workspace and its size, and its table's address."""
    size = len(program.new_workspace())
    address, start, length, table = (
        memory.entry(number).name
        for number in (program.address, memory.reserve(size), size, program.table.ctypes.data)
    )
    return address, memory.function.offset("%workspace", start), length, table


def _emit_kernel(node: Node, memory: Memory) -> float:
    call, function = CALLS[node.op](node), memory.function
    words: list[str] = []
    pointers = [memory.pointer(array) for array in (*node.args, node)]
    for shape in call.shapes[len(node.args) : -1]:
        pointers.append(function.offset(pointers[-1], memory.entry(math.prod(shape)).name))
    for pointer, shape in zip(pointers, call.shapes, strict=True):
        words += [f"ptr {pointer}", *(f"i64 {memory.entry(size).name}" for size in shape)]
    words += [f"i64 {int(word)}" for option in call.options for word in np.ravel(option)]
    inner: tuple = ()
    if call.program:
        program, inner = call.program(), (0, np.empty(0), 0, 0)
        code, workspace, length, table = inner_program(program, memory)
        output_start = memory.entry(program.output_start).name
        words += [f"i64 {code}", f"ptr {workspace}", f"i64 {length}", f"i64 {table}", f"i64 {output_start}"]
    packed = function.slot(f"[{len(words)} x i64]")
    for at, word in enumerate(words):
        function.do(f"store {word}, ptr {function.offset(packed, at, 'i64')}")
    examples = call.grouped([np.empty((0,) * len(shape)) for shape in call.shapes])
    address = call.kernel.address(*examples, *call.options, *inner)
    result, exception = function.slot("i64"), function.slot("ptr")
    function.let(f"call i32 {_function_at(address, memory)}(ptr {result}, ptr {exception}, ptr {packed})")
    return 30.0 + call.cycles_an_element * max(array.size for array in (*node.args, node))


Argument: TypeAlias = Node | np.ndarray | str | int


def _emit_fortran(library: str, name: str, arguments: list[Argument], memory: Memory) -> None:
    with loading:
        capsules = import_module(f"scipy.linalg.cython_{library}").__pyx_capi__

    def pointer(argument: Argument) -> str:
        if isinstance(argument, Node):
            return memory.pointer(argument)
        return memory.address(np.array(argument, {str: "S1", int: np.intc}.get(type(argument), float)))

    function = _function_at(capsule_address(capsules[name]), memory)
    memory.function.do(
        f"call void {function}({', '.join([f'ptr {pointer(argument)}' for argument in arguments])})"
    )


def _emit_product(node: Node, memory: Memory) -> float:
    """BLAS reads a matrix by columns, so it sees each of ours transposed, and computes (a b)' as b' a'."""
    if not node.args[0].size:
        # BLAS refuses an empty matrix. The product is all zeros, as its memory is from the start.
        return 0.0
    (a, b), (flip_a, flip_b) = node.args, node.attr
    inner = a.shape[not flip_a]
    one, zero, unit = np.ones(1), np.zeros(1), 1
    arguments: list[Argument]
    if b.ndim == 1:
        arguments = ["N" if flip_a else "T", *a.shape[::-1], one, a, a.shape[1], b, unit, zero, node, unit]
    else:
        arguments = ["NT"[flip_b], "NT"[flip_a], *node.shape[::-1], inner, one]
        arguments += [b, b.shape[1], a, a.shape[1], zero, node, node.shape[1]]
    _emit_fortran("blas", "dgemv" if b.ndim == 1 else "dgemm", arguments, memory)
    return 200.0 + 0.3 * inner * node.size


def _emit_lower_inverse(node: Node, memory: Memory) -> float:
    """Our lower triangle is LAPACK's upper one. Its status goes unread, as a bad factor holds NaN already."""
    size, status = len(node), 0
    _emit_fortran("lapack", "dlacpy", ["U", size, size, node.args[0], size, node, size], memory)
    _emit_fortran("lapack", "dpotri", ["U", size, node, size, status], memory)
    return 2000.0 + 0.25 * size**3


# Primitives that write their own code, and call no fixed kernel.
EMITTERS: dict[str, Callable[[Node, Memory], float]] = {
    "matmul": _emit_product,
    "lower_inverse": _emit_lower_inverse,
}


def emit(node: Node, memory: Memory) -> float:
    """Write the call that fills a node's memory, and give its rough cost in processor cycles."""
    return EMITTERS.get(node.op, _emit_kernel)(node, memory)
