"""Influence diagrams: networks with decisions to take and utilities to gain."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from credent import upward
from credent.contraction.elimination import Factor
from credent.errors import ModelError, ShapeError, unknown_name
from credent.networks import graphs
from credent.networks.labelled import arrays_of, names_in, require_known_parents
from credent.networks.network import Network
from credent.networks.policies import Search, as_table
from credent.phrases import printable

if TYPE_CHECKING:
    from credent.plots.diagram import Diagram

_MOST_LINES = 24


class Policy(Mapping):
    """What to choose at one decision, by the states of the nodes in `sees`.

    `policy["positive"]` and `policy["positive", "old"]` look a choice up. So does `policy(Test="positive")`,
    which ignores nodes that make no difference. With nothing to see it is `policy()`.
    """

    def __init__(self, network: Network, decision: str, choice: Factor) -> None:
        self.decision, self.sees = decision, choice.scope
        self._network, self._picks = network, choice.table

    def __call__(self, seen: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
        states = {**(seen or {}), **more}
        positions = {node: self._network.position(node, state) for node, state in states.items()}
        if missing := [str(node) for node in self.sees if node not in positions]:
            raise ModelError(
                f"The best choice of '{self.decision}' depends on {', '.join(missing)}. Give each."
            )
        return self._network.states[self.decision][self._picks[tuple(positions[node] for node in self.sees)]]

    def __getitem__(self, key: Any) -> Any:
        states = key if isinstance(key, tuple) else (key,)
        if len(states) != len(self.sees):
            raise unknown_name(str(key), [str(known) for known in itertools.islice(self, 21)], "situation")
        return self(dict(zip(self.sees, states, strict=True)))

    def _situations(self) -> Iterator[tuple]:
        return itertools.product(*(self._network.states[node] for node in self.sees))

    def __iter__(self) -> Iterator[Any]:
        return (states[0] if len(states) == 1 else states for states in self._situations())

    def __len__(self) -> int:
        return self._picks.size

    def __repr__(self) -> str:
        if not self.sees:
            return printable(f"{self.decision}: {self()}")
        lines = [
            f"  if {', '.join(f'{n}={s}' for n, s in zip(self.sees, states, strict=True))}: {self[states]}"
            for states in itertools.islice(self._situations(), _MOST_LINES)
        ]
        rest = [f"  and {len(self) - _MOST_LINES} more situations"] if len(self) > _MOST_LINES else []
        return "\n".join(map(printable, [f"{self.decision}:", *lines, *rest]))


@dataclass(frozen=True, repr=False)
class Solution:
    """Each decision's best `policy`, their `expected_utility`, and the `network` that follows them."""

    expected_utility: float
    policy: Mapping[str, Policy]
    network: Network = field(compare=False)

    def __getitem__(self, decision: str) -> Policy:
        if decision not in self.policy:
            raise unknown_name(decision, list(map(str, self.policy)), "decision")
        return self.policy[decision]

    def __repr__(self) -> str:
        return "\n".join([f"Expected utility: {self.expected_utility:.6g}", *map(repr, self.policy.values())])


