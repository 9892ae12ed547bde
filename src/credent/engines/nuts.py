"""The No-U-Turn sampler, as a Numba kernel that calls a compiled density through a pointer.

It is multinomial NUTS (Betancourt, arXiv 1701.02434) with U-turn checks across the joins of subtrees.
The metric is a change of coordinates, x = origin + L z, so the dynamics themselves have unit mass.
A step that meets a stiff region is taken again in smaller parts, which costs nothing anywhere else. That
is the idea of WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu), here kept for the rare step that would diverge.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native import kernel
from credent.compiler.native_calls import call_program
from credent.engines.random import fill_normal, uniform

MAX_DEPTH = 15
DIVERGENT_ENERGY = 1000.0
# A step that changes the energy by more than this is split, into at most this many parts.
_ROUGH_ENERGY, _MOST_PARTS = 6.0, 16

# The vectors of a point on a trajectory, all in whitened coordinates.
POSITION, MOMENTUM, GRADIENT = range(3)
# A trajectory holds two points for each unfinished subtree, its two ends, two proposals and a new point.
POINTS = 2 * MAX_DEPTH + 8
_SPARE_POINT = POINTS - 1

# The columns of a run's statistics. The step size is negative if the move ended at a step that could not be
# reversed. A column of its own would change the layout of checkpoints.
LOG_DENSITY, ENERGY, ACCEPTANCE, STEP_SIZE, STEPS, DEPTH, DIVERGED = range(7)
STATISTICS = 7

# What a run tunes as it goes.
TUNE_NOTHING, TUNE_STEP, TUNE_STEP_AND_SCALE = range(3)

# A chain's numbers between calls.
CURRENT_LOG_DENSITY, LOG_STEP, STEP_IS_SEARCHING = range(3)

_SCALE_MEMORY = 0.85
_LONG_CLIMB = 20.0


class Density(NamedTuple):
    """A compiled function that reads a position from its workspace and writes a value and a gradient."""

    address: int
    table: int
    output: int
    workspace: np.ndarray


class Coordinates(NamedTuple):
    """L = diag(scale) (I + directions.T diag(stretch - 1) directions), with orthonormal directions."""

    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray


class State(NamedTuple):
    position: np.ndarray
    numbers: np.ndarray
    # Point 0 holds the gradient at `position`.
    points: np.ndarray
    subtrees: np.ndarray
    # Running means and variances of positions and gradients.
    moments: np.ndarray


class Settings(NamedTuple):
    tuning: int
    target_acceptance: float
    max_depth: int
    thin: int


def new_state(position: np.ndarray) -> State:
    size = len(position)
    subtrees = np.zeros((MAX_DEPTH + 2, 3), np.int64)
    return State(position.copy(), np.zeros(3), np.zeros((POINTS, 3, size)), subtrees, np.zeros((4, size)))


def _stretch(directions: np.ndarray, stretch: np.ndarray, power: float, vector: np.ndarray) -> None:
    """Stretch a vector in place, or with a power of -1 undo that."""
    for k in range(len(stretch)):
        direction = directions[k]
        along = 0.0
        for i in range(len(vector)):
            along += direction[i] * vector[i]
        along *= (stretch[k] if power > 0.0 else 1.0 / stretch[k]) - 1.0
        for i in range(len(vector)):
            vector[i] += along * direction[i]


def _leapfrog(
    density: Density,
    coordinates: Coordinates,
    origin: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    step: float,
) -> tuple[float, float]:
    """Take one step from `old` to `new`. Gives the log density and the kinetic energy there."""
    size, scale = len(origin), coordinates.scale
    x, raw = density.workspace[:size], density.workspace[density.output + 1 :]
    z, p, g = new[POSITION], new[MOMENTUM], new[GRADIENT]
    old_z, old_p, old_g = old[POSITION], old[MOMENTUM], old[GRADIENT]
    for i in range(size):
        p[i] = old_p[i] + 0.5 * step * old_g[i]
    for i in range(size):
        x[i] = z[i] = old_z[i] + step * p[i]
    _stretch(coordinates.directions, coordinates.stretch, 1.0, x)
    for i in range(size):
        x[i] = origin[i] + scale[i] * x[i]
    call_program(density.address, density.workspace, density.table)
    for i in range(size):
        g[i] = scale[i] * raw[i]
    _stretch(coordinates.directions, coordinates.stretch, 1.0, g)
    kinetic = 0.0
    for i in range(size):
        p[i] += 0.5 * step * g[i]
        kinetic += p[i] * p[i]
    return density.workspace[density.output], 0.5 * kinetic


def _in_parts(
    density: Density, coordinates: Coordinates, state: State, old: int, new: int, step: float, parts: int
) -> tuple[float, float]:
    value = kinetic = 0.0
    for part in range(parts):
        start = state.points[new if part else old]
        value, kinetic = _leapfrog(
            density, coordinates, state.position, start, state.points[new], step / parts
        )
    return value, kinetic


def _split_step(
    density: Density,
    coordinates: Coordinates,
    state: State,
    old: int,
    new: int,
    step: float,
    energy: float,
    out: np.ndarray,
) -> tuple[float, float, bool]:
    """Take a rough step again, in the fewest parts that keep the energy, or else in the most allowed.

    The last result says whether the way back would be split alike. If not, the step breaks detailed
    balance, and the trajectory must end before it.
    """
    parts, value, kinetic = 1, math.nan, 0.0
    while parts < _MOST_PARTS and not abs(kinetic - value - energy) <= _ROUGH_ENERGY:
        parts *= 2
        value, kinetic = _in_parts(density, coordinates, state, old, new, step, parts)
        out[STEPS] += parts
    while parts > 1:
        parts //= 2
        back_value, back_kinetic = _in_parts(density, coordinates, state, new, _SPARE_POINT, -step, parts)
        out[STEPS] += parts
        if abs(back_kinetic - back_value - (kinetic - value)) <= _ROUGH_ENERGY:
            return value, kinetic, False
    return value, kinetic, True


def _turned(points: np.ndarray, start: int, end: int, step: float) -> bool:
    """Whether the path from one point to a later one has begun to double back."""
    z0, p0, z1, p1 = (
        points[start, POSITION],
        points[start, MOMENTUM],
        points[end, POSITION],
        points[end, MOMENTUM],
    )
    at_start = at_end = 0.0
    for i in range(len(z0)):
        # With half a step added at each end, this is the sum of the momenta along the path.
        span = z1[i] - z0[i] + 0.5 * step * (p0[i] + p1[i])
        at_start += span * p0[i]
        at_end += span * p1[i]
    return at_start * step <= 0.0 or at_end * step <= 0.0


def _turned_on_joining(
    points: np.ndarray, first: int, last: int, next_first: int, next_last: int, step: float
) -> bool:
    if _turned(points, first, next_last, step):
        return True
    return first != last and (
        _turned(points, first, next_first, step) or _turned(points, last, next_last, step)
    )


def _transition(
    density: Density,
    coordinates: Coordinates,
    state: State,
    rng: np.ndarray,
    settings: Settings,
    halt: np.ndarray,
    out: np.ndarray,
) -> None:
    """Move the chain once, and write the move's statistics to `out`."""
    points, subtrees, size = state.points, state.subtrees, len(state.position)
    step_size, log_density = math.exp(state.numbers[LOG_STEP]), state.numbers[CURRENT_LOG_DENSITY]
    start_energy = -log_density
    momentum = points[0, MOMENTUM]
    fill_normal(rng, momentum)
    for i in range(size):
        points[0, POSITION, i] = 0.0
        start_energy += 0.5 * momentum[i] * momentum[i]
    left = right = chosen = depth = steps = 0
    weight, acceptance = 1.0, 0.0
    energy = left_energy = right_energy = start_energy
    # A chain that starts far away gathers enough speed to fly past the posterior and far out on the other
    # side. So in the first window of warm-up, a move that has climbed this high stops at its summit.
    high = log_density + _LONG_CLIMB + size if settings.tuning == TUNE_STEP_AND_SCALE else math.inf
    diverged = finished = forward = False
    is_reversible = True
    value = log_density
    while not finished and depth < settings.max_depth:
        forward = forward if value > high else uniform(rng) < 0.5
        step = step_size if forward else -step_size
        far, near = (left, right) if forward else (right, left)
        # Subtrees merge as the digits of a binary counter carry. Each row of `subtrees` holds the first
        # point, the last point, and a bit mask of the points that this row and those below it need.
        subtrees[0, 2] = (1 << left) | (1 << right) | (1 << chosen)
        top, tip, candidate, tip_energy = 0, near, near, right_energy if forward else left_energy
        new_weight = candidate_log_density = candidate_energy = 0.0
        for leaf in range(1 << depth):
            new, taken = 0, subtrees[top, 2] | (1 << candidate)
            while taken >> new & 1:
                new += 1
            before = value
            value, kinetic = _leapfrog(density, coordinates, state.position, points[tip], points[new], step)
            if before > high and not value > before:
                chosen, log_density, finished = tip, before, True
                break
            # Warm-up must see rough steps as they are, to tune their size.
            if settings.tuning == TUNE_NOTHING and not abs(kinetic - value - tip_energy) <= _ROUGH_ENERGY:
                value, kinetic, is_reversible = _split_step(
                    density, coordinates, state, tip, new, step, tip_energy, out
                )
            tip, tip_energy, steps = new, kinetic - value, steps + 1
            gain = start_energy - tip_energy
            diverged = not -DIVERGENT_ENERGY < gain < math.inf
            finished = diverged or not is_reversible or halt[0] != 0
            if finished:
                break
            leaf_weight = math.exp(min(gain, 600.0))
            acceptance += min(leaf_weight, 1.0)
            new_weight += leaf_weight
            if leaf == 0 or uniform(rng) * new_weight < leaf_weight:
                candidate, candidate_log_density, candidate_energy = new, value, tip_energy
            first, carry = new, leaf
            while carry & 1 and not finished:
                finished = _turned_on_joining(points, subtrees[top, 0], subtrees[top, 1], first, new, step)
                first, top, carry = subtrees[top, 0], top - 1, carry >> 1
            if finished:
                break
            top += 1
            subtrees[top, 0], subtrees[top, 1] = first, new
            subtrees[top, 2] = subtrees[top - 1, 2] | (1 << first) | (1 << new)
        if finished:
            break
        depth += 1
        if new_weight >= weight or uniform(rng) * weight < new_weight:
            chosen, log_density, energy = candidate, candidate_log_density, candidate_energy
        weight += new_weight
        finished = _turned_on_joining(points, far, near, subtrees[1, 0], tip, step)
        left, right = (left, tip) if forward else (tip, right)
        left_energy, right_energy = (left_energy, tip_energy) if forward else (tip_energy, right_energy)

    moved = points[chosen, POSITION]
    _stretch(coordinates.directions, coordinates.stretch, 1.0, moved)
    for i in range(size):
        state.position[i] += coordinates.scale[i] * moved[i]
        points[0, GRADIENT, i] = points[chosen, GRADIENT, i]
    state.numbers[CURRENT_LOG_DENSITY] = log_density
    out[LOG_DENSITY], out[ENERGY] = log_density, energy
    out[STEP_SIZE] = step_size if is_reversible else -step_size
    out[ACCEPTANCE] = acceptance / steps
    # When draws are thinned, trouble in the moves between them still shows.
    out[STEPS] += steps
    out[DEPTH] = max(out[DEPTH], depth)
    out[DIVERGED] += diverged


