"""Random numbers inside kernels. A stream is the four-word state of NumPy's SFC64, advanced as NumPy does."""

import math

import numpy as np

_ONE, _THREE, _ELEVEN, _ROTATION, _REST = (np.uint64(number) for number in (1, 3, 11, 24, 40))


def new_stream(seed: np.random.SeedSequence) -> np.ndarray:
    # The padding keeps two chains' streams off the same cache line.
    return np.pad(np.random.SFC64(seed).state["state"]["state"], (0, 12))


def uniform(stream: np.ndarray) -> float:
    """A number in [0, 1)."""
    a, b, c, counter = stream[0], stream[1], stream[2], stream[3]
    word = a + b + counter
    stream[0], stream[1] = b ^ (b >> _ELEVEN), c + (c << _THREE)
    stream[2], stream[3] = ((c << _ROTATION) | (c >> _REST)) + word, counter + _ONE
    return np.int64(word >> _ELEVEN) * 2.0**-53


def normal_pair(stream: np.ndarray) -> tuple[float, float]:
    """Two independent standard normals, by Marsaglia's polar method."""
    while True:
        x, y = 2.0 * uniform(stream) - 1.0, 2.0 * uniform(stream) - 1.0
        square = x * x + y * y
        if 0.0 < square < 1.0:
            factor = math.sqrt(-2.0 * math.log(square) / square)
            return x * factor, y * factor


def fill_normal(stream: np.ndarray, out: np.ndarray) -> None:
    for pair in range((len(out) + 1) // 2):
        out[min(2 * pair + 1, len(out) - 1)], out[2 * pair] = normal_pair(stream)
