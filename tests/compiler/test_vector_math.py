import ctypes
from functools import cache
from math import inf, nan

import llvmlite.binding as llvm
import mpmath as mp
import numpy as np
import pytest

from credent.compiler import ir, jit, lanes
from credent.compiler.vector_math import VECTOR_FUNCTIONS, exp_of_negative, log1p_of_fraction

FUNCTIONS = VECTOR_FUNCTIONS | {"exp_of_negative": exp_of_negative, "log1p_of_fraction": log1p_of_fraction}
TINY, HUGE = 5e-324, np.finfo(float).max
LOG_2 = np.log(2.0)

# Each gives the processor, the width and the number of parts.
TARGETS = {
    "scalar": (jit.host(), 1, 1),
    "host": (jit.host(), jit.host().width, 2),
    "without_fma": (jit.host(("avx", "fma")), 2, 1),
}


def elementwise_loop(name, width, parts):
    module = ir.Module()
    function = module.function("run", "void", "ptr %x, ptr %y, i64 %n")
    with function.count(0, function.integer("%n"), width * parts) as start:
        places = [(start + part * width).name for part in range(parts)]
        x = lanes.join([function.load(function.offset("%x", place), width=width) for place in places])
        for place, y in zip(places, FUNCTIONS[name](x).split(), strict=True):
            function.store(function.offset("%y", place), y)
    function.do("ret void")
    return str(module)


def evaluate(name, points, processor, width, parts):
    engine = jit.load(elementwise_loop(name, width, parts), processor)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    x = np.pad(np.asarray(points, float), (0, -len(points) % (width * parts)))
    y = np.empty_like(x)
    signature(engine.get_function_address("run"))(x.ctypes.data, y.ctypes.data, len(x))
    return y[: len(points)]


def exact_log_ndtr(x):
    if x < -1e30:
        # mpmath's erfc overflows out here, where the leading term is exact to 50 digits.
        return -x * x / 2
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def evenly(low, high):
    return lambda rng, n: rng.uniform(low, high, n)


def by_magnitude(low, high):
    return lambda rng, n: np.sign(low) * np.exp(rng.uniform(np.log(abs(low)), np.log(abs(high)), n))


def around(*centres):
    return lambda rng, n: rng.choice(centres, n) * (1 + rng.uniform(-1, 1, n) * 10 ** rng.uniform(-16, -1, n))


SMALL = [by_magnitude(TINY, 1), by_magnitude(-TINY, -1), by_magnitude(1e-18, 1), by_magnitude(-1e-18, -1)]
POSITIVE = [by_magnitude(TINY, 1e-300), by_magnitude(1e-300, 1e305), by_magnitude(1e-18, 1e22)]

# Each gives the exact function, the error allowed in ulps, and where to look.
ACCURACY = {
    "exp": (mp.exp, 2, [evenly(-746, -707), evenly(-708, 709), evenly(709, 709.78), evenly(-2, 2), *SMALL]),
    "exp_of_negative": (mp.exp, 2, [evenly(-708, 0), evenly(-3, 0), by_magnitude(-TINY, -1)]),
    "expm1": (
        mp.expm1,
        2,
        [evenly(-50, 50), evenly(50, 709), evenly(709, 709.78), around(LOG_2 / 2, -LOG_2 / 2), *SMALL],
    ),
    "tanh": (mp.tanh, 4, [evenly(-25, 25), evenly(-1, 1), around(LOG_2 / 4, -LOG_2 / 4), *SMALL]),
    "log": (mp.log, 2, [*POSITIVE, evenly(1e307, HUGE), evenly(0.3, 3), around(1, 0.5**0.5, 2**0.5)]),
    "log1p": (
        mp.log1p,
        2,
        [
            *POSITIVE,
            *SMALL,
            evenly(1e307, HUGE),
            evenly(-1, 3),
            around(0.5**0.5 - 1, 2**0.5 - 1),
            lambda rng, n: by_magnitude(2e-16, 1)(rng, n) - 1,
        ],
    ),
    "log1p_of_fraction": (mp.log1p, 2, [evenly(0, 1), by_magnitude(TINY, 1), by_magnitude(1e-18, 1)]),
    "gammaln": (mp.loggamma, 7, [*POSITIVE, evenly(0, 3), evenly(3, 30), around(0.75, 1, 2, 5)]),
    "psi": (mp.digamma, 4, [by_magnitude(1e-308, 1e308), POSITIVE[2], evenly(0, 3), evenly(3, 50)]),
    "erf": (mp.erf, 2, [evenly(-7, 7), evenly(-1.5, 1.5), around(1, -1), *SMALL]),
    "erfc": (mp.erfc, 5, [evenly(-7, 7), evenly(7, 26), evenly(26, 29), *SMALL]),
    "log_ndtr": (
        exact_log_ndtr,
        6,
        [evenly(-40, 40), evenly(-4, 9), by_magnitude(-10, -1e25), by_magnitude(-1e25, -1e154), *SMALL[2:]],
    ),
}


