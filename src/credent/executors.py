"""Runs tasks on the user's workers: a `concurrent.futures` executor or a Dask client, treated alike.

What all tasks share travels as a recipe, which each worker process follows once. A worker that lacks it,
perhaps because it replaces one that died, says so, and is sent the task again with the recipe. Tasks must
be pure, since one may run twice. Pickles pass only between the user's own processes, never through a file.
"""

import secrets
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import AbstractContextManager, nullcontext
from itertools import count, islice
from typing import Any

from credent.errors import FitError

# A worker outlives a fit, so it forgets all but the last few things that it built.
_MOST_REMEMBERED = 2
_built: dict[str, Any] = {}
_building = threading.Lock()
_TASKS_A_WORKER = 3
_SECONDS_BETWEEN_LOOKS = 0.1


def is_dask_client(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def require_executor(executor: object) -> None:
    if not (executor is None or isinstance(executor, Executor) or is_dask_client(executor)):
        raise FitError(
            "executor= takes a concurrent.futures executor, such as ProcessPoolExecutor(), or a Dask client, "
            f"such as dask.distributed.Client(), but it is {executor!r}."
        )


def _pickled(value: object) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        # Pickling calls the user's own objects, which may raise anything.
        raise FitError(
            f"The model cannot be sent to the workers: {error}. Keep open files, locks and connections out "
            "of the model and of the functions that it calls."
        ) from error


def _on_worker(key: str, recipe: bytes | None, call: bytes) -> bytes | None:
    """The task's pickled result, or None to ask for the recipe."""
    import cloudpickle

    with _building:
        if key not in _built and recipe is None:
            return None
        built = _built[key] = _built.pop(key) if key in _built else cloudpickle.loads(recipe)()
        for old in list(_built)[:-_MOST_REMEMBERED]:
            del _built[old]
    task, arguments = cloudpickle.loads(call)
    return cloudpickle.dumps(task(built, *arguments))


class Crew:
    """Calls `task(built, *arguments)` on workers, where `built` is what `build()` gave in that process.

    Threads of one process share `built`. Dask replaces a worker that dies. A process pool cannot, so its
    remaining tasks run here. Leaving a `with` block cancels what is left, and keeps the executor open.
    """

    def __init__(self, executor: Any, build: Callable[[], Any]) -> None:
        require_executor(executor)
        self._is_dask = is_dask_client(executor)
        if self._is_dask and executor.status != "running":
            raise FitError(f"The Dask client is {executor.status}. Keep it open until the fit ends.")
        self._executor = executor.get_executor(pure=False) if self._is_dask else executor
        # How many tasks can run at once. The standard executors have no public way to tell.
        slots = sum(executor.nthreads().values()) if self._is_dask else getattr(executor, "_max_workers", 1)
        self.size = max(1, slots)
        self._build, self._key = build, secrets.token_hex(16)
        self._recipe = b"" if isinstance(executor, ThreadPoolExecutor) else _pickled(build)
        self._sent = count()
        self._own: list[Any] = []
        self._lock = threading.Lock()
        self._running: dict[Future, tuple[Hashable, Callable[..., Any], tuple]] = {}

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *exception: object) -> None:
        while self._running:
            self._running.popitem()[0].cancel()

    def __len__(self) -> int:
        """How many tasks have been submitted and not yet collected."""
        return len(self._running)

    def _here(self, task: Callable[..., Any], arguments: tuple) -> tuple[Any]:
        """The result is wrapped, so that it is never taken for a pickle or a request for the recipe."""
        with self._lock:
            self._own = self._own or [self._build()]
        return (task(self._own[0], *arguments),)

    def _without_size_warning(self) -> AbstractContextManager:
        """Dask would advise scattering a large recipe, but scattered data dies with its worker."""
        if not self._is_dask:
            return nullcontext()
        import dask

        return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1000 GB"})

    def _give_up_on_executor(self) -> None:
        with self._lock:
            if not isinstance(self._executor, ThreadPoolExecutor):
                self._executor = ThreadPoolExecutor(self.size, "credent")
                warnings.warn("A worker died and broke the executor, so the rest runs here.", stacklevel=2)

    def _start(self, task: Callable[..., Any], arguments: tuple, is_repeat: bool = False) -> Future:
        """The first tasks go to different workers, so they take the recipe without being asked."""
        with_recipe = is_repeat or next(self._sent) < self.size
        executor = self._executor
        try:
            if isinstance(executor, ThreadPoolExecutor):
                return executor.submit(self._here, task, arguments)
            call, recipe = _pickled((task, arguments)), self._recipe if with_recipe else None
            with self._lock, self._without_size_warning():
                return executor.submit(_on_worker, self._key, recipe, call)
        except BrokenExecutor:
            self._give_up_on_executor()
            return self._executor.submit(self._here, task, arguments)
        except Exception as error:
            if isinstance(error, FitError):
                raise
            # Dask's error for a closed client has no more specific base.
            raise FitError(
                f"The executor takes no tasks: {error}. Keep it open until the fit ends."
            ) from error

    def _outcome(self, future: Future) -> tuple[Any] | None:
        """The result, wrapped, or None if the task must be sent again."""
        import cloudpickle

        try:
            result = future.result()
        except BrokenExecutor:
            self._give_up_on_executor()
            return None
        except CancelledError as error:
            raise FitError("The executor was closed before its tasks had finished.") from error
        return (cloudpickle.loads(result),) if isinstance(result, bytes) else result

    def call(self, task: Callable[..., Any], *arguments: Any, unless: Callable[[], bool]) -> Any:
        """Wait for one task's result, or give None once `unless()` is true. Any thread may call this."""
        future = self._start(task, arguments)
        while not unless():
            if wait([future], _SECONDS_BETWEEN_LOOKS).done:
                if outcome := self._outcome(future):
                    return outcome[0]
                future = self._start(task, arguments, is_repeat=True)
        future.cancel()
        return None

    def submit(self, tag: Hashable, task: Callable[..., Any], *arguments: Any) -> None:
        """`collect` gives the result back beside `tag`."""
        self._running[self._start(task, arguments)] = tag, task, arguments

    def collect(self) -> Iterator[tuple[Any, Any]]:
        """Wait for a task to end, and give the tag and result of each that has. A task's error is raised."""
        for future in wait(self._running, return_when=FIRST_COMPLETED).done:
            tag, task, arguments = self._running.pop(future)
            if outcome := self._outcome(future):
                yield tag, outcome[0]
            else:
                self._running[self._start(task, arguments, is_repeat=True)] = tag, task, arguments

    def map(self, task: Callable[..., Any], items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """The position of each item and `task(built, item)`, as they finish. Few are in flight at once."""
        waiting = enumerate(items)
        while True:
            for position, item in islice(waiting, _TASKS_A_WORKER * self.size - len(self)):
                self.submit(position, task, item)
            if not self._running:
                return
            yield from self.collect()
