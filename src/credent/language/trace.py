"""Runs a model function once, and records what it declares."""

import dis
import linecache
import operator
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from credent.distributions.base import Distribution
from credent.errors import CredentError, DataError, ModelError, ShapeError, unknown_name
from credent.graph.axes import PLAIN, Axes, Axis, Shape, broadcast, describe
from credent.graph.node import Node, Source, ancestors, as_node, data, variable, variables_in
from credent.graph.structural import expand
from credent.graph.summaries import Summaries, recording
from credent.inputs import labels
from credent.inputs.columns import Column
from credent.language.lineage import Lineage
from credent.language.observations import values_for

_PACKAGE = str(Path(__file__).parents[1])

# The factors that the model being traced has made and not yet assigned, each with its line.
_loose_factors: ContextVar[dict["Factor", str]] = ContextVar("loose factors")


def _callers_line() -> str:
    """The line that called the function that calls this."""
    caller = sys._getframe(2)
    return _describe_line(caller.f_code.co_filename, caller.f_lineno)


class Factor:
    """An extra term of the log likelihood: `m.penalty = cr.Factor(-0.5 * gap**2)`. Elements are summed."""

    def __init__(self, logp: Any) -> None:
        self.logp = as_node(logp)
        if self.logp.kind == "bool":
            raise ModelError(
                "A factor is a log density, but this one is true or false. To require a condition, write "
                "cr.Factor(np.where(condition, 0, -np.inf))."
            )
        _loose_factors.get({})[self] = _callers_line()


@dataclass(frozen=True, eq=False)
class Declaration:
    """One `m.name = ...`: a random variable if it has a distribution, else a quantity or a factor."""

    name: str
    node: Node
    line: str
    distribution: Distribution | None = None
    is_factor: bool = False
    lineage: Lineage = field(default_factory=Lineage)

    @property
    def roots(self) -> list[Node]:
        """The expressions that define it."""
        return [self.node] if self.distribution is None else self.distribution.nodes()

    @cached_property
    def parents(self) -> list[str]:
        """The random variables that it depends on directly."""
        return self.lineage.variables_in(self.roots)

    def __str__(self) -> str:
        return f"'{self.name}' ({self.line})"


@dataclass(eq=False)
class Joint:
    """A traced model. Declarations are in the order written, so parents come before children."""

    book: labels.LabelBook
    declarations: dict[str, Declaration] = field(default_factory=dict)
    summaries: Summaries = field(default_factory=dict)
    lineage: Lineage = field(default_factory=Lineage)

    def __getitem__(self, name: str) -> Declaration:
        if name not in self.declarations:
            raise unknown_name(name, list(self.declarations))
        return self.declarations[name]

    def declare(self, item: Declaration) -> None:
        self.declarations[item.name] = replace(item, lineage=self.lineage)
        self.lineage.add(item.roots)

    @cached_property
    def random(self) -> dict[str, Declaration]:
        return {name: item for name, item in self.declarations.items() if item.distribution is not None}

    @cached_property
    def nodes(self) -> list[Node]:
        items = self.declarations.values()
        parameters = [node for item in items if item.distribution for node in item.distribution.nodes()]
        return ancestors([item.node for item in items] + parameters)

    @cached_property
    def _row_groups(self) -> dict[object, frozenset]:
        """For each input, and each axis of a `shape=` variable, all those that share its rows."""
        groups: dict[object, frozenset] = {}
        for axis in {axis for node in self.nodes for axis in node.axes if axis.levels is None}:
            members: frozenset = axis.inputs | axis.variables
            members = members.union(*(groups.get(member, ()) for member in members))
            groups.update(dict.fromkeys(members, members))
        return groups

    def inputs_along(self, axis: Axis) -> frozenset[str]:
        """The inputs whose rows an axis is paired with, anywhere in the model."""
        if axis.levels is not None:
            return frozenset()
        members = frozenset().union(*(self._row_groups.get(m, {m}) for m in (*axis.inputs, *axis.variables)))
        return frozenset(member for member in members if isinstance(member, str))

    def summaries_alone(self) -> "Joint":
        """As a `fitted` trace, this freezes the summaries of inputs and leaves the labels free."""
        return Joint(labels.LabelBook(), summaries=self.summaries)

    def ancestors_of(self, names: set[str]) -> set[str]:
        """These declarations and every random variable that they depend on."""
        found, seen = set(names), set[Node]()
        for name, item in reversed(self.declarations.items()):
            if name in found:
                seen.update(nodes := ancestors(item.roots, seen))
                found.update(node.attr for node in nodes if node.op == "variable")
        return found

    def parents_of(self, names: Iterable[str]) -> set[str]:
        """The random variables on which any of these declarations depends directly."""
        return {node.attr for node in variables_in(root for name in names for root in self[name].roots)}

    def children_of(self, names: Iterable[str]) -> dict[str, Declaration]:
        """The declarations that depend directly on any of these random variables."""
        bits_of = self.lineage.bits_of
        bits = bits_of([self[name].node for name in names if name in self.with_children])
        return {name: x for name, x in self.declarations.items() if bits_of(x.roots) & bits} if bits else {}

    @cached_property
    def with_children(self) -> set[str]:
        """The random variables on which some declaration depends."""
        return self.parents_of(self.declarations)


