"""Summaries of inputs, such as `x.mean()`, keep their training values when a model meets new rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from credent.graph.node import Node, Source, data

Summaries = dict[tuple[str, frozenset[str], int], np.ndarray]


class _Recorder:
    def __init__(self, frozen: Summaries) -> None:
        self.frozen = frozen
        self.values: Summaries = {}
        self.counts: Counter[tuple[str, frozenset[str]]] = Counter()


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


def as_summary(function: str, result: Node) -> Node:
    """Mark a data node as a summary. It is known again by its function, its inputs and its turn.

    What merely combines summaries follows the new shape if that differs: `x.mean() * np.ones(len(x))`.
    """
    recorder, value = _recorder.get(), result.value
    if recorder is not None:
        kind = (function, result.attr.inputs)
        key = (*kind, recorder.counts[kind])
        recorder.counts[kind] += 1
        frozen = recorder.frozen.get(key, value)
        if frozen.shape == value.shape or not result.attr.is_summary:
            value = frozen
        recorder.values[key] = value
    return data(value, result.axes if value.shape == result.shape else None, Source(result.attr.inputs, True))
