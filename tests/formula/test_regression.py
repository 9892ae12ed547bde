"""Fits of formulas, and what can be done with them afterwards."""

import numpy as np
import pandas as pd
import pytest
from monte_carlo import assert_matches_grid, assert_mean, assert_moments, grid_weights
from scipy import stats

import credent as cr
from credent.formula import Formula
from credent.planning import groups
from credent.planning.nesting import anchors_of
from credent.planning.sites import sites_of

_rng = np.random.default_rng(2)
GROUP, X = np.repeat(np.arange(10), 8), _rng.uniform(0, 9, 80)
TABLE = pd.DataFrame({"x": X, "a": np.resize(["p", "q", "r"], 80), "g": GROUP})
TABLE["y"] = 5 + X * _rng.normal(1, 0.5, 10)[GROUP] + _rng.normal(0, 2, 10)[GROUP] + _rng.normal(size=80)
NEW = pd.DataFrame({"x": [1.0, 1, 1, 1], "a": "q", "g": [3, 50, 50, 51]})
KNOWN = {"Intercept": cr.Normal(1, sd=4), "coefficients": cr.Normal(0, sd=2), "sigma": 3}


@pytest.fixture(scope="module")
def post():
    return cr.regress("y ~ x + a + (x | g)", TABLE, seed=1)


def test_a_line_with_known_noise_has_the_textbook_posterior():
    line = cr.regress("y ~ x + a", TABLE, priors=KNOWN, seed=1)
    design = np.column_stack([np.ones(80), X, TABLE.a == "q", TABLE.a == "r"])
    mean, variance = np.array([1, 0, 0, 0]), np.diag([16, 4, 4, 4])
    covariance = np.linalg.inv(design.T @ design / 9 + np.linalg.inv(variance))
    truth = covariance @ (design.T @ TABLE.y / 9 + np.linalg.solve(variance, mean))
    np.testing.assert_allclose([line.mean("Intercept"), line.mean("x"), *line.mean("a")], truth)
    assert_moments(line["a[T.r]"], truth[3], covariance[3, 3])
    evidence = stats.multivariate_normal(design @ mean, design @ variance @ design.T + 9 * np.eye(80))
    assert line.log_evidence().value == pytest.approx(evidence.logpdf(TABLE.y))
    in_two_steps = cr.regress("y ~ x + a", TABLE[:50], priors=KNOWN, seed=1).update(TABLE[50:])
    assert in_two_steps.mean("x") == pytest.approx(truth[1])
    assert len(in_two_steps.formula.table["x"]) == 80


def test_default_priors_leave_large_coefficients_that_cancel_alone():
    year = np.linspace(2000, 2020, 80)
    y = (year - 2010) ** 2 + _rng.normal(size=80)
    fitted = cr.regress("y ~ year + I(year^2)", {"year": year, "y": y}, seed=1)
    assert abs(fitted.mean("I(year^2)") - np.polyfit(year - 2010, y, 2)[0]) < 0.1 * fitted.sd("I(year^2)")


def test_correlated_effects_are_integrated_out_and_the_summary_gives_the_priors(post):
    assert post.diagnostics.ok
    assert "Integrated out, then drawn back: effects(1,x|g)" in post.explain()
    assert list(post.summary().index[:8]) == (
        ["Intercept", "x", "a[q]", "a[r]", "sigma", "sd(1|g)", "sd(x|g)", "cor(1,x|g)"]
    )
    assert f"x ~ {post.formula.priors['x']}" in str(post)
    assert post.mean("1|g_sigma") == post.mean("sd(1 | g)") == post.mean("sd(1|g)")


def test_the_named_coefficients_add_up_to_the_expected_response(post):
    fixed = post["Intercept"] + post["x"] + post["a[q]"]
    np.testing.assert_allclose(post.expected(NEW[["x", "a"]], groups=False)[..., 0], fixed)
    np.testing.assert_allclose(post.expected(NEW)[..., 0], fixed + post["1|g[3]"] + post["x|g[3]"])


def test_new_groups_are_drawn_apart_and_a_repeated_one_is_shared(post):
    effects = post.expected(NEW, seed=1) - post.expected(NEW, groups=False)
    np.testing.assert_array_equal(effects[..., 1], effects[..., 2])
    level, slope = post["sd(1|g)"], post["sd(x|g)"]
    scores = effects / np.sqrt(level**2 + slope**2 + 2 * post["cor(1,x|g)"] * level * slope)[..., None]
    assert_moments(scores[..., 1], 0, 1)
    assert_mean(scores[..., 1] * scores[..., 3], 0)


def test_columns_are_matched_by_name_and_labels_by_value(post):
    other = NEW[["g", "a", "x"]].assign(g=NEW.g.astype(float), unused=0)
    np.testing.assert_array_equal(post.predict(other, seed=1)["y"], post.predict(NEW, seed=1)["y"])


def test_an_unseen_level_of_a_fixed_effect_is_an_error(post):
    with pytest.raises(cr.DataError, match="'a' has the level 'w' in row 2"):
        post.predict(NEW.assign(a=["p", "q", "w", "p"]))


