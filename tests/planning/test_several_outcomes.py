"""Models with several outcomes to a row, against algebra done by hand."""

import numpy as np
import pytest
from scipy import stats

import credent as cr
from credent.graph.evaluate import evaluate_once
from credent.planning import plan
from credent.planning.sites import sites_of


def test_each_outcome_gets_its_own_coefficients():
    @cr.model
    def model(m, x):
        m.w = cr.Normal(0, sd=1, shape=(2, 3))
        m.y = cr.Normal(x @ m.w, sd=1)

    x, y = np.split(np.random.default_rng(0).normal(size=(60, 5)), [2], axis=1)
    post = model(x=x).given(y=y).fit(draws=10, seed=1)
    np.testing.assert_allclose(post.mean("w"), np.linalg.solve(x.T @ x + np.eye(2), x.T @ y))


@pytest.mark.parametrize("spelling", ["cov", "chol", "precision", "inverse"])
def test_labels_that_pick_a_matrix_are_summed_out_row_by_row(spelling):
    covariances = np.array([[[1.0, 0.8], [0.8, 1.0]], [[2.0, -1.0], [-1.0, 1.5]]])
    keyword, matrices, wrap = {
        "cov": ("cov", covariances, np.positive),
        "chol": ("chol", np.linalg.cholesky(covariances), np.positive),
        "precision": ("precision", np.linalg.inv(covariances), np.positive),
        "inverse": ("precision", covariances, np.linalg.inv),
    }[spelling]

    @cr.model
    def model(m):
        m.z = cr.Categorical([0.4, 0.6], shape=50)
        m.y = cr.MultivariateNormal(0, **{keyword: wrap(cr.constant(matrices)[m.z])})

    y = np.random.default_rng(0).normal(size=(50, 2))
    post = model().given(y=y).fit("exact", draws=10, seed=1)
    first, second = (stats.multivariate_normal.pdf(y, cov=cov) for cov in covariances)
    np.testing.assert_allclose(post.mean("z"), 0.6 * second / (0.4 * first + 0.6 * second))
    assert post.log_evidence().value == pytest.approx(np.log(0.4 * first + 0.6 * second).sum())


def test_slopes_by_group_on_a_single_predictor():
    @cr.model
    def model(m, x, g):
        m.w = cr.Normal(0, sd=1, shape=(2, 1, 3))
        m.y = cr.Normal(np.einsum("np,npk->nk", x, m.w[g]), sd=1)

    (x, y), g = np.split(np.random.default_rng(0).normal(size=(60, 4)), [1], axis=1), np.arange(60) % 2
    problem = model(x=x, g=g).given(y=y)
    expected = [x[g == at].T @ y[g == at] / (np.sum(x[g == at] ** 2) + 1) for at in range(2)]
    np.testing.assert_allclose(problem.fit(draws=10, seed=1).mean("w"), expected)
    assert "sufficient statistics" in problem.explain()


def planned_likelihood(problem, **values):
    sites = plan.solve(sites_of(problem._statement))
    point = {site.value: values[site.name] for site in sites.latents}
    terms = [term for site in sites.likelihoods for term in site.terms()] + [f for _, f in sites.factors]
    return sum(evaluate_once(term, point).sum() for term in terms)


def test_a_vectors_mean_may_be_built_as_a_table_and_flattened():
    table, gains, y = np.random.default_rng(0).normal(size=(3, 8))

    @cr.model
    def model(m):
        m.b = cr.StudentT(4, 0, scale=1)
        m.v = cr.Gamma(3, rate=2)
        m.y = cr.MultivariateNormal((m.b * table.reshape(4, 2)).ravel() * gains, cov=m.v * np.eye(8) + 0.5)

    expected = stats.multivariate_normal.logpdf(y, 0.7 * table * gains, 1.3 * np.eye(8) + 0.5)
    assert planned_likelihood(model().given(y=y), b=0.7, v=1.3) == pytest.approx(expected)


def test_a_product_with_one_element_may_be_added_to_every_row():
    x, y = np.split(np.random.default_rng(0).normal(size=(20, 3)), [1], axis=1)

    @cr.model
    def model(m):
        m.w = cr.StudentT(4, 0, scale=1, shape=(1, 2))
        m.b = cr.StudentT(4, 0, scale=1)
        m.y = cr.MultivariateNormal(m.b * x + m.w @ np.ones((2, 1)), cov=np.eye(2))

    found = planned_likelihood(model().given(y=y), w=[[0.2, 0.3]], b=0.7)
    assert found == pytest.approx(stats.norm.logpdf(y, 0.7 * x + 0.5).sum())
