"""Keeps a table's partitions on workers, each of which gives its part of a log likelihood and gradient."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from credent.compiler.program import Program, value_and_gradient
from credent.engines.runtime import single_threaded_blas
from credent.errors import FitError, blaming
from credent.executors import Crew, is_dask_client
from credent.memory import require_memory
from credent.partitioned.additivity import terms_of
from credent.partitioned.binding import Binding, at_least_two
from credent.partitioned.rows import length_of
from credent.partitioned.tables import Partition, at_hand
from credent.planning.sites import sites_of

# Gives the number of rows, then the log likelihood, then its gradient, from the unknowns end to end.
Evaluate = Callable[[np.ndarray], np.ndarray]


class Share:
    """One partition's likelihood, compiled where it is used. `unknowns` are the names of its variables."""

    def __init__(self, binding: Binding, unknowns: Sequence[str], partition: Partition) -> None:
        self._recipe = binding, unknowns, partition
        self._programs: list[tuple[Program, float]] = []
        self._count = self._bytes = 0
        for place, rows in binding.observed_batches(partition):
            enough, weight = at_least_two(rows)
            with blaming(place):
                statement = binding.statement(enough)
            by_row, inputs = (
                binding.names_by_row(statement),
                [statement.joint[name].node for name in unknowns],
            )
            terms = [term for name, term in terms_of(sites_of(statement)) if name in by_row]
            self._programs.append((Program(inputs, value_and_gradient(terms, inputs)), weight))
            self._count += length_of(rows)
            # A program holds its columns as they came, and packed.
            self._bytes += 2 * sum(column.values.nbytes for column in rows.values())

    def __reduce__(self) -> tuple:
        """Machine code does not travel. A worker that is handed a share compiles for its own processor."""
        return Share, self._recipe

    def __sizeof__(self) -> int:
        """By this Dask knows to bring the work to the share."""
        return self._bytes

    def evaluate(self, point: np.ndarray) -> np.ndarray:
        result = np.zeros(2 + len(point))
        result[0] = self._count
        with single_threaded_blas:
            for program, weight in self._programs:
                result[1:] += weight * program.run(program.new_workspace(), point)
        return result


class _Shares:
    """A plain executor cannot send a task to a chosen worker, so each keeps what it has room for."""

    def __init__(self, make: Callable[[Partition], Share], partitions: list[Any], workers: int) -> None:
        self._make, self._partitions = make, partitions
        self._locks = [threading.Lock() for _ in partitions]
        self._kept: dict[int, Share] = {}
        self._workers, self._bytes = workers, 0

    def evaluate(self, number: int, point: np.ndarray) -> np.ndarray:
        with self._locks[number]:
            share = self._kept.get(number)
            if share is None:
                share = self._make(at_hand(self._partitions[number]))
                with suppress(FitError):
                    # Together the workers may fill half the machine.
                    require_memory("The rows", 2 * self._workers * (self._bytes + share.__sizeof__()))
                    self._kept[number], self._bytes = share, self._bytes + share.__sizeof__()
        return share.evaluate(point)


async def _parts_at_hand(keys: list[str], point: np.ndarray, dask_worker: Any) -> dict[str, np.ndarray]:
    """Runs on a worker's event loop, so the work goes to its threads, and no share is fetched from disk."""
    memory, loop = getattr(dask_worker.data, "memory", dask_worker.data), asyncio.get_running_loop()
    started = {
        key: loop.run_in_executor(dask_worker.executor, memory[key].evaluate, point)
        for key in keys
        if key in memory
    }
    return {key: await part for key, part in started.items()}


@contextmanager
def _on_cluster(client: Any, make: Callable[[Partition], Share], partitions: list[Any]) -> Iterator[Evaluate]:
    """Dask remembers how each share was made, and makes it again if its worker dies."""
    import dask

    held = client.compute([dask.delayed(make, pure=False)(each) for each in partitions])
    keys = [share.key for share in held]

    def evaluate(point: np.ndarray) -> np.ndarray:
        # One message to each worker takes a small fraction of the time that scheduling tasks would.
        answers = client.run(_parts_at_hand, keys, point, on_error="ignore")
        parts = {key: part for answer in answers.values() for key, part in answer.items()}
        # A task waits for a share that is not made yet or was lost, and raises the error of one that failed.
        if absent := [share for share in held if share.key not in parts]:
            late = client.gather(client.map(Share.evaluate, absent, point=point, pure=False))
            parts.update(zip((share.key for share in absent), late, strict=True))
        return np.sum([parts[key] for key in keys], axis=0)

    try:
        yield evaluate
    except Exception as error:
        # What a closed client raises depends on when it closed.
        if client.status != "running":
            raise FitError(f"The Dask client is {client.status}. Keep it open until the fit ends.") from error
        raise
    finally:
        if client.status == "running":
            client.cancel(held)


@contextmanager
def _on_executor(
    executor: Any, make: Callable[[Partition], Share], partitions: list[Any]
) -> Iterator[Evaluate]:
    processes = 1 if isinstance(executor, ThreadPoolExecutor) else Crew(executor, list).size
    lock = threading.Lock()

    def evaluate(point: np.ndarray) -> np.ndarray:
        with lock:
            parts = dict(crew.map(partial(_Shares.evaluate, point=point), range(len(partitions))))
        return np.sum([parts[number] for number in range(len(partitions))], axis=0)

    with Crew(executor, partial(_Shares, make, partitions, processes)) as crew:
        yield evaluate


def holding(
    executor: Any, binding: Binding, unknowns: Sequence[str], partitions: list[Any]
) -> AbstractContextManager[Evaluate]:
    """A context that gives an `Evaluate`, and frees the workers at its end. Parts are added in order."""
    hold = _on_cluster if is_dask_client(executor) else _on_executor
    return hold(executor, partial(Share, binding, unknowns), partitions)
