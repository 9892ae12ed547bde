"""Causal effects when some nodes are hidden: whether data determine them, and by what formula."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from credent.contraction.elimination import Factor
from credent.errors import DataError, ModelError
from credent.networks import graphs
from credent.networks.adjustment import adjustment_set, adjustment_sets, adjusts
from credent.networks.expressions import Evaluation, Product, free_in, mentioned, spelled
from credent.networks.identification import Identification, NotIdentifiableError
from credent.networks.observations import read_codes
from credent.networks.queries import Queries

__all__ = ["Effect", "NotIdentifiableError", "adjustment_set", "adjustment_sets", "adjusts", "identify"]

MOST_CELLS = 2**26

Weights = Callable[[tuple[str, ...]], np.ndarray]


def identify(
    network: Queries, effect: graphs.Names, do: Any, given: Any = (), hidden: graphs.Names | None = ()
) -> "Effect":
    """P(effect | do, given) as a formula in the nodes that are not hidden. Only the arrows are used.

    `do` and `given` are names, or mappings to the states at which `Effect.evaluate` then works.
    """
    effects, causes, conditions, unseen = map(network.require_nodes, (effect, do, given, hidden))
    if network.factors:
        raise ModelError("Causal questions need arrows, and this network has general factors.")
    if not effects:
        raise ModelError("Name at least one node as the effect.")
    named = [*effects, *causes, *conditions, *dict.fromkeys(unseen)]
    if twice := [node for node in named if named.count(node) > 1]:
        raise ModelError(f"'{twice[0]}' is named twice. A node is one of: effect, set, given or hidden.")
    settings = {node: part[node] for part in (do, given) if isinstance(part, Mapping) for node in part}
    found = Effect(network, effects, causes, conditions, settings)
    try:
        graph = Identification(network.parents, unseen)
        found.terms, found.method = graph.formula(set(effects), set(causes), set(conditions))
    except NotIdentifiableError as error:
        found.reason = str(error)
    return found


class Effect:
    """A causal question and its formula. It is true if it is `identifiable`, and prints either way.

    `method` is "back door", "front door", "general", "no adjustment", "no causal path" or "not identifiable",
    and in the last case `reason` says why.
    """

    def __init__(
        self, network: Queries, effects: tuple, causes: tuple, conditions: tuple, settings: Mapping[str, Any]
    ) -> None:
        self._network, self._settings = network, settings
        self.effects, self.causes, self.conditions = effects, causes, conditions
        self.terms: Product = ()
        self.method, self.reason = "not identifiable", ""

    @property
    def identifiable(self) -> bool:
        """Whether the observed nodes determine the effect. If not, `reason` says why."""
        return not self.reason

    def __bool__(self) -> bool:
        return self.identifiable

    @property
    def formula(self) -> str | None:
        """The effect as text in the observed nodes' probabilities, or None if it is not identifiable."""
        names = {node: str(node) for node in (*self.effects, *self.causes, *self.conditions)}
        return spelled(self.terms, names) if self else None

    def __repr__(self) -> str:
        effects, causes = (", ".join(map(str, nodes)) for nodes in (self.effects, self.causes))
        question = f"P({effects} | {', '.join([f'do({causes})', *map(str, self.conditions)])})"
        return f"{question} = {self.formula}" if self else f"{question} is not identifiable: {self.reason}"

    def evaluate(
        self,
        observed: Any = None,
        do: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> dict[str, dict]:
        """Each effect's marginal, as `answer[node][state]`. The arguments are those of `joint`."""
        joint, states = self.joint(observed, do, given), self._network.states
        return {
            node: dict(zip(states[node], np.einsum(joint, range(joint.ndim), [axis]).tolist(), strict=True))
            for axis, node in enumerate(self.effects)
        }

    def joint(
        self,
        observed: Any = None,
        do: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """The formula's value at these states, with an axis for each effect.

        The formula's probabilities come from `observed`: the frequencies in a table of cases or its file,
        or another network over the observed nodes. By default they are this network's own.
        """
        if not self:
            raise NotIdentifiableError(repr(self))
        network, settings = self._network, {**self._settings, **(do or {}), **(given or {})}
        if settings.keys() != {*self.causes, *self.conditions}:
            wanted = ", ".join(map(str, (*self.causes, *self.conditions)))
            raise ModelError(f"Give a state for each of {wanted} and no other node, in do= and given=.")
        chosen = {n: np.arange(len(network.states[n])) == network.position(n, settings[n]) for n in settings}
        picks = [Factor((node,), 1.0 * chosen[node]) for node in chosen if node in free_in(self.terms)]
        weights = self._weights(network if observed is None else observed)
        one, other = Evaluation(weights, 0.0), Evaluation(weights, 1.0)
        joint = one.product(self.terms, self.effects, picks)
        if not np.allclose(joint, other.product(self.terms, self.effects, picks), 1e-9, 1e-12):
            raise self._unsupported(one, chosen)
        return joint

    def _weights(self, observed: Any) -> Weights:
        network = self._network
        if isinstance(observed, Queries):

            def probabilities(nodes: tuple[str, ...]) -> np.ndarray:
                orders = (
                    [observed.position(node, state) for state in network.states[node]] for node in nodes
                )
                return observed.joint(nodes).table[np.ix_(*orders)]

            return probabilities

        needed = [node for node in network.nodes if node in mentioned(self.terms)]
        codes = read_codes(network, observed, needed)
        columns = {node: codes[:, network.nodes.index(node)] for node in needed}
        for node, column in columns.items():
            if (column < 0).any():
                raise DataError(
                    f"The column '{node}' has a missing cell in row {column.argmin()}, counting from 0. Drop "
                    "such rows, or fit a network to the table and evaluate the formula on that."
                )

        def counts(nodes: tuple[str, ...]) -> np.ndarray:
            shape = [len(network.states[node]) for node in nodes]
            if math.prod(shape) > MOST_CELLS:
                raise DataError(
                    f"The formula needs {math.prod(shape):,} cells, and the limit is {MOST_CELLS:,}. "
                    "Merge some states, or fit the network and query it."
                )
            cells = np.ravel_multi_index([columns[node] for node in nodes], shape)
            return np.bincount(cells, minlength=math.prod(shape)).reshape(shape).astype(float)

        return counts

    def _unsupported(self, evaluation: Evaluation, chosen: Mapping[str, np.ndarray]) -> DataError:
        """Name a condition that never occurs, by preference one that agrees with the question."""
        states = self._network.states
        cases = (
            dict(zip(nodes, at, strict=True)) for nodes, gaps in evaluation.gaps for at in np.argwhere(gaps)
        )
        case = max(cases, key=lambda c: all(chosen[n][c[n]] for n in c if n in chosen), default={})
        example = ", ".join(f"{node}={states[node][at]}" for node, at in case.items())
        return DataError(
            f"The formula {self.formula} conditions on a case that never occurs, "
            f"such as {example or 'the one given'}. "
            "Collect more cases, or fit a network with a prior and evaluate the formula on that."
        )
