"""One row for each distribution and each way to spell it. Every battery runs on all the rows.

`row.build(**row.parameters)` is the distribution. `row.symbolic()` gives it with a graph variable in
place of each parameter, and the values of those variables. `row.points` lie inside the support.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import integrate, special, stats

from credent import distributions as cr
from credent.graph import variable


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable[..., cr.Distribution]
    # Those that may be random, so all are floats. Whole-number parameters are fixed inside `build`.
    parameters: dict[str, Any]
    # A frozen scipy.stats distribution, or anything else with `logpdf` or `logpmf`.
    reference: Any
    points: list
    outside: list
    # Replacements for parameters, each of which must be refused.
    invalid: tuple[dict[str, Any], ...] = ()

    def distribution(self):
        return self.build(**self.parameters)

    def symbolic(self):
        variables = {name: variable(name, np.shape(value)) for name, value in self.parameters.items()}
        values = {variables[name]: np.asarray(value, float) for name, value in self.parameters.items()}
        return self.build(**variables), values

    def expected(self, x):
        """The reference's log density."""
        return (getattr(self.reference, "logpmf", None) or self.reference.logpdf)(np.asarray(x))


def density(logpdf):
    return SimpleNamespace(logpdf=logpdf)


def table(values, masses):
    return stats.rv_discrete(values=(values, np.divide(masses, np.sum(masses))))


def cut(reference, lower, upper):
    """A continuous reference, truncated."""
    mass = reference.cdf(upper) - reference.cdf(lower)
    return density(lambda x: reference.logpdf(x) - math.log(mass))


def cut_counts(reference, lower, upper):
    values = np.arange(lower, upper + 1)
    return table(values, reference.pmf(values))


def blend(weights, *references):
    def logpdf(x):
        terms = [(getattr(each, "logpmf", None) or each.logpdf)(x) for each in references]
        return special.logsumexp(np.stack(terms, axis=-1), axis=-1, b=weights)

    return density(logpdf)


def clipped(reference, lower, upper):
    def logpdf(x):
        inner = np.where(x == upper, reference.logsf(x), reference.logpdf(x))
        return np.where(x == lower, reference.logcdf(x), inner)

    return density(logpdf)


def with_zeros(p, positive):
    log_positive = getattr(positive, "logpmf", None) or positive.logpdf
    return density(lambda x: np.where(x == 0, math.log(p), math.log1p(-p) + log_positive(x)))


def lkj_of_three(eta):
    """The first two correlations, and the third given them, each integrate to a beta function."""
    volume = special.beta(0.5, eta + 0.5) ** 2 * special.beta(0.5, eta)
    return density(lambda x: (eta - 1) * np.linalg.slogdet(x)[1] - math.log(volume))


def over_matrices(reference):
    return density(lambda x: reference.logpdf(np.moveaxis(x, 0, -1)))


def in_order(references, probability):
    return density(
        lambda x: sum(each.logpdf(x[..., at]) for at, each in enumerate(references)) - math.log(probability)
    )


def three_in_order(first, second, third, lower):
    def integrand(x):
        return first.cdf(x) * second.pdf(x) * third.sf(x)

    return in_order([first, second, third], integrate.quad(integrand, lower, 30, epsabs=0, epsrel=1e-11)[0])


LINE = [-7.5, -0.4, 0.0, 0.7, 2.1, 11.0]
HALF_LINE = [0.02, 0.6, 1.9, 9.0]
COUNTS = [0, 1, 2, 5, 9]
INFINITIES = [-np.inf, np.inf]
NEGATIVE = [-0.1, np.inf]
NOT_COUNTS = [-1, np.inf]
SHARES = [0.2, 0.5, 0.3]
MEAN = [0.5, -1.0, 2.0]
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.5, 0.4], [-0.3, 0.4, 0.9]])
VECTORS = [[0.0, 0.0, 0.0], [1.3, -2.2, 2.5], [-3.0, 0.4, 1.0], [0.5, -1.0, 2.0]]
NOT_VECTORS = [[0.0, np.inf, 0.0]]
RISING = [[0.3, 0.9, 2.4], [1.0, 1.1, 3.5]]
NOT_RISING = [[0.9, 0.3, 2.4], [1.0, 1.0, 2.0]]
CORRELATION = [[1.0, 0.5, -0.2], [0.5, 1.0, 0.3], [-0.2, 0.3, 1.0]]
NOT_DEFINITE = [[1.0, 0.9, -0.9], [0.9, 1.0, 0.9], [-0.9, 0.9, 1.0]]
TEN_MEANS = np.linspace(-4.0, 5.0, 10)


