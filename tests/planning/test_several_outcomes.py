"""A regression with a column of coefficients for each outcome, against the normal equations."""

import numpy as np

import credent as cr


def test_each_outcome_gets_its_own_coefficients():
    @cr.model
    def model(m, x):
        m.w = cr.Normal(0, sd=1, shape=(2, 3))
        m.y = cr.Normal(x @ m.w, sd=1)

    x, y = np.split(np.random.default_rng(0).normal(size=(60, 5)), [2], axis=1)
    post = model(x=x).given(y=y).fit(draws=10, seed=1)
    np.testing.assert_allclose(post.mean("w"), np.linalg.solve(x.T @ x + np.eye(2), x.T @ y))
