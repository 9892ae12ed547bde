"""Work along a short last axis becomes one loop over rows, with the values and gradients of plain NumPy."""

import numpy as np
import pytest
from compiler_checks import PROCESSORS, Point, check_gradient
from scipy.special import ndtr

import credent as cr
from credent.compiler.program import value_and_gradient
from credent.compiler.schedule import Loop, Schedule
from credent.graph.node import data
from credent.graph.reductions import logsumexp
from credent.graph.simplify import Simplifier
from credent.graph.structural import scatter

ROWS = 70


def reference_class(new, x, label):
    appeal = np.concatenate([new(3) + x * new(3), np.zeros((ROWS, 1))], axis=1)
    return cr.Categorical(logit=appeal).log_density(data(label))


def unavailable_class(new, x, label):
    is_offered = (np.arange(4) != 2) | (label[:, None] == 2)
    return cr.Categorical(logit=np.where(is_offered, x * new(4), -np.inf)).log_density(data(label))


def one_layer(new, x, label):
    return (np.tanh(x * new(4) + new(4)) @ new(4) - label) ** 2


def two_layers(new, x, label):
    return (np.tanh(np.tanh(x * new(3)) @ new(3, 5)) @ new(5) - label) ** 2


def differences_of_columns(new, x, label):
    below = ndtr(np.arange(-1.0, 2.0) + 0.1 * new(3) - x * new())
    edges = np.concatenate([np.zeros((ROWS, 1)), below, np.ones((ROWS, 1))], axis=1)
    return cr.Categorical(np.diff(edges, axis=1)).log_density(data(label))


def two_picks_from_each_row(new, x, label):
    picked = np.sin(x * new(5))[np.arange(ROWS)[:, None], label[:, None] + np.arange(2)]
    return logsumexp(picked, -1)


def rows_added_by_index(new, x, label):
    row = data(np.repeat(np.arange(ROWS)[:, None], 3, axis=1))
    return np.exp(scatter([(np.sin(x * new(3)), row)], (ROWS,)))


def picks_from_other_rows(new, x, label):
    return np.sin(x * new(4))[np.arange(ROWS)[::-1], label] ** 2


def reversed_rows(new, x, label):
    return logsumexp(np.sin(x * new(4))[::-1] * x, -1)


def flattened_product(new, x, label):
    return (np.sin(x * new(4)) @ new(4, 2)).ravel()[1:] ** 2


FUSED = [
    reference_class,
    unavailable_class,
    one_layer,
    two_layers,
    differences_of_columns,
    two_picks_from_each_row,
    rows_added_by_index,
]


def term_of(case):
    rng, point = np.random.default_rng(0), Point()
    x, label = data(rng.normal(size=(ROWS, 1))), rng.integers(4, size=ROWS)
    return case(lambda *shape: point(rng.normal(size=shape)), x, label), point


@pytest.mark.parametrize("width", PROCESSORS)
@pytest.mark.parametrize("case", [*FUSED, picks_from_other_rows, reversed_rows, flattened_product])
def test_values_and_gradients(case, width):
    term, point = term_of(case)
    check_gradient([term], point, width, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("case", FUSED)
def test_the_rows_are_passed_over_once(case):
    term, point = term_of(case)
    outputs = Simplifier(primitives_only=True).together(value_and_gradient([term], list(point)))
    steps = Schedule(outputs).steps
    assert all(isinstance(step, Loop) for step in steps)
    assert [step.size for step in steps if step.size >= ROWS] == [ROWS]
