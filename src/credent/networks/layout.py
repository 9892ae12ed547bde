"""A network as inference sees it: nodes and states by number, and evidence in the same terms."""

from collections import Counter
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from functools import cache, cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from credent.contraction.buckets import Task
from credent.contraction.elimination import MEMORY, Plan
from credent.contraction.packing import SUMMED, blank_codes, pack, starts_of
from credent.errors import DataError, unknown_name

if TYPE_CHECKING:
    from credent.networks.parts import Parts


class Evidence(NamedTuple):
    """By node number: the states that are seen, the likelihoods of soft evidence, and the states set."""

    seen: dict[int, int]
    soft: dict[int, np.ndarray]
    fixed: dict[int, int]


def _meaning(state: Any) -> float | str:
    text = str(state)
    with suppress(ValueError):
        return float(text)
    return text.title() if text.title() in ("True", "False") else text


def _itself(state: Any) -> Any:
    return state


def position_finder(states: tuple, node: str) -> Callable[[Any], int]:
    """Finds where states are. Failing an equal one, the only one with the same spelling or value will do.

    Commands pass text, and table readers turn the states "1" and "TRUE" into 1.0 and True.
    """

    @cache
    def positions(reading: Callable) -> dict:
        counts = Counter(readings := list(map(reading, states)))
        return {read: at for at, read in enumerate(readings) if counts[read] == 1}

    def find(state: Any) -> int:
        for reading in (_itself, str, _meaning):
            with suppress(KeyError, TypeError):
                return positions(reading)[reading(state)]
        raise unknown_name(state, list(map(str, states)), f"state of '{node}'")

    return find


def position_among(states: tuple, state: Any, node: str) -> int:
    """For a single state, which is nearly always spelled as the node spells it."""
    with suppress(ValueError, TypeError):
        return states.index(state)
    return position_finder(states, node)(state)


def _is_gap(value: Any) -> bool:
    # The last is pandas' NA, known by name so that a query need not import pandas.
    return value is None or (isinstance(value, Real) and value != value) or type(value).__name__ == "NAType"


def _likelihood(states: tuple, value: Any, node: str) -> np.ndarray:
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    if isinstance(value, Set) or (not isinstance(value, Mapping) and all(isinstance(v, str) for v in value)):
        value = dict.fromkeys(value, 1.0)
    if isinstance(value, Mapping):
        find = position_finder(states, node)
        named = {find(state): weight for state, weight in value.items()}
        value = [named.get(at, 0.0) for at in range(len(states))]
    if len(value) != len(states) or not all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in value):
        raise DataError(
            f"Soft evidence on '{node}' needs a finite likelihood of at least 0 for each of its "
            f"{len(states)} states, as in {{{states[0]!r}: 0.8, ...}}, but it is {value}."
        )
    return np.array(value, float)


class Layout:
    """Node `v` has table `v`, and general factors come after."""

    def __init__(self, network: "Parts") -> None:
        self.nodes, self.states = network.nodes, tuple(network.states.values())
        self.number = number = {node: at for at, node in enumerate(self.nodes)}
        self.parents = {number[node]: [number[p] for p in above] for node, above in network.parents.items()}
        self.children = [[number[child] for child in below] for below in network.children.values()]
        self.order = [number[node] for node in network.order]
        self.leaves = self.children.count([])
        factors = network.all_factors()
        scopes = [[number[node] for node in factor.scope] for factor in factors]
        self.packed = pack(list(map(len, self.states)), scopes, [factor.table for factor in factors])
        self.blank = blank_codes(self.packed.sizes)
        self.starts = starts_of(self.packed.sizes)
        self.untabled = {at for node, at in number.items() if node not in network.tables}
        in_factors = set().union(*scopes[len(self.nodes) :])
        # Summing one of these nodes out does not give 1, so it cannot be pruned.
        self.weighted = self.untabled | in_factors
        self._undirected = self.untabled & in_factors

    @cached_property
    def whole(self) -> Plan:
        """A plan for every marginal, whose order serves any part of the network too."""
        count = len(self.nodes)
        everything = np.ones(len(self.packed.spans), np.int8)
        task = Task(everything, np.full(count, SUMMED), everything[:count], np.arange(count))
        return Plan.greedy(self.packed, task, self.blank).improved(MEMORY, uses=15, attempts=9)

    def number_of(self, node: Any) -> int:
        try:
            # The nodes of a UAI file are named "0", "1" and so on.
            return self.number[node if node in self.number else str(node)]
        except (KeyError, TypeError):
            raise unknown_name(node, list(map(str, self.nodes)), "node") from None

    def _by_number(self, values: Any, argument: str) -> list[tuple[int, Any]]:
        if values is None:
            return []
        if hasattr(values, "columns"):
            raise DataError(f"{argument}= takes one case. For a table of cases, call query_cases(table).")
        if not hasattr(values, "items"):
            raise DataError(f"{argument}= takes a dict of nodes and their states, but it is {values!r}.")
        return [(self.number_of(node), value) for node, value in values.items()]

    def evidence(self, given: Any, do: Any) -> Evidence:
        evidence = Evidence({}, {}, {})
        for at, value in self._by_number(do, "do"):
            if at in self._undirected:
                raise DataError(
                    f"'{self.nodes[at]}' has general factors and no table, so nothing says what setting it "
                    "would cut. Observe it with given= instead."
                )
            evidence.fixed[at] = position_among(self.states[at], value, self.nodes[at])
        for at, value in self._by_number(given, "given"):
            states, node = self.states[at], self.nodes[at]
            if isinstance(value, np.ndarray) and not value.ndim:
                value = value.item()
            is_one_state = isinstance(value, str) or (isinstance(value, tuple) and value in states)
            if _is_gap(value) and not (value is None and None in states):
                continue
            if is_one_state or not hasattr(value, "__len__"):
                evidence.seen[at] = position_among(states, value, node)
            else:
                evidence.soft[at] = _likelihood(states, value, node)
            # Seeing a node in the state that it was set to says nothing.
            if at in evidence.fixed and evidence.seen.pop(at, None) != evidence.fixed[at]:
                raise DataError(f"'{node}' is in both given and do, and they differ. Keep one of them.")
        return evidence

    def describe(self, evidence: Evidence) -> list[str]:
        """Each piece of evidence in words."""
        return [
            *(f"{self.nodes[at]}={self.states[at][code]}" for at, code in evidence.seen.items()),
            *(f"the soft evidence on {self.nodes[at]}" for at in evidence.soft),
            *(f"do({self.nodes[at]}={self.states[at][code]})" for at, code in evidence.fixed.items()),
        ]
