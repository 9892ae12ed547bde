"""Gibbs sampling, alone and with NUTS, against closed forms, enumeration and quadrature."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_matches_grid, assert_mean, assert_moments, grid_weights
from scipy import special, stats

import credent as cr
from credent.compiler.native import kernel
from credent.engines import gibbs as sweeps
from credent.engines.random import log_gamma_variate, new_stream
from credent.errors import FitError
from credent.results.diagnostics import ConvergenceWarning

BOTH = pytest.mark.parametrize("method", ["gibbs", "auto"])


def fitted(problem, method="gibbs", draws=4000, **options):
    """Under "auto" rewrites are off, so that discrete variables are left for Gibbs steps."""
    post = problem.fit(method, draws, seed=1, **{"rewrite": method == "gibbs"} | options)
    assert post.diagnostics.ok, post.diagnostics
    return post


def steps(problem):
    return problem.explain("gibbs").split("Each sweep updates:")[1]


def assert_matches_states(draws, states, log_weights):
    """`states` has a row for each joint value. Elements that are all but certain cannot be measured."""
    weights = grid_weights(log_weights)
    mean = weights @ states
    variance = weights @ (states - mean) ** 2
    varies = variance > 2e-3
    assert np.allclose(draws.mean(axis=(0, 1))[~varies], mean[~varies], atol=0.01)
    if varies.any():
        assert_mean(draws[..., varies], mean[varies])
        assert_mean(draws[..., varies] ** 2, (variance + mean**2)[varies])


def all_states(values, count):
    return np.array(list(product(values, repeat=count)))


def regression_given_noise(design, y, prior_variance, noise_variances):
    """For each noise variance: the log evidence, and the coefficients' means and variances."""
    rows = []
    for variance in noise_variances:
        covariance = np.linalg.inv(design.T @ design / variance + np.eye(design.shape[1]) / prior_variance)
        mean = covariance @ design.T @ y / variance
        square = y @ (y - design @ mean) / variance
        evidence = 0.5 * (np.linalg.slogdet(covariance)[1] - len(y) * np.log(variance) - square)
        rows.append((evidence, mean, np.diag(covariance)))
    return map(np.array, zip(*rows, strict=True))


@kernel
def _fill_log_gammas(stream, shape, out):
    for at in range(len(out)):
        out[at] = log_gamma_variate(stream, shape)


@pytest.mark.parametrize("shape", [1e-8, 0.001, 0.3, 1.0, 4.5, 1e9])
def test_gamma_draws_are_right_for_any_shape(shape):
    logs = np.empty((4, 10_000))
    _fill_log_gammas(new_stream(np.random.SeedSequence(1)), shape, logs.ravel())
    assert_moments(logs, special.digamma(shape), special.polygamma(1, shape))
    assert stats.kstest(logs.ravel(), stats.loggamma(shape).cdf).pvalue > 1e-4


@cr.model
def line(m, x):
    m.a = cr.Normal(0, var=100)
    m.b = cr.Normal(0, var=100)
    m.precision = cr.Gamma(0.1, rate=0.1)
    m.y = cr.Normal(m.a * x + m.b, precision=m.precision)


X = np.linspace(0, 1, 21)
Y = 6 * X + 2 + np.random.default_rng(0).normal(0, 2, 21)


@pytest.mark.parametrize(("method", "rewrite"), [("gibbs", True), ("gibbs", False), ("nuts", False)])
def test_a_line_agrees_with_quadrature(method, rewrite):
    post, grid = fitted(line(x=X).given(y=Y), method, rewrite=rewrite), np.linspace(0.002, 2.5, 1500)
    evidence, means, variances = regression_given_noise(np.c_[X, np.ones(21)], Y, 100, 1 / grid)
    weights = grid_weights(evidence + stats.gamma(0.1, scale=10).logpdf(grid))
    assert post.method == method
    assert_matches_grid(post["precision"], grid, weights)
    for at, name in enumerate("ab"):
        assert_matches_grid(post[name], means[:, at], weights, variances[:, at])


def test_explain_names_each_step():
    assert steps(line(x=X).given(y=Y)).splitlines()[1:] == [
        "  a and b: an exact Gaussian draw of 2 numbers in one block.",
        "  precision: an exact draw from its Gamma conditional.",
    ]


