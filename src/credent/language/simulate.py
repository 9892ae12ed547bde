"""Ancestral draws: each variable in turn, given the draws of its parents."""

import math
from collections.abc import Mapping

import numpy as np

from credent.blocks import VALUES_IN_A_BLOCK, VALUES_IN_CACHE, blocks_of
from credent.cores import on_all_cores
from credent.distributions.base import Distribution
from credent.errors import ModelError, blaming
from credent.graph.axes import Shape
from credent.graph.elementwise import align
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, ancestors, data
from credent.language.statement import Statement
from credent.language.trace import Declaration

Values = dict[Node, np.ndarray]
# A shared expression with more elements than this is computed again instead of being kept for every draw.
_LARGEST_KEPT = 64
_LARGEST_BATCH, _MOST_QUICK_NODES = 4 * VALUES_IN_A_BLOCK, 100


def keep_shared(item: Declaration, values: Values) -> None:
    """Add the values of the expressions that later declarations build on, as a loop that carries one does."""
    shared = item.lineage.shared
    nodes = [node for node in ancestors(item.roots, values) if node in shared and node.size <= _LARGEST_KEPT]
    if nodes:
        values.update(zip(nodes, evaluate(nodes, values), strict=True))


def bound(distribution: Distribution, values: Mapping[Node, np.ndarray], rank: int) -> Distribution:
    """The distribution at each draw. Its parameters are data, with an axis of draws and `rank` more."""
    nodes = distribution.nodes()
    known = dict(zip(nodes, evaluate(nodes, values), strict=True))
    return distribution.map(lambda node, own: data(align(known[node], rank + own)))


def _batches(distribution: Distribution, shape: Shape, order: list[Node], count: int) -> list[slice]:
    """Batches stay in the cache, unless each costs many steps of Python, which large ones share out."""
    largest = max([1, *(node.size for node in distribution.nodes() if not node.is_data)])
    width = max(largest, math.prod(shape))
    if distribution.is_drawn_in_steps:
        return blocks_of(count, largest, _LARGEST_BATCH)
    if count * width <= VALUES_IN_A_BLOCK:
        return [slice(0, count)]
    is_slow = len(order) > _MOST_QUICK_NODES or any(node.op == "scan" for node in order)
    return blocks_of(count, width, _LARGEST_BATCH if is_slow else VALUES_IN_CACHE)


def draw_from(
    distribution: Distribution,
    shape: Shape,
    values: Mapping[Node, np.ndarray],
    count: int,
    rng: np.random.Generator,
    threads: int | None = 1,
) -> np.ndarray:
    """`count` draws of a value of this shape, in batches so that the parameters never take much memory.

    Each of several batches has a stream of its own, so `threads` (None for one a core) changes no draw.
    """
    rank = len(shape) - len(distribution.event()[0])
    order = ancestors(distribution.nodes(), values)
    parents = [
        node for node in (*distribution.nodes(), *(a for n in order for a in n.args)) if node in values
    ]

    def drawn(rows: slice, stream: np.random.Generator) -> np.ndarray:
        at_draws = bound(
            distribution, {p: values[p] if len(values[p]) == 1 else values[p][rows] for p in parents}, rank
        )
        at_draws.check()
        return at_draws.draw(stream, (rows.stop - rows.start, *shape[:rank]))

    result = np.empty((count, *shape), np.int64 if distribution.support.kind == "int" else float)
    batches = _batches(distribution, shape, order, count)
    if len(batches) == 1:
        result[:] = drawn(batches[0], rng)
        return result
    seeds = rng.integers(1 << 63, size=len(batches))

    def fill(at: int) -> None:
        result[batches[at]] = drawn(batches[at], np.random.Generator(np.random.SFC64(seeds[at])))

    on_all_cores(fill, range(len(batches)), threads)
    return result


def draw(
    item: Declaration,
    shape: Shape,
    values: Values,
    count: int,
    rng: np.random.Generator,
    threads: int | None = 1,
) -> np.ndarray:
    assert item.distribution is not None
    with blaming(item):
        keep_shared(item, values)
        return draw_from(item.distribution, shape, values, count, rng, threads)


def simulate(statement: Statement, count: int, rng: np.random.Generator) -> Values:
    """Draws from the prior. Observed variables are drawn too, in the shape of their observations."""
    values: Values = {}
    for name, item in statement.joint.declarations.items():
        if item.is_factor:
            raise ModelError(f"{item} is a factor, from which nothing can be drawn. Use fit() on this model.")
        if item.distribution is not None:
            node = statement.variable(name)
            values[node] = draw(item, node.shape, values, count, rng, threads=None)
    return values
