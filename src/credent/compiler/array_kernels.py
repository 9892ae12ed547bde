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
    size = len(matrix)
    for column in range(size):
        own, rest = factor[column], matrix[column, column]
        for earlier in range(column):
            rest -= own[earlier] * own[earlier]
        own[column] = math.sqrt(rest) if rest > 0.0 else np.nan
        reciprocal, row = 1.0 / own[column], column + 1
        for later in range(row, size):
            own[later] = 0.0
        # Four rows at once share their loads, and hide each other's waits.
        while row + 4 <= size:
            a = b = c = d = 0.0
            for earlier in range(column):
                a += factor[row, earlier] * own[earlier]
                b += factor[row + 1, earlier] * own[earlier]
                c += factor[row + 2, earlier] * own[earlier]
                d += factor[row + 3, earlier] * own[earlier]
            for step, covered in enumerate((a, b, c, d)):
                factor[row + step, column] = (matrix[row + step, column] - covered) * reciprocal
            row += 4
        for last in range(row, size):
            rest = matrix[last, column]
            for earlier in range(column):
                rest -= factor[last, earlier] * own[earlier]
            factor[last, column] = rest * reciprocal


@kernel
def cholesky(matrices: np.ndarray, factors: np.ndarray) -> None:
    for which in range(len(matrices)):
        factorise(matrices[which], factors[which])


def _substitute_vector(factor: np.ndarray, right: np.ndarray, x: np.ndarray, transposed: int) -> None:
    """Either way this reads the triangle along its rows."""
    size = len(factor)
    for row in range(size):
        x[row, 0] = right[row, 0]
    for step in range(size):
        row = size - 1 - step if transposed else step
        weights, rest = factor[row], x[row, 0]
        for known in range(0 if transposed else row):
            rest -= weights[known] * x[known, 0]
        x[row, 0] = rest = rest / weights[row]
        for later in range(row if transposed else 0):
            x[later, 0] -= rest * weights[later]


def substitute(factor: np.ndarray, right: np.ndarray, x: np.ndarray, transposed: int) -> None:
    """Solve a lower triangle, or its transpose, against each column of `right`."""
    size, columns = right.shape
    if columns == 1:
        _substitute_vector(factor, right, x, transposed)
        return

    def weight(row: int, known: int) -> float:
        return factor[known, row] if transposed else factor[row, known]

    for step in range(size):
        row = size - 1 - step if transposed else step
        solved, known, end = x[row], row + 1 if transposed else 0, size if transposed else row
        for column in range(columns):
            solved[column] = right[row, column]
        while known + 4 <= end:
            a, b, c, d = (
                weight(row, known),
                weight(row, known + 1),
                weight(row, known + 2),
                weight(row, known + 3),
            )
            p, q, r, s = x[known], x[known + 1], x[known + 2], x[known + 3]
            for column in range(columns):
                solved[column] -= a * p[column] + b * q[column] + c * r[column] + d * s[column]
            known += 4
        for last in range(known, end):
            a, p = weight(row, last), x[last]
            for column in range(columns):
                solved[column] -= a * p[column]
        reciprocal = 1.0 / factor[row, row]
        for column in range(columns):
            solved[column] *= reciprocal


@kernel
def solve_lower(factors: np.ndarray, right: np.ndarray, x: np.ndarray, transposed: int) -> None:
    for which in range(len(factors)):
        substitute(factors[which], right[which], x[which], transposed)
