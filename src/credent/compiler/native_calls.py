"""What a kernel may call. `native` and `native_build` both need to know."""

import ctypes
from types import FunctionType
from typing import Any

import numpy as np

ENTRY = "kernel"


def call_program(address: int, workspace: np.ndarray, table: int) -> None:
    """Run a compiled `Program`. Inside a kernel this is a direct call."""
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)(workspace.ctypes.data, table)


def helpers_of(function: Any) -> list[Any]:
    """A function, and every function of this package that it reaches."""
    found = [function]
    for known in found:
        for value in map(known.__globals__.get, known.__code__.co_names):
            if (
                isinstance(value, FunctionType)
                and value.__module__.startswith("credent.")
                and value not in found
            ):
                found.append(value)
    return found
