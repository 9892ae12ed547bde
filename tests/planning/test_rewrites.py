"""Rewrites keep the posterior: with them and without, and against algebra done by hand."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from monte_carlo import assert_matches_grid, assert_mean, grid_weights
from random_models import OPTIONS, parts_of_models, problem_from
from scipy import stats

import credent as cr
from credent.compiler.program import Program, value_and_gradient
from credent.graph.evaluate import evaluate_once
from credent.graph.node import data, variable
from credent.planning import plan
from credent.planning.enumeration import values_in
from credent.planning.sites import sites_of
from credent.planning.structure import owners
from credent.planning.target import target_of
from credent.results.convergence import monte_carlo_errors

# About ten thousand comparisons are made below, and a correct sampler passes them all 99 times in 100.
MOST_ERRORS = 5.0
FEWER_ROWS_THAN_UNKNOWNS = {name: values[0] for name, values in OPTIONS.items()} | {
    "slopes": "matrix",
    "tied": True,
    "groups": "intercepts",
    "noise": "sd",
    "missing": True,
    "seed": 403,
}


def disagreement(first, second):
    """The largest gap between two fits' means or variances, in combined Monte Carlo standard errors."""
    worst = 0.0
    for name, own in first.variables.items():
        if own.role != "random":
            continue
        draws = [post[name].reshape(post.chains, post.draws, -1) * 1.0 for post in (first, second)]
        centre = np.concatenate(draws, axis=1).mean(axis=(0, 1))
        for power in (1, 2):
            powers = [(each - centre) ** power for each in draws]
            # An element that never changed in one fit has no error of its own, so it takes the other's.
            errors = np.fmax(*(monte_carlo_errors(each)[0] for each in powers)) * np.sqrt(2)
            gaps = np.abs(powers[0].mean(axis=(0, 1)) - powers[1].mean(axis=(0, 1))) / errors
            worst = max(worst, np.nanmax(gaps, initial=0.0))
    return worst


@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(parts_of_models)
@example(FEWER_ROWS_THAN_UNKNOWNS)
def test_random_models_have_the_same_posterior_with_rewrites_on_and_off(parts):
    problem = problem_from(parts)
    on, off = problem.fit(seed=1), problem.fit(seed=2, rewrite=False, target_accept=0.9)
    assert on.diagnostics.ok, on.diagnostics
    assert disagreement(on, off) < MOST_ERRORS, problem.explain()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(parts_of_models)
def test_statistics_and_merged_rows_leave_the_density_unchanged(parts):
    problem = problem_from(parts | {"rows": 200})
    point = {name: draws[0] for name, draws in problem.simulate(1, seed=3).items() if name != "y"}
    sites = plan.prepare_for_gibbs(sites_of(problem._statement, point))
    values = {site.value: point[site.name] for site in sites.latents}
    terms = [term for site in sites.latents + sites.likelihoods for term in site.terms()]
    total = sum(evaluate_once(term, values).sum() for term in terms + [factor for _, factor in sites.factors])
    assert total == pytest.approx(problem.log_density(**point), rel=1e-10)


@cr.model
def schools(m, sigma):
    m.mu = cr.Normal(0, sd=5)
    m.tau = cr.HalfCauchy(scale=5)
    m.theta = cr.Normal(m.mu, sd=m.tau, shape=len(sigma))
    m.y = cr.Normal(m.theta, sd=sigma)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_centred_hierarchy_matches_quadrature(method):
    sigma, y = np.array([12.0, 9, 15, 10, 8, 14]), np.array([21.0, 5, -4, 9, 0, 14])
    post = schools(sigma=sigma).given(y=y).fit(method, draws=20_000, seed=1)
    assert post.diagnostics.ok
    log_tau, mu = np.linspace(-12, 7, 700)[:, None], np.linspace(-25, 30, 400)
    tau = np.exp(log_tau)
    likelihood = stats.norm.logpdf(y, mu[:, None], np.hypot(tau[..., None], sigma)).sum(axis=-1)
    weights = grid_weights(
        likelihood + stats.norm.logpdf(mu, 0, 5) + stats.cauchy.logpdf(tau, 0, 5) + log_tau
    )
    shrinkage = tau**2 / (tau**2 + sigma[0] ** 2)
    assert_matches_grid(np.log(post["tau"]), log_tau, weights)
    assert_matches_grid(post["mu"], mu, weights)
    assert_matches_grid(
        post["theta"][..., 0], mu + shrinkage * (y[0] - mu), weights, shrinkage * sigma[0] ** 2
    )


