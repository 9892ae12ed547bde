"""Marginals by simulation, with standard errors, for networks that are too dense for exact answers."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from credent.compiler.native import exact_kernel
from credent.contraction.backtracking import draw_state
from credent.contraction.packing import Packed, entry_of, piece, starts_of
from credent.errors import FitError
from credent.networks.exact import Question
from credent.networks.sampling import Forward, batches

# Errors come from the spread between chains, so they hold however slowly each one moves.
_CHAINS = 50
_FEWEST_SWEEPS = 100
_FEWEST_EFFECTIVE = 100
# A finite log for a weight of zero, so that a chain in an impossible state can find its way out.
_RULED_OUT = -1e5


class Estimates(NamedTuple):
    """Marginals and their standard errors are laid out by `layout.starts`."""

    marginals: np.ndarray
    log_evidence: float
    errors: np.ndarray
    log_evidence_error: float
    # Why the errors may not be trusted, or nothing.
    problem: str


def _logs(packed: Packed, tables: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The log weight that some tables give each case."""
    total = np.zeros(columns.shape[1])
    for table in tables:
        entries = np.zeros(len(total), np.int64)
        for variable in packed.variables[piece(packed.starts, table)]:
            entries = entries * packed.sizes[variable] + columns[variable]
        total += packed.logs[packed.offsets[table] + entries]
    return total


def _log_weights(question: Question, packed: Packed, columns: np.ndarray) -> np.ndarray:
    """What ancestral sampling leaves out: the observed nodes' tables, and all that are not a node's own."""
    layout, count = question.layout, len(question.codes)
    tables = np.array([*question.evidence.seen, *range(count, len(packed.spans))], np.int64)
    # A node with no table is drawn uniformly, but weighs each state by 1.
    free = [node for node in layout.untabled if question.codes[node] < 0]
    return _logs(packed, tables, columns) + np.log(packed.sizes[free]).sum()


