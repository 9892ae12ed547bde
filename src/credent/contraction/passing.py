"""Passes messages through a tree of buckets: up for the total weight, then down for the marginals.

Only messages are stored. Each clique is built in one shared buffer, on the way up and again on the way down.

Rescaling alone does not prevent underflow: a state that the first thousand observations all but rule out may
be the one that the next thousand favour. So each table carries its span, which bounds the range of any
product, and a case in which a product could leave the range of float64 is done again in logs.
"""

import math
from typing import NamedTuple

import numpy as np

from credent.compiler.native import kernel
from credent.contraction.buckets import END, Task, Tree, arrange, of_bucket, of_input
from credent.contraction.cliques import (
    SUM_INTO,
    Work,
    build_clique,
    combine,
    entries_of,
    fill,
    is_number,
    total_of,
)
from credent.contraction.packing import MAXIMISED, Packed, entry_of, piece

_WIDEST_SPAN = 650.0


class Results(NamedTuple):
    # By case.
    log_totals: np.ndarray
    # By case, with the states of variable `v` from `starts[v]` on.
    marginals: np.ndarray
    starts: np.ndarray
    # Empty, or laid out as the values are, to add up each table's posterior times the case's weight.
    counts: np.ndarray
    weights: np.ndarray


def _reduce(clique: np.ndarray, states: int, message: np.ndarray, maximise: bool, in_logs: bool) -> None:
    """Sum or maximise over the clique's first axis."""
    width = len(message)
    for at in range(width):
        message[at] = clique[at]
    for state in range(1, states):
        part = clique[state * width :]
        if maximise or in_logs:
            for at in range(width):
                message[at] = max(message[at], part[at])
        else:
            for at in range(width):
                message[at] += part[at]
    for at in range(width if in_logs and not maximise else 0):
        if message[at] > -np.inf:
            total = 0.0
            for state in range(states):
                total += math.exp(clique[state * width + at] - message[at])
            message[at] += math.log(total)


def _rescale(message: np.ndarray, work: Work, bucket: int, in_logs: bool) -> float:
    """Make the largest entry 1, and give the log of what it was."""
    if in_logs:
        largest = -np.inf
        for value in message:
            largest = max(largest, value)
        for at in range(len(message)):
            message[at] -= largest
        work.scales[bucket] = largest
        return largest
    # Floats that are not negative are ordered as their bits are, and integers compare in vector registers.
    bits, high, low = message.view(np.uint64), np.uint64(0), ~np.uint64(0)
    for at in range(len(bits)):
        high, low = max(high, bits[at]), min(low, bits[at] - np.uint64(1))
    largest, smallest = np.uint64(high).view(np.float64), np.uint64(low + np.uint64(1)).view(np.float64)
    inverse = 1.0 / largest
    for at in range(len(message)):
        message[at] *= inverse
    log_largest = math.log(largest)
    work.scales[bucket], work.spans[bucket] = largest, log_largest - math.log(smallest)
    return log_largest


def _collect(
    packed: Packed, task: Task, tree: Tree, work: Work, codes: np.ndarray, root: int, in_logs: bool
) -> float:
    """The log of the total weight apart from the root's clique, or NaN if it has to be done in logs."""
    log_total, item = 0.0, tree.first[root]
    while item != END:
        if item < tree.tables and is_number(tree.axes[of_input(tree, item)], codes):
            log_total += packed.logs[entry_of(packed, item, codes)]
        item = tree.following[item]
    for bucket in range(root + 1):
        if log_total == -np.inf:
            break
        if build_clique(packed, tree, work, codes, bucket, in_logs) > _WIDEST_SPAN and not in_logs:
            return np.nan
        if bucket < root:
            variable, message = tree.variable[bucket], work.messages[piece(tree.places, bucket)]
            _reduce(work.clique, packed.sizes[variable], message, task.roles[variable] == MAXIMISED, in_logs)
            log_total += _rescale(message, work, bucket, in_logs)
    return log_total


