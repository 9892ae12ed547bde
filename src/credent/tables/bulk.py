"""Large text files, split and counted by Arrow. What a cell means is decided by the same rules as ever.

Arrays are made from buffers, because `pyarrow.array` and `to_numpy` would import pandas.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from credent.cores import on_all_cores
from credent.tables.column import BOUNDARY, Column, normalised, shapes_in

_DIGITS_TO_ONES = bytes.maketrans(b"0123456789", b"1" * 10)


def _values(array: pa.Array, dtype: Any) -> np.ndarray:
    return np.frombuffer(array.buffers()[1], dtype, len(array))


def _parts(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell starts, and the bytes of them all."""
    starts = np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1)
    return starts, np.frombuffer(cells.buffers()[2] or b"", np.uint8, starts[-1])


def _cells(starts: np.ndarray, text: Any, is_present: np.ndarray | None = None) -> pa.Array:
    bits = None if is_present is None else pa.py_buffer(np.packbits(is_present, bitorder="little"))
    return pa.LargeStringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(text), bits)


def _normalised(cells: pa.Array) -> pa.Array:
    if _parts(cells)[1].max(initial=0) < 128:
        return cells
    coded = cells.dictionary_encode()
    texts = [normalised(cell).encode() for cell in coded.dictionary.to_pylist()]
    return _cells(np.cumsum([0, *map(len, texts)], dtype=np.int64), b"".join(texts)).take(coded.indices)


class BulkColumn(Column):
    def __init__(self, name: str, cells: pa.Array, place: Callable[[int], str]) -> None:
        self.name, self._cells, self._place = name, _normalised(cells), place

    def _pieces(self) -> Iterator[str]:
        yield BOUNDARY.join(self._cells.to_pylist())

    def last(self) -> str:
        return self._cells[-1].as_py()

    @cached_property
    def _coded(self) -> tuple[list[str], np.ndarray]:
        coded = self._cells.dictionary_encode()
        return coded.dictionary.to_pylist(), _values(coded.indices, np.int32)

    @cached_property
    def _outlines(self) -> tuple[list[str], np.ndarray]:
        """Shapes, and which each cell has. Only cells that differ in more than inner digits are looked at."""
        starts, text = _parts(self._cells)
        outlines = np.frombuffer(bytearray(text).translate(_DIGITS_TO_ONES), np.uint8)
        follows_digit = np.zeros(len(text) + 1, bool)
        np.equal(outlines, ord("1"), out=follows_digit[1:])
        follows_digit[starts] = False
        outlines -= (text == ord("0")) > follows_digit[:-1]
        coded = _cells(starts, outlines).dictionary_encode()
        return shapes_in(BOUNDARY.join(coded.dictionary.to_pylist())), _values(coded.indices, np.int32)

    @cached_property
    def shapes(self) -> Counter[str]:
        (shapes, codes), tally = self._outlines, Counter[str]()
        for shape, count in zip(shapes, np.bincount(codes).tolist(), strict=True):
            tally[shape] += count
        return tally

    def count_distinct(self) -> int:
        return len(self._cells.unique())

    def has_spare_zeros(self) -> bool:
        starts, text = _parts(self._cells)
        last = starts[1:][text[starts[1:] - 1] == ord("0")] - 1
        return bool((text[last - 1] != ord(".")).any())

    def parsed(self, kind: type, spellings: Mapping[str, str], gaps: Collection[str]) -> np.ndarray:
        (shapes, codes), cells = self._outlines, self._cells
        for written, plain in spellings.items():
            cells = pc.replace_substring(cells, written, plain)
        is_present = np.array([shape not in gaps for shape in shapes])[codes] if gaps else None
        try:
            read = _cells(*_parts(cells), is_present).cast(pa.from_numpy_dtype(np.dtype(kind)))
        except pa.ArrowInvalid:
            # Python reads a few more forms, such as +1.
            return super().parsed(kind, spellings, gaps)
        values = _values(read, kind)
        return values.copy() if is_present is None else np.where(is_present, values, np.nan)


def _has_plain_quotes(body: memoryview, separator: str) -> bool:
    """Whether quotation marks stand only round whole cells. Arrow and `csv` disagree about any others."""
    text = np.frombuffer(body, np.uint8)
    marks = np.flatnonzero(text == ord('"'))
    outside = np.concatenate([marks[::2] - 1, marks[1::2] + 1])
    neighbours = text[outside[(outside >= 0) & (outside < len(text))]]
    return len(marks) % 2 == 0 and bool(np.isin(neighbours, list(f'{separator}\n"'.encode())).all())


def split(body: memoryview, separator: str, width: int) -> tuple[np.ndarray, list[pa.Array]] | None:
    """The rows that are not empty, and their stripped cells by column. None unless all have this width."""
    if not _has_plain_quotes(body, separator):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = on_all_cores(lambda column: pc.utf8_trim_whitespace(column.combine_chunks()), table.columns)
    rows = np.flatnonzero(np.diff(sum(_parts(column)[0] for column in columns)))
    if len(rows) == len(table):
        return rows, columns
    # With one column, an empty line and a quoted empty cell mean different things.
    kept = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])
    return None if width == 1 else (rows, [column.take(kept) for column in columns])
