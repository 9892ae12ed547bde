"""Expectations, probabilities and predictive checks, against closed forms."""

import numpy as np
import pytest
from monte_carlo import MOST_ERRORS
from scipy import stats

import credent as cr

FLIPS = np.array([1, 1, 0, 1, 1, 1, 0, 1.0])


@cr.model
def coin(m):
    m.p = cr.Beta(2, 3)
    m.flip = cr.Bernoulli(m.p)


@cr.model
def screening(m):
    m.sick = cr.Bernoulli(0.05)
    m.positive = cr.Bernoulli(np.where(m.sick, 0.99, 0.03))


def assert_covers(estimate, exact):
    assert 0 < estimate.error < 0.05
    assert abs(estimate.value - exact) < MOST_ERRORS * estimate.error


@pytest.mark.parametrize("method", ["exact", "nuts", "metropolis"])
def test_expectations_and_probabilities_cover_the_closed_form(method):
    post = coin().given(flip=FLIPS).fit(method=method, rewrite=method == "exact", seed=1)
    assert_covers(post.expectation(lambda values: values["p"] / (1 - values["p"])), 8 / 4)
    assert_covers(post.probability(lambda values: values["p"] > 0.7), stats.beta(8, 5).sf(0.7))


def test_a_finite_posterior_gives_the_exact_probability():
    found = screening().given(positive=1).fit(seed=1).probability(lambda values: values["sick"])
    assert found.error == 0
    assert found.value == pytest.approx(0.05 * 0.99 / (0.05 * 0.99 + 0.95 * 0.03))


def test_an_event_in_no_draw_is_not_reported_as_exact():
    found = coin().given(flip=FLIPS).fit(seed=1).probability(lambda values: values["p"] < 1e-3)
    assert (found.value, found.error) == (0, 1 / 4000)


def test_an_event_must_be_true_or_false():
    with pytest.raises(cr.CredentError, match="true or false"):
        coin().given(flip=FLIPS).fit(seed=1).probability(lambda values: values["p"])


@pytest.mark.parametrize("flips", [FLIPS, np.insert(FLIPS, [2, 5, 5], np.nan)])
def test_checks_give_the_tails_of_the_predictive_distributions(flips):
    problem = coin().given(flip=flips)
    for checked, heads in [
        (problem, stats.betabinom(8, 2, 3)),
        (problem.fit(seed=1), stats.betabinom(8, 8, 5)),
    ]:
        check = checked.predictive_check("flip", np.sum, seed=2)
        assert check.observed == 6
        assert_covers(check.at_least, heads.sf(5))
        assert_covers(check.at_most, heads.cdf(6))


def test_a_single_observation_can_be_checked():
    assert_covers(screening().given(positive=1).predictive_check("positive", float, seed=1).at_least, 0.078)


def test_a_check_needs_an_observed_variable_and_one_number():
    problem = coin().given(flip=FLIPS)
    with pytest.raises(cr.UnknownNameError, match="observed variable"):
        problem.predictive_check("p", np.sum)
    with pytest.raises(cr.ShapeError, match="one number"):
        problem.predictive_check("flip", np.cumsum)


def test_an_update_by_another_method_drops_the_old_methods_options():
    post = coin().given(flip=FLIPS).fit(method="importance", particles=20_000, seed=1)
    assert post.update(flip=[0, 0], method="exact").mean("p") == pytest.approx(8 / 15)
