"""Jumps of one coefficient's own scale, for regressions under shrinkage priors.

Correlated predictors compete to explain the data, so the posterior has a mode for each set that could. NUTS
passes between them slowly, since a coefficient can grow only as its scale does and as its rivals shrink.

A jump moves coefficient j along a line on which the large coefficients make up for it, as they would under
a normal likelihood of known curvature. That line does not depend on j's prior. Along it the rest of the
model is about exp(h x - q x² / 2), under which j can be integrated out. So a few candidates for its local
variables are weighed, one is picked, and j is drawn given it. For a normal likelihood this is a collapsed
Gibbs step. For any other, a Metropolis-Hastings test makes it exact.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native_calls import call_program
from credent.engines.factor import Factor, eliminate, join, leave, regress
from credent.engines.nuts import Density
from credent.engines.random import normal, uniform

# The first candidate is the present state.
CANDIDATES = 8
# The rows of a candidate. The values of its local variables follow.
_MEAN, _SD, _LOG_PRIOR, _SCORE, _SLOPE, PRIOR_ROWS = range(6)
# The rows of `Jumper.vectors`. The first four are by coefficient, and the others by large
# coefficient: how far it falls as the jumping one rises, and where it was.
_PRESENT_SCORE, _PRESENT_SD, _CHOSEN, _GRADIENT, _RETREAT, _SAVED, VECTOR_ROWS = range(7)
# The range of the candidates' scatter, in a local variable's coordinate, which is usually a log.
_NARROWEST, _WIDEST = 0.7, 3.0
# A jump that would change how far a coefficient is shrunk by less than this is left to NUTS.
_LEAST_CHANGE = 0.2


class Layout(NamedTuple):
    """Places are in the inputs that two programs share: all the coefficients, and then NUTS's position."""

    # The coefficients, and then their companions: variables such as an intercept, which move with them.
    moved: np.ndarray
    # By coefficient, the coordinate in which NUTS moves it.
    coordinates: np.ndarray
    # By (variable, coefficient). One with fewer local variables has place 0, which the priors do not read.
    local: np.ndarray
    # How many values each of those has, or 0 if it is continuous.
    counts: np.ndarray
    # Minus the second derivatives of the rest of the density in what is moved, at unit noise.
    curvature: np.ndarray
    # One number. A coefficient is large if the data's precision for it is this many times its prior's.
    threshold: np.ndarray


class Jumper(NamedTuple):
    """One chain's memory. The state is held in the inputs of `rest`."""

    priors: Density
    rest: Density
    # By (candidate, row, coefficient).
    candidates: np.ndarray
    # By candidate: a running sum of weights, and then the share of its prior variance that the data leave.
    weights: np.ndarray
    vectors: np.ndarray
    # The precision, at unit noise, of the large coefficients and the companions.
    large: Factor


def _propose(layout: Layout, jumper: Jumper, width: int, stream: np.ndarray) -> float:
    """Fill the candidates, and give the noise's precision.

    They scatter round a centre that is itself scattered round the present state, so that any of them might
    have been the present one (Tjelmeland, "Using all Metropolis-Hastings proposals", 2004).
    """
    priors, state, candidates = jumper.priors, jumper.rest.workspace, jumper.candidates
    size = len(layout.coordinates)
    for row in range(len(layout.local)):
        for j in range(size):
            count, present = layout.counts[row, j], state[layout.local[row, j]]
            spread = _NARROWEST + (_WIDEST - _NARROWEST) * uniform(stream)
            centre = present + spread * normal(stream)
            candidates[0, PRIOR_ROWS + row, j] = present
            for k in range(1, CANDIDATES):
                value = math.floor(count * uniform(stream)) if count else centre + spread * normal(stream)
                candidates[k, PRIOR_ROWS + row, j] = value
    for at in range(width):
        priors.workspace[at] = state[at]
    for k in range(CANDIDATES):
        for row in range(len(layout.local)):
            for j in range(size):
                priors.workspace[layout.local[row, j]] = candidates[k, PRIOR_ROWS + row, j]
        call_program(priors.address, priors.workspace, priors.table)
        for row in range(PRIOR_ROWS):
            for j in range(size):
                candidates[k, row, j] = priors.workspace[priors.output + row * size + j]
    return priors.workspace[priors.output + PRIOR_ROWS * size]


def _join_if_large(layout: Layout, jumper: Jumper, count: int, j: int, noise: float) -> int:
    """Companions always join. Their priors are in the curvature already."""
    prior = 1.0 / (noise * jumper.vectors[_PRESENT_SD, j] ** 2) if j < len(layout.coordinates) else 0.0
    if not layout.curvature[j, j] > layout.threshold[0] * prior:
        return count
    return join(jumper.large, count, j, eliminate(jumper.large, count, layout.curvature[j], j) + prior)


def _along(
    layout: Layout, jumper: Jumper, count: int, j: int, gradient: np.ndarray, distance: float
) -> tuple[float, float]:
    """At a distance along the line: the large coefficients' log prior, and the slope of all but j's prior."""
    vectors = jumper.vectors
    log_prior, slope = 0.0, gradient[j]
    for i in range(count):
        k, direction = jumper.large.members[i], -vectors[_RETREAT, i]
        slope += direction * gradient[k]
        if k < len(layout.coordinates):
            rate = direction / vectors[_PRESENT_SD, k]
            score = vectors[_PRESENT_SCORE, k] + rate * distance
            log_prior, slope = log_prior - 0.5 * score * score, slope - rate * score
    return log_prior, slope


