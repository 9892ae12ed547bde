"""Exact posteriors, evidences and predictives equal their closed forms."""

from itertools import product

import numpy as np
import pytest
from monte_carlo import assert_moments
from scipy import special, stats

import credent as cr


def close(value):
    return pytest.approx(value, rel=1e-9, abs=1e-10)


def solve(model, **observed):
    post = cr.model(model)().given(**observed).fit(seed=1)
    assert post.method == "exact"
    assert post.diagnostics.ok
    return post


def test_a_box_given_its_fruit():
    def boxes(m):
        m.red = cr.Bernoulli(0.4)
        m.apple = cr.Bernoulli(np.where(m.red, 2 / 8, 3 / 4))
        m.next_apple = cr.Bernoulli(np.where(m.red, 2 / 8, 3 / 4))

    post = solve(boxes, apple=0)
    assert post.mean("red") == close(2 / 3)
    assert np.exp(post.log_evidence().value) == close(9 / 20)
    assert post.mean("next_apple") == close(2 / 3 / 4 + 1 / 3 * 3 / 4)


@pytest.mark.parametrize(
    ("prior", "hit", "alarm", "answer"), [(0.05, 0.99, 0.03, 0.6346153846), (0.03, 0.95, 0.1, 0.2270916335)]
)
def test_screening(prior, hit, alarm, answer):
    def screening(m):
        m.sick = cr.Bernoulli(prior)
        m.positive = cr.Bernoulli(cr.constant([alarm, hit])[m.sick])

    assert solve(screening, positive=True).mean("sick") == close(answer)


def test_a_sign_seen_through_noise():
    def sign(m):
        m.x = cr.Finite({-1: 0.5, 1: 0.5})
        m.y = cr.Normal(m.x, sd=1)

    post = solve(sign, y=-0.5)
    assert np.exp(post.marginal("x").logpdf(1)) == close(0.2689414214)
    assert post.log_evidence().value == close(np.log(stats.norm.pdf(-0.5, [-1, 1]).mean()))


def test_a_coin_with_three_possible_biases():
    def coin(m):
        m.bias = cr.Finite({0.4: 0.2, 0.5: 0.6, 0.6: 0.2})
        m.heads = cr.Bernoulli(m.bias)

    post, bias = solve(coin, heads=[1] * 7 + [0] * 3), np.array([0.4, 0.5, 0.6])
    joint = np.array([0.2, 0.6, 0.2]) * bias**7 * (1 - bias) ** 3
    assert np.exp(post.marginal("bias").logpdf(bias)) == close(joint / joint.sum())
    assert np.exp(post.log_evidence().value) == close(0.00101503446)
    assert set(np.unique(post["bias"])) == set(bias)


def test_a_coin_with_a_beta_prior():
    def coin(m):
        m.bias = cr.Beta(1, 3)
        m.heads = cr.Binomial(100, m.bias)
        m.later = cr.Binomial(10, m.bias)

    def fair(m):
        m.heads = cr.Binomial(100, 0.5)

    post, exact = solve(coin, heads=70), stats.beta(71, 33)
    assert (post.mean("bias"), post.sd("bias")) == close((exact.mean(), exact.std()))
    assert post.interval("bias", 0.9) == close(exact.interval(0.9))
    assert post.log_evidence().value == close(-5.8764869224)
    assert np.exp(post.log_evidence().value - solve(fair, heads=70).log_evidence().value) == pytest.approx(
        121.04175
    )
    assert post.marginal("later").logpdf(np.arange(11)) == close(
        stats.betabinom(10, 71, 33).logpmf(np.arange(11))
    )
    assert_moments(post["bias"], exact.mean(), exact.var())
    assert_moments(post.predict(seed=1)["heads"], *stats.betabinom(100, 71, 33).stats())


READINGS = [5.5377, 6.8339, 2.7412, 5.8622, 5.3188, 3.6923, 4.5664, 5.3426, 8.5784, 7.7694]