def not_positive(*names):
    return tuple({name: value} for name in names for value in (0.0, -1.5, np.inf, np.nan))


def not_finite(*names):
    return tuple({name: value} for name in names for value in (np.inf, np.nan))


NOT_CHANCE = ({"p": -0.1}, {"p": 1.2}, {"p": np.nan})


def on_line(name, build, reference, invalid=(), **parameters):
    return Row(name, build, parameters, reference, LINE, INFINITIES, invalid)


def shifted(family, reference):
    invalid = not_finite("loc") + not_positive("scale")
    return on_line(family.__name__, family, reference(0.7, 1.8), invalid, loc=0.7, scale=1.8)


def positive(name, build, reference, **parameters):
    invalid = not_positive(*parameters.keys() - {"mu"})
    return Row(name, build, parameters, reference, HALF_LINE, NEGATIVE, tuple(sorted(invalid, key=str)))


def counts(name, build, reference, invalid, points=COUNTS, outside=NOT_COUNTS, **parameters):
    return Row(name, build, parameters, reference, points, outside, invalid)


def binary(name, build, chance, invalid=(), **parameters):
    return counts(name, build, stats.bernoulli(chance), invalid, [0, 1, 1], [-1, 2], **parameters)


def out_of_nine(name, build, reference, invalid=(), **parameters):
    return counts(name, build, reference, invalid, outside=[-1, 10], **parameters)


def categories(name, build, masses, invalid, **parameters):
    values = list(range(len(masses)))
    return counts(name, build, table(values, masses), invalid, values, [-1, len(masses)], **parameters)


def gaussian(spelling, matrix, invalid):
    reference = stats.multivariate_normal(MEAN, COV)
    parameters, wrong = {"mean": MEAN, spelling: matrix}, tuple({spelling: each} for each in invalid)
    return Row(
        f"MultivariateNormal {spelling}",
        cr.MultivariateNormal,
        parameters,
        reference,
        VECTORS,
        NOT_VECTORS,
        wrong,
    )


def covariances(family, reference):
    return Row(
        family.__name__,
        family,
        {"df": 14.5, "scale": COV},
        over_matrices(reference(14.5, COV)),
        [3 * COV, CORRELATION],
        [NOT_DEFINITE, np.triu(COV)],
        ({"df": 2.0}, {"df": np.nan}, {"scale": -COV}),
    )


