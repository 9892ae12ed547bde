"""Runs independent fits on this machine's threads, or on the user's executor."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credent.cores import available_cores
from credent.engines.runtime import single_threaded_blas
from credent.errors import FitError
from credent.executors import Crew
from credent.fitting.fit import fit
from credent.graph.clock import Stopwatch
from credent.language.statement import Statement
from credent.options import Options
from credent.results.posterior import Posterior

# Enough tasks that workers finish together, but none so long that an interruption has to wait.
_TASKS_A_WORKER, _LONGEST_TASK = 4, 64


class Worker:
    """What a process keeps between tasks. Its threads share it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.halt = np.zeros(1, np.int64)

    def fit(self, statement: Statement, seed: int) -> Posterior:
        if self.halt[0]:
            raise FitError("The fits were halted.")
        # Each fit's verdict is in the result, and the caller warns once.
        return fit(statement, replace(self.options, seed=seed), Stopwatch(), warn=False)

    def results_for(self, items: Sequence[Any]) -> list[Any]:
        raise NotImplementedError


def _task(worker: Worker, items: Sequence[Any]) -> list[Any]:
    with single_threaded_blas:
        return worker.results_for(items)


def dispatch(
    make_worker: Callable[[Options], Worker],
    items: Sequence[Any],
    options: Options,
    receive: Callable[[int, Any], None],
) -> None:
    """Call `receive` with the position and the result of each item, as they finish."""
    if getattr(options, "checkpoint", None) is not None:
        raise FitError("checkpoint= holds one fit, so it cannot be shared by several. Leave it out.")
    threads, executor = options.threads or available_cores(), options.executor
    own_threads = 1 if executor is not None else max(1, threads // len(items))
    inner = replace(options, threads=own_threads, progress=False, executor=None)
    with ExitStack() as stack:
        build: Callable[[], Worker] = partial(make_worker, inner)
        if executor is None:
            executor, worker = stack.enter_context(ThreadPoolExecutor(threads, "credent")), build()
            stack.callback(worker.halt.fill, 1)
            build = lambda: worker  # noqa: E731
        crew = stack.enter_context(Crew(executor, build))
        length = int(np.clip(len(items) // (_TASKS_A_WORKER * crew.size), 1, _LONGEST_TASK))
        tasks = [items[start : start + length] for start in range(0, len(items), length)]
        finished = crew.map(_task, tasks)
        if sys.stderr.isatty() if options.progress is None else options.progress:
            from rich.console import Console
            from rich.progress import track

            console = Console(stderr=True, force_terminal=options.progress)
            finished = iter(track(finished, "Fitting", len(tasks), console=console, transient=True))
        for task, results in finished:
            for at, result in enumerate(results, task * length):
                receive(at, result)
