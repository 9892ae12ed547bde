"""Numbers as people write them, with either decimal mark and with or without thousands separators."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from credent.tables.column import Column, quoted

_GROUP_SPACES = " \N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
_CURRENCIES = "$€£¥₹"


def _number_pattern(decimal_mark: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal_mark]}{_GROUP_SPACES}]\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
    return rf"[-+\N{{MINUS SIGN}}]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)"


_NUMBER = {mark: re.compile(_number_pattern(mark), re.IGNORECASE | re.ASCII) for mark in ".,"}
_PLAIN, _EXACT_DIGITS = re.compile(r"0|-?1+|-?(?:0|1+)\.1+"), 15
_WITH_UNIT = re.compile(
    rf"[-(]?(?:([{_CURRENCIES}]) ?-?[\d.,' ]+|[\d.,' ]*\d ?([^\d\s.,)][^\d)]{{0,11}}))\)?"
)


class Habits(NamedTuple):
    """What a file suggests about a mark that is followed by three digits, as in 1,234."""

    # The marks that the file as a whole uses for decimals.
    decimal_marks: Collection[str] = frozenset(".")
    # False where numbers are stored as such, and the points in them are only this reader's spelling.
    points_are_typed: bool = True


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def unit_of(cell: str) -> str | None:
    """The currency or the unit in a cell such as $12, 12% or 12 kg."""
    match = _WITH_UNIT.fullmatch(cell)
    return match and (match[1] or match[2])


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells show beyond doubt: 1,5 shows a comma, and 1,500 shows nothing."""
    readings = ([mark for mark in ".," if _NUMBER[mark].fullmatch(cell)] for cell in cells)
    return {marks[0] for marks in readings if len(marks) == 1}


def _decimal_mark(column: Column, shapes: list[str], habits: Habits) -> str:
    marked = [shape for shape in shapes if "." in shape or "," in shape]
    if not marked:
        return "."
    needs_comma = next((shape for shape in marked if not _NUMBER["."].fullmatch(shape)), None)
    needs_point = next((shape for shape in marked if not _NUMBER[","].fullmatch(shape)), None)
    if needs_comma and needs_point:
        raise column.error(
            column.first_of(needs_comma),
            f"but also {quoted(column.first_of(needs_point))}. Use one decimal mark throughout.",
        )
    if not habits.points_are_typed:
        marked = [shape for shape in marked if "," in shape] or marked
    if shown := decimal_marks(marked):
        return shown.pop()

    # Every mark is followed by three digits. It is a decimal mark only if the rest of the file agrees.
    mark = "." if "." in marked[0] else ","
    is_alone = not needs_point and not any(_OTHER_MARK[mark] in shape for shape in marked)
    if is_alone and set(habits.decimal_marks) == {mark}:
        return mark
    raise column.error(
        column.first_of(marked[0]),
        f"where '{mark}' could mark either decimals or thousands. Save the file with no thousands "
        "separators, with decimal points, and with commas between the columns.",
    )


def numbers(column: Column, shapes: list[str], habits: Habits) -> np.ndarray | None:
    """Cells of other shapes are missing. None for whole numbers that no array of numbers can hold exactly."""
    mark = _decimal_mark(column, shapes, habits)
    gaps, written = column.shapes.keys() - set(shapes), "".join(shapes)
    spellings = {**dict.fromkeys(_OTHER_MARK[mark] + _GROUP_SPACES, ""), mark: ".", "\N{MINUS SIGN}": "-"}
    spellings = {sign: plain for sign, plain in spellings.items() if sign in written and sign != plain}
    if any(sign in written.lower() for sign in (mark, "e", "inf")):
        return column.parsed(float, spellings, gaps)
    if not gaps:
        with suppress(OverflowError, ValueError):
            return column.parsed(int, spellings, gaps)
    values = column.parsed(float, spellings, gaps)
    # Whole numbers this long are identifiers, and rounding them to floats would merge some.
    return values if np.nanmax(abs(values)) < 2**53 else None


def _has_one_spelling(column: Column, shapes: list[str]) -> bool:
    """Whether it is plain that equal numbers are written alike, as they are by most programs."""
    if not all(_PLAIN.fullmatch(shape) and len(shape) <= _EXACT_DIGITS for shape in shapes):
        return False
    decimals = {len(shape.partition(".")[2]) for shape in shapes}
    return len(decimals) == 1 or (0 not in decimals and not column.has_spare_zeros())


def merged_spellings(column: Column, values: np.ndarray, shapes: list[str]) -> tuple[str, str] | None:
    """Two different cells that give one number, as 1.1 and 1.10 do. Cells of other shapes are missing."""
    if _has_one_spelling(column, shapes):
        return None
    # Comparing the bits keeps 0.0 apart from the -0.0 that rounding leaves.
    bits = np.sort(values[values == values].view(np.int64))
    count = 1 + np.count_nonzero(bits[1:] != bits[:-1])
    if count == len(bits) or count + len(column.shapes) - len(shapes) == column.count_distinct():
        return None
    first_spelling: dict[int, str] = {}
    rows = zip(column.cells(), values.view(np.int64).tolist(), (values == values).tolist(), strict=True)
    pairs = ((first_spelling.setdefault(value, cell), cell) for cell, value, is_filled in rows if is_filled)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)
