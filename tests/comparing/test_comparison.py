"""Evidence, LOO, rankings, averaged predictions and decisions, against closed forms and quadrature."""

import numpy as np
import pytest
from monte_carlo import MOST_ERRORS, assert_mean
from scipy import integrate, special, stats

import credent as cr
from credent.comparing.bridge import bridge_sampling
from credent.results.posterior import Estimate

Y = np.array([0.3, 1.9, -0.4, 1.1, 0.8, 2.2, 0.5, 1.4])


def assert_covers(post, exact):
    estimate = post.log_evidence()
    assert 0 < estimate.error < 0.1
    assert abs(estimate.value - exact) < MOST_ERRORS * estimate.error


def log_integral(log_density, low, high):
    points = np.linspace(low, high, 20_001)
    return np.log(integrate.simpson(np.exp([log_density(point) for point in points[::10]]), x=points[::10]))


@cr.model
def normal(m, centre=0.0):
    m.mu = cr.Normal(centre, sd=2)
    m.y = cr.Normal(m.mu, sd=1)


@cr.model
def biased(m):
    m.p = cr.Beta(1, 3)
    m.heads = cr.Binomial(100, m.p)


@cr.model
def fair(m):
    m.heads = cr.Binomial(100, 0.5)


@cr.model
def scaled(m):
    m.variance = cr.InverseGamma(3, scale=2)
    m.mu = cr.Normal(0, var=4 * m.variance)
    m.y = cr.Normal(m.mu, var=m.variance)


@cr.model
def shares(m):
    m.p = cr.Dirichlet([2.0, 1.5, 3.0, 1.0])
    m.y = cr.Multinomial(20, m.p)


@cr.model
def walk(m):
    m.x = cr.Markov(cr.Normal(0, sd=2), lambda x: cr.Normal(0.5 * x, sd=1), steps=8)
    m.y = cr.Normal(m.x, sd=0.7)


@cr.model
def chained(m):
    m.mu = cr.Normal(0, sd=2)
    m.x = cr.Normal(m.mu, sd=1, shape=8)
    m.y = cr.Normal(m.x, sd=0.5)


@cr.model
def switched(m):
    m.z = cr.Bernoulli(0.3, shape=8)
    m.y = cr.Normal(2 * m.z, sd=1)


@cr.model
def either(m):
    m.z = cr.Bernoulli(0.3)
    m.mu = cr.Normal(m.z, sd=1)
    m.y = cr.Normal(m.mu, sd=1)


@pytest.mark.parametrize(
    "problem",
    [
        biased().given(heads=70),
        scaled().given(y=[*Y, np.nan]),
        shares().given(y=[3, 9, 6, 2]),
        walk().given(y=Y),
        chained().given(x=[np.nan, 1, 0, np.nan, 1, 2, 0, 1], y=Y),
        switched().given(y=Y),
        either().given(y=Y),
    ],
    ids=["interval", "positive", "simplex", "sequence", "gaps", "discrete", "mixed"],
)
def test_bridge_sampling_covers_the_exact_evidence(problem):
    post = problem.fit(seed=1, rewrite=False)
    if "x" in post and post.variables["x"].observed is not None:
        seen = np.r_[post.variables["x"].observed, Y]
        cov = 4 + np.tile(np.eye(8), (2, 2)) + np.diag([0] * 8 + [0.25] * 8)
        known = ~np.isnan(seen)
        assert_covers(post, stats.multivariate_normal(cov=cov[known][:, known]).logpdf(seen[known]))
    else:
        assert_covers(post, problem.fit(method="exact", seed=1).log_evidence().value)


def test_the_constants_of_rewrites_are_kept():
    group = np.arange(8) % 3

    @cr.model
    def grouped(m, group):
        m.tau = cr.HalfNormal(sd=1)
        m.a = cr.Normal(0, sd=m.tau, over=group)
        m.y = cr.Normal(m.a[group], sd=1)

    def log_joint(tau):
        cov = np.eye(8) + tau**2 * (group[:, None] == group)
        return 0.5 * (
            np.log(2 / np.pi) - tau**2 - np.linalg.slogdet(2 * np.pi * cov)[1] - Y @ np.linalg.solve(cov, Y)
        )

    exact = log_integral(log_joint, 0, 8)
    for method in ("auto", "nuts"):
        assert_covers(grouped(group=group).given(y=Y).fit(method=method, seed=1), exact)


