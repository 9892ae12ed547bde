"""Turns weighted draws into equally weighted ones."""

import numpy as np


def resampled(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Which draws to keep, by systematic resampling. They stay in order, so copies lie together."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    levels = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return np.searchsorted(cumulative, np.minimum(levels, np.nextafter(cumulative[-1], 0.0)), side="right")
