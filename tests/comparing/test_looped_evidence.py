"""The evidence of a model with a Python loop gets the rewrites that its fit got."""

import numpy as np
from monte_carlo import MOST_ERRORS
from scipy import stats

import credent as cr


def test_looped_effects_are_integrated_out_of_the_evidence():
    y = np.random.default_rng(1).normal(0, 1.5, 150)

    @cr.model
    def schools(m):
        m.tau = cr.Uniform(0, 3)
        for i in range(len(y)):
            m[f"theta_{i}"] = cr.Normal(0, sd=m.tau)
            m[f"y_{i}"] = cr.Normal(m[f"theta_{i}"], sd=1)

    estimate = schools().given(**{f"y_{i}": value for i, value in enumerate(y)}).fit(seed=1).log_evidence()
    tau = 3 * (np.arange(600) + 0.5) / 600
    exact = np.log(stats.norm.pdf(y, 0, np.hypot(tau, 1)[:, None]).prod(axis=1).mean())
    # With the effects left in, the error is many times as large.
    assert estimate.error < 0.005
    assert abs(estimate.value - exact) < MOST_ERRORS * estimate.error
