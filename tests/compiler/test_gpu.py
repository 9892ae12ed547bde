"""PTX is generated everywhere. Tests that need a card skip without one."""

import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import credent as cr
from credent.compiler.gpu.device import require_gpu
from credent.compiler.gpu.exchange import Exchange, choose_loops
from credent.compiler.gpu.kernel import WARP, LoopKernel
from credent.compiler.gpu.partials import pieces_of, plan_sums
from credent.compiler.packing import PackedLoop
from credent.compiler.program import Program, value_and_gradient
from credent.compiler.schedule import Loop, Schedule
from credent.graph.simplify import Simplifier
from credent.planning.sites import sites_of
from credent.planning.target import target_of
from credent.results.convergence import monte_carlo_errors


def has_gpu():
    try:
        return bool(require_gpu())
    except cr.FitError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs CuPy and an NVIDIA GPU")


@cr.model
def logistic(m, X):
    m.beta = cr.Normal(0, sd=2, shape=X.shape[1])
    m.y = cr.Bernoulli(logit=X @ m.beta)


@cr.model
def crossed(m, X, school, day):
    m.beta = cr.Normal(0, sd=2, shape=X.shape[1])
    m.tau = cr.HalfNormal(sd=1)
    m.a = cr.Normal(0, sd=m.tau, over=school)
    m.b = cr.Normal(0, sd=0.5, over=day)
    m.dispersion = cr.Gamma(2, rate=0.2)
    m.y = cr.NegativeBinomial(np.exp(X @ m.beta + m.a[school] + m.b[day]), dispersion=m.dispersion)


@cr.model
def items(m, people):
    m.ability = cr.Normal(0, sd=1, shape=people)
    m.difficulty = cr.Normal(0, sd=1, shape=7)
    m.y = cr.Bernoulli(logit=m.ability[None, :] - m.difficulty[:, None])


