"""Faults that other tools have shipped, where they would lie between the parts that other tests cover."""

import numpy as np
import pytest
from monte_carlo import assert_matches_grid, assert_mean, assert_moments, grid_weights
from scipy import stats

import credent as cr


def test_the_fit_loo_and_draws_agree_on_a_bound():
    @cr.model
    def bounded(m):
        m.rate = cr.Gamma(4, rate=2)
        m.count = cr.Poisson(m.rate).truncated(lower=1, upper=4)

    values, rates = np.arange(1, 5), np.linspace(0.01, 12, 2000)
    masses = stats.poisson(rates[:, None]).pmf(values)
    masses /= masses.sum(axis=1, keepdims=True)
    log_joint = stats.gamma(4, scale=0.5).logpdf(rates) + np.log(masses).sum(axis=1)
    post = bounded().given(count=values).fit("nuts", seed=1)
    assert_matches_grid(post["rate"], rates, grid_weights(log_joint))
    assert_mean(post.predict(seed=1)["count"][..., :1] == values, grid_weights(log_joint) @ masses)
    left_out = [grid_weights(log_joint - np.log(mass)) @ mass for mass in masses.T]
    assert np.exp(post.loo().elpd_i) == pytest.approx(left_out, rel=0.05)

    at_two = bounded().do(rate=2.0)
    assert [np.exp(at_two.log_density(count=k)) for k in values] == pytest.approx(
        [1 / 3, 1 / 3, 2 / 9, 1 / 9]
    )
    assert_mean(at_two.simulate(4000, seed=1)["count"][None], 19 / 9)


@pytest.mark.parametrize("method", ["exact", "nuts", "gibbs"])
def test_counts_past_32_bits_are_fitted_saved_and_predicted(method, tmp_path):
    @cr.model
    def events(m):
        m.rate = cr.Gamma(2, rate=1e-9)
        m.count = cr.Poisson(m.rate)

    counts = [2**32 + 1, 2.0**32 - 70_000, 2**32 + 50_001]
    events().given(count=counts).fit(method, seed=1).save(tmp_path / "fit.nc")
    post, (mean, variance) = (
        cr.load(tmp_path / "fit.nc", events),
        stats.gamma(2 + sum(counts), scale=1 / 3).stats(),
    )
    assert_moments(post["rate"], mean, variance)
    assert post["count"][0, 0].tolist() == counts
    assert_moments(post.predict(seed=1)["count"], mean, mean + variance)


def test_predictions_repeat_at_any_thread_count_and_are_independent_of_the_chains():
    @cr.model
    def level(m):
        m.mu = cr.Cauchy(0, scale=1, shape=2)
        m.y = cr.Normal(m.mu, sd=1)

    posts = [level().given(y=[0.5, 1.0]).fit(seed=1, threads=threads) for threads in (1, 2, 8)]
    # The same seed for the fit and the prediction is the case that could share a stream.
    first, *others = (post.predict(seed=1)["y"] for post in posts)
    assert all(np.array_equal(first, other) for other in others)
    streams = np.concatenate([posts[0]["mu"][..., 0], (first - posts[0]["mu"])[..., 0]])
    assert np.abs(np.corrcoef(streams) - np.eye(8))[4:].max() < 4.5 / np.sqrt(1000)
