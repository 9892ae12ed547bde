"""What a worker needs in order to compile chains of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from credent.engines.walk import Discrete
from credent.graph.node import Node
from credent.planning.gibbs_steps import Step
from credent.planning.jump_graphs import JumpGraphs


@dataclass(frozen=True)
class Blueprint:
    """The graphs from which chains are compiled: a density, a Gibbs sweep, or both."""

    inputs: Sequence[Node]
    outputs: Sequence[Node] = ()
    settings: Sequence[Node] = ()
    steps: Sequence[Step] = ()
    # For a random walk: its discrete elements, and how many continuous ones come before them.
    walk: tuple[Discrete, int] | None = None
    jumps: JumpGraphs | None = None
