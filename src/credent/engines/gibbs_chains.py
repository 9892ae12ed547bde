"""Several chains of Gibbs sweeps."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from credent.engines import gibbs, nuts
from credent.engines.chains import Run, filled
from credent.engines.random import new_stream
from credent.engines.runtime import Workers
from credent.graph.node import Node

_WARM_UP = 500


class Sweeper(Protocol):
    """A compiled sweep, and what is needed around it."""

    sweep: gibbs.Sweep
    cycles: float

    def put(self, walker: gibbs.Walker, node: Node, value: np.ndarray) -> None: ...

    def require_sound(self, walker: gibbs.Walker) -> None:
        """Raise an error if a step has failed."""


class GibbsChains:
    """To repair, a sweep is what a leapfrog step is under NUTS: the unit in which work is counted."""

    def __init__(
        self,
        sweeper: Sweeper,
        walkers: Sequence[gibbs.Walker],
        width: int,
        seeds: Sequence[np.random.SeedSequence],
        workers: Workers,
    ) -> None:
        """Draws are the first `width` numbers of the state."""
        self._sweeper, self._walkers, self._width, self._workers = sweeper, walkers, width, workers
        self._streams = [new_stream(seed) for seed in seeds]
        self.step_cycles = sweeper.cycles
        self.gradient_count = 0

    def _run(self, count: int, thin: int, is_warm_up: bool, label: str) -> Run:
        shape = (len(self._walkers), count)
        draws, statistics = (
            np.empty((*shape, self._width * (not is_warm_up))),
            np.zeros((*shape, nuts.STATISTICS)),
        )
        statistics[..., nuts.STEPS] = thin

        def step(chain: int, start: int, stop: int) -> int:
            walker, stream, halt = self._walkers[chain], self._streams[chain], self._workers.halt
            row = gibbs.run(
                self._sweeper.sweep, walker, stream, is_warm_up, thin, start, stop, draws[chain], halt
            )
            self._sweeper.require_sound(walker)
            return row

        run = Run(draws, draws[:, :0], statistics)
        run = filled(run, step, self._workers, label, thin * self.step_cycles, is_warm_up)
        self.gradient_count += int(run.statistics[..., nuts.STEPS].sum())
        return run

    def warm_up(self, target: float, reparametrisation: object, effort: int = 1) -> None:
        self._run(_WARM_UP * effort**2, 1, True, "Warming up")

    def sample(self, count: int, thin: int = 1, label: str = "Sampling") -> Run:
        return self._run(count, thin, False, label)
