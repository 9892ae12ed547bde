"""Traces a model with sequences on its last few times alone, and checks that nothing is lost by that.

Work on data is done as it is written, so the graph does not show a trend in the row number or a running sum.
Its data do: a window's must be those of the end of a longer trace, and new rows must not change old ones.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from credent.fitting.updating.growth import Growth, is_sequence, time_levels
from credent.fitting.updating.joining import Joined
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, ancestors
from credent.graph.plain_arrays import shapes_of_plain_arrays
from credent.inputs.labels import LabelBook
from credent.language.history import History
from credent.language.statement import Statement
from credent.language.trace import Joint

_FEWEST_OLD_TIMES = 3


class Window(NamedTuple):
    """The model on the last old times and the new ones. Its observations are missing for the old rows."""

    statement: Statement
    old_times: int


def _nodes(joint: Joint) -> list[Node]:
    return ancestors(node for item in joint.random.values() for node in (*item.roots, item.node))


def _require_part_of(short: Joint, long: Joint, *, at_end: bool) -> None:
    """That one trace is the start, or the end, of another."""
    nodes, others = _nodes(short), _nodes(long)
    if [(node.op, node.ndim) for node in nodes] != [(node.op, node.ndim) for node in others]:
        raise NoSuchForm
    # Flat positions in an array that has more times in front are greater by that many elements.
    shifts: dict[Node, int] = {}
    for node, other in zip(nodes, others, strict=True) if at_end else ():
        if node.op in ("take", "scatter"):
            grown = other.size - node.size if node.op == "scatter" else other.args[0].size - node.args[0].size
            shifts |= dict.fromkeys(node.args[1::2], grown)
    for node, other in zip(nodes, others, strict=True):
        if any(own > size for own, size in zip(node.shape, other.shape, strict=True)):
            raise NoSuchForm
        if node.is_data:
            pairs = zip(node.shape, other.shape, strict=True)
            part = other.value[
                tuple(slice(size - own, size) if at_end else slice(own) for own, size in pairs)
            ]
            own = node.value + shifts[node] if node in shifts else node.value
            # A vector loop and its remainder may round differently.
            if not (np.array_equal(own, part) or (node.kind == "float" and np.allclose(own, part, 1e-14, 0))):
                raise NoSuchForm


def _without_times(joint: Joint) -> LabelBook:
    """Labels that carry over to a window, which finds those of its times afresh."""
    emptied = {levels: replace(levels, labels=levels.labels[:0]) for levels in time_levels(joint)}
    if emptied.keys() >= set(joint.book.requests):
        return LabelBook()
    if joint.book.per_label and emptied:
        raise NoSuchForm
    return LabelBook(
        None, [emptied.get(levels, levels) for levels in joint.book.requests], joint.book.per_label
    )


def _traced(old: History, joined: Joined, old_rows: int, *, with_new: bool) -> tuple[Statement, set]:
    """Also gives the shapes of the plain arrays that the model made."""
    (growth,), inputs = joined.growths, dict[str, Any]()
    if old_rows > growth.length:
        raise NoSuchForm
    for name in growth.columns:
        pieces, new = old.columns[name], joined.inputs[name]
        rows = [pieces.tail(old_rows + pieces.shape[0] - growth.length), *([new.values] if with_new else [])]
        inputs[name] = replace(new, values=np.concatenate(rows))
    if growth.count is not None:
        inputs[growth.count] = growth.count_at(old, old_rows + with_new * growth.rows)
    with shapes_of_plain_arrays() as shapes:
        fitted = Joint(_without_times(old.latest.joint), summaries=old.frozen.summaries)
        return old.traced(inputs, fitted), shapes


def _observed(joint: Joint, joined: Joined, growth: Growth) -> dict[str, np.ndarray]:
    observed = {}
    for name, seen in joined.history.observations.items():
        node = joint[name].node
        if name not in growth.axes or name not in joint.random or len(seen.shape) > node.ndim:
            raise NoSuchForm
        observed[name] = np.full(node.shape, np.nan)
        later = (slice(None),) * growth.axes[name] + (slice(-growth.rows, None),)
        observed[name][later] = joined.observed.get(name, np.nan)
    return observed


def _require_same_labels(context: Joint, window: Joint, latest: Joint) -> None:
    times = time_levels(latest)
    for own, later, known in zip(*(joint.book.requests for joint in (context, window, latest)), strict=True):
        count = min(len(own.labels), len(known.labels))
        pairs = [(own.labels, known.labels), (own.labels, later.labels)]
        if known in times:
            pairs = [
                (own.labels[-count:], known.labels[-count:]),
                (own.labels, later.labels[: len(own.labels)]),
            ]
        if not all(np.array_equal(*pair) for pair in pairs):
            raise NoSuchForm


def window_of(old: History, joined: Joined) -> Window:
    """Raises NoSuchForm unless the batch appends rows whose meaning the last few old ones settle."""
    latest = old.latest.joint
    if len(joined.growths) != 1 or any(item.is_factor for item in latest.declarations.values()):
        raise NoSuchForm
    (growth,), name = joined.growths, next(name for name in latest.random if is_sequence(latest, name))
    is_small = 0 < growth.rows < growth.length
    if not (is_small and joined.only_appends and joined.inputs.keys() <= {*growth.columns, growth.count}):
        raise NoSuchForm
    rows = _FEWEST_OLD_TIMES + 1
    while (
        len((context := _traced(old, joined, rows, with_new=False)[0].joint)[name].node) < _FEWEST_OLD_TIMES
    ):
        rows *= 2
    (window, shapes), (longer, its_shapes) = (
        _traced(old, joined, n, with_new=True) for n in (rows, rows + 2)
    )
    # An array made to the rows' length, such as np.arange(n) < 100, may change beyond these few rows.
    if shapes != its_shapes or len({len(x.book.requests) for x in (context, window.joint, latest)}) > 1:
        raise NoSuchForm
    _require_same_labels(context, window.joint, latest)
    # After an update, `latest` is a window too, and may be the shorter.
    short, long = sorted((context, latest), key=lambda joint: sum(node.size for node in _nodes(joint)))
    _require_part_of(short, long, at_end=True)
    _require_part_of(context, window.joint, at_end=False)
    _require_part_of(window.joint, longer.joint, at_end=True)
    return Window(window.given(_observed(window.joint, joined, growth)), len(context[name].node))