@pytest.mark.parametrize(
    ("readings", "mean", "sd"),
    [
        ([6.5532], 5.1206871356, 0.2687458925),
        (READINGS[:5], 5.0892154293, None),
        (READINGS, 5.2883628754, 0.1680802321),
    ],
)
def test_a_voltage_under_a_uniform_prior(readings, mean, sd):
    def voltage(m):
        m.v = cr.Uniform(4.5, 5.5)
        m.reading = cr.Normal(m.v, sd=1)

    post = solve(voltage, reading=readings)
    centre, spread = np.mean(readings), len(readings) ** -0.5
    exact = stats.truncnorm((4.5 - centre) / spread, (5.5 - centre) / spread, centre, spread)
    assert (post.mean("v"), post.sd("v")) == close((mean, sd or exact.std()))
    assert post.log_evidence().value == close(stats.norm.logpdf(readings, 5).sum() - exact.logpdf(5))


@pytest.mark.parametrize("count", [4, 60])
def test_a_variance_under_an_inverse_gamma_prior(count):
    def noise(m):
        m.v = cr.InverseGamma(3, scale=2)
        m.x = cr.Normal(0, var=m.v)

    x = np.sin(np.arange(count))
    post, exact = solve(noise, x=x), stats.invgamma(3 + count / 2, scale=2 + x @ x / 2)
    assert post.marginal("v").logpdf([0.3, 1.1]) == close(exact.logpdf([0.3, 1.1]))
    assert post.log_evidence().value == close(
        stats.multivariate_t(shape=np.eye(count) * 2 / 3, df=6).logpdf(x)
    )


def test_a_bayes_factor_too_large_to_exponentiate():
    def reading(value):
        def model(m):
            m.y = cr.Normal(value, sd=0.001)

        return solve(model, y=0.007114).log_evidence().value

    def either(m):
        m.constant = cr.Finite({1 / 137: 0.5, 42: 0.5})
        m.y = cr.Normal(m.constant, sd=0.001)

    assert reading(1 / 137) - reading(42) == close(8.817012373e8)
    assert solve(either, y=0.007114).mean("constant") == close(1 / 137)


def test_a_die_that_shows_an_even_face():
    def die(m):
        m.face = cr.DiscreteUniform(1, 6)
        m.even = m.face % 2 == 0
        m.two = m.face == 2

    post = solve(die, even=True)
    assert np.exp(post.marginal("face").logpdf(2)) == close(1 / 3)
    assert post.mean("two") == close(1 / 3)
    assert post.log_evidence().value == close(np.log(0.5))


