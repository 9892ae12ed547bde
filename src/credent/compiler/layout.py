"""Arranges a loop's data for vector loads.

Rows are cut or sorted into runs along which the indices stay put or count upwards. A gather by group then
costs one load a run, and its adjoint one addition a run. Each run is padded to whole blocks of one
vector's width, and the columns of a block lie side by side, so that the loop reads one stream.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import accumulate

import numpy as np

from credent.cores import on_all_cores

_ALIGNMENT = 64
_SLAB = 1 << 17
_FEWEST_SLABS_FOR_THREADS, _MOST_PACKING_THREADS = 32, 8
_SHORTEST_SORTED_LOOP = 32
_MOST_KEYS_TRIED = 8
# Rough costs in processor cycles.
_COST_OF_A_RUN = 25.0
_COST_OF_A_SCATTERED_ROW = 3.0


class Pattern(Enum):
    """How an index moves along a run."""

    FIXED = "fixed"
    COUNTING = "counting"
    SCATTERED = "scattered"


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def _lengths(starts: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([starts[1:], [size]]) - starts


@dataclass
class Layout:
    width: int
    size: int
    # The row at each sorted position, or None if rows keep their order.
    order: np.ndarray | None
    starts: np.ndarray
    patterns: list[Pattern]
    cycles: float

    @property
    def lengths(self) -> np.ndarray:
        return _lengths(self.starts, self.size)

    def first_rows(self) -> np.ndarray:
        return self.starts if self.order is None else self.order[self.starts]

    @cached_property
    def padded_rows(self) -> np.ndarray:
        """The row in each lane of each block. Padding repeats a real row, so it is safe to compute on."""
        if self.order is None and len(self.starts) == 1:
            lanes = np.arange(-(-self.size // self.width) * self.width)
            return np.minimum(lanes, self.size - 1).reshape(-1, self.width)
        lengths = self.lengths
        padded = -(-lengths // self.width) * self.width
        shift = np.repeat(self.starts - (np.cumsum(padded) - padded), padded)
        at = np.minimum(np.arange(padded.sum()) + shift, np.repeat(self.starts + lengths - 1, padded))
        return (at if self.order is None else self.order[at]).reshape(-1, self.width)

    def pack(self, tables: Sequence[np.ndarray], dtype: type = np.float64) -> np.ndarray:
        """Columns and matrices side by side, with shape (block, column, lane)."""
        if not tables:
            return np.zeros((0, 0, self.width), dtype)
        rows = self.padded_rows
        tables = [table.reshape(self.size, -1) for table in tables]
        edges = [0, *accumulate(table.shape[1] for table in tables)]
        packed = aligned_zeros((len(rows), edges[-1], self.width), dtype)
        # In slabs that fit the cache, so that no second copy of a large matrix is ever held.
        length = max(1, _SLAB // packed[0].size)

        def fill(start: int) -> None:
            slab = slice(start, start + length)
            for table, left, right in zip(tables, edges, edges[1:], strict=False):
                packed[slab, left:right] = table[rows[slab]].transpose(0, 2, 1)

        starts = range(0, len(rows), length)
        if len(starts) < _FEWEST_SLABS_FOR_THREADS:
            list(map(fill, starts))
        else:
            on_all_cores(fill, starts, _MOST_PACKING_THREADS)
        return packed


def _pattern(index: np.ndarray | None, order: np.ndarray | None, starts: np.ndarray) -> Pattern:
    if index is None and order is None:
        return Pattern.COUNTING
    along = order if index is None else index if order is None else index[order]
    assert along is not None
    steps = along[1:] - along[:-1]
    inside = np.delete(steps, starts[1:] - 1) if len(starts) > 1 else steps
    return (
        Pattern.FIXED if not inside.any() else Pattern.COUNTING if (inside == 1).all() else Pattern.SCATTERED
    )


def _breaks(index: np.ndarray) -> np.ndarray:
    """Whether each row starts a new run of an index that mostly stays put, or mostly counts upwards."""
    steps = index[1:] - index[:-1]
    return np.concatenate([[True], min(steps != 0, steps != 1, key=np.count_nonzero)])


def sort_into_runs(key: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """An order that brings equal keys together, shortest runs first, and where each run starts.

    Runs of equal length follow each other, so the processor can predict where each one ends.
    """
    counts = np.bincount(key)
    by_length = np.argsort(counts, kind="stable")
    rank = np.empty(len(counts), np.min_scalar_type(len(counts)))
    rank[by_length] = np.arange(len(counts))
    lengths = counts[by_length][counts[by_length] > 0]
    return np.argsort(rank[key], kind="stable"), np.cumsum(lengths) - lengths


def arrange(
    size: int, indices: Sequence[np.ndarray | None], uses: Sequence[int], work: int, width: int
) -> Layout:
    """The cheapest of a few layouts. `uses` counts accesses through each index; `work`, operations."""

    def layout_for(order: np.ndarray | None, starts: np.ndarray) -> Layout:
        patterns = [_pattern(index, order, starts) for index in indices]
        scattered = sum(n for n, pattern in zip(uses, patterns, strict=True) if pattern is Pattern.SCATTERED)
        blocks = (-(-_lengths(starts, size) // width)).sum() if len(starts) > 1 else -(-size // width)
        per_block = 0.5 * work + _COST_OF_A_SCATTERED_ROW * width * scattered
        return Layout(width, size, order, starts, patterns, blocks * per_block + _COST_OF_A_RUN * len(starts))

    best = layout_for(None, np.zeros(1, np.int64))
    if size < _SHORTEST_SORTED_LOOP:
        return best

    def scattered_in(layout: Layout) -> list[np.ndarray]:
        pairs = zip(indices, layout.patterns, strict=True)
        return [index for index, pattern in pairs if index is not None and pattern is Pattern.SCATTERED]

    unsorted, keys = best, scattered_in(best)
    # Slices and broadcasts of a matrix have runs as they stand: one for each of its rows.
    is_start = np.zeros(size, bool)
    for breaks in sorted(map(_breaks, keys), key=np.count_nonzero):
        is_start |= breaks
        if _COST_OF_A_RUN * np.count_nonzero(is_start) >= unsorted.cycles:
            break
        unsorted = min(unsorted, layout_for(None, np.flatnonzero(is_start)), key=lambda layout: layout.cycles)
    chosen = np.zeros(size, np.int64)
    # Add one index at a time to the sort key, for as long as that pays.
    while keys:
        trials = []
        for key in keys[:_MOST_KEYS_TRIED]:
            joint = chosen * (int(key.max()) + 1) + key
            joint = np.unique(joint, return_inverse=True)[1] if joint.max() > 4 * size else joint
            trials.append((layout_for(*sort_into_runs(joint)), joint))
        winner = min(trials, key=lambda trial: trial[0].cycles)
        if winner[0].cycles >= best.cycles:
            break
        best, chosen = winner
        keys = scattered_in(best)
    return min(unsorted, best, key=lambda layout: layout.cycles)