class InfluenceDiagram:
    """A network with decisions and utilities. It never changes.

        cr.InfluenceDiagram(
            {"Sick": {"yes": 0.05, "no": 0.95}},
            decisions={"Act": ["treat", "wait"]},
            utilities={"Cost": (["Act", "Sick"], [[-1, -1], [-10, 0]])},
        )

    Chance nodes are written as for `Network`, and may have decisions as parents. A decision is a list of
    choices, or `(what it sees, choices)`. A utility is `(parents, table)`, and the utilities add up. With
    `remember`, a decision also knows the decisions that lead to it, and all that they saw.

    Attributes:
        network: The chance nodes and the decisions, which have parents but no tables.
        decisions: Their names, earlier ones first.
        utilities: A `Factor(scope, table)` for each utility's name.
    """

    def __init__(
        self,
        tables: Mapping[str, Any],
        decisions: Mapping[str, Any],
        utilities: Mapping[str, tuple[Any, Any]],
        *,
        parents: Mapping[str, Any] | None = None,
        states: Mapping[str, Sequence] | None = None,
        remember: bool = True,
        name: str = "",
    ) -> None:
        all_parents, all_states = dict(parents or {}), dict(states or {})
        for decision, choices in decisions.items():
            if decision in tables:
                raise ModelError(f"'{decision}' is both a chance node and a decision. Rename one.")
            if (
                isinstance(choices, tuple)
                and len(choices) == 2
                and isinstance(choices[1], list | tuple | range)
            ):
                all_parents[decision], choices = choices
            if isinstance(choices, str | Mapping) or not hasattr(choices, "__iter__"):
                raise ModelError(
                    f"Write the decision '{decision}' as [choices], or as (what it sees, [choices])."
                )
            all_states[decision] = choices
        network = Network(tables, all_parents, all_states, name=name)
        arrays = {utility: _utility_array(utility, given, network) for utility, given in utilities.items()}
        self._fill(network, arrays, remember)

    @classmethod
    def from_network(
        cls, network: Network, utilities: Mapping[str, tuple[Sequence[str], Any]], remember: bool = True
    ) -> "InfluenceDiagram":
        """The decisions are the network's nodes without tables. Utilities are (parents, array)."""
        diagram = cls.__new__(cls)
        diagram._fill(network, utilities, remember)
        return diagram

    @classmethod
    def read(cls, path: str | Path, *, remember: bool = True, **options: Any) -> "InfluenceDiagram":
        """The diagram in an XMLBIF, GeNIe or Hugin file. The options are those of `Network.read`."""
        found = upward.read_network(path, **options)
        if isinstance(found, Network):
            raise ModelError(f"{path} has no decisions or utilities. Read it with cr.Network.read.")
        return cls.from_network(found.network, found.utilities, remember)

    def _fill(
        self, network: Network, utilities: Mapping[str, tuple[Sequence[str], Any]], remember: bool
    ) -> None:
        if network.factors:
            raise ModelError(
                "An influence diagram needs conditional tables, and this network has general factors."
            )
        self.network, self.remember = network, remember
        self.decisions = tuple(node for node in network.order if node not in network.tables)
        self.utilities = MappingProxyType({n: _checked_utility(n, *utilities[n], network) for n in utilities})

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.network.nodes

    @property
    def states(self) -> Mapping[str, tuple]:
        return self.network.states

    @property
    def parents(self) -> Mapping[str, tuple]:
        """The parents of every node, utilities included."""
        return {**self.network.parents, **{name: utility.scope for name, utility in self.utilities.items()}}

    def __repr__(self) -> str:
        return (
            f"<InfluenceDiagram: {len(self.network.tables)} chance node(s), decision(s) "
            f"{', '.join(map(str, self.decisions)) or 'none'}, {len(self.utilities)} utility node(s). "
            "solve() gives the best policy>"
        )

    def write(self, path: str | Path, **options: Any) -> None:
        """Write an .xmlbif, .xdsl or .net file."""
        upward.write_network(self, path, **options)

    def solve(self, given: Mapping[str, Any] | None = None, do: Mapping[str, Any] | None = None) -> Solution:
        """The best policies and their expected utility.

        `given` has chance nodes that are known from the start. `do` sets nodes, decisions or not, and a
        decision in `given` is set as well.
        """
        return self._solve(self.network.parents, given or {}, do or {})

    def expected_utility(
        self, given: Mapping[str, Any] | None = None, do: Mapping[str, Any] | None = None
    ) -> float:
        """The expected utility when every decision that is not set is taken as well as it can be."""
        return self.solve(given, do).expected_utility

    def value_of_information(
        self, nodes: graphs.Names, before: graphs.Names | None = None, given: Mapping[str, Any] | None = None
    ) -> float:
        """How much expected utility is gained by learning the states of these nodes.

        They are learned `before` the named decisions, or else before all that do not affect them.
        """
        learned = self.network.require_nodes(nodes)
        causes = graphs.ancestors(self.network.parents, learned)
        told = self.network.require_nodes(before) or [node for node in self.decisions if node not in causes]
        for decision in told or self.decisions:
            if decision not in self.decisions:
                raise unknown_name(decision, list(map(str, self.decisions)), "decision")
            if decision in causes:
                raise ModelError(
                    f"{', '.join(map(str, learned))} cannot be known before '{decision}'. "
                    "Ask about a node that the decision does not affect."
                )
        informed = {decision: (*self.network.parents[decision], *learned) for decision in told}
        with_it = self._solve({**self.network.parents, **informed}, given or {}, {}).expected_utility
        return max(with_it - self.expected_utility(given), 0.0)

    def query(
        self, targets: Any = None, given: Mapping | None = None, do: Mapping | None = None, **options: Any
    ) -> Any:
        """`Network.query`, with the decisions that `do` does not set following their best policies."""
        return self.solve(do=do).network.query(targets, given=given, do=do, **options)

    def plot(self, path: str | Path | None = None) -> "Diagram":
        """The diagram, with each node's marginal under the best policies. `path` also writes it."""
        from credent.networks import picture

        return picture.draw_decisions(self, path)

    def _solve(self, parents: Mapping[str, Sequence[str]], given: Mapping, do: Mapping) -> Solution:
        network = self.network
        observed = {node: network.position(node, state) for node, state in given.items()}
        fixed = {node: observed.pop(node) for node in self.decisions if node in observed}
        fixed |= {node: network.position(node, state) for node, state in do.items()}
        sees = {
            decision: self._seen_by(decision, parents) for decision in self.decisions if decision not in fixed
        }
        upstream = graphs.ancestors({**parents, **dict.fromkeys(fixed, ())}, observed)
        if early := [decision for decision in sees if decision in upstream]:
            raise ModelError(
                f"The evidence depends on the decision '{early[0]}', so it cannot be known before it. "
                f"Add the choice that was made for '{early[0]}' to the evidence."
            )
        settled = {node: Factor((), np.array(at)) for node, at in fixed.items()}
        search = Search(_following(network, settled), self.utilities, sees, observed)
        choices = search.best({})
        value, choices = search.expected_utility(choices), settled | choices
        policy = {decision: Policy(network, decision, choices[decision]) for decision in self.decisions}
        return Solution(value, MappingProxyType(policy), _following(network, choices))

    def _seen_by(self, decision: str, parents: Mapping[str, Sequence[str]]) -> list[str]:
        past = graphs.ancestors(parents, [decision]) if self.remember else {decision}
        seen = (
            node for earlier in self.decisions if earlier in past for node in (*parents[earlier], earlier)
        )
        return [node for node in dict.fromkeys(seen) if node != decision]


