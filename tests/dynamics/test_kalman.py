"""Linear-Gaussian sequences, against the algebra of one dense multivariate normal."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_mean, assert_moments
from scipy import linalg, stats
from sequence_checks import assert_gradient_matches_differences

import credent as cr


def dense_prior(first_mean, first_root, coefficients, drifts, roots):
    """The mean of all states laid end to end, and a root of their covariance."""
    size = len(first_mean)
    links = np.eye(size * (len(drifts) + 1))
    for t, coefficient in enumerate(coefficients):
        links[(t + 1) * size : (t + 2) * size, t * size : (t + 1) * size] = -coefficient
    spread = np.linalg.inv(links)
    return spread @ np.concatenate([first_mean, *drifts]), spread @ linalg.block_diag(first_root, *roots)


def conditioned(mean, root, loadings, noise, y):
    """The log evidence, and the states' mean and covariance, given y ~ N(loadings @ x, noise)."""
    seen, cov = ~np.isnan(y), root @ root.T
    loadings, noise, y = loadings[seen], noise[np.ix_(seen, seen)], y[seen]
    total = loadings @ cov @ loadings.T + noise
    gain = np.linalg.solve(total, loadings @ cov).T
    evidence = stats.multivariate_normal(loadings @ mean, total).logpdf(y)
    return evidence, mean + gain @ (y - loadings @ mean), cov - gain @ loadings @ cov


def assert_exact(post, names, truth):
    evidence, mean, cov = truth
    assert post.method == "exact" and "Kalman filter" in post.explain()
    assert post.log_evidence().value == pytest.approx(evidence, rel=1e-9)
    laws = [post.closed_forms.marginal(name) for name in names]
    np.testing.assert_allclose(np.concatenate([np.ravel(law.mean()) for law in laws]), mean, atol=1e-9)
    np.testing.assert_allclose(np.concatenate([np.ravel(law.var()) for law in laws]), np.diag(cov), atol=1e-9)


def assert_draws(draws, truth):
    _, mean, cov = truth
    gaps = draws.reshape(*draws.shape[:2], -1) - mean
    assert_mean(gaps, 0.0)
    assert_mean(gaps[..., None] * gaps[..., None, :], cov)


def random_system(seed, size, length, is_noisy, varies):
    rng, count = np.random.default_rng(seed), length - 1
    rows = int(rng.integers(1, 2 * length + 1))
    shared = slice(None) if varies else np.zeros(count, int)
    coefficients = 0.6 * rng.normal(size=(length, size, size))[:count][shared] / np.sqrt(size)
    roots = (np.tril(rng.normal(size=(count, size, size)), -1) + np.eye(size))[shared] * is_noisy
    drifts, first_mean = rng.normal(size=(count, size)), rng.normal(size=size)
    time, loadings, sds = (
        rng.integers(length, size=rows),
        rng.normal(size=(rows, size)),
        rng.random(rows) + 0.2,
    )
    y = np.where((rng.random(rows) < 0.2) & (np.arange(rows) > 0), np.nan, rng.normal(size=rows))

    def step(previous, x):
        mean = x[0] @ previous + x[1]
        return cr.MultivariateNormal(mean, chol=x[2]) if is_noisy else mean

    @cr.model
    def model(m):
        m.x = cr.Markov(cr.Normal(first_mean, sd=2), step, steps=length, inputs=(coefficients, drifts, roots))
        m.y = cr.Normal(np.sum(m.x[time] * loadings, axis=1) + 1, sd=sds)

    design = np.zeros((rows, length, size))
    design[np.arange(rows), time] = loadings
    prior = dense_prior(first_mean, 2 * np.eye(size), coefficients, drifts, roots)
    return model().given(y=y), conditioned(*prior, design.reshape(rows, -1), np.diag(sds**2), y - 1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1, 2, 5]), st.integers(1, 6), st.booleans(), st.booleans())
def test_random_systems_are_exact(seed, size, length, is_noisy, varies):
    problem, truth = random_system(seed, size, length, is_noisy, varies)
    assert_exact(problem.fit(seed=1, draws=4, chains=1), ["x"], truth)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_drawn_states_have_the_joint_distribution(size, is_noisy):
    problem, truth = random_system(1, size, 5, is_noisy, True)
    assert_draws(problem.fit(seed=1, draws=5000)["x"], truth)


@cr.model
def local_level(m, t, first_sd=10.0):
    m.step = cr.HalfNormal(sd=1)
    m.noise = cr.HalfNormal(sd=1)
    first = cr.Flat() if first_sd is None else cr.Normal(0, sd=first_sd)
    m.level = cr.Markov(first, lambda level: cr.Normal(level, sd=m.step), steps=len(t))
    m.y = cr.Normal(m.level, sd=m.noise)


