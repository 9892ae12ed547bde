"""Conditional tables as people write them, by the names of states, turned into arrays."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from credent.errors import ModelError, require_type

States = dict[str, tuple]


def names_in(names: Any) -> tuple:
    """One name, several, or none, as a tuple."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) or not hasattr(names, "__iter__") else tuple(names)


def describe_row(node: str, parents: Sequence[str], labels: Sequence[Hashable]) -> str:
    given = ", ".join(f"{parent}={label}" for parent, label in zip(parents, labels, strict=True))
    return f"the row of '{node}' for {given}" if given else f"the table of '{node}'"


def _as_plain(table: Any) -> Any:
    """A pandas table has a row for each setting of the parents, and a column for each state."""
    if hasattr(table, "to_dict"):
        return table.to_dict(orient="index") if table.ndim == 2 else table.to_dict()
    return table


def _rows(node: str, table: Any, depth: int, labels: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """Each row with its parents' states, which may be nested keys, tuples, or a mixture."""
    table = _as_plain(table)
    if len(labels) == depth:
        yield labels, table
        return
    if not isinstance(table, Mapping) or len(labels) > depth:
        raise ModelError(
            f"'{node}' has {depth} parent(s), so each of its rows needs a key with one state of each, "
            f"but one has {labels!r}. Write {{(state, ...): {{own state: probability}}}}."
        )
    for key, inner in table.items():
        yield from _rows(node, inner, depth, labels + (key if isinstance(key, tuple) else (key,)))


def _numbers(values: Any, where: str) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(
            f"Expected one probability for each state in {where}. If the node has parents, name them: "
            "(parents, table), or parents={node: [...]}."
        ) from None


def _own_states(node: str, table: Any, depth: int) -> tuple:
    if not isinstance(table, Mapping):
        return tuple(range(np.atleast_1d(_numbers(table, f"the table of '{node}'")).shape[-1]))
    rows = [row for _, row in _rows(node, table, depth)]
    named = dict.fromkeys(state for row in rows if isinstance(row, Mapping) for state in row)
    return tuple(named or range(max(map(np.size, rows), default=0)))


def _filled(node: str, table: Mapping, parents: tuple, states: States) -> np.ndarray:
    family = (*parents, node)
    places = {name: {state: at for at, state in enumerate(states[name])} for name in family}

    def place(name: str, state: Hashable) -> int:
        if state not in places[name]:
            known = ", ".join(map(repr, states[name]))
            raise ModelError(
                f"The table of '{node}' names {state!r}, but the states of '{name}' are {known}."
            )
        return places[name][state]

    array = np.zeros([len(states[name]) for name in family])
    seen = np.zeros(array.shape[:-1], dtype=bool)
    for labels, row in _rows(node, table, len(parents)):
        at, where = tuple(map(place, parents, labels)), describe_row(node, parents, labels)
        own = [place(node, state) for state in (row if isinstance(row, Mapping) else states[node])]
        values = _numbers(list(row.values()) if isinstance(row, Mapping) else row, where)
        if values.shape != (len(own),):
            raise ModelError(f"Expected {len(own)} probabilities in {where}, but there are {values.size}.")
        if seen[at]:
            raise ModelError(f"There are two versions of {where}. Remove one.")
        array[at][own], seen[at] = values, True
    if not seen.all():
        missing = [states[name][at] for name, at in zip(parents, np.argwhere(~seen)[0], strict=True)]
        raise ModelError(f"Add {describe_row(node, parents, missing)}, which is missing.")
    return array


def arrows_of(parents: Mapping[str, Any], states: Mapping[str, Any]) -> dict[str, tuple]:
    require_type("parents", parents, Mapping, "a dict with each node's parents")
    require_type("states", states, Mapping, "a dict with each node's states")
    return {node: names_in(names) for node, names in parents.items()}


def arrays_of(
    tables: Mapping[str, Any], parents: Mapping[str, Any], states: Mapping[str, Any]
) -> tuple[States, dict[str, tuple], dict[str, Any]]:
    """The states, parents and arrays of labelled tables. The values in the arrays are not checked here."""
    if not isinstance(tables, Mapping):
        raise ModelError(
            "A network takes a dict with a table for each node. For a file call Network.read(path), and for "
            "arcs with data, Network.from_cases(table, parents)."
        )
    all_parents = arrows_of(parents, states)
    plain = {}
    for node, table in tables.items():
        if isinstance(table, tuple) and len(table) == 2 and _are_names(table[0]):
            all_parents[node], table = names_in(table[0]), table[1]
        plain[node] = _as_plain(table)
    all_states = {
        node: tuple(
            states[node] if node in states else _own_states(node, plain[node], len(all_parents.get(node, ())))
        )
        for node in dict.fromkeys([*plain, *states])
    }
    require_known_parents(all_parents, all_states)
    arrays = {
        node: _filled(node, table, all_parents.get(node, ()), all_states)
        if isinstance(table, Mapping)
        else table
        for node, table in plain.items()
    }
    return all_states, all_parents, arrays


def _are_names(value: Any) -> bool:
    return all(isinstance(name, str) for name in names_in(value))


def require_known_parents(parents: Mapping[str, Sequence[str]], states: Mapping[str, Any]) -> None:
    for node, names in parents.items():
        if node not in states:
            raise ModelError(f"Parents are listed for '{node}', which is not a node. Give it a table.")
        for parent in names:
            if parent not in states:
                raise ModelError(f"'{node}' has the parent '{parent}', which is not a node. Give it a table.")
        if len(set(names)) < len(names):
            raise ModelError(f"'{node}' lists a parent twice: {', '.join(map(str, names))}.")
