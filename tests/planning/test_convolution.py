"""Normal vectors that are integrated out by adding covariances, and walks written as sums, by quadrature."""

import numpy as np
import pytest
from monte_carlo import assert_matches_grid, grid_weights
from scipy import stats
from sequence_checks import assert_gradient_matches_differences

import credent as cr
from credent.graph.evaluate import evaluate_once
from credent.graph.node import ancestors
from credent.planning import plan
from credent.planning.increments import Increments
from credent.planning.sites import sites_of


def assert_matches_algebra(post, name, grid, log_prior, covariances, loadings, noise, y, element):
    """At each point of the grid, the rows of y are loadings @ (a row of `name`), plus noise."""
    cross = covariances @ loadings.mT
    totals = loadings @ cross + noise
    gains = cross @ np.linalg.inv(totals)
    squares = np.einsum("ri,gij,rj->g", y, np.linalg.inv(totals), y)
    weights = grid_weights(log_prior - 0.5 * (len(y) * np.linalg.slogdet(totals)[1] + squares))
    assert post.diagnostics.ok
    assert_matches_grid(post["theta"], grid, weights)
    draws = post[name].reshape(post.chains, post.draws, len(y), -1)[..., -1, element]
    variances = (covariances - gains @ cross.mT)[:, element, element]
    assert_matches_grid(draws, (gains @ y[-1])[:, element], weights, variances)


@pytest.mark.parametrize("is_blurred", [False, True])
def test_a_process_seen_through_noise_with_gaps(is_blurred):
    rng, x = np.random.default_rng(1), np.linspace(0, 3, 20)
    site = rng.integers(20, size=26)
    loadings = 2 * np.eye(20)[site] + is_blurred * np.eye(20)[site - 1]
    distances, y = np.abs(x[:, None] - x), 2 * np.sin(2 * x[site]) + rng.normal(0, 0.4, 26)
    y[[3, 11]] = np.nan

    @cr.model
    def process(m):
        m.theta = cr.Uniform(0.2, 4)
        m.f = cr.MultivariateNormal(0, cov=np.exp(-distances / m.theta))
        m.y = cr.Normal(loadings @ m.f if is_blurred else 2 * m.f[site], sd=0.4)

    problem = process().given(y=y)
    post, seen = problem.fit(draws=2500, seed=1), ~np.isnan(y)
    assert "covariance is added" in post.explain()
    grid = 0.2 + 3.8 * (np.arange(400) + 0.5) / 400
    covariances, noise = np.exp(-distances / grid[:, None, None]), 0.16 * np.eye(24)
    assert_matches_algebra(post, "f", grid, 0.0, covariances, loadings[seen], noise, y[None, seen], 7)
    assert_gradient_matches_differences(problem)


@pytest.mark.parametrize("is_nested", [False, True])
def test_two_processes_are_added(is_nested):
    x = np.linspace(0, 3, 10)
    slow, fast = (np.exp(-np.abs(x[:, None] - x) * rate) for rate in (0.3, 3))
    y = np.sin(2 * x) + np.random.default_rng(6).normal(0, 0.4, 10)

    @cr.model
    def processes(m):
        m.theta = cr.Uniform(0.1, 2)
        m.f = cr.MultivariateNormal(0, cov=m.theta * slow)
        m.g = cr.MultivariateNormal(m.f if is_nested else 0, cov=fast**m.theta)
        m.y = cr.Normal(m.g if is_nested else m.f + m.g, sd=0.4)

    post = processes().given(y=y).fit(draws=2500, seed=1)
    assert "then drawn back: g and f" in post.explain()
    grid = 0.1 + 1.9 * (np.arange(400) + 0.5) / 400
    covariances, noise = grid[:, None, None] * slow, fast ** grid[:, None, None] + 0.16 * np.eye(10)
    assert_matches_algebra(post, "f", grid, 0.0, covariances, np.eye(10), noise, y[None], 7)


def test_a_known_matrix_with_unknown_weights_is_never_factorised_again():
    x = np.linspace(0, 3, 10)
    kinship, y = np.exp(-np.abs(x[:, None] - x)), np.sin(2 * x)

    @cr.model
    def genetic(m):
        m.theta = cr.Uniform(0.1, 2)
        m.u = cr.MultivariateNormal(0, cov=m.theta * kinship)
        m.y = cr.Normal(m.u, sd=m.theta / 2)

    problem = genetic().given(y=y)
    sites = plan.solve(sites_of(problem._statement))
    roots = [term for _, term in sites.factors] + [
        term for site in sites.likelihoods for term in site.terms()
    ]
    roots += sites.eliminated[0].expressions.values()
    assert "cholesky" not in {node.op for node in ancestors(roots)}
    grid = 0.1 + 1.9 * (np.arange(400) + 0.5) / 400
    covariances, noise = grid[:, None, None] * kinship, grid[:, None, None] ** 2 / 4 * np.eye(10)
    post = problem.fit(draws=2500, seed=1)
    assert_matches_algebra(post, "u", grid, 0.0, covariances, np.eye(10), noise, y[None], 7)


