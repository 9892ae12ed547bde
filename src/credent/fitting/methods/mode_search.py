"""Searches a compiled density for its mode, and says in the model's terms what is wrong with the result."""

from collections.abc import Iterator, Sequence

import numpy as np

from credent.compiler.program import Program, value_and_gradient
from credent.distributions.support import REAL
from credent.engines.batches import Surface
from credent.engines.modes import Mode, modes_from
from credent.errors import whole_number
from credent.fitting.job import Job
from credent.graph.node import Node
from credent.planning.start import starting_points
from credent.planning.target import Coordinate, Target
from credent.results.draws import variables_of
from credent.seeds import seed_sequence

_STARTS = 4
# A coordinate that has travelled this far is pushed a little further, to see if anything holds it back.
_FAR, _PUSH, _MOST_PUSHED = 8.0, 0.5, 20
_NO_FALL, _CLEAR_RISE = 1e-5, 1e-2


class ModeSearch:
    """The highest mode of the sum of `terms`, from several starts."""

    def __init__(self, job: Job, target: Target, terms: Sequence[Node]) -> None:
        self._job, self.target = job, target
        count = whole_number("starts", job.options.extras.get("starts", _STARTS))
        with job.stopwatch.running("compile"):
            inputs = list(target.columns)
            self.density = Surface(
                Program(inputs, value_and_gradient(terms, inputs), list(target.centring.settings))
            )
        self.rng = np.random.default_rng(seed_sequence(job.options.seed, "approximation"))
        starts, _ = starting_points(target, self.density, count, self.rng, job.statement)
        self._modes = modes_from(self.density, starts)
        self.best: Mode = self._modes[0]

    def _owner(self, column: int) -> tuple[Coordinate, int]:
        spans = ((c, self.target.columns[c.free]) for c in self.target.coordinates)
        return next((c, column - span.start) for c, span in spans if span.start <= column < span.stop)

    def name(self, column: int) -> str:
        """The element that a coordinate stands for, or its variable where they do not pair off."""
        owner, place = self._owner(column)
        if owner.free.size != owner.site.value.size:
            return owner.site.name
        variables = variables_of(self._job.statement, lambda _: np.empty(0), is_posterior=True)
        return variables[owner.site.name].element_names(np.array([place]))[0]

    def agreement(self) -> str:
        return f"{self._modes.count(self.best)} of {len(self._modes)} starts reached it"

    def rivals(self) -> Iterator[str]:
        best = self.best
        rival = next((mode for mode in self._modes if mode.is_peak and mode is not best), None)
        if best.is_peak and rival is not None:
            name = self.name(int(np.argmax(best.distances(rival.top.position))))
            yield (
                f"The starts disagree about {name}: there are several modes, and the next is lower by "
                f"{best.top.value - rival.top.value:.3g} in log density. This is the highest found. "
                "If they differ only in labels or signs, keep one with .ordered() or .truncated()."
            )

    def _runaway(self) -> str | None:
        top = self.best.top
        travel = top.position - self.best.start
        columns = np.argsort(-np.abs(travel))[:_MOST_PUSHED]
        columns = columns[np.abs(travel[columns]) > _FAR]
        pushed = np.tile(top.position, (len(columns), 1))
        pushed[np.arange(len(columns)), columns] += _PUSH * np.sign(travel[columns])
        for column, rise in zip(columns.tolist(), self.density(pushed)[0] - top.value, strict=True):
            if -np.inf < rise < -_NO_FALL:
                continue
            name, owner = self.name(column), self._owner(column)[0]
            if not abs(rise) < _CLEAR_RISE:
                return (
                    f"The optimum is unbounded: the density keeps rising as {name} runs away. A scale does "
                    "this when it can shrink onto data or effects that are fitted exactly. Give it a prior "
                    'that keeps away from zero, or use method="auto".'
                )
            if owner.site.distribution.support is REAL and owner.value is owner.free:
                return (
                    f"The optimum is unbounded: the density levels off as {name} runs away, as it does when "
                    "a predictor separates the outcomes. Use a method that takes a proper prior for it."
                )
            return (
                f"The optimum is at the edge of the support of {name}, where the curvature says nothing of "
                'the uncertainty. Use method="auto" for that.'
            )
        return None

    def faults(self) -> Iterator[str]:
        best = self.best
        if best.is_peak:
            yield from self.rivals()
        elif runaway := self._runaway():
            yield runaway
        elif best.is_stationary and best.factor is not None and np.abs(best.top.slope).max() < _CLEAR_RISE:
            name = self.name(int(np.argmax(np.nan_to_num(np.abs(best.factor)).max(axis=1))))
            yield (
                f"The optimum is flat: {name} can change, alone or with others, at no cost, so the data do "
                "not identify it. Remove what is redundant, or use a method that takes a proper prior for it."
            )
        else:
            yield (
                f"The search did not converge; see {self.name(int(np.argmax(np.abs(best.top.slope))))}. The "
                "density may be unbounded, or have a corner or a cliff at its top, as with abs or a Laplace "
                'prior. Use method="auto".'
            )
