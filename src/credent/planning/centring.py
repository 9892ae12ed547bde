"""Learned centring: coordinates in which a hierarchy has no funnel, however much data each group has.

Take an effect with prior location m and scale s, both random. Suppose the rest of the model pulls on it
as the normal likelihood exp(h x - q x² / 2) would. Given m and s, the effect is then normal too, and the
sampler's coordinate u is its standard score:

    x = m + s z,    z = w (u + w s (h - c q m)),    w = 1 / sqrt(1 + q s²).

With no information, q = 0, this is the non-centred form; with much, it is the centred form. The coupling c
is 1, or less where other variables move to cancel m. Warm-up measures q and h for each element, and c for
each variable. Any values give the same posterior, since this is only a change of variables, and they are
frozen before draws are kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Protocol

import numpy as np

from credent.distributions.base import Distribution
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, data, variable
from credent.planning.offsets import (
    Effects,
    Intercept,
    Offset,
    Settings,
    learn_offsets,
    level_weights,
    neutral_settings,
)

_PROBES = 8
_PROBE_STEP = 1e-4
_FURTHEST_PULL = 3.0
# Where effects compete, the data hold each less firmly than they would with the others fixed.
_SHARE_OF_PRECISION = 0.3


class Sampler(Protocol):
    rng: np.random.Generator

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def set(self, setting: Node, value: np.ndarray) -> None: ...


@dataclass(frozen=True)
class Window:
    """Warm-up draws and their gradients, by (draw, coordinate), and what has been learned from them."""

    centring: "Centring"
    sampler: Sampler
    draws: np.ndarray
    gradients: np.ndarray
    # The few draws at which second derivatives are measured.
    probes: np.ndarray
    # The draws in the new coordinates.
    moved: np.ndarray
    effects: dict[Offset, Effects]
    # By coordinate: the precision of an effect that competes with others, if the sampler knows it, or NaN.
    precisions: np.ndarray
    # The values of each `Centred`'s parts.
    parts: dict["Centred", list[np.ndarray]]

    def nudges(self, size: int) -> np.ndarray:
        """Small steps in all elements at once, for each probe.

        They give exact second derivatives for group effects, which do not interact. Random signs average
        out any that do.
        """
        return _PROBE_STEP * (2.0 * self.sampler.rng.integers(2, size=(len(self.probes), size)) - 1.0)

    def change_in_gradient(self, columns: slice, steps: np.ndarray) -> np.ndarray:
        stepped = self.draws[self.probes]
        stepped[:, columns] += steps
        return self.sampler.evaluate(stepped)[1][:, columns] - self.gradients[self.probes, columns]


class Learner(Protocol):
    """Coordinates for one variable. In terms of them, `score` has the prior's standard form."""

    free: Node
    score: Node
    log_jacobians: list[Node]
    settings: list[Node]

    def learn(self, window: Window) -> Settings:
        """New settings. The draws in the new coordinates are written to the window."""
        ...


