"""Exponentials and logarithms in SIMD lanes, without branches, tables or library calls.

Each is within 2 ulps, and tanh within 4, whether or not multiply-adds are fused. Integers pass to and from
floats by way of their bits, because AVX2 has no 64-bit conversion.
"""

import struct
from collections.abc import Sequence
from math import e, inf, log2, nan, sqrt

from credent.compiler import vector_coefficients as fitted
from credent.compiler.lanes import Lanes

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
# Adding this to a float rounds it to a whole number, which then sits in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS
# log(2) in two pieces. The first has 40 bits, so its product with any exponent is exact.
# The second is positive, which log1p(-0) relies on for its sign.
_LOG_2_HEAD = float.fromhex("0x1.62e42fefa2p-1")
_LOG_2_TAIL = float.fromhex("0x1.9ef35793c7673p-41")


def multiply_add(a: Lanes, b: Lanes | float, c: Lanes | float) -> Lanes:
    return a.intrinsic("fmuladd", b, c)


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Horner's rule, with the lowest power first. Callers hide its latency by using several parts."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def at_most(x: Lanes, limit: float) -> Lanes:
    """Keeps NaN, and is one instruction on x86."""
    return (x > limit).select(limit, x)


def at_least(x: Lanes, limit: float) -> Lanes:
    """Keeps NaN, and is one instruction on x86."""
    return (x < limit).select(limit, x)


