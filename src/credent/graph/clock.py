"""Tells the time spent on the model apart from the time spent on data and on loading.

Preparing data grows with the rows and is charged to sampling; tracing and compiling do not. Loading a
library or a kernel happens once in a process, and is charged to neither.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class _Account(threading.local):
    """The seconds that this thread has spent inside `with` blocks."""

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
            elapsed = perf_counter() - self._started
            self.seconds += elapsed
            if self is loading and data_work._depth:
                data_work._started += elapsed


data_work, loading = _Account(), _Account()


class Stopwatch:
    """Seconds under each heading. A block is not charged for blocks inside it, nor for loading."""

    def __init__(self, earlier: "Stopwatch | None" = None) -> None:
        self.seconds: dict[str, float] = (
            dict(earlier.seconds)
            if earlier
            else dict.fromkeys(("load", "compile", "sample", "diagnose"), 0.0)
        )
        self._on_data = 0.0

    @contextmanager
    def running(self, heading: str) -> Iterator[None]:
        seconds = self.seconds
        started, charged = perf_counter(), sum(seconds.values())
        data_before, loading_before = data_work.seconds - self._on_data, loading.seconds - seconds["load"]
        yield
        seconds["load"] += loading.seconds - seconds["load"] - loading_before
        own = perf_counter() - started - (sum(seconds.values()) - charged)
        on_data = data_work.seconds - self._on_data - data_before
        self._on_data += on_data
        moved = min(on_data, own) if heading == "compile" else 0.0
        seconds["sample"] += moved
        seconds[heading] += own - moved
