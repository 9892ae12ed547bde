"""What a network is made of, checked once and then read-only."""

from collections.abc import Hashable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from credent.contraction.elimination import Factor
from credent.networks import graphs
from credent.networks.labelled import names_in, require_known_parents
from credent.networks.layout import position_among
from credent.networks.validation import checked_states, checked_table, checked_weights
from credent.phrases import printable

_MAPPINGS = ("states", "parents", "children", "tables")


class Parts:
    """The nodes, arcs and tables of a `Network`, which describes these attributes."""

    def _fill(self, states: Mapping, parents: Mapping, tables: Mapping, factors: Iterable, name: str) -> None:
        require_known_parents({**dict.fromkeys(tables, ()), **parents}, states)
        self.name = name
        self.nodes: tuple[str, ...] = tuple(states)
        self.states = MappingProxyType({node: checked_states(node, states[node]) for node in states})
        self.parents = MappingProxyType({node: tuple(parents.get(node, ())) for node in states})
        self.order = tuple(graphs.parents_first(self.parents))
        self.children = MappingProxyType({n: tuple(c) for n, c in graphs.children_of(self.parents).items()})
        self.tables = MappingProxyType(
            {n: checked_table(n, tables[n], self.parents[n], self.states) for n in states if n in tables}
        )
        self.factors = tuple(
            Factor(tuple(scope), checked_weights(scope, table, self.states)) for scope, table in factors
        )

    def __repr__(self) -> str:
        arcs = sum(map(len, self.parents.values()))
        title = f"{type(self).__name__} {printable(self.name)}".strip()
        factors = f", {len(self.factors):,} factors" if self.factors else ""
        return f"<{title}: {len(self.nodes):,} nodes, {arcs:,} arcs{factors}>"

    # Read-only mappings cannot be copied or sent to another process as they are.
    def __getstate__(self) -> dict:
        return vars(self) | {name: dict(getattr(self, name)) for name in _MAPPINGS}

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state, **{name: MappingProxyType(state[name]) for name in _MAPPINGS})

    def all_factors(self) -> list[Factor]:
        """The tables and the general factors. Their product is the joint weight of all the nodes."""
        own = [
            Factor((*self.parents[node], node), self.tables[node])
            if node in self.tables
            else Factor((node,), np.ones(len(self.states[node])))
            for node in self.nodes
        ]
        return own + list(self.factors)

    def require_nodes(self, names: Any) -> tuple[str, ...]:
        """One name or several, as a tuple without repeats. An unknown one is an error."""
        spelled: list = [
            name if isinstance(name, Hashable) and name in self.parents else str(name)
            for name in names_in(names)
        ]
        return tuple(graphs.known_nodes(self.parents, spelled))

    def position(self, node: str, state: Any) -> int:
        """Where a state is among a node's states. An unknown node or state is an error."""
        (node,) = self.require_nodes([node])
        return position_among(self.states[node], state, node)
