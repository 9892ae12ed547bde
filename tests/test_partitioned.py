"""A fit to Parquet files or a Dask DataFrame gives what a fit of the same rows in memory gives."""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_moments

import credent as cr
from credent.errors import DataError, FitError, ModelError
from credent.partitioned import fitting, tables
from credent.partitioned.whole_table import SUMMARIES, Tally
from credent.partitioned.workers import Share, holding

ROWS = 1201


def make_frame():
    rng = np.random.default_rng(3)
    # Sorted, so that no partition has every label or a typical x.
    x, code = np.sort(rng.normal(2, 1, ROWS)), np.sort(rng.integers(7, size=ROWS))[::-1]
    frame = pd.DataFrame({"x": x, "g": np.array(list("gfedcba"))[code], "w": rng.uniform(1, 3, ROWS)})
    frame["y"] = 1 + 0.5 * x + 0.2 * code + rng.normal(size=ROWS)
    frame["time"], frame["positive"] = 1.7e9 + 1e3 * x, np.exp(frame["y"])
    frame["hit"] = (rng.random(ROWS) < 1 / (1 + np.exp(2 - x))).astype(int)
    return frame


FRAME = make_frame()


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(tables, "ROWS_IN_A_BATCH", 250)
    monkeypatch.setattr(tables, "ROWS_IN_A_PARTITION", 400)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("table")
    for at, rows in enumerate([slice(0, 800), slice(800, 1200), slice(0, 0), slice(1200, None)]):
        FRAME[rows].to_parquet(path / f"{at}.parquet", row_group_size=400)
    return path


@cr.model
def standardised(m, x, w):
    m.variance = cr.InverseGamma(2, scale=1)
    m.b = cr.Normal(0, var=10 * m.variance, shape=3)
    spread = np.sqrt(((w - np.mean(w)) ** 2).mean())
    columns = np.stack(
        [np.ones(len(x)), (x - x.mean()) / x.std(ddof=1), (w - w[x > 3].max()) / spread], axis=1
    )
    m.y = cr.Normal(columns @ m.b, var=m.variance)


@cr.model
def by_group(m, x, g, w):
    m.a = cr.Normal(0, sd=3, over=g)
    m.b = cr.Normal(0, sd=3, over=g)
    m.c = cr.Normal(0, sd=3)
    m.y = cr.Normal(m.a[g] + m.b[g] * x - (m.c * w + x) / 2, sd=1 / np.sqrt(w))


@cr.model
def far_from_zero(m, time):
    m.a = cr.Normal(0, sd=1e7)
    m.b = cr.Normal(0, sd=1)
    m.y = cr.LogNormal(m.a + m.b * time, sd=2)


@cr.model
def no_inputs(m):
    m.mu = cr.Normal(0, sd=5)
    m.y = cr.Normal(m.mu, sd=2)


@cr.model
def rates(m, g):
    m.p = cr.Beta(1, 1, over=g)
    m.y = cr.Bernoulli(m.p[g])


@cr.model
def noise_by_group(m, x, g):
    m.log_sd = cr.Normal(0, sd=1, over=g)
    m.b = cr.Normal(0, sd=5, shape=2)
    m.y = cr.Normal(m.b[0] + m.b[1] * x, sd=np.exp(m.log_sd[g]))


@cr.model
def logistic(m, x, g):
    m.a = cr.Normal(0, sd=1, over=g)
    m.b = cr.Normal(0, sd=2)
    m.y = cr.Bernoulli(logit=m.a[g] + m.b * (x - x.mean()))


def assert_same(post, truth, rtol=1e-8):
    assert set(post) == set(truth) - {"y"}
    for name in post:
        np.testing.assert_allclose(post.mean(name), truth.mean(name), rtol=rtol, atol=rtol)
        np.testing.assert_allclose(post.sd(name), truth.sd(name), rtol=rtol)


