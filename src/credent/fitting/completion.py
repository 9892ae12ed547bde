"""Completes the draws of the sampled variables with those of all the others, each when first needed."""

from collections.abc import Sequence

import numpy as np

from credent.compiler.program import Program
from credent.engines.drawing import draw_all
from credent.engines.runtime import single_threaded_blas
from credent.fitting.options import require_memory
from credent.graph.clock import Stopwatch
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, ancestors, settle
from credent.language.simulate import Values, draw, draw_from
from credent.language.statement import Statement
from credent.planning.elimination import Elimination
from credent.seeds import seed_sequence

# Eliminated variables with more values than this, over all draws, wait until they are asked for.
MOST_VALUES_DRAWN_AT_ONCE = 5e7
# Below this many operations NumPy has finished before a compiler would have.
_FEWEST_COMPILED_OPERATIONS = 3e6


class Completion:
    """Call it with a random variable's node to get its draws, by (draw, ...).

    Each variable has its own random stream, so the order in which they are asked for does not matter.
    """

    def __init__(
        self, statement: Statement, sampled: Values, eliminated: Sequence[Elimination], count: int, seed: int
    ) -> None:
        self._statement, self._values, self._count, self._seed = statement, dict(sampled), count, seed
        self._eliminated = eliminated

    def is_large(self, record: Elimination) -> bool:
        return self._count * sum(node.size for node in record.variables) > MOST_VALUES_DRAWN_AT_ONCE

    def draw_back(self, wanted: set[Node], stopwatch: Stopwatch) -> None:
        """Draw these eliminated variables. Each depends only on what was eliminated after it."""
        wanted = {node for node in wanted if node not in self._values}
        needed = []
        for record in self._eliminated if wanted else ():
            if not wanted.isdisjoint(record.variables) and record.variables[0] not in self._values:
                wanted.update(record.parents)
                needed.append(record)
        for record in reversed(needed):
            names = ", ".join(node.attr for node in record.variables)
            require_memory(
                f"The draws of {names}", 8 * self._count * sum(node.size for node in record.variables)
            )
            with single_threaded_blas:
                self._values |= self._drawn(
                    record, seed_sequence(self._seed, f"drawing back {names}"), stopwatch
                )

    def _drawn(self, record: Elimination, seed: np.random.SeedSequence, stopwatch: Stopwatch) -> Values:
        count, rng, known = (
            self._count,
            np.random.default_rng(seed),
            {node: self._values[node] for node in record.parents},
        )
        if not record.expressions:
            return {
                v: draw_from(record.conditionals[v](), v.shape, known, count, rng) for v in record.variables
            }
        nodes, roots = list(record.expressions), list(record.expressions.values())
        if (
            count * sum(node.size for node in ancestors(roots) if not node.is_data)
            < _FEWEST_COMPILED_OPERATIONS
        ):
            noise = {node: rng.random((count, *node.shape)) for node in record.uniforms}
            noise |= {node: rng.standard_normal((count, *node.shape)) for node in record.normals}
            found = evaluate(roots, known | noise)
        else:
            with stopwatch.running("compile"):
                program = Program([*known, *record.uniforms, *record.normals], roots)
            dtype = np.int64 if all(node.kind == "int" for node in nodes) else np.float64
            flat = draw_all(program, known, record.uniforms, record.normals, count, dtype, seed)
            found = np.split(flat, np.cumsum([node.size for node in nodes])[:-1], axis=1)
        return {
            node: settle(values, node.kind).reshape(len(values), *node.shape)
            for node, values in zip(nodes, found, strict=True)
        }

    def __call__(self, node: Node) -> np.ndarray:
        statement, values = self._statement, self._values
        self.draw_back({node}, Stopwatch())
        if node not in values:
            observation = statement.observations.get(node.attr)
            if observation is not None and observation.missing is None:
                return settle(observation.values[None], node.kind)
            needed = statement.joint.ancestors_of({node.attr})
            nodes = [statement.variable(name) for name in statement.joint.random if name in needed]
            self.draw_back(set(nodes), Stopwatch())
            for other in nodes:
                if other not in values:
                    values[other] = self._forward(other)
        return values[node]

    def _forward(self, node: Node) -> np.ndarray:
        name, observation = node.attr, self._statement.observations.get(node.attr)
        if observation is not None and observation.missing is None:
            return self(node)
        rng = np.random.default_rng(seed_sequence(self._seed, f"completion of {name}"))
        draws = draw(self._statement.joint[name], node.shape, self._values, self._count, rng)
        if observation is not None and observation.missing is not None:
            draws[:, ~observation.missing] = observation.values[~observation.missing]
        return draws
