"""Kernels for a chain with finitely many states: forward filtering, then smoothing or sampling backwards.

While every move has some probability, no state can fall far behind the others, so the forward pass works
with scaled probabilities. Otherwise a state that has underflowed may later be the only one possible, and
the pass works in logs.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native import exact_kernel

_LEAST_LOG_MOVE = -230.0
_RESCALE_BELOW, _RESCALE_ABOVE = 1e-50, 1e50


class Work(NamedTuple):
    """Probabilities or their logs. The last row of `filtered` always holds probabilities."""

    moves: np.ndarray
    filtered: np.ndarray
    # One over the probability of each state, given what came before its time.
    surprises: np.ndarray


def _prepare_moves(log_moves: np.ndarray, moves: np.ndarray, size: int) -> bool:
    """Gives whether the pass must work in logs."""
    in_logs = False
    for at in range(len(moves)):
        for i in range(size):
            for j in range(size):
                in_logs |= not log_moves[at, i, j] > _LEAST_LOG_MOVE
    for at in range(len(moves)):
        for i in range(size):
            for j in range(size):
                moves[at, i, j] = log_moves[at, i, j] if in_logs else math.exp(log_moves[at, i, j])
    return in_logs


def _filter_scaled(log_weights: np.ndarray, work: Work, size: int) -> float:
    moves, filtered, surprises = work
    log_total, last = 0.0, len(filtered) - 1
    for t in range(last + 1):
        at, before = max(0, min(t, len(moves)) - 1), max(0, t - 1)
        largest, total = -np.inf, 0.0
        for j in range(size):
            largest = max(largest, log_weights[j, t])
        for j in range(size):
            predicted = 1.0
            if t:
                predicted = filtered[before, 0] * moves[at, 0, j]
                for i in range(1, size):
                    predicted += filtered[before, i] * moves[at, i, j]
            surprises[t, j] = 1.0 / predicted
            gap = log_weights[j, t] - largest
            filtered[t, j] = share = predicted * math.exp(gap) if gap else predicted
            total += share
        log_total += largest
        if t == last or not _RESCALE_BELOW < total < _RESCALE_ABOVE:
            log_total += math.log(total)
            for j in range(size):
                filtered[t, j] /= total
    return log_total


def _filter_in_logs(log_weights: np.ndarray, work: Work, size: int) -> float:
    moves, filtered, surprises = work
    log_total, last = 0.0, len(filtered) - 1
    for t in range(last + 1):
        at, best = min(t, len(moves)) - 1, -np.inf
        for j in range(size):
            predicted = 0.0
            if t:
                largest, total = -np.inf, 0.0
                for i in range(size):
                    largest = max(largest, filtered[t - 1, i] + moves[at, i, j])
                for i in range(size):
                    term = filtered[t - 1, i] + moves[at, i, j]
                    total += math.exp(term - largest) if term > -np.inf else 0.0
                predicted = largest + math.log(total)
            surprises[t, j] = -predicted if predicted > -np.inf else -np.inf
            filtered[t, j] = predicted + log_weights[j, t]
            best = max(best, filtered[t, j])
        log_total += best
        for j in range(size):
            filtered[t, j] -= best
    total = 0.0
    for j in range(size):
        total += math.exp(filtered[last, j])
    for j in range(size):
        filtered[last, j] = math.exp(filtered[last, j]) / total
    return log_total + math.log(total)


def _filter(log_moves: np.ndarray, log_weights: np.ndarray, work: Work, size: int) -> tuple[float, bool]:
    in_logs = _prepare_moves(log_moves, work.moves, size)
    log_total = (
        _filter_in_logs(log_weights, work, size) if in_logs else _filter_scaled(log_weights, work, size)
    )
    return log_total if log_total > -np.inf else -np.inf, in_logs


def _backwards(filtered: float, move: float, surprise: float, in_logs: bool) -> float:
    """The probability of a state, given the one after it and the weights so far."""
    return math.exp(filtered + move + surprise) if in_logs else filtered * move * surprise


@exact_kernel
def forward_backward(
    log_moves: np.ndarray,
    log_weights: np.ndarray,
    log_total: np.ndarray,
    counts: np.ndarray,
    shares: np.ndarray,
    work: Work,
    fixed: tuple,
) -> None:
    """The expected count of each move and the probability of each state are the gradient of `log_total`."""
    size, (moves, filtered, surprises) = len(fixed) if len(fixed) else len(log_weights), work
    log_total[0], in_logs = _filter(log_moves, log_weights, work, size)
    counts[:] = 0.0
    last = len(filtered) - 1
    for j in range(size):
        shares[j, last] = filtered[last, j]
    for back in range(last):
        t = max(0, last - 1 - back)
        at = max(0, min(t, len(moves) - 1))
        for i in range(size):
            total = 0.0
            for j in range(size):
                both = _backwards(filtered[t, i], moves[at, i, j], surprises[t + 1, j], in_logs)
                both *= shares[j, t + 1]
                counts[at, i, j] += both
                total += both
            shares[i, t] = total


@exact_kernel
def sample_backwards(
    log_moves: np.ndarray,
    log_weights: np.ndarray,
    levels: np.ndarray,
    path: np.ndarray,
    work: Work,
    fixed: tuple,
) -> None:
    size, (moves, filtered, surprises) = len(fixed) if len(fixed) else len(log_weights), work
    _, in_logs = _filter(log_moves, log_weights, work, size)
    last, chosen = len(filtered) - 1, 0
    for t in range(last, -1, -1):
        at, following, passed = min(t, len(moves) - 1), chosen, 0.0
        for i in range(size):
            share = filtered[t, i]
            if t < last:
                share = _backwards(share, moves[at, i, following], surprises[t + 1, following], in_logs)
            # Rounding must not pick a state that is impossible.
            chosen = i if share > 0.0 and passed <= levels[t] else chosen
            passed += share
        path[t] = chosen
