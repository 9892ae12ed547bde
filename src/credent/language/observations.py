"""Checks observed values against the variable that they belong to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from credent.distributions.base import Distribution
from credent.errors import DataError, ShapeError
from credent.graph.axes import PLAIN, Axes, Axis, Levels, Shape, describe
from credent.graph.node import Node, data
from credent.inputs.columns import Column, as_column


def _places(name: str, levels: Levels, keys: Any) -> np.ndarray:
    labels = as_column(list(keys), name).values
    at = levels.find(labels) if labels.ndim == 1 else np.full(len(labels), -1)
    if (at < 0).any():
        raise DataError(
            f"'{name}' has one entry per label of '{levels.name}', and '{labels[at < 0][0]}' is not one of "
            "them. Use those labels, or pass a NumPy array in their order."
        )
    return at


def _by_label(name: str, axes: Axes, keys: list[Any], numbers: np.ndarray) -> np.ndarray:
    """Values from their labels, or their tuples of labels. What is left out is missing."""
    columns = list(zip(*keys, strict=True)) if keys and isinstance(keys[0], tuple) else [keys]
    levels = [axis.levels for axis in axes[: len(columns)] if axis.levels]
    if len(levels) != len(columns):
        raise ShapeError(
            f"'{name}' has {len(levels)} labelled axes first, but a key of its values is {keys[0]}."
        )
    at = tuple(_places(name, *pair) for pair in zip(levels, columns, strict=True))
    sizes = tuple(len(level.labels) for level in levels)
    if (counts := np.bincount(flat := np.ravel_multi_index(at, sizes))).max(initial=0) > 1:
        raise DataError(
            f"'{name}' has one entry per label, but {keys[int(np.argmax(counts[flat]))]!r} is given twice. "
            f"For one value a row, index the model by row: value[{levels[0].name}]."
        )
    result = np.full((*sizes, *numbers.shape[1:]), np.nan)
    result[at] = numbers
    return result


def _own_labels(name: str, levels: Levels, values: Any) -> list[Any] | None:
    """The keys of a mapping, or a pandas index that is more than row numbers."""
    if isinstance(values, Mapping):
        return list(values)
    index: Any = getattr(values, "index", None)
    if not hasattr(index, "dtype"):
        return None
    if index.name is not None or index.dtype.kind != "i":
        return list(index)
    at = levels.find(index.to_numpy())
    if type(index).__name__ != "RangeIndex" and (at >= 0).all() and (np.diff(at) < 0).any():
        raise DataError(
            f"The index of the values of '{name}' could be labels of '{levels.name}' or row numbers. Pass a "
            "dict from label to value, or .to_numpy() for values in the order of the labels."
        )
    return None


def _numbers(name: str, values: Any) -> Column:
    column = as_column(list(values.values()) if isinstance(values, Mapping) else values, name)
    array = column.values
    if array.dtype.kind not in "bifu":
        items = array.ravel().tolist()
        at = next((at for at, item in enumerate(items) if item is not None and not _is_number(item)), 0)
        row = f" in row {np.unravel_index(at, array.shape)[0]}" if array.shape and items else ""
        raise DataError(
            f"The values of '{name}' must be numbers, but they include "
            f"{items[at] if items else array.dtype!r}{row}. Code categories from 0, and mark what is missing "
            "with NaN."
        )
    return replace(column, values=array.astype(np.float64))


def _refuse_table_order(name: str, levels: Levels) -> NoReturn:
    raise ShapeError(
        f"'{name}' has one entry per label of '{levels.name}', but the table's rows are in another order. "
        f"Pass a dict from label to value, or index the model by row: value[{levels.name}]."
    )


def values_for(name: str, node: Node, values: Any) -> np.ndarray:
    """Users' values for a variable as floats, in the order of its labels if it has any."""
    levels = node.axes[0].levels if node.shape else None
    if isinstance(values, Mapping) and levels is None:
        raise DataError(
            f"'{name}' has no labels on its first axis, so its values cannot be a dict. Pass an array."
        )
    column = _numbers(name, values)
    array = column.values
    if column.headings and node.ndim == 2 and (across := node.axes[1].levels):
        # Headings that are just pandas's numbering say nothing about labels.
        headings = getattr(values, "column_names", values.columns)
        if type(headings).__name__ != "RangeIndex":
            array = _by_label(name, (Axis(levels=across),), list(headings), array.T).T
    if levels is None:
        return array
    if (keys := _own_labels(name, levels, values)) is not None:
        return _by_label(name, node.axes, keys, array)
    if levels.shuffled and type(values).__name__ in ("Series", "ChunkedArray"):
        _refuse_table_order(name, levels)
    return array


def _is_number(item: Any) -> bool:
    return isinstance(item, str) and item.lstrip("+-").replace(".", "", 1).isdigit()


@dataclass(frozen=True, eq=False)
class Observation:
    """Observed values, with NaN for those missing. Axes beyond the variable's own, `repeats`, come first."""

    values: np.ndarray
    repeats: Shape
    missing: np.ndarray | None
    missing_count: int = 0

    def as_node(self, variable: Node, filler: Any = np.nan) -> Node:
        values = self.values if self.missing is None else np.where(self.missing, filler, self.values)
        return data(values, (PLAIN,) * len(self.repeats) + variable.axes)


def is_partly_missing(distribution: Distribution, missing: np.ndarray) -> bool:
    """Whether some vector of a vector distribution has both missing and known elements."""
    event = tuple(range(-len(distribution.event()[0]), 0))
    return bool((missing.any(axis=event) != missing.all(axis=event)).any())


def observe(name: str, node: Node, values: Any) -> Observation:
    array = values_for(name, node, values)
    extra = array.ndim - node.ndim
    if isinstance(values, list) and node.shape and (levels := node.axes[0].levels) and levels.shuffled:
        # A list is as likely to be a column of a dict as to be in the order of the labels.
        _refuse_table_order(name, levels)
    if extra < 0 or array.shape[extra:] != node.shape:
        remedy = (
            "Drop the axis of length 1, as in values[:, 0]."
            if tuple(size for size in array.shape if size != 1) == node.shape
            else f"For one value a row, index it by its column: value[{node.axes[-1].levels.name}]."
            if node.shape and node.axes[-1].levels
            else "Pass one value for each element, with NaN for those that are missing."
        )
        raise ShapeError(
            f"'{name}' has shape {describe(node.shape, node.axes)}, but its observations have shape "
            f"{array.shape}. {remedy}"
        )
    missing = np.isnan(array)
    array.flags.writeable = False
    count = int(np.count_nonzero(missing))
    return Observation(array, array.shape[:extra], missing if count else None, count)
