"""`cr.calibrate` and `credent calibrate`."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import credent as cr
from credent.calibration.ranks import ELEMENTS, TINY, Quantity, ranks_of
from credent.calibration.simulations import independent_draws
from credent.calibration.uniformity import counts_below, findings_of
from credent.cli.commands import app
from credent.errors import FitError
from credent.many.dispatch import Worker

QUICK = {"chains": 1, "draws": 100, "seed": 1}
X = Quantity("x", ELEMENTS)


@cr.model
def mean(m):
    m.mu = cr.Normal(0, sd=1)
    m.y = cr.Normal(m.mu, sd=1, shape=20)


def fit_with(patch, change):
    """The fits see other data than those that were simulated."""
    fit = Worker.fit

    def misled(self, statement, seed):
        post = fit(self, statement.given({"y": change(statement.observations["y"].values)}), seed)
        post.problem = lambda: statement
        return post

    patch.setattr(Worker, "fit", misled)


# The statistics


@pytest.mark.parametrize(
    ("truth", "fault"),
    [
        (stats.norm(), ""),
        (stats.norm(0.3), "biased"),
        (stats.norm(8), "biased"),
        (stats.norm(0, 1.3), "too narrow"),
        (stats.norm(0, 30), "too narrow"),
        (stats.norm(0, 0.75), "too wide"),
        (stats.dweibull(6), "misshapen"),
    ],
)
def test_names_the_kind_of_fault(truth, fault):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 100, 1))
    rows[:, 0, 0] = truth.rvs(500, random_state=rng)
    assert findings_of(ranks_of("x", rows, TINY, rng), 0.001)[X].fault == fault


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 20), st.floats(0.01, 0.99), st.integers(0, 2**32))
def test_ranks_are_uniform_however_many_are_tied(draws, chance, seed):
    rng = np.random.default_rng(seed)
    for ranks in ranks_of("x", rng.random((2000, 1 + draws, 3)) < chance, TINY, rng).values():
        assert stats.kstest(ranks[:, 0], "uniform").pvalue > 1e-5


def test_false_alarms_keep_to_their_rate_when_elements_depend_on_each_other():
    rng, runs, rate = np.random.default_rng(0), 300, 0.2
    rows = rng.standard_t(3, (runs, 20, 16, 1)) + 0.3 * rng.normal(size=(runs, 20, 16, 5))
    alarms = sum(
        any(f.fault for f in findings_of(ranks_of("x", own, TINY, rng), rate).values()) for own in rows
    )
    assert 0 < alarms < runs * rate


def test_the_band_holds_at_all_levels_together():
    ranks = np.random.default_rng(0).random((50, 4000))
    finding = findings_of({X: ranks[:, :1]}, 0.3)[X]
    (low, high), counts = finding.band(), counts_below(ranks).T
    assert 0.1 * finding.share < ((counts < low) | (counts > high)).any(axis=1).mean() < finding.share


def test_draws_are_thinned_by_their_effective_size():
    problem = mean().given(y=np.zeros(20))
    assert len(independent_draws(problem.fit(**QUICK))) == 100
    post = problem.fit(draws=400, seed=1)
    post.diagnostics = cr.Diagnostics(ess_bulk=300.0, ess_tail=80.0)
    assert np.array_equal(independent_draws(post), np.arange(0, 1600, 40))


# The verdict


def test_only_the_log_likelihood_exposes_a_fit_that_returns_the_prior(monkeypatch):
    @cr.model
    def with_a_switch(m):
        m.mu = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.mu * (np.arange(20) > 0), sd=1)

    fit_with(monkeypatch, lambda y: np.where(np.arange(20) > 0, np.nan, y))
    result = cr.calibrate(with_a_switch(), "y", simulations=40, **QUICK)
    assert not result.ok and result.faults == {"log likelihood": "too wide"}
    assert "as if data were ignored" in str(result)


def test_a_bias_is_named_with_its_direction(monkeypatch):
    fit_with(monkeypatch, lambda y: y + 0.3)
    result = cr.calibrate(mean(), "y", simulations=30, **QUICK)
    assert str(result).startswith("CALIBRATION FAILED") and "mu is biased: its draws are too high" in str(
        result
    )
    assert result.summary().loc["mu", "bias"] == pytest.approx(0.3 * 20 / np.sqrt(21), abs=0.6)


def test_a_mean_field_is_too_narrow_and_its_failed_fits_are_ranked():
    @cr.model
    def line(m, x):
        m.a = cr.Normal(0, sd=3)
        m.b = cr.Normal(0, sd=3)
        m.y = cr.Normal(m.a + m.b * x, sd=1)

    result = cr.calibrate(line(x=np.linspace(3, 4, 20)), "y", simulations=20, method="vi", seed=1)
    assert result.faults == {"a": "too narrow", "b": "too narrow"}
    assert result.failed and len(result.ranks["a"]) == 20
    assert f"{len(result.failed)} of the 20 fits failed their own checks" in str(result)
    assert [axes.get_title() for axes in result.plot("b").axes] == ["b: too narrow"]


def test_data_sets_that_cannot_be_fitted_are_counted(monkeypatch):
    def refusing(y):
        if y[0] > 1:
            raise FitError("It is too large.")
        return y

    fit_with(monkeypatch, refusing)
    result = cr.calibrate(mean(), "y", simulations=20, **QUICK)
    assert not result.ok and not result.faults and set(result.errors.values()) == {"It is too large."}
    assert len(result.ranks["mu"]) == 20 - len(result.errors)


def test_given_data_supply_the_names_the_repeats_and_the_gaps():
    @cr.model
    def grouped(m, group):
        m.effect = cr.ZeroSumNormal(sd=1, over=group)
        m.total = np.sum(m.effect)
        m.is_high = m.effect["a"] > 0
        m.y = cr.Normal(m.effect[group], sd=1)

    y = np.array([[1, 2, np.nan], [4, 5, 6]])
    result = cr.calibrate(grouped(group=["a", "b", "c"]).given(y=y), simulations=15, chains=1, seed=1)
    assert result.ok and {"effect[c]", "effect (spread)", "total", "is_high", "y[0, 2]"} < {
        *result.summary().index
    }
    truth, post = result.repeat(3)
    assert np.array_equal(post["y"][0, 0] == truth["y"], ~np.isnan(y))
    assert (post["effect"] < truth["effect"]).mean(axis=(0, 1)) == pytest.approx(
        result.ranks["effect"][3], abs=0.15
    )


def test_an_observed_event_and_an_intervention():
    @cr.model
    def die(m):
        m.sides = cr.DiscreteUniform(4, 8)
        m.face = cr.DiscreteUniform(1, m.sides)
        m.is_even = m.face % 2 == 0

    result = cr.calibrate(die().do(sides=6), "is_even", simulations=30, **QUICK)
    assert result.ok and list(result.ranks) == ["face", "log likelihood"]


def test_the_seed_decides_everything():
    first = cr.calibrate(mean(), "y", simulations=6, chains=1, draws=50, threads=1)
    with ThreadPoolExecutor(2) as pool:
        again = cr.calibrate(mean(), "y", simulations=6, chains=1, draws=50, seed=first.seed, executor=pool)
    assert np.array_equal(first.ranks["mu"], again.ranks["mu"])


@cr.model
def undrawable(m, has_factor):
    m.mu = cr.Normal(0, sd=1) if has_factor else cr.Flat()
    m.y = cr.Normal(m.mu, sd=1)
    if has_factor:
        m.pull = cr.Factor(-(m.mu**2))


@pytest.mark.parametrize(
    ("problem", "arguments", "message"),
    [
        (undrawable(has_factor=False), {}, "'mu'.* has an improper prior"),
        (undrawable(has_factor=True), {}, "'pull'.* is a factor"),
        (mean, {}, "takes a model with its inputs"),
        (mean(), {"observe": None}, "Say which variables are the data"),
        (mean(), {"observe": "Y"}, "Did you mean 'y'"),
        (mean(), {"observe": np.zeros(20)}, "takes the names of variables"),
        (mean(), {"observe": ["y", "mu"]}, "nothing to rank"),
        (mean(), {"method": "map"}, "gives one point"),
        (mean(), {"method": "exact", "rewrite": False}, "cannot have rewrite=False"),
        (mean(), {"simulations": 2}, "simulations must be a whole number from 5"),
        (mean(), {"false_alarm_rate": 5}, "between 0 and 1"),
        (mean(), {"keep": "nu"}, "named 'nu'"),
        (mean(), {"tune": 5}, "no option tune="),
    ],
)
def test_refusals(problem, arguments, message):
    with pytest.raises(cr.CredentError, match=message):
        cr.calibrate(problem, **{"observe": "y", "simulations": 5} | arguments)


# The command

MODEL = """
import credent as cr
print("noise")

@cr.model
def line(m, x):
    m.a = cr.Normal(0, sd=3)
    m.b = cr.Normal(0, sd=3)
    m.y = cr.Normal(m.a + m.b * x, sd=1)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "data.csv").write_text("x,y\n" + "".join(f"{30 + at},{at % 3}\n" for at in range(8)))
    return lambda *words: CliRunner().invoke(app, ["calibrate", *words, "--seed", "1", "--simulations", "6"])


def test_the_command_reports_in_json_and_by_its_status(command, tmp_path):
    passed = command("model.py", "data.csv", "--observe", "y", "--json", "--plot", "ranks.svg")
    document = json.loads(passed.stdout)
    assert (
        passed.exit_code == 0 and document["ok"] and list(document["summary"]) == ["a", "b", "log likelihood"]
    )
    assert (tmp_path / "ranks.svg").stat().st_size
    assert command("model.py", "data.csv", "--observe", "y", "--method", "vi").exit_code == 1
    assert command("model.py", "data.csv", "--observe", "y", "--plot", "ranks.txt").exit_code == 2


def test_the_command_takes_a_formula(command):
    result = command("y ~ x", "data.csv")
    assert result.exit_code == 0 and "sigma" in result.stdout
