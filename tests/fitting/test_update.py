"""Updating: against closed forms, against one fit of all the data, and by the work that it does."""

import gc
import weakref
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from monte_carlo import assert_matches_grid, assert_mean, assert_moments, grid_weights
from scipy import special, stats

import credent as cr
from credent.engines.chains import Chains
from credent.language import history, statement
from credent.planning import carrying

FIRST, SECOND = [5.5377, 6.8339, 2.7412, 5.8622, 5.3188], [3.6923, 4.5664, 5.3426, 8.5784, 7.7694]
NAN = np.nan


def close(value):
    return pytest.approx(value, rel=1e-9, abs=0)


def used_only_new_rows(post):
    return "served as the prior" in post.explain()


def assert_close(post, name, mean, sd):
    """A mean near zero has no relative precision, so its scale is the standard deviation."""
    assert (np.abs(post.mean(name) - mean) <= 1e-9 * np.maximum(np.abs(mean), sd)).all()
    assert post.sd(name) == close(sd)


def assert_same(updated, whole, *names):
    assert updated.method == whole.method == "exact"
    assert updated.log_evidence().value == close(whole.log_evidence().value)
    for name in names:
        assert_close(updated, name, whole.mean(name), whole.sd(name))
    for name in whole:
        assert updated[name].shape == whole[name].shape


def assert_same_problem(updated, problem):
    """The same log density at a point, which holds for any method."""
    ours, theirs = updated.statement("compare"), problem._statement
    for name, seen in theirs.observations.items():
        np.testing.assert_array_equal(ours.observations[name].values, seen.values)
    point = {name: updated[name][0, 0] for name in theirs.joint.random}
    assert cr.Problem(ours).log_density(**point) == close(problem.log_density(**point))


def in_batches(model, table, cuts, **scalars):
    table = pd.DataFrame(table)
    first, *later = (table.iloc[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True))
    observed = [name for name in table if name not in model.inputs]
    post = model(first, **scalars).given(**{name: first[name] for name in observed}).fit(seed=1, draws=50)
    for batch in later:
        post = post.update(batch)
    whole = model(table, **scalars).given(**{name: table[name] for name in observed}).fit(seed=1, draws=50)
    return post, whole


@cr.model
def voltage(m):
    m.v = cr.Uniform(4.5, 5.5)
    m.reading = cr.Normal(m.v, sd=1)


@cr.model
def coin(m, n):
    m.p = cr.Beta(1, 3)
    m.heads = cr.Binomial(n, m.p)


@cr.model
def line(m, x):
    m.a = cr.Normal(0, sd=10)
    m.b = cr.Normal(1, sd=2)
    m.mu = m.a + m.b * x
    m.y = cr.Normal(m.mu, sd=0.5)


@cr.model
def unknown_noise(m, x):
    m.v = cr.InverseGamma(3, scale=2)
    m.a = cr.Normal(0, var=100 * m.v)
    m.b = cr.Normal(1, var=4 * m.v)
    m.y = cr.Normal(m.a + m.b * x, var=m.v)


@cr.model
def centred(m, x, g):
    m.a = cr.Normal(0, sd=3, over=g)
    m.b = cr.Normal(0, sd=2)
    m.y = cr.Normal(m.a[g] + m.b * (x - x.mean()), sd=1)


@cr.model
def counted(m, n):
    m.rate = cr.Gamma(2, rate=1)
    m.y = cr.Poisson(m.rate, shape=n)


@cr.model
def arms(m, arm, n):
    m.p = cr.Beta(2, 3, over=arm)
    m.k = cr.Binomial(n, m.p[arm])


def regression_data(offset, rows=40):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 5, rows)
    return {"x": x + offset, "y": 2 + 0.7 * x + rng.normal(0, 0.5, rows)}


def test_voltage_equals_its_closed_form_and_one_batch():
    first = voltage().given(reading=FIRST).fit(seed=1)
    post = first.update(reading=SECOND)
    centre, sd = np.mean(FIRST + SECOND), 10**-0.5
    truth = stats.truncnorm((4.5 - centre) / sd, (5.5 - centre) / sd, centre, sd)
    assert post.mean("v") == close(truth.mean()) == close(5.2883628754)
    assert post.sd("v") == close(truth.std()) and post.interval("v") == close(truth.interval(0.95))
    assert_same(post, voltage().given(reading=FIRST + SECOND).fit(), "v")
    assert used_only_new_rows(post) and "repeated 10 times" in str(post)
    assert first.mean("v") == close(5.0892154293) and first["reading"].shape == (4, 1000, 5)


