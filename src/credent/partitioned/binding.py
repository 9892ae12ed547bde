"""How a model meets a table: which columns it reads, and its trace on any batch of their rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from credent.errors import DataError, ModelError, blaming
from credent.graph.node import ancestors
from credent.graph.summaries import REDUCTIONS, Summaries
from credent.inputs.columns import as_column, as_input, columns_of
from credent.inputs.labels import LabelBook
from credent.language.statement import Statement
from credent.language.trace import Joint
from credent.partitioned.rows import Rows, length_of, picked
from credent.partitioned.tables import Partition
from credent.partitioned.whole_table import SUMMARIES, Tally, WholeTable, has_rows
from credent.planning.explanation import listed


def refuse(reason: str) -> NoReturn:
    raise ModelError(
        f"This model cannot be fitted a partition at a time: {reason}, or read the table into memory and "
        "call the model on that."
    )


@dataclass(frozen=True)
class Known:
    """What a trace of any rows must share with a trace of the whole table."""

    summaries: Sequence[np.ndarray]
    book: LabelBook
    # Summaries that cannot be put together from partitions. They are right only if all partitions agree.
    others: Summaries


@dataclass(frozen=True)
class Binding:
    """Workers are sent this, so it holds no rows."""

    function: Callable
    # The heading of each input that is a column, and of each variable that is observed in one.
    columns: Mapping[str, str]
    observed_columns: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    observations: Mapping[str, Any] = field(default_factory=dict)
    interventions: Mapping[str, Any] = field(default_factory=dict)
    known: Known | None = None

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys([*self.columns.values(), *self.observed_columns.values()]))

    def batches(self, partition: Partition) -> Iterator[tuple[str, Rows]]:
        inputs = {heading: name for name, heading in self.columns.items()}
        for place, table in partition.batches():
            with blaming(place):
                rows = {
                    heading: as_input(values, inputs[heading])
                    if heading in inputs
                    else as_column(values, heading)
                    for heading, values in columns_of(table, self.headings)[0].items()
                }
            yield place, rows

    def observed_in(self, rows: Rows) -> np.ndarray:
        """Which rows have observations. The others add no likelihood."""
        count = length_of(rows)
        gaps = [rows[heading].missing().reshape(count, -1) for heading in self.observed_columns.values()]
        missing = np.hstack(gaps) if gaps else np.zeros((count, 1), bool)
        if not missing.any():
            return np.ones(count, bool)
        if (partly := missing.any(axis=1) != missing.all(axis=1)).any():
            raise DataError(
                f"Row {partly.argmax()} has some of {listed(self.observed_columns)} but not all, and a "
                "partitioned table cannot impute them. Drop those rows, or read the table into memory."
            )
        return ~missing[:, 0]

    def observed_batches(self, partition: Partition) -> Iterator[tuple[str, Rows]]:
        for place, rows in self.batches(partition):
            with blaming(place):
                kept = self.observed_in(rows)
            if kept.all():
                yield place, rows
            elif kept.any():
                yield f"{place}, not counting those with no observation", picked(rows, kept)

    def traced(self, rows: Rows, function: Callable, fitted: Joint | None = None) -> Statement:
        inputs = {**self.inputs, **{name: rows[heading] for name, heading in self.columns.items()}}
        return Statement.of(function, inputs, self.interventions, fitted)

    def given(self, statement: Statement, rows: Rows) -> Statement:
        for name in self.observations:
            if has_rows(statement.joint[name].node, self.columns):
                raise DataError(
                    f"'{name}' has an entry for each row of the table, so name its column: "
                    f'given({name}="{name}").'
                )
        observed = {name: rows[heading].values for name, heading in self.observed_columns.items()}
        return statement.given({**self.observations, **observed})

    def statement(self, rows: Rows, tallies: list[Tally] | None = None) -> Statement:
        """The model on these rows, with the labels and summaries of the whole table."""
        known = self.known
        assert known is not None
        function = WholeTable(self.function, self.columns, known.summaries, tallies)
        statement = self.traced(rows, function, Joint(known.book))
        for (kind, turn), value in statement.joint.summaries.items():
            name, inputs, _, line = kind
            is_same = np.array_equal(value, known.others.get((kind, turn)))  # type: ignore[arg-type]
            if not is_same and (name in REDUCTIONS or name == "row"):
                refuse(
                    f"line {line} takes {'one row' if name == 'row' else f'np.{name}'} of "
                    f"{listed(sorted(inputs))}, and of the whole table only {listed(SUMMARIES)} can be had. "
                    "Compute that value beforehand and pass it as an input"
                )
        for own, whole in zip(statement.joint.book.requests, known.book.requests, strict=True):
            if len(own.labels) > len(whole.labels):
                refuse(
                    f"the label '{own.labels[-1]}' of '{own.name}' was not seen in the first pass. Declare "
                    "the axis over a whole column, or over a list of all its labels"
                )
        return self.given(statement, rows)

    def names_by_row(self, statement: Statement) -> set[str]:
        """The declarations that involve the table's rows."""
        names = set(self.observed_columns)
        for name, item in statement.joint.declarations.items():
            nodes = ancestors([item.node, *item.roots])
            if not names.isdisjoint(item.parents) or any(has_rows(node, self.columns) for node in nodes):
                names.add(name)
        return names


def at_least_two(rows: Rows) -> tuple[Rows, float]:
    """A single row would broadcast as a scalar does, so it becomes two. Gives the weight of each."""
    return (picked(rows, np.zeros(2, int)), 0.5) if length_of(rows) == 1 else (rows, 1.0)
