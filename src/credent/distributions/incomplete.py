"""Both tails of the gamma and beta distributions, in log space.

SciPy's incomplete gamma and beta functions underflow far out. There, continued fractions converge
in a few terms and give the log directly: Legendre's for the upper gamma tail, and DiDonato and
Morris's for the beta, whose limit as b grows is the lower gamma tail.
"""

from collections.abc import Callable

import numpy as np

from credent.distributions.logspace import (
    Tails,
    known_false,
    log_rising_excess,
    log_tails_of,
    select,
    swap_unless,
)
from credent.graph.elementwise import apply, lgamma
from credent.graph.node import Node

# Beyond this probability, which is 11 standard deviations out, _TERMS terms are exact to rounding.
_FAR = 1e-30
_TERMS = 10
# SciPy's inverses take the probability itself, so they reach only as far as a float does.
INVERSE_REACH = -650.0


def _log_fraction(first: Node, term: Callable[[int], tuple[Node, Node]]) -> Node:
    """log(first + a1 / (b1 + a2 / (b2 + ...))), where `term(m)` is (am, bm)."""
    rest = 0.0
    for m in range(_TERMS, 0, -1):
        numerator, denominator = term(m)
        rest = numerator / (denominator + rest)
    return np.log(first + rest)


def _log_beta_fraction(a: Node, x: Node | float, bx: Node, gap: Node) -> Node:
    """The fraction for the lower tail, where `bx` is b * x and `gap` is a * (1 - x) - b * x + 1."""

    def term(m: int) -> tuple[Node, Node]:
        shared = m * (bx - m * x) / (a + (2 * m - 1))
        numerator = shared * ((a + (m - 1)) / (a + (2 * m - 1))) * ((a + (m - 1)) * x + bx)
        return numerator, m + shared + (a + m) * (gap + m * (2.0 - x)) / (a + (2 * m + 1))

    return _log_fraction(a * gap / (a + 1.0), term)


def _extended(is_far: Node, far: Callable[[], Node], near: Node) -> Node:
    return near if known_false(is_far) else select(is_far, far(), near)


def gamma_tails(k: Node, x: Node) -> Tails:
    """The tails at x of the gamma distribution with rate 1."""
    below, above = apply("gammainc", k, x), apply("gammaincc", k, x)

    def log_front() -> Node:
        return k * np.log(x) - x - lgamma(k)

    def far_below() -> Node:
        return log_front() - _log_beta_fraction(k, 0.0, x, k - x + 1.0)

    def far_above() -> Node:
        gap = x - k + 1.0
        return log_front() - _log_fraction(gap, lambda m: (m * (k - m), gap + 2.0 * m))

    log_below, log_above = log_tails_of(below, above)
    return _extended(below < _FAR, far_below, log_below), _extended(above < _FAR, far_above, log_above)


def gamma_quantile(k: Node, log_below: Node, log_above: Node) -> Node:
    """The inverse of `gamma_tails`."""
    is_low = log_below < log_above
    # Each inverse is slow, and returns at once when it is given zero.
    low = apply("gammaincinv", k, select(is_low, np.exp(log_below), 0.0))
    high = apply("gammainccinv", k, select(is_low, 0.0, np.exp(log_above)))
    return select(is_low, low, high)


def _log_beta_function(a: Node, b: Node) -> Node:
    small, large = swap_unless(a < b, a, b)
    return lgamma(small) - log_rising_excess(large, small) - small * np.log(large)


def beta_tails(a: Node, b: Node, x: Node, complement: Node) -> Tails:
    """The tails of Beta(a, b) at x. The caller gives 1 - x too, as it can often do so more precisely."""
    is_upright = x < complement
    (a, b), (x, complement) = swap_unless(is_upright, a, b), swap_unless(is_upright, x, complement)
    below, above = apply("betainc", a, b, x), apply("betaincc", a, b, x)

    def far(first: Node, second: Node, at: Node, rest: Node) -> Node:
        log_front = a * np.log(x) + b * np.log1p(-x) - _log_beta_function(a, b)
        return log_front - _log_beta_fraction(first, at, second * at, first * rest - second * at + 1.0)

    log_below, log_above = log_tails_of(below, above)
    return swap_unless(
        is_upright,
        _extended(below < _FAR, lambda: far(a, b, x, complement), log_below),
        _extended(above < _FAR, lambda: far(b, a, complement, x), log_above),
    )
