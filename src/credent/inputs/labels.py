"""Labelled axes: `over=`, `cr.levels`, `cr.rows` and `cr.per`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError
from credent.graph.axes import Axis, Levels
from credent.graph.clock import data_work
from credent.graph.node import Node, Source, data, nodes_in, numpy_time, source_of
from credent.inputs.columns import as_input


@dataclass(frozen=True, eq=False)
class Pooled:
    columns: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Rows:
    column: Node


@dataclass
class LabelBook:
    """The labelled axes of one trace, in the order they were asked for.

    When a fitted model meets new rows, each axis starts with its `fitted` labels and new ones follow.
    """

    fitted: "LabelBook | None" = None
    requests: list[Levels] = field(default_factory=list)
    per_label: list[np.ndarray] = field(default_factory=list)
    # Inputs that `cr.per` has read row by row together.
    row_mates: list[frozenset[str]] = field(default_factory=list)
    known: list[tuple[Sequence[Node], Levels]] = field(default_factory=list)

    def alone(self) -> "LabelBook":
        """What a later trace needs, without the columns or the earlier books."""
        return LabelBook(None, self.requests, self.per_label)

    def levels_for(self, columns: Sequence[Node]) -> Levels:
        turn = len(self.requests)
        if self.fitted is not None and turn < len(self.fitted.requests):
            before = self.fitted.requests[turn]
            first_turn = self.fitted.requests.index(before)
            found = self.requests[first_turn] if first_turn < turn else _distinct(columns, before)
        else:
            same = (found for others, found in self.known if _same_columns(others, columns))
            found = next(same, None) or _distinct(columns, None)
        self.known.append((columns, found))
        self.requests.append(found)
        return found


_book: ContextVar[LabelBook | None] = ContextVar("labels", default=None)


@contextmanager
def keeping(book: LabelBook) -> Iterator[None]:
    token = _book.set(book)
    try:
        yield
    finally:
        _book.reset(token)


def _same_columns(first: Sequence[Node], second: Sequence[Node]) -> bool:
    def is_among(a: Node, others: Sequence[Node]) -> bool:
        return any(
            a is b or (a.attr.inputs == b.attr.inputs and np.array_equal(a.value, b.value)) for b in others
        )

    return len(first) == len(second) and all(is_among(column, second) for column in first)


def label_family(labels: np.ndarray) -> str:
    return {"O": "text", "U": "text", "M": "dates"}.get(labels.dtype.kind, "numbers")


def _sorted_distinct(values: np.ndarray) -> np.ndarray:
    if label_family(values) == "text":
        return np.array(sorted(set(values.tolist())), object)
    ordered = np.sort(values)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]
    is_whole = distinct.dtype.kind == "f" and np.all(
        (distinct == np.floor(distinct)) & (np.abs(distinct) < 2**53)
    )
    return distinct.astype(np.int64) if is_whole else distinct


def _distinct(columns: Sequence[Node], fitted: Levels | None) -> Levels:
    name = ", ".join(sorted(source_of(columns).inputs)) or "the labels given"
    arrays = [column.value.ravel() for column in columns]
    families = {label_family(array) for array in arrays + ([fitted.labels] if fitted else []) if array.size}
    if len(families) > 1:
        raise DataError(
            f"The labels of '{name}' mix {' and '.join(sorted(families))}. Convert them to one type."
        )
    labels = fitted.labels if fitted else None
    for declared in (column.attr.categories for column in columns if not fitted):
        if declared is not None:
            labels = (
                declared
                if labels is None
                else np.append(labels, declared[Levels(name, labels).find(declared) < 0])
            )
    present = _sorted_distinct(np.concatenate(arrays))
    if labels is None:
        labels = present
    elif (new := present[Levels(name, labels).find(present) < 0]).size:
        labels = np.append(labels, new)
    shuffled = any(len(array) == len(labels) and not np.array_equal(array, labels) for array in arrays)
    return Levels(name, labels, shuffled)


def _column(value: Any, caller: str) -> Node:
    if not isinstance(value, Node):
        if nodes_in(value):
            raise ModelError(
                f"{caller} takes one column. For an axis each write over=(a, b), and to pool their labels "
                "over=cr.levels(a, b)."
            )
        column = as_input(value, caller)
        if not hasattr(column, "categories"):
            remedy = f"For {value} plain positions write shape={value}." if isinstance(value, int) else ""
            raise ModelError(f"{caller} takes a column of labels, not {value!r}. {remedy}".strip())
        value = data(column.values, None, Source(categories=column.categories))
    if not value.is_data or not value.shape:
        raise ModelError(f"{caller} takes a column of data, not a random variable or a single number.")
    return value


def levels(*columns: Any) -> Pooled:
    """For `over=`: the labels of several columns pooled, as in `over=cr.levels(home, away)`."""
    if not columns:
        raise ModelError("cr.levels needs at least one column.")
    return Pooled(tuple(_column(column, "cr.levels") for column in columns))


def rows(column: Any) -> Rows:
    """For `over=`: one entry per row of an input."""
    return Rows(_column(column, "cr.rows"))


def _levels_of(labels: Any, caller: str) -> Levels:
    columns = labels.columns if isinstance(labels, Pooled) else (_column(labels, caller),)
    with data_work:
        return (_book.get() or LabelBook()).levels_for(columns)


def resolve(over: Any) -> list[tuple[int, Axis]]:
    """The length and meaning of each axis that `over=` names."""
    is_several = isinstance(over, tuple) and not any(np.isscalar(numpy_time(part)) for part in over)
    found = []
    for part in over if is_several else (over,):
        if isinstance(part, Rows):
            found.append((len(part.column), part.column.axes[0]))
        else:
            distinct = _levels_of(part, "over=")
            found.append((len(distinct.labels), Axis(levels=distinct)))
    return found


def per(labels: Any, column: Any) -> Node:
    """One value per label, from a column that is constant within each label.

    `cr.per(county, uranium)` is a county-level predictor, and `cr.per(school, district)` gives each
    school's district.
    """
    keys, column = _column(labels, "cr.per"), _column(column, "cr.per")
    distinct, book = _levels_of(keys, "cr.per"), _book.get() or LabelBook()
    name = ", ".join(sorted(column.attr.inputs)) or "the column"
    if column.shape[: keys.ndim] != keys.shape:
        raise DataError(
            f"cr.per needs '{name}' to have a row for each row of '{distinct.name}', but their shapes are "
            f"{column.shape} and {keys.shape}."
        )
    with data_work:
        at, values = distinct.find(keys.value), column.value
        fitted = (
            book.fitted.per_label[len(book.per_label)]
            if book.fitted
            else values.reshape(-1, *values.shape[keys.ndim :])[:0]
        )
        result = np.zeros((len(distinct.labels), *fitted.shape[1:]), np.result_type(values, fitted))
        result[at] = values
        result[: len(fitted)] = fitted
        if (differs := result[at] != values).any():
            where = tuple(np.argwhere(differs)[0])
            raise DataError(
                f"cr.per needs '{name}' to be constant within each label of '{distinct.name}', but label "
                f"'{keys.value[where[: keys.ndim]]}' has {values[where]} in row {where[0]} and "
                f"{result[at][where]} "
                f"{'in the fitted data' if at[where[: keys.ndim]] < len(fitted) else 'in another'}. Correct "
                "the value; if labels repeat across groups, join them into one label that does not."
            )
        unused = len(fitted) + np.flatnonzero(
            np.bincount(at.ravel(), minlength=len(result))[len(fitted) :] == 0
        )
    if unused.size:
        raise DataError(
            f"cr.per has no value of '{name}' for '{distinct.labels[unused[0]]}', a category of "
            f"'{distinct.name}' with no rows. Remove the unused categories."
        )
    book.per_label.append(result)
    book.row_mates.append(keys.axes[0].inputs | column.axes[0].inputs)
    source = source_of([keys, column])._replace(categories=column.attr.categories)
    return data(result, (Axis(levels=distinct), *column.axes[keys.ndim :]), source)
