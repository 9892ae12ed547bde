"""What a formula means: its columns, its likelihood and its priors, checked without sampling."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import credent as cr
from credent.formula import Formula

_rng = np.random.default_rng(1)
ROWS = 60
TABLE = pd.DataFrame(
    {
        "x": _rng.normal(size=ROWS),
        "z": _rng.uniform(1, 3, ROWS),
        "a": np.resize(["p", "q", "r"], ROWS),
        "b": np.resize(["u", "v"], ROWS),
        "g": np.repeat(np.arange(12), 5),
        "y": _rng.normal(size=ROWS),
        "share": _rng.uniform(0.1, 0.9, ROWS),
        "s": _rng.integers(0, 4, ROWS),
        "n": _rng.integers(4, 9, ROWS),
    }
).assign(f=lambda t: t.n - t.s, hit=lambda t: np.where(t.s > 1, "yes", "no"))
T = {name: column.to_numpy() for name, column in TABLE.items()}


def design(text, table=TABLE):
    """The fixed columns before centring, with the intercept's."""
    formula = Formula.of(text, table)
    recipe = formula.recipe
    columns = recipe.inputs(formula.columns, len(formula.observed)).get("fixed_columns", np.zeros((ROWS, 0)))
    return np.hstack([np.ones((len(columns), int(() in recipe.syntax.terms))), columns + recipe.centres])


def assert_same_space(ours, theirs):
    assert ours.shape == theirs.shape
    rank = np.linalg.matrix_rank
    assert rank(ours) == rank(np.hstack([ours, theirs])) == ours.shape[1]


@pytest.mark.parametrize(
    "right",
    [
        "x * a",
        "0 + a + b",
        "a:b",
        "x:a",
        "a / b",
        "(x + a + b)**2 - x:b",
        "a * b * x",
        "0 + x:a + b",
        "C(s) - 1",
    ]
    + ["poly(x, 3):b + b", "bs(x, df=5)", "cr(x, df=3, constraints='center')", "scale(x) + center(z)"],
)
def test_columns_span_what_formulaics_own_matrix_does(right):
    assert_same_space(
        design(f"y ~ {right}"), formulaic.model_matrix(right, TABLE, context={}).to_numpy(float)
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(st.sets(st.sampled_from("xzab"), min_size=1, max_size=3), min_size=1, max_size=3), st.booleans()
)
def test_any_sum_of_products_has_full_rank(products, has_intercept):
    right = " + ".join([str(int(has_intercept)), *("*".join(sorted(factors)) for factors in products)])
    assert_same_space(
        design(f"y ~ {right}"), formulaic.model_matrix(right, TABLE, context={}).to_numpy(float)
    )


def test_awkward_names_and_functions():
    table = {"y": T["y"], "body mass": T["z"], "yield": T["share"], "Sepal.Length": T["x"], "µg": T["n"]}
    found = design("y ~ 0 + log(`body mass`) + np.sqrt(yield) + I(Sepal.Length^2 + 1) + I(1 / µg)", table)
    expected = [np.log(T["z"]), np.sqrt(T["share"]), T["x"] ** 2 + 1, 1 / T["n"]]
    np.testing.assert_allclose(found, np.column_stack(expected))


def test_a_dot_stands_for_the_other_columns():
    formula = Formula.of("y ~ . - z + (1 | g)", TABLE[["y", "x", "z", "a", "g"]])
    assert (formula.predictors, formula.groups) == (["x", "a"], ["g"])


def test_the_reference_level_can_be_chosen():
    ordered = TABLE.assign(a=pd.Categorical(TABLE.a, ["r", "unused", "p", "q"]))
    for text, table in [
        ("y ~ C(a, Treatment('r'))", TABLE),
        ("y ~ relevel(a, ref='r')", TABLE),
        ("y ~ a", ordered),
    ]:
        np.testing.assert_allclose(design(text, table)[:, 1:], T["a"][:, None] == ["p", "q"], atol=1e-15)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda t: t.to_dict("list")])
