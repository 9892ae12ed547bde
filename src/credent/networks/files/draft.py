"""What a file says, whatever its format, with the checks and limits that all the readers share."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, UnknownNameError, unknown_name
from credent.networks.influence import InfluenceDiagram
from credent.networks.network import Network
from credent.networks.validation import RowError
from credent.phrases import printable

MOST_ENTRIES = 2**25
MOST_AXES = 60  # NumPy allows 64, and a query adds some of its own.
# A complaint quotes the file, whose names may be of any length. Its remedy comes last.
_ENDS_SHOWN = 400


class Draft:
    """Nodes and tables as a reader finds them.

    A *place* is whatever the reader finds cheapest to note, such as an offset in the text. `line_of` turns
    it into a line number, which only an error needs.
    """

    def __init__(self, file: str) -> None:
        self.file = file
        self.line_of: Callable[[int], int] = int
        self.name = ""
        self.states: dict[str, tuple] = {}
        self.parents: dict[str, tuple[str, ...]] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.kinds: dict[str, str] = {}  # "chance", "decision" or "utility"
        self.factors: list[tuple[tuple[str, ...], np.ndarray]] = []
        self.row_places: dict[str, Callable[[tuple[int, ...]], int]] = {}
        self._places: dict[str, int] = {}
        self._entries = 0

    @classmethod
    def of(cls, model: Network | InfluenceDiagram, file: str) -> "Draft":
        """What a writer has to put in a file. Utility nodes come last, and have no states."""
        draft = cls(file)
        network, utilities = (model, {}) if isinstance(model, Network) else (model.network, model.utilities)
        draft.name, draft.factors = network.name, list(network.factors)
        draft.states = dict(network.states)
        draft.parents = {**network.parents, **{name: factor.scope for name, factor in utilities.items()}}
        draft.tables = {**network.tables, **{name: factor.table for name, factor in utilities.items()}}
        draft.kinds = {node: "chance" if node in network.tables else "decision" for node in network.nodes}
        draft.kinds |= dict.fromkeys(utilities, "utility")
        return draft

    def error(self, place: int | None, complaint: str) -> DataError:
        line = "" if place is None else f", line {self.line_of(place)}"
        if len(complaint) > 2 * _ENDS_SHOWN:
            complaint = f"{complaint[:_ENDS_SHOWN]} ... {complaint[-_ENDS_SHOWN:]}"
        return DataError(f"{self.file}{line}: {printable(complaint)}")

    def declare(self, node: str, states: Sequence[str], place: int, kind: str = "chance") -> None:
        if not node:
            raise self.error(place, "this node has no name. Give it one.")
        if node in self.kinds:
            raise self.error(place, f"'{node}' is declared a second time. Rename or remove one.")
        if "\N{REPLACEMENT CHARACTER}" in "".join((node, *states)):
            remedy = "Save the file as UTF-8, or name its encoding, as in encoding='latin-1'."
            raise self.error(place, f"the name or a state of '{node}' is not readable text. {remedy}")
        if kind != "utility":
            if not states:
                raise self.error(place, f"'{node}' has no states. List them.")
            if len(set(states)) < len(states):
                twice = Counter(states).most_common(1)[0][0]
                raise self.error(place, f"'{node}' has the state '{twice}' twice. Rename one.")
            self.states[node] = tuple(states)
        self.kinds[node], self._places[node] = kind, place

    def connect(self, node: str, parents: Sequence[str], place: int) -> tuple[int, ...]:
        """Note a node's parents, and give the shape of its table."""
        for name in (node, *parents):
            if name not in self.kinds:
                raise self.error(place, str(unknown_name(name, list(self.kinds), "node")))
        if node in self.parents and (self.kinds[node], self.parents[node]) != ("decision", tuple(parents)):
            raise self.error(place, f"'{node}' is given a second table. Remove one.")
        if len(set(parents)) < len(parents):
            raise self.error(place, f"'{node}' lists a parent twice. Remove one.")
        for name in parents:
            if name not in self.states:
                raise self.error(place, f"the utility '{name}' cannot be a parent of '{node}'.")
        self.parents[node], self._places[node] = tuple(parents), place
        if self.kinds[node] == "decision":
            return ()
        shape = tuple(len(self.states[name]) for name in (*parents, node) if name in self.states)
        self.reserve(shape, f"the table of '{node}'", place)
        return shape

    def reserve(self, shape: Sequence[int], what: str, place: int) -> None:
        """Refuse an array that would pass a limit, before it is allocated."""
        if len(shape) > MOST_AXES:
            raise self.error(place, f"{what} has {len(shape)} variables, and the limit is {MOST_AXES}.")
        self._entries += math.prod(shape)
        if self._entries > MOST_ENTRIES:
            raise self.error(
                place,
                f"with {what} the tables would hold {self._entries:,} numbers, and the limit is "
                f"{MOST_ENTRIES:,}. Split a node that has many parents into several nodes with fewer.",
            )

    def numbers(self, text: str, shape: Sequence[int], what: str, place: int) -> np.ndarray:
        """An array of this shape, from numbers with white space between them."""
        values = parse_numbers(text)
        if values is None or not np.isfinite(values).all():
            raise self.error(place, f"{what} holds '{first_stray(text)[:40]}', which is not a finite number.")
        if values.size != math.prod(shape):
            raise self.error(place, f"{what} needs {math.prod(shape)} numbers, but has {values.size}.")
        return values.reshape(shape)

    def state_position(self, node: str, state: str, place: int) -> int:
        if state not in self.states[node]:
            raise self.error(place, str(unknown_name(state, list(self.states[node]), f"state of '{node}'")))
        return self.states[node].index(state)

    def rename(self, nodes: dict[str, Any], states: dict[str, dict]) -> None:
        """Change the names that these mappings hold. `states` is keyed by the nodes' old names."""
        for node in states.keys() & self.states.keys():
            self.states[node] = tuple(states[node].get(state, state) for state in self.states[node])
        self.parents = {node: tuple(nodes.get(p, p) for p in above) for node, above in self.parents.items()}
        for name in ("states", "parents", "tables", "kinds", "row_places", "_places"):
            setattr(self, name, {nodes.get(node, node): value for node, value in getattr(self, name).items()})

    def build(self) -> Network | InfluenceDiagram:
        if not self.states:
            raise self.error(None, "there are no nodes. Check that it is a network file, and is complete.")
        for node, kind in self.kinds.items():
            if kind != "decision" and node not in self.tables and not self.factors:
                complaint = f"'{node}' has no table. Add one, or check whether the file was cut off."
                raise self.error(self._places[node], complaint)
        utilities = {node: self.tables.pop(node) for node, kind in self.kinds.items() if kind == "utility"}
        scopes = {node: self.parents.pop(node) for node in utilities}
        try:
            network = Network.from_arrays(self.states, self.parents, self.tables, self.factors, self.name)
            if set(self.kinds.values()) == {"chance"}:
                return network
            return InfluenceDiagram.from_network(network, {n: (scopes[n], utilities[n]) for n in utilities})
        except RowError as error:
            find = self.row_places.get(error.node)
            raise self.error(find(error.row) if find else self._places[error.node], str(error)) from None
        except (ModelError, UnknownNameError) as error:
            raise self.error(None, str(error)) from None


