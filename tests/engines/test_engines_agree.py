"""Small textbook problems on which the engines must agree with quadrature, and survive tiny noise."""

import numpy as np
import pytest
from monte_carlo import assert_matches_grid, grid_weights
from scipy import stats

import credent as cr

X = np.linspace(0, 1, 21)
Y = np.random.default_rng(0).normal(6 * X + 2, 2)


@cr.model
def line(m, x):
    m.a = cr.Normal(0, var=100)
    m.b = cr.Normal(0, var=100)
    m.precision = cr.Gamma(0.1, rate=0.1)
    m.y = cr.Normal(m.a * x + m.b, var=1 / m.precision)


@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize("method", ["gibbs", "metropolis", "nuts", "smc"])
def test_a_line_with_unknown_noise_matches_quadrature(method, rewrite):
    design = np.column_stack([X, np.ones_like(X)])
    precisions = np.linspace(0.002, 3, 1500)
    covariances = np.linalg.inv(precisions[:, None, None] * (design.T @ design) + np.eye(2) / 100)
    means = precisions[:, None] * (covariances @ (design.T @ Y))
    spreads, directions = np.linalg.eigh(100 * design @ design.T)
    log_likelihood = stats.norm.logpdf(Y @ directions, 0, np.sqrt(spreads + 1 / precisions[:, None])).sum(
        axis=1
    )
    weights = grid_weights(log_likelihood + stats.gamma(0.1, scale=10).logpdf(precisions))

    post = line(x=X).given(y=Y).fit(method=method, rewrite=rewrite, seed=1)
    assert_matches_grid(post["precision"], precisions, weights)
    for at, name in enumerate("ab"):
        assert_matches_grid(post[name], means[:, at], weights, covariances[:, at, at])


@cr.model
def resistor(m, volts, celsius):
    m.c = cr.Normal(0, sd=0.1)
    m.noise = cr.LogNormal(-10, sd=5)
    m.amps = cr.Normal(volts / (1 + m.c * (celsius - 25)), sd=m.noise)


@pytest.mark.parametrize("seed", range(4))
def test_gaps_are_filled_when_the_noise_is_a_millionth_of_the_prior_width(seed):
    problem = resistor(
        volts=[1.000091, 1.182033, 1.363636, 2.455656, 2.728752, 4.555556], celsius=[26, 27, 25, 30, 31, 50]
    )
    post = problem.given(amps=[0.999092, 1.179673, 1.363636, 2.443439, np.nan, np.nan]).fit(seed=seed)
    assert post.diagnostics.ok
    assert post.mean("c") == pytest.approx(0.001, abs=5e-6)
    assert 2e-7 < np.median(post["noise"]) < 8e-7
    assert post.mean("amps")[4:] == pytest.approx([2.71248, 4.44444], abs=1e-5)
