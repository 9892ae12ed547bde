"""NUTS in turns with jumps of local scales, and with a Gibbs sweep over any other discrete variables."""

from typing import Any

import numpy as np

from credent.compiler.native import kernel
from credent.compiler.program import Program
from credent.engines import interleaved, jumps, nuts
from credent.engines.batches import density_of
from credent.engines.factor import new_factor
from credent.engines.gibbs import Sweep, Walker
from credent.engines.jumps import Jumper, Layout, jump_each
from credent.graph.node import Node

_PROBES, _PROBE_STEP = 4, 1e-5
# The least curvature in any direction, as a share of that along the axes.
_FLATTEST = 1e-8
# A jump costs the square of the number of large coefficients, so the threshold keeps them to about this many.
_LEAST_THRESHOLD, _USUALLY_LARGE = 2.0, 48
# A pass of jumps is paid for once in a trajectory, which has some sixteen steps.
_CYCLES_A_COEFFICIENT_A_STEP = 2500.0 / 16

Places = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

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
            if layout.threshold[0] > 0.0:
                jump_each(layout, jumper, first + width, rng)
            for at in range(width):
                (state.position if at < size else walker.state)[at] = position[at]
            arguments = density, coordinates, state, rng, settings, row, row + 1, draws, gradients, statistics
            if _run_interleaved(sweep, walker, 1, *arguments, halt) == row:
                return row
    return stop


def _positive_definite(matrix: np.ndarray) -> np.ndarray:
    """A likelihood that is not log-concave may curve the wrong way, and one with few rows not at all."""
    roots = np.sqrt(np.maximum(np.abs(np.diag(matrix)), _FLATTEST**4))
    values, vectors = np.linalg.eigh(0.5 * (matrix + matrix.T) / np.outer(roots, roots))
    root = roots[:, None] * vectors * np.sqrt(np.maximum(np.abs(values), _FLATTEST))
    return root @ root.T


class JumpingChains(interleaved.InterleavedChains):
    """There are no jumps until the first window of warm-up has shown the curvature."""

    def __init__(self, compiled: tuple[Program, Program, Places], *common: Any) -> None:
        """`compiled` holds the two programs of a `Jumper`, and the places that start a `Layout`."""
        super().__init__(*common)
        self._priors, self._rest, places = compiled
        size, (local, count) = len(places[0]), places[2].shape
        self._layout = Layout(*places, np.eye(size), np.zeros(1))
        self._jumpers = [
            Jumper(
                density_of(self._priors),
                density_of(self._rest),
                np.zeros((jumps.CANDIDATES, jumps.PRIOR_ROWS + local, count)),
                np.zeros((2, jumps.CANDIDATES)),
                np.zeros((jumps.VECTOR_ROWS, size)),
                new_factor(size),
            )
            for _ in range(len(self))
        ]
        self.step_cycles += _CYCLES_A_COEFFICIENT_A_STEP * count

    def _views(self, chain: int, setting: Node) -> list[np.ndarray]:
        priors, rest = self._jumpers[chain][:2]
        own = self._priors.view(priors.workspace, setting), self._rest.view(rest.workspace, setting)
        return [*super()._views(chain, setting), *own]

    def _shared(self, chain: int) -> list[np.ndarray]:
        return [*super()._shared(chain), self._layout.curvature, self._layout.threshold]

    def _advance(self, chain: int, *arguments: object) -> int:
        return _run_jumping(self._layout, self._jumpers[chain], *arguments)

    def _probe(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The curvature there and the prior variances, both at unit noise, and the noise's precision."""
        layout, jumper = self._layout, self._jumpers[0]
        count, size = len(layout.coordinates), len(layout.moved)
        point = np.r_[np.zeros(count), position]
        priors = self._priors.run(jumper.priors.workspace, point)
        (mean, sd, _, score, _), noise = priors[:-1].reshape(jumps.PRIOR_ROWS, count), priors[-1]
        point[:count] = mean + sd * score
        points, results = np.tile(point, (size + 1, 1)), np.empty((size + 1, size + 1))
        points[np.arange(size), layout.moved] += _PROBE_STEP / np.sqrt(noise * np.diag(layout.curvature))
        nudges = (points - point)[np.arange(size), layout.moved]
        nuts.evaluate(jumper.rest, points, results)
        return (results[-1, 1:] - results[:-1, 1:]) / (noise * nudges[:, None]), noise * sd * sd, noise

    @np.errstate(all="ignore")
    def _study(self, draws: np.ndarray) -> np.ndarray:
        layout, count = self._layout, len(self._layout.coordinates)
        probes = draws[np.linspace(0, len(draws) - 1, _PROBES).astype(int)]
        curvatures, variances, noises = zip(*map(self._probe, probes), strict=True)
        if sound := [curvature for curvature in curvatures if np.isfinite(curvature).all()]:
            layout.curvature[:] = _positive_definite(sum(sound) / len(sound))
        precisions = np.full(self.size, np.nan)
        held = np.diag(layout.curvature)[:count]
        precisions[layout.coordinates - count] = np.mean(noises) * held
        crowded = np.median(np.sort(variances * held)[:, -_USUALLY_LARGE]) if count > _USUALLY_LARGE else 0.0
        layout.threshold[0] = np.fmax(_LEAST_THRESHOLD, crowded)
        return precisions
