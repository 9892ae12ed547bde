"""`cr.scan` and `cr.ode` against plain loops, SciPy's solver, closed forms and finite differences."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import solve_ivp

import credent as cr
from credent.compiler.program import Program, value_and_gradient
from credent.dynamics.recurrences import information
from credent.graph.evaluate import evaluate
from credent.graph.node import data, variable

XS = np.sin(np.arange(1.0, 12.0))
GAPPY = np.where(np.arange(11) % 3 == 1, np.nan, XS)
POINT = np.array([0.3, 0.7, 0.5, 1.1, 0.9, 0.2])
TIMES = np.array([0.5, 1.0, 1.0, 4.0, 2.5])


def loop(step, state, xs):
    states = []
    for x in zip(*xs, strict=True) if isinstance(xs, tuple) else xs:
        states.append(state := step(state, x))
    return tuple(map(np.array, zip(*states, strict=True))) if isinstance(state, tuple) else np.array(states)


def scipy_ode(rate, y0, times, start=None):
    start = min(times) if start is None else start
    found = solve_ivp(
        rate, (start, max(times)), np.ravel(y0), "DOP853", dense_output=True, rtol=1e-13, atol=1e-13
    )
    return found.sol(times).T.reshape(len(times), *np.shape(y0))


def precise_ode(*arguments, **keywords):
    return cr.ode(*arguments, rtol=1e-10, atol=1e-12, **keywords)


def score(states):
    parts = states if isinstance(states, tuple) else (states,)
    return sum(np.sum(np.sin(part + np.arange(part.size).reshape(part.shape))) for part in parts)


def compiled(function):
    p = variable("p", POINT.shape)
    return Program([p], value_and_gradient([function(p)], [p]))


def check(case, ours, theirs):
    def truth(p):
        return score(case(theirs, p))

    program, p = compiled(lambda p: score(case(ours, p))), variable("p", POINT.shape)
    workspace = program.new_workspace()
    program.run(workspace, 0.9 * POINT)
    slopes = [(truth(POINT + shift) - truth(POINT - shift)) / 2e-5 for shift in 1e-5 * np.eye(len(POINT))]
    np.testing.assert_allclose(program.run(workspace, POINT), [truth(POINT), *slopes], rtol=1e-6, atol=1e-6)
    draws = np.stack([POINT, 0.8 * POINT])
    (values,) = evaluate([score(case(ours, p))], {p: draws})
    np.testing.assert_allclose(values, [truth(draw) for draw in draws], atol=1e-7)


SCANS = {
    "scalar": lambda scan, p: scan(lambda s, x: np.tanh(p[0] * s + x) + np.exp(p[1]), p[2], XS),
    "one step": lambda scan, p: scan(lambda s, x: s * s * x + p[1], p[2], XS[:1]),
    "two steps": lambda scan, p: scan(lambda s, x: np.cos(s * x) + s[::-1], p, XS[:2]),
    "whole start": lambda scan, p: scan(lambda s, x: s + x, 0, p),
    "state unused": lambda scan, p: scan(lambda s, x: p[0] * x, p[1], XS),
    "state kept": lambda scan, p: scan(lambda s, x: s, p[1], XS),
    "both unused": lambda scan, p: scan(lambda s, x: p[0], 1.0, XS),
    "vector": lambda scan, p: scan(lambda s, x: np.sin(p[:4].reshape(2, 2) @ s + x), p[4:], XS),
    "large": lambda scan, p: scan(lambda s, x: np.sin(np.cumsum(s) * p + x), p**2, XS * p[0]),
    "wide": lambda scan, p: scan(lambda s, x: np.sin(s * p[0] + x), np.linspace(0, 1, 203) * p[1], XS[:4]),
    "summed": lambda scan, p: scan(lambda s, x: np.sin(s * np.linspace(0, 1, 300) + x).mean(), p[1], XS),
    "matrix": lambda scan, p: scan(lambda s, x: np.cos(s * x), p.reshape(2, 3), np.outer(XS, p[:3])),
    "tuples": lambda scan, p: scan(
        lambda s, x: (np.sin(s[1].sum() * x[0]), s[1] * p[3] + s[0] * x[1]), (p[0], p[1:3]), (XS, XS * p[5])
    ),
    "look-up": lambda scan, p: scan(lambda s, at: np.sin(s) * p[at], 1.0, np.arange(9) % 4),
    "switch": lambda scan, p: scan(lambda s, on: np.where(on, s * p[0], s + p[1]), 1.0, XS > 0),
    "gaps": lambda scan, p: scan(lambda s, x: np.where(np.isnan(x), s, s + p[0] * x * s), p[1], GAPPY),
    "large gaps": lambda scan, p: scan(lambda s, x: np.where(np.isnan(x), s, np.sin(p * x * s)), p, GAPPY),
    "affine": lambda scan, p: scan(lambda s, x: p[0] * (x - p[1]) ** 2 + np.sin(p[2] * x) * s, p[3], XS),
    "affine vector": lambda scan, p: scan(lambda s, x: p[:4].reshape(2, 2) @ s / 2 + np.exp(x), p[4:], XS),
    "affine gaps": lambda scan, p: scan(
        lambda s, x: np.where(np.isnan(x), s, s + p[0] * (x - s)), p[1], GAPPY
    ),
    "nested": lambda scan, p: scan(
        lambda s, x: scan(lambda inner, y: np.sin(inner * y + s), x, p[:3])[-1], p[4], XS[:3]
    ),
}

ODES = {
    "scalar": lambda ode, p: ode(lambda t, y: p[0] * y * (1 - y) + np.sin(p[1] * t), p[2], TIMES),
    "predators": lambda ode, p: ode(
        lambda t, y: [(p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]], p[4:], TIMES, start=0
    ),
    "known start": lambda ode, p: ode(lambda t, y: -p[:2] * y[::-1], [1, 2], TIMES),
    "known rate": lambda ode, p: ode(lambda t, y: np.cos(y * t), p[:2], TIMES),
    "at rest": lambda ode, p: ode(lambda t, y: np.sin(3 * t) * (p[0] - 0.3) - y, 0.0, TIMES),
    "large": lambda ode, p: ode(lambda t, y: np.sin(np.cumsum(y)) - p * y, p**2, TIMES),
    "random times": lambda ode, p: ode(lambda t, y: np.cos(y * t) * p[:2], [1, 2], np.cumsum(p), start=-p[3]),
    "random first time": lambda ode, p: ode(lambda t, y: np.cos(y * t), p[0], np.cumsum(p)),
}


@pytest.mark.parametrize("name", SCANS)
def test_scan_and_its_gradient_match_a_loop(name):
    check(SCANS[name], cr.scan, loop)


@pytest.mark.parametrize("name", ODES)
def test_ode_and_its_gradient_match_scipy(name):
    check(ODES[name], precise_ode, scipy_ode)


def test_the_code_does_not_depend_on_the_length():
    def text(length):
        xs = np.sin(np.arange(length))
        return compiled(lambda p: cr.scan(lambda s, x: np.tanh(p[0] * s + x), p[1], xs)).text

    assert len(text(64_000)) < 1.1 * len(text(6_400))


def test_a_scan_of_no_steps_is_empty():
    assert cr.scan(lambda s, x: s + x, np.zeros(2), np.empty(0)).shape == (0, 2)


def test_an_ode_takes_a_tuple_and_meets_its_default_tolerance():
    position, speed = cr.ode(lambda t, y: (y[1], -y[0]), (0, 1), TIMES, start=0)
    np.testing.assert_allclose([position.value, speed.value], [np.sin(TIMES), np.cos(TIMES)], atol=1e-5)


@pytest.mark.parametrize(
    "rate", [lambda t, y: y * y, lambda t, y: np.sqrt(1 - t), lambda t, y: np.sin(1e9 * np.maximum(t - 1, 0))]
)
def test_an_ode_that_cannot_finish_gives_nan_from_there_on(rate):
    assert np.isnan(cr.ode(rate, 1, [0, 0.5, 2, 3]).value).tolist() == [False, False, True, True]


def test_a_stiff_equation_and_its_gradient_match_scipy():
    def robertson(ode, p):
        def rate(t, y):
            decay, pairing = 0.1 * p[0] * y[0] - 1e4 * p[1] * y[1] * y[2], 6e7 * p[2] * y[1] ** 2
            return [-decay, decay - pairing, pairing]

        return ode(rate, np.stack([p[3], 0, 0]), np.append(0, 0.4 * 10.0 ** np.arange(7)))

    def implicit(rate, y0, times):
        return solve_ivp(rate, (0, times[-1]), y0, "LSODA", times, rtol=1e-12, atol=1e-15).y.T

    def truth(p):
        return score(robertson(implicit, p))

    program = compiled(lambda p: score(robertson(cr.ode, p)))
    found = program.run(program.new_workspace(), POINT)
    slopes = [(truth(POINT + step) - truth(POINT - step)) / 2e-4 for step in 1e-4 * np.eye(6)[:4]]
    assert found[0] == pytest.approx(truth(POINT), abs=1e-5)
    assert found[1:5] == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize("switch", np.linspace(3.01, 4.99, 12))
def test_implicit_steps_find_a_jump_anywhere_in_a_step(switch):
    def rate(t, y):
        return [1e6 * (np.where(t < switch, 1, 0) - y[0]), y[0] - y[1]]

    exact = -np.expm1(-switch) * np.exp(switch - 5)
    assert cr.ode(rate, [0, 0], [0, 3, 5]).value[2, 1] == pytest.approx(exact, abs=1e-4)


def test_a_failed_solution_does_not_spoil_the_next():
    program = compiled(lambda p: cr.ode(lambda t, y: p[0] * y * y, 1, [0, 1])[1])
    workspace = program.new_workspace()
    assert np.isnan(program.run(workspace, 10 * POINT)[0])
    np.testing.assert_allclose(program.run(workspace, POINT)[:2], [1 / 0.7, 1 / 0.7**2], rtol=1e-5)


def test_many_times_do_not_use_up_the_steps():
    times = np.linspace(0, 1, 500)
    np.testing.assert_allclose(cr.ode(lambda t, y: -y, 1, times, max_steps=20).value, np.exp(-times))


@cr.model
def smoothed(m, x):
    m.keep = cr.Uniform(0, 1)
    m.y = cr.Normal(cr.scan(lambda s, x: m.keep * np.tanh(s) + x, 0, x), sd=0.5)


@cr.model
def decay(m, t):
    m.k = cr.Uniform(0, 1)
    m.level = cr.ode(lambda t, y: -m.k * y, 3, t)
    m.y = cr.Normal(m.level, sd=0.5)


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize(
    ("problem", "name", "mean"),
    [
        (lambda: smoothed(x=XS), "keep", lambda keep: loop(lambda s, x: keep * np.tanh(s) + x, 0, XS)),
        (lambda: decay(t=TIMES), "k", lambda k: 3 * np.exp(-k * (TIMES - 0.5))),
    ],
)
def test_a_fit_matches_quadrature(problem, name, mean, method):
    y, grid = mean(0.5) + 0.2, np.linspace(0.0005, 0.9995, 1000)
    logs = np.array([-2 * np.sum((y - mean(value)) ** 2) for value in grid])
    centre = np.average(grid, weights=np.exp(logs))
    sd = np.sqrt(np.average((grid - centre) ** 2, weights=np.exp(logs)))
    post = problem().given(y=y).fit(method=method, seed=1)
    # Four standard errors at 1,000 effective draws.
    assert abs(post.mean(name) - centre) < 4 * sd / np.sqrt(1000)
    assert abs(post.sd(name) - sd) < 4 * sd / np.sqrt(1000)
    assert post.predict(seed=1)["y"].shape == (4, 1000, len(y))
    assert problem().simulate(7, seed=1)["y"].shape == (7, len(y))
    expected = stats.norm(mean(0.4), 0.5).logpdf(y).sum()
    assert problem().log_density(**{name: 0.4}, y=y) == pytest.approx(expected, abs=1e-4)


def test_a_prediction_keeps_the_start_of_the_fit():
    post = decay(t=TIMES).given(y=3 * np.exp(-0.5 * TIMES)).fit(seed=1)
    expected = 3 * np.exp(-post["k"][..., None] * (np.array([5, 6]) - 0.5))
    np.testing.assert_allclose(post.predict(t=[5.0, 6.0], seed=1)["level"], expected, rtol=1e-4)


def test_an_update_continues_the_scan():
    y = np.cumsum(XS)
    updated = smoothed(x=XS[:5]).given(y=y[:5]).fit(seed=1).update(x=XS[5:], y=y[5:], seed=1)
    whole = smoothed(x=XS).given(y=y).fit(seed=2)
    assert abs(updated.mean("keep") - whole.mean("keep")) < 4 * whole.sd("keep") * np.sqrt(2 / 1000)


def test_the_planner_does_not_take_a_scan_apart():
    @cr.model
    def walk(m, x):
        m.shock = cr.Normal(0 * x, sd=1)
        m.y = cr.Normal(cr.scan(lambda s, shock: s + shock, 0, m.shock), sd=1)

    sums = np.tri(4)
    covariance = np.linalg.inv(np.eye(4) + sums.T @ sums)
    post = walk(x=XS[:4]).given(y=XS[:4]).fit(seed=1)
    errors = (post.mean("shock") - covariance @ sums.T @ XS[:4]) / np.sqrt(np.diag(covariance) / 1000)
    assert abs(errors).max() < 4
    with pytest.raises(cr.ModelError, match="tied together"):
        post.predict(x=[1.0, 2.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.scan(lambda s: s, 0, XS), r"step\(state, x\)"),
        (lambda: cr.scan(lambda s, x: None, 0, XS), "None"),
        (lambda: cr.scan(lambda s, x: s + XS, 0, XS), "starts with shape"),
        (lambda: cr.scan(lambda s, x: s[0], (0, 1), XS), "tuple of 2"),
        (lambda: cr.scan(lambda s, x: s, 0, 5), "one entry for each step"),
        (lambda: cr.scan(lambda s, x: s, 0, (XS, XS[1:])), "one entry for each step"),
        (lambda: cr.scan(lambda s, x: s, 0, ["a", "b"]), "must be numbers"),
        (lambda: cr.ode(3, 1, TIMES), r"rate\(t, y\)"),
        (lambda: cr.ode(lambda t, y: y, 1, TIMES, start=1), "solves forwards"),
        (lambda: cr.ode(lambda t, y: y, 1, [0, np.nan]), "finite"),
        (lambda: cr.ode(lambda t, y: y, 1, 2.0), "vector"),
        (lambda: cr.ode(lambda t, y: y, 1, TIMES, rtol=0), "rtol="),
    ],
)
def test_a_mistake_is_explained(call, message):
    with pytest.raises(cr.CredentError, match=message):
        call()


def test_a_long_recurrence_has_the_same_draws_in_machine_code():
    @cr.model
    def filtered(m, x):
        m.gain = cr.Normal(0, sd=1, shape=2)
        m.state = cr.scan(lambda state, x: np.tanh(m.gain * state[::-1] + x), np.zeros(2), x)

    x = np.sin(np.arange(700))
    draws = filtered(x=x).simulate(5, seed=1)
    state = np.zeros((5, 2))
    for time, entry in enumerate(x):
        state = np.tanh(draws["gain"] * state[:, ::-1] + entry)
        np.testing.assert_allclose(draws["state"][:, time], state, atol=1e-9)


@pytest.mark.parametrize("spread", [0, 3, 120])
def test_information_holds_over_long_sequences_and_extreme_scales(spread):
    own, weights, variances = 10.0 ** np.random.default_rng(0).uniform(-spread, spread, (3, 2000, 2))
    own[::7], weights = 0.0, np.minimum(weights, 2.0)
    expected = own.copy()
    for t in reversed(range(len(own) - 1)):
        expected[t] += weights[t] * expected[t + 1] / (1 + variances[t] * expected[t + 1])
    x = variable("x", own.shape)
    (ours,) = evaluate([information(x, data(weights[:-1]), data(variances[:-1]))], {x: own[None]})
    np.testing.assert_allclose(ours[0], expected, rtol=1e-12)
