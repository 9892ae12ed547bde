"""Filtered and smoothed states and the most probable path, against dense algebra and brute force."""

import itertools

import matplotlib
import numpy as np
import pytest
from dynamics.test_kalman import assert_draws, conditioned, dense_prior, level_truth
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import linalg, stats

import credent as cr

matplotlib.use("agg")


def blocks(cov, size):
    return np.array([cov[at : at + size, at : at + size] for at in range(0, len(cov), size)])


def steady_system(seed, size, length, gaps):
    rng = np.random.default_rng(seed)
    turn, loadings = 0.5 * rng.normal(size=(size, size)) / np.sqrt(size), rng.normal(size=(2, size))
    root, noise = np.tril(rng.normal(size=(size, size)), -1) + np.eye(size), np.array([[1, 0.4], [0.4, 0.5]])
    y = rng.normal(size=(length, 2))
    y.flat[rng.choice(y.size - 2, gaps, replace=False) + 2] = np.nan

    @cr.model
    def model(m):
        first = cr.Normal(1, sd=2, shape=size)
        m.x = cr.Markov(first, lambda x: cr.MultivariateNormal(turn @ x + 0.3, chol=root), steps=length)
        m.y = cr.MultivariateNormal(m.x @ loadings.T, cov=noise)

    moves = [[part] * (length - 1) for part in (turn, np.full(size, 0.3), root)]
    prior = dense_prior(np.ones(size), 2 * np.eye(size), *moves)
    design = [linalg.block_diag(*[part] * length) for part in (loadings, noise)]

    def truth(count):
        return conditioned(*prior, *design, np.where(np.arange(length)[:, None] < count, y, np.nan).ravel())

    return model().given(y=y).fit(seed=1), truth


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1, 2, 5]), st.sampled_from([4, 70]), st.sampled_from([0, 1, 3]))
def test_gaussian_states_are_exact_also_where_the_filter_settles(seed, size, length, gaps):
    post, truth = steady_system(seed, size, length, gaps)
    states, (evidence, mean, cov) = post.states("x"), truth(length)
    assert post.log_evidence().value == pytest.approx(evidence, rel=1e-10)
    np.testing.assert_allclose(states.most_probable().ravel(), mean, atol=1e-9)
    np.testing.assert_allclose(states.smoothed.cov(), blocks(cov, size), atol=1e-9)
    np.testing.assert_allclose(states.smoothed.interval(0.9), post.interval("x", 0.9), atol=1e-9)
    for time in (0, length // 2, length - 2):
        _, mean, cov = truth(time + 1)
        np.testing.assert_allclose(states.filtered.mean()[time], mean.reshape(length, -1)[time], atol=1e-9)
        np.testing.assert_allclose(states.filtered.cov()[time], blocks(cov, size)[time], atol=1e-9)


def test_a_loading_that_changes_once_is_not_taken_to_repeat():
    loadings, y = np.tile([1.0, 0.0, 0.5, 2.0, -1.0], (40, 1)), np.sin(np.arange(40))
    loadings[33, 1] = 1e-3

    @cr.model
    def model(m):
        m.x = cr.Markov(cr.Normal(0, sd=1, shape=5), lambda x: cr.Normal(0.5 * x, sd=1), steps=40)
        m.y = cr.Normal(np.sum(m.x * loadings, axis=1), sd=1)

    prior = dense_prior(np.zeros(5), np.eye(5), [0.5 * np.eye(5)] * 39, np.zeros((39, 5)), [np.eye(5)] * 39)
    _, mean, _ = conditioned(*prior, linalg.block_diag(*loadings), np.eye(40), y)
    np.testing.assert_allclose(model().given(y=y).fit(seed=1).mean("x").ravel(), mean, atol=1e-10)


def test_covariances_stay_positive_definite_over_a_long_stiff_run():
    @cr.model
    def model(m, gaps):
        def step(x, gap):
            return cr.Normal(np.stack([x[0] + gap * x[1], x[1]]), sd=[1e-9, 1e-7])

        m.x = cr.Markov(cr.Normal(0, sd=1e6, shape=2), step, steps=len(gaps) + 1, inputs=gaps)
        m.y = cr.Normal(m.x[:, 0], sd=1e-4)

    gaps = np.random.default_rng(1).uniform(0.5, 2, 20_000)
    states = model(gaps=gaps).given(y=np.append(0, gaps.cumsum())).fit(seed=1).states("x")
    np.linalg.cholesky([states.filtered.cov(), states.smoothed.cov()])
    np.testing.assert_allclose(states.smoothed.mean()[:, 1], 1.0, atol=1e-8)


@cr.model
def level(m, n):
    m.step = cr.Gamma(8, rate=4)
    m.x = cr.Markov(cr.Normal(0, sd=10), lambda x: cr.Normal(x, sd=m.step), steps=n)
    m.y = cr.Normal(m.x, sd=2)


def test_states_are_averaged_over_unknown_parameters():
    y, grid = np.array([0.0, 4.1, 2.2, np.nan, 9.0, 7.9]), np.linspace(0.02, 6, 200)
    states = level(n=6).given(y=y).fit(seed=1).states("x")
    weights = np.exp([level_truth(y, step, 2)[0] for step in grid]) * stats.gamma.pdf(grid, 8, scale=0.25)
    for beliefs, seen in ((states.smoothed, y), (states.filtered, y[:4])):
        parts = np.array([(mean[3], cov[3, 3]) for _, mean, cov in (level_truth(seen, s, 2) for s in grid)])
        mean = np.average(parts[:, 0], weights=weights)
        squares = parts[:, 1] + (parts[:, 0] - mean) ** 2
        for found, terms in ((beliefs.mean(), parts[:, 0]), (beliefs.cov()[:, 0, 0], squares)):
            exact = np.average(terms, weights=weights)
            # Of the 4,000 draws of the step, at least a quarter are effective.
            error = np.sqrt(np.average((terms - exact) ** 2, weights=weights) / 1000)
            assert abs(found[3] - exact) < 4.5 * error


def hidden_chain(seed, has_zeros):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(3), 3) * (1 - has_zeros * np.eye(3)[[2, 0, 1]])
    rows /= rows.sum(axis=1, keepdims=True)
    y = np.where(rng.random((5, 2)) < 0.15, np.nan, rng.normal(1, 1, (5, 2)))

    @cr.model
    def model(m):
        first = cr.Categorical([0.5, 0.3, 0.2], shape=2)
        m.z = cr.Markov(first, lambda z: cr.Categorical(cr.constant(rows)[z]), steps=5)
        m.y = cr.Normal(m.z, sd=0.8)

    return model().given(y=y).fit(seed=1), rows, y


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.booleans())
def test_finite_states_equal_brute_force(seed, has_zeros):
    post, rows, y = hidden_chain(seed, has_zeros)
    states, paths = post.states("z"), np.array(list(itertools.product(range(3), repeat=5)))
    prior = np.array([0.5, 0.3, 0.2])[paths[:, 0]] * rows[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    for lane in range(2):
        so_far = prior[:, None] * np.nan_to_num(stats.norm.pdf(y[:, lane], paths, 0.8), nan=1.0).cumprod(
            axis=1
        )
        so_far /= so_far.sum(axis=0)
        is_at = paths[..., None] == np.arange(3)
        filtered, smoothed = np.einsum("pt,ptv->tv", so_far, is_at), np.tensordot(so_far[:, -1], is_at, 1)
        np.testing.assert_allclose(states.filtered.probabilities()[:, lane], filtered, atol=1e-12)
        np.testing.assert_allclose(states.smoothed.probabilities()[:, lane], smoothed, atol=1e-12)
        found = (paths == states.most_probable()[:, lane]).all(axis=1)
        assert so_far[found, -1] == pytest.approx(so_far[:, -1].max(), rel=1e-12)
    np.testing.assert_allclose(states.smoothed.sd(), post.sd("z"))
    np.testing.assert_array_equal(states.smoothed.interval(0.6), post.interval("z", 0.6))


def test_a_sampled_sequence_is_smoothed_from_its_draws_and_says_why_it_is_not_filtered():
    @cr.model
    def counts(m):
        m.x = cr.Markov(cr.Normal(0, sd=1), lambda x: cr.Normal(x, sd=0.5), steps=4)
        m.y = cr.Poisson(log_rate=m.x)

    post = counts().given(y=[1, 0, 4, 2]).fit(seed=1)
    np.testing.assert_allclose(post.states("x").smoothed.cov()[:, 0, 0], post.sd("x") ** 2)
    assert post.states("x").current.mean() == pytest.approx(post.mean("x")[-1])
    with pytest.raises(cr.ModelError, match="cr.assimilate"):
        post.states("x").filtered  # noqa: B018
    with pytest.raises(cr.ModelError, match="'y' is not a cr.Markov sequence.*Choose from x"):
        post.states("y")


def test_a_row_of_moves_that_does_not_sum_to_one_is_named():
    @cr.model
    def model(m, rows):
        m.z = cr.Markov(cr.Bernoulli(0.5), lambda z, rows: cr.Categorical(rows[z]), steps=4, inputs=rows)
        m.y = cr.Normal(m.z, sd=1)

    rows = np.full((3, 2, 2), 0.5)
    rows[2, 1, 0] = 0.7
    with pytest.raises(cr.DataError, match=r"from state 1 must sum to 1, but at step 2 they are \[0.7 0.5\]"):
        model(rows=rows).given(y=np.zeros(4)).fit(seed=1)


def test_gaps_between_times_out_of_order_are_refused():
    @cr.model
    def model(m, t):
        m.x = cr.Markov(
            cr.Normal(0, sd=1), lambda x, gap: cr.Normal(x + gap, sd=1), over=t, inputs=np.diff(t)
        )
        m.y = cr.Normal(m.x[t], sd=1)

    post = model(t=np.arange(8)).given(y=np.zeros(8)).fit(seed=1)
    with pytest.raises(cr.DataError, match="out of order: row 8 has 4.5, after 7"):
        post.update(t=4.5, y=1)


def test_plots_show_the_numbers():
    post, _ = steady_system(1, 2, 20, 2)
    figure = post.states("x").plot(filtered=True, readings="y")
    assert [axes.get_title() for axes in figure.axes] == ["x[0], filtered", "x[1], filtered"]
    np.testing.assert_allclose(figure.axes[1].lines[1].get_ydata(), post.states("x").filtered.mean()[:, 1])
    assert len(hidden_chain(1, False)[0].states("z").plot(1).axes[0].collections) == 3
    with pytest.raises(cr.DataError, match="positions from 0 to 1"):
        post.states("x").plot(2)
    pyplot.close("all")


@pytest.mark.parametrize("lanes", [None, 2])
def test_times_without_readings_are_integrated_out_and_drawn_back(lanes):
    @cr.model
    def sparse(m):
        first = cr.Normal(0.2, sd=0.7, shape=lanes)
        m.x = cr.Markov(first, lambda x: cr.Normal(0.8 * x + 0.3, sd=0.5), steps=9)
        m.y = cr.Poisson(log_rate=(m.x[[3, 7], 1] if lanes else m.x[[3, 7]]))

    post = sparse().given(y=[0, 9]).fit(seed=1)
    assert "at 6 of its 9 times" in post.explain()
    # Quadrature over the two states that are read, given which the others are normal.
    mean, root = dense_prior([0.2], [[0.7]], [0.8] * 8, [[0.3]] * 8, [[[0.5]]] * 8)
    cov, grid = root @ root.T, np.stack(np.meshgrid(*[np.linspace(-4, 5, 200)] * 2), -1).reshape(-1, 2)
    read = cov[np.ix_([3, 7], [3, 7])]
    weights = stats.multivariate_normal(mean[[3, 7]], read).pdf(grid)
    weights *= stats.poisson.pmf([0, 9], np.exp(grid)).prod(axis=1)
    gain = cov[:, [3, 7]] @ np.linalg.inv(read)
    mean = mean + gain @ (np.average(grid, axis=0, weights=weights) - mean[[3, 7]])
    cov = cov + gain @ (np.cov(grid.T, aweights=weights, ddof=0) - read) @ gain.T
    assert_draws(post["x"][..., 1] if lanes else post["x"], (None, mean, cov))
    evidence = post.log_evidence()
    assert abs(evidence.value - np.log(weights.sum() * (9 / 199) ** 2)) < 4.5 * evidence.error
