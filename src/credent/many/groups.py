"""Cuts a table into groups, or takes data sets as they come."""

import hashlib
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np

from credent.errors import DataError
from credent.formula.syntax import takes_every_column
from credent.formula.table import as_labels, columns_in, headings_of, levels_of, require_complete, rows_of
from credent.inputs.columns import Column, as_column, columns_of
from credent.many.subject import FormulaSubject, Subject

By = str | Sequence[str]


@dataclass(frozen=True)
class Group:
    label: Hashable
    table: Any
    # Groups of one length are fitted side by side, since they share their code.
    rows: int


def seed_for(seed: int, label: Hashable) -> int:
    """A seed that depends on the label alone, and on its text, so that 7 and 7.0 are one label."""
    parts = label if isinstance(label, tuple) else (label,)
    texts = [str(as_labels(np.array([part]))[0]) for part in parts]
    return int.from_bytes(hashlib.sha256(repr((seed, texts)).encode()).digest()[:8]) >> 1


def names_in(by: By) -> list[str]:
    names = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if not names or not all(isinstance(name, str) for name in names):
        raise DataError('by= takes the name of a column, as in by="site", or a list of names.')
    return names


def _codes(column: Column) -> np.ndarray:
    """Each row's rank among the labels: sorted, or in a categorical's own order."""
    places = {label: at for at, label in enumerate(levels_of(column))}
    return np.fromiter(map(places.__getitem__, as_labels(column.values).tolist()), np.int64)


def rows_by_label(table: Any, by: By) -> dict[Hashable, np.ndarray]:
    """The rows of each group, in their order in the table. With several columns a label is a tuple."""
    names = names_in(by)
    keys = columns_in(table, names)
    require_complete(keys, names, "Every row needs a group, so fill or remove those rows.")
    codes = np.stack([_codes(keys[name]) for name in names])
    if not codes.size:
        raise DataError("The table has no rows, so there is nothing to fit.")
    order = np.lexsort(codes[::-1])
    starts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(axis=0))
    firsts = [keys[name].values[order[starts]] for name in names]
    lists = [list(labels) if labels.dtype.kind in "Mm" else labels.tolist() for labels in firsts]
    labels = lists[0] if len(names) == 1 else zip(*lists, strict=True)
    return dict(zip(labels, np.split(order, starts[1:]), strict=True))


def opened(subject: Subject, table: Any, by: By | None = None) -> Any:
    is_path = isinstance(table, str | os.PathLike)
    return subject.read(table, [] if by is None else names_in(by)) if is_path else table


def used_columns(subject: Subject, table: Any, by: By | None) -> dict[str, Any]:
    """A formula's dot does not stand for the columns that make the groups."""
    if by is not None and isinstance(subject, FormulaSubject) and takes_every_column(subject.text):
        table = columns_of(table, [name for name in headings_of(table) if name not in names_in(by)])[0]
    return subject.columns(table)


def _cut(subject: Subject, table: Any, by: By) -> list[Group]:
    groups = rows_by_label(table, by)
    count = sum(map(len, groups.values()))
    columns = {name: as_column(value, name) for name, value in used_columns(subject, table, by).items()}
    for name, column in columns.items():
        if column.values.shape[:1] != (count,):
            raise DataError(
                f"'{name}' has shape {column.values.shape}, and the table has {count:,} rows. Give it a "
                f"value for each row, or pass {name}=... for an input that all groups share."
            )
    return [Group(label, rows_of(columns, rows), len(rows)) for label, rows in groups.items()]


def _is_a_data_set(value: Any) -> bool:
    is_records = isinstance(value, np.ndarray) and bool(value.dtype.names)
    return is_records or isinstance(value, Mapping | str | os.PathLike) or hasattr(type(value), "columns")


def _length(table: Any) -> int:
    """Only the order of work depends on this, so a table that is not at hand may count as empty."""
    parts = table.values() if isinstance(table, Mapping) else [table]
    return max((length_hint(part) for part in parts if not isinstance(part, str)), default=0)


def groups_of(subject: Subject, data: Any, by: By | None) -> list[Group]:
    if by is not None:
        return _cut(subject, opened(subject, data, by), by)
    sets = (
        data if isinstance(data, Mapping) else dict(enumerate(data)) if isinstance(data, list | tuple) else {}
    )
    if not sets or not all(map(_is_a_data_set, sets.values())):
        raise DataError(
            'Pass one table with by="column", or else a list or a dict of tables, with one for each fit.'
        )
    return [Group(label, table, _length(table)) for label, table in sets.items()]
