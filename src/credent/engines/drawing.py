"""Evaluates expressions at every draw, with fresh noise, in compiled code on all cores."""

from collections.abc import Mapping, Sequence

import numpy as np

from credent.compiler.native import exact_kernel
from credent.compiler.native_calls import call_program
from credent.compiler.program import Program
from credent.cores import on_all_cores
from credent.engines.random import fill_normal, new_stream, uniform
from credent.graph.node import Node

# The draws are always cut into this many shares, so that they do not depend on the number of threads.
_SHARES = 8


@exact_kernel
def _fill(
    address: int,
    table: int,
    output: int,
    workspace: np.ndarray,
    known: np.ndarray,
    uniforms: int,
    normals: int,
    stream: np.ndarray,
    out: np.ndarray,
) -> None:
    first = known.shape[1]
    results = workspace[output:]
    for row in range(len(out)):
        for at in range(first):
            workspace[at] = known[row, at]
        for at in range(first, first + uniforms):
            workspace[at] = uniform(stream)
        fill_normal(stream, workspace[first + uniforms : first + uniforms + normals])
        call_program(address, workspace, table)
        kept = out[row]
        for at in range(len(kept)):
            kept[at] = results[at]


def draw_all(
    program: Program,
    known: Mapping[Node, np.ndarray],
    uniforms: Sequence[Node],
    normals: Sequence[Node],
    count: int,
    dtype: type,
    seed: np.random.SeedSequence,
) -> np.ndarray:
    """The program's outputs by (draw, element). Its inputs are `known`, `uniforms`, then `normals`."""
    columns = [
        np.broadcast_to(values.reshape(len(values), -1), (count, node.size)) for node, values in known.items()
    ]
    given = np.ascontiguousarray(np.concatenate([np.zeros((count, 0)), *columns], axis=1, dtype=float))
    noise = [sum(node.size for node in nodes) for nodes in (uniforms, normals)]
    out, edges = np.empty((count, program.output_size), dtype), np.linspace(0, count, _SHARES + 1).astype(int)
    streams, table = [new_stream(child) for child in seed.spawn(_SHARES)], program.table.ctypes.data

    def fill(share: int, rows: slice) -> None:
        _fill(
            program.address,
            table,
            program.output_start,
            program.new_workspace(),
            given[rows],
            *noise,
            streams[share],
            out[rows],
        )

    # An empty call loads the kernel on this thread.
    fill(0, slice(0))
    on_all_cores(lambda share: fill(share, slice(*edges[share : share + 2])), range(_SHARES))
    return out
