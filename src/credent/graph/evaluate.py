"""Evaluates a graph in NumPy, for many draws at once. This is also the compiler's test oracle."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from credent.graph.node import PRIMITIVES, Node, ancestors, settle

# Draws are evaluated in batches whose largest intermediate value has about this many elements.
BATCH_ELEMENTS = 1 << 20


def _run(order: list[Node], roots: Sequence[Node], values: dict[Node, np.ndarray]) -> list[np.ndarray]:
    uses = Counter(arg for node in order for arg in node.args) + Counter(roots)
    with np.errstate(all="ignore"):
        for node in order:
            if node.is_data:
                values[node] = node.value[None]
                continue
            values[node] = PRIMITIVES[node.op].value(node, *(values[arg] for arg in node.args))
            for arg in node.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
    results = [settle(values[root], root.kind) for root in roots]
    # Sums depend on the order in memory, so results keep to the one that a saved file has.
    return [np.ascontiguousarray(result) if result.flags.fnc else result for result in results]


def evaluate(roots: Sequence[Node], values: Mapping[Node, np.ndarray]) -> list[np.ndarray]:
    """The value of each root. Every array has a leading axis of draws, of length 1 if they all agree."""
    order = ancestors(roots, values)
    needed = {node: values[node] for node in (*roots, *(a for n in order for a in n.args)) if node in values}
    draws = max(map(len, needed.values()), default=1)
    largest = max((node.size for node in order if not node.is_data), default=1)
    batch = max(1, BATCH_ELEMENTS // max(largest, 1))
    if draws <= batch:
        return _run(order, roots, needed)
    results: list[np.ndarray] = []
    for start in range(0, draws, batch):
        rows = slice(start, start + batch)
        parts = _run(
            order, roots, {n: value if len(value) == 1 else value[rows] for n, value in needed.items()}
        )
        results = results or [np.empty((draws, *part.shape[1:]), part.dtype) for part in parts]
        for at, part in enumerate(parts):
            results[at] = results[at].astype(np.promote_types(results[at].dtype, part.dtype), copy=False)
            results[at][rows] = part
    return results


def evaluate_once(root: Node, values: Mapping[Node, np.ndarray]) -> np.ndarray:
    """The value of a node at one point."""
    return evaluate([root], {node: np.asarray(value)[None] for node, value in values.items()})[0][0]
