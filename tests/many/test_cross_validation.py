"""Cross-validation against the conditionals of a joint normal."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import credent as cr

RNG = np.random.default_rng(5)
SITE = RNG.permutation(np.repeat(list("abcdef"), 4))
X = RNG.normal(size=24)
SAME_SITE = SITE[:, None] == SITE
COVARIANCE = 4 * np.outer(X, X) + 4 + 0.64 * SAME_SITE + np.eye(24)
TABLE = {"site": SITE, "x": X, "y": np.linalg.cholesky(COVARIANCE) @ RNG.normal(size=24)}
DRAWS = 5000


@cr.model
def sites(m, x, site):
    m.level = cr.Normal(0, sd=2)
    m.slope = cr.Normal(0, sd=2)
    m.effect = cr.Normal(0, sd=0.8, over=site)
    m.y = cr.Normal(m.level + m.slope * x + m.effect[site], sd=1)


def assert_matches_closed_form(found, y=TABLE["y"]):
    for at in range(len(found.folds)):
        held, rest = found.row[found.fold == at], found.row[found.fold != at]
        gain = np.linalg.solve(COVARIANCE[np.ix_(rest, rest)], COVARIANCE[np.ix_(rest, held)]).T
        variance = np.diag(COVARIANCE[np.ix_(held, held)] - gain @ COVARIANCE[np.ix_(rest, held)])
        exact = stats.norm.logpdf(y[held], gain @ y[rest], np.sqrt(variance))
        # The draws are independent, and the second moment of a normal density over them has a closed form.
        second = stats.norm.pdf(y[held], gain @ y[rest], np.sqrt(variance - 0.5)) / np.sqrt(4 * np.pi)
        error = np.sqrt((second / np.exp(2 * exact) - 1) / (4 * DRAWS))
        assert (np.abs(found.elpd_i[found.fold == at] - exact) < 4.5 * error).all()


def test_k_folds():
    found = cr.cross_validate(sites, TABLE, observe="y", folds=5, draws=DRAWS, seed=1)
    assert found.ok and sorted(np.bincount(found.fold)) == [4, 5, 5, 5, 5]
    assert_matches_closed_form(found)
    assert found.se == pytest.approx(np.sqrt(24 * found.elpd_i.var()))
    with ThreadPoolExecutor(2) as pool:
        again = cr.cross_validate(sites, TABLE, observe="y", folds=5, draws=DRAWS, seed=1, executor=pool)
    np.testing.assert_array_equal(again.elpd_i, found.elpd_i)


@pytest.mark.parametrize("folds", [None, 3])
def test_a_group_that_is_left_out_comes_from_the_population(folds):
    found = cr.cross_validate(sites, TABLE, "y", by="site", folds=folds, draws=DRAWS, seed=1)
    assert len(found.folds) == (folds or 6) and (found.fold[:, None] == found.fold)[SAME_SITE].all()
    assert_matches_closed_form(found)
    totals = [found.elpd_i[label == SITE].sum() for label in "abcdef"]
    assert found.se == pytest.approx(np.sqrt(6 * np.var(totals)))


def test_given_folds_and_missing_observations():
    y = np.where(np.arange(24) % 4 == 0, np.nan, TABLE["y"])
    found = cr.cross_validate(sites, TABLE | {"y": y}, "y", folds=np.arange(24) % 4, draws=DRAWS, seed=1)
    np.testing.assert_array_equal(found.row, np.flatnonzero(~np.isnan(y)))
    assert_matches_closed_form(found, y)


def test_a_fold_for_each_row_agrees_with_loo():
    table = TABLE | {"x": np.where(np.arange(24) == 3, np.nan, X)}
    found = cr.cross_validate("y ~ x", table, folds=23, missing="drop", seed=1)
    loo = cr.regress("y ~ x", table, missing="drop", seed=1).loo()
    assert found.names == loo.names and 3 not in found.row
    # Each estimates a point's log density to within a few hundredths.
    np.testing.assert_allclose(found.elpd_i, loo.elpd_i, atol=0.15)


def test_failed_checks_are_reported():
    with pytest.warns(cr.ConvergenceWarning, match="2 of 2 folds FAILED"):
        found = cr.cross_validate("y ~ x", TABLE, family="student", folds=2, draws=20, seed=1)
    assert not found.ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to the number of rows, 24"),
        ({"folds": 7, "by": "site"}, "number of groups, 6"),
        ({"folds": [0, 1]}, "cover 2 rows"),
        ({"folds": [0] * 24}, "only one fold"),
        ({"method": "map"}, "gives a point"),
        ({"observe": None}, "needs an observed variable"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(cr.CredentError, match=message):
        cr.cross_validate(sites, TABLE, **{"observe": "y"} | options)
