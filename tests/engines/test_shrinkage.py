"""Regressions under shrinkage priors, against quadrature and enumeration."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_matches_grid, assert_mean, grid_weights
from scipy import stats
from scipy.special import expit

import credent as cr
from credent.engines import factor

LOGS = np.linspace(-12, 12, 241)


def predictors(rows, columns, correlation, rng):
    """They are not centred, so the intercept competes with them too."""
    common = np.sqrt(correlation) * rng.normal(size=(rows, 1))
    return 0.5 + common + np.sqrt(1 - correlation) * rng.normal(size=(rows, columns))


def log_weights_of(law):
    """For a positive variable at exp(LOGS)."""
    return law.logpdf(np.exp(LOGS)) + LOGS


# Each prior is a model's lines, and then a mixture of normals: each sd, and its weight.


def horseshoe(m):
    m.lam = cr.HalfCauchy(scale=1, shape=2)
    m.beta = cr.Normal(0, sd=0.2 * m.lam)
    return 0.2 * np.exp(LOGS), grid_weights(log_weights_of(stats.halfcauchy))


def regularised_horseshoe_as_a_product(m):
    m.z = cr.Normal(0, sd=1, shape=2)
    m.lam = cr.HalfCauchy(scale=1, shape=2)
    m.beta = m.z * np.sqrt(m.lam**2 / (1 + 0.04 * m.lam**2)) * 0.2
    return 0.2 / np.sqrt(np.exp(-2 * LOGS) + 0.04), grid_weights(log_weights_of(stats.halfcauchy))


def horseshoe_from_two_inverse_gammas(m):
    m.nu = cr.InverseGamma(0.5, scale=1, shape=2)
    m.square = cr.InverseGamma(0.5, scale=1 / m.nu)
    m.beta = cr.Normal(0, var=0.04 * m.square)
    return 0.2 * np.exp(LOGS), grid_weights(log_weights_of(stats.halfcauchy))


def relevance(m):
    m.alpha = cr.Gamma(0.5, rate=0.02, shape=2)
    m.beta = cr.Normal(0, precision=m.alpha)
    return np.exp(-0.5 * LOGS), grid_weights(log_weights_of(stats.gamma(0.5, scale=50)))


def spike_and_slab(m):
    m.b = cr.Normal(0, sd=1.5, shape=2)
    m.included = cr.Bernoulli(0.2, shape=2)
    m.beta = m.included * m.b
    return np.array([1e-9, 1.5]), np.array([0.8, 0.2])


def three_normals(m):
    m.kind = cr.Categorical([0.6, 0.3, 0.1], shape=2)
    m.beta = cr.Normal(0, sd=np.where(m.kind == 0, 0.01, m.kind * 1.0))
    return np.array([0.01, 1.0, 2.0]), np.array([0.6, 0.3, 0.1])


# A likelihood for the model, and the same from SciPy.
NORMAL = lambda eta: cr.Normal(eta, sd=1.5), lambda eta: stats.norm(eta, 1.5)
LOGISTIC = lambda eta: cr.Bernoulli(logit=eta), lambda eta: stats.bernoulli(expit(eta))
POISSON = lambda eta: cr.Poisson(log_rate=eta - 1), lambda eta: stats.poisson(np.exp(eta - 1))
STUDENT = lambda eta: cr.StudentT(3, eta, scale=1), lambda eta: stats.t(3, eta)


@pytest.mark.parametrize(
    ("prior", "family"),
    [
        (horseshoe, NORMAL),
        (horseshoe, STUDENT),
        (regularised_horseshoe_as_a_product, LOGISTIC),
        (horseshoe_from_two_inverse_gammas, POISSON),
        (relevance, NORMAL),
        (spike_and_slab, LOGISTIC),
        (three_normals, POISSON),
    ],
)
def test_two_rival_predictors_match_quadrature(prior, family):
    rng, mixture = np.random.default_rng(0), []
    x = predictors(12, 2, 0.9, rng)
    y = family[1](1.2 * x[:, 0]).rvs(random_state=rng)

    @cr.model
    def regression(m, x):
        mixture[:] = prior(m)
        m.a = cr.Normal(0, sd=0.5)
        m.y = family[0](m.a + x @ m.beta)

    post = regression(x=x).given(y=y).fit(draws=5000, seed=1)
    assert post.method == "nuts+gibbs" and post.diagnostics.ok

    # The cells are narrow near zero, and each has its exact share of the prior.
    steps = np.linspace(-5.5, 5.5, 131)
    points, edges = 0.1 * np.sinh(steps), 0.1 * np.sinh(np.r_[steps - 5.5 / 130, 5.5 + 5.5 / 130])
    prior_mass = np.diff(stats.norm.cdf(edges[:, None] / mixture[0]) @ mixture[1])
    levels = np.linspace(-2.5, 2.5, 15)
    first, second, a = np.meshgrid(points, points, levels, indexing="ij", sparse=True)
    log_density = stats.norm.logpdf(a, scale=0.5)
    for row, value in zip(x, y, strict=True):
        law = family[1](a + row[0] * first + row[1] * second)
        log_density = log_density + (law.logpmf if hasattr(law, "pmf") else law.logpdf)(value)
    weights = grid_weights(log_density) * np.outer(prior_mass, prior_mass)[..., None]
    beta = post["beta"]
    for draws, grid in ((beta[..., 0], first), (beta[..., 1], second), (post["a"], a)):
        # The tails are heavy, so the moments of a bounded function are the ones whose errors can be trusted.
        assert_matches_grid(np.tanh(draws), np.tanh(grid), weights / weights.sum())


def test_jumps_are_exact_where_the_likelihood_is_far_from_normal():
    """Counts of zero bound a coefficient on one side only, and nothing but jumps moves the indicators."""
    x, y = np.array([[3.0, 2.0], [1.0, 3.0], [0.0, -0.3]]), np.array([0, 0, 2])

    @cr.model
    def counts(m):
        spike_and_slab(m)
        m.y = cr.Poisson(log_rate=x @ m.beta)

    post = counts().given(y=y).fit(draws=20_000, seed=1)
    points = np.linspace(-10, 10, 401)
    slab = grid_weights(stats.norm.logpdf(points, scale=1.5))
    rates = np.exp(x[:, 0] * points[:, None, None] + x[:, 1] * points[:, None])
    likelihood = stats.poisson.pmf(y, rates).prod(axis=2)
    parts = np.array([0.8 * (points == 0), 0.2 * slab])
    joint = parts @ likelihood @ parts.T
    assert_mean(post["included"], np.array([joint[1].sum(), joint[:, 1].sum()]) / joint.sum())


@cr.model
def selection(m, x):
    m.share = cr.Beta(2, 3)
    m.included = cr.Bernoulli(m.share, shape=x.shape[1])
    m.b = cr.Normal(0.3, sd=1, shape=x.shape[1])
    m.beta = m.b * m.included
    m.sigma = cr.LogNormal(0, sd=0.5)
    m.y = cr.Normal(x @ m.beta, sd=m.sigma)


@pytest.mark.parametrize("rows", [6, 30])
def test_selection_among_eight_matches_enumeration(rows):
    rng = np.random.default_rng(1)
    x = predictors(rows, 8, 0.8, rng)
    y = x[:, :3] @ [1.5, -1.0, 1.0] + rng.normal(size=rows)
    post = selection(x=x).given(y=y).fit(draws=5000, seed=1)
    assert post.diagnostics.ok

    chosen, sigma = np.array(list(product([0, 1], repeat=8))), np.exp(np.linspace(-2.5, 2.5, 101))
    used = x * chosen[:, None, :]
    values, vectors = np.linalg.eigh(used @ used.mT)
    gaps, turned = np.einsum("mij,mi->mj", vectors, y - 0.3 * used.sum(axis=2)), vectors.mT @ used
    variances = values[:, None, :] + sigma[:, None] ** 2
    log_prior = stats.betabinom.logpmf(chosen.sum(axis=1), 8, 2, 3)
    log_prior -= stats.binom.logpmf(chosen.sum(axis=1), 8, 0.5)
    log_likelihood = stats.norm.logpdf(gaps[:, None, :], scale=np.sqrt(variances)).sum(axis=2)
    weights = grid_weights(log_prior[:, None] + stats.norm.logpdf(np.log(sigma), scale=0.5) + log_likelihood)
    means = 0.3 * chosen[:, None, :] + gaps[:, None, :] / variances @ turned
    spreads = chosen[:, None, :] - 1 / variances @ turned**2
    assert_mean(post["included"], weights.sum(axis=1) @ chosen)
    assert_matches_grid(post["sigma"], sigma, weights)
    for j in range(8):
        assert_matches_grid(post["beta"][..., j], means[..., j], weights, spreads[..., j])


@cr.model
def two_arrays(m, x, w):
    m.tau = cr.HalfNormal(sd=0.5)
    m.lam = cr.HalfCauchy(scale=1, shape=x.shape[1])
    m.beta = cr.Normal(0, sd=m.tau * m.lam)
    m.included = cr.Bernoulli(0.3, shape=w.shape[1])
    m.variance = cr.Exponential(rate=1, shape=w.shape[1])
    m.gamma = cr.Normal(0, var=m.variance)
    m.shift = cr.Poisson(1)
    m.y = cr.Normal(m.shift + x @ m.beta + w @ np.where(m.included, m.gamma, 0), sd=1)


def test_two_arrays_and_a_count_match_weighted_draws_from_the_prior():
    rng = np.random.default_rng(2)
    x, w = np.split(predictors(4, 5, 0.7, rng), [3], axis=1)
    y, count = np.array([2.0, -1.0, 3.0, 1.5]), 1_000_000
    problem = two_arrays(x=x, w=w).given(y=y)
    assert "lam, beta, included, variance and gamma: jumps" in problem.explain()
    post = problem.fit(draws=2500, seed=1)

    tau, shift = np.abs(0.5 * rng.normal(size=(count, 1))), rng.poisson(1, (count, 1))
    beta = tau * rng.standard_cauchy((count, 3)) * rng.normal(size=(count, 3))
    included = rng.random((count, 2)) < 0.3
    gamma = np.sqrt(rng.exponential(size=(count, 2))) * rng.normal(size=(count, 2))
    weights = grid_weights(-0.5 * ((shift + beta @ x.T + included * gamma @ w.T - y) ** 2).sum(axis=1))
    # So many effective draws make the error of this reference small beside the sampler's.
    assert 1 / (weights @ weights) > 50_000
    reference = {"tau": tau, "shift": shift, "beta": beta, "included": included, "gamma": gamma}
    for name, draws in reference.items():
        for power in (1, 2):
            assert_mean(np.tanh(1.0 * post[name]) ** power, weights @ np.tanh(1.0 * draws) ** power)


@cr.model
def sparse(m, x):
    m.tau = cr.HalfCauchy(scale=1)
    m.lam = cr.HalfCauchy(scale=1, shape=x.shape[1])
    m.beta = cr.Normal(0, sd=m.tau * m.lam)
    m.sigma = cr.HalfNormal(sd=2)
    m.y = cr.Normal(x @ m.beta, sd=m.sigma)


def test_a_signal_passes_between_identical_columns():
    """By symmetry each carries it half the time. NUTS alone stays with one of them."""
    rng = np.random.default_rng(3)
    x = rng.normal(size=(200, 30))
    x[:, 1] = x[:, 0]
    post = sparse(x=x).given(y=3 * x[:, 0] + rng.normal(size=200)).fit(seed=1)
    assert post.diagnostics.ok
    assert assert_mean(post["beta"][..., 0] > post["beta"][..., 1], 0.5) < 0.03


def test_data_with_little_noise_pass():
    rng = np.random.default_rng(5)
    x = predictors(40, 10, 0.3, rng)
    post = sparse(x=x).given(y=x[:, :3] @ [3, -2, 5] + 0.003 * rng.normal(size=40)).fit(seed=1, repair=False)
    assert post.diagnostics.ok
    assert np.allclose(post.mean("beta"), np.r_[3, -2, 5, np.zeros(7)], atol=0.003)


def test_a_chosen_method_makes_no_jumps():
    x = predictors(20, 3, 0.2, np.random.default_rng(4))
    problem = sparse(x=x).given(y=x[:, 0] + np.sin(np.arange(20)))
    assert "jumps" in problem.explain()
    assert "jumps" not in problem.explain(method="nuts") + problem.explain(rewrite=False)


def test_sparse_means_as_a_product_are_recentred():
    @cr.model
    def means(m):
        m.z = cr.Normal(0, sd=1, shape=4)
        m.lam = cr.HalfCauchy(scale=1, shape=4)
        m.theta = m.z * m.lam * 0.3
        m.y = cr.StudentT(30, m.theta, scale=1)

    y = np.array([0.0, 2.0, -4.0, 50.0])
    post = means().given(y=y).fit(draws=2000, seed=1)
    assert post.method == "nuts" and post.diagnostics.ok
    edges = np.linspace(-20.005, 70.005, 9002)
    points, scales = edges[1:] - 0.005, 0.3 * np.exp(LOGS)
    mass = np.diff(stats.norm.cdf(edges[:, None] / scales) @ grid_weights(log_weights_of(stats.halfcauchy)))
    for j, value in enumerate(y):
        weights = grid_weights(np.log(mass) + stats.t.logpdf(value, 30, points))
        assert_matches_grid(post["theta"][..., j], points, weights)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5), max_size=20), st.integers(0, 1000))
def test_the_factor_follows_rows_that_come_and_go(toggles, seed):
    root = np.random.default_rng(seed).normal(size=(6, 4))
    matrix, own, count = root @ root.T, factor.new_factor(6), 0
    for j in toggles:
        fewer = factor.leave(own, count, j)
        count = (
            fewer
            if fewer < count
            else factor.join(own, count, j, factor.eliminate(own, count, matrix[j], j) + 1)
        )
        members, lower = own.members[:count], np.tril(own.lower[:count, :count])
        assert np.allclose(lower @ lower.T, matrix[np.ix_(members, members)] + np.eye(count))
