"""Fills a run of several chains, in turns.

A turn takes one chain from one row to a later one. It is a pure function of the chain's memory, and how a run
is cut into turns changes nothing. So a turn may be taken in another process, or read back from a file.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from credent.blocks import blocks_of, rows_in_a_block
from credent.engines import nuts
from credent.engines.runtime import CYCLES_IN_A_TURN, Workers

# However wide the draws, a turn may hold this many, since the chain's memory must travel or be saved with it.
_ROWS_WORTH_A_TURN = 16


class Rows(NamedTuple):
    """One chain's part of a run. `gradients` has no rows where they are not wanted."""

    draws: np.ndarray
    gradients: np.ndarray
    statistics: np.ndarray


@dataclass
class Run:
    """Arrays by (chain, draw, ...). Under `keep=`, `draws` may be an array on disk."""

    draws: Any
    gradients: np.ndarray
    statistics: np.ndarray
    interrupted: bool = False
    # The acceptance rate for which the step size was tuned.
    target: float = 0.0

    def sample_stats(self) -> dict[str, np.ndarray]:
        """The statistics under ArviZ's names, where it has one."""
        statistics = np.moveaxis(self.statistics, 2, 0).copy()
        return {
            "lp": statistics[nuts.LOG_DENSITY],
            "energy": statistics[nuts.ENERGY],
            "acceptance_rate": statistics[nuts.ACCEPTANCE],
            "step_size": np.abs(statistics[nuts.STEP_SIZE]),
            "n_steps": statistics[nuts.STEPS].astype(np.int64),
            "tree_depth": statistics[nuts.DEPTH].astype(np.int64),
            "diverging": statistics[nuts.DIVERGED] > 0,
            "blocked": statistics[nuts.STEP_SIZE] < 0,
            "target_accept": np.full(statistics.shape[1:], self.target),
        }

    def put(self, chain: int, start: int, rows: Rows) -> None:
        for whole, part in zip((self.draws, self.gradients, self.statistics), rows, strict=True):
            whole[chain, start : start + len(part)] = part

    def cut_short(self, length: int) -> "Run":
        if isinstance(self.draws, np.ndarray):
            return Run(self.draws[:, :length], self.gradients, self.statistics[:, :length], True)
        self.draws.resize(length, axis=1)
        return Run(self.draws, self.gradients, self.statistics[:, :length], True)


class Mover(ABC):
    """Chains that can be advanced in turns."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def widths(self, settings: nuts.Settings) -> tuple[int, int]:
        """How many numbers a draw and its gradient take in a run of this kind."""

    @abstractmethod
    def memory(self, chain: int) -> list[np.ndarray]:
        """Views of all that a turn changes."""

    def guidance(self, chain: int) -> list[np.ndarray]:
        """What the chains have learned together, which a turn only reads."""
        return []

    def follow(self, chain: int, guidance: list[np.ndarray]) -> None:  # noqa: B027
        """Take on another chain's guidance."""

    @abstractmethod
    def advance(self, rows: Rows, settings: nuts.Settings, chain: int, start: int, stop: int) -> int:
        """Fill rows `start` to `stop`, and return the row reached, which is less only after a halt."""


class Journal(Protocol):
    """A record of turns. A fit makes the same runs in the same order each time, so they need no names."""

    def begin(self, mover: Mover, settings: nuts.Settings, count: int) -> None: ...

    def replay(self, mover: Mover, settings: nuts.Settings, chain: int) -> Iterable[Rows]:
        """The rows on record for the run that has begun. The chain is left as it was after them."""
        ...

    def record(self, mover: Mover, chain: int, start: int, rows: Rows) -> None: ...


def restore(memory: list[np.ndarray], values: list[np.ndarray]) -> None:
    for array, value in zip(memory, values, strict=True):
        array[...] = value


def new_rows(mover: Mover, settings: nuts.Settings, count: int) -> Rows:
    width, size = mover.widths(settings)
    gradients = np.empty((count if size else 0, size))
    return Rows(np.empty((count, width)), gradients, np.zeros((count, nuts.STATISTICS)))


