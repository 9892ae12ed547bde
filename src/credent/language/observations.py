"""Checks observed values against the variable that they belong to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from credent.errors import DataError, ShapeError
from credent.graph.axes import PLAIN, Levels, Shape, describe
from credent.graph.node import Node, data
from credent.language.inputs import as_column


def _by_label(name: str, levels: Levels, values: Any) -> np.ndarray:
    """Values from a mapping of labels to numbers. A label that is left out is missing."""
    keys = as_column(list(values.keys()), name).values
    numbers = as_column([value for _, value in values.items()], name).values
    at = levels.find(keys)
    if (at < 0).any() or len(set(at.tolist())) < len(at):
        wrong = f"'{keys[at < 0][0]}' is not one of them" if (at < 0).any() else "one is given twice"
        raise DataError(f"'{name}' has one entry per label of '{levels.name}', and {wrong}.")
    result = np.full((len(levels.labels), *numbers.shape[1:]), np.nan)
    result[at] = numbers
    return result


def _has_own_labels(values: Any) -> bool:
    """A mapping, or a pandas Series whose index is more than row numbers."""
    index = getattr(values, "index", None)
    is_series = hasattr(index, "dtype") and hasattr(values, "items") and values.ndim == 1
    return isinstance(values, Mapping) or (is_series and (index.name is not None or index.dtype.kind != "i"))


def values_for(name: str, node: Node, values: Any) -> np.ndarray:
    """Users' values for a variable as floats, in the order of its labels if it has any."""
    levels = node.axes[0].levels if node.shape else None
    if levels is not None and _has_own_labels(values):
        return _by_label(name, levels, values)
    array = as_column(values, name).values
    if array.dtype.kind not in "bif":
        text = next((item for item in array.flat if item is not None and not _is_number(item)), array.flat[0])
        raise DataError(
            f"The values of '{name}' must be numbers, but they include {text!r}. Code categories from 0."
        )
    if levels is not None and levels.shuffled and type(values).__name__ in ("Series", "ChunkedArray"):
        raise ShapeError(
            f"'{name}' has one entry per label of '{levels.name}', but a column of the table is in another order. "
            f"Pass a dict from label to value, or index the model by row: value[{levels.name}]."
        )
    return array.astype(np.float64)


def _is_number(item: Any) -> bool:
    return isinstance(item, str) and item.lstrip("+-").replace(".", "", 1).isdigit()


@dataclass(frozen=True, eq=False)
class Observation:
    """Observed values, with NaN for those missing. Axes beyond the variable's own, `repeats`, come first."""

    values: np.ndarray
    repeats: Shape
    missing: np.ndarray | None

    def as_node(self, variable: Node, filler: Any = np.nan) -> Node:
        values = self.values if self.missing is None else np.where(self.missing, filler, self.values)
        return data(values, (PLAIN,) * len(self.repeats) + variable.axes)


def observe(name: str, node: Node, values: Any) -> Observation:
    array = values_for(name, node, values)
    extra = array.ndim - node.ndim
    if extra < 0 or array.shape[extra:] != node.shape:
        remedy = (
            "Drop the axis of length 1, as in values[:, 0]."
            if tuple(size for size in array.shape if size != 1) == node.shape
            else "Pass one value for each element, with NaN for those that are missing."
        )
        raise ShapeError(
            f"'{name}' has shape {describe(node.shape, node.axes)}, but its observations have shape "
            f"{array.shape}. {remedy}"
        )
    missing = np.isnan(array)
    array.flags.writeable = False
    return Observation(array, array.shape[:extra], missing if missing.any() else None)
