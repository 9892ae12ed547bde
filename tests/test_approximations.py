"""Modes and normal approximations, against closed forms."""

import numpy as np
import pytest
from monte_carlo import assert_moments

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
    assert "Full-rank" in str(cr.load(tmp_path / "vi.nc", model=spread).update(y=Y))
