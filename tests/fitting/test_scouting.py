"""Posteriors with many minor modes, which chains reach more easily than the main one."""

import numpy as np
import pytest
from monte_carlo import assert_matches_grid, grid_weights

import credent as cr
from credent.engines.chains import Whereabouts


@cr.model
def wave(m, t, highest):
    m.frequency = cr.Uniform(0, highest)
    m.phase = cr.Normal(0, sd=0.3)
    m.y = cr.Normal(np.sin(m.frequency * t + m.phase), sd=0.3)


def readings(span, frequency):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, span, 40)
    return t, rng.normal(np.sin(frequency * t), 0.3)


@pytest.mark.parametrize("seed", range(4))
def test_the_main_mode_of_a_wave_is_found(seed):
    t, y = readings(10, 3.1)
    frequency, phase = np.meshgrid(np.linspace(0, 5, 2001), np.linspace(-1, 1, 81))
    misses = y - np.sin(frequency[..., None] * t + phase[..., None])
    weights = grid_weights(-0.5 * ((misses**2).sum(axis=-1) + phase**2) / 0.3**2)
    post = wave(t=t, highest=5).given(y=y).fit(seed=seed)
    assert post.diagnostics.ok
    assert_matches_grid(post["frequency"], frequency, weights)


@pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("chains", [1, 4])
def test_a_search_among_thousands_of_modes_does_not_pass_in_a_wrong_one(seed, chains):
    t, y = readings(2000, 4.3)
    post = wave(t=t, highest=5).given(y=y).fit(seed=seed, chains=chains, repair=False)
    assert not post.diagnostics.ok or post.mean("frequency") == pytest.approx(4.3, abs=1e-3)


def test_a_low_but_wide_mode_is_not_lost():
    levels, ends = np.array([0.0, -30.0, -30.0, -5.0]), np.zeros((4, 2))
    assert Whereabouts(ends, levels, np.array([0, 25, 0, 0])).are_lost().tolist() == [0, 0, 1, 0]
    assert not Whereabouts(ends, levels, np.full(4, np.nan)).are_lost().any()
