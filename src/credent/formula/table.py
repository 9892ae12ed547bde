"""The columns that a formula reads, from any kind of table, and the checks on their cells."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from credent.errors import DataError, unknown_name
from credent.inputs.columns import Column, as_column, columns_of
from credent.phrases import first_few

Table = dict[str, Column]

_MOST_DECIMAL_LABELS = 10
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


def headings_of(table: Any) -> list[str]:
    return columns_of(table, ())[1]


def columns_in(table: Any, names: Sequence[str]) -> Table:
    found, headings = columns_of(table, names)
    for name in names:
        if name not in found:
            raise unknown_name(name, headings, "column")
    columns = {name: v if isinstance(v, Column) else as_column(v, name) for name, v in found.items()}
    # A single value stands for every row.
    first = next((name for name, column in columns.items() if column.values.ndim), None)
    rows = 1 if first is None else len(columns[first].values)
    for name, column in columns.items():
        if column.values.ndim == 0:
            columns[name] = replace(column, values=column.values.repeat(rows))
        elif column.values.ndim > 1:
            raise DataError(f"The column '{name}' must be a list with one value a row.")
        elif len(column.values) != rows:
            raise DataError(
                f"The column '{name}' has {len(column.values):,} rows, and '{first}' has {rows:,}. "
                "Give every column the same length."
            )
    return columns


def length_of(table: Any) -> int:
    """The number of rows, for a formula that reads none of the columns."""
    first = next(iter(columns_in(table, headings_of(table)[:1]).values()), None)
    return 0 if first is None else len(first.values)


def rows_of(table: Table, kept: np.ndarray | slice) -> Table:
    return {name: replace(column, values=column.values[kept]) for name, column in table.items()}


def has_gaps(table: Mapping[str, Column], names: Collection[str]) -> Any:
    """For each row, whether any of these columns is missing."""
    return np.any([table[name].missing() for name in names], axis=0)


def place(row: Any) -> str:
    return f"row {int(row)} (counting from 0)"


def require_complete(table: Table, names: Collection[str], remedy: str) -> None:
    for name in names:
        if (gaps := np.flatnonzero(table[name].missing())).size:
            more = f", and in {len(gaps) - 1:,} more" if len(gaps) > 1 else ""
            raise DataError(f"The column '{name}' has no value in {place(gaps[0])}{more}. {remedy}")


def require_real_labels(name: str, column: Column) -> None:
    """Refuse text that is mostly numbers, which would silently become a category with a level a value."""
    if column.values.dtype.kind != "O" or column.categories is not None:
        return
    cells = column.values.tolist()
    numbers = {cell for cell in set(cells) if cell is not None and _NUMBER.fullmatch(cell)}
    strays = (
        [at for at, cell in enumerate(cells) if cell is not None and cell not in numbers] if numbers else []
    )
    remedy = f"If they are labels, write C({name}) in the formula."
    if strays and 2 * len(strays) <= len(cells):
        raise DataError(
            f"The column '{name}' holds numbers, but {place(strays[0])} has {cells[strays[0]]!r}. Correct "
            f"that cell, and convert the column to numbers. {remedy}"
        )
    # Whole numbers, or a few doses, are made text on purpose. Decimal commas leave text by accident.
    decimals = [cell for cell in numbers if not cell.strip().lstrip("+-").isdigit()]
    if not strays and (len(decimals) > _MOST_DECIMAL_LABELS or any("," in cell for cell in decimals)):
        raise DataError(
            f"The column '{name}' holds numbers as text, such as {min(decimals)!r}. Convert it. {remedy}"
        )


def _label(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_labels(values: np.ndarray) -> np.ndarray:
    """Labels as text, so that 7, 7.0 and "7" in different tables are one label."""
    if values.dtype.kind in "OU":
        return values.astype(object, copy=False)
    distinct, codes = np.unique(values, return_inverse=True)
    is_time = values.dtype.kind == "M"
    texts = (
        np.datetime_as_string(distinct, unit="auto").tolist() if is_time else map(_label, distinct.tolist())
    )
    return np.array(list(texts), object)[codes]


def levels_of(column: Column) -> list[str]:
    """The labels that occur: in a categorical's own order, or else sorted as the values are."""
    values = column.values
    distinct = (
        np.array(sorted(set(values.tolist())), object) if values.dtype.kind == "O" else np.unique(values)
    )
    present = as_labels(distinct).tolist()
    if column.categories is None:
        return present
    used = set(present)
    declared = [label for label in as_labels(column.categories).tolist() if label in used]
    return list(dict.fromkeys([*declared, *present]))


def codes_of(name: str, column: Column, levels: Sequence[str], remedy: str) -> np.ndarray:
    labels, places = as_labels(column.values), {level: at for at, level in enumerate(levels)}
    codes = np.array([places.get(label, -1) for label in labels.tolist()], int)
    if (unseen := np.flatnonzero(codes < 0)).size:
        raise DataError(
            f"'{name}' has the level '{labels[unseen[0]]}' in {place(unseen[0])}, which the fit did not "
            f"see. Its levels are {first_few(levels, 20)}. {remedy}"
        )
    return codes


def stacked(first: Table, second: Table) -> Table:
    def both(old: Column, new: Column) -> Column:
        parts = [old.values, new.values]
        if len({part.dtype.kind == "O" for part in parts}) > 1:
            parts = [np.where(c.missing(), None, as_labels(c.values)) for c in (old, new)]
        return replace(old, values=np.concatenate(parts))

    return {name: both(column, second[name]) for name, column in first.items()}