def test_every_kind_of_table_gives_the_same_columns(convert):
    np.testing.assert_array_equal(design("y ~ x * a + C(s)", convert(TABLE)), design("y ~ x * a + C(s)"))


ETA = 0.4 + 0.1 * T["x"]
P, MEAN = special.expit(ETA), np.exp(ETA)
BELOW = special.expit(np.array([-np.inf, -1, 0, 2, np.inf]) - 0.1 * T["x"][:, None])
LIKELIHOODS = [
    ("y", "gaussian", None, {"sigma": 2}, stats.norm.logpdf(T["y"], ETA, 2)),
    ("y", "gaussian", "log", {"sigma": 2}, stats.norm.logpdf(T["y"], MEAN, 2)),
    ("y", "t", None, {"sigma": 2, "nu": 3}, stats.t.logpdf(T["y"], 3, ETA, 2)),
    ("z", "lognormal", None, {"sigma": 2}, stats.lognorm.logpdf(T["z"], 2, scale=MEAN)),
    ("hit", "bernoulli", None, {}, stats.bernoulli.logpmf(T["s"] > 1, P)),
    ("hit == 'no'", "binomial", "probit", {}, stats.bernoulli.logpmf(T["s"] <= 1, special.ndtr(ETA))),
    ("cbind(s, f)", None, None, {}, stats.binom.logpmf(T["s"], T["n"], P)),
    ("cbind(s, n - s)", "binomial", None, {}, stats.binom.logpmf(T["s"], T["n"], P)),
    ("s | trials(n)", "binomial", "cloglog", {}, stats.binom.logpmf(T["s"], T["n"], -np.expm1(-MEAN))),
    ("p(s, 9)", "binomial", None, {}, stats.binom.logpmf(T["s"], 9, P)),
    ("s", "poisson", None, {}, stats.poisson.logpmf(T["s"], MEAN)),
    ("s", "poisson", "sqrt", {}, stats.poisson.logpmf(T["s"], ETA**2)),
    ("s", "negativebinomial", None, {"dispersion": 3}, stats.nbinom.logpmf(T["s"], 3, 3 / (3 + MEAN))),
    ("z", "Gamma", None, {"shape": 3}, stats.gamma.logpdf(T["z"], 3, scale=MEAN / 3)),
    ("z", "gamma", "inverse", {"shape": 3}, stats.gamma.logpdf(T["z"], 3, scale=1 / ETA / 3)),
    ("share", "beta", None, {"precision": 5}, stats.beta.logpdf(T["share"], 5 * P, 5 - 5 * P)),
    ("a", "categorical", None, {}, np.where(T["a"] == "p", 0, ETA) - np.log(1 + 2 * MEAN)),
]


@pytest.mark.parametrize(("left", "family", "link", "own", "truth"), LIKELIHOODS)
def test_each_family_has_scipys_likelihood(left, family, link, own, truth):
    formula = Formula.of(f"{left} ~ x", TABLE, family, link=link, priors={"Intercept": 0.4, "x": 0.1} | own)
    assert formula.problem.log_density() == pytest.approx(truth.sum())


def test_the_ordinal_likelihood():
    formula = Formula.of("s ~ x", TABLE, "ordinal", priors={"x": 0.1, "cutpoints": cr.Normal(0, sd=1)})
    likelihood = np.log(np.diff(BELOW)[np.arange(ROWS), T["s"]]).sum()
    prior = stats.norm.logpdf([-1, 0, 2]).sum() + np.log(6)
    assert formula.problem.log_density(cutpoints=[-1, 0, 2]) == pytest.approx(likelihood + prior)


def test_an_offset_gets_no_coefficient():
    formula = Formula.of(
        "y ~ offset(log(t))", {"y": [3], "t": [10]}, "poisson", priors={"Intercept": np.log(0.5)}
    )
    assert formula.problem.log_density() == pytest.approx(-1.96344573192575, rel=1e-13)
    assert list(formula.priors) == ["Intercept"]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(*[st.floats(-8, 8)] * 2, *[st.floats(-100, 100)] * 2)
