"""What a posterior tells: marginals, intervals, tables and files, exact or not, and however large."""

import json
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from monte_carlo import assert_mean, assert_moments
from scipy import stats

import credent as cr
from credent.fitting import completion
from credent.graph import node as graph
from credent.results import file_forms, netcdf


@cr.model
def families(m, g):
    m.p = cr.Beta(1, 3, over=g)
    m.hit = cr.Bernoulli(m.p[g])
    m.shares = cr.Dirichlet([1, 2, 3])
    m.face = cr.Categorical(m.shares)
    m.v = cr.InverseGamma(3, scale=2)
    m.mu = cr.Normal(0, var=m.v)
    m.y = cr.Normal(m.mu, var=m.v)
    m.bounded = cr.Uniform(0, 1)
    m.z = cr.Normal(m.bounded, sd=1)
    m.k = cr.Finite({1.5: 0.5, 4: 0.5})
    m.rate = cr.Gamma(m.k, rate=1)
    m.count = cr.Poisson(m.rate)
    m.odds = m.p / (1 - m.p)


@pytest.fixture(scope="module")
def exact():
    observed = {"hit": [1, 0, 1], "face": [0, 0], "y": [1, 3], "z": 2, "count": 3}
    return families(g=["b", "a", "b"]).given(**observed).fit(seed=1)


def test_closed_marginals_and_intervals(exact):
    truths = {
        "p": stats.beta([1, 3], [4, 3]),
        "v": stats.invgamma(4, scale=13 / 3),
        "mu": stats.t(8, 4 / 3, np.sqrt(13 / 36)),
        "bounded": stats.truncnorm(-2, -1, 2, 1),
    }
    for name, truth in truths.items():
        assert exact.marginal(name).logpdf(0.4) == pytest.approx(truth.logpdf(0.4), rel=1e-9)
        np.testing.assert_allclose(exact.interval(name, 0.8), truth.interval(0.8), rtol=1e-9)
        assert_moments(exact[name], truth.mean(), truth.var())
    np.testing.assert_allclose(
        exact.interval("shares"), stats.beta([3, 2, 3], [5, 6, 5]).interval(0.95), rtol=1e-9
    )
    weights = stats.nbinom.pmf(3, [1.5, 4], 0.5)
    mixed = weights @ stats.gamma.cdf(2, [4.5, 7], scale=0.5) / weights.sum()
    assert exact.marginal("rate").cdf(2) == pytest.approx(mixed, rel=1e-9)
    with pytest.raises(cr.CredentError, match="between 0 and 1"):
        exact.interval("p", 95)


def test_marginals_from_draws(exact):
    law, truth = exact.marginal("odds"), stats.betaprime([1, 3], [4, 3])
    levels = np.array(
        [truth.cdf(law.quantile(0.3)), law.cdf(truth.ppf(0.3)), truth.cdf(exact.interval("odds", 0.4)[0])]
    )
    assert np.abs(levels - 0.3).max() < 4.5 * np.sqrt(0.3 * 0.7 / 4000)
    assert law.sample(5, seed=1).shape == (5, 2)
    grid = np.linspace(-1, 60, 1500)
    assert np.trapezoid(np.exp(law.logpdf(grid[:, None])), grid, axis=0) == pytest.approx(1, abs=0.01)

    @cr.model
    def labelled(m):
        m.mu = cr.StudentT(3, 0, scale=1)
        m.y = cr.StudentT(3, m.mu, scale=1)
        m.positive = m.mu > 0

    post = labelled().given(y=0).fit(seed=1)
    assert np.exp(post.marginal("positive").logpdf(1)) == pytest.approx(post["positive"].mean())
    assert_mean(post["positive"], 0.5)


def test_exact_figures_are_called_exact(exact):
    text, table = str(exact), exact.summary()
    rows = {line.split()[0]: line.split()[1:] for line in text.split("\n\n")[1].splitlines()[1:]}
    assert text.startswith("The posterior is exact") and "r_hat" not in text and "r_hat" not in table
    assert rows["p[b]"] == ["0.50", "0.19", "0.15", "0.85", "exact"]
    assert table.loc["p[a]"].tolist() == pytest.approx(
        [0.2, (2 / 75) ** 0.5, *stats.beta(1, 4).interval(0.95), 0, True]
    )
    drawn = table.loc["odds[b]"]
    assert not drawn["exact"] and drawn["mcse"] == pytest.approx(drawn["sd"] / 4000**0.5)
    assert float(rows["odds[b]"][-1]) == pytest.approx(drawn["mcse"], rel=0.05)
    assert exact.summary("y")["mean"].tolist() == [1, 3]


