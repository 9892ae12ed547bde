"""Modes and normal approximations, against closed forms."""

import warnings

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import stats

import credent as cr

X = np.linspace(0, 1, 12)
Y = np.random.default_rng(1).normal(np.sin(3 * X), 0.3)
PRIOR_VARIANCE, NOISE_VARIANCE = 4.0, 0.09


@cr.model
def polynomial(m, powers):
    m.w = cr.Normal(0, var=PRIOR_VARIANCE, shape=powers.shape[1])
    m.y = cr.Normal(powers @ m.w, var=NOISE_VARIANCE)


@cr.model
def spread(m):
    m.mu = cr.Flat()
    m.sigma = cr.HalfFlat()
    m.variance = m.sigma**2
    m.y = cr.Normal(m.mu, sd=m.sigma)


def regression(degree, penalty):
    powers = np.vander(X, degree + 1)
    inverse = np.linalg.inv(powers.T @ powers + penalty * np.eye(degree + 1))
    return polynomial(powers=powers).given(y=Y), inverse @ powers.T @ Y, NOISE_VARIANCE * np.diag(inverse)


@pytest.mark.parametrize("degree", [0, 2, 5])
@pytest.mark.parametrize(("method", "penalty"), [("map", NOISE_VARIANCE / PRIOR_VARIANCE), ("mle", 0)])
def test_modes_are_ridge_regression_and_least_squares(method, penalty, degree):
    problem, mean, variance = regression(degree, penalty)
    post = problem.fit(method=method, seed=degree)
    assert post["w"].shape == (1, 1, degree + 1)
    assert post.mean("w") == pytest.approx(mean, rel=1e-5)
    assert post.sd("w") == pytest.approx(np.sqrt(variance), rel=1e-4)


def test_a_scale_is_optimised_without_a_jacobian_and_survives_saving(tmp_path):
    post = spread().given(y=Y).fit(method="map", seed=1)
    post.save(tmp_path / "mode.nc")
    for found in (post, cr.load(tmp_path / "mode.nc")):
        assert found.mean("sigma") == pytest.approx(Y.std())
        assert found.sd("sigma") == pytest.approx(Y.std() / np.sqrt(24), rel=1e-4)
        assert found.summary().loc["variance", "sd"] == pytest.approx(Y.var() / np.sqrt(6), rel=1e-4)
        assert "point estimate" in str(found)
        with pytest.raises(cr.ModelError, match="no intervals"):
            found.interval("mu")


@pytest.mark.parametrize("options", [{"method": "laplace"}, {"method": "vi", "family": "fullrank"}])
def test_a_normal_posterior_comes_out_exact(options):
    problem, mean, variance = regression(3, NOISE_VARIANCE / PRIOR_VARIANCE)
    post = problem.fit(seed=1, **options)
    assert post.diagnostics.ok
    assert post.diagnostics.elbo == pytest.approx(problem.fit(seed=1).log_evidence().value, abs=1e-4)
    for at in range(4):
        assert_moments(post["w"][..., at], mean[at], variance[at])


def test_mean_field_fails_its_checks_on_strongly_correlated_variables():
    with pytest.warns(cr.ConvergenceWarning, match="approximation is poor"):
        regression(5, 0)[0].fit(method="vi", seed=1)


def test_an_unbounded_likelihood_fails_its_checks():
    with pytest.warns(cr.ConvergenceWarning, match="sigma"):
        spread().given(y=[1.0, 1.0]).fit(method="mle", seed=1)


def test_a_discrete_unknown_has_no_mode_to_climb_to():
    @cr.model
    def switch(m):
        m.on = cr.Bernoulli(0.5)
        m.y = cr.Normal(m.on, sd=1)

    with pytest.raises(cr.FitError, match="discrete"):
        switch().given(y=1.0).fit(method="map")


def test_a_bounded_mean_has_the_sample_mean_as_its_estimate():
    @cr.model
    def meter(m):
        m.volts = cr.Uniform(4.5, 5.5)
        m.reading = cr.Normal(m.volts, sd=1)

    post = meter().given(reading=[5.5377, 6.8339, 2.7412, 5.8622, 5.3188]).fit(method="mle", seed=1)
    assert (post.mean("volts"), post.sd("volts")) == pytest.approx((5.25876, 5**-0.5), rel=1e-5)


def test_a_loaded_fit_updates_in_its_own_family(tmp_path):
    spread().given(y=np.tile(Y, 20)).fit(method="vi", family="fullrank", seed=1).save(tmp_path / "vi.nc")
    loaded = cr.load(tmp_path / "vi.nc", model=spread)
    assert "Full-rank" in str(loaded.update(y=Y))
    assert "Mean-field" in str(loaded.update(y=Y, family="meanfield"))


def test_higher_degrees_fit_the_points_better_and_the_curve_worse():
    between = np.linspace(0, 1, 101)
    misses = {}
    for degree in (3, 9):
        weights = regression(degree, 1e-12)[0].fit(method="mle", seed=1).mean("w")
        misses[degree] = (
            np.std(np.polyval(weights, X) - Y),
            np.std(np.polyval(weights, between) - np.sin(3 * between)),
        )
    assert misses[9][0] < misses[3][0]
    assert misses[9][1] > misses[3][1]