def test_the_default_model_is_the_same_in_any_units(x_power, y_power, x_shift, y_shift):
    a, b = 10**x_power, 10**y_power
    table = TABLE.assign(x=a * (TABLE.x + x_shift), y=b * (TABLE.y + y_shift))
    old, new = (Formula.of("y ~ x + z + (x | g)", t).problem.simulate(5, seed=1) for t in (TABLE, table))
    np.testing.assert_allclose(new["y"] / b - y_shift, old["y"], atol=1e-7)


def test_scales_and_correlations_describe_the_group_effects_at_zero():
    table = {"y": _rng.normal(size=8000), "x": _rng.normal(3, 1, 8000), "g": np.arange(8000) // 2}
    draws = Formula.of("y ~ x + (x | g)", table).problem.simulate(8, seed=1)
    scores = [draws[f"{effect}|g"] / draws[f"sd({effect}|g)"][:, None] for effect in "1x"]
    # Each product of standard scores has a variance of at most 2.
    error = 4.5 * np.sqrt(2 / 4000)
    np.testing.assert_allclose(np.mean(np.square(scores), axis=2), 1, atol=error)
    np.testing.assert_allclose(np.mean(scores[0] * scores[1], axis=1), draws["cor(1,x|g)"], atol=error)


def test_nesting_joins_labels_and_keeps_lookalikes_apart():
    table = {"y": [1, 2, 4, 3], "u": ["a:b", "a", "a", "a"], "v": ["c", "b:c", "c", "c"]}
    draws = Formula.of("y ~ (1 | u / v)", table).problem.simulate(1)
    assert draws.labels("1|u") == ["a", "a:b"]
    assert draws.labels("1|u:v") == ["a:'b:c'", "a:c", "'a:b':c"]


def test_priors_are_overridden_by_term():
    own = {"a": cr.Normal([0, 1], sd=2), "coefficients": "Laplace(0, scale=3)", "1|g": cr.Exponential(rate=2)}
    priors = Formula.of("y ~ x + a + (1 | g)", TABLE, priors=own).priors
    assert priors["a"] == "Normal(mean=[0, 1], sd=2)"
    assert (priors["x"], priors["sd(1|g)"]) == ("Laplace(loc=0, scale=3)", "Exponential(rate=2)")


def test_rows_are_dropped_only_on_request():
    table = TABLE.assign(x=TABLE.x.mask(TABLE.index == 7), y=TABLE.y.mask(TABLE.index == 9))
    with pytest.raises(cr.DataError, match="'x' has no value in row 7"):
        Formula.of("y ~ x", table)
    assert np.isnan(Formula.of("y ~ z", table).observed).nonzero()[0].tolist() == [9]
    dropped = Formula.of("y ~ x", table, missing="drop")
    assert (len(dropped.observed), dropped.notes) == (
        58,
        ["2 of 60 rows had missing cells, and were dropped."],
    )


def test_collinear_columns_are_named():
    assert "x and w." in Formula.of("y ~ x + z + w", TABLE.assign(w=3 * TABLE.x + 1)).notes[0]


def test_whole_numbers_as_text_are_labels():
    assert Formula.of("y ~ s", TABLE.assign(s=TABLE.s.astype(str))).factors == {"s": list("0123")}


MISTAKES = [
    ("y x", {}, "needs a response, one ~"),
    ("y ~ x +", {}, "out of place"),
    ("y ~ x | g", {}, "needs brackets"),
    ("y ~ x^2", {}, r"I\(x\^2\)"),
    ("y ~ X", {}, "Did you mean 'x'"),
    ("y ~ open('file')", {}, "no formula function named 'open'"),
    ("y ~ I(x[0])", {}, "is not arithmetic"),
    ("y ~ log(s)", {}, r"log\(s\) is not a finite number in row \d+ .*s is 0"),
    ("y ~ stray", {}, "'stray' holds numbers, but row 4 .* has 'n/a'"),
    ("y ~ commas", {}, "numbers as text"),
    ("y ~ same", {}, "'same' is the same in every row"),
    ("y ~ (1 | same)", {}, "only one group"),
    ("y ~ (1 | g) + (x | g)", {}, r"'sd\(1\|g\)' twice"),
    ("y ~ C(a, ref='w')", {}, "not among the levels"),
    ("a ~ x", {}, "holds labels"),
    ("a ~ x", {"family": "ordinal"}, "order of the labels"),
    ("a ~ x", {"family": "bernoulli"}, "has two values"),
    ("z ~ x", {"family": "poisson"}, "whole numbers from 0 up, but it is .* in row 0"),
    ("n | trials(s) ~ x", {}, "in row 0 .* has only"),
    ("y ~ x", {"link": "logit"}, "no link 'logit'"),
    ("y ~ x", {"priors": {"xx": 1}}, "Did you mean 'x'"),
    ("y ~ x", {"priors": {"sigma": cr.Normal(0, sd=1)}}, "above zero"),
    ("y ~ a", {"priors": {"a": cr.Normal([0, 1, 2], sd=1)}}, "has 2 values"),
    ("y ~ x", {"priors": {"x": "exit()"}}, "Choose from"),
]


@pytest.mark.parametrize(("text", "options", "message"), MISTAKES)
def test_a_mistake_is_named(text, options, message):
    as_text = TABLE.z.round(2).astype(str)
    table = TABLE.assign(
        stray=as_text.mask(TABLE.index == 4, "n/a"), commas=as_text.str.replace(".", ","), same=0.1
    )
    with pytest.raises(cr.CredentError, match=message):
        Formula.of(text, table, **options)


def test_a_category_that_interacts_with_a_year_keeps_a_weak_prior():
    """Its coefficient is the effect in the year 0, so it must be free to cancel 2000 times the slope's."""
    problem = Formula.of("hit ~ year * b", TABLE.assign(year=2000 + TABLE.x), "bernoulli").problem
    draws = problem.simulate(2000, seed=1)
    assert 0.8 < draws["b"].std() / (2000 * draws["year:b"].std()) < 1.25
    assert Formula.of("hit ~ a * b", TABLE, "bernoulli").priors["b"] == "Normal(mean=0, sd=[5])"


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x > 0 & z < 2 | !g > 1)", (T["x"] > 0) & (T["z"] < 2) | (T["g"] <= 1)),
        ("I(x > 0 | s)", (T["x"] > 0) | (T["s"] != 0)),
        ("I(a %in% c('p', 'r'))", T["a"] != "q"),
        ("I(g %% 3)", T["g"] % 3),
        ("sin(2 * pi * x)", np.sin(2 * np.pi * T["x"])),
        ("I((x - mean(x)) / sd(x))", stats.zscore(T["x"], ddof=1)),
        ("stats::poly(Q('x'), 1, raw = T)", T["x"]),
    ],
)
def test_the_spellings_of_r_mean_what_they_do_there(term, expected):
    np.testing.assert_allclose(design(f"y ~ {term}")[:, 1], expected, atol=1e-12)


def test_a_column_named_pi_is_that_column():
    np.testing.assert_allclose(design("y ~ I(2 * pi)", TABLE.assign(pi=TABLE.x))[:, 1], 2 * T["x"])


@pytest.mark.parametrize("family", ["binomial(link = 'probit')", "bernoulli(probit)", "probit"])
def test_a_family_may_name_its_link(family):
    formula = Formula.of("hit ~ x", TABLE, family)
    assert (formula.family, formula.link) == ("bernoulli", "probit")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ x", {"weights": "n"}, "repeat each row"),
        ("y | weights(n) ~ x", {}, "repeat each row"),
        ("y ~ x", {"offset": "n"}, "add offset"),
        ("y ~ s(x)", {}, "no penalised smooths"),
        ("y ~ (x > 0)", {}, "inside I"),
        ("hit ~ x", {"family": "probit", "link": "logit"}, "disagree"),
    ],
)
def test_what_other_tools_offer_gets_a_remedy(text, options, message):
    with pytest.raises(cr.CredentError, match=message):
        cr.regress(text, TABLE, **options)
