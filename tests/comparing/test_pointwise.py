"""LOO is computed a few points at a time, in NumPy or in machine code. SciPy and ArviZ give the truth."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp

import credent as cr
from credent.comparing.loo import leaving_out
from credent.comparing.pointwise import reduced_likelihoods
from credent.compiler import mapping

RNG = np.random.default_rng(1)
X, GROUP = RNG.normal(size=(150, 3)), RNG.integers(5, size=150)


@pytest.fixture(params=[0, np.inf], ids=["compiled", "numpy"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(mapping, "_LEAST_WORK_TO_COMPILE", request.param)


def pointwise(post):
    """By (draw, point)."""
    return reduced_likelihoods(post, ["y"], lambda points: np.copy)["y"].T


def pooled(post, name):
    return post[name].reshape(post.chains * post.draws, -1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count, efficiency", [(4000, 0.4), (500, 1.0), (400, 0.3)])
def test_smoothing_agrees_with_arviz(either_way, count, efficiency):
    from arviz_stats.base import array_stats

    rng = np.random.default_rng(count)
    terms = -0.5 * (rng.normal(size=(30, count)) * np.geomspace(0.01, 4, 30)[:, None] + 1) ** 2 - 900
    logs, k = array_stats.psislw(terms, r_eff=efficiency, axis=-1)
    elpd, fitted, found_k, is_reliable = leaving_out(count, efficiency, 30)(terms.copy()).T
    np.testing.assert_allclose(found_k, k, atol=1e-8)
    np.testing.assert_allclose(elpd, logsumexp(logs + terms, axis=1), atol=1e-8, rtol=0)
    np.testing.assert_allclose(fitted, logsumexp(terms, axis=1, b=1 / count), atol=1e-9, rtol=0)
    assert is_reliable[:10].all() and not is_reliable[-3:].any()


def test_weights_without_a_tail_stay_raw_and_impossible_draws_are_unreliable(either_way):
    few, rare = np.tile([-1.0, -2.0], 500), np.where(np.arange(1000) < 3, -900.0, -1.0)
    impossible = np.append(-np.linspace(1, 2, 999), -np.inf)
    elpd, _, k, is_reliable = leaving_out(1000, 1.0, 3)(np.stack([few, rare, impossible])).T
    np.testing.assert_allclose(elpd[:2], -logsumexp(-np.stack([few, rare]), axis=1, b=1e-3))
    assert np.isnan(k).all() and is_reliable.tolist() == [1, 0, 0]


def test_products_gathers_and_missing_rows(either_way):
    @cr.model
    def robust(m, x, group):
        m.a = cr.Normal(0, sd=1, over=group)
        m.b = cr.Normal(0, sd=1, shape=3)
        m.scale = cr.HalfNormal(sd=1)
        m.y = cr.StudentT(4, m.a[group] + x @ m.b, scale=m.scale)

    y = np.where(np.arange(150) % 7, X[:, 0] + np.sin(np.arange(150)), np.nan)
    post = robust(x=X, group=GROUP).given(y=y).fit(seed=1)
    means = pooled(post, "a")[:, GROUP] + pooled(post, "b") @ X.T
    truth = stats.t.logpdf(y, 4, means, pooled(post, "scale"))
    np.testing.assert_allclose(pointwise(post), truth[:, ~np.isnan(y)], rtol=1e-10)


def test_identical_rows_are_computed_once(either_way):
    @cr.model
    def votes(m, group):
        m.a = cr.Normal(0, sd=1, over=group)
        m.y = cr.Bernoulli(logit=m.a[group])

    y, sizes = (X[:, 0] > 0) * 1, []
    post = votes(group=GROUP).given(y=y).fit(seed=1)
    truth = stats.bernoulli.logpmf(y, expit(pooled(post, "a")[:, GROUP]))
    np.testing.assert_allclose(pointwise(post), truth, rtol=1e-10)
    reduced_likelihoods(post, [], lambda points: sizes.append(points) or np.copy)
    assert sizes == [10]


def test_rows_that_read_from_a_running_sum_and_a_table_of_observations(either_way):
    @cr.model
    def growth(m, x):
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(np.cumsum(np.tanh(m.b * x), axis=0), sd=3)

    x, y = X[:20], X[20:40]
    post = growth(x=x).given(y=y).fit(seed=1)
    truth = stats.norm.logpdf(y, np.cumsum(np.tanh(pooled(post, "b")[..., None] * x), axis=1), 3)
    np.testing.assert_allclose(pointwise(post), truth.reshape(len(truth), -1), rtol=1e-10)


def test_loo_does_not_hold_every_draw_of_every_row():
    @cr.model
    def line(m, x):
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.b * x, sd=1)

    x, y = np.random.default_rng(2).normal(size=(2, 5000))
    post = line(x=x).given(y=y).fit(seed=1, threads=2)
    tracemalloc.start()
    try:
        assert not post.loo().warning
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 4000 * 5000 / 3


def softmax_of_a_product(m, x):
    m.w = cr.Normal(0, sd=1, shape=(3, 3))
    m.y = cr.Categorical(cr.softmax(x @ m.w.T))
    return lambda w, y: np.take_along_axis(log_softmax(x.value @ w.reshape(3, 3).T, 1), y[:, None], 1)[:, 0]


def stacked_logits(m, x):
    m.w = cr.Normal(0, sd=1, shape=2)
    m.y = cr.Categorical(logit=np.column_stack([np.zeros(len(x)), x[:, :2] * m.w]))
    return lambda w, y: log_softmax(x.value[:, [2, 0, 1]] * [0, *w], 1)[np.arange(len(y)), y]


def many_components(m, x):
    m.w = cr.Normal(0, sd=1)
    m.y = cr.Mixture(np.full(10, 0.1), cr.Normal(m.w * x[:, :1] + np.arange(10), sd=1))
    return lambda w, y: logsumexp(stats.norm.logpdf(y[:, None], w * x.value[:, :1] + np.arange(10)), 1, b=0.1)


def a_label_a_row(m, x):
    m.w = cr.Normal(0, sd=1)
    m.z = cr.Bernoulli(0.5, over=cr.rows(x))
    m.y = cr.Normal(m.w * m.z * x[:, 0], sd=1)
    return lambda w, y: logsumexp(stats.norm.logpdf(y[:, None], w * x.value[:, :1] * [0, 1]), 1, b=0.5)


@pytest.mark.parametrize("declare", [softmax_of_a_product, stacked_logits, many_components, a_label_a_row])
def test_categories_and_components_are_computed_along_with_their_points(declare, monkeypatch):
    truths, held, y = [], [], GROUP % 3
    problem = cr.model(lambda m, x: truths.append(declare(m, x)))(x=X).given(y=y)
    post = problem.fit("laplace", draws=100, seed=1)
    monkeypatch.setattr("credent.comparing.pointwise.require_memory", lambda _, size: held.append(size))
    np.testing.assert_allclose(
        pointwise(post)[:5], [truths[0](w, y) for w in pooled(post, "w")[:5]], rtol=1e-10
    )
    assert max(held) < 8 * 400 * len(X) / 2