Y = np.array([2.0, 1.0, 4.0, 3.0])
EXPOSURE = np.array([0.5, 1.0, 2.0, 1.5])
PAIRS = {
    "geometric": (
        lambda: cr.Beta(2, 3),
        lambda t: cr.Geometric(t),
        stats.beta(6, 9),
        lambda t: stats.geom.logpmf(Y, t),
    ),
    "complement": (
        lambda: cr.Uniform(0, 1),
        lambda t: cr.Binomial(5, 1 - t),
        stats.beta(11, 11),
        lambda t: stats.binom.logpmf(Y, 5, 1 - t),
    ),
    "exposure": (
        lambda: cr.Gamma(2, scale=2),
        lambda t: cr.Poisson(EXPOSURE * t),
        stats.gamma(12, scale=1 / 5.5),
        lambda t: stats.poisson.logpmf(Y, EXPOSURE * t),
    ),
    "offset": (
        lambda: cr.Exponential(rate=0.5),
        lambda t: cr.Poisson(log_rate=np.log(EXPOSURE) + np.log(t)),
        stats.gamma(11, scale=1 / 5.5),
        lambda t: stats.poisson.logpmf(Y, EXPOSURE * t),
    ),
    "waiting": (
        lambda: cr.Gamma(2, rate=3),
        lambda t: cr.Exponential(rate=t / 2),
        stats.gamma(6, scale=1 / 8),
        lambda t: stats.expon.logpdf(Y, scale=2 / t),
    ),
    "mean wait": (
        lambda: cr.InverseGamma(3, scale=3),
        lambda t: cr.Exponential(scale=t),
        stats.invgamma(7, scale=13),
        lambda t: stats.expon.logpdf(Y, scale=t),
    ),
    "precision": (
        lambda: cr.Gamma(2, rate=3),
        lambda t: cr.Normal(1, precision=4 * t),
        stats.gamma(4, scale=1 / 31),
        lambda t: stats.norm.logpdf(Y, 1, (4 * t) ** -0.5),
    ),
    "spelled out": (
        lambda: cr.Gamma(2, rate=3),
        lambda t: cr.Normal(1, sd=0.5 / t**0.5),
        stats.gamma(4, scale=1 / 31),
        lambda t: stats.norm.logpdf(Y, 1, (4 * t) ** -0.5),
    ),
    "affine mean": (
        lambda: cr.Normal(1, sd=0.5),
        lambda t: cr.Normal(3 - 2 * t, sd=2),
        stats.norm(5 / 8, 8**-0.5),
        lambda t: stats.norm.logpdf(Y, 3 - 2 * t, 2),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_conjugate_pairs(name):
    prior, likelihood, exact, log_likelihood = PAIRS[name]

    def pair(m):
        m.t = prior()
        m.y = likelihood(m.t)

    post = solve(pair, y=Y)
    assert (post.mean("t"), post.sd("t")) == close((exact.mean(), exact.std()))
    assert post.log_evidence().value == close(
        prior().logpdf(0.4) + log_likelihood(0.4).sum() - exact.logpdf(0.4)
    )


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (lambda: cr.Beta(2, 3), lambda t: cr.Binomial(5, t / 2)),
        (lambda: cr.Beta(2, 3), lambda t: cr.Binomial(5, t**2)),
        (lambda: cr.Beta(2, 3), lambda t: cr.Binomial(5, logit=t)),
        (lambda: cr.Gamma(2, rate=3), lambda t: cr.Poisson(t + 1)),
        (lambda: cr.Gamma(2, rate=3), lambda t: cr.Poisson(t).truncated(lower=1)),
        (lambda: cr.Gamma(2, rate=3), lambda t: cr.Normal(0, sd=t)),
        (lambda: cr.Gamma(2, rate=3), lambda t: cr.Normal(0, var=t)),
        (lambda: cr.Gamma(2, rate=3), lambda t: cr.Normal(t, precision=t)),
        (lambda: cr.Gamma(2, rate=3), lambda t: cr.Gamma(t, rate=t)),
        (lambda: cr.Normal(0, sd=1), lambda t: cr.Normal(t * t * t, sd=1)),
        (lambda: cr.Normal(0, sd=1), lambda t: cr.Normal(t, sd=np.exp(t))),
        (lambda: cr.Normal(0, sd=1), lambda t: cr.Normal(t, sd=1).truncated(lower=0)),
    ],
)
def test_a_model_that_only_looks_conjugate_is_sampled(prior, likelihood):
    @cr.model
    def pair(m):
        m.t = prior()
        m.y = likelihood(m.t)

    assert "Sampled by NUTS: t" in pair().given(y=Y).explain()
    with pytest.raises(cr.FitError, match="no exact posterior for t"):
        pair().given(y=Y).fit("exact")


def test_dirichlet_rows_with_categorical_and_multinomial_data():
    @cr.model
    def shares(m, kind):
        m.p = cr.Dirichlet([1, 2, 3], over=kind)
        m.pick = cr.Categorical(m.p[kind])
        m.tally = cr.Multinomial(6, m.p["b"])

    post = (
        shares(kind=["a", "b", "a", "a", "b"]).given(pick=[0, 2, 0, np.nan, 1], tally=[1, 0, 5]).fit(seed=1)
    )
    alpha = np.array([[3, 2, 3], [2, 3, 9]])
    log_beta = special.gammaln(alpha).sum() - special.gammaln(alpha.sum(axis=1)).sum()
    assert post.mean("p") == close(alpha / alpha.sum(axis=1, keepdims=True))
    assert post.interval("p", 0.8)[0][1, 2] == close(stats.beta(9, 5).ppf(0.1))
    assert post.log_evidence().value == close(log_beta - 2 * np.log(2 / 120) + np.log(6))


