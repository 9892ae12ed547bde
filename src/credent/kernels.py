"""Covariance functions for Gaussian processes, of graph values or plain arrays.

Each gives the matrix of covariances between the rows of `x`, or between those and the rows of `other`.
Points have shape (n,) or (n, d), and a length scale is one number or one for each of the d dimensions.
"""

import math
from typing import Any

import numpy as np

from credent.errors import ModelError, ShapeError
from credent.graph.node import Node

__all__ = ["linear", "matern12", "matern32", "matern52", "periodic", "squared_exponential"]


def _array(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(isinstance(part, Node) for part in value):
        return np.stack(value)
    return value if isinstance(value, Node) else np.asarray(value, float)


def _pairs(x: Any, other: Any) -> tuple[Any, Any]:
    """The two sets of points, shaped to broadcast to (n, m, d)."""
    first, second = _array(x), _array(x if other is None else other)
    if first.ndim not in (1, 2) or second.ndim not in (1, 2) or first.shape[1:] != second.shape[1:]:
        shapes = f"shape {first.shape}" if other is None else f"shapes {first.shape} and {second.shape}"
        raise ShapeError(f"A kernel takes points of shape (n,), or (n, d) with one d, but got {shapes}.")
    if first.ndim == 1:
        return first[:, None, None], second[None, :, None]
    return first[:, None, :], second[None, :, :]


def _scale(name: str, value: Any, dimensions: int) -> Any:
    scale = _array(value)
    if scale.shape not in ((), (1,), (dimensions,)):
        raise ShapeError(
            f"A kernel's {name} has shape {scale.shape}. Give one number, or one for each dimension of the "
            f"points, of which there are {dimensions}."
        )
    known = (scale.value if scale.is_data else 1.0) if isinstance(scale, Node) else scale
    if not np.all(known > 0):
        raise ModelError(f"A kernel's {name} must be positive, but it is {known}.")
    return scale


def _variance(sd: Any) -> Any:
    sd = _array(sd)
    if sd.size != 1:
        raise ShapeError(
            f"A kernel's sd is one number, but it has shape {sd.shape}. For one a row, multiply the kernel "
            "by sd[:, None] * sd[None, :]."
        )
    return sd * sd


def _scaled_sum(terms: Any, length_scale: Any) -> Any:
    """The sum over dimensions of terms / length_scale**2."""
    scale = _scale("length_scale", length_scale, terms.shape[-1])
    if scale.size == 1:
        # With known points this sum is done once, and not at each value of the length scale.
        return np.sum(terms, axis=-1) / (scale * scale)
    return np.sum(terms / (scale * scale), axis=-1)


def _squared_distance(x: Any, other: Any, length_scale: Any) -> Any:
    first, second = _pairs(x, other)
    return _scaled_sum(np.square(first - second), length_scale)


def _root(squared: Any) -> Any:
    # The square root has an infinite slope at 0, which would make the gradient NaN where points coincide.
    coincide = squared == 0
    return np.where(coincide, 0.0, np.sqrt(np.where(coincide, 1.0, squared)))


def _distance(x: Any, other: Any, length_scale: Any) -> Any:
    first, second = _pairs(x, other)
    scale = _scale("length_scale", length_scale, first.shape[-1])
    if scale.size == 1:
        return _root(np.sum(np.square(first - second), axis=-1)) / abs(scale)
    return _root(_scaled_sum(np.square(first - second), scale))


def squared_exponential(x: Any, other: Any = None, *, length_scale: Any = 1.0, sd: Any = 1.0) -> Any:
    """sd**2 * exp(-r**2 / 2), where r is the distance in length scales."""
    return _variance(sd) * np.exp(-0.5 * _squared_distance(x, other, length_scale))


def matern12(x: Any, other: Any = None, *, length_scale: Any = 1.0, sd: Any = 1.0) -> Any:
    """sd**2 * exp(-r), where r is the distance in length scales."""
    return _variance(sd) * np.exp(-_distance(x, other, length_scale))


def matern32(x: Any, other: Any = None, *, length_scale: Any = 1.0, sd: Any = 1.0) -> Any:
    """sd**2 * (1 + s) * exp(-s), where s is sqrt(3) times the distance in length scales."""
    s = math.sqrt(3) * _distance(x, other, length_scale)
    return _variance(sd) * (1.0 + s) * np.exp(-s)


def matern52(x: Any, other: Any = None, *, length_scale: Any = 1.0, sd: Any = 1.0) -> Any:
    """sd**2 * (1 + s + s**2 / 3) * exp(-s), where s is sqrt(5) times the distance in length scales."""
    s = math.sqrt(5) * _distance(x, other, length_scale)
    return _variance(sd) * (1.0 + s + s * s / 3.0) * np.exp(-s)


def periodic(x: Any, other: Any = None, *, period: Any, length_scale: Any = 1.0, sd: Any = 1.0) -> Any:
    """sd**2 * exp(-2 * sum(sin(pi * (x - other) / period)**2 / length_scale**2)), summing over dimensions."""
    first, second = _pairs(x, other)
    sines = np.sin(math.pi * (first - second) / _scale("period", period, first.shape[-1]))
    return _variance(sd) * np.exp(-2.0 * _scaled_sum(sines * sines, length_scale))


def linear(x: Any, other: Any = None, *, length_scale: Any = 1.0, sd: Any = 1.0) -> Any:
    """sd**2 * sum(x * other / length_scale**2): a line through the origin, with random slopes."""
    first, second = _pairs(x, other)
    return _variance(sd) * _scaled_sum(first * second, length_scale)
