"""Completes the draws of the sampled variables with those of all the others, each when first used."""

import numpy as np

from credent.graph.node import Node, settle
from credent.language.simulate import Values, draw
from credent.language.statement import Statement
from credent.seeds import seed_sequence


class Completion:
    """Call it with a random variable's node to get its draws, by (draw, ...)."""

    def __init__(self, statement: Statement, sampled: Values, count: int, seed: int) -> None:
        self._statement, self._values, self._count, self._seed = statement, dict(sampled), count, seed

    def __call__(self, node: Node) -> np.ndarray:
        statement, values = self._statement, self._values
        if node not in values:
            needed = statement.joint.ancestors_of({node.attr})
            for name in statement.joint.random:
                if name in needed and statement.variable(name) not in values:
                    values[statement.variable(name)] = self._make(name)
        return values[node]

    def _make(self, name: str) -> np.ndarray:
        node, observation = self._statement.variable(name), self._statement.observations.get(name)
        if observation is not None and observation.missing is None:
            return settle(observation.values[None], node.kind)
        # Each variable has its own stream, so the order in which they are asked for does not matter.
        rng = np.random.default_rng(seed_sequence(self._seed, f"completion of {name}"))
        draws = draw(self._statement.joint[name], node.shape, self._values, self._count, rng)
        if observation is not None and observation.missing is not None:
            draws[:, ~observation.missing] = observation.values[~observation.missing]
        return draws
