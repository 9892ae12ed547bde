import numpy as np
import pytest
from arviz_stats.base import array_stats

from credent.engines.pareto import effective_size, smoothed


@pytest.mark.parametrize("count", [100, 4000])
@pytest.mark.parametrize("spread", [0.3, 1.0, 4.0])
def test_smoothing_equals_arviz(count, spread):
    log_weights = spread * np.random.default_rng(count).standard_normal(count)
    # ArviZ takes log likelihoods, whose negatives are the log weights.
    expected, expected_k = array_stats.psislw(-log_weights)
    found, k = smoothed(log_weights)
    assert k == pytest.approx(float(expected_k), abs=1e-8)
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_equal_weights_have_no_tail():
    found, k = smoothed(np.full(1000, 3.0))
    assert k == -np.inf
    assert effective_size(found) == pytest.approx(1000)


def test_too_few_draws_with_weight_cannot_be_trusted():
    assert smoothed(np.r_[0.0, -1.0, np.nan, np.full(1000, -np.inf)])[1] == np.inf
    assert smoothed(np.full(1000, -np.inf))[1] == np.inf
    assert smoothed(np.arange(10.0))[1] == np.inf
