"""Exact inference for many cases at once, each with its own evidence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from credent.contraction.elimination import search_cost
from credent.contraction.packing import piece, starts_of
from credent.errors import DataError
from credent.networks.answers import CaseAnswers
from credent.networks.exact import Question
from credent.networks.layout import Evidence, Layout


def _question(layout: Layout, codes: np.ndarray, fixed: dict[int, int], memory: float) -> Question:
    """A question whose plans serve all these cases."""
    is_seen = codes >= 0
    is_seen[:, list(fixed)] = False
    always = {node: codes[0, node] for node in np.flatnonzero(is_seen.all(axis=0)).tolist()}
    return Question(layout, Evidence(always, {}, fixed), memory, np.flatnonzero(is_seen.any(axis=0)).tolist())


def _batches(
    layout: Layout, codes: np.ndarray, fixed: dict[int, int], targets: Sequence[int], memory: float
) -> Iterator[tuple[Any, Question]]:
    """Rows that are best planned together: all of them, or on a dense network, those with the same gaps."""
    if not len(codes):
        return
    together = _question(layout, codes, fixed, memory)
    if together.is_cheaper_than(10 * search_cost(len(layout.nodes)), targets):
        yield slice(None), together
        return
    _, pattern = np.unique(np.packbits(codes >= 0, axis=1), axis=0, return_inverse=True)
    pattern = pattern.ravel()
    for rows in np.split(np.argsort(pattern, kind="stable"), np.cumsum(np.bincount(pattern))[:-1]):
        yield rows, _question(layout, codes[rows], fixed, memory)


def answer_cases(
    layout: Layout, codes: np.ndarray, nodes: Sequence[str], fixed: dict[int, int], memory: float
) -> CaseAnswers:
    targets = [layout.number[node] for node in nodes]
    codes = np.maximum(codes, layout.blank)
    codes[:, list(fixed)] = list(fixed.values())
    starts = starts_of(layout.packed.sizes * np.isin(np.arange(len(layout.nodes)), targets))
    marginals, logs = np.zeros((len(codes), starts[-1])), np.empty(len(codes))
    for rows, question in _batches(layout, codes, fixed, targets, memory):
        cases, out = codes[rows], marginals[rows]
        for plan in question.plans(targets, uses=len(cases)):
            logs[rows] = plan.marginals(cases, out, starts)
        marginals[rows] = out
    for row in np.flatnonzero(logs == -np.inf)[:1]:
        conflict = _question(layout, codes[row : row + 1], fixed, memory).explain_conflict()
        raise DataError(f"In row {row}, counting from 0: {conflict}")
    for node in targets:
        known = np.flatnonzero(codes[:, node] >= 0)
        marginals[known, starts[node] + codes[known, node]] = 1.0
    answers = CaseAnswers(layout, nodes, marginals, starts)
    answers.log_evidence = logs
    return answers


def expected_counts(
    layout: Layout, codes: np.ndarray, weights: np.ndarray, memory: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Flat counts for each node's table, and each case's log probability."""
    codes, nodes = np.ascontiguousarray(np.maximum(codes, layout.blank)), range(len(layout.nodes))
    counts, logs = np.zeros_like(layout.packed.values), np.empty(len(codes))
    for rows, question in _batches(layout, codes, {}, nodes, memory):
        cases = codes[rows]
        logs[rows] = question.plan(question.task(None, None), len(cases)).counts(cases, weights[rows], counts)
    return [counts[piece(layout.packed.offsets, node)] for node in nodes], logs