def _weigh(jumper: Jumper, j: int, pull: float, precision: float) -> float:
    """Each candidate's probability with j integrated out, as a running sum. Gives the log of their total."""
    weights, largest, total = jumper.weights, -math.inf, 0.0
    for k in range(CANDIDATES):
        mean, sd = jumper.candidates[k, _MEAN, j], jumper.candidates[k, _SD, j]
        force, shrinkage = sd * (pull - precision * mean), 1.0 / (1.0 + precision * sd * sd)
        level = mean * (pull - 0.5 * precision * mean) + 0.5 * force * force * shrinkage
        level += jumper.candidates[k, _LOG_PRIOR, j]
        weights[0, k], weights[1, k] = (level, shrinkage) if level < math.inf else (-math.inf, 1.0)
        largest = max(largest, weights[0, k])
    for k in range(CANDIDATES):
        total += math.exp(weights[0, k] - largest) * math.sqrt(weights[1, k])
        weights[0, k] = total
    return largest + math.log(total)


def _is_worth_trying(layout: Layout, jumper: Jumper, j: int, chosen: int) -> bool:
    """The answer is the same from either end, so declining keeps detailed balance."""
    for row in range(len(layout.local)):
        values = jumper.candidates[:, PRIOR_ROWS + row, j]
        if layout.counts[row, j] and values[chosen] != values[0]:
            return True
    return abs(jumper.weights[1, chosen] - jumper.weights[1, 0]) > _LEAST_CHANGE


def _measure(rest: Density) -> float:
    call_program(rest.address, rest.workspace, rest.table)
    return rest.workspace[rest.output]


def _keep_gradient(layout: Layout, jumper: Jumper) -> None:
    for k in range(len(layout.moved)):
        jumper.vectors[_GRADIENT, k] = jumper.rest.workspace[jumper.rest.output + 1 + k]


def _jump(
    layout: Layout, jumper: Jumper, count: int, j: int, noise: float, level: float, stream: np.ndarray
) -> float:
    """`level` is the rest of the log density, and the result is that after the jump."""
    state, vectors, weights = jumper.rest.workspace, jumper.vectors, jumper.weights
    precision = noise * eliminate(jumper.large, count, layout.curvature[j], j)
    regress(jumper.large, count, vectors[_RETREAT])
    old, (log_prior, slope) = state[j], _along(layout, jumper, count, j, vectors[_GRADIENT], 0.0)
    pull = slope + precision * old
    log_total, chosen = _weigh(jumper, j, pull, precision), 0
    share = uniform(stream) * weights[0, CANDIDATES - 1]
    while chosen < CANDIDATES - 1 and weights[0, chosen] <= share:
        chosen += 1
    if not (abs(log_total) < math.inf and _is_worth_trying(layout, jumper, j, chosen)):
        return level
    mean, sd = jumper.candidates[chosen, _MEAN, j], jumper.candidates[chosen, _SD, j]
    shrinkage = weights[1, chosen]
    score = sd * (pull - precision * mean) * shrinkage + math.sqrt(shrinkage) * normal(stream)
    state[j] = new = mean + sd * score
    for i in range(count):
        at = layout.moved[jumper.large.members[i]]
        vectors[_SAVED, i] = state[at]
        state[at] -= vectors[_RETREAT, i] * (new - old)

    new_level, gradient = _measure(jumper.rest), state[jumper.rest.output + 1 :]
    new_log_prior, slope = _along(layout, jumper, count, j, gradient, new - old)
    new_pull = slope + precision * new
    forward = new * (pull - 0.5 * precision * new) - log_total
    back = old * (new_pull - 0.5 * precision * old) - _weigh(jumper, j, new_pull, precision)
    gain = new_level - level + new_log_prior - log_prior + back - forward
    if not math.log1p(-uniform(stream)) < gain < math.inf:
        state[j] = old
        for i in range(count):
            state[layout.moved[jumper.large.members[i]]] = vectors[_SAVED, i]
        return level
    for i in range(count):
        k = jumper.large.members[i]
        if k < len(layout.coordinates):
            vectors[_PRESENT_SCORE, k] -= vectors[_RETREAT, i] * (new - old) / vectors[_PRESENT_SD, k]
    vectors[_PRESENT_SCORE, j], vectors[_PRESENT_SD, j], vectors[_CHOSEN, j] = score, sd, chosen
    _keep_gradient(layout, jumper)
    return new_level


def jump_each(layout: Layout, jumper: Jumper, width: int, stream: np.ndarray) -> None:
    """One pass over the coefficients. The programs have `width` inputs."""
    state, vectors, candidates = jumper.rest.workspace, jumper.vectors, jumper.candidates
    size, noise, count = len(layout.coordinates), _propose(layout, jumper, width, stream), 0
    for j in range(size):
        score, sd = candidates[0, _SCORE, j], candidates[0, _SD, j]
        vectors[_PRESENT_SCORE, j], vectors[_PRESENT_SD, j], vectors[_CHOSEN, j] = score, sd, 0.0
        state[j] = candidates[0, _MEAN, j] + sd * score
    level = _measure(jumper.rest)
    _keep_gradient(layout, jumper)
    for j in range(len(layout.moved) - 1, -1, -1):
        count = _join_if_large(layout, jumper, count, j, noise)
    for j in range(size):
        count = leave(jumper.large, count, j)
        level = _jump(layout, jumper, count, j, noise, level, stream)
        count = _join_if_large(layout, jumper, count, j, noise)
    for j in range(size):
        chosen = candidates[int(vectors[_CHOSEN, j])]
        state[layout.coordinates[j]] += (vectors[_PRESENT_SCORE, j] - chosen[_SCORE, j]) / chosen[_SLOPE, j]
        for row in range(len(layout.local)):
            state[layout.local[row, j]] = chosen[PRIOR_ROWS + row, j]
