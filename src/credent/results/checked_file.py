"""HDF5 files that are replaced whole or not at all, and that end in a checksum.

HDF5 ignores what follows its own data, and checks little of them: damaged draws would load as numbers.
"""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from credent.errors import DataError
from credent.replacing import path_of, replacing

_MARK = b"credent crc32 "
_TRAILER_LENGTH = len(_MARK) + 8
_BLOCK = 1 << 22


def _trailer(file: BinaryIO, length: int) -> bytes:
    """What should follow the first `length` bytes of a file."""
    checksum = 0
    for start in range(0, length, _BLOCK):
        checksum = zlib.crc32(file.read(min(_BLOCK, length - start)), checksum)
    return _MARK + b"%08x" % checksum


def write_atomically(path: str | os.PathLike, write: Callable[[Path], Any]) -> None:
    with replacing(path) as temporary:
        try:
            write(temporary)
        # This is netCDF's refusal of a name or a label, such as one that holds a null character.
        except ValueError as error:
            raise OSError(str(error)) from error
        with temporary.open("rb+") as file:
            file.write(_trailer(file, temporary.stat().st_size))
            file.flush()
            os.fsync(file.fileno())


def _require_intact(path: Path) -> None:
    try:
        with path.open("rb") as file:
            expected = _trailer(file, path.stat().st_size - _TRAILER_LENGTH)
            found = file.read(_TRAILER_LENGTH)
    except OSError as error:
        raise DataError(f"Cannot open {path}: {error.strerror}.") from None
    if not found.startswith(_MARK):
        raise DataError(
            f"{path} is not a file that Credent saved, or it has been damaged, cut short or rewritten "
            "by another program. Use an unchanged copy, or save it again."
        )
    if found != expected:
        raise DataError(f"{path} is damaged: its checksum is wrong. Use another copy, or save it again.")


def require_shape(what: str, found: tuple[int, ...], shape: tuple[int, ...] | None) -> None:
    if shape not in (None, found):
        raise ValueError(f"{what} has shape {found}, where {shape} is expected")


class Contents:
    """An open file, whose arrays together take no more memory than the file has bytes.

    HDF5 lets an array be declared and never written, or lie in another file. Credent writes no such thing.
    """

    def __init__(self, file: h5py.File) -> None:
        self.file, self._unread = file, file.id.get_filesize()
        if link := file.visititems_links(lambda name, link: None if type(link) is h5py.HardLink else name):
            raise ValueError(f"{link} is a link")

    def array(self, name: str, shape: tuple[int, ...] | None = None, kinds: str = "biuf") -> np.ndarray:
        """`kinds` are NumPy's, with O for text."""
        stored = self.file[name]
        require_shape(name, stored.shape, shape)
        if stored.dtype.kind not in kinds:
            raise ValueError(f"{name} has the type {stored.dtype}")
        self._unread -= stored.nbytes
        if stored.external or stored.id.get_storage_size() < stored.nbytes or self._unread < 0:
            raise ValueError(f"the file does not hold the values of {name}")
        return np.asarray((stored.asstr() if stored.dtype.kind == "O" else stored)[()], stored.dtype.str)

    def require_version(self, version: Any, newest: int) -> None:
        if (version := int(np.asarray(version).item())) > newest:
            raise NewerVersion(
                f"{self.file.filename} was saved by a newer Credent: it has format version {version}, and "
                f"this one reads up to {newest}. Upgrade it."
            )


class NewerVersion(DataError):
    """The file may well be sound."""


@contextmanager
def interpreting(path: str | os.PathLike, kind: str) -> Iterator[None]:
    """Any error in the block is put down to the file. Wrong contents fail in too many ways to list."""
    try:
        yield
    except NewerVersion:
        raise
    except Exception as error:
        reason = f"it lacks {error}" if type(error) is KeyError else str(error).rstrip(".")
        raise DataError(
            f"{path} cannot be read as {kind}: {reason:.300}. Use a file as Credent saved it."
        ) from error


@contextmanager
def opened(path: str | os.PathLike, kind: str) -> Iterator[Contents]:
    _require_intact(path := path_of(path))
    with interpreting(path, kind), h5py.File(path, "r") as file:
        yield Contents(file)
