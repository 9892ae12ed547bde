"""Kernels against their definitions, and predictions against the dense closed form."""

from functools import partial

import numpy as np
import pytest
from monte_carlo import assert_moments
from scipy import special, stats
from scipy.spatial.distance import cdist

import credent as cr
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate_once
from credent.graph.node import variable

K = cr.kernels
X, Y = np.array([0.0, 0.7, 1.5, 2.1, 3.4]), np.array([0.3, 1.1, 0.8, -0.2, -1.0])
NEW = np.array([0.4, 0.7, 4.0])
POINTS = np.random.default_rng(0).normal(size=(6, 2))
ALL = [K.squared_exponential, K.matern12, K.matern32, K.matern52, partial(K.periodic, period=2), K.linear]


@pytest.mark.parametrize("scale", [0.7, [0.7, 2.0]])
def test_kernels_match_their_definitions(scale):
    a, b = POINTS[:4], POINTS[4:]
    r = cdist(a / scale, b / scale)
    sines = np.sin(np.pi * (a[:, None] - b) / 2) / scale
    materns = [
        2 ** (1 - nu) / special.gamma(nu) * (np.sqrt(2 * nu) * r) ** nu * special.kv(nu, np.sqrt(2 * nu) * r)
        for nu in (0.5, 1.5, 2.5)
    ]
    expected = [np.exp(-(r**2) / 2), *materns, np.exp(-2 * (sines**2).sum(-1)), (a / scale) @ (b / scale).T]
    for kernel, matrix in zip(ALL, expected, strict=True):
        np.testing.assert_allclose(kernel(a, b, length_scale=scale, sd=3), 9 * matrix, rtol=1e-10)
        np.testing.assert_allclose(kernel(X), kernel(X[:, None]))


@pytest.mark.parametrize("kernel", ALL)
@pytest.mark.parametrize("scale", [np.array(0.7), np.array([0.7, 2.0])])
def test_gradients_are_right_although_the_diagonal_has_no_distance(kernel, scale):
    point = {variable("x", POINTS.shape): POINTS, variable("scale", scale.shape): scale}
    total = np.sum(kernel(next(iter(point)), length_scale=list(point)[1]))
    for (node, value), slope in zip(point.items(), gradient(total, list(point)), strict=True):
        step = 1e-6 * np.random.default_rng(1).normal(size=value.shape)
        up, down = (evaluate_once(total, point | {node: value + sign * step}) for sign in (1, -1))
        assert np.sum(evaluate_once(slope, point) * step) == pytest.approx((up - down) / 2, rel=1e-6)


def test_bad_arguments_are_named():
    with pytest.raises(cr.ShapeError, match="length_scale has shape"):
        K.matern32(X, length_scale=np.ones(5))
    with pytest.raises(cr.ShapeError, match="points of shape"):
        K.linear(X, POINTS)
    with pytest.raises(cr.ShapeError, match="sd is one number"):
        K.linear(X, sd=X)
    with pytest.raises(cr.ModelError, match="period must be positive"):
        K.periodic(X, period=0)


def by_hand(x, length):
    return np.exp(-0.5 * ((x[:, None] - x[None, :]) / length) ** 2) + 0.1 * np.eye(len(x))


def combined(x, length):
    return K.matern32(x, length_scale=length) * K.periodic(x, period=3) + K.linear(x) + 0.1 * np.eye(len(x))


def assert_conditioned(old, new, means, covariances):
    """The new entries, whitened by the closed form at each draw, are independent standard normals."""
    size, whitened = old.shape[-1], []
    for before, after, mean, cov in zip(
        old.reshape(-1, size), new.reshape(-1, new.shape[-1]), means, covariances, strict=True
    ):
        weights = cov[size:, :size] @ np.linalg.inv(cov[:size, :size])
        root = np.linalg.cholesky(cov[size:, size:] - weights @ cov[:size, size:])
        whitened.append(np.linalg.solve(root, after - mean[size:] - weights @ (before - mean[:size])))
    z = np.array(whitened)
    assert np.abs(z.mean(0)).max() < 4.5 / np.sqrt(len(z))
    assert np.abs(z.T @ z / len(z) - np.eye(z.shape[1])).max() < 4.5 * np.sqrt(2 / len(z))


@pytest.mark.parametrize("new", [NEW, NEW[:1], X])
@pytest.mark.parametrize("kernel", [by_hand, combined])
def test_an_observed_process_is_conditioned_on_its_observations(kernel, new):
    @cr.model
    def process(m, x):
        m.length = cr.LogNormal(0, sd=0.3)
        m.slope = cr.Normal(0, sd=1)
        m.y = cr.MultivariateNormal(m.slope * (x - x.mean()), cov=kernel(x, m.length))

    post, both = process(x=X).given(y=Y).fit(seed=1, draws=400), np.append(X, new)
    means = post["slope"].reshape(-1, 1) * (both - X.mean())
    covariances = [kernel(both, length) for length in post["length"].ravel()]
    assert_conditioned(post["y"], post.predict(x=new, seed=1)["y"], means, covariances)


def test_a_latent_process_in_two_dimensions_is_conditioned_on_its_draws():
    def kernel(x, lengths):
        return K.matern52(x, length_scale=lengths) + 1e-6 * np.eye(len(x))

    @cr.model
    def counts(m, x):
        m.lengths = cr.LogNormal(0, sd=0.2, shape=2)
        m.f = cr.MultivariateNormal(0, cov=kernel(x, m.lengths))
        m.rate = np.exp(m.f)
        m.y = cr.Poisson(m.rate)

    post = counts(x=POINTS[:4]).given(y=[1, 4, 0, 2]).fit(seed=1, draws=400)
    new = post.predict(x=POINTS[4:], seed=1)
    covariances = [kernel(POINTS, lengths) for lengths in post["lengths"].reshape(-1, 2)]
    assert_conditioned(post["f"], new["f"], np.zeros((1600, 6)), covariances)
    assert np.allclose(new["rate"], np.exp(new["f"])) and new["y"].shape == (4, 400, 2)
    with pytest.raises(cr.ModelError, match="would be evidence"):
        post.predict(x=POINTS[4:], given={"f": [0, 0]})


