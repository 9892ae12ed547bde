"""Compares draws with exact answers, in Monte Carlo standard errors."""

import numpy as np

# Of a thousand comparisons with a correct sampler, all pass 99 times in 100.
MOST_ERRORS = 4.5
BATCHES_A_CHAIN = 50


def assert_mean(values, exact):
    """`values` is by (chain, draw, ...). Returns the standard error, which comes from batch means."""
    batches = values.reshape(len(values) * BATCHES_A_CHAIN, -1, *values.shape[2:]).mean(axis=1)
    error = batches.std(axis=0, ddof=1) / np.sqrt(len(batches))
    misses = (batches.mean(axis=0) - exact) / error
    assert np.abs(misses).max() < MOST_ERRORS, f"off by {np.round(misses, 1)} standard errors"
    return error


def assert_moments(draws, mean, variance):
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, variance)


def grid_weights(log_density):
    weights = np.exp(log_density - log_density.max())
    return weights / weights.sum()


def assert_matches_grid(draws, points, weights, variances=0.0):
    """Quadrature: the variable is `points` with these weights, give or take `variances` at each."""
    mean = (weights * points).sum()
    assert_moments(draws, mean, (weights * ((points - mean) ** 2 + variances)).sum())