def test_the_constant_of_an_ordered_prior_is_put_back():
    @cr.model
    def ranked(m):
        m.x = cr.Normal(np.array([1.0, 0.0]), sd=1).ordered()
        m.y = cr.Normal(m.x, sd=1)

    y = np.array([0.2, 1.0])
    gap = np.diff((y + [1, 0]) / 2)[0]
    exact = (
        stats.norm.logpdf(y, [1, 0], 2**0.5).sum() + stats.norm.logcdf(gap) - stats.norm.logcdf(-(0.5**0.5))
    )
    assert_covers(ranked().given(y=y).fit(seed=1), exact)


@pytest.mark.parametrize(
    ("prior", "log_factor", "mean_of_factor"),
    [
        (lambda: cr.LKJ(3, 2), lambda x: np.log1p(x[2, 1]), 1),
        (lambda: cr.Wishart(5, scale=2 * np.eye(2)), lambda x: np.log(x[1, 1]), 10),
        (lambda: cr.ZeroSumNormal(sd=1, shape=4), lambda x: x[0] - x[1], np.e),
        (lambda: cr.Gamma(2, rate=1, shape=2).ordered(), lambda x: np.log(x[0] + x[1]), 4),
    ],
    ids=["correlations", "covariances", "zero sum", "ordered"],
)
def test_jacobians_keep_their_constants(prior, log_factor, mean_of_factor):
    @cr.model
    def tilted(m):
        m.x = prior()
        m.tilt = cr.Factor(log_factor(m.x))

    assert_covers(tilted().fit(seed=1), np.log(mean_of_factor))


def test_an_engines_own_estimate_is_preferred():
    post = normal().given(y=Y).fit(seed=1, rewrite=False)
    post.evidence = Estimate(-12.0, 0.1)
    assert post.log_evidence() is post.evidence


def test_a_bound_set_by_the_data():
    @cr.model
    def tanks(m):
        m.top = cr.Exponential(rate=0.2)
        m.y = cr.Uniform(0, m.top)

    exact = log_integral(lambda top: np.log(0.2) - 0.2 * top - 3 * np.log(top), 4, 90)
    assert_covers(tanks().given(y=[1, 4, 2.5]).fit(seed=1), exact)


def test_an_unbounded_count_that_was_not_summed_out():
    @cr.model
    def thinned(m):
        m.n = cr.Poisson(9).truncated(lower=1)
        m.y = cr.Binomial(m.n, 0.4)

    assert_covers(thinned().given(y=5).fit(seed=1), stats.poisson.logpmf(5, 3.6) - np.log1p(-np.exp(-9)))


@pytest.mark.parametrize("stickiness", [0.0, 0.9])
def test_the_stated_error_is_the_actual_one(stickiness):
    """A chain repeats its last draw with some probability. The density is that of a log Gamma(2)."""
    rng, misses = np.random.default_rng(1), []
    for _ in range(150):
        fresh = np.log(rng.gamma(2, size=(4, 1000)))
        latest = np.maximum.accumulate(np.arange(1000) * (rng.random((4, 1000)) >= stickiness), axis=1)
        draws = np.take_along_axis(fresh, latest, axis=1)[..., None]
        estimate = bridge_sampling(lambda x: 2 * x[:, 0] - np.exp(x[:, 0]), draws, 1, rng)
        misses.append(estimate.value / estimate.error)
    assert abs(np.mean(misses)) < MOST_ERRORS / 150**0.5
    assert abs(np.std(misses) - 1) < MOST_ERRORS / 300**0.5


def test_evidence_is_refused_when_the_chains_cover_one_labelling_of_two():
    @cr.model
    def mixture(m, is_ordered):
        prior = cr.Normal(0, sd=5, shape=2)
        m.centre = prior.ordered() if is_ordered else prior
        m.label = cr.Bernoulli(0.5, shape=16)
        m.y = cr.Normal(m.centre[m.label], sd=1)

    readings = np.concatenate([Y - 5, Y + 5])
    post = mixture(is_ordered=False).given(y=readings).fit(chains=1, seed=1)
    assert post.diagnostics.ok
    with pytest.raises(cr.FitError, match="centre has a mode that no chain reached"):
        post.log_evidence()
    # The groups are so far apart that each is a normal sample of its own, under either labelling.
    group = stats.multivariate_normal(cov=np.eye(8) + 25)
    exact = group.logpdf(Y - 5) + group.logpdf(Y + 5) - 15 * np.log(2)
    assert_covers(mixture(is_ordered=True).given(y=readings).fit(seed=1), exact)


