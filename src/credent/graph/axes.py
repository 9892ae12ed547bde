"""What an axis means: plain positions, the rows of inputs, or one entry per label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from credent.errors import ShapeError

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Levels:
    """The distinct labels along an axis, in order."""

    name: str
    labels: np.ndarray
    # True when the column has one row per label in another order, so that pairing the axis with
    # that table's rows would run without complaint and be wrong.
    shuffled: bool = False

    @cached_property
    def _position_of(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self.labels.tolist())}

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """The position of each wanted label, or -1 where there is none."""
        kinds = self.labels.dtype.kind + wanted.dtype.kind
        if kinds[0] == "M" and kinds[1] in "OU":
            try:
                wanted, kinds = wanted.astype("datetime64"), "MM"
            except (TypeError, ValueError):
                return np.full(wanted.shape, -1)
        if len(self.labels) and (kinds == "MM" or set(kinds) <= set("biuf")):
            order = np.argsort(self.labels)
            nearest = order[np.minimum(np.searchsorted(self.labels[order], wanted), len(order) - 1)]
            return np.where(self.labels[nearest] == wanted, nearest, -1)
        position_of = self._position_of
        found = [position_of.get(label, -1) for label in wanted.ravel().tolist()]
        return np.array(found, dtype=np.int64).reshape(wanted.shape)

    def pairs_with(self, other: Levels) -> bool:
        """Equal names or dates mean the same thing; equal numbers are often a coincidence."""
        return self is other or (self.labels.dtype.kind in "OM" and np.array_equal(self.labels, other.labels))


class Axis(NamedTuple):
    """Everything that has been laid along one axis of a value."""

    inputs: frozenset[str] = frozenset()
    variables: frozenset[tuple[str, int]] = frozenset()
    levels: Levels | None = None

    @property
    def is_rows(self) -> bool:
        return bool(self.inputs) and self.levels is None

    def by_position(self) -> Axis:
        """The axis of a slice or a reordering, which labels no longer describe."""
        return self if self.levels is None else PLAIN


PLAIN = Axis()
Axes = tuple[Axis, ...]


def merge(first: Axis, second: Axis) -> Axis:
    """The axis on which two axes of equal length are paired element by element."""
    if first is second or second is PLAIN:
        return first
    if first is PLAIN:
        return second
    if first.levels and second.levels and not first.levels.pairs_with(second.levels):
        raise ShapeError(
            f"An axis labelled by '{first.levels.name}' is paired with one labelled by "
            f"'{second.levels.name}'. Index each by its own column, or pool the labels with cr.levels(...)."
        )
    for labelled, other in ((first, second), (second, first)):
        if labelled.levels and labelled.levels.shuffled and other.is_rows:
            name = labelled.levels.name
            raise ShapeError(
                f"A value with one entry per label of '{name}' is paired with the rows of "
                f"'{min(other.inputs)}', which are in another order. Index it first: value[{name}]."
            )
    return Axis(
        first.inputs | second.inputs, first.variables | second.variables, first.levels or second.levels
    )


def describe(shape: Shape, axes: Axes) -> str:
    """A shape with the meaning of its axes, for error messages."""
    notes = [
        f"one per label of '{axis.levels.name}'" if axis.levels else f"rows of '{min(axis.inputs)}'"
        for axis in axes
        if axis.levels or axis.inputs
    ]
    return f"{shape}" + (f" [{', '.join(notes)}]" if notes else "")


def broadcast(operands: Sequence[tuple[Shape, Axes]]) -> tuple[Shape, Axes]:
    """NumPy's broadcasting, carrying the meaning of each axis along."""
    shaped = [operand for operand in operands if operand[0]]
    if len(shaped) <= 1:
        return shaped[0] if shaped else ((), ())
    rank = max(len(shape) for shape, _ in shaped)
    sizes, meanings = [1] * rank, [PLAIN] * rank
    for shape, axes in shaped:
        for position, (size, axis) in enumerate(zip(shape, axes, strict=True), rank - len(shape)):
            if size == sizes[position]:
                meanings[position] = merge(meanings[position], axis)
            elif sizes[position] == 1:
                sizes[position], meanings[position] = size, axis
            elif size != 1:
                labelled = [axis.levels.name for _, axes in shaped for axis in axes if axis.levels]
                remedy = (
                    f"Index the labelled value by its column: value[{labelled[0]}]."
                    if labelled
                    else "Give them equal lengths, or add an axis with [:, None]."
                )
                listed = " and ".join(describe(*operand) for operand in shaped)
                raise ShapeError(f"Shapes {listed} do not broadcast. {remedy}")
    return tuple(sizes), tuple(meanings)