CONTINUOUS = [
    on_line(
        "Normal sd",
        cr.Normal,
        stats.norm(0.7, 1.8),
        not_finite("mean") + not_positive("sd"),
        mean=0.7,
        sd=1.8,
    ),
    on_line("Normal var", cr.Normal, stats.norm(0.7, 1.5), not_positive("var"), mean=0.7, var=2.25),
    on_line(
        "Normal precision", cr.Normal, stats.norm(0.7, 2), not_positive("precision"), mean=0.7, precision=0.25
    ),
    on_line("StudentT", cr.StudentT, stats.t(9.5, 0.7, 1.8), not_positive("df"), df=9.5, loc=0.7, scale=1.8),
    shifted(cr.Cauchy, stats.cauchy),
    shifted(cr.Laplace, stats.laplace),
    shifted(cr.Logistic, stats.logistic),
    positive("HalfNormal", cr.HalfNormal, stats.halfnorm(0, 1.8), sd=1.8),
    positive("HalfCauchy", cr.HalfCauchy, stats.halfcauchy(0, 1.8), scale=1.8),
    positive("LogNormal", cr.LogNormal, stats.lognorm(0.6, 0, math.exp(0.4)), mu=0.4, sd=0.6),
    positive("Exponential rate", cr.Exponential, stats.expon(0, 2.5), rate=0.4),
    positive("Exponential scale", cr.Exponential, stats.expon(0, 1.8), scale=1.8),
    positive("Gamma rate", cr.Gamma, stats.gamma(2.6, 0, 2.5), k=2.6, rate=0.4),
    positive("Gamma scale", cr.Gamma, stats.gamma(0.7, 0, 1.8), k=0.7, scale=1.8),
    positive("InverseGamma", cr.InverseGamma, stats.invgamma(5.5, 0, 3.2), k=5.5, scale=3.2),
    positive("Weibull", cr.Weibull, stats.weibull_min(1.7, 0, 2.3), k=1.7, scale=2.3),
    Row(
        "Beta",
        cr.Beta,
        {"a": 2.4, "b": 1.3},
        stats.beta(2.4, 1.3),
        [0.01, 0.5, 0.93],
        [-0.1, 1.1],
        not_positive("a", "b"),
    ),
    Row(
        "Uniform",
        cr.Uniform,
        {"lower": -1.0, "upper": 2.5},
        stats.uniform(-1, 3.5),
        [-0.9, 0.75, 2.4],
        [-1.1, 2.6],
        ({"lower": 2.5}, {"lower": 3.0}, *not_finite("upper")),
    ),
    Row(
        "Normal between",
        lambda mean, sd, lower, upper: cr.Normal(mean, sd=sd).truncated(lower, upper),
        {"mean": 0.5, "sd": 2.0, "lower": -1.0, "upper": 4.0},
        stats.truncnorm(-0.75, 1.75, 0.5, 2),
        [-0.9, 0.5, 3.7],
        [-1.1, 4.1],
        ({"lower": 4.0}, {"upper": -2.0}, {"lower": np.nan}, {"sd": -1.0}),
    ),
    Row(
        "Normal far above",
        lambda mean, sd, lower: cr.Normal(mean, sd=sd).truncated(lower=lower),
        {"mean": -60.0, "sd": 1.5, "lower": 0.0},
        stats.truncnorm(40, np.inf, -60, 1.5),
        [0.003, 0.04, 0.3],
        NEGATIVE,
    ),
    Row(
        "StudentT from its centre",
        lambda df, loc, scale: cr.StudentT(df, loc, scale=scale).truncated(lower=0),
        {"df": 9.0, "loc": 0.0, "scale": 2.5},
        cut(stats.t(9, 0, 2.5), 0, np.inf),
        HALF_LINE,
        NEGATIVE,
    ),
    Row(
        "Cauchy below",
        lambda loc, scale, upper: cr.Cauchy(loc, scale=scale).truncated(upper=upper),
        {"loc": 0.7, "scale": 1.8, "upper": -0.5},
        cut(stats.cauchy(0.7, 1.8), -np.inf, -0.5),
        [-30.0, -2.0, -0.6],
        [-0.4],
    ),
    Row(
        "Gamma below",
        lambda k, rate, upper: cr.Gamma(k, rate=rate).truncated(upper=upper),
        {"k": 2.0, "rate": 0.05, "upper": 60.0},
        cut(stats.gamma(2, 0, 20), 0, 60),
        [0.4, 30.0, 59.0],
        [-1.0, 61.0],
        ({"upper": -1.0},),
    ),
    Row(
        "Flat between",
        lambda lower, upper: cr.Flat().truncated(lower, upper),
        {"lower": 1.0, "upper": 3.5},
        stats.uniform(1, 2.5),
        [1.1, 3.0],
        [0.9, 3.6],
    ),
    on_line(
        "Mixture of a list",
        lambda weights, mean, scale: cr.Mixture(
            weights, [cr.Normal(mean, sd=0.8), cr.Logistic(1.0, scale=scale), cr.Gamma(4.0, scale=scale)]
        ),
        blend(SHARES, stats.norm(-2, 0.8), stats.logistic(1, 1.4), stats.gamma(4, 0, 1.4)),
        ({"weights": [0.5, 0.5, 0.5]}, {"scale": -1.0}),
        weights=SHARES,
        mean=-2.0,
        scale=1.4,
    ),
    on_line(
        "Mixture along an axis",
        lambda weights, mean, sd: cr.Mixture(weights, cr.Normal(mean, sd=sd)),
        blend(SHARES, *(stats.norm(each, 1.4) for each in MEAN)),
        ({"mean": [0.0, np.nan, 1.0]},),
        weights=SHARES,
        mean=MEAN,
        sd=1.4,
    ),
    on_line(
        "Mixture of many",
        lambda mean, sd: cr.Mixture(np.full(10, 0.1), cr.Normal(mean, sd=sd)),
        blend(np.full(10, 0.1), *(stats.norm(each, 1.4) for each in TEN_MEANS)),
        mean=TEN_MEANS,
        sd=1.4,
    ),
]