def _following(network: Network, choices: Mapping[str, Factor]) -> Network:
    """The network in which these nodes follow these policies."""
    parents = {node: choice.scope for node, choice in choices.items()}
    tables = {node: as_table(choice, len(network.states[node])) for node, choice in choices.items()}
    return Network.from_arrays(
        network.states, {**network.parents, **parents}, {**network.tables, **tables}, name=network.name
    )


def _utility_array(name: str, given: Any, network: Network) -> tuple[tuple[str, ...], Any]:
    """A labelled utility is read as the table of a node with one state."""

    def as_rows(table: Any) -> Any:
        table = table.to_dict(orient="index") if hasattr(table, "columns") else table
        return {key: as_rows(inner) for key, inner in table.items()} if hasattr(table, "items") else [table]

    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise ModelError(f"Write the utility '{name}' as (parents, table).")
    scope, table = names_in(given[0]), given[1]
    if not hasattr(table, "items"):
        return scope, table
    _, _, arrays = arrays_of({name: as_rows(table)}, {name: scope}, {**network.states, name: ["utility"]})
    return scope, arrays[name][..., 0]


def _checked_utility(name: str, scope: Sequence[str], table: Any, network: Network) -> Factor:
    if name in network.states:
        raise ModelError(f"'{name}' is both a utility and another node. Rename one.")
    require_known_parents({name: scope}, {**network.states, name: ()})
    try:
        array, shape = np.array(table, dtype=float), tuple(len(network.states[node]) for node in scope)
    except (TypeError, ValueError, KeyError):
        raise ModelError(f"The utility '{name}' must be a table of numbers over other nodes.") from None
    if array.shape != shape:
        raise ShapeError(f"The utility '{name}' has shape {array.shape}, but its parents need {shape}.")
    if not np.isfinite(array).all():
        raise ModelError(f"The utility '{name}' must be finite. For an outcome to avoid, use a large cost.")
    array.flags.writeable = False
    return Factor(tuple(scope), array)
