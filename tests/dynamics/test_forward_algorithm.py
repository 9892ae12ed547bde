"""Finite sequences, against sums over every path."""

from itertools import product

import numpy as np
import pytest
from monte_carlo import assert_mean
from scipy import stats
from scipy.special import expit, logsumexp
from sequence_checks import assert_gradient_matches_differences

import credent as cr
from credent.graph.evaluate import evaluate_once
from credent.graph.node import ancestors
from credent.planning import plan
from credent.planning.sites import sites_of


def assert_matches_all_paths(post, name, paths, log_joint):
    """`paths` is by (path, time, ...)."""
    weights = np.exp(log_joint - logsumexp(log_joint))
    assert post.method == "exact" and "forward algorithm" in post.explain()
    assert post.log_evidence().value == pytest.approx(logsumexp(log_joint), rel=1e-12)
    mean = post.closed_forms.marginal(name).mean()
    np.testing.assert_allclose(mean, np.tensordot(weights, paths, 1), rtol=1e-10, atol=1e-14)

    def agreements(z):
        return (z[:, 1:] == z[:, :-1]).reshape(len(z), -1).sum(axis=1)

    draws = post[name].reshape(-1, *paths.shape[1:])
    assert_mean(agreements(draws)[None], weights @ agreements(paths))
    assert_mean(draws.reshape(len(draws), -1).sum(1)[None], weights @ paths.reshape(len(paths), -1).sum(1))
    assert {row.tobytes() for row in draws * 1.0} <= {row.tobytes() for row in paths[weights > 0] * 1.0}


@cr.model
def hidden(m, table, means, time):
    m.z = cr.Markov(cr.Categorical(table[0]), lambda z: cr.Categorical(table[z]), steps=5)
    m.y = cr.Normal(means[m.z[time]], sd=1)


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_gaps_and_several_observations_a_time(size, is_sparse):
    rng = np.random.default_rng(size)
    table = rng.random((size, size)) * (np.tri(size).T if is_sparse else 1)
    table, means = table / table.sum(axis=1, keepdims=True), rng.normal(size=size)
    time, y = np.array([3, 0, 0, 1, 3, 4]), np.array([0.3, -1.0, 0.2, np.nan, 1.1, 2.0])
    paths = np.array(list(product(range(size), repeat=5)))
    with np.errstate(divide="ignore"):
        prior = np.log(table[0, paths[:, 0]] * table[paths[:, :-1], paths[:, 1:]].prod(axis=1))
    post = hidden(table=table, means=means, time=time).given(y=y).fit(seed=1)
    assert_matches_all_paths(
        post, "z", paths, prior + np.nansum(stats.norm.logpdf(y, means[paths[:, time]]), 1)
    )


def test_moves_that_vary_in_time_with_states_that_are_partly_seen_or_impossible():
    @cr.model
    def model(m, push):
        def step(z, x):
            return cr.Finite({-1.5: expit(x - z), 2: expit(z - x)})

        m.z = cr.Markov(cr.Finite({-1.5: 0.3, 2: 0.7}), step, steps=6, inputs=push)
        m.y = cr.Uniform(m.z - 2, m.z + 3)

    push, y = np.array([0.5, -1, 2, 0, 1]), np.array([0.5, -2, 1, 0.2, 0.7, 1])
    paths = np.array([path for path in product([-1.5, 2], repeat=6) if path[3] == 2])
    moves = np.log(expit(np.sign(paths[:, 1:]) * (paths[:, :-1] - push))).sum(axis=1)
    log_joint = (
        np.log(np.where(paths[:, 0] > 0, 0.7, 0.3)) + moves + stats.uniform.logpdf(y, paths - 2, 5).sum(1)
    )
    post = model(push=push).given(y=y, z=[np.nan] * 3 + [2] + [np.nan] * 2).fit(seed=1)
    assert_matches_all_paths(post, "z", paths, log_joint)


def test_sequences_side_by_side_with_a_label_at_each_time():
    @cr.model
    def model(m):
        m.z = cr.Markov(
            cr.Bernoulli([0.2, 0.6]), lambda z: cr.Bernoulli(logit=2 * z - np.array([1, 0])), steps=4
        )
        m.wild = cr.Bernoulli(0.1, shape=(4, 2))
        m.y = cr.Normal(m.z, sd=0.5 + 2 * m.wild)

    y, paths = np.random.default_rng(1).normal(size=(4, 2)), np.array(list(product([0, 1], repeat=8)))
    paths = paths.reshape(-1, 4, 2)
    log_joint = (
        stats.bernoulli.logpmf(paths[:, 0], [0.2, 0.6]).sum(1)
        + stats.bernoulli.logpmf(paths[:, 1:], expit(2 * paths[:, :-1] - [1, 0])).sum((1, 2))
        + np.log(0.9 * stats.norm.pdf(y, paths, 0.5) + 0.1 * stats.norm.pdf(y, paths, 2.5)).sum((1, 2))
    )
    assert_matches_all_paths(model().given(y=y).fit(seed=1), "z", paths, log_joint)