def _tally(
    question: Question, targets: Sequence[int], columns: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    starts = question.layout.starts
    counts = np.zeros(starts[-1])
    for node in targets:
        counts[piece(starts, node)] = np.bincount(columns[node], weights, question.packed.sizes[node])
    return counts


def weighting(question: Question, targets: Sequence[int], draws: int, stream: np.ndarray) -> Estimates:
    """Likelihood weighting. Errors are those of a ratio of means, by the delta method."""
    forward, shift = Forward(question, stream), -math.inf
    # Sums of the weights and of their squares, in all and then by state, with exp(shift) taken out.
    sums, powers = np.zeros((2, 1 + question.layout.starts[-1])), np.array([[1], [2]])
    for size in batches(draws, len(question.codes)):
        columns = forward.draw(size)
        logs = _log_weights(question, question.packed, columns)
        if logs.max() == -math.inf:
            continue
        if logs.max() > shift:
            sums *= np.exp(powers * (shift - logs.max()))
            shift = logs.max()
        for row, weights in zip(sums, np.exp(powers * (logs - shift)), strict=True):
            row += [weights.sum(), *_tally(question, targets, columns, weights)]
    if shift == -math.inf:
        raise FitError(
            f"None of {draws:,} draws agrees with the evidence, which is impossible or very rare. "
            "Check it, raise draws=, or try method='gibbs'."
        )
    total, squares = sums[:, 0]
    marginals, effective = sums[0, 1:] / total, total**2 / squares
    variances = sums[1, 1:] * (1 - marginals) ** 2 + np.maximum(squares - sums[1, 1:], 0) * marginals**2
    problem = f"The weights leave only {effective:.0f} effective draws. Raise draws=, or try method='gibbs'."
    return Estimates(
        marginals,
        shift + math.log(total / draws),
        np.sqrt(variances) / total,
        math.sqrt(max(1 / effective - 1 / draws, 0)),
        problem if effective < _FEWEST_EFFECTIVE else "",
    )


class _Blankets(NamedTuple):
    """The nodes to update, and for each variable the tables that it is in."""

    nodes: np.ndarray
    starts: np.ndarray
    tables: np.ndarray


@exact_kernel
def _sweep(
    packed: Packed, blankets: _Blankets, chain: np.ndarray, weights: np.ndarray, stream: np.ndarray
) -> None:
    """Fill each row of `chain` after the first with one sweep from the row before."""
    for step in range(1, len(chain)):
        codes = chain[step]
        for variable in range(len(codes)):
            codes[variable] = chain[step - 1, variable]
        for node in blankets.nodes:
            own = weights[: packed.sizes[node]]
            for state in range(len(own)):
                own[state] = 0.0
            for table in blankets.tables[piece(blankets.starts, node)]:
                codes[node] = 0
                first = entry_of(packed, table, codes)
                codes[node] = 1
                stride = entry_of(packed, table, codes) - first
                for state in range(len(own)):
                    own[state] += packed.logs[first + state * stride]
            largest = -np.inf
            for log in own:
                largest = max(largest, log)
            for state in range(len(own)):
                own[state] = math.exp(own[state] - largest)
            codes[node] = draw_state(own, stream)


def _blankets(question: Question, active: np.ndarray) -> _Blankets:
    packed = question.packed
    tables = np.repeat(np.arange(len(active)), np.diff(packed.starts))
    variables, tables = packed.variables[active[tables] > 0], tables[active[tables] > 0]
    return _Blankets(
        np.array(
            [n for n in question.layout.order if n in question.core and question.codes[n] < 0], np.int64
        ),
        starts_of(np.bincount(variables, minlength=len(packed.sizes))),
        tables[np.argsort(variables, kind="stable")],
    )


def gibbs(question: Question, targets: Sequence[int], draws: int, stream: np.ndarray) -> Estimates:
    """Gibbs sweeps over the evidence's ancestors, with the other nodes drawn forward from each.

    Chains start from distinct weighted draws, so they disagree if zeros in the tables cut the states apart.
    """
    lenient = question.packed._replace(logs=np.maximum(question.packed.logs, _RULED_OUT))
    active, count = question.task(question.core).active, len(question.codes)
    blankets, forward = _blankets(question, active), Forward(question, stream, question.core)
    candidates = Forward(question, stream).draw(batches(max(draws, _CHAINS), count)[0])
    logs = _log_weights(question, lenient, candidates)
    keys = logs + np.random.default_rng(stream[:4]).gumbel(size=len(logs))
    sweeps, weights = max(_FEWEST_SWEEPS, -(-draws // _CHAINS)), np.empty(lenient.sizes.max(initial=1))

    def run(state: np.ndarray, steps: int) -> np.ndarray:
        """The next states, by (case, node). `state` moves to the last of them."""
        chain = np.tile(state, (steps + 1, 1))
        _sweep(lenient, blankets, chain, weights, stream)
        state[:] = chain[-1]
        return chain[1:]

    states, means = candidates.T[np.argsort(-keys)[:_CHAINS]].astype(np.int64), []
    for state, size in product(states, batches(sweeps // 2, count)):
        run(state, size)
    for state in states[_logs(question.packed, np.flatnonzero(active), states.T) > -math.inf]:
        parts = (forward.complete(run(state, size)) for size in batches(sweeps, count))
        means.append(sum(_tally(question, targets, columns, None) for columns in parts) / sweeps)
    if len(means) < _CHAINS / 5:
        raise FitError(
            "Too few chains found a state that agrees with the evidence, which is impossible or very rare. "
            "Check it, or raise draws=."
        )
    marginals, spread = np.mean(means, axis=0), np.var(means, axis=0, ddof=1)
    # A chain's mean varies this much only if it has under ten effective draws.
    is_slow = spread > 0.1 * marginals * (1 - marginals) + 1e-4
    problem = ""
    if is_slow.any():
        node = question.layout.nodes[np.searchsorted(question.layout.starts, is_slow.argmax(), "right") - 1]
        problem = f"The chains disagree about '{node}'. Raise draws=, or try method='weighting'."
    return Estimates(marginals, math.nan, np.sqrt(spread / len(means)), math.nan, problem)
