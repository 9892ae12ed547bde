"""Whether a model treats each row by itself, so that a batch of rows can be traced without the earlier ones.

Work on data is done as it is written, so the graph does not show a running sum or a trend in the row number.
The model is therefore traced on a few rows, and on the same rows backwards and twice over. What treats each
row by itself gives the same values in the new order.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from credent.fitting.updating.joining import Joined
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.node import Node, ancestors
from credent.graph.plain_arrays import shapes_of_plain_arrays
from credent.inputs.columns import Column
from credent.language.history import History, Reach
from credent.language.trace import Declaration

_ROWS_FROM_EACH_END = 2
_ROW_BY_ROW = {*ELEMENTWISE, "expand", "checked_index", "matmul", "sum", "max", "take", "reshape"}


def _ends(values: np.ndarray) -> np.ndarray:
    few = _ROWS_FROM_EACH_END
    return values if len(values) <= 2 * few else np.concatenate([values[:few], values[-few:]])


def _trial_inputs(old: History, joined: Joined) -> tuple[dict[str, Any], dict[str, Any]]:
    short, long = dict(joined.inputs), dict(joined.inputs)
    size = 2 * _ROWS_FROM_EACH_END
    for name, column in joined.inputs.items():
        if isinstance(column, Column):
            earlier = old.columns[name].last if name in old.columns else column.values
            parts = [
                _ends(part)[np.arange(size) % len(_ends(part))]
                for part in (earlier, column.values)
                if len(part)
            ]
            rows = np.concatenate([parts[0], parts[-1]])
            short[name] = replace(column, values=rows)
            long[name] = replace(column, values=np.concatenate([rows[::-1]] * 2))
    for growth in joined.growths:
        if growth.count is not None:
            offset = joined.inputs[growth.count] - growth.rows
            short[growth.count], long[growth.count] = 2 * size + offset, 4 * size + offset
    return short, long


def _doubled_axis(short: Node, long: Node) -> int | None:
    if short.ndim != long.ndim:
        return None
    differing = [at for at in range(short.ndim) if short.shape[at] != long.shape[at]]
    return (
        differing[0]
        if len(differing) == 1 and long.shape[differing[0]] == 2 * short.shape[differing[0]]
        else None
    )


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    # A vector loop and its remainder may round differently.
    return (
        np.allclose(a, b, rtol=1e-14, atol=0, equal_nan=True) if a.dtype.kind == "f" else np.array_equal(a, b)
    )


def _of_data(short: Node, long: Node) -> Reach:
    if short.shape == long.shape:
        return Reach.NO_ROW if _agree(short.value, long.value) else Reach.OTHER_ROWS
    at = _doubled_axis(short, long)
    is_own = at is not None and _agree(np.concatenate([np.flip(short.value, at)] * 2, at), long.value)
    return Reach.OWN_ROW if is_own else Reach.OTHER_ROWS


def _of_operation(short: Node, long: Node, reach: dict[Node, Reach]) -> Reach:
    widest = max((reach[arg] for arg in short.args), default=Reach.OTHER_ROWS)
    if short.shape == long.shape:
        return Reach.NO_ROW if widest == Reach.NO_ROW else Reach.OTHER_ROWS
    at = _doubled_axis(short, long)
    if at is None or short.op not in _ROW_BY_ROW or (short.op == "take" and reach[short.args[0]]):
        return Reach.OTHER_ROWS
    if short.op == "reshape" and (at or _doubled_axis(short.args[0], long.args[0]) != 0):
        return Reach.OTHER_ROWS
    return max(widest, Reach.OWN_ROW)


def _of_variable(short: Declaration, long: Declaration, widest: Reach) -> Reach:
    assert short.distribution is not None
    if short.node.shape == long.node.shape:
        return Reach.NO_ROW if widest == Reach.NO_ROW else Reach.OTHER_ROWS
    at = _doubled_axis(short.node, long.node)
    is_joint = at is None or at >= short.node.ndim - len(short.distribution.event()[0])
    return Reach.OTHER_ROWS if is_joint else max(widest, Reach.OWN_ROW)


def reach_of_declarations(old: History, joined: Joined) -> dict[str, Reach] | None:
    """None if the model's very form depends on the rows."""
    history = joined.history
    if not joined.inputs:
        return dict.fromkeys(history.latest.joint.declarations, Reach.NO_ROW) | dict(old.reach)
    traces = []
    for inputs in _trial_inputs(old, joined):
        with shapes_of_plain_arrays() as shapes:
            traces.append((history.with_known_labels(inputs).joint, shapes))
    (shorter, short_shapes), (longer, long_shapes) = traces
    # An array made to the rows' length, such as np.arange(len(x)) < 100, may change beyond these few rows.
    if short_shapes != long_shapes or shorter.declarations.keys() != longer.declarations.keys():
        return None
    reach: dict[Node, Reach] = {}
    seen: set[Node] = set()
    for short, long in zip(shorter.declarations.values(), longer.declarations.values(), strict=True):
        nodes, others = ancestors(short.roots, reach), ancestors(long.roots, seen)
        if [node.op for node in nodes] != [node.op for node in others]:
            return None
        for node, other in zip(nodes, others, strict=True):
            reach[node] = _of_data(node, other) if node.is_data else _of_operation(node, other, reach)
        if short.distribution is not None:
            widest = max((reach[root] for root in short.roots), default=Reach.NO_ROW)
            reach[short.node] = _of_variable(short, long, widest)
        seen.update([*others, long.node])
    return {
        name: max(reach[item.node], old.reach.get(name, Reach.NO_ROW))
        for name, item in shorter.declarations.items()
    }