def test_one_reading_follows_another_and_may_be_missing():
    post = voltage().given(reading=FIRST[0]).fit(seed=1)
    for reading in [NAN, *FIRST[1:]]:
        post = post.update(reading=reading)
        assert used_only_new_rows(post)
    assert_same(post, voltage().given(reading=[FIRST[0], NAN, *FIRST[1:]]).fit(), "v")
    assert "reading[1]" in post.summary().index


def test_a_binomial_size_may_differ_between_batches():
    post = coin(n=40).given(heads=30).fit(seed=1).update(heads=25).update(n=15, heads=12).update(n=5, heads=3)
    sizes, heads = [40, 40, 15, 5], [30, 25, 12, 3]
    evidence = np.log(special.comb(sizes, heads)).sum() + special.betaln(71, 33) - special.betaln(1, 3)
    assert used_only_new_rows(post) and post.mean("p") == close(71 / 104)
    assert post.log_evidence().value == close(evidence)
    assert_same(post, coin(n=sizes).given(heads=heads).fit(), "p")
    assert post.predict(n=7)["heads"].shape == (4, 1000)
    with pytest.raises(cr.DataError, match="pass 'n' too"):
        post.update(heads=[1, 2, 3, 4])


def test_dirichlet():
    @cr.model
    def die(m, n, alpha):
        m.p = cr.Dirichlet(alpha)
        m.counts = cr.Multinomial(n, m.p)
        m.face = cr.Categorical(m.p)

    post = die(n=3, alpha=[1, 2, 3]).given(counts=[2, 1, 0], face=[0]).fit(seed=1)
    post = post.update(counts=[0, 0, 3], alpha=[1, 2, 3]).update(n=6, counts=[1, 2, 3]).update(face=[2, 2])
    assert used_only_new_rows(post) and post.mean("p") == close(np.array([5, 5, 11]) / 21)
    whole = die(n=[3, 3, 6], alpha=[1, 2, 3]).given(counts=[[2, 1, 0], [0, 0, 3], [1, 2, 3]], face=[0, 2, 2])
    assert_same(post, whole.fit(), "p")


def test_a_length_that_is_an_input_follows_the_values():
    first = counted(n=3).given(y=[1, 0, 4]).fit(seed=1)
    post = first.update(n=2, y=[2, 2]).update(y=[3]).update(y=5).update(n=9, y=[0, 1])
    assert used_only_new_rows(post) and post.mean("rate") == close(20 / 10)
    assert_same(post, counted(n=9).given(y=[1, 0, 4, 2, 2, 3, 5, 0, 1]).fit(), "rate")
    assert first.update(y=[1, 1, 1])["y"].shape[2:] == (6,)
    with pytest.raises(cr.DataError, match="'n' counts the rows.*Pass n=2"):
        first.update(n=7, y=[1, 2])


def test_a_count_is_told_from_a_size_that_happens_to_equal_it():
    @cr.model
    def trials(m, x, rows, size):
        m.p = cr.Beta(1, 1)
        m.k = cr.Binomial(size * x, m.p, shape=rows)

    post = trials(x=[1, 2, 1], rows=3, size=3).given(k=[1, 5, 2]).fit(seed=1).update(x=[2, 2], k=[0, 6])
    assert_same(post, trials(x=[1, 2, 1, 2, 2], rows=5, size=3).given(k=[1, 5, 2, 0, 6]).fit(), "p")


def test_finite_priors_revive_a_value_that_underflowed():
    @cr.model
    def two(m):
        m.c = cr.Finite({0.5: 0.3, 42: 0.7})
        m.y = cr.Normal(m.c, sd=1)

    post = two().given(y=[0.5, 0.5]).fit(seed=1).update(y=[42, 42])
    assert used_only_new_rows(post) and post.mean("c") == close(0.3 * 0.5 + 0.7 * 42)
    assert_same(post, two().given(y=[0.5, 0.5, 42, 42]).fit(), "c")


@cr.model
def choices(m, x):
    m.wide = cr.Bernoulli(0.3)
    m.boost = cr.Finite({1: 0.5, 1.5: 0.25, 3: 0.25})
    m.rate = cr.Gamma(np.where(m.wide, 1, 8), rate=2)
    m.y = cr.Poisson(m.rate * m.boost**x)