def _build_posterior(
    packed: Packed, tree: Tree, work: Work, codes: np.ndarray, bucket: int, in_logs: bool
) -> None:
    """A clique's posterior, once its message has been replaced by what the rest of the tree adds."""
    build_clique(packed, tree, work, codes, bucket, in_logs)
    message = work.messages[piece(tree.places, bucket)]
    for state in range(packed.sizes[tree.variable[bucket]]):
        part = work.clique[state * len(message) :]
        if in_logs:
            for at in range(len(message)):
                part[at] = math.exp(part[at] + message[at])
        else:
            for at in range(len(message)):
                part[at] *= message[at]


def _send_down(tree: Tree, work: Work, child: int, in_logs: bool) -> None:
    """Replace a message by the posterior on its axes, which is in `reduced`, divided by the message."""
    message, scale = work.messages[piece(tree.places, child)], work.scales[child]
    if in_logs:
        for at in range(len(message)):
            share = work.reduced[at]
            message[at] = math.log(share) - message[at] - scale if share > 0 else -np.inf
    else:
        for at in range(len(message)):
            message[at] = work.reduced[at] / (message[at] * scale) if message[at] > 0 else 0.0


def _distribute(
    packed: Packed,
    tree: Tree,
    work: Work,
    codes: np.ndarray,
    root: int,
    in_logs: bool,
    out: Results,
    case: int,
) -> None:
    tables = tree.tables
    # Posteriors carry the case's weight down from the root, so counts need no pass of their own for it.
    work.clique[0] = out.weights[case] if len(out.counts) else 1.0
    for bucket in range(root, -1, -1):
        if bucket < root:
            if not tree.revisited[bucket]:
                continue
            _build_posterior(packed, tree, work, codes, bucket, in_logs)
            _record(tree, work, bucket, out, case)
        axes, item = tree.axes[of_bucket(tree, bucket)], tree.first[bucket]
        while item != END:
            scope = tree.axes[of_input(tree, item)]
            if item >= tables and tree.revisited[item - tables]:
                fill(work.reduced[: entries_of(packed, scope)], 0.0)
                combine(packed, work, axes, scope, work.reduced, SUM_INTO)
                _send_down(tree, work, item - tables, in_logs)
            elif item < tables and len(out.counts):
                combine(packed, work, axes, scope, out.counts[entry_of(packed, item, codes) :], SUM_INTO)
            item = tree.following[item]


def _record(tree: Tree, work: Work, bucket: int, out: Results, case: int) -> None:
    variable, width = tree.variable[bucket], tree.places[bucket + 1] - tree.places[bucket]
    marginal = out.marginals[case, piece(out.starts, variable)]
    total = 0.0
    for state in range(len(marginal)):
        marginal[state] = total_of(work.clique[state * width : (state + 1) * width])
        total += marginal[state]
    for state in range(len(marginal)):
        marginal[state] /= total


@kernel
def propagate(
    packed: Packed, task: Task, tree: Tree, work: Work, cases: np.ndarray, out: Results, always_logs: int
) -> int:
    """Answer each case. Gives twice the root's number, plus 1 if the last case was done in logs."""
    root, in_logs = 0, False
    for case in range(len(cases)):
        codes, is_new = cases[case], case == 0
        for variable in range(0 if is_new else len(codes)):
            is_new |= (codes[variable] < 0) != (cases[case - 1, variable] < 0)
        if is_new:
            root = arrange(packed, task, codes, tree, work.totals)
        log_total = np.nan
        for attempt in range(always_logs, 2):
            if math.isnan(log_total):
                in_logs = attempt == 1
                log_total = _collect(packed, task, tree, work, codes, root, in_logs)
        out.log_totals[case] = log_total
        if log_total > -np.inf and (tree.revisited[root] or len(out.counts)):
            _distribute(packed, tree, work, codes, root, in_logs, out, case)
    return 2 * root + in_logs
