"""Answers that are averaged over drawn graphs. A graph is a matrix of truth values by parent and child."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credent.errors import FitError, tails_of
from credent.networks.labelled import names_in
from credent.structure.data import Cases

# Errors come from the means of consecutive runs of draws, since a chain's draws are not independent.
_BATCHES = 16


class AveragedAnswer(dict):
    """`answer[node][state]` is a probability, or for numbers `answer[node]` has a "mean" and an "sd".

    Attributes:
        errors: Laid out alike, the standard errors that come of using only so many graphs.
        log_evidence: The log probability, or density, of what was given.
    """

    exact = False
    errors: dict[str, dict[Any, float]]
    log_evidence: float


class Contrast(NamedTuple):
    """Which effect is asked for. `change` is empty, and `state` None, for the defaults."""

    cause: str
    outcome: str
    change: tuple
    state: Any


@dataclass(frozen=True, eq=False)
class Effect:
    """Posterior draws of a causal effect. It is exactly 0 in graphs with no path from cause to outcome."""

    meaning: str
    draws: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.draws.mean())

    @property
    def sd(self) -> float:
        return float(self.draws.std())

    @property
    def probability_nonzero(self) -> float:
        return float((self.draws != 0).mean())

    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        low, high = np.quantile(self.draws, tails_of(prob, FitError)).tolist()
        return low, high

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        low, high = self.interval()
        return (
            f"{self.meaning}: {self.mean:.3g} (95% interval {low:.3g} to {high:.3g}). "
            f"The probability of any effect is {self.probability_nonzero:.2f}."
        )


def paths(graphs: np.ndarray) -> np.ndarray:
    """Whether a directed path leads from one node to another, by Warshall's method on packed bits."""
    reach = np.packbits(graphs, axis=2, bitorder="little")
    for node in range(graphs.shape[1]):
        leads_there = reach[:, :, node // 8, None] >> node % 8 & 1
        reach |= leads_there * reach[:, None, node]
    return np.unpackbits(reach, axis=2, count=graphs.shape[2], bitorder="little").view(bool)


def blankets(graphs: np.ndarray) -> np.ndarray:
    """The share of the graphs in which two nodes are in one family."""
    nodes = graphs.shape[1]
    families = ((graph | np.eye(nodes, dtype=bool)).astype(np.float32) for graph in graphs)
    return sum(each @ each.T > 0 for each in families) * (1 - np.eye(nodes)) / len(graphs)


def pruned(graphs: np.ndarray, wanted: list[int], fixed: list[int]) -> np.ndarray:
    """Without edges into fixed nodes, or that lead to no wanted node. Many graphs are then equal."""
    cut = graphs.copy()
    cut[:, :, fixed] = False
    matters = paths(cut)[:, :, wanted].any(axis=2)
    matters[:, wanted] = True
    return cut & matters[:, None, :]


def weighted_means(values: np.ndarray, log_evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Means over draws, their errors, and the log evidence. What is given is evidence about the graph too."""
    weights = np.exp(log_evidence - log_evidence.max())
    means = weights @ values / weights.sum()
    batches = np.array_split(weights[:, None] * (values - means) / weights.sum(), min(_BATCHES, len(values)))
    spread = np.square([batch.sum(axis=0) for batch in batches]).sum(axis=0)
    errors = np.sqrt(spread * len(batches) / max(len(batches) - 1, 1))
    return means, errors, float(log_evidence.max() + np.log(weights.mean()))


def checked_question(cases: Cases, targets: Any, given: Any, do: Any) -> tuple[list[str], dict, dict]:
    if isinstance(targets, Mapping):
        raise FitError("The first argument lists the variables to ask about. Pass evidence as given={...}.")
    asked = [cases.names[at] for at in dict.fromkeys(map(cases.index, names_in(targets) or cases.names))]
    for name, values in (("given", given), ("do", do)):
        if not (values is None or isinstance(values, Mapping)):
            raise FitError(f"{name}= takes a dict of variables and their values, but it is {values!r}.")
    given, do = ({str(name): value for name, value in (each or {}).items()} for each in (given, do))
    for name in given.keys() & do.keys():
        raise FitError(f"'{name}' is in both given and do. A variable is either observed or set.")
    return asked, given, do
