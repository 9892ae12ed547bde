"""Continuous variables of which only an interval is observed, against quadrature."""

import warnings

import numpy as np
import pytest
from monte_carlo import assert_matches_grid, grid_weights
from scipy import special, stats

import credent as cr

X = np.random.default_rng(0).normal(size=40)
LATENT = X + np.random.default_rng(1).normal(size=40)
CUTS = np.array([-0.8, 0.1, 1.0])
SLOPES = np.linspace(-1, 4, 1001)
FLOOR = np.floor(LATENT)
SPELLINGS = {
    "above": (lambda z: z > 0, [0]),
    "below, as a number": (lambda z: (z <= 0).astype(int), [0]),
    "shifted and scaled": (lambda z: (1 - 2 * z > 0) * 1, [0.5]),
    "where": (lambda z: np.where(z >= 0, 1, 0), [0]),
    "digitize": (lambda z: np.digitize(z, CUTS), CUTS),
    "cutpoints out of order": (lambda z: np.sum(z[:, None] < CUTS[[2, 0, 1]], axis=1), CUTS),
    "between": (lambda z: (z > FLOOR) & (z <= FLOOR + 1), np.arange(-9, 9)),
    "rounded": (np.round, np.arange(-9, 9) + 0.5),
    "floored to a grid": (lambda z: np.floor(2 * z), np.arange(-9, 9, 0.5)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_latent_form_gives_the_posterior_of_the_intervals(name):
    reading, cuts = SPELLINGS[name]

    @cr.model
    def model(m, x):
        m.b = cr.Normal(0, sd=2)
        m.z = cr.Normal(m.b * x, sd=1)
        m.y = reading(m.z)

    y = reading(LATENT).astype(float)
    y[0] = np.nan
    post = model(x=X).given(y=y).fit(draws=500, seed=1)
    edges = np.r_[-np.inf, cuts, np.inf]
    lower, upper = (edges[np.digitize(LATENT, cuts) + step] - np.outer(SLOPES, X) for step in (0, 1))
    lower[:, 0], upper[:, 0] = -np.inf, np.inf
    masses = np.where(
        lower > 0, stats.norm.sf(lower) - stats.norm.sf(upper), stats.norm.cdf(upper) - stats.norm.cdf(lower)
    )
    weights = grid_weights(np.log(masses).sum(axis=1) + stats.norm.logpdf(SLOPES, 0, 2))
    assert post.diagnostics.ok
    assert_matches_grid(post["b"], SLOPES, weights)
    for row in (0, 1):
        mean, variance = stats.truncnorm.stats(lower[:, row], upper[:, row], loc=SLOPES * X[row])
        assert_matches_grid(post["z"][..., row], mean, weights, variance)


def test_unknown_cutpoints_agree_with_the_ordered_logistic():
    @cr.model
    def model(m, x, is_latent):
        m.b, m.cuts = cr.Normal(0, sd=2), cr.Normal(0, sd=2, shape=3).ordered()
        if is_latent:
            m.z = cr.Logistic(m.b * x, scale=1)
            m.y = np.searchsorted(m.cuts, m.z)
        else:
            m.y = cr.OrderedLogistic(m.b * x, m.cuts)

    problems = (model(x=X, is_latent=flag).given(y=np.digitize(LATENT, CUTS)) for flag in (True, False))
    latent, direct = (problem.fit(seed=1).summary("b", "cuts") for problem in problems)
    assert (abs(latent["mean"] - direct["mean"]) < 4.5 * np.hypot(latent["mcse"], direct["mcse"])).all()


def test_known_parameters_give_an_exact_answer():
    @cr.model
    def model(m):
        m.wait = cr.Exponential(rate=0.5)
        m.is_late = m.wait > 3

    post = model().given(is_late=True).fit(seed=1)
    assert post.method == "exact"
    assert (post.mean("wait"), post.log_evidence().value) == pytest.approx((5, -1.5))


def test_loo_is_the_same_for_a_latent_variable_a_factor_and_a_distribution():
    y = LATENT > 0

    @cr.model
    def probit(m, x, form):
        m.b = cr.Normal(0, sd=2)
        direct = cr.Bernoulli(special.ndtr(m.b * x))
        if form == "latent":
            m.z = cr.Normal(m.b * x, sd=1)
            m.y = m.z > 0
        else:
            m.y = cr.Factor(direct.logpdf(y)) if form == "factor" else direct

    latent, direct = (probit(x=X, form=form).given(y=y).fit(seed=1).loo() for form in ("latent", "direct"))
    by_factor = probit(x=X, form="factor").fit(seed=1)
    for other in (latent, by_factor.loo("y")):
        np.testing.assert_allclose(other.elpd_i, direct.elpd_i, atol=0.05)
    with pytest.raises(cr.ModelError, match=r"name it: loo\('y'\)"):
        by_factor.loo()


def test_a_latent_variable_with_no_cdf_is_left_to_the_sampler():
    @cr.distribution
    def bell(x, centre):
        return cr.Normal(centre, sd=1).logpdf(x)

    @cr.model
    def model(m):
        m.b = cr.Normal(0, sd=1)
        m.z = bell(m.b)
        m.y = m.z > 0

    with warnings.catch_warnings(action="ignore", category=cr.ConvergenceWarning):
        post = model().given(y=True).fit(seed=1, repair=False)
    grid = np.linspace(-6, 6, 1001)
    assert_matches_grid(post["b"], grid, grid_weights(stats.norm.logpdf(grid) + stats.norm.logcdf(grid)))


@pytest.mark.parametrize("name", ["above", "digitize"])
def test_new_rows_get_latent_values_of_their_own(name):
    reading, cuts = SPELLINGS[name]

    @cr.model
    def model(m, x):
        m.b = cr.Normal(0, sd=2)
        m.z = cr.Normal(m.b * x, sd=1)
        m.y = reading(m.z)

    post = model(x=X).given(y=reading(LATENT)).fit(draws=500, seed=1)
    # As many rows as before, so that reusing the fitted ones would go unnoticed by the shapes.
    shares = (post.predict(x=-X, seed=1)["y"] > 0).mean(axis=(0, 1))
    expected = stats.norm.sf(cuts[0], post["b"][..., None] * -X).mean(axis=(0, 1))
    assert (abs(shares - expected) < 4.5 * np.sqrt(expected * (1 - expected) / 2000)).all()


@pytest.mark.parametrize("reading", [lambda z: np.sum(z > 0), lambda z: z > z.mean(), lambda z: z[::-1] > 0])
def test_new_rows_are_refused_if_the_observation_combines_the_latent_values(reading):
    @cr.model
    def model(m, x):
        m.z = cr.Normal(x, sd=1)
        m.y = reading(m.z)

    x = np.array([-1.0, 1.0])
    post = model(x=x).given(y=reading(x)).fit(method="rejection", draws=50, seed=1)
    with pytest.raises(cr.ModelError, match="tied together"):
        post.predict(x=[0.0, 1.0, 2.0])
