"""Forecasts start from the fitted last state, and updates append times."""

import tracemalloc

import numpy as np
import pytest
from monte_carlo import assert_moments

import credent as cr
from credent.fitting import completion

Y = np.array([0.3, 1.2, 0.8, 2.5, 3.1])


def level(m, **times):
    m.drift = cr.Normal(0, sd=1)

    def step(previous, gap=1.0):
        return cr.Normal(previous + m.drift * gap, var=0.25 * gap)

    m.level = cr.Markov(cr.Normal(0, sd=3), step, **times)


@cr.model
def fixed(m):
    level(m, steps=5)
    m.y = cr.Normal(m.level, sd=1)


@cr.model
def counted(m, n):
    level(m, steps=n)
    m.y = cr.Normal(m.level, sd=1, shape=n)


@cr.model
def by_rows(m, x):
    level(m, steps=len(x))
    m.y = cr.Normal(m.level + x, sd=1)


@cr.model
def by_label(m, day):
    level(m, over=day)
    m.y = cr.Normal(m.level[day], sd=1)


@cr.model
def uneven(m, day):
    level(m, over=day, inputs=np.diff(day))
    m.y = cr.Normal(m.level[day], sd=1)


@cr.model
def by_gaps(m, gap):
    level(m, steps=len(gap) + 1, inputs=gap)
    m.y = cr.Normal(m.level, sd=1)


DATES = np.datetime64("2024-01-01") + 7 * np.arange(5)
# A problem, what to predict with, how far ahead each forecast is, and what is added to the readings.
CASES = {
    "fixed": (fixed(), {"steps": 3}, [1, 2, 3], 0),
    "counted": (counted(n=5), {"steps": 3}, [1, 2, 3], 0),
    "rows": (by_rows(x=np.zeros(5)), {"x": [5.0, 6.0]}, [1, 2], [5, 6]),
    "as many rows again": (by_rows(x=np.zeros(5)), {"x": np.ones(5)}, [1, 2, 3, 4, 5], 1),
    "labels": (by_label(day=np.arange(5)), {"day": [6, 5, 6]}, [2, 1, 2], 0),
    "dates": (by_label(day=DATES), {"steps": 2}, [1, 2], 0),
    "uneven": (uneven(day=[0, 1, 3, 4, 8]), {"day": [9, 13]}, [1, 5], 0),
    "gaps": (by_gaps(gap=np.ones(4)), {"gap": [2.0, 3.0]}, [2, 5], 0),
}


@pytest.mark.parametrize("case", CASES)
def test_a_forecast_goes_on_from_the_last_state(case):
    problem, later, ahead, offset = CASES[case]
    post, ahead = problem.given(y=Y).fit(seed=1), np.array(ahead)
    y = post.predict(**later, seed=1)["y"]
    assert y.shape == (4, 1000, len(ahead))
    assert_moments(y - post["level"][..., -1:] - post["drift"][..., None] * ahead, offset, 1 + 0.25 * ahead)


def test_an_intervention_changes_only_the_later_steps():
    post = fixed().given(y=Y).fit(seed=1)
    later = post.predict(steps=2, do={"drift": 10}, seed=1)["level"]
    assert_moments(later - post["level"][..., -1:], [10, 20], [0.25, 0.5])
    assert (post.predict(seed=1)["level"] == post["level"]).all()


def test_an_observed_chain_goes_on_from_its_last_value():
    @cr.model
    def chain(m):
        m.z = cr.Markov(cr.Bernoulli(0.5), lambda z: cr.Bernoulli(0.1 + 0.8 * z), steps=3)
        m.noise = cr.Normal(0, sd=1)

    later = chain().given(z=[0, 0, 1]).fit(seed=1).predict(steps=2, seed=1)["z"]
    assert_moments(later, np.array([0.9, 0.82]), np.array([0.09, 0.82 * 0.18]))


@pytest.mark.parametrize(
    ("problem", "later", "message"),
    [
        (fixed(), {"steps": 0}, "whole number from 1"),
        (by_rows(x=np.zeros(5)), {"steps": 2}, "later rows of each input"),
        (by_label(day=[0, 1, 3, 4, 8]), {"steps": 2}, "later values of 'day'"),
        (by_label(day=[0, 1, 3, 4, 8]), {"day": [2]}, "grows only at its end"),
    ],
)
def test_a_forecast_that_cannot_be_made_says_why(problem, later, message):
    with pytest.raises(cr.CredentError, match=message):
        problem.given(y=Y).fit(seed=1, draws=10).predict(**later)