@pytest.mark.parametrize("rows", [6, 90])
def test_a_jointly_gaussian_hierarchy(rows):
    rng = np.random.default_rng(2)
    x, g, y = rng.normal(size=rows), np.arange(rows) % 3, rng.normal(size=rows)
    cov = np.array([[1, 0.4], [0.4, 0.5]])

    @cr.model
    def hierarchy(m, x, g):
        m.mu = cr.Normal(1, sd=2)
        m.u = cr.MultivariateNormal([m.mu, 0], cov=cov, over=g)
        m.y = cr.Normal(m.u[g, 0] + m.u[g, 1] * x, sd=0.7)
        m.new = cr.Normal(2 * m.mu + 1, sd=1)

    post = hierarchy(x=x, g=g).given(y=y).fit(seed=1)
    joint = (
        4 + (g[:, None] == g) * (np.column_stack([x * 0 + 1, x]) @ cov @ [x * 0 + 1, x]) + 0.49 * np.eye(rows)
    )
    gain = np.linalg.solve(joint, np.full(rows, 4.0))
    mean, variance = 1 + gain @ (y - 1), 4 - 4 * gain.sum()
    assert post.log_evidence().value == close(stats.multivariate_normal(np.ones(rows), joint).logpdf(y))
    assert (post.mean("mu"), post.sd("mu") ** 2) == close((mean, variance))
    assert (post.mean("new"), post.sd("new") ** 2) == close((2 * mean + 1, 4 * variance + 1))
    assert_moments(post["mu"], mean, variance)


def test_normal_inverse_gamma_regression():
    X, y = np.random.default_rng(3).normal(size=(40, 3)), np.sin(np.arange(40))

    @cr.model
    def regression(m, X):
        m.v = cr.InverseGamma(3, scale=2)
        m.b = cr.Normal(0, var=4 * m.v, shape=3)
        m.y = cr.Normal(X @ m.b, sd=np.sqrt(m.v))

    post, precision = regression(X=X).given(y=y).fit(seed=1), X.T @ X + np.eye(3) / 4
    mean = np.linalg.solve(precision, X.T @ y)
    rate = 2 + (y @ y - mean @ precision @ mean) / 2
    variance = np.diag(np.linalg.inv(precision)) * rate / 22
    assert post.mean("v") == close(rate / 22)
    assert post.mean("b") == close(mean)
    assert post.sd("b") ** 2 == close(variance)
    assert post.log_evidence().value == close(
        stats.multivariate_t(shape=(np.eye(40) + 4 * X @ X.T) * 2 / 3, df=6).logpdf(y)
    )
    assert_moments(post["b"], mean, variance)


@pytest.mark.parametrize("rows", [8, 300])
def test_exact_regression_on_timestamps_loses_nothing(rows):
    x = np.arange(rows) / 8
    y = np.round(64 * (0.5 * x + np.sin(7 * x))) / 64

    @cr.model
    def line(m, x):
        m.a = cr.Flat()
        m.b = cr.Flat()
        m.y = cr.Normal(m.a + m.b * x, sd=1)

    post = line(x=x + 1e9).given(y=y + 1e9).fit(seed=1)
    assert (post.mean("b"), post.sd("b")) == close((np.polyfit(x, y, 1)[0], (rows * x.var()) ** -0.5))
    with pytest.raises(cr.ModelError, match="'a' .* is improper"):
        post.log_evidence()