@cr.model
def line(m, x):
    m.a = cr.Flat()
    m.b = cr.Flat()
    m.sigma = cr.HalfNormal(sd=2)
    m.y = cr.Normal(m.a + m.b * x, sd=m.sigma)


@cr.model
def mixed(m, x, g):
    m.mu = cr.Flat()
    m.tau = cr.HalfNormal(sd=2)
    m.a = cr.Normal(m.mu, sd=m.tau, over=g)
    m.b = cr.Normal(0, sd=5)
    m.sigma = cr.HalfNormal(sd=2)
    m.y = cr.Normal(m.a[g] + m.b * x, sd=m.sigma)


def grouped_data(rows, groups=20):
    """Multiples of 2 ** -20, so that adding 1e9 to them is exact."""
    rng = np.random.default_rng(5)
    x, g = rng.normal(size=rows), np.arange(rows) % groups
    y = rng.normal(size=groups)[g] + 0.7 * x + rng.normal(size=rows)
    return np.round(x * 2**20) / 2**20, g, np.round(y * 2**20) / 2**20


@pytest.mark.parametrize(("x_offset", "y_offset"), [(1e9, 0), (0, 1e9), (1e9, 1e9)])
@pytest.mark.parametrize("model", [line, mixed])
def test_data_offset_by_a_billion_lose_nothing(model, x_offset, y_offset):
    x, g, y = grouped_data(400)
    near = model({"x": x, "g": g}).given(y=y).fit(seed=1, draws=4000)
    far = model({"x": x + x_offset, "g": g}).given(y=y + y_offset).fit(seed=2, draws=4000)
    assert far.diagnostics.ok, far.diagnostics
    intercept = "a" if model is line else "mu"
    pairs = [(near[name], far[name]) for name in ("b", "sigma")]
    pairs.append((near[intercept], far[intercept] + far["b"] * x_offset - y_offset))
    for first, second in pairs:
        errors = np.hypot(monte_carlo_errors(first[..., None]), monte_carlo_errors(second[..., None]))[:, 0]
        assert (np.abs([first.mean() - second.mean(), first.std() - second.std()]) < 4.5 * errors).all()


def cycles_a_gradient(problem):
    target = target_of(plan.solve(sites_of(problem._statement)), recentre=True)
    inputs = list(target.columns)
    return Program(
        inputs, value_and_gradient([t for _, t in target.terms], inputs), list(target.centring.settings)
    ).cycles


@pytest.mark.parametrize("model", [line, mixed])
def test_a_gaussian_models_gradient_costs_the_same_for_any_number_of_rows(model):
    costs = []
    for rows in (400, 100_000):
        x, g, y = grouped_data(rows)
        costs.append(cycles_a_gradient(model({"x": x, "g": g}).given(y=y)))
    assert costs[1] <= 1.1 * costs[0]


@pytest.mark.parametrize("comparison", [np.less, np.less_equal, np.greater, np.greater_equal])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_a_change_point_matches_brute_force(comparison, is_flipped):
    rng = np.random.default_rng(1)
    t, y, values = rng.integers(30, size=60), rng.normal(size=60), np.arange(-2, 33)

    def mean(at, t):
        return np.where(comparison(at, t) if is_flipped else comparison(t, at), 0.3, -0.1)

    @cr.model
    def change(m, t):
        m.at = cr.DiscreteUniform(-2, 32)
        m.y = cr.StudentT(5, mean(m.at, t), scale=1)

    post = change(t=t).given(y=y).fit(seed=1)
    joint = np.array([stats.t.logpdf(y, 5, mean(at, t)).sum() for at in values]) - np.log(len(values))
    assert post.log_evidence().value == pytest.approx(np.logaddexp.reduce(joint), abs=1e-9)
    np.testing.assert_allclose(np.exp(post.marginal("at").logpdf(values)), grid_weights(joint), atol=1e-12)


