"""Functions that are made of products and sums, against NumPy's own and its finite differences."""

import numpy as np
import pytest

import credent as cr
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate_once
from credent.graph.node import variable

POINT, X = np.random.default_rng(0).normal(size=(2, 3, 3))
STACK = np.random.default_rng(1).normal(size=(2, 3, 3))
CASES = [
    *(lambda a, s=s: np.einsum(s, a) for s in ["ii", "ii->i", "ji", "ij->", "...j->j..."]),
    *(lambda a, s=s: np.einsum(s, STACK, a) for s in ["bij,jk->kbi", "...ij, ...jk", "bii,ij", "...i,ji"]),
    lambda a: np.einsum("i,ij,j", a[0], X, a[1]),
    *(lambda a, axes=axes: np.tensordot(STACK, a, axes) for axes in [0, 1, 2, (1, 1), ([2, 1], [0, 1])]),
    lambda a: np.inner(STACK, a),
    lambda a: np.kron(a[:2], X[0]),
    lambda a: np.linalg.multi_dot([X, a, a[0]]),
    *(lambda a, n=n: np.linalg.matrix_power(a, n) for n in [-2, 0, 5]),
    lambda a: np.polyval(a[0], X),
    lambda a: np.polyval([1, 2], a),
    *(lambda a, m=m: np.convolve(a.ravel()[:4], X.ravel(), m) for m in ["full", "same", "valid"]),
    lambda a: np.convolve(a.ravel(), a[0], "same"),
    lambda a: np.interp(X, [-1, 0, 0.5], a[0]),
    lambda a: np.interp(a, np.cumsum(np.exp(a[1])) - 2, [3, 1, 2]),
    lambda a: np.block([[a, X[:, :1]], [a[0], 7]]),
    lambda a: np.heaviside(a, 0.5) * a,
]


@pytest.mark.parametrize("function", CASES)
def test_values_and_gradients_match_numpy(function):
    a, step = variable("a", POINT.shape), 1e-6 * X
    result = function(a)
    np.testing.assert_allclose(evaluate_once(result, {a: POINT}), function(POINT), atol=1e-12, strict=True)
    (slope,) = gradient(np.sum(np.sin(result)), [a])
    up, down = (np.sum(np.sin(function(POINT + sign * step))) for sign in (1, -1))
    assert np.sum(evaluate_once(slope, {a: POINT}) * step) == pytest.approx((up - down) / 2, rel=1e-5)


def test_rows_pass_through_einsum_to_prediction():
    @cr.model
    def line(m, x):
        m.b = cr.Normal(0, sd=1, shape=3)
        m.mean = np.einsum("ij,j->i", x, m.b)
        m.y = cr.Normal(m.mean, sd=1)

    post = line(x=X).given(y=[1, 2, 3]).fit(seed=1)
    assert post.method == "exact"
    np.testing.assert_allclose(post.predict(x=POINT[:2], seed=1)["mean"], post["b"] @ POINT[:2].T)


def test_shapes_that_do_not_pair_are_named():
    with pytest.raises(cr.ShapeError, match=r"einsum cannot take shapes \[\(2,\), \(3, 3\)\]"):
        np.einsum("i,ij", variable("a", (2,)), X)