def test_factor_scores():
    rng, pattern = np.random.default_rng(2), np.array([[1.0, 0], [0.5, 0], [0.3, 1], [0, -1]])
    y = rng.normal(size=(40, 2)) @ pattern.T + rng.normal(0, 0.5, (40, 4))

    @cr.model
    def factors(m, shift):
        m.theta = cr.Uniform(0.3, 2)
        m.score = cr.MultivariateNormal(0, cov=[[1, 0.4], [0.4, 1]], shape=40)
        m.y = cr.Normal(shift + m.score @ (m.theta * pattern).T, sd=0.5)

    post = factors(shift=np.ones((40, 1))).given(y=y + 1).fit(draws=5000, seed=1)
    assert "40 vectors of y are reduced to 5" in post.explain()
    grid = 0.3 + 1.7 * (np.arange(400) + 0.5) / 400
    covariance, loadings = np.array([[1, 0.4], [0.4, 1]]), grid[:, None, None] * pattern
    assert_matches_algebra(post, "score", grid, 0.0, covariance, loadings, 0.25 * np.eye(4), y, 1)


@pytest.mark.parametrize(("shape", "has_own_means"), [((30, 3), False), ((30, 3), True), ((25,), False)])
def test_the_density_of_normal_vectors_is_unchanged(shape, has_own_means):
    rng = np.random.default_rng(3)
    y, slopes = 1e4 + rng.normal(size=shape), rng.normal(size=shape if has_own_means else shape[-1])
    apart = np.abs(np.arange(shape[-1])[:, None] - np.arange(shape[-1]))

    @cr.model
    def model(m):
        m.theta = cr.Uniform(0, 1)
        m.y = cr.MultivariateNormal(1e4 + m.theta * slopes, cov=m.theta**apart)

    sites = plan.solve(sites_of(model().given(y=y)._statement))
    (likelihood,) = sites.likelihoods
    total = sum(evaluate_once(term, {sites.latents[0].value: 0.6}).sum() for term in likelihood.terms())
    exact = stats.multivariate_normal(cov=0.6**apart).logpdf(y - 1e4 - 0.6 * slopes).sum()
    assert total == pytest.approx(exact, rel=1e-10)
    assert (likelihood.value.shape == (4, 3)) == (shape == (30, 3) and not has_own_means)


def test_a_walk_written_as_a_running_total_mixes_at_once():
    y = np.cumsum(np.random.default_rng(4).normal(0, 0.1, 60)) + np.random.default_rng(5).normal(0, 0.5, 60)

    @cr.model
    def walk(m):
        m.theta = cr.HalfNormal(sd=0.5)
        m.step = cr.Normal(0, sd=m.theta, shape=60)
        m.y = cr.Normal(np.cumsum(m.step), sd=0.5)

    # Under this method steps are sampled, and not integrated out.
    post = walk().given(y=y).fit("nuts", draws=2500, seed=1, repair=False)
    assert post.diagnostics.ess_bulk > 2500
    grid = (np.arange(500) + 0.5) / 1000
    covariances, noise = grid[:, None, None] ** 2 * np.eye(60), 0.25 * np.eye(60)
    assert_matches_algebra(post, "step", grid, -2 * grid**2, covariances, np.tri(60), noise, y[None], 30)


@pytest.mark.parametrize("are_steps_read", [False, True])
def test_steps_that_are_also_read_one_by_one_are_no_walk(are_steps_read):
    @cr.model
    def walk(m):
        m.theta = cr.HalfNormal(sd=1)
        m.step = cr.Normal(0, sd=m.theta, shape=5)
        total = np.cumsum(m.step)
        m.y = cr.Poisson(log_rate=m.step + total / 100 if are_steps_read else total)

    steps = plan.solve(sites_of(walk().given(y=[1, 0, 2, 3, 1])._statement)).latents[-1]
    assert isinstance(steps.distribution, Increments) != are_steps_read


def test_the_mean_of_effects_that_stay_is_not_integrated_out():
    """It would take the effects' priors with it, and leave a funnel whose neck no chain enters."""

    @cr.model
    def rates(m):
        m.mu, m.tau = cr.Normal(0, sd=1, shape=2), cr.HalfNormal(sd=1)
        m.rate = cr.LogNormal(m.mu, sd=m.tau, shape=(3, 2))
        m.y = cr.Poisson(m.rate)

    assert "learned in warm-up: rate" in rates().given(y=[[1, 2], [0, 3], [2, 2]]).explain()
