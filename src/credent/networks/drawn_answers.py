"""One query under many draws of the tables at once: the draw is one more variable, which is never summed."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from credent.contraction.elimination import Factor, TooLargeError, contract_logs
from credent.networks import graphs
from credent.networks.dirichlet import Tables
from credent.networks.layout import Evidence
from credent.networks.network import Network

_DRAW = object()
_FEWEST_EFFECTIVE_DRAWS, _BATCHES = 40, 10


class DrawnQuery:
    def __init__(self, network: Network, targets: Sequence[str], evidence: Evidence) -> None:
        self.network, self.targets = network, targets
        self.fixed = {network.nodes[at] for at in evidence.fixed}
        weights = {network.nodes[at]: likelihood for at, likelihood in evidence.soft.items()}
        for at, state in (evidence.seen | evidence.fixed).items():
            weights[network.nodes[at]] = 1.0 * (np.arange(len(network.states[network.nodes[at]])) == state)
        with np.errstate(divide="ignore"):
            self.findings = {node: Factor((node,), np.log(weight)) for node, weight in weights.items()}

    def tables_needed(self, targets: Sequence[str]) -> list[str]:
        parents = {**self.network.parents, **dict.fromkeys(self.fixed, ())}
        needed = graphs.ancestors(parents, [*targets, *self.findings]) - self.fixed
        return [node for node in self.network.nodes if node in needed]

    def marginals(self, target: str, logs: Tables, draws: int) -> np.ndarray:
        """By (state, draw), from the logs of tables whose first axis is the draw."""
        tables = [
            Factor((_DRAW, *self.network.parents[node], node), logs[node])
            for node in self.tables_needed([target])
        ]
        try:
            joint = contract_logs(
                [Factor((_DRAW,), np.zeros(draws)), *tables, *self.findings.values()], [target, _DRAW]
            )
        except TooLargeError:
            if draws == 1:
                raise
            halves = [(slice(draws // 2), draws // 2), (slice(draws // 2, None), draws - draws // 2)]
            return np.hstack(
                [self.marginals(target, {n: logs[n][part] for n in logs}, size) for part, size in halves]
            )
        weights = np.exp(joint - joint.max(axis=0))
        return weights / weights.sum(axis=0)


def warn_if_correlated(values: Mapping[str, np.ndarray]) -> None:
    """A batch's mean varies as that of its independent draws would, which tells how many they are worth."""
    for node, draws in values.items():
        if (length := draws.shape[1] // _BATCHES) < 10:
            return
        means = draws[:, : length * _BATCHES].reshape(len(draws), _BATCHES, length).mean(axis=2)
        between, within = means.var(axis=1, ddof=1).sum(), draws.var(axis=1).sum()
        if within > 1e-20 and _BATCHES * within < _FEWEST_EFFECTIVE_DRAWS * between:
            warnings.warn(
                f"So many cells are missing that the draws for '{node}' are worth only about "
                f"{_BATCHES * within / between:.0f} independent ones. Ask for more with draws=.",
                RuntimeWarning,
                stacklevel=3,
            )
            return
