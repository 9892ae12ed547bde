"""NumPy's products and linear algebra, written in primitives. Each takes NumPy's own arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credent.errors import ShapeError
from credent.graph import lu, structural
from credent.graph.axes import describe, merge
from credent.graph.elementwise import apply
from credent.graph.indexing import getitem
from credent.graph.linalg import cholesky
from credent.graph.node import Node, as_node
from credent.graph.reductions import sum_over
from credent.graph.shaping import Over, rearranged, reshaped


def _trace(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    return sum_over(rearranged(np.diagonal)(x, offset, axis1, axis2), -1)


def _along_rows_of(kernel: Node, x: Node, at: int) -> Node:
    """What a matrix with a row and a column for each row of an input multiplies has one entry a row too."""
    if kernel.ndim < 2 or not kernel.axes[-1].inputs & kernel.axes[-2].inputs or x.is_data:
        return x
    axes = list(x.axes)
    axes[at] = merge(axes[at], kernel.axes[-1])
    return structural.reshape(x, x.shape, tuple(axes))


def _matmul(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if "label" in (a.kind, b.kind):
        return apply("multiply", a, b)
    inner = max(-2, -b.ndim)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[inner]:
        raise ShapeError(
            f"Shapes {describe(a.shape, a.axes)} and {describe(b.shape, b.axes)} cannot be multiplied with "
            "@. The last axis of the first must be as long as the first axis of the second."
        )
    merge(a.axes[-1], b.axes[inner])
    a, b = _along_rows_of(b, a, -1), _along_rows_of(a, b, inner)
    if a.ndim == 2 and b.ndim <= 2:
        return structural.matmul(a, b)
    if b.ndim == 1:
        return sum_over(a * b, -1)
    if a.ndim == 1:
        return structural.matmul(b, a, flip_a=True) if b.ndim == 2 else sum_over(a[:, None] * b, -2)
    return sum_over(a[..., None] * b[..., None, :, :], -2)


def _dot(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    if b.ndim > 2:
        raise ShapeError("np.dot takes vectors and matrices here. Write a @ b for stacks of matrices.")
    return _matmul(a, b) if a.ndim and b.ndim else a * b


def _norm(x: Node, *, axis: Over = None, keepdims: bool = False) -> Node:
    return np.sqrt(sum_over(x * x, axis, keepdims=keepdims))


def _outer(function: Callable[[Any, Any], Node]) -> Callable[[Any, Any], Node]:
    return lambda a, b: function(getitem(as_node(a), (..., *[None] * as_node(b).ndim)), b)


PRODUCT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "norm": _norm,
    "trace": _trace,
    "linalg.trace": lambda x, *, offset=0: _trace(x, offset, -2, -1),
    "vecdot": lambda a, b: sum_over(as_node(a) * b, -1),
    "matmul": _matmul,
    "dot": _dot,
    "outer": lambda a, b: reshaped(as_node(a), -1)[:, None] * reshaped(as_node(b), -1),
    **{f"{f.__name__}.outer": _outer(f) for f in (np.add, np.subtract, np.multiply)},
    "cholesky": cholesky,
    **{f.__name__: f for f in (lu.solve, lu.inv, lu.slogdet, lu.det)},
}