@pytest.mark.parametrize(("model", "name"), [(by_rows, "x"), (by_label, "day"), (uneven, "day")])
def test_one_reading_at_a_time_equals_one_batch(model, name):
    column = np.array([0, 1, 3, 4, 8])
    whole = model(**{name: column}).given(y=Y).fit(seed=1, draws=10)
    post = model(**{name: column[:1]}).given(y=Y[:1]).fit(seed=1, draws=10)
    for at in range(1, 5):
        post = post.update({name: column[at : at + 1]}, y=Y[at : at + 1])
    for variable in ("level", "drift"):
        np.testing.assert_allclose(post.mean(variable), whole.mean(variable), rtol=1e-10)
        np.testing.assert_allclose(post.sd(variable), whole.sd(variable), rtol=1e-10)


def test_a_forecast_without_the_later_controls_names_them():
    @cr.model
    def controlled(m, day, push):
        level(m, over=day, inputs=push[1:])
        m.y = cr.Normal(m.level, sd=1)

    post = controlled(day=np.arange(5), push=np.ones(5)).given(y=Y).fit(seed=1, draws=10)
    with pytest.raises(cr.ShapeError, match="each later time, of 'push'"):
        post.predict(steps=2)
    assert post.predict(steps=2, push=[1.0, 2.0])["y"].shape == (4, 10, 2)


@cr.model
def mixing(m, n):
    m.bias = cr.Normal(0, sd=1)
    turn = np.array([[0.9, 0.3], [-0.3, 0.9]])
    m.x = cr.Markov(cr.Normal(0, sd=1, shape=2), lambda x: cr.Normal(turn @ x + m.bias, sd=0.2), steps=n)
    m.y = cr.Normal(m.x @ np.array([1.0, -2.0]) + m.bias, sd=1)


@cr.model
def sloping(m, n):
    m.slope = cr.Markov(cr.Normal(0, sd=1), lambda slope: cr.Normal(slope, sd=0.1), steps=n)
    m.x = cr.Markov(cr.Normal(0, sd=3), lambda x, slope: x + slope, steps=n, inputs=m.slope[:-1])
    m.y = cr.Normal(m.x, sd=1)


@cr.model
def switching(m, n):
    m.x = cr.Markov(cr.Bernoulli(0.5), lambda x: cr.Bernoulli(0.1 + 0.8 * x), steps=n)
    m.y = cr.Normal(cr.constant([0.0, 2.0])[m.x], sd=2)


@pytest.mark.parametrize("model", [counted, mixing, sloping, switching])
def test_a_forecast_from_the_filter_has_the_moments_of_unread_times(model, monkeypatch):
    monkeypatch.setattr(completion, "MOST_VALUES_DRAWN_AT_ONCE", 100)
    post = model(n=5).given(y=Y).fit(seed=1)
    later, exact = post.predict(steps=3, seed=1), model(n=8).given(y=[*Y, *[np.nan] * 3]).fit(seed=1)
    name = "level" if model is counted else "x"
    assert "flat" not in vars(post.variables[name])
    assert_moments(later[name], exact.mean(name)[5:], exact.sd(name)[5:] ** 2)


def test_a_forecast_of_a_long_series_holds_no_fitted_time():
    post = mixing(n=20_000).given(y=np.resize(Y, 20_000)).fit(seed=1)
    tracemalloc.start()
    y = post.predict(steps=3, seed=1)["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The paths would take 1.3 GB.
    assert y.shape == (4, 1000, 3) and peak < 3e7


def test_a_forecast_gives_quantities_of_the_whole_path_and_of_each_time():
    @cr.model
    def summed(m, whole):
        level(m, steps=5)
        m.y = cr.Normal(m.level, sd=1)
        m.last, m.rise = m.level[-1], m.level[1:] - m.level[:-1]
        if whole:
            m.total = m.level.sum()

    for whole in (False, True):
        post = summed(whole=whole).given(y=Y).fit(seed=1, draws=10)
        later = post.predict(steps=3)
        path = np.concatenate([post["level"], later["level"]], axis=-1)
        np.testing.assert_allclose(later["rise"], np.diff(path)[..., -3:])
        np.testing.assert_allclose(later["last"], path[..., -1])
    np.testing.assert_allclose(later["total"], path.sum(axis=-1))
