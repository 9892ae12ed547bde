"""Several NUTS chains on one compiled density: warm-up, which they share, and sampling."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from credent.compiler.program import Program
from credent.engines import metric, nuts
from credent.engines.batches import density_of
from credent.engines.random import new_stream
from credent.engines.runs import IN_PLACE, Arrangements, Mover, Rows, Run, filled, restore
from credent.engines.runtime import CYCLES_IN_A_TURN, Workers
from credent.graph.node import Node

# Warm-up windows: draws a chain, and the deepest tree. Shallow trees keep a poor metric cheap.
_FIRST_WINDOW = (40, 5)
_WINDOWS = ((20, 6), (30, 7), (50, 8))
_SETTLING_WINDOWS = (80, 120, 200, 300)
_STEP_WINDOW = 40
_MOST_GROWTH = 2.5
# An earlier fit's tuning is kept if trajectories have grown by less than this factor.
_MOST_LENGTHENING = 1.3
# How far below the best chain's log density another must be to count as lost.
_LOST, _LOST_A_DIMENSION = 50.0, 5.0
# Once chains have come to rest their widths mean something, and this far below in log mass is enough.
_NEGLIGIBLE, _NEGLIGIBLE_A_DIMENSION = 15.0, 1.0


class Reparametrisation(Protocol):
    """Coordinates that depend on settings, which warm-up may change."""

    def learn(
        self, draws: np.ndarray, gradients: np.ndarray, chains: "Chains", precisions: np.ndarray | None
    ) -> np.ndarray:
        """Choose new settings from (draw, coordinate) arrays, and give the draws in the new coordinates."""
        ...


def negligible_gap(size: int) -> float:
    return _NEGLIGIBLE + _NEGLIGIBLE_A_DIMENSION * size


class Whereabouts(NamedTuple):
    """By chain: its last position, its mean log density, and the log of the volume it moves in, or NaN."""

    ends: np.ndarray
    levels: np.ndarray
    volumes: np.ndarray

    @np.errstate(invalid="ignore")
    def are_lost(self) -> np.ndarray:
        """Which chains are where there is no mass. One in a second mode that could matter is not."""
        best, size = self.levels.argmax(), self.ends.shape[1]
        below = self.levels[best] - self.levels
        in_mass = np.minimum(below, below + self.volumes[best] - self.volumes)
        return (below > _LOST + _LOST_A_DIMENSION * size) | (in_mass > negligible_gap(size))


def _agree(values: np.ndarray) -> bool:
    """Whether the halves of all chains look alike in one (chain, draw) quantity."""
    halves = values[:, values.shape[1] % 2 :].reshape(2 * len(values), -1)
    with np.errstate(all="ignore"):
        return bool(halves.mean(axis=1).var() <= 0.5 * np.median(halves.var(axis=1)))


class Chains(Mover):
    def __init__(
        self,
        program: Program,
        seeds: Sequence[np.random.SeedSequence],
        workers: Workers,
        max_depth: int,
        settings: Sequence[Node] = (),
        arrangements: Arrangements = IN_PLACE,
    ) -> None:
        """The last seed is for warm-up's own use, and there is a chain for each of the others."""
        self.program, self.workers, self.max_depth = program, workers, max_depth
        self.settings, self.arrangements = settings, arrangements
        self._rngs, self.rng = [new_stream(seed) for seed in seeds[:-1]], np.random.default_rng(seeds[-1])
        self._densities = [density_of(program) for _ in self._rngs]
        # Inputs that have no gradient come last. They are part of a position, but NUTS does not move them.
        self.size, self._width = program.output_size - 1, program.input_size
        self.step_cycles = program.cycles + 4.0 * self.size + 200.0
        self.gradient_count, self.thin = 0, 1
        # After `resume`: its draws, and whether they showed that the earlier tuning still serves.
        self._trial: tuple[Run, bool] | None = None

    def __len__(self) -> int:
        return len(self._rngs)

    def _views(self, chain: int, setting: Node) -> list[np.ndarray]:
        """Every copy of a setting that a chain's compiled code reads."""
        return [self.program.view(self._densities[chain].workspace, setting)]

    def set(self, setting: Node, value: np.ndarray) -> None:
        for chain in range(len(self)):
            for view in self._views(chain, setting):
                view[...] = value

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient at each row."""
        results = np.empty((len(positions), 1 + self.size))
        positions = np.ascontiguousarray(positions)
        if len(positions) * self.step_cycles < 0.02 * CYCLES_IN_A_TURN:
            nuts.evaluate(self._densities[0], positions, results)
            return results[:, 0], results[:, 1:]
        nuts.evaluate(self._densities[0], positions[:0], results)
        share = -(-len(positions) // len(self))

        def step(chain: int, start: int, stop: int) -> int:
            rows = slice(chain * share + start, chain * share + stop)
            nuts.evaluate(self._densities[chain], positions[rows], results[rows])
            return stop

        self.workers.advance(
            step, [0] * len(self), share, "Warming up", int(CYCLES_IN_A_TURN / self.step_cycles)
        )
        return results[:, 0], results[:, 1:]

    def start_at(self, positions: np.ndarray, gradients: np.ndarray) -> None:
        self._states = [nuts.new_state(position[: self.size]) for position in positions]
        self._coordinates = [
            metric.diagonal(np.maximum(np.abs(gradient), 1.0) ** -0.5) for gradient in gradients
        ]
        for state, gradient in zip(self._states, gradients, strict=True):
            state.numbers[nuts.LOG_STEP] = np.log(0.5) - 0.25 * np.log(max(np.abs(gradient).max(), 1.0))
        self._is_new, self._trial = True, None

    def resume(
        self, coordinates: nuts.Coordinates, step_size: float, steps: float, target: float
    ) -> np.ndarray:
        """Try an earlier fit's tuning, under which a draw took `steps`. Gives the trial's later draws."""
        self._coordinates = [coordinates] * len(self)
        for state in self._states:
            state.numbers[nuts.LOG_STEP] = np.log(step_size)
        count = int(_STEP_WINDOW * max(1.0, 4 / len(self)))
        run = self.tune_step(target, count)
        is_short = run.statistics[:, count // 2 :, nuts.STEPS].mean() < _MOST_LENGTHENING * steps
        self._trial = run, bool(is_short and _agree(run.statistics[..., nuts.LOG_DENSITY]))
        return run.draws[:, count // 2 :]

    @property
    def coordinates(self) -> nuts.Coordinates:
        return self._coordinates[0]

    @property
    def metric(self) -> str:
        return metric.describe(self._coordinates[0])

    def _move_to(self, chain: int, position: np.ndarray) -> None:
        self._states[chain].position[:] = position[: self.size]

    def widths(self, settings: nuts.Settings) -> tuple[int, int]:
        return self._width, self.size * (settings.tuning != nuts.TUNE_NOTHING)

    def memory(self, chain: int) -> list[np.ndarray]:
        state, scale = self._states[chain], self._coordinates[chain].scale
        gradient = state.points[0, nuts.GRADIENT]
        return [self._rngs[chain], state.position, state.numbers, gradient, state.moments, scale]

    def _shared(self, chain: int) -> list[np.ndarray]:
        """Views of what warm-up has learned, apart from the metric."""
        return [view for node in self.settings for view in self._views(chain, node)]

    def guidance(self, chain: int) -> list[np.ndarray]:
        _, directions, stretch = self._coordinates[chain]
        return [directions, stretch, *self._shared(chain)]

    def follow(self, chain: int, guidance: list[np.ndarray]) -> None:
        self._coordinates[chain] = nuts.Coordinates(self._coordinates[chain].scale, *guidance[:2])
        restore(self._shared(chain), guidance[2:])

    def _arguments(self, rows: Rows, settings: nuts.Settings, chain: int, start: int, stop: int) -> tuple:
        memory = self._densities[chain], self._coordinates[chain], self._states[chain], self._rngs[chain]
        return *memory, settings, start, stop, *rows, self.workers.halt

    def advance(self, rows: Rows, settings: nuts.Settings, chain: int, start: int, stop: int) -> int:
        return nuts.run(*self._arguments(rows, settings, chain, start, stop))

    def _run(self, count: int, settings: nuts.Settings, label: str) -> Run:
        cycles = 16 * settings.thin * self.step_cycles
        run = filled(self, settings, count, self.workers, self.arrangements, label, cycles)
        self.gradient_count += int(run.statistics[..., nuts.STEPS].sum())
        return run

    def _tune(self, count: int, tuning: int, target: float, depth: int) -> Run:
        for state in self._states:
            state.numbers[nuts.STEP_IS_SEARCHING] = 1.0
        return self._run(
            count, nuts.Settings(tuning, float(target), min(depth, self.max_depth), 1), "Warming up"
        )

    def _whereabouts(self, run: Run, skipped: int, are_at_rest: bool) -> Whereabouts:
        draws, levels = run.draws[:, skipped:, : self.size], run.statistics[:, skipped:, nuts.LOG_DENSITY]
        unknown = np.full(len(self), np.nan)
        volumes = metric.log_volumes(draws, run.gradients[:, skipped:]) if are_at_rest else unknown
        return Whereabouts(draws[:, -1], levels.mean(axis=1), volumes)

    def _first_window(self, stretch: float) -> Run:
        count, depth = _FIRST_WINDOW
        return self._tune(int(count * stretch), nuts.TUNE_STEP_AND_SCALE, 0.7, depth)

    def scout(self) -> Whereabouts:
        run = self._first_window(1.0)
        return self._whereabouts(run, run.draws.shape[1] // 2, are_at_rest=True)

    def _study(self, draws: np.ndarray) -> np.ndarray | None:
        """Tune what is done between transitions. It may give the data's precision for some coordinates."""
        return None

    def _learn(
        self, run: Run, skipped: int, reparametrisation: Reparametrisation | None, are_at_rest: bool = False
    ) -> None:
        # A lost chain would spoil the metric for all, so it carries on from the highest.
        found = self._whereabouts(run, skipped, are_at_rest)
        source = np.where(found.are_lost(), found.levels.argmax(), np.arange(len(self))).tolist()
        kept = sorted(set(source))
        draws, gradients = run.draws[kept, skipped:], run.gradients[kept, skipped:]
        if reparametrisation is not None:
            flat = draws.reshape(-1, self._width)
            flat = reparametrisation.learn(flat, gradients.reshape(-1, self.size), self, self._study(flat))
            draws, gradients = flat.reshape(draws.shape), self.evaluate(flat)[1].reshape(gradients.shape)
        for follower, (state, chain) in enumerate(zip(self._states, source, strict=True)):
            self._move_to(follower, draws[kept.index(chain), -1])
            state.numbers[:] = self._states[chain].numbers
            # The learned metric gives the posterior a width near 1, whatever steps the old one needed.
            state.numbers[nuts.LOG_STEP] = min(state.numbers[nuts.LOG_STEP], 0.5)
        spent = run.statistics[..., nuts.STEPS].sum() * self.step_cycles
        old = self._coordinates[kept[0]]
        learned = metric.learn(draws[..., : self.size], gradients, old, self.step_cycles, spent, self.rng)
        self._coordinates = [learned] * len(self)

    def warm_up(self, target: float, reparametrisation: Reparametrisation | None, effort: int = 1) -> None:
        """Tune until the chains have settled, or `effort` times the usual allowance is spent.

        The chains pool their draws after each window, so a short window holds enough to learn from.
        """
        # Fewer chains need longer windows to gather as many draws.
        stretch = effort * max(1.0, 4 / len(self))
        # An earlier fit stands in for one window that showed short trajectories.
        was_cheap = self._trial is not None
        if self._trial is not None:
            (run, is_tuned), self._trial = self._trial, None
            if is_tuned:
                self._is_new = False
                return
            self._learn(run, run.draws.shape[1] // 4, reparametrisation)
        elif self._is_new:
            run = self._first_window(stretch)
            self._learn(run, run.draws.shape[1] // 2, reparametrisation)
        windows = (_WINDOWS if self._is_new else ()) + tuple(
            (count, self.max_depth) for count in _SETTLING_WINDOWS
        )
        for count, depth in windows:
            run = self._tune(int(count * stretch), nuts.TUNE_STEP, min(target, 0.8), depth)
            has_settled = _agree(run.statistics[..., nuts.LOG_DENSITY])
            old_scale = self._coordinates[0].scale
            self._learn(run, 0 if has_settled else run.draws.shape[1] // 2, reparametrisation, True)
            # The density is level along a ridge, so only a growing scale shows that chains are still on one.
            has_settled &= bool((self._coordinates[0].scale < _MOST_GROWTH * old_scale).all())
            # Short trajectories mean that the metric is good, and that a longer window would add little.
            steps = run.statistics[..., nuts.STEPS].mean()
            is_cheap = has_settled and steps < 6 * self.size**0.25
            is_long_enough = count >= (
                _SETTLING_WINDOWS[0] if steps < 20 * self.size**0.25 else _SETTLING_WINDOWS[2]
            )
            if (is_cheap and was_cheap) or (has_settled and is_long_enough):
                break
            was_cheap = is_cheap
        self._is_new = False
        self.tune_step(target, int(_STEP_WINDOW * stretch))

    def tune_step(self, target: float, count: int) -> Run:
        run = self._tune(count, nuts.TUNE_STEP, target, self.max_depth)
        own = np.log(run.statistics[:, count // 2 :, nuts.STEP_SIZE]).mean(axis=1)
        # Chains agree on one step size, unless one of them is somewhere very different.
        for state, log_step in zip(self._states, np.clip(np.median(own), own - 0.7, own + 0.7), strict=True):
            state.numbers[nuts.LOG_STEP] = log_step
        return run

    def sample(self, count: int, thin: int = 1, label: str = "Sampling") -> Run:
        self.thin = thin
        return self._run(count, nuts.Settings(nuts.TUNE_NOTHING, 0.0, self.max_depth, thin), label)
