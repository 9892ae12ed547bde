"""`cr.Markov` as a distribution: its density, draws, coordinates and errors."""

import numpy as np
import pytest
from monte_carlo import assert_mean, assert_moments
from scipy import stats
from scipy.special import expit

import credent as cr


def walk(previous):
    return cr.Normal(previous, sd=1)


def declared(make):
    @cr.model
    def model(m):
        m.x = make()

    return model()


@cr.model
def growth(m, gaps, pushes):
    m.rate = cr.Normal(0, sd=1)
    m.x = cr.Markov(
        cr.Gamma(2, rate=1),
        lambda previous, x: cr.LogNormal(np.log(previous) + m.rate * x[0] + x[1], sd=np.sqrt(x[0])),
        steps=len(gaps) + 1,
        inputs=(gaps, pushes),
    )


GAPS, PUSHES, PATH = np.array([0.5, 1.0, 2.0]), np.array([0.1, -0.2, 0.0]), np.array([1.0, 2.0, 0.5, 3.0])


def test_the_density_is_that_of_each_state_given_the_one_before():
    steps = stats.lognorm(np.sqrt(GAPS), scale=PATH[:-1] * np.exp(0.3 * GAPS + PUSHES))
    exact = stats.norm.logpdf(0.3) + stats.gamma(2).logpdf(PATH[0]) + steps.logpdf(PATH[1:]).sum()
    problem = growth(gaps=GAPS, pushes=PUSHES)
    assert problem.log_density(rate=0.3, x=PATH) == pytest.approx(exact, rel=1e-13)
    assert problem.log_density(rate=0.3, x=PATH * [1, 1, -1, 1]) == -np.inf


def test_vector_states_and_repeated_sequences_stand_alone():
    turn, cov = np.array([[0.5, 0.4], [-0.3, 0.8]]), np.array([[1.0, 0.3], [0.3, 0.5]])
    law = cr.Markov(cr.Normal(0, sd=2, shape=2), lambda x: cr.MultivariateNormal(turn @ x, cov=cov), steps=3)
    paths = law.sample(20_000, seed=1)
    assert paths.shape == (20_000, 3, 2)
    shocks = paths[:, 1:] - paths[:, :-1] @ turn.T
    assert_mean((shocks[..., None] * shocks[..., None, :])[None], cov)
    exact = stats.norm(0, 2).logpdf(paths[:5, 0]).sum(1) + stats.multivariate_normal(cov=cov).logpdf(
        shocks[:5]
    ).sum(1)
    np.testing.assert_allclose(law.logpdf(paths[:5]), exact, rtol=1e-12)


def test_draws_follow_inputs_parents_and_interventions():
    problem = growth(gaps=GAPS, pushes=PUSHES)
    draws = problem.simulate(20_000, seed=1)
    scores = (np.diff(np.log(draws["x"])) - draws["rate"][:, None] * GAPS - PUSHES) / np.sqrt(GAPS)
    assert_moments(scores[None], 0.0, 1.0)
    assert_moments(
        np.diff(np.log(problem.do(rate=2).simulate(20_000, seed=1)["x"]))[None], 2 * GAPS + PUSHES, GAPS
    )
    assert (problem.do(x=PATH).simulate(3, seed=1)["x"] == PATH).all()


def test_the_graph_does_not_grow_with_the_sequence():
    from credent.graph.node import ancestors, variable

    laws = [cr.Markov(cr.Normal(0, sd=1), lambda x: walk(np.sin(x)), steps=steps) for steps in (5, 5000)]
    short, long = (len(ancestors([law.logpdf(variable("x", (law.length,)))])) for law in laws)
    assert short == long


