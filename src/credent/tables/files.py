"""Choose a table file's reader by its extension."""

import os
from collections.abc import Collection, Iterable
from typing import Any

from credent.errors import DataError, require_type
from credent.replacing import path_of
from credent.tables.delimited import DelimitedText
from credent.tables.layout import columns_of

_WORKBOOKS = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})
_PARQUET = frozenset({".parquet", ".pq"})


def _names(names: Collection[str] | None) -> set[str] | None:
    require_type("used= or labels=", names, Iterable | None, "a list of names")
    return None if names is None else {names} if isinstance(names, str) else set(names)


def read_table(
    path: str | os.PathLike,
    used: Collection[str] | None = None,
    sheet: str | int | None = None,
    labels: Collection[str] | None = None,
) -> dict[str, Any]:
    """The columns of a CSV, TSV, Excel, OpenDocument or Parquet file, as arrays by name.

    Numbers are int64, or float64 with NaN where missing. Labels are object arrays with None where missing,
    and dates are datetime64. If `used` names the columns that matter, other text stays text, so that a flaw
    in it stops nothing. `sheet` is a name or a position from 0, and is needed only if several hold tables.
    `labels` names the columns that serve as labels: they stay text if as numbers 1.1 and 1.10 would merge.
    """
    path = path_of(path)
    used, labels = _names(used), _names(labels)
    extension = path.suffix.lower()
    if sheet is not None and extension not in _WORKBOOKS:
        raise DataError(f"{path} is not a workbook, so it has no sheet {sheet!r}. Name no sheet.")
    try:
        if extension in _WORKBOOKS:
            from credent.tables.workbooks import sheet_of

            return columns_of(sheet_of(path, used or (), sheet), used, labels)
        if extension in _PARQUET:
            from credent.tables.parquet import read_parquet

            return read_parquet(path)
        return columns_of(DelimitedText(path), used, labels)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
