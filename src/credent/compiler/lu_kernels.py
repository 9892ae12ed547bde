"""Fixed kernels for LU with row pivoting. Below the factors, one more row holds the swaps."""

import math

import numpy as np

from credent.compiler.native import kernel


def swap_rows(matrix: np.ndarray, first: int, second: int) -> None:
    for column in range(matrix.shape[1]):
        matrix[first, column], matrix[second, column] = matrix[second, column], matrix[first, column]


@kernel
def lu(matrices: np.ndarray, factors: np.ndarray) -> None:
    size = matrices.shape[1]
    for which in range(len(matrices)):
        work = factors[which]
        for row in range(size):
            for column in range(size):
                work[row, column] = matrices[which, row, column]
        for at in range(size):
            best = at
            for row in range(at + 1, size):
                if abs(work[row, at]) > abs(work[best, at]):
                    best = row
            work[size, at] = best
            swap_rows(work, at, best)
            # Under a zero pivot the column is all zeros already.
            pivot = work[at, at] if work[at, at] != 0.0 else 1.0
            for row in range(at + 1, size):
                weight = work[row, at] / pivot
                work[row, at] = weight
                for column in range(at + 1, size):
                    work[row, column] -= weight * work[at, column]


@kernel
def solve_lu(matrices: np.ndarray, factors: np.ndarray, right: np.ndarray, solutions: np.ndarray) -> None:
    count, size, columns = right.shape
    for which in range(count):
        factor, x = factors[which], solutions[which]
        for row in range(size):
            for column in range(columns):
                x[row, column] = right[which, row, column]
        for row in range(size):
            swap_rows(x, row, int(factor[size, row]))
        for row in range(size):
            for known in range(row):
                for column in range(columns):
                    x[row, column] -= factor[row, known] * x[known, column]
        for row in range(size - 1, -1, -1):
            for known in range(row + 1, size):
                for column in range(columns):
                    x[row, column] -= factor[row, known] * x[known, column]
            for column in range(columns):
                x[row, column] /= factor[row, row]


@kernel
def log_abs_det(matrices: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for which in range(len(factors)):
        total = 0.0
        for at in range(factors.shape[2]):
            total += math.log(abs(factors[which, at, at]))
        out[which] = total
