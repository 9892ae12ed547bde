"""A fit that cannot be trusted says so, names the variable and gives the remedy, with no stray warnings."""

import re

import numpy as np
import pytest

import credent as cr
from credent.engines.chains import Chains
from credent.errors import FitError
from credent.fitting import job
from credent.results import diagnostics
from credent.results.diagnostics import ConvergenceWarning

pytestmark = pytest.mark.filterwarnings("error")

X = np.linspace(-1, 1, 20)
NOISY = np.random.default_rng(0).normal(size=20)
SEEDS = pytest.mark.parametrize("seed", range(3))


def failure(function, seed=0, options=None, **observed):
    """The verdict of a fit that must fail."""
    problem = cr.model(function)().given(**observed)
    with pytest.warns(ConvergenceWarning) as caught:
        post = problem.fit("nuts", seed=seed, **{"rewrite": False} | (options or {}))
    assert [warning.category for warning in caught] == [ConvergenceWarning]
    assert not post.diagnostics.ok
    assert "CHECKS FAILED" in str(post)
    return str(post.diagnostics)


def separated(m):
    m.slope = cr.Flat()
    m.y = cr.Bernoulli(logit=m.slope * X)


def only_the_sum(m):
    m.first, m.second = cr.Flat(), cr.Flat()
    m.y = cr.Normal(m.first + m.second, sd=1, shape=20)


def flat_scale(m):
    m.spread = cr.HalfFlat()
    m.y = cr.Normal(0, sd=m.spread)


@SEEDS
@pytest.mark.parametrize(
    ("model", "y", "names"),
    [(separated, 1 * (X > 0), "slope"), (only_the_sum, NOISY, "first|second"), (flat_scale, 0.3, "spread")],
)
def test_an_improper_posterior_is_named(model, y, names, seed):
    assert re.search(f"'({names})' has an improper prior.*give it a proper prior", failure(model, seed, y=y))


def test_a_hopeless_fit_is_given_up(monkeypatch):
    runs, sample = [], Chains.sample
    monkeypatch.setattr(Chains, "sample", lambda *arguments: runs.append(1) or sample(*arguments))
    failure(only_the_sum, y=NOISY)
    assert len(runs) <= 2


def test_a_flat_prior_is_not_blamed_for_a_short_run():
    def model(m):
        m.mu = cr.Flat()
        m.y = cr.Normal(m.mu, sd=1e13, shape=20)

    verdict = failure(model, options={"draws": 60}, y=1e15 + 1e13 * NOISY)
    assert "Ask for more draws" in verdict
    assert "improper" not in verdict


@SEEDS
def test_several_modes_are_named(seed):
    def model(m):
        m.root = cr.Normal(0, sd=3)
        m.y = cr.Normal(m.root**2, sd=1, shape=20)

    # With twelve chains, all start on one side once in two thousand fits.
    verdict = failure(model, seed, {"chains": 12}, y=4 + NOISY)
    assert re.search(r"disagree about root.*several modes.*\.ordered\(\)", verdict)
    assert "more draws" not in verdict


def schools(m):
    m.mu, m.tau = cr.Normal(0, sd=5), cr.HalfCauchy(scale=5)
    m.theta = cr.Normal(m.mu, sd=m.tau, shape=20)
    m.y = cr.StudentT(30, m.theta, scale=1)


@SEEDS
def test_a_centred_funnel_names_its_scale(seed):
    verdict = failure(schools, seed, {"repair": False}, y=NOISY)
    assert "tau" in verdict
    assert "rewrite=True" in verdict
    assert cr.model(schools)().given(y=NOISY).fit("nuts", seed=seed).diagnostics.ok


def test_saturated_trees_are_reported():
    verdict = failure(schools, options={"max_depth": 1, "rewrite": True, "repair": False}, y=NOISY)
    assert re.search(r"deepest tree allowed; \w+.* moved slowest.*raise max_depth", verdict)


@SEEDS
def test_a_scale_that_can_go_negative_is_named(seed):
    def model(m):
        m.mu, m.spread = cr.Normal(0, sd=1), cr.Normal(0, sd=1)
        m.y = cr.Normal(m.mu, sd=m.spread)

    assert re.search("diverged.*see spread.*valid range", failure(model, seed, y=0.1))


def negative_scale(m):
    m.spread = cr.Uniform(-2, -1)
    m.y = cr.Normal(0, sd=m.spread)


def out_of_reach(m):
    m.low = cr.Uniform(0, 1)
    m.y = cr.Uniform(m.low, m.low + 0.1)


def nan_density(m):
    m.size = cr.HalfNormal(sd=1)
    m.y = cr.Normal(np.log(-m.size), sd=1)


def nan_gradient(m):
    m.level = cr.Normal(0, sd=1)
    m.y = cr.Normal(np.sqrt(np.abs(m.level) - np.abs(-m.level)), sd=1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (negative_scale, "'y'.*sd must be positive.*prior with the right support"),
        (out_of_reach, "'y'.*possible under the priors"),
        (nan_density, "'y'"),
        (nan_gradient, "derivative with respect to .*'level'.*square root"),
    ],
)
def test_no_starting_point_is_explained(model, message):
    with pytest.raises(FitError, match=f"No starting point.*{message}"):
        cr.model(model)().given(y=5.0).fit("nuts", seed=1, rewrite=False)


def root_of_a_normal(m):
    m.level = cr.Normal(0, sd=1)
    m.y = cr.Normal(np.sqrt(m.level), sd=1)


def test_a_gradient_that_is_nan_in_places_fails_the_checks():
    assert re.search("diverged.*see level", failure(root_of_a_normal, y=0.5))