def held_pull(pull: np.ndarray, precision: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """A pull with no precision to hold it would drag the effect away as the scale grows."""
    lowest, highest = reached.min(axis=0), reached.max(axis=0)
    reach = _FURTHEST_PULL * (highest - lowest)
    return np.clip(pull, precision * (lowest - reach), precision * (highest + reach))


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", *np.broadcast_arrays(values, weights)) / weights.sum(axis=0)


def _pull_and_coupling(
    forces: np.ndarray, precision: np.ndarray, anchor: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """h and c, by weighted least squares on forces = h - c q anchor."""
    mean_anchor = _weighted_mean(anchor, weights)
    swing = np.broadcast_to(precision * (anchor - mean_anchor), forces.shape)
    weighted = weights * swing
    variation = np.vdot(weighted, swing)
    slope = -np.vdot(weighted, forces) / variation
    coupling = float(np.clip(slope, 0.0, 1.0)) if np.isfinite(slope) else 1.0
    return _weighted_mean(forces, weights) + coupling * precision * mean_anchor, coupling


def _width(scale: Any, precision: Any) -> Any:
    """w. It serves both graphs and arrays."""
    return 1.0 / np.sqrt(1.0 + precision * (scale * scale))


class Centred:
    """A free variable in learned coordinates, or with `row` one entry along its first axis.

    With an `offset`, an intercept is taken to cancel the location, which then plays no part here.
    """

    def __init__(
        self, free: Node, location: Node, scale: Node, offset: Offset | None = None, row: int | None = None
    ) -> None:
        u = offset.widened if offset else free if row is None else free[row]
        self.free, self.shape, self.scale, self.offset = free, u.shape, scale, offset
        self.elements = slice((row or 0) * u.size, ((row or 0) + 1) * u.size)
        self.precision, self.pull = variable("precision", u.shape), variable("pull", u.shape)
        self.settings = [self.precision, self.pull]
        self.location, self.coupling, force = data(0.0), None, self.pull
        if not (offset or location.is_data):
            self.location, self.coupling = location, variable("coupling")
            self.settings.append(self.coupling)
            force = force - self.precision * (self.coupling * location)
        width = _width(scale, self.precision)
        self.score = width * (u + width * scale * force)
        self.log_jacobians = [-0.5 * np.log(1.0 + self.precision * (scale * scale))]
        self.log_jacobians += [offset.log_jacobian] if offset else []

    def parts(self) -> list[Node]:
        parts = self.location, self.scale, self.score
        return [part if part.size == 1 else np.broadcast_to(part, self.shape) for part in parts]

    def _measure(
        self, window: Window, columns: slice, location: np.ndarray, scale: np.ndarray, score: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """q, h and c."""
        settings = window.centring.settings
        old_precision, old_pull = (settings[node].ravel() for node in (self.precision, self.pull))
        old_coupling = 0.0 if self.coupling is None else settings[self.coupling]
        spread = np.broadcast_to(scale * _width(scale, old_precision), score.shape)
        deviations, weights = scale * score, spread**2

        # Were q and h right, u would have gradient -u and curvature 1. The errors correct them, each
        # weighted by how much u could feel the likelihood at that draw.
        nudges = window.nudges(len(old_precision))
        curvature = -window.change_in_gradient(columns, nudges) / nudges
        excess = (curvature - 1.0).sum(axis=0) / weights[window.probes].sum(axis=0)
        precision = np.where(np.isfinite(excess), np.maximum(old_precision + excess, 0.0), 0.0)
        errors = np.where(
            weights > 0.0, (window.gradients[:, columns] + window.draws[:, columns]) / spread, 0.0
        )
        slopes = errors + old_pull - old_precision * (old_coupling * location + deviations)
        anchor = -(deviations @ level_weights(precision))[:, None] if self.offset else location
        pull, coupling = _pull_and_coupling(slopes + precision * deviations, precision, anchor, weights)
        if self.offset:
            window.effects[self.offset] = Effects(deviations, scale, slopes, precision)
        return precision, held_pull(pull, precision, deviations + coupling * location), coupling

    def learn(self, window: Window) -> Settings:
        start = window.centring.columns[self.free].start
        columns = slice(start + self.elements.start, start + self.elements.stop)
        location, scale, score = window.parts[self]
        if np.isnan(precision := _SHARE_OF_PRECISION * window.precisions[columns]).any():
            precision, pull, coupling = self._measure(window, columns, location, scale, score)
        else:
            # A pull that suits the competing effects that won lately would be stiff when others win.
            pull, coupling = np.zeros_like(precision), 0.0
        width = _width(scale, precision)
        moved = score / width - width * scale * (pull - precision * (coupling * location))
        # Where the numbers have overflowed, the non-centred form is the safe one.
        is_sound = np.isfinite(moved).all(axis=0)
        window.moved[:, columns] = np.where(is_sound, moved, score)
        precision, pull = np.where(is_sound, precision, 0.0), np.where(is_sound, pull, 0.0)
        values = precision.reshape(self.shape), pull.reshape(self.shape), np.array(coupling)
        return dict(zip(self.settings, values, strict=False))


def standardise(distribution: Distribution, size: int) -> tuple[Distribution, Node, Node] | None:
    """The standard form, location and scale of a distribution that can gain from learned centring."""
    parts = distribution.location_scale()
    if parts is None:
        return None
    location, scale = parts
    uses = [sum(node is part for node in distribution.nodes()) for part in parts]
    is_plain = uses[1] == 1 and (uses[0] == 1 or location.equals(0))
    if not is_plain or (scale.is_data and (location.is_data or size == 1)):
        return None
    standard = distribution.map(
        lambda node, _: data(0.0) if node is location else data(1.0) if node is scale else node
    )
    return standard, location, scale


class Centring:
    """Holds the settings of all centred variables, and improves them from warm-up draws."""

    def __init__(
        self, variables: Sequence[Learner], columns: dict[Node, slice], intercepts: Sequence[Intercept] = ()
    ) -> None:
        self.variables, self.columns, self._intercepts = variables, columns, list(intercepts)
        self._offsets = [v.offset for v in variables if isinstance(v, Centred) and v.offset]
        self.settings = {node: np.zeros(node.shape) for v in variables for node in v.settings}
        self.settings |= neutral_settings(self._offsets, self._intercepts)

    def bind(self, draws: np.ndarray) -> dict[Node, np.ndarray]:
        """Every free variable and setting, for evaluating graphs at (draw, coordinate) positions."""
        free = {
            node: draws[:, columns].reshape(len(draws), *node.shape) for node, columns in self.columns.items()
        }
        return free | {node: value[None] for node, value in self.settings.items()}

    def at(self, nodes: list[Node], draws: np.ndarray, given: Settings | None = None) -> list[np.ndarray]:
        """The values of nodes by (draw, element). `given` adds to what is bound, or overrides it."""
        found = evaluate(nodes, self.bind(draws) | (given or {}))
        return [array.reshape(len(array), -1) for array in found]

    def named_settings(self) -> dict[tuple[str, str, int], Node]:
        """Each setting by its variable, its kind and its turn, which a later trace gives it too."""
        owned = [(v.free, v.settings) for v in self.variables]
        owned += [(each.free, [each.direction, each.held, each.remaining]) for each in self._offsets]
        owned += [(one.free, one.multiples) for one in self._intercepts]
        turns: dict[tuple[str, str], Iterator[int]] = defaultdict(count)
        return {(f.attr, s.attr, next(turns[f.attr, s.attr])): s for f, settings in owned for s in settings}

    def adopt(self, settings: Settings, sampler: Sampler) -> None:
        self.settings = self.settings | settings
        for node, value in settings.items():
            sampler.set(node, value)

    def _without_offsets(self, draws: np.ndarray, sampler: Sampler) -> np.ndarray:
        """Turn offsets off, so that each element answers for itself, and move the draws to match."""
        plain = {offset.free: offset.widened for offset in self._offsets}
        plain |= {one.free: one.value for one in self._intercepts}
        moved = draws.copy()
        for free, value in zip(plain, self.at(list(plain.values()), draws), strict=True):
            moved[:, self.columns[free]] = value
        self.adopt(neutral_settings(self._offsets, self._intercepts), sampler)
        return moved

    def learn(
        self, draws: np.ndarray, gradients: np.ndarray, sampler: Sampler, precisions: np.ndarray | None = None
    ) -> np.ndarray:
        """Choose new settings from (draw, coordinate) arrays, and give the draws in the new coordinates."""
        if self._offsets:
            draws = self._without_offsets(draws, sampler)
            gradients = sampler.evaluate(draws)[1]
        probes = np.linspace(0, len(draws) - 1, _PROBES).astype(int)
        precisions = np.full(draws.shape[1], np.nan) if precisions is None else precisions
        window = Window(self, sampler, draws, gradients, probes, draws.copy(), {}, precisions, {})
        learned: Settings = {}
        with np.errstate(all="ignore"):
            # In one pass, since in a chain of scalars each is computed from all those before it.
            centred = [v for v in self.variables if isinstance(v, Centred)]
            found = iter(self.at([part for v in centred for part in v.parts()], draws))
            window.parts.update((v, list(islice(found, 3))) for v in centred)
            for v in self.variables:
                learned |= v.learn(window)
            if window.effects:
                learned |= learn_offsets(
                    window.effects, self._intercepts, self.columns, window.moved, gradients
                )
        self.adopt(learned, sampler)
        return window.moved
