"""Far tails, extreme parameters and edges of the support, against high-precision arithmetic."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from credent import distributions as cr
from credent.errors import DataError
from credent.graph import data, variable
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate_once

quick = settings(derandomize=True, max_examples=25, deadline=None, database=None)


def magnitudes(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


@pytest.fixture(autouse=True, scope="module")
def high_precision():
    with mpmath.workdps(50):
        yield


def log_gamma_tail(k, start, end):
    return mpmath.log(mpmath.gammainc(k, start, end, regularized=True))


def log_beta_tail(a, b, x):
    return mpmath.log(mpmath.betainc(a, b, 0, x, regularized=True))


KNOWN = {
    "Cauchy tail": (lambda: cr.Cauchy(0, scale=1).logcdf(-1e18), -42.5912615597422),
    "Normal tail": (lambda: cr.Normal(0, sd=1).logsf(45), -1017.22609424195),
    "Logistic tail": (lambda: cr.Logistic(0, scale=1).logsf(50), -50),
    "Laplace tail": (lambda: cr.Laplace(0, scale=2).logcdf(-3000), -1500 - math.log(2)),
    "Weibull tail": (lambda: cr.Weibull(40, scale=1).logcdf(1e-20), -800 * math.log(10)),
    "HalfNormal near 0": (lambda: cr.HalfNormal(sd=1).cdf(1e-200), 1e-200 * math.sqrt(2 / math.pi)),
    "HalfCauchy near 1": (lambda: cr.HalfCauchy(scale=1).logcdf(1e30), -2e-30 / math.pi),
    "huge dispersion": (lambda: cr.NegativeBinomial(5, dispersion=1e16).logpdf(7), -2.25909597402671),
    "its tail": (lambda: cr.NegativeBinomial(5, dispersion=1e16).logsf(400), log_gamma_tail(401, 0, 5)),
    "its cdf": (lambda: cr.NegativeBinomial(5, dispersion=1e16).cdf(7), stats.poisson(5).cdf(7)),
    "huge df": (lambda: cr.StudentT(1e16, 0, scale=1).logpdf(2), stats.norm.logpdf(2)),
    "huge a and b": (lambda: cr.BetaBinomial(9, 1e16, 3e16).logpdf(4), stats.binom(9, 0.25).logpmf(4)),
    "Beta at its edge": (lambda: cr.Beta(1, 5).logpdf(0), math.log(5)),
    "Gamma at its edge": (lambda: cr.Gamma(1, rate=3).logpdf(0), math.log(3)),
    "Weibull at its edge": (lambda: cr.Weibull(1, scale=4).logpdf(0), -math.log(4)),
    "Uniform outside": (lambda: cr.Uniform(1, 3).logpdf(4), -np.inf),
    "half line": (
        lambda: cr.Normal(0, sd=1).truncated(lower=0).logpdf([-1, 1]),
        [-np.inf, -0.725791352644727],
    ),
    "truncated Gamma": (lambda: cr.Gamma(2, rate=0.05).truncated(0, 60).logpdf(30), -3.86818770594574),
    "censoring": (
        lambda: cr.Exponential(rate=0.5).logpdf(1) + cr.Exponential(rate=0.5).logsf(3),
        -2.693147180559945,
    ),
    "offset": (lambda: cr.Poisson(log_rate=math.log(0.5) + math.log(10)).logpdf(3), -1.96344573192575),
    "huge logit": (lambda: cr.Bernoulli(logit=800).logpdf([0, 1]), [-800, 0]),
    "tiny chance": (lambda: cr.Bernoulli(1e-20).logpdf(0), -1e-20),
    "far category": (lambda: cr.OrderedLogistic(900, [0, math.log(3)]).logpdf(1), math.log(2) - 900),
    "masked category": (lambda: cr.Categorical(logit=[900, -np.inf, 0]).logpdf([1, 2]), [-np.inf, -900]),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_values(name):
    compute, expected = KNOWN[name]
    assert_allclose(compute(), np.array(expected, float), rtol=1e-13)


def test_truncated_poisson_agrees_in_mass_mean_and_draws():
    distribution, masses = cr.Poisson(2).truncated(1, 4), np.array([1 / 3, 1 / 3, 2 / 9, 1 / 9])
    assert_allclose(np.exp(distribution.logpdf([0, 1, 2, 3, 4, 5])), [0, *masses, 0])
    assert distribution.mean() == pytest.approx(19 / 9)
    assert stats.chisquare(np.bincount(distribution.sample(9000, seed=1))[1:], 9000 * masses).pvalue > 1e-6


def test_counts_are_neither_cut_nor_wrapped():
    with pytest.raises(DataError, match="2.7"):
        cr.Poisson(2).logpdf(2.7)
    assert cr.Poisson(2).logpdf(2.0) == cr.Poisson(2).logpdf(2)
    big = 2**32
    # Terms of 1e11 cancel here, which leaves five decimal places.
    assert cr.Poisson(big).logpdf(big) == pytest.approx(-0.5 * math.log(2 * math.pi * big), abs=1e-4)
    assert cr.Poisson(big).sample(5, seed=1).min() > 2**31
    assert cr.Binomial(4 * big, 0.5).quantile(0.5) == 2 * big


@pytest.mark.parametrize(
    ("build", "edge", "certain"),
    [
        (cr.Bernoulli, 0.0, 0),
        (lambda p: cr.Binomial(1, p), 1.0, 1),
        (cr.Poisson, 0.0, 0),
        (cr.Geometric, 1.0, 1),
    ],
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_parameter_on_its_edge_makes_one_value_certain(build, edge, certain, shape):
    x, parameter = np.array([certain, 1 - certain]), variable("parameter", shape)
    assert_array_equal(build(edge).logpdf(x), [0, -np.inf])
    assert_array_equal(
        evaluate_once(build(parameter).logpdf(x), {parameter: np.full(shape, edge)}), [0, -np.inf]
    )
    assert_array_equal(build(edge).sample(3, seed=1), certain)


def test_a_branch_not_taken_leaves_no_nan_in_the_gradient():
    k, rate, p = (variable(name) for name in ("k", "rate", "p"))
    y = data([0.0, 2.0])
    total = np.where(y > 0, np.log(p) + cr.Gamma(k, rate=rate).logpdf(y), np.log1p(-p)).sum()
    found = [
        evaluate_once(node, {k: 3.0, rate: 1.0, p: 0.6}) for node in (total, *gradient(total, [k, rate, p]))
    ]
    assert_allclose(found, [-2.7339691750802, -0.229637154538522, 1, -0.833333333333333], rtol=1e-13)


@quick
@given(magnitudes(-1, 3.5), magnitudes(-3, 3))
def test_gamma_tails(k, ratio):
    x, distribution = k * ratio, cr.Gamma(k, rate=1)
    expected = [float(log_gamma_tail(k, 0, x)), float(log_gamma_tail(k, x, mpmath.inf))]
    assert_allclose([distribution.logcdf(x), distribution.logsf(x)], expected, rtol=1e-11, atol=1e-45)


@quick
@given(magnitudes(-1, 3), magnitudes(-1, 3), st.floats(0.001, 0.999))
def test_beta_tails(a, b, x):
    expected = [float(log_beta_tail(a, b, x)), float(log_beta_tail(b, a, 1 - mpmath.mpf(x)))]
    assert_allclose([cr.Beta(a, b).logcdf(x), cr.Beta(a, b).logsf(x)], expected, rtol=1e-11, atol=1e-40)


@quick
@given(magnitudes(-0.5, 3), magnitudes(-2, 60))
def test_student_tails(df, x):
    expected = float(log_beta_tail(df / 2, 0.5, df / (df + mpmath.mpf(x) ** 2)) - mpmath.log(2))
    assert cr.StudentT(df, 0, scale=1).logsf(x) == pytest.approx(expected, rel=1e-11)


@quick
@given(magnitudes(-2, 3), magnitudes(-2, 18), st.integers(0, 2000))
def test_negative_binomial_mass(mean, dispersion, x):
    r = mpmath.mpf(dispersion)
    mass = mpmath.rf(r, x) / mpmath.factorial(x) * (r / (r + mean)) ** r * (mean / (r + mean)) ** x
    found = cr.NegativeBinomial(mean, dispersion=dispersion).logpdf(x)
    assert found == pytest.approx(float(mpmath.log(mass)), rel=1e-11, abs=1e-11)


@quick
@given(st.floats(-300, 300), magnitudes(-3, 2), st.floats(0.001, 0.999))
def test_truncated_normal_anywhere(lower, width, level):
    distribution = cr.Normal(0, sd=1).truncated(lower, lower + width)
    near, far = sorted([abs(lower), abs(lower + width)])
    mass = mpmath.ncdf(near if lower < 0 < lower + width else -near) - mpmath.ncdf(-far)
    x = distribution.quantile(level)
    assert distribution.logpdf(x) == pytest.approx(float(mpmath.log(mpmath.npdf(x) / mass)), abs=1e-9)
    assert distribution.cdf(x) == pytest.approx(level, abs=1e-7)


@pytest.mark.parametrize(
    ("distribution", "standardise", "limit"),
    [
        (cr.Normal(0, sd=1).truncated(lower=1000), lambda x: 1000 * (x - 1000), stats.expon),
        (cr.Normal(0, sd=1).truncated(upper=-1000), lambda x: -1000 * (x + 1000), stats.expon),
        (cr.Gamma(2, rate=1).truncated(lower=5000), lambda x: x - 5000, stats.expon),
        (cr.Gamma(300, rate=1).truncated(upper=0.01), lambda x: (x / 0.01) ** 300, stats.uniform),
        (cr.Beta(400, 2).truncated(upper=0.01), lambda x: (x / 0.01) ** 400, stats.uniform),
        (cr.Cauchy(0, scale=1).truncated(lower=1e18), lambda x: 1e18 / x, stats.uniform),
    ],
    ids=lambda value: repr(value) if isinstance(value, cr.Distribution) else "",
)
def test_draws_far_in_a_tail_follow_its_limiting_form(distribution, standardise, limit):
    assert stats.kstest(standardise(distribution.sample(2000, seed=1)), limit.cdf).pvalue > 1e-6


def test_counts_far_in_a_tail():
    distribution = cr.Poisson(100).truncated(lower=900)
    expected = 900 * mpmath.log(100) - 100 - mpmath.loggamma(901) - log_gamma_tail(900, 0, 100)
    assert distribution.logpdf(900) == pytest.approx(float(expected), abs=1e-11)
    at_bound = int((distribution.sample(5000, seed=1) == 900).sum())
    assert stats.binomtest(at_bound, 5000, math.exp(expected)).pvalue > 1e-6


@pytest.mark.parametrize(("lower", "upper"), [(900.0, 905.0), (1e-9, 2e-9)])
def test_the_normaliser_has_a_gradient_far_in_a_tail(lower, upper):
    k, rate, x = variable("k"), variable("rate"), 0.5 * (lower + upper)

    def exact(k, rate):
        mass = mpmath.gammainc(k, rate * lower, rate * upper)
        return k * mpmath.log(rate) + (k - 1) * mpmath.log(x) - rate * x - mpmath.log(mass)

    slopes = gradient(cr.Gamma(k, rate=rate).truncated(lower, upper).logpdf(x), [k, rate])
    expected = [float(mpmath.diff(exact, (40, 1.5), order)) for order in ((1, 0), (0, 1))]
    assert_allclose([evaluate_once(slope, {k: 40.0, rate: 1.5}) for slope in slopes], expected, atol=1e-8)


def test_vague_priors_give_draws_with_a_finite_density():
    vague = [
        cr.Gamma(1e-3, rate=1e-3),
        cr.InverseGamma(1e-3, scale=1e-3),
        cr.Beta(0.01, 0.01),
        cr.Dirichlet([1e-3] * 3),
    ]
    for distribution in vague:
        assert np.isfinite(distribution.logpdf(distribution.sample(1000, seed=1))).all()