def test_a_saved_exact_posterior_opens_whole(exact, tmp_path):
    exact.save(tmp_path / "first.nc")
    cr.load(tmp_path / "first.nc").save(tmp_path / "second.nc")
    loaded = cr.load(tmp_path / "second.nc")
    assert str(loaded) == str(exact) and loaded.log_evidence() == exact.log_evidence()
    pd.testing.assert_frame_equal(loaded.summary(), exact.summary(), check_exact=True)
    for name in ("p", "shares", "v", "mu", "bounded", "k", "rate"):
        assert repr(loaded.marginal(name)) == repr(exact.marginal(name))
    again = cr.load(tmp_path / "second.nc", model=families).update(y=[2])
    assert again.log_evidence().value == pytest.approx(exact.update(y=[2]).log_evidence().value, rel=1e-12)
    assert np.array_equal(again["hit"], exact["hit"])


def test_a_file_says_why_there_is_no_evidence(tmp_path):
    @cr.model
    def flat(m, n):
        m.rate = cr.HalfFlat()
        m.k = cr.Poisson(n * m.rate)

    flat(n=2).given(k=3).fit(seed=1).update(n=3, k=6).save(tmp_path / "fit.nc")
    with pytest.raises(cr.ModelError, match="improper"):
        cr.load(tmp_path / "fit.nc").log_evidence()
    assert cr.load(tmp_path / "fit.nc", model=flat).update(n=5, k=0).mean("rate") == pytest.approx(1)


def test_a_file_names_only_known_families():
    entry = json.loads(
        '{"evidence": 0, "marginals": {"p": {"family": "print", "parameters": {}, "parts": []}}}'
    )
    with pytest.raises(cr.DataError, match="unknown family 'print'"):
        file_forms.get_forms(entry, None, {})


@cr.model
def effects(m, g):
    m.tau = cr.LogNormal(0, sd=0.3)
    m.a = cr.Normal(0, sd=m.tau, over=g)
    m.spread = m.a.std()
    m.y = cr.Normal(m.a[g], sd=1)


def test_prediction_uses_variables_that_were_drawn_back():
    post = effects(g=["u", "v", "v"]).given(y=[2, -1, -2]).fit(seed=1)
    assert "drawn back: a" in post.explain()
    new = post.predict(g=["v", "new"], seed=1)
    assert np.array_equal(new["a"][..., :2], post["a"])
    precision = 2 + post["tau"] ** -2
    assert_moments((new["a"][..., 1] + 3 / precision) * np.sqrt(precision), 0, 1)
    assert_moments(new["a"][..., 2] / post["tau"], 0, 1)
    assert_moments(new["y"] - new["a"][..., 1:], 0, 1)


def test_what_is_too_large_to_draw_waits_until_it_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(completion, "MOST_VALUES_DRAWN_AT_ONCE", 10_000)
    counts, drawn = [], completion.Completion._drawn
    monkeypatch.setattr(
        completion.Completion, "_drawn", lambda self, *rest: counts.append(self._count) or drawn(self, *rest)
    )
    post = effects(g=range(20)).given(y=[np.nan, *np.linspace(-2, 2, 19)]).fit(seed=1)
    assert "Too large to draw unasked: a, spread, y." in str(post)
    assert list(post.to_datatree()["posterior"]) == list(post.summary().index) == ["tau"]
    post.save(tmp_path / "fit.nc")
    assert max(counts) == 2
    cr.load(tmp_path / "fit.nc").save(tmp_path / "fit.nc")
    with pytest.raises(cr.ModelError, match="'a' was too large to save"):
        cr.load(tmp_path / "fit.nc")["a"]
    loaded = cr.load(tmp_path / "fit.nc", model=effects)
    assert str(loaded) == str(post)
    for name in ("a", "spread", "y"):
        assert np.array_equal(loaded[name], post[name])


