"""Starting points: scattered about the bulk of the priors, as widely as the density allows."""

from collections.abc import Callable

import numpy as np

from credent.distributions.support import REAL
from credent.errors import CredentError, FitError
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, data
from credent.language.simulate import bound
from credent.planning.target import Target

Density = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# Narrow scatters suit predictors on large scales; wide ones reach a support that is far away.
_RADII = (2.0, 0.5, 0.05, 1e-3, 1e-6, 1e-9, 1e-13)
_WIDER_RADII = (2.0, 5.0, 12.0, 40.0, 1e3, 1e6)
_ROUNDS = 12
_STEEP, _NEWTON_STEPS, _MOST_DIRECTIONS = 1e7, 8, 64


def _candidates(target: Target, radii: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return scatter(target, radii[:, None] * rng.uniform(-1.0, 1.0, (len(radii), target.size)))


def scatter(target: Target, positions: np.ndarray) -> np.ndarray:
    """Shift and scale positions near zero, in place, to lie about the bulk of the priors."""
    values = target.centring.bind(positions)
    for c in target.coordinates:
        start, spread = (np.broadcast_to(node, c.free.shape) for node in (c.start, c.spread))
        start, spread = (part.reshape(len(part), -1) for part in evaluate([start, spread], values))
        jitter = positions[:, target.columns[c.free]]
        jitter *= np.where(spread > 0.0, spread, 1.0)
        jitter += np.where(np.isfinite(start), start, 0.0)
        values[c.free] = jitter.reshape(len(jitter), *c.free.shape)
        # Later variables then need not compute this one again.
        values[c.value] = evaluate([c.value], values)[0]
    return positions


def _locations(target: Target) -> np.ndarray:
    """Directions that move unbounded variables: each element of a short one, and a long one as a whole."""
    spans = [target.columns[c.free] for c in target.coordinates if c.site.distribution.support is REAL]
    groups = [
        group
        for span in spans
        for group in (
            [span] if span.stop - span.start > _MOST_DIRECTIONS // 2 else range(span.start, span.stop)
        )
    ][:_MOST_DIRECTIONS]
    directions = np.zeros((len(groups), target.size))
    for direction, group in zip(directions, groups, strict=True):
        direction[group] = 1.0
    return directions


def _approached(
    target: Target, density: Density, position: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Newton steps in the locations, from a start that is millions of standard deviations out.

    A chain that falls from there gains so much energy that it flings the scales into corners.
    """
    directions = _locations(target) if np.abs(slope).max() > _STEEP else np.zeros((0, target.size))
    for _ in range(_NEWTON_STEPS if len(directions) else 0):
        values, slopes = density(np.vstack([position, position + directions]))
        with np.errstate(all="ignore"):
            curvature = (slopes[0] - slopes[1:]) @ directions.T
            units = np.where(np.diag(curvature) > 0.0, np.diag(curvature) ** -0.5, 0.0)
            scaled = curvature * units * units[:, None]
        if not np.isfinite(scaled).all():
            break
        step = units * np.linalg.lstsq(scaled, units * (directions @ slope), rcond=1e-6)[0] @ directions
        (value,), (new_slope,) = density((position + step)[None])
        if not (value > values[0] + 0.5 * abs(values[0]) and np.isfinite(new_slope).all()):
            break
        position, slope = position + step, new_slope
    return position, slope


def first_tolerable(log_densities: np.ndarray) -> int:
    """The first that is not absurdly worse than the best: from there, a chain would crawl."""
    best = log_densities.max()
    return int(np.argmax(log_densities >= best - 1e3 - 30.0 * abs(best)))


def starting_points(
    target: Target, density: Density, chains: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A position for each chain, and the gradient there."""
    found: list[tuple[np.ndarray, np.ndarray]] = []
    for attempt in range(_ROUNDS):
        radii = np.array(_WIDER_RADII if attempt % 2 else _RADII)
        positions = _candidates(target, np.tile(radii, chains), rng)
        values, gradients = density(positions)
        values = np.where(np.isfinite(values) & np.isfinite(gradients).all(axis=1), values, -np.inf)
        for first in range(0, len(values), len(radii)):
            own = values[first : first + len(radii)]
            if own.max() > -np.inf:
                chosen = first + first_tolerable(own)
                found.append(_approached(target, density, positions[chosen], gradients[chosen]))
        if len(found) >= chains or (found and attempt == _ROUNDS - 1):
            kept = [found[chain % len(found)] for chain in range(chains)]
            return np.array([position for position, _ in kept]), np.array([slope for _, slope in kept])
    raise FitError(_why_not(target, _candidates(target, np.full(32, 1.0), rng)))


def _fraction_bad(node: Node, values: dict[Node, np.ndarray]) -> float:
    found = evaluate([node], values)[0]
    return float(1.0 - np.isfinite(found.reshape(len(found), -1)).all(axis=1).mean())


def _why_not(target: Target, positions: np.ndarray) -> str:
    """Name the term that fails most often."""
    values, opening = target.centring.bind(positions), "No starting point has a finite density"
    item, term = max(target.terms, key=lambda entry: _fraction_bad(entry[1], values))
    if not _fraction_bad(term, values):
        density = sum((np.sum(term) for _, term in target.terms), data(0.0))
        slopes = gradient(density, [c.free for c in target.coordinates])
        worst = max(range(len(slopes)), key=lambda at: _fraction_bad(slopes[at], values))
        return (
            f"{opening} and gradient: the derivative with respect to {target.coordinates[worst].site.item} "
            "is not finite. Look for a square root or a power of something that is exactly zero."
        )
    for site in (site for site in target.sites if site.item is item):
        try:
            bound(site.distribution, values, len(site.distribution.batch()[0])).check()
        except CredentError as error:
            remedy = "Give that parameter a prior with the right support, or transform it."
            return f"{opening}. In {item}: {error} {remedy}"
    return (
        f"{opening}: the log density of {item} is -inf or NaN wherever it was tried. Check that its values "
        "are possible under the priors, and that no log, square root or division meets a value that it "
        "cannot take."
    )
