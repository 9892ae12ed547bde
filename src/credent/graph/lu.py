"""Solves, inverses and determinants of any square matrix, or stack of them, by LU with row pivoting.

The factors have no derivative of their own. What uses them takes the matrix too, and is differentiated in it.
"""

from typing import Any, NamedTuple

import numpy as np

from credent.errors import ShapeError
from credent.graph.axes import PLAIN, broadcast, merge
from credent.graph.linalg import require_square
from credent.graph.node import PRIMITIVES, Node, Primitive, as_node, data, make
from credent.graph.structural import expand, plain, reshape

LU_OPS = ("lu", "solve_lu", "log_abs_det")


class SignAndLog(NamedTuple):
    sign: Node
    logabsdet: Node


def _factors(matrix: Node) -> Node:
    """L below the diagonal and U from it up. One more row says which row each was swapped with."""
    size = matrix.shape[-1]
    return make("lu", (matrix,), (*matrix.shape[:-2], size + 1, size), (*matrix.axes[:-2], PLAIN, PLAIN))


def _lu(node: Node, matrices: np.ndarray) -> np.ndarray:
    size = matrices.shape[-1]
    work = matrices.astype(float).reshape(-1, size, size)
    each, swaps = np.arange(len(work)), np.empty((len(work), 1, size))
    for at in range(size):
        swaps[:, 0, at] = best = at + np.abs(work[:, at:, at]).argmax(axis=1)
        work[each, at], work[each, best] = work[each, best], work[each, at]
        pivot, rest = work[:, at, at, None], slice(at + 1, size)
        work[:, rest, at] /= np.where(pivot == 0, 1.0, pivot)
        work[:, rest, rest] -= work[:, rest, at, None] * work[:, at, None, rest]
    return np.concatenate([work, swaps], axis=1).reshape(len(matrices), *node.shape)


def _solve_lu(node: Node, matrices: np.ndarray, factors: np.ndarray, right: np.ndarray) -> np.ndarray:
    size, shape = node.shape[-2], (max(len(factors), len(right)), *node.shape)
    x = np.array(np.broadcast_to(right, shape), float, order="C").reshape(-1, *shape[-2:])
    factors = np.broadcast_to(factors, (*shape[:-2], size + 1, size)).reshape(len(x), size + 1, size)
    each = np.arange(len(x))
    for row in range(size):
        other = factors[:, size, row].astype(int)
        x[each, row], x[each, other] = x[each, other], x[each, row]
    for row in range(size):
        x[:, row] -= (factors[:, row, None, :row] @ x[:, :row])[:, 0]
    for row in reversed(range(size)):
        x[:, row] -= (factors[:, row, None, row + 1 :] @ x[:, row + 1 :])[:, 0]
        x[:, row] /= factors[:, row, row, None]
    return x.reshape(shape)


def _solved(matrix: Node, right: Node) -> Node:
    stack, axes = broadcast([(part.shape[:-2], part.axes[:-2]) for part in (matrix, right)])
    rows = merge(matrix.axes[-2], right.axes[-2])
    parts = matrix, _factors(matrix), right
    args = [expand(part, stack + part.shape[-2:], axes + part.axes[-2:]) for part in parts]
    # Entries of the solution go with the columns. Those are the rows too, unless they are marked otherwise.
    columns = rows if matrix.axes[-1] == PLAIN and rows.levels is None else matrix.axes[-1]
    return make("solve_lu", args, args[2].shape, (*axes, columns, right.axes[-1]))


def _solve_pullback(x: Node, g: Node, position: int) -> Node | None:
    if position == 1:
        return None
    by_right = plain(_solved(np.swapaxes(plain(x.args[0]), -1, -2), plain(g)))
    return by_right if position == 2 else -(by_right @ np.swapaxes(plain(x), -1, -2))


def solve(a: Any, b: Any) -> Node:
    """The x with `a @ x == b`. It is not finite if `a` is singular."""
    a, b = as_node(a), as_node(b)
    require_square(a, "np.linalg.solve")
    if not b.ndim or b.shape[max(-2, -b.ndim)] != a.shape[-1]:
        raise ShapeError(
            f"np.linalg.solve got shapes {a.shape} and {b.shape}. Give a vector of length {a.shape[-1]} "
            "second, or a matrix with that many rows."
        )
    if b.ndim > 1:
        return _solved(a, b)
    x = _solved(a, reshape(b, (*b.shape, 1), (*b.axes, PLAIN)))
    return reshape(x, x.shape[:-1], x.axes[:-1])


def inv(a: Node) -> Node:
    require_square(a, "np.linalg.inv")
    return reshape(_solved(a, data(np.eye(a.shape[-1]))), a.shape, (*a.axes[:-2], a.axes[-1], a.axes[-2]))


def _log_abs_det(node: Node, matrices: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return np.log(np.abs(np.diagonal(factors, axis1=-2, axis2=-1))).sum(axis=-1)


def _log_abs_det_pullback(node: Node, g: Node, position: int) -> Node | None:
    if position == 1:
        return None
    return plain(g, (*g.shape, 1, 1)) * np.swapaxes(inv(plain(node.args[0])), -1, -2)


def slogdet(a: Node) -> SignAndLog:
    require_square(a, "np.linalg.slogdet")
    factors, places = _factors(a), np.arange(a.shape[-1])
    pivots, swaps = np.linalg.diagonal(plain(factors)), plain(factors)[..., len(places), :]
    flips = np.sum((pivots < 0) != (swaps != places), axis=-1)
    sign = np.where(np.any(pivots == 0, axis=-1), 0.0, 1.0 - 2.0 * (flips % 2))
    shape, axes = a.shape[:-2], a.axes[:-2]
    return SignAndLog(reshape(as_node(sign), shape, axes), make("log_abs_det", (a, factors), shape, axes))


def det(a: Node) -> Node:
    require_square(a, "np.linalg.det")
    sign, logarithm = slogdet(a)
    return sign * np.exp(logarithm)


PRIMITIVES.update(
    lu=Primitive(_lu, lambda node, g, position: None),
    solve_lu=Primitive(_solve_lu, _solve_pullback),
    log_abs_det=Primitive(_log_abs_det, _log_abs_det_pullback),
)
