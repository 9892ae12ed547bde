"""Computes alike expressions as one array, as if a Python loop had been written with NumPy.

Where many values are put side by side, those of one form (the same operations, on any data and variables)
become a group, and their arguments are grouped in turn. A group is computed once, and each of its members
then has a home: an array, and its places there. Every node is visited a fixed number of times.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from credent.graph.axes import Shape
from credent.graph.batching import batched
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import Node, ancestors, data, make, variable, with_args
from credent.graph.structural import expand, matmul, plain, positions, reshape, scatter_parts, take

# A loop with fewer passes is quick enough as it is written.
FEWEST_ALIKE = 16


class Home(NamedTuple):
    """Some elements, as their flat positions in an array."""

    array: Node
    places: np.ndarray


def joined(nodes: Sequence[Node], shapes: Sequence[Shape], shape: Shape) -> Node:
    """Each node broadcast to its shape, then all laid end to end. Only `vectorised` can compute this."""
    kinds = {node.kind for node in nodes}
    kind = next(kind for kind in ("float", "int", "bool") if kind in kinds)
    return Node("join", tuple(nodes), shape, None, kind, tuple(shapes))


def side_by_side(nodes: Sequence[Node]) -> Node:
    """As `joined`, for nodes of one shape, along a new first axis."""
    return joined(nodes, [nodes[0].shape] * len(nodes), (len(nodes), *nodes[0].shape))


def is_long_join(node: Node) -> bool:
    return node.op == "join" or (len(node.args) >= 2 * FEWEST_ALIKE and _is_concatenation(node))


def _is_concatenation(node: Node) -> bool:
    if node.op != "scatter" or not all(index.is_data for index in node.args[1::2]):
        return False
    return bool((np.bincount(_destinations(node), minlength=node.size) == 1).all())


def _destinations(scatter: Node) -> np.ndarray:
    return np.concatenate([index.value.ravel() for index in scatter.args[1::2]])


def _is_view(node: Node) -> bool:
    return node.op in ("reshape", "expand") or (node.op == "take" and node.args[1].is_data)


def setting_of(node: Node) -> Any:
    """A node's `attr`, without the names in it, which differ from one pass of a loop to the next."""
    if node.op == "checked_index":
        return node.attr[0], "An index in a loop"
    return () if node.op == "take" else node.attr


def forms_of(order: Sequence[Node]) -> dict[Node, int]:
    """A number for each node's form, which is higher than those of its arguments."""
    forms: dict[Node, int] = {}
    numbers: dict[Hashable, int] = {}
    for node in order:
        key: Hashable
        if not node.args:
            key = node.op
        elif _is_view(node):
            key = ("view", forms[node.args[0]])
        elif node.op == "join" or _is_concatenation(node):
            key = ("join", frozenset(forms[arg] for arg in node.args))
        else:
            key = (node.op, setting_of(node), node.kind, *[forms[arg] for arg in node.args])
        forms[node] = numbers.setdefault(key, len(numbers))
    return forms


def _is_join(node: Node) -> bool:
    return node.op == "join" or _is_concatenation(node)


def _parts(join: Node) -> list[tuple[Node, Shape]]:
    if join.op == "join":
        return list(zip(join.args, join.attr, strict=True))
    return [(part, index.shape) for part, index in scatter_parts(join)]


def _is_rows_times_vector(node: Node) -> bool:
    return node.op == "matmul" and node.ndim == 1 and node.args[0].is_data and not node.attr[0]


def _layout(node: Node) -> Hashable:
    """What the members of a group must share, besides their form. Most groups may be ragged."""
    if node.op in ELEMENTWISE or node.op in ("join", "scatter") or _is_view(node):
        return None if node.op != "scatter" or _is_concatenation(node) else id(node)
    if _is_rows_times_vector(node):
        return node.args[1].shape
    return node.shape, *(arg.shape for arg in node.args)


def _groups(order: Sequence[Node]) -> list[list[Node]]:
    """Every operation in one group, arguments first."""
    forms, groups, grouped = forms_of(order), [], set()
    # From the roots down, so that no node is left alone before all its uses have been seen.
    for top in reversed(order):
        waiting: list[Sequence[Node]] = [[top]]
        while waiting:
            alike: dict[Hashable, list[Node]] = defaultdict(list)
            for node in waiting.pop():
                if node.args and node not in grouped:
                    grouped.add(node)
                    alike[forms[node], _layout(node)].append(node)
            for group in alike.values():
                groups.append(group)
                waiting += _columns(group)
    return sorted(groups, key=lambda group: forms[group[0]])


