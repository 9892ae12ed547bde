"""Takes chains' turns on the workers of an executor.

Workers are sent the planned graphs, never the model function or machine code. So they sample exactly the
density that was traced here, and each compiles it for its own processor.
"""

import io
import pickle
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from credent.compiler.program import Program
from credent.engines.adaptive_walk import AdaptiveChain, AdaptiveChains
from credent.engines.batches import density_of
from credent.engines.chains import Chains
from credent.engines.gibbs_chains import GibbsChains
from credent.engines.nuts import Settings
from credent.engines.runs import Mover, Rows, new_rows, restore, take_turn
from credent.engines.runtime import Workers, single_threaded_blas
from credent.executors import Crew
from credent.fitting.blueprint import Blueprint
from credent.fitting.interleaving import Interleaving
from credent.fitting.sweeps import CompiledSweep
from credent.graph.axes import PLAIN
from credent.graph.node import LITERAL, Node, ancestors
from credent.graph.routine import Routine

# These are known by their identity, which a plain pickle would lose.
_SINGLETONS = {"plain": PLAIN, "literal": LITERAL}


def _routine(nodes: Sequence[Node], inputs: list[Node], output: Node) -> Routine:
    routine = Routine.__new__(Routine)
    vars(routine).update(inputs=inputs, output=output, _derived={})
    return routine


class _GraphPickler(cloudpickle.Pickler):
    """Nodes must come after their arguments, or a long chain of them would overflow the stack."""

    def persistent_id(self, value: object) -> str | None:
        return "plain" if value is PLAIN else "literal" if value is LITERAL else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Routine):
            # It goes without the machine code that it has gathered here.
            return _routine, (ancestors([value.output]), value.inputs, value.output)
        return super().reducer_override(value)


class _GraphUnpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> object:
        return _SINGLETONS[name]


def _packed(blueprint: Blueprint) -> bytes:
    roots, steps = list(blueprint.outputs), []
    roots += blueprint.jumps.priors + blueprint.jumps.rest if blueprint.jumps else []
    for step in blueprint.steps:
        roots += step.results + ([step.grouping.log_densities] if step.grouping else [])
        # A compiled sweep needs its members only to name them in an error.
        members: Any = [SimpleNamespace(item=str(site.item)) for site in step.members]
        steps.append(replace(step, members=members, free={}))
    buffer = io.BytesIO()
    _GraphPickler(buffer).dump((ancestors(roots), replace(blueprint, steps=steps)))
    return buffer.getvalue()


class _Workshop:
    """A worker's compiled code, and for each of its threads a spare chain that stands in for any other."""

    def __init__(self, packed: bytes) -> None:
        # The planner registers primitives that the graphs may hold.
        import credent.planning.plan  # noqa: F401

        self._blueprint = plan = _GraphUnpickler(io.BytesIO(packed)).load()[1]
        with single_threaded_blas:
            self._compiled: Interleaving | Program | CompiledSweep
            if not plan.outputs:
                self._compiled = CompiledSweep(plan.steps, plan.inputs)
            elif plan.steps or plan.jumps:
                self._compiled = Interleaving(plan)
            else:
                self._compiled = Program(plan.inputs, plan.outputs, plan.settings)
        self._own = threading.local()

    def _new_chain(self, max_depth: int) -> Mover:
        compiled, plan = self._compiled, self._blueprint
        seeds, workers = np.random.SeedSequence(0).spawn(2), Workers(1)
        start = np.zeros(sum(node.size for node in plan.inputs))
        if isinstance(compiled, CompiledSweep):
            return GibbsChains(compiled, [compiled.new_walker({})], len(start), seeds[:1], workers)
        chains: Chains
        if isinstance(compiled, Interleaving):
            chains = compiled.chains([{}], seeds, workers, max_depth)
        elif plan.walk is None:
            chains = Chains(compiled, seeds, workers, max_depth, plan.settings)
        else:
            discrete, continuous = plan.walk
            walker = AdaptiveChain(density_of(compiled), discrete, continuous, start, np.zeros(2), seeds[0])
            return AdaptiveChains([walker])
        chains.start_at(start[None], np.zeros((1, chains.size)))
        return chains

    def turn(
        self, settings: Settings, guidance: list[np.ndarray], memory: list[np.ndarray], start: int, stop: int
    ) -> tuple[Rows, list[np.ndarray]]:
        if not hasattr(self._own, "chain"):
            self._own.chain = self._new_chain(settings.max_depth)
        chain = self._own.chain
        chain.follow(0, guidance)
        restore(chain.memory(0), memory)
        with single_threaded_blas:
            rows = take_turn(chain, settings, 0, start, stop)
        return rows, [array.copy() for array in chain.memory(0)]


def crew_for(executor: Any, blueprint: Blueprint) -> Crew:
    return Crew(executor, partial(_Workshop, _packed(blueprint)))


def turn_on(
    crew: Crew, halt: np.ndarray, mover: Mover, settings: Settings, chain: int, start: int, stop: int
) -> Rows:
    """As `take_turn`. The chain changes only once a result is back, so a lost worker loses nothing."""
    arguments = settings, mover.guidance(chain), mover.memory(chain), start, stop
    found = crew.call(_Workshop.turn, *arguments, unless=lambda: bool(halt[0]))
    if found is None:
        return new_rows(mover, settings, 0)
    restore(mover.memory(chain), found[1])
    return found[0]
