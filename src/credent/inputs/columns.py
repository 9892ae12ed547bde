"""Turns what users pass, from lists to Arrow tables, into checked NumPy arrays."""

import numbers
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credent.errors import DataError
from credent.graph.node import numpy_time


@dataclass(frozen=True, eq=False)
class Column:
    """An array input. Text is held as objects, and a missing entry as NaN, NaT or None."""

    values: np.ndarray
    # A categorical's own order of labels.
    categories: np.ndarray | None = None
    # The names of a matrix's columns, if it came as a table.
    headings: tuple[str, ...] = ()

    def missing(self) -> np.ndarray:
        if self.values.dtype.kind == "O":
            return np.equal(self.values, None)
        return self.values != self.values

    def like(self, other: "Column", name: str) -> "Column":
        """The same values with a matrix's columns matched by name to another's, and times in its unit."""
        if self.values.dtype.kind in "Mm" and self.values.dtype.kind == other.values.dtype.kind:
            times = self.values.astype(other.values.dtype)
            return replace(self, values=times) if np.array_equal(times, self.values) else self
        if not self.values.size and self.values.ndim == 1:
            return replace(self, values=other.values[:0])
        if not (self.headings and other.headings):
            return self
        if absent := [heading for heading in other.headings if heading not in self.headings]:
            raise DataError(f"The table given for '{name}' has no column '{absent[0]}', which the fit used.")
        order = [self.headings.index(heading) for heading in other.headings]
        return replace(self, values=self.values[:, order], headings=other.headings)


def _is_null(item: Any) -> bool:
    return item is None or type(item).__name__ in ("NAType", "NaTType") or item != item


def _plain(item: Any) -> Any:
    if _is_null(item):
        return None
    # pandas's bins are labels, and its periods are known by their first moment.
    if type(item).__name__ == "Interval":
        return str(item)
    return numpy_time(item.start_time if type(item).__name__ == "Period" else item)


def _family(kind: type) -> str | None:
    if issubclass(kind, np.datetime64 | np.timedelta64):
        return kind.__name__
    if issubclass(kind, numbers.Number | np.bool_):
        return "number"
    return "text" if issubclass(kind, str) else None


def _from_rows(rows: list[Any], name: str) -> np.ndarray:
    """A matrix from a column that holds a list in each row."""
    lengths = [len(row) if isinstance(row, list | tuple | np.ndarray) else None for row in rows]
    for at, length in enumerate(lengths):
        if length != lengths[0]:
            raise DataError(
                f"'{name}' holds {rows[at]!r} in row {at}, and {rows[0]!r} in row 0. The rows of a matrix "
                "must be equally long."
            )
    return np.stack([_as_array(row, name) for row in rows])


def _from_objects(objects: np.ndarray, name: str) -> np.ndarray:
    """Find the one type that a mixture of Python objects stands for."""
    items = objects.ravel().tolist()
    types = set(map(type, items))
    if types == {str}:
        return objects
    if objects.ndim == 1 and types & {list, tuple, np.ndarray}:
        return _from_rows(items, name)
    items = [_plain(item) for item in items]
    types = set(map(type, items))
    family_of = {kind: _family(kind) for kind in types - {type(None)}}
    families = set(family_of.values()) or {"number"}
    if len(families) > 1 or None in families:
        found = {at: family_of[type(item)] for at, item in enumerate(items) if item is not None}
        usual = Counter(found.values()).most_common(1)[0][0]
        at = next(at for at, family in found.items() if family is None or family != usual)
        row = f" in row {np.unravel_index(at, objects.shape)[0]}" if objects.shape else ""
        raise DataError(
            f"'{name}' holds {items[at]!r}{row}. A column must be all numbers, all text or all dates, with "
            "None or NaN for what is missing."
        )
    (family,) = families
    is_exact = all(issubclass(kind, numbers.Integral | np.bool_) for kind in types)
    dtype = {"text": object, "number": None if is_exact and items else float}.get(family or "", family)
    array = np.array(items, dtype).reshape(objects.shape)
    # Whole numbers too large for 64 bits stay objects.
    return array.astype(float) if family == "number" and array.dtype.kind == "O" else array


