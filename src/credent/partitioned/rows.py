"""A batch of a table's rows in memory, by heading."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from credent.errors import DataError
from credent.inputs.columns import Column
from credent.inputs.labels import label_family
from credent.planning.rows import cells_of

Rows = dict[str, Column]


def length_of(rows: Rows) -> int:
    return len(next(iter(rows.values())).values)


def picked(rows: Rows, places: np.ndarray) -> Rows:
    return {heading: replace(column, values=column.values[places]) for heading, column in rows.items()}


def _joined_column(heading: str, parts: list[Column]) -> Column:
    if len({(label_family(part.values), part.values.shape[1:]) for part in parts}) > 1:
        raise DataError(
            f"Column '{heading}' changes its type from one partition to another. Give it one type."
        )
    categories = parts[0].categories
    agree = categories is not None and all(np.array_equal(categories, part.categories) for part in parts)  # type: ignore[arg-type]
    return Column(np.concatenate([part.values for part in parts]), categories if agree else None)


def joined(batches: Sequence[Rows]) -> Rows:
    return {heading: _joined_column(heading, [rows[heading] for rows in batches]) for heading in batches[0]}


def distinct(rows: Rows, weights: np.ndarray) -> tuple[Rows, np.ndarray]:
    """Each different row once, with the total of its weights."""
    count = len(weights)
    keys = [pd.factorize(key)[0] for column in rows.values() for key in column.values.reshape(count, -1).T]
    cell, example = cells_of(keys, count)
    return picked(rows, example), np.bincount(cell, weights)
