"""Sequential Monte Carlo: particles go from the prior to the posterior as the likelihood's power rises."""

import math

import numpy as np

from credent.engines import walk
from credent.engines.nuts import Density
from credent.engines.pareto import effective_size, normalised
from credent.engines.random import new_stream
from credent.engines.resampling import resampled

# The share of the particles that stays effective at each stage.
_KEPT = 0.7
_BISECTIONS, _SMALLEST_LOG_STEP = 40, -700.0
# Particles move until their correlation with where they began is this low, or has stopped falling.
_FORGOTTEN, _STALLED, _MOST_ROUNDS = 0.1, 0.95, 12


def _next_step(likelihoods: np.ndarray, room: float) -> float:
    """How far the power can rise. The search is in its log, as a first step may be minute."""
    needed = _KEPT * len(likelihoods)
    if effective_size(room * likelihoods) >= needed:
        return room
    low, high = _SMALLEST_LOG_STEP, math.log(room)
    for _ in range(_BISECTIONS):
        middle = 0.5 * (low + high)
        is_gentle = effective_size(math.exp(middle) * likelihoods) >= needed
        low, high = (middle, high) if is_gentle else (low, middle)
    return math.exp(low)


def _memory(before: np.ndarray, after: np.ndarray) -> float:
    """The highest correlation of any coordinate with its earlier value."""
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    spread = np.sqrt((before**2).sum(axis=0) * (after**2).sum(axis=0))
    return float(np.max((before * after).sum(axis=0) / np.where(spread > 0.0, spread, np.inf)))


class Population:
    """One run. It starts from those of `count` draws of the prior that are possible, with their scores."""

    def __init__(
        self,
        density: Density,
        discrete: walk.Discrete,
        continuous: int,
        positions: np.ndarray,
        scores: np.ndarray,
        count: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self._density, self._discrete, self._continuous, self._count = density, discrete, continuous, count
        self.positions, self.scores = positions, scores
        for_walking, for_resampling = seed.spawn(2)
        self._walker = walk.new_walker(positions.shape[1], continuous, new_stream(for_walking))
        self._rng, self._scale = np.random.default_rng(for_resampling), walk.ideal_scale(continuous)
        self.power, self.stages, self.log_evidence = 0.0, 0, 0.0
        # What the evidence's variance would be if the moves made the particles independent.
        self.least_variance = 0.0

    def advance(self) -> None:
        """One stage: raise the power, reweigh, resample and move."""
        likelihoods, room = self.scores[:, 1], 1.0 - self.power
        step = _next_step(likelihoods, room)
        log_weights = step * likelihoods
        self.log_evidence += log_weights.max() - normalised(log_weights).max() - math.log(self._count)
        self.least_variance += max(1.0 / effective_size(log_weights) - 1.0 / self._count, 0.0)
        self.power = 1.0 if step == room else self.power + step
        self.stages += 1
        kept = resampled(log_weights, self._count, self._rng)
        self.positions, self.scores = self.positions[kept], self.scores[kept]
        self._move()

    def _move(self) -> None:
        start, walker, continuous = self.positions.copy(), self._walker, self._continuous
        shape = walk.factor_of(walk.covariance_of(start[:, :continuous]))
        reaches, sweeps, memory = walk.reaches_for(start, self._discrete), 4 + continuous, math.inf
        for _ in range(_MOST_ROUNDS):
            walker.accepted[:] = 0
            steps = walk.Steps(self._scale * shape, reaches, start)
            walk.walk(
                self._density,
                self._discrete,
                steps,
                walker,
                self.power,
                sweeps,
                1,
                self.positions,
                self.scores,
            )
            if continuous:
                self._scale *= walk.rescaling(walker.accepted[0] / (sweeps * self._count), continuous)
            earlier, memory = memory, _memory(start, self.positions)
            if memory < _FORGOTTEN or memory > _STALLED * earlier:
                return

    def choose(self, count: int) -> np.ndarray:
        """Some of the particles, in no order."""
        return self._rng.permutation(self._count)[:count]