def _as_array(value: Any, name: str) -> np.ndarray:
    if "numpy.ma" in sys.modules and np.ma.isMaskedArray(value):
        value = value.astype(object).filled(np.nan)
    if hasattr(getattr(value, "type", None), "index_type"):
        # Arrow's own conversion of a dictionary can put a label in place of a null.
        value = value.cast(value.type.value_type)
    try:
        array = np.array(value)
        # NumPy would turn the numbers of a mixed list into text.
        array = np.array(value, object) if array.dtype.kind in "UT" else array
    except ValueError:
        array = np.array(value, object)
    if array.dtype.kind == "O":
        array = _from_objects(array, name)
    if array.dtype.kind in "cSV":
        raise DataError(f"'{name}' has type {array.dtype}. Inputs must be real numbers, text or dates.")
    if array.dtype.kind in "iu" and (array.dtype != np.uint64 or array.max(initial=0) < 2**63):
        return array.astype(np.int64, copy=False)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def _categories(series: Any) -> Any:
    """The declared labels of a pandas, Polars or Arrow categorical. Polars declares them only in an Enum."""
    declared = getattr(getattr(series, "dtype", None), "categories", None)
    if declared is not None:
        return declared if hasattr(declared, "to_numpy") else None
    if hasattr(getattr(series, "dtype", None), "pyarrow_dtype"):
        series = sys.modules["pyarrow"].array(series)
    whole = series.combine_chunks() if hasattr(series, "combine_chunks") else series
    return whole.dictionary if getattr(getattr(whole, "type", None), "ordered", False) else None


def _as_frame(table: Any) -> Any:
    """A Narwhals frame, or None if this is not a table."""
    if isinstance(table, np.ndarray | Sequence | Mapping) or not hasattr(type(table), "columns"):
        return None
    import narwhals

    if type(table).__name__ == "RecordBatch":
        table = sys.modules["pyarrow"].Table.from_batches([table])
    frame = narwhals.from_native(table, pass_through=True)
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return frame if isinstance(frame, narwhals.DataFrame) else None


def as_column(value: Any, name: str) -> Column:
    if (frame := _as_frame(value)) is not None:
        parts = [
            _as_array(frame.get_column(heading).to_native(), f"{name}: {heading}")
            for heading in frame.columns
        ]
        for heading, part in zip(frame.columns, parts, strict=True):
            if part.dtype.kind not in "bif":
                raise DataError(
                    f"Column '{heading}' of '{name}' does not hold numbers. Pass it as an input of its own."
                )
        if not parts:
            raise DataError(f"The table given for '{name}' has no columns.")
        return Column(np.column_stack(parts), headings=tuple(map(str, frame.columns)))
    categories = _categories(value)
    return Column(_as_array(value, name), None if categories is None else _as_array(categories, name))


def as_input(value: Any, name: str) -> Any:
    """A checked Column for anything like an array. Other Python values stay as they are."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.shape):
        value = value[()] if value.dtype.kind in "Mm" else value.item()
    if isinstance(value, float) and value != value:
        raise DataError(f"The input '{name}' is NaN. Give it a number.")
    is_array = (hasattr(value, "__array__") or hasattr(value, "column_names")) and not isinstance(
        value, np.generic
    )
    if not (is_array or isinstance(value, list | tuple | range)):
        return value
    column = as_column(value, name)
    missing = column.missing()
    if missing.any():
        row, *rest = np.argwhere(missing)[0]
        place = f"row {row}" + (
            f", column {column.headings[rest[0]] if column.headings else rest[0]}" if rest else ""
        )
        raise DataError(
            f"The input '{name}' has a missing value (NaN or null) in {place}, counting from 0"
            + (f", and {missing.sum() - 1} more" if missing.sum() > 1 else "")
            + ". Drop or fill those rows, or give the column a distribution and pass it to given()."
        )
    column.values.flags.writeable = False
    return column


def columns_of(table: Any, wanted: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The wanted columns that a table has, unconverted, and the names of all its columns."""
    if isinstance(table, Mapping):
        return {name: table[name] for name in wanted if name in table}, list(map(str, table))
    if isinstance(table, np.ndarray) and table.dtype.names:
        return columns_of({name: table[name] for name in table.dtype.names}, wanted)
    try:
        frame = _as_frame(table)
    except ValueError as error:
        raise DataError(f"The table cannot be read: {error}") from None
    if frame is None:
        raise DataError(
            f"Expected a table (pandas, Polars, Arrow or a dict), but got a {type(table).__name__}. "
            f"Pass arrays by keyword, as in {wanted[0] if wanted else 'x'}=values."
        )
    present = set(frame.columns)
    found = {name: frame.get_column(name).to_native() for name in wanted if name in present}
    return found, list(map(str, frame.columns))