def _sizes(shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except (TypeError, AttributeError):
        raise ShapeError(
            f"shape= takes whole numbers, not {shape!r}. For a column of labels write over=."
        ) from None
    if any(size < 0 for size in sizes):
        raise ShapeError(f"shape= cannot be negative, but it is {shape}.")
    return sizes


def axes_of(name: str, distribution: Distribution) -> tuple[Shape, Axes]:
    """A variable's shape: `over=` axes, then `shape=` axes, then the distribution's own."""
    (batch, batch_axes), (event, event_axes) = distribution.batch(), distribution.event()
    over, shape = distribution.placement.get("over"), distribution.placement.get("shape")
    asked = [] if over is None else labels.resolve(over)
    asked += [] if shape is None else [(size, PLAIN) for size in _sizes(shape)]
    sizes, axes = tuple(size for size, _ in asked), tuple(axis for _, axis in asked)
    names_event = (shape is not None and len(sizes) > len(event)) or distribution.event_is_placed
    if event and names_event and sizes[-len(event) :] == event and len(sizes) >= len(batch + event):
        event_axes = broadcast([(event, event_axes), (event, axes[-len(event) :])])[1]
        sizes, axes = sizes[: -len(event)], axes[: -len(event)]
    if asked:
        fits = len(batch) <= len(sizes) and all(
            b in (1, s) for b, s in zip(batch[::-1], sizes[::-1], strict=False)
        )
        if not fits:
            remedy = (
                "Get one value per label with cr.per(labels, column), or add an axis with shape=."
                if over is not None
                else "Drop shape=, or make it end in the parameters' shape."
            )
            raise ShapeError(
                f"'{name}' is declared with shape {describe(sizes, axes)}, but its parameters have shape "
                f"{describe(batch, batch_axes)}. {remedy}"
            )
        batch, batch_axes = broadcast([(sizes, axes), (batch, batch_axes)])
    return batch + event, tuple(
        axis if axis.levels else axis._replace(variables=axis.variables | {(name, at)})
        for at, axis in enumerate(batch_axes + event_axes)
    )


def _describe_line(filename: str, number: int | None) -> str:
    return f"{Path(filename).name}, line {number}"


class Recorder:
    """The `m` of a model function."""

    _joint: Joint
    _interventions: Mapping[str, Any]

    def __init__(self, joint: Joint, interventions: Mapping[str, Any]) -> None:
        self.__dict__.update(_joint=joint, _interventions=interventions)

    def __getattr__(self, name: str) -> Node:
        return self._joint[name].node

    def __setattr__(self, name: str, value: Any) -> None:
        self._declare(name, value, _callers_line())

    # m["name"] is for names made in a loop.
    __getitem__, __setitem__ = __getattr__, __setattr__

    def _declare(self, name: str, value: Any, line: str) -> None:
        declarations = self._joint.declarations
        if name in declarations:
            raise ModelError(
                f"m.{name} is assigned twice, first at {declarations[name].line}. Use a new name, or a plain "
                "Python variable for values along the way."
            )
        if not isinstance(name, str) or name in ("chain", "draw") or name.startswith("_") or "/" in name:
            raise ModelError(
                f"{name!r} cannot name a variable: 'chain', 'draw', a leading '_' and '/' are reserved."
            )
        if isinstance(value, Factor):
            item = Declaration(name, value.logp, line, is_factor=True)
            _loose_factors.get({}).pop(value, None)
        elif isinstance(value, Distribution):
            kind = value.support.kind
            item = Declaration(name, variable(name, *axes_of(name, value), kind), line, value)
        else:
            item = Declaration(name, as_node(value), line)
        if name in self._interventions:
            item = Declaration(name, _fixed_value(item, self._interventions[name]), line)
        self._joint.declare(item)


def _fixed_value(item: Declaration, value: Any) -> Node:
    array = values_for(item.name, item.node, value)
    if np.isnan(array).any():
        raise DataError(f"do() needs a value for every element of '{item.name}', but some are NaN.")
    if array.shape not in ((), item.node.shape):
        raise ShapeError(
            f"'{item.name}' has shape {item.node.shape}, but do() was given shape {array.shape}."
        )
    is_whole = item.node.kind != "float" and np.array_equal(array, np.floor(array))
    source = Source(interventions=frozenset([item.name]))
    fixed = data(array.astype(item.node.dtype) if is_whole else array, None, source)
    return expand(fixed, item.node.shape, item.node.axes)


def _as_graph_value(name: str, value: Any) -> Any:
    if not isinstance(value, Column):
        return value
    names = frozenset([name])
    axes = (Axis(names),) + (PLAIN,) * (value.values.ndim - 1)
    return data(value.values, axes, Source(names, categories=value.categories))


def _name_being_declared(error: CredentError, function: Callable) -> str | None:
    """The name in the `m.name = ...` that failed, whose first line may not be the one at fault."""
    step = error.__traceback__
    while step is not None and step.tb_frame.f_code is not function.__code__:
        step = step.tb_next
    if step is None:
        return None
    later = (op for op in dis.get_instructions(function.__code__) if op.offset >= step.tb_lasti)
    end = next((op for op in later if op.opname.startswith(("STORE_", "POP_", "RETURN_"))), None)
    return end.argval if end is not None and end.opname == "STORE_ATTR" else None


def _point_to_the_users_line(error: CredentError, function: Callable) -> None:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == function.__code__.co_filename]
    own = own or [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
    if own:
        text = linecache.getline(own[-1].filename, own[-1].lineno or 0).strip()
        place = _describe_line(own[-1].filename, own[-1].lineno)
        name = _name_being_declared(error, function)
        if name is not None and f".{name}" not in text:
            place += f", while declaring '{name}'"
        error.args = (f"{error}\n  In {place}" + (f": {text}" if text else ""),)


def _require_no_placeholders(joint: Joint) -> None:
    declared = {item.node for item in joint.random.values()}
    stray = {node for node in joint.nodes if node.op == "variable" and node not in declared}
    for item in joint.declarations.values() if stray else ():
        if not stray.isdisjoint(variables_in(item.roots)):
            raise ModelError(
                f"{item} uses the argument of a step or a rate, which stands for every time at once. Declare "
                "it outside that function. For noise at each step, use cr.Markov."
            )


def trace(
    function: Callable,
    inputs: Mapping[str, Any],
    interventions: Mapping[str, Any],
    fitted: Joint | None = None,
) -> Joint:
    """Trace a model. Given the `fitted` trace, labels and summaries of inputs carry over from it."""
    joint = Joint(labels.LabelBook(fitted.book if fitted and fitted.book.requests else None))
    arguments = {name: _as_graph_value(name, value) for name, value in inputs.items()}
    with labels.keeping(joint.book), recording(fitted.summaries if fitted else {}) as joint.summaries:
        loose: dict[Factor, str] = {}
        outer = _loose_factors.set(loose)
        try:
            function(Recorder(joint, interventions), **arguments)
        except CredentError as error:
            _point_to_the_users_line(error, function)
            raise
        except ValueError as error:
            # NumPy wraps our refusal of `array[i] = m.x` in an error of its own.
            if not isinstance(error.__cause__, CredentError):
                raise
            _point_to_the_users_line(error.__cause__.with_traceback(error.__traceback__), function)
            raise error.__cause__ from None
        finally:
            _loose_factors.reset(outer)
    for line in loose.values():
        raise ModelError(f"The factor at {line} has no effect until it is named: m.penalty = cr.Factor(...).")
    _require_no_placeholders(joint)
    for name in interventions:
        joint[name]
    return joint
