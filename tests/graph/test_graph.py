"""NumPy's functions on graph values, against NumPy itself."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import special

import credent as cr
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate, evaluate_once
from credent.graph.node import data, variable

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.15, 0.85, (2, 3, 4))
CUBE = RNG.normal(size=(2, 4, 3))

UNARY = """
    negative positive absolute fabs sign sqrt cbrt square reciprocal exp expm1 exp2 log log1p log2 log10 sin
    cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh deg2rad rad2deg floor ceil rint trunc isnan
    isinf isfinite sum mean std var min max prod cumsum cumprod diff argmax argmin average any all
    count_nonzero ravel transpose matrix_transpose squeeze flip diag diagonal trace tril triu zeros_like
    ones_like copy atleast_1d atleast_2d round
"""
BINARY = """
    add subtract multiply divide power float_power maximum minimum hypot arctan2 logaddexp floor_divide
    remainder less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor outer
    append vecdot
"""
SPECIAL = "expit log_expit logit gammaln loggamma gamma erf erfc erfinv ndtr ndtri log_ndtr"
REDUCTIONS = "sum mean std var min max prod any all"

EXPRESSIONS = [
    *(f"np.{name}(x)" for name in UNARY.split()),
    *(f"np.{name}({pair})" for name in BINARY.split() for pair in ("x, y", "Y, x", "x, [0.3, 0.4, 2, 3]")),
    *(f"special.{name}(x)" for name in SPECIAL.split()),
    *(f"special.{name}(x, y)" for name in ("betaln", "xlogy", "xlog1py", "gammainc")),
    *(
        f"x.{name}({how})"
        for name in REDUCTIONS.split()
        for how in ("0", "axis=-1, keepdims=True", "axis=(0, 1)", "keepdims=True")
    ),
    *"""(-x) ** 3; 2**x; 1 / x; (7 * x) // y; -7 * x % y; 3 % x; abs(x - 0.5); x[0, 0] * y; np.arccosh(1 + x)
    special.gamma(-3 * x); np.cbrt(-x); np.round(x, 1); np.round(100 * x, decimals=-1)
    (x > 0.5) & (y < 0.5); (x > 0.5) | ~(y < 0.5); (x > 0.5) ^ (y < 0.5); (x > 0.5).sum(); (x > 0.5) * y
    (x > 0.5).max(0); (x > 0.5).min(0); ~np.stack([x > 0.5, y > 0.5]); np.diff(x > 0.5)
    np.where(x > y, x, y**2); np.select([x > 0.6, x > 0.3], [x, y], 2); np.zeros_like(x, dtype=bool)
    np.clip(x, 0.3, 0.6); np.clip(x, a_min=y, a_max=None); x.clip(max=0.5); np.clip(Y, x, 0.7)
    (5 * x).astype(int); (x > 0.5).astype(float); x.astype('float64'); x.astype(bool)
    x.std(ddof=1); x.var(0, ddof=1); x.argmax(0); np.argmin(x, axis=1); x.cumsum(0); np.cumprod(x, axis=1)
    np.average(x, weights=y); np.average(x, 0, y[:, 0]); np.average(Y, axis=1, weights=x[0])
    np.prod(x[:0], 0)
    np.diff(x, 2); np.diff(x, axis=0); np.diff(x, prepend=0); np.diff(x, axis=0, append=y); np.sum(x[:0])
    np.linalg.norm(x); np.linalg.norm(x, axis=1); np.logaddexp.reduce(x); np.logaddexp(0, x)
    x.T; x.reshape(2, 6); x.reshape((-1, 2)); x.flatten(); x.transpose(1, 0); x.transpose((1, 0))
    x.transpose()
    np.expand_dims(x, (0, -1)); np.squeeze(x[None, :, None], 0); np.broadcast_to(x[0], (2, 4))
    np.swapaxes(x[None], 0, -1); np.moveaxis(x[None], 0, -1); np.moveaxis(x[None], (0, 1), (2, 0))
    np.stack([x, y, Y], -1); np.stack([x[0, 0], 1.0]); np.concatenate([x, Y], 1); np.concatenate([x, y], None)
    np.concatenate([[0], x[0]]); np.hstack([x, y]); np.hstack([1, x[0]]); np.vstack([x, y[0]])
    np.column_stack([x, y[:, 0]]); np.append(x, y, axis=0); np.full_like(x, y[0, 0])
    np.roll(x, 1, axis=1); np.flip(x, 0); np.repeat(x, [1, 0, 2], axis=0); np.repeat(x[0, 0], 3)
    np.tile(x, 2)
    np.delete(x, 1, 0); np.take(x, [0, 5]); np.take(x, [[0], [2]], axis=1); x[Y > 0.5]; x[:, Y[0] > 0.5]
    np.diag(x[0]); np.diag(x[0], 1); np.diag(x[0], k=-2); np.diag(x, 1); np.trace(x, 1); np.tril(x, -1)
    np.triu(x, 1)
    np.trace(np.stack([x, y])); np.linalg.trace(np.stack([x, y])); np.linalg.diagonal(np.stack([x, y]))
    x @ y.T; x @ y[0]; x[:, 0] @ y; x[0] @ y[0]; Y @ x.T; x @ CUBE; CUBE @ x; CUBE @ x[:, 0]; x[0] @ CUBE
    np.dot(x, y.T); np.dot(2, x); x[0].dot(y[0]); np.subtract.outer(x[0], y); np.multiply.outer(Y[0], x[0])
    np.linalg.cholesky(x @ x.T + np.eye(3)); np.linalg.cholesky(np.stack([x @ x.T, y @ y.T]) + np.eye(3))
    np.bincount([0, 2, 2, 0], weights=x[0]); np.bincount((3 * x[0]).astype(int), y[0], minlength=3)
    x[:, None] - x[None, :]""".replace("\n", ";").split(";"),
]


def function_of(text):
    return eval(f"lambda x, y: {text}", {"np": np, "special": special, "Y": Y, "CUBE": CUBE})


def assert_same(found, expected):
    assert found.shape == np.shape(expected)
    assert (found.dtype == bool) == (np.asarray(expected).dtype == bool)
    np.testing.assert_allclose(found * 1.0, np.asarray(expected) * 1.0, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("text", [text.strip() for text in EXPRESSIONS])
def test_values_and_gradients_equal_numpys(text):
    function, x, y = function_of(text), variable("x", X.shape), variable("y", Y.shape)
    other = 0.9 * Y[::-1]
    result, expected = function(x, y), function(X, other)
    assert_same(function(data(X), data(other)).value, expected)
    (both,) = evaluate([result], {x: np.stack([X, other]), y: np.stack([other, X])})
    assert_same(both[0], expected)
    assert_same(both[-1], function(other, X))

    rng = np.random.default_rng(1)
    weights, (dx, dy) = rng.normal(size=result.shape), 1e-6 * rng.normal(size=(2, *X.shape))
    by_x, by_y = (evaluate_once(g, {x: X, y: other}) for g in gradient(result * weights, [x, y]))
    change = np.sum(weights * (1.0 * function(X + dx, other + dy) - function(X - dx, other - dy))) / 2
    assert np.sum(by_x * dx + by_y * dy) == pytest.approx(change, rel=1e-5, abs=1e-12)


def test_logsumexp_and_softmax_survive_extremes():
    values = np.array([[1000.0, 1001.0], [-np.inf, 0.0], [-np.inf, -np.inf]])
    assert_same(cr.logsumexp(values, axis=1).value, special.logsumexp(values, axis=1))
    assert_same(cr.softmax(values[:2]).value, special.softmax(values[:2], axis=1))
    ends = np.array([np.inf, -np.inf])
    assert_same(np.logaddexp(data(ends), ends).value, ends)


@st.composite
def keys(draw):
    """A shape, and a key that mixes every kind of index."""
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=4, max_side=4))
    common = draw(arrays.array_shapes(min_dims=0, max_dims=2, max_side=3))
    key = []
    for length in shape:
        index_shapes = arrays.broadcastable_shapes(common, max_dims=len(common), max_side=1) | st.just(common)
        picks = arrays.arrays(np.int64, index_shapes, elements=st.integers(0, length - 1))
        key.append(draw(st.slices(length) | st.integers(-length, length - 1) | picks))
    if draw(st.booleans()):
        start = draw(st.integers(0, len(key)))
        key[start : draw(st.integers(start, len(key)))] = [...]
    for _ in range(draw(st.integers(0, 2))):
        key.insert(draw(st.integers(0, len(key))), None)
    is_random = [isinstance(part, np.ndarray) and draw(st.booleans()) for part in key]
    return shape, tuple(key), is_random


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(keys())
def test_indexing_equals_numpys(case):
    shape, key, is_random = case
    places = np.arange(math.prod(shape)).reshape(shape)
    values, x = np.sin(places), variable("x", shape)
    parts = [variable("i", p.shape, kind="int") if r else p for p, r in zip(key, is_random, strict=True)]
    point = {x: values} | {node: p for node, p, r in zip(parts, key, is_random, strict=True) if r}
    for source in (x, data(values)):
        result = source[tuple(parts)]
        assert len(result.axes) == result.ndim
        assert_same(evaluate_once(result, point), values[key])
    (uses,) = gradient(x[tuple(parts)], [x])
    counts = np.bincount(np.ravel(places[key]), minlength=places.size)
    assert_same(evaluate_once(uses, point), counts.reshape(shape))


def test_a_random_index_differs_from_draw_to_draw_and_is_checked():
    z = variable("z", (2,), kind="int")
    picked = cr.constant(X)[z, 1:3]
    draws = np.array([[0, 2], [1, 1]])
    assert_same(evaluate([picked], {z: draws})[0], X[draws, 1:3])
    with pytest.raises(cr.DataError, match=r"'z' into .* is 3, .* from 0 to 2"):
        evaluate([picked], {z: draws + 1})


def test_data_go_through_any_numpy_function_and_stay_exact():
    assert_same(np.median(data(X), 1).value, np.median(X, 1))
    assert_same(np.linalg.norm(data(X), 1).value, np.linalg.norm(X, 1))
    assert_same(np.einsum("ij,ij->i", data(X), Y).value, np.einsum("ij,ij->i", X, Y))
    assert (data(2**60 + 1) % 2).item() == 1
    assert (data(1.0) % 0.1).item() == 1.0 % 0.1
    assert (data(2.0) * 10**30).item() == 2e30


def set_in_an_array(m):
    np.zeros(3)[0] = m.a


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda m: 1 if m.a > 0 else 2, "np.where"),
        (lambda m: max(m.a, 0), "np.maximum"),
        (lambda m: 0 < m.a < 1, "&"),
        (lambda m: math.exp(m.a), "NumPy's functions"),
        (lambda m: np.array([m.a]), "np.stack"),
        (lambda m: np.sum([m.a, m.a]), "np.stack"),
        (lambda m: np.arange(3.0)[m.z], r"cr.constant\(table\)\[index\]"),
        (lambda m: [1.0, 2.0][m.z], r"cr.constant\(values\)\[index\]"),
        (set_in_an_array, "np.stack"),
        (lambda m: m.v.__setitem__(0, 1), "np.where"),
        (lambda m: np.zeros(3).__iadd__(m.v), r"x = x \+ value"),
        (lambda m: m.v[m.v > 0], "np.where"),
        (lambda m: m.v[3], "'v' is 3.* from 0 to 2"),
        (lambda m: m.v[0, 1], "'v', which has shape"),
        (lambda m: m.v["a":"b"], "whole positions"),
        (lambda m: m.v[: m.z], "not one known number"),
        (lambda m: m.v.values, "not as pandas columns"),
        (lambda m: np.sort(m.v), r"sort is not supported.*ordered\(\)"),
        (lambda m: np.linalg.norm(m.v, 1), "norm with these arguments is not supported"),
        (lambda m: np.sum(m.v, where=True), "sum with where= is not supported"),
        (lambda m: special.j0(m.a), "j0 is not supported"),
        (lambda m: special.logsumexp(m.v), "cr.logsumexp"),
        (lambda m: m.z | m.z, "np.logical_or"),
        (lambda m: m.v.sum(axis=1), "no axis 1"),
        (lambda m: m.v + np.ones(2), r"\(3,\) and \(2,\) do not broadcast"),
        (lambda m: m.v @ np.ones(2), "cannot be multiplied"),
        (lambda m: m.v * cr.Normal(0, sd=1), "Assign the distribution"),
    ],
)
def test_misuse_says_what_to_write_and_where(misuse, remedy):
    @cr.model
    def faulty(m):
        m.a = cr.Normal(0, sd=1)
        m.v = cr.Normal(0, sd=1, shape=3)
        m.z = cr.Bernoulli(0.5)
        misuse(m)

    with pytest.raises(cr.CredentError, match=remedy) as caught:
        faulty()
    assert "test_graph.py, line" in str(caught.value)


def test_a_long_chain_needs_no_recursion():
    x = variable("x", (5000,))
    total = sum(x[at] * at for at in range(5000))
    assert evaluate_once(total, {x: np.ones(5000)}) == 4999 * 2500