def test_too_little_overlap_is_refused():
    rng = np.random.default_rng(1)
    draws = rng.standard_t(2, (4, 100, 200))
    with pytest.raises(cr.FitError, match="too far from normal"):
        bridge_sampling(lambda x: stats.t.logpdf(x, 2).sum(axis=1), draws, 200, rng)


def test_what_has_no_evidence_is_refused():
    @cr.model
    def flat(m):
        m.mu = cr.Flat()
        m.y = cr.StudentT(4, m.mu, scale=1)

    post = flat().given(y=Y).fit(seed=1)
    with pytest.raises(cr.ModelError, match="'mu' .* is improper"):
        post.log_evidence()
    table = cr.compare({"flat": post, "normal": normal(centre=9.0).given(y=Y).fit(seed=1)})
    assert table.attrs["ranked_by"] == "elpd_loo" and table["probability"].isna().all()
    assert table["elpd_loo"].is_monotonic_decreasing and "improper" in table.loc["flat", "note"]

    with pytest.warns(cr.ConvergenceWarning):
        failed = normal().given(y=Y).fit(seed=1, rewrite=False, draws=20, repair=False)
    for call in (failed.log_evidence, failed.loo):
        with pytest.raises(cr.FitError, match="passed its checks"):
            call()


@pytest.mark.parametrize("method", ["map", "mle", "laplace", "vi"])
def test_points_and_approximations_are_not_posterior_draws(method):
    post = normal().given(y=Y).fit(seed=1)
    post.method = method
    for call in (post.log_evidence, post.loo):
        with pytest.raises(cr.FitError, match=method):
            call()


