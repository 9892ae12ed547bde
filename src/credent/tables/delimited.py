"""Text files whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from credent.errors import DataError
from credent.tables.column import BOUNDARY
from credent.tables.layout import SAMPLE_ROWS, Body, Grid, Row
from credent.tables.numbers import Habits

# In order of preference. The comma is last because it also turns up inside numbers and names.
_SEPARATORS = "\t;|,"
# The csv module would give these as one empty cell, which in a table of one column is a missing value.
_LINES_OF_SPACES = re.compile(rb"\n +(?=\n|\Z)")
# Below this many bytes, importing Arrow takes longer than it saves.
_BULK = 1_000_000


class DelimitedText(Grid):
    def __init__(self, path: Path) -> None:
        self.title = str(path)
        content = path.read_bytes().replace(BOUNDARY.encode(), b"")
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._content = _LINES_OF_SPACES.sub(b"\n", content) if b" " in content else content
        try:
            self._content.isascii() or self._content.decode()
        except UnicodeDecodeError as error:
            line = self._content.count(b"\n", 0, error.start) + 1
            raise DataError(f"{path} is not UTF-8 text, from line {line}. Save it as 'CSV UTF-8'.") from None
        agreement = {separator: self._rows_that_agree(separator) for separator in _SEPARATORS}
        self._separator = max(agreement, key=agreement.__getitem__) if any(agreement.values()) else ","

    def _reader(self, separator: str, strict: bool = True) -> Any:
        lines = io.TextIOWrapper(io.BytesIO(self._content), encoding="utf-8-sig")
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def _rows_that_agree(self, separator: str) -> int:
        """How many of the first rows this splits into the same number of cells, if it splits most of them."""
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            for cells in islice(self._reader(separator, strict=False), SAMPLE_ROWS):
                widths[len(cells)] += any(map(str.strip, cells))
        whole = widths.pop(1, 0)
        return max(widths.values(), default=0) if widths.total() >= whole else 0

    def rows(self) -> Iterator[list[str]]:
        try:
            yield from self._reader(self._separator)
        except csv.Error as error:
            line = self._line_after(None)
            raise DataError(
                f"{self.title}, line {line}: {error}. Check the quotation marks in this row."
            ) from None

    def body(self, header: Row, names: list[str]) -> Body:
        if len(self._content) < _BULK or len(names) < len(header.cells):
            return super().body(header, names)
        from credent.tables.bulk import BulkColumn, split

        above = islice(io.BytesIO(self._content), self._line_after(header.at + 1) - 1)
        found = split(memoryview(self._content)[sum(map(len, above)) :], self._separator, len(names))
        if found is None:
            return super().body(header, names)
        rows = header.at + 1 + found[0]
        columns = [BulkColumn(name, found[1][at], self.placer(rows, at)) for at, name in enumerate(names)]
        return Body(rows, np.full(len(rows), len(names)), np.zeros(len(rows), bool), [*columns])

    def _line_after(self, rows: int | None) -> int:
        """The line after so many rows, or after all that can be read. It reads again, for errors alone."""
        reader, line = self._reader(self._separator), 1
        with suppress(csv.Error):
            for _ in islice(reader, rows):
                line = reader.line_num + 1
        return line

    def locate(self, row: int, position: int | None = None) -> str:
        return f"line {self._line_after(row)}"

    def habits(self, marks: set[str]) -> Habits:
        return Habits({"."} if self._separator == "," else marks or {"," if self._separator == ";" else "."})