def test_an_observed_sequence_is_an_ordinary_likelihood():
    @cr.model
    def chain(m):
        m.rows = cr.Dirichlet(np.ones((2, 2)))
        m.z = cr.Markov(cr.Categorical([0.5, 0.5]), lambda z: cr.Categorical(m.rows[z]), steps=5)

    post = chain().given(z=[[0, 0, 1, 1, 1], [1, 0, 0, 0, 0]]).fit(seed=1)
    assert post.method == "exact"
    np.testing.assert_allclose(post.mean("rows"), [[5 / 7, 2 / 7], [2 / 5, 3 / 5]], rtol=1e-12)


def test_gaps_in_a_positive_sequence_are_sampled():
    post = growth(gaps=GAPS, pushes=PUSHES).do(rate=0).given(x=[1.0, np.nan, 0.5, 3.0]).fit(seed=1)
    variance = 1 / (1 / 0.5 + 1 / 1.0)
    assert_moments(np.log(post["x"][..., 1]), variance * (0.1 / 0.5 + np.log(0.5) + 0.2), variance)
    assert (post["x"][..., 2] == 0.5).all()


STEPS = {
    "heavy tails": lambda m: cr.Markov(walk(0), lambda x: cr.StudentT(5, 0.8 * x, scale=m.scale), steps=4),
    "bounded start": lambda m: cr.Markov(
        cr.Uniform(-1, 2), lambda x: cr.Normal(x + 0.2, sd=m.scale), steps=4
    ),
    "known start": lambda m: cr.Markov(0.5, lambda x: cr.Normal(x, sd=m.scale), steps=4),
    "nonlinear": lambda m: cr.Markov(walk(0), lambda x: cr.Normal(np.sin(x), sd=m.scale), steps=4),
    "positive": lambda m: cr.Markov(
        cr.Gamma(3, rate=3), lambda x: cr.Gamma(4 + x, rate=5 * m.scale), steps=4
    ),
    "moving bounds": lambda m: cr.Markov(walk(0), lambda x: cr.Uniform(x - m.scale, x + 1), steps=4),
    "no noise": lambda m: cr.Markov(walk(0), lambda x: m.scale * x + 0.3, steps=4),
    "no noise, vectors": lambda m: cr.Markov(
        cr.Normal(0, sd=1, shape=2), lambda x: np.stack([x[0] + m.scale * x[1], 0.5 * x[1]]), steps=4
    ),
    "side by side": lambda m: cr.Markov(
        cr.Normal(0, sd=1, shape=2), lambda x: cr.Normal(x, sd=m.scale), steps=4
    ),
}


@pytest.mark.parametrize("kind", STEPS)
def test_nuts_agrees_with_weighted_prior_draws(kind):
    @cr.model
    def model(m):
        m.scale = cr.Uniform(0.6, 1.2)
        m.x = STEPS[kind](m)
        m.y = cr.Binomial(2, logit=m.x if m.x.ndim == 1 else m.x[:, 0])

    y = np.array([2, 1, 0, 2])
    prior, post = model().simulate(200_000, seed=1), model().given(y=y).fit(seed=1)
    assert post.diagnostics.ok
    logits = prior["x"] if prior["x"].ndim == 2 else prior["x"][..., 0]
    weights = (expit(logits) ** y * expit(-logits) ** (2 - y)).prod(axis=1)
    for name, part in (("scale", ...), ("x", np.s_[..., 1:] if kind == "known start" else ...)):
        mean = np.average(prior[name][part], axis=0, weights=weights)
        variance = np.average((prior[name][part] - mean) ** 2, axis=0, weights=weights)
        assert_moments(post[name][part], mean, variance)


def test_stochastic_volatility_passes_the_checks():
    @cr.model
    def volatility(m):
        m.mu = cr.Normal(0, sd=2)
        m.phi = cr.Beta(20, 1.5)
        m.sigma = cr.HalfNormal(sd=0.5)
        first = cr.Normal(m.mu, sd=m.sigma / np.sqrt(1 - m.phi**2))
        m.h = cr.Markov(first, lambda h: cr.Normal(m.mu + m.phi * (h - m.mu), sd=m.sigma), steps=200)
        m.y = cr.Normal(0, sd=np.exp(m.h / 2))

    y = volatility().do(mu=-1, phi=0.95, sigma=0.25).simulate(1, seed=1)["y"][0]
    post = volatility().given(y=y).fit(seed=1)
    assert post.diagnostics.ok and "Re-centred" in post.explain()


