"""Many fits: right in each group, independent of the other groups, and safe from their failures."""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_matches_grid, assert_moments, grid_weights
from scipy import stats
from scipy.special import expit, log_expit

import credent as cr
from credent.many.sampling import evaluated
from credent.many.sharing import Templates
from credent.many.subject import sorted_out
from credent.results.convergence import convergence


@cr.model
def logistic(m, x):
    m.a = cr.Normal(0, sd=2.5)
    m.b = cr.Normal(0, sd=2.5)
    m.odds = np.exp(m.b)
    m.y = cr.Bernoulli(logit=m.a + m.b * x)


def table_of(sizes, seed=0):
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.repeat([f"s{at}" for at in range(len(sizes))], sizes))
    x = rng.normal(1.0, 1.0, len(site))
    return pd.DataFrame({"site": site, "x": x, "y": rng.binomial(1, expit(x - 0.8))})


TABLE = table_of([30, 30, 30, 41, 30, 41])


def many(data=TABLE, by="site", seed=1, **options):
    return cr.fit_many(logistic, data, by=by, observe="y", seed=seed, **options)


@pytest.fixture(scope="module")
def fits():
    return many(keep=True)


def assert_logistic(a_draws, b_draws, x, y, log_prior):
    a, b = np.meshgrid(np.linspace(-8, 8, 161), np.linspace(-8, 8, 161))
    eta = a[..., None] + b[..., None] * x
    weights = grid_weights(log_expit((2 * y - 1) * eta).sum(axis=-1) + log_prior(a, b))
    assert_matches_grid(a_draws, a, weights)
    assert_matches_grid(b_draws, b, weights)


def test_each_group_matches_quadrature():
    found = many(draws=5000, keep=["a", "b"])
    assert found.ok and found.groups["shared"].all()
    for label, rows in TABLE.groupby("site"):
        draws, x, y = found.draws(label), rows.x.to_numpy(), rows.y.to_numpy()
        assert_logistic(draws["a"], draws["b"], x, y, lambda a, b: -(a * a + b * b) / 12.5)


def test_the_table_describes_the_draws(fits):
    draws, row = fits.draws("s3"), fits.table.loc[("s3", "odds")]
    np.testing.assert_allclose(draws["odds"], np.exp(draws["b"]), rtol=1e-12)
    odds = draws["odds"]
    expected = [odds.mean(), odds.std(ddof=1), *np.quantile(odds, [0.025, 0.975])]
    np.testing.assert_allclose(row[["mean", "sd", "2.5%", "97.5%"]].astype(float), expected)
    checks = np.ravel(convergence(odds[..., None]))
    np.testing.assert_allclose(row[["r_hat", "ess_bulk", "ess_tail"]].astype(float), checks)
    assert fits.mean("odds")["s3"] == row["mean"] and list(fits) == sorted(set(TABLE.site))
    assert str(fits).startswith("Checks passed in all 6 groups")


def test_a_group_depends_only_on_its_data_its_label_and_the_seed(fits):
    parts = dict(reversed(list(TABLE.groupby("site"))))
    with ThreadPoolExecutor(3) as pool:
        others = [many(threads=1), many(parts, None, executor=pool), many(TABLE[TABLE.site == "s2"])]
    for other in others:
        for label in other:
            pd.testing.assert_frame_equal(other.table.loc[label], fits.table.loc[label], check_exact=True)
    assert (many(seed=2).mean("a") != fits.mean("a")).all()
    assert many([parts["s0"]] * 2, None).mean("a").nunique() == 2


def test_other_processes_give_the_same_table(fits):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(many(executor=pool).table, fits.table, check_exact=True)


def test_a_dask_client_gives_the_same_table(fits):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, **local, scheduler_kwargs=scheduler) as client:
        pd.testing.assert_frame_equal(many(executor=client).table, fits.table, check_exact=True)


