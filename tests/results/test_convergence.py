import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats, dataarray_stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from credent.results.convergence import convergence, energy_fraction, monte_carlo_errors

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SHAPES = [(4, 1000), (4, 501), (1, 101), (2, 64), (3, 11), (2, 7), (2, 5), (2, 4)]


def autoregressive(rng, shape, correlation):
    return lfilter([1.0], [1.0, -correlation], rng.normal(size=shape), axis=1)


def awkward_draws(shape):
    rng = np.random.default_rng(shape)
    chain = np.arange(shape[0])[:, None]
    balanced = rng.permutation(np.arange(shape[0] * shape[1]) % 2).reshape(shape)
    columns = [
        rng.normal(size=shape),
        rng.standard_cauchy(size=shape),
        1e6 + rng.normal(size=shape),
        rng.normal(size=shape) + 3 * chain,
        rng.normal(size=shape) * (1 + 3 * chain),
        rng.poisson(3, size=shape),
        rng.normal(size=shape).round(1),
        balanced,
        np.maximum(autoregressive(rng, shape, 0.8), -1),
        *(autoregressive(rng, shape, correlation) for correlation in (-0.9, -0.3, 0.5, 0.95, 1.0)),
    ]
    return np.stack([column for column in columns if np.ptp(column) > 0], axis=-1)


def arviz(function, draws, **options):
    with np.errstate(all="ignore"):
        return getattr(dataarray_stats, function)(xr.DataArray(draws, dims=["chain", "draw", "k"]), **options)


@pytest.mark.parametrize("shape", SHAPES)
def test_r_hat_and_effective_sizes_equal_arviz(shape):
    draws = awkward_draws(shape)
    result = convergence(draws)
    assert_allclose(result.r_hat, arviz("rhat", draws, method="rank"), rtol=1e-9)
    assert_allclose(result.ess_bulk, arviz("ess", draws), rtol=1e-9)
    assert_allclose(result.ess_tail, arviz("ess", draws, method="tail"), rtol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_monte_carlo_errors_equal_arviz(shape):
    draws = awkward_draws(shape)
    mcse_mean, mcse_sd = monte_carlo_errors(draws)
    assert_allclose(mcse_mean, arviz("mcse", draws), rtol=1e-9)
    # ArviZ 0.8 divides by the effective size of the mean; this is the formula of its later versions.
    squares = (draws - draws.mean(axis=(0, 1))) ** 2
    variance_of_variance = squares.var(axis=(0, 1)) / arviz("ess", draws, method="sd")
    assert_allclose(mcse_sd, np.sqrt(variance_of_variance / squares.mean(axis=(0, 1))) / 2, rtol=1e-9)


def test_independent_normal_draws_have_the_textbook_errors():
    draws = np.random.default_rng(1).normal(scale=2, size=(4, 10_000, 1))
    assert_allclose(monte_carlo_errors(draws), [[2 / 200], [2 / 200 / np.sqrt(2)]], rtol=0.05)


def test_a_long_slow_chain_has_the_known_effective_size():
    draws = autoregressive(np.random.default_rng(2), (2, 100_000, 1), 0.98)
    assert_allclose(convergence(draws).ess_bulk, 200_000 * 0.02 / 1.98, rtol=0.15)


def test_chains_stuck_at_different_values_fail():
    result = convergence(np.broadcast_to(np.arange(4.0)[:, None, None], (4, 1000, 1)))
    assert result.r_hat[0] > 1e6
    assert result.ess_bulk[0] < 5


def test_constant_and_non_finite_columns_give_nan_and_leave_the_others_alone():
    draws = np.random.default_rng(3).normal(size=(4, 101, 6))
    draws[:, :, 0] = 0.1
    draws[1, 50, 1], draws[2, 7, 3], draws[0, 0, 4] = np.nan, np.inf, -np.inf
    for function in (convergence, monte_carlo_errors):
        result = np.array(function(draws))
        assert np.isnan(result[:, [0, 1, 3, 4]]).all()
        assert_allclose(result[:, [2, 5]], function(draws[:, :, [2, 5]]), rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("shape", [(4, 3, 2), (1, 1, 2), (4, 0, 2), (0, 10, 2), (4, 10, 0)])
def test_too_few_draws_give_nan(shape):
    draws = np.random.default_rng(4).normal(size=shape)
    for values in (*convergence(draws), *monte_carlo_errors(draws)):
        assert_array_equal(values, np.full(shape[2], np.nan), strict=True)


def test_any_layout_gives_the_same_answer():
    draws = np.random.default_rng(5).normal(size=(3, 2000, 40))[:, ::2, ::-2]
    original = draws.copy()
    result = np.array(convergence(draws))
    for column in range(draws.shape[2]):
        alone = original[:, :, [column]].copy()
        alone.flags.writeable = False
        assert_allclose(result[:, [column]], convergence(alone), rtol=1e-12)
    assert_array_equal(draws, original)


def test_memory_does_not_grow_with_the_columns():
    column = np.random.default_rng(6).normal(size=(4, 1000, 1))
    convergence(column)
    tracemalloc.start()
    convergence(np.broadcast_to(column, (4, 1000, 500)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6e6


def test_energy_fraction_equals_arviz():
    energy = autoregressive(np.random.default_rng(7), (4, 500), 0.7)
    assert_allclose(energy_fraction(energy), array_stats.bfmi(energy), rtol=1e-12)


def test_energy_fraction_is_nan_where_undefined():
    energy = np.array([[0.1, 0.1, 0.1], [1, np.inf, 2], [1, np.nan, 2], [0, 1, 2]])
    assert_array_equal(energy_fraction(energy), [np.nan, np.nan, np.nan, 1])
    assert np.isnan(energy_fraction(energy[:, :1])).all()


def test_importing_leaves_the_slow_libraries_alone():
    script = "import sys, credent.results.convergence; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"scipy.stats", "scipy.special", "pandas", "arviz_stats"} & set(loaded.split())