@pytest.mark.parametrize(
    ("model", "column", "fate"),
    [
        (standardised, "y", "sufficient statistics"),
        (by_group, "y", "sufficient statistics"),
        (far_from_zero, "positive", "sufficient statistics"),
        (no_inputs, "y", "sufficient statistics"),
        (rates, "hit", "14 distinct"),
    ],
)
def test_one_pass_gives_the_exact_posterior_and_evidence(model, column, fate, folder):
    post, truth = model(folder).given(y=column).fit(), model(FRAME).given(y=FRAME[column]).fit()
    assert post.method == "exact" and fate in str(post) and "1,201" in post.explain()
    assert_same(post, truth, 1e-7)
    assert post.log_evidence().value == pytest.approx(truth.log_evidence().value, rel=1e-9)


def test_noise_by_group_reduces_too(folder):
    post = noise_by_group(folder).given(y="y").fit("map", seed=1)
    truth = noise_by_group(FRAME).given(y=FRAME["y"]).fit("map", seed=1)
    assert "sufficient statistics" in str(post)
    assert_same(post, truth, 1e-4)
    assert post.sample_stats["lp"] == pytest.approx(truth.sample_stats["lp"], rel=1e-9)


def test_every_spelling_of_a_table(folder, tmp_path):
    truth, frame = by_group(FRAME).given(y=FRAME["y"]).fit(), dd.from_pandas(FRAME, npartitions=3)
    FRAME.to_parquet(tmp_path / "one.parquet")
    FRAME.to_parquet(tmp_path / "hive", partition_cols=["g"])
    for problem in (
        by_group(str(folder / "*.parquet")).given(y="y"),
        by_group(tmp_path / "one.parquet").given(y="y"),
        by_group(tmp_path / "hive").given(y="y"),
        by_group(frame).given(y="y"),
        by_group(x=frame["x"], g=frame["g"], w=frame["w"]).given(y=frame["y"] * 1.0),
    ):
        post = problem.fit()
        assert post.labels("a") == truth.labels("a")
        assert_same(post, truth)


def test_rows_with_no_observation_still_give_labels_and_summaries(tmp_path):
    frame = FRAME.assign(y=FRAME["y"].where((FRAME["g"] != "a") & (FRAME.index % 5 > 0)))
    frame.to_parquet(path := tmp_path / "gaps.parquet")
    for model in (by_group, standardised):
        assert_same(model(path).given(y="y").fit(), model(frame).given(y=frame["y"]).fit())


def test_an_observed_column_may_predict_another(tmp_path):
    @cr.model
    def chained(m, g):
        m.a = cr.Normal(0, sd=3, over=g)
        m.b = cr.Normal(0, sd=3)
        m.w = cr.Normal(m.a[g], sd=1)
        m.y = cr.Normal(m.b * m.w, sd=1)

    frame = FRAME[["g", "w", "y"]].copy()
    frame.loc[frame["g"] == "a", ["w", "y"]] = np.nan
    frame.to_parquet(path := tmp_path / "gaps.parquet")
    post, rest = chained(path).given(w="w", y="y").fit(), frame.dropna()
    assert post.mean("b") == pytest.approx(rest["w"] @ rest["y"] / (rest["w"] @ rest["w"] + 1 / 9))
    assert (post.labels("a")[0], post.sd("a")[0]) == ("a", pytest.approx(3))


def test_it_saves_and_predicts_with_the_whole_tables_summaries(folder, tmp_path):
    post, new = standardised(folder).given(y="y").fit(seed=1), {"x": [0.0, 9.0], "w": [1.0, 2.0]}
    x, w = FRAME["x"], FRAME["w"]
    columns = [[1, 1], (new["x"] - x.mean()) / x.std(), (new["w"] - w[x > 3].max()) / w.std(ddof=0)]
    scores = (post.predict(new, seed=2)["y"] - post["b"] @ np.array(columns)) / post["variance"][
        ..., None
    ] ** 0.5
    assert_moments(scores, 0.0, 1.0)
    post.save(path := tmp_path / "fit.nc")
    loaded = cr.load(path, model=standardised)
    np.testing.assert_array_equal(loaded.predict(new, seed=2)["y"], post.predict(new, seed=2)["y"])
    assert str(cr.load(path)) == str(post)
    with pytest.raises(ModelError, match="not the one"):
        cr.load(path, model=by_group)
    with pytest.raises(DataError, match="Pass rows"):
        post.predict()
    for needs_rows in (post.loo, loaded.loo, lambda: post.update(new, y=[1.0, 2.0])):
        with pytest.raises(ModelError, match="partitioned table"):
            needs_rows()


