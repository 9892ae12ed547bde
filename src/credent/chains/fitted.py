"""The posterior of a transition matrix, given observed sequences: an independent Dirichlet for each row."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from credent.chains.chain import MarkovChain, count_of
from credent.chains.matrices import dense, square
from credent.chains.states import States
from credent.distributions import Beta
from credent.errors import DataError, tails_of
from credent.inputs.columns import Column, as_column
from credent.results.posterior import Estimate
from credent.seeds import seed_sequence

_MOST_STATES = 5000


def _columns(sequences: Any) -> list[Column]:
    """A string is a sequence of characters, but a list of strings is one sequence of labels."""
    if not np.iterable(sequences) or isinstance(sequences, Mapping) or hasattr(sequences, "columns"):
        raise DataError(
            f"Expected a sequence of states or a list of sequences, but got a {type(sequences).__name__}. "
            "From a table, pass one column, or a list with a column for each subject."
        )
    items = list(sequences) if isinstance(sequences, str | Iterator) else sequences
    first = next(iter(items), None)
    is_array = hasattr(first, "__array__") and np.iterable(first) and not isinstance(first, str)
    parts = items if is_array or isinstance(first, list | tuple | range) else [items]
    columns = [as_column(part, f"sequence {at}") for at, part in enumerate(parts)]
    if wrong := [at for at, column in enumerate(columns) if column.values.ndim != 1]:
        raise DataError(f"Sequence {wrong[0]} is not a flat list of states. Give each as one number or word.")
    return columns


def _labels_in(columns: list[Column]) -> list:
    if columns[0].categories is not None:
        return columns[0].categories.tolist()
    seen = set().union(*(column.values[~column.missing()].tolist() for column in columns))
    if len({isinstance(label, str) for label in seen}) > 1:
        raise DataError("Some sequences hold text and some hold numbers. Label the states in one way.")
    # A gap turns a column of whole numbers into floats.
    return sorted(int(label) if isinstance(label, float) and label.is_integer() else label for label in seen)


def _counts(columns: list[Column], states: States) -> np.ndarray:
    """A missing value hides the steps into it and out of it."""
    pairs, size = [], len(states)
    for number, column in enumerate(columns):
        labels, is_missing = column.values.tolist(), column.missing()
        found = np.array([states.positions.get(label, -1) for label in labels], int)
        if (unknown := np.flatnonzero((found < 0) & ~is_missing)).size:
            raise DataError(
                f"Sequence {number} holds {labels[unknown[0]]!r} at step {unknown[0]}, which is not one of "
                "the states. Correct it, or fit with it among states=."
            )
        pairs.append((size * found[:-1] + found[1:])[~(is_missing[:-1] | is_missing[1:])])
    return np.bincount(np.concatenate(pairs), minlength=size * size).reshape(size, size)


def fit(sequences: Any, labels: Any, prior: Any) -> "FittedChain":
    columns = _columns(sequences)
    states = States(_labels_in(columns) if labels is None else labels)
    if not 0 < len(states) <= _MOST_STATES:
        raise DataError(
            f"The sequences have {len(states):,} states, and a fit takes from 1 to {_MOST_STATES:,}. "
            "Pass observed states, with measurements put into bins."
        )
    weights = np.full((len(states), len(states)), prior) if np.isscalar(prior) else prior
    return FittedChain(states, dense(square(weights, states, "The prior")), _counts(columns, states))


class FittedChain(MarkovChain):
    """As a chain it has the posterior mean of `P`. `draws` carries the uncertainty into any other result.

    `alpha`, which is `prior + counts`, holds the parameters of each row's Dirichlet.
    """

    def __init__(self, states: States, prior: np.ndarray, counts: np.ndarray) -> None:
        if (forbidden := np.argwhere((prior == 0) & (counts > 0))).size:
            source, target = map(states.name, forbidden[0])
            raise DataError(
                f"The sequences step from {source} to {target}, to which the prior gives no weight. "
                "Give it some, or correct the data."
            )
        self.prior, self.counts, self.alpha = prior, counts, prior + counts
        self._totals = self.alpha.sum(axis=1, keepdims=True)
        if not self._totals.all():
            raise DataError(
                f"The prior allows no step from state {states.name(self._totals.argmin())}. "
                "If it is never left, give weight to its step to itself."
            )
        super().__init__(self.alpha / self._totals, states.labels)

    def mean(self) -> np.ndarray:
        """The posterior mean of each transition probability."""
        return self.P

    def sd(self) -> np.ndarray:
        """The posterior standard deviation of each transition probability."""
        return np.sqrt(self.P * (1.0 - self.P) / (self._totals + 1.0))

    def interval(self, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each transition probability's central interval."""
        rest = self._totals - self.alpha
        is_open = (self.alpha > 0) & (rest > 0)
        lower, upper = self.P.copy(), self.P.copy()
        lower[is_open], upper[is_open] = map(
            Beta(self.alpha[is_open], rest[is_open]).quantile, tails_of(prob)
        )
        return lower, upper

    def draws(
        self, function: Callable[[MarkovChain], Any] | None = None, draws: int = 1000, seed: Any = None
    ) -> np.ndarray:
        """`function(chain)` for chains from the posterior, by (draw, ...). By default, their matrices."""
        rng = np.random.default_rng(seed_sequence(seed, "transition matrices"))
        matrices = (np.array(list(map(rng.dirichlet, self.alpha))) for _ in range(count_of("draws", draws)))
        return np.array([function(MarkovChain(P, self._states.labels)) if function else P for P in matrices])

    def update(self, sequences: Any) -> "FittedChain":
        """The posterior after more sequences. This one is unchanged."""
        return FittedChain(self._states, self.prior, self.counts + _counts(_columns(sequences), self._states))

    def log_evidence(self) -> Estimate:
        """The log probability of the observed steps, given the state at which each run of them starts."""
        from scipy.special import gammaln

        def log_beta(weights: np.ndarray) -> float:
            return gammaln(weights[weights > 0]).sum() - gammaln(weights.sum(axis=1)).sum()

        return Estimate(float(log_beta(self.alpha) - log_beta(self.prior)), 0.0)