@cache
def reference(name, points_per_range=400):
    """Seeded points, the nearest floats to the exact values, their ulps, and what rounding left in ulps."""
    exact, _, ranges = ACCURACY[name]
    rng = np.random.default_rng(1)
    points = np.concatenate([draw(rng, points_per_range) for draw in ranges])
    with mp.workprec(100):
        values = [exact(mp.mpf(x)) for x in points.tolist()]
        nearest = np.array([float(value) for value in values])
        ulps = np.spacing(np.maximum(abs(nearest), 1.0 if name == "psi" else 0.0))
        left = [float((v - n) / u) for v, n, u in zip(values, nearest.tolist(), ulps.tolist(), strict=True)]
    return points, nearest, ulps, np.array(left)


def test_every_function_is_checked():
    assert set(FUNCTIONS) == set(ACCURACY) == set(SPECIAL_VALUES)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name, target):
    points, nearest, ulps, left = reference(name)
    errors = abs((evaluate(name, points, *TARGETS[target]) - nearest) / ulps - left)
    assert errors.max() <= ACCURACY[name][1], f"at {points[errors.argmax()]!r}"


# Each pair is an argument and its exact result.
SPECIAL_VALUES = {
    "exp": [
        (0, 1),
        (-inf, 0),
        (-HUGE, 0),
        (-745.2, 0),
        (-745.1, TINY),
        (709.79, inf),
        (HUGE, inf),
        (inf, inf),
    ],
    "exp_of_negative": [(0, 1), (-0.0, 1), (-709, 0), (-750, 0), (-HUGE, 0), (-inf, 0)],
    "expm1": [(0, 0), (-0.0, -0.0), (TINY, TINY), (-HUGE, -1), (-inf, -1), (709.79, inf), (inf, inf)],
    "tanh": [(0, 0), (TINY, TINY), (20, 1), (HUGE, 1), (inf, 1), (-20, -1), (-inf, -1)],
    "log": [(1, 0), (0, -inf), (-0.0, -inf), (-TINY, nan), (-1, nan), (-inf, nan), (inf, inf)],
    "log1p": [(0, 0), (-0.0, -0.0), (TINY, TINY), (-1, -inf), (-1 - 2**-52, nan), (-inf, nan), (inf, inf)],
    "log1p_of_fraction": [(0, 0), (TINY, TINY)],
    "gammaln": [(1, 0), (2, 0), (0, inf), (-0.0, inf), (HUGE, inf), (inf, inf), (-0.5, nan), (-inf, nan)],
    "psi": [(0, -inf), (TINY, -inf), (inf, inf), (-TINY, nan), (-0.5, nan), (-3, nan), (-inf, nan)],
    "erf": [(0, 0), (-0.0, -0.0), (6, 1), (HUGE, 1), (inf, 1), (-inf, -1)],
    "erfc": [(0, 1), (28, 0), (HUGE, 0), (inf, 0), (-HUGE, 2), (-inf, 2)],
    "log_ndtr": [(0, -LOG_2), (39, 0), (HUGE, 0), (inf, 0), (-1e155, -inf), (-inf, -inf)],
}
# Bit tricks could turn a NaN with a sign or a payload into a number.
NANS = np.array([0x7FF8 << 48, 0xFFF8 << 48, (0x7FF0 << 48) + 1, 2**63 - 1, 2**64 - 1], np.uint64).view(float)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, target):
    points, expected = np.array(SPECIAL_VALUES[name], float).T
    results = evaluate(name, points, *TARGETS[target])
    np.testing.assert_array_equal(results, expected)
    at_zero = (points == 0) & (expected == 0)
    np.testing.assert_array_equal(np.signbit(results[at_zero]), np.signbit(expected[at_zero]))
    assert np.isnan(evaluate(name, NANS, *TARGETS[target])).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiles_for_a_gpu_without_library_calls(name):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu="sm_70")
    assembly = machine.emit_assembly(jit.prepare(elementwise_loop(name, 1, 1), machine))
    assert "fma.rn.f64" in assembly
    assert "call" not in assembly
