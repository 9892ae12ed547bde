"""`cr.MarkovChain`. SciPy is imported only by the methods that need it."""

import math
import numbers
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from credent import upward
from credent.chains import simulation
from credent.chains.matrices import Matrix, is_sparse, require_room, states_of, stochastic, varies_in_time
from credent.chains.powers import advanced
from credent.engines.random import new_stream
from credent.errors import DataError, ModelError, whole_number
from credent.phrases import first_few
from credent.seeds import seed_sequence

if TYPE_CHECKING:
    from credent.chains.fitted import FittedChain
    from credent.chains.reachability import Partition

_FINEST_TOLERANCE = 1e-10
_MOST_PRINTED_STATES = 8

count_of = partial(whole_number, least=0, error=DataError)


class StateClass(NamedTuple):
    """States that all lead to one another. `period` is 0 for a single state that is never returned to."""

    states: list
    closed: bool
    period: int


class MarkovChain:
    """A chain on finitely many states, in which `P[i, j]` is the probability of a step from i to j.

    `P` is an array, a SciPy sparse matrix, a pandas table or a dict of dicts. For transitions that vary in
    time it is a list of those, or a function of the step, counted from 0. Results are arrays in the order of
    `states`. Any `start` is a state, or a probability for each.

    >>> MarkovChain([[0.9, 0.1], [0.3, 0.7]], states=["dry", "wet"]).stationary()
    array([0.75, 0.25])
    """

    def __init__(self, P: Any, states: Any = None) -> None:
        self.varies_in_time = varies_in_time(P)
        if self.varies_in_time and not callable(P) and not len(P):
            raise DataError("P is a list of no matrices. Give one for each step.")
        first = (P(0) if callable(P) else P[0]) if self.varies_in_time else P
        self._states = states_of(first, states)
        self._first = self._checked(first, 0)
        self._function = P if callable(P) else None
        listed = P if self.varies_in_time and not callable(P) else ()
        self._listed = [self._checked(matrix, step) for step, matrix in enumerate(listed)]

    @staticmethod
    def fit(sequences: Any, states: Any = None, prior: Any = 1.0) -> "FittedChain":
        """The Dirichlet posterior of each row of `P`, from one observed sequence or a list of them.

        `prior` is the Dirichlet's weight on every transition, or a matrix with 0 for the impossible.
        """
        return upward.fit_chain(sequences, states, prior)

    @property
    def states(self) -> list:
        """The labels of the states, in the order of every result."""
        return self._states.labels.tolist()

    @property
    def P(self) -> Matrix:
        """The transition matrix, if it does not vary in time."""
        return self._matrix("single matrix P")

    def __repr__(self) -> str:
        count = len(self._states)
        kind = ", varying in time" * self.varies_in_time + ", sparse" * is_sparse(self._first)
        listed = first_few(map(self._states.name, range(count)), _MOST_PRINTED_STATES)
        return f"<{type(self).__name__} on {count:,} states{kind}: {listed}>"

    def _checked(self, matrix: Any, step: int) -> Matrix:
        return stochastic(matrix, self._states, f"The matrix of step {step}" if self.varies_in_time else "P")

    def _matrix(self, wanted: str) -> Matrix:
        if self.varies_in_time:
            raise ModelError(
                f"A chain that varies in time has no {wanted}. If it repeats every k steps, "
                "MarkovChain(chain.n_step(k), chain.states) goes from one cycle to the next."
            )
        return self._first

    def _steps(self, time: Any, count: int) -> range:
        time = count_of("time", time)
        if self._listed and time + count > len(self._listed):
            raise DataError(
                f"This needs the matrix of step {time + count - 1:,}, counting from 0, but there are only "
                f"{len(self._listed):,}. Give more, or give P as a function of the step."
            )
        return range(time, time + count)

    def _at(self, step: int) -> Matrix:
        return self._checked(self._function(step), step) if self._function else self._listed[step]

    def _advanced(self, rows: np.ndarray, n: Any, time: Any) -> np.ndarray:
        n = count_of("The number of steps", n)
        if not self.varies_in_time:
            return advanced(rows, self._first, n)
        for step in self._steps(time, n):
            rows = rows @ self._at(step)
        return rows

    def after(self, n: int, start: Any = 0, *, time: int = 0) -> np.ndarray:
        """The distribution of the state after n steps. `time` is the step at which the chain starts."""
        return self._advanced(self._states.distribution(start)[None], n, time)[0]

    def n_step(self, n: int, *, time: int = 0) -> np.ndarray:
        """The dense matrix of n steps: `after(n, start)` for each start."""
        require_room("The n-step probabilities", len(self._states) ** 2, "Use after(n, start).")
        return self._advanced(np.eye(len(self._states)), n, time)

    @cached_property
    def _aliases(self) -> simulation.Aliases:
        return simulation.aliases(self._first)

    def simulate(
        self, steps: int, start: Any = 0, seed: Any = None, *, paths: int | None = None, time: int = 0
    ) -> np.ndarray:
        """A sequence of `steps` labels, of which the first is the start. With `paths`, by (path, step)."""
        length, count = count_of("steps", steps), 1 if paths is None else count_of("paths", paths)
        require_room("The paths", length * count, "Ask for fewer steps or paths.")
        start_seed, step_seed = seed_sequence(seed, "a Markov chain").spawn(2)
        starts = np.random.default_rng(start_seed).choice(
            len(self._states), count, p=self._states.distribution(start)
        )
        stream = new_stream(step_seed)
        if self.varies_in_time or not length:
            visited = [starts]
            for step in self._steps(time, max(length - 1, 0)):
                visited.append(
                    simulation.walk(simulation.aliases(self._at(step)), visited[-1], 2, stream)[:, 1]
                )
            positions = np.column_stack(visited)[:, :length]
        else:
            positions = simulation.walk(self._aliases, starts, length, stream)
        labels = positions if self._states.are_positions else self._states.labels[positions]
        return labels[0] if paths is None else labels

    @cached_property
    def _partition(self) -> "Partition":
        from credent.chains.reachability import partition

        return partition(self._first)

    def classes(self) -> list[StateClass]:
        """The communicating classes, in the order of their first states. A closed one is never left."""
        from credent.chains.reachability import periods

        found, is_closed = periods(self._matrix("classes"), self._partition), self._partition.is_closed
        members = self._partition.members(np.ones(len(found), bool))
        return [
            StateClass(self._states.labels[states].tolist(), closed, period)
            for states, closed, period in zip(members, is_closed.tolist(), found.tolist(), strict=True)
        ]

    def _closed(self) -> tuple[np.ndarray, np.ndarray]:
        """By (state, closed class), whether one is in the other. Then whether each state is in none."""
        class_of, is_closed = self._partition
        require_room(
            "The results for each closed class", len(class_of) * int(is_closed.sum()), "Merge some of them."
        )
        return class_of[:, None] == np.flatnonzero(is_closed), ~is_closed[class_of]

    def stationary(self, start: Any = None) -> np.ndarray:
        """The distribution that a step leaves unchanged, which is the long-run share of time in each state.

        A chain with several closed classes has one for each, and they are the rows of the result. With
        `start`, the result is always one distribution: the mixture of those that is reached from there.
        """
        from credent.chains.long_run import stationary_within

        matrix, (is_member, _) = self._matrix("stationary distribution"), self._closed()
        rows = np.zeros(is_member.T.shape)
        for row, states in zip(rows, self._partition.members(self._partition.is_closed), strict=True):
            row[states] = stationary_within(matrix, states)
        weights = None if start is None else self._states.distribution(start)
        if len(rows) == 1:
            return rows[0]
        return rows if weights is None else weights @ self.absorption_probability() @ rows

    def hitting_probability(self, targets: Any) -> np.ndarray:
        """From each state, the chance of ever being in a target state. `targets` is one state or several."""
        from credent.chains.long_run import hitting_probability

        return hitting_probability(self._matrix("hitting probabilities"), self._states.marked(targets))

    def hitting_time(self, targets: Any) -> np.ndarray:
        """From each state, the expected steps to a target: 0 at one, and inf if all may be missed."""
        from credent.chains.long_run import hitting_time

        return hitting_time(self._matrix("hitting times"), self._states.marked(targets))

    def absorption_probability(self) -> np.ndarray:
        """The chance of ending in each closed class, by (state, closed class)."""
        from credent.chains.long_run import ending_in

        matrix, (is_member, is_transient) = self._matrix("absorption probabilities"), self._closed()
        return ending_in(matrix, is_transient, is_member)

    def absorption_time(self) -> np.ndarray:
        """From each state, the expected steps until the chain is in a closed class."""
        from credent.chains.long_run import hitting_time

        return hitting_time(
            self._matrix("absorption times"), self._partition.is_closed[self._partition.class_of]
        )

    def mixing_time(self, tolerance: float = 0.25) -> float:
        """The fewest steps after which every start is within this total variation of `stationary()`.

        It is inf for a chain that never forgets its start: it is periodic or has several closed classes.
        """
        from credent.chains.long_run import mixing_time, require_few_enough_to_mix

        matrix = self._matrix("mixing time")
        if not (isinstance(tolerance, numbers.Real) and _FINEST_TOLERANCE <= tolerance < 1):
            raise DataError(
                f"The tolerance must be from {_FINEST_TOLERANCE:g} to under 1, but it is {tolerance!r}."
            )
        if [found.period for found in self.classes() if found.closed] != [1]:
            return math.inf
        require_few_enough_to_mix(matrix)
        return mixing_time(matrix, self.stationary(), tolerance)
