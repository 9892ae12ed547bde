"""`keep=` changes what a posterior holds, and neither its draws nor its verdict."""

import tracemalloc

import numpy as np
import pytest
from long_run_models import CASES, VISITS, assert_same, fitted, visits
from monte_carlo import assert_moments

import credent as cr
from credent import blocks
from credent.errors import FitError
from credent.memory import usable_memory

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")


@pytest.fixture
def small_blocks(monkeypatch):
    """Even a small fit then holds its draws on disk, in many blocks."""
    monkeypatch.setattr(blocks, "VALUES_IN_A_BLOCK", 500)


@pytest.mark.parametrize(("case", "chains"), [*((case, 4) for case in CASES), ("nuts+gibbs", 1)])
def test_draws_on_disk_get_the_same_verdict_and_repairs(case, chains, monkeypatch):
    whole = fitted(case, chains=chains)
    monkeypatch.setattr(blocks, "VALUES_IN_A_BLOCK", 500)
    first = next(iter(whole))
    post = fitted(case, chains=chains, keep=[first])
    assert_same(post, whole)
    assert list(post.summary().index) == [first]


def test_a_dropped_variable_still_fails_the_verdict(small_blocks):
    @cr.model
    def loose(m):
        m.fine = cr.StudentT(5, 0, scale=1)
        m.wild = cr.Flat(shape=2)
        m.y = cr.Normal(np.stack([m.fine, m.wild.sum()]), sd=1)

    post = loose().given(y=[0.3, 0.1]).fit("nuts", 200, seed=1, rewrite=False, keep="fine", max_depth=4)
    assert "wild[" in post.diagnostics.problems[0]
    assert_same(post, loose().given(y=[0.3, 0.1]).fit("nuts", 200, seed=1, rewrite=False, max_depth=4))


def test_a_quantity_is_kept_without_what_it_is_computed_from(small_blocks):
    post = VISITS.fit(seed=1, keep={"total"})
    assert list(post) == ["total", "count"] and len(post) == 2 and "level" not in post
    np.testing.assert_allclose(post["total"], VISITS.fit(seed=1)["level"].sum(axis=2), rtol=1e-12)


@cr.model
def readings(m):
    m.a = cr.Normal(0, sd=1)
    m.b = cr.Normal(m.a, sd=1)
    m.gap = m.b - m.a
    m.y = cr.Normal(m.b, sd=1)


def test_what_is_drawn_back_in_blocks_is_fresh_in_each_and_consistent(small_blocks):
    post = readings().given(y=[3.0, np.nan]).fit(seed=1, keep=["a", "gap", "y"])
    assert len(np.unique(post["a"])) == 4000
    assert_moments(post["a"], 1.0, 2 / 3)
    assert_moments(post["a"] + post["gap"], 2.0, 2 / 3)
    assert_moments(post["y"][..., 1] - post["a"] - post["gap"], 0.0, 1.0)


def test_memory_does_not_hold_the_dropped_draws(monkeypatch):
    @cr.model
    def wide(m):
        m.mu = cr.Normal(0, sd=1)
        m.z = cr.Logistic(0, scale=1, shape=200)
        m.y = cr.Normal(m.z + 0.01 * m.mu, sd=1)

    monkeypatch.setattr(blocks, "VALUES_IN_A_BLOCK", 1 << 16)
    problem, draws = wide().given(y=np.linspace(-1, 1, 200)), 4000
    problem.fit(draws=200, seed=1, repair=False, keep="mu")
    tracemalloc.start()
    try:
        problem.fit(draws=draws, seed=1, repair=False, keep="mu")
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    one_copy = 8 * 4 * draws * 200
    assert peak < 0.4 * one_copy and held < 0.1 * one_copy


def test_calls_that_need_a_dropped_variable_say_so(tmp_path):
    fresh = VISITS.fit(seed=1, keep=["mu", "tau"])
    fresh.save(tmp_path / "fit.nc")
    for post in (fresh, cr.load(tmp_path / "fit.nc", model=visits)):
        assert_same(post, fresh)
        assert list(post) == ["mu", "tau", "count"]
        assert set(post.to_datatree()["posterior"].data_vars) == {"mu", "tau"}
        for call in (post.__getitem__, post.mean, post.summary):
            with pytest.raises(cr.CredentError, match="'level' are needed, but they were not kept"):
                call("level")
        for call in (post.predict, post.loo, post.log_evidence, post.prior_check):
            with pytest.raises(cr.CredentError, match="'level'.* not kept"):
                call()
        assert list(post.update(clinic=["a"], count=[3])) == list(post)


def test_a_fit_too_large_for_memory_is_refused_with_keep_as_the_remedy():
    with pytest.raises(FitError, match=r"of 6 numbers need .* keep=\[...\]"):
        VISITS.fit(draws=10**12)
    with pytest.raises(FitError, match="of 4 numbers need .* fewer variables in keep="):
        VISITS.fit(draws=10**12, keep="level")


@pytest.mark.parametrize(("keep", "reason"), [("muu", "Did you mean 'mu'"), ([], "names"), (3, "names")])
def test_a_bad_list_is_refused(keep, reason):
    with pytest.raises(cr.CredentError, match=reason):
        VISITS.fit(keep=keep)


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/batch/job", {"batch/memory.max": 5000, "batch/job/memory.max": "max"}),
        ("5:cpu:/other\n4:memory:/unseen/box", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_the_memory_of_a_container_or_a_batch_job_is_the_limit(tmp_path, group, files):
    for name, text in {"../../../proc/self/cgroup": group, **files}.items():
        (path := (tmp_path / "sys/fs/cgroup" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert usable_memory(tmp_path) == 5000 < usable_memory(tmp_path / "absent")
