"""Kernels for a chain with finitely many states: forward filtering, then smoothing or sampling backwards.

The pass works with scaled probabilities. While every move is possible, no state can then fall far behind the
others. Otherwise one that has underflowed may later be the only one possible, so if any comes near to that,
the pass is done again in logs.

`kinds` says which matrix of moves each transition takes, and `repeats` how often each time counts.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native import exact_kernel
from credent.dynamics.unrolling import size_of

_LEAST_LOG_MOVE = -230.0
_RESCALE_BELOW, _RESCALE_ABOVE = 1e-50, 1e50
_FAR_BEHIND = 1e-150


class Work(NamedTuple):
    """Probabilities or their logs. Only the last row of `filtered` is normalised."""

    moves: np.ndarray
    filtered: np.ndarray
    # One over the probability of each state, given what came before its time.
    surprises: np.ndarray


class Route(NamedTuple):
    kinds: np.ndarray
    repeats: np.ndarray


def _prepare_moves(log_moves: np.ndarray, moves: np.ndarray, size: int, in_logs: bool) -> tuple[bool, bool]:
    """Gives whether some move is impossible, and whether one is possible but too rare to scale."""
    has_zero = has_rare = False
    for at in range(len(moves)):
        for i in range(size):
            for j in range(size):
                move = log_moves[at, i, j]
                has_zero |= move == -np.inf
                has_rare |= not (move > _LEAST_LOG_MOVE or move == -np.inf)
                moves[at, i, j] = move if in_logs else math.exp(move)
    return has_zero, has_rare


def _filter_scaled(log_weights: np.ndarray, route: Route, work: Work, fixed: tuple, has_zero: bool) -> float:
    """NaN means that the pass must work in logs."""
    size, (moves, filtered, surprises), (kinds, repeats) = size_of(fixed, log_weights), work, route
    log_total, last = 0.0, len(filtered) - 1
    # The exponentials have a loop of their own, so that no call disturbs the registers of the recurrence.
    for t in range(last + 1):
        likeliest = 0
        for j in range(1, size):
            likeliest = j if log_weights[j, t] > log_weights[likeliest, t] else likeliest
        largest = log_weights[np.uint64(likeliest), t]
        filtered[t, np.uint64(likeliest)] = 1.0
        for other in range(size - 1):
            j = np.uint64(other + (other >= likeliest))
            filtered[t, j] = math.exp(log_weights[j, t] - largest)
        log_total += repeats[t] * largest
    for t in range(last + 1):
        before, total = np.uint64(t - 1), 0.0
        at = np.uint64(np.int64(kinds[before])) if t else np.uint64(0)
        for j in range(size):
            predicted = 1.0
            if t:
                predicted = filtered[before, 0] * moves[at, 0, j]
                for i in range(1, size):
                    predicted += filtered[before, i] * moves[at, i, j]
            surprises[t, j] = 1.0 / predicted if predicted > 0.0 else 0.0
            filtered[t, j] *= predicted
            total += filtered[t, j]
            if has_zero and filtered[t, j] < _FAR_BEHIND and predicted > 0.0 and log_weights[j, t] > -np.inf:
                return np.nan
        if t == last or repeats[t + 1] != repeats[t] or not _RESCALE_BELOW < total < _RESCALE_ABOVE:
            log_total += repeats[t] * math.log(total)
            for j in range(size):
                filtered[t, j] /= total
    return log_total


def _filter_in_logs(log_weights: np.ndarray, route: Route, work: Work, size: int) -> float:
    (moves, filtered, surprises), (kinds, repeats) = work, route
    log_total, last = 0.0, len(filtered) - 1
    for t in range(last + 1):
        best = -np.inf
        for j in range(size):
            predicted = 0.0
            if t:
                at, largest, total = int(kinds[t - 1]), -np.inf, 0.0
                for i in range(size):
                    largest = max(largest, filtered[t - 1, i] + moves[at, i, j])
                for i in range(size):
                    term = filtered[t - 1, i] + moves[at, i, j]
                    total += math.exp(term - largest) if term > -np.inf else 0.0
                predicted = largest + math.log(total)
            surprises[t, j] = -predicted if predicted > -np.inf else -np.inf
            filtered[t, j] = predicted + log_weights[j, t]
            best = max(best, filtered[t, j])
        if t == last or repeats[t + 1] != repeats[t]:
            total = 0.0
            for j in range(size):
                total += math.exp(filtered[t, j] - best)
            best += math.log(total)
        log_total += repeats[t] * best
        for j in range(size):
            filtered[t, j] -= best
    return log_total


def _filter(
    log_moves: np.ndarray, log_weights: np.ndarray, route: Route, work: Work, fixed: tuple
) -> tuple[float, bool]:
    size = size_of(fixed, log_weights)
    has_zero, has_rare = _prepare_moves(log_moves, work.moves, size, False)
    log_total = np.nan if has_rare else _filter_scaled(log_weights, route, work, fixed, has_zero)
    in_logs = math.isnan(log_total)
    if in_logs:
        _prepare_moves(log_moves, work.moves, size, True)
        log_total = _filter_in_logs(log_weights, route, work, size)
    return log_total if log_total > -np.inf else -np.inf, in_logs


def _backwards(filtered: float, move: float, surprise: float, in_logs: bool) -> float:
    """The probability of a state, given the one after it and the weights so far."""
    return math.exp(filtered + move + surprise) if in_logs else filtered * move * surprise


@exact_kernel
def forward_backward(
    log_moves: np.ndarray,
    log_weights: np.ndarray,
    route: Route,
    log_total: np.ndarray,
    counts: np.ndarray,
    shares: np.ndarray,
    work: Work,
    fixed: tuple,
) -> int:
    """The expected count of each move and the probability of each state are the gradient of `log_total`.

    Gives whether the pass worked in logs.
    """
    size, (moves, filtered, surprises) = size_of(fixed, log_weights), work
    log_total[0], in_logs = _filter(log_moves, log_weights, route, work, fixed)
    counts[:] = 0.0
    last = len(filtered) - 1
    for j in range(size):
        shares[j, last] = route.repeats[last] * (
            math.exp(filtered[last, j]) if in_logs else filtered[last, j]
        )
    for back in range(last):
        # Unsigned, so that indexing needs no test for a position from the end.
        t, after = np.uint64(last - 1 - back), np.uint64(last - back)
        at = np.uint64(np.int64(route.kinds[t]))
        is_end = route.repeats[t] != route.repeats[after]
        for i in range(size):
            total = 0.0
            for j in range(size):
                both = _backwards(filtered[t, i], moves[at, i, j], surprises[after, j], in_logs)
                both *= shares[j, after]
                counts[at, i, j] += both
                total += both
            shares[i, t] = total * route.repeats[t] / route.repeats[after] if is_end else total
    return 1 if in_logs else 0


@exact_kernel
def viterbi(
    log_moves: np.ndarray, kinds: np.ndarray, scores: np.ndarray, choices: np.ndarray, path: np.ndarray
) -> None:
    """The path of greatest weight. `scores`, which is overwritten, has log weights by (time, state)."""
    length, size = scores.shape
    for t in range(1, length):
        moves = log_moves[int(kinds[t - 1])]
        for j in range(size):
            best = 0
            for i in range(1, size):
                best = i if scores[t - 1, i] + moves[i, j] > scores[t - 1, best] + moves[best, j] else best
            scores[t, j] += scores[t - 1, best] + moves[best, j]
            choices[t, j] = best
    path[-1] = 0
    for j in range(1, size):
        path[-1] = j if scores[-1, j] > scores[-1, path[-1]] else path[-1]
    for t in range(length - 1, 0, -1):
        path[t - 1] = choices[t, path[t]]


@exact_kernel
def sample_backwards(
    log_moves: np.ndarray,
    log_weights: np.ndarray,
    route: Route,
    levels: np.ndarray,
    path: np.ndarray,
    work: Work,
    fixed: tuple,
) -> None:
    size, (moves, filtered, surprises) = size_of(fixed, log_weights), work
    _, in_logs = _filter(log_moves, log_weights, route, work, fixed)
    last, chosen = len(filtered) - 1, 0
    for t in range(last, -1, -1):
        following, passed = chosen, 0.0
        for i in range(size):
            share = filtered[t, i]
            if t < last:
                at = int(route.kinds[t])
                share = _backwards(share, moves[at, i, following], surprises[t + 1, following], in_logs)
            elif in_logs:
                share = math.exp(share)
            # Rounding must not pick a state that is impossible.
            chosen = i if share > 0.0 and passed <= levels[t] else chosen
            passed += share
        path[t] = chosen
