"""Importance sampling, rejection, SMC and Metropolis against closed forms and quadrature."""

import numpy as np
import pytest
from monte_carlo import MOST_ERRORS, assert_matches_grid, assert_mean, assert_moments, grid_weights
from scipy import special, stats

import credent as cr

METHODS = ["importance", "rejection", "smc", "metropolis"]
MASS = np.array([0.0, 0.1, 0.2, 0.2, 0.1, 0.4])


@cr.model
def coin(m):
    m.bias = cr.Beta(1, 3)
    m.heads = cr.Binomial(100, m.bias)


@cr.model
def unnormalised_mass(m, weights=7 * MASS):
    m.x = cr.DiscreteUniform(0, 5)
    m.mass = cr.Factor(np.log(weights[m.x]))


@cr.model
def mean_of(m, prior):
    m.mu = prior()
    m.y = cr.Normal(m.mu, sd=1)


@cr.model
def line(m, x):
    m.a = cr.Normal(0, var=100)
    m.b = cr.Normal(0, var=100)
    m.precision = cr.Gamma(0.1, rate=0.1)
    m.y = cr.Normal(m.a * x + m.b, precision=m.precision)


TOSSES = coin().given(heads=70)


def assert_evidence(post, exact):
    assert abs(post.evidence.value - exact) < MOST_ERRORS * post.evidence.error < 0.5


def assert_has_the_mass(post):
    assert post.diagnostics.ok
    assert post["x"].dtype.kind == "i"
    assert not (post["x"] == 0).any()
    assert_mean(post["x"][..., None] == np.arange(1, 6), MASS[1:])


def assert_is_the_coins_posterior(post):
    assert post.diagnostics.ok
    assert_moments(post["bias"], *stats.beta(71, 33).stats())


