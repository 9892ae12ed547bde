"""A fit that is stopped at any point resumes to the draws of one that was not."""

import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from long_run_models import CASES, COUNTS, VISITS, assert_same, fitted, visits

import credent as cr
from credent import blocks
from credent.errors import DataError, FitError
from credent.fitting.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")

# It saves short turns often. In a given run it stops inside a save, says so, and waits to be killed.
CHILD = """
import sys, time
from long_run_models import fitted
from credent import blocks
from credent.fitting import checkpoint

blocks.VALUES_IN_A_BLOCK, record = 200, checkpoint.Checkpoint.record

def recording(self, mover, chain, start, rows):
    is_the_end = self._run == int(sys.argv[2]) and start > 0
    checkpoint._SECONDS_BETWEEN_SAVES = 1e9 if is_the_end else -1
    record(self, mover, chain, start, rows)
    if is_the_end:
        print("now", flush=True)
        time.sleep(60)

checkpoint.Checkpoint.record = recording
fitted("nuts, retuned", checkpoint=sys.argv[1], threads=1)
"""


class Stopped(Exception):
    pass


def recording(monkeypatch, most=None, error=Stopped):
    """The run and the length of each turn that is taken from now on. One past `most` rows in all fails."""
    turns, record = [], Checkpoint.record

    def counted(self, mover, chain, start, rows):
        if most is not None and sum(length for _, length in turns) + len(rows.draws) > most:
            raise error
        turns.append((self._run, len(rows.draws)))
        record(self, mover, chain, start, rows)

    monkeypatch.setattr(Checkpoint, "record", counted)
    return turns


def test_a_run_killed_in_warm_up_and_then_in_repair_resumes(tmp_path, monkeypatch):
    turns, path = recording(monkeypatch), tmp_path / "run.checkpoint"
    whole = fitted("nuts, retuned", checkpoint=tmp_path / "whole")
    assert "repeated with" in whole.notes[-1]
    last, environment = turns[-1][0], os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    for run in (1, last):
        command = [sys.executable, "-c", CHILD, path, str(run)]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
            try:
                assert child.stdout.readline() == "now\n"
                with pytest.raises(FitError, match="in use"):
                    fitted("nuts, retuned", checkpoint=path)
            finally:
                child.kill()
        assert child.returncode == -signal.SIGKILL
    turns.clear()
    assert_same(fitted("nuts, retuned", checkpoint=path), fitted("nuts, retuned"))
    assert {run for run, _ in turns} == {last} and sum(length for _, length in turns) < 4 * 200


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=2, deadline=None, derandomize=True, database=None)
@given(share=st.floats(0.05, 0.99), block=st.integers(300, 3000))
def test_no_turn_is_lost_or_taken_twice(case, tmp_path_factory, share, block):
    folder = tmp_path_factory.mktemp("checkpoints")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "VALUES_IN_A_BLOCK", block)
        every = recording(patch)
        fitted(case, checkpoint=folder / "whole")
        total = sum(length for _, length in every)
        with pytest.MonkeyPatch.context() as inner, pytest.raises(Stopped):
            recording(inner, int(share * total))
            every.clear()
            fitted(case, checkpoint=folder / "cut")
        post = fitted(case, checkpoint=folder / "cut", threads=1)
    assert_same(post, fitted(case))
    assert sum(length for _, length in every) == total


def test_a_finished_file_gives_the_fit_again_with_its_seed(tmp_path, monkeypatch):
    path = tmp_path / "run"
    path.touch()
    with ThreadPoolExecutor(2) as threads:
        first = VISITS.fit(checkpoint=path, executor=threads, keep="mu")
    turns = recording(monkeypatch)
    again = VISITS.fit(checkpoint=str(path))
    assert_same(first, again)
    assert (again.seed, turns, again.options.checkpoint) == (first.seed, [], None)
    assert os.listdir(tmp_path) == ["run"]


def test_ctrl_c_gives_what_is_done_and_the_same_call_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "VALUES_IN_A_BLOCK", 2400)
    options = {"method": "gibbs", "seed": 1, "threads": 1, "repair": False}
    with pytest.MonkeyPatch.context() as patch:
        recording(patch, 4000, KeyboardInterrupt)
        part = VISITS.fit(**options, checkpoint=tmp_path / "run", keep="mu")
    whole = VISITS.fit(**options, checkpoint=tmp_path / "run")
    assert_same(whole, VISITS.fit(**options))
    assert part.diagnostics.interrupted and 0 < part.draws < whole.draws
    np.testing.assert_array_equal(part["mu"], whole["mu"][:, : part.draws])


