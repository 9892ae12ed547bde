"""A file from which a fit resumes. The format is described in docs/long_runs.md.

It records each turn of each chain. Everything between turns follows from the seed, so a fit resumes by
starting again and reading the turns that are on record in place of taking them. Warm-up and repair need to
know nothing of it. SQLite makes each save atomic, and keeps a second fit out.
"""

import json
import os
import sqlite3
import struct
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

import numpy as np

from credent.engines.nuts import Settings
from credent.engines.runs import Mover, Rows, new_rows
from credent.errors import DataError, FitError
from credent.fitting.identity import digest_of
from credent.replacing import path_of

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"Cred", "big")
# SQLite's header holds its own mark, then at fixed places the version and the application.
_HEADER, _MARK = struct.Struct(">16s44xI4xI"), b"SQLite format 3\0"
_TABLES = (
    "fit (identity TEXT)",
    "runs (run INT PRIMARY KEY, digest TEXT)",
    "turns (run INT, chain INT, start INT, count INT, rows BLOB, PRIMARY KEY (run, chain, start))",
    "chains (run INT, chain INT, reached INT, memory BLOB, PRIMARY KEY (run, chain))",
)
_DISK_FAULTS = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_SECONDS_BETWEEN_SAVES = 0.5
# Another version may have other options, and lay out the graph, its inputs or a turn differently.
_OTHER_VERSION = "was made by another version of Credent"
_LEFT_ALONE = "It was left as it is. Choose another path, or delete the file to start again."


def _packed(arrays: Sequence[np.ndarray]) -> bytes:
    content = b"".join(array.tobytes() for array in arrays)
    return content + zlib.crc32(content).to_bytes(4, "big")


def _unpack(packed: bytes, arrays: Sequence[np.ndarray]) -> None:
    content, offset = memoryview(packed)[:-4], 0
    if zlib.crc32(content).to_bytes(4, "big") != packed[-4:]:
        raise sqlite3.DatabaseError("some of its numbers have changed")
    if len(content) != sum(array.nbytes for array in arrays):
        raise sqlite3.DatabaseError(f"its turns have another size than this fit's, or it {_OTHER_VERSION}")
    for array in arrays:
        array[...] = np.frombuffer(content, array.dtype, array.size, offset).reshape(array.shape)
        offset += array.nbytes


