"""The Dormand-Prince 5(4) method with adaptive steps, on a compiled rate.

Stiffness is found by trial. After many steps, one long implicit step is tried, and
implicit steps go on for as long as they stay long enough to be worth their cost.
"""

import numpy as np

from credent.compiler.native import exact_kernel
from credent.compiler.native_calls import call_program
from credent.dynamics.stiff import Compiled, Room, implicit_step

# Seven slopes, then the state, then its errors.
SCRATCH_ROWS = 9
# Each stage's weights on the slopes before it. The last stage is the fifth-order solution.
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_FRACTIONS = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
# The fifth-order solution less the fourth-order one.
_ERROR_WEIGHTS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
# A gradient only steers a sampler, so sensitivities may have this many times the error of the solution.
_SLACK_OF_SENSITIVITIES = 100.0
_STEPS_BEFORE_A_TRIAL = 100
# The lengths, in explicit steps, of the trial and of the shortest implicit step that pays.
_TRIAL, _SHORTEST_IMPLICIT = 10.0, 2.0


def _advance(scratch: np.ndarray, stage: int, step: float, trial: np.ndarray) -> None:
    """The state at which a stage takes its slope. Each sum is written out, as a loop would cost far more."""
    k, w, size = scratch, _WEIGHTS[stage], len(trial)
    a, b, c, d, e, f = step * w[0], step * w[1], step * w[2], step * w[3], step * w[4], step * w[5]
    for i in range(size):
        change = a * k[0, i]
        # The slopes of later stages are stale, and may be NaN.
        if stage > 1:
            change += b * k[1, i]
        if stage > 2:
            change += c * k[2, i]
        if stage > 3:
            change += d * k[3, i]
        if stage > 4:
            change += e * k[4, i]
        if stage > 5:
            change += f * k[5, i]
        trial[i] = k[7, i] + change


def _explicit_step(rate: Compiled, now: float, step: float, scratch: np.ndarray) -> None:
    """Leave the state after the step in the rate's argument, and its slope in the rate's result."""
    for stage in range(1, 7):
        _advance(scratch, stage, step, rate.argument)
        rate.workspace[0] = now + _FRACTIONS[stage] * step
        call_program(rate.address, rate.workspace, rate.table)
        for i in range(scratch.shape[1]):
            scratch[stage, i] = rate.result[i]
    for i in range(scratch.shape[1]):
        error = 0.0
        for stage in range(7):
            error += _ERROR_WEIGHTS[stage] * scratch[stage, i]
        scratch[8, i] = step * error


def _error_ratio(scratch: np.ndarray, trial: np.ndarray, own: int, relative: float, absolute: float) -> float:
    """The largest error as a multiple of what is allowed. It is infinite if anything is not finite."""
    worst = 0.0
    for i in range(scratch.shape[1]):
        ratio = abs(scratch[8, i]) / (absolute + relative * max(abs(scratch[7, i]), abs(trial[i])))
        if not ratio + abs(trial[i]) < np.inf:
            return np.inf
        worst = max(worst, ratio if i < own else ratio / _SLACK_OF_SENSITIVITIES)
    return worst


@exact_kernel
def integrate(
    initial: np.ndarray,
    start: np.ndarray,
    times: np.ndarray,
    unknown: np.ndarray,
    known: np.ndarray,
    limits: np.ndarray,
    sensitivities: np.ndarray,
    states: np.ndarray,
    scratch: np.ndarray,
    room: Room,
    address: int,
    workspace: np.ndarray,
    table: int,
    output_start: int,
) -> None:
    """The rate's inputs are the time, the state, `unknown` and `known`. Times not reached get NaN.

    The state starts as `initial`, followed by `sensitivities`.
    """
    own, size, now = len(initial), len(initial) + len(sensitivities), start[0]
    relative, absolute, steps_left = limits[0], limits[1], limits[2]
    slopes, state = scratch, scratch[7]
    argument, rate = workspace[1 : 1 + size], workspace[output_start : output_start + size]
    compiled = Compiled(address, workspace, table, argument, rate)
    states[:] = np.nan
    for i in range(len(unknown)):
        workspace[1 + size + i] = unknown[i]
    for i in range(len(known)):
        workspace[1 + size + len(unknown) + i] = known[i]
    workspace[0] = now
    for i in range(size):
        argument[i] = state[i] = initial[i] if i < own else sensitivities[i - own]
    call_program(address, workspace, table)
    for i in range(size):
        slopes[0, i] = rate[i]
    # While steps are implicit, `explicit` is the length of the last that was not. Otherwise it is 0.
    proposed, explicit, until_trial = np.inf, 0.0, _STEPS_BEFORE_A_TRIAL
    for at in range(len(times)):
        target = times[at]
        if not now <= target < np.inf:
            return
        # The step that lands on a time is free, so that the limit does not depend on their number.
        steps_left += 1
        if proposed == np.inf and now < target:
            # A long first step could skip a feature of the rate, and a short one soon grows.
            proposed = max(0.01 * (target - now), 1e-12 * abs(now))
        while now < target:
            lands = now + proposed >= target
            step = target - now if lands else proposed
            steps_left -= 1
            if steps_left < 0 or now + step == now:
                return
            if explicit:
                implicit_step(compiled, now, step, state, slopes[0], absolute, scratch[8], room)
            else:
                _explicit_step(compiled, now, step, scratch)
                until_trial -= not lands
            ratio = _error_ratio(scratch, argument, own, relative, absolute)
            suggested = step * min(5.0, max(0.2, 0.9 * ratio**-0.2))
            # A step that was cut short to land says little about how long the next may be.
            proposed = max(proposed, suggested) if lands and ratio <= 1 else suggested
            if ratio <= 1:
                now = target if lands else now + step
                for i in range(size):
                    state[i], slopes[0, i] = argument[i], rate[i]
            if proposed < _SHORTEST_IMPLICIT * explicit:
                proposed, explicit = min(proposed, explicit), 0.0
            elif until_trial <= 0 and len(room.jacobian):
                proposed, explicit, until_trial = _TRIAL * proposed, proposed, _STEPS_BEFORE_A_TRIAL
        for i in range(size):
            states[at, i] = state[i]
