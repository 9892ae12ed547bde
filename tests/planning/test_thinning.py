"""Counts with no upper limit that are seen through binomials, against sums taken far into the tail."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_matches_grid, assert_moments, grid_weights
from scipy import special, stats

import credent as cr

TOTALS = np.arange(1500)


def log_prior(mean, dispersion):
    if dispersion is None:
        return stats.poisson.logpmf(TOTALS, mean)
    return stats.nbinom.logpmf(TOTALS, dispersion, dispersion / (dispersion + mean))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([None, 1.5, 40.0]), st.integers(1, 4), st.booleans())
def test_the_finite_sum_is_exact(seed, dispersion, visits, has_gaps):
    rng = np.random.default_rng(seed)
    means, p = rng.uniform(0.2, 25, 3), rng.uniform(0.05, 0.95, (3, visits))
    y = rng.binomial(rng.poisson(means)[:, None], p).astype(float)
    if has_gaps:
        y[0, 0] = np.nan

    @cr.model
    def model(m):
        m.N = cr.Poisson(means) if dispersion is None else cr.NegativeBinomial(means, dispersion=dispersion)
        m.y = cr.Binomial(m.N[:, None], p)

    post = model().given(y=y).fit(draws=5, seed=1)
    seen = np.where(np.isnan(y)[..., None], 0, stats.binom.logpmf(y[..., None], TOTALS, p[..., None]))
    logs = log_prior(means[:, None], dispersion) + seen.sum(axis=1)
    weights = special.softmax(logs, axis=1)
    assert post.method == "exact"
    assert post.log_evidence().value == pytest.approx(special.logsumexp(logs, axis=1).sum(), abs=1e-9)
    np.testing.assert_allclose(post.mean("N"), weights @ TOTALS, rtol=1e-9)
    np.testing.assert_allclose(post.sd("N") ** 2 + post.mean("N") ** 2, weights @ TOTALS**2, rtol=1e-9)
    np.testing.assert_array_equal(post.interval("N")[1], (weights.cumsum(axis=1) < 0.975).sum(axis=1))


def test_one_total_with_two_observers_of_whom_one_misses_nothing():
    @cr.model
    def model(m, sure):
        m.N = cr.Poisson(20)
        m.first = cr.Binomial(m.N, logit=0.3, shape=2)
        m.second = cr.Binomial(m.N, sure)

    assert model(sure=1.0).given(first=[9, 12], second=15).fit(seed=1).mean("N") == pytest.approx(15)
    post = model(sure=0.4).given(first=[9, 12], second=5).fit(seed=1)
    seen = stats.binom.logpmf([[9], [12], [5]], TOTALS, [[special.expit(0.3)]] * 2 + [[0.4]]).sum(axis=0)
    assert_matches_grid(post["N"], TOTALS, grid_weights(log_prior(20, None) + seen))


def test_a_zero_inflated_n_mixture_matches_quadrature():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(12), 3)[:-1]
    y = rng.binomial((rng.poisson(4, 12) * (rng.random(12) < 0.7))[site], 0.4)

    @cr.model
    def model(m, site):
        m.rate, m.p = cr.Gamma(4, rate=1), cr.Beta(2, 2)
        m.z = cr.Bernoulli(0.7, over=site)
        m.N = cr.Poisson(m.z * m.rate)
        m.y = cr.Binomial(m.N[site], m.p)

    post = model(site=site).given(y=y).fit(seed=1)
    assert post.method == "nuts" and post.diagnostics.ok
    rate, p, totals = np.linspace(0.1, 20, 100)[:, None], np.linspace(0.01, 0.99, 50), TOTALS[:60]
    prior = 0.7 * stats.poisson.pmf(totals, rate) + 0.3 * (totals == 0)
    seen = [stats.binom.pmf(y[site == at, None, None], totals[:, None], p).prod(axis=0) for at in range(12)]
    logs = (
        sum(np.log(prior @ each) for each in seen) + stats.gamma.logpdf(rate, 4) + stats.beta.logpdf(p, 2, 2)
    )
    weights = grid_weights(logs)
    assert_matches_grid(post["rate"], rate, weights)
    assert_matches_grid(post["p"], p, weights)
    first, second = ((weights * ((prior * totals**k) @ seen[0]) / (prior @ seen[0])).sum() for k in (1, 2))
    assert_moments(post["N"][..., 0], first, second - first**2)


def test_a_total_that_is_used_in_another_way_is_left_to_the_sampler():
    @cr.model
    def model(m):
        m.N = cr.Poisson(20)
        m.y = cr.Binomial(2 * m.N, 0.5)

    assert "finite sum" not in model().given(y=9).explain()
