"""Chains on an executor give the draws of a local run, whatever becomes of the workers."""

import itertools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from long_run_models import CASES, VISITS, assert_same, fitted

import credent as cr
from credent.engines.chains import Chains
from credent.errors import FitError
from credent.executors import Crew

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def sent(monkeypatch):
    """The tasks that have been sent, and by number what to do just after sending one."""
    start, numbers, tasks, actions = Crew._start, itertools.count(), [], {}

    def counted(crew, task, *arguments, **keywords):
        future = start(crew, task, *arguments, **keywords)
        tasks.append(task)
        actions.pop(next(numbers), lambda: None)()
        return future

    monkeypatch.setattr(Crew, "_start", counted)
    return tasks, actions


@pytest.mark.parametrize("case", CASES)
def test_pools_give_the_local_draws(case, pool, sent):
    local = fitted(case)
    with ThreadPoolExecutor(3) as threads:
        for executor in (threads, pool):
            sent[0].clear()
            post = fitted(case, executor=executor)
            assert_same(post, local)
            assert len(sent[0]) >= 8
            assert post.options == local.options and post.options.executor is None


def test_workers_sample_the_graph_that_was_traced_here(pool, monkeypatch):
    lock, rng = threading.Lock(), np.random.default_rng(0)

    @cr.model
    def awkward(m, x):
        with lock:
            m.rate = cr.Beta(2 + rng.random(), 2)
        m.noise = cr.HalfNormal(sd=1)
        level = cr.scan(lambda state, push: np.tanh(m.rate * state + push), 0.0, x)[-1]
        # This is deeper than a pickle can recurse.
        for _ in range(150):
            level = 0.99 * np.abs(level) + 0.01 * m.rate
        m.y = cr.Normal(level, sd=m.noise)

    problem = awkward(x=[0.1, -0.3, 0.2]).given(y=[0.4, 0.1, 0.9])
    local = problem.fit(draws=50, seed=2)
    monkeypatch.setattr(Chains, "advance", lambda *_: pytest.fail("A chain moved in this process."))
    assert_same(problem.fit(draws=50, seed=2, executor=pool), local)


def test_a_dask_cluster_survives_the_loss_of_a_worker(sent):
    distributed = pytest.importorskip("distributed")
    local = fitted("nuts, retuned")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # The scheduler would otherwise serve its health page on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**settings, scheduler_kwargs=scheduler) as client:
        victim = min(client.run(os.getpid).values())
        sent[1][14] = lambda: os.kill(victim, signal.SIGKILL)
        assert_same(fitted("nuts, retuned", executor=client), local)
        assert not sent[1] and victim not in client.run(os.getpid).values()
    with pytest.raises(FitError, match="Keep it open"):
        fitted("nuts", executor=client)


def test_a_broken_process_pool_is_replaced_by_this_process(sent):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        victim = pool.submit(os.getpid).result()
        sent[1][6] = lambda: os.kill(victim, signal.SIGKILL)
        with pytest.warns(UserWarning, match="the rest runs here"):
            post = fitted("nuts", executor=pool)
    assert_same(post, fitted("nuts"))


def test_each_worker_builds_once_and_a_late_one_asks_for_the_recipe(pool):
    with Crew(pool, lambda: os.urandom(8)) as crew:
        # As if the workers that were sent the recipe had been replaced.
        crew._sent = itertools.count(crew.size)
        found = dict(crew.map(lambda built, item: (os.getpid(), built, 2 * item), range(30)))
    assert [found[at][2] for at in range(30)] == list(range(0, 60, 2))
    assert len({row[:2] for row in found.values()}) == len({row[0] for row in found.values()})


def test_an_error_on_a_worker_is_raised_here(pool):
    with Crew(pool, int) as crew, pytest.raises(ZeroDivisionError):
        list(crew.map(lambda zero, item: item / zero, [1]))


def test_a_method_with_nothing_to_distribute_runs_here(pool, sent):
    assert_same(VISITS.fit("map", seed=1, executor=pool), VISITS.fit("map", seed=1))
    assert not sent[0]


def test_what_is_no_open_executor_is_refused():
    with pytest.raises(FitError, match="executor= takes"):
        VISITS.fit(executor=4)
    with ThreadPoolExecutor(1) as closed:
        pass
    with pytest.raises(FitError, match="Keep it open"):
        VISITS.fit(executor=closed)
