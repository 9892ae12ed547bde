"""Forecasts: the model is traced over the fitted times and later ones, and its sequences are continued."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from credent.errors import CredentError, DataError, ModelError, ShapeError, blaming, whole_number
from credent.inputs.columns import Column
from credent.language.lengths import addition_to, lengthened, without_additions
from credent.language.markov import Markov, TransitionCountError, sequences_in
from credent.language.simulate import Values, bound
from credent.language.statement import Statement
from credent.language.trace import Declaration, Joint
from credent.results.draws import Variable
from credent.results.new_inputs import new_inputs


@dataclass
class Horizon:
    """The inputs to trace on, and the times that are added by force to sequences declared with steps=."""

    inputs: dict[str, Any]
    additions: dict[str, int] = field(default_factory=dict)
    # Whether the fitted rows, and the fitted labels, come first in the trace and are left out of the result.
    drops_rows: bool = False
    drops_labels: bool = False

    def starts(self, fitted: Joint, item: Declaration) -> list[int]:
        """Where a declaration's result starts, along each axis."""
        old = fitted.declarations.get(item.name, item).node.shape
        if len(old) != item.node.ndim:
            return [0] * item.node.ndim
        drops = [self.drops_labels if axis.levels else self.drops_rows for axis in item.node.axes]
        return [
            was if drop and now > was else 0
            for was, now, drop in zip(old, item.node.shape, drops, strict=True)
        ]

    def new_rows(self, fitted: Joint, item: Declaration) -> list[int]:
        """The unlabelled axes of a declaration that run on into the later times."""
        return [
            at
            for at, start in enumerate(self.starts(fitted, item))
            if start and not item.node.axes[at].levels
        ]

    def padded(self, fitted: Joint, item: Declaration, given: Any) -> Any:
        """Values for the later times alone, with the first repeated for the fitted ones, which go unused."""
        starts = self.starts(fitted, item)
        if any(starts) and np.shape(given) == tuple(np.subtract(item.node.shape, starts)):
            return np.pad(np.asarray(given, float), [(start, 0) for start in starts], mode="edge")
        return given

    def later_part(self, fitted: Joint, item: Declaration, whole: Variable) -> Variable:
        if not any(starts := self.starts(fitted, item)):
            return whole
        return replace(
            whole,
            shape=tuple(size - start for size, start in zip(whole.shape, starts, strict=True)),
            dimensions=tuple(
                each if each.labels is None else replace(each, labels=each.labels[start:])
                for each, start in zip(whole.dimensions, starts, strict=True)
            ),
            compute=lambda: whole.flat[(slice(None), *(slice(start, None) for start in starts))],
        )


def _later_times(fitted: Statement, steps: int) -> dict[str, np.ndarray]:
    """For each input that labels a sequence, the times that carry on its spacing."""
    found = {}
    for name in sequences_in(fitted.joint):
        if levels := fitted.joint[name].node.axes[0].levels:
            times = levels.labels
            gaps = np.diff(times) if times.dtype.kind in "iufM" else np.empty(0)
            is_even = gaps.size and np.all(np.abs(gaps - gaps[0]) <= 1e-9 * gaps[0])
            if not is_even or levels.name not in fitted.inputs:
                raise DataError(
                    f"steps= cannot name the later times of '{name}', as they are not one evenly spaced "
                    f"input. Pass the later values of '{levels.name}' instead."
                )
            found[levels.name] = times[-1] + gaps[0] * np.arange(1, steps + 1)
    return found


def _runs_in_time(fitted: Statement, columns: set[str]) -> bool:
    """Whether some of these inputs have an entry for each time, or transition, of an unlabelled sequence."""
    joint, found = fitted.joint, set[str]()
    for name, sequence in sequences_in(joint).items():
        if (axis := joint[name].node.axes[0]).levels is None:
            found |= joint.inputs_along(axis) | sequence.input_names
    return not found.isdisjoint(columns)


def _growth(fitted: Statement, horizon: Horizon) -> int:
    """How many times the longest-growing sequence gains."""
    with lengthened(horizon.additions):
        inputs = {**fitted.inputs, **horizon.inputs}
        new = sequences_in(Statement.of(fitted.function, inputs, fitted.interventions, fitted.joint).joint)
    return max(
        (new[name].length - old.length for name, old in sequences_in(fitted.joint).items() if name in new),
        default=0,
    )


