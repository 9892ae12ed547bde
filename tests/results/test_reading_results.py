"""What a user reads and types back: printed tables, and the names of elements."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import credent as cr

GROUPS, Y = ["x", "x", "y", "z"], [0.3, 1.1, -0.4, 2.0]


@cr.model
def grouped(m, g, is_scale_known=True):
    m.a = cr.Normal(0, sd=1, over=g)
    m.shares = cr.Dirichlet(np.arange(1.0, 7).reshape(2, 3))
    m.sigma = 1.0 if is_scale_known else cr.LogNormal(0, sd=0.3)
    m.y = cr.Normal(m.a[g], sd=m.sigma)


@pytest.fixture(scope="module")
def exact():
    return grouped(g=GROUPS).given(y=Y).fit(seed=1)


@pytest.fixture(scope="module")
def sampled():
    return grouped(g=GROUPS, is_scale_known=False).given(y=Y).fit(seed=1)


def test_tables_print_every_column_in_a_narrow_terminal(exact, sampled, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pd.option_context("display.max_columns", 0, "display.width", 80):
        for table in (sampled.summary(), cr.compare({"known": exact, "unknown": sampled}).round(3)):
            assert set(table.columns) <= set(str(table).split())
            assert isinstance(table, pd.DataFrame)


def test_each_name_in_a_summary_gives_its_figures(exact, sampled):
    for post in (exact, sampled):
        for name, row in post.summary().iterrows():
            figures = [post.mean(name), post.sd(name), *post.interval(name)]
            np.testing.assert_allclose(figures, row[["mean", "sd", "2.5%", "97.5%"]].astype(float), rtol=1e-9)
    assert list(sampled.summary("a[y]", "shares[1,2]").index) == ["a[y]", "shares[1, 2]"]
    np.testing.assert_array_equal(sampled["a[y]"], sampled["a"][..., 1])


def test_an_element_of_an_exact_posterior_is_exact(exact):
    assert exact.marginal("a[x]").cdf(0) == pytest.approx(stats.norm.cdf(0, 1.4 / 3, 3**-0.5))


def test_an_element_of_a_point_estimate_has_its_standard_error():
    assert grouped(g=GROUPS).given(y=Y).fit(method="map").sd("a[x]") == pytest.approx(3**-0.5, rel=1e-4)


def test_an_unknown_element_lists_the_known_ones(exact):
    with pytest.raises(cr.UnknownNameError, match=r"no element named 'a\[w\]'.*a\[x\], a\[y\]"):
        exact.mean("a[w]")


def test_simulations_and_predictions_have_summaries(sampled):
    for draws in (grouped(g=GROUPS).simulate(draws=200, seed=1), sampled.predict(g=["x", "new"], seed=1)):
        table, y = draws.summary(prob=0.5), draws["y"].reshape(-1, draws["y"].shape[-1])[:, 1]
        expected = {
            "mean": y.mean(),
            "sd": y.std(ddof=1),
            "25%": np.quantile(y, 0.25),
            "75%": np.quantile(y, 0.75),
        }
        assert table.loc["y[1]"].to_dict() == pytest.approx(expected)
        assert draws.mean("y[1]") == pytest.approx(y.mean())
