"""The sampler for a posterior of which one number is left, against quadrature."""

import numpy as np
import pytest
from monte_carlo import assert_matches_grid, grid_weights
from scipy import stats

import credent as cr

X = np.linspace(-1, 2, 30)
Y = 1.5 + 0.8 * X + np.sin(11 * X)


@cr.model
def line(m, x, width):
    m.a = cr.StudentT(3, 0, scale=width)
    m.b = cr.Normal(0, sd=1)
    m.sigma = cr.HalfCauchy(scale=1)
    m.y = cr.Normal(m.a + m.b * x, sd=m.sigma)


@pytest.mark.parametrize(("width", "method"), [(2.0, "metropolis"), (0.02, "nuts")])
def test_a_weak_student_prior_is_corrected_for_and_a_strong_one_goes_to_nuts(width, method):
    post = line(x=X, width=width).given(y=Y).fit(seed=1, draws=100_000)
    assert (post.method, post.diagnostics.ok) == (method, True)
    a, b, sigma = np.ix_(np.linspace(-0.5, 3, 900), np.linspace(-1, 3, 100), np.linspace(0.3, 3, 120))
    squares = sum((y - a - b * x) ** 2 for x, y in zip(X, Y, strict=True))
    prior = stats.t.logpdf(a, 3, 0, width) + stats.norm.logpdf(b) + stats.cauchy.logpdf(sigma)
    weights = grid_weights(prior - len(X) * np.log(sigma) - 0.5 * squares / sigma**2)
    for name, points in (("a", a), ("b", b), ("sigma", sigma)):
        assert_matches_grid(post[name], points, weights)


def test_an_improper_scale_is_not_cut_off_at_the_end_of_the_grid():
    @cr.model
    def unbounded(m):
        m.mu = cr.Flat()
        m.sigma = cr.HalfFlat()
        m.y = cr.Normal(m.mu, sd=m.sigma)

    with pytest.warns(cr.ConvergenceWarning, match="sigma"):
        assert not unbounded().given(y=[0.3, 1.2]).fit(seed=1).diagnostics.ok


@pytest.mark.parametrize("rows", [30, 300_000])
def test_modes_on_both_sides_of_a_deep_valley_get_their_weights(rows):
    @cr.model
    def mirrored(m):
        m.a = cr.Normal(0, sd=1)
        m.s = cr.Normal(0.3, sd=1)
        m.y = cr.Normal(m.a, var=m.s**2)

    y = np.random.default_rng(1).normal(size=rows)
    post = mirrored().given(y=y).fit(seed=1, draws=5000)
    half = y.std() * np.exp(np.linspace(-6, 6, 2001) / np.sqrt(rows))
    s = np.concatenate([-half, half])
    spread = -(rows - 2) * np.log(np.abs(s)) - 0.5 * rows * y.var() / s**2
    weights = grid_weights(
        spread + stats.norm.logpdf(y.mean(), 0, np.sqrt(1 + s**2 / rows)) + stats.norm.logpdf(s, 0.3)
    )
    assert post.diagnostics.ok
    assert_matches_grid(post["s"], s, weights)
