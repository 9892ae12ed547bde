"""Updates of a sequence with known parameters equal one fit, and touch only the last few times."""

import numpy as np
import pytest

import credent as cr

RNG = np.random.default_rng(1)
COUNT, OLD = 30, 24
Y, U = RNG.normal(size=COUNT).cumsum(), RNG.normal(size=COUNT)
Y[[3, 23, 26]] = np.nan
TIMES = np.cumsum(RNG.uniform(0.2, 2, COUNT))
PAIRS = np.where(RNG.random((COUNT, 2)) < 0.2, np.nan, RNG.normal(size=(COUNT, 2)))
REPEATED = np.sort(RNG.integers(0, 10, COUNT))
DATES = np.datetime64("2024-01-01") + np.cumsum(RNG.integers(1, 4, COUNT))
START = cr.Normal(0, sd=3)


def walk(previous):
    return cr.Normal(0.9 * previous, sd=0.5)


def counted(m, n):
    m.drift = cr.Normal(0, sd=1)
    m.x = cr.Markov(START, lambda x: cr.Normal(x + m.drift, sd=0.3), steps=n)
    m.y = cr.Normal(m.x, sd=1)


def controlled(m, u):
    m.x = cr.Markov(START, lambda x, push: cr.Normal(x + push, sd=0.3), steps=len(u), inputs=u[1:])
    m.y = cr.Normal(m.x + u, sd=1)


def steered(m, t, u):
    m.x = cr.Markov(START, lambda x, push: cr.Normal(x + push, sd=0.3), over=t, inputs=u[1:])
    m.y = cr.Normal(m.x, sd=1)


def unanchored(m, n):
    m.x = cr.Markov(cr.Flat(), walk, steps=n)
    m.y = cr.Normal(m.x, sd=1)


def uneven(m, t):
    m.x = cr.Markov(START, lambda x, gap: cr.Normal(x, var=gap), over=t, inputs=np.diff(t))
    m.y = cr.Normal(m.x, sd=1)


def dated(m, t):
    m.x = cr.Markov(
        START, lambda x, gap: cr.Normal(x, var=gap), over=t, inputs=np.diff(t) / np.timedelta64(1, "D")
    )
    m.y = cr.LogNormal(m.x[t], sd=1)


def repeated(m, t, site):
    m.bias = cr.Normal(0, sd=1, over=site)
    m.x = cr.Markov(START, walk, over=t)
    m.y = cr.Normal(m.x[t] + m.bias[site], sd=1)


def correlated(m, n):
    m.x = cr.Markov(cr.Normal(0, sd=3, shape=2), lambda x: cr.Normal(x[::-1] * 0.8, sd=0.5), steps=n)
    m.y = cr.MultivariateNormal(m.x, cov=[[1, 0.5], [0.5, 2]])


def side_by_side(m, n):
    m.x = cr.Markov(cr.Normal([0, 1], sd=3), walk, steps=n)
    m.y = cr.Normal(m.x, sd=[1, 2])


def hidden(m, n, lanes=None):
    rows = cr.constant([[0.9, 0.1], [0.3, 0.7]])
    m.x = cr.Markov(cr.Bernoulli(0.25, shape=lanes), lambda x: cr.Categorical(rows[x]), steps=n)
    m.y = cr.Normal(2 * m.x - 1, sd=1)


def hidden_pair(m, n):
    hidden(m, n, 2)


def level_plus(offset):
    def model(m, u):
        m.x = cr.Markov(START, walk, steps=len(u))
        m.y = cr.Normal(m.x + offset(u), sd=1)

    return model


def looking_back(m, t, read):
    m.x = cr.Markov(START, walk, over=t)
    m.y = cr.Normal(m.x[read] + 0 * t, sd=1)


STEPS = np.arange(COUNT)
QUICK = {
    "counted": (counted, {}, Y),
    "controlled": (controlled, {"u": U}, Y),
    "steered": (steered, {"t": TIMES, "u": U}, Y),
    "flat start": (unanchored, {}, np.nan_to_num(Y)),
    "uneven": (uneven, {"t": TIMES}, Y),
    "dated": (dated, {"t": DATES}, np.exp(Y)),
    "repeated": (repeated, {"t": REPEATED, "site": np.array(["a", "b"])[STEPS % 2]}, np.nan_to_num(Y)),
    "correlated": (correlated, {}, PAIRS),
    "side by side": (side_by_side, {}, PAIRS),
    "hidden": (hidden, {}, Y),
    "hidden pair": (hidden_pair, {}, PAIRS),
}
NEEDING_THE_PAST = {
    "running sum": (level_plus(np.cumsum), {"u": (STEPS == 2) * 5.0}, Y),
    "late switch": (level_plus(lambda u: 5.0 * (np.arange(len(u)) > 26)), {"u": U}, Y),
    "length": (level_plus(lambda u: u / len(u)), {"u": U}, Y),
    "looking back": (looking_back, {"t": STEPS, "read": np.where(STEPS == 27, 24, STEPS)}, Y),
    "late time": (repeated, {"t": np.where(STEPS == 27, 1, STEPS), "site": STEPS % 2}, Y),
}


