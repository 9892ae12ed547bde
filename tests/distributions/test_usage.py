"""What a wrong call says, how a distribution prints, and what its graph costs."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from credent import distributions as cr
from credent.errors import CredentError
from credent.graph import data, variable
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate_once
from credent.graph.node import ancestors

STANDARD = cr.Normal(0, sd=1)
RANDOM = variable("x")

MISTAKES = [
    (lambda: cr.Normal(0, 1), "Normal takes only mean by position, because tools disagree"),
    (lambda: cr.Normal(0), "Normal needs sd= or var= or precision=. Write Normal(mean, sd=...)"),
    (lambda: cr.Normal(0, sigma=1), "Normal has no keyword sigma= (here it is sd=)"),
    (lambda: cr.Normal(0, sd=1, var=1), "got sd= and var=, but takes only one"),
    (lambda: cr.Normal(0, mean=0, sd=1), "got mean twice"),
    (lambda: cr.Normal(0, sd=1, observed=[1]), "problem.given("),
    (lambda: cr.Normal(0, var=[1, -2]), "Normal's var must be positive, but it is -2 at position 1."),
    (lambda: cr.Normal(np.nan, sd=1), "Normal's mean must be finite, but it is nan."),
    (lambda: cr.Normal("a", sd=1), "Normal's mean must be numbers"),
    (lambda: cr.Normal(STANDARD, sd=1), "Assign the distribution to the model first"),
    (lambda: cr.Normal([0, 1], sd=[1, 2, 3]), "Shapes (2,) and (3,) do not broadcast"),
    (lambda: cr.HalfNormal(1), "HalfNormal takes nothing by position"),
    (lambda: cr.Cauchy(0), "Cauchy needs scale=. Write Cauchy(loc, scale=...)."),
    (lambda: cr.Gamma(2, 3), "Write Gamma(k, rate=...) or Gamma(k, scale=...)"),
    (lambda: cr.Gamma(shape=2, rate=3), "Gamma needs k."),
    (lambda: cr.Exponential(rate=1, scale=1), "got rate= and scale="),
    (lambda: cr.Bernoulli(0.5, logit=0), "got p= and logit="),
    (lambda: cr.Binomial(2.5, 0.5), "Binomial's n must be a whole number at least 0, but it is 2.5."),
    (lambda: cr.Uniform(3, 1), "lower bound must be below its upper bound (1), but it is 3."),
    (lambda: cr.Categorical(0.5), "Categorical's p must be a vector"),
    (lambda: cr.Categorical([[0.5, 0.5], [0.5, 0.7]]), "sum to 1, but it is [0.5 0.7] at position 1."),
    (lambda: cr.Finite({"heads": 1.0}), "'heads' needs a numeric code"),
    (lambda: cr.Finite([0.5, 0.5]), "Write Finite({value: probability, ...})"),
    (lambda: cr.Dirichlet([1, 1, 1]).logpdf([0.5, 0.5]), "vectors of length 3, but x has shape (2,)"),
    (lambda: cr.Dirichlet([1, 1]).truncated(lower=0.1), "a distribution over vectors"),
    (
        lambda: cr.MultivariateNormal([0, 0], cov=np.eye(3)),
        "mean has shape (2,) and its cov has shape (3, 3)",
    ),
    (lambda: STANDARD.quantile(95), "probabilities from 0 to 1, not 95"),
    (lambda: STANDARD.sample(2.5), "must be a whole number"),
    (lambda: cr.Normal(RANDOM, sd=1).sample(3), "call simulate()"),
    (lambda: cr.Poisson(RANDOM).quantile(0.5), "cannot depend on a random variable"),
    (lambda: cr.Poisson(1e30).sample(1), "too large to draw"),
    (lambda: STANDARD.truncated(), "needs a bound"),
    (lambda: STANDARD.truncated(2, 1), "Truncated Normal's lower bound must be below its upper bound"),
    (lambda: STANDARD.truncated(lower=2).truncated(upper=1), "must be below its upper bound"),
    (lambda: cr.Poisson(2).truncated(1.2, 1.8), "must be at most its upper bound"),
    (lambda: cr.Finite({0: 0.5, 5: 0.5}).truncated(1, 4), "no probability between its bounds"),
    (lambda: STANDARD.ordered(), "Give it shape="),
    (lambda: cr.Poisson([1, 2]).ordered(), "takes a continuous distribution"),
    (lambda: cr.Normal([0, 1], sd=RANDOM).ordered(), "unlike components with random parameters"),
    (lambda: cr.Uniform([2, 0], [3, 1]).ordered(), "can never be in increasing order"),
    (lambda: cr.Mixture([0.5, 0.5], [STANDARD]), "2 weights for 1 components"),
    (lambda: cr.Mixture([0.5, 0.5], cr.Normal([0, 1, 2], sd=1)), "2 weights for 3 components"),
    (lambda: cr.Mixture([0.5, 0.5], [STANDARD, RANDOM]), "takes distributions as components"),
    (lambda: cr.Mixture([0.5, 0.5], [STANDARD, cr.Poisson(1)]), "all continuous, all counts"),
    (lambda: cr.Mixture([0.5, 0.5], [STANDARD, cr.Flat()]), "Flat() is not normalised"),
    (lambda: cr.Mixture([1.0], [cr.Normal(0, sd=1, shape=4)]), "Give shape= or over= to the Mixture"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_explained(call, message):
    with pytest.raises(CredentError, match=re.escape(message)):
        call()


@pytest.mark.parametrize(
    "text",
    [
        "Normal(mean=0, sd=2.5, shape=3)",
        "Gamma(k=2, rate=[0.5, 1]).truncated(upper=60)",
        "Normal(mean=[3, 10], sd=[1]).ordered()",
        "Finite({-1: 0.25, 2.5: 0.75})",
        "Mixture([0.5, 0.5], [Poisson(rate=1), Bernoulli(logit=0.3)])",
    ],
)
def test_repr_reads_as_the_call(text):
    assert repr(eval(text, vars(cr))) == text


def test_a_declared_shape_is_sampled():
    assert cr.Normal(0, sd=1, shape=3).truncated(lower=0).sample(5).shape == (5, 3)
    assert cr.Dirichlet([1, 1], shape=3).sample(5).shape == (5, 3, 2)
    assert cr.Dirichlet([1, 1], shape=2).sample(5).shape == (5, 2, 2)
    assert cr.Normal(0, sd=1, shape=(4, 2)).ordered().sample(5).shape == (5, 4, 2)


def test_the_common_priors_import_neither_scipy_nor_pandas():
    program = """
