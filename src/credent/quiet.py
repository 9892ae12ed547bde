"""Hides another library's warnings without harm to other threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def ignoring(category: type[Warning], message: str = "") -> Iterator[None]:
    """The filters belong to the process, and two threads that overlapped would restore each other's.

    So one thread at a time is inside, and the block may change other settings of the process too.
    """
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, category)
        yield