def test_closed_forms_given_finite_choices():
    table = {"x": [0, 1, 2, 0, 1, 1, 2, 0], "y": [2, 4, 7, 1, 3, 5, 6, 2]}
    post, whole = in_batches(choices, table, [2, 3, 4, 7])
    assert used_only_new_rows(post)
    assert_same(post, whole, "wide", "boost")
    assert_mean(post["rate"] - whole["rate"], 0)


def exact_regression(table, noise):
    """The mean, the covariance and the squares left over, in rational arithmetic."""
    rows = [(Fraction(1), Fraction(x), Fraction(y)) for x, y in zip(table["x"], table["y"], strict=True)]
    rows = [tuple(value / Fraction(noise) for value in row) for row in rows]
    rows += [(Fraction(1, 10), 0, 0), (0, Fraction(1, 2), Fraction(1, 2))]
    (aa, ab, ay), (_, bb, by), (_, _, yy) = (
        [sum(r[i] * r[j] for r in rows) for j in range(3)] for i in range(3)
    )
    determinant = aa * bb - ab * ab
    a, b = (bb * ay - ab * by) / determinant, (aa * by - ab * ay) / determinant
    variances = [float(bb / determinant), float(aa / determinant)]
    return [float(a), float(b)], np.array(variances), float(yy - a * ay - b * by), float(determinant * 400)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("cuts", [[20], [1, 2, 3, 22, 39]])
def test_gaussian_regression(offset, cuts):
    table = regression_data(offset)
    post, whole = in_batches(line, table, cuts)
    means, variances, squares, determinant = exact_regression(table, 0.5)
    assert used_only_new_rows(post)
    for name, mean, variance in zip("ab", means, variances, strict=True):
        assert_close(post, name, mean, variance**0.5)
    assert post.log_evidence().value == close(-0.5 * (40 * np.log(np.pi / 2) + np.log(determinant) + squares))
    assert_same(post, whole, "a", "b")


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("cuts", [[20], [1, 2, 3, 22, 39]])
def test_normal_inverse_gamma_regression(offset, cuts):
    table = regression_data(offset)
    post, whole = in_batches(unknown_noise, table, cuts)
    means, variances, squares, determinant = exact_regression(table, 1)
    k, scale = 23, 2 + squares / 2
    evidence = special.gammaln(k) - special.gammaln(3) + 3 * np.log(2) - k * np.log(scale)
    assert used_only_new_rows(post) and post.mean("v") == close(scale / (k - 1))
    for name, mean, variance in zip("ab", means, variances, strict=True):
        assert_close(post, name, mean, (variance * scale / (k - 1)) ** 0.5)
    assert post.log_evidence().value == close(evidence - 20 * np.log(2 * np.pi) - 0.5 * np.log(determinant))
    assert_same(post, whole, "a", "b", "v")


@pytest.mark.parametrize("cuts", [[20], [5, 6, 7, 39]])
def test_a_slope_far_from_zero_keeps_its_digits(cuts):
    @cr.model
    def free(m, x):
        m.a, m.b = cr.Flat(), cr.Flat()
        m.y = cr.Normal(m.a + m.b * x, sd=0.3)

    table = regression_data(1e9)
    gaps = table["x"] - 1e9
    post, _ = in_batches(free, table, cuts)
    assert_close(post, "b", stats.linregress(gaps, table["y"]).slope, 0.3 / np.sqrt(40 * gaps.var()))


def test_an_improper_prior_still_has_no_evidence():
    @cr.model
    def flat(m):
        m.mu = cr.Flat()
        m.y = cr.Normal(m.mu, sd=2)

    post = flat().given(y=[1, 2]).fit(seed=1).update(y=[3, 6])
    assert (post.mean("mu"), post.sd("mu")) == close((3, 1))
    with pytest.raises(cr.ModelError, match="improper"):
        post.log_evidence()


