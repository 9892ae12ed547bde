"""Compiled fits of the distributions with unusual supports, against closed forms and quadrature."""

import numpy as np
import pytest
from distribution_table import COV
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import credent as cr
from credent.results.convergence import convergence


def assert_mean(draws, expected):
    """Draws by (chain, draw, ...), within five Monte Carlo standard errors."""
    draws = np.asarray(draws, float).reshape(*draws.shape[:2], -1)
    error = draws.std(axis=(0, 1)) / np.sqrt(convergence(draws).ess_bulk)
    assert np.all(abs(draws.mean(axis=(0, 1)) - np.ravel(expected)) <= 5 * error)


def assert_moments(draws, mean, variance):
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, variance)


def assert_matches_grid(draws, grid, log_density):
    weights = special.softmax(log_density)
    mean = np.sum(weights * grid)
    assert_moments(draws, mean, np.sum(weights * (grid - mean) ** 2))


def midpoints(lower, upper, count=400):
    return lower + (upper - lower) * (np.arange(count) + 0.5) / count


@pytest.fixture
def fitted(tmp_path):
    """Fits, and checks the verdict and that the posterior predicts the same after being saved."""

    def fit(model, inputs, **observed):
        post = model(**inputs).given(**observed).fit(seed=1)
        assert post.diagnostics.ok, post.diagnostics
        assert "nan" not in str(post).lower()
        post.save(tmp_path / "fit.nc")
        loaded = cr.load(tmp_path / "fit.nc", model)
        for name in observed:
            assert_array_equal(loaded.predict(seed=2)[name], post.predict(seed=2)[name])
            assert model(**inputs).simulate(draws=3, seed=1)[name].shape[0] == 3
        return post

    return fit


def test_a_correlation(fitted):
    @cr.model
    def model(m):
        m.R = cr.LKJ(2, 2)
        m.y = cr.MultivariateNormal(0, cov=m.R)

    y = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 12)
    r = midpoints(-1, 1)
    likelihood = [stats.multivariate_normal([0, 0], [[1, each], [each, 1]]).logpdf(y).sum() for each in r]
    assert_matches_grid(fitted(model, {}, y=y)["R"][..., 0, 1], r, np.log1p(-r * r) + likelihood)


def test_sampled_correlations_keep_their_prior(fitted):
    @cr.model
    def model(m):
        m.R = cr.LKJ(4, 1.5, shape=2)
        m.y = cr.StudentT(4, m.R[0, 0, 0] + m.R[1, 1, 1], scale=1)

    rows, columns = np.tril_indices(4, -1)
    assert_moments(fitted(model, {}, y=1.0)["R"][..., rows, columns], 0, 1 / 6)


@pytest.mark.parametrize("is_binary", [False, True], ids=["normal", "logistic"])
def test_correlated_intercepts_and_slopes(fitted, is_binary):
    @cr.model
    def model(m, x, group):
        m.mu = cr.Normal(0, sd=2, shape=2)
        m.sd = cr.HalfNormal(sd=1, shape=2)
        m.R = cr.LKJ(2, 2)
        m.b = cr.MultivariateNormal(m.mu, cov=m.sd[:, None] * m.R * m.sd, over=group)
        eta = m.b[group, 0] + m.b[group, 1] * x
        m.y = cr.Bernoulli(logit=eta) if is_binary else cr.Normal(eta, sd=0.5)

    rng = np.random.default_rng(1)
    group, x = np.repeat(np.arange(30), 20), rng.normal(size=600)
    b = rng.multivariate_normal([0.5, -1], [[1, 0.5], [0.5, 0.64]], 30)
    eta = b[group, 0] + b[group, 1] * x
    y = rng.random(600) < special.expit(eta) if is_binary else rng.normal(eta, 0.5)
    post = fitted(model, {"x": x, "group": group}, y=y)
    assert abs(post.mean("R")[0, 1] - 0.625) < 4 * post.sd("R")[0, 1]
    assert post.predict({"x": [0.0, 1.0], "group": [3, 99]}, seed=1)["y"].shape == (4, 1000, 2)


@pytest.mark.parametrize("spread", ["cov", "precision"])
def test_conjugate_matrices(fitted, spread):
    @cr.model
    def model(m):
        m.S = (cr.InverseWishart if spread == "cov" else cr.Wishart)(6, COV)
        m.y = cr.MultivariateNormal(0, **{spread: m.S})

    y = np.random.default_rng(1).multivariate_normal(np.zeros(3), COV, 30)
    if spread == "cov":
        truth = stats.invwishart(36, COV + y.T @ y)
    else:
        truth = stats.wishart(36, np.linalg.inv(np.linalg.inv(COV) + y.T @ y))
    assert_moments(fitted(model, {}, y=y)["S"], truth.mean(), truth.var())


def test_survival_times_censored_by_row(fitted):
    @cr.model
    def model(m, limit):
        m.rate = cr.Gamma(2, rate=1)
        m.time = cr.Exponential(rate=m.rate).censored(upper=limit)

    limit = np.tile([np.inf, 1.0, 2.5], 10)
    time = np.minimum(np.random.default_rng(1).exponential(2, 30), limit)
    time[4] = np.nan
    post = fitted(model, {"limit": limit}, time=time)
    truth = stats.gamma(2 + np.sum(time < limit), scale=1 / (1 + np.nansum(time)))
    assert_moments(post["rate"], truth.mean(), truth.var())
    assert post["time"][..., 4].max() == 1
    predicted = post.predict({"limit": [2.0]}, seed=1)["time"]
    assert_mean(predicted == 2, truth.expect(lambda rate: np.exp(-2 * rate)))


