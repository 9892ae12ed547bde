"""Many tables in a few flat arrays, which is how kernels take them."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

# What becomes of a variable. A plan eliminates them in this order.
ABSENT, SUMMED, MAXIMISED, KEPT = range(4)
# In an array of states' positions, a variable that is not observed.
UNKNOWN = -1
# No machine holds a table with more axes than this, so planning gives up there.
MOST_AXES = 44


class Packed(NamedTuple):
    """Table `t` has the axes `variables[starts[t]:starts[t + 1]]`, and its entries begin at `offsets[t]`."""

    sizes: np.ndarray
    starts: np.ndarray
    variables: np.ndarray
    offsets: np.ndarray
    values: np.ndarray
    logs: np.ndarray
    # For each table, the largest |log| of an entry that is not zero. These bound a product's range.
    spans: np.ndarray


def starts_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where each of these pieces starts when they are laid end to end, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def pack(
    sizes: Sequence[int] | np.ndarray,
    scopes: Sequence[Sequence[int]],
    tables: Sequence[np.ndarray],
    are_logs: bool = False,
) -> Packed:
    entries = np.concatenate([np.empty(0), *tables], axis=None)
    with np.errstate(divide="ignore", over="ignore"):
        values, logs = (np.exp(entries), entries) if are_logs else (entries, np.log(entries))
    offsets = starts_of([table.size for table in tables])
    return Packed(
        np.array(sizes, np.int64),
        starts_of([len(scope) for scope in scopes]),
        np.fromiter(chain.from_iterable(scopes), np.int64),
        offsets,
        values,
        logs,
        np.maximum.reduceat(np.where(logs > -np.inf, np.abs(logs), 0.0), offsets[:-1]),
    )


def joined(first: Packed, second: Packed) -> Packed:
    """The tables of both, which have the same variables."""
    second = second._replace(
        starts=second.starts[1:] + first.starts[-1], offsets=second.offsets[1:] + first.offsets[-1]
    )
    return Packed(first.sizes, *map(np.concatenate, zip(first[1:], second[1:], strict=True)))


def blank_codes(sizes: np.ndarray) -> np.ndarray:
    """Nothing is observed, but a variable with one state is known all the same."""
    return np.where(sizes == 1, 0, UNKNOWN)


def piece(starts: np.ndarray, at: int) -> slice:
    """A function in a kernel cannot return a view, so it gives the slice."""
    return slice(starts[at], starts[at + 1])


def entry_of(packed: Packed, table: int, codes: np.ndarray) -> int:
    """Where a table's entry for these states lies. A variable that is not known counts as its first state."""
    entry = 0
    for variable in packed.variables[piece(packed.starts, table)]:
        entry = entry * packed.sizes[variable] + max(codes[variable], 0)
    return packed.offsets[table] + entry