def test_new_labels_take_the_places_that_one_fit_gives_them():
    table = {"arm": list("dbdacbe"), "n": [5, 6, 7, 8, 9, 3, 2], "k": [1, 2, 3, 4, 5, 3, 0]}
    post, whole = in_batches(arms, table, [2, 3, 5])
    assert used_only_new_rows(post) and post.labels("p") == list("abcde")
    assert post.mean("p") == close(np.array([6, 7, 7, 6, 2]) / [13, 14, 14, 17, 7])
    assert_same(post, whole, "p")
    assert np.array_equal(post.predict(arm=["c"], n=[1])["p"], post["p"])


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (lambda g: cr.Uniform(0, 1, over=g), cr.Bernoulli),
        (lambda g: cr.Exponential(rate=2, over=g), cr.Poisson),
        (lambda g: cr.Normal(1, sd=2, over=g), lambda mean: cr.Normal(mean, sd=1)),
        (lambda g: cr.Dirichlet([1, 2], over=g), cr.Categorical),
    ],
)
def test_each_conjugate_family_takes_new_labels(prior, likelihood):
    @cr.model
    def by_label(m, g):
        m.theta = prior(g)
        m.y = likelihood(m.theta[g])

    post, whole = in_batches(by_label, {"g": [7, 3, 7, 5, 3, 1], "y": [1, 0, 0, 1, 1, 1]}, [2, 4])
    assert used_only_new_rows(post)
    assert_same(post, whole, "theta")


def test_categories_keep_their_order():
    first = arms(arm=pd.Categorical(["z", "a"], ["z", "a"]), n=[2, 2]).given(k=[1, 2]).fit(seed=1)
    post = first.update(arm=["m", "a"], n=[4, 1], k=[4, 0])
    assert post.labels("p") == ["z", "a", "m"] and post.mean("p") == close([3 / 7, 4 / 8, 6 / 9])


def test_summaries_stay_frozen_through_updates_and_files(tmp_path):
    @cr.model
    def by_hand(m, x, g):
        m.a = cr.Normal(0, sd=3, over=g)
        m.b = cr.Normal(0, sd=2)
        m.y = cr.Normal(m.a[g] + m.b * (x - 2), sd=1)

    table = {"x": [1, 3, 10, 11, 12, 13], "g": list("cbcabb"), "y": [0.1, 0.9, 5, 4, 6, 7]}
    whole = by_hand(table).given(y=table["y"]).fit()
    first = centred(x=[1, 3], g=["c", "b"]).given(y=[0.1, 0.9]).fit(seed=1)
    post = first.update(x=10, g="c", y=5).update(x=[11, 12], g=["a", "b"], y=[4, 6])
    post.save(tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc", model=centred)
    assert np.array_equal(
        loaded.predict(x=[0], g=["a"], seed=1)["y"], post.predict(x=[0], g=["a"], seed=1)["y"]
    )
    for each in (post, loaded):
        last = each.update(x=[13], g=["b"], y=[7])
        assert last.labels("a") == ["a", "b", "c"]
        assert_same(last, whole, "a", "b")
    with pytest.raises(cr.ModelError, match="needs its model to update"):
        cr.load(tmp_path / "fit.nc").update(x=[13], g=["b"], y=[7])


@pytest.mark.parametrize(
    "mean",
    [
        lambda b, x: b * np.cumsum(x),
        lambda b, x: np.cumsum(b * x),
        lambda b, x: b * np.arange(len(x)),
        lambda b, x: b * x / len(x),
        lambda b, x: b * np.roll(x, 1),
        lambda b, x: b * np.maximum.accumulate(x),
        lambda b, x: b * x + (b * x).sum(),
        lambda b, x: b * x + b * x[-1],
    ],
)
def test_rows_that_depend_on_other_rows_are_fitted_together(mean):
    @cr.model
    def tied(m, x):
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(mean(m.b, x), sd=1)

    post, whole = in_batches(tied, {"x": [3.0, 1, 2, 1.5, 0.5], "y": [1, 2, 3, 5, 4]}, [2, 3])
    assert_same(post, whole, "b")


def first_thirty(x):
    weights = np.ones(len(x))
    weights[30:] = 0
    return weights


@pytest.mark.parametrize("early", [first_thirty, lambda x: np.arange(len(x)) < 30])
def test_a_switch_at_a_row_not_yet_reached(early):
    @cr.model
    def switch(m, x):
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.b * (x * early(x)), sd=1)

    assert_same(*in_batches(switch, regression_data(0), [10, 25]), "b")


def test_a_total_over_rows_covers_all_of_them():
    @cr.model
    def totalled(m, x):
        m.b = cr.Normal(0, sd=1)
        m.total = (m.b * x).sum()
        m.y = cr.Normal(m.b * x, sd=1)
        m.z = cr.Normal(m.b, sd=1)

    post = totalled(x=[1, 2]).given(y=[1, 2], z=0).fit(seed=1).update(x=[4], y=[3]).update(z=1)
    assert used_only_new_rows(post)
    np.testing.assert_allclose(post["total"], 7 * post["b"])