def _require_ours(path: Path) -> None:
    """Reads the header itself, since SQLite may write to any database that it opens."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    header = b""
    if path.is_file():
        with path.open("rb") as file:
            header = file.read(_HEADER.size)
    mark, version, application = _HEADER.unpack(header.ljust(_HEADER.size))
    if (mark, application) != (_MARK, _APPLICATION):
        raise DataError(f"{path} is not a checkpoint. It was left as it is. Choose another path.")
    if version != FORMAT_VERSION:
        raise DataError(
            f"The checkpoint {path} has format version {version}, and this Credent reads version "
            f"{FORMAT_VERSION}. {_LEFT_ALONE}"
        )


class Checkpoint:
    """A `Journal` in a file, which this fit has to itself until the `with` block ends."""

    def __init__(self, path: str | os.PathLike) -> None:
        self._path, self._lock = path_of(path), threading.RLock()
        self._run, self._saved_at = -1, monotonic()
        self._failure: BaseException | None = None
        with self._explaining():
            _require_ours(self._path)
            self._file = sqlite3.connect(self._path.resolve(), timeout=0, check_same_thread=False)

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._explaining():
            try:
                self._file.commit()
            finally:
                self._file.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        path = self._path
        try:
            with self._lock:
                yield
        except (sqlite3.DatabaseError, OSError, ValueError, TypeError) as error:
            # The low byte of a code gives its kind.
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise FitError(f"The checkpoint {path} is in use. Give each fit its own path.") from error
            if code in _DISK_FAULTS or isinstance(error, OSError):
                raise DataError(
                    f"Cannot use the checkpoint {path}: {error}. Check that its folder exists, can be "
                    "written to and has room."
                ) from error
            raise DataError(f"The checkpoint {path} is damaged: {error}. {_LEFT_ALONE}") from error

    def identity(self) -> dict[str, str]:
        """That of the fit which made the file, or nothing if the file is new."""
        with self._explaining():
            if not self._file.execute("SELECT name FROM sqlite_master").fetchone():
                return {}
            return dict(json.loads(self._file.execute("SELECT identity FROM fit").fetchone()[0]))

    def claim(self, identity: dict[str, str]) -> None:
        """Start the file for this fit, or check that it is this fit's."""
        with self._explaining():
            self._file.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._file.execute("BEGIN EXCLUSIVE")
            if not (saved := self.identity()):
                self._file.execute(f"PRAGMA application_id = {_APPLICATION}")
                self._file.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                for table in _TABLES:
                    self._file.execute(f"CREATE TABLE {table}")
                self._file.execute("INSERT INTO fit VALUES (?)", [json.dumps(identity)])
            self._file.commit()
        for name in identity | saved if saved else ():
            if (old := saved.get(name)) != (new := identity.get(name)):
                reasons = {"data": "other data", "model": "another model"}
                reason = reasons.get(name, f"{name}={old}, and this one has {name}={new}")
                reason += f", or it {_OTHER_VERSION}" if name in reasons or None in (old, new) else ""
                raise FitError(f"The checkpoint {self._path} is from a fit with {reason}. {_LEFT_ALONE}")

    def begin(self, mover: Mover, settings: Settings, count: int) -> None:
        """A run must start exactly as the recorded one did, or the recorded turns would not follow."""
        self._run += 1
        starts = [(mover.guidance(chain), mover.memory(chain)) for chain in range(len(mover))]
        digest = digest_of([settings, count, starts])
        with self._explaining():
            saved = self._file.execute("SELECT digest FROM runs WHERE run = ?", [self._run]).fetchone()
            if saved is None:
                self._file.execute("INSERT INTO runs VALUES (?, ?)", [self._run, digest])
        if saved not in (None, (digest,)):
            raise FitError(
                f"The chains in the checkpoint {self._path} went another way than these, so it was made on "
                f"another kind of processor or by another version of Credent. {_LEFT_ALONE}"
            )

    def replay(self, mover: Mover, settings: Settings, chain: int) -> Iterator[Rows]:
        key, where, done = (self._run, chain), "WHERE run = ? AND chain = ?", 0
        with self._explaining():
            reached, memory = self._file.execute(
                f"SELECT reached, memory FROM chains {where}", key
            ).fetchone() or (0, None)
            turns = self._file.execute(f"SELECT start, count, rows FROM turns {where} ORDER BY start", key)
            for start, count, packed in turns:
                if start != done or start + count > reached or count > len(packed):
                    break
                rows = new_rows(mover, settings, count)
                _unpack(packed, rows)
                done += count
                yield rows
            if done != reached:
                raise sqlite3.DatabaseError("some of its draws are missing")
            if memory is not None:
                _unpack(memory, mover.memory(chain))

    def record(self, mover: Mover, chain: int, start: int, rows: Rows) -> None:
        key, count = (self._run, chain), len(rows.draws)
        turn, after = (*key, start, count, _packed(rows)), (*key, start + count, _packed(mover.memory(chain)))
        with self._explaining():
            # Other chains' latest turns were undone with the one that failed, so theirs would leave a gap.
            if self._failure is not None:
                raise self._failure
            try:
                self._file.execute("INSERT INTO turns VALUES (?, ?, ?, ?, ?)", turn)
                self._file.execute("REPLACE INTO chains VALUES (?, ?, ?, ?)", after)
                if monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                    self._file.commit()
                    self._saved_at = monotonic()
            except BaseException as error:
                self._failure = error
                self._file.rollback()
                raise


def saved_seed(path: str | os.PathLike) -> int | None:
    if not path_of(path).exists():
        return None
    with Checkpoint(path) as checkpoint:
        seed = checkpoint.identity().get("seed", "")
    return int(seed) if str(seed).isdecimal() else None
