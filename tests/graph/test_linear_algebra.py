"""Solves, inverses and determinants of graph values, against NumPy and finite differences."""

import numpy as np
import pytest

import credent as cr
from credent.compiler import array_kernels
from credent.compiler.program import Program, value_and_gradient
from credent.graph.batching import batched
from credent.graph.evaluate import evaluate_once
from credent.graph.node import variable

RNG = np.random.default_rng(0)
# The zero in the corner cannot be a pivot.
SWAPPED = np.array([[0.0, 2, 1], [1, 0, 3], [-4, 1, 0]])
MATRICES = [SWAPPED, -SWAPPED, RNG.normal(size=(2, 3, 3)), RNG.normal(size=(5, 5)), np.array([[-2.0]])]
FUNCTIONS = {
    "vector": lambda a, b: np.linalg.solve(a, b[:, 0]),
    "matrix": np.linalg.solve,
    "stack": lambda a, b: np.linalg.solve(a, np.stack([b, b * b])),
    "known matrix": lambda a, b: np.linalg.solve(np.tri(len(b))[::-1], b),
    "inverse": lambda a, b: np.linalg.inv(a),
    "determinant": lambda a, b: np.linalg.det(a),
    "signed logarithm": lambda a, b: np.linalg.slogdet(a).sign * (1 + np.linalg.slogdet(a).logabsdet),
}


def compiled(outputs, point):
    program = Program(list(point), outputs)
    workspace = program.new_workspace()
    program.run(workspace, np.concatenate([value.ravel() for value in point.values()]))
    return [program.view(workspace, node) for node in program.outputs]


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, matrix):
    function, rng = FUNCTIONS[name], np.random.default_rng(1)
    right = rng.normal(size=(matrix.shape[-1], 2))
    a, b = variable("a", matrix.shape), variable("b", right.shape)
    result, expected, point = function(a, b), function(matrix, right), {a: matrix, b: right}
    np.testing.assert_allclose(evaluate_once(result, point), expected, rtol=1e-10, atol=1e-12)
    weights = rng.normal(size=np.shape(expected))
    value, _, by_a, by_b = compiled([result, *value_and_gradient([np.sum(result * weights)], [a, b])], point)
    np.testing.assert_allclose(value, expected, rtol=1e-10, atol=1e-12)
    da, db = 1e-6 * rng.normal(size=matrix.shape), 1e-6 * rng.normal(size=right.shape)
    change = np.sum(weights * (function(matrix + da, right + db) - function(matrix - da, right - db))) / 2
    assert np.sum(by_a * da) + np.sum(by_b * db) == pytest.approx(change, rel=1e-6)
    many = variable("many", (2, *matrix.shape))
    (both,) = batched([result], {a: many})
    np.testing.assert_allclose(
        evaluate_once(both, {many: np.stack([matrix, 2 * matrix]), b: right}),
        [expected, function(2 * matrix, right)],
        atol=1e-10,
    )


def test_a_singular_matrix_has_no_determinant_and_no_inverse():
    a = variable("a", (2, 2))
    outputs, point = [*np.linalg.slogdet(a), np.linalg.det(a), np.linalg.inv(a)], {a: np.ones((2, 2))}
    for *numbers, inverse in (compiled(outputs, point), [evaluate_once(node, point) for node in outputs]):
        assert numbers == [0, -np.inf, 0] and not np.isfinite(inverse).any()


def test_wrong_shapes_are_named():
    with pytest.raises(cr.ShapeError, match="inv needs a square matrix"):
        np.linalg.inv(variable("a", (2, 3)))
    with pytest.raises(cr.ShapeError, match="vector of length 2"):
        np.linalg.solve(variable("a", (2, 2)), np.ones(3))


def test_a_solve_is_fitted_and_ties_the_rows_that_it_mixes():
    @cr.model
    def mixed(m, x):
        m.z = cr.Normal(0, sd=1, over=cr.rows(x))
        m.y = cr.Normal(np.linalg.solve(np.eye(len(x)) + np.tri(len(x)), m.z), sd=1)

    y, design = np.array([3.0, -1, 2]), np.linalg.inv(np.eye(3) + np.tri(3))
    post, covariance = mixed(x=y).given(y=y).fit(seed=1), np.linalg.inv(np.eye(3) + design.T @ design)
    assert np.abs(post.mean("z") - covariance @ design.T @ y).max() < 4 / np.sqrt(1000)
    with pytest.raises(cr.ModelError, match="tied together"):
        post.predict(x=[1.0, 2.0])


@pytest.mark.parametrize("size", [5, 8, 14])
@pytest.mark.parametrize("columns", [1, 6])
def test_factors_and_solves_taken_four_rows_at_a_time(size, columns):
    rng = np.random.default_rng(size)
    root, right = rng.normal(size=(size, size)), rng.normal(size=(1, size, columns))
    matrix, factor, solved = (root @ root.T + np.eye(size))[None], np.empty((1, size, size)), right.copy()
    array_kernels.cholesky(matrix, factor)
    np.testing.assert_allclose(factor, np.linalg.cholesky(matrix), atol=1e-13)
    for transposed in (0, 1):
        array_kernels.solve_lower(factor, right, solved, transposed)
        np.testing.assert_allclose((factor.mT if transposed else factor) @ solved, right, atol=1e-12)
