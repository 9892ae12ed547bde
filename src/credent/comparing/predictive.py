"""Whether data drawn from the model look like the observations, by a statistic that the user chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from credent.comparing.expectations import share_of_draws
from credent.errors import CredentError, ShapeError, unknown_name
from credent.language.statement import Statement
from credent.results.draws import Draws
from credent.results.posterior import Estimate

Statistic = Callable[[np.ndarray], Any]


@dataclass(frozen=True, eq=False)
class PredictiveCheck:
    """A statistic of the observations, beside the same statistic of replicated data."""

    name: str
    observed: float
    # The statistic of each replicate.
    replicated: np.ndarray
    # The probabilities that a replicate's statistic is at least, and at most, the observed one.
    at_least: Estimate
    at_most: Estimate

    def __str__(self) -> str:
        lower, upper = np.quantile(self.replicated, [0.025, 0.975])
        return (
            f"The statistic of {self.name} is {self.observed:.4g}; 95% of replicates lie between {lower:.4g} "
            f"and {upper:.4g}. {self.at_least.value:.1%} are at least as large, and "
            f"{self.at_most.value:.1%} at least as small."
        )


def predictive_check(
    statement: Statement, replicate: Callable[[], Draws], name: str, statistic: Statistic
) -> PredictiveCheck:
    if name not in statement.observations:
        raise unknown_name(name, list(statement.observations), "observed variable")
    if not callable(statistic):
        raise CredentError(
            f"A statistic is a function of the data, such as np.mean, but it is {statistic!r}."
        )
    observed = statement.observations[name].values
    # A gap is left out of every replicate too, or the statistics would be of different sample sizes.
    seen = ~np.isnan(observed) if np.isnan(observed).any() else ...
    replicates = replicate()
    datasets = replicates[name].reshape(-1, *observed.shape)

    def statistic_of(data: np.ndarray) -> float:
        value = np.asarray(statistic(np.array(data[seen], float)), float)
        if value.shape:
            raise ShapeError(f"A statistic must give one number, but this one has shape {value.shape}.")
        if np.isnan(value):
            raise CredentError(f"The statistic of {name} is sometimes NaN. Return a number for any data.")
        return float(value)

    actual = statistic_of(observed)
    replicated = np.array([statistic_of(datasets[at, ...]) for at in range(len(datasets))])
    at_least, at_most = (
        share_of_draws(replicates, side) for side in (replicated >= actual, replicated <= actual)
    )
    return PredictiveCheck(name, actual, replicated, at_least, at_most)