def _columns(group: list[Node]) -> Iterator[Sequence[Node]]:
    """The arguments that are wanted side by side."""
    first = group[0]
    if len(group) == 1 and not is_long_join(first):
        return
    if _is_join(first):
        yield [part for node in group for part, _ in _parts(node)]
    elif _is_view(first):
        yield [node.args[0] for node in group]
    else:
        yield from zip(*(node.args for node in group), strict=True)


def _without_repeats(values: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to this one."""
    for axis in range(values.ndim):
        first = values[(slice(None),) * axis + (slice(1),)]
        values = first if (values == first).all() else values
    leading = next((axis for axis, size in enumerate(values.shape) if size != 1), values.ndim)
    return values.reshape(values.shape[leading:])


def _picked(array: Node, places: np.ndarray) -> Node:
    """A node that broadcasts to these elements."""
    if array.is_data:
        return data(_without_repeats(np.asarray(array.value.ravel()[places])))
    places = _without_repeats(np.asarray(places))
    if places.size == array.size and np.array_equal(places.ravel(), np.arange(array.size)):
        return plain(array, places.shape)
    return take(array, data(places))


def _spread(array: Node, shape: Shape) -> np.ndarray:
    return np.broadcast_to(positions(array.shape), shape)


def _as_product(terms: Home, axes: tuple[int, ...]) -> Node | None:
    """A sum of data times the same few coefficients in every row, as a matrix product."""
    array, places = terms
    known = [arg for arg in array.args if arg.is_data] if array.op == "multiply" else []
    if not known or len(axes) > 1 or places.size == places.shape[axes[0]]:
        return None
    (other,), places = (arg for arg in array.args if not arg.is_data), np.moveaxis(places, axes[0], -1)
    picks = _spread(other, array.shape).ravel()[places]
    if other.op == "take" and other.args[1].is_data:
        other, picks = other.args[0], other.args[1].value.ravel()[picks]
    if (picks := _without_repeats(picks)).shape != places.shape[-1:]:
        return None
    matrix = np.broadcast_to(known[0].value, array.shape).ravel()[places.reshape(-1, len(picks))]
    return plain(matmul(data(matrix * 1.0), _picked(other, picks)), places.shape[:-1])


class _Builder:
    def __init__(self) -> None:
        self._rebuilt: dict[Node, Node] = {}
        self._homes: dict[Node, Home] = {}

    def compact(self, node: Node) -> Node:
        return _picked(*self._homes[node]) if node.op == "join" else self.whole(node)

    def whole(self, node: Node) -> Node:
        if node.args and node not in self._rebuilt:
            value = expand(plain(_picked(*self._homes[node])), node.shape)
            value = value * 1.0 if node.kind == "float" != value.kind else value
            self._rebuilt[node] = reshape(value, node.shape, node.axes)
        return self._rebuilt.get(node, node)

    def _home(self, node: Node) -> Home:
        if node not in self._homes:
            self._homes[node] = Home(self.whole(node), np.arange(node.size).reshape(node.shape))
        return self._homes[node]

    def _end_to_end(self, parts: Sequence[tuple[Node, Shape]]) -> Home:
        """The elements of each node, broadcast to its shape, in one flat row."""
        homes = [self._home(node) for node, _ in parts]
        arrays = dict.fromkeys(home.array for home in homes)
        known, unknown = [a for a in arrays if a.is_data], [a for a in arrays if not a.is_data]
        ends = np.cumsum([0, *(array.size for array in known + unknown)]).tolist()
        starts = dict(zip(known + unknown, ends, strict=False))
        places = np.concatenate(
            [
                (own if own.shape == shape else np.broadcast_to(own, shape)).ravel()
                for (_, own), (_, shape) in zip(homes, parts, strict=True)
            ]
        )
        if len(arrays) == 1:
            return Home(homes[0].array, places)
        places += np.repeat([starts[home.array] for home in homes], [math.prod(shape) for _, shape in parts])
        pieces = [data(np.concatenate([array.value.ravel() for array in known]))] if known else []
        pieces += [plain(array, (array.size,)) for array in unknown]
        return Home(np.concatenate(pieces) if len(pieces) > 1 else pieces[0], places)

    def _stacked(self, nodes: Sequence[Node]) -> Home:
        array, places = self._end_to_end([(node, node.shape) for node in nodes])
        return Home(array, places.reshape(len(nodes), *nodes[0].shape))

    def _settle(self, group: list[Node], array: Node, places: np.ndarray) -> None:
        """`places` holds those of each member in turn."""
        flat, start = places.ravel(), 0
        for node in group:
            own = flat[start : start + node.size]
            if node.op == "scatter":
                own = own[np.argsort(_destinations(node))]
            self._homes[node] = Home(array, own.reshape(node.shape))
            start += node.size

    def build(self, group: list[Node]) -> None:
        first = group[0]
        if first.op == "sum" and (len(group) > 1 or first.args[0].op == "join"):
            self._sums(group)
        elif len(group) == 1 and not is_long_join(first):
            self._rebuilt[first] = with_args(first, [self.whole(arg) for arg in first.args])
        elif _is_view(first):
            self._homes |= {node: self._viewed(node) for node in group}
        elif _is_join(first):
            self._settle(group, *self._end_to_end([part for node in group for part in _parts(node)]))
        elif first.op in ELEMENTWISE:
            self._elementwise(group)
        elif _is_rows_times_vector(first):
            self._products(group)
        else:
            self._batched(group)

    def _viewed(self, node: Node) -> Home:
        array, places = self._home(node.args[0])
        if node.op == "take":
            return Home(array, np.asarray(places.flat[node.args[1].value]))
        return Home(array, (np.reshape if node.op == "reshape" else np.broadcast_to)(places, node.shape))

    def _elementwise(self, group: list[Node]) -> None:
        first, shapes = group[0], [node.shape for node in group]
        shape = (len(group), *first.shape) if len(set(shapes)) == 1 else (sum(node.size for node in group),)
        homes = (self._end_to_end(list(zip(column, shapes, strict=True))) for column in _columns(group))
        args = [_picked(array, places.reshape(shape)) for array, places in homes]
        common = np.broadcast_shapes(*(arg.shape for arg in args))
        array = make(first.op, args, common, None, first.kind, first.attr)
        self._settle(group, array, _spread(array, shape))

    def _sums(self, group: list[Node]) -> None:
        terms = self._stacked([node.args[0] for node in group])
        if (product := _as_product(terms, tuple(axis + 1 for axis in group[0].attr))) is not None:
            self._settle(group, product, positions(product.shape))
        else:
            self._batched(group)

    def _products(self, group: list[Node]) -> None:
        vectors = _picked(*self._stacked([node.args[1] for node in group]))
        rows = np.concatenate([node.args[0].value for node in group])
        if vectors.ndim < 2:
            array = matmul(data(rows), expand(vectors, rows.shape[1:]))
        else:
            owner = np.repeat(np.arange(len(group)), [node.size for node in group])
            array = np.sum(rows * vectors[owner], axis=1)
        self._settle(group, array, positions(array.shape))

    def _batched(self, group: list[Node]) -> None:
        """Any other operation, on arguments whose shapes are the same for every member."""
        first, count = group[0], len(group)
        args, varying = [], {}
        for column in zip(*(node.args for node in group), strict=True):
            shape = column[0].shape
            value = self.whole(column[0]) if len(set(column)) == 1 else _picked(*self._stacked(column))
            if value.ndim > len(shape):
                args.append(variable("member", shape, None, value.kind))
                varying[args[-1]] = expand(value, (count, *shape))
            else:
                args.append(expand(plain(value), shape))
        array = make(first.op, args, first.shape, None, first.kind, setting_of(first))
        array = batched([array], varying)[0] if varying else array
        self._settle(group, array, _spread(array, (count, *first.shape)))


def vectorised(roots: Sequence[Node]) -> list[Node]:
    """The same values. A root from `joined` loses the axes along which it repeats, so broadcast it."""
    builder = _Builder()
    for group in _groups(ancestors(roots)):
        builder.build(group)
    return [builder.compact(root) for root in roots]
