"""The ways in which users may give a table, and say what its experiments set."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from credent.errors import DataError, unknown_name
from credent.inputs.columns import as_column, columns_of

_NO_EXPERIMENT = {"", "none", "na", "nan", "-", "0", "control", "observational", "observed"}


def raw_columns(table: Any, used: list[str] | None) -> dict[str, Any]:
    if isinstance(table, str | os.PathLike):
        from credent.tables import read_table

        return read_table(os.fspath(table), used)
    if isinstance(table, Sequence) or (isinstance(table, np.ndarray) and not table.dtype.names):
        raise DataError("The columns need names. Pass a data frame, a dict of columns or the path of a file.")
    labels = list(table.keys()) if hasattr(table, "keys") else columns_of(table, [])[1]
    return {str(name): values for name, values in columns_of(table, labels)[0].items()}


def experiments(interventions: Any, names: list[str], rows: int) -> dict[str, np.ndarray]:
    """For each variable that an experiment set, the rows in which it did."""
    if interventions is None:
        return {}
    if isinstance(interventions, np.ndarray) and interventions.shape == (rows, len(names)):
        interventions = dict(zip(names, interventions.T, strict=True))
    if isinstance(interventions, Mapping) or hasattr(interventions, "columns"):
        masks = {name: _row_mask(name, each, rows) for name, each in raw_columns(interventions, None).items()}
    else:
        cells = interventions.to_pylist() if hasattr(interventions, "to_pylist") else interventions
        cells = list(cells) if isinstance(cells, Iterable) else [cells]
        if len(cells) != rows:
            raise DataError(
                f"`interventions` has {len(cells)} entries for {rows} rows. Give each row the name of the "
                "variable that was set in it, or None."
            )
        masks = {}
        for row, cell in enumerate(cells):
            for name in _targets(cell, names):
                if name not in masks:
                    masks[name] = np.zeros(rows, bool)
                masks[name][row] = True
    for name in masks:
        if name not in names:
            raise unknown_name(name, names, "column for an experiment to set")
    return masks


def _targets(cell: Any, names: list[str]) -> list[str]:
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        return list(map(str, cell))
    if str(cell) in names:
        return [str(cell)]
    parts = [part.strip() for part in re.split("[,;+|]", str(cell).replace("<NA>", ""))]
    return [part for part in parts if part in names or part.lower() not in _NO_EXPERIMENT]


def _row_mask(name: str, chosen: Any, rows: int) -> np.ndarray:
    values = as_column(chosen, name).values
    if values.shape == (rows,) and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    if values.dtype.kind == "b" or not np.isin(values, np.arange(rows)).all():
        raise DataError(
            f"The interventions on '{name}' must be {rows} truth values, or row numbers from 0 to {rows - 1}."
        )
    return np.isin(np.arange(rows), values)
