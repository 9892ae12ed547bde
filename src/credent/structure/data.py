"""From a user's table to cases that can be scored: all categories, or all standardised numbers."""

import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from credent.errors import DataError, unknown_name
from credent.inputs.columns import Column, as_column
from credent.networks.labelled import names_in
from credent.structure.inputs import experiments, raw_columns

MOST_VARIABLES, MOST_LEVELS = 300, 255
# A column of numbers with no more distinct values than this holds codes. Asking for BDeu raises the bar.
_FEW_VALUES, _FEW_VALUES_FOR_BDEU, _ROWS_A_CODE = 10, 100, 10
_ROWS_TO_TELL_AN_IDENTIFIER = 10
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|key))$|[a-z]I[Dd]$")


@dataclass(frozen=True)
class Cases:
    """`values` and `intervened` are by row and variable. `notes` says what was done to the table."""

    names: tuple[str, ...]
    values: np.ndarray  # Positions among `states`, or else (number - centre) / spread.
    intervened: np.ndarray
    notes: tuple[str, ...]
    left_out: Mapping[str, str]  # The reason, by column.
    states: tuple[tuple, ...] | None = None
    centre: np.ndarray | None = None
    spread: np.ndarray | None = None
    cuts: Mapping[str, np.ndarray] = field(default_factory=dict)  # Between the ranges of a cut column.

    def index(self, name: str) -> int:
        if str(name) in self.left_out:
            raise DataError(f"The column '{name}' is not in the graph: {self.left_out[str(name)]}.")
        if str(name) not in self.names:
            raise unknown_name(name, list(self.names))
        return self.names.index(str(name))

    def as_state(self, name: str, value: Any) -> Any:
        """For a column that was cut into ranges, a number stands for its range."""
        if self.states and name in self.cuts and isinstance(value, numbers.Real) and value == value:
            return self.states[self.index(name)][np.searchsorted(self.cuts[name], value)]
        return value


def read_cases(
    table: Any, score: str, columns: Any, categorical: Any, interventions: Any, missing: str, bins: int
) -> Cases:
    wanted, categorical = list(map(str, names_in(columns))), list(map(str, names_in(categorical)))
    experiment = [interventions] if isinstance(interventions, str) else []
    raw = raw_columns(table, [*wanted, *experiment] if wanted else None)
    for name in [*wanted, *categorical, *experiment]:
        if name not in raw:
            raise unknown_name(name, list(raw), "column")
    if experiment:
        interventions = raw.pop(interventions)
    found = _checked_columns({name: raw[name] for name in wanted or raw if name in raw})
    rows = len(next(iter(found.values())).values)
    set_in = experiments(interventions, list(raw), rows)

    chosen = {*wanted, *categorical}
    left_out = {n: why for n, column in found.items() if (why := _why_useless(n, column, n in chosen))}
    found = {name: column for name, column in found.items() if name not in left_out}
    kept = _complete_rows(found, missing, rows)
    found = {name: replace(column, values=column.values[kept]) for name, column in found.items()}
    if not kept.all():
        left_out |= {n: why for n, column in found.items() if (why := _why_useless(n, column, True))}
    found = {name: column for name, column in found.items() if name not in left_out}
    notes = [f"Left out '{name}': {why}." for name, why in left_out.items()]
    if not 2 <= len(found) <= MOST_VARIABLES:
        remedy = " ".join(notes) if len(found) < 2 else "Choose some with columns= (--column)."
        raise DataError(
            f"A graph needs 2 to {MOST_VARIABLES} variables, and the table has {len(found)}. {remedy}".strip()
        )
    if not kept.all():
        notes.append(
            f"Dropped {rows - kept.sum():,} of {rows:,} rows for missing cells. That is sound only if "
            "whether a cell is missing does not depend on any of the values."
        )
    intervened = np.column_stack([set_in.get(name, np.zeros(rows, bool))[kept] for name in found])
    measured = [n for n, column in found.items() if n not in categorical and _is_measured(column, score)]
    if score == "bge" or (score != "bdeu" and len(measured) == len(found)):
        values, centre, spread = _standardised(found, measured)
        return Cases(tuple(found), values, intervened, tuple(notes), left_out, None, centre, spread)
    if measured:
        notes.append(
            f"Cut into at most {bins} ranges with about equally many rows, to be scored as categories: "
            f"{', '.join(measured)}. If every column holds numbers, the score 'bge' takes them as they are."
        )
    cuts = {name: _cuts(found[name].values, bins) for name in measured}
    coded = [_ranges(c.values, cuts[n]) if n in cuts else _categories(n, c) for n, c in found.items()]
    codes = np.column_stack([positions for positions, _ in coded]).astype(np.uint8)
    return Cases(
        tuple(found), codes, intervened, tuple(notes), left_out, tuple(s for _, s in coded), cuts=cuts
    )


