"""Tells a kernel a small size as it is compiled, by a tuple whose length is part of its type."""

import numpy as np

# Each size up to this one costs a build of its own.
_MOST_UNROLLED = 4


def unrolled(size: int) -> tuple[int, ...]:
    return (0,) * size if size <= _MOST_UNROLLED else ()


def size_of(fixed: tuple, array: np.ndarray) -> int:
    """Call it in each function that is too long to be inlined, as an argument is not a constant."""
    return len(fixed) if len(fixed) else len(array)
