"""Random numbers inside kernels. A stream is the four-word state of NumPy's SFC64, advanced as NumPy does."""

import math

import numpy as np

_ONE, _THREE, _ELEVEN, _ROTATION, _REST = (np.uint64(number) for number in (1, 3, 11, 24, 40))


def new_stream(seed: np.random.SeedSequence) -> np.ndarray:
    # The padding keeps two chains' streams off the same cache line.
    return np.pad(np.random.SFC64(seed).state["state"]["state"], (0, 12))


def _word(stream: np.ndarray) -> np.uint64:
    a, b, c, counter = stream[0], stream[1], stream[2], stream[3]
    word = a + b + counter
    stream[0], stream[1] = b ^ (b >> _ELEVEN), c + (c << _THREE)
    stream[2], stream[3] = ((c << _ROTATION) | (c >> _REST)) + word, counter + _ONE
    return word


def uniform(stream: np.ndarray) -> float:
    """A number in [0, 1)."""
    return np.int64(_word(stream) >> _ELEVEN) * 2.0**-53


def _layer_widths() -> np.ndarray:
    """Half-widths of layers of equal area that cover exp(-x² / 2), from the base, which holds the tail."""
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(0.5 * math.pi) * math.erfc(_TAIL / math.sqrt(2.0))
    widths = [area / height, _TAIL]
    while len(widths) < _LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2.0 * math.log(height)))
    return np.array([*widths, 0.0])


# Where the tail must start for the top layer to have the same area as the others.
_LAYERS, _TAIL = 256, 3.6541528853610088
_WIDTHS = _layer_widths()
_HEIGHTS = np.exp(-0.5 * _WIDTHS**2)


def normal(stream: np.ndarray) -> float:
    """A standard normal, by the ziggurat method of Marsaglia and Tsang."""
    while True:
        word = np.int64(_word(stream))
        layer = word & (_LAYERS - 1)
        x = (word >> 10) * 2.0**-53 * _WIDTHS[layer]
        if abs(x) < _WIDTHS[layer + 1]:
            return x
        while layer == 0:
            beyond = -math.log1p(-uniform(stream)) / _TAIL
            if -2.0 * math.log1p(-uniform(stream)) > beyond * beyond:
                return math.copysign(_TAIL + beyond, x)
        if _HEIGHTS[layer] + uniform(stream) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(
            -0.5 * x * x
        ):
            return x


def fill_normal(stream: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(out)):
        out[at] = normal(stream)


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
        x = normal(stream)
        cube = (1.0 + spread * x) ** 3
        if cube > 0.0:
            level, square = 1.0 - uniform(stream), x * x
            if level < 1.0 - 0.0331 * square * square:
                return mode * cube
            if math.log(level) < 0.5 * square + mode * (1.0 - cube + math.log(cube)):
                return mode * cube
