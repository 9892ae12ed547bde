"""Fixed kernels for the primitives that are not loops over independent elements.

Each takes its primitive's arguments, then the array for the result, then any options.
"""

import math

import numpy as np

from credent.compiler.native import kernel


@kernel
def cumsum(x: np.ndarray, out: np.ndarray, backwards: int) -> None:
    befores, length, afters = x.shape
    for before in range(befores):
        for after in range(afters):
            total = 0.0
            for step in range(length):
                at = length - 1 - step if backwards else step
                total += x[before, at, after]
                out[before, at, after] = total


@kernel
def largest(x: np.ndarray, out: np.ndarray) -> None:
    befores, length, afters = x.shape
    for before in range(befores):
        for after in range(afters):
            best = -np.inf
            for at in range(length):
                value = x[before, at, after]
                best = value if value > best or value != value else best
            out[before, after] = best


def factorise(matrix: np.ndarray, factor: np.ndarray) -> None:
    """The lower Cholesky factor. It holds NaN if the matrix is not positive definite."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = matrix[row, column]
            for earlier in range(column):
                rest -= factor[row, earlier] * factor[column, earlier]
            if column < row:
                factor[row, column] = rest / factor[column, column]
            else:
                factor[row, row] = math.sqrt(rest) if rest > 0.0 else np.nan
        for column in range(row + 1, len(matrix)):
            factor[row, column] = 0.0


@kernel
def cholesky(matrices: np.ndarray, factors: np.ndarray) -> None:
    for which in range(len(matrices)):
        factorise(matrices[which], factors[which])


def substitute(factor: np.ndarray, right: np.ndarray, x: np.ndarray, transposed: int) -> None:
    """Solve a lower triangle, or its transpose, against each column of `right`."""
    size, columns = right.shape
    for step in range(size):
        row = size - 1 - step if transposed else step
        solved = x[row]
        for column in range(columns):
            solved[column] = right[row, column]
        for known in range(row + 1 if transposed else 0, size if transposed else row):
            weight, earlier = factor[known, row] if transposed else factor[row, known], x[known]
            for column in range(columns):
                solved[column] -= weight * earlier[column]
        reciprocal = 1.0 / factor[row, row]
        for column in range(columns):
            solved[column] *= reciprocal


@kernel
def solve_lower(factors: np.ndarray, right: np.ndarray, x: np.ndarray, transposed: int) -> None:
    for which in range(len(factors)):
        substitute(factors[which], right[which], x[which], transposed)