@pytest.mark.parametrize("rewrite", [True, False])
def test_correlated_coefficients_are_drawn_as_one_block(rewrite):
    @cr.model
    def regression(m, x):
        m.a = cr.Normal(0, sd=3)
        m.b = cr.Normal(0, sd=3, shape=9)
        m.variance = cr.InverseGamma(2, scale=1)
        m.y = cr.Normal(m.a + x @ m.b, var=m.variance)

    rng = np.random.default_rng(1)
    x = 3 + rng.normal(size=(40, 1)) + 0.2 * rng.normal(size=(40, 9))
    y, grid = x[:, 0] + rng.normal(size=40), np.linspace(0.1, 6, 800)
    problem = regression(x=x).given(y=y)
    post = fitted(problem, rewrite=rewrite)
    evidence, means, variances = regression_given_noise(np.c_[np.ones(40), x], y, 9, grid)
    weights = grid_weights(evidence + stats.invgamma(2).logpdf(grid))
    assert "10 numbers in one block" in steps(problem)
    assert_matches_grid(post["variance"], grid, weights)
    for at, draws in enumerate([post["a"], *np.moveaxis(post["b"], 2, 0)]):
        assert_matches_grid(draws, means[:, at], weights, variances[:, at])


def test_a_hierarchical_normal():
    @cr.model
    def schools(m, error):
        m.mu = cr.Normal(0, sd=10)
        m.tau = cr.HalfNormal(sd=10)
        m.theta = cr.Normal(m.mu, sd=m.tau, shape=8)
        m.y = cr.Normal(m.theta, sd=error)

    y, error = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([5, 3, 6, 4, 3, 4, 3, 6.0])
    problem = schools(error=error).given(y=y)
    post, (mu, tau) = fitted(problem), np.meshgrid(np.linspace(-25, 35, 300), np.arange(0.05, 45, 0.1))
    likelihood = stats.norm.logpdf(y, mu[..., None], np.hypot(tau[..., None], error)).sum(axis=-1)
    weights, shrinkage = grid_weights(likelihood - (mu**2 + tau**2) / 200), tau**2 / (tau**2 + error[0] ** 2)
    assert "8 independent groups" in steps(problem)
    assert_matches_grid(post["mu"], mu, weights)
    assert_matches_grid(post["tau"], tau, weights)
    assert_matches_grid(
        post["theta"][..., 0], mu + shrinkage * (y[0] - mu), weights, shrinkage * error[0] ** 2
    )


def test_a_gamma_poisson_hierarchy():
    @cr.model
    def pumps(m, hours):
        m.k = cr.Exponential(rate=1)
        m.b = cr.Gamma(0.1, rate=1)
        m.rate = cr.Gamma(m.k, rate=m.b, shape=len(hours))
        m.y = cr.Poisson(m.rate * hours)

    hours, y = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 2.1]), np.array([5, 1, 5, 14, 3, 19, 0, 4])
    post = fitted(pumps(hours=hours).given(y=y))
    k, b = np.exp(np.meshgrid(np.linspace(-5, 2.5, 200), np.linspace(-12, 3.5, 300)))
    likelihood = stats.nbinom.logpmf(y, k[..., None], b[..., None] / (b[..., None] + hours)).sum(axis=-1)
    weights = grid_weights(likelihood - k + np.log(k) + 0.1 * np.log(b) - b)
    assert_matches_grid(post["k"], k, weights)
    assert_matches_grid(post["b"], b, weights)
    assert_matches_grid(post["rate"][..., 6], k / (b + hours[6]), weights, k / (b + hours[6]) ** 2)