DISCRETE = [
    binary("Bernoulli p", cr.Bernoulli, 0.3, NOT_CHANCE, p=0.3),
    binary("Bernoulli logit", cr.Bernoulli, special.expit(-0.8), not_finite("logit"), logit=-0.8),
    binary("Bernoulli logit 0", cr.Bernoulli, 0.5, logit=0.0),
    binary("Bernoulli expit", lambda x: cr.Bernoulli(special.expit(x)), special.expit(1.1), x=1.1),
    binary("Bernoulli probit", lambda x: cr.Bernoulli(special.ndtr(x)), special.ndtr(-0.6), x=-0.6),
    out_of_nine("Binomial p", lambda p: cr.Binomial(9, p), stats.binom(9, 0.35), NOT_CHANCE, p=0.35),
    out_of_nine("Binomial logit", lambda logit: cr.Binomial(9, logit=logit), stats.binom(9, 0.5), logit=0.0),
    out_of_nine(
        "Binomial probit", lambda x: cr.Binomial(9, special.ndtr(x)), stats.binom(9, special.ndtr(0.4)), x=0.4
    ),
    out_of_nine(
        "BetaBinomial",
        lambda a, b: cr.BetaBinomial(9, a, b),
        stats.betabinom(9, 1.7, 2.9),
        not_positive("a", "b"),
        a=1.7,
        b=2.9,
    ),
    counts("Poisson rate", cr.Poisson, stats.poisson(3.4), ({"rate": -1.0}, *not_finite("rate")), rate=3.4),
    counts(
        "Poisson log_rate", cr.Poisson, stats.poisson(math.exp(0.9)), not_finite("log_rate"), log_rate=0.9
    ),
    counts(
        "Poisson exposure",
        lambda x: cr.Poisson(2.5 * np.exp(x)),
        stats.poisson(2.5 * math.exp(0.3)),
        (),
        x=0.3,
    ),
    counts(
        "NegativeBinomial",
        cr.NegativeBinomial,
        stats.nbinom(2.5, 2.5 / 6.5),
        ({"mean": -1.0}, *not_positive("dispersion")),
        mean=4.0,
        dispersion=2.5,
    ),
    counts("Geometric", cr.Geometric, stats.geom(0.3), ({"p": 0.0}, *NOT_CHANCE), [1, 2, 9], [0], p=0.3),
    counts(
        "DiscreteUniform", lambda: cr.DiscreteUniform(-2, 5), stats.randint(-2, 6), (), [-2, 0, 5], [-3, 6]
    ),
    categories(
        "Categorical p", cr.Categorical, SHARES, ({"p": [0.5, 0.6, 0.1]}, {"p": [1.2, -0.1, -0.1]}), p=SHARES
    ),
    categories(
        "Categorical logit", cr.Categorical, np.exp(MEAN), ({"logit": [0.0, np.inf, 1.0]},), logit=MEAN
    ),
    categories(
        "OrderedLogistic",
        cr.OrderedLogistic,
        np.diff([0, *special.expit(np.array([-1.0, 0.4, 1.5]) - 0.4), 1]),
        ({"cutpoints": [0.0, -1.0, 2.0]}, *not_finite("eta")),
        eta=0.4,
        cutpoints=[-1.0, 0.4, 1.5],
    ),
    counts(
        "Finite",
        lambda p: cr.Finite({2.5: p, -1: 0.25, 7: 0.75 - p}),
        table([-1, 2.5, 7], [0.25, 0.4, 0.35]),
        ({"p": 0.9},),
        [-1, 2.5, 7],
        [0, 2.6, 8],
        p=0.4,
    ),
    counts(
        "Poisson between",
        lambda rate: cr.Poisson(rate).truncated(1, 4),
        cut_counts(stats.poisson(2), 1, 4),
        (),
        [1, 2, 4],
        [0, 5],
        rate=2.0,
    ),
    counts(
        "NegativeBinomial above",
        lambda mean, dispersion: cr.NegativeBinomial(mean, dispersion=dispersion).truncated(lower=14.5),
        cut_counts(stats.nbinom(2.5, 2.5 / 6.5), 15, 300),
        (),
        [15, 16, 30],
        [14],
        mean=4.0,
        dispersion=2.5,
    ),
    counts(
        "Mixture with extra zeros",
        lambda share, rate: cr.Mixture([share, 1 - share], [cr.Finite({0: 1}), cr.Poisson(rate)]),
        blend([0.3, 0.7], stats.randint(0, 1), stats.poisson(3.4)),
        ({"share": 1.2},),
        share=0.3,
        rate=3.4,
    ),
    counts(
        "ZeroInflated",
        lambda p, rate: cr.ZeroInflated(p, cr.Poisson(rate)),
        blend([0.3, 0.7], stats.randint(0, 1), stats.poisson(3.4)),
        (*NOT_CHANCE, {"rate": -1.0}),
        p=0.3,
        rate=3.4,
    ),
    counts(
        "Hurdle counts",
        lambda p, mean, dispersion: cr.Hurdle(p, cr.NegativeBinomial(mean, dispersion=dispersion)),
        with_zeros(0.35, cut_counts(stats.nbinom(2.5, 2.5 / 6.5), 1, 300)),
        NOT_CHANCE,
        p=0.35,
        mean=4.0,
        dispersion=2.5,
    ),
    counts(
        "Poisson censored",
        lambda rate: cr.Poisson(rate).censored(1, 4),
        table([1, 2, 3, 4], np.diff([0, *stats.poisson(2.4).cdf([1, 2, 3]), 1])),
        ({"rate": -1.0},),
        [1, 2, 4],
        [0, 5],
        rate=2.4,
    ),
]