def fitted(function, inputs, y, count):
    given = {name: values[:count] for name, values in inputs.items()} or {"n": count}
    return cr.model(function)(**given).given(y=y[:count]).fit(seed=1, draws=10, chains=1)


def updates(function, inputs, y):
    post = fitted(function, inputs, y, OLD)
    for rows in (24, 25, 26, slice(27, 29), 29):
        post = post.update(y=y[rows], **{name: values[rows] for name, values in inputs.items()})
        yield post


def assert_same(post, whole):
    assert post.closed_forms.log_constant == pytest.approx(whole.closed_forms.log_constant, rel=1e-11)
    current = post.states("x").current
    np.testing.assert_allclose(current.mean(), whole.mean("x")[-1], atol=1e-10)
    np.testing.assert_allclose(np.sqrt(current.var()), whole.sd("x")[-1], atol=1e-10)
    for name in whole.keys() - {"y"}:
        np.testing.assert_allclose(post.mean(name), whole.mean(name), atol=1e-10)
        np.testing.assert_allclose(post.sd(name), whole.sd(name), atol=1e-10)
        assert post[name].shape == whole[name].shape


@pytest.mark.parametrize("case", QUICK)
def test_one_reading_at_a_time_equals_one_fit(case):
    for post in updates(*QUICK[case]):
        assert "ran on from the last state" in post.explain()
    assert_same(post, fitted(*QUICK[case], COUNT))


@pytest.mark.parametrize("case", NEEDING_THE_PAST)
def test_a_model_that_needs_the_past_still_equals_one_fit(case):
    *_, post = updates(*NEEDING_THE_PAST[case])
    assert_same(post, fitted(*NEEDING_THE_PAST[case], COUNT))


def test_an_update_never_traces_the_history():
    lengths = []

    def model(m, n):
        lengths.append(n)
        counted(m, n)

    post = fitted(model, {}, np.resize(Y, 5000), 5000)
    lengths.clear()
    for reading in (1.0, np.nan, 2.0):
        post = post.update(y=reading)
        assert np.isfinite(
            [post.mean("drift"), post.states("x").current.mean(), post.log_evidence().value]
        ).all()
    assert max(lengths) < 10


def test_an_updated_sequence_forecasts_saves_and_fills_gaps(tmp_path):
    *_, post = updates(*QUICK["counted"])
    assert post.predict(steps=3)["y"].shape == (1, 10, 3)
    post.save(tmp_path / "post.nc")
    loaded = cr.load(tmp_path / "post.nc", model=cr.model(counted))
    np.testing.assert_allclose(loaded.states("x").filtered.mean(), post.states("x").filtered.mean())
    filled = post.update(y=np.where(np.isnan(Y), 1.0, np.nan))
    assert_same(filled, fitted(counted, {}, np.nan_to_num(Y, nan=1.0), COUNT))


@pytest.mark.parametrize("model", [counted, correlated, hidden])
def test_a_sequence_of_a_stated_length_grows_saves_and_forecasts(model, tmp_path):
    y = PAIRS if model is correlated else Y
    stated = cr.model(lambda m: model(m, OLD))
    post = stated().given(y=y[:OLD]).fit(seed=1, draws=10, chains=1)
    for rows in (24, slice(25, 28)):
        post = post.update(y=y[rows])
        assert "ran on from the last state" in post.explain()
    post.save(tmp_path / "post.nc")
    post = cr.load(tmp_path / "post.nc", model=stated).update(y=y[28:])
    assert_same(post, fitted(model, {}, y, COUNT))
    assert post.predict(steps=2)["y"].shape == (1, 10, 2, *y.shape[1:])


def test_a_bad_reading_is_named_and_changes_nothing():
    *_, post = updates(*QUICK["dated"])
    with pytest.raises(cr.DataError, match="-1.0 at position 30"):
        post.update(t=DATES[-1] + 1, y=-1.0)
    assert_same(post, fitted(*QUICK["dated"], COUNT))
