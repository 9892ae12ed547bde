"""Files that are replaced whole or not at all, and that end in a checksum.

HDF5 ignores what follows its own data, and checks little of them: damaged draws would load as numbers.
"""

import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from credent.errors import DataError

_MARK = b"credent crc32 "
_TRAILER_LENGTH = len(_MARK) + 8
_BLOCK = 1 << 22


def _trailer(file: BinaryIO, length: int) -> bytes:
    """What should follow the first `length` bytes of a file."""
    checksum = 0
    for start in range(0, length, _BLOCK):
        checksum = zlib.crc32(file.read(min(_BLOCK, length - start)), checksum)
    return _MARK + b"%08x" % checksum


def write_atomically(path: Path, write: Callable[[Path], Any]) -> None:
    path = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".credent-", dir=path.parent) as folder:
            temporary = Path(folder) / "posterior.nc"
            write(temporary)
            with temporary.open("rb+") as file:
                file.write(_trailer(file, temporary.stat().st_size))
                file.flush()
                os.fsync(file.fileno())
            if path.is_file():
                temporary.chmod(path.stat().st_mode)
            temporary.replace(path)
    # A ValueError is netCDF's refusal of a name or a label, such as one that holds a null character.
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot save to {path}: {reason}. Any earlier file there is unchanged.") from error


def require_intact(path: Path) -> None:
    try:
        with path.open("rb") as file:
            expected = _trailer(file, path.stat().st_size - _TRAILER_LENGTH)
            found = file.read()
    except OSError as error:
        raise DataError(f"Cannot open {path}: {error.strerror}.") from None
    if not found.startswith(_MARK):
        raise DataError(
            f"{path} is not a file that Posterior.save wrote, or it has been damaged, cut short or rewritten "
            "by another program. Use an unchanged copy, or fit and save again."
        )
    if found != expected:
        raise DataError(f"{path} is damaged: its checksum is wrong. Use another copy, or fit and save again.")
