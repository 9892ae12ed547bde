"""A thin ridge is told from separate modes, and chains that are penned in part of one do not pass."""

import numpy as np
import pytest
from monte_carlo import assert_matches_grid, grid_weights
from scipy import stats

import credent as cr

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")


def verdict(declare):
    return str(cr.model(declare)().given(y=3.0).fit(draws=200, seed=1, repair=False).diagnostics)


@pytest.mark.parametrize("combine", [np.add, np.hypot])
def test_a_thin_ridge_is_named(combine):
    def declare(m):
        m.a, m.b = cr.LogNormal(0, sd=1), cr.LogNormal(0, sd=1)
        m.y = cr.Normal(combine(m.a, m.b), sd=0.0003)

    assert "thin ridge" in (told := verdict(declare)) and "several modes" not in told


def test_modes_of_a_simplex_are_not_a_ridge():
    def declare(m):
        m.shares = cr.Dirichlet([1, 1])
        m.other = cr.Normal(0, sd=1, shape=2)
        m.y = cr.Normal(10 * abs(m.shares[0] - 0.5) + 0.01 * np.sin(m.other).sum(), sd=0.1)

    assert "several modes" in verdict(declare)


@pytest.mark.parametrize(("width", "seed"), [(0.0003, 1), (0.003, 2), (0.003, 3), (0.03, 1)])
def test_a_fit_of_an_arc_passes_only_if_it_is_right(width, seed):
    @cr.model
    def arc(m):
        m.a, m.b = cr.LogNormal(0, sd=1), cr.LogNormal(0, sd=1)
        m.y = cr.Normal(np.hypot(m.a, m.b), sd=width)

    post = arc().given(y=3.0).fit(seed=seed)
    assert post.diagnostics.ok or width < 0.03
    if post.diagnostics.ok:
        radius, angle = 3 + width * np.linspace(-5, 5, 41)[:, None], np.linspace(0, np.pi / 2, 2000)[1:-1]
        a, b = radius * np.cos(angle), radius * np.sin(angle)
        logs = stats.lognorm.logpdf([a, b], 1).sum(axis=0) + stats.norm.logpdf(3, radius, width)
        assert_matches_grid(post["a"], a, grid_weights(logs + np.log(radius)))