def level_truth(y, step, noise, first_sd=10.0):
    root = np.tri(len(y)) * np.append(first_sd, np.full(len(y) - 1, step))
    return conditioned(np.zeros(len(y)), root, np.eye(len(y)), noise**2 * np.eye(len(y)), y)


WALK = np.random.default_rng(1).normal(size=200).cumsum()


@pytest.mark.parametrize("step", [1e-12, 0.7])
def test_a_filter_that_settles_stays_exact(step):
    post = local_level(t=np.arange(200)).do(step=step, noise=2).given(y=WALK).fit(seed=1)
    assert_exact(post, ["level"], level_truth(WALK, step, 2))


def test_a_flat_first_state_is_the_limit_of_wide_ones():
    post = local_level(t=np.arange(20), first_sd=None).do(step=0.5, noise=1).given(y=WALK[:20]).fit(seed=1)
    differences = np.diff(np.eye(20), axis=0)
    cov = np.linalg.inv(np.eye(20) + differences.T @ differences / 0.25)
    np.testing.assert_allclose(post.mean("level"), cov @ WALK[:20], rtol=1e-12)
    np.testing.assert_allclose(post.sd("level") ** 2, np.diag(cov), rtol=1e-12)


def test_partly_missing_vectors():
    noise = np.array([[1, 0.5], [0.5, 2]])

    @cr.model
    def model(m):
        m.x = cr.Markov(0, lambda x: cr.Normal(x, sd=1), steps=4)
        m.y = cr.MultivariateNormal(m.x[1:, None] + np.array([10, 20]), cov=noise)

    post = model().given(y=[[11, 22], [np.nan, 21], [12, np.nan]]).fit(seed=1)
    assert post.log_evidence().value == pytest.approx(-6.413645521573235, rel=1e-13)
    np.testing.assert_allclose(post.mean("x"), [0, 61 / 74, 43 / 37, 117 / 74], rtol=1e-13)
    assert_moments(
        post["y"][..., 1, 0] - (10 + post["x"][..., 2] + 0.25 * (1 - post["x"][..., 2])), 0.0, 0.875
    )
    assert (post["y"][..., 1, 1] == 21).all()


@pytest.mark.parametrize("step", [0.0, 0.3])
def test_a_drift_is_exact_with_and_without_process_noise(step):
    @cr.model
    def temperature(m):
        m.drift = cr.Normal(0.5, sd=2)

        def warmer(previous):
            return cr.Normal(previous + m.drift, sd=step) if step else previous + m.drift

        m.x = cr.Markov(cr.Normal(1 - m.drift, sd=3), warmer, steps=6)
        m.y = cr.Normal(m.x, sd=0.5)

    t, y = np.arange(6), WALK[:6]
    root = np.block([[np.tri(6) * [3, *[step] * 5], 2 * (t[:, None] - 1)], [np.zeros(6), 2]])
    truth = conditioned(np.append(1 + 0.5 * (t - 1), 0.5), root, np.eye(6, 7), 0.25 * np.eye(6), y)
    post = temperature().given(y=y).fit(seed=1)
    assert_exact(post, ["x", "drift"], truth)
    assert_draws(np.concatenate([post["x"], post["drift"][..., None]], axis=-1), truth)


def test_a_diffuse_trend_of_two_sequences_keeps_its_precision():
    @cr.model
    def trend(m):
        m.slope = cr.Markov(cr.Normal(0, sd=1e6), lambda slope: cr.Normal(slope, sd=1e-9), steps=8)
        m.level = cr.Markov(
            cr.Normal(0, sd=1e6), lambda level, slope: level + slope, steps=8, inputs=m.slope[:-1]
        )
        m.y = cr.Normal(m.level, sd=0.01)

    post, y = trend().given(y=WALK[:8]).fit(seed=1), WALK[:8]
    with mpmath.workdps(60):
        root = mpmath.matrix([[1e6, 1e6 * t, *(1e-9 * max(t - k, 0) for k in range(1, 8))] for t in range(8)])
        total, column = root * root.T + mpmath.eye(8) * mpmath.mpf(0.01) ** 2, mpmath.matrix(y)
        gain = root * root.T * total**-1
        evidence = -((column.T * total**-1 * column)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * total))) / 2
        mean, sds = [float(x) for x in gain * column], [0.01 * float(gain[t, t]) ** 0.5 for t in range(8)]
    assert post.log_evidence().value == pytest.approx(float(evidence), rel=1e-7)
    np.testing.assert_allclose(post.mean("level"), mean, atol=1e-7)
    np.testing.assert_allclose(post.sd("level"), sds, rtol=1e-7)