def test_a_network_of_finite_variables_matches_brute_force():
    tables = np.random.default_rng(4).dirichlet(np.ones(3), size=(4, 3, 3))

    def network(m):
        m.a = cr.Categorical(tables[0, 0, 0])
        m.b = cr.Categorical(cr.constant(tables[1, 0])[m.a])
        m.c = cr.Categorical(cr.constant(tables[2])[m.a, m.b])
        m.d = cr.Categorical(cr.constant(tables[3])[m.b, m.c])

    post, joint = solve(network, d=2), np.zeros((3, 3, 3))
    for a, b, c in product(range(3), repeat=3):
        joint[a, b, c] = tables[0, 0, 0, a] * tables[1, 0, a, b] * tables[2, a, b, c] * tables[3, b, c, 2]
    assert post.log_evidence().value == close(np.log(joint.sum()))
    for name, others in zip("abc", [(1, 2), (0, 2), (0, 1)], strict=True):
        assert np.exp(post.marginal(name).logpdf(np.arange(3))) == close(joint.sum(axis=others) / joint.sum())
    counts = np.bincount((9 * post["a"] + 3 * post["b"] + post["c"]).ravel(), minlength=27)
    assert (
        np.abs(
            (counts - 4000 * joint.ravel() / joint.sum()) / np.sqrt(4000 * joint.ravel() / joint.sum() + 1)
        ).max()
        < 4.5
    )


def test_rates_on_both_sides_of_a_change_point():
    y = np.array([4, 5, 3, 6, 1, 0, 2, 1, 0, 1, 1, 0])

    def change(m):
        m.at = cr.DiscreteUniform(0, 12)
        m.early = cr.Exponential(rate=1)
        m.late = cr.Exponential(rate=1)
        m.y = cr.Poisson(np.where(np.arange(12) < m.at, m.early, m.late))

    post, at, early = solve(change, y=y), np.arange(13), np.append(0, np.cumsum(y))
    joint = sum(
        special.gammaln(1 + total) - (1 + total) * np.log(1 + n)
        for total, n in ((early, at), (y.sum() - early, 12 - at))
    )
    assert post.log_evidence().value == close(
        special.logsumexp(joint) - np.log(13) - special.gammaln(y + 1).sum()
    )
    assert post.mean("early") == close(special.softmax(joint) @ ((1 + early) / (1 + at)))


def test_impossible_observations_are_an_error():
    @cr.model
    def copy(m):
        m.a = cr.Bernoulli(0.5)
        m.b = cr.Bernoulli(m.a)
        m.c = cr.Bernoulli(m.a)

    with pytest.raises(cr.FitError, match="impossible.*'c'"):
        copy().given(b=0, c=1).fit()


def test_flat_priors_that_the_data_do_not_pin_down_are_not_solved():
    @cr.model
    def total(m):
        m.a = cr.Flat()
        m.b = cr.Flat()
        m.y = cr.Normal(m.a + m.b, sd=1)

    with pytest.raises(cr.FitError, match="no exact posterior"):
        total().given(y=np.sin(np.arange(50))).fit("exact")


D = np.array([0, 1, 1, 0])
COUNTS, TOSSES = np.array([2, 1, 4, 3]), np.array([1, 1, 0, 1])
CHOICES = {
    "dummies": lambda t: t[0] * (1 - D) + t[1] * D,
    "stacked": lambda t: np.stack([t[0], t[1]])[D],
    "one-hot": lambda t: np.eye(2)[D] @ t,
    "times ones": lambda t: t[D] * np.ones(4),
}


@pytest.mark.parametrize("name", CHOICES)
def test_choosing_a_rate_or_a_chance_by_arithmetic(name):
    def groups(m):
        m.rate = cr.Gamma(2, rate=1, shape=2)
        m.chance = cr.Beta(2, 1, shape=2)
        m.count = cr.Poisson(CHOICES[name](m.rate))
        m.toss = cr.Bernoulli(CHOICES[name](m.chance))

    post = solve(groups, count=COUNTS, toss=TOSSES)
    assert post.mean("rate") == close([7 / 3, 7 / 3])
    assert post.mean("chance") == close([4 / 5, 3 / 5])


