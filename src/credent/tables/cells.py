"""Decide what a column of text cells holds: numbers, dates, truth values or labels.

The kind that at least half of the filled cells have is the column's kind, and any other cell is an error.
So a stray word can never turn measurements into categories.
"""

import re
import unicodedata
import warnings
from collections import Counter

import numpy as np

from credent.tables.column import Column, quoted
from credent.tables.dates import dates, is_date
from credent.tables.numbers import Habits, is_number, merged_spellings, numbers, unit_of

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"})
_TRUTH = {"true": True, "false": False}
_ZERO_PADDED = re.compile(r"0\d+")
_FAILED_FORMULA = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")
_IF_LABELS = "If the column holds labels, start each with a letter."
# So many different numbers are measurements, however often a word such as "absent" stands among them.
_MANY_NUMBERS, _FEW_WORDS = 5, 2
# More different amounts than this are measurements. Fewer may be the levels of a treatment.
_MOST_DOSES = 12


def labels(column: Column) -> np.ndarray:
    # NA is not missing here: it is Namibia, and None is a fair name for a treatment.
    return column.by_row((None if cell in ("", "#N/A") else cell for cell in column.distinct), object)


def _kind(cell: str) -> str:
    if is_number(cell):
        return "number"
    return "date" if is_date(cell) else "truth value" if cell.lower() in _TRUTH else "label"


def _warn_of_lookalikes(column: Column, distinct: list[str]) -> None:
    """Not an error, since labels may differ by case on purpose, as the genotypes Aa and AA do."""
    spelling_of: dict[str, str] = {}
    for label in distinct:
        word = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if spelling_of.setdefault(word, label) != label:
            complaint = f"but also {quoted(spelling_of[word])}. They count as different labels."
            warnings.warn(
                column.message(label, f"{complaint} If they are one, spell them alike."), stacklevel=2
            )
            return


def _checked_labels(column: Column, filled: dict[str, int]) -> np.ndarray:
    distinct = [cell for cell in column.distinct if cell.lower() not in _MISSING]
    if failed := next(filter(_FAILED_FORMULA.fullmatch, distinct), None):
        raise column.error(
            failed, "the mark of a formula that failed. Correct the formula, or empty the cell."
        )
    units = {unit_of(shape) for shape in filled if not is_number(shape)}
    if (
        len(units) == 1
        and None not in units
        and len(distinct) > min(_MOST_DOSES, sum(filled.values()) / 2) > 1
    ):
        raise column.error(
            next(filter(unit_of, distinct), distinct[0]),
            f"a number with a unit. Keep only the numbers, and put the unit in the name. {_IF_LABELS}",
        )
    _warn_of_lookalikes(column, distinct)
    return labels(column)


def _has_many_numbers(column: Column, kinds: dict[str, str]) -> bool:
    words = {shape for shape, kind in kinds.items() if kind != "number"}
    if len(words) > _FEW_WORDS or len(words) == len(kinds):
        return False
    tally = Counter(is_number(cell) for cell in column.distinct if cell.lower() not in _MISSING)
    return tally[True] >= _MANY_NUMBERS and tally[False] <= _FEW_WORDS


def _numbers_or_labels(
    column: Column, shapes: list[str], habits: Habits, is_labels: bool | None
) -> np.ndarray:
    values = numbers(column, shapes, habits)
    if values is None:
        return labels(column)
    if is_labels is False or not (pair := merged_spellings(column, values, shapes)):
        return values
    complaint = f"but also {quoted(pair[0])}. They count as "
    complaint += (
        "different labels. If they are one, spell them alike." if is_labels else f"one number. {_IF_LABELS}"
    )
    warnings.warn(column.message(pair[1], complaint), stacklevel=2)
    return np.where(values == values, labels(column), None) if is_labels else values  # type: ignore[call-overload]


def convert(column: Column, habits: Habits, is_labels: bool | None = None) -> np.ndarray:
    """`is_labels` says whether the caller will use the column as labels, if it knows."""
    filled = {shape: count for shape, count in column.shapes.items() if shape.lower() not in _MISSING}
    if not filled:
        return np.full(column.shapes.total(), np.nan)
    if any(map(_ZERO_PADDED.fullmatch, filled)) and all(shape.isalnum() for shape in filled):
        return labels(column)

    kinds = {shape: _kind(shape) for shape in filled}
    tally: Counter[str] = Counter()
    for shape, kind in kinds.items():
        tally[kind] += filled[shape]
    kind = max(("number", "date", "truth value"), key=tally.__getitem__)
    if 2 * tally[kind] < tally.total() and not _has_many_numbers(column, kinds):
        return _checked_labels(column, filled)
    if stray := next((shape for shape in filled if kinds[shape] != kind), None):
        raise column.error(
            column.first_of(stray),
            f"but its other cells are {kind}s. Correct the cell, or empty it if the value is missing. "
            + _IF_LABELS,
        )

    if kind == "number":
        return _numbers_or_labels(column, list(filled), habits, is_labels)
    if kind == "date":
        return dates(column, list(filled))
    truths = (_TRUTH.get(cell.lower(), np.nan) for cell in column.distinct)
    return column.by_row(truths, bool if len(column.shapes) == len(filled) else float)