def test_failures_stay_in_their_rows(fits):
    table = TABLE.copy()
    table.loc[table.index[table.site == "s0"][4], "x"] = np.nan
    table.loc[table.index[table.site == "s2"][0], "y"] = 7
    with pytest.warns(cr.ConvergenceWarning, match="2 of 6 groups FAILED"):
        found = many(table)
    assert "'x' has a missing value" in found.failures["s0"] and "outside the support" in found.failures["s2"]
    assert found.groups["ok"].tolist() == [False, True, False, True, True, True]
    assert not found.table.loc["s0"]["ok"].any() and np.isnan(found.mean("a")["s2"])
    pd.testing.assert_frame_equal(found.table.loc["s1"], fits.table.loc["s1"], check_exact=True)
    with pytest.raises(cr.FitError, match="outside the support"):
        found.draws("s2")


def test_failed_checks_and_bad_continuous_values_are_reported():
    @cr.model
    def mirrored(m):
        m.root = cr.Normal(0, sd=5)
        m.y = cr.LogNormal(m.root**2, sd=0.1)

    sets = {"two modes": [8000.0, 8200.0], "negative": [1.0, -1.0], "fine": [0.9, 1.0]}
    with pytest.warns(cr.ConvergenceWarning):
        found = cr.fit_many(
            mirrored, {k: {"y": y} for k, y in sets.items()}, observe="y", method="nuts", chains=12, seed=1
        )
    assert "disagree" in found.failures["two modes"] and "outside the support" in found.failures["negative"]
    assert found.groups["ok"]["fine"]


def test_exact_and_discrete_models_get_ordinary_fits():
    @cr.model
    def coin(m):
        m.p = cr.Beta(2, 2)
        m.y = cr.Bernoulli(m.p)

    @cr.model
    def bent(m):
        m.is_bent = cr.Bernoulli(0.5)
        m.y = cr.Bernoulli(np.where(m.is_bent, 0.6, 0.5))

    heads, count = TABLE.groupby("site").y.sum(), TABLE.groupby("site").size()
    found = cr.fit_many(coin, TABLE, "site", "y", seed=1)
    assert (found.groups["method"] == "exact").all()
    np.testing.assert_allclose(found.mean("p"), (heads + 2) / (count + 4))
    odds = 1.2**heads * 0.8 ** (count - heads)
    np.testing.assert_allclose(cr.fit_many(bent, TABLE, "site", "y").mean("is_bent"), odds / (1 + odds))


def test_a_degenerate_neighbour_does_not_change_a_groups_method():
    @cr.model
    def plane(m, u, v):
        m.b = cr.Flat(shape=2)
        m.y = cr.Normal(m.b[0] * u + m.b[1] * v, sd=1)

    u, v, y = np.random.default_rng(2).normal(size=(3, 8))
    sets = [{"u": u, "v": u, "y": y}, {"u": u, "v": v, "y": y}]
    with pytest.warns(cr.ConvergenceWarning):
        found = cr.fit_many(plane, sets, observe="y", draws=20, threads=1, seed=1)
    assert list(found.failures) == [0] and found.groups["method"][1] == "exact"


@pytest.mark.parametrize(
    ("model", "options"), [(logistic, {"observe": "y"}), ("y ~ x", {"family": "bernoulli"})]
)
def test_labels_in_a_file_stay_apart(tmp_path, model, options):
    table = TABLE[TABLE.site < "s2"].replace({"site": {"s0": "1.1", "s1": "1.10"}})
    table.to_csv(tmp_path / "sites.csv", index=False)
    assert list(cr.fit_many(model, tmp_path / "sites.csv", "site", seed=1, **options)) == ["1.1", "1.10"]


def test_a_formula_gives_each_group_its_own_default_priors():
    table = TABLE[TABLE.site < "s3"].assign(x=lambda t: t.x * np.where(t.site == "s1", 1.5, 1.0))
    found = cr.fit_many("y ~ x", table, by="site", family="bernoulli", seed=1, draws=2500, keep=True)
    assert found.groups["shared"].all() and list(found.table.loc["s0"].index) == ["Intercept", "x"]
    for label, rows in table.groupby("site"):
        x, y, draws = rows.x.to_numpy(), rows.y.to_numpy(), found.draws(label)
        problem = cr.regress("y ~ x", rows, "bernoulli", draws=200, method="laplace").formula.problem
        level, slope = (problem._statement.joint[n].distribution for n in ("Intercept_centred", "x"))

        def log_prior(a, b, level=level, slope=slope, x=x):
            return level.logpdf(a + b * x.mean()) + slope.logpdf(b)

        assert_logistic(draws["Intercept"], draws["x"], x, y, log_prior)


