"""Compiles the steps of a Gibbs sweep, and lays them out as the tables that its kernel reads."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from credent.compiler.layout import aligned_zeros
from credent.compiler.memory import PADDING
from credent.compiler.program import Program
from credent.engines import gibbs, moves
from credent.errors import FitError
from credent.graph.node import Node, variables_in
from credent.planning.gibbs_steps import Step

# Moves of several elements together are tried for about this many processor cycles in each sweep.
_CYCLES_FOR_JOINT_MOVES = 3e4
_CYCLES_A_CALL, _CYCLES_AN_ELEMENT = 40.0, 40.0
# About how often a move runs its program for each column.
_RUNS = {"slice": 8, "walk": 4, "enumerate": 3}


def _starts(nodes: Sequence[Node]) -> dict[Node, int]:
    return dict(zip(nodes, accumulate((node.size for node in nodes), initial=0), strict=False))


class CompiledSweep:
    """The state starts with the nodes `first`, end to end. Any others that the steps use come after."""

    def __init__(self, steps: Sequence[Step], first: Sequence[Node]) -> None:
        self._steps = steps
        self._programs = [self._compile(step) for step in steps]
        reads = [self._reads(step, program) for step, program in zip(steps, self._programs, strict=True)]
        nodes = list(dict.fromkeys([*first, *(node for own in reads for node in own)]))
        self._start_of, self._size = _starts(nodes), sum(node.size for node in nodes)
        self._integers: list[np.ndarray] = [np.zeros(0, np.int64)]
        self._values: list[float] = []
        self._integer_count = self._workspace_size = 0
        # A rough count of the processor cycles in one sweep.
        self.cycles = _CYCLES_A_CALL
        rows = [self._row(*parts) for parts in zip(steps, self._programs, reads, strict=True)]
        table = np.array(rows, np.int64, ndmin=2)[: len(rows)]
        self.sweep = gibbs.Sweep(table, np.concatenate(self._integers), np.array(self._values, float))

    @staticmethod
    def _compile(step: Step) -> Program:
        outputs = step.results + ([step.grouping.log_densities] if step.grouping else [])
        noise = [*step.uniforms, *step.normals]
        used = dict.fromkeys([*(step.grouping.places if step.grouping else ()), *variables_in(outputs)])
        for node in noise:
            used.pop(node, None)
        return Program([*used, *noise], outputs)

    @staticmethod
    def _reads(step: Step, program: Program) -> list[Node]:
        return program.inputs[: len(program.inputs) - len(step.uniforms) - len(step.normals)]

    def _in_state(self, nodes: Iterable[Node]) -> np.ndarray:
        parts = [self._start_of[node] + np.arange(node.size) for node in nodes]
        return np.concatenate([np.zeros(0, np.int64), *parts])

    def _columns(self, step: Step, reads: list[Node]) -> tuple[np.ndarray, np.ndarray]:
        """The places in the workspace of the elements that a step moves, and the domain of each column."""
        places, domains, start_of = [np.zeros(0, np.int64)], [], _starts(reads)
        for node, own in step.grouping.places.items() if step.grouping else ():
            values = step.domains.get(node, ())
            places.append(np.where(own < 0, -1, start_of[node] + own).ravel())
            domains += [len(self._values), len(values)] * len(own)
            self._values.extend(values)
        return np.concatenate(places), np.array(domains, np.int64)

    def _row(self, step: Step, program: Program, reads: list[Node]) -> list[int]:
        count, width = (step.grouping.count, step.grouping.width) if step.grouping else (0, 1)
        cycles = program.cycles + _CYCLES_A_CALL + _CYCLES_AN_ELEMENT * (count or program.output_size)
        span, runs = step.span, width * _RUNS.get(step.kind, 1)
        if step.kind == "together":
            span = runs = int(np.clip(_CYCLES_FOR_JOINT_MOVES / cycles, 2, 4 * width))
        self.cycles += runs * cycles
        lists = [self._in_state(reads), self._in_state(step.written), *self._columns(step, reads)]
        edges = list(accumulate(map(len, lists), initial=self._integer_count))
        self._integers += lists
        self._integer_count, workspace = edges[-1], self._workspace_size
        self._workspace_size += -(-len(program.new_workspace()) // PADDING) * PADDING
        noise = [sum(node.size for node in nodes) for nodes in (step.uniforms, step.normals)]
        code = [gibbs.KINDS.index(step.kind), program.address, program.table.ctypes.data]
        return [*code, workspace, program.output_start, *noise, count, span, *edges]

    def new_walker(self, values: Mapping[Node, np.ndarray]) -> gibbs.Walker:
        groups = max((step.grouping.count for step in self._steps if step.grouping), default=0)
        # The padding keeps two chains off the same cache line.
        walker = gibbs.Walker(
            np.zeros(self._size + PADDING),
            np.ones(self._size + PADDING),
            aligned_zeros((self._workspace_size,)),
            np.zeros((moves.SCRATCH_ROWS, groups + PADDING)),
            np.zeros(1, np.int64),
        )
        for node, value in values.items():
            self.put(walker, node, value)
        return walker

    def put(self, walker: gibbs.Walker, node: Node, value: np.ndarray | float) -> None:
        if node in self._start_of:
            walker.state[self._start_of[node] :][: node.size] = np.ravel(value)

    def require_sound(self, walker: gibbs.Walker) -> None:
        if walker.fault[0]:
            subject = " and ".join(str(site.item) for site in self._steps[walker.fault[0] - 1].members)
            raise FitError(
                f"Gibbs sampling met a state at which the conditional distribution of {subject} is improper "
                "or cannot be computed. Give it a proper prior, centre any predictor that is far from zero, "
                'or use method="auto".'
            )
