"""Fixed kernels: Python functions that Numba compiles once, kept on disk as machine code.

Numba's own cache needs Numba, which takes over a second to start. These files need only llvmlite, so a
process that finds them never imports Numba. A kernel may call other plain functions of this package. It
takes integers, floats, C-ordered arrays and named tuples of those, allocates nothing, and releases the GIL.
"""

import ctypes
import hashlib
import os
import struct
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from credent.compiler import jit
from credent.compiler.native_calls import ENTRY, helpers_of
from credent.graph.clock import loading

# Numba's calling convention: where to put the result, where to put an exception, then the arguments.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_lock = threading.RLock()
# In NumPy's C struct the data pointer follows the object's header. Reading it there is ten times as quick
# as asking the array, which would be most of the cost of a short kernel.
_DATA_FIELD, _word_at = object.__basicsize__, ctypes.c_int64.from_address


def _flatten(value: Any, words: list[int]) -> Any:
    """Append a value's 64-bit words, and give its type in a form that can be hashed."""
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise TypeError("A kernel needs arrays in C order.")
        words.append(_word_at(id(value) + _DATA_FIELD).value)
        words += value.shape
        return value.dtype.char, value.ndim
    if isinstance(value, tuple):
        return type(value), tuple([_flatten(item, words) for item in value])
    if isinstance(value, float | np.floating):
        words += struct.unpack("q", struct.pack("d", value))
        return float
    words.append(int(value))
    return int


def _constants_of(function: Any) -> list[tuple[str, Any]]:
    """The numbers that Numba freezes into a function's code. They may be defined in another file."""
    named = [(name, function.__globals__.get(name)) for name in function.__code__.co_names]
    return [(name, value) for name, value in named if isinstance(value, int | float)]


def _fields_of(types: Any) -> list[Any]:
    """The names in the named tuples among these types, whose order is frozen too."""
    if not isinstance(types, tuple):
        return [getattr(types, "_fields", None)]
    return [fields for item in types for fields in _fields_of(item)]


@cache
def _announce() -> None:
    print("Credent is building its kernels for this machine. This happens once.", file=sys.stderr)


def _cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("CREDENT_CACHE_DIR") or user_cache_path("credent"))


def _save(path: Path, code: bytes) -> None:
    """A folder that cannot be written costs only a rebuild in the next process."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else None
    return None


class Kernel:
    """Calling it runs the machine code, and gives the function's integer result, or 0 if it has none."""

    def __init__(self, function: Callable[..., Any], reorder_sums: bool) -> None:
        self.function, self.reorder_sums = function, reorder_sums
        self._loaded: dict[Any, tuple[Any, int, Any]] = {}

    def _machine_code(self, types: Any) -> bytes:
        helpers = helpers_of(self.function)
        files = {helper.__code__.co_filename for helper in helpers}
        files |= {str(path) for path in Path(__file__).parent.glob("native*.py")}
        identity = (self.function.__code__.co_firstlineno, self.reorder_sums, types, _fields_of(types))
        constants = [_constants_of(helper) for helper in helpers]
        digest = hashlib.sha256(repr((identity, constants, jit.host(), sys.platform)).encode())
        for content in sorted(Path(file).read_bytes() for file in files):
            digest.update(content)
        path = _cache_folder() / f"{self.function.__name__.strip('_')}-{digest.hexdigest()[:32]}.kernel"
        code = _read(path)
        if code is None:
            _announce()
            from credent.compiler.native_build import build

            code, stands_alone = build(self.function, types, self.reorder_sums)
            if stands_alone:
                _save(path, code)
        return code

    def _load(self, types: Any) -> tuple[Any, int, Any]:
        if types not in self._loaded:
            with _lock, loading:
                if types not in self._loaded:
                    engine = jit.load_object(self._machine_code(types))
                    address = engine.get_function_address(ENTRY)
                    self._loaded[types] = (_SIGNATURE(address), address, engine)
        return self._loaded[types]

    def address(self, *examples: Any) -> int:
        """The entry point for arguments of these types, for compiled code to call."""
        return self._load(_flatten(examples, []))[1]

    def __call__(self, *arguments: Any) -> int:
        words: list[int] = []
        entry, _, _ = self._load(_flatten(arguments, words))
        result = (ctypes.c_int64 * 2)()
        if entry(result, ctypes.addressof(result) + 8, struct.pack(f"{len(words)}q", *words)):
            raise RuntimeError(f"The kernel {self.function.__name__} failed.")
        return result[0]


# Reordering lets sums use vector registers. No flag assumes that values are finite.
kernel = partial(Kernel, reorder_sums=True)
exact_kernel = partial(Kernel, reorder_sums=False)
