"""The joint table of a few nodes: its marginals, moments and independences, and a network that equals it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.errors import CredentError, ModelError, require_type, unknown_name
from credent.networks.labelled import names_in
from credent.networks.layout import position_among
from credent.networks.validation import ROUNDING, checked_states, checked_weights

if TYPE_CHECKING:
    import pandas as pd

# Two probabilities count as equal if they differ by this share, which rounding alone can cause.
TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Joint(Mapping):
    """Probabilities by `joint[state, state, ...]`, in the order of `nodes`. `table` has them as an array."""

    states: dict[str, tuple]
    table: np.ndarray
    log_evidence: float = 0.0

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes, in the order of the axes."""
        return tuple(self.states)

    def __getitem__(self, states: Any) -> float:
        states = states if isinstance(states, tuple) else (states,)
        if len(states) != len(self.states):
            raise unknown_name(str(states), [str(next(iter(self)))], "joint state")
        return float(self.table[tuple(map(position_among, self.states.values(), states, self.states))])

    def __iter__(self) -> Any:
        return product(*self.states.values())

    def __len__(self) -> int:
        return self.table.size

    def to_pandas(self) -> "pd.Series":
        """The probabilities, with a level of the index for each node."""
        import pandas as pd

        index = pd.MultiIndex.from_product(list(self.states.values()), names=self.nodes)
        return pd.Series(self.table.ravel(), index, name="probability")

    def __repr__(self) -> str:
        return repr(self.to_pandas())

    def _axes(self, nodes: Any) -> list[int]:
        for node in (nodes := names_in(nodes)):
            if node not in self.states:
                raise unknown_name(node, list(map(str, self.states)), "node of this joint table")
        return [self.nodes.index(node) for node in dict.fromkeys(nodes)]

    def _summed_onto(self, axes: Sequence[int]) -> np.ndarray:
        return self.table.sum(tuple(set(range(self.table.ndim)) - set(axes)), keepdims=True)

    def marginal(self, nodes: Any) -> "Joint":
        """The joint distribution of some of the nodes."""
        axes = self._axes(nodes)
        table = np.moveaxis(self._summed_onto(axes), axes, range(len(axes)))
        states = {self.nodes[axis]: self.states[self.nodes[axis]] for axis in axes}
        return Joint(states, table.reshape(table.shape[: len(axes)]), self.log_evidence)

    def independent(self, first: Any, second: Any, given: Any = (), tolerance: float = TOLERANCE) -> bool:
        """Whether the numbers make two nodes, or sets of nodes, independent at every state of `given`."""
        a, b, c = map(self._axes, (first, second, given))
        together, apart = self._summed_onto(a + b + c) * self._summed_onto(c), self._summed_onto(a + c)
        return bool(np.allclose(together, apart * self._summed_onto(b + c), rtol=tolerance, atol=0))

    def _grid(self, node: str) -> np.ndarray:
        """A node's states along its own axis. States that are all spelled as numbers are numbers."""
        (axis,) = self._axes([node])
        return values_of(self.states[node]).reshape(
            [-1 if at == axis else 1 for at in range(self.table.ndim)]
        )

    def expectation(self, function: Callable[[Mapping[str, np.ndarray]], Any]) -> float:
        """The mean of `function(values)`, where `values[node]` is an array of the node's states."""
        values = function({node: self._grid(node) for node in self.states})
        # What the function gives in an impossible state, such as log(0), does not count.
        return float(np.sum(self.table * np.where(self.table > 0, values, 0)))

    def _numbers(self, node: str) -> np.ndarray:
        if (grid := self._grid(node)).dtype.kind not in "biuf":
            raise CredentError(
                f"The states of '{node}' are not numbers. Give them values: expectation(lambda v: ...)."
            )
        return grid

    def mean(self, node: str) -> float:
        """The mean of a node whose states are numbers."""
        return float(np.sum(self.table * self._numbers(node)))

    def cov(self, first: str, second: str) -> float:
        """The covariance of two nodes whose states are numbers."""
        a, b = (self._numbers(node) - self.mean(node) for node in (first, second))
        return float(np.sum(self.table * a * b))

    def var(self, node: str) -> float:
        """The variance of a node whose states are numbers."""
        return self.cov(node, node)


