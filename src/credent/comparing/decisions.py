"""The expected utility of each action, and the best."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from credent.comparing.expectations import column_means, tabulate
from credent.errors import CredentError, require_type
from credent.results.draws import Draws
from credent.results.posterior import Estimate

Utility = Callable[[Any, Mapping[str, np.ndarray]], Any]


@dataclass(frozen=True)
class Decision:
    """The best action, and the expected utility of each."""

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


def _key(action: Any) -> Hashable:
    """An action that is a list or an array, such as an allocation, is known by the tuple of its entries."""
    action = action.tolist() if isinstance(action, np.ndarray) else action
    if type(action) in (list, tuple):
        return tuple(map(_key, action))
    if not isinstance(action, Hashable):
        raise CredentError(
            f"The action {action!r} cannot be a key. Pass names, and look them up in the utility."
        )
    return action


def decide(draws: Draws, actions: Iterable[Any], utility: Utility) -> Decision:
    require_type("actions", actions, Iterable, "a list")
    require_type("utility", utility, Callable, "a function of an action and the values")
    by_key = {_key(action): action for action in actions}
    choices = list(by_key.values())
    if not choices:
        raise CredentError("decide needs at least one action. Pass a list of them.")
    utilities = [(f"The utility of {action!r}", partial(utility, action)) for action in choices]
    table, weights = tabulate(draws, utilities, "A decision")
    best = int(np.argmax(np.average(table, axis=0, weights=weights)))
    with_regret = np.column_stack([table, table.max(axis=1) - table[:, best]])
    *expected, regret = column_means(draws, with_regret, weights)
    by_action = dict(zip(by_key, expected, strict=True))
    return Decision(
        choices[best],
        {action: mean.value for action, mean in by_action.items()},
        {action: mean.error for action, mean in by_action.items()},
        regret,
    )
