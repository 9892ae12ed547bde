"""Primitives that are not loops over elements. Compiled code calls these fixed kernels by pointer.

A kernel takes an array of integers and an array of pointers: its arguments, then its result.
Each is built on first use and cached on disk.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import carray, cfunc, types

from credent.graph.node import Node

_SIGNATURE = types.void(types.CPointer(types.int64), types.CPointer(types.CPointer(types.float64)))


@dataclass(frozen=True)
class Kernel:
    function: Callable[[Any, Any], None]
    sizes: Callable[[Node], list[int]]


def _matmul(sizes: Any, pointers: Any) -> None:
    a = carray(pointers[0], (sizes[0], sizes[1]))
    b = carray(pointers[1], (sizes[2], sizes[3]))
    out = carray(pointers[2], (sizes[1] if sizes[4] else sizes[0], sizes[2] if sizes[5] else sizes[3]))
    if sizes[3] == 1 and not sizes[5]:
        if sizes[4]:
            np.dot(a.T, b.reshape(-1), out.reshape(-1))
        else:
            np.dot(a, b.reshape(-1), out.reshape(-1))
    elif sizes[4] and sizes[5]:
        np.dot(a.T, b.T, out)
    elif sizes[4]:
        np.dot(a.T, b, out)
    elif sizes[5]:
        np.dot(a, b.T, out)
    else:
        np.dot(a, b, out)


def _around(shape: tuple[int, ...], axis: int) -> list[int]:
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


def _cumsum(sizes: Any, pointers: Any) -> None:
    shape = (sizes[0], sizes[1], sizes[2])
    x, out = carray(pointers[0], shape), carray(pointers[1], shape)
    for before in range(shape[0]):
        for after in range(shape[2]):
            total = 0.0
            for step in range(shape[1]):
                at = shape[1] - 1 - step if sizes[3] else step
                total += x[before, at, after]
                out[before, at, after] = total


def _max(sizes: Any, pointers: Any) -> None:
    x = carray(pointers[0], (sizes[0], sizes[1], sizes[2]))
    out = carray(pointers[1], (sizes[0], sizes[2]))
    for before in range(sizes[0]):
        for after in range(sizes[2]):
            largest = x[before, 0, after]
            for at in range(1, sizes[1]):
                value = x[before, at, after]
                largest = value if value > largest or value != value else largest
            out[before, after] = largest


def _cholesky(sizes: Any, pointers: Any) -> None:
    shape = (sizes[0], sizes[1], sizes[1])
    matrices, factors = carray(pointers[0], shape), carray(pointers[1], shape)
    for which in range(shape[0]):
        factor = factors[which]
        for row in range(shape[1]):
            for column in range(row + 1):
                rest = matrices[which, row, column]
                for earlier in range(column):
                    rest -= factor[row, earlier] * factor[column, earlier]
                if column < row:
                    factor[row, column] = rest / factor[column, column]
                else:
                    factor[row, row] = math.sqrt(rest) if rest > 0.0 else np.nan
            for column in range(row + 1, shape[1]):
                factor[row, column] = 0.0


def _solve_lower(sizes: Any, pointers: Any) -> None:
    size, transposed = sizes[1], sizes[3]
    factors = carray(pointers[0], (sizes[0], size, size))
    right, x = (
        carray(pointers[1], (sizes[0], size, sizes[2])),
        carray(pointers[2], (sizes[0], size, sizes[2])),
    )
    for which in range(sizes[0]):
        for step in range(size):
            row = size - 1 - step if transposed else step
            solved = x[which, row]
            for column in range(sizes[2]):
                solved[column] = right[which, row, column]
            for known in range(row + 1 if transposed else 0, size if transposed else row):
                weight = factors[which, known, row] if transposed else factors[which, row, known]
                earlier = x[which, known]
                for column in range(sizes[2]):
                    solved[column] -= weight * earlier[column]
            reciprocal = 1.0 / factors[which, row, row]
            for column in range(sizes[2]):
                solved[column] *= reciprocal


KERNELS = {
    "matmul": Kernel(_matmul, lambda node: [*node.args[0].shape, *(*node.args[1].shape, 1)[:2], *node.attr]),
    "cumsum": Kernel(_cumsum, lambda node: [*_around(node.shape, node.attr[0]), node.attr[1]]),
    "max": Kernel(_max, lambda node: _around(node.args[0].shape, node.attr[0])),
    "cholesky": Kernel(_cholesky, lambda node: [math.prod(node.shape[:-2]), node.shape[-1]]),
    "solve_lower": Kernel(_solve_lower, lambda node: [*_around(node.shape, node.ndim - 2), node.attr]),
}


@cache
def compiled(op: str) -> Any:
    options = {"cache": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return cfunc(_SIGNATURE, **options)(KERNELS[op].function)