def test_a_process_may_have_a_process_and_new_labels_in_its_mean():
    @cr.model
    def layered(m, x, g):
        m.a = cr.Normal(0, sd=1, over=g)
        m.f = cr.MultivariateNormal(0, chol=np.linalg.cholesky(by_hand(x, 2.0)))
        m.y = cr.MultivariateNormal(m.f + m.a[g], cov=by_hand(x, 0.5))

    post = layered(x=X, g=list("bbccb")).given(y=Y).fit(seed=1, draws=400)
    new, both = post.predict(x=NEW, g=list("dca"), seed=1), np.append(X, NEW)
    assert_conditioned(post["f"], new["f"], np.zeros((1600, 8)), [by_hand(both, 2.0)] * 1600)
    effects = new["a"][..., [new.labels("a").index(label) for label in "bbccbdca"]]
    means = (np.concatenate([post["f"], new["f"]], -1) + effects).reshape(-1, 8)
    assert_conditioned(post["y"], new["y"], means, [by_hand(both, 0.5)] * 1600)


@pytest.mark.parametrize(
    ("spread", "combine", "reason"),
    [
        (lambda x: {"cov": by_hand(x, 1) / len(x)}, lambda f: f, "change the distribution"),
        (lambda x: {"precision": by_hand(x, 1)}, lambda f: f, "change the distribution"),
        (lambda x: {"cov": by_hand(x, 1)}, np.cumsum, "combines them"),
    ],
)
def test_what_cannot_be_conditioned_is_refused(spread, combine, reason):
    @cr.model
    def process(m, x):
        m.f = cr.MultivariateNormal(0, **spread(x))
        m.y = cr.Normal(combine(m.f), sd=1)

    with pytest.raises(cr.ModelError, match=f"tied together.*{reason}"):
        process(x=X).given(y=Y).fit(seed=1).predict(x=NEW)


@pytest.mark.parametrize("new", [NEW, NEW[:1], X])
@pytest.mark.parametrize("product", [lambda root, z: root @ z, lambda root, z: z @ root.T])
def test_a_whitened_process_is_conditioned_too(product, new):
    @cr.model
    def whitened(m, x):
        m.z = cr.Normal(0, sd=1, shape=len(x))
        m.length = cr.LogNormal(0, sd=0.3)
        m.level = cr.Normal(0, sd=1)
        m.f = m.level + product(np.linalg.cholesky(by_hand(x, m.length)), m.z)
        m.y = cr.StudentT(5, m.f, scale=0.5)

    post = whitened(x=X).given(y=Y).fit(seed=1, draws=250)
    means = post["level"].reshape(-1, 1) * np.ones(len(X) + len(new))
    covariances = [by_hand(np.append(X, new), length) for length in post["length"].ravel()]
    assert_conditioned(post["f"], post.predict(x=new, seed=1)["f"], means, covariances)
    afresh = post.predict(x=new, do={"length": 2.0, "level": 0.0}, seed=1)["f"]
    assert_moments(afresh[..., 0], 0.0, 1.1)


def test_a_whitened_process_may_have_a_known_covariance():
    @cr.model
    def whitened(m, x):
        m.z = cr.Normal(0, sd=1, over=cr.rows(x))
        m.f = np.linalg.cholesky(by_hand(x, 1.0)) @ m.z
        m.y = cr.Normal(m.f, sd=0.5)

    post, both = whitened(x=X).given(y=Y).fit(seed=1, draws=250), by_hand(np.append(X, NEW), 1.0)
    assert_conditioned(post["f"], post.predict(x=NEW, seed=1)["f"], np.zeros((1000, 8)), [both] * 1000)


@pytest.mark.parametrize(
    ("mean", "reason"),
    [
        (lambda root, z: root @ z + z, "combines them"),
        (lambda root, z: np.cumsum(root @ z), "combines them"),
        (lambda root, z: root @ z - np.mean(root @ z), "combines them"),
        (lambda root, z: root.T @ z, "change the distribution"),
    ],
)
def test_other_uses_of_a_whitened_process_are_refused(mean, reason):
    @cr.model
    def whitened(m, x):
        m.z = cr.Normal(0, sd=1, over=cr.rows(x))
        m.y = cr.Normal(mean(np.linalg.cholesky(by_hand(x, 1.0)), m.z), sd=1)

    with pytest.raises(cr.ModelError, match=f"tied together.*{reason}"):
        whitened(x=X).given(y=Y).fit(seed=1).predict(x=NEW)


def test_loo_leaves_out_one_entry_of_an_observed_process_at_a_time():
    @cr.model
    def process(m, x):
        m.level = cr.Normal(0, sd=0.5)
        m.y = cr.MultivariateNormal(m.level, cov=by_hand(x, 1.0))

    def log_evidence(kept):
        return stats.multivariate_normal.logpdf(Y[kept], cov=by_hand(X[kept], 1.0) + 0.25)

    exact = [log_evidence(slice(None)) - log_evidence(np.arange(5) != at) for at in range(5)]
    assert process(x=X).given(y=Y).fit(seed=1).loo().elpd_i == pytest.approx(exact, abs=0.03)