def test_many_sequences_side_by_side_with_some_states_seen():
    sds, y = np.linspace(0.5, 2, 40), np.random.default_rng(2).normal(size=(3, 40))
    known = np.where(np.arange(120).reshape(3, 40) % 7, np.nan, 1.0)

    @cr.model
    def model(m):
        m.x = cr.Markov(cr.Normal(1, sd=2, shape=40), lambda x: cr.Normal(0.5 * x, sd=sds), steps=3)
        m.y = cr.LogNormal(m.x, sd=1)

    prior = dense_prior(
        np.ones(40), 2 * np.eye(40), [0.5 * np.eye(40)] * 2, np.zeros((2, 40)), [np.diag(sds)] * 2
    )
    noise = np.diag(np.repeat([1.0, 0.0], 120))
    evidence, *rest = conditioned(*prior, np.tile(np.eye(120), (2, 1)), noise, np.append(y, known))
    assert_exact(model().given(y=np.exp(y), x=known).fit(seed=1), ["x"], (evidence - y.sum(), *rest))


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("varies", [False, True])
def test_the_gradient_in_every_parameter_matches_differences(size, varies):
    time = np.array([0, 0, 2, 3, 3, 3]) if varies else np.arange(5)

    @cr.model
    def model(m):
        each, rows = ((4,), (6,)) if varies else ((), ())
        m.start, m.offset = cr.Cauchy(0, scale=1, shape=size), cr.Cauchy(0, scale=1, shape=len(time))
        m.turn, m.drift = (cr.Cauchy(0, scale=1, shape=each + (size,) * rank) for rank in (2, 1))
        m.wide, m.step = cr.HalfCauchy(scale=1, shape=size), cr.HalfCauchy(scale=1, shape=(*each, size))
        m.loading, m.noise = cr.Cauchy(0, scale=1, shape=(*rows, size)), cr.HalfCauchy(scale=1, shape=rows)

        def step(previous, x=(m.turn, m.drift, m.step)):
            return cr.MultivariateNormal(x[0] @ previous + x[1], cov=np.diag(x[2]) + 0.5)

        inputs = (m.turn, m.drift, m.step) if varies else None
        m.x = cr.Markov(cr.Normal(m.start, sd=m.wide), step, steps=5, inputs=inputs)
        m.y = cr.Normal(np.sum(m.x[time] * m.loading, axis=1) + m.offset, sd=m.noise)

    assert_gradient_matches_differences(model().given(y=WALK[: len(time)]))


def test_the_gradient_of_a_settled_filter_matches_differences():
    assert_gradient_matches_differences(local_level(t=np.arange(200)).given(y=WALK))


def test_the_gradient_of_recentred_coordinates_matches_differences():
    @cr.model
    def model(m):
        m.pull, m.step = cr.Cauchy(0, scale=1), cr.HalfCauchy(scale=1)
        m.x = cr.Markov(cr.Normal(m.pull, sd=1), lambda x: cr.Normal(m.pull * x + 1, sd=m.step), steps=5)
        m.y = cr.Poisson(log_rate=m.x)

    assert_gradient_matches_differences(model().given(y=[1, 0, 4, 2, 2]), is_removed=False)


@pytest.mark.parametrize("rewrite", [True, False])
def test_unknown_scales_agree_with_quadrature(rewrite):
    y, grid = np.array([0.0, 4.1, 2.2, np.nan, 9.0, 7.9, 14.0, 9.5]), np.linspace(0.02, 6, 300)

    @cr.model
    def model(m):
        m.step = cr.Gamma(8, rate=4)
        m.level = cr.Markov(cr.Normal(0, sd=10), lambda level: cr.Normal(level, sd=m.step), steps=8)
        m.y = cr.Normal(m.level, sd=2)

    post, truths = model().given(y=y).fit(seed=1, rewrite=rewrite), [level_truth(y, step, 2) for step in grid]
    weights = np.exp([truth[0] for truth in truths]) * stats.gamma.pdf(grid, 8, scale=0.25)
    assert ("Kalman filter" in post.explain()) == rewrite
    assert_mean(post["step"], np.average(grid, weights=weights))
    assert_mean(post["level"], np.average([truth[1] for truth in truths], axis=0, weights=weights))
    squares = [mean**2 + np.diag(cov) for _, mean, cov in truths]
    assert_mean(post["level"] ** 2, np.average(squares, axis=0, weights=weights))


@pytest.mark.parametrize(
    "reading",
    [
        lambda x: cr.Normal(x[1:] - x[:-1], sd=1),
        lambda x: cr.Normal(x[1:] ** 2, sd=1),
        lambda x: cr.Normal(x[1:], sd=np.exp(x[1:])),
        lambda x: cr.StudentT(3, x[1:], scale=1),
    ],
)
def test_a_model_that_only_looks_linear_is_sampled(reading):
    @cr.model
    def model(m):
        m.x = cr.Markov(cr.Normal(0, sd=1), lambda x: cr.Normal(x, sd=1), steps=4)
        m.y = reading(m.x)

    assert "Sampled by NUTS: x" in model().given(y=WALK[:3]).explain()
