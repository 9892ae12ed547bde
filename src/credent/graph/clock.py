"""Tells the time spent on data apart from the time spent on the model.

Preparing data grows with the rows and is charged to sampling; tracing and compiling do not.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter


class _DataWork(threading.local):
    seconds = 0.0
    _depth = 0
    _started = 0.0

    def __enter__(self) -> None:
        if self._depth == 0:
            self._started = perf_counter()
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += perf_counter() - self._started


data_work = _DataWork()


@dataclass
class Stopwatch:
    """Seconds spent inside `running()` blocks, split by what they were spent on."""

    model: float = 0.0
    data: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        started, data_before = perf_counter(), data_work.seconds
        yield
        on_data = data_work.seconds - data_before
        self.data += on_data
        self.model += perf_counter() - started - on_data