def _bits_of(number: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", number))[0])


def _nearest_power(x: Lanes, bias: int) -> tuple[Lanes, Lanes]:
    """The whole number k nearest to x / log(2): as a float, and as k + bias in an integer's low bits."""
    rounded = multiply_add(x, log2(e), _ROUNDER + bias)
    return rounded - (_ROUNDER + bias), rounded.bits()


def _power_of_two(biased_exponent: Lanes) -> Lanes:
    return (biased_exponent << _MANTISSA_BITS).from_bits()


def _remainder(x: Lanes, k: Lanes) -> Lanes:
    return multiply_add(k, -_LOG_2_TAIL, multiply_add(k, -_LOG_2_HEAD, x))


def _exp_near_zero(r: Lanes) -> Lanes:
    return polynomial(r, (1.0, 1.0, *fitted.EXP))


def exp_of_moderate(x: Lanes, correction: Lanes | None = None) -> Lanes:
    """exp(x + correction) without rounding the sum, for |x| < 1400 or NaN, and |correction| < 1e-4."""
    k, twice_biased = _nearest_power(x, 2 * _EXPONENT_BIAS)
    r = _remainder(x, k)
    # 2^k may not be a float, but its two halves are. The last product overflows or underflows as it should.
    half = twice_biased >> 1
    near_one = _exp_near_zero(r if correction is None else r + correction)
    return near_one * _power_of_two(half) * _power_of_two(twice_biased - half)


def exp(x: Lanes) -> Lanes:
    return exp_of_moderate(at_most(at_least(x, -750.0), 710.0))


def exp_of_negative(x: Lanes) -> Lanes:
    """exp(x) for x <= 0 or NaN. Results below 2e-308 may become zero."""
    # At this limit the biased exponent is 0, and those are the bits of 0.0.
    x = at_least(x, -709.0)
    k, biased = _nearest_power(x, _EXPONENT_BIAS)
    return _exp_near_zero(_remainder(x, k)) * _power_of_two(biased)


def expm1(x: Lanes) -> Lanes:
    x = at_most(at_least(x, -40.0), 710.0)
    # Half of the result is built and then doubled, because 2^k overflows before the result does.
    k, biased = _nearest_power(x, _EXPONENT_BIAS - 1)
    half_scale = _power_of_two(biased)
    head = multiply_add(k, -_LOG_2_HEAD, x)
    tail = k * -_LOG_2_TAIL
    r = head + tail
    square = r * r
    # The exact head meets 2^k - 1 first, so that their cancellation magnifies no rounding error.
    leading = multiply_add(half_scale, head, half_scale - 0.5)
    half = multiply_add(half_scale, multiply_add(square, polynomial(r, fitted.EXP), tail), leading)
    # Halving would lose the last bit of a subnormal x, and the sign of zero.
    return square.equals(0.0).select(x, half + half)


def tanh(x: Lanes) -> Lanes:
    """With exp(2 x) = 2^k (even + odd) / (even - odd), Padé's approximant, one division serves for both."""
    x = at_most(at_least(x + x, -40.0), 40.0)
    k, biased = _nearest_power(x, _EXPONENT_BIAS)
    r, scale = _remainder(x, k), _power_of_two(biased)
    square, less, more = r * r, scale - 1.0, scale + 1.0
    even = polynomial(square, (1.0, 5 / 44, 1 / 792, 1 / 665280))
    odd = r * polynomial(square, (1 / 2, 1 / 66, 1 / 15840))
    return multiply_add(less, even, more * odd) / multiply_add(more, even, less * odd)


def _split_exponent(bits: Lanes, scaled_by: Lanes | None = None) -> tuple[Lanes, Lanes]:
    """For a normal number 2^k m with m in [sqrt(1/2), sqrt(2)): k in the exponent's bits, and -k as a float.

    `scaled_by` marks the lanes that were multiplied by 2^52, which the float leaves out.
    """
    offset = bits - _bits_of(sqrt(0.5))
    # The top 12 bits hold k in two's complement. Flipping its sign bit makes that k + 2048.
    origin = _ROUNDER + 2048
    shifted = ((offset >> _MANTISSA_BITS) ^ _bits_of(origin)).from_bits()
    unscaled = origin if scaled_by is None else scaled_by.select(origin + _MANTISSA_BITS, origin)
    return offset & (-1 << _MANTISSA_BITS), unscaled - shifted


def _log1p_excess(f: Lanes, coefficients: Sequence[float]) -> tuple[Lanes, Lanes]:
    """Two factors of log1p(f) - f.

    With s = f / (2 + f), log1p(f) is 2 atanh(s), and 2 s is f - s f. So the rounding of s touches only
    a second-order term.
    """
    s = f / (f + 2.0)
    square = s * s
    return s, multiply_add(square, polynomial(square, coefficients), -f)


def _log_from_pieces(f: Lanes, minus_k: Lanes) -> Lanes:
    """log(2^k (1 + f)). Working with -k keeps the sign of f = -0."""
    small_terms = multiply_add(*_log1p_excess(f, fitted.ATANH_NARROW), minus_k * -_LOG_2_TAIL)
    return multiply_add(minus_k, -_LOG_2_HEAD, f + small_terms)


def log_of_normal(x: Lanes, scaled_by: Lanes | None = None) -> Lanes:
    """log(x) for finite x >= 2^-1022. Anything else, NaN included, gives an arbitrary finite number."""
    bits = x.bits()
    exponent, minus_k = _split_exponent(bits, scaled_by)
    return _log_from_pieces((bits - exponent).from_bits() - 1.0, minus_k)


def log_of_positive(x: Lanes) -> Lanes:
    """log(x) for finite x > 0. Anything else, NaN included, gives an arbitrary finite number."""
    subnormal = x < 2.0**-1022
    return log_of_normal(subnormal.select(x * 2.0**_MANTISSA_BITS, x), subnormal)


def with_limits(value: Lanes, x: Lanes, edge: float, at_edge: float) -> Lanes:
    """Complete a function that is `value` for finite x > edge, grows without bound and is NaN below."""
    inside = x.equals(inf).select(x, value)
    return (x > edge).select(inside, x.equals(edge).select(at_edge, nan))


def log(x: Lanes) -> Lanes:
    return with_limits(log_of_positive(x), x, 0.0, -inf)


def log1p(x: Lanes) -> Lanes:
    exponent, minus_k = _split_exponent((x + 1.0).bits())
    # f is x / 2^k - (1 - 2^-k), so the rounded 1 + x only chooses k. 2^-k can be subnormal; 2^(2-k) cannot.
    four_scales = (_bits_of(4.0) - exponent).from_bits()
    f = (x.bits() - exponent).from_bits() - multiply_add(four_scales, -0.25, 1.0)
    return with_limits(_log_from_pieces(f, minus_k), x, -1.0, -inf)


def log1p_of_fraction(x: Lanes) -> Lanes:
    """log1p(x) for x in [0, 1] or NaN."""
    return multiply_add(*_log1p_excess(x, fitted.ATANH_WIDE), x)