@pytest.mark.parametrize("method", METHODS)
def test_a_conjugate_posterior_is_sampled_and_behaves_as_any_other(method, tmp_path):
    post = TOSSES.fit(method, seed=1)
    assert post.method == method
    assert_is_the_coins_posterior(post)
    assert "Checks passed" in str(post)
    assert post.summary().index.tolist() == ["bias"]
    assert str(TOSSES.explain(method)) == str(post.explain())
    assert "grid" not in post.explain()
    np.testing.assert_array_equal(TOSSES.fit(method, seed=1, threads=1)["bias"], post["bias"])
    post.save(tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc", model=coin)
    assert str(loaded) == str(post)
    assert loaded.evidence == post.evidence
    assert_mean(loaded.predict(seed=2)["heads"], 100 * 71 / 104)
    if method in ("importance", "smc"):
        assert_evidence(post, -5.8764869224)
        assert loaded.log_evidence() == post.evidence


@pytest.mark.parametrize("method", METHODS)
def test_a_mass_known_up_to_a_constant(method):
    assert_has_the_mass(unnormalised_mass().fit(method, seed=2))


@pytest.mark.parametrize("method", METHODS)
def test_counts_a_simplex_and_a_bound_that_the_data_set(method):
    @cr.model
    def mixed(m):
        m.n = cr.Poisson(12.0)
        m.seen = cr.Binomial(m.n, 0.5)
        m.shares = cr.Dirichlet([1.0, 2.0, 3.0])
        m.kind = cr.Categorical(m.shares)
        m.top = cr.Uniform(0, 3)
        m.below = cr.Uniform(0, m.top)

    post = mixed().given(seen=7, kind=0, below=1.0).fit(method, seed=3)
    assert post.diagnostics.ok
    assert_moments(post["n"], 13.0, 6.0)
    shares = stats.dirichlet([2, 2, 3])
    assert_moments(post["shares"], shares.mean(), shares.var())
    assert_moments(post["top"], *stats.loguniform(1, 3).stats())
    if post.evidence:
        assert_evidence(post, stats.poisson(6).logpmf(7) + np.log(1 / 6) + np.log(np.log(3) / 3))


@pytest.mark.parametrize("method", METHODS)
def test_dice_whose_sum_is_known(method):
    @cr.model
    def dice(m):
        m.faces = cr.DiscreteUniform(1, 6, shape=2)
        m.total = np.sum(m.faces)

    post = dice().given(total=9).fit(method, seed=4)
    assert (post["faces"].sum(axis=-1) == 9).all()
    assert_mean(post["faces"][..., :1] == np.arange(3, 7), 0.25)


@pytest.mark.parametrize("method", ["smc", "metropolis"])
def test_a_line_with_unknown_noise_matches_quadrature(method):
    x = np.linspace(0, 1, 21)
    y = 6 * x + 2 + 2 * np.random.default_rng(0).standard_normal(21)
    design, precisions = np.column_stack([x, np.ones(21)]), np.linspace(0.005, 2.5, 500)
    log_joint = stats.gamma(0.1, scale=10).logpdf(precisions) + [
        stats.multivariate_normal(cov=100 * design @ design.T + np.eye(21) / p).logpdf(y) for p in precisions
    ]
    covariances = np.linalg.inv(precisions[:, None, None] * design.T @ design + np.eye(2) / 100)
    means, weights = precisions[:, None] * (covariances @ (design.T @ y)), grid_weights(log_joint)

    post = line(x=x).given(y=y).fit(method, seed=5)
    assert post.diagnostics.ok
    assert_matches_grid(post["precision"], precisions, weights)
    for at, name in enumerate("ab"):
        assert_matches_grid(post[name], means[:, at], weights, covariances[:, at, at])
    if method == "smc":
        assert_evidence(post, special.logsumexp(log_joint) + np.log(0.005))


def test_smc_weighs_separated_modes():
    @cr.model
    def square(m):
        m.x = cr.Normal(1, sd=3)
        m.y = cr.Normal(m.x**2, sd=0.1)

    grid = np.linspace(-6, 6, 240_001)
    log_joint = stats.norm(1, 3).logpdf(grid) + stats.norm(grid**2, 0.1).logpdf(25)
    post = square().given(y=25.0).fit("smc", seed=6)
    assert post.diagnostics.ok
    assert_mean(post["x"] > 0, grid_weights(log_joint)[grid > 0].sum())
    assert_matches_grid(post["x"], grid, grid_weights(log_joint))
    assert_evidence(post, special.logsumexp(log_joint) + np.log(grid[1] - grid[0]))


@pytest.mark.parametrize("method", ["importance", "smc"])
@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
def test_the_evidences_error_is_honest(method):
    found = [TOSSES.fit(method, draws=100, seed=seed, particles=2000).evidence for seed in range(20)]
    squares = sum(((each.value + 5.8764869224) / each.error) ** 2 for each in found)
    assert stats.chi2(20).ppf(1e-4) < squares < stats.chi2(20).isf(1e-4)


def test_smc_moves_fairly_between_values_whose_differences_round():
    @cr.model
    def choice(m):
        m.level = cr.Finite({0.1: 0.5, 0.7: 0.5})
        m.hit = cr.Bernoulli(m.level)

    assert_mean(choice().given(hit=0).fit("smc", draws=20_000, seed=1)["level"] == 0.7, 0.25)


def test_metropolis_reports_an_improper_posterior():
    @cr.model
    def separated(m):
        m.logit = cr.Flat()
        m.hit = cr.Bernoulli(logit=m.logit)

    with pytest.warns(cr.ConvergenceWarning, match="runs away"):
        separated().given(hit=1).fit("metropolis", seed=1)


def test_one_smc_run_cannot_be_checked():
    with pytest.warns(cr.ConvergenceWarning, match="only one"):
        TOSSES.fit("smc", chains=1, seed=1)


def test_metropolis_learns_scales_that_differ_by_millions():
    sd = np.array([1e-5, 1.0, 100.0])
    covariance = (0.99 + 0.01 * np.eye(3)) * sd * sd[:, None]

    @cr.model
    def ridge(m):
        m.x = cr.Flat(shape=3)
        m.y = cr.MultivariateNormal(m.x, cov=covariance)

    post = ridge().given(y=[1.0, 2.0, 3.0]).fit("metropolis", seed=7)
    assert post.diagnostics.ok
    assert 0.15 < post.diagnostics.acceptance_rate < 0.5
    assert_moments(post["x"], np.array([1.0, 2.0, 3.0]), sd**2)


def test_metropolis_corrects_for_asymmetric_proposals():
    upwards = {"x": lambda x: cr.Binomial(5, (x + 2) / 8)}
    assert_has_the_mass(unnormalised_mass().fit("metropolis", seed=8, proposal=upwards))
    stretching = {"bias": lambda bias: cr.LogNormal(np.log(bias) + 0.05, sd=0.15)}
    assert_is_the_coins_posterior(TOSSES.fit("metropolis", seed=8, proposal=stretching))


@pytest.mark.parametrize("method", ["importance", "rejection", "metropolis"])
def test_a_proposal_may_stray_outside_the_support(method):
    post = TOSSES.fit(method, seed=9, proposal={"bias": cr.StudentT(3, 0.75, scale=0.1)})
    assert_is_the_coins_posterior(post)
    if method == "importance":
        assert post.diagnostics.pareto_k < 0.5
        assert_evidence(post, -5.8764869224)


def test_children_of_a_proposed_variable_come_from_their_priors():
    @cr.model
    def scaled(m):
        m.tau = cr.HalfNormal(sd=1)
        m.effect = cr.Normal(0, sd=m.tau)
        m.y = cr.Normal(m.effect, sd=1)

    post = scaled().given(y=2.0).fit("importance", seed=10, proposal={"tau": cr.Normal(1, sd=2)})
    tau = np.linspace(0.0005, 7.9995, 8000)
    weights = grid_weights(stats.norm.logpdf(tau) + stats.norm(0, np.hypot(1, tau)).logpdf(2.0))
    shrinkage = tau**2 / (1 + tau**2)
    assert_matches_grid(post["tau"], tau, weights)
    assert_matches_grid(post["effect"], 2 * shrinkage, weights, shrinkage)


def test_rejection_reports_its_rate_and_refuses_a_violated_envelope():
    envelope = {"x": cr.DiscreteUniform(1, 5)}
    # The target is 7 MASS / 6, and the envelope's mass is a fifth.
    lowest = np.log(7 * 0.4 / 6 * 5)
    post = unnormalised_mass().fit("rejection", seed=11, proposal=envelope, log_bound=lowest + np.log(2))
    assert_has_the_mass(post)
    assert abs(post.diagnostics.acceptance_rate - 0.25) < MOST_ERRORS * np.sqrt(0.25 * 0.75 / 100_000)
    with pytest.raises(cr.CredentError, match="envelope is violated at x = 5"):
        unnormalised_mass().fit("rejection", seed=11, proposal=envelope, log_bound=lowest - 0.01)


def test_a_prior_far_from_the_data_is_not_trusted():
    problem = mean_of(prior=lambda: cr.Normal(0, sd=0.5)).given(y=np.full(20, 6.0))
    with pytest.warns(cr.ConvergenceWarning, match="Pareto k"):
        assert not problem.fit("importance", seed=12).diagnostics.ok
    with pytest.raises(cr.CredentError, match="hopeless"):
        problem.fit("rejection", seed=12)
    assert_moments(problem.fit("smc", seed=12)["mu"], 5.0, 1 / 24)


def test_a_flat_prior_needs_a_proposal_and_has_no_evidence():
    problem = mean_of(prior=lambda: cr.Flat()).given(y=1.0)
    for method in ("importance", "rejection", "smc"):
        with pytest.raises(cr.CredentError, match="improper prior"):
            problem.fit(method)
    post = problem.fit("importance", seed=13, proposal={"mu": cr.Cauchy(0, scale=2)})
    assert_moments(post["mu"], 1.0, 1.0)
    assert post.evidence is None


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("importance", {"proposal": cr.Beta(1, 1)}, "by name"),
        ("importance", {"proposal": {"bais": cr.Beta(1, 1)}}, "not sampled"),
        ("importance", {"proposal": {"bias": 0.5}}, "must be a distribution"),
        ("importance", {"proposal": {"bias": cr.Bernoulli(0.5)}}, "must be continuous"),
        ("importance", {"proposal": {"bias": cr.Beta([1, 2], 1)}}, r"shape \(2,\)"),
        ("importance", {"proposal": {"bias": cr.Flat()}}, "integrates to one"),
        ("importance", {"particles": 0}, "whole number"),
        ("rejection", {"proposal": {"bias": cr.Uniform(0.7, 1)}}, "never gives"),
        ("metropolis", {"proposal": {"bias": cr.Uniform(0.7, 1)}}, "never gives"),
        ("rejection", {"log_bound": np.inf}, "finite number"),
        ("smc", {"particles": 10}, "at least 1000"),
        ("smc", {"proposal": {}}, "does not apply"),
    ],
)
def test_unsuitable_options_are_refused(method, options, message):
    with pytest.raises(cr.CredentError, match=message):
        TOSSES.fit(method, seed=1, **options)


