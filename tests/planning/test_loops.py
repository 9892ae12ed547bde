"""Models that are written with Python loops, against their vectorised twins and independent truth."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from looped_models import random_problem
from monte_carlo import assert_matches_grid, assert_moments, grid_weights
from scipy import stats
from scipy.special import expit

import credent as cr
from credent.fitting import completion
from credent.fitting.strategy import strategy_for
from credent.graph.evaluate import evaluate
from credent.graph.node import ancestors
from credent.language.density import log_density
from credent.planning.stacking import stacked

RNG = np.random.default_rng(11)
COUNT = 20
ERRORS = RNG.uniform(0.5, 2, COUNT)
EFFECTS = RNG.normal(1, np.hypot(1.5, ERRORS))


def named(stem, values):
    return {f"{stem}_{i}": value for i, value in enumerate(values)}


def side_by_side(post, stem, count=COUNT):
    return np.stack([post[f"{stem}_{i}"] for i in range(count)], axis=-1)


def operations(problem):
    """How large the planned graph is."""
    sites = strategy_for(problem._statement, "auto", True, may_stack=True).original
    terms = [term for site in sites.latents + sites.likelihoods for term in site.terms()]
    return len(ancestors(terms + [factor for _, factor in sites.factors]))


@cr.model
def schools(m, error):
    m.mu = cr.Normal(0, sd=5)
    m.tau = cr.HalfNormal(sd=3)
    for i in range(len(error)):
        m[f"theta_{i}"] = cr.Normal(m.mu, sd=m.tau)
        m[f"y_{i}"] = cr.Normal(m[f"theta_{i}"], sd=error[i])
        m[f"gap_{i}"] = m[f"theta_{i}"] - m.mu


@cr.model
def schools_in_arrays(m, error):
    m.mu = cr.Normal(0, sd=5)
    m.tau = cr.HalfNormal(sd=3)
    m.theta = cr.Normal(m.mu, sd=m.tau, shape=len(error))
    m.y = cr.Normal(m.theta, sd=error)


LOOPED = schools(error=ERRORS).given(**named("y", EFFECTS))
TWIN = schools_in_arrays(error=ERRORS).given(y=EFFECTS)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_stacking_keeps_the_density_and_the_derived_quantities(seed):
    problem, values, draws = random_problem(seed)
    if (stacking := stacked(problem._statement)) is None:
        return
    joint = stacking.statement.joint
    own = {name: stacking.draws(name, draws.__getitem__) for name in joint.declarations}
    found = log_density(stacking.statement, {name: own[name][0] for name in joint.random})
    assert found == pytest.approx(problem.log_density(**values), rel=1e-10)
    at = {item.node: own[name] for name, item in joint.random.items()}
    for name in joint.declarations.keys() - joint.random.keys():
        np.testing.assert_allclose(evaluate([joint[name].node], at)[0], own[name], atol=1e-10)


def test_a_loop_gets_the_plan_of_its_twin():
    first, *rest = LOOPED.explain().splitlines()
    assert first == "Stacked into arrays: theta_0..theta_19, y_0..y_19 and gap_0..gap_19."
    assert "\n".join(rest).replace("theta_0..theta_19", "theta") == TWIN.explain()
    assert "Stacked" not in LOOPED.explain(rewrite=False)
    assert "Stacked" not in schools(error=ERRORS[:8]).given(**named("y", EFFECTS[:8])).explain()


@pytest.mark.parametrize("method", ["auto", "nuts", "gibbs"])
def test_each_scalar_has_its_posterior(method):
    tau = np.linspace(0.002, 8, 2000)[:, None]
    weights = 1 / (tau**2 + ERRORS**2)
    precision = weights.sum(axis=1, keepdims=True) + 1 / 25
    mu = (weights * EFFECTS).sum(axis=1, keepdims=True) / precision
    log_density = np.log(weights).sum(axis=1) - (weights * EFFECTS**2).sum(axis=1) - tau[:, 0] ** 2 / 9
    grid = grid_weights(0.5 * (log_density + (mu**2 * precision - np.log(precision))[:, 0]))
    post = LOOPED.fit(method, seed=1)
    assert_matches_grid(post["tau"], tau[:, 0], grid)
    for i in (0, 7, 19):
        share = (tau**2 * weights)[:, i]
        variances = share * ERRORS[i] ** 2 + (1 - share) ** 2 / precision[:, 0]
        assert_matches_grid(post[f"theta_{i}"], share * EFFECTS[i] + (1 - share) * mu[:, 0], grid, variances)
    np.testing.assert_allclose(post["gap_7"], post["theta_7"] - post["mu"], atol=1e-12)
    assert list(post) == list(LOOPED.simulate(1))


def test_a_point_estimate_has_each_scalars_standard_error():
    @cr.model
    def rates(m):
        m.half = 0.5
        for i in range(COUNT):
            m[f"p_{i}"] = cr.Beta(2, 2)
            m[f"k_{i}"] = cr.Binomial(40, m[f"p_{i}"])
            m[f"percent_{i}"] = 100 * m[f"p_{i}"]

    post = rates().given(**named("k", range(5, 25))).fit("mle", seed=1)
    assert post.mean("p_5") == pytest.approx(0.25, rel=1e-5)
    assert post.sd("percent_5") == pytest.approx(100 * np.sqrt(0.25 * 0.75 / 40), rel=1e-3)
    assert post.sd("half") == 0


def test_ragged_repeated_and_missing_observations_keep_their_closed_forms(tmp_path):
    @cr.model
    def counts(m):
        for i in range(COUNT):
            m[f"rate_{i}"] = cr.Gamma(2 + i, rate=1)
            m[f"k_{i}"] = cr.Poisson(m[f"rate_{i}"])

    seen = [np.arange(1.0 + i % 4) for i in range(COUNT)]
    seen[3][1] = seen[4][0] = np.nan
    post = counts().given(**named("k", seen)).fit(seed=1)
    shapes = 2 + np.arange(COUNT) + [np.nansum(own) for own in seen]
    rates = 1 + np.array([np.isfinite(own).sum() for own in seen])
    assert post.method == "exact" and "rate_0..rate_19" in post.explain()
    assert len(post.notes) == 3 and "Have missing values, which were imputed: k_3 and k_4." in post.notes
    post.save(tmp_path / "fit.nc")
    for each in (post, cr.load(tmp_path / "fit.nc", model=counts)):
        assert repr(each.marginal("rate_3")) == "Gamma(k=10, rate=4)"
        informed = [i for i in range(COUNT) if i != 4]
        np.testing.assert_allclose([each.mean(f"rate_{i}") for i in informed], (shapes / rates)[informed])
    assert_moments(side_by_side(post, "rate"), shapes / rates, shapes / rates**2)
    assert_moments(post["k_3"][..., 1], 10 / 4, 10 / 4 + 10 / 16)
    assert (post["k_3"][..., 3] == 3).all() and "k_3[1]" in post.summary().index


@pytest.mark.parametrize("strands", [1, 4])
@pytest.mark.parametrize("lag", [0, 3])
def test_a_gaussian_chain_is_exact(strands, lag):
    """Readings of two distant times are beyond the Kalman filter, and need the scalars as one block."""
    size, readings = 24, np.random.default_rng(2).normal(size=24)
    earlier = np.maximum(np.arange(size) - lag, 0)

    @cr.model
    def walk(m):
        for t in range(size):
            m[f"x_{t}"] = cr.Normal(0.8 * m[f"x_{t - strands}"] + 0.1 * t if t >= strands else 0, sd=1)
            m[f"y_{t}"] = cr.Normal(m[f"x_{t}"] + m[f"x_{earlier[t]}"], sd=0.5)

    spread = np.linalg.inv(np.eye(size) - 0.8 * np.eye(size, k=-strands))
    mean = spread @ (0.1 * np.arange(size) * (np.arange(size) >= strands))
    design, prior = np.eye(size) + np.eye(size)[earlier], spread @ spread.T
    covariance = design @ prior @ design.T + 0.25 * np.eye(size)
    gain = prior @ design.T @ np.linalg.inv(covariance)
    post = walk().given(**named("y", readings)).fit(seed=1)
    assert post.method == "exact" and (lag or "Kalman" in post.explain())
    evidence = stats.multivariate_normal(design @ mean, covariance).logpdf(readings)
    assert post.log_evidence().value == pytest.approx(evidence)
    means, variances = mean + gain @ (readings - design @ mean), np.diag(prior - gain @ design @ prior)
    assert_moments(side_by_side(post, "x", size), means, variances)
    assert (post.mean("x_9"), post.sd("x_9") ** 2) == pytest.approx((means[9], variances[9]))


def test_labels_in_a_loop_are_summed_out():
    readings = np.random.default_rng(3).normal(np.arange(COUNT) % 3 == 0, 0.6)

    @cr.model
    def mixture(m):
        m.w = cr.Beta(2, 2)
        for i in range(COUNT):
            m[f"z_{i}"] = cr.Bernoulli(m.w)
            m[f"y_{i}"] = cr.Normal(cr.constant([0.0, 1.0])[m[f"z_{i}"]], sd=0.6)

    post = mixture().given(**named("y", readings)).fit(seed=1)
    w = np.linspace(0.001, 0.999, 999)[:, None]
    one, zero = w * stats.norm(1, 0.6).pdf(readings), (1 - w) * stats.norm(0, 0.6).pdf(readings)
    grid = grid_weights(np.log(one + zero).sum(axis=1) + np.log(w * (1 - w))[:, 0])
    assert "Summed out, then drawn back: z_0..z_19" in post.explain() and post["z_2"].dtype.kind == "i"
    assert_matches_grid(post["w"], w[:, 0], grid)
    share = (one / (one + zero))[:, 2]
    assert_matches_grid(post["z_2"], share, grid, share * (1 - share))


def test_a_network_of_finite_scalars_keeps_its_junction_tree():
    @cr.model
    def faults(m):
        m.unrelated = cr.Normal(0, sd=1)
        m.reading = cr.Normal(m.unrelated, sd=1)
        for i in range(COUNT):
            m[f"fault_{i}"] = cr.Bernoulli(0.1)
        for i in range(COUNT - 1):
            m[f"alarm_{i}"] = cr.Bernoulli(0.05 + 0.4 * (m[f"fault_{i}"] + m[f"fault_{i + 1}"]))

    problem = faults().given(reading=1.0, **named("alarm", np.arange(COUNT - 1) % 2))
    assert problem.explain().startswith("Solved exactly") and "Sampled" not in problem.explain()


def test_the_branches_of_a_loop_keep_their_own_closed_forms():
    @cr.model
    def branches(m):
        m.mean = cr.Normal(0, sd=1)
        m.variance = cr.InverseGamma(2, scale=1)
        for i in range(COUNT):
            m[f"y_{i}"] = cr.Normal(m.mean, sd=1) if i % 2 else cr.Normal(0, var=m.variance)
            m[f"later_{i}"] = cr.Bernoulli(0.25)

    post = branches().given(**named("y", EFFECTS)).fit("exact", seed=1)
    assert post.mean("mean") == pytest.approx(EFFECTS[1::2].sum() / 11)
    assert post.mean("variance") == pytest.approx((1 + (EFFECTS[::2] ** 2).sum() / 2) / 6)
    assert post.mean("later_3") == pytest.approx(0.25)


def _rows(m, x):
    return np.stack([m.a + m.b * x[i] for i in range(len(x))])


def _columns(m, x):
    total = m.a
    for j in range(len(x)):
        m[f"c_{j}"] = cr.Normal(0, sd=1)
        total = total + m[f"c_{j}"] * np.cos(j * x)
    return total


def _running_total(m, x):
    levels = [m.a]
    for t in range(len(x) - 1):
        m[f"step_{t}"] = cr.Normal(0, sd=1)
        levels.append(levels[-1] + m.b * m[f"step_{t}"])
    return levels


def _recurrence(m, x):
    levels = [m.a]
    for t in range(len(x) - 1):
        levels.append(np.tanh(m.b * levels[-1]) + x[t])
    return levels


def _factors(m, x):
    total = 0.0
    for i in range(len(x)):
        m[f"penalty_{i}"] = cr.Factor(-0.01 * (m.a - x[i]) ** 2)
        total += cr.Logistic(m.b, scale=2).logpdf(x[i])
    m.total = cr.Factor(total)
    return x


@pytest.mark.parametrize("loop", [_rows, _columns, _running_total, _recurrence, _factors])
def test_the_planned_graph_does_not_grow_with_the_loop(loop):
    @cr.model
    def looped(m, x):
        m.a = cr.Normal(0, sd=1)
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Bernoulli(logit=loop(m, x))

    sizes = [operations(looped(x=np.linspace(0, 1, n)).given(y=np.arange(n) % 2)) for n in (40, 120)]
    assert sizes[0] == sizes[1] < 150


def test_a_recurrence_has_the_posterior_of_the_loop_as_written():
    x = np.random.default_rng(4).normal(size=30)

    @cr.model
    def looped(m, x):
        m.a = 0.5
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Bernoulli(logit=_recurrence(m, x))

    b, y = np.linspace(-6, 6, 1201), np.random.default_rng(5).random(30) < expit(np.roll(x, 1))
    level, log_density = np.full_like(b, 0.5), -0.5 * b**2
    for t in range(30):
        log_density += stats.bernoulli.logpmf(y[t], expit(level))
        level = np.tanh(b * level) + x[t]
    for rewrite in (True, False):
        post = looped(x=x).given(y=y).fit(seed=1, rewrite=rewrite)
        assert_matches_grid(post["b"], b, grid_weights(log_density))


def test_a_chain_may_be_deeper_than_the_call_stack():
    @cr.model
    def walk(m):
        level = 0.0
        for t in range(1200):
            m[f"x_{t}"] = cr.Normal(level, sd=1)
            level = m[f"x_{t}"]
        m.y = cr.Normal(level, sd=1)

    assert walk().given(y=3.0).fit(draws=10, seed=1).mean("x_599") == pytest.approx(3 * 600 / 1201)


def test_a_verdict_names_the_scalar():
    @cr.model
    def signs(m):
        for i in range(COUNT):
            m[f"root_{i}"] = cr.Normal(0, sd=3)
            m[f"y_{i}"] = cr.Normal(m[f"root_{i}"] ** 2, sd=0.1)

    with pytest.warns(cr.ConvergenceWarning, match=r"disagree about root_\d+ \("):
        signs().given(**named("y", np.full(COUNT, 9.0))).fit(draws=100, seed=1, repair=False)


def test_keep_takes_the_declared_names():
    whole, kept = LOOPED.fit(seed=1), LOOPED.fit(seed=1, keep=["theta_3", "gap_4", "tau"])
    assert [name for name in kept if not name.startswith("y_")] == ["tau", "theta_3", "gap_4"]
    np.testing.assert_array_equal(kept["gap_4"], whole["gap_4"])
    with pytest.raises(cr.CredentError, match="theta_4.* not kept"):
        kept["theta_4"]


def test_a_stack_too_large_to_save_is_drawn_again_after_loading(tmp_path, monkeypatch):
    monkeypatch.setattr(completion, "MOST_VALUES_DRAWN_AT_ONCE", 10_000)
    post = LOOPED.fit("nuts", seed=1)
    assert not post.variables["theta_3"].is_at_hand
    post.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(cr.load(tmp_path / "fit.nc", model=schools)["theta_3"], post["theta_3"])


def test_later_questions_agree_with_the_twin():
    looped, twin = LOOPED.fit(seed=1), TWIN.fit(seed=1)
    ours, theirs = looped.log_evidence(), twin.log_evidence()
    assert abs(ours.value - theirs.value) < 4.5 * np.hypot(ours.error, theirs.error)
    densities = stats.norm(side_by_side(looped, "theta"), ERRORS).pdf(EFFECTS)
    with warnings.catch_warnings(action="ignore"):
        loo = looped.loo()
    assert loo.elpd + loo.p == pytest.approx(np.log(densities.mean(axis=(0, 1))).sum())
    noise = looped.predict(seed=1)["y_5"] - looped["theta_5"]
    assert_moments(noise, 0.0, ERRORS[5] ** 2)


@pytest.mark.parametrize(
    ("prior", "grid"),
    [
        (lambda i: cr.Categorical(np.full(2 + i % 3, 1 / (2 + i % 3))), np.arange(3)),
        (
            lambda i: cr.Normal(0, sd=1).truncated(**{"lower" if i % 2 else "upper": 0}),
            np.arange(0.0005, 9, 0.001),
        ),
    ],
)
def test_priors_of_several_kinds_in_one_loop_stay_exact(prior, grid):
    @cr.model
    def by_turns(m):
        for i in range(3 * COUNT):
            m[f"x_{i}"] = prior(i)
            m[f"y_{i}"] = cr.Normal(m[f"x_{i}"], sd=1)

    post = by_turns().given(**named("y", np.tile(EFFECTS, 3))).fit(seed=1)
    weights = grid_weights(prior(7).logpdf(grid) + stats.norm.logpdf(EFFECTS[7], grid))
    assert post.method == "exact" and "Stacked" in post.explain()
    assert post.mean("x_7") == pytest.approx(weights @ grid, rel=1e-5)


def test_a_closed_form_that_only_scalars_have_is_kept():
    @cr.model
    def batches(m):
        for i in range(COUNT):
            m[f"variance_{i}"] = cr.InverseGamma(3, scale=2)
            m[f"mean_{i}"] = cr.Normal(0, var=m[f"variance_{i}"])
            m[f"y_{i}"] = cr.Normal(m[f"mean_{i}"], var=m[f"variance_{i}"], shape=4)

    readings = np.random.default_rng(6).normal(1, 1, (COUNT, 4))
    post = batches().given(**named("y", readings)).fit(seed=1)
    evidence = stats.multivariate_t(np.zeros(4), 2 / 3 * (np.eye(4) + 1), df=6).logpdf(readings).sum()
    assert post.method == "exact" and post.log_evidence().value == pytest.approx(evidence)
    assert post.mean("mean_5") == pytest.approx(readings[5].sum() / 5)


def test_nuts_gets_scalars_where_only_they_can_be_summed_out():
    @cr.model
    def pairs(m):
        m.sd = cr.HalfNormal(sd=1)
        for i in range(COUNT):
            m[f"z_{i}"] = cr.Bernoulli(0.3)
        for i in range(COUNT // 2):
            m[f"y_{i}"] = cr.Normal(m[f"z_{2 * i}"] + 2 * m[f"z_{2 * i + 1}"], sd=m.sd)

    assert "Sampled by NUTS: sd." in pairs().given(**named("y", EFFECTS[: COUNT // 2])).explain("nuts")


@pytest.mark.parametrize(("roots", "size"), [(1, 23), (16, 112)])
def test_trees_of_labels_are_summed_out_at_a_cost_for_each_label(roots, size):
    @cr.model
    def trees(m):
        m.stay = cr.LogNormal(0, sd=1)
        for i in range(size):
            pull = 2 * m[f"z_{(i - roots) // 2}"] - 1 if i >= roots else 0
            m[f"z_{i}"] = cr.Bernoulli(logit=m.stay * pull)
            m[f"y_{i}"] = cr.Normal(m[f"z_{i}"], sd=0.5)

    problem = trees().given(**named("y", np.arange(size) % 3 / 2))
    sites = strategy_for(problem._statement, "auto", True, may_stack=True).sites
    assert [site.name for site in sites.latents] == ["stay"]
    assert sum(node.size for node in ancestors([factor for _, factor in sites.factors])) < 300 * size


def test_a_member_with_no_reading_leaves_the_others_their_standard_errors():
    @cr.model
    def rates(m):
        for i in range(COUNT):
            m[f"rate_{i}"] = cr.Gamma(2, rate=1)
            m[f"k_{i}"] = cr.Poisson(m[f"rate_{i}"])
            m[f"double_{i}"] = 2 * m[f"rate_{i}"]

    post = rates().given(**named("k", [np.nan] + [9] * (COUNT - 1))).fit("mle", seed=1)
    assert post.sd("double_5") == pytest.approx(6, rel=1e-3) and np.isnan(post.sd("double_0"))
    assert post.sd("k_5") == 0


def test_a_difference_along_a_gaussian_chain_has_its_closed_form():
    @cr.model
    def walk(m):
        for t in range(COUNT):
            m[f"x_{t}"] = cr.Normal(m[f"x_{t - 1}"] if t else 0, sd=1)
        m.y = cr.Normal(m[f"x_{COUNT - 1}"], sd=1)
        m.rise = m.x_9 - m.x_2

    post = walk().given(y=3.0).fit(seed=1)
    assert (post.mean("rise"), post.sd("rise") ** 2) == pytest.approx((3 * 7 / 21, 7 - 7**2 / 21))