def problem_for(case, rows):
    rng = np.random.default_rng(0)
    columns = 60 if case == "wide" else 3
    table = {"X": rng.normal(size=(rows, columns)) / 4, "school": rng.integers(rows // 200, size=rows)}
    table["day"] = rng.integers(2 if case == "cells" else 300, size=rows)
    if case == "items":
        return items(people=rows // 7).given(y=rng.integers(2, size=(7, rows // 7)))
    if case in ("crossed", "cells"):
        return crossed(table).given(y=rng.poisson(rng.gamma(4, 0.3, rows)))
    y = rng.integers(2, size=rows) * 1.0
    y[: 50 * (case == "missing")] = np.nan
    return logistic(table).given(y=y)


CASES = ["plain", "wide", "missing", "crossed", "cells", "items"]


def density_of(problem):
    target = target_of(sites_of(problem._statement), recentre=True)
    inputs = list(target.columns)
    return (
        inputs,
        value_and_gradient([term for _, term in target.terms], inputs),
        list(target.centring.settings),
    )


def loops_of(problem):
    outputs = map(Simplifier(primitives_only=True), density_of(problem)[1])
    return [step for step in Schedule(list(outputs)).steps if isinstance(step, Loop)]


@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_is_one_self_contained_kernel(case):
    (loop,) = choose_loops(loops_of(problem_for(case, 4001)))
    ptx = LoopKernel(loop, PackedLoop(loop, WARP)).ptx()
    assert re.findall(r"\.entry (\w+)", ptx) == ["loop", "segment_sums"]
    assert "fma.rn.f64" in ptx
    assert ".extern" not in ptx
    assert "atom." not in ptx


@pytest.mark.parametrize("case", CASES)
def test_pieces_cover_each_row_once_and_every_partial_sum_is_used_once(case):
    (loop,) = choose_loops(loops_of(problem_for(case, 30_011)))
    kernel = LoopKernel(loop, PackedLoop(loop, WARP))
    pieces = pieces_of(kernel, 50)
    rows = kernel.packed.layout.padded_rows.ravel()
    covered = np.concatenate([rows[WARP * first :][:length] for first, length in pieces[:, :2]])
    assert np.array_equal(np.sort(covered), np.arange(loop.size))
    edges, rounds = plan_sums(kernel, pieces, 3000)
    counts = np.ones(edges[-1])
    for segments in rounds:
        assert np.array_equal(np.sort(segments.order), np.arange(len(counts)))
        counts = np.diff(np.append(0, np.cumsum(counts[segments.order]))[segments.bounds])
    assert counts.shape == (kernel.reply_size,)
    assert counts.sum() == edges[-1]


@pytest.mark.parametrize(
    ("mean", "reason"),
    [
        (lambda m, x: np.sin(m.a * x), "applies sin|applies cos"),
        (lambda m, x: np.cumsum(np.exp(m.a * x)), "for every row"),
    ],
)
def test_a_model_that_the_card_cannot_take_is_refused_with_the_reason(mean, reason):
    @cr.model
    def awkward(m, x):
        m.a = cr.Normal(0, sd=1)
        m.y = cr.StudentT(4, mean(m, x), scale=1)

    x = np.linspace(0, 1, 500)
    with pytest.raises(cr.FitError, match=reason):
        choose_loops(loops_of(awkward(x=x).given(y=x)))


@pytest.mark.skipif(has_gpu(), reason="needs a machine with no GPU")
def test_without_a_card_the_call_says_so():
    with pytest.raises(cr.FitError, match='device="cpu"'):
        problem_for("plain", 1000).fit(device="gpu")


@needs_gpu
@pytest.mark.parametrize("rows", [401, 700_001])
@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient_equal_the_cpus(case, rows):
    arguments = density_of(problem_for(case, rows))
    exchange = Exchange(5, np.zeros(1, np.int64))
    on_cpu, on_gpu = Program(*arguments), Program(*arguments, offload=exchange)
    rng = np.random.default_rng(1)
    with exchange:
        for workspace in [on_gpu.new_workspace() for _ in range(5)]:
            point = rng.normal(scale=0.3, size=on_cpu.input_size)
            expected = on_cpu.run(on_cpu.new_workspace(), point)
            np.testing.assert_allclose(on_gpu.run(workspace, point), expected, rtol=1e-10, atol=1e-13 * rows)


@needs_gpu
def test_draws_repeat_exactly_and_agree_with_the_cpus():
    problem = problem_for("cells", 6000)
    first, again, on_cpu = (problem.fit(seed=1, device=device) for device in ("gpu", "gpu", "cpu"))
    assert first.diagnostics.ok
    assert np.array_equal(first["a"], again["a"])
    errors = np.hypot(monte_carlo_errors(first["beta"]), monte_carlo_errors(on_cpu["beta"]))
    gaps = [first.mean("beta") - on_cpu.mean("beta"), first.sd("beta") - on_cpu.sd("beta")]
    assert np.abs(gaps / errors).max() < 4.5


@needs_gpu
@pytest.mark.parametrize("chains", [1, 6])
def test_any_number_of_chains_agrees_with_the_cpu(chains):
    problem = problem_for("plain", 20_000)
    on_gpu, on_cpu = problem.fit(seed=1, chains=chains, device="gpu"), problem.fit(seed=2)
    assert on_gpu["beta"].shape == (chains, 1000, 3)
    assert len(np.unique(on_gpu["beta"][:, -1, 0])) == chains
    errors = np.hypot(monte_carlo_errors(on_gpu["beta"]), monte_carlo_errors(on_cpu["beta"]))
    gaps = [on_gpu.mean("beta") - on_cpu.mean("beta"), on_gpu.sd("beta") - on_cpu.sd("beta")]
    assert np.abs(gaps / errors).max() < 4.5


INTERRUPTED_FIT = """
import signal
import numpy as np
import credent as cr

@cr.model
def logistic(m, X):
    m.beta = cr.Normal(0, sd=2, shape=X.shape[1])
    m.y = cr.Bernoulli(logit=X @ m.beta)

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
problem = logistic(X=rng.normal(size=(200_000, 3))).given(y=rng.integers(2, size=200_000))
before = problem.fit(seed=1, device="gpu")
print("starting", flush=True)
post = problem.fit(device="gpu", draws=1_000_000)
print(post["beta"].shape[1], flush=True)
assert np.array_equal(problem.fit(seed=1, device="gpu")["beta"], before["beta"])
"""


@needs_gpu
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_returns_the_draws_so_far_and_leaves_the_card_usable(tmp_path):
    script = tmp_path / "interrupted.py"
    script.write_text(INTERRUPTED_FIT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "starting\n"
            time.sleep(3)
            child.send_signal(signal.SIGINT)
            sent = time.perf_counter()
            draws = int(child.stdout.readline())
            waited = time.perf_counter() - sent
            print(f"{draws:,} draws came back {waited:.2f} s after the signal")
            assert 0 < draws < 1_000_000
            assert waited < 2
            assert child.wait(60) == 0
        finally:
            child.kill()
