"""Censoring, zero inflation and hurdles, standing alone."""

import numpy as np
import pytest
from distribution_table import WITH_POINT_MASSES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credent as cr
from credent.graph import variable
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate_once


def value_and_slopes(total, values):
    return [evaluate_once(node, values) for node in (total, *gradient(total, list(values)))]


def test_censored_rows_count_in_the_likelihood():
    rate = variable("rate")
    total = cr.Exponential(rate=rate).censored(upper=[np.inf, 3]).logpdf([1, 3]).sum()
    assert_allclose(value_and_slopes(total, {rate: np.array(0.5)}), [-2.693147180559945, -2], rtol=1e-14)


def test_censoring_far_in_a_tail():
    assert cr.Normal(0, sd=1).censored(upper=45).logpdf(45) == pytest.approx(-1017.22609424195, rel=1e-13)


def test_a_hurdle_takes_no_gradient_from_the_branch_not_taken():
    k, rate, positive = map(variable, ("k", "rate", "positive"))
    total = cr.Hurdle(1 - positive, cr.Gamma(k, rate=rate)).logpdf([0.0, 2.0]).sum()
    found = value_and_slopes(total, {k: np.array(3.0), rate: np.array(1.0), positive: np.array(0.6)})
    assert_allclose(found, [-2.7339691750802, -0.229637154538522, 1, -0.833333333333333], rtol=1e-12)


@pytest.mark.parametrize("row", WITH_POINT_MASSES, ids=lambda row: row.name)
def test_draws_agree_with_tails_quantiles_and_moments(row):
    distribution = row.distribution()
    draws = distribution.sample(40_000, seed=1)
    levels = np.array([0.05, 0.3, 0.6, 0.95])
    points = np.append(row.points, distribution.quantile(levels))
    samples = np.column_stack([draws[:, None] <= points, draws, (draws - distribution.mean()) ** 2])
    expected = [*distribution.cdf(points), distribution.mean(), distribution.var()]
    assert np.all(abs(samples.mean(axis=0) - expected) <= 5 * stats.sem(samples))
    quantiles = distribution.quantile(levels)
    assert np.all(distribution.cdf(quantiles + 1e-9) >= levels)
    assert np.all(distribution.cdf(quantiles - 1e-9) < levels)


def test_bounds_by_row():
    rows = cr.Normal(0, sd=1).censored(lower=[-np.inf, 0, -np.inf], upper=[np.inf, np.inf, 0])
    half = stats.norm.pdf(0)
    assert_allclose(rows.mean(), [0, half, -half], atol=1e-12)
    assert_allclose(rows.var(), [1, 0.5 - half**2, 0.5 - half**2], rtol=1e-10)
    assert_allclose(np.exp(rows.logpdf(0.0)), [half, 0.5, 0.5])
    assert_array_equal((rows.sample(100, seed=1) == 0).any(axis=0), [False, True, True])


def test_a_bound_past_the_far_end_takes_everything():
    assert cr.Uniform(0, 1).censored(lower=2).logpdf(2.0) == 0


def test_certain_and_impossible_zeros():
    assert_array_equal(cr.ZeroInflated(1, cr.Poisson(2)).logpdf([0, 1]), [0, -np.inf])
    assert_allclose(cr.ZeroInflated(0, cr.Poisson(2)).logpdf([0, 1]), stats.poisson(2).logpmf([0, 1]))
    assert_allclose(np.exp(cr.Hurdle(0.2, cr.DiscreteUniform(2, 3)).logpdf([0, 1, 2])), [0.2, 0, 0.4])
    assert cr.Hurdle(0.5, cr.Poisson(1e-20)).logpdf(1) == pytest.approx(np.log(0.5))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cr.Normal(0, sd=1).censored(), "needs a bound"),
        (lambda: cr.Normal(0, sd=1).censored(2, 1), "below its upper bound"),
        (lambda: cr.Normal(0, sd=1).censored(upper=np.nan), "bound"),
        (lambda: cr.Poisson(2).censored(upper=2.5), "whole number"),
        (lambda: cr.Flat().censored(0), "improper"),
        (lambda: cr.Normal(0, sd=1).censored(0).truncated(upper=1), "masses and a density"),
        (lambda: cr.ZeroInflated(0.2, cr.Gamma(2, rate=1)), "Hurdle"),
        (lambda: cr.ZeroInflated(0.2, 3), "takes a distribution"),
        (lambda: cr.Hurdle(0.2, cr.Normal(0, sd=1)), "least value"),
        (lambda: cr.Hurdle(0.2, cr.Poisson(0)), "can be positive"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(cr.ModelError, match=message):
        build()