def test_a_change_point_costs_in_proportion_to_the_rows_not_their_square():
    @cr.model
    def change(m, t):
        m.at = cr.DiscreteUniform(0, len(t))
        m.level = cr.StudentT(4, 0, scale=1, shape=2)
        m.y = cr.Normal(np.where(t < m.at, m.level[0], m.level[1]), sd=1)

    small, large = (
        cycles_a_gradient(change(t=np.arange(n)).given(y=np.sin(np.arange(n)))) for n in (500, 5000)
    )
    assert large < 12 * small


def test_labels_whose_values_can_be_impossible_match_quadrature():
    @cr.model
    def inflated(m, n):
        m.share = cr.Beta(2, 2)
        m.rate = cr.LogNormal(0, sd=1)
        m.present = cr.Bernoulli(m.share, shape=n)
        m.y = cr.Poisson(m.present * m.rate)

    y = np.array([0, 0, 3, 1, 0, 2, 0, 4])
    post = inflated(n=len(y)).given(y=y).fit(seed=1, draws=10_000)
    assert post.diagnostics.ok
    share, rate = np.linspace(0.0005, 0.9995, 1000)[:, None], np.linspace(0.005, 12, 1200)
    rows = share[..., None] * stats.poisson.pmf(y, rate[:, None]) + (1 - share[..., None]) * (y == 0)
    weights = grid_weights(
        np.log(rows).sum(axis=-1) + stats.beta.logpdf(share, 2, 2) + stats.lognorm.logpdf(rate, 1)
    )
    assert_matches_grid(post["share"], share, weights)
    assert_matches_grid(post["rate"], rate, weights)
    assert_mean(post["present"][..., 0], (weights * share * np.exp(-rate) / rows[..., 0]).sum())
    assert post["present"].dtype == np.int64
    assert post["present"][..., y > 0].all()


def test_a_missing_category_is_summed_out_and_imputed():
    @cr.model
    def gaps(m):
        m.x = cr.Bernoulli(0.3, shape=3)
        m.y = cr.Normal(2 * m.x, sd=1)

    post = gaps().given(x=[1, np.nan, 0], y=[2.0, 1.5, 0.0]).fit(seed=1, draws=5000)
    odds = 0.3 * stats.norm.pdf(1.5, 2) / (0.7 * stats.norm.pdf(1.5))
    assert (post["x"][..., [0, 2]] == [1, 0]).all()
    assert_mean(post["x"][..., 1], odds / (1 + odds))


def test_compiled_drawing_back_agrees_with_the_conditional_distribution():
    x, g, y = grouped_data(3000, groups=300)
    post = mixed(x=x, g=g).given(y=y).fit(seed=1)
    sums = np.bincount(g, y) - post["b"][..., None] * np.bincount(g, x)
    precision = (10 / post["sigma"] ** 2 + 1 / post["tau"] ** 2)[..., None]
    mean = (sums / post["sigma"][..., None] ** 2 + (post["mu"] / post["tau"] ** 2)[..., None]) / precision
    scores = ((post["a"] - mean) * np.sqrt(precision)).ravel()
    assert abs(scores.mean()) < 4.5 / np.sqrt(scores.size)
    assert abs(scores.var() - 1) < 4.5 * np.sqrt(2 / scores.size)
    assert np.array_equal(post["a"], mixed(x=x, g=g).given(y=y).fit(seed=1, threads=1)["a"])


def test_explain_says_what_is_integrated_what_is_sampled_and_why():
    x, g, y = grouped_data(400)
    problem = mixed(x=x, g=g).given(y=y)
    text = problem.explain()
    assert "400 rows of y are reduced to 21 by sufficient statistics" in text
    assert "Integrated out, then drawn back: a (Gaussian effects in 20 independent groups)" in text
    assert "Sampled by NUTS: mu, tau, b and sigma" in text
    assert "tau and sigma: no closed form for this HalfNormal prior" in text
    assert problem.fit(seed=1).explain() == text
    assert problem.explain(rewrite=False) == "Rewrites are off.\nSampled by NUTS: mu, tau, a, b and sigma."


def test_identical_rows_are_merged():
    @cr.model
    def votes(m, x, g):
        m.a = cr.Normal(0, sd=1, over=g)
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Bernoulli(logit=m.a[g] + m.b * x)

    rng = np.random.default_rng(1)
    problem = votes(x=rng.integers(2, size=5000), g=rng.integers(5, size=5000)).given(
        y=rng.integers(2, size=5000)
    )
    assert "5,000 rows of y are merged into 20 distinct ones" in problem.explain()
    assert disagreement(problem.fit(seed=1), problem.fit(seed=2, rewrite=False)) < MOST_ERRORS


