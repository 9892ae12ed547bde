"""What surrounds the sampler: seeds, threads, Ctrl-C and the progress bar."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import credent as cr
from credent.compiler.native import kernel
from credent.engines import random, runtime
from credent.engines.random import fill_normal, new_stream, uniform
from credent.results.diagnostics import ConvergenceWarning


@kernel
def fill_uniform(stream, out):
    for at in range(len(out)):
        out[at] = uniform(stream)


@pytest.fixture(scope="module")
def problem():
    """It uses learned centring, a metric with directions, and BLAS."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 40)) + rng.normal(size=(300, 1))

    @cr.model
    def model(m, x, group):
        m.b = cr.Normal(0, sd=0.5, shape=40)
        m.mu, m.tau = cr.Normal(0, sd=2), cr.HalfNormal(sd=1)
        m.a = cr.Normal(m.mu, sd=m.tau, over=group)
        m.y = cr.Poisson(log_rate=m.a[group] + x @ m.b)

    return model(x=x, group=np.arange(300) % 10).given(y=rng.poisson(2, 300))


def test_the_stream_is_numpys_sfc64():
    seed, found = np.random.SeedSequence(7), np.empty(1000)
    fill_uniform(new_stream(seed), found)
    assert (found == np.random.Generator(np.random.SFC64(seed)).random(1000)).all()


def test_normals_are_standard_and_independent():
    found = np.empty(200_001)
    kernel(fill_normal)(new_stream(np.random.SeedSequence(7)), found)
    assert stats.kstest(found, "norm").pvalue > 1e-4
    assert stats.pearsonr(found[:-1], found[1:]).pvalue > 1e-4


def test_a_seed_gives_the_same_draws_at_any_thread_count(problem):
    first = problem.fit("nuts", seed=3, threads=1)["a"]
    for threads, blas_threads in [(2, 1), (4, 2), (1, 4)]:
        with threadpool_limits(blas_threads):
            assert (problem.fit("nuts", seed=3, threads=threads)["a"] == first).all()


def test_chains_and_seeds_are_independent(problem):
    draws = np.concatenate([problem.fit("nuts", seed=seed)["b"][..., 0] for seed in (1, 2)])
    assert np.abs(np.corrcoef(draws) - np.eye(8)).max() < 0.25


def test_fits_on_several_threads_match_fits_in_turn(problem):
    def draws(seed):
        return problem.fit("nuts", seed=seed)["tau"]

    alone = [draws(seed) for seed in range(3)]
    blas = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal(list(pool.map(draws, range(3))), alone)
    assert threadpool_info() == blas


def test_one_chain_is_enough(problem):
    post = problem.fit("nuts", chains=1, seed=1)
    assert post["a"].shape == (1, 1000, 10)
    assert post.diagnostics.ok


@pytest.mark.parametrize(("draws", "chains"), [(1, 1), (1, 4), (3, 2), (5, 1), (21, 3)])
def test_a_few_draws_are_returned_and_fail_the_checks(problem, draws, chains):
    with pytest.warns(ConvergenceWarning, match="Ask for") as caught:
        post = problem.fit("nuts", draws, chains, seed=1)
    assert len(caught) == 1
    assert post["tau"].shape == (chains, draws)


@pytest.mark.parametrize(("progress", "patience", "is_shown"), [(True, 0, 1), (False, 0, 0), (True, 1e6, 0)])
def test_the_progress_bar_appears_on_a_long_run(problem, monkeypatch, capsys, progress, patience, is_shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(runtime, "_SECONDS_BEFORE_PROGRESS", patience)
    problem.fit("nuts", seed=1, progress=progress)
    captured = capsys.readouterr()
    assert ("Sampling" in captured.err) == is_shown
    assert not captured.out


# Left alone, this would run for hours. It says when every chain is under way in the phase that is named.
ENDLESS_FIT = """
import signal, sys
import numpy as np
import credent as cr
from credent.engines import chains, runtime

signal.signal(signal.SIGINT, signal.default_int_handler)
phase, told = sys.argv[1], []

def show(self, label, done, total):
    if label == phase and total > 1e5 and done > 400 and not told:
        told.append(print("ready", flush=True))

runtime._Progress.show = show
if phase == "Warming up":
    chains._FIRST_WINDOW = (5_000_000, 5)

@cr.model
def model(m, x):
    m.b = cr.Normal(0, sd=1)
    m.y = cr.Bernoulli(logit=m.b * x)

rng = np.random.default_rng(0)
problem = model(x=rng.normal(size=100_000)).given(y=rng.integers(2, size=100_000))
try:
    post = problem.fit("nuts", 5_000_000, seed=1)
except KeyboardInterrupt:
    print("raised KeyboardInterrupt")
else:
    kept = post["b"]
    print("kept", kept.shape[1], bool((np.abs(kept) < 0.1).all() and kept.all()), post.diagnostics.ok)
    print(post)
"""


def interrupted_output(phase):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS_FIT, phase], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            child.send_signal(signal.SIGINT)
            return child.communicate(timeout=60)[0]
        finally:
            child.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
class TestCtrlC:
    def test_it_keeps_the_finished_draws_and_says_so(self):
        output = interrupted_output("Sampling")
        _, length, are_real, passed = output.splitlines()[0].split()
        assert (are_real, passed) == ("True", "False")
        assert f"interrupted after {length} draws a chain" in output

    def test_it_is_raised_in_warm_up(self):
        assert interrupted_output("Warming up") == "raised KeyboardInterrupt\n"


def test_normal_variates_follow_the_normal_distribution_into_its_tails():
    draws = np.empty(4_000_000)
    kernel(fill_normal)(new_stream(np.random.SeedSequence(1)), draws)
    edges = np.concatenate([[-np.inf], np.linspace(-4.4, 4.4, 177), [np.inf]])
    expected = len(draws) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 1e-3
    areas = random._WIDTHS[1:-1] * np.diff(random._HEIGHTS[1:])
    np.testing.assert_allclose(areas, random._WIDTHS[0] * random._HEIGHTS[1], rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"draws": 10**13}, "Ask for fewer draws"), ({"target_accept": "high"}, "between 0 and 1")],
)
def test_impossible_options_are_refused_when_the_posterior_is_exact_too(options, message):
    @cr.model
    def coin(m):
        m.bias = cr.Beta(1, 1)
        m.heads = cr.Binomial(10, m.bias)

    with pytest.raises(cr.CredentError, match=message):
        coin().given(heads=7).fit(**options)


def test_importing_credent_waits_for_no_heavy_library():
    heavy = {"llvmlite", "matplotlib", "numba", "pandas", "scipy"}
    code = f"import sys, credent; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