@pytest.mark.parametrize("method", ["gibbs", "auto"])
def test_a_mixture_with_labels(method):
    @cr.model
    def mixture(m):
        m.w = cr.Dirichlet([2.0, 1.0])
        m.mu = cr.Normal([-1.0, 1.0], sd=1)
        m.variance = cr.InverseGamma(6, scale=5)
        m.z = cr.Categorical(m.w, shape=7)
        m.y = cr.Normal(m.mu[m.z], var=m.variance)

    y, z = np.array([-2.1, -1.2, -0.7, 0.1, 0.9, 1.6, 2.4]), all_states([0, 1], 7)
    problem, v = mixture().given(y=y), np.linspace(0.05, 14, 700)[:, None]
    post = fitted(problem, method)
    counts = np.stack([1 - z, z]).sum(axis=2)
    log_weights = special.betaln(2 + counts[0], 1 + counts[1]) + stats.invgamma(6, scale=5).logpdf(v)
    for label, centre in enumerate([-1, 1]):
        gaps, precision = (y - centre) * (z == label), 1 + counts[label] / v
        shift = gaps.sum(axis=1) / v / precision
        squares = (gaps**2).sum(axis=1) / v - shift**2 * precision
        log_weights = log_weights - 0.5 * (counts[label] * np.log(v) + np.log(precision) + squares)
    weights, share = grid_weights(log_weights), (2 + counts[0]) / 10
    assert post.method == {"gibbs": "gibbs", "auto": "nuts+gibbs"}[method]
    assert "labels that pick it" in steps(problem) and "slice" not in steps(problem)
    assert_matches_states(post["z"], z, special.logsumexp(log_weights, axis=0))
    assert_matches_grid(post["mu"][..., 1], 1 + shift, weights, 1 / precision)
    assert_matches_grid(post["variance"], v, weights)
    assert_matches_grid(post["w"][..., 0], share, weights, share * (1 - share) / 11)


def test_conjugate_draws_with_tiny_shapes():
    @cr.model
    def sparse(m):
        m.p = cr.Beta(0.05, 0.5, shape=2)
        m.w = cr.Dirichlet(np.full((2, 3), 0.1))
        m.hits = cr.Binomial(4, m.p)
        m.counts = cr.Multinomial(3, m.w)

    counts = np.array([[3, 0, 0], [1, 2, 0]])
    post = fitted(sparse().given(hits=[0, 3], counts=counts))
    assert_moments(post["p"], *stats.beta([0.05, 3.05], [4.5, 1.5]).stats())
    assert_mean(np.log(post["w"]), special.digamma(counts + 0.1) - special.digamma(3.3))


def test_a_model_with_nothing_conjugate():
    @cr.model
    def doses(m):
        m.spread = cr.LogNormal(0, sd=0.5)
        m.effect = cr.StudentT(5, 0, scale=m.spread, shape=4)
        m.y = cr.Binomial(10, logit=m.effect)

    y = np.array([1, 4, 7, 10])
    problem, spread, effect = doses().given(y=y), np.linspace(0.05, 9, 300), np.linspace(-40, 40, 4001)
    post = fitted(problem)
    prior = stats.t.pdf(effect, 5, scale=spread[:, None])
    likelihoods = stats.binom.pmf(y, 10, special.expit(effect)[:, None])
    weights = grid_weights(np.log(prior @ likelihoods).sum(axis=1) + stats.lognorm(0.5).logpdf(spread))
    joint = prior * likelihoods[:, 0] * (weights / (prior @ likelihoods[:, 0]))[:, None]
    assert "effect: slice sampling, all elements at once" in steps(problem)
    assert_matches_grid(post["spread"], spread, weights)
    assert_matches_grid(post["effect"][..., 0], effect, joint)


def test_vectors_with_their_own_supports():
    @cr.model
    def vectors(m):
        m.w = cr.Dirichlet(np.ones((2, 3)))
        m.tilt = cr.Factor(np.log(m.w) * np.array([[0, 1, 4.0], [2, 0, 0]]))
        m.cuts = cr.Exponential(rate=1, shape=3).ordered()
        m.pull = cr.Factor(-m.cuts)

    post, alpha = fitted(vectors()), np.array([[1, 2, 5.0], [3, 1, 1]])
    gaps = 0.5 / np.array([3, 2, 1])
    assert_moments(post["w"], *stats.beta(alpha, alpha.sum(axis=1, keepdims=True) - alpha).stats())
    assert_moments(post["cuts"], np.cumsum(gaps), np.cumsum(gaps**2))


def test_bounds_that_depend_on_other_variables():
    @cr.model
    def nested(m):
        m.top = cr.Gamma(3, rate=1)
        m.x = cr.Uniform(0, m.top, shape=2)
        m.y = cr.Normal(m.x, sd=0.5)

    post, top = fitted(nested().given(x=[np.nan, 1.5], y=[2.0, 1.0])), np.linspace(1.5, 25, 8000)
    inside = stats.norm.cdf(top, 2, 0.5) - stats.norm.cdf(0, 2, 0.5)
    weights = grid_weights(np.log(inside) - top)
    means, variances = stats.truncnorm(-4, (top[::8] - 2) / 0.5, 2, 0.5).stats()
    assert (post["x"][..., 1] == 1.5).all()
    assert_matches_grid(post["top"], top, weights)
    assert_matches_grid(post["x"][..., 0], means, weights.reshape(-1, 8).sum(axis=1), variances)