def test_a_loaded_posterior_needs_its_model(tmp_path):
    post = scaled().given(y=Y).fit(seed=1, rewrite=False)
    post.save(tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc", model=scaled)
    assert loaded.log_evidence() == post.log_evidence()
    assert cr.compare({"saved": loaded, "fitted": post})["elpd_difference"].tolist() == [0, 0]
    with pytest.raises(cr.ModelError, match="needs its model"):
        cr.load(tmp_path / "fit.nc").log_evidence()


def test_loo_matches_refitting_and_leaves_out_missing_rows():
    result = normal().given(y=[np.nan, *Y]).fit(seed=1, draws=5000).loo()
    variance = 1 / (1 / 4 + 7)
    exact = stats.norm.logpdf(Y, variance * (Y.sum() - Y), (1 + variance) ** 0.5)
    assert result.elpd_i == pytest.approx(exact, abs=0.03)
    assert (result.value, result.error) == (result.elpd, result.se)
    assert result.pareto_k.max() < 0.7 and not result.warning and 0 < result.p < 1


def test_loo_keeps_truncation_and_censoring():
    @cr.model
    def bounded(m):
        m.count = cr.Poisson(2).truncated(lower=1, upper=4)
        m.time = cr.Exponential(rate=0.5).censored(upper=3)

    post = bounded().given(count=[1, 2, 3, 4], time=[1, 3]).fit(seed=1)
    assert np.exp(post.loo("count").elpd_i) == pytest.approx([1 / 3, 1 / 3, 2 / 9, 1 / 9])
    assert post.loo("time").elpd == pytest.approx(-2.693147180559945)
    assert len(post.loo().elpd_i) == 6 and not post.loo().warning


def test_loo_of_a_finite_posterior():
    @cr.model
    def coin(m):
        m.p = cr.Finite({0.4: 0.2, 0.5: 0.6, 0.6: 0.2})
        m.y = cr.Bernoulli(m.p)

    y = [1] * 7 + [0] * 3
    post = coin().given(y=y).fit(seed=1, draws=5000)
    exact = post.log_evidence().value - coin().given(y=y[1:]).fit(seed=1).log_evidence().value
    assert post.loo().elpd_i[0] == pytest.approx(exact, abs=0.005)


def test_loo_says_when_it_cannot_be_trusted_or_had():
    assert "unreliable" in walk().given(y=4 * Y).fit(seed=1).loo().warning
    post = chained().given(x=Y, y=Y).fit(seed=1)
    assert post.loo().names == ("y",)
    with pytest.raises(cr.ModelError, match="depend on 'x'"):
        post.loo("x")
    with pytest.raises(cr.ModelError, match="two points"):
        biased().given(heads=70).fit(seed=1).loo()


def test_a_biased_coin_against_a_fair_one():
    posts = {model.function.__name__: model().given(heads=70).fit(seed=1) for model in (fair, biased)}
    table = cr.compare(posts)
    assert list(table.index) == ["biased", "fair"]
    assert table.loc["biased", "log_evidence"] == pytest.approx(-5.8764869224)
    assert 1 / table.loc["fair", "bayes_factor"] == pytest.approx(121.04175)
    sceptical = cr.compare(posts, prior={"fair": 1000, "biased": 1})
    assert sceptical["probability"].iloc[0] == pytest.approx(1000 / 1121.04175)
    with pytest.raises(cr.DataError, match="different values of 'heads'"):
        cr.compare({**posts, "other": fair().given(heads=69).fit(seed=1)})
    with pytest.raises(cr.CredentError, match="a number for each"):
        cr.compare(posts, prior={"fair": 1})


def test_evidence_picks_a_middle_degree():
    @cr.model
    def polynomial(m, powers):
        m.w = cr.Normal(0, sd=10, shape=powers.shape[1])
        m.y = cr.Normal(powers @ m.w, sd=0.2)

    x = np.linspace(-1, 1, 20)
    y = np.sin(np.pi * x) + np.random.default_rng(1).normal(0, 0.2, 20)
    designs = {degree: np.vander(x, degree + 1) for degree in range(10)}
    table = cr.compare({d: polynomial(powers=X).given(y=y).fit(seed=1) for d, X in designs.items()})
    assert 3 <= table.index[0] <= 6
    for degree, X in designs.items():
        exact = stats.multivariate_normal(cov=100 * X @ X.T + 0.04 * np.eye(20)).logpdf(y)
        assert table.loc[degree, "log_evidence"] == pytest.approx(exact)


@pytest.mark.filterwarnings("error")
def test_a_huge_bayes_factor_does_not_overflow():
    @cr.model
    def constant(m, value):
        m.y = cr.Normal(value, sd=0.001)

    table = cr.compare({v: constant(value=v).given(y=0.007114).fit(seed=1) for v in (42, 1 / 137)})
    assert table["log_bayes_factor"].tolist() == pytest.approx([0, -8.817012373e8], rel=1e-9)
    assert table["probability"].tolist() == [1, 0]


def test_predictions_are_averaged_by_probability():
    @cr.model
    def level(m, x):
        m.a = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.a + 0 * x, sd=1)

    @cr.model
    def line(m, x):
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.b * x, sd=1)

    x = np.linspace(0, 2, 8)
    posts = {"level": level(x=x).given(y=Y).fit(seed=1), "line": line(x=x).given(y=Y).fit(seed=2, draws=2000)}
    means = np.array([posts["level"].mean("a"), 10 * posts["line"].mean("b")])
    probabilities = special.softmax([post.log_evidence().value for post in posts.values()])
    averaged = cr.predict_averaged(posts, x=[10.0], seed=1)
    assert list(averaged) == ["y"] and averaged["y"].shape == (4, 1000, 1)
    assert_mean(averaged["y"], probabilities @ means)
    weighted = cr.predict_averaged(posts, {"x": [10.0]}, weights={"level": 1, "line": 9}, seed=1)
    assert_mean(weighted["y"], means @ [0.1, 0.9])


@cr.model
def screening(m):
    m.sick = cr.Bernoulli(0.05)
    m.positive = cr.Bernoulli(np.where(m.sick, 0.99, 0.03))
    m.again = cr.Bernoulli(np.where(m.sick, 0.99, 0.03))
    m.missed = m.sick * (1 - m.again)


def benefit(action, values):
    return -1 if action == "treat" else -10 * values["sick"]