@pytest.mark.parametrize("size", [3, 100_000])
def test_polls_pass_the_checks_however_much_each_says(size):
    @cr.model
    def polls(m, day, days):
        m.step = cr.HalfNormal(sd=0.2)
        m.support = cr.Markov(walk(0), lambda x: cr.Normal(x, sd=m.step), over=days)
        m.count = cr.Binomial(size, logit=m.support[day])

    problem = polls(day=np.random.default_rng(1).integers(100, size=40), days=np.arange(100))
    count = problem.do(step=0.05).simulate(1, seed=1)["count"][0]
    assert problem.given(count=count).fit(seed=1).diagnostics.ok


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cr.Markov(walk(0), walk), "needs steps= or over="),
        (lambda: cr.Markov(walk(0), walk, steps=3, over=[1, 2, 3]), "only one of them"),
        (lambda: cr.Markov(walk(0), walk, steps=0), "at least one time"),
        (lambda: cr.Markov(walk(0), walk, steps=2.5), "whole number"),
        (lambda: cr.Markov(walk(0), walk, steps=np.arange(3)), "column of times as over="),
        (lambda: cr.Markov(walk(0), walk, steps=3, shape=2), "give that to `first`"),
        (lambda: cr.Markov(walk(0), walk(0), steps=3), "a function as its step"),
        (lambda: cr.Markov(walk, walk, steps=3), "but got a function"),
        (lambda: cr.Markov(walk(0), lambda x: None, steps=3), "but got None"),
        (lambda: cr.Markov(walk(0), walk, steps=3, inputs=[1, 2]), r"step\(previous, x\)"),
        (lambda: cr.Markov(walk(0), lambda x, u: walk(x), steps=3, inputs=[1, 2, 3]), "2 transitions"),
        (lambda: cr.Markov(walk(0), lambda x, u: walk(x), steps=3, inputs=["a", "b"]), "must be numbers"),
        (lambda: cr.Markov(walk(0), lambda x: walk(x + np.ones(2)), steps=3), "pass it as inputs="),
        (lambda: cr.Markov(cr.Bernoulli(0.5), walk, steps=3), "first state is discrete"),
        (lambda: cr.Markov(walk(0), lambda x, u: cr.Normal(x, sd=u), steps=3, inputs=[1, -1]), "position 1"),
        (
            lambda: cr.Markov(walk(-9), lambda x: cr.Normal(0, sd=x), steps=3),
            "At state 1.*sd must be positive",
        ),
    ],
)
def test_a_wrong_sequence_says_what_to_write(make, message):
    with pytest.raises(cr.CredentError, match=message):
        declared(make).simulate(2, seed=1)


def test_a_nonlinear_step_with_no_noise_simulates_but_is_not_fitted():
    @cr.model
    def logistic_map(m):
        m.x = cr.Markov(cr.Uniform(0, 1), lambda x: 3 * x * (1 - x), steps=4)
        m.y = cr.Normal(m.x, sd=1)

    x = logistic_map().simulate(5, seed=1)["x"]
    np.testing.assert_allclose(x[:, 1:], 3 * x[:, :-1] * (1 - x[:, :-1]))
    with pytest.raises(cr.FitError, match="not affine"):
        logistic_map().given(y=np.zeros(4)).fit(seed=1)


def test_an_observed_state_outside_the_support_is_refused():
    table = cr.constant([[0.5, 0.5], [0.1, 0.9]])
    problem = declared(
        lambda: cr.Markov(cr.Categorical(table[0]), lambda z: cr.Categorical(table[z]), steps=3)
    )
    with pytest.raises(cr.DataError, match="from 0 up to 1 at every time"):
        problem.given(x=[0, 2, 1])
