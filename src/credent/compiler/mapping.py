"""A graph applied to each row of some arrays: in machine code if there is enough work, else in NumPy."""

from collections.abc import Sequence

import numpy as np

from credent.compiler.native import exact_kernel
from credent.compiler.native_calls import call_program
from credent.compiler.program import Program
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, ancestors

# NumPy takes about as long over this many elements, summed over operations, as compiling does.
_LEAST_WORK_TO_COMPILE = 1 << 24


@exact_kernel
def _run_rows(
    address: int, table: int, output_start: int, workspace: np.ndarray, given: np.ndarray, found: np.ndarray
) -> None:
    outputs = workspace[output_start:]
    for row in range(len(found)):
        source, target = given[row], found[row]
        for at in range(len(source)):
            workspace[at] = source[at]
        call_program(address, workspace, table)
        for at in range(len(target)):
            target[at] = outputs[at]


class RowMap:
    """`outputs` as a function of `inputs`, for about `rows` rows in all. Threads may share it."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], rows: float) -> None:
        self._inputs, self._outputs = inputs, outputs
        work = rows * sum(node.size for node in ancestors(outputs) if node.args)
        self._program = Program(inputs, outputs) if work >= _LEAST_WORK_TO_COMPILE else None

    def __call__(self, count: int, *arrays: np.ndarray) -> np.ndarray:
        """From each input by (row, ...), for `count` rows, the outputs end to end by (row, element)."""
        program = self._program
        if program is None:
            results = evaluate(self._outputs, dict(zip(self._inputs, arrays, strict=True)))
            return _side_by_side(results, count)
        found, given = np.empty((count, program.output_size)), _side_by_side(arrays, count)
        table = program.table.ctypes.data
        _run_rows(program.address, table, program.output_start, program.new_workspace(), given, found)
        return found


def _side_by_side(arrays: Sequence[np.ndarray], count: int) -> np.ndarray:
    flat = [array.reshape(len(array), -1) for array in arrays]
    if len(flat) == 1 and len(flat[0]) == count:
        return np.ascontiguousarray(flat[0], float)
    joined = np.empty((count, sum(part.shape[1] for part in flat)))
    for part, end in zip(flat, np.cumsum([part.shape[1] for part in flat]), strict=True):
        joined[:, end - part.shape[1] : end] = part
    return joined