@cr.model
def two_outcomes(m, x):
    m.b = cr.Normal(0, sd=1)
    m.u = cr.Normal(0, sd=1, over=cr.rows(x))
    m.y = cr.Normal(m.b * x + m.u, sd=1)
    m.z = cr.Normal(m.u, sd=0.5)


def test_per_row_latents_missing_values_and_a_variable_seen_for_the_first_time():
    first = two_outcomes(x=[1, 2]).given(y=[1, NAN]).fit(seed=1)
    post = (
        first.update(x=[3, 4], y=[2, 5], z=[0.5, 1])
        .update({"x": [5], "z": [-1]})
        .update(y=[NAN, 3, NAN, NAN, NAN])
    )
    whole = two_outcomes(x=[1, 2, 3, 4, 5]).given(y=[1, 3, 2, 5, NAN], z=[NAN, NAN, 0.5, 1, -1])
    assert_same(post, whole.fit(), "b", "u")
    assert_same(first.update(z=[1, 2]), two_outcomes(x=[1, 2]).given(y=[1, NAN], z=[1, 2]).fit(), "b", "u")
    assert_same(first.update(y=[[2, 3]]), two_outcomes(x=[1, 2]).given(y=[[1, NAN], [2, 3]]).fit(), "b", "u")


def test_a_scalar_that_differs_is_given_to_its_own_rows():
    @cr.model
    def noisy(m, x, sd):
        m.b = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.b * x, sd=sd)

    post = noisy(x=[1, 2], sd=1).given(y=[1, 3]).fit(seed=1).update(x=[3, 4], sd=0.5, y=[2, 5])
    post = post.update({"x": [5, 6], "sd": [2, 3], "y": [4, 4]})
    assert used_only_new_rows(post)
    assert_same(post, noisy(x=range(1, 7), sd=[1, 1, 0.5, 0.5, 2, 3]).given(y=[1, 3, 2, 5, 4, 4]).fit(), "b")


def test_observations_by_label_are_matched_by_label():
    @cr.model
    def schools(m, school, sd):
        m.theta = cr.Normal(0, sd=5, over=school)
        m.y = cr.Normal(m.theta, sd=cr.per(school, sd))

    first = schools(school=["b", "d"], sd=[1, 2]).given(y=[1, 2]).fit(seed=1)
    whole = schools(school=list("abcd"), sd=[3, 1, 4, 2]).given(y=[5, 1, 6, 2]).fit()
    assert_same(first.update(school=["a", "c"], sd=[3, 4], y=[5, 6]), whole, "theta")
    assert_same(first.update(school=["c", "a"], sd=[4, 3], y={"c": 6, "a": 5}), whole, "theta")
    with pytest.raises(cr.DataError, match="only for the labels that have none"):
        first.update(school=["b", "c"], sd=[1, 4], y=[0, 0])


def test_a_series_that_is_both_input_and_observation():
    @cr.model
    def lagged(m, y):
        m.rho = cr.Normal(0, sd=1)
        m.y = cr.Normal(m.rho * np.concatenate([[0.0], y[:-1]]), sd=1, over=cr.rows(y))

    series = [1.0, 0.5, 0.7, -0.2, 0.1]
    post = lagged(y=series[:3]).given(y=series[:3]).fit(seed=1).update(y=series[3:])
    assert_same(post, lagged(y=series).given(y=series).fit(), "rho")


def test_a_factor_counts_once_unless_it_runs_along_the_rows():
    @cr.model
    def weighted(m, x):
        m.c = cr.Finite({0: 0.5, 1: 0.25, 2: 0.25})
        m.once = cr.Factor(-m.c)
        m.each = cr.Factor(-0.1 * (m.c - x) ** 2)

    @cr.model
    def penalised(m):
        m.c = cr.Finite({0: 0.5, 1: 0.25, 2: 0.25})
        m.once = cr.Factor(-m.c)
        m.y = cr.Normal(m.c, sd=1)

    assert_same(weighted(x=[1, 2]).fit(seed=1).update(x=[3]), weighted(x=[1, 2, 3]).fit(), "c")
    assert_same(penalised().given(y=1).fit(seed=1).update(y=2), penalised().given(y=[1, 2]).fit(), "c")


@cr.model
def plates(m, k, spread=1.0):
    m.theta = cr.Normal(0, sd=spread, shape=k)
    m.y = cr.Normal(m.theta, sd=1)


