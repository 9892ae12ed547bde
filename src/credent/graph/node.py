"""The one immutable node type, and the table of primitives that gives each node its meaning.

A node is data (its value is known), a variable (a leaf with identity), or a primitive applied to
other nodes. Work on data alone is done as soon as it is written, so it never reaches the compiler.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credent.errors import ModelError, ShapeError
from credent.graph.array_like import ArrayLike
from credent.graph.axes import PLAIN, Axes, Shape
from credent.graph.clock import data_work
from credent.graph.plain_arrays import note_plain_array


@dataclass(frozen=True)
class Primitive:
    """`value(node, *arrays)` works on arrays with a leading axis of draws.

    `pullback(node, cotangent, position)` is the cotangent of one argument, or None for zero.
    `lowered(node, graph)` may give a quicker way to the same value, once derivatives have been taken.
    """

    value: Callable[..., np.ndarray]
    pullback: Callable[[Node, Node, int], Node | None]
    lowered: Callable[[Node, Sequence[Node]], Node | None] | None = None


PRIMITIVES: dict[str, Primitive] = {}


class Source(NamedTuple):
    """Where a data node came from."""

    inputs: frozenset[str] = frozenset()
    is_summary: bool = False
    categories: np.ndarray | None = None
    # The variables set by do() from which it was computed.
    interventions: frozenset[str] = frozenset()


LITERAL = Source()
_FEW = 64
_KINDS = {"b": "bool", "i": "int", "u": "int", "f": "float"}
_DTYPES = {"bool": np.bool_, "int": np.int64, "float": np.float64}


class Node(ArrayLike):
    """A value in a model. It behaves as a NumPy array does, and records what is done to it."""

    __slots__ = ("args", "attr", "axes", "kind", "op", "shape", "size", "value")

    def __init__(
        self,
        op: str,
        args: tuple[Node, ...],
        shape: Shape,
        axes: Axes | None = None,
        kind: str = "float",
        attr: Any = None,
        value: Any = None,
    ) -> None:
        self.op = op
        self.args = args
        self.shape = shape
        self.size = math.prod(shape)
        self.axes: Axes = (PLAIN,) * len(shape) if axes is None else axes
        self.kind = kind
        self.attr = attr
        self.value: np.ndarray = value

    @property
    def is_data(self) -> bool:
        return self.op == "data"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype if self.is_data else np.dtype(_DTYPES[self.kind])

    def equals(self, number: float) -> bool:
        """Whether this is known to be the single number given."""
        return self.op == "data" and self.size == 1 and self.value.item() == number

    def __repr__(self) -> str:
        label = self.attr if self.op == "variable" else self.op
        return f"<graph value: {label}, shape {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar graph value")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        levels = self.axes[0].levels if self.shape else None
        return (self[key] for key in (range(len(self)) if levels is None else levels.labels))

    def item(self) -> Any:
        if not self.is_data or self.size != 1:
            raise ModelError(
                "This graph value is not one known number. Use NumPy's functions in place of the math "
                "module's, cr.constant(values)[index] to look a value up in a list, and np.stack to collect "
                "values in an array."
            )
        return self.value.item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        number = self.item()
        if not isinstance(number, int):
            raise ModelError(f"A whole number is needed here, but the value is {number!r}. Write int(value).")
        return int(number)


def data(value: Any, axes: Axes | None = None, source: Source = LITERAL) -> Node:
    array = np.asarray(value)
    return Node("data", (), array.shape, axes, _KINDS.get(array.dtype.kind, "label"), source, array)


def variable(name: str, shape: Shape = (), axes: Axes | None = None, kind: str = "float") -> Node:
    return Node("variable", (), shape, axes, kind, name)


def nodes_in(value: Any) -> list[Node]:
    """The graph values in nested lists and tuples."""
    if isinstance(value, list | tuple):
        return [node for item in value for node in nodes_in(item)]
    return [value] if isinstance(value, Node) else []


def numpy_time(value: Any) -> Any:
    """Python's and pandas's dates and durations as NumPy's, in UTC if they have a zone."""
    if isinstance(value, datetime.timedelta):
        return np.timedelta64(value)
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value) if isinstance(value, datetime.date) else value