def test_a_large_exact_variable_is_summarised_without_draws(tmp_path, monkeypatch):
    @cr.model
    def rates(m, g):
        m.rate = cr.Gamma(1, rate=1, over=g)
        m.k = cr.Poisson(m.rate[g])

    monkeypatch.setattr(completion, "MOST_VALUES_DRAWN_AT_ONCE", 10_000)
    rates(g=range(100)).given(k=range(100)).fit(seed=1).save(tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc")
    assert loaded.summary()["mean"].tolist() == pytest.approx(np.arange(1, 101) / 2)
    assert "rate[4]" in str(loaded)


def test_one_missing_value_costs_one_column_of_draws(tmp_path):
    @cr.model
    def line(m, x):
        m.b = cr.Normal(0, sd=1, shape=2)
        m.y = cr.Normal(x @ m.b, sd=1)

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(10_000, 2)), rng.normal(size=10_000)
    x[7], y[7] = (300, -200), np.nan
    post = line(x=x).given(y=y).fit(seed=1)
    line(x=x[:9]).given(y=y[:9]).fit(seed=1).save(tmp_path / "imports.nc")
    tracemalloc.start()
    assert "y[7]" in str(post)
    post.save(tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc", model=line)
    imputed = loaded.to_datatree()["posterior"]["y_missing"].to_numpy()[..., 0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * 10_000 / 10
    assert_moments(imputed - post["b"] @ x[7], 0, 1)


def test_imputations_of_vectors_and_repeats_follow_their_own_rows():
    @cr.model
    def tallies(m, g):
        m.p = cr.Dirichlet([1, 1, 1], over=g)
        m.k = cr.Multinomial(5, m.p[g])
        m.face = cr.Categorical(m.p[g])

    k, face = [[5, 0, 0], [np.nan] * 3, [0, 0, 5]], [[0, 2, np.nan], [np.nan, 2, 2]]
    post = tallies(g=["a", "b", "b"]).given(k=k, face=face).fit(seed=1)
    assert_mean(post["k"][:, :, 1], 5 * np.array([1, 1, 9]) / 11)
    assert_mean(post["face"][:, :, [0, 1], [2, 0]], [19 / 11, 3 / 9])
    assert post.summary("face")["mean"].tolist() == pytest.approx(post.mean("face")[[0, 1], [2, 0]])


@cr.model
def carrying_loop(m, steps):
    state = 0.0
    for step in range(steps):
        m[f"e{step}"] = cr.Normal(0, sd=1)
        state = 0.5 * state + m[f"e{step}"]
        m[f"y{step}"] = cr.Normal(2 * state, sd=0.1)


def test_a_loop_that_carries_an_expression_takes_linear_work(monkeypatch):
    def work(steps):
        visits = []
        with monkeypatch.context() as patch:
            patch.setattr(graph.Node, "__hash__", lambda node: visits.append(1) or object.__hash__(node))
            problem = carrying_loop(steps=steps).given(**{f"y{step}": 0.0 for step in range(steps)})
            draws = problem.simulate(20, seed=1)
            density = problem.log_density(**{f"e{step}": 0.0 for step in range(steps)})
        state = sum(0.5**back * draws[f"e{steps - 1 - back}"] for back in range(steps))
        assert np.abs(draws[f"y{steps - 1}"] - 2 * state).max() < 0.5
        assert density == pytest.approx(steps * (stats.norm.logpdf(0) + stats.norm.logpdf(0, 0, 0.1)))
        return len(visits)

    assert work(120) < 2.1 * work(60)


def test_many_variables_open_in_xarray(tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "_MOST_DECLARED", 2)
    post = carrying_loop(steps=6).given(**{f"y{step}": step for step in range(6)}).fit(seed=1, draws=10)
    post.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc") as file:
        assert h5py.h5ds.is_attached(file["posterior/e5"].id, file["posterior/draw"].id, 1)
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as saved:
        for name, group in post.to_datatree().children.items():
            xr.testing.assert_identical(saved[name].to_dataset(), group.to_dataset())