def long_chain(stay, y):
    @cr.model
    def model(m):
        m.z = cr.Markov(cr.Bernoulli(0.5), lambda z: cr.Bernoulli(np.where(z, stay, 1 - stay)), steps=len(y))
        m.y = cr.Normal(3 * m.z, sd=1)

    return model().given(y=y).fit(seed=1, draws=4, chains=1), stats.norm.logpdf(y[:, None], [0, 3])


def test_a_hundred_thousand_steps_do_not_underflow():
    post, terms = long_chain(0.5, np.random.default_rng(1).normal(size=100_000))
    assert post.log_evidence().value == pytest.approx((logsumexp(terms, 1) + np.log(0.5)).sum(), rel=1e-12)


def test_a_state_that_falls_far_behind_can_still_win():
    post, terms = long_chain(1.0, np.repeat([0.0, 3.0], [1000, 1001]))
    assert post.log_evidence().value == pytest.approx(logsumexp(terms.sum(0)) + np.log(0.5), rel=1e-12)
    np.testing.assert_allclose(post.mean("z"), expit(4.5), rtol=1e-9)


def test_impossible_observations_are_an_error():
    @cr.model
    def model(m):
        m.z = cr.Markov(0, lambda z: cr.Bernoulli(0.9 * z), steps=3)
        m.y = cr.Poisson(m.z)

    with pytest.raises(cr.FitError, match="impossible"):
        model().given(y=[0, 0, 2]).fit(seed=1)


@cr.model
def switching(m, may_return):
    m.leave = cr.Beta(2, 2)
    m.gap = cr.Normal(2, sd=1)
    rows = np.stack([np.stack([1 - m.leave, m.leave]), [0.3 * may_return, 1 - 0.3 * may_return]])
    m.z = cr.Markov(cr.Bernoulli(m.leave), lambda z: cr.Categorical(rows[z]), steps=6)
    m.y = cr.Normal(m.gap * m.z, sd=1)


Y = np.array([0.1, -0.4, 2.2, 1.5, 0.3, 2.8])


@pytest.mark.parametrize("may_return", [0, 1])
def test_the_gradient_matches_differences(may_return):
    assert_gradient_matches_differences(switching(may_return=may_return).given(y=Y))


def test_unknown_parameters_agree_with_weighted_prior_draws():
    prior, post = (
        switching(may_return=1).simulate(400_000, seed=1),
        switching(may_return=1).given(y=Y).fit(seed=1),
    )
    weights = np.exp(-0.5 * ((Y - prior["gap"][:, None] * prior["z"]) ** 2).sum(axis=1))
    assert post.method == "nuts" and post.diagnostics.ok
    for name in ("leave", "gap", "z"):
        assert_mean(post[name], np.average(prior[name], axis=0, weights=weights))


@cr.model
def marked(m, cohort, rare):
    m.survival, m.detection = cr.Beta(2, 1, shape=3), cr.Beta(1, 1)
    chance = m.survival[cohort]
    m.alive = cr.Markov(
        cr.Bernoulli(chance[0]), lambda alive, p: cr.Bernoulli(alive * p + rare), steps=4, inputs=chance[1:]
    )
    m.y = cr.Bernoulli(m.alive * m.detection)


# A move of probability 1e-200 puts the pass in logs.
@pytest.mark.parametrize("rare", [0.0, 1e-200])
def test_sequences_with_one_history_are_counted(rare):
    rng = np.random.default_rng(1)
    cohort, y = rng.integers(3, size=(4, 3))[:, rng.integers(3, size=60)], rng.random((4, 60)) < 0.3
    problem = marked(cohort=cohort, rare=rare).given(y=y)
    sites = plan.solve(sites_of(problem._statement))
    survival, detection = np.array([0.9, 0.5, 0.7]), 0.6
    values = dict(zip((site.value for site in sites.latents), (survival, detection), strict=True))
    paths = np.array(list(product([0, 1], repeat=4)))[..., None]
    before = np.concatenate([np.ones((16, 1, 1)), paths[:, :-1]], axis=1)
    joint = stats.bernoulli.pmf(paths, before * survival[cohort]) * stats.bernoulli.pmf(y, paths * detection)
    total = sum(evaluate_once(term, values).sum() for _, term in sites.factors)
    assert total == pytest.approx(np.log(joint.prod(axis=1).sum(axis=0)).sum(), rel=1e-12)
    assert_gradient_matches_differences(problem)
    passed = [
        node.args[1].shape[1] for node in ancestors([sites.factors[-1][1]]) if node.op == "forward_backward"
    ]
    assert passed == [4 * np.unique(np.vstack([cohort, y]), axis=1).shape[1]]


def test_long_histories_that_differ_once_are_kept_apart():
    y = np.zeros((20_000, 3))
    y[-1, 1] = 1

    @cr.model
    def model(m):
        m.p = cr.Beta(1, 1)
        m.z = cr.Markov(cr.Bernoulli(np.full(3, 0.5)), lambda z: cr.Bernoulli(0.2 + 0.6 * z), steps=len(y))
        m.y = cr.Bernoulli(m.z * m.p)

    total = plan.solve(sites_of(model().given(y=y)._statement)).factors[-1][1]
    (passed,) = (node for node in ancestors([total]) if node.op == "forward_backward")
    assert passed.args[1].shape == (2, 2 * len(y))
