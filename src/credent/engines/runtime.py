"""What every engine needs around it: a quiet BLAS, worker threads and a progress bar."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from credent.errors import FitError
from credent.graph.clock import loading

_SECONDS_BEFORE_PROGRESS = 1.0
_SECONDS_IN_A_TURN, CYCLES_IN_A_TURN = 0.05, 1e8
# A job this many times shorter than a turn is over before another thread would have woken.
_TOO_SHORT_TO_SHARE = 100


@cache
def _blas_libraries(scipy_is_loaded: bool) -> Any:
    with loading:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """BLAS's own threads would fight the chains for cores, and their number would change rounding.

    The setting belongs to the process, so it is restored when the last of any overlapping fits ends.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        # SciPy brings a BLAS of its own, and may be imported in the middle of a fit.
        self._limits: dict[bool, Any] = {}

    def __enter__(self) -> None:
        with self._lock:
            has_scipy = "scipy.linalg" in sys.modules
            if has_scipy not in self._limits:
                self._limits[has_scipy] = _blas_libraries(has_scipy).limit(limits=1)
                self._hand_over()
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                while self._limits:
                    self._limits.popitem()[1].restore_original_limits()
                self._hand_over()

    def _hand_over(self) -> None:
        """threadpoolctl 3.8 ignores other threads until the one that set a limit leaves a `with` block."""
        with _blas_libraries(False).limit(limits=None):
            pass


single_threaded_blas = _SingleThreadedBlas()


class _Progress:
    """A bar on standard error. It appears only once a run has proved long, and leaves nothing behind."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._started = perf_counter()
        self._bar: Any = None

    def show(self, label: str, done: int, total: int) -> None:
        if self._wanted is False or perf_counter() - self._started < _SECONDS_BEFORE_PROGRESS:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True, force_terminal=self._wanted)
            self._bar = Progress(
                console=console, transient=True, disable=not (console.is_terminal or console.is_jupyter)
            )
            self._task = self._bar.add_task(label)
            self._bar.start()
        self._bar.update(self._task, description=label, completed=done, total=total)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


class Workers:
    """Threads that advance chains in turns, so that all chains have about as many draws at any moment."""

    def __init__(self, threads: int, progress: bool | None = None, stretch: int = 1) -> None:
        """Turns are `stretch` times their usual length."""
        self.threads, self._stretch = threads, stretch
        # Kernels watch this flag, and return once it is set.
        self.halt = np.zeros(1, np.int64)
        self._pool = ThreadPoolExecutor(threads, "credent")
        self._progress = _Progress(progress)

    def __enter__(self) -> "Workers":
        single_threaded_blas.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.halt[0] = 1
        try:
            self._pool.shutdown()
            self._progress.close()
        finally:
            single_threaded_blas.__exit__()

    def advance(
        self,
        step: Callable[[int, int, int], int],
        reached: list[int],
        total: int,
        label: str,
        first_turn: int,
    ) -> None:
        """Call `step(chain, start, stop)` until each entry of `reached` is `total`.

        After Ctrl-C, which is raised again once the threads have stopped, `reached` says what is finished.
        """
        if first_turn > _TOO_SHORT_TO_SHARE * total:
            for chain in range(len(reached)):
                while reached[chain] < total and not self.halt[0]:
                    reached[chain] = step(chain, reached[chain], total)
            return
        lock, idle = threading.Lock(), set(range(len(reached)))

        def work() -> None:
            turn, seconds = max(1, self._stretch * first_turn), self._stretch * _SECONDS_IN_A_TURN
            while not self.halt[0]:
                with lock:
                    chain = min(
                        (c for c in idle if reached[c] < total), key=reached.__getitem__, default=None
                    )
                    if chain is None:
                        return
                    idle.remove(chain)
                start, began = reached[chain], perf_counter()
                reached[chain] = step(chain, start, min(start + turn, total))
                turn = max(1, int((reached[chain] - start) * seconds / (perf_counter() - began + 1e-6)))
                with lock:
                    idle.add(chain)

        running = []
        try:
            running += [self._pool.submit(work) for _ in range(self.threads)]
            while wait(running, timeout=0.1).not_done:
                self._progress.show(label, sum(reached), total * len(reached))
            self._progress.show(label, sum(reached), total * len(reached))
        except BaseException:
            self.halt[0] = 1
            wait(running)
            raise
        for future in running:
            future.result()
        if self.halt[0]:
            raise FitError("The chains were halted.")