def test_a_full_disk_stops_the_fit_and_spoils_nothing(tmp_path, monkeypatch):
    connect = sqlite3.connect

    def onto_a_small_disk(*arguments, **keywords):
        file = connect(*arguments, **keywords)
        file.execute("PRAGMA max_page_count = 70")
        return file

    monkeypatch.setattr(blocks, "VALUES_IN_A_BLOCK", 2400)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(DataError, match="disk is full"):
        patch.setattr(sqlite3, "connect", onto_a_small_disk)
        patch.setattr("credent.fitting.checkpoint._SECONDS_BETWEEN_SAVES", 0.005)
        fitted("nuts", checkpoint=tmp_path / "run")
    assert_same(fitted("nuts", checkpoint=tmp_path / "run"), fitted("nuts"))


def test_the_file_holds_each_draw_once(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "VALUES_IN_A_BLOCK", 2400)
    for draws in (1000, 5000):
        VISITS.fit(draws=draws, seed=1, checkpoint=tmp_path / str(draws))
    growth = (tmp_path / "5000").stat().st_size - (tmp_path / "1000").stat().st_size
    assert growth < 1.3 * 4 * 4000 * 8 * (6 + 7)


def recurrence(weight):
    @cr.model
    def model(m, x):
        m.a = cr.Normal(0, sd=1, shape=2)
        m.y = cr.Normal(cr.scan(lambda state, push: np.tanh(weight * state + m.a.sum() * push), 0.0, x), sd=1)

    return model(x=[0.1, 0.2]).given(y=[0.0, 1.0])


def test_another_fit_is_refused_with_the_reason(tmp_path):
    path, other = tmp_path / "run", tmp_path / "other"
    VISITS.fit(draws=50, seed=1, checkpoint=path)
    recurrence(0.5).fit(draws=50, checkpoint=other)
    content = path.read_bytes()
    for problem, options, reason in [
        (visits(clinic=list("aabbccdd")).given(count=COUNTS[::-1]), {}, "other data"),
        (visits(clinic=list("aabbccde")).given(count=COUNTS), {}, "other data"),
        (VISITS.do(tau=1.0), {}, "other data"),
        (recurrence(0.6), {"checkpoint": other}, "another model"),
        (VISITS, {"draws": 60}, "draws=50, and this one has draws=60"),
        (VISITS, {"seed": 2}, "seed=1"),
        (VISITS, {"method": "gibbs"}, "method=auto"),
    ]:
        with pytest.raises(FitError, match=reason):
            problem.fit(**{"draws": 50, "checkpoint": path, **options})
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("PRAGMA application_id = 7", "not a checkpoint"),
        ("PRAGMA user_version = 2", "format version 2"),
        ("UPDATE turns SET rows = zeroblob(length(rows)) WHERE run = 1", "damaged"),
        ("UPDATE turns SET count = 1e15 WHERE run = 1", "damaged"),
        ("DELETE FROM turns WHERE run = 1 AND chain = 2", "damaged"),
        ("UPDATE fit SET identity = '[1'", "damaged"),
        ("UPDATE runs SET digest = '' WHERE run = 1", "another kind of processor"),
    ],
)
def test_an_altered_file_is_refused_and_left_alone(tmp_path, change, reason):
    path = tmp_path / "run"
    VISITS.fit(draws=50, checkpoint=path)
    with closing(sqlite3.connect(path)) as file, file:
        file.execute(change)
    content = path.read_bytes()
    with pytest.raises(cr.CredentError, match=reason):
        VISITS.fit(draws=50, checkpoint=path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"x", b"clinic,count\n" + b"a,3\n" * 100])
def test_some_other_file_is_left_alone(tmp_path, content):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(DataError, match="not a checkpoint"):
        VISITS.fit(seed=1, checkpoint=tmp_path / "data.csv")
    assert (tmp_path / "data.csv").read_bytes() == content


def test_a_path_that_cannot_serve_is_refused(tmp_path):
    for path, reason in [(tmp_path, "not a checkpoint"), (tmp_path / "a/b", "folder exists"), (True, "path")]:
        with pytest.raises(cr.CredentError, match=reason):
            VISITS.fit(checkpoint=path)


def test_a_method_without_turns_says_that_it_saves_only_its_seed(tmp_path):
    with pytest.warns(UserWarning, match="saves only its seed"):
        first, second = (VISITS.fit("laplace", checkpoint=tmp_path / "run") for _ in range(2))
    assert_same(first, second)
