"""Coordinates for the common level of a set of group effects, which an intercept can cancel.

Data may pin down the differences between J effects and say nothing of their level t, because adding to all
of them and taking as much from an intercept changes no prediction. The level then keeps its prior spread,
s / sqrt(J), and with few groups that is a funnel. Two changes of variables remove it:

- The effects' coordinates are widened along their level, by sqrt((1 + k s²) / (1 + r s²)). Here k is the
  precision with which the data hold an effect, and r is what remains when intercepts are free to move.
- Each intercept is its own coordinate plus a multiple of t.

As with centring, warm-up learns the constants, and any values of them give the same posterior.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credent.graph.node import Node, variable

Settings = dict[Node, np.ndarray]


def _widening(scale: Any, held: Any, remaining: Any) -> Any:
    """It serves both graphs and arrays."""
    return np.sqrt((1.0 + held * (scale * scale)) / (1.0 + remaining * (scale * scale)))


class Effects(NamedTuple):
    """What warm-up saw of one set of effects, by (draw, element) but for the precision."""

    deviations: np.ndarray
    scale: np.ndarray
    # The derivative of the rest of the model with respect to each effect.
    slopes: np.ndarray
    precision: np.ndarray


def level_weights(precision: np.ndarray) -> np.ndarray:
    total = precision.sum()
    return precision / total if 0.0 < total < np.inf else np.full(len(precision), 1.0 / len(precision))


class Offset:
    """The widening of one set of effects, whose scale is a single number."""

    def __init__(self, free: Node, scale: Node) -> None:
        self.free, self.direction = free, variable("direction", free.shape)
        self.held, self.remaining = variable("held"), variable("remaining")
        factor = _widening(np.reshape(scale, ()), self.held, self.remaining)
        self.widened = free + self.direction * ((factor - 1.0) * np.sum(self.direction * free))
        self.log_jacobian = np.log(factor)

    def level(self, deviations: Node) -> Node:
        return np.sum(self.direction * self.direction * deviations)


@dataclass(frozen=True, eq=False)
class Intercept:
    """Any unbounded variable that may cancel levels, with its multiple of each."""

    free: Node
    multiples: list[Node]
    value: Node


def intercept(free: Node, levels: list[Node]) -> Intercept:
    multiples = [variable("multiple", free.shape) for _ in levels]
    value = sum((multiple * level for multiple, level in zip(multiples, levels, strict=True)), free)
    return Intercept(free, multiples, value)


def neutral_settings(offsets: list[Offset], intercepts: list[Intercept]) -> Settings:
    """The settings at which both changes of variables do nothing."""
    nodes = [node for offset in offsets for node in (offset.direction, offset.held, offset.remaining)]
    nodes += [multiple for one in intercepts for multiple in one.multiples]
    return {node: np.zeros(node.shape) for node in nodes}


def _regress(outcomes: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Least-squares slopes, which are all zero if any number is not finite."""
    outcomes, predictors = outcomes - outcomes.mean(axis=0), predictors - predictors.mean(axis=0)
    lengths = np.linalg.norm(predictors, axis=0)
    lengths[lengths == 0.0] = 1.0
    if not (np.isfinite(lengths).all() and np.isfinite(outcomes).all()):
        return np.zeros((predictors.shape[1], outcomes.shape[1]))
    return np.linalg.lstsq(predictors / lengths, outcomes, rcond=1e-6)[0] / lengths[:, None]


def learn_offsets(
    seen: dict[Offset, Effects],
    intercepts: list[Intercept],
    columns: dict[Node, slice],
    draws: np.ndarray,
    gradients: np.ndarray,
) -> Settings:
    """New settings, from draws and gradients under the neutral ones. The draws are moved in place.

    For a normal likelihood, the gradient along a level is a linear function of the intercepts' gradients
    and the levels. Its slopes are the multiples and the remaining precision, free of sampling error.
    """
    levels = np.column_stack([e.deviations @ level_weights(e.precision) for e in seen.values()])
    slopes = _regress(
        np.column_stack([effects.slopes.sum(axis=1) for effects in seen.values()]),
        np.column_stack([levels, *(gradients[:, columns[one.free]] for one in intercepts)]),
    )
    learned = {}
    for at, (offset, effects) in enumerate(seen.items()):
        direction, held = np.sqrt(level_weights(effects.precision)), effects.precision.mean()
        remaining = np.clip(-slopes[at, at] / len(direction), 0.0, held)
        own = draws[:, columns[offset.free]]
        narrowing = 1.0 / _widening(effects.scale, held, remaining) - 1.0
        own += np.nan_to_num(narrowing * (own @ direction)[:, None]) * direction
        learned[offset.direction] = direction.reshape(offset.free.shape)
        learned[offset.held], learned[offset.remaining] = np.array(held), np.array(remaining)
    row = len(seen)
    for one in intercepts:
        multiples, row = -slopes[row : row + one.free.size].T, row + one.free.size
        draws[:, columns[one.free]] -= np.nan_to_num(levels @ multiples)
        learned |= zip(one.multiples, multiples.reshape(len(seen), *one.free.shape), strict=True)
    return learned