@BOTH
def test_a_bound_that_is_discrete(method):
    @cr.model
    def ceiling(m):
        m.top = cr.Finite({1.5: 0.5, 2.5: 0.3, 4.0: 0.2})
        m.x = cr.Uniform(0, m.top)
        m.y = cr.Normal(m.x, sd=1)

    post, top = fitted(ceiling().given(y=2.0), method), np.array([1.5, 2.5, 4.0])
    weights = grid_weights(np.log([0.5, 0.3, 0.2] / top * (stats.norm.cdf(top - 2) - stats.norm.cdf(-2))))
    means, variances = stats.truncnorm(-2, top - 2, 2).stats()
    assert_matches_grid(post["top"], top, weights)
    assert_matches_grid(post["x"], means, weights, variances)


def test_spike_and_slab_with_twenty_indicators():
    @cr.model
    def selection(m, x):
        m.is_in = cr.Bernoulli(0.3, shape=20)
        m.b = cr.Normal(0, sd=1, shape=20)
        m.sd = cr.LogNormal(0, sd=0.3)
        m.y = cr.Normal(x @ (m.is_in * m.b), sd=m.sd)

    # The columns are orthogonal, so given the noise the truth factorises. The planner cannot see that.
    rng = np.random.default_rng(2)
    basis, sd = np.linalg.qr(rng.normal(size=(40, 20)))[0], np.linspace(0.3, 3, 600)[:, None]
    y = 3 * basis[:, :4] @ [2, -1.5, 1, 0.7] + rng.normal(size=40)
    post, scores = fitted(selection(x=3 * basis).given(y=y), "auto", rewrite=True), basis.T @ y
    slab, spike = 0.3 * stats.norm.pdf(scores, 0, np.hypot(3, sd)), 0.7 * stats.norm.pdf(scores, 0, sd)
    rest = -20 * np.log(sd) - 0.5 * (y @ y - scores @ scores) / sd**2 + stats.lognorm(0.3).logpdf(sd)
    weights, chance = grid_weights(np.log(slab + spike).sum(axis=1) + rest[:, 0]), slab / (slab + spike)
    varies = weights @ chance < 0.995
    assert post.method == "nuts+gibbs"
    assert_matches_grid(post["sd"], sd[:, 0], weights)
    assert_mean(post["is_in"][..., varies], (weights @ chance)[varies])
    assert_mean(post["is_in"] * post["b"], weights @ (chance * 3 * scores / (9 + sd**2)))


def test_learned_centring_that_depends_on_discrete_values():
    @cr.model
    def widths(m):
        m.tau = cr.HalfNormal(sd=1)
        m.extra = cr.Poisson(1.5, shape=3)
        m.x = cr.Normal(m.extra, sd=m.tau * (1 + m.extra))
        m.y = cr.StudentT(6, m.x, scale=0.7)

    y, tau, extra = np.array([-0.5, 2.0, 5.0]), np.arange(0.01, 5, 0.02), np.arange(14)
    problem = widths().given(y=y)
    post, score = fitted(problem, "auto", rewrite=True), np.linspace(-6, 6, 601)
    x = extra[:, None] + tau[:, None, None] * (1 + extra[:, None]) * score
    prior = stats.poisson.pmf(extra, 1.5)[:, None] * stats.norm.pdf(score)
    parts = [prior * stats.t.pdf(value, 6, x, 0.7) for value in y]
    sums = [part.sum(axis=(1, 2)) for part in parts]
    weights = grid_weights(np.log(sums).sum(axis=0) - tau**2 / 2)
    joint = parts[2] * (weights / sums[2])[:, None, None]
    assert post.method == "nuts+gibbs" and "Re-centred" in problem.explain()
    assert_matches_grid(post["tau"], tau, weights)
    assert_matches_grid(post["x"][..., 2], x, joint)
    assert_matches_grid(post["extra"][..., 2], extra[:, None], joint)