def parse_numbers(text: str) -> np.ndarray | None:
    """All the numbers in the text, or None if it holds anything else."""
    if not text or text.isspace():
        return np.empty(0)
    try:
        return np.fromstring(text, sep=" ")
    except ValueError:
        return None


def first_stray(text: str) -> str:
    """The first word that is not a finite number."""
    for word in text.split():
        values = parse_numbers(word)
        if values is None or not np.isfinite(values).all():
            return word
    return next((character for character in text if not " " <= character <= "~"), "")


def row_texts(table: np.ndarray, separator: str = " ") -> list[str]:
    """Each row along the last axis, in the fewest digits that give back the same float64."""
    rows = table.reshape(-1, table.shape[-1] if table.ndim else 1)
    return [separator.join(map(repr, row)) for row in rows.tolist()]


def reverse_parents(table: np.ndarray) -> np.ndarray:
    """The table with its parents' axes in the opposite order, as pyAgrum keeps them in XDSL and UAI files."""
    return table.transpose(*reversed(range(table.ndim - 1)), -1)


def table_of_maximum(cumulatives: Sequence[np.ndarray], leak: np.ndarray) -> np.ndarray:
    """The noisy-MAX table: the node takes the highest of the states that its causes give independently.

    The arguments are cumulative probabilities over the node's states: one row for each state of each
    parent, and one for the leak, which stands for all other causes.
    """
    product = leak
    for cumulative in cumulatives:
        product = product[..., None, :] * cumulative
    return np.diff(product, prepend=0.0)
