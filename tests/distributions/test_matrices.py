"""Distributions over matrices, standing alone."""

import numpy as np
import pytest
from distribution_table import COV
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import credent as cr


@pytest.mark.parametrize(("dim", "eta", "expected"), [(2, 3, -0.0645385211375712), (3, 1, -1.59631259113886)])
def test_the_normalising_constant_of_lkj(dim, eta, expected):
    assert cr.LKJ(dim, eta).logpdf(np.eye(dim)) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("eta", [0.5, 4.0])
def test_every_correlation_has_the_same_beta_marginal(eta):
    draws = cr.LKJ(5, eta).sample(5000, seed=1)
    assert_array_equal(np.diagonal(draws, axis1=1, axis2=2), 1)
    marginal = stats.beta(eta + 1.5, eta + 1.5, -1, 2)
    for row, column in zip(*np.tril_indices(5, -1), strict=True):
        assert stats.kstest(draws[:, row, column], marginal.cdf).pvalue > 1e-6


def test_a_mixture_of_matrices():
    mixture = cr.Mixture([0.4, 0.6], cr.Wishart([4, 9], COV))
    expected = 0.4 * stats.wishart(4, COV).pdf(COV) + 0.6 * stats.wishart(9, COV).pdf(COV)
    assert_allclose(mixture.logpdf([COV]), [np.log(expected)])


def test_refusals():
    with pytest.raises(cr.ModelError, match="at least 2"):
        cr.LKJ(2.5, 1)
    with pytest.raises(cr.ShapeError, match="matrices of shape"):
        cr.LKJ(2, 1).logpdf(np.eye(3))
    with pytest.raises(cr.ShapeError, match="square"):
        cr.Wishart(5, np.ones((2, 3)))
