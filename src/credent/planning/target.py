"""The density that a sampler sees: every latent variable in unconstrained coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np

from credent.distributions.support import REAL, Interval
from credent.errors import FitError
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, Substitution, data, variable
from credent.graph.structural import reshape, scatter
from credent.language.statement import substituted
from credent.language.trace import Declaration
from credent.planning.centring import Centred, Centring, centre, standardise
from credent.planning.sites import Site, Sites


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A latent variable's free coordinates, its value in terms of them, and where they should start."""

    site: Site
    free: Node
    value: Node
    start: Node
    spread: Node


@dataclass
class Target:
    coordinates: list[Coordinate] = field(default_factory=list)
    # Each term with the declaration that it comes from, and that one's site in the new coordinates.
    terms: list[tuple[Declaration, Node]] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    columns: dict[Node, slice] = field(default_factory=dict)
    centring: Centring = field(default_factory=lambda: Centring([], {}))

    @property
    def size(self) -> int:
        return sum(node.size for node in self.columns)

    def values(self, positions: np.ndarray) -> dict[Node, np.ndarray]:
        """Each latent variable at (draw, coordinate) positions."""
        found = evaluate([c.value for c in self.coordinates], self.centring.bind(positions))
        return {c.site.value: value for c, value in zip(self.coordinates, found, strict=True)}


def _walls(site: Site, sites: Sites) -> tuple[Node | None, Node | None]:
    """Bounds on a scalar that is itself a bound of observed values, as theta is in Uniform(0, theta).

    Building them into its coordinates spares the sampler a cliff.
    """
    lows, highs = [], []
    for likelihood in sites.likelihoods if not site.value.shape else ():
        support = likelihood.distribution.support
        if isinstance(support, Interval):
            lows += [likelihood.value.value.max()] if support.upper is site.value else []
            highs += [likelihood.value.value.min()] if support.lower is site.value else []
    return (data(max(lows)) if lows else None), (data(min(highs)) if highs else None)


def _unconstrained(site: Site, walls: tuple[Node | None, Node | None]) -> tuple[Coordinate, Node]:
    distribution, shape = site.distribution, site.value.shape
    support, typical, parts = distribution.support, distribution.typical(), distribution.location_scale()
    if isinstance(support, Interval) and any(wall is not None for wall in walls):
        support, typical = support.restricted(*walls), None
    free = variable(site.name, support.free_shape(shape))
    start = data(0.0) if typical is None else support.unconstrain(np.broadcast_to(typical, shape))
    value, jacobian = support.constrain(free)
    return Coordinate(
        site, free, value, start, data(1.0) if parts is None else np.minimum(parts[1], 1.0)
    ), jacobian


def _partly_known(site: Site) -> tuple[Coordinate, Node]:
    """Coordinates for the missing elements alone."""
    assert site.known is not None
    support, missing = site.distribution.support, np.isnan(site.known)
    event = tuple(range(-len(site.distribution.event()[0]), 0))
    if not isinstance(support, Interval) and getattr(support, "element", None) is not REAL and event:
        raise FitError(
            f"{site.item} has vectors with missing elements, which its support cannot take. Drop those rows."
        )
    places = np.flatnonzero(missing)
    free = variable(site.name, places.shape)
    value, jacobian = support.constrain(scatter([(free, data(places))], missing.shape))
    typical = support.unconstrain(
        data(np.full(missing.shape, np.nanmedian(site.known) if not missing.all() else 0.0))
    )
    value, jacobian = np.where(missing, value, np.nan_to_num(site.known)), np.where(missing, jacobian, 0.0)
    return Coordinate(site, free, value, np.ravel(typical)[places], data(1.0)), jacobian


def target_of(sites: Sites, recentre: bool) -> Target:
    target, substitute = Target(), Substitution()
    centred: list[Centred] = []
    for original in sites.latents:
        site = replace(original, distribution=substituted(original.distribution, substitute))
        distribution, node = site.distribution, site.value
        standard = standardise(distribution, node.size) if recentre and site.known is None else None
        if standard is None:
            coordinate, jacobian = (
                _unconstrained(site, _walls(site, sites)) if site.known is None else _partly_known(site)
            )
            terms = [distribution.log_kernel(coordinate.value), jacobian]
        else:
            v = centre(variable(site.name, node.shape), *standard)
            centred.append(v)
            value, _ = distribution.support.constrain(v.location + v.scale * v.score)
            coordinate = Coordinate(site, v.free, value, data(0.0), data(1.0))
            # The prior is taken in its standard form, where a tiny scale cannot cost precision.
            standard_value, jacobian = v.standard.support.constrain(v.score)
            terms = [v.standard.log_kernel(standard_value), jacobian, v.log_jacobian]
        target.coordinates.append(coordinate)
        substitute[node] = reshape(coordinate.value, node.shape, node.axes)
        target.terms += [(site.item, term) for term in terms + site.penalty()]
        target.sites.append(site)
    for original in sites.likelihoods:
        site = replace(original, distribution=substituted(original.distribution, substitute))
        term = site.weighted(site.distribution.log_kernel(site.value))
        target.terms += [(site.item, term) for term in [term, *site.penalty()]]
        target.sites.append(site)
    target.terms += [(item, substitute(term)) for item, term in sites.factors]

    # Scalars go first, so that their places in compiled code do not depend on the sizes of arrays.
    for free in sorted((c.free for c in target.coordinates), key=lambda free: free.size != 1):
        start = next(reversed(target.columns.values())).stop if target.columns else 0
        target.columns[free] = slice(start, start + free.size)
    target.centring = Centring(centred, target.columns)
    return target
