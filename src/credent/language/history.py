"""All the data that a posterior has seen, kept as they arrived and joined only when something needs them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from credent.graph.clock import data_work
from credent.inputs.columns import Column
from credent.language.statement import Statement
from credent.language.trace import Joint


class Reach(IntEnum):
    """How much of the rows a value depends on."""

    NO_ROW = 0
    OWN_ROW = 1
    OTHER_ROWS = 2


class Pieces:
    """An array that grows at no cost in its earlier entries. Growing gives a new one, which shares them."""

    def __init__(self, last: np.ndarray, earlier: "Pieces | None" = None, axis: int = 0) -> None:
        self.last, self._earlier, self._axis = last, earlier, axis
        shape = list(last.shape)
        if earlier is not None:
            shape[axis] += earlier.shape[axis]
        self.shape: tuple[int, ...] = tuple(shape)
        self._missing: int | None = None

    def extended(self, piece: np.ndarray, axis: int = 0) -> "Pieces":
        """A piece with one axis more than the whole makes the whole the first of several."""
        earlier = self if piece.ndim == len(self.shape) else Pieces(self.whole()[None])
        longer = Pieces(piece, earlier, axis)
        if self._missing is not None:
            longer._missing = self._missing + int(np.isnan(piece).sum())
        return longer

    @classmethod
    def observed(cls, values: np.ndarray, missing: int | None = None) -> "Pieces":
        pieces = cls(values)
        pieces._missing = int(np.isnan(values).sum()) if missing is None else missing
        return pieces

    @property
    def missing(self) -> int:
        """How many observations are NaN."""
        assert self._missing is not None
        return self._missing

    def tail(self, count: int) -> np.ndarray:
        """The last rows, of an array that grows along its first axis."""
        parts, link, wanted = [self.last[:0]], self, count
        while wanted > 0:
            parts.append(link.last[-wanted:])
            wanted, link = wanted - len(link.last), link._earlier or link
        return np.concatenate(parts[::-1])

    def whole(self) -> np.ndarray:
        chain = [self]
        while (earlier := chain[-1]._earlier) is not None:
            chain.append(earlier)
        parts, axis = [chain.pop().last], 0
        for link in reversed(chain):
            if link._axis != axis and len(parts) > 1:
                parts = [np.concatenate(parts, axis)]
            parts.append(link.last)
            axis = link._axis
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


@dataclass(frozen=True, eq=False)
class History:
    """`latest` has the form of the whole problem and all its labels, but may hold only the newest rows."""

    latest: Statement
    first_inputs: Mapping[str, Any]
    # A trace that holds only the first fit's summaries of inputs.
    frozen: Joint
    # For an array input, this holds its categories and headings, and `columns` its values.
    inputs: Mapping[str, Any]
    columns: Mapping[str, Pieces]
    observations: Mapping[str, Pieces]
    # For each declaration, how much it depends on the rows that `latest` leaves out.
    reach: Mapping[str, Reach] = field(default_factory=dict)
    # Whether `latest` holds only the last few times of its sequences, and so not all their labels.
    is_window: bool = False

    @classmethod
    def of(cls, statement: Statement) -> "History":
        inputs = statement.inputs
        return cls(
            statement,
            inputs if statement.first_inputs is None else statement.first_inputs,
            (statement.fitted or statement.joint).summaries_alone(),
            inputs,
            {name: Pieces(value.values) for name, value in inputs.items() if isinstance(value, Column)},
            {
                name: Pieces.observed(seen.values, seen.missing_count)
                for name, seen in statement.observations.items()
            },
        )

    @property
    def function(self) -> Callable:
        return self.latest.function

    def traced(self, inputs: Mapping[str, Any], fitted: Joint | None = None) -> Statement:
        """The model on these inputs, with the latest for the others, and the first fit's summaries."""
        inputs = {**self.latest.inputs, **inputs}
        traced = Statement.of(self.function, inputs, self.latest.interventions, fitted or self.frozen)
        return replace(traced, first_inputs=self.first_inputs)

    def with_known_labels(self, inputs: Mapping[str, Any]) -> Statement:
        """As `traced`, with each labelled axis starting with all the labels so far."""
        return self.traced(inputs, Joint(self.latest.joint.book.alone(), summaries=self.frozen.summaries))

    def unobserved(self) -> Statement:
        """The model on all the inputs. Its labels are in the order that one fit would give them."""
        with data_work:
            whole = {name: replace(self.inputs[name], values=p.whole()) for name, p in self.columns.items()}
        return self.traced({**self.inputs, **whole})

    def observing(self, unobserved: Statement) -> Statement:
        with data_work:
            return unobserved.given({name: pieces.whole() for name, pieces in self.observations.items()})

    @cached_property
    def statement(self) -> Statement:
        return self.observing(self.unobserved())
