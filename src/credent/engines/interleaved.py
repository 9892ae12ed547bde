"""NUTS for the continuous variables, with a Gibbs sweep over the discrete ones before each transition.

The discrete values are the last inputs of the density, which NUTS leaves alone. They are kept with each draw,
so whatever warm-up evaluates again is evaluated at the discrete values that the draw had.
"""

from collections.abc import Sequence

import numpy as np

from credent.compiler.native import kernel
from credent.engines import nuts
from credent.engines.chains import Chains
from credent.engines.gibbs import Sweep, Walker, gain_at, sweep_once
from credent.engines.gibbs_chains import Sweeper, memory_of
from credent.engines.nuts import TUNE_NOTHING, Coordinates, Density, Settings, State, refresh
from credent.engines.runs import Rows
from credent.graph.node import Node

_run_nuts = nuts.run.function


@kernel
def run(
    sweep: Sweep,
    walker: Walker,
    thin: int,
    density: Density,
    coordinates: Coordinates,
    state: State,
    rng: np.ndarray,
    settings: Settings,
    start: int,
    stop: int,
    draws: np.ndarray,
    gradients: np.ndarray,
    statistics: np.ndarray,
    halt: np.ndarray,
) -> int:
    size = len(state.position)
    for row in range(start, stop):
        for _ in range(thin):
            for at in range(size):
                walker.state[at] = state.position[at]
            if not sweep_once(
                sweep, walker, rng, 0.0 if settings.tuning == TUNE_NOTHING else gain_at(row), halt
            ):
                return row
            for at in range(size, draws.shape[1]):
                draws[row, at] = density.workspace[at] = walker.state[at]
            refresh(density, coordinates, state)
            _run_nuts(
                density, coordinates, state, rng, settings, row, row + 1, draws, gradients, statistics, halt
            )
            if halt[0]:
                return row
    return stop


class InterleavedChains(Chains):
    def interleave(self, sweeper: Sweeper, walkers: Sequence[Walker]) -> None:
        """The walkers' states must start as the density's inputs do."""
        self._sweeper, self._walkers = sweeper, walkers
        # A sweep is paid for once in a trajectory, which has some eight steps.
        self.step_cycles += sweeper.cycles / 8

    def set(self, setting: Node, value: np.ndarray) -> None:
        super().set(setting, value)
        for walker in self._walkers:
            self._sweeper.put(walker, setting, value)

    def _move_to(self, chain: int, position: np.ndarray) -> None:
        super()._move_to(chain, position)
        self._walkers[chain].state[: len(position)] = position

    def memory(self, chain: int) -> list[np.ndarray]:
        return [*super().memory(chain), *memory_of(self._walkers[chain])]

    def _advance(self, chain: int, *arguments: object) -> int:
        return run(*arguments)

    def advance(self, rows: Rows, settings: Settings, chain: int, start: int, stop: int) -> int:
        walker, arguments = (
            self._walkers[chain],
            self._arguments(rows, settings._replace(thin=1), chain, start, stop),
        )
        row = self._advance(chain, self._sweeper.sweep, walker, settings.thin, *arguments)
        self._sweeper.require_sound(walker)
        return row
