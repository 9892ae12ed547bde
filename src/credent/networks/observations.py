"""Tables of cases, with a column for each node and a state in each cell."""

import os
import warnings
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.contraction.packing import UNKNOWN
from credent.errors import DataError, UnknownNameError, unknown_name
from credent.inputs.columns import columns_of
from credent.networks.layout import Layout, position_finder
from credent.networks.parts import Parts

if TYPE_CHECKING:
    import pandas as pd

# How R, Weka, Hugin, GeNIe and spreadsheets mark a missing cell. A state of the same name comes first.
_GAP_MARKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "*"})
# By default pandas reads these as missing.
_LOST_BY_PANDAS = ("None", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null")


def marks_a_gap(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in _GAP_MARKS


def is_file(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def _columns_of(table: Any, nodes: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """A file's cells stay text, since NA, None and TRUE may be the names of states."""
    import pandas as pd

    if is_file(table):
        from credent.tables import read_table

        table = read_table(table, used=())
    elif isinstance(table, list) or (isinstance(table, np.ndarray) and table.ndim == 2):
        if not all(isinstance(row, Mapping) for row in table):
            raise DataError("The cases need named columns, as in pandas.DataFrame(rows, columns=net.nodes).")
        table = pd.DataFrame(table)
    if isinstance(table, pd.DataFrame):
        # The nodes of a UAI file are named "0", "1" and so on.
        wanted = set(nodes)
        table = table.rename(columns=lambda heading: heading if heading in wanted else str(heading))
    return columns_of(table, list(nodes))


def named_columns(table: Any, nodes: Collection[str]) -> dict[str, Any]:
    """These nodes' columns. In data to learn from, none may be absent by accident."""
    columns, headings = _columns_of(table, nodes)
    for node in nodes:
        if node not in columns:
            problem = unknown_name(node, headings, "column")
            raise DataError(f"{problem} If that node is never observed, list it in hidden=.")
    return columns


def read_codes(network: Parts, table: Any, nodes: Collection[str]) -> np.ndarray:
    """As `codes_of`, from just these nodes' columns, all of which must be there."""
    return codes_of(network, named_columns(table, nodes))


def _warn_of_lost_state(node: str, states: tuple, positions: list[int]) -> None:
    for at, state in enumerate(states):
        if state in _LOST_BY_PANDAS and at not in positions:
            warnings.warn(
                f"The column '{node}' has missing cells and never holds the state '{state}', which pandas "
                "reads as missing. If it has, pass the file's path, or read it with keep_default_na=False.",
                RuntimeWarning,
                stacklevel=2,
            )


def _codes_of_column(column: Any, node: str, states: tuple) -> np.ndarray:
    import pandas as pd

    may_be_parsed = isinstance(column, pd.Series) and column.dtype != "category"
    if not isinstance(column, pd.Series | pd.Categorical | np.ndarray):
        listed = next(
            (getattr(column, way)() for way in ("to_pylist", "to_list") if hasattr(column, way)), column
        )
        column = pd.Series(listed, dtype=object)
    if column.ndim != 1:
        raise DataError(f"The column '{node}' must hold one state in each row.")
    found, labels = pd.factorize(column)
    positions, find = [], position_finder(states, node)
    for at, label in enumerate(labels.tolist()):
        try:
            positions.append(find(label))
        except UnknownNameError as error:
            if not marks_a_gap(label):
                raise DataError(f"In row {np.argmax(found == at)}, counting from 0: {error}") from None
            positions.append(UNKNOWN)
    if may_be_parsed and (found < 0).any():
        _warn_of_lost_state(node, states, positions)
    return np.array([*positions, UNKNOWN])[found]


def codes_of(network: Parts, table: Any) -> np.ndarray:
    """States' positions by (case, node), with -1 for an empty cell or an absent column.

    The table may be from pandas, Polars or Arrow, a dict of columns, a list of dicts, or a file. Other
    columns are ignored.
    """
    columns, headings = _columns_of(table, network.nodes)
    if not columns:
        raise DataError(
            f"No column of the table is named after a node. Columns: {', '.join(headings[:20])}. "
            f"Nodes: {', '.join(map(str, network.nodes[:20]))}."
        )
    found = {node: _codes_of_column(column, node, network.states[node]) for node, column in columns.items()}
    lengths = {len(column): node for node, column in found.items()}
    if len(lengths) > 1:
        listed = ", ".join(f"'{node}' has {length}" for length, node in lengths.items())
        raise DataError(f"The columns must have equally many rows, but {listed}.")
    absent = np.full(next(iter(lengths)), UNKNOWN)
    return np.column_stack([found.get(node, absent) for node in network.nodes])


def table_of(layout: Layout, columns: np.ndarray) -> "pd.DataFrame":
    """A table of categoricals, from states' positions by (node, case)."""
    import pandas as pd

    kinds: dict[str, pd.CategoricalDtype] = {}
    table = {}
    for node, states, codes in zip(layout.nodes, layout.states, columns, strict=True):
        # A type costs more than a column of draws, and many nodes share one. Text tells 1 from True.
        if (key := repr(states)) not in kinds:
            kinds[key] = pd.CategoricalDtype(pd.Index(states, tupleize_cols=False))
        table[node] = pd.Categorical.from_codes(codes, dtype=kinds[key], validate=False)
    return pd.DataFrame(table, copy=False)
