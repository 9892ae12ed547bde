"""Declarations, axes, observations, interventions, simulation and densities."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import credent as cr

TABLE = {"x": [0.5, 1.5, -2.0, 0.0], "g": [30, 10, 30, 20], "h": ["u", "v", "v", "u"]}


def problem_of(declare, **inputs):
    """The problem in which `declare(m, x, g, h)` runs after m.mu is declared."""

    @cr.model
    def example(m, x, g, h):
        m.mu = cr.Normal(0, sd=1)
        for name, value in declare(m, x, g, h):
            m[name] = value

    return example(TABLE | inputs)


@cr.model
def regression(m, x):
    m.b = cr.Normal(0, sd=2)
    m.sigma = cr.HalfNormal(sd=1)
    m.y = cr.Normal(m.b * x, sd=m.sigma)


@cr.model
def counts(m):
    m.rate = cr.Gamma(2, rate=1)
    m.k = cr.Poisson(m.rate)


@cr.model
def schools(m, school):
    m.theta = cr.Normal(0, sd=1, over=school)
    m.y = cr.Normal(m.theta, sd=1)


def test_each_way_to_set_an_axis():
    @cr.model
    def axes(m, x, g, h):
        m.plain = cr.Normal(0, sd=1, shape=(2, 3))
        m.broadcast = cr.Normal(m.plain[0], sd=np.ones((5, 1)))
        m.by_g = cr.Normal(0, sd=1, over=g)
        m.pooled = cr.Normal(0, sd=1, over=cr.levels(g, g + 10))
        m.declared = cr.Normal(0, sd=1, over=["w", "v", "u"])
        m.pair = cr.Normal(0, sd=1, over=(g, h))
        m.per_row = cr.Normal(0, sd=1, over=cr.rows(x))
        m.vectors = cr.Normal(0, sd=1, over=g, shape=2)
        m.shares = cr.Dirichlet(np.ones((2, 3)))
        m.shares_by_h = cr.Dirichlet(np.ones(5), over=h)
        m.picked = np.stack([m.by_g[g], m.pooled[g + 10], m.declared[h], m.pair[g, h], m.vectors[g, 1]])
        m.one = m.pair[20, "v"]

    draws = axes(TABLE).simulate(3, seed=1)
    shapes = [(2, 3), (5, 3), (3,), (4,), (3,), (3, 2), (4,), (3, 2), (2, 3), (2, 5), (5, 4), ()]
    assert [draws[name].shape[1:] for name in draws] == shapes
    assert draws.labels("pooled") == [10, 20, 30, 40]
    assert draws.labels("pair") == ([10, 20, 30], ["u", "v"])
    np.testing.assert_allclose(draws["shares"].sum(-1), 1)
    g, h = np.array([2, 0, 2, 1]), [0, 1, 1, 0]
    expected = [
        draws["by_g"][:, g],
        draws["pooled"][:, g + 1],
        draws["declared"][:, h],
        draws["pair"][:, g, h],
    ]
    assert np.array_equal(draws["picked"], np.stack([*expected, draws["vectors"][:, g, 1]], 1))
    assert np.array_equal(draws["one"], draws["pair"][:, 1, 1])


def test_per_gives_one_value_a_label():
    draws = problem_of(lambda m, x, g, h: [("u", cr.per(g, x))], x=[3, 1, 3, 2]).simulate(1)
    assert draws["u"].tolist() == [[1, 2, 3]] and draws.labels("u") == [10, 20, 30]


def effect(use, **placement):
    def declare(m, x, g, h):
        yield "a", cr.Normal(0, sd=1, **(placement or {"over": g}))
        yield "b", cr.Normal(0, sd=1, over=h)
        yield "y", use(m, x, g, h)

    return declare


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (effect(lambda m, x, g, h: m.a[0]), r"'a' has no label '0'.*\(10, 20, 30\), not by position"),
        (effect(lambda m, x, g, h: m.a[h]), r"'a' has no label 'u' \(row 0 of 'h'\)"),
        (effect(lambda m, x, g, h: m.a + x), r"value\[g\]"),
        (effect(lambda m, x, g, h: m.a[g], shape=30), "'g' into 'a' is 30 in row 0.*from 0 to 29.*over="),
        (effect(lambda m, x, g, h: m.a[g - 11], shape=30), "'g' into 'a' is -1 in row 1"),
        (effect(lambda m, x, g, h: m.a[x], shape=30), "'x' into 'a' is 0.5 in row 0"),
        (effect(lambda m, x, g, h: m.a[h], shape=2), "'h' holds labels.*over="),
        (effect(lambda m, x, g, h: m.a[x > 0], shape=2), r"astype\(int\)"),
        (effect(lambda m, x, g, h: m.a + m.b, over=[1, 2]), "paired with one labelled by 'h'"),
        (effect(lambda m, x, g, h: m.b[(m.mu > 0).astype(int)]), "a random position cannot pick"),
        (effect(lambda m, x, g, h: m.muu), "no variable named 'muu'. Did you mean 'mu'"),
        (effect(lambda m, x, g, h: cr.per(g, x)), "constant within each label.*'30' has 0.5 in row 0 and -2"),
        (effect(lambda m, x, g, h: cr.Normal(0, sd=-1)), "sd must be positive, but it is -1"),
        (effect(lambda m, x, g, h: cr.Normal(0, sd=x)), "sd must be positive, but it is -2.0 at position 2"),
        (effect(lambda m, x, g, h: cr.Normal(x, sd=1, over=g)), r"cr.per\(labels, column\)"),
        (effect(lambda m, x, g, h: cr.Normal(0, sd=1, over=3)), "shape=3"),
        (effect(lambda m, x, g, h: cr.Normal(0, sd=1, over=[g, h])), r"over=\(a, b\)"),
        (effect(lambda m, x, g, h: cr.Normal(0, sd=1, over=cr.levels(g, h))), "mix numbers and text"),
        (effect(lambda m, x, g, h: np.unique(h, return_inverse=True)[1]), "over=h"),
        (lambda m, x, g, h: [("mu", 1.0)], "m.mu is assigned twice"),
    ],
)
def test_faulty_models_are_refused_at_their_line(declare, message):
    with pytest.raises(cr.CredentError, match=message) as caught:
        problem_of(declare)
    assert "In test_language.py, line" in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regression(x=[1, 2]).given(yy=[1, 2]), "no variable named 'yy'. Did you mean 'y'"),
        (lambda: regression(x=[1, 2]).given(y=[[1], [2]]), r"'y' has shape \(2,\).*\(2, 1\).*values\[:, 0\]"),
        (lambda: regression(x=[1, 2]).given(y=[1, 2, 3]), r"'y' has shape \(2,\) \[rows of 'x'\].*\(3,\)"),
        (lambda: regression(x=[1, 2]).given(y=1), r"shape \(\)"),
        (lambda: regression(x=[1, 2]).given(y=[1, np.inf]), r"'y' \(test_language.py, line \d+\).*inf at"),
        (lambda: regression(x=[1, 2]).given(b=[1, 2]), "would repeat it, but 'y' depends on it"),
        (lambda: regression(x=[1, 2]).do(sigma=-1), "sd must be positive, but it is -1"),
        (lambda: regression(x=[1, 2]).do(b=[1, 2]), r"'b' has shape \(\)"),
        (lambda: regression(x=[1, 2]).do(b=1).given(b=1), "either observed or set"),
        (lambda: regression(x=[1, 2]).do(c=1), "no variable named 'c'"),
        (lambda: regression(x=[1, 2]).log_density(b=0), "needs a value for sigma, y"),
        (lambda: regression(x=[1, 2]).log_density(b=0, sigma=1, y=[[1], [2]]), r"'y'.*shape \(2, 1\)"),
        (lambda: regression(x=[1, 2]).log_density(b=0, sigma=1, y=[1, np.nan]), "'y'.*holds NaN"),
        (lambda: counts().given(k=[1, 2.7]), "'k'.*2.7 at position 1.*whole number.*Correct the value"),
        (lambda: counts().given(k=[1, -1]), "'k'.*-1.0 at position 1"),
        (lambda: counts().log_density(rate=1, k=2.7), "'k'.*whole numbers.*2.7"),
        (lambda: schools(school=["b", "a"]).given(y=pd.Series([1, 2])), "another order.*dict"),
        (lambda: schools(school=["b", "a"]).given(y=[1, 2]), "another order.*dict"),
        (lambda: schools(school=["a", "b", "a"]).given(y=[1, 2, 3]), r"value\[school\]"),
        (lambda: schools(school=["a", "b"]).given(y={"c": 1}), "'c' is not one of them"),
        (lambda: schools(school=["a", "b"]).given(y=pd.Series([1, 2], ["a", "a"])), "'a' is given twice"),
        (
            lambda: schools(school=[1, 2]).given(y=pd.Series([0, 1], np.array([2, 1]))),
            "labels of .school. or row",
        ),
    ],
)
def test_faulty_values_are_refused(call, message):
    with pytest.raises(cr.CredentError, match=message):
        call()


def test_labelled_observations_are_matched_by_label():
    problem = schools(school=["b", "a", "c"])
    expected = problem.given(y=np.array([1.0, 2.0, np.nan])).log_density(theta=[0.0, 5.0, 1.0])
    for y in ({"b": 2, "a": 1}, pd.Series([2, 1], ["b", "a"])):
        assert problem.given(y=y).log_density(theta={"c": 1, "b": 5, "a": 0}) == expected


def test_values_for_two_labelled_axes_are_matched_on_both():
    problem = problem_of(lambda m, x, g, h: [("a", cr.Normal(0, sd=1, over=(g, h)))])
    frame = pd.DataFrame({"v": [6, 2, 4], "u": [5, 1, 3]}, index=pd.Index([30, 10, 20], name="g"))
    for values in (frame, frame.stack(), frame.stack().to_dict()):
        assert problem.do(a=values).simulate(1)["a"].tolist() == [[[1, 2], [3, 4], [5, 6]]]


def test_log_density_is_the_normalised_joint():
    x, y = np.array([0.5, -1.0, 2.0]), np.array([[1.0, 0.0, 3.0], [0.5, np.nan, 1.0]])
    prior = stats.norm.logpdf(0.7, 0, 2) + stats.halfnorm.logpdf(1.3)
    terms = stats.norm.logpdf(y, 0.7 * x, 1.3)
    assert regression(x=x).log_density(b=0.7, sigma=1.3, y=y[0]) == pytest.approx(prior + terms[0].sum())
    assert regression(x=x).given(y=y).log_density(b=0.7, sigma=1.3) == pytest.approx(prior + np.nansum(terms))
    assert regression(x=x).do(b=0.7, sigma=1.3).log_density(y=y[0]) == pytest.approx(terms[0].sum())
    assert regression(x=x).log_density(b=0.7, sigma=-1, y=y[0]) == -np.inf
    large = stats.gamma.logpdf(3e9, 2) + stats.poisson.logpmf(3_000_000_000, 3e9)
    assert counts().given(k=3e9).log_density(rate=3e9) == pytest.approx(large)


def test_an_offset_has_no_coefficient():
    @cr.model
    def exposure(m, offset):
        m.y = cr.Poisson(log_rate=np.log(0.5) + offset)

    assert exposure(offset=np.log([10])).log_density(y=[3]) == pytest.approx(-1.96344573192575, rel=1e-13)


def test_a_partly_missing_vector_is_not_dropped_in_silence():
    problem = problem_of(lambda m, x, g, h: [("v", cr.MultivariateNormal([0, 0], cov=np.eye(2)))])
    with pytest.raises(cr.DataError, match="Pass all of 'v'"):
        problem.given(v=[1.0, np.nan]).log_density(mu=0)


def test_factors_and_observed_quantities():
    @cr.model
    def die(m, penalised):
        m.face = cr.DiscreteUniform(1, 6)
        m.even = m.face % 2 == 0
        if penalised:
            m.penalty = cr.Factor(-np.stack([m.face, 1]))

    problem = die(penalised=False).given(even=True)
    assert problem.log_density(face=4) == pytest.approx(-np.log(6))
    assert problem.log_density(face=3) == -np.inf
    assert die(penalised=True).log_density(face=4) == pytest.approx(-np.log(6) - 5)
    with pytest.raises(cr.ModelError, match="'penalty'.*is a factor"):
        die(penalised=True).simulate()


def test_simulation_is_ancestral_and_do_cuts_the_parents():
    @cr.model
    def confounded(m):
        m.u = cr.Bernoulli(0.4)
        m.w = cr.Bernoulli(0.5)
        m.x = cr.Bernoulli(cr.constant([0.2, 0.8])[m.u])
        m.y = cr.Bernoulli(0.1 + 0.3 * m.x + 0.2 * m.u + 0.3 * m.w)

    problem, n = confounded(), 200_000
    for changed, name, p in [
        (problem, "x", 0.44),
        (problem.do(x=1), "u", 0.4),
        (problem.do(x=1, w=1), "y", 0.78),
        (problem.do(x=1).do(u=1), "y", 0.75),
    ]:
        assert abs(changed.simulate(n, seed=1).mean(name) - p) < 4 * np.sqrt(p * (1 - p) / n)
    assert np.array_equal(problem.simulate(50, seed=2)["y"], problem.simulate(50, seed=2)["y"])


def test_variables_that_look_alike_stay_two():
    same = cr.Normal(0, sd=1)
    draws = problem_of(lambda m, x, g, h: [("a", same), ("b", same)]).simulate(10_000, seed=1)
    assert abs(np.corrcoef(draws["a"], draws["b"])[0, 1]) < 4 / np.sqrt(10_000)


def test_missing_and_repeated_observations_in_a_fit():
    @cr.model
    def level(m):
        m.mu = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.mu, sd=1)

    post = level().given(y=[1.0, None, 2.0, 5.0]).fit(seed=1)
    assert (post["y"][..., [0, 2, 3]] == [1, 2, 5]).all()
    imputed = post.summary("y").iloc[0]
    assert abs(imputed["mean"] - 2) < 4 * imputed["mcse"]
    assert "repeated 4 times" in str(post)


def test_a_million_rows_take_a_few_copies_of_the_data():
    @cr.model
    def large(m, x, g):
        m.a = cr.Normal(0, sd=1, over=g)
        m.y = cr.Normal(m.a[g] + (x - x.mean()) / x.std(), sd=1)

    rng = np.random.default_rng(1)
    x, g = rng.normal(size=1_000_000), np.array([f"g{at}" for at in range(1000)], object).repeat(1000)
    tracemalloc.start()
    problem = large(x=x, g=g).given(y=x)
    density, draws = problem.log_density(a=np.zeros(1000)), problem.simulate(2, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(density) and draws["y"].shape == (2, 1_000_000)
    assert peak < 30 * x.nbytes


def test_a_loop_over_scalars_takes_linear_time():
    @cr.model
    def walk(m, steps):
        previous = 0.0
        for at in range(steps):
            m[f"x{at}"] = cr.Normal(previous, sd=1)
            previous = m[f"x{at}"]

    def seconds(steps):
        started = time.process_time()
        problem = walk(steps=steps)
        assert problem.simulate(2, seed=1)[f"x{steps - 1}"].shape == (2,)
        density = problem.log_density(**{f"x{at}": 0.0 for at in range(steps)})
        assert density == pytest.approx(steps * stats.norm.logpdf(0))
        return time.process_time() - started

    # Ten times the steps would take a hundred times as long if anything were quadratic.
    assert seconds(1500) < 30 * seconds(150)


def test_an_error_on_a_later_line_of_a_declaration_still_names_the_variable():
    @cr.model
    def spread_out(m, g):
        m.a = cr.Normal(0, sd=1, shape=2)
        m.weight = cr.Normal(
            m.a[g],
            sd=1,
        )

    with pytest.raises(cr.DataError, match="while declaring 'weight'"):
        spread_out(g=[0, 2])


def unnamed_factor(m):
    m.x = cr.Normal(0, sd=1)
    cr.Factor(-(m.x**2))


def condition_as_factor(m):
    m.x = cr.Normal(0, sd=1)
    m.positive = cr.Factor(m.x > 0)


def declared_in_a_step(m):
    def step(state, x):
        m.inner = cr.Normal(state, sd=1)
        return state + x

    m.path = cr.scan(step, 0.0, np.arange(3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unnamed_factor, "until it is named"),
        (condition_as_factor, "np.where"),
        (declared_in_a_step, "cr.Markov"),
    ],
)
def test_what_would_silently_mean_something_else_is_refused(function, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.model(function)()