def _tune_step(numbers: np.ndarray, settings: Settings, acceptance: float, iteration: int) -> None:
    """Robbins-Monro steps towards the target acceptance, after a coarse search by doubling."""
    is_rough = settings.tuning == TUNE_STEP_AND_SCALE
    if acceptance < 0.97:
        numbers[STEP_IS_SEARCHING] = 0.0
    if acceptance < 0.02 and (is_rough or iteration < 8):
        numbers[LOG_STEP] -= 1.2
    elif acceptance > max(0.97, settings.target_acceptance) and (is_rough or numbers[STEP_IS_SEARCHING]):
        numbers[LOG_STEP] += 0.6
    else:
        gain = 0.8 if is_rough else min(1.0, 0.5 / (1.0 - settings.target_acceptance) / (iteration + 5.0))
        numbers[LOG_STEP] += gain * (acceptance - settings.target_acceptance)
    numbers[LOG_STEP] = min(max(numbers[LOG_STEP], -300.0), 7.0)


def _tune_scale(state: State, scale: np.ndarray, iteration: int) -> None:
    """Follow sqrt(sd(x) / sd(gradient)) with a short memory, while the chain finds the posterior."""
    moments, gradient = state.moments, state.points[0, GRADIENT]
    memory = min(_SCALE_MEMORY, iteration / (iteration + 1.0))
    for i in range(len(scale)):
        raw = gradient[i] / scale[i]
        dx, dg = state.position[i] - moments[0, i], raw - moments[2, i]
        moments[0, i] += (1.0 - memory) * dx
        moments[2, i] += (1.0 - memory) * dg
        moments[1, i] = memory * (moments[1, i] + (1.0 - memory) * dx * dx)
        moments[3, i] = memory * (moments[3, i] + (1.0 - memory) * dg * dg)
        if iteration >= 2 and moments[1, i] > 0.0 and moments[3, i] < math.inf:
            wanted = math.sqrt(math.sqrt(moments[1, i] / moments[3, i]))
            scale[i] = min(max(wanted, 0.1 * scale[i], 1e-100), 4.0 * scale[i], 1e100)
            gradient[i] = raw * scale[i]


