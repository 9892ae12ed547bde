"""Calls from several threads at once give what they give alone, and leave the process as they found it."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import matplotlib
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import credent as cr
from credent.compiler import jit
from credent.plots.page import Picture
from credent.plots.panels import Panel, figure_of

RNG = np.random.default_rng(1)
X, GROUP = RNG.normal(size=300), RNG.integers(6, size=300)
Y = X + 0.5 * GROUP + RNG.normal(size=300)


@cr.model
def logistic(m, x):
    m.b = cr.Normal(0, sd=1, shape=2)
    m.y = cr.Bernoulli(logit=m.b[0] + m.b[1] * (x - x.mean()))


@cr.model
def hierarchy(m, x, group):
    m.tau = cr.HalfNormal(sd=1)
    m.a = cr.Normal(0, sd=m.tau, over=group)
    m.b = cr.Normal(0, sd=1)
    m.y = cr.Normal(m.a[group] + m.b * x, sd=1)


@cr.model
def walk(m, n):
    m.step = cr.HalfNormal(sd=1)
    m.level = cr.Markov(cr.Normal(0, sd=5), lambda previous: cr.Normal(previous, sd=m.step), steps=n)
    m.y = cr.Normal(m.level, sd=1)


def at_once(jobs):
    """Threads change often, so that a race has many chances to show."""
    barrier, usual = threading.Barrier(len(jobs)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            return list(pool.map(lambda job: (barrier.wait(), job())[1], jobs))
    finally:
        sys.setswitchinterval(usual)


def classify():
    post = logistic(x=X).given(y=Y > 1).fit(seed=1)
    return post["b"], post.predict(seed=2)["y"], post.predict(x=[0.5], seed=2)["y"]


def pool_groups():
    post = hierarchy(x=X, group=GROUP).given(y=Y).fit(seed=1)
    return post["a"], post.predict(x=[0, 1], group=[1, 99], seed=2)["y"], post.loo().elpd_i


def forecast():
    post = walk(n=30).given(y=X[:30].cumsum()).fit(seed=1)
    return post["level"], post.predict(steps=3, seed=2)["y"]


def network():
    tables = {f"n{at + 1}": (f"n{at}", [[0.9, 0.1], [0.3, 0.7]]) for at in range(20)} | {"n0": [0.5, 0.5]}
    return cr.Network(tables, states=dict.fromkeys(tables, ("a", "b")))


def ask(net, node):
    given = {node: "b"}
    return (
        net.query(given=given)["n10"]["a"],
        dict(net.most_probable(given=given)),
        net.simulate(9, seed=1).to_dict(),
    )


def check_fits_at_once():
    jobs = [classify, pool_groups, forecast, classify, partial(ask, network(), "n3")]
    np.testing.assert_equal(at_once(jobs), [job() for job in jobs])


def settings():
    limits = {library["filepath"]: library["num_threads"] for library in threadpool_info()}
    return list(warnings.filters), dict(matplotlib.rcParams), limits, np.geterr()


def test_a_new_process_imports_loads_and_compiles_from_several_threads():
    program = "import test_concurrency; test_concurrency.check_fits_at_once()"
    environment = os.environ | {"PYTHONPATH": os.path.dirname(__file__), "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=1200)


def test_threads_share_one_posterior_whose_draws_are_not_yet_made():
    problem = hierarchy(x=X, group=GROUP).given(y=np.where(X > 1, np.nan, Y))

    def jobs(post):
        predict = partial(post.predict, x=[0, 1], group=[1, 99], seed=2)
        return [
            lambda: post["a"],
            lambda: post["y"],
            lambda: predict()["y"],
            lambda: post.summary().to_numpy(),
        ]

    alone = [job() for job in jobs(problem.fit(seed=1))]
    jit.load.cache_clear()
    np.testing.assert_equal(at_once(jobs(problem.fit(seed=1))), alone)


def test_threads_share_one_network():
    shared, nodes = network(), ["n0", "n3", "n3", "n20"]
    assert at_once([partial(ask, shared, node) for node in nodes]) == [ask(network(), node) for node in nodes]


def test_the_number_of_threads_changes_no_prediction():
    posts = [logistic(x=X).given(y=Y > 1).fit(seed=1, threads=threads) for threads in (1, 3)]
    first, second = (post.predict(seed=2)["y"] for post in posts)
    assert np.array_equal(first, second)
    assert len(np.unique(first.reshape(4000, -1), axis=0)) == 4000


def test_figures_leave_the_settings_of_the_process_alone():
    def picture():
        return Picture(figure_of([Panel("線", lambda axes: axes.plot([1, 2]))], False)).address()

    alone, before = picture(), settings()
    assert at_once([picture] * 3) == [alone] * 3
    assert settings() == before


def test_many_fits_do_not_silence_another_thread():
    inside, warned = threading.Event(), threading.Event()

    @cr.model
    def waiting(m, x):
        inside.set()
        assert warned.wait(600)
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.b * x, sd=1)

    with (
        ThreadPoolExecutor(1) as pool,
        warnings.catch_warnings(action="error", category=cr.ConvergenceWarning),
    ):
        fits = pool.submit(cr.fit_many, waiting, {"x": X, "y": Y, "g": GROUP}, by="g", observe="y", seed=1)
        try:
            assert inside.wait(600)
            with pytest.raises(cr.ConvergenceWarning):
                logistic(x=X).given(y=Y > 1).fit(seed=1, draws=10, repair=False)
        finally:
            warned.set()
        assert fits.result().ok