@cr.model
def counts(m):
    m.rate = cr.Gamma(2, rate=1)
    m.y = cr.Poisson(m.rate)


@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
@pytest.mark.parametrize(("method", "shift"), [("laplace", 0), ("vi", 0.5)])
def test_a_skewed_posterior_gets_each_methods_own_normal(method, shift):
    """In log(rate) a Gamma(k, r) has its mode at log(k / r), and its best normal lies 1 / 2k below that."""
    problem, k, r = counts().given(y=[3, 5, 4]), 14, 4
    assert "log(rate)" in problem.explain(method)
    logs = np.log(problem.fit(method=method, seed=1)["rate"])
    assert_moments(logs, np.log(k / r) - shift / k, 1 / k)


@pytest.mark.parametrize("method", ["laplace", "vi"])
def test_effects_written_centred_have_an_approximation(method):
    @cr.model
    def trials(m, group):
        m.tau = cr.LogNormal(-1, sd=0.5)
        m.effect = cr.Normal(0, sd=m.tau, over=group)
        m.y = cr.Bernoulli(logit=m.effect[group])

    @cr.model
    def loose(m, group):
        m.tau = cr.HalfNormal(sd=0.3)
        m.effect = cr.Normal(0, sd=m.tau, over=group)
        m.y = cr.Bernoulli(logit=m.effect[group])

    group, y = np.repeat(np.arange(6), 4), np.tile([0, 1, 1, 0], 6)
    with warnings.catch_warnings(action="ignore", category=cr.ConvergenceWarning):
        near, scored = (model(group=group).given(y=y).fit(method, seed=1) for model in (trials, loose))
    assert "standard scores of effect" in str(scored)
    for post in (near, scored):
        assert_mean(post["effect"], 0)


def test_a_redundant_parameter_makes_the_optimum_flat():
    @cr.model
    def twice(m):
        m.a = cr.Flat()
        m.b = cr.Flat()
        m.y = cr.Normal(m.a + m.b, sd=1)

    with pytest.warns(cr.ConvergenceWarning, match="optimum is flat"):
        twice().given(y=Y).fit(method="mle", seed=1)


def test_an_optimum_on_a_bound_is_reported():
    @cr.model
    def coin(m):
        m.p = cr.Uniform(0, 1)
        m.y = cr.Bernoulli(m.p)

    with pytest.warns(cr.ConvergenceWarning, match="edge of the support of p"):
        assert coin().given(y=[1, 1, 1]).fit(method="mle", seed=1).mean("p") == pytest.approx(1)


def test_rival_modes_are_reported_and_the_highest_is_kept():
    @cr.model
    def square(m):
        m.x = cr.Normal(0.1, sd=2)
        m.y = cr.Normal(m.x**2, sd=0.1)

    with pytest.warns(cr.ConvergenceWarning, match="several modes"):
        post = square().given(y=4.0).fit(method="map", starts=20, seed=1)
    assert post.mean("x") == pytest.approx(2, abs=0.01)


def test_missing_elements_of_normal_vectors_are_integrated_and_not_optimised():
    @cr.model
    def pairs(m):
        m.r = cr.Uniform(-1, 1)
        m.y = cr.MultivariateNormal(0, cov=[[1, m.r], [m.r, 1]])

    y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 30)
    y[:12, 1] = y[0, 0] = np.nan
    r = np.linspace(0, 0.99, 9901)[:, None]
    logs = stats.norm.logpdf(y[12:, 1], r * y[12:, 0], np.sqrt(1 - r**2)).sum(axis=1)
    post = pairs().given(y=y).fit("mle", seed=1)
    assert post.diagnostics.ok and post.mean("r") == pytest.approx(r[logs.argmax(), 0], abs=1e-4)
    assert post.sample_stats["lp"].item() == pytest.approx(logs.max() + stats.norm.logpdf(y[1:, 0]).sum())


def test_a_likelihood_that_optimises_missing_covariates_fails_its_checks():
    @cr.model
    def line(m):
        m.s = cr.HalfFlat()
        m.x = cr.Normal(0, sd=m.s, shape=4)
        m.y = cr.Normal(m.x, sd=1)

    with pytest.warns(cr.ConvergenceWarning, match="missing values of x"):
        line().given(x=[1, -2, np.nan, 3], y=[1, -1, 0, 2]).fit("mle", seed=1)


@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
@pytest.mark.parametrize(
    ("method", "law"),
    [
        # The sd comes out as 0.6 for 1, as 2.2 for 1, and as 0.87 for 1.7.
        ("vi", cr.MultivariateNormal(0, cov=[[1, 0.8], [0.8, 1]])),
        ("laplace", cr.Gamma(1, rate=1)),
        ("laplace", cr.StudentT(3, 0, scale=1)),
    ],
)
def test_no_seed_passes_an_approximation_with_the_wrong_spread(method, law):
    @cr.model
    def alone(m):
        m.x = law
        m.nothing = cr.Factor(0 * m.x)

    assert not any(alone().fit(method, seed=seed, draws=10).diagnostics.ok for seed in range(8))
