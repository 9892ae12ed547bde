"""The primitives that the compiler evaluates in SIMD lanes, and the special functions among them.

With no branches every lane pays for every range of a function, so each has as few ranges as possible.
"""

from collections.abc import Callable
from math import inf, nan, sqrt

from credent.compiler import vector_coefficients as fitted
from credent.compiler.lanes import Lanes
from credent.compiler.vector_elementary import (
    at_most,
    exp,
    exp_of_moderate,
    exp_of_negative,
    expm1,
    log,
    log1p,
    log1p_of_fraction,
    log_of_normal,
    log_of_positive,
    multiply_add,
    polynomial,
    tanh,
    with_limits,
)

__all__ = ["VECTOR_FUNCTIONS", "exp_of_negative", "log1p_of_fraction"]

# (log(2 pi) - 1) / 2
_STIRLING_CONSTANT = 0.4189385332046727
# sqrt(math.pi) is one ulp below this.
_SQRT_PI = 1.772453850905516


def gammaln(x: Lanes) -> Lanes:
    """NaN for x < 0: reflection would add a sine and a second logarithm to every call."""
    small, large = x < 0.75, x > 5.0
    log_x = log_of_positive(x)
    # Small arguments move up by one, as gammaln(x) = gammaln(1 + x) - log(x).
    t = small.select(x, x - 1.0)
    # The ranges share a division: it gives 1 / x where x is large.
    numerator = large.select(1.0, polynomial(t, fitted.GAMMALN_NUMERATOR))
    quotient = numerator / large.select(x, polynomial(t, fitted.GAMMALN_DENOMINATOR))
    # The zeros at 1 and 2 are exact factors, which keeps the relative error small around them.
    moderate = multiply_add(t * (t - 1.0), quotient, small.select(-log_x, 0.0))
    series = multiply_add(quotient, polynomial(quotient * quotient, fitted.STIRLING), _STIRLING_CONSTANT)
    stirling = multiply_add(x - 0.5, log_x - 1.0, series)
    return with_limits(large.select(stirling, moderate), x, 0.0, inf)


def psi(x: Lanes) -> Lanes:
    """NaN for x < 0, like gammaln. Near the zero at 1.46 the error is absolute, not relative."""
    # One formula serves every x: log(x + 2) - P(x) / Q(x) - 1 / x. Past the limit only the logarithm counts.
    t = at_most(x, 1e20)
    excess = polynomial(t, fitted.PSI_NUMERATOR) / polynomial(t, fitted.PSI_DENOMINATOR)
    # Putting 1 / x over the same denominator costs over an ulp, and was no faster on a CPU.
    value = x.equals(inf).select(x, log_of_normal(x + 2.0) - excess - 1.0 / x)
    return (x < 0.0).select(nan, value)


def _erfcx(x: Lanes, factor: float = 1.0) -> Lanes:
    """factor exp(x^2) erfc(x) for x in [0, 1e20] or NaN, where the factor is a power of two."""
    # As 1 / (sqrt(pi) x + P / Q), the rounding errors of the long polynomials fade where x is large.
    p = polynomial(x, [coefficient / factor for coefficient in fitted.ERFCX_NUMERATOR])
    q = polynomial(x, fitted.ERFCX_DENOMINATOR)
    return q / multiply_add(x * (_SQRT_PI / factor), q, p)


def _gaussian(x: Lanes, rate: float) -> Lanes:
    """exp(-rate x^2) for rate x^2 < 800 or NaN, where the rate is a power of two."""
    # Rounding x^2 would cost hundreds of ulps in the tail. The square of its first 26 bits is exact.
    head = (x.bits() & (-1 << 27)).from_bits()
    return exp_of_moderate(head * head * -rate, (x - head) * (x + head) * -rate)


def erfc(x: Lanes) -> Lanes:
    size = at_most(abs(x), 28.0)
    tail = _erfcx(size) * _gaussian(size, 1.0)
    return (x < 0.0).select(2.0 - tail, tail)


def erf(x: Lanes) -> Lanes:
    size = at_most(abs(x), 6.0)
    square = size * size
    near = multiply_add(size, polynomial(square, fitted.ERF), size)
    # Next to 1 the tail is too small for the rounding of the square to show.
    far = multiply_add(_erfcx(size, -1.0), exp_of_negative(-square), 1.0)
    return (size < 1.0).select(near, far).intrinsic("copysign", x)


def log_ndtr(x: Lanes) -> Lanes:
    size, negative = abs(x), x < 0.0
    # Past 1e20, x^2 / 2 swamps the logarithm of this factor.
    scaled_tail = _erfcx(at_most(size, 1e20) * sqrt(0.5), 0.5)
    tail = scaled_tail * _gaussian(at_most(size, 39.0), 0.5)
    # Both sides share a logarithm. The right adds back what rounding 1 - tail lost, which carries NaN too.
    rounded = 1.0 - tail
    addend = negative.select(x * -0.5 * x, (1.0 - rounded) - tail)
    return log_of_normal(negative.select(scaled_tail, rounded)) + addend


VECTOR_FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    function.__name__: function
    for function in (exp, log, log1p, expm1, tanh, gammaln, psi, erfc, erf, log_ndtr)
}