@pytest.mark.parametrize(
    ("r_hats", "least", "more"),
    [
        ([1.011], 2000, [250]),
        ([1.011, 1.011], 2000, [250, 1000]),
        ([1.02], 2000, [1000]),
        ([1.011], 500, [1000]),
    ],
)
def test_an_r_hat_that_chance_explains_costs_only_a_quarter_more(monkeypatch, r_hats, least, more):
    verdicts = [diagnostics.Diagnostics(("R-hat",), 0, r_hat, least, least) for r_hat in r_hats]
    runs, sample = [], Chains.sample
    monkeypatch.setattr(
        job, "diagnose", lambda *_: verdicts.pop(0) if verdicts else diagnostics.Diagnostics()
    )
    monkeypatch.setattr(Chains, "sample", lambda *args: runs.append(sample(*args)) or runs[-1])
    post = cr.model(schools)().given(y=NOISY).fit("nuts", seed=1)
    assert post.diagnostics.ok
    assert [run.draws.shape[1] for run in runs] == [1000, *more]
    every = {name: np.hstack([run.sample_stats()[name] for run in runs]) for name in ("energy", "n_steps")}
    kept = np.flatnonzero(np.isin(every["energy"][0], post.sample_stats["energy"][0]))
    assert len(kept) == 1000 and np.diff(kept).max() <= 4
    assert post.sample_stats["n_steps"].sum() == every["n_steps"].sum()


def test_a_repair_samples_longer_thins_and_says_so(monkeypatch):
    monkeypatch.setattr(diagnostics, "FEWEST_EFFECTIVE_DRAWS_A_CHAIN", 600)
    problem = cr.model(schools)().given(y=NOISY)
    with pytest.warns(ConvergenceWarning, match="effective draws, of the 2400 needed"):
        problem.fit("nuts", seed=1, repair=False)
    post = problem.fit("nuts", seed=1)
    assert post.diagnostics.ok
    assert post["tau"].shape == (4, 1000)
    assert any(re.search("repeated with .*times as many draws, thinned", note) for note in post.notes)


def test_a_repair_takes_smaller_steps_and_then_gives_up():
    with pytest.warns(ConvergenceWarning, match="diverged"):
        post = cr.model(root_of_a_normal)().given(y=0.5).fit("nuts", seed=1, rewrite=False)
    assert any("smaller steps" in note for note in post.notes)


def negative_noise(m):
    m.spread, m.level = cr.HalfNormal(sd=1), cr.Normal(0, sd=1)
    m.y = cr.Normal(m.level, sd=-m.spread, shape=20)


def negative_steps(m):
    m.spread = cr.HalfNormal(sd=1)
    m.path = cr.Markov(cr.Normal(0, sd=1), lambda last: cr.Normal(last, sd=-m.spread), steps=20)
    m.y = cr.Normal(m.path, sd=1)


def infinite_input(m):
    m.spread, m.slope = cr.HalfNormal(sd=1), cr.Normal(0, sd=1)
    m.y = cr.Normal(m.slope * np.append(X[:-1], np.inf), sd=m.spread)


def low_ceiling(m):
    m.ceiling = cr.Uniform(0, 0.5)
    m.y = cr.Uniform(-9, m.ceiling, shape=20)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (negative_noise, "'y'.*Normal's sd must be positive"),
        (negative_steps, "'path'.*sd must be positive"),
        (infinite_input, r"'y'.*mean must be finite, but it is -?inf at position 19\."),
        (low_ceiling, "'y'.*possible under the priors"),
    ],
)
def test_no_starting_point_is_explained_in_the_terms_of_the_model_as_written(model, message):
    with pytest.raises(FitError, match=f"No starting point.*{message}"):
        cr.model(model)().given(y=NOISY).fit(seed=1)


def flat_walk():
    return cr.Markov(cr.Flat(), lambda last: cr.Normal(last, sd=1), steps=20)


def walk_and_offset(m):
    m.offset, m.path = cr.Flat(), flat_walk()
    m.y = cr.Normal(m.path + m.offset, sd=1)


def unread_walk(m):
    m.path = flat_walk()
    m.y = cr.Normal(m.path * np.zeros(20), sd=1)


@pytest.mark.parametrize(("model", "name"), [(walk_and_offset, "offset"), (unread_walk, "path")])
def test_the_kalman_filter_does_not_hide_an_improper_posterior(model, name):
    with pytest.warns(ConvergenceWarning, match=f"'{name}' has an improper prior"):
        cr.model(model)().given(y=NOISY).fit(seed=1, draws=200)


def test_a_scale_that_collapses_is_named():
    def model(m):
        m.level, m.spread = cr.Normal(0, sd=10), cr.HalfNormal(sd=1)
        m.y = cr.Normal(m.level, sd=m.spread, shape=20)

    with pytest.warns(ConvergenceWarning, match="spread collapses to zero.*keeps away from zero"):
        cr.model(model)().given(y=np.full(20, 3.0)).fit(seed=1)


def test_chains_in_modes_of_equal_height_are_not_repaired():
    @cr.model
    def either_sign(m):
        m.x, m.other = cr.Normal(0, sd=10), cr.Laplace(0, scale=1)
        m.y = cr.Normal([m.x**2, m.other], sd=1)

    with pytest.warns(cr.ConvergenceWarning, match="several modes"):
        post = either_sign().given(y=[25, 0]).fit(chains=12, draws=300, seed=1)
    assert post.diagnostics.is_hopeless and "repeated" not in str(post)
