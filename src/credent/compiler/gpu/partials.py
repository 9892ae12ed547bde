"""Shares a loop's rows among thread blocks, and plans the adding up of what they write."""

from dataclasses import dataclass

import numpy as np

from credent.compiler.body import index_key
from credent.compiler.gpu.kernel import WARP, LoopKernel
from credent.compiler.layout import Pattern
from credent.compiler.schedule import Task, index_array

_MOST_BLOCKS_IN_A_PIECE = 64
_LONGEST_SEGMENT = 2048


@dataclass(frozen=True)
class Segments:
    """Sum s takes the entries at order[bounds[s]:bounds[s + 1]]."""

    order: np.ndarray
    bounds: np.ndarray


def _cut(lengths: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut stretches into pieces. For each piece: which stretch it is in, and how far in it starts."""
    counts = -(-lengths // longest)
    owner = np.repeat(np.arange(len(lengths)), counts)
    return owner, (np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)) * longest


def pieces_of(kernel: LoopKernel, thread_blocks: int) -> np.ndarray:
    """Runs cut short enough that every thread block gets a like share. See `LoopKernel._emit_piece`."""
    packed = kernel.packed
    lengths = packed.runs[:, 0]
    blocks = -(-lengths // WARP)
    share = -(-blocks.sum() // thread_blocks)
    longest = WARP * -(-share // (-(-share // _MOST_BLOCKS_IN_A_PIECE) * (1 if len(lengths) == 1 else 4)))
    run, start = _cut(lengths, longest)
    counting = [packed.patterns[key] is Pattern.COUNTING for key in packed.regular]
    first_block = (np.cumsum(blocks) - blocks)[run] + start // WARP
    starts = packed.runs[run, 1:] + start[:, None] * np.array(counting, np.int64)
    return np.column_stack([first_block, np.minimum(lengths[run] - start, longest), starts])


def _row_targets(kernel: LoopKernel, task: Task) -> np.ndarray:
    assert task.index is not None
    # Padding holds zeros, so it may be added wherever the row that it repeats is.
    return (
        kernel.reply_offsets[task.target] + index_array(task.index)[kernel.packed.layout.padded_rows.ravel()]
    )


def plan_sums(kernel: LoopKernel, pieces: np.ndarray, thread_blocks: int) -> tuple[list[int], list[Segments]]:
    """Where the three kinds of partial sum start and end, and the rounds that turn them into the reply."""
    offsets, regular = kernel.reply_offsets, kernel.packed.regular
    by_block = [offsets[task.target] + at for task in kernel.by_block for at in range(task.target.size)]
    by_piece = [
        offsets[task.target] + pieces[:, 2 + regular.index(index_key(task.index))] for task in kernel.by_piece
    ]
    by_row = [_row_targets(kernel, task) for task in kernel.by_row]
    parts = [np.tile(by_block, thread_blocks), np.transpose(by_piece).ravel(), np.transpose(by_row).ravel()]
    targets = np.concatenate(parts).astype(np.min_scalar_type(kernel.reply_size))
    order, counts = np.argsort(targets, kind="stable"), np.bincount(targets, minlength=kernel.reply_size)
    rounds = []
    while counts.max() > _LONGEST_SEGMENT:
        owner, start = _cut(counts, _LONGEST_SEGMENT // 2)
        rounds.append(Segments(order, np.append((np.cumsum(counts) - counts)[owner] + start, len(order))))
        order, counts = np.arange(len(owner)), np.bincount(owner, minlength=len(counts))
    rounds.append(Segments(order, np.append(0, np.cumsum(counts))))
    return np.cumsum([0, *map(len, parts)]).tolist(), rounds
