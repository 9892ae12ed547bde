"""Looks for the main mode with many short chains, before the real ones start.

A fit to a wave or an orbit has a minor mode for each way of being out of phase, and these can be far easier
to reach than the main one. If every chain settled in the same, no check could tell.
"""

from collections.abc import Iterator

import numpy as np

from credent.engines.chains import Chains, Whereabouts, negligible_gap
from credent.fitting.job import Job
from credent.graph.node import Node, ancestors
from credent.planning.start import starting_points
from credent.planning.target import Target
from credent.seeds import seed_sequence

_OSCILLATING = frozenset(["ode", "sin", "cos"])
_SCOUTS_IN_A_ROUND, _MOST_ROUNDS, _ENOUGH_FINDS = 16, 8, 3


def may_oscillate(target: Target) -> bool:
    return any(node.op in _OSCILLATING for node in ancestors(term for _, term in target.terms))


class Scouting:
    """Sends out scouts until several have reached modes that could matter."""

    def __init__(self, job: Job, target: Target, chains: Chains) -> None:
        rounds = []
        for seeds in seed_sequence(job.options.seed, "starts").spawn(_MOST_ROUNDS):
            scouts = Chains(
                chains.program,
                seeds.spawn(_SCOUTS_IN_A_ROUND + 1),
                chains.workers,
                chains.max_depth,
                chains.settings,
                chains.arrangements,
            )
            scouts.start_at(*starting_points(target, scouts.evaluate, len(scouts), scouts.rng, job.statement))
            rounds.append(scouts.scout())
            self._all = Whereabouts(*map(np.concatenate, zip(*rounds, strict=True)))
            self._finds = self._all.ends[~self._all.are_lost()]
            if len(self._finds) >= _ENOUGH_FINDS:
                break
        # Warm-up may change the coordinates, so the finds are remembered by their values.
        self._found_values = target.values(self._finds)
        self.starts = self._finds[np.arange(len(chains)) % len(self._finds)]

    def _count_among(self, values: dict[Node, np.ndarray]) -> int:
        """How many finds lie in the mode of these draws."""
        is_near = np.ones(len(self._finds), bool)
        for node, found in self._found_values.items():
            draws = values[node].reshape(-1, node.size)
            # By the extremes and not the mean, whose rounding would set apart an element that is fixed.
            flat, margin = found.reshape(len(found), -1), np.ptp(draws, axis=0) / 2
            is_near &= ((draws.min(axis=0) - margin <= flat) & (flat <= draws.max(axis=0) + margin)).all(
                axis=1
            )
        return int(is_near.sum())

    def doubts(self, values: dict[Node, np.ndarray], log_densities: np.ndarray) -> Iterator[str]:
        """A mode that was found only once suggests others that were not found at all."""
        # If the chains went on climbing, the scouts differed in their progress and not in their modes.
        had_arrived = log_densities.mean() < self._all.levels.max() + negligible_gap(self.starts.shape[1])
        # Chains that start from different finds answer for themselves, through R-hat.
        is_one_start = min(len(self.starts), len(self._finds)) == 1
        if had_arrived and is_one_start and self._count_among(values) < 2:
            yield (
                f"The posterior has many separate modes. Only one of {len(self._all.ends)} starts reached "
                "this one, so a higher one may have been missed. Narrow the priors of frequencies "
                'and rates, or use method="smc".'
            )
