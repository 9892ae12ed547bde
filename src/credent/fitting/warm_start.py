"""Starts an update's chains where the last fit's ended, with the metric, step size and centring they had."""

from dataclasses import dataclass

import numpy as np

from credent.engines.chains import Chains
from credent.engines.nuts import Coordinates
from credent.graph.axes import Levels, Shape
from credent.planning.start import scatter
from credent.planning.target import Target

# Data that move a coordinate by this many of its old standard deviations may favour another mode, which
# chains that start together would not find.
_SURPRISE = 4.0


@dataclass(frozen=True)
class _Place:
    """Where a variable's free coordinates lie in a position."""

    columns: slice
    shape: Shape
    levels: list[Levels]


@dataclass(frozen=True)
class Tuning:
    """Plain arrays only, so that a posterior keeps no compiled code or workspace alive."""

    places: dict[str, _Place]
    settings: dict[tuple[str, str, int], np.ndarray]
    # By (chain, coordinate).
    positions: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    metric: Coordinates
    step_size: float
    steps_a_draw: float


def _places(target: Target) -> dict[str, _Place]:
    return {
        c.site.name: _Place(
            target.columns[c.free], c.free.shape, [axis.levels for axis in c.site.value.axes if axis.levels]
        )
        for c in target.coordinates
    }


def tuning_of(target: Target, chains: Chains, draws: np.ndarray, statistics: dict[str, np.ndarray]) -> Tuning:
    """`draws` are by (chain, draw, coordinate)."""
    centring, few = target.centring, draws[:, :: max(1, draws.shape[1] // 50)]
    return Tuning(
        _places(target),
        {key: centring.settings[node] for key, node in centring.named_settings().items()},
        draws[:, -1].copy(),
        few.mean(axis=(0, 1)),
        few.std(axis=(0, 1)),
        chains.coordinates,
        float(np.median(statistics["step_size"][:, -1])),
        float(statistics["n_steps"].mean()) / chains.thin,
    )


def _new_positions(old: Shape, new: Shape, before: _Place, after: _Place) -> np.ndarray | None:
    """For each flat position of an old array, its place in a grown one: by label, or else from the start."""
    if len(old) != len(new) or any(a > b for a, b in zip(old, new, strict=True)):
        return None
    by_label = {
        (len(a.labels), len(b.labels)): b.find(a.labels)
        for a, b in zip(before.levels, after.levels, strict=False)
    }
    along = [by_label.get((a, b), np.arange(a)) for a, b in zip(old, new, strict=True)]
    return np.arange(np.prod(new, dtype=int)).reshape(new)[np.ix_(*along)].ravel()


def _matches(old: dict[str, _Place], new: dict[str, _Place]) -> tuple[np.ndarray, np.ndarray]:
    """The old coordinates that are still there, and where each is now."""
    sources, destinations = [np.zeros(0, int)], [np.zeros(0, int)]
    for name in (name for name in old if name in new):
        if (at := _new_positions(old[name].shape, new[name].shape, old[name], new[name])) is not None:
            sources.append(old[name].columns.start + np.arange(len(at)))
            destinations.append(new[name].columns.start + at)
    return np.concatenate(sources), np.concatenate(destinations)


def _restore_centring(target: Target, chains: Chains, tuning: Tuning, places: dict[str, _Place]) -> None:
    """New elements keep their first settings, which are the non-centred form."""
    for key, node in target.centring.named_settings().items():
        if (old := tuning.settings.get(key)) is not None and key[0] in places:
            at = _new_positions(np.shape(old), node.shape, tuning.places[key[0]], places[key[0]])
            if at is not None:
                values = np.array(target.centring.settings[node], float)
                values.flat[at] = np.ravel(old)
                target.centring.adopt({node: values}, chains)


def _grown_metric(
    old: Coordinates, source: np.ndarray, destination: np.ndarray, slopes: np.ndarray
) -> Coordinates:
    scale = np.maximum(np.abs(slopes).max(axis=0), 1.0) ** -0.5
    scale[destination] = old.scale[source]
    # Directions that lose a coordinate are no longer orthonormal.
    rank = len(old.stretch) if len(source) == len(old.scale) else 0
    directions = np.zeros((rank, len(scale)))
    directions[:, destination] = old.directions[:rank, source]
    return Coordinates(scale, directions, old.stretch[:rank])


def resume(target: Target, chains: Chains, tuning: Tuning, target_accept: float) -> bool:
    """False if the chains had better start afresh."""
    places, first_settings = _places(target), target.centring.settings
    source, destination = _matches(tuning.places, places)
    if not len(source):
        return False
    _restore_centring(target, chains, tuning, places)
    positions = scatter(target, chains.rng.uniform(-0.5, 0.5, (len(chains), target.size)))
    positions[:, destination] = tuning.positions[np.arange(len(chains)) % len(tuning.positions)][:, source]
    log_densities, slopes = chains.evaluate(positions)
    if np.isfinite(log_densities).all() and np.isfinite(slopes).all():
        chains.start_at(positions, slopes)
        metric = _grown_metric(tuning.metric, source, destination, slopes)
        draws = chains.resume(metric, tuning.step_size, tuning.steps_a_draw, target_accept)
        shift = draws.mean(axis=(0, 1))[destination] - tuning.mean[source]
        if (np.abs(shift) < _SURPRISE * tuning.sd[source]).all():
            return True
    target.centring.adopt(first_settings, chains)
    return False
