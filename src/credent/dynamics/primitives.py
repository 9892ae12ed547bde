"""Makes a fixed kernel into a graph primitive, which NumPy and compiled programs then both run.

Such a primitive's value is one flat buffer. It holds the kernel's results and then its scratch space.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from credent.compiler.calls import CALLS, Call
from credent.compiler.program import Program
from credent.errors import ModelError
from credent.graph.axes import Shape
from credent.graph.node import PRIMITIVES, Node, Primitive, data, make
from credent.graph.routine import Routine
from credent.graph.scalars import in_pieces
from credent.graph.structural import plain, positions, take

Pullback = Callable[[Node, Node, int], Node | None]


def _result_shapes(node: Node) -> list[Shape]:
    return CALLS[node.op](node).shapes[len(node.args) :]


def _value(node: Node, *arrays: np.ndarray) -> np.ndarray:
    call = CALLS[node.op](node)
    result = np.empty((max(map(len, arrays)), node.size))
    parts = [np.ascontiguousarray(array, float) for array in arrays]
    parts += np.split(
        result, np.cumsum([math.prod(shape) for shape in call.shapes[len(arrays) :]])[:-1], axis=1
    )
    parts = [part.reshape(len(part), *shape) for part, shape in zip(parts, call.shapes, strict=True)]
    inner: tuple = ()
    if call.program:
        program = call.program()
        inner = (program.address, program.new_workspace(), program.table.ctypes.data, program.output_start)
    for draw in range(len(result)):
        call.kernel(*call.grouped([part[draw % len(part)] for part in parts]), *call.options, *inner)
    return result.reshape(len(result), *node.shape)


def no_derivative(node: Node, cotangent: Node, position: int) -> Node | None:
    raise ModelError(
        "A sequence that is summed or integrated out gives its density and one derivative, and no more. "
        "Pass rewrite=False to keep its states."
    )


def stored_gradient(node: Node, cotangent: Node, position: int) -> Node | None:
    """For a kernel whose results are a log density, then its gradient in each argument in turn."""
    if cotangent.op == "scatter" and not all(index.equals(0) for index in cotangent.args[1::2]):
        return no_derivative(node, cotangent, position)
    return cotangent[0] * plain(result_of(node, 1 + position), node.args[position].shape)


def register(
    op: str,
    call: Callable[[Node], Call],
    pullback: Pullback = no_derivative,
    lowered: Callable[[Node, Sequence[Node]], Node | None] | None = None,
) -> None:
    CALLS[op], PRIMITIVES[op] = call, Primitive(_value, pullback, lowered)


def _part(buffer: Node, shapes: list[Shape], which: int) -> Node:
    return take(buffer, data(sum(map(math.prod, shapes[:which])) + positions(shapes[which])))


def result_of(node: Node, which: int) -> Node:
    return _part(node, _result_shapes(node), which)


def run(op: str, args: Sequence[Node], wanted: Sequence[int], attr: object = None) -> list[Node]:
    """Some of the results of a kernel, by their positions."""
    shapes = _result_shapes(Node(op, tuple(args), (), attr=attr))
    buffer = make(op, args, (sum(map(math.prod, shapes)),), attr=attr)
    return [_part(buffer, shapes, which) for which in wanted]


def program_of(routine: Routine) -> Program:
    """A routine as machine code, which is compiled once."""
    return routine.once("program", lambda: Program(routine.inputs, in_pieces(routine.output)))
