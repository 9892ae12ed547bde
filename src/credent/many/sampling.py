"""NUTS for a block of groups that share a template. Python takes one turn for each window of warm-up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credent.compiler.native import kernel
from credent.compiler.program import Program
from credent.engines import nuts
from credent.engines.batches import density_of
from credent.engines.metric import geometric_mean
from credent.many.template import Prepared, Template
from credent.options import Options

# Draws a chain, and the deepest tree, in the windows after which the metric is learned.
_FIRST_WINDOW = (30, 5)
_WINDOWS = ((15, 6), (30, 7))
_STEP_WINDOW = 30
# With more coordinates than this, the windows grow in proportion.
_FEW_COORDINATES = 8
# Starts are tried from the widest scatter inwards, and one this far below the best is passed over.
_RADII = np.array([2.0, 0.5, 0.05, 1e-3, 1e-6, 1e-9])
_TOO_LOW = 1e3
# A direction whose stretch is this near to 1 in logs costs more than it saves.
_NEGLIGIBLE_STRETCH = 0.15

# A kernel finds its helpers by their plain names.
_run_chain, _evaluate = nuts.run.function, nuts.evaluate.function


class _Chains(NamedTuple):
    """By (group, chain, ...)."""

    positions: np.ndarray
    numbers: np.ndarray
    streams: np.ndarray
    scales: np.ndarray


class _Stretches(NamedTuple):
    """By group. Only the first `ranks` directions are used."""

    directions: np.ndarray
    factors: np.ndarray
    ranks: np.ndarray


class Run(NamedTuple):
    """By (group, chain, draw, ...)."""

    draws: np.ndarray
    gradients: np.ndarray
    statistics: np.ndarray


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@kernel
def _advance_groups(
    density: nuts.Density,
    data: np.ndarray,
    chains: _Chains,
    stretches: _Stretches,
    scratch: nuts.State,
    settings: nuts.Settings,
    run: Run,
    halt: np.ndarray,
) -> None:
    groups, count, length, size = run.draws.shape
    for group in range(groups):
        _copy(data[group], density.workspace[size:])
        rank = stretches.ranks[group]
        directions, factors = stretches.directions[group][:rank], stretches.factors[group][:rank]
        for chain in range(count):
            at = group, chain
            # A chain that met NaN must leave none for the next.
            for row in range(len(scratch.moments)):
                for i in range(size):
                    scratch.moments[row, i] = 0.0
            state = nuts.State(
                chains.positions[at], chains.numbers[at], scratch.points, scratch.subtrees, scratch.moments
            )
            coordinates = nuts.Coordinates(chains.scales[at], directions, factors)
            draws, gradients, statistics = run.draws[at], run.gradients[at], run.statistics[at]
            stream = chains.streams[at]
            _run_chain(
                density, coordinates, state, stream, settings, 0, length, draws, gradients, statistics, halt
            )


@kernel
def _evaluate_groups(
    program: nuts.Density, data: np.ndarray, positions: np.ndarray, results: np.ndarray
) -> None:
    for group in range(len(data)):
        _copy(data[group], program.workspace[positions.shape[2] :])
        _evaluate(program, positions[group], results[group])


def evaluated(program: Program, data: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A program's outputs at positions by (group, ..., coordinate)."""
    flat = positions.reshape(len(positions), -1, positions.shape[-1])
    results = np.empty((*flat.shape[:2], program.output_size))
    _evaluate_groups(density_of(program), data, flat, results)
    return results.reshape(*positions.shape[:-1], -1)


def _started(template: Template, prepared: Prepared, seeds: Sequence[int], count: int) -> _Chains:
    rngs = [np.random.default_rng(seed) for seed in seeds]
    streams = np.stack([rng.integers(2**64, size=(count, 4), dtype=np.uint64) for rng in rngs])
    jitter = np.stack([rng.uniform(-1.0, 1.0, (count, len(_RADII), template.size)) for rng in rngs])
    tried = prepared.centres[:, None, None] + prepared.spreads[:, None, None] * _RADII[:, None] * jitter
    results = evaluated(template.density, prepared.data, tried)
    levels = np.where(np.isfinite(results).all(axis=3), results[..., 0], -np.inf)
    chosen = np.argmax(levels >= levels.max(axis=2, keepdims=True) - _TOO_LOW, axis=2)[..., None, None]
    slopes = np.fmax(np.abs(np.take_along_axis(results, chosen, 2)[:, :, 0, 1:]), 1.0)
    numbers = np.zeros((len(seeds), count, 3))
    numbers[..., nuts.LOG_STEP] = np.log(0.5) - 0.25 * np.log(slopes.max(axis=2))
    return _Chains(np.take_along_axis(tried, chosen, 2)[:, :, 0].copy(), numbers, streams, slopes**-0.5)


