"""NumPy's value of the unsimplified graph is the oracle, and differences check the derivative rules."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from compiler_checks import (
    PROCESSORS,
    Point,
    assert_all_close,
    check,
    check_derivative,
    check_gradient,
    compiled_values,
    numpy_values,
)
from distribution_table import ROWS
from hypothesis import given, settings, strategies
from random_graphs import RandomGraph, repeated_graph

import credent as cr
from credent.compiler.layout import Pattern, arrange
from credent.compiler.program import Program, value_and_gradient
from credent.compiler.schedule import Loop, Schedule
from credent.graph import variable
from credent.graph.derivative import gradient
from credent.graph.elementwise import ELEMENTWISE, apply, softplus
from credent.graph.linalg import cholesky, solve_lower
from credent.graph.node import ancestors, data
from credent.graph.simplify import Simplifier
from credent.graph.structural import cumsum, matmul, reduce, scatter, take

every_width = pytest.mark.parametrize("width", PROCESSORS)
# A scalar, a loop that is compiled for size, and one that is unrolled.
SHAPES = [(), (5,), (203,)]
SPECIAL = np.array([0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def point():
    return Point()


def loops_of(terms, point):
    outputs = Simplifier(primitives_only=True).together(value_and_gradient(terms, list(point)))
    return [step for step in Schedule(outputs).steps if isinstance(step, Loop)]


# Elementwise primitives

TWO_ARGUMENTS = "add subtract multiply divide power maximum minimum less less_equal equal not_equal "
TWO_ARGUMENTS += "logical_and logical_or arctan2"


def arity(op):
    return 2 if op in TWO_ARGUMENTS.split() else max(1, len(ELEMENTWISE[op].rules))


def ordinary_call(op, shape, point, rng):
    sign = -1 if op == "ndtri_exp" else 1
    return apply(op, *(point(sign * rng.uniform(0.2, 0.9, shape)) for _ in range(arity(op))))


@pytest.mark.parametrize("op", ELEMENTWISE)
def test_elementwise_values(op, point, rng):
    outputs = [ordinary_call(op, shape, point, rng) for shape in SHAPES]
    check(outputs, point, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE if op not in ("psi", "hold")])
def test_elementwise_derivatives(op, point, rng):
    check_derivative(ordinary_call(op, (4,), point, rng), point)


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE if arity(op) < 3 or op == "where"])
def test_special_values(op, point):
    # The compiler's gammaln and psi are NaN below zero.
    values = SPECIAL[~(SPECIAL < 0)] if op in ("gammaln", "psi") else SPECIAL
    grids = [grid.ravel() for grid in np.meshgrid(*[values] * arity(op))]
    outputs = [apply(op, *(point(np.resize(grid, max(60, grid.size))) for grid in grids))]
    if arity(op) == 1:
        outputs += [apply(op, point(values)), *(apply(op, point(value)) for value in values)]
    check(outputs, point, rtol=1e-12, atol=1e-305)


@pytest.mark.parametrize("op", ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power"])
def test_special_values_as_data(op, point):
    x = point(SPECIAL)
    outputs = [apply(op, *pair) for known in (*SPECIAL, SPECIAL[::-1]) for pair in ((x, known), (known, x))]
    check(outputs, point, rtol=1e-12, atol=1e-305)


def test_powers(point):
    x = point([-2.0, -0.5, 0.0, 0.3, 7.0])
    check([x**power for power in (*range(-3, 5), 16, 17, -17, 0.5, -0.5, 1.5, -1.5)], point, atol=0)


def test_a_polynomial_has_a_slope_at_zero(point):
    (_, slope) = compiled_values(value_and_gradient([point(0.0) ** np.arange(4)], list(point)), point)
    assert slope == 1


def test_truth_values_can_be_stored_summed_and_moved(point, rng):
    outputs = []
    for shape in [(1,), (5,), (70,)]:
        is_high = point(rng.normal(size=shape)) > 0.2
        outputs += [is_high, is_high.sum(), is_high[::-1], np.cumsum(is_high), is_high.max(), ~is_high * 1.0]
        outputs += [np.where(is_high.any(), is_high, 2.0), is_high + is_high, np.concatenate([is_high] * 2)]
    check(outputs, point)


# The simplifier


def test_steps_see_arithmetic_as_it_was_written(point):
    x, scale = point(49.0 * np.arange(1, 70)), point(49.0)
    tenths = point(np.arange(70) / 10)
    shared = x / 49
    outputs = [shared, np.floor(shared), x // scale, x % 49.0, x / scale == np.arange(1, 70), scale / 49 < 1]
    outputs += [x / scale - 1 < 0, tenths * 10 - np.arange(70) == 0, np.floor(0.1 * (3 * tenths) * 100)]
    outputs += [np.floor(3.0 ** point(np.arange(20), "int")), np.sign(x / 49 - 1)]
    check(outputs, point, rtol=0, atol=0)


def test_a_ratio_of_counts_is_exact(point):
    count = point(np.arange(1, 99), "int")
    check([(100 - count) / 49, (-count).sum() / 49, (count > 49).sum() / 49], point, rtol=0, atol=0)


def test_zero_times_infinity_is_nan(point):
    x, huge = point([np.inf, np.nan, 1.0]), point(np.inf)
    ones = point(np.ones(6))
    into_two_of_three = scatter([(huge * ones, data(np.arange(6) % 2))], (3,))
    check([0 * x, x - x, 0.0 * huge, into_two_of_three, (huge * point(np.ones((0, 2)))).sum(0)], point)


def test_dividing_by_a_subnormal_number_or_a_signed_zero(point):
    x = point([1e-310, 3e-310])
    check([x / 1e-310, x / 0.0, x / -0.0], point)


def test_whole_numbers_stay_whole():
    count = variable("count", (4,), kind="int")
    for node in (-count, count - 1, 2 * count + count, (count > 0).sum(), np.where(count > 0, count, 0)):
        assert Simplifier()(node).kind == "int"
    assert Simplifier()(0.5 * count + 0.5 * count * 3).kind == "float"


@pytest.mark.parametrize("rows", [2, 3, 200])
def test_elements_that_a_gather_leaves_out_may_be_nan(rows, point, rng):
    x, index = point([2.0, -1.0, 0.0, 3.0]), 3 * (np.arange(rows) % 2)
    terms = [np.log(x)[index], np.sqrt(x[index]) * rng.normal(size=rows), 1 / x[index]]
    assert np.isfinite(np.hstack(compiled_values(value_and_gradient(terms, [x]), point))).all()
    check_gradient(terms, point)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_branch_not_taken_leaves_no_nan(size, point):
    x, scale = point(np.resize([-1.0, 0.0, 2.0], size)), point(1.5)
    matrix = point(-np.eye(2))
    terms = [np.where(x > 0, scale * np.log(x) * np.sqrt(scale * x), x), np.maximum(np.sqrt(x * x), 1.0)]
    terms.append(np.where(scale < 0, cholesky(matrix) @ cholesky(matrix), 0.0))
    assert all(np.isfinite(v).all() for v in compiled_values(value_and_gradient(terms, list(point)), point))
    check_gradient(terms, point)


# Sizes and layouts


@every_width
def test_sizes_around_multiples_of_the_width(width, rng):
    multiples = [width * count for count in (1, 2, 3, 6, 24, 25)]
    sizes = sorted({0, 1, 47, 48, *(size + step for size in multiples for step in (-1, 0, 1))})
    for size in sizes:
        point = Point()
        x, scale = point(rng.normal(size=size)), point(0.7)
        check_gradient([(x * rng.normal(size=size) - scale) ** 2], point, width, also=[x + 1, scale * x])


def test_empty_arrays(point):
    none, wide, scale = point(np.zeros(0)), point(np.zeros((0, 3))), point(np.inf)
    outputs = [none, np.exp(none) * scale, none.sum(), wide.sum(0), wide.sum(1), np.cumsum(none)]
    outputs += [wide.T @ wide, wide @ wide.T, data(np.zeros((3, 0))) @ none, point([1.0, 2.0])[:0]]
    check([*outputs, np.concatenate([none, point([1.0]), none]), wide.max(1)], point)


def test_arrays_of_one_element(point):
    one, boxed, x = point([2.0]), point([[3.0]]), point([1.0, 2.0, 3.0])
    terms = [one * x, boxed @ one, cholesky(boxed), np.cumsum(one * x.sum()), one.max(), one[[0, 0]] * boxed]
    terms.append(scatter([(x, data(np.zeros(3, int))), (one, data([0]))], (1,)) ** 2)
    check_gradient(terms, point, also=terms)


GROUPINGS = {
    "sorted": lambda rng: np.sort(rng.integers(5, size=403)),
    "shuffled": lambda rng: rng.integers(5, size=403),
    "tiny groups": lambda rng: rng.integers(300, size=403),
    "empty groups": lambda rng: 7 * rng.integers(1, 4, size=403),
    "one group": lambda rng: np.full(403, 2),
    "uneven": lambda rng: rng.geometric(0.2, size=403),
    "permutation": lambda rng: rng.permutation(403),
    "cycle": lambda rng: np.arange(403) % 50,
}


@every_width
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_gathers_scatters_and_stores_by_group(grouping, width, point, rng):
    group = GROUPINGS[grouping](rng)
    effect, own = point(rng.normal(size=group.max() + 2)), point(rng.normal(size=403))
    residual = rng.normal(size=403) - effect[group] * rng.normal(size=403) + own
    check_gradient([residual**2], point, width, also=[residual, scatter([(own, data(group))], effect.shape)])


@pytest.mark.parametrize("levels", [(2, 3), (3, 40), (2, 2, 3, 30, 500)])
def test_crossed_groups(levels, point, rng):
    effects = [point(rng.normal(size=count))[rng.integers(count, size=1500)] for count in levels]
    check_gradient([(rng.normal(size=1500) - sum(effects)) ** 2], point)


@pytest.mark.parametrize("shape", [(3, 2), (70, 3), (3, 70), (21, 19), (2, 40, 3), (5, 4, 33)])
def test_broadcasting_and_partial_sums(shape, point, rng):
    masks = list(itertools.product([False, True], repeat=len(shape)))
    parts = [point(rng.normal(size=np.where(mask, shape, 1))) for mask in masks]
    whole = sum(parts) * rng.normal(size=shape[1:])
    check_gradient([reduce("sum", whole, np.flatnonzero(mask).tolist()) ** 2 for mask in masks], point)


MOVES = {
    "differences": lambda x: x[1:] - x[:-1],
    "differences along rows": lambda x: x[:, 1:] * x[:, :-1],
    "strides": lambda x: x[::-2, ::3],
    "transpose": lambda x: x.T,
    "reshape": lambda x: x.reshape(-1)[2:] * x.reshape(-1)[:-2],
    "concatenate": lambda x: np.concatenate([x, 2 * x[:2], np.ones((1, x.shape[1]))]),
    "stack": lambda x: np.stack([x[:, 0], x[:, 1] ** 2], axis=1),
    "expand": lambda x: np.broadcast_to(x[:, :1], x.shape)[1:],
    "cumsum": lambda x: cumsum(x, 0) + cumsum(x, 1, backwards=True),
    "max": lambda x: x.max(0) * x.max(1, keepdims=True) + x.max(),
    "one value to many places": lambda x: scatter([(x[0, 0], data([1, 3, 3]))], (4,)),
}


@pytest.mark.parametrize("shape", [(4, 3), (41, 37)])
@pytest.mark.parametrize("move", MOVES)
def test_structural_primitives(move, shape, point, rng):
    moved = MOVES[move](point(rng.normal(size=shape)))
    check_gradient([moved**2], point, also=[moved])
    check_derivative(moved, point)


def test_rows_of_a_sliced_matrix_are_runs():
    positions = np.arange(50 * 40).reshape(50, 40)
    layout = arrange(50 * 39, [positions[:, 1:].ravel(), positions[:, 1:].ravel() // 40, None], [1] * 3, 9, 4)
    assert layout.patterns == [Pattern.COUNTING, Pattern.FIXED, Pattern.COUNTING]


def softmax_regression(point, rng, rows):
    scores = data(rng.normal(size=(rows, 4))) @ point(rng.normal(size=(4, 2))) + point(rng.normal(size=2))
    scores = np.concatenate([np.zeros((rows, 1)), scores], axis=1)
    return scores[np.arange(rows), rng.integers(3, size=rows)] - cr.logsumexp(scores, axis=-1)


def mixture(point, rng, rows):
    return cr.logsumexp(-((rng.normal(size=(rows, 1)) - point(rng.normal(size=3))) ** 2), axis=-1)


def varying_slopes(point, rng, rows):
    slopes = point(rng.normal(size=(6, 3)))[rng.integers(6, size=rows)]
    return (rng.normal(size=rows) - (rng.normal(size=(rows, 3)) * slopes).sum(-1)) ** 2


def multinomial(point, rng, rows):
    scores = data(rng.normal(size=(rows, 4))) @ point(rng.normal(size=(4, 3)))
    return rng.poisson(2, (rows, 3)) * (scores - cr.logsumexp(scores, axis=-1, keepdims=True))


@pytest.mark.parametrize("likelihood", [softmax_regression, mixture, varying_slopes, multinomial])
def test_a_short_last_axis_costs_one_pass_over_the_rows(likelihood, point, rng):
    term = likelihood(point, rng, 301)
    check_gradient([term], point)
    assert [loop.size for loop in loops_of([term], point) if loop.size > 100] == [301]


def test_a_short_product_can_be_broadcast_over_columns(point, rng):
    offsets = data(rng.normal(size=(3, 5))) @ point(rng.normal(size=5))
    check_gradient([np.exp(point(rng.normal(size=(40, 3))) + offsets).sum(-1) ** 2], point)


# Linear algebra


@pytest.mark.parametrize(("flip_a", "flip_b"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize(("rows", "inner", "columns"), [(3, 4, 5), (1, 4, 1), (3, 1, 2)])
def test_products_of_unknowns(rows, inner, columns, flip_a, flip_b, point, rng):
    a = point(rng.normal(size=(inner, rows) if flip_a else (rows, inner)))
    b = point(rng.normal(size=(columns, inner) if flip_b else (inner, columns)))
    products = [matmul(a, b, flip_a, flip_b), matmul(a, point(rng.normal(size=inner)), flip_a)]
    products.append(matmul(data(point[a]), b, flip_a, flip_b))
    check_gradient([product**2 for product in products], point, also=products)
    check_derivative(products[0] * products[1][:, None], point)


@pytest.mark.parametrize("rows", [1, 5, 211])
@pytest.mark.parametrize("columns", [1, 2, 8, 9, 10, 11, 12, 25, 512, 600])
def test_products_with_a_data_matrix(rows, columns, point, rng):
    fitted = data(rng.normal(size=(rows, columns))) @ point(rng.normal(size=columns) / columns)
    by_group = point(rng.normal(size=2))[rng.integers(2, size=rows)]
    check_gradient([(fitted + by_group - 1) ** 2], point, also=[fitted])


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (3, 2, 2)])
def test_cholesky_and_solves(shape, point, rng):
    root, right = point(rng.normal(size=shape)), point(rng.normal(size=(shape[-1], 3)))
    factor = cholesky(root @ np.swapaxes(root, -1, -2) + np.eye(shape[-1]))
    solved = solve_lower(factor, right) * solve_lower(factor, right, transposed=True)
    check_gradient([solved], point, also=[factor, solved])
    check_derivative(solved, point)


def test_a_matrix_that_is_not_positive_definite_gives_nan(point):
    (factor,) = compiled_values([cholesky(point([[1.0, 2.0], [2.0, 1.0]]))], point)
    assert np.isnan(np.diag(factor).prod())


# Indices that are not known


@pytest.mark.parametrize("shape", SHAPES)
def test_random_indices(shape, point, rng):
    row, column = point(rng.integers(6, size=shape), "int"), point(rng.integers(3, size=shape), "int")
    x, table = point(rng.normal(size=(6, 3))), data(rng.normal(size=6))
    terms = [x[row, column] ** 2 * table[row], np.exp(x[row]), np.log(abs(x))[2, column]]
    check_gradient(terms, point, also=terms)


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("size", [1, 9, 100])
@pytest.mark.parametrize("wrong", [-1.0, 4.0, 0.5, 1e18, -np.inf, np.nan])
def test_a_random_index_out_of_range_gives_nan(wrong, size, length, point):
    index = point([*np.zeros(size - 1), wrong])
    x, matrix = point(np.full(length, 3.0)), point(np.full((2, length), 3.0))
    picks = [x[index], data(point[x])[index], matrix[0, index], np.broadcast_to(x[0], (length,))[index]]
    *values, slope = compiled_values([*picks, *gradient(picks[0], [x])], point)
    assert_all_close(values, [np.array([*np.full(size - 1, 3.0), np.nan])] * len(picks))
    assert slope.sum() == size - 1


def test_an_unchecked_index_is_safe_too(point):
    index = point([-1e9, 2.0, 1e9, np.nan])
    outputs = [take(point([1.0, 2.0, 3.0]), index), take(data(np.zeros(0)), index)]
    assert_all_close(
        compiled_values(outputs, point), [np.array([np.nan, 3, np.nan, np.nan]), np.full(4, np.nan)]
    )


@pytest.mark.parametrize("position", [-1, 3])
def test_a_known_index_out_of_range_is_refused(position):
    x, index = variable("x", (3,)), data([0, 1, position])
    for node in (take(x, index), scatter([(x, index)], (3,))):
        with pytest.raises(IndexError):
            Program([x], [node])


# Sums of logarithms


@every_width
@pytest.mark.parametrize("size", [7, 60, 203])
def test_sums_of_logs(size, width, rng):
    x = variable("x", (size,))
    outputs = [np.log(x).sum(), softplus(-x).sum()]
    ordinary = rng.uniform(1.5, 1.9, size)
    extremes = [0.0, -0.0, -1.0, np.inf, -np.inf, np.nan, 1.7e308, 5e-324, 1e-310, 1e200]
    cases = [np.full(size, value) for value in extremes]
    cases += [np.array([first, *ordinary[2:], last]) for first in (1.0, 0.0, -2.0) for last in extremes]
    program = Program([x], outputs, processor=PROCESSORS[width])
    for values in [ordinary, *cases]:
        ours = program.run(program.new_workspace(), values)
        assert_all_close(ours, numpy_values(outputs, {x: values}), rtol=1e-13, atol=1e-13)


# Programs


def test_outputs_that_repeat_or_are_inputs_or_constants(point):
    x, y = point([1.0, 2.0, 3.0]), point(4.0)
    table, both = data([5, 6]), x * y
    outputs = [x, x, y, both, both, data(2.5), data(2.5), table, table, x.sum(), x.sum(), data(True), y * 1]
    check([*outputs, np.broadcast_to(data(0.0), (3,)), np.cumsum(x), np.cumsum(x), table[::-1] * y], point)


def test_settings_keep_their_values():
    x, weights, shift = variable("x", (3,)), variable("weights", (3,)), variable("shift")
    program = Program([x], [(x * weights).sum() + shift, shift], [weights, shift, variable("unused")])
    workspace = program.new_workspace()
    program.view(workspace, weights)[:], program.view(workspace, shift)[...] = [1, 2, 3], 10
    assert [program.run(workspace, np.full(3, value)).tolist() for value in (1, 2)] == [[16, 10], [22, 10]]


def test_misuse_is_refused():
    x, y = variable("x", (30,)), variable("y")
    with pytest.raises(ValueError, match="'y', which is neither an input nor a setting"):
        Program([x], [x * y])
    with pytest.raises(ValueError, match="another program"):
        Program([x], [x * x]).run(Program([y], [y]).new_workspace())
    with pytest.raises(cr.FitError, match="accidental broadcast"):
        Program([x := variable("x", (2**32,))], [x * x])


def test_new_data_and_more_rows_reuse_the_machine_code(rng):
    addresses = set()
    for rows, groups in [(2000, 5), (2000, 5), (30_001, 40)]:
        point = Point()
        effect = point(rng.normal(size=groups))[rng.integers(groups, size=rows)]
        logit = data(rng.normal(size=(rows, 3))) @ point(rng.normal(size=3)) + effect * rng.normal()
        terms = [cr.Bernoulli(logit=logit).log_kernel(data(rng.integers(2, size=rows)))]
        check_gradient(terms, point)
        addresses.add(Program(list(point), value_and_gradient(terms, list(point))).address)
    assert len(addresses) == 1


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_distribution(row):
    distribution, values = row.symbolic()
    point = Point(values)
    has_masses = distribution.support.discrete or distribution.has_point_masses
    x = data(row.points) if has_masses else point(row.points)
    density = distribution.log_density(x)
    check_gradient([density], point, also=[density], rtol=1e-8, atol=1e-9)


# Long programs


def test_a_long_chain_of_scalars(point, rng):
    rate, state, terms = point(0.5), 0.0, []
    for _ in range(150):
        shock = point(rng.normal())
        state = rate * state + np.where(shock > 0, shock, 0.5 * shock)
        terms.append(np.exp(-state * state))
    check_gradient([*terms, np.stack(terms) * rng.normal(size=150)], point)


def scalar_loop(point, rng, count):
    scale, x = point(0.3), point(rng.normal(size=count))
    states = [point(rng.normal()) for _ in range(count)]
    terms = [-(((new - 0.5 * old) / np.exp(scale)) ** 2) - scale for old, new in itertools.pairwise(states)]
    terms += [np.where(s > 0, np.log(s), rng.normal() * x[at]) for at, s in enumerate(states)]
    terms += [(x * states[0]).sum() * np.exp(scale), np.exp(states[1]), terms[0]]
    return [*terms, np.stack([np.exp(state) for state in states]) * x, np.stack([*states, scale]) ** 2]


def test_a_python_loop_over_scalars_costs_no_code_for_each(rng):
    lengths = []
    # The larger two are past the last count at which a loop is unrolled further, at any vector width.
    for count in (60, 800, 1600):
        point = Point()
        terms = scalar_loop(point, rng, count)
        if not lengths:
            check_gradient(terms, point)
        lengths.append(len(Program(list(point), value_and_gradient(terms, list(point))).text))
    assert lengths[2] < 1.01 * lengths[1]


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_in_a_python_loop(seed):
    point, roots = repeated_graph(seed, 8)
    check_gradient(roots, point, rtol=1e-9, atol=1e-9)


def test_a_long_chain_of_arrays(point, rng):
    x = state = point(rng.normal(size=6))
    for step in range(150):
        state = 0.9 * state + 0.1 * x - (0.01 * (state * state).sum() if step > 120 else 0.0)
    check_gradient([state * state], point)


@pytest.mark.parametrize("sizes", [range(2, 42), [20] * 40], ids=["different", "equal"])
def test_many_small_likelihoods_share_their_code(sizes, point, rng):
    scale = point(1.3)
    terms = [np.log1p(((rng.normal(size=size) - point(rng.normal())) / scale) ** 2) for size in sizes]
    check_gradient(terms, point)
    assert Program(list(point), value_and_gradient(terms, list(point))).text.count("define") < 10


def test_shared_terms_are_summed_once(point):
    older, newer = point([1.0, 2.0]), point([3.0, 4.0])
    for _ in range(60):
        older, newer = newer, newer + older
    check_gradient([newer], point)


def test_picking_elements_one_at_a_time_gives_a_gradient_of_linear_size():
    x = variable("x", (200,))
    slopes = Simplifier()(value_and_gradient([x[at] ** 2 for at in range(200)], [x])[1])
    assert sum(node.size for node in ancestors([slopes])) < 20 * 200


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    seed=strategies.integers(0, 2**32),
    rows=strategies.sampled_from([2, 7, 33, 64, 203]),
    columns=strategies.sampled_from([2, 3, 17]),
    steps=strategies.integers(3, 20),
    width=strategies.sampled_from(list(PROCESSORS)),
)
def test_random_graphs(seed, rows, columns, steps, width):
    graph = RandomGraph(seed, rows, columns)
    roots = graph.grow(steps)
    check_gradient(roots, graph.point, width, also=roots, rtol=1e-9, atol=1e-9)


# The cache of fixed kernels

SCRIPT = """
import sys
from credent.compiler.native import kernel

@kernel
def successor(number):
    return number + 1

print(successor(41), "numba" in sys.modules)
"""


def run_kernel(folder, cache):
    """The answer, and whether the kernel had to be built."""
    (folder / "script.py").write_text(SCRIPT)
    environment = os.environ | {"CREDENT_CACHE_DIR": str(cache)}
    done = subprocess.run(
        [sys.executable, folder / "script.py"], env=environment, capture_output=True, text=True, check=True
    )
    return done.stdout.split()


def test_a_kernel_is_built_once_and_again_if_its_file_is_damaged(tmp_path):
    cache = tmp_path / "cache"
    assert run_kernel(tmp_path, cache) == ["42", "True"]
    assert run_kernel(tmp_path, cache) == ["42", "False"]
    (file,) = cache.iterdir()
    file.write_bytes(damaged := file.read_bytes()[:-20])
    assert run_kernel(tmp_path, cache) == ["42", "True"]
    assert file.read_bytes() != damaged


def test_a_kernel_runs_without_a_cache_folder(tmp_path):
    # No folder can be made inside a file, even by a user who may write anywhere.
    assert run_kernel(tmp_path, tmp_path / "script.py" / "cache") == ["42", "True"]