def as_node(value: Any) -> Node:
    """A graph value from a number, an array, or a nested list that may hold graph values."""
    if isinstance(value, Node):
        return value
    if isinstance(value, float | int):
        return data(value if abs(value) < 2**63 else float(value))
    if nodes_in(value):
        return np.stack([as_node(item) for item in value])
    try:
        # A copy, so that changing the caller's array later does not change the model.
        array = np.array(numpy_time(value))
    except ValueError:
        raise ShapeError("The rows of a nested list must be equally long to be used as an array.") from None
    if array.dtype.kind == "O" and array.ndim == 0:
        remedy = (
            "Assign the distribution to the model first (m.x = ...) and use m.x."
            if hasattr(value, "logpdf")
            else "Use a number, an array or a graph value."
        )
        raise ModelError(f"A {type(value).__name__} cannot be used as a number. {remedy}")
    note_plain_array(array)
    return data(array)


def source_of(args: Iterable[Node]) -> Source:
    """The source of a value computed from these data nodes."""
    sources = [arg.attr for arg in args if arg.attr is not LITERAL]
    if not sources:
        return LITERAL
    inputs = frozenset().union(*(source.inputs for source in sources))
    interventions = frozenset().union(*(source.interventions for source in sources))
    return Source(inputs, all(source.is_summary for source in sources), None, interventions)


def settle(value: np.ndarray, kind: str) -> np.ndarray:
    """Arithmetic runs in float64, so integers never wrap; this restores the type users expect."""
    value = np.asarray(value)
    if kind == "label" or (kind == "int" and value.dtype.kind == "f" and not np.all(np.abs(value) < 2.0**63)):
        return value
    return value.astype(_DTYPES[kind], copy=False)


def make(
    op: str,
    args: Sequence[Node],
    shape: Shape,
    axes: Axes | None = None,
    kind: str = "float",
    attr: Any = None,
) -> Node:
    """Apply a primitive, at once if all its arguments are data."""
    node = Node(op, tuple(args), shape, axes, kind, attr)
    for arg in args:
        if arg.op != "data":
            return node
    # Folding a prior's constants is part of compiling. What may grow with the rows is not.
    is_constant = node.size <= _FEW and all(arg.size <= _FEW and not arg.attr.inputs for arg in args)
    with nullcontext() if is_constant else data_work, np.errstate(all="ignore"):
        value = PRIMITIVES[op].value(node, *(arg.value[None] for arg in args))[0, ...]
        return data(settle(value, kind), node.axes, source_of(args))


def with_args(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments of the same shapes."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    return make(node.op, args, node.shape, node.axes, node.kind, node.attr)


def ancestors(roots: Iterable[Node], known: Any = ()) -> list[Node]:
    """The roots and all they depend on, arguments first. The walk does not enter `known` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    # An explicit stack, because a Python loop in a model makes chains deeper than the call stack.
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return order


def dependents(roots: Sequence[Node], sources: Sequence[Node]) -> dict[Node, None]:
    """The sources, and what is computed from them on the way to the roots."""
    found = dict.fromkeys(sources)
    for node in ancestors(roots, found.copy()):
        if any(arg in found for arg in node.args):
            found[node] = None
    return found


def variables_in(roots: Iterable[Node]) -> list[Node]:
    return [node for node in ancestors(roots) if node.op == "variable"]


class Substitution:
    """Replaces nodes wherever they occur. Shared parts stay shared from one call to the next."""

    def __init__(self, replacements: dict[Node, Node] | None = None) -> None:
        self._done = dict(replacements or {})

    def __setitem__(self, old: Node, new: Node) -> None:
        self._done[old] = new

    def __call__(self, root: Node) -> Node:
        done = self._done
        for node in ancestors([root], done):
            done[node] = with_args(node, [done[arg] for arg in node.args])
        return done[root]