def _checked_columns(raw: Mapping[str, Any]) -> dict[str, Column]:
    columns = {name: as_column(values, name) for name, values in raw.items()}
    if not columns:
        raise DataError("The table has no columns to learn from.")
    first = next(iter(columns))
    for name, column in columns.items():
        values = column.values
        if values.ndim != 1:
            raise DataError(f"The column '{name}' has shape {values.shape}. It needs one value a row.")
        if len(values) != len(columns[first].values):
            raise DataError(
                f"'{name}' has {len(values)} rows and '{first}' has {len(columns[first].values)}. "
                "Give every column one value a row."
            )
        if len(values) < 2:
            raise DataError(f"Learning a graph needs at least 2 rows, and the table has {len(values)}.")
        if values.dtype.kind == "f" and np.isinf(values).any():
            raise DataError(
                f"The column '{name}' is infinite in row {np.isinf(values).argmax()}, counting from 0. "
                "Correct the cell, or leave it empty."
            )
    return columns


def _why_useless(name: str, column: Column, was_asked_for: bool) -> str | None:
    values = column.values[~column.missing()]
    kind = values.dtype.kind
    distinct = len(set(values.tolist()) if kind == "O" else np.unique(values))
    if distinct < 2:
        return "it never changes" if distinct else "it is empty"
    if was_asked_for or len(values) < _ROWS_TO_TELL_AN_IDENTIFIER:
        return None
    if kind in "OM" and 2 * distinct > len(values):
        return "most of its rows have a label or date of their own, as an identifier's do"
    if kind in "if" and distinct == len(values):
        counts_rows = bool((np.diff(np.sort(values)) == 1).all())
        if counts_rows or (_IDENTIFIER.search(name) and (values % 1 == 0).all()):
            return "it gives each row a number of its own, as an identifier does"
    return None


def _complete_rows(columns: Mapping[str, Column], missing: str, rows: int) -> np.ndarray:
    kept = np.ones(rows, bool)
    for name, column in columns.items():
        gaps = column.missing()
        if gaps.any() and missing == "error":
            raise DataError(
                f"The column '{name}' has {gaps.sum():,} missing cell(s), the first in row {gaps.argmax()}, "
                "counting from 0. Fill them, leave the column out, or drop such rows with missing='drop' "
                "(--missing drop)."
            )
        kept &= ~gaps
    if kept.sum() < 2:
        worst = max(columns, key=lambda name: columns[name].missing().sum())
        raise DataError(f"Only {kept.sum()} row(s) are complete. Leave out '{worst}', which has most gaps.")
    return kept


def _is_measured(column: Column, score: str) -> bool:
    """Judged by the number of distinct values alone, which no change of units alters."""
    if column.values.dtype.kind not in "bifm" or column.categories is not None:
        return False
    if score == "bge":
        return True
    distinct, rows = len(np.unique(column.values)), len(column.values)
    if score == "bdeu":
        return distinct > max(_FEW_VALUES, min(_FEW_VALUES_FOR_BDEU, rows // _ROWS_A_CODE))
    return distinct > _FEW_VALUES or distinct == rows > 3


def _standardised(columns: Mapping[str, Column], measured: list[str]) -> tuple[np.ndarray, ...]:
    for name in columns:
        if name not in measured:
            raise DataError(
                f"The score 'bge' needs numbers, and '{name}' holds categories. Leave it out, or use 'bdeu'."
            )
    values = np.column_stack([column.values.astype(float) for column in columns.values()])
    centre = values.mean(axis=0)
    # Squares of very large or very small units would overflow or vanish.
    reach = np.abs(values - centre).max(axis=0)
    spread = reach * ((values - centre) / reach).std(axis=0, ddof=1)
    return (values - centre) / spread, centre, spread


def _categories(name: str, column: Column) -> tuple[np.ndarray, tuple]:
    """A categorical's declared levels count, whether or not a row has them."""
    values = column.values
    if values.dtype.kind == "f" and (values % 1 == 0).all() and np.abs(values).max() < 2**53:
        values = values.astype(np.int64)
    cells = values.tolist()
    states = sorted(set(cells)) if column.categories is None else column.categories.tolist()
    if len(states) > MOST_LEVELS:
        raise DataError(
            f"The column '{name}' has {len(states):,} categories, and the limit is {MOST_LEVELS}. "
            "Merge some, or leave the column out."
        )
    position = {state: at for at, state in enumerate(states)}
    return np.fromiter(map(position.__getitem__, cells), np.int64, len(cells)), tuple(states)


def _cuts(values: np.ndarray, bins: int) -> np.ndarray:
    """The changes of value that lie nearest to equal shares of the rows."""
    distinct, counts = np.unique(values.astype(float), return_counts=True)
    below = np.cumsum(counts)[:-1]
    places = np.unique([np.abs(below * bins - share * len(values)).argmin() for share in range(1, bins)])
    return distinct[places] / 2 + distinct[places + 1] / 2


def _ranges(values: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, tuple]:
    measured = values.astype(float)
    bounds = list(pairwise([measured.min(), *cuts, measured.max()]))
    spellings = ([f"{low:.{digits}g} to {high:.{digits}g}" for low, high in bounds] for digits in (4, 8, 17))
    return np.searchsorted(cuts, measured), next(
        tuple(each) for each in spellings if len(set(each)) == len(each)
    )
