"""NUTS gives the right distribution, in all of its coordinates, and gets there from awkward models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import MOST_ERRORS, assert_matches_grid, assert_mean, assert_moments, grid_weights
from scipy import stats
from scipy.special import expit, logsumexp

import credent as cr
from credent.compiler.program import Program, value_and_gradient
from credent.engines.chains import Chains
from credent.engines.runtime import Workers
from credent.graph.node import variable

pytestmark = pytest.mark.filterwarnings("error")


def sample(log_density, size, draws, target=0.8):
    """The engine alone, on a function of one vector. Gives the draws and the kind of metric."""
    x = variable("x", (size,))
    program = Program([x], value_and_gradient([log_density(x)], [x]))
    with Workers(2, progress=False) as workers:
        chains = Chains(program, np.random.SeedSequence(1).spawn(5), workers, max_depth=10)
        starts = chains.rng.uniform(-2, 2, (4, size))
        chains.start_at(starts, chains.evaluate(starts)[1])
        chains.warm_up(target, None)
        return chains.sample(draws).draws, chains.metric


def fit(function, draws=10_000, rewrite=True, **observed):
    # Long runs meet rare divergences, and the draws are to be right without any repair.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)
        problem = cr.model(function)().given(**observed)
        return problem.fit("nuts", draws, seed=1, rewrite=rewrite, repair=False)


def equicorrelated(size, correlation):
    return correlation + (1 - correlation) * np.eye(size)


@pytest.mark.parametrize(
    ("metric", "correlations", "draws"),
    [
        ("diagonal", np.eye(5), 600_000),
        ("dense", 0.98 ** np.abs(np.arange(4)[:, None] - np.arange(4)), 700_000),
        ("low-rank", equicorrelated(40, 0.9), 80_000),
    ],
)
def test_a_normal_has_no_bias_in_its_covariance(metric, correlations, draws):
    size = len(correlations)
    mean, sd = np.arange(size) - 2.0, np.geomspace(0.01, 30, size)
    root = sd[:, None] * np.linalg.cholesky(correlations)
    whiten = np.linalg.inv(root)
    found, kind = sample(lambda x: -0.5 * (whiten @ (x - mean)) ** 2, size, draws)
    assert kind.startswith(metric)
    white = (found - mean) @ whiten.T
    assert_moments(white, 0.0, 1.0)
    error = assert_mean((white**2).mean(axis=2), 1.0)
    assert MOST_ERRORS * error < 0.004, "this run is too short to catch a bias of 0.4%"
    scores = (found - mean) / sd
    assert_mean(scores[..., :1] * scores, correlations[0])


def test_a_skewed_target_has_no_bias():
    shapes = np.array([1.0, 2.0, 5.0, 9.0])
    found, _ = sample(lambda x: shapes * x - np.exp(x), 4, 1_000_000)
    exact = stats.loggamma(shapes)
    assert_moments(found, exact.mean(), exact.var())
    error = assert_mean(((found - exact.mean()) ** 2 / exact.var()).mean(axis=2), 1.0)
    assert error < 0.0015
    assert_mean(found < exact.ppf(0.01), 0.01)


def test_a_curved_target_has_no_bias():
    found, _ = sample(lambda x: -0.5 * x[0] ** 2 - 0.5 * (x[1] - 0.3 * x[0] ** 2) ** 2, 2, 300_000)
    assert_moments(found, [0.0, 0.3], [1.0, 1.18])
    assert_mean(found[..., 0] ** 2 * found[..., 1], 0.9)


def test_steps_that_are_split_in_a_narrow_neck_leave_no_bias():
    # Steps this long are rough in most of the neck, and without splitting they would never enter it.
    found, _ = sample(lambda x: -0.5 * (x[0] ** 2 + (x[1] * np.exp(-x[0])) ** 2) - x[0], 2, 500_000, 0.6)
    assert_moments(found[..., 0], 0.0, 1.0)
    assert_moments(found[..., 1] * np.exp(-found[..., 0]), 0.0, 1.0)
    assert_mean(found[..., 0] < -2.5, stats.norm.cdf(-2.5))


def test_bounded_variables_match_their_closed_forms():
    def model(m):
        m.p = cr.Beta(0.7, 2)
        m.k = cr.Binomial(5, m.p)
        m.rate = cr.Gamma(1.5, rate=2)
        m.n = cr.Poisson(m.rate)
        m.volts = cr.Uniform(4.5, 5.5)
        m.reading = cr.Normal(m.volts, sd=1)

    post = fit(model, 50_000, rewrite=False, k=0, n=1, reading=6.5532)
    assert_moments(post["p"], *stats.beta(0.7, 7).stats())
    assert_moments(post["rate"], *stats.gamma(2.5, scale=1 / 3).stats())
    assert_moments(post["volts"], 5.1206871356, 0.2687458925**2)


def test_a_bound_that_is_another_variable():
    def model(m):
        m.top = cr.Gamma(3, rate=1)
        m.x = cr.Uniform(0, m.top)
        m.y = cr.Normal(m.x, sd=0.5)

    post = fit(model, 25_000, rewrite=False, y=1.5)
    top, share = np.meshgrid(np.linspace(1e-3, 25, 2500), (np.arange(1000) + 0.5) / 1000)
    weights = grid_weights(stats.gamma(3).logpdf(top) - 2 * (share * top - 1.5) ** 2)
    assert_matches_grid(post["top"], top, weights)
    assert_matches_grid(post["x"], share * top, weights)


def test_a_variable_that_bounds_the_observations():
    def model(m):
        m.top = cr.HalfFlat()
        m.y = cr.Uniform(0, m.top, shape=12)

    post = fit(model, 25_000, rewrite=False, y=np.linspace(0.1, 2, 12))
    assert_moments(post["top"], *stats.pareto(11, scale=2).stats())


SUCCESSES, TRIALS = np.array([1, 30, 9, 0, 140]), np.array([4, 50, 10, 2, 300])


@pytest.mark.parametrize("form", ["mean", "intercept", "known mean", "heavy tails"])
def test_learned_centring_matches_quadrature(form):
    def model(m):
        m.tau = cr.HalfNormal(sd=1)
        if form == "known mean":
            m.a = cr.Normal(0, sd=m.tau, shape=5)
        else:
            m.mu = cr.Normal(0, sd=1.5)
        if form == "intercept":
            m.e = cr.Normal(0, sd=m.tau, shape=5)
            m.a = m.mu + m.e
        elif form == "mean":
            m.a = cr.Normal(m.mu, sd=m.tau, shape=5)
        elif form == "heavy tails":
            m.a = cr.Logistic(m.mu, scale=m.tau, shape=5)
        m.y = cr.Binomial(TRIALS, logit=m.a)

    post = fit(model, 25_000, y=SUCCESSES)
    means = np.zeros(1) if form == "known mean" else np.linspace(-5, 5, 101)
    mu, tau = np.meshgrid(means, (np.arange(60) + 0.5) * 0.08)
    # Points crowd near z = 0, which resolves both a tiny scale and a sharp likelihood under a large one.
    z = 2 * np.sinh(steps := np.linspace(-2.6, 2.6, 601))
    prior = (stats.logistic if form == "heavy tails" else stats.norm).logpdf(z) + np.log(np.cosh(steps))
    a = mu[..., None] + tau[..., None] * z
    softplus = np.logaddexp(0, a)
    groups = [prior + k * a - n * softplus for k, n in zip(SUCCESSES, TRIALS, strict=True)]
    evidences = [logsumexp(group, axis=-1) for group in groups]
    joint = sum(evidences) - 0.5 * tau**2 - 0.5 * (mu / 1.5) ** 2
    assert_matches_grid(post["tau"], tau, grid_weights(joint))
    if form != "known mean":
        assert_matches_grid(post["mu"], mu, grid_weights(joint))
    for at in (0, 4):
        weights = grid_weights((joint - evidences[at])[..., None] + groups[at])
        assert_matches_grid(post["a"][..., at], a, weights)


@pytest.mark.parametrize("spread", ["cov", "chol", "precision"])
@pytest.mark.parametrize("shape", [(2,), (4, 3), (8,), (3, 6)])
def test_latent_normal_vectors_match_quadrature(shape, spread):
    length = shape[-1]
    pattern = 0.7 ** np.abs(np.arange(length)[:, None] - np.arange(length))
    y, noise = np.random.default_rng(0).normal(1, 1, shape), np.geomspace(0.2, 2, length)

    def model(m):
        m.mu = cr.Normal(0, sd=1)
        m.tau = cr.LogNormal(0, sd=0.7)
        matrix = {
            "cov": m.tau**2 * pattern,
            "chol": m.tau * np.linalg.cholesky(pattern),
            "precision": np.linalg.inv(pattern) / m.tau**2,
        }[spread]
        rows = {"shape": shape[0]} if len(shape) > 1 else {}
        m.x = cr.MultivariateNormal(m.mu, **{spread: matrix}, **rows)
        # A factor hides from the planner that x could be integrated out.
        m.fit = cr.Factor(-0.5 * ((m.x - y) / noise) ** 2)

    post = fit(model, 5000)
    mu, log_tau = np.meshgrid(np.linspace(-5, 5, 101), np.linspace(-5, 4, 91))
    prior = np.exp(2 * log_tau)[..., None, None] * pattern
    inverse = np.linalg.inv(prior + np.diag(noise**2))
    residuals = y.reshape(-1, length) - mu[..., None, None]
    joint = 0.5 * (y.size / length) * np.linalg.slogdet(inverse)[1] - 0.5 * mu**2 - 0.5 * (log_tau / 0.7) ** 2
    weights = grid_weights(joint - 0.5 * (residuals @ inverse * residuals).sum(axis=(-2, -1)))
    assert_matches_grid(post["mu"], mu, weights)
    assert_matches_grid(np.log(post["tau"]), log_tau, weights)
    means, covariances = (
        mu[..., None] + (residuals @ inverse @ prior)[..., 0, :],
        prior - prior @ inverse @ prior,
    )
    for at in (0, length - 1):
        draws = post["x"].reshape(4, 5000, -1)[..., at]
        assert_matches_grid(draws, means[..., at], weights, covariances[..., at, at])


def test_a_missing_observation_without_children_adds_nothing():
    def model(m):
        m.mu = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.mu, sd=1, shape=3)

    post = fit(model, rewrite=False, y=[1.0, np.nan, 2.0])
    assert_moments(post["mu"], 1.0, 1 / 3)
    assert_moments(post["y"][..., 1], 1.0, 4 / 3)
    assert (post["y"][..., 2] == 2.0).all()


def test_a_missing_observation_learns_from_its_children():
    def model(m):
        m.rate = cr.Gamma(2, rate=1)
        m.x = cr.Exponential(rate=m.rate, shape=3)
        m.y = cr.Poisson(m.x)

    post = fit(model, 25_000, rewrite=False, x=[0.5, np.nan, 1.0], y=[0, 4, 1])
    rate = np.linspace(1e-3, 15, 5000)
    weights = grid_weights(4 * np.log(rate) - 2.5 * rate - 5 * np.log1p(rate))
    assert_matches_grid(post["rate"], rate, weights)
    assert_matches_grid(post["x"][..., 1], 5 / (1 + rate), weights, 5 / (1 + rate) ** 2)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    size=st.integers(1, 6), seed=st.integers(0, 2**32), decades=st.floats(0, 6), distance=st.floats(0, 1e3)
)
def test_any_normal_is_sampled_correctly(size, seed, decades, distance):
    rng = np.random.default_rng(seed)
    root = 10 ** rng.uniform(-decades, decades, (size, 1)) * rng.normal(size=(size, size))
    mean, whiten = distance * root @ rng.normal(size=size), np.linalg.inv(root)
    found, _ = sample(lambda x: -0.5 * (whiten @ (x - mean)) ** 2, size, 5000)
    assert_moments((found - mean) @ whiten.T, 0.0, 1.0)


def regression(x_scale, y_scale):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, 200)

    def model(m):
        m.a, m.b, m.sigma = cr.Flat(), cr.Flat(), cr.HalfFlat()
        m.y = cr.Normal(m.a + m.b * (x * x_scale), sd=m.sigma)

    return cr.model(model)().given(y=rng.normal(1 + 2 * x) * y_scale)


def counts(shift=0.0, log_rate=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)

    def model(m):
        m.a, m.b = cr.Flat(), cr.Normal(0, sd=10)
        m.y = cr.Poisson(log_rate=m.a + m.b * (x + shift))

    return cr.model(model)().given(y=rng.poisson(np.exp(log_rate + 0.5 * x)))


def grouped(groups, rows, shift=0.0, zero_mean=False):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(groups), rows), rng.normal(size=groups * rows)

    def model(m, group):
        m.mu, m.b, m.tau = cr.Flat(), cr.Normal(0, sd=10), cr.HalfCauchy(scale=25)
        m.a = cr.Normal(0 if zero_mean else m.mu, sd=m.tau, over=group)
        m.y = cr.Bernoulli(logit=m.a[group] + m.b * (x + shift) + (m.mu if zero_mean else 0))

    return cr.model(model)(group=group).given(y=rng.binomial(1, expit(x + rng.normal(size=groups)[group])))


def gaussian_process():
    x = np.linspace(-10, 10, 12)

    def model(m):
        m.reach, m.height = cr.Gamma(25, rate=4), cr.HalfNormal(sd=2)
        kernel = np.exp(-0.5 * ((x[:, None] - x) / m.reach) ** 2)
        m.f = cr.MultivariateNormal(0, cov=m.height**2 * kernel + 1e-8 * np.eye(12))
        m.y = cr.Poisson(log_rate=m.f)

    return cr.model(model)().given(y=np.random.default_rng(0).poisson(np.exp(3 + np.sin(x / 4))))


def resistor():
    def model(m, volts, celsius):
        m.c, m.noise = cr.Normal(0, sd=0.1), cr.LogNormal(-10, sd=5)
        m.y = cr.Normal(volts / (1 + m.c * (celsius - 25)), sd=m.noise)

    problem = cr.model(model)(volts=[1.000091, 1.182033, 1.363636, 2.455656], celsius=[26, 27, 25, 30])
    return problem.given(y=[0.999092, 1.179673, 1.363636, 2.443439])


def funnel():
    def model(m):
        m.v = cr.Normal(0, sd=3)
        m.x = cr.Normal(0, sd=np.exp(m.v / 2), shape=9)
        m.keep = cr.Factor(0 * np.sum(m.x))

    return cr.model(model)()


AWKWARD = {
    "a huge slope": (lambda: regression(1e-6, 1e6), False),
    "a tiny slope": (lambda: regression(1e6, 1e-6), False),
    "huge numbers": (lambda: regression(1e6, 1e6), False),
    "almost no noise": (resistor, False),
    "a timestamp": (lambda: counts(shift=1e9), True),
    "large counts": (lambda: counts(log_rate=18), True),
    "groups and a timestamp": (lambda: grouped(12, 20, shift=1e9), True),
    "many groups and a timestamp": (lambda: grouped(150, 6, shift=1e9), True),
    "three groups": (lambda: grouped(3, 100), True),
    "four groups and an intercept": (lambda: grouped(4, 100, zero_mean=True), True),
    "a funnel": (funnel, True),
    "a Gaussian process": (gaussian_process, True),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_models_pass_on_defaults_with_short_trajectories(name):
    make, rewrite = AWKWARD[name]
    problem = make()
    for seed in range(3):
        post = problem.fit("nuts", seed=seed, rewrite=rewrite)
        assert post.diagnostics.ok
        assert post.sample_stats["tree_depth"].mean() < 5


def test_a_timestamp_gives_the_slope_that_its_deviations_do():
    near, far = (grouped(12, 20, shift).fit("nuts", 5000, seed=1) for shift in (0.0, 1e9))
    for name in ("b", "tau"):
        assert_mean(near[name] - far[name], 0.0)
        assert_mean(near[name] ** 2 - far[name] ** 2, 0.0)