def test_a_value_that_makes_a_mean_undefined_is_impossible():
    @cr.model
    def root(m):
        m.k = cr.Bernoulli(0.5)
        m.b = cr.Uniform(0, 2)
        m.y = cr.Normal(np.sqrt(m.b - m.k), sd=1)

    b = np.linspace(0.0005, 1.9995, 2000)
    density = stats.norm.pdf(0.7, np.sqrt(b)) + (b > 1) * stats.norm.pdf(0.7, np.sqrt(np.abs(b - 1)))
    assert_matches_grid(root().given(y=0.7).fit(seed=1, draws=5000)["b"], b, density / density.sum())


@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
def test_known_elements_of_a_partly_observed_variable_bound_its_parents():
    @cr.model
    def capped(m):
        m.top = cr.Gamma(3, rate=1)
        m.x = cr.Uniform(0, 2 * m.top, shape=2)
        m.y = cr.StudentT(4, m.x, scale=1)

    assert capped().given(x=[5, np.nan], y=[4.0, 1.0]).fit(seed=1, repair=False)["top"].min() >= 2.5


def test_a_flat_prior_keeps_the_change_points_that_leave_it_few_rows():
    y = np.array([0.3, -0.5, 1.2, 0.8, 2.0, 1.1])

    @cr.model
    def change(m):
        m.at = cr.DiscreteUniform(0, 6)
        m.v = cr.Uniform(0, 4, shape=2)
        m.y = cr.Normal(0, var=np.where(np.arange(6) < m.at, m.v[0], m.v[1]))

    rows = stats.norm.pdf(y, 0, np.sqrt(np.linspace(0.0005, 3.9995, 4000))[:, None])
    joint = np.array([rows[:, :at].prod(axis=1).mean() * rows[:, at:].prod(axis=1).mean() for at in range(7)])
    assert_matches_grid(change().given(y=y).fit(seed=1, draws=4000)["at"], np.arange(7), joint / joint.sum())


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda s, a: cr.Normal(a * np.maximum(s, 0), sd=1),
        lambda s, a: cr.Poisson(np.where(s > 0, a, 1.5)),
        lambda s, a: cr.Poisson(np.exp(s) * a[[0, 0]]),
    ],
)
def test_flat_effects_that_the_data_may_not_reach_are_not_integrated_out(likelihood):
    @cr.model
    def switched(m):
        m.s = cr.Normal(0.5, sd=1)
        m.a = cr.Uniform(0, 2, shape=2)
        m.y = likelihood(m.s, m.a)

    assert "Integrated" not in switched().given(y=[2, 1]).explain()


def test_identical_rows_are_merged_after_their_labels_are_summed_out():
    @cr.model
    def classes(m):
        m.share, m.rate = cr.Beta(2, 2), cr.LogNormal(0, sd=1, shape=2)
        m.label = cr.Bernoulli(m.share, shape=200)
        m.y = cr.Poisson(m.rate[m.label])

    y, rate = np.random.default_rng(1).poisson(2, 200), np.array([0.7, 3.0])
    sites = plan.solve(sites_of(classes().given(y=y)._statement))
    ((_, term),) = sites.factors
    values = {site.value: value for site, value in zip(sites.latents, (0.3, rate), strict=True)}
    assert term.size == len(np.unique(y))
    assert evaluate_once(term, values).sum() == pytest.approx(
        np.log(stats.poisson.pmf(y[:, None], rate) @ [0.7, 0.3]).sum(), rel=1e-12
    )


def test_a_chain_of_moving_bounds_is_enumerated_in_one_pass():
    supports, node = {}, data(0)
    for step in range(60):
        support, node = cr.DiscreteUniform(node - 1, node + 1).support, variable(f"x{step}", kind="int")
        supports[node] = support
    assert values_in(support, supports).tolist() == list(range(-60, 61))


def test_a_sum_over_nothing_bears_on_no_group():
    effects = variable("effects", (3, 2))
    assert owners(effects[:, :0].sum(axis=1), {effects: np.indices((3, 2))[0]}).tolist() == [-1] * 3