def test_a_count_whose_prior_was_absorbed():
    @cr.model
    def switching(m):
        m.is_busy = cr.Bernoulli(0.3)
        m.n = cr.Poisson(np.where(m.is_busy, 12.0, 4.0))
        m.y = cr.Poisson(0.5 * m.n)

    post, n = fitted(switching().given(y=4), "auto", rewrite=True), np.arange(80)
    parts = np.array([[0.7], [0.3]]) * stats.poisson.pmf(n, [[4], [12]]) * stats.poisson.pmf(4, 0.5 * n)
    assert post.method == "gibbs"
    assert_matches_grid(post["n"], n, parts / parts.sum())
    assert_mean(post["is_busy"], parts[1].sum() / parts.sum())


@BOTH
def test_a_binomial_with_unknown_n(method):
    @cr.model
    def census(m):
        m.n = cr.Poisson(8)
        m.p = cr.Beta(4, 4)
        m.y = cr.Binomial(m.n, m.p)

    # The prior all but never reaches these counts, so a start has to be searched for.
    y, n = np.array([25, 21, 28]), np.arange(28, 200)
    post, a, b = fitted(census().given(y=y), method), 4 + y.sum(), 4 + 3 * n - y.sum()
    ways = np.log(special.comb(n[:, None], y)).sum(axis=1)
    weights = grid_weights(stats.poisson.logpmf(n, 8) + ways + special.betaln(a, b))
    assert post["n"].dtype.kind == "i"
    assert_matches_grid(post["n"], n, weights)
    assert_matches_grid(post["p"], stats.beta.mean(a, b), weights, stats.beta.var(a, b))


@BOTH
def test_missing_counts_with_children(method):
    @cr.model
    def eggs(m):
        m.rate = cr.Gamma(2, rate=0.01)
        m.laid = cr.Poisson(m.rate, shape=4)
        m.hatched = cr.Binomial(m.laid, 0.25)

    post = fitted(eggs().given(laid=[310, np.nan, 290, np.nan], hatched=[70, 85, 80, 60]), method)
    mean, variance = stats.gamma(2 + 600 + 145, scale=1 / 2.51).stats()
    assert (post["laid"][..., [0, 2]] == [310, 290]).all()
    assert_moments(post["rate"], mean, variance)
    assert_moments(post["laid"][..., [1, 3]], [85, 60] + 0.75 * mean, 0.75 * mean + 0.75**2 * variance)


def test_a_change_point():
    @cr.model
    def change(m, t):
        m.at = cr.DiscreteUniform(0, 59)
        m.early = cr.Gamma(2, rate=1)
        m.late = cr.Gamma(2, rate=1)
        m.y = cr.Poisson(np.where(t < m.at, m.early, m.late))

    t = np.arange(60)
    y = np.random.default_rng(3).poisson(np.where(t < 25, 3, 1))
    post, before = fitted(change(t=t).given(y=y)), np.cumsum(y) - y
    sides = ((2 + before, 1 + t), (2 + y.sum() - before, 61 - t))
    weights = grid_weights(sum(special.gammaln(k) - k * np.log(rate) for k, rate in sides))
    assert_matches_grid(post["at"], t, weights)
    assert_matches_grid(post["early"], (2 + before) / (1 + t), weights, (2 + before) / (1 + t) ** 2)


def test_a_sequence_moves_in_interleaved_passes():
    @cr.model
    def spins(m):
        m.z = cr.Bernoulli(0.4, shape=12)
        m.bonds = cr.Factor(0.8 * (m.z[1:] == m.z[:-1]))
        m.y = cr.Normal(m.z, sd=0.8)

    y, z = np.sin(np.arange(12.0)), all_states([0, 1], 12)
    problem = spins().given(y=y)
    own = stats.bernoulli.logpmf(z, 0.4) + stats.norm.logpdf(y, z, 0.8)
    assert "2 interleaved passes" in steps(problem)
    assert_matches_states(fitted(problem)["z"], z, own.sum(axis=1) + 0.8 * (np.diff(z) == 0).sum(axis=1))