def test_a_saved_formula_needs_no_model(post, tmp_path):
    post.save(tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc")
    assert str(loaded) == str(post)
    np.testing.assert_array_equal(loaded.predict(NEW, seed=1)["y"], post.predict(NEW, seed=1)["y"])
    assert set(loaded.update(NEW.assign(y=6.0)).labels("1|g")) == {*post.labels("1|g"), "50", "51"}
    line = cr.regress("y ~ x + a", TABLE, seed=1)
    assert list(cr.compare({"line": line, "groups": loaded}).index) == ["groups", "line"]


@pytest.mark.parametrize(
    "term", ["scale(x)", "poly(x, 3)", "bs(x, df=5)", "ns(x, 3)", "cc(x, df=3)", "C(g, ref=5)"]
)
def test_transforms_keep_their_fitted_state_through_a_file(term, tmp_path):
    fitted = cr.regress(f"y ~ {term}", TABLE, priors={"sigma": 3}, draws=10, seed=1)
    fitted.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(cr.load(tmp_path / "fit.nc").expected(TABLE[:2]), fitted.expected()[..., :2])


def test_an_ordinal_fit_predicts_its_categories():
    grades = pd.Categorical.from_codes(np.digitize(TABLE.y, [7, 11]), ["low", "mid", "high"], ordered=True)
    fitted = cr.regress("grade ~ x", TABLE.assign(grade=grades), "ordinal", seed=1)
    expected = fitted.expected({"x": [2.0]})[:, :, 0]
    np.testing.assert_allclose(
        expected[..., 0], stats.logistic.cdf(fitted["cutpoints"][..., 0] - 2 * fitted["x"])
    )
    assert_mean((fitted.predict(x=[2.0], seed=1)["grade"] == np.arange(3)) - expected, 0)
    assert list(fitted.predictions({"x": [0, 9]}, seed=1)["grade_most_probable"]) == ["low", "high"]


def test_only_nested_effects_have_anchors():
    table = TABLE.assign(pair=np.arange(80) // 2, four=np.arange(80) // 4, row=np.arange(80), count=GROUP)

    def anchored(right):
        problem = Formula.of(f"count ~ x + {right}", table, "poisson").problem
        return [effect.attr for effect in anchors_of(sites_of(problem._statement))]

    assert anchored("(1 | row) + (1 | pair) + (1 | four)") == ["1|pair", "1|row"]
    assert anchored("(1 | row) + (1 | a)") == []
    assert anchored("(1 | g) + (1 | a)") == []


def test_nested_effects_agree_with_quadrature():
    # So many degrees of freedom make a normal likelihood that the planner cannot integrate.
    priors = KNOWN | {"nu": 1e7, "1|outer": 1.5, "1|g": cr.HalfNormal(sd=5)}
    fitted = cr.regress(
        "y ~ x + (1 | outer) + (1 | g)", TABLE.assign(outer=GROUP // 3), "t", priors=priors, seed=1
    )
    known = 16 + 4 * np.outer(X, X) + 1.5**2 * (GROUP[:, None] // 3 == GROUP // 3) + 9 * np.eye(80)
    scales, same = np.linspace(0.025, 19.975, 400), GROUP[:, None] == GROUP
    covariances = known + scales[:, None, None] ** 2 * same
    solved = np.linalg.solve(covariances, TABLE.y.to_numpy() - 1)
    log_likelihoods = -0.5 * (solved @ (TABLE.y - 1) + np.linalg.slogdet(covariances)[1])
    weights = grid_weights(log_likelihoods + stats.norm.logpdf(scales, 0, 5))
    assert fitted.diagnostics.ok
    assert_matches_grid(fitted["sd(1|g)"], scales, weights)
    assert_mean(fitted["1|g[0]"], weights @ (scales**2 * (solved @ same[0])))


def test_nested_effects_cost_few_steps():
    rng, row = np.random.default_rng(3), np.arange(600)
    table = {"row": row, "brood": row // 3, "site": row // 6}
    table["y"] = rng.poisson(np.exp(3 + sum(rng.normal(0, 0.7, 600)[column] for column in table.values())))
    fitted = cr.regress("y ~ (1 | site) + (1 | brood) + (1 | row)", table, "poisson", seed=1, repair=False)
    assert fitted.sample_stats["n_steps"].mean() < 20


def test_a_single_value_stands_for_every_row(post):
    np.testing.assert_allclose(
        post.expected({"x": 1, "a": "q", "g": [3, 3]}), post.expected(NEW[:1]).repeat(2, 2)
    )
    assert post.predict(x=1, a="q", g=3)["y"].shape == (4, 1000, 1)


def test_many_groups_do_not_push_coefficients_out_of_the_summary():
    table = TABLE.assign(pair=np.arange(80) // 2, kind=np.arange(80) % 9)
    assert "C(kind)[8]" in str(cr.regress("y ~ C(kind) + (1 | pair)", table, seed=1))


def test_a_wide_regression_tries_no_pairs_of_coefficients(monkeypatch):
    table = {f"x{at}": column for at, column in enumerate(np.random.default_rng(1).normal(size=(31, 80)))}
    sites, tried, conditional = (
        sites_of(Formula.of("x0 ~ .", table).problem._statement),
        [],
        groups.conditional,
    )
    monkeypatch.setattr(groups, "conditional", lambda *given: tried.append(given) or conditional(*given))
    found = groups.find(sites, sites.latents[1], may_be_one_group=True)
    assert len(found.members) == len(tried) == 1
