"""A filter's knowledge after some readings."""

import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from credent import upward
from credent.assimilation import schedule
from credent.assimilation.cycle import Filter, Moment, Record, weighted_moments
from credent.assimilation.tracking import Watch
from credent.errors import CredentError, DataError, ModelError, tails_of, unknown_name
from credent.language.history import Pieces
from credent.results.diagnostics import ConvergenceWarning


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def empty_history(filter_: Filter) -> tuple[Pieces, ...]:
    """A `Record`'s fields, and then whether track was lost, each along the steps."""
    width = math.prod(filter_.kept_shape) + len(filter_.parameters.names)
    record = Record(np.empty(0), np.empty((0, width)), np.empty((0, width)), np.empty(0), np.empty(0))
    return tuple(map(Pieces, (*record, np.empty(0, bool))))


@dataclass(frozen=True, eq=False, repr=False)
class Assimilation:
    """The ensemble now, and its mean and spread after each step. `update` gives a new one."""

    filter: Filter
    moment: Moment
    history: tuple[Pieces, ...]
    watch: Watch
    random_state: Any
    # Passing this to assimilate repeats the run, also when no seed was given.
    seed: int

    @property
    def steps(self) -> int:
        """How many steps the record holds."""
        return self.history[0].shape[0]

    @property
    def time(self) -> float:
        """The time now."""
        return self.moment.time

    @property
    def ensemble(self) -> np.ndarray:
        """The members now, by (member, ...). Particles have unequal `weights`."""
        return _read_only(self.filter.states(self.moment.ensemble))

    @property
    def weights(self) -> np.ndarray:
        """Each member's weight now."""
        return np.exp(self.moment.log_weights)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Each member's value of each parameter now."""
        return {name: _squeezed(x) for name, x in self.filter.named_parameters(self.moment.ensemble).items()}

    @property
    def mean(self) -> np.ndarray:
        """Of the state now."""
        return self._now[0]

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation of the state now."""
        return self._now[1]

    @cached_property
    def _now(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = weighted_moments(self.moment.ensemble[:, : self.filter.size], self.weights)
        return mean.reshape(self.filter.shape)[()], np.sqrt(variance).reshape(self.filter.shape)[()]

    @cached_property
    def _record(self) -> Record:
        return Record(*(_read_only(pieces.whole()) for pieces in self.history[:-1]))

    @property
    def times(self) -> np.ndarray:
        """The time of each step."""
        return self._record.times

    @property
    def misfits(self) -> np.ndarray:
        """By step, the mean square of the forecast's errors over their expected variance: near 1 if right."""
        return self._record.misfits

    @property
    def effective_members(self) -> np.ndarray:
        """By step, how many members of equal weight the ensemble is worth."""
        return self._record.effective_members

    @property
    def lost(self) -> np.ndarray:
        """By step, whether the filter had lost track."""
        return _read_only(self.history[-1].whole())

    @property
    def ok(self) -> bool:
        """Whether it has kept track throughout."""
        return self.watch.first_lost is None

    def _part(self, table: np.ndarray, parameter: str | None) -> np.ndarray:
        size = math.prod(self.filter.kept_shape)
        if parameter is None:
            return table[:, :size].reshape(len(table), *self.filter.kept_shape)
        named = self.filter.parameters.by_name(table[:, size:])
        if parameter not in named:
            raise unknown_name(parameter, list(named), "parameter")
        return _squeezed(named[parameter])

    def means(self, parameter: str | None = None) -> np.ndarray:
        """By (step, ...), the mean of the state or of a parameter, given the readings up to that step."""
        return self._part(self._record.means, parameter)

    def sds(self, parameter: str | None = None) -> np.ndarray:
        """As `means`, for the standard deviation."""
        return self._part(self._record.sds, parameter)

    def interval(self, parameter: str | None = None, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """By (step, ...), the central interval of a normal with the ensemble's mean and spread."""
        half = NormalDist().inv_cdf(tails_of(prob)[1]) * self.sds(parameter)
        return self.means(parameter) - half, self.means(parameter) + half

    def __repr__(self) -> str:
        settings, (members, size) = self.filter.settings, (len(self.moment.ensemble), self.filter.size)
        local = "" if settings.radius is None else f", localised with radius {settings.radius:g}"
        lines = [
            self.watch.verdict(settings.method),
            f'{size:,} variables at time {self.time:g}, after {self.steps:,} steps of method="'
            f'{settings.method}" with {members:,} members{local}.',
        ]
        for name, values in self.filter.named_parameters(self.moment.ensemble).items():
            pairs = zip(*weighted_moments(values, self.weights), strict=True)
            lines.append(f"{name}: " + ", ".join(f"{mean:.4g} (sd {var**0.5:.2g})" for mean, var in pairs))
        return "\n".join(lines)

    def _with_settings(self, changes: dict[str, Any]) -> "Assimilation":
        old = self.filter
        settings = old.settings.changed(changes)
        filter_ = Filter(old.step, settings, old.shape, old.parameters, self.moment)
        if settings.method != old.settings.method or not np.array_equal(filter_.kept, old.kept):
            raise ModelError(
                "method= and keep= cannot change along a run. Start anew from initial=run.ensemble."
            )
        return replace(self, filter=filter_)

    def _cycled(self, rows: Iterable[tuple[float, Any]]) -> "Assimilation":
        """An error names its step, and carries the run up to there as `so_far`."""
        rng = np.random.Generator(np.random.SFC64(0))
        rng.bit_generator.state = random_state = self.random_state
        moment, watch, records = self.moment, self.watch, list[tuple]()

        def so_far() -> Assimilation:
            columns = map(np.array, zip(*records, strict=True))
            history = tuple(map(Pieces.extended, self.history, columns)) if records else self.history
            return Assimilation(self.filter, moment, history, watch, random_state, self.seed)

        at_time = ""
        try:
            for time, row in rows:
                at_time = f" (time {time:g})"
                schedule.require_in_order(time, moment.time)
                reading = schedule.reading_of(row, self.filter.instrument)
                later, record = self.filter.cycle(moment, time, reading, rng)
                seen = watch
                if not np.isnan(reading).all():
                    seen = watch.after(self.steps + len(records), record.misfits, record.effective_members)
                moment, watch, random_state, at_time = later, seen, rng.bit_generator.state, ""
                records.append((*record, watch.is_lost))
        # A stream of readings may fail in its own way, and a long run may be interrupted.
        except (Exception, KeyboardInterrupt) as error:
            _keep(error, so_far(), at_time)
            raise
        return so_far()

    def update(self, observations: Any, times: Any = None, **settings: Any) -> "Assimilation":
        """The run after one more row of readings, or several. Settings that are passed hold from here on."""
        return self.continued(observations, times, settings)

    def continued(self, observations: Any, times: Any, settings: dict[str, Any]) -> "Assimilation":
        try:
            run = self._with_settings(settings) if settings else self
            rows = schedule.rows_of(observations, run.filter.instrument)
            timed = schedule.timed(rows, times, run.time, run.filter.settings.dt)
        except CredentError as error:
            _keep(error, self)
            raise
        run = run._cycled(timed)
        is_newly_lost = run.watch.is_lost > self.watch.is_lost or run.ok < self.ok
        if is_newly_lost:
            warnings.warn(run.watch.verdict(run.filter.settings.method), ConvergenceWarning, stacklevel=3)
        return run

    def forecast(self, steps: int | None = None, *, times: Any = None) -> "Assimilation":
        """The ensemble run on without readings. Its record holds the later times alone."""
        if (steps is None) == (times is None) or not (times is not None or _is_count(steps)):
            raise DataError("forecast takes a whole number of steps from 1 up, or the later times=.")
        rows = [None] * (steps or len(schedule.times_of(times)))
        start = replace(self, history=empty_history(self.filter))
        return start._cycled(schedule.timed(rows, times, self.time, self.filter.settings.dt))

    def save(self, path: str | os.PathLike) -> None:
        """Write a file for `cr.assimilate(step, ..., resume=path)`. An old one is kept on failure."""
        upward.save_assimilation(self, path)

    def plot(self, variables: Any = None, *, truth: Any = None, prob: float = 0.95) -> Any:
        """A figure of means with bands over time, for some flat positions and names of parameters."""
        from credent.plots.states import plot_assimilation

        return plot_assimilation(self, variables, truth, prob)


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= 1)


def _squeezed(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1] == 1 else values


def _keep(error: BaseException, so_far: Assimilation, at_time: str = "") -> None:
    vars(error)["so_far"] = so_far
    if isinstance(error, CredentError):
        error.args = (f"At step {so_far.steps}{at_time}: {error}",)
    error.add_note(f"The run before step {so_far.steps} is kept in the error's `so_far`.")
