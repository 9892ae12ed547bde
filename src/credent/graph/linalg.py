"""Cholesky factors and triangular solves, for one matrix or a stack of them, and what is built on them."""

import numpy as np

from credent.errors import ShapeError
from credent.graph.evaluate import evaluate
from credent.graph.node import PRIMITIVES, Node, Primitive, as_node, make
from credent.graph.structural import expand


def require_square(matrix: Node, caller: str) -> None:
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ShapeError(f"{caller} needs a square matrix, but got shape {matrix.shape}.")


def cholesky(matrix: Node) -> Node:
    """The lower factor, from the lower triangle. It is NaN if the matrix is not positive definite."""
    matrix = as_node(matrix)
    require_square(matrix, "np.linalg.cholesky")
    return make("cholesky", (matrix,), matrix.shape, matrix.axes)


def _cholesky(node: Node, matrices: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrices.astype(float))
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full(matrices.shape, np.nan)
        return np.stack([_cholesky(node, matrix) for matrix in matrices])


def _flip(matrix: Node) -> Node:
    return np.swapaxes(matrix, -1, -2)


def _cholesky_pullback(factor: Node, g: Node, position: int) -> Node:
    # Murray, "Differentiation of the Cholesky decomposition" (arXiv 1602.07527).
    size = factor.shape[-1]
    half_lower = np.tri(size) - 0.5 * np.eye(size)
    inner = (_flip(factor) @ (g * np.tri(size))) * half_lower
    both_sides = solve_lower(factor, _flip(solve_lower(factor, inner, transposed=True)), transposed=True)
    return (both_sides + _flip(both_sides)) * half_lower


def solve_lower(factor: Node, right: Node, transposed: bool = False) -> Node:
    """The matrix x with `factor @ x == right`, or `factor.T @ x == right`, for a lower triangle."""
    require_square(factor, "A triangular solve")
    stack = np.broadcast_shapes(factor.shape[:-2], right.shape[:-2])
    factor, right = expand(factor, stack + factor.shape[-2:]), expand(right, stack + right.shape[-2:])
    return make("solve_lower", (factor, right), right.shape, right.axes, attr=transposed)


def _solve_lower(node: Node, factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    # Substitution, row by row, for all draws and all matrices of the stack at once.
    size = factor.shape[-1]
    x = np.zeros((max(len(factor), len(right)), *right.shape[1:]))
    matrix = factor.mT if node.attr else factor
    for row in reversed(range(size)) if node.attr else range(size):
        known = slice(row + 1, size) if node.attr else slice(0, row)
        covered = (matrix[..., row : row + 1, known] @ x[..., known, :])[..., 0, :]
        x[..., row, :] = (right[..., row, :] - covered) / matrix[..., row, row, None]
    return x


def _solve_lower_pullback(x: Node, g: Node, position: int) -> Node:
    factor = x.args[0]
    by_right = solve_lower(factor, g, not x.attr)
    if position == 1:
        return by_right
    return -(x @ _flip(by_right) if x.attr else by_right @ _flip(x)) * np.tri(factor.shape[-1])


def _lower_inverse(node: Node, factors: np.ndarray) -> np.ndarray:
    whiteners = np.linalg.inv(factors)
    return np.tril(whiteners.mT @ whiteners)


def normal_exponent(covariance: Node, residuals: Node) -> Node:
    """The log density of zero-mean normal columns, less its constant.

    Its derivative needs only the covariance's inverse, at a sixth of the cost of going back through a factor.
    """
    return make("normal_exponent", (covariance, residuals), ())


def _exponent_by_factor(node: Node, graph: object = None) -> Node:
    factor, residuals = cholesky(node.args[0]), node.args[1]
    scores = solve_lower(factor, residuals)
    return -0.5 * np.sum(scores * scores) - residuals.shape[1] * np.sum(np.log(np.diagonal(factor)))


def _normal_exponent(node: Node, *arrays: np.ndarray) -> np.ndarray:
    return evaluate([_exponent_by_factor(node)], dict(zip(node.args, arrays, strict=True)))[0]


def _normal_exponent_pullback(node: Node, g: Node, position: int) -> Node:
    factor, (size, count) = cholesky(node.args[0]), node.args[1].shape
    pulls = solve_lower(factor, solve_lower(factor, node.args[1]), transposed=True)
    if position == 1:
        return -g * pulls
    inverse = make("lower_inverse", (factor,), factor.shape)
    return g * (pulls @ pulls.T - count * inverse) * (np.tri(size) - 0.5 * np.eye(size))


PRIMITIVES.update(
    normal_exponent=Primitive(_normal_exponent, _normal_exponent_pullback, _exponent_by_factor),
    # The lower triangle of the inverse of the matrix whose factor is given. It arises only in a derivative.
    lower_inverse=Primitive(_lower_inverse, lambda *_: None),
    cholesky=Primitive(_cholesky, _cholesky_pullback),
    solve_lower=Primitive(_solve_lower, _solve_lower_pullback),
)