def test_the_worth_of_a_test():
    posts = [screening().given(positive=result).fit(seed=1) for result in (0, 1)]
    chances = np.exp([post.log_evidence().value for post in posts])
    decisions = [post.decide(["treat", "wait"], benefit) for post in posts]
    assert [d.best for d in decisions] == ["wait", "treat"]
    assert decisions[1].error == {"treat": 0, "wait": 0}
    assert chances @ [d.expected_utility["wait"] for d in decisions] == pytest.approx(-0.5)
    assert chances @ [d.expected_utility[d.best] for d in decisions] == pytest.approx(-0.083)
    assert decisions[1].value_of_perfect_information.value == pytest.approx(1 - 0.6346153846)

    before = screening().simulate(draws=10_000, seed=1).decide(["treat", "wait"], benefit)
    assert before.best == "wait"
    assert abs(before.expected_utility["wait"] + 0.5) < MOST_ERRORS * before.error["wait"]


def test_a_utility_of_several_finite_variables_is_exact():
    post = screening().given(positive=1).fit(seed=1)
    decision = post.decide([0, 1], lambda a, v: v["missed"] if a else v["sick"] * v["again"] * v["positive"])
    assert list(decision.expected_utility.values()) == pytest.approx(0.6346153846 * np.array([0.99, 0.01]))


def test_a_continuous_decision_has_an_error():
    post = normal().given(y=Y).fit(seed=1)
    decision = post.decide([0, 1, 2], lambda action, values: -((values["mu"] - action) ** 2))
    exact = -(post.sd("mu") ** 2) - (post.mean("mu") - 1) ** 2
    assert decision.best == 1
    assert abs(decision.expected_utility[1] - exact) < MOST_ERRORS * decision.error[1]
    with pytest.raises(cr.ShapeError, match="Sum over"):
        post.decide([0], lambda action, values: values["y"])


def test_loo_sums_out_a_label_that_belongs_to_one_point():
    @cr.model
    def labelled(m):
        m.share = cr.Beta(2, 2)
        m.z = cr.Bernoulli(m.share, shape=6)
        m.y = cr.Normal(8 * m.z, sd=1)

    y = np.array([0.3, -1.0, 7.5, np.nan, 9.0, 0.1])
    seen = y[~np.isnan(y)]
    is_high = seen > 4
    # The labels are as good as known, so the others give the next a Beta's mean chance.
    chance = (2 + np.where(is_high, is_high.sum(), (~is_high).sum()) - 1) / (4 + len(seen) - 1)
    exact = np.log(chance) + stats.norm.logpdf(seen - 8 * is_high)
    assert labelled().given(y=y).fit(seed=1).loo().elpd_i == pytest.approx(exact, abs=0.05)


def test_stacking_weights_maximise_the_mixed_loo_density():
    y = np.array([-1.5, -1.0, -0.8, 0.2, 1.4, 1.1, -0.4])

    @cr.model
    def pinned(m, centre):
        m.mu = cr.Normal(centre, sd=0.1)
        m.y = cr.Normal(m.mu, sd=1)

    posts = {str(centre): pinned(centre=centre).given(y=y).fit(seed=1) for centre in (-1.0, 1.0, 6.0)}
    low, high = (np.exp(posts[name].loo().elpd_i) for name in ("-1.0", "1.0"))
    grid = np.linspace(0, 1, 10_001)[:, None]
    best = grid[np.log(grid * low + (1 - grid) * high).sum(axis=1).argmax(), 0]
    weights = cr.compare(posts)["stacking_weight"]
    assert weights[list(posts)].tolist() == pytest.approx([best, 1 - best, 0], abs=1e-3)


def test_functions_of_draws_take_the_obvious_spellings():
    @cr.model
    def level(m):
        m.mu = cr.Normal(0, sd=1, shape=1)
        m.y = cr.Normal(m.mu, sd=1)

    post = level().given(y=[2.0]).fit(seed=1)
    assert post.expectation("mu") == post.expectation(lambda values: values.mu[:, 0])
    decision = post.decide(np.eye(2), lambda shares, values: shares[0] * values["mu"] + shares[1] * 0.5)
    assert decision.best.tolist() == [1, 0] and decision.expected_utility[0, 1] == 0.5
    with pytest.raises(cr.CredentError, match=r"every draw at once.*np\.maximum"):
        post.decide([0, 1], lambda action, values: max(values["mu"], action))
