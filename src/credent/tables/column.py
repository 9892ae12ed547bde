"""A column of text cells, held as a few long strings, so that a million of them cost little memory."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from operator import indexOf
from typing import Any

import numpy as np

from credent.errors import DataError

# No cell holds this character: every reader removes it.
BOUNDARY = "\0"
_LOOKALIKES = {"\N{NO-BREAK SPACE}": " ", "\N{ZERO WIDTH SPACE}": "", "\N{BYTE ORDER MARK}": ""}
_MOST_QUOTED = 60
# UTF-8 never uses the byte 0xff, so it can stand for a leading zero while the other digits are replaced.
_TO_SHAPES = bytes.maketrans(b"023456789\xff", b"1111111110")
_STARTS_OF_NUMBERS = [(BOUNDARY + sign).encode() for sign in ("", "-", "+", "\N{MINUS SIGN}")]


def normalised(text: str) -> str:
    """Two labels that look the same must not become two groups."""
    for lookalike, plain in _LOOKALIKES.items():
        text = text.replace(lookalike, plain)
    return unicodedata.normalize("NFC", text)


def quoted(text: str) -> str:
    """A user's text for a message: short, on one line, and unable to move a terminal's cursor."""
    shown = text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED] + "..."
    return f"'{shown}'" if shown.isprintable() else repr(shown)


def shapes_in(piece: str) -> list[str]:
    text = (BOUNDARY + piece).encode()
    for start in _STARTS_OF_NUMBERS:
        text = text.replace(start + b"0", start + b"\xff")
    return text[1:].translate(_TO_SHAPES).decode().split(BOUNDARY)


class Column:
    """Each piece is some stripped cells joined by `BOUNDARY`. `place(row)` says where one is in the file."""

    def __init__(self, name: str, pieces: list[str], place: Callable[[int], str]) -> None:
        self.name, self._texts, self._place = name, list(map(normalised, pieces)), place

    def _pieces(self) -> Iterator[str]:
        return iter(self._texts)

    def cells(self) -> Iterator[str]:
        return chain.from_iterable(piece.split(BOUNDARY) for piece in self._pieces())

    def last(self) -> str:
        return self._texts[-1].rpartition(BOUNDARY)[2]

    def _shape_of_each(self) -> Iterator[str]:
        return chain.from_iterable(map(shapes_in, self._pieces()))

    @cached_property
    def _coded(self) -> tuple[list[str], np.ndarray]:
        places: dict[str, int] = {}
        codes = np.fromiter((places.setdefault(cell, len(places)) for cell in self.cells()), np.int32)
        return list(places), codes

    @property
    def distinct(self) -> list[str]:
        return self._coded[0]

    def count_distinct(self) -> int:
        return len(self.distinct)

    def has_spare_zeros(self) -> bool:
        """Whether some cell ends in a zero that does not follow a point, as 1.10 does and 1.0 does not."""
        ends = (piece + BOUNDARY for piece in self._pieces())
        return any(piece.count("0" + BOUNDARY) > piece.count(".0" + BOUNDARY) for piece in ends)

    @cached_property
    def shapes(self) -> Counter[str]:
        """The cells with each digit but a leading zero made a 1, and how often each occurs.

        Numbers and dates have only a few shapes, so the rules for them are applied to these.
        """
        return Counter(self._shape_of_each())

    def first_of(self, shape: str) -> str:
        return next(islice(self.cells(), indexOf(self._shape_of_each(), shape), None))

    def by_row(self, values: Iterable[Any], dtype: Any) -> np.ndarray:
        """An array from a value for each of the distinct cells."""
        return np.fromiter(values, dtype)[self._coded[1]]

    def parsed(self, kind: type, spellings: Mapping[str, str], gaps: Collection[str]) -> np.ndarray:
        """Each cell as an int or a float, after the replacements in `spellings`. Those in `gaps` are NaN."""
        nans = dict.fromkeys(gaps, "nan")

        def plain_cells(piece: str) -> Iterable[Any]:
            for written, plain in spellings.items():
                piece = piece.replace(written, plain)
            cells = piece.split(BOUNDARY)
            return map(nans.get, cells, cells) if gaps else cells

        return np.fromiter(map(kind, chain.from_iterable(map(plain_cells, self._pieces()))), kind)

    def message(self, cell: str, complaint: str) -> str:
        place = self._place(indexOf(self.cells(), cell))
        return f"{place}: column {quoted(self.name)} holds {quoted(cell)}, {complaint}"

    def error(self, cell: str, complaint: str) -> DataError:
        return DataError(self.message(cell, complaint))
