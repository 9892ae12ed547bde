"""Joins a batch to the data before it, so that the two read as the data of one fit."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from credent.errors import CredentError, DataError, ShapeError
from credent.fitting.updating.batch import Batch
from credent.fitting.updating.growth import (
    Growth,
    fills_gaps,
    growths_of,
    is_sequence,
    is_unchanged,
    label_columns,
    label_tables,
    old_shape,
    vector_rank,
)
from credent.graph.axes import Levels
from credent.graph.node import Node
from credent.inputs.columns import Column, as_input
from credent.inputs.labels import label_family
from credent.language.history import History, Pieces
from credent.language.observations import observe, values_for
from credent.language.statement import Statement
from credent.results.new_inputs import has_same_data


@dataclass
class Joined:
    """The longer history, and the batch as a problem of its own: its `inputs` and what it has `observed`."""

    history: History
    growths: list[Growth]
    inputs: dict[str, Any] = field(default_factory=dict)
    observed: dict[str, np.ndarray] = field(default_factory=dict)
    # False if the batch changes anything about the earlier data, instead of only adding to them.
    only_appends: bool = True


def _categories(old: Column, new: Column) -> np.ndarray | None:
    if old.categories is None or new.categories is None:
        return old.categories
    added = new.categories[Levels("", old.categories).find(new.categories) < 0]
    pooled = np.append(old.categories, added)
    are_sorted = all(np.array_equal(np.sort(each), each) for each in (old.categories, new.categories))
    return np.sort(pooled) if are_sorted else pooled


def _realigned(values: np.ndarray, source: Node, target: Node) -> np.ndarray:
    """Values along the labels of one trace, put along those of another, with NaN for the labels added."""
    for at, (before, after) in enumerate(zip(source.axes, target.axes, strict=False), -source.ndim):
        if before.levels and after.levels:
            places = before.levels.find(after.levels.labels)
            is_new = (places < 0).reshape((-1,) + (1,) * (-at - 1))
            values = np.where(is_new, np.nan, values.take(places, axis=at))
    return values


class _Joiner:
    def __init__(self, history: History, batch: Batch) -> None:
        self.old, self.batch, self.joint = history, batch, history.latest.joint
        self.inputs, self.columns = dict(history.inputs), dict(history.columns)
        self.observations = dict(history.observations)
        self.result = Joined(history, growths_of(history, batch))
        self.growth_of = {name: growth for growth in self.result.growths for name in growth.axes}
        # The trace of all the inputs, where observations have to be matched to its labels.
        self.whole: Statement | None = None

    def _history(self) -> History:
        return replace(self.old, inputs=self.inputs, columns=self.columns, observations=self.observations)

    def _append(self, name: str, new: Any, rows: int) -> None:
        old = self.inputs[name]
        if not isinstance(self.old.first_inputs[name], Column):
            # A number that differs between batches has become a column.
            single = new if isinstance(new, Column) else as_input([new], name)
            if single.values.size not in (1, rows):
                raise ShapeError(f"'{name}' needs one value, or one for each of the {rows} new rows.")
            spread = np.broadcast_to(single.values.ravel(), rows).reshape(rows, *old.values.shape[1:])
            new = Column(spread).like(old, name)
        if new.values.shape[1:] != old.values.shape[1:]:
            raise ShapeError(
                f"Each row of '{name}' had shape {old.values.shape[1:]} in the fit, and has shape "
                f"{new.values.shape[1:]} now. Pass rows of the same shape."
            )
        families = [label_family(column.values) for column in (old, new) if column.values.size]
        if len(set(families)) > 1:
            raise DataError(
                f"'{name}' held {families[0]} in the fit, and holds {families[1]} now. Convert it."
            )
        self.inputs[name] = replace(new, categories=_categories(old, new), headings=old.headings)
        self.columns[name] = self.columns[name].extended(new.values)
        self.result.inputs[name] = self.inputs[name]

    def _count(self, growth: Growth, name: str) -> None:
        total, own = (growth.count_at(self.old, rows) for rows in (growth.length + growth.rows, growth.rows))
        if (passed := self.batch.inputs.get(name, own)) not in (own, total, growth.rows):
            raise DataError(
                f"'{name}' counts the rows, and there are {growth.rows} new ones, but it is {passed}. Pass "
                f"{name}={own}, or leave it out."
            )
        self.inputs[name], self.result.inputs[name] = total, own

    def _join_label_table(self, names: list[str]) -> None:
        """Columns about labels, such as a list of all days. They may repeat the fitted entries first."""

        def continues(name: str) -> bool:
            old, new = self.columns[name].whole(), self.batch.inputs[name].values
            return np.array_equal(new[: len(old)], old)

        restates = all(map(continues, names))
        for name in names:
            new = self.batch.inputs[name]
            new = replace(new, values=new.values[self.columns[name].shape[0] :]) if restates else new
            self._append(name, new, len(new.values))
        self.result.only_appends = False

    def _reached_by(self, name: str, value: Any) -> list[str]:
        """The variables and factors, among those that matter, that depend on a scalar input."""
        if isinstance(value, Column):
            distinct = value.values[value.values != self.old.inputs[name]]
            value = as_input(distinct[0], name) if distinct.size else self.old.inputs[name]
        before, after = (
            self.old.with_known_labels({**self._few_rows(), name: each}).joint
            for each in (self.old.inputs[name], value)
        )
        factors = {other for other, item in before.declarations.items() if item.is_factor}
        informed = before.ancestors_of({*self.old.observations, *self.batch.observed, *factors})
        return [
            other
            for other, item in before.declarations.items()
            if other in informed
            and (
                other not in after.declarations
                or item.node.shape != after[other].node.shape
                or not has_same_data(item, after[other])
            )
        ]

    def _few_rows(self) -> dict[str, Any]:
        """The batch's own rows, if the model can be traced on them alone."""
        try:
            self.old.with_known_labels(self.result.inputs)
        except CredentError:
            return {}
        return self.result.inputs

    def _layout(self, name: str) -> tuple[int, int, int] | None:
        """The old rows, the new rows and the axes after them, for a variable that the batch lengthens."""
        item = self.joint[name]
        rank = item.node.ndim - (len(item.distribution.event()[0]) if item.distribution else 0)
        if growth := self.growth_of.get(name):
            return growth.length, growth.rows, max(0, rank - growth.axes[name] - 1)
        if name not in self.batch.observed or name not in self.old.observations:
            return None
        shapes = (self.old.observations[name].shape, self._values(name).shape)
        length, rows = (math.prod(shape[: len(shape) - item.node.ndim]) for shape in shapes)
        return length, rows, rank

    def _widen(self, name: str, value: Any) -> None:
        """A scalar input that differs between batches becomes a column, with each row's own value."""
        reached = self._reached_by(name, value)
        informed = self.joint.ancestors_of(set(self.old.observations))
        is_free = all(other not in informed and not self.joint[other].is_factor for other in reached)
        if not reached or (is_free and not isinstance(value, Column)):
            self.inputs[name] = self.old.inputs[name] if isinstance(value, Column) else value
            self.result.inputs[name] = self.inputs[name]
            return
        layouts = {other: self._layout(other) for other in reached}
        layout = next(iter(layouts.values()))
        if layout is None or len(set(layouts.values())) > 1:
            other = next((other for other, found in layouts.items() if found is None), reached[-1])
            raise DataError(
                f"The input '{name}' was {self.old.inputs[name]!r} in the fit, and a new value would change "
                f"{self.joint[other]}, which the earlier data share. Leave '{name}' out, or fit again."
            )
        length, rows, rank = layout
        first = as_input([self.old.inputs[name]], name)
        self.inputs[name] = Column(np.broadcast_to(first.values, (length,) + (1,) * rank))
        self.columns[name] = Pieces(self.inputs[name].values)
        self._append(name, value, rows)

    def _join_inputs(self) -> None:
        for growth in self.result.growths:
            for name in growth.columns - self.result.inputs.keys():
                self._append(name, self.batch.inputs[name], growth.rows)
            if growth.count is not None:
                self._count(growth, growth.count)
        rest = {name: value for name, value in self.batch.inputs.items() if name not in self.result.inputs}
        changed = [name for name, value in rest.items() if not is_unchanged(self.old, name, value)]
        if arrays := [name for name in changed if name in self.old.columns]:
            about_labels = label_tables(self.joint, rest)
            if others := [name for name in arrays if name not in about_labels]:
                raise DataError(
                    f"The input '{others[0]}' differs from the fit's, but its rows are not paired with "
                    f"those of '{next(iter(self.batch.observed), 'a factor')}', so there is no telling what "
                    f"it adds to. Leave it out, or declare the variable with over=cr.rows({others[0]})."
                )
            self._join_label_table([name for name in rest if name in about_labels])
        for name in changed:
            if name not in self.old.columns:
                self._widen(name, rest[name])

    def _values(self, name: str) -> np.ndarray:
        given, node = self.batch.observed[name], self.joint[name].node
        if self.whole is None or not any(axis.levels for axis in node.axes):
            return values_for(name, node, given)
        target = self.whole.joint[name].node
        try:
            # An array follows the batch's own labels, as it would in a fit of the batch alone.
            own = self.old.traced(self.result.inputs).joint[name].node
            given_own = [given] if own.shape == (1,) and np.isscalar(given) else given
            return _realigned(observe(name, own, given_own).values, own, target)
        except CredentError:
            return values_for(name, target, given)

    def _add_rows(self, name: str, growth: Growth) -> None:
        rank, seen = self.joint[name].node.ndim, self.observations.get(name)
        if seen is None:
            node = (self.whole or self.old.latest).joint[name].node
            shape = list(node.shape)
            shape[growth.axes[name]] = old_shape(self.old, name)[growth.axes[name]]
            seen = Pieces.observed(np.broadcast_to(np.nan, shape), math.prod(shape))
        at = len(seen.shape) - rank + growth.axes[name]
        expected = (*seen.shape[:at], growth.rows, *seen.shape[at + 1 :])
        values = np.full(expected, np.nan)
        if name in self.batch.observed:
            values = self._values(name)
            values = np.expand_dims(values, at) if at <= values.ndim == len(expected) - 1 else values
            if values.shape != expected:
                raise ShapeError(
                    f"For the {growth.rows} new rows, the values of '{name}' need shape {expected}, but they "
                    f"have shape {values.shape}. Pass one for each, with NaN for those that are missing."
                )
            self.result.observed[name] = values
        self.observations[name] = seen.extended(values, at)

    def _why_not_a_repeat(self, name: str, values: np.ndarray) -> str | None:
        node, seen = self.joint[name].node, self.observations[name]
        if self.whole is not None and label_columns(self.joint, name) & self.result.inputs.keys():
            return "Pass values only for the labels that have none, as a dict from label to value"
        columns = {column for axis in node.axes for column in axis.inputs | self.joint.inputs_along(axis)}
        if any(is_sequence(self.joint, other) for other in self.joint.ancestors_of({name})):
            columns |= label_columns(self.joint, name)
        outer = node.axes[: node.ndim - vector_rank(self.joint, name)]
        has_rows = any(self.joint.inputs_along(axis) or axis.inputs or axis.levels for axis in outer)
        if columns and has_rows and values.ndim <= node.ndim == len(seen.shape):
            listed = " and ".join(f"'{column}'" for column in self.old.inputs if column in columns)
            return (
                f"For new rows pass {listed} too, even if unchanged. To measure the fitted rows again, "
                f"add an axis: {name}=[values]"
            )
        return None

    def _add_repeats(self, name: str, values: np.ndarray) -> None:
        seen, rank = self.observations[name], self.joint[name].node.ndim
        if reason := self._why_not_a_repeat(name, values):
            raise DataError(
                f"'{name}' is observed already, and it is not clear where the new values go. {reason}."
            )
        shape = seen.shape[len(seen.shape) - rank :]
        if values.ndim < rank or values.shape[values.ndim - rank :] != shape:
            raise ShapeError(
                f"'{name}' has shape {shape}, and no input sets its length, so new values must repeat it, "
                f"but they have shape {values.shape}. For batches of any length, drop shape= or make the "
                "length an input."
            )
        if len(seen.shape) > rank + 1:
            seen = Pieces.observed(seen.whole().reshape(-1, *shape))
        self.result.observed[name] = values = values.reshape(-1, *shape)
        self.observations[name] = seen.extended(values)

    def _observe(self, name: str) -> None:
        if name in self.growth_of:
            return self._add_rows(name, self.growth_of[name])
        if name not in self.batch.observed:
            return None
        values = self._values(name)
        if name not in self.observations:
            self.observations[name], self.result.only_appends = Pieces.observed(values), False
        elif fills_gaps(self._history(), name, values) and values.ndim == self.joint[name].node.ndim:
            old = self.observations[name].whole()
            self.observations[name] = Pieces.observed(np.where(np.isnan(old), values, old))
            self.result.only_appends = False
        else:
            self._add_repeats(name, values)
        return None

    def join(self) -> Joined:
        self._join_inputs()
        names = list(dict.fromkeys([*self.old.observations, *self.batch.observed]))
        is_in_order = any(growth.is_labelled for growth in self.result.growths)
        if not is_in_order and any(
            label_columns(self.joint, name) & self.result.inputs.keys() for name in names
        ):
            self.whole, self.result.only_appends = self._history().unobserved(), False
            for name, seen in self.old.observations.items():
                moved = _realigned(seen.whole(), self.joint[name].node, self.whole.joint[name].node)
                self.observations[name] = Pieces.observed(moved)
        for name in names:
            self._observe(name)
        self.result.history = self._history()
        return self.result


def joined(history: History, batch: Batch) -> Joined:
    return _Joiner(history, batch).join()
