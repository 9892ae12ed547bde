"""Draws from a network, a node at a time for many cases at once."""

from collections.abc import Collection, Sequence

import numpy as np

from credent.compiler.native import exact_kernel
from credent.contraction.packing import Packed, piece
from credent.engines.random import uniform
from credent.networks.exact import Question

# This many cases go through the whole network together, so that their parents' states stay in the cache.
_BLOCK = 2048
_FEW_STATES = 6


@exact_kernel
def _cumulate(packed: Packed, nodes: np.ndarray, cumulative: np.ndarray) -> None:
    for node in nodes:
        for start in range(packed.offsets[node], packed.offsets[node + 1], packed.sizes[node]):
            row, total = cumulative[start : start + packed.sizes[node]], 0.0
            for state in range(len(row)):
                total += packed.values[start + state]
                row[state] = total
            # Each row then ends in exactly 1, so that a last state with no probability is never drawn.
            for state in range(len(row)):
                row[state] /= total


def _invert(table: np.ndarray, states: int, rows: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    """For each case, count the entries of its row that its level has reached."""
    if states <= _FEW_STATES:
        for case in range(len(out)):
            out[case] = 0
        for state in range(states - 1):
            column = table[state:]
            for case in range(len(out)):
                out[case] += column[rows[case]] <= levels[case]
        return
    for case in range(len(out)):
        row, low, span = table[rows[case] :], 0, states
        while span > 1:
            half = span >> 1
            low += half * (row[low + half - 1] <= levels[case])
            span -= half
        out[case] = low


@exact_kernel
def _draw_forward(
    packed: Packed,
    nodes: np.ndarray,
    cumulative: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    levels: np.ndarray,
    stream: np.ndarray,
) -> None:
    for start in range(0, columns.shape[1], _BLOCK):
        for node in nodes:
            out, scope = columns[node, start : start + _BLOCK], packed.variables[piece(packed.starts, node)]
            for case in range(len(out)):
                rows[case], levels[case] = 0, uniform(stream)
            stride = packed.sizes[node]
            for at in range(len(scope) - 2, -1, -1):
                parent = columns[scope[at], start:]
                for case in range(len(out)):
                    rows[case] += np.uint64(parent[case] * stride)
                stride *= packed.sizes[scope[at]]
            _invert(cumulative[packed.offsets[node] :], packed.sizes[node], rows, levels, out)


class Forward:
    """Ancestral sampling of all the nodes that are neither known nor in `settled`."""

    def __init__(self, question: Question, stream: np.ndarray, settled: Collection[int] = ()) -> None:
        self._packed, self._codes, self._stream = question.packed, question.codes, stream
        order = question.layout.order
        self._nodes = np.array([n for n in order if self._codes[n] < 0 and n not in settled], np.int64)
        self._cumulative = np.empty_like(self._packed.values)
        _cumulate(self._packed, self._nodes, self._cumulative)
        # These are the types that pandas keeps a categorical's codes in.
        self._type = np.min_scalar_type(-2 - int(self._packed.sizes.max(initial=0)))

    def draw(self, count: int) -> np.ndarray:
        """States by (node, case)."""
        return self.complete(np.broadcast_to(self._codes, (count, len(self._codes))))

    def complete(self, cases: np.ndarray) -> np.ndarray:
        """States by (node, case), from cases by (case, node) that hold the settled nodes."""
        columns = np.empty(cases.shape[::-1], self._type)
        others = np.setdiff1d(np.arange(len(columns)), self._nodes, assume_unique=True)
        columns[others] = cases.T[others]
        rows, levels = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK)
        _draw_forward(self._packed, self._nodes, self._cumulative, columns, rows, levels, self._stream)
        return columns


def batches(total: int, nodes: int) -> Sequence[int]:
    """Counts that add up to `total`, each small enough for its cases to take little memory."""
    most = max(256, (1 << 22) // max(nodes, 1))
    return [min(most, total - start) for start in range(0, total, most)]


def simulate(question: Question, count: int, stream: np.ndarray) -> np.ndarray:
    """Independent draws by (node, case). The evidence's ancestors are drawn back through their tree."""
    forward = Forward(question, stream, question.core)
    if not question.core or not count:
        return forward.draw(count)
    sizes = batches(count, len(question.codes))
    return np.hstack([forward.complete(question.draws_of_core(size, stream)) for size in sizes])