def _metric(
    draws: np.ndarray, gradients: np.ndarray, old_scales: np.ndarray
) -> tuple[np.ndarray, _Stretches]:
    """The dense metric of `engines.metric`, for a stack of groups whose chains pool their draws."""
    groups, size = len(draws), draws.shape[-1]
    x, g = (
        (part - part.mean(axis=2, keepdims=True)).reshape(groups, -1, size) for part in (draws, gradients)
    )
    scales = np.sqrt(np.sqrt((x * x).sum(axis=1) / (g * g).sum(axis=1)))
    is_usable = ((scales > 1e-100) & (scales < 1e100)).all(axis=1)[:, None]
    scales = np.where(is_usable, scales, old_scales)
    # A trace of the identity settles any direction in which the draws did not vary.
    trace = np.broadcast_to(1e-9 * np.eye(size), (groups, size, size))
    x, g = (np.where(is_usable[..., None], rows, 0.0) for rows in (x / scales[:, None], g * scales[:, None]))
    factors, directions = geometric_mean(x, g, trace, trace, least=1e-100)
    distances = np.abs(np.log(factors))
    order = np.argsort(-distances, axis=1, kind="stable")
    return scales, _Stretches(
        np.ascontiguousarray(np.take_along_axis(directions, order[..., None], 1)),
        np.take_along_axis(factors, order, 1),
        (distances > _NEGLIGIBLE_STRETCH).sum(axis=1),
    )


@np.errstate(all="ignore")
def sample(
    template: Template, prepared: Prepared, seeds: Sequence[int], options: Options, halt: np.ndarray
) -> Run:
    """Warm up for a fixed time, and draw. A group that needed longer fails its checks."""
    groups, size, density = len(seeds), template.size, density_of(template.density)
    chains, scratch = _started(template, prepared, seeds, options.chains), nuts.new_state(np.zeros(size))
    stretches = _Stretches(
        np.zeros((groups, size, size)), np.ones((groups, size)), np.zeros(groups, np.int64)
    )
    # Fewer chains need longer windows to gather as many draws.
    longer = max(1.0, 4 / options.chains) * max(1.0, size / _FEW_COORDINATES)

    def advance(length: int, tuning: int, target: float, depth: int) -> Run:
        shape = groups, options.chains, length
        kept = shape if tuning != nuts.TUNE_NOTHING else (groups, options.chains, 0)
        run = Run(np.zeros((*shape, size)), np.zeros((*kept, size)), np.zeros((*shape, nuts.STATISTICS)))
        chains.numbers[..., nuts.STEP_IS_SEARCHING] = 1.0
        settings = nuts.Settings(tuning, float(target), min(depth, options.max_depth), 1)
        _advance_groups(density, prepared.data, chains, stretches, scratch, settings, run, halt)
        return run

    for at, (length, depth) in enumerate((_FIRST_WINDOW, *_WINDOWS)):
        length, target = int(length * longer), min(options.target_accept, 0.8) if at else 0.7
        run = advance(length, nuts.TUNE_STEP if at else nuts.TUNE_STEP_AND_SCALE, target, depth)
        settled = slice(0 if at else length // 2, None)
        scales, stretches = _metric(
            run.draws[:, :, settled], run.gradients[:, :, settled], chains.scales[:, 0]
        )
        chains.scales[:] = scales[:, None]
        # The learned metric gives the posterior a width near 1, whatever steps the old one needed.
        chains.numbers[..., nuts.LOG_STEP] = chains.numbers[..., nuts.LOG_STEP].clip(max=0.5)
    length = int(_STEP_WINDOW * longer)
    run = advance(length, nuts.TUNE_STEP, options.target_accept, options.max_depth)
    own = np.log(run.statistics[:, :, length // 2 :, nuts.STEP_SIZE]).mean(axis=2)
    chains.numbers[..., nuts.LOG_STEP] = np.median(own, axis=1, keepdims=True).clip(own - 0.7, own + 0.7)
    return advance(options.draws, nuts.TUNE_NOTHING, 0.0, options.max_depth)
