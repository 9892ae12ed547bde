"""Named draws: what simulations, predictions and posteriors have in common."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from credent.errors import CredentError, ModelError, unknown_name
from credent.graph.evaluate import evaluate
from credent.graph.node import Node
from credent.language.statement import Statement, blaming

# A derived quantity with more elements than this is left out of summaries unless it is asked for.
_LARGEST_SUMMARISED = 200


@dataclass(frozen=True, eq=False)
class Dimension:
    """An axis as results show it. A plain axis has no name and no labels."""

    name: str | None = None
    labels: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Variable:
    """`role` is "random", "derived", "constant" or "observed". Draws are made when first used, as some are large."""

    name: str
    role: str
    shape: tuple[int, ...]
    dimensions: tuple[Dimension, ...]
    # Gives (draw, ...) with chains end to end, or (1, ...) for what is the same in every draw.
    compute: Callable[[], np.ndarray]
    is_summarised: bool = True
    # For an observed variable: its values, with NaN where `compute` holds imputations.
    observed: np.ndarray | None = None
    # False for a quantity that was too large to save, in a posterior loaded without its model.
    is_available: bool = True

    @cached_property
    def flat(self) -> np.ndarray:
        return self.compute()

    def element_names(self) -> list[str]:
        parts = [
            range(size) if d.labels is None else d.labels
            for size, d in zip(self.shape, self.dimensions, strict=True)
        ]
        return (
            [f"{self.name}[{', '.join(map(str, key))}]" for key in product(*parts)] if parts else [self.name]
        )


def variables_of(
    statement: Statement, draws_of: Callable[[Node], np.ndarray], is_posterior: bool
) -> dict[str, Variable]:
    """A model's variables, given the draws of each random variable's node."""
    joint, variables = statement.joint, {}
    for name, item in joint.declarations.items():
        if item.is_factor:
            continue
        node = statement.variable(name)

        def compute(item: Any = item, node: Node = node) -> np.ndarray:
            if item.distribution is not None:
                return draws_of(node)
            with blaming(item):
                return evaluate([node], {joint[p].node: draws_of(joint[p].node) for p in item.parents})[0]

        is_observed = is_posterior and name in statement.observations and item.distribution is not None
        is_small = node.size <= _LARGEST_SUMMARISED and not any(map(joint.inputs_along, node.axes))
        variables[name] = Variable(
            name,
            "observed"
            if is_observed
            else "random"
            if item.distribution
            else "constant"
            if node.is_data
            else "derived",
            node.shape,
            tuple(Dimension(a.levels.name, a.levels.labels) if a.levels else Dimension() for a in node.axes),
            compute,
            item.distribution is not None
            or (not node.is_data and node.kind != "label" and (is_small or all(a.levels for a in node.axes))),
            statement.observations[name].values if is_observed else None,
        )
    return variables


class Draws(Mapping[str, np.ndarray]):
    """`draws[name]` is an array whose leading axes count the draws."""

    def __init__(self, variables: dict[str, Variable], leading: tuple[int, ...]) -> None:
        self.variables = variables
        self._leading = leading

    def _variable(self, name: str) -> Variable:
        if name not in self.variables:
            raise unknown_name(name, list(self.variables))
        return self.variables[name]

    def __getitem__(self, name: str) -> np.ndarray:
        variable = self._variable(name)
        flat = variable.flat
        if len(flat) == 1:
            return np.broadcast_to(flat[0], self._leading + variable.shape)
        # Read-only, because summaries, predictions and saved files are made from the same memory.
        draws = flat.reshape(self._leading + variable.shape)
        draws.flags.writeable = False
        return draws

    def __contains__(self, name: object) -> bool:
        return name in self.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        listed = ", ".join(f"{name} {variable.shape}" for name, variable in self.variables.items())
        return f"<{' x '.join(map(str, self._leading))} draws of {listed}>"

    def labels(self, name: str) -> Any:
        """The labels along a variable's labelled axis, in order. With several such axes, a list for each."""
        found = [d.labels for d in self._variable(name).dimensions if d.labels is not None]
        if not found:
            raise ModelError(f"'{name}' has no labelled axis. Declare it with over= to give it one.")
        lists = [list(labels) if labels.dtype.kind == "M" else labels.tolist() for labels in found]
        return lists[0] if len(lists) == 1 else tuple(lists)

    def mean(self, name: str) -> Any:
        return self._variable(name).flat.mean(axis=0)

    def sd(self, name: str) -> Any:
        flat = self._variable(name).flat
        return flat.std(axis=0, ddof=min(1, len(flat) - 1))

    def interval(self, name: str, prob: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds this much probability."""
        lower, upper = np.quantile(self._variable(name).flat * 1.0, tails_of(prob), axis=0)
        return lower, upper


def tails_of(prob: float) -> tuple[float, float]:
    if not 0 < prob < 1:
        raise CredentError(
            f"An interval's probability must lie between 0 and 1, as 0.95 does, but it is {prob}."
        )
    return (1 - prob) / 2, (1 + prob) / 2
