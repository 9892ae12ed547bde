"""The checks for modes that no chain reached raise no alarm where there is only one."""

import numpy as np
from monte_carlo import MOST_ERRORS
from scipy import special, stats

import credent as cr


def test_the_empty_neck_of_a_funnel_is_no_missed_mode():
    counts = np.array([2, 3, 1, 4, 6, 2, 0, 3, 5, 2])

    @cr.model
    def rates(m):
        m.tau = cr.LogNormal(-1, sd=1)
        m.effect = cr.Normal(0, sd=m.tau, shape=10)
        m.y = cr.Poisson(log_rate=1 + m.effect)

    estimate = rates().given(y=counts).fit(seed=1).log_evidence()
    scores = np.linspace(-5, 5, 401)
    weights = special.softmax(-0.5 * scores**2)
    log_rates = 1 + np.exp(scores - 1)[:, None, None] * scores
    given_tau = (stats.poisson.pmf(counts[:, None], np.exp(log_rates)) @ weights).prod(axis=1)
    assert abs(estimate.value - np.log(weights @ given_tau)) < MOST_ERRORS * estimate.error


def test_elements_that_are_known_do_not_set_scouts_apart():
    rng, x = np.random.default_rng(1), np.linspace(0, 3, 30)
    w = rng.normal(size=30)

    @cr.model
    def wave(m):
        m.phase, m.w = cr.Normal(0, sd=0.3), cr.StudentT(5, 0, scale=1, shape=30)
        m.y = cr.StudentT(5, np.sin(x + m.phase) + m.w, scale=0.3)

    problem = wave().given(y=np.sin(x) + w + rng.normal(0, 0.3, 30), w=np.r_[np.nan, w[1:]])
    assert problem.fit(chains=1, seed=1).diagnostics.ok
