"""Summaries of inputs, such as `x.mean()`, keep their training values when a model meets new rows."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from credent.errors import CredentError
from credent.graph.node import Node, Source, data, source_of
from credent.quiet import ignoring

# Functions whose result, if it has no rows left, describes the rows as a whole.
_REDUCTIONS = """
    sum mean average std var min max amin amax ptp prod median quantile percentile norm any all unique
    argmin argmax count_nonzero bincount cov corrcoef histogram histogram_bin_edges matmul dot vdot inner
    vecdot polyfit lstsq add.reduce maximum.reduce minimum.reduce logaddexp.reduce nansum nanmean nanstd
    nanvar nanmin nanmax nanmedian nanquantile nanpercentile
"""
REDUCTIONS = frozenset(_REDUCTIONS.split())

# The function, the inputs and interventions that it draws on, and the user's line.
_Kind = tuple[str, frozenset[str], frozenset[str], int]
Summaries = dict[tuple[_Kind, int], np.ndarray]


class _Recorder:
    def __init__(self, frozen: Summaries) -> None:
        self.frozen = frozen
        self.values: Summaries = {}
        self.counts: Counter[_Kind] = Counter()


# NumPy may warn that a mean or a variance of so few rows has no value.
_FEW_ROWS = 2
_recorder: ContextVar[_Recorder | None] = ContextVar("summaries", default=None)


@contextmanager
def recording(frozen: Summaries) -> Iterator[Summaries]:
    """Collect the summaries made inside the block, reusing those in `frozen`."""
    recorder = _Recorder(frozen)
    token = _recorder.set(recorder)
    try:
        yield recorder.values
    finally:
        _recorder.reset(token)


def _kind(function: str, source: Source) -> _Kind:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("credent."):
        frame = frame.f_back
    return function, source.inputs, source.interventions, frame.f_lineno


def _as_summary(function: str, result: Node) -> Node:
    """Mark a data node as a summary. It is known again by its kind and its turn among those of that kind.

    What merely combines summaries follows the new shape if that differs: `x.mean() * np.ones(len(x))`.
    """
    recorder, value = _recorder.get(), result.value
    if recorder is not None:
        kind = _kind(function, result.attr)
        key = (kind, recorder.counts[kind])
        recorder.counts[kind] += 1
        frozen = recorder.frozen.get(key, value)
        if frozen.shape == value.shape or not result.attr.is_summary:
            value = frozen
        recorder.values[key] = value
    axes = result.axes if value.shape == result.shape else None
    return data(value, axes, result.attr._replace(is_summary=True))


def _has_rows(node: Node) -> bool:
    return any(axis.inputs or axis.levels for axis in node.axes)


def _marked(function: str, result: Any, arguments: list[Node]) -> Any:
    """What a function gave on data, as a summary if it is one."""
    if isinstance(result, tuple) and all(isinstance(part, Node) for part in result):
        return tuple(_marked(function, part, arguments) for part in result)
    if not isinstance(result, Node) or not result.attr.inputs or _has_rows(result):
        return result
    # What is computed from summaries alone is one too, which covers x.sum() / len(x).
    is_summary = result.attr.is_summary or (function in REDUCTIONS and any(map(_has_rows, arguments)))
    return _as_summary(function, result) if is_summary else result


def keeping_summaries(function: str, compute: Callable[[], Any], arguments: list[Node]) -> Any:
    """The result of a function of data. New rows may be too few for a summary whose value is kept anyway."""
    recorder = _recorder.get()
    if recorder is not None and recorder.frozen and function in REDUCTIONS:
        kind = _kind(function, source := source_of(arguments))
        if (frozen := recorder.frozen.get((kind, recorder.counts[kind]))) is not None:
            has_few = any(size <= _FEW_ROWS for argument in arguments for size in argument.shape)
            try:
                with np.errstate(all="ignore"), ignoring(RuntimeWarning) if has_few else nullcontext():
                    return _marked(function, compute(), arguments)
            except CredentError:
                return _as_summary(function, data(frozen, None, source))
    return _marked(function, compute(), arguments)


def with_reference_rows_kept(operands: tuple) -> tuple:
    """One row that is set against its whole column, as in `t - t[0]`, is a summary of that column."""
    nodes = [operand for operand in operands if isinstance(operand, Node)]

    def is_reference(row: Any) -> bool:
        if not isinstance(row, Node) or not row.is_data or row.attr.is_summary or _has_rows(row):
            return False
        return any(other.ndim > row.ndim and other.axes[0].inputs & row.attr.inputs for other in nodes)

    return tuple(_as_summary("row", operand) if is_reference(operand) else operand for operand in operands)


# Takes a function's name, its arguments and its keywords, and gives None to let the call go ahead.
Answer = Callable[[str, tuple, dict], Node | None]
_answer: ContextVar[Answer | None] = ContextVar("answers to summaries", default=None)


@contextmanager
def answering(answer: Answer) -> Iterator[None]:
    """Inside the block, `answer` may give the result of a reduction of data, which is then not computed."""
    token = _answer.set(answer)
    try:
        yield
    finally:
        _answer.reset(token)


def answered(function: str, args: tuple, keywords: dict) -> Node | None:
    answer = _answer.get()
    return answer(function, args, keywords) if answer and function in REDUCTIONS else None
