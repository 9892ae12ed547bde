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


def log_gamma_variate(stream: np.ndarray, shape: float) -> float:
    """The log of a Gamma(shape, 1) draw, which stays finite where a tiny shape makes the draw underflow."""
    if shape >= 1.0:
        return math.log(gamma_variate(stream, shape))
    if not shape > 0.0:
        return math.nan
    return math.log(gamma_variate(stream, shape + 1.0)) + math.log1p(-uniform(stream)) / shape


def gamma_variate(stream: np.ndarray, shape: float) -> float:
    """A Gamma(shape, 1) draw for a shape of at least 1, by the method of Marsaglia and Tsang."""
    if not 1.0 <= shape < math.inf:
        return math.nan
    mode = shape - 1.0 / 3.0
    spread = 1.0 / math.sqrt(9.0 * mode)
    while True:
        x = normal_pair(stream)[0]
        cube = (1.0 + spread * x) ** 3
        if cube > 0.0:
            level, square = 1.0 - uniform(stream), x * x
            if level < 1.0 - 0.0331 * square * square:
                return mode * cube
            if math.log(level) < 0.5 * square + mode * (1.0 - cube + math.log(cube)):
                return mode * cube
