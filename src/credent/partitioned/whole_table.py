"""Gives `x.mean()` in a model the value of the whole table, whichever rows the model is traced on.

Work on data is done as it is written, and leaves no graph to read. So each summary is answered at the moment
that the model asks for it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any

import numpy as np

from credent.errors import ModelError
from credent.graph.node import Node, data
from credent.graph.summaries import answering

SUMMARIES = ("mean", "std", "var", "sum", "min", "max")
_SPELLINGS = {**{name: name for name in SUMMARIES}, "amin": "min", "amax": "max"}


def has_rows(node: Node, inputs: Collection[str]) -> bool:
    return any(axis.is_rows and not axis.inputs.isdisjoint(inputs) for axis in node.axes)


@dataclass(frozen=True)
class Tally:
    """What some rows give towards a summary: their sum, least or greatest, and squares about their mean."""

    function: str
    ddof: float
    count: int
    total: Any
    squares: Any = 0.0

    @classmethod
    def of(cls, function: str, values: np.ndarray, axis: Any, ddof: float, keepdims: bool) -> "Tally":
        count = values.size if axis is None else len(values)
        if not count:
            return cls(function, ddof, 0, np.zeros(values.shape).sum(axis, keepdims=keepdims))
        if function in ("min", "max"):
            return cls(function, ddof, count, getattr(values, function)(axis, keepdims=keepdims))
        total = values.sum(axis, None if function == "sum" else float, keepdims=keepdims)
        squares = count * values.var(axis, keepdims=keepdims) if function in ("std", "var") else 0.0
        return cls(function, ddof, count, total, squares)

    def __add__(self, other: "Tally") -> "Tally":
        if not (self.count and other.count):
            return self if self.count else other
        count, combine = self.count + other.count, {"min": np.minimum, "max": np.maximum}
        total, squares = combine.get(self.function, np.add)(self.total, other.total), 0.0
        if self.function in ("std", "var"):
            gap = self.total / self.count - other.total / other.count
            squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Tally(self.function, self.ddof, count, total, squares)

    @np.errstate(all="ignore")
    def value(self) -> np.ndarray:
        if self.function in ("std", "var"):
            variance = np.divide(self.squares + 0.0 * self.total, self.count - self.ddof)
            return np.asarray(np.sqrt(variance) if self.function == "std" else variance)
        return np.asarray(np.divide(self.total, self.count) if self.function == "mean" else self.total)


class WholeTable:
    """A model function whose summaries of `inputs` have these `values`, in the order that it asks for them.

    With no values each summary is of the rows at hand. Either way, what those give is added to `tallies`.
    """

    def __init__(
        self,
        function: Callable,
        inputs: Collection[str],
        values: Sequence[np.ndarray] | None,
        tallies: list[Tally] | None = None,
    ) -> None:
        update_wrapper(self, function)
        # Errors find the user's line by this.
        self.__code__ = function.__code__
        self.function, self.inputs, self.values, self.tallies = function, inputs, values, tallies

    def __call__(self, m: Any, /, **inputs: Any) -> None:
        values = iter(self.values or ())
        with answering(lambda name, args, keywords: self._summary(values, name, *args, **keywords)):
            self.function(m, **inputs)

    def _summary(
        self,
        values: Iterator[np.ndarray],
        name: str,
        /,
        column: Any = None,
        axis: Any = None,
        *others: Any,
        ddof: float = 0,
        keepdims: bool = False,
        **rest: Any,
    ) -> Node | None:
        """The whole table's value, or None if this call is not a summary that can be put together."""
        is_column = isinstance(column, Node) and has_rows(column, self.inputs)
        if name not in _SPELLINGS or others or rest or not is_column:
            return None
        is_numeric = column.kind != "label" or (column.dtype.kind in "Mm" and name[-3:] in ("min", "max"))
        if not (is_numeric and axis in (None, 0, -column.ndim) and column.axes[0].is_rows):
            return None
        if self.values is None or self.tallies is not None:
            tally = Tally.of(_SPELLINGS[name], column.value, axis, ddof, keepdims)
            if self.tallies is not None:
                self.tallies.append(tally)
        value = tally.value() if self.values is None else next(values, None)
        if value is None:
            raise ModelError(
                "The model asks for other summaries of its inputs on these rows than on the table."
            )
        return data(value, None, column.attr._replace(is_summary=True, categories=None))