@pytest.mark.parametrize("method", METHODS)
def test_impossible_observations_are_refused(method):
    @cr.model
    def die(m):
        m.face = cr.DiscreteUniform(1, 6)
        m.is_large = m.face > 6

    with pytest.raises(cr.CredentError, match=r"possible|hopeless"):
        die().given(is_large=True).fit(method, seed=1)


def test_bounded_weights_with_steps_are_no_heavy_tail():
    @cr.model
    def counted(m):
        m.n = cr.Poisson(8)
        m.p = cr.Beta(4, 4)
        m.y = cr.Binomial(m.n, m.p, shape=2)

    n = np.arange(6, 60)
    logs = stats.poisson.logpmf(n, 8) + stats.betabinom.logpmf(5, n, 4, 4)
    logs += stats.betabinom.logpmf(6, n, 9, n - 1)
    post = counted().given(y=[5, 6]).fit("importance", seed=1)
    assert post.diagnostics.ok
    assert_matches_grid(post["n"], n, grid_weights(logs))


def test_smc_sums_out_a_label_for_each_row():
    @cr.model
    def clusters(m):
        m.gap = cr.Normal(1, sd=2)
        m.z = cr.Bernoulli(0.3, shape=30)
        m.y = cr.Normal(m.gap * m.z, sd=1)

    y = np.random.default_rng(0).normal(3.0 * (np.arange(30) < 9))
    gaps = np.linspace(-9, 11, 4001)
    rows = 0.7 * stats.norm.pdf(y) + 0.3 * stats.norm.pdf(y, gaps[:, None])
    joint = stats.norm.pdf(gaps, 1, 2) * rows.prod(axis=1)
    post = clusters().given(y=y).fit(method="smc", seed=1)
    assert post["z"].shape == (4, 1000, 30)
    assert_matches_grid(post["gap"], gaps, joint / joint.sum())
    evidence = post.log_evidence()
    assert abs(evidence.value - np.log(np.trapezoid(joint, gaps))) < 4.5 * evidence.error