@pytest.mark.parametrize(
    "build", [lambda: cr.Normal(0, sd=1).censored(lower=0), lambda: cr.Hurdle(0.3, cr.Gamma(2, rate=1))]
)
def test_point_masses_cannot_be_latent(build):
    @cr.model
    def model(m):
        m.z = build()
        m.y = cr.Normal(m.z, sd=1)

    with pytest.raises(cr.FitError, match=r"'z'.*masses and a density"):
        model().given(y=0.5).fit(seed=1)


def test_continuous_values_cannot_be_censored_at_an_unknown_bound():
    @cr.model
    def model(m):
        m.limit = cr.HalfNormal(sd=3)
        m.y = cr.Normal(0, sd=1).censored(upper=m.limit)

    with pytest.raises(cr.FitError, match="bound that is not known"):
        model().given(y=[0.5, 1.0, 1.0]).fit(seed=1)


def test_a_censored_count_can_be_latent():
    @cr.model
    def model(m):
        m.z = cr.Poisson(2).censored(upper=2)
        m.y = cr.Normal(m.z, sd=1)

    weights = np.diff([0, *stats.poisson(2).cdf([0, 1]), 1]) * stats.norm.pdf(0.5, [0, 1, 2])
    assert model().given(y=0.5).fit(seed=1).mean("z") == pytest.approx(weights @ [0, 1, 2] / weights.sum())


@pytest.mark.parametrize("kind", ["inflated", "hurdle", "continuous"])
def test_extra_zeros(fitted, kind):
    @cr.model
    def model(m):
        m.p = cr.Beta(1, 1)
        m.rate = cr.Exponential(rate=1)
        base = cr.Gamma(3, rate=m.rate) if kind == "continuous" else cr.Poisson(m.rate)
        m.y = (cr.ZeroInflated if kind == "inflated" else cr.Hurdle)(m.p, base)

    positive, zeros = np.array([1, 1, 2, 2, 2, 3, 3, 4, 6]), 8
    p, rate = np.meshgrid(midpoints(0, 1), midpoints(0, 8))
    if kind == "continuous":
        terms = stats.gamma.logpdf(positive, 3, scale=1 / rate[..., None])
    else:
        terms = stats.poisson.logpmf(positive, rate[..., None])
        terms -= np.log1p(-np.exp(-rate[..., None])) * (kind == "hurdle")
    zero = p + (1 - p) * np.exp(-rate) * (kind == "inflated")
    log_density = zeros * np.log(zero) + len(positive) * np.log1p(-p) + terms.sum(axis=-1) - rate
    post = fitted(model, {}, y=np.append(positive, np.zeros(zeros)))
    assert_matches_grid(post["p"], p, log_density)
    assert_matches_grid(post["rate"], rate, log_density)


@pytest.mark.parametrize("spread", [0.1, 3.0], ids=["funnel", "well determined"])
def test_effects_that_sum_to_zero(fitted, spread):
    @cr.model
    def model(m, team):
        m.sd = cr.HalfNormal(sd=2)
        m.a = cr.ZeroSumNormal(sd=m.sd, over=team)
        m.y = cr.Normal(m.a[team], sd=1)

    team = np.array(list("abcdef"))
    y = np.random.default_rng(1).normal(0, spread, 6)
    post = fitted(model, {"team": team}, y=y)
    assert_array_equal(post.labels("a"), team)
    assert_allclose(post["a"].sum(axis=-1), 0, atol=1e-12)
    sd, centred = midpoints(0, 12, 2000), y - y.mean()
    log_density = -(sd**2) / 8 - 2.5 * np.log1p(sd**2) - 0.5 * (centred @ centred) / (1 + sd**2)
    assert_matches_grid(post["sd"], sd, log_density)
    assert_mean(post["a"], centred * (special.softmax(log_density) @ (sd**2 / (1 + sd**2))))
    assert_mean(post.predict({"team": ["e", "b"]}, seed=1)["y"], post.mean("a")[[4, 1]])
    with pytest.raises(cr.ModelError, match="tied together"):
        post.predict({"team": ["a", "z"]})


def test_each_row_sums_to_zero_with_its_own_sd():
    @cr.model
    def model(m, site, team):
        m.sd = cr.HalfNormal(sd=1, over=site)
        m.a = cr.ZeroSumNormal(sd=m.sd, over=(site, team))

    draws = model(site=[1, 2, 2], team=["a", "b", "c"]).simulate(draws=5, seed=1)["a"]
    assert draws.shape == (5, 2, 3)
    assert_allclose(draws.sum(axis=-1), 0, atol=1e-12)
    with pytest.raises(cr.ShapeError, match="one sd for each vector"):
        cr.ZeroSumNormal(sd=[1, 2, 3], shape=3)
    with pytest.raises(cr.ModelError, match="needs an axis"):
        cr.ZeroSumNormal(sd=1)