def _longer(fitted: Statement, joined: Horizon, steps: int) -> Iterator[Horizon]:
    """Ways to add times where the new rows do not: by an input that counts them, or else by force."""
    stated = [
        each.stated_steps for each in sequences_in(fitted.joint).values() if each.stated_steps is not None
    ]
    for name, value in without_additions(fitted.inputs).items():
        if isinstance(value, int) and any(abs(value - length) <= 1 for length in stated):
            yield replace(joined, inputs=joined.inputs | {name: value + steps})
    yield replace(joined, additions=dict.fromkeys(map(addition_to, stated), steps))


def _appended(fitted: Statement, supplied: dict[str, Any], steps: int | None) -> Horizon:
    columns = {name: value for name, value in supplied.items() if isinstance(value, Column)}
    olds = {name: fitted.inputs[name].values for name in columns}
    is_restated = all(np.array_equal(columns[name].values[: len(old)], old) for name, old in olds.items())
    if steps is None and is_restated:
        return Horizon(supplied)
    whole = {
        n: replace(columns[n], values=np.concatenate([old, columns[n].values])) for n, old in olds.items()
    }
    joined = Horizon(supplied | whole, drops_rows=True, drops_labels=steps is not None)
    if all(fitted.joint[name].node.axes[0].levels for name in sequences_in(fitted.joint)):
        # Gaps such as np.diff(times) need the fitted times too.
        for horizon in (Horizon(supplied, drops_labels=steps is not None), joined):
            with suppress(TransitionCountError):
                _growth(fitted, horizon)
                return horizon
        needed = set().union(*(each.input_names for each in sequences_in(fitted.joint).values()))
        raise ShapeError(
            "The steps to the later times have no inputs. Pass a row for each later time, of "
            f"{' and '.join(map(repr, sorted(needed))) or 'each input'}."
        )
    is_later = steps is not None or _runs_in_time(fitted, set(columns))
    count, fault = steps or min(len(column.values) for column in columns.values()), ""
    for horizon in [joined, *(_longer(fitted, joined, count) if is_later else ())]:
        try:
            if (gained := _growth(fitted, horizon)) > 0 and steps in (None, gained):
                return horizon
        except CredentError as error:
            fault = str(error)
    if is_later:
        raise ShapeError(
            f"The model cannot be run on for {count} more times. Pass that many later rows of each input "
            f"that has an entry a time, and take other lengths from the sequence's len(). {fault}".strip()
        )
    return Horizon(supplied)


def horizon_of(fitted: Statement, table: Any, keywords: Mapping[str, Any]) -> Horizon:
    """Reads predict's arguments. Where the model has a sequence, steps= is how far to forecast."""
    keywords = dict(keywords)
    if not sequences_in(fitted.joint):
        if "steps" in keywords and "steps" not in fitted.inputs:
            raise ModelError("predict(steps=...) forecasts a cr.Markov sequence, and this model has none.")
        return Horizon(new_inputs(fitted, table, keywords))
    steps = keywords.pop("steps", None)
    if steps is not None:
        steps = whole_number("steps=, which is how many times to forecast,", steps, error=DataError)
        keywords = _later_times(fitted, steps) | keywords
    return _appended(fitted, new_inputs(fitted, table, keywords), steps)


def is_continued(old: Declaration, new: Declaration) -> bool:
    """Whether a fitted sequence has gained later times, and nothing else."""
    before, after = old.distribution, new.distribution
    if not (isinstance(before, Markov) and isinstance(after, Markov)):
        return False
    return after.length > before.length and after.state_shape == before.state_shape


def continued(
    item: Declaration, past: np.ndarray, values: Values, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws of a sequence that go on from its fitted draws."""
    assert item.distribution is not None
    if past.ndim > 1 + item.node.ndim:
        raise ModelError(
            f"{item} was repeated to match its observations, so it has no one last state to forecast from. "
            "Declare the sequences side by side, by giving `first` a shape."
        )
    with blaming(item):
        sequence = bound(item.distribution, values, 0)
        assert isinstance(sequence, Markov)
        return sequence.continued(past, rng, (count,))
