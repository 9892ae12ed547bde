"""Works out which axes of a fitted model a batch lengthens, and which inputs go with them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from credent.errors import CredentError, DataError, ShapeError
from credent.fitting.updating.batch import Batch
from credent.graph.axes import Axis, Levels
from credent.inputs.columns import Column
from credent.inputs.labels import label_family
from credent.language.history import History
from credent.language.lengths import addition_to, without_additions
from credent.language.markov import Markov, sequences_in
from credent.language.observations import values_for
from credent.language.statement import missing_input
from credent.language.trace import Joint
from credent.results.new_inputs import sharing_rows

# Trial traces have this many rows, and one more. A single row would broadcast against anything.
_TRIAL_ROWS = 3


@dataclass
class Growth:
    """`rows` new rows after `length` old ones."""

    length: int
    rows: int
    # The inputs that have an entry for each row, and the one that says how many there are, as in shape=n.
    columns: set[str] = field(default_factory=set)
    count: str | None = None
    # For each declaration that runs along these rows, which of its axes does.
    axes: dict[str, int] = field(default_factory=dict)
    # Whether the rows are the later labels of a sequence's times.
    is_labelled: bool = False

    def count_at(self, history: History, rows: int) -> int:
        """The value of `count` that gives this many rows. Until a sequence has grown, nothing is added."""
        assert self.count is not None
        return history.inputs.get(self.count, 0) - self.length + rows


def is_unchanged(history: History, name: str, value: Any) -> bool:
    if name not in history.columns:
        return not isinstance(value, Column) and bool(
            value is history.inputs[name] or value == history.inputs[name]
        )
    old = history.columns[name]
    return (
        isinstance(value, Column)
        and value.values.shape == old.shape
        and np.array_equal(value.values, old.whole())
    )


def is_sequence(joint: Joint, name: str) -> bool:
    return isinstance(joint[name].distribution, Markov)


def _has_labels(values: Any) -> bool:
    index: Any = getattr(values, "index", None)
    is_indexed = hasattr(index, "dtype") and (index.name is not None or index.dtype.kind != "i")
    return is_indexed or isinstance(values, Mapping)


def time_levels(joint: Joint) -> list[Levels]:
    found = (joint[name].node.axes[0].levels for name in joint.random if is_sequence(joint, name))
    return [levels for levels in found if levels is not None]


def vector_rank(joint: Joint, name: str) -> int:
    """How many of a variable's last axes make up one vector. A sequence's times are rows, not a vector."""
    law = joint[name].distribution
    return 0 if law is None or is_sequence(joint, name) else len(law.event()[0])


def _transition_inputs(joint: Joint) -> frozenset[str]:
    return frozenset().union(*(law.input_names for law in sequences_in(joint).values()))


def old_shape(history: History, name: str) -> tuple[int, ...]:
    """A variable's own shape over all the rows so far. If it is unobserved, `latest` must hold them."""
    node, seen = history.latest.joint[name].node, history.observations.get(name)
    return node.shape if seen is None else seen.shape[len(seen.shape) - node.ndim :]


