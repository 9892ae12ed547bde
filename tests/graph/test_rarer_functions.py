"""Less common NumPy and SciPy functions on random values, against the libraries' own results."""

import numpy as np
import pytest
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist

import credent as cr

X = np.array([[0.3, 1.9, 0.7, 2.4], [1.1, 0.2, 3.0, 0.9]])
CALLS = {
    "insert": lambda x: np.insert(x[0], 0, 0),
    "insert random values": lambda x: np.insert(x, [1, 3], x[:, :2], axis=1),
    "pad": lambda x: np.pad(x, ((0, 0), (1, 2))),
    "pad with two values": lambda x: np.pad(x[0], 1, constant_values=(0, 1)),
    "pad with edges": lambda x: np.pad(x, 1, mode="edge"),
    "split": lambda x: np.split(x, 2, axis=1)[1],
    "array_split": lambda x: np.array_split(x[0], 3)[0],
    "take_along_axis": lambda x: np.take_along_axis(x, np.array([[3], [1]]), axis=1),
    "searchsorted": lambda x: np.searchsorted([0.3, 1.0, 2.4], x),
    "searchsorted from the right": lambda x: np.searchsorted(np.cumsum(x[0]), [0.3, 2.5], side="right"),
    "digitize": lambda x: np.digitize(x, [0.3, 1.0, 2.4]),
    "digitize falling": lambda x: np.digitize(x, [2.4, 1.0, 0.3]),
    "digitize falling, right": lambda x: np.digitize(x, [2.4, 1.0, 0.3], right=True),
    "trapezoid": lambda x: np.trapezoid(x, [0, 1, 3, 7]),
    "trapezoid down columns": lambda x: np.trapezoid(x, [1, 4], axis=0),
    "running log-sum": lambda x: np.logaddexp.accumulate(x, axis=1),
    "running maximum": lambda x: np.maximum.accumulate(x),
    "linspace": lambda x: np.linspace(x[0], 5, 3),
    "binom": lambda x: special.binom(np.ceil(x), 2) + special.binom(x + 1, 1.5),
    "boxcox": lambda x: special.boxcox(X, x - 0.3),
    "bessel": lambda x: np.i0(x) + special.i1(-x) + special.i0e(x) + special.i1e(x),
}


def value_of(call):
    @cr.model
    def model(m):
        m.x = cr.Normal(0, sd=1, shape=X.shape)
        m.result = call(m.x)

    return model


@pytest.mark.parametrize("name", CALLS)
def test_values_agree_with_the_library(name):
    @cr.model
    def model(m):
        m.one = cr.DiscreteUniform(1, 1)
        m.result = CALLS[name](m.one * X)

    np.testing.assert_allclose(model().simulate(draws=1, seed=1)["result"][0], CALLS[name](X), rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda x: stats.norm.cdf(x), r"cr\.Normal\(mean, sd=sd\)\.cdf"),
        (lambda x: cdist(x, x), r"np\.linalg\.norm"),
        (lambda x: linalg.cholesky(x[:, :2]), r"np\.linalg for SciPy"),
        (lambda x: np.array([x[0], x[1]]), r"np\.stack"),
        (lambda x: np.insert(x, x[0, 0] > 0, 1.0), "must not depend on a random variable"),
        (lambda x: np.split(x, 3), "cannot take shape"),
    ],
)
def test_a_refusal_names_the_remedy_for_that_library(call, remedy):
    with pytest.raises(cr.CredentError, match=remedy):
        value_of(call)()