def values_of(states: tuple) -> np.ndarray:
    """Files hold every state as text, so "2" has to serve as 2."""
    if all(isinstance(state, str) for state in states):
        with suppress(ValueError):
            return np.array(states, float)
    return np.array(
        states,
        None
        if len(set(map(type, states))) == 1 or all(isinstance(s, int | float) for s in states)
        else object,
    )


def expectation(joint_of: Callable[[list[str]], Joint], function: Callable[[Mapping], Any]) -> float:
    """Only the nodes that the function reads are tabulated, so it is run again as each one turns up."""
    require_type("The quantity", function, Callable, "a node, or a function of the nodes' values")

    class Values(dict):
        def __missing__(self, node: str) -> None:
            raise _Unread(node)

    nodes: list[str] = []
    while True:
        try:
            return joint_of(nodes).expectation(lambda values: function(Values(values)))
        except _Unread as unread:
            nodes.append(unread.args[0])


class _Unread(Exception):
    pass


def as_joint(table: Any, nodes: Any, normalize: bool) -> Joint:
    """From an array, a dict with tuples of states as keys, or a pandas table whose axes have names."""
    if hasattr(table, "index") and hasattr(table, "to_dict"):
        cells = table.stack(list(range(table.columns.nlevels))) if table.ndim == 2 else table
        table, nodes = cells.to_dict(), list(cells.index.names) if nodes is None else nodes
    names = names_in(nodes)
    if not names or None in names or len(set(names)) < len(names):
        raise ModelError("Name each axis of the joint table once: from_joint(table, ['X', 'Y']).")
    if isinstance(table, Mapping):
        keys = [key if isinstance(key, tuple) else (key,) for key in table]
        found = [tuple(dict.fromkeys(column)) for column in zip(*keys, strict=False)]
        is_regular = all(len(key) == len(names) for key in keys)
    else:
        found, is_regular = [tuple(range(size)) for size in np.shape(table)], True
    if len(found) != len(names) or not is_regular:
        raise ModelError(f"The joint table must have one axis for each of {', '.join(map(str, names))}.")
    declared = nodes if isinstance(nodes, Mapping) else dict(zip(names, found, strict=True))
    states = {node: checked_states(node, declared[node]) for node in names}
    if isinstance(table, Mapping):
        weights, table = table.values(), np.zeros([len(own) for own in states.values()])
        for key, weight in zip(keys, weights, strict=True):
            table[tuple(map(position_among, states.values(), key, states))] = weight
    array = checked_weights(names, table, states)
    if not (array.sum() > 0 if normalize else abs(array.sum() - 1) <= ROUNDING):
        raise ModelError(
            f"The joint table sums to {array.sum():.6g}, not 1. Correct it, or if it holds counts or "
            "weights, pass normalize=True."
        )
    return Joint(states, array / array.sum())


def factorised(joint: Joint) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
    """Parents and tables by the chain rule, less each parent that the others make irrelevant."""
    parents, tables = {}, {}
    for at, node in enumerate(joint.nodes):
        above = list(joint.nodes[:at])
        family = joint.marginal([*above, node])
        for other in above.copy():
            rest = [parent for parent in above if parent != other]
            if family.independent(node, other, rest, tolerance=1e-12):
                above, family = rest, family.marginal([*rest, node])
        # Parents' states that never occur may have any row.
        rows = np.where(family.table.any(axis=-1, keepdims=True), family.table, 1.0)
        parents[node], tables[node] = above, rows / rows.sum(axis=-1, keepdims=True)
    return parents, tables
