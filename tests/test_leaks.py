"""What a fit makes goes when its posterior does. `benchmarks/thousand_fits.py` also measures memory."""

import gc
import threading
import weakref
from collections import Counter

import llvmlite.binding as llvm
import numpy as np
import pytest

import credent as cr
from credent.compiler import jit

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
BENDS = (np.tanh, np.sin, np.cos, np.arctan, np.arcsinh, np.square)


def use(rows, bend):
    @cr.model
    def curve(m, x, group):
        m.a = cr.Normal(0, sd=1, over=group)
        m.b = cr.Normal(0, sd=0.1)
        m.y = cr.Bernoulli(logit=m.a[group] + bend(m.b * x))

    x = np.sin(np.arange(rows))
    post = (
        curve(x=x, group=np.arange(rows) % 3).given(y=x > 0.2).fit(seed=1, draws=20, chains=2, repair=False)
    )
    return str(post), post.predict(x=[1.0], group=[7])["y"].shape


def census():
    """Live objects of Credent's and LLVM's by type, once the bounded cache of machine code is empty."""
    jit.load.cache_clear()
    gc.collect()
    kinds = Counter(map(type, gc.get_objects()))
    ours = {
        kind: count for kind, count in kinds.items() if str(kind.__module__).startswith(("credent", "llvm"))
    }
    return Counter(ours), threading.active_count()


def test_new_data_and_new_models_leave_nothing_behind():
    use(40, np.tanh)
    use(300, np.tanh)
    objects, threads = census()
    for at, bend in enumerate(BENDS):
        use(50 + 30 * at, bend)
    later_objects, later_threads = census()
    assert not later_objects - objects and later_threads <= threads


def test_the_cache_of_machine_code_is_bounded():
    before = census()[0][llvm.ExecutionEngine]
    for number in range(100):
        jit.load(f"define i64 @run() {{\nret i64 {number}\n}}", jit.host(), False)
    gc.collect()
    assert sum(type(each) is llvm.ExecutionEngine for each in gc.get_objects()) <= before + 64


def test_draws_are_freed_without_waiting_for_the_garbage_collector():
    x, group = np.sin(np.arange(40)), np.arange(40) % 4
    table = {"x": x, "group": group, "y": x + group + np.cos(7 * np.arange(40))}
    gc.disable()
    try:
        post = cr.regress("y ~ x + (1 | group)", table, seed=1)
        str(post), post.summary(), post.predict(table)["y"], post.loo(), post.update(table)
        held = [
            weakref.ref(variable.flat) for variable in post.variables.values() if variable.role == "random"
        ]
        del post
        assert held and all(draws() is None for draws in held)
    finally:
        gc.enable()
