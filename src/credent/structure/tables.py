"""Given a graph over categories: its tables, and the queries and effects that they answer."""

import math
from functools import lru_cache

import numpy as np

from credent.contraction.elimination import Factor, contract
from credent.errors import FitError
from credent.networks import dirichlet
from credent.networks.answers import Marginal
from credent.networks.graphs import ancestors
from credent.networks.layout import position_among
from credent.networks.learning import MOST_CELLS
from credent.networks.network import Network
from credent.structure.averaging import AveragedAnswer, Contrast, Effect, pruned, weighted_means
from credent.structure.data import Cases
from credent.structure.prior import named_parents
from credent.structure.scores import distinct_rows

_CELLS_AT_ONCE = 2**16


class TableModels:
    """Each table has BDeu's Dirichlet posterior, from the rows in which its node was not set."""

    def __init__(self, cases: Cases, ess: float) -> None:
        self._cases, self._ess = cases, ess
        self._states = dict(zip(cases.names, cases.states or (), strict=True))
        self._counts = lru_cache(maxsize=2048)(self._count)

    def _count(self, node: str, parents: tuple[str, ...]) -> np.ndarray:
        shape = [len(self._states[name]) for name in (*parents, node)]
        if (cells := math.prod(shape)) > MOST_CELLS:
            raise FitError(
                f"The table of '{node}' under {len(parents)} parents would have {cells:,} cells, and the "
                f"limit is {MOST_CELLS:,}. Learn again with a lower max_parents."
            )
        columns = [self._cases.index(name) for name in (*parents, node)]
        rows = self._cases.values[:, columns][~self._cases.intervened[:, columns[-1]]]
        counts = np.bincount(np.ravel_multi_index(tuple(rows.T), shape), minlength=cells)
        return counts.reshape(shape) + self._ess / cells

    def network(self, graph: np.ndarray, needed: list[int] | None = None) -> Network:
        """With posterior mean tables. If only some nodes are `needed`, others with no children go."""
        parents = named_parents(self._cases.names, graph)
        if needed is not None:
            kept = {self._cases.names[at] for at in [*needed, *np.flatnonzero(graph.any(axis=1))]}
            parents = {node: above for node, above in parents.items() if node in kept}
        tables = dirichlet.means({node: self._counts(node, above) for node, above in parents.items()})
        return Network.from_arrays({node: self._states[node] for node in parents}, parents, tables)

    def _responses(
        self, graph: np.ndarray, cause: str, outcome: str, count: int, random: np.random.Generator
    ) -> np.ndarray:
        """P(outcome | do(cause)) by draw of the tables, cause and outcome. The draw is one more variable."""
        parents, draw = named_parents(self._cases.names, graph), object()
        counts = {n: self._counts(n, parents[n]) for n in ancestors(parents, [outcome]) - {cause}}
        at_once, parts = max(_CELLS_AT_ONCE // sum(table.size for table in counts.values()), 1), []
        for size in np.diff([*range(0, count, at_once), count]):
            logs = {
                n: dirichlet.draw_logs(np.repeat(counts[n][None], size, 0), random) for n in sorted(counts)
            }
            factors = [Factor((draw, *parents[node], node), np.exp(logs[node])) for node in logs]
            parts.append(contract(factors, [draw, cause, outcome])[0])
        responses = np.concatenate(parts)
        return responses / responses.sum(axis=2, keepdims=True)

    def query(self, graphs: np.ndarray, targets: list[str], given: dict, do: dict) -> AveragedAnswer:
        given, do = ({n: self._cases.as_state(n, value) for n, value in each.items()} for each in (given, do))
        needed = [self._cases.index(name) for name in (*targets, *given, *do)]
        different, which = distinct_rows(pruned(graphs, needed, list(map(self._cases.index, do))))
        answers = [self.network(graph, needed).query(targets, given=given, do=do) for graph in different]
        values = np.array([[p for node in targets for p in each[node].values()] for each in answers])
        log_evidence = np.array([each.log_evidence for each in answers])
        answer = AveragedAnswer()
        means, errors, answer.log_evidence = weighted_means(values[which], log_evidence[which])
        answer.update(self._by_state(targets, means))
        answer.errors = self._by_state(targets, errors)
        return answer

    def _by_state(self, targets: list[str], values: np.ndarray) -> dict[str, dict]:
        remaining, marginals = iter(values.tolist()), {}
        for node in targets:
            marginals[node] = Marginal({state: next(remaining) for state in self._states[node]})
            marginals[node].node = node
        return dict(marginals)

    def effect(self, graphs: np.ndarray, question: Contrast, random: np.random.Generator) -> Effect:
        cause, outcome, change, state = question
        levels, states = self._states[cause], self._states[outcome]
        change = tuple(self._cases.as_state(cause, value) for value in change)
        old, new = (position_among(levels, value, cause) for value in change or (levels[0], levels[-1]))
        chosen = -1 if state is None else position_among(states, state, outcome)
        start, end = self._cases.index(cause), self._cases.index(outcome)
        (different, which), draws = distinct_rows(pruned(graphs, [end], [start])), np.zeros(len(graphs))
        for at in np.flatnonzero(different[:, start].any(axis=1)):
            responses = self._responses(different[at], cause, outcome, (which == at).sum(), random)
            draws[which == at] = responses[:, new, chosen] - responses[:, old, chosen]
        event = f"P({outcome} = {states[chosen]})"
        return Effect(f"Change in {event} when {cause} is set to {levels[new]}, not {levels[old]}", draws)