class _Reader:
    def __init__(self, history: History, batch: Batch) -> None:
        self.history, self.batch, self.joint = history, batch, history.latest.joint
        self.supplied = {name for name in batch.inputs if name in history.columns}

    def _row_axis(self, name: str) -> int | None:
        """The axis of a variable that runs along supplied inputs."""
        item, found = self.joint[name], []
        own = vector_rank(self.joint, name)
        for at, axis in enumerate(item.node.axes):
            if columns := self.joint.inputs_along(axis) & self.supplied:
                is_same = all(
                    is_unchanged(self.history, column, self.batch.inputs[column]) for column in columns
                )
                # The same concentrations or covariance, passed again, still describe the same vector.
                if not (is_same and at >= item.node.ndim - own):
                    found.append((at, is_same, min(columns)))
        found = [each for each in found if not each[1]] or found
        if len({column for _, _, column in found}) > 1:
            raise ShapeError(
                f"'{name}' runs along both '{found[0][2]}' and '{found[1][2]}', and an update can lengthen "
                "only one of its axes. Pass only the input that has new rows."
            )
        return found[0][0] if found else None

    def _shapes_at(self, growth: Growth, rows: int) -> dict[str, tuple[int, ...]]:
        inputs: dict[str, Any] = {}
        for name in growth.columns:
            old, pieces = self.history.inputs[name], self.history.columns[name]
            values = pieces.last if len(pieces.last) else self.batch.inputs[name].values
            size = rows + pieces.shape[0] - growth.length
            inputs[name] = replace(old, values=values[np.arange(size) % len(values)])
        if growth.count is not None:
            inputs[growth.count] = growth.count_at(self.history, rows)
        declarations = self.history.with_known_labels(inputs).joint.declarations
        return {name: item.node.shape for name, item in declarations.items()}

    def _tried(self, growth: Growth) -> dict[str, int]:
        """The axes that gain an entry when the inputs gain a row, found by tracing on a few rows."""
        for rows in (_TRIAL_ROWS, growth.length):
            try:
                short, long = self._shapes_at(growth, rows), self._shapes_at(growth, rows + 1)
            except ShapeError:
                return {}
            except (CredentError, IndexError):
                # The model picks a row that so few do not have.
                continue
            gains = {
                name: np.flatnonzero(np.subtract(long[name], shape))
                for name, shape in short.items()
                if name in long and len(long[name]) == len(shape)
            }
            return {name: int(at[0]) for name, at in gains.items() if len(at)}
        return {}

    def _possible_counts(self, length: int) -> list[str]:
        """The model's own inputs, and then the additions to a steps= that none of those sets."""
        inputs = self.history.inputs
        counts = {name: value for name, value in without_additions(inputs).items() if type(value) is int}
        for steps in (law.stated_steps for law in sequences_in(self.joint).values()):
            if steps is not None:
                counts[addition_to(steps)] = steps + inputs.get(addition_to(steps), 0)
        return [name for name, value in counts.items() if abs(value - length) <= 1]

    def _with_count(self, name: str, at: int, growth: Growth) -> Growth | None:
        """The growth with the input that counts its rows, if it needs one. None if the axis cannot grow."""
        for count in [None] * bool(growth.columns) + self._possible_counts(growth.length):
            if (axes := self._tried(replace(growth, count=count))).get(name) == at:
                return replace(growth, count=count, axes=growth.axes | axes)
        return None

    def _companions(self, length: int, rows: int) -> set[str]:
        """Supplied columns with an entry a row, or a transition, that no axis pairs with the rows."""
        transitions = _transition_inputs(self.joint) if self.supplied else frozenset()
        return {
            name
            for name in self.supplied
            if isinstance(column := self.batch.inputs[name], Column)
            and len(column.values) == rows
            and self.history.columns[name].shape[0] in (length, length - (name in transitions))
            and (name in transitions or not is_unchanged(self.history, name, column))
        }

    def _values(self, name: str) -> np.ndarray:
        return values_for(name, self.joint[name].node, self.batch.observed[name])

    def _rows_in_values(self, name: str, at: int) -> int:
        shape, rank = self._values(name).shape, self.joint[name].node.ndim
        return shape[at - rank] if len(shape) >= rank else 1

    def _along_inputs(self, name: str, at: int) -> Growth:
        history, batch = self.history, self.batch
        columns = sharing_rows(self.joint, self.joint.inputs_along(self.joint[name].node.axes[at]))
        for column in history.inputs:
            if column in columns and column not in self.supplied:
                raise missing_input(history.function, column, batch.headings)
        lengths = {
            c: len(batch.inputs[c].values) for c in sorted(columns) if isinstance(batch.inputs[c], Column)
        }
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"'{column}' has {length}" for column, length in lengths.items())
            raise ShapeError(f"The new inputs must have equally many rows, but {listed}.")
        rows = next(iter(lengths.values())) if lengths else self._rows_in_values(name, at)
        length = history.columns[min(columns)].shape[0]
        axes = {
            other: position
            for other, item in self.joint.declarations.items()
            for position, axis in enumerate(item.node.axes)
            if self.joint.inputs_along(axis) & columns
        }
        growth = Growth(length, rows, set(columns) | self._companions(length, rows), None, axes)
        counted = self._with_count(name, at, growth) if self._possible_counts(length) else None
        return counted or growth

    def _along_a_count(self, name: str) -> Growth | None:
        item, shape, values = self.joint[name], old_shape(self.history, name), self._values(name)
        seen = self.history.observations.get(name)
        fits = values.shape[values.ndim - len(shape) :] == shape
        is_repeat = values.ndim > len(shape) or (seen is not None and len(seen.shape) > len(shape))
        own = vector_rank(self.joint, name)
        for at, axis in enumerate(item.node.axes):
            if axis.levels or self.joint.inputs_along(axis):
                continue
            rows = self._rows_in_values(name, at)
            growth = self._with_count(name, at, Growth(shape[at], rows, self._companions(shape[at], rows)))
            if growth is None:
                continue
            if not fits or growth.columns:
                return growth
            if at >= len(shape) - own or is_repeat:
                return None
            if growth.count in self.batch.inputs:
                return growth
            if all(self._is_for_fitted_rows(other) for other in self.batch.observed if other in growth.axes):
                return None
            self._require_new_entries_to_be_meant(name, growth)
            return growth
        return None

    def _along_later_times(self, name: str) -> Growth | None:
        """Values for times that follow the fitted ones in order need no matching by label."""
        joint, batch, history, axes = self.joint, self.batch, self.history, self.joint[name].node.axes
        levels = axes[0].levels
        if levels is None or levels not in time_levels(joint) or levels.name not in self.supplied:
            return None
        items, times = joint.declarations.values(), batch.inputs[levels.name]
        along = {item.name: 0 for item in items if item.node.ndim and item.node.axes[0].levels is levels}
        length = history.columns[levels.name].shape[0]
        controls = self._companions(length, len(times.values)) & _transition_inputs(joint)
        is_plain = (
            self.supplied == _columns_of(joint, axes[0]) | controls
            and along.keys() >= history.observations.keys() >= batch.observed.keys()
            and not (levels.shuffled or any(map(_has_labels, batch.observed.values())))
            and all(len(batch.inputs[column].values) == times.values.size > 0 for column in self.supplied)
            and times.categories is None
            and label_family(times.values) == label_family(levels.labels) != "text"
        )
        if not (is_plain and (np.append(levels.labels[-1:], times.values[:-1]) < times.values).all()):
            return None
        return Growth(length, len(times.values), set(self.supplied), None, along, is_labelled=True)

    def _is_for_fitted_rows(self, name: str) -> bool:
        return name not in self.history.observations or fills_gaps(self.history, name, self._values(name))

    def _require_new_entries_to_be_meant(self, name: str, growth: Growth) -> None:
        informed = self.joint.ancestors_of({name})
        latents = [
            other for other in growth.axes if other in informed and other not in self.history.observations
        ]
        if latents and not any(is_sequence(self.joint, other) for other in [*latents, name]):
            raise DataError(
                f"The new values of '{name}' could belong to {growth.rows} new entries of '{latents[0]}', or "
                f"measure the fitted ones again. For new entries pass {growth.count}={growth.rows} too; to "
                f"measure them again, add an axis: {name}=[values]."
            )

    def growths(self) -> Iterator[Growth]:
        covered: set[str] = set()
        factors = [name for name, item in self.joint.declarations.items() if item.is_factor]
        for name in [*self.batch.observed, *self.history.observations, *factors]:
            if name in covered:
                continue
            growth = None
            if (at := self._row_axis(name)) is not None:
                growth = self._along_inputs(name, at)
            elif name in self.batch.observed and not label_columns(self.joint, name) & self.supplied:
                growth = self._along_a_count(name) if self.joint[name].node.ndim else None
            elif name in self.batch.observed:
                growth = self._along_later_times(name)
            covered |= {name, *(growth.axes if growth else ())}
            if growth is not None:
                yield growth


def fills_gaps(history: History, name: str, values: np.ndarray) -> bool:
    """Whether all the values are for missing entries. A lone missing reading is followed, not filled."""
    seen = history.observations[name]
    if not seen.missing or seen.shape != values.shape or (values.shape == (1,) or np.isnan(values).all()):
        return False
    return bool((np.isnan(seen.whole()) | np.isnan(values)).all())


def _columns_of(joint: Joint, axis: Axis) -> frozenset[str]:
    return (
        sharing_rows(joint, axis.inputs | frozenset(axis.levels.name.split(", ")))
        if axis.levels
        else frozenset()
    )


def label_columns(joint: Joint, name: str) -> frozenset[str]:
    """The inputs that give a variable its labels, and those that are paired with them."""
    return frozenset().union(*(_columns_of(joint, axis) for axis in joint[name].node.axes))


def label_tables(joint: Joint, inputs: Mapping[str, Any]) -> frozenset[str]:
    """The same for the whole model."""
    axes = {axis for node in joint.nodes for axis in node.axes if axis.levels}
    return frozenset().union(*(_columns_of(joint, axis) for axis in axes)).intersection(inputs)


def growths_of(history: History, batch: Batch) -> list[Growth]:
    return list(_Reader(history, batch).growths())
