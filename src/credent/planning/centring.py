"""Learned centring: coordinates in which a hierarchy has no funnel, however much data each group has.

Take an effect with prior location m and scale s, both random. Suppose the rest of the model pulls on it
as the normal likelihood exp(h x - q x² / 2) would. Given m and s, the effect is then normal too, and the
sampler's coordinate u is its standard score:

    x = m + s z,    z = w (u + w s (h - q m)),    w = 1 / sqrt(1 + q s²).

With no information, q = 0, this is the non-centred form; with much, it is the centred form. Warm-up
measures q and h for each element. Any values give the same posterior, since this is only a change of
variables, and they are frozen before draws are kept.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from credent.distributions.base import Distribution
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, data, variable

_PROBES = 8
_PROBE_STEP = 1e-4
_FURTHEST_PULL = 3.0


class Sampler(Protocol):
    rng: np.random.Generator

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def set(self, setting: Node, value: np.ndarray) -> None: ...


def _shrinkage(location: Any, scale: Any, precision: Any, pull: Any) -> tuple[Any, Any]:
    """w, and the value of u at which z is 0, negated. It serves both graphs and arrays."""
    width = 1.0 / np.sqrt(1.0 + precision * (scale * scale))
    return width, width * scale * (pull - precision * location)


@dataclass(frozen=True, eq=False)
class Centred:
    """One variable in learned coordinates."""

    free: Node
    location: Node
    scale: Node
    precision: Node
    pull: Node
    score: Node
    log_jacobian: Node
    # The distribution with location 0 and scale 1.
    standard: Distribution


def standardise(distribution: Distribution, size: int) -> tuple[Distribution, Node, Node] | None:
    """The standard form, location and scale of a distribution that can gain from learned centring."""
    parts = distribution.location_scale()
    if parts is None:
        return None
    location, scale = parts
    uses = [sum(node is part for node in distribution.nodes()) for part in parts]
    if uses != [1, 1] or (scale.is_data and (location.is_data or size == 1)):
        return None
    standard = distribution.map(
        lambda node, _: data(0.0) if node is location else data(1.0) if node is scale else node
    )
    return standard, location, scale


def centre(free: Node, standard: Distribution, location: Node, scale: Node) -> Centred:
    precision, pull = variable("precision", free.shape), variable("pull", free.shape)
    width, shift = _shrinkage(location, scale, precision, pull)
    jacobian = -0.5 * np.log(1.0 + precision * (scale * scale))
    return Centred(free, location, scale, precision, pull, width * (free + shift), jacobian, standard)


class Centring:
    """Holds the settings of all centred variables, and improves them from warm-up draws."""

    def __init__(self, variables: list[Centred], columns: dict[Node, slice]) -> None:
        self.variables, self._columns = variables, columns
        self.settings = {node: np.zeros(node.shape) for v in variables for node in (v.precision, v.pull)}

    def bind(self, draws: np.ndarray) -> dict[Node, np.ndarray]:
        """The value of every free variable and setting, for evaluating graphs at (draw, coordinate) positions."""
        free = {
            node: draws[:, columns].reshape(len(draws), *node.shape)
            for node, columns in self._columns.items()
        }
        return free | {node: value[None] for node, value in self.settings.items()}

    def _curvature(self, v: Centred, at: np.ndarray, base: np.ndarray, sampler: Sampler) -> np.ndarray:
        """Minus the second derivative in each of a variable's coordinates, all nudged at once.

        That is exact for group effects, which do not interact. Random signs average out any that do.
        """
        columns = self._columns[v.free]
        nudge = _PROBE_STEP * (2.0 * sampler.rng.integers(2, size=(len(at), v.free.size)) - 1.0)
        moved = at.copy()
        moved[:, columns] += nudge
        return (base[:, columns] - sampler.evaluate(moved)[1][:, columns]) / nudge

    def learn(self, draws: np.ndarray, gradients: np.ndarray, sampler: Sampler) -> np.ndarray:
        count = len(draws)
        roots = [
            np.broadcast_to(node, v.free.shape)
            for v in self.variables
            for node in (v.location, v.scale, v.score)
        ]
        found = [array.reshape(len(array), -1) for array in evaluate(roots, self.bind(draws))]
        probes = np.linspace(0, count - 1, _PROBES).astype(int)
        base, result, learned = sampler.evaluate(draws[probes])[1], draws.copy(), {}
        with np.errstate(all="ignore"):
            for v, location, scale, score in zip(
                self.variables, found[::3], found[1::3], found[2::3], strict=True
            ):
                columns = self._columns[v.free]
                old_precision, old_pull = self.settings[v.precision].ravel(), self.settings[v.pull].ravel()
                spread = np.broadcast_to(
                    scale * _shrinkage(location, scale, old_precision, old_pull)[0], score.shape
                )
                # Were q and h right, u would have gradient -u and curvature 1. The errors correct them,
                # each weighted by how much u could feel the likelihood at that draw.
                excess = self._curvature(v, draws[probes], base, sampler) - 1.0
                precision = np.maximum(
                    old_precision + excess.sum(axis=0) / (spread[probes] ** 2).sum(axis=0), 0.0
                )
                value = location + scale * score
                errors = spread * (
                    gradients[:, columns] + draws[:, columns] + spread * (precision - old_precision) * value
                )
                pull = old_pull + errors.sum(axis=0) / (spread**2).sum(axis=0)
                # A pull with no precision to hold it would drag the effect away as the scale grows.
                lowest, highest = value.min(axis=0), value.max(axis=0)
                reach = _FURTHEST_PULL * (highest - lowest)
                pull = np.clip(pull, precision * (lowest - reach), precision * (highest + reach))
                width, shift = _shrinkage(location, scale, precision, pull)
                moved = score / width - shift
                is_sound = np.isfinite(moved).all(axis=0)
                result[:, columns] = np.where(is_sound, moved, draws[:, columns])
                learned[v.precision] = np.where(is_sound, precision, old_precision).reshape(v.free.shape)
                learned[v.pull] = np.where(is_sound, pull, old_pull).reshape(v.free.shape)
        self.settings = learned
        for node, value in learned.items():
            sampler.set(node, value)
        return result