import sys
from credent.distributions import *
from credent.graph import variable
x = variable("x", (3,))
for each in (
    Normal(0, sd=2), Normal(0, sd=2).truncated(lower=0), HalfNormal(sd=1), Cauchy(1, scale=2).truncated(0, 5),
    HalfCauchy(scale=1).truncated(upper=9), Flat().truncated(lower=0), Bernoulli(logit=x), Bernoulli(0.3),
):
    each.log_density(x), each.typical()
assert not {"scipy", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def work_per_row(node):
    return Counter(each.op for each in ancestors([node]) if each.size >= 400 and not each.is_data)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda eta: cr.Bernoulli(logit=eta), {"softplus": 1}),
        (lambda eta: cr.Bernoulli(special.expit(eta)), {"softplus": 1}),
        (lambda eta: cr.Bernoulli(special.ndtr(eta)), {"log_ndtr": 1}),
        (lambda eta: cr.Bernoulli(eta), {"log": 1}),
        (lambda eta: cr.Binomial(5, special.expit(eta)), {"softplus": 1}),
        (lambda eta: cr.Poisson(np.exp(eta)), {"exp": 1}),
        (lambda eta: cr.Poisson(np.full(400, 2.0) * np.exp(eta)), {"exp": 1}),
        (lambda eta: cr.NegativeBinomial(np.exp(eta), dispersion=RANDOM), {"exp": 1, "log1p": 1}),
        (lambda eta: cr.StudentT(RANDOM, eta, scale=RANDOM), {"log1p": 1}),
    ],
)
def test_a_regression_needs_few_functions_a_row_and_no_branch(build, expected):
    work = work_per_row(build(variable("eta", (400,))).log_kernel(data(np.arange(400) % 2)))
    arithmetic = {"variable", "add", "subtract", "multiply", "divide", "negative", "take", "expand"}
    assert {op: count for op, count in work.items() if op not in arithmetic} == expected


def test_repeated_counts_are_looked_up_correctly():
    counts, dispersion = np.arange(400) % 7, variable("dispersion")
    density = cr.NegativeBinomial(3.0, dispersion=dispersion).logpdf(counts)
    assert_allclose(evaluate_once(density, {dispersion: 2.0}), stats.nbinom(2, 0.4).logpmf(counts))


def test_logaddexp_has_the_right_gradient_at_a_tie():
    a, b = variable("a"), variable("b")
    slopes = gradient(np.logaddexp(a, b), [a, b])
    assert_array_equal([evaluate_once(slope, {a: 1.0, b: 1.0}) for slope in slopes], 0.5)


def test_the_examples_in_the_docs_run():
    page = (Path(__file__).parents[2] / "docs" / "distributions.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
