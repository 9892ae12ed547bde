"""A Cholesky factor, for kernels, of some rows and columns of a matrix. They come and go one at a time."""

import math
from typing import NamedTuple

import numpy as np


class Factor(NamedTuple):
    """The caller counts how many rows are in use."""

    # For each row of the factor, its row in the matrix.
    members: np.ndarray
    lower: np.ndarray
    rotations: np.ndarray


def new_factor(size: int) -> Factor:
    return Factor(np.zeros(size, np.int64), np.zeros((size, size)), np.zeros((2, size)))


def eliminate(factor: Factor, count: int, entries: np.ndarray, j: int) -> float:
    """Write the next row, for row j of the matrix. Gives what the members leave of its diagonal entry."""
    new, left = factor.lower[count], entries[j]
    for i in range(count):
        row, value = factor.lower[i], entries[factor.members[i]]
        for k in range(i):
            value -= row[k] * new[k]
        new[i] = value / row[i]
        left -= new[i] * new[i]
    return max(left, 0.0)


def regress(factor: Factor, count: int, slopes: np.ndarray) -> None:
    """Write the slopes, on the members, of the row that was last eliminated."""
    for i in range(count):
        slopes[i] = factor.lower[count, i]
    for i in range(count - 1, -1, -1):
        row = factor.lower[i]
        slopes[i] = slope = slopes[i] / row[i]
        for k in range(i):
            slopes[k] -= slope * row[k]


def join(factor: Factor, count: int, j: int, left: float) -> int:
    """Keep the row that was last eliminated, with this much left on its diagonal. Gives the new count."""
    factor.members[count], factor.lower[count, count] = j, math.sqrt(left)
    return count + 1


def leave(factor: Factor, count: int, j: int) -> int:
    """Take out j if it is a member, and rotate the rest back into a triangle. Gives the new count."""
    members, cosines, sines, first = factor.members, factor.rotations[0], factor.rotations[1], 0
    while first < count and members[first] != j:
        first += 1
    for i in range(first, count - 1):
        old, new = factor.lower[i + 1], factor.lower[i]
        for k in range(first):
            new[k] = old[k]
        carried = old[first]
        for k in range(first, i):
            new[k] = cosines[k] * carried + sines[k] * old[k + 1]
            carried = cosines[k] * old[k + 1] - sines[k] * carried
        new[i] = math.sqrt(carried * carried + old[i + 1] * old[i + 1])
        cosines[i], sines[i], members[i] = carried / new[i], old[i + 1] / new[i], members[i + 1]
    return count - (first < count)
