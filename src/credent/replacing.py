"""The paths that users give, and writing a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from credent.errors import DataError


def path_of(path: object) -> Path:
    """A file's path, with `~` expanded."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise DataError(f"A file's path must be text or a pathlib.Path, but it is {path!r:.60}.")
    return Path(os.path.expanduser(text))


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Gives a temporary path to write to. It takes the place of `path` if the block ends without an error."""
    path = path_of(path).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".credent-", dir=path.parent) as folder:
            temporary = Path(folder) / path.name
            yield temporary
            if path.is_file():
                temporary.chmod(path.stat().st_mode)
            temporary.replace(path)
    except OSError as error:
        reason = error.strerror or error
        raise DataError(f"Cannot save to {path}: {reason}. Any earlier file there is unchanged.") from error