@pytest.mark.parametrize(
    ("problem", "batch", "message"),
    [
        (line(x=[1, 2]), {"y": [3, 4]}, r"pass 'x' too.*y=\[values\]"),
        (line(x=[1, 2]), {"x": [3, 4]}, "needs new observations"),
        (line(x=[1, 2]), {"x": [3, 4], "y": [1, 2, 3]}, r"2 new rows.*shape \(3,\)"),
        (line(x=[1, 2]), {"x": [3], "why": [1]}, "no input, variable or option named 'why'"),
        (line(x=[1, 2]), {"x": ["a"], "y": [1]}, "held numbers in the fit"),
        (line(x=[1, 2]), {"x": [3], "y": [1], "draws": 0}, "draws must be"),
        (centred(x=[1, 2], g=["a", "b"]), {"x": [3], "y": [1]}, "needs the input 'g'"),
        (centred(x=[1, 2], g=["a", "b"]), {"x": [3], "g": ["a", "a"], "y": [1]}, "equally many rows"),
        (plates(k=2), {"y": [3, 4]}, r"pass k=2 too.*y=\[values\]"),
        (plates(k=2), {"y": [[3, 4]], "spread": 2.0}, "would change 'theta'"),
        (counted(n=2), {"y": [0, -1]}, "joined to the end.*position 3, outside the support"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(problem, batch, message):
    with pytest.raises(cr.CredentError, match=message):
        problem.given(y=[1, 2]).fit(seed=1).update(**batch)


def test_both_readings_of_an_unclear_batch_can_be_asked_for():
    first = plates(k=2).given(y=[1, 2]).fit(seed=1)
    assert first.update(k=2, y=[3, 4]).mean("theta") == close([0.5, 1, 1.5, 2])
    assert first.update(y=[[3, 4]]).mean("theta") == close([4 / 3, 2])


def test_an_input_that_is_only_summarised_cannot_be_added_to():
    @cr.model
    def exposure(m, t):
        m.rate = cr.Gamma(1, rate=1)
        m.k = cr.Poisson(m.rate * t.sum())

    with pytest.raises(cr.DataError, match="'t' differs from the fit's"):
        exposure(t=[1, 2]).given(k=3).fit(seed=1).update(t=[5, 6], k=9)


def test_options_and_seeds_carry_over():
    first = voltage().given(reading=FIRST).fit(seed=1, draws=20, chains=2)
    post = first.update(reading=SECOND)
    assert post["v"].shape == (2, 20) and post.seed != first.seed
    assert np.array_equal(post["v"], first.update(reading=SECOND)["v"])
    assert first.update(reading=1, draws=7, seed=5).update(reading=2)["v"].shape == (2, 7)
    assert first.update(reading=SECOND, method="nuts", draws=500).method == "nuts"


@pytest.mark.parametrize("model", [unknown_noise, choices])
def test_a_stream_costs_the_same_at_every_step(model, monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.integers(3, size=1024), rng.poisson(3, 1024)
    post = model(x=x[:1000]).given(y=y[:1000]).fit(seed=1, draws=10)
    rows, nodes, trace, carried = [], [], statement.trace, carrying._nodes_of
    monkeypatch.setattr(
        statement, "trace", lambda f, xs, *rest: rows.append(len(xs["x"].values)) or trace(f, xs, *rest)
    )
    monkeypatch.setattr(
        carrying, "_nodes_of", lambda s: nodes.append(len(carrying.ancestors(carried(s)))) or carried(s)
    )
    with monkeypatch.context() as patch:
        patch.delattr(history.Pieces, "whole")
        for at in range(1000, 1024):
            post = post.update(x=x[at], y=y[at])
        assert "exact" in str(post) and len(post.summary()) == 3
    assert max(rows) <= 16 and max(nodes[-16:]) <= max(nodes[:16])
    whole = model(x=x).given(y=y).fit(draws=10)
    assert_same(post, whole)
    assert [post.mean(name) for name in list(post)[:2]] == close(
        [whole.mean(name) for name in list(post)[:2]]
    )


@pytest.mark.parametrize("model", [unknown_noise, choices])
def test_a_posterior_keeps_no_earlier_one_alive(model):
    post = model(x=[0, 1]).given(y=[1, 2]).fit(seed=1, draws=10).update(x=1, y=2)
    earlier = [weakref.ref(each) for each in (post, post.closed_forms.solved, post.history.latest.joint)]
    post = post.update(x=2, y=3).update(x=0, y=1)
    gc.collect()
    assert not any(reference() for reference in earlier)


def test_a_first_observation_after_earlier_updates():
    @cr.model
    def pair(m, n, size):
        m.p = cr.Beta(1, 1)
        m.y = cr.Bernoulli(m.p, shape=n)
        m.z = cr.Bernoulli(m.p, shape=n)
        m.k = cr.Binomial(size, m.p)

    post = pair(n=3, size=10).given(y=[1, 0, 1]).fit(seed=1).update(y=[1, 1]).update(y=[0], z=[1])
    whole = pair(n=6, size=20).given(y=[1, 0, 1, 1, 1, 0], z=[NAN] * 5 + [1], k=4).fit()
    assert_same(post.update(y=[]).update(size=20, k=4), whole, "p")


def test_a_list_of_labels_may_be_extended_or_restated():
    @cr.model
    def daily(m, day, all_days):
        m.rate = cr.Gamma(1, rate=1, over=all_days)
        m.k = cr.Poisson(m.rate[day])

    first = daily(day=[1, 1], all_days=[1, 2]).given(k=[2, 3]).fit(seed=1)
    for days in ([3, 4], [1, 2, 3, 4]):
        assert first.update(day=[4], all_days=days, k=[5]).mean("rate") == close([2, 1, 1, 3])
    assert used_only_new_rows(first.update(day=[2], all_days=[1, 2], k=[5]))


def test_a_matrix_takes_single_rows_and_columns_by_name():
    @cr.model
    def linear(m, x):
        m.b = cr.Normal(0, sd=1, shape=x.shape[1])
        m.y = cr.Normal(x @ m.b, sd=1)

    x = pd.DataFrame({"p": [1.0, 2, 3, 4], "q": [0.0, 1, 0, 5]})
    post = (
        linear(x=x[:2]).given(y=[1, 2]).fit(seed=1).update(x=[3, 0], y=3).update(x=x[3:][["q", "p"]], y=[4])
    )
    assert used_only_new_rows(post)
    assert_same(post, linear(x=x).given(y=[1, 2, 3, 4]).fit(), "b")


def test_more_batches_than_the_call_stack_has_frames():
    pieces = history.Pieces(np.zeros(1))
    for value in range(1, 20_000):
        pieces = pieces.extended(np.full(1, value))
    assert np.array_equal(pieces.whole(), np.arange(20_000))


def test_gaps_are_filled_along_a_length_that_is_an_input():
    post = plates(k=2).given(y=[1, NAN]).fit(seed=1).update(y=[NAN, 4])
    assert post.mean("theta") == close([0.5, 2])


def test_hundreds_of_readings_one_at_a_time():
    tosses = np.random.default_rng(0).integers(2, size=200)
    post = coin(n=1).given(heads=tosses[0]).fit(seed=1)
    for toss in tosses[1:]:
        post = post.update(heads=toss)
    a, b = 1 + tosses.sum(), 3 + 200 - tosses.sum()
    assert post.mean("p") == close(a / (a + b))
    assert post.log_evidence().value == close(special.betaln(a, b) - special.betaln(1, 3))
    assert np.array_equal(post["heads"][0, 0], tosses)


def test_a_result_that_is_no_longer_exact_is_sampled():
    @cr.model
    def two_instruments(m):
        m.mu = cr.Normal(0, sd=2)
        m.y = cr.Normal(m.mu, sd=1)
        m.z = cr.StudentT(3, m.mu, scale=1)

    post = two_instruments().given(y=1).fit(seed=1).update(y=2).update(z=[0, 4])
    grid = np.linspace(-6, 8, 4001)
    density = stats.norm.logpdf(grid, 4 / 3, 2 / 3) + stats.t.logpdf(grid, 3) + stats.t.logpdf(grid - 4, 3)
    assert post.method != "exact"
    assert_matches_grid(post["mu"], grid, grid_weights(density))


@cr.model
def grouped(m, g, x):
    m.tau = cr.LogNormal(-0.5, sd=0.3)
    m.level = cr.Normal(0, sd=2)
    m.b = cr.Normal(0, sd=2)
    m.a = cr.Normal(0, sd=m.tau, over=g)
    m.y = cr.Poisson(log_rate=m.level + m.a[g] + m.b * x)


@pytest.fixture
def warm_up_draws(monkeypatch):
    counts, tune = [], Chains._tune
    monkeypatch.setattr(
        Chains, "_tune", lambda self, count, *rest: counts.append(count) or tune(self, count, *rest)
    )
    return counts


@pytest.mark.parametrize("labels", [[1, 3, 5, 7], [0, 3, 4, 7]])
def test_a_sampler_starts_from_what_it_has_learned(labels, warm_up_draws):
    rng = np.random.default_rng(0)
    g, x = np.append(rng.choice([1, 3, 5, 7, 9], 200), rng.choice(labels, 40)), rng.normal(size=240)
    table = pd.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(1 + 0.5 * np.sin(g) + 0.3 * x))})
    first = grouped(table[:200]).given(y=table.y[:200]).fit(seed=1)
    cold = sum(warm_up_draws)
    post = first.update(table[200:])
    assert post.diagnostics.ok and sum(warm_up_draws) - cold < cold
    problem = grouped(table).given(y=table.y)
    assert_same_problem(post, problem)
    whole = problem.fit(seed=2)
    assert post.labels("a") == whole.labels("a")
    for name in ("tau", "level", "b", "a"):
        assert_mean(post[name] - whole[name], 0)
        assert_mean((post[name] - whole.mean(name)) ** 2 - (whole[name] - whole.mean(name)) ** 2, 0)
    gc.collect()
    assert not any(type(each) is Chains for each in gc.get_objects())


def test_data_that_move_the_posterior_far_start_the_chains_afresh(monkeypatch):
    first = voltage().given(reading=np.full(900, 4.6)).fit("nuts", seed=1)
    starts, start_at = [], Chains.start_at
    monkeypatch.setattr(Chains, "start_at", lambda *arguments: starts.append(1) or start_at(*arguments))
    post = first.update(reading=np.full(900, 5.4))
    assert len(starts) == 2
    assert_moments(post["v"], 5.0, 1 / 1800)


def walk_posterior(y, gaps):
    """The mean and variance of a random walk from Normal(0, sd=3), seen through noise of sd 0.5."""
    variances = 9 + np.append(0, np.cumsum(gaps))
    prior = np.minimum.outer(variances, variances)
    covariance = np.linalg.inv(np.linalg.inv(prior) + 4 * np.eye(len(y)))
    return covariance @ (4 * np.array(y)), np.diag(covariance)


@cr.model
def walk_by_steps(m, steps):
    m.level = cr.Markov(cr.Normal(0, sd=3), lambda last: cr.Normal(last, sd=1), steps=steps)
    m.y = cr.Normal(m.level, sd=0.5)


@cr.model
def walk_over_days(m, day):
    m.level = cr.Markov(cr.Normal(0, sd=3), lambda last: cr.Normal(last, sd=1), over=day)
    m.y = cr.Normal(m.level, sd=0.5)


@cr.model
def walk_by_rows(m, day):
    m.level = cr.Markov(cr.Normal(0, sd=3), lambda last: cr.Normal(last, sd=1), over=day)
    m.y = cr.Normal(m.level[day], sd=0.5)


@cr.model
def walk_with_gaps(m, gap):
    step = lambda last, gap: cr.Normal(last, var=gap)  # noqa: E731
    m.level = cr.Markov(cr.Normal(0, sd=3), step, steps=len(gap) + 1, inputs=gap)
    m.y = cr.Normal(m.level, sd=0.5)


@pytest.mark.parametrize(
    ("problem", "second", "third", "gaps"),
    [
        (walk_by_steps(steps=3), {}, {}, [1] * 6),
        (walk_by_steps(steps=3), {"steps": 3}, {"steps": 7}, [1] * 6),
        (walk_over_days(day=[1, 2, 3]), {"day": [4, 5, 6]}, {"day": 7}, [1] * 6),
        (walk_by_rows(day=[1, 2, 3]), {"day": [4, 5, 6]}, {"day": 7}, [1] * 6),
        (walk_with_gaps(gap=[1, 2]), {"gap": [1, 2, 3]}, {"gap": 4}, [1, 2, 1, 2, 3, 4]),
    ],
)
def test_a_sequence_gains_new_times(problem, second, third, gaps):
    y = [0.3, 1.2, 0.8, 2.0, 2.2, 1.1, 3.0]
    post = problem.given(y=y[:3]).fit(seed=1).update(y=y[3:6], **second).update(y=y[6], **third)
    assert_moments(post["level"], *walk_posterior(y, gaps))


def test_a_sequence_over_times_needs_the_new_times():
    with pytest.raises(cr.DataError, match="pass 'day' too"):
        walk_over_days(day=[1, 2]).given(y=[0, 1]).fit(seed=1).update(y=[2, 3])
