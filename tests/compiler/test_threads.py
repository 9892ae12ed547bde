"""Large loops are cut into pieces, which spare threads share without changing a bit of the result."""

import _thread
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from compiler_checks import assert_all_close, numpy_values

import credent as cr
from credent.compiler import pieces
from credent.compiler.program import Program, value_and_gradient
from credent.compiler.team import Team
from credent.graph.node import data, variable

ROWS = 20_003
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(ROWS, 11)), data(RNG.normal(size=ROWS))
FEW, MANY, CROSSED = (data(RNG.integers(0, count, ROWS)) for count in (3, 700, 41))
SKEWED = data(np.minimum(RNG.zipf(1.5, ROWS) - 1, 699))
b, few, many, crossed = (variable(f"v{size}", (size,)) for size in (11, 3, 700, 41))
each, matrix, scale = variable("each", (ROWS,)), variable("matrix", (211, 1)), variable("scale")
TERMS = {
    "a product with a matrix": ([b], lambda: np.logaddexp(0, data(X) @ b)),
    "long runs": ([few, scale], lambda: np.log(1 + (few[FEW] * scale - Y) ** 2)),
    "short runs": ([many], lambda: np.exp(many[MANY] * Y)),
    "runs of all lengths": ([many], lambda: np.exp(many[SKEWED] * Y)),
    "crossed groups": ([many, crossed], lambda: np.exp(many[MANY] * Y + crossed[CROSSED])),
    "two indices into one array": ([many], lambda: np.exp(many[MANY] * Y - many[SKEWED])),
    "a latent in each row": ([each, scale], lambda: np.exp(each * Y * scale)),
    "latents in sorted rows": ([each, many], lambda: np.exp(each * Y + many[MANY])),
    "a broadcast": ([matrix, many], lambda: np.exp(matrix * many)),
}


def helpers():
    return [thread for thread in threading.enumerate() if thread.name == "credent-helper"]


@pytest.fixture
def small_loops_are_cut(monkeypatch):
    monkeypatch.setattr(pieces, "SHORTEST_CUT_LOOP", 2e4)
    monkeypatch.setattr(pieces, "MOST_OVERHEAD", 0.5)


@pytest.mark.parametrize("case", TERMS)
def test_pieces_agree_with_numpy_and_helpers_change_no_bit(case, small_loops_are_cut):
    inputs, term = TERMS[case]
    outputs = value_and_gradient([term()], inputs)
    point = {node: np.random.default_rng(1).normal(size=node.shape) / 3 for node in inputs}
    flat = np.concatenate([values.ravel() for values in point.values()])
    alone = Program(inputs, outputs)
    expected = alone.run(alone.new_workspace(), flat)
    assert alone.most_pieces > 2
    truth = np.concatenate([np.ravel(values) for values in numpy_values(outputs, point)])
    assert_all_close([expected], [truth], rtol=1e-9, atol=1e-9)
    with Team(2) as team:
        shared = Program(inputs, outputs, offload=team)
        workspace, deadline = shared.new_workspace(), time.monotonic() + 0.15
        while time.monotonic() < deadline:
            np.testing.assert_array_equal(shared.run(workspace, flat), expected)


def test_helpers_take_pieces_and_sleep_when_there_are_none(small_loops_are_cut):
    with Team(1) as team:
        program = Program([b], value_and_gradient([np.logaddexp(0, data(X) @ b)], [b]), offload=team)
        workspace, deadline = program.new_workspace(), time.monotonic() + 30
        while not team.pieces_taken[0] and time.monotonic() < deadline:
            for _ in range(200):
                program.run(workspace)
            time.sleep(0.02)
        assert team.pieces_taken[0]
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.15
    assert not helpers()


def test_a_small_loop_is_left_whole():
    assert Program([b], value_and_gradient([np.logaddexp(0, data(X[:2000]) @ b)], [b])).board is None


@cr.model
def logistic(m, x, group):
    m.b = cr.Normal(0, sd=1, shape=3)
    m.a = cr.Normal(0, sd=1, over=group)
    m.y = cr.Bernoulli(logit=x @ m.b + m.a[group])


PROBLEM = logistic(x=X[:, :3], group=FEW.value).given(y=Y.value > 0)


@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
def test_draws_do_not_depend_on_the_number_of_threads(small_loops_are_cut):
    one, four = (PROBLEM.fit(chains=2, draws=50, seed=1, threads=threads) for threads in (1, 4))
    np.testing.assert_array_equal(one["b"], four["b"])
    np.testing.assert_array_equal(one["a"], four["a"])


@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
def test_ctrl_c_stops_the_helpers_too(small_loops_are_cut):
    def interrupt_once_helped():
        deadline = time.monotonic() + 60
        while not helpers() and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.05)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_once_helped).start()
    # Sampling keeps the draws that it has, and warm-up has none to keep.
    with suppress(KeyboardInterrupt):
        assert PROBLEM.fit(chains=1, draws=200_000, seed=1, threads=2).draws < 200_000
    assert not helpers()
