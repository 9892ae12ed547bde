"""Compiles the chains that take NUTS in turns with other steps, here or on a worker."""

from collections.abc import Sequence

import numpy as np

from credent.compiler.program import Program, value_and_gradient
from credent.engines.interleaved import InterleavedChains
from credent.engines.jumping_chains import JumpingChains
from credent.engines.runs import IN_PLACE, Arrangements
from credent.engines.runtime import Workers
from credent.fitting.blueprint import Blueprint
from credent.fitting.sweeps import CompiledSweep
from credent.language.simulate import Values


class Interleaving:
    def __init__(self, plan: Blueprint) -> None:
        self._settings, self._program = plan.settings, Program(plan.inputs, plan.outputs, plan.settings)
        self._sweeper, self._jumps = CompiledSweep(plan.steps, plan.inputs), None
        if (graphs := plan.jumps) is not None:
            self._jumps = (
                Program(graphs.inputs, graphs.priors, plan.settings),
                Program(graphs.inputs, value_and_gradient(graphs.rest, graphs.moved), plan.settings),
                graphs.places,
            )

    def chains(
        self,
        starts: Sequence[Values],
        seeds: Sequence[np.random.SeedSequence],
        workers: Workers,
        max_depth: int,
        arrangements: Arrangements = IN_PLACE,
    ) -> InterleavedChains:
        """`starts` holds the inputs and settings of each chain."""
        common = self._program, seeds, workers, max_depth, self._settings, arrangements
        chains = InterleavedChains(*common) if self._jumps is None else JumpingChains(self._jumps, *common)
        chains.interleave(self._sweeper, [self._sweeper.new_walker(start) for start in starts])
        return chains