def refresh(density: Density, coordinates: Coordinates, state: State) -> None:
    """Compute the log density and the gradient where the chain is."""
    for i in range(len(state.position)):
        state.points[1, POSITION, i] = state.points[1, MOMENTUM, i] = state.points[1, GRADIENT, i] = 0.0
    value, _ = _leapfrog(density, coordinates, state.position, state.points[1], state.points[0], 0.0)
    state.numbers[CURRENT_LOG_DENSITY] = value


@kernel
def run(
    density: Density,
    coordinates: Coordinates,
    state: State,
    rng: np.ndarray,
    settings: Settings,
    start: int,
    stop: int,
    draws: np.ndarray,
    gradients: np.ndarray,
    statistics: np.ndarray,
    halt: np.ndarray,
) -> int:
    """Fill rows `start` to `stop`, and return the row reached. It stops early once `halt[0]` is set.

    Gradients are kept if `gradients` has rows. How a run is cut into calls changes nothing.
    """
    size = len(state.position)
    if start == 0:
        refresh(density, coordinates, state)
    for row in range(start, stop):
        for _ in range(settings.thin):
            _transition(density, coordinates, state, rng, settings, halt, statistics[row])
            if halt[0]:
                return row
        if settings.tuning != TUNE_NOTHING:
            _tune_step(state.numbers, settings, statistics[row, ACCEPTANCE], row)
        for i in range(size):
            draws[row, i] = state.position[i]
        if len(gradients):
            kept = gradients[row]
            for i in range(size):
                kept[i] = state.points[0, GRADIENT, i]
            _stretch(coordinates.directions, coordinates.stretch, -1.0, kept)
            for i in range(size):
                kept[i] /= coordinates.scale[i]
        if settings.tuning == TUNE_STEP_AND_SCALE:
            _tune_scale(state, coordinates.scale, row)
    return stop


@kernel
def evaluate(density: Density, positions: np.ndarray, results: np.ndarray) -> None:
    """Each row of `results` becomes the log density at that row of `positions`, then its gradient."""
    for row in range(len(positions)):
        for i in range(positions.shape[1]):
            density.workspace[i] = positions[row, i]
        call_program(density.address, density.workspace, density.table)
        for i in range(results.shape[1]):
            results[row, i] = density.workspace[density.output + i]
