"""Shares jobs between the cores. Kernels and NumPy release the GIL, so threads are enough."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_all_cores(job: Callable[[Any], Any], items: Iterable, most_threads: int | None = None) -> list:
    """Like `map`. An interrupt waits only for the jobs that have begun, so each should be short."""
    cores = available_cores()
    with ThreadPoolExecutor(min(cores, most_threads or cores)) as pool:
        return list(pool.map(job, items))