@BOTH
def test_a_hidden_markov_model(method):
    @cr.model
    def hidden(m, moves):
        m.gap = cr.Normal(1, sd=0.5)
        m.z = cr.Markov(cr.Categorical([0.5, 0.5]), lambda z: cr.Categorical(moves[z]), steps=12)
        m.y = cr.Normal(m.gap * m.z, sd=1)

    moves, y, z = np.array([[0.8, 0.2], [0.4, 0.6]]), 2 * np.sin(np.arange(12.0)), all_states([0, 1], 12)
    problem, precision, shift = hidden(moves=moves).given(y=y), 4 + z.sum(axis=1), 4 + z @ y
    log_weights = (
        np.log(moves[z[:, :-1], z[:, 1:]]).sum(axis=1) + (shift**2 / precision - np.log(precision)) / 2
    )
    post = fitted(problem, method)
    assert "2 interleaved passes" in steps(problem)
    assert_matches_states(post["z"], z, log_weights)
    assert_matches_grid(post["gap"], shift / precision, grid_weights(log_weights), 1 / precision)


@pytest.mark.parametrize("is_positive", [False, True])
def test_a_random_walk(is_positive):
    @cr.model
    def walk(m):
        law, level = (cr.LogNormal, np.log) if is_positive else (cr.Normal, np.positive)
        m.x = cr.Markov(law(0, sd=1), lambda x: law(level(x), sd=1), steps=10)
        m.level = level(m.x)
        m.y = cr.Normal(m.level, sd=1)

    y, times = np.cos(np.arange(10.0)), np.arange(1, 11)
    covariance = np.linalg.inv(np.linalg.inv(np.minimum.outer(times, times)) + np.eye(10))
    assert "2 interleaved passes" in steps(walk().given(y=y))
    assert_moments(fitted(walk().given(y=y))["level"], covariance @ y, np.diag(covariance))


@cr.model
def bits(m, p):
    m.z = cr.Bernoulli(p)
    m.count = np.sum(m.z)
    m.remainder = m.count % len(p)


@pytest.mark.parametrize(("size", "count"), [(5, 2), (14, 12)])
def test_an_observed_sum_of_bits(size, count):
    p, z = np.linspace(0.1, 0.6, size), all_states([0, 1], size)
    z = z[z.sum(axis=1) == count]
    post = fitted(bits(p=p).given(count=count))
    assert_matches_states(post["z"], z, stats.bernoulli.logpmf(z, p).sum(axis=1))


def test_counts_with_a_fixed_total():
    @cr.model
    def shares(m):
        m.a = cr.Poisson(30)
        m.b = cr.Poisson(10)
        m.both = m.a + m.b
        m.split = cr.Multinomial(12, [0.2, 0.3, 0.5])
        m.tilt = cr.Factor(m.split[0] * np.log(2))

    post = fitted(shares().given(both=100))
    assert_moments(post["a"], *stats.binom(100, 0.75).stats())
    assert_moments(post["split"], *stats.binom(12, np.array([0.4, 0.3, 0.5]) / 1.2).stats())


def test_rows_that_are_tied_in_pairs():
    @cr.model
    def parity(m):
        m.a = cr.Bernoulli(0.3, shape=30)
        m.b = cr.Bernoulli(0.6, shape=30)
        m.differ = m.a != m.b

    differ = np.arange(30) % 2
    post = fitted(parity().given(differ=differ))
    assert_mean(post["a"], np.where(differ, 0.12 / (0.12 + 0.42), 0.18 / (0.18 + 0.28)))


@pytest.mark.parametrize(("chains", "seed"), list(product([1, 2], range(3))))
def test_chains_that_cannot_move_fail_the_checks(chains, seed):
    @cr.model
    def unanimous(m):
        m.z = cr.Bernoulli(0.5, shape=24)
        m.margin = abs(np.sum(m.z) - 12)

    with pytest.warns(ConvergenceWarning, match="z"):
        unanimous().given(margin=12).fit("gibbs", 200, chains, seed)


def test_a_value_that_is_certain_passes_the_checks():
    @cr.model
    def certain(m):
        m.level = cr.Finite({0.5: 0.5, 90.5: 0.5})
        m.y = cr.Normal(m.level, sd=1)

    assert (fitted(certain().given(y=90.0))["level"] == 90.5).all()


def test_impossible_observations_are_named():
    with pytest.raises(FitError, match="No starting state is possible.*count"):
        bits(p=np.full(4, 0.5)).given(count=5).fit("gibbs", seed=1)


