"""Between networks and models: a finite model as tables, and a network's nodes as a model's variables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from credent.contraction.elimination import Factor
from credent.distributions import Categorical
from credent.distributions.support import Integers
from credent.errors import ModelError, ShapeError
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, ancestors, as_node, variable
from credent.graph.structural import expand, plain
from credent.language.markov import Markov
from credent.language.paths import Exactly
from credent.language.statement import Statement
from credent.language.trace import Declaration
from credent.networks.dependence import reads_by_element
from credent.networks.graphs import ancestors as with_ancestors

if TYPE_CHECKING:
    from credent.networks.network import Network

_MOST_ENTRIES = 1 << 22


def declare(
    network: "Network", m: Any, nodes: Sequence[str], tables: Mapping[str, Any], placement: dict
) -> None:
    if network.factors or len(network.tables) < len(network.nodes):
        raise ModelError(
            "Only a network with a table for each node, and no general factors, fits in a model."
        )
    network.require_nodes(list(tables))
    wanted = with_ancestors(network.parents, nodes)
    for node in (node for node in network.order if node in wanted):
        shape, table = network.tables[node].shape, as_node(tables.get(node, network.tables[node]))
        if table.shape != shape:
            raise ShapeError(f"The table given for '{node}' has shape {table.shape}, but it needs {shape}.")
        m[node] = Categorical(table[tuple(m[parent] for parent in network.parents[node])], **placement)


def _element_names(item: Declaration) -> list[str]:
    if not item.node.shape:
        return [item.name]
    labels = [
        range(size) if axis.levels is None else axis.levels.labels
        for size, axis in zip(item.node.shape, item.node.axes, strict=True)
    ]
    return [f"{item.name}[{', '.join(map(str, place))}]" for place in product(*labels)]


class _Grid(NamedTuple):
    """The joint states of each element's parents. `values` has them along a first axis, for the graph.

    Nodes that no element reads together share an axis, so a grid does not grow with the number of elements.
    """

    # For each element, its parents in the order of their axes, each with its axis and its number of states.
    parents: list[dict[str, tuple[int, int]]]
    shape: list[int]
    values: dict[Node, np.ndarray]

    def evaluate(self, root: Node, more: Mapping[Node, np.ndarray]) -> np.ndarray:
        """By (joint state, element)."""
        (result,) = evaluate([root], {**self.values, **more})
        return np.broadcast_to(result.reshape(len(result), -1), (math.prod(self.shape), root.size))

    def factor(self, element: int, table: np.ndarray) -> Factor:
        """From a table by (joint state, ...), without the parents along which it does not change."""
        sizes = dict(self.parents[element].values())
        place = [slice(sizes[axis]) if axis in sizes else 0 for axis in range(len(self.shape))]
        table, scope = table.reshape(*self.shape, *table.shape[1:])[(*place, ...)], list[str]()
        for node in self.parents[element]:
            first = table.take([0], len(scope))
            if np.array_equal(table, np.broadcast_to(first, table.shape)):
                table = first.squeeze(len(scope))
            else:
                scope.append(node)
        return Factor(tuple(scope), table)


class Tabulation:
    """Each element of each declaration is a node. A derived quantity's table holds only zeros and ones."""

    def __init__(self, statement: Statement) -> None:
        self.states: dict[str, list] = {}
        self.parents: dict[str, tuple] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.factors: list[Factor] = []
        # For nodes that have some, the parents' states at which the distribution is not valid.
        self.invalid: dict[str, np.ndarray] = {}
        self._names: dict[Node, list[str]] = {}
        self._sources: dict[Node, np.ndarray] = {}
        self._ranks: dict[str, int] = {}
        for item in statement.joint.declarations.values():
            if isinstance(item.distribution, Markov):
                self._add_sequence(item, item.distribution)
            else:
                self._add(item, _element_names(item))
        for name, observation in statement.observations.items():
            if observation.repeats:
                raise ModelError(f"The observations of '{name}' repeat it. Declare it with shape= instead.")
            for node, value in zip(
                _element_names(statement.joint[name]), observation.values.flat, strict=True
            ):
                if not np.isnan(value):
                    self.factors.append(Factor((node,), np.equal(self.states[node], value)))

    def _name(self, node: Node, names: list[str]) -> None:
        """From here on, these nodes of the network stand for the elements of this value."""
        if names and not node.is_data and node not in self._names:
            self._names[node] = names
            self._sources[node] = np.array([frozenset([name]) for name in names]).reshape(node.shape)

    def _axes(self, item: Declaration, scopes: list[frozenset]) -> dict[str, int]:
        """Give each parent, in the order declared, the first axis that no parent beside it has."""
        holding: dict[str, list[frozenset]] = {}
        for scope in set(scopes):
            _require_small(item, math.prod(len(self.states[node]) for node in scope))
            for node in scope:
                holding.setdefault(node, []).append(scope)
        axes: dict[str, int] = {}
        for node in sorted(holding, key=self._ranks.__getitem__):
            taken = {axes.get(other) for scope in holding[node] for other in scope}
            axes[node] = next(axis for axis in count() if axis not in taken)
        return axes

    def _grid(self, item: Declaration) -> _Grid:
        scopes = reads_by_element(item.node, item.distribution, self._sources)
        axes = self._axes(item, scopes)
        shape = [1] * len(set(axes.values()))
        for node, axis in axes.items():
            shape[axis] = max(shape[axis], len(self.states[node]))
        inner = ancestors(item.roots, self._names)
        met = dict.fromkeys([*item.roots, *(arg for node in inner for arg in node.args)])
        sources, entries = [node for node in met if node in self._names], math.prod(shape)
        _require_small(item, entries * max(item.node.size, sum(node.size for node in sources) - len(shape)))
        places, values = np.indices(shape).reshape(len(shape), entries), {}
        for source in sources:
            names = self._names[source]
            columns = np.tile(np.array([self.states[name][0] for name in names], source.dtype), (entries, 1))
            for at, name in enumerate(names):
                if name in axes:
                    columns[:, at] = np.take(self.states[name], places[axes[name]], mode="clip")
            values[source] = columns.reshape(-1, *source.shape)
        parents = [
            {node: (axes[node], len(self.states[node])) for node in sorted(scope, key=axes.__getitem__)}
            for scope in scopes
        ]
        return _Grid(parents, shape, values)

    def _add_sequence(self, item: Declaration, sequence: Markov) -> None:
        """Each time is declared by itself, so that its table has only the time before as a parent."""
        names, shape = _element_names(item), (1, *sequence.state_shape)
        law, width = sequence.first, math.prod(shape)
        for time in range(sequence.length):
            if isinstance(law, Exactly):
                state = replace(item, node=expand(plain(law.loc), shape), distribution=None)
            else:
                state = replace(item, node=variable(item.name, shape, kind=sequence.kind), distribution=law)
            self._add(state, names[time * width : (time + 1) * width])
            if time + 1 < sequence.length:
                law = sequence.moves(state.node, np.array([time]))
        self._name(item.node, names)

    def _add(self, item: Declaration, names: list[str]) -> None:
        if item.distribution is not None and item.distribution.event()[0]:
            raise _not_finite(item)
        grid = self._grid(item)
        if item.is_factor:
            weights = np.exp(grid.evaluate(item.node, {}))
            self.factors += [grid.factor(at, column) for at, column in enumerate(weights.T)]
            return
        if item.distribution is None:
            for at, results in enumerate(grid.evaluate(item.node, {}).T):
                values = np.unique(results)
                _require_small(item, len(results) * len(values) * len(names))
                self._add_node(names[at], values, grid.factor(at, results[:, None] == values))
        else:
            values, log_mass = _values(item, grid), item.distribution.log_density(item.node)
            _require_small(item, math.prod(grid.shape) * len(values) * len(names))
            points = (np.full((1, *item.node.shape), value) for value in values)
            masses = np.exp(np.stack([grid.evaluate(log_mass, {item.node: point}) for point in points], -1))
            for at, name in enumerate(names):
                self._add_node(name, values, grid.factor(at, np.nan_to_num(masses[:, at])))
        self._name(item.node, names)

    def _add_node(self, name: str, values: np.ndarray, factor: Factor) -> None:
        is_invalid = np.abs(factor.table.sum(axis=-1) - 1) > 1e-6
        if is_invalid.any():
            self.invalid[name] = is_invalid
        self._ranks[name] = len(self._ranks)
        self.states[name], self.parents[name] = values.tolist(), factor.scope
        self.tables[name] = np.where(is_invalid[..., None], 1 / len(values), factor.table)

    def check(self, network: "Network") -> None:
        """A distribution need not be valid at parents' states that never occur together."""
        for node, is_invalid in self.invalid.items():
            if network.joint(network.parents[node]).table[is_invalid].any():
                raise ModelError(f"The parameters of '{node}' are not valid at some values of its parents.")


def _values(item: Declaration, grid: _Grid) -> np.ndarray:
    assert item.distribution is not None
    support = item.distribution.support
    if support.discrete:
        if isinstance(support, Integers) and support.is_bounded():
            lower, upper = (grid.evaluate(end, {}) for end in support.ends())
            _require_small(item, upper.max() - lower.min())
            return np.arange(math.ceil(lower.min()), math.floor(upper.max()) + 1)
        if (values := support.enumerate()) is not None:
            return values
    raise _not_finite(item)


def _not_finite(item: Declaration) -> ModelError:
    return ModelError(
        f"{item} is not a number with finitely many values, so it cannot be a node of a network. Use fit() "
        "for this model, or give the variable a finite distribution."
    )


def _require_small(item: Declaration, entries: float) -> None:
    if entries > _MOST_ENTRIES:
        raise ModelError(
            f"{item} needs tables of over {_MOST_ENTRIES:,} entries. Give its elements fewer parents, "
            "or use fit() for this model."
        )
