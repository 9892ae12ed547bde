"""NUTS in turns with jumps of local scales, and with a Gibbs sweep over any other discrete variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from credent.compiler.native import kernel
from credent.compiler.program import Program
from credent.engines import interleaved, jumps, nuts
from credent.engines.batches import density_of
from credent.engines.factor import new_factor
from credent.engines.gibbs import Sweep, Walker
from credent.engines.jumps import PASSES, Jumper, Layout, jump_each
from credent.graph.node import Node

_PROBES, _PROBE_STEP = 4, 1e-5
# The least curvature in any direction, as a share of that along the axes.
_FLATTEST = 1e-8
_USUAL_LARGE = 48

_run_interleaved = interleaved.run.function


@kernel
def _run_jumping(
    layout: Layout,
    jumper: Jumper,
    sweep: Sweep,
    walker: Walker,
    thin: int,
    density: nuts.Density,
    coordinates: nuts.Coordinates,
    state: nuts.State,
    rng: np.ndarray,
    settings: nuts.Settings,
    start: int,
    stop: int,
    draws: np.ndarray,
    gradients: np.ndarray,
    statistics: np.ndarray,
    halt: np.ndarray,
) -> int:
    size, width, first = len(state.position), draws.shape[1], len(layout.coordinates)
    position = jumper.rest.workspace[first:]
    for row in range(start, stop):
        for _ in range(thin):
            for at in range(width):
                position[at] = state.position[at] if at < size else walker.state[at]
            for _ in range(int(layout.tuned[PASSES])):
                jump_each(layout, jumper, first + width, rng)
            for at in range(width):
                (state.position if at < size else walker.state)[at] = position[at]
            arguments = density, coordinates, state, rng, settings, row, row + 1, draws, gradients, statistics
            if _run_interleaved(sweep, walker, 1, *arguments, halt) == row:
                return row
    return stop


class JumpingChains(interleaved.InterleavedChains):
    """There are no jumps until the first window of warm-up has shown the curvature."""

    def __init__(self, compiled: tuple[Program, Program, Sequence[np.ndarray]], *common: Any) -> None:
        """`compiled` holds the programs of a `Jumper`, and the places that start a `Layout`."""
        super().__init__(*common)
        priors, rest, places = compiled
        self._jump_programs = priors, rest
        size, (local, count) = len(places[0]), places[2].shape
        self._layout = Layout(*places, np.eye(size), np.zeros(jumps.TUNED), float(rest.cycles))
        self._jumpers = [
            Jumper(
                density_of(priors),
                density_of(rest),
                np.zeros((jumps.CANDIDATES, jumps.PRIOR_ROWS + local, count)),
                np.zeros((2, jumps.CANDIDATES)),
                np.zeros((jumps.VECTOR_ROWS, size)),
                new_factor(size),
                np.zeros(16),
            )
            for _ in range(len(self))
        ]

    def _views(self, chain: int, setting: Node) -> list[np.ndarray]:
        own = zip(self._jump_programs, self._jumpers[chain][:2], strict=True)
        return [*super()._views(chain, setting), *(program.view(d.workspace, setting) for program, d in own)]

    def _shared(self, chain: int) -> list[np.ndarray]:
        return [*super()._shared(chain), self._layout.curvature, self._layout.tuned]

    def memory(self, chain: int) -> list[np.ndarray]:
        return [*super().memory(chain), self._jumpers[chain].tally]

    def _advance(self, chain: int, *arguments: object) -> int:
        return _run_jumping(self._layout, self._jumpers[chain], *arguments)

    @np.errstate(all="ignore")
    def _study(self, draws: np.ndarray, steps: float) -> np.ndarray:
        layout, jumper = self._layout, self._jumpers[0]
        count, size = len(layout.coordinates), len(layout.moved)
        curvatures, variances = [], []
        for draw in draws[np.linspace(0, len(draws) - 1, _PROBES).astype(int)]:
            point = np.r_[np.zeros(count), draw]
            found = self._jump_programs[0].run(jumper.priors.workspace, point)
            (mean, sd, _, score, _), noise = found[:-1].reshape(-1, count), found[-1]
            point[:count] = mean + sd * score
            nudges = _PROBE_STEP / np.sqrt(noise * np.diag(layout.curvature))
            points = np.tile(point, (size + 1, 1))
            points[np.arange(size), layout.moved] += nudges
            results = np.empty((size + 1, size + 1))
            nuts.evaluate(jumper.rest, points, results)
            curvatures.append((results[-1, 1:] - results[:-1, 1:]) / (noise * nudges[:, None]))
            variances.append(noise * sd * sd)
        curvature = np.mean(curvatures, axis=0)
        if np.isfinite(curvature).all():
            roots = np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-30))
            values, vectors = np.linalg.eigh(0.5 * (curvature + curvature.T) / np.outer(roots, roots))
            root = roots[:, None] * vectors * np.sqrt(np.maximum(np.abs(values), _FLATTEST))
            layout.curvature[:] = root @ root.T
        sizes = np.sort(variances * np.diag(layout.curvature)[:count], axis=1)
        layout.tuned[jumps.LARGE] = max(
            1.0, np.median(sizes[:, -_USUAL_LARGE]) if count > _USUAL_LARGE else 0.0
        )
        layout.tuned[PASSES] = 1
        precisions = np.full(self.size, np.nan)
        precisions[layout.coordinates - count] = np.diag(layout.curvature)[:count]
        return precisions