def test_an_index_out_of_range_is_impossible():
    @cr.model
    def lookup(m):
        m.k = cr.Poisson(6)
        m.y = cr.Normal(cr.constant([0.0, 1.0, 3.0])[m.k], sd=1)

    k = np.arange(3)
    weights = grid_weights(stats.poisson.logpmf(k, 6) + stats.norm.logpdf(1.0, [0, 1, 3]))
    assert_matches_grid(fitted(lookup().given(y=1.0))["k"], k, weights)


def test_a_value_that_spoils_a_mean_is_impossible():
    @cr.model
    def root(m):
        m.k = cr.DiscreteUniform(0, 2)
        m.y = cr.Normal(np.sqrt(m.k - 1), sd=1)

    weights = grid_weights(stats.norm.logpdf(0.2, [0, 1]))
    assert_matches_grid(fitted(root().given(y=0.2))["k"], np.array([1, 2]), weights)


def test_an_improper_conditional_is_named():
    @cr.model
    def only_the_sum(m):
        m.first, m.second = cr.Flat(), cr.Flat()
        m.y = cr.Normal(m.first + m.second, sd=1)

    with pytest.raises(FitError, match="first.*second.*improper"):
        only_the_sum().given(y=[0, 1, 2]).fit("gibbs", seed=1)


def test_a_conditional_that_is_improper_at_some_states_is_named():
    @cr.model
    def unused(m):
        m.rate = cr.HalfFlat()
        m.is_on = cr.Bernoulli(0.5)
        m.y = cr.Poisson(m.rate * m.is_on)

    with pytest.raises(FitError, match="rate.*improper"):
        unused().given(y=0).fit("gibbs", seed=1)


@cr.model
def thinned(m):
    m.p = cr.Beta(2, 2).truncated(lower=0.1)
    m.n = cr.Poisson(9, shape=3)
    m.y = cr.Binomial(m.n, m.p)


@BOTH
def test_a_seed_gives_the_same_draws_on_any_number_of_threads(method):
    one, two = (fitted(thinned().given(y=[3, 5, 4]), method, threads=threads) for threads in (1, 3))
    assert np.array_equal(one["p"], two["p"]) and np.array_equal(one["n"], two["n"])


def test_an_interrupt_keeps_the_draws_so_far(monkeypatch):
    def interrupting(sweep, walker, stream, is_warm_up, thin, start, stop, *rest):
        if not is_warm_up and 300 <= start < stop:
            raise KeyboardInterrupt
        return run(sweep, walker, stream, is_warm_up, thin, start, min(stop, start + 100), *rest)

    run = sweeps.run
    monkeypatch.setattr(sweeps, "run", interrupting)
    with pytest.warns(ConvergenceWarning, match="interrupted"):
        post = thinned().given(y=[3, 5, 4]).fit("gibbs", 50_000, seed=1, threads=1)
    assert post["p"].shape == (4, 300)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(2, 4), min_size=1, max_size=6), st.integers(0, 2**32), st.booleans())
def test_random_networks_match_enumeration(sizes, seed, has_offset):
    rng = np.random.default_rng(seed)
    parents = [rng.integers(at) if at else None for at in range(len(sizes))]
    tables = [
        rng.dirichlet(np.full(size, 2.0), () if p is None else sizes[p])
        for size, p in zip(sizes, parents, strict=True)
    ]
    slopes, y = rng.normal(size=len(sizes)), rng.normal()

    @cr.model
    def network(m):
        z = []
        for at, (table, parent) in enumerate(zip(tables, parents, strict=True)):
            setattr(m, f"z{at}", cr.Categorical(table if parent is None else cr.constant(table)[z[parent]]))
            z.append(getattr(m, f"z{at}"))
        m.offset = cr.Normal(0, sd=1)
        m.y = cr.Normal(np.stack(z) @ slopes + (m.offset if has_offset else 0), sd=1)

    post, z = fitted(network().given(y=y), "auto", 2000), np.array(list(product(*map(range, sizes))))
    log_weights = stats.norm.logpdf(y, z @ slopes, np.sqrt(1 + has_offset))
    for at, (table, parent) in enumerate(zip(tables, parents, strict=True)):
        log_weights += np.log(table[z[:, at]] if parent is None else table[z[:, parent], z[:, at]])
    assert_matches_states(np.stack([post[f"z{at}"] for at in range(len(sizes))], axis=2), z, log_weights)
