"""Cuts an array into blocks that fit in memory, or in the processor's cache."""

import numpy as np

VALUES_IN_A_BLOCK = 1 << 20
# NumPy's temporaries of this size stay in the cache, and Python's overhead on each is still small.
VALUES_IN_CACHE = 1 << 18

# glibc gives free memory back to the system beyond twice the largest array yet freed (see mallopt). Freeing
# a large one, which is never touched, saves each block the page faults for all of its temporaries.
np.empty(2 * VALUES_IN_A_BLOCK)


def rows_in_a_block(width: int, values: int | None = None) -> int:
    return max(1, (values or VALUES_IN_A_BLOCK) // max(1, width))


def blocks_of(count: int, width: int, values: int | None = None) -> list[slice]:
    """Slices that cover `count` rows of `width` numbers each, with about `values` numbers in each slice."""
    step = rows_in_a_block(width, values)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
