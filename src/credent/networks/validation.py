"""What must hold of a network's states, arcs and tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError
from credent.networks.labelled import describe_row

# Files hold probabilities to a few digits, as in 0.333, 0.333, 0.333.
ROUNDING = 1.001e-3
# A row that is this close is left alone, so that writing and reading a network changes no bit.
_EXACT = 1e-14


class RowError(ModelError, DataError):
    """A row of a conditional table is not a distribution. A reader can find its line by `node` and `row`."""

    node: str
    row: tuple[int, ...]


def checked_states(node: str, states: Sequence) -> tuple:
    labels = tuple(state.item() if isinstance(state, np.generic) else state for state in states)
    if not labels or isinstance(states, str):
        raise ModelError(f"'{node}' needs a list of states, with at least one.")
    if len(set(labels)) < len(labels):
        twice = Counter(labels).most_common(1)[0][0]
        raise ModelError(f"'{node}' has the state {twice!r} twice. Rename one.")
    return labels


def _array(table: Any, scope: Sequence[str], states: Mapping[str, tuple], what: str) -> np.ndarray:
    try:
        array = np.array(table, dtype=float, order="C")
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be an array of numbers.") from None
    shape = tuple(len(states[name]) for name in scope)
    if array.shape != shape:
        axes = ", ".join(map(str, scope))
        raise ShapeError(f"{what} has shape {array.shape}, but its axes ({axes}) need {shape}.")
    return array


def checked_table(node: str, table: Any, parents: Sequence[str], states: Mapping[str, tuple]) -> np.ndarray:
    """A read-only copy, with rounding in its rows' sums divided out."""
    array = _array(table, (*parents, node), states, f"The table of '{node}'")
    sums = array @ np.ones(array.shape[-1])
    gaps = np.abs(sums - 1)
    worst = gaps.max()
    if not (worst <= ROUNDING and array.min() >= 0):
        is_valid = (array >= 0).all(axis=-1)
        row = tuple(map(int, np.argwhere(~(is_valid & (gaps <= ROUNDING)))[0]))
        where = describe_row(node, parents, [states[name][at] for name, at in zip(parents, row, strict=True)])
        fault = f"sum to {sums[row]:.6g}, not 1" if is_valid[row] else "must be numbers from 0 to 1"
        error = RowError(f"The probabilities in {where} {fault}. Correct them.")
        error.node, error.row = node, row
        raise error
    if worst > _EXACT:
        array /= np.where(gaps > _EXACT, sums, 1.0)[..., None]
    array.flags.writeable = False
    return array


def checked_weights(scope: Sequence[str], table: Any, states: Mapping[str, tuple]) -> np.ndarray:
    """A read-only copy of a general factor."""
    what = f"The factor over ({', '.join(map(str, scope))})"
    if len(set(scope)) < len(scope) or not all(name in states for name in scope):
        raise ModelError(f"{what} must name nodes of the network, each once.")
    array = _array(table, scope, states, what)
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ModelError(f"{what} must hold finite numbers that are not negative.")
    array.flags.writeable = False
    return array