@pytest.mark.parametrize("exposure", [np.ones(4), EXPOSURE])
def test_a_log_rate_that_is_indexed_before_its_offset(exposure):
    def groups(m):
        m.rate = cr.Gamma(2, rate=1, shape=2)
        m.count = cr.Poisson(log_rate=np.log(m.rate)[D] + np.log(exposure))

    assert solve(groups, count=COUNTS).mean("rate") == close(7 / (1 + np.bincount(D, exposure)))


@pytest.mark.parametrize(
    ("likelihood", "a", "b"),
    [
        (lambda p: cr.Bernoulli(np.where(D, p, 1 - p)), 3, 4),
        (lambda p: cr.Bernoulli(D * p + (1 - D) * (1 - p)), 3, 4),
        (lambda p: cr.Bernoulli(1 - np.where(D, p, 0.5)), 3, 2),
        (lambda p: cr.Categorical(np.stack([1 - p, p])), 5, 2),
    ],
)
def test_a_chance_and_its_complement_in_one_likelihood(likelihood, a, b):
    def coin(m):
        m.p = cr.Beta(2, 1)
        m.y = likelihood(m.p)

    post = solve(coin, y=TOSSES)
    assert repr(post.marginal("p")) == f"Beta(a={a}, b={b})"
    at_point = np.log(0.6) + likelihood(0.3).logpdf(TOSSES).sum()
    assert post.log_evidence().value == close(at_point - stats.beta.logpdf(0.3, a, b))


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, at, a, b: (t < at) * a + (t >= at) * b,
        lambda t, at, a, b: (1 - (t >= at)) * a + b * (t >= at).astype(float),
        lambda t, at, a, b: np.stack([a, b])[(t >= at).astype(int)],
    ],
)
def test_a_change_point_written_with_indicators(rate, tmp_path):
    def change(m):
        m.at = cr.DiscreteUniform(0, 4)
        m.early = cr.Exponential(rate=1)
        m.late = cr.Exponential(rate=1)
        m.y = cr.Poisson(rate(np.arange(4), m.at, m.early, m.late))

    post, at, early = solve(change, y=COUNTS), np.arange(5), np.append(0, np.cumsum(COUNTS))
    weights = special.softmax(
        sum(special.gammaln(1 + s) - (1 + s) * np.log(1 + n) for s, n in ((early, at), (10 - early, 4 - at)))
    )
    parts, ends = stats.gamma(1 + early, scale=1 / (1 + at)), post.interval("early", 0.9)
    assert post.mean("early") == close(weights @ parts.mean())
    assert post.sd("early") ** 2 == close(weights @ parts.moment(2) - (weights @ parts.mean()) ** 2)
    assert [weights @ parts.cdf(end) for end in ends] == close([0.05, 0.95])
    post.save(tmp_path / "change.nc")
    assert cr.load(tmp_path / "change.nc").interval("early", 0.9) == close(ends)


MATRIX = np.array([[1, 0.3], [0.3, 2]])


@pytest.mark.parametrize(
    ("prior", "spread"),
    [
        (lambda: cr.InverseGamma(3, scale=2), lambda t: {"cov": t * MATRIX}),
        (lambda: cr.InverseGamma(3, scale=2), lambda t: {"chol": np.sqrt(t) * np.linalg.cholesky(MATRIX)}),
        (lambda: cr.Gamma(3, rate=2), lambda t: {"precision": t * np.linalg.inv(MATRIX)}),
    ],
)
def test_the_scale_of_a_multivariate_normal(prior, spread):
    def scaled(m):
        m.t = prior()
        m.y = cr.MultivariateNormal([0, 0], **spread(m.t))

    exact = stats.multivariate_t(shape=np.kron(np.eye(2), MATRIX) * 2 / 3, df=6)
    assert solve(scaled, y=[Y[:2], [np.nan] * 2, Y[2:]]).log_evidence().value == close(exact.logpdf(Y))


