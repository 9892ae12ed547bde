"""Truncation, ordering, mixtures and batches of vectors, where the table's single rows do not reach."""

import math
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from credent import distributions as cr
from credent.errors import ModelError
from credent.graph import data, variable
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate_once
from credent.graph.node import ancestors

SIGNIFICANCE = 1e-6


def test_each_element_is_truncated_by_its_own_bounds():
    lower, upper = np.array([-np.inf, 0.0, 8.0, -np.inf]), np.array([-6.0, 1.0, np.inf, np.inf])
    distribution, reference = cr.Normal(0, sd=1).truncated(lower, upper), stats.truncnorm(lower, upper)
    draws = distribution.sample(3000, seed=1)
    assert (stats.kstest(reference.cdf(draws), "uniform").pvalue > SIGNIFICANCE).all()
    assert_allclose(distribution.logpdf(draws[:5]), reference.logpdf(draws[:5]))
    assert_allclose(distribution.mean(), reference.mean(), atol=1e-12)
    assert np.isfinite(distribution.logpdf(distribution.typical().value)).all()
    support = distribution.support
    assert_allclose(support.constrain(support.unconstrain(data(draws[:5])))[0].value, draws[:5])
    mean = variable("mean")
    (slope,) = gradient(cr.Normal(mean, sd=1).truncated(lower, upper).logpdf(draws[0]), [mean])
    assert evaluate_once(slope, {mean: 0.0}) == pytest.approx(np.sum(draws[0] - reference.mean()))


def test_repeated_truncation_intersects_and_keeps_the_placement():
    twice = cr.Normal(0, sd=1, shape=3).truncated(-1, 5).truncated(-2, 2)
    assert repr(twice) == "Normal(mean=0, sd=1, shape=3).truncated(lower=-1, upper=2)"
    assert twice.placement == {"shape": 3}


def test_flat_becomes_uniform_with_both_bounds():
    assert repr(cr.HalfFlat(shape=2).truncated(upper=4)) == "Uniform(lower=0, upper=4, shape=2)"
    assert cr.Flat().truncated(lower=1).truncated(upper=5).logpdf(2) == pytest.approx(-math.log(4))


def test_one_remaining_tail_keeps_a_moment_infinite():
    assert cr.Cauchy(0, scale=1).truncated(upper=0).mean() == -np.inf
    half = cr.StudentT(2, 0, scale=1).truncated(lower=0)
    assert (half.mean(), half.var()) == (pytest.approx(math.sqrt(2)), np.inf)


def test_enumeration_is_the_union_over_elements():
    assert_array_equal(cr.DiscreteUniform([5, 0, 1], [6, 2, 1]).support.enumerate(), [0, 1, 2, 5, 6])
    assert_array_equal(
        cr.Finite({0.5: 0.2, 3: 0.3, 4: 0.5}).truncated(upper=3.5).support.enumerate(), [0.5, 3]
    )
    assert cr.Binomial(variable("n", kind="int"), 0.5).support.enumerate() is None


def test_a_finite_quantile_may_depend_on_a_variable():
    p = variable("p")
    assert_array_equal(
        evaluate_once(cr.Binomial(9, p).quantile([0.1, 0.9]), {p: 0.3}), stats.binom(9, 0.3).ppf([0.1, 0.9])
    )


def test_each_row_has_its_own_categories():
    p = np.array([[0.1, 0.9, 0.0], [0.0, 0.25, 0.75]])
    assert_allclose(np.exp(cr.Categorical(p).logpdf([[1, 2], [0, 0]])), [[0.9, 0.75], [0.1, 0]])
    draws = cr.Categorical(p).sample(4000, seed=1)
    assert (p[[0, 1], draws] > 0).all()
    assert stats.binomtest(int((draws[:, 1] == 2).sum()), 4000, 0.75).pvalue > SIGNIFICANCE


def test_multinomial_margins_are_binomial():
    draws = cr.Multinomial([4, 9], [0.3, 0.7]).sample(4000, seed=1)
    assert_array_equal(draws.sum(axis=-1), np.tile([4, 9], (4000, 1)))
    assert (
        stats.chisquare(np.bincount(draws[:, 0, 0]), 4000 * stats.binom(4, 0.3).pmf(range(5))).pvalue
        > SIGNIFICANCE
    )