@pytest.mark.parametrize(
    ("predictor", "reason"),
    [
        (lambda m, x: x - np.median(x), "np.median"),
        (lambda m, x: x - x[0], "one row"),
        (lambda m, x: x - x.sum() / len(x), "other rows"),
        (lambda m, x: np.cumsum(x), "other rows"),
        (lambda m, x: np.roll(x, 1), "other rows"),
        (lambda m, x: x / np.diff(x).std(), "other rows|np.std"),
        (lambda m, x: setattr(m, "z", cr.Normal(x, sd=1)) or m.z, "each row"),
        (lambda m, x: setattr(m, "z", cr.Normal(0, sd=1, shape=len(x))) or m.z + x, "each row"),
    ],
)
def test_what_needs_all_the_rows_at_once_is_refused(predictor, reason, folder):
    @cr.model
    def line(m, x):
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.b * predictor(m, x), sd=1)

    with pytest.raises(ModelError, match=reason):
        line(folder).given(y="y").fit()


def test_bad_tables_are_named(folder, tmp_path):
    FRAME.assign(x=FRAME["x"].where(FRAME.index != 700)).to_parquet(tmp_path / "gap.parquet")
    (tmp_path / "text.parquet").write_text("x,y\n1,2\n")
    for attempt, message in [
        (
            lambda: by_group(tmp_path / "gap.parquet").given(y="y").fit(),
            r"gap.parquet, from row 500.*row 200",
        ),
        (lambda: by_group(tmp_path / "text.parquet"), "Cannot read"),
        (lambda: by_group(tmp_path / "absent*"), "no Parquet files"),
        (lambda: by_group(folder).given(y="why"), "no column named 'why'"),
        (lambda: by_group(folder).given(y=FRAME["y"]).fit(), "name its column"),
        (lambda: by_group(folder).given(y="y").simulate(), "rows in memory"),
        (lambda: by_group(folder).fit(), "Nothing is observed"),
    ]:
        with pytest.raises(cr.CredentError, match=message):
            attempt()


def test_folders_whose_names_are_equal_as_numbers_stay_apart(tmp_path):
    frame = FRAME.assign(g=np.resize(["01", "1", "2"], ROWS), w=np.resize([1, 2], ROWS))
    frame.to_parquet(tmp_path, partition_cols=["g", "w"])
    assert_same(by_group(tmp_path).given(y="y").fit(), by_group(frame).given(y=frame["y"]).fit())


def test_an_error_names_all_the_small_files_that_share_a_batch(tmp_path):
    FRAME[:20].to_parquet(tmp_path / "0.parquet")
    FRAME[20:40].assign(x=np.nan).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(DataError, match=r"0.parquet, from row 0, .*1.parquet, counted as one.*row 20"):
        by_group(tmp_path).given(y="y").fit()


def test_rows_that_do_not_reduce_are_read_if_they_fit(folder, monkeypatch):
    problem = logistic(folder).given(y="hit")
    truth = logistic(FRAME).given(y=FRAME["hit"]).fit("map", seed=1)
    np.testing.assert_array_equal(problem.fit("map", seed=1)["a"], truth["a"])
    monkeypatch.setattr(fitting, "COPIES_IN_MEMORY", 1e12)
    with pytest.raises(FitError, match="executor="):
        problem.fit()