def take_turn(mover: Mover, settings: nuts.Settings, chain: int, start: int, stop: int) -> Rows:
    """Advance a chain, and give only the new rows."""
    # Tuning depends on the row's number. After warm-up, all that matters is whether the row is the first.
    first = min(start, 1) if settings.tuning == nuts.TUNE_NOTHING else start
    rows = new_rows(mover, settings, first + stop - start)
    reached = mover.advance(rows, settings, chain, first, first + stop - start)
    return Rows(*(part[first:reached] for part in rows))


class Arrangements(NamedTuple):
    """Where turns are taken, what records them, and where the draws after warm-up are held."""

    take_turn: Callable[[Mover, nuts.Settings, int, int, int], Rows] = take_turn
    journal: Journal | None = None
    new_draws: Callable[[tuple[int, ...]], Any] = np.empty


IN_PLACE = Arrangements()


def _replayed(run: Run, mover: Mover, settings: nuts.Settings, journal: Journal) -> list[int]:
    journal.begin(mover, settings, run.draws.shape[1])
    reached = [0] * len(mover)
    for chain in range(len(mover)):
        for rows in journal.replay(mover, settings, chain):
            run.put(chain, reached[chain], rows)
            reached[chain] += len(rows.draws)
    return reached


def filled(
    mover: Mover,
    settings: nuts.Settings,
    count: int,
    workers: Workers,
    arrangements: Arrangements,
    label: str,
    cycles: float,
) -> Run:
    """A run of `count` draws a chain, at about `cycles` a draw. Ctrl-C in sampling keeps what is done."""
    chains, (width, size), journal = len(mover), mover.widths(settings), arrangements.journal
    is_warm_up = settings.tuning != nuts.TUNE_NOTHING
    run = Run(
        (np.empty if is_warm_up else arrangements.new_draws)((chains, count, width)),
        np.empty((chains, count if size else 0, size)),
        np.zeros((chains, count, nuts.STATISTICS)),
    )

    def in_place(chain: int, start: int, stop: int) -> int:
        rows = Rows(run.draws[chain], run.gradients[chain], run.statistics[chain])
        return mover.advance(rows, settings, chain, start, stop)

    def as_arranged(chain: int, start: int, stop: int) -> int:
        stop = min(stop, start + max(_ROWS_WORTH_A_TURN, rows_in_a_block(chains * width)))
        rows = arrangements.take_turn(mover, settings, chain, start, stop)
        run.put(chain, start, rows)
        # A halt may have come in the middle of a move, which leaves the chain fit for nothing.
        if journal is not None and not workers.halt[0]:
            journal.record(mover, chain, start, rows)
        return start + len(rows.draws)

    reached = [0] * chains if journal is None else _replayed(run, mover, settings, journal)
    if arrangements.take_turn is take_turn:
        # An empty call loads the kernel on this thread, where Ctrl-C can stop a build.
        mover.advance(new_rows(mover, settings, 1), settings, 0, 1, 1)
    step = in_place if arrangements == IN_PLACE else as_arranged
    try:
        workers.advance(step, reached, count, label, int(CYCLES_IN_A_TURN / cycles))
    except KeyboardInterrupt:
        if is_warm_up or not min(reached):
            raise
        return run.cut_short(min(reached))
    return run


def thinned(first: Run, second: Run, arrangements: Arrangements) -> Run:
    """As many draws as the first run has, spread over both. Trouble in a dropped draw stays on record."""
    chains, count, width = first.draws.shape
    numbers = np.arange(count + 1)
    edges = numbers * (count + second.draws.shape[1]) // count
    # Successive draws often lie on opposite sides of the mean, and gaps of 1 and 3 keep that benefit.
    chosen = np.where(numbers[:-1] % 2, edges[1:] - 1, edges[:-1])
    statistics = np.concatenate([first.statistics, second.statistics], axis=1)
    kept = statistics[:, chosen]
    for column, combine in ((nuts.STEPS, np.add), (nuts.DIVERGED, np.add), (nuts.DEPTH, np.maximum)):
        kept[..., column] = combine.reduceat(statistics[..., column], edges[:-1], axis=1)
    draws = arrangements.new_draws(first.draws.shape)
    for offset, run in ((0, first), (count, second)):
        for block in blocks_of(run.draws.shape[1], chains * width):
            start, stop = np.searchsorted(chosen, [offset + block.start, offset + block.stop])
            draws[:, start:stop] = run.draws[:, block][:, chosen[start:stop] - offset - block.start]
    return Run(draws, first.gradients, kept)