def test_labels_matrices_and_shared_inputs():
    @cr.model
    def additive(m, kind, columns, noise):
        m.level = cr.Normal(0, sd=3, over=kind)
        m.slopes = cr.Normal(0, sd=3, shape=2)
        m.height = cr.Normal(m.level[kind] + columns @ m.slopes, sd=noise)

    rng = np.random.default_rng(3)
    sets = [
        {
            "kind": rng.permutation(list(kinds) * 10),
            "columns": rng.normal(size=(20, 2)),
            "h": rng.normal(size=20),
        }
        for kinds in ("ab", "bc")
    ]
    options = {"method": "nuts", "noise": 0.7, "keep": True, "draws": 2500, "seed": 1}
    found = cr.fit_many(additive, sets, observe={"height": "h"}, **options)
    assert found.groups["shared"].all() and list(found.table.loc[1].index[:2]) == ["level[b]", "level[c]"]
    for at, one in enumerate(sets):
        design = np.column_stack([one["kind"][:, None] == np.unique(one["kind"]), one["columns"]])
        covariance = np.linalg.inv(design.T @ design / 0.49 + np.eye(4) / 9)
        draws = np.concatenate([found.draws(at)["level"], found.draws(at)["slopes"]], axis=2)
        assert_moments(draws, covariance @ design.T @ one["h"] / 0.49, np.diag(covariance))


@cr.model
def robust(m, x, weight):
    m.a = cr.Normal(x.mean(), sd=1 + x.std())
    m.b = cr.Normal(0, sd=1)
    m.y = cr.StudentT(4, m.a + m.b * np.where(x > 0, x, 0) / len(x), scale=weight)


@cr.model
def robust_by_value(m, x, weight):
    robust.function(m, x * (1 + 0 * float(x.max())), weight)


@pytest.mark.parametrize("model", [robust, robust_by_value])
@settings(max_examples=8, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), rows=st.sampled_from([3, 9]))
def test_shared_code_computes_each_groups_own_density(model, seed, rows):
    rng, templates = np.random.default_rng(seed), Templates(*sorted_out(model, "y", {}))
    for _ in range(2):
        x, weight, y = rng.normal(size=rows), rng.uniform(0.5, 2, rows), rng.normal(size=rows)
        template, slots, _ = templates.member({"x": x, "weight": weight, "y": y})
        points = rng.normal(size=(1, 3, 2))
        found = evaluated(template.density, template.prepare(slots[None]).data, points)[0, :, 0]
        a, b = points[0].T
        expected = stats.t.logpdf(y, 4, a[:, None] + b[:, None] * x.clip(0) / rows, weight).sum(axis=1)
        expected += stats.norm.logpdf(a, x.mean(), 1 + x.std()) + stats.norm.logpdf(b)
        np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=1e-9)


def test_memory_does_not_grow_with_the_draws_of_all_groups():
    def peak(count):
        table = table_of([30] * count)
        tracemalloc.start()
        many(table, threads=1)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(160) - peak(80) < 0.25 * 80 * 4000 * 3 * 8


def test_several_columns_make_a_label():
    table = TABLE.assign(half=np.arange(len(TABLE)) % 2)
    found = many(table[table.site == "s3"], ["site", "half"])
    assert list(found) == [("s3", 0), ("s3", 1)] and found.mean("b").index.names == ["site", "half"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"by": "cite"}, "site"),
        ({"by": None}, "list or a dict of tables"),
        ({"observe": "z"}, "'z'"),
        ({"observe": None}, "Every group failed in the same way. Nothing is observed"),
        ({"data": TABLE[:0]}, "no rows"),
        ({"data": TABLE.assign(site=None)}, "Every row needs a group"),
        ({"keep": "c"}, "'c'"),
        ({"drawz": 5}, "no option drawz"),
        ({"model": logistic(TABLE)}, "Pass a formula"),
    ],
)
def test_mistakes_in_the_call_are_errors(change, message):
    with pytest.raises(cr.CredentError, match=message):
        cr.fit_many(**{"model": logistic, "data": TABLE, "by": "site", "observe": "y"} | change)
