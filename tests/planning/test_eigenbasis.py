"""Normal vectors in a fixed basis, and the priors found in penalties, against SciPy and quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_matches_grid, grid_weights
from scipy import linalg, stats

import credent as cr
from credent.graph.evaluate import evaluate_once
from credent.planning import plan
from credent.planning.sites import sites_of

SIZE = 8
RING = np.roll(np.eye(SIZE), 1, axis=0) + np.roll(np.eye(SIZE), -1, axis=0)
MAP = RING + np.fliplr(np.diag([0, 1.0, 0, 0, 0, 0, 1, 0]))
NEIGHBOURS, IDENTITY = np.diag(MAP.sum(axis=1)), np.eye(SIZE)
KINSHIP = np.exp(-np.abs(np.arange(SIZE)[:, None] - np.arange(SIZE)) / 2)
X = np.column_stack([np.linspace(-1, 1, SIZE), np.cos(np.arange(SIZE))])
Y = np.array([0.9, 1.4, 0.2, -0.3, -1.6, -0.8, 0.1, 0.5])

DIAGONAL = {
    "areal": lambda a, b: {"precision": (NEIGHBOURS - a * MAP) / b**2},
    "blended": lambda a, b: {"precision": b * (a * (NEIGHBOURS - MAP) + (1 - a) * IDENTITY)},
    "genetic": lambda a, b: {"cov": a**2 * KINSHIP + np.diag(b * np.arange(1, SIZE + 1))},
    "autoregressive": lambda a, b: {"precision": (IDENTITY - a * RING / 2) @ (IDENTITY - a * RING / 2) / b},
}
NOT_DIAGONAL = {
    "three that do not commute": lambda a, b: {"cov": a * KINSHIP + b * NEIGHBOURS + IDENTITY},
    "an unknown range": lambda a, b: {"cov": b * KINSHIP**a},
}


def planned_log_density(problem, point):
    sites = plan.solve(sites_of(problem._statement))
    terms = [term for site in sites.latents + sites.likelihoods for term in site.terms()]
    values = {site.value: point[site.name] for site in sites.latents}
    return sum(evaluate_once(term, values).sum() for term in terms + [term for _, term in sites.factors])


@pytest.mark.parametrize("form", [*DIAGONAL, *NOT_DIAGONAL])
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.floats(0.01, 0.99), st.floats(0.05, 20), st.sampled_from([(), (3,)]), st.booleans())
def test_the_density_is_unchanged(form, a, b, rows, is_latent):
    spread = (DIAGONAL | NOT_DIAGONAL)[form]

    @cr.model
    def model(m):
        m.a, m.b = cr.Uniform(0, 1), cr.Exponential(rate=1)
        m.c = cr.StudentT(3, 0, scale=1, shape=2)
        m.u = cr.MultivariateNormal(m.a + X @ m.c + np.zeros((*rows, SIZE)), **spread(m.a, m.b))
        if is_latent:
            m.y = cr.Laplace(m.u, scale=1)

    point = {"a": a, "b": b, "c": np.array([0.3, -2]), "u": np.cos(np.arange(SIZE * 3)).reshape(3, SIZE)}
    point["u"] = point["u"] if rows else point["u"][0]
    problem = model().given(**{"y" if is_latent else "u": point["u"]})
    assert ("made diagonal" in problem.explain()) == (form in DIAGONAL)
    ((kind, matrix),) = spread(a, b).items()
    normal = stats.multivariate_normal(a + X @ point["c"], matrix if kind == "cov" else np.linalg.inv(matrix))
    priors = -b + stats.t.logpdf(point["c"], 3).sum() - is_latent * point["u"].size * np.log(2)
    exact = normal.logpdf(point["u"]).sum() + priors
    assert planned_log_density(problem, point) == pytest.approx(exact, rel=1e-9)


def assert_density_is_unchanged(mean, cov, y):
    @cr.model
    def model(m):
        m.a, m.c = cr.Gamma(2, rate=1), cr.StudentT(3, 0, scale=1, shape=(2, 2))
        m.y = cr.MultivariateNormal(mean(m.c), cov=cov(m.a))

    problem, point = model().given(y=y), {"a": 0.7, "c": np.array([[0.3, -2], [1, 0.5]])}
    assert "made diagonal" in problem.explain()
    assert planned_log_density(problem, point) == pytest.approx(problem.log_density(**point), rel=1e-10)


@pytest.mark.parametrize(
    "mean",
    [
        lambda c: (X @ c[:, :1]).ravel(),
        lambda c: (X[:4] @ c).ravel(),
        lambda c: (c[0, 0] * X[:4]).ravel(),
        lambda c: X[:1] @ c[0],
        lambda c: c[0][np.arange(SIZE) % 2] * Y - c[1][np.arange(SIZE) // 4],
    ],
)
def test_a_mean_may_be_put_together_in_any_shape(mean):
    assert_density_is_unchanged(mean, lambda a: a * KINSHIP, Y)


def test_an_element_in_huge_units_does_not_hide_the_others():
    units = np.r_[1e7, np.ones(SIZE - 1)]
    first, second = (linalg.block_diag(1e14, x[1:, 1:]) for x in (KINSHIP, NEIGHBOURS))
    assert_density_is_unchanged(lambda c: c[0, 0] * units, lambda a: a * first + second, Y * units)


def assert_matches_normal_algebra(post, grid, precisions, log_prior, vector="u"):
    """u has these precisions at the points of a grid, and Y is u with noise of sd 0.5."""
    covariances = np.linalg.inv(precisions + 4 * IDENTITY)
    means = covariances @ (4 * Y)
    weights = grid_weights(log_prior + 0.5 * np.linalg.slogdet(covariances)[1] + 2 * means @ Y)
    assert post.diagnostics.ok
    assert_matches_grid(post[vector][..., 2], means[..., 2], weights, covariances[..., 2, 2])
    for name, points in grid.items():
        assert_matches_grid(post[name], points, weights)


def test_an_areal_model_matches_quadrature():
    @cr.model
    def areal(m):
        m.rho, m.tau = cr.Uniform(0, 1), cr.HalfNormal(sd=1)
        m.u = cr.MultivariateNormal(0, **DIAGONAL["areal"](m.rho, m.tau))
        m.y = cr.Normal(m.u, sd=0.5)

    post = areal().given(y=Y).fit(draws=10_000, seed=1)
    assert "made diagonal" in post.explain() and "learned in warm-up: u" in post.explain()
    rho, tau = (np.arange(100)[:, None] + 0.5) / 100, (np.arange(120) + 0.5) / 24
    precisions = (NEIGHBOURS - rho[..., None, None] * MAP) / tau[:, None, None] ** 2
    log_prior = 0.5 * np.linalg.slogdet(precisions)[1] - 0.5 * tau**2
    assert_matches_normal_algebra(post, {"rho": rho, "tau": tau}, precisions, log_prior)


@pytest.mark.parametrize("prior", [cr.Flat(shape=SIZE), cr.Normal(0, sd=2, shape=SIZE)])
def test_a_smoother_written_with_a_penalty_matches_quadrature(prior):
    @cr.model
    def smoother(m):
        m.u = prior
        m.tau = cr.HalfNormal(sd=0.3)
        m.penalty = cr.Factor(cr.Normal(0, sd=m.tau).logpdf(np.diff(m.u, 2)))
        m.y = cr.Normal(m.u, sd=0.5)

    post = smoother().given(y=Y).fit(draws=10_000, seed=1, repair=False)
    assert "quadratic penalty on u" in post.explain()
    tau, differences = (np.arange(600) + 0.5) / 300, np.diff(IDENTITY, 2, axis=0)
    precisions = differences.T @ differences / tau[:, None, None] ** 2 + prior.is_proper * IDENTITY / 4
    log_prior = -len(differences) * np.log(tau) - 0.5 * (tau / 0.3) ** 2
    assert_matches_normal_algebra(post, {"tau": tau}, precisions, log_prior)


@pytest.mark.parametrize(("level", "unit"), [(1e9, 1.0), (0.0, 1e8)])
def test_a_smoother_works_far_from_the_scale_of_one(level, unit):
    @cr.model
    def smoother(m):
        m.u, m.scale = cr.Normal(level, sd=2 * unit, shape=SIZE), cr.HalfNormal(sd=0.3 * unit)
        m.penalty = cr.Factor(cr.Normal(0, sd=m.scale).logpdf(np.diff(m.u)))
        m.y = cr.Normal(m.u, sd=0.5 * unit)
        m.tau, m.shifted = m.scale / unit, (m.u - level) / unit

    post = smoother().given(y=level + unit * Y).fit(draws=5000, seed=1, repair=False)
    tau, differences = (np.arange(600) + 0.5) / 300, np.diff(IDENTITY, axis=0)
    precisions = differences.T @ differences / tau[:, None, None] ** 2 + IDENTITY / 4
    log_prior = -len(differences) * np.log(tau) - 0.5 * (tau / 0.3) ** 2
    assert_matches_normal_algebra(post, {"tau": tau}, precisions, log_prior, "shifted")


@pytest.mark.parametrize("is_one_factor", [False, True])
def test_a_stiff_constraint_does_not_hide_the_weight_of_a_penalty(is_one_factor):
    @cr.model
    def smoother(m):
        m.u, m.tau = cr.Flat(shape=SIZE), cr.HalfNormal(sd=0.3)
        terms = [cr.Normal(0, sd=m.tau).logpdf(np.diff(m.u)).sum(), cr.Normal(0, sd=0.01).logpdf(m.u.sum())]
        m.penalty = cr.Factor(sum(terms) if is_one_factor else terms[0])
        m.constraint = cr.Factor(0.0 if is_one_factor else terms[1])
        m.y = cr.Normal(m.u, sd=0.5)

    tau, u = plan.solve(sites_of(smoother().given(y=Y)._statement)).latents
    narrow, wide = (evaluate_once(u.distribution.resembles.sd, {tau.value: value}) for value in (0.1, 1.0))
    assert np.median(wide / narrow) == pytest.approx(10)


def test_a_likelihood_written_as_a_factor_is_left_alone():
    rows = np.random.default_rng(1).normal(size=(200, SIZE))

    @cr.model
    def regression(m):
        m.u, m.sigma = cr.Normal(0, sd=1, shape=SIZE), cr.HalfNormal(sd=1)
        m.fit = cr.Factor(cr.Normal(rows @ m.u, sd=m.sigma).logpdf(rows[:, 0] ** 3))

    assert "quadratic" not in regression().explain()


def test_a_penalty_that_is_not_quadratic_is_left_alone():
    @cr.model
    def steps(m):
        m.u, m.tau = cr.Flat(shape=SIZE), cr.HalfNormal(sd=1)
        m.penalty = cr.Factor(cr.Laplace(0, scale=m.tau).logpdf(np.diff(m.u)))
        m.y = cr.Normal(m.u, sd=0.5)

    assert "quadratic" not in steps().given(y=Y).explain()