def test_vectors_that_are_missing_in_part():
    def pairs(m):
        m.mu = cr.Normal(0, sd=1, shape=2)
        m.y = cr.MultivariateNormal(m.mu, cov=MATRIX)

    y, joint = np.array([0.3, 1, np.nan, 2]), np.kron(np.ones((2, 2)), np.eye(2)) + np.kron(np.eye(2), MATRIX)
    post, seen = solve(pairs, y=y.reshape(2, 2)), [0, 1, 3]
    within = joint[np.ix_(seen, seen)]
    gain = np.linalg.solve(within, joint[seen, 2])
    assert post.log_evidence().value == close(stats.multivariate_normal(cov=within).logpdf(y[seen]))
    assert_moments(post["y"][..., 1, 0], gain @ y[seen], joint[2, 2] - gain @ joint[seen, 2])
    assert (post["y"][..., 0, :] == y[:2]).all()


@pytest.mark.parametrize("groups", [5, 300, 2000])
def test_a_hierarchy_with_known_variances_is_exact_at_any_size(groups):
    def hierarchy(m):
        m.mu = cr.Normal(1, sd=2)
        m.a = cr.Normal(m.mu, sd=1, shape=groups)
        m.y = cr.Normal(m.a, sd=1)
        m.gap = m.a[0] - m.mu

    y = np.sin(np.arange(groups))
    post, variance = solve(hierarchy, y=y), 1 / (1 / 4 + groups / 2)
    mean = variance * (1 / 4 + y.sum() / 2)
    assert (post.mean("mu"), post.sd("mu") ** 2) == close((mean, variance))
    assert post.mean("a") == close((y + mean) / 2)
    assert post.sd("a") ** 2 == close(np.full(groups, 1 / 2 + variance / 4))
    assert (post.mean("gap"), post.sd("gap") ** 2) == close(((y[0] - mean) / 2, 1 / 2 + variance / 4))
    at_mean = stats.norm.logpdf(y, mean, 2**0.5).sum() + stats.norm.logpdf(mean, 1, 2)
    assert post.log_evidence().value == close(at_mean + np.log(2 * np.pi * variance) / 2)


def test_a_negative_number_whose_square_is_a_variance():
    def squared(m):
        m.s = cr.Finite({-2: 0.5, 1: 0.5})
        m.mu = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.mu, var=m.s**2)

    joint = [stats.multivariate_normal(cov=1 + s**2 * np.eye(4)).logpdf(Y) for s in (-2, 1)]
    assert solve(squared, y=Y).mean("s") == close(special.softmax(joint) @ [-2, 1])


def test_finite_variables_that_bound_each_other():
    def thinned(m):
        m.n = cr.DiscreteUniform(1, 6)
        m.k = cr.Binomial(m.n, 0.5)
        m.y = cr.Poisson(m.k + 0.1)

    post, n, k = solve(thinned, y=2), np.arange(1, 7), np.arange(7)
    joint = stats.binom.pmf(k, n[:, None], 0.5) * stats.poisson.pmf(2, k + 0.1) / 6
    assert post.log_evidence().value == close(np.log(joint.sum()))
    assert (post.mean("n"), post.mean("k")) == close(
        np.array([n @ joint.sum(1), k @ joint.sum(0)]) / joint.sum()
    )
    assert (post["k"] <= post["n"]).all()


def test_a_rate_that_occurs_in_both_terms_of_a_sum():
    def surcharge(m):
        m.rate = cr.Gamma(2, rate=1)
        m.y = cr.Poisson(m.rate + m.rate * EXPOSURE)

    assert repr(solve(surcharge, y=COUNTS).marginal("rate")) == "Gamma(k=12, rate=10)"


def test_a_gaussian_chain_whose_link_is_a_finite_choice():
    def chain(m):
        m.sign = cr.Finite({-1: 0.5, 1: 0.5})
        m.a = cr.Normal(1, sd=1)
        m.b = cr.Normal(m.sign * m.a, sd=1)
        m.y = cr.Normal(m.b, sd=1)

    post, joint = solve(chain, y=0.5), stats.norm.pdf(0.5, [-1, 1], 3**0.5) / 2
    assert post.log_evidence().value == close(np.log(joint.sum()))
    assert post.mean("a") == close(joint @ [0.5, 5 / 6] / joint.sum())
