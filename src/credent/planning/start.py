"""Starting points: scattered about the bulk of the priors, as widely as the density allows."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from credent.distributions.support import REAL
from credent.errors import CredentError, FitError
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, data
from credent.language.simulate import Values, bound
from credent.language.statement import Statement
from credent.language.trace import Declaration
from credent.planning.sites import sites_of
from credent.planning.target import Target, target_of

Density = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# Narrow scatters suit predictors on large scales; wide ones reach a support that is far away.
_RADII = (2.0, 0.5, 0.05, 1e-3, 1e-6, 1e-9, 1e-13)
_WIDER_RADII = (2.0, 5.0, 12.0, 40.0, 1e3, 1e6)
_ROUNDS, _TRIALS = 12, 32
_OPENING = "No starting point has a finite density"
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
    target: Target, density: Density, chains: int, rng: np.random.Generator, statement: Statement
) -> tuple[np.ndarray, np.ndarray]:
    """A position for each chain, and the gradient there. A failure is told in the terms of `statement`."""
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
    raise FitError(_invalid_as_written(statement, rng) or _why_not(target, rng))


def _fraction_bad(node: Node, values: dict[Node, np.ndarray]) -> float:
    found = evaluate([node], values)[0]
    return float(1.0 - np.isfinite(found.reshape(len(found), -1)).all(axis=1).mean())


def _worst_term(target: Target, rng: np.random.Generator) -> tuple[Declaration, float, Values]:
    """Whose term fails most often at some trial values, how often, and those values."""
    values = target.centring.bind(_candidates(target, np.ones(_TRIALS), rng))
    fractions = [(item, _fraction_bad(term, values)) for item, term in target.terms]
    return *max(fractions, key=lambda entry: entry[1]), values


def _invalid_parameter(target: Target, item: Declaration, values: Values) -> str | None:
    for law in (site.distribution for site in target.sites if site.item is item):
        for draw in range(_TRIALS):
            one = {node: value[draw % len(value)][None] for node, value in values.items()}
            try:
                bound(law, one, len(law.batch()[0])).map(lambda node, _: data(node.value[0])).check()
            except CredentError as error:
                return (
                    f"{_OPENING}. In {item}: {error} Give that parameter a prior with the right support, "
                    "transform it, or correct the input that it comes from."
                )
    return None


def _invalid_as_written(statement: Statement, rng: np.random.Generator) -> str | None:
    """Rewrites leave distributions and positions that the user would not recognise, so look before them."""
    sites = sites_of(statement)
    if any(site.distribution.support.discrete for site in sites.latents):
        return None
    with suppress(CredentError):
        target = target_of(sites, recentre=False)
        item, fraction, values = _worst_term(target, rng)
        return _invalid_parameter(target, item, values) if fraction == 1.0 else None
    return None


def _why_not(target: Target, rng: np.random.Generator) -> str:
    item, fraction, values = _worst_term(target, rng)
    if not fraction:
        density = sum((np.sum(term) for _, term in target.terms), data(0.0))
        slopes = gradient(density, [c.free for c in target.coordinates])
        worst = max(range(len(slopes)), key=lambda at: _fraction_bad(slopes[at], values))
        return (
            f"{_OPENING} and gradient: the derivative with respect to {target.coordinates[worst].site.item} "
            "is not finite. Look for a square root or a power of something that is exactly zero."
        )
    return _invalid_parameter(target, item, values) or (
        f"{_OPENING}: the log density of {item} is -inf or NaN wherever it was tried. Check that its values "
        "are possible under the priors, and that no log, square root or division meets a value that it "
        "cannot take."
    )