def test_workers_give_the_posterior_and_their_errors(folder, tmp_path):
    @cr.model
    def slope(m, x):
        m.b = cr.Normal(0, sd=2, shape=2)
        m.y = cr.Bernoulli(logit=m.b[0] + m.b[1] * (x - 2))

    grid = np.stack(np.meshgrid(np.linspace(-0.5, 0.5, 41), np.linspace(0.4, 1.7, 41)), -1).reshape(-1, 2)
    logits = grid @ np.stack([np.ones(ROWS), FRAME["x"] - 2])
    log_density = logits @ FRAME["hit"] - np.logaddexp(0, logits).sum(1) - (grid**2).sum(1) / 8
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, 0, weights)
    FRAME[:900].assign(hit=np.where(FRAME.index[:900] == 500, 2, 1)).to_parquet(tmp_path / "bad.parquet")
    with ThreadPoolExecutor(1) as pool:
        post = slope(folder).given(y="hit").fit(draws=400, chains=2, seed=1, executor=pool)
        with pytest.raises(DataError, match="from row 500.*outside the support"):
            slope(tmp_path / "bad.parquet").given(y="hit").fit(executor=pool, rewrite=False)
    assert "held by the workers" in str(post)
    assert_moments(post["b"], mean, np.average((grid - mean) ** 2, 0, weights))


def test_a_failure_on_workers_is_not_taken_for_a_failure_to_converge(folder, monkeypatch):
    def fit():
        with ThreadPoolExecutor(1) as pool:
            logistic(folder).given(y="hit").fit(draws=10, chains=1, seed=1, repair=False, executor=pool)

    with pytest.warns(cr.ConvergenceWarning):
        fit()
    calls, evaluate = itertools.count(), Share.evaluate

    def failing(*arguments):
        if next(calls) > 300:
            raise OSError("lost")
        return evaluate(*arguments)

    monkeypatch.setattr(Share, "evaluate", failing)
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        pytest.raises(OSError, match="lost"),
    ):
        fit()
    assert not caught


def test_a_dask_cluster_holds_the_rows(folder, monkeypatch):
    import dask
    from distributed import Client, LocalCluster

    truth = logistic(FRAME).given(y=FRAME["hit"]).fit("map", seed=1, starts=1)
    frame = dd.from_pandas(FRAME, npartitions=2)
    with (
        # Workers in this process open a client of their own, and Dask then never resets its scheduler.
        dask.config.set(scheduler=None),
        LocalCluster(
            n_workers=2,
            processes=False,
            protocol="tcp",
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        post = logistic(frame.persist()).given(y="hit").fit("map", seed=1, starts=1, executor=client)
        streamed = by_group(folder).given(y="y").fit(executor=client)
        fit = fitting.TableFit(
            table := tables.ParquetTable(folder), logistic(folder).given(y="hit")._binding, {}
        )
        names = [name for name in fit._sample.joint.random if name != "y"]
        point = np.ones(sum(fit._sample.joint[name].node.size for name in names))
        with holding(client, fit._binding, names, table.partitions(fit._binding.headings)) as evaluate:
            by_tasks = evaluate(point)
            with monkeypatch.context() as patch:
                # Once the workers hold their shares, a gradient schedules no task.
                patch.delattr(Client, "map")
                np.testing.assert_array_equal(evaluate(point), by_tasks)
            cluster.sync(cluster.workers[0].close)
            np.testing.assert_array_equal(evaluate(point), by_tasks)
        with (
            pytest.raises(FitError, match="Keep it open"),
            holding(client, fit._binding, names, []) as evaluate,
        ):
            client.close()
            evaluate(point)
    assert "held by the workers" in str(post)
    assert_same(post, truth, 1e-4)
    assert_same(streamed, by_group(FRAME).given(y=FRAME["y"]).fit())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(SUMMARIES), st.lists(st.integers(0, 30), max_size=4), st.sampled_from([None, 0]))
def test_tallies_add_up_however_the_rows_are_cut(function, cuts, axis):
    values = 1e6 + np.random.default_rng(0).normal(size=(30, 2))
    first, *rest = (Tally.of(function, part, axis, 0, False) for part in np.split(values, sorted(cuts)))
    np.testing.assert_allclose(sum(rest, first).value(), getattr(np, function)(values, axis), rtol=1e-8)