WITH_POINT_MASSES = [
    Row(
        "Normal censored",
        lambda mean, sd: cr.Normal(mean, sd=sd).censored(-1.0, 2.0),
        {"mean": 0.7, "sd": 1.8},
        clipped(stats.norm(0.7, 1.8), -1, 2),
        [-1.0, 2.0, 0.3, 1.9],
        [-1.1, 2.1],
        not_positive("sd"),
    ),
    Row(
        "Weibull censored",
        lambda k, scale: cr.Weibull(k, scale=scale).censored(upper=3.0),
        {"k": 1.7, "scale": 2.3},
        clipped(stats.weibull_min(1.7, 0, 2.3), -np.inf, 3),
        [0.2, 3.0, 1.9],
        [-0.1, 3.1],
    ),
    Row(
        "Hurdle Gamma",
        lambda p, k, rate: cr.Hurdle(p, cr.Gamma(k, rate=rate)),
        {"p": 0.35, "k": 2.6, "rate": 0.4},
        with_zeros(0.35, stats.gamma(2.6, 0, 2.5)),
        [0.6, 0.0, 9.0],
        NEGATIVE,
        NOT_CHANCE,
    ),
]

MULTIVARIATE = [
    Row(
        "LKJ",
        lambda eta: cr.LKJ(3, eta),
        {"eta": 2.5},
        lkj_of_three(2.5),
        [np.eye(3), CORRELATION],
        [NOT_DEFINITE, COV, np.triu(CORRELATION)],
        not_positive("eta"),
    ),
    covariances(cr.Wishart, stats.wishart),
    covariances(cr.InverseWishart, stats.invwishart),
    Row(
        "ZeroSumNormal",
        lambda sd: cr.ZeroSumNormal(sd=sd, shape=3),
        {"sd": 1.8},
        density(lambda x: stats.multivariate_normal([0, 0], 1.8**2 * (np.eye(2) - 1 / 3)).logpdf(x[:, :2])),
        [[0.5, -2.0, 1.5], [-0.3, 0.1, 0.2]],
        [*NOT_VECTORS, [0.5, -2.0, 1.6]],
        not_positive("sd"),
    ),
    Row(
        "Dirichlet",
        cr.Dirichlet,
        {"alpha": [0.6, 2.5, 1.0]},
        density(lambda x: stats.dirichlet([0.6, 2.5, 1.0]).logpdf(x.T)),
        [SHARES, [0.01, 0.9, 0.09]],
        [[0.5, 0.6, 0.1], [-0.1, 0.6, 0.5]],
        ({"alpha": [1.0, 0.0, 2.0]},),
    ),
    Row(
        "Multinomial",
        lambda p: cr.Multinomial(6, p),
        {"p": SHARES},
        stats.multinomial(6, SHARES),
        [[1, 3, 2], [0, 0, 6]],
        [[1, 3, 3], [-1, 5, 2]],
        ({"p": [0.5, 0.6, 0.1]},),
    ),
    gaussian("cov", COV, [-COV, np.triu(COV), np.ones((3, 3))]),
    gaussian("chol", np.linalg.cholesky(COV), [COV, -np.eye(3)]),
    gaussian("precision", np.linalg.inv(COV), [-COV]),
    Row(
        "Mixture of vectors",
        lambda mean, cov: cr.Mixture([0.4, 0.6], cr.MultivariateNormal(mean, cov=cov)),
        {"mean": [MEAN, SHARES], "cov": COV},
        blend([0.4, 0.6], stats.multivariate_normal(MEAN, COV), stats.multivariate_normal(SHARES, COV)),
        VECTORS,
        NOT_VECTORS,
    ),
    Row(
        "Ordered identical",
        lambda mean, sd: cr.Normal(mean, sd=sd, shape=3).ordered(),
        {"mean": 0.7, "sd": 1.8},
        in_order([stats.norm(0.7, 1.8)] * 3, 1 / 6),
        RISING,
        NOT_RISING,
        ({"sd": -1.0},),
    ),
    Row(
        "Ordered positive",
        lambda k: cr.Gamma(k, rate=2.0, shape=3).ordered(),
        {"k": 2.5},
        in_order([stats.gamma(2.5, 0, 0.5)] * 3, 1 / 6),
        RISING,
        [*NOT_RISING, [-1.0, 1.0, 2.0]],
    ),
    Row(
        "Ordered bounded",
        lambda upper: cr.Uniform(0.0, upper, shape=3).ordered(),
        {"upper": 4.0},
        in_order([stats.uniform(0, 4)] * 3, 1 / 6),
        RISING,
        [*NOT_RISING, [1.0, 2.0, 4.5]],
    ),
    Row(
        "Ordered unlike",
        lambda: cr.Normal([3.0, 1.0, 2.0], sd=[1.0, 0.5, 2.0]).truncated(lower=0).ordered(),
        {},
        three_in_order(
            *(stats.truncnorm(-mean / sd, np.inf, mean, sd) for mean, sd in [(3, 1), (1, 0.5), (2, 2)]), 0
        ),
        RISING,
        [*NOT_RISING, [-1.0, 1.0, 2.0]],
    ),
]

IMPROPER = [
    Row("Flat", cr.Flat, {}, density(np.zeros_like), LINE, INFINITIES),
    Row("HalfFlat", cr.HalfFlat, {}, density(np.zeros_like), HALF_LINE, NEGATIVE),
    Row(
        "Flat below",
        lambda upper: cr.Flat().truncated(upper=upper),
        {"upper": 12.0},
        density(np.zeros_like),
        LINE,
        [12.5],
    ),
    Row(
        "Flat ordered",
        lambda: cr.Flat(shape=3).ordered(),
        {},
        density(lambda x: np.zeros(len(x))),
        RISING,
        NOT_RISING,
    ),
]

UNIVARIATE = CONTINUOUS + DISCRETE
PROPER = UNIVARIATE + WITH_POINT_MASSES + MULTIVARIATE
ROWS = PROPER + IMPROPER
