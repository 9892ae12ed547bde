"""The expected utility of each action, and the best."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from credent.comparing.finite_states import finite_states
from credent.comparing.trust import require_trusted
from credent.errors import CredentError, ShapeError
from credent.results.convergence import monte_carlo_errors
from credent.results.draws import Draws
from credent.results.posterior import Estimate, Posterior

Utility = Callable[[Any, Mapping[str, np.ndarray]], Any]


@dataclass(frozen=True)
class Decision:
    best: Any
    expected_utility: dict[Any, float]
    # The Monte Carlo standard error of each expected utility, which is 0 if it is exact.
    error: dict[Any, float]
    # What would be gained, on average, by learning every variable before acting.
    value_of_perfect_information: Estimate

    def __str__(self) -> str:
        rows = (
            f"Expected utility of {action}: {value:.6g}"
            + (f" ± {self.error[action]:.2g}" if self.error[action] else "")
            for action, value in self.expected_utility.items()
        )
        worth = self.value_of_perfect_information.value
        return "\n".join([f"Best: {self.best}", *rows, f"Perfect information is worth {worth:.3g}."])


class _States(Mapping[str, np.ndarray]):
    """What a utility sees: each variable by (state, ...). It notes which ones were read."""

    def __init__(self, draws: Draws, count: int, listed: Mapping[str, np.ndarray]) -> None:
        self._draws, self.count, self._listed = draws, count, listed
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        variable = self._draws._variable(name)
        self.read.add(name)
        values = self._listed.get(name, variable.flat)
        return np.broadcast_to(values, (self.count, *variable.shape))

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def __len__(self) -> int:
        return len(self._draws)


def _utilities(actions: list[Hashable], utility: Utility, states: _States) -> np.ndarray:
    """By (state, action)."""
    table = np.empty((states.count, len(actions)))
    for at, action in enumerate(actions):
        values = np.asarray(utility(action, states), float)
        if values.shape not in ((), (states.count,)):
            raise ShapeError(
                f"The utility of {action!r} has shape {values.shape}, but it must be one number, or one for "
                f"each of the {states.count:,} draws. Sum over the other axes."
            )
        if not np.isfinite(values).all():
            raise CredentError(f"The utility of {action!r} is not always finite. Return finite numbers.")
        table[:, at] = values
    return table


def decide(draws: Draws, actions: Iterable[Hashable], utility: Utility) -> Decision:
    choices = list(dict.fromkeys(actions))
    if not choices:
        raise CredentError("decide needs at least one action. Pass a list of them.")
    if isinstance(draws, Posterior):
        require_trusted(draws, "A decision", may_approximate=True)
    states = _States(draws, int(np.prod(draws._leading)), {})
    table, weights = _utilities(choices, utility, states), None
    if isinstance(draws, Posterior) and (exact := finite_states(draws, states.read)):
        listed, weights = exact
        table = _utilities(choices, utility, _States(draws, len(weights), listed))
    best = int(np.argmax(np.average(table, axis=0, weights=weights)))
    with_regret = np.column_stack([table, table.max(axis=1) - table[:, best]])
    means = np.average(with_regret, axis=0, weights=weights)
    errors = np.zeros(len(means))
    if weights is None:
        by_chain = with_regret.reshape(-1, draws._leading[-1], len(means))
        errors = np.where(np.ptp(with_regret, axis=0) > 0, monte_carlo_errors(by_chain)[0], 0.0)
    return Decision(
        choices[best],
        dict(zip(choices, means[:-1].tolist(), strict=True)),
        dict(zip(choices, errors[:-1].tolist(), strict=True)),
        Estimate(float(means[-1]), float(errors[-1])),
    )