def test_rows_share_one_factor_and_one_solve():
    cov = variable("cov", (3, 3))
    density = cr.MultivariateNormal(0, cov=cov).log_kernel(data(np.ones((50, 2, 3))))
    work = Counter(
        (node.op, node.shape) for node in ancestors([density]) if node.op in ("cholesky", "solve_lower")
    )
    assert work == {("cholesky", (3, 3)): 1, ("solve_lower", (3, 100)): 1}


@pytest.mark.parametrize(("spelling", "convert"), [("cov", np.array), ("precision", np.linalg.inv)])
def test_each_row_has_its_own_covariance(spelling, convert):
    covs = np.array([[[2.0, 0.9], [0.9, 1.0]], [[0.5, -0.4], [-0.4, 3.0]]])
    distribution = cr.MultivariateNormal([1, 2], **{spelling: convert(covs)})
    draws = distribution.sample(3000, seed=1)
    for row, cov in enumerate(covs):
        reference = stats.multivariate_normal([1, 2], cov)
        assert_allclose(distribution.logpdf(draws[:4])[:, row], reference.logpdf(draws[:4, row]))
        distances = 2 * (reference.logpdf([1, 2]) - reference.logpdf(draws[:, row]))
        assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("lead", [-7.0, 1.0, 6.0, 20.0])
def test_an_ordered_pair_of_normals_has_a_truncated_normal_gap(lead):
    pair, x = cr.Normal([lead, 0], sd=[0.6, 0.8]).ordered(), np.array([0.2, 0.5])
    independent = stats.norm([lead, 0], [0.6, 0.8]).logpdf(x).sum()
    assert pair.logpdf(x) == pytest.approx(independent - special.log_ndtr(-lead), abs=1e-8)
    gaps = np.diff(pair.sample(3000, seed=1))[:, 0]
    assert stats.kstest(gaps, stats.truncnorm(lead, np.inf, -lead).cdf).pvalue > SIGNIFICANCE


def test_many_ordered_exponentials_have_exponential_gaps():
    rates = np.array([np.arange(1.0, 9.0), np.linspace(3.0, 0.5, 8)])
    remaining = np.cumsum(rates[:, ::-1], axis=1)[:, ::-1]
    distribution, gaps = cr.Exponential(rate=rates).ordered(), stats.expon(0, 1 / remaining)
    draws = distribution.sample(2000, seed=1)
    steps = np.diff(draws, prepend=0)
    assert_allclose(distribution.logpdf(draws[:3]), gaps.logpdf(steps[:3]).sum(axis=-1), rtol=0, atol=1e-8)
    assert (stats.kstest(gaps.cdf(steps), "uniform").pvalue > SIGNIFICANCE).all()


def test_ordering_with_bounds_that_differ_along_the_axis():
    distribution = cr.Uniform([0, 1], [3, 2]).ordered()
    assert distribution.logpdf([0.5, 1.5]) == pytest.approx(-math.log(1.5))
    x, _ = distribution.support.constrain(data(np.random.default_rng(1).normal(0, 3, (200, 2))))
    assert distribution.support.contains(x).value.all()


def test_ordering_and_truncation_commute():
    base, x = cr.Normal([3, 1], sd=2), [0.5, 2.0]
    assert base.ordered().truncated(lower=0).logpdf(x) == base.truncated(lower=0).ordered().logpdf(x)


def test_a_constant_that_cannot_be_had_is_left_out_and_logpdf_refuses():
    base = cr.Normal(np.arange(600.0).reshape(300, 2), sd=1)
    distribution, x = base.ordered(), base.mean()
    assert not distribution.is_normalised
    assert_allclose(distribution.log_density(data(x)).value, base.logpdf(x).sum(axis=-1))
    with pytest.raises(ModelError, match="normalising constant"):
        distribution.logpdf(x)


def test_a_mixture_with_weights_and_means_in_every_row():
    weights, means = np.array([[0.2, 0.8], [1.0, 0.0]]), np.array([[-50.0, 50.0], [10.0, 20.0]])
    mixture = cr.Mixture(weights, cr.Normal(means, sd=1))
    assert_allclose(mixture.logpdf([50, 10]), np.log([0.8, 1.0]) + stats.norm.logpdf(0))
    assert_allclose(mixture.mean(), [30, 10])
    assert (stats.kstest(mixture.cdf(mixture.sample(3000, seed=1)), "uniform").pvalue > SIGNIFICANCE).all()
    assert_allclose(mixture.truncated(upper=200).mean(), [30, 10])
