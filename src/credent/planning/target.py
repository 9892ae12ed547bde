"""The density that a sampler sees: every latent variable in unconstrained coordinates."""

from dataclasses import dataclass, field, replace

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.support import REAL, Interval
from credent.distributions.symmetric import Normal
from credent.errors import FitError
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, Substitution, data, variable, variables_in
from credent.graph.structural import plain, reshape, scatter
from credent.language.paths import Paths
from credent.language.statement import substituted
from credent.language.trace import Declaration
from credent.planning.centring import Centred, Centring, Learner, standardise
from credent.planning.nesting import anchors_of
from credent.planning.offsets import Intercept, Offset, intercept
from credent.planning.sequences.coordinates import path_of
from credent.planning.shrinkage import shrunk_in
from credent.planning.sites import Site, Sites
from credent.planning.vector_centring import centre_vectors, is_random_normal_vector

# Their multiples are fitted by regression, on as few as 80 draws.
_MOST_INTERCEPTS = 40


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
    # Turns an expression in the variables into one in their coordinates.
    in_coordinates: Substitution = field(default_factory=Substitution)

    @property
    def size(self) -> int:
        return sum(node.size for node in self.columns)

    def values(self, positions: np.ndarray) -> dict[Node, np.ndarray]:
        """Each latent variable at (draw, coordinate) positions."""
        found = evaluate([c.value for c in self.coordinates], self.centring.bind(positions))
        return {c.site.value: value for c, value in zip(self.coordinates, found, strict=True)}


def walls_of(site: Site, sites: Sites) -> tuple[Node | None, Node | None]:
    """Bounds on a scalar that is itself a bound of observed values, as theta is in Uniform(0, theta).

    Building them into its coordinates spares the sampler a cliff.
    """
    lows, highs = [], []
    for likelihood in sites.likelihoods if not site.value.shape else ():
        support = likelihood.distribution.support
        if isinstance(support, Interval):
            lows += [likelihood.value.value.max()] if support.upper is site.value else []
            highs += [likelihood.value.value.min()] if support.lower is site.value else []
    low, high = (data(max(lows)) if lows else None), (data(min(highs)) if highs else None)
    own = site.distribution.support
    # Where the prior cannot reach the data, the likelihood is left to fail, so that the error names it.
    if isinstance(own, Interval) and (_is_below(own.upper, low) or _is_below(high, own.lower)):
        return None, None
    return low, high


def _is_below(a: Node | None, b: Node | None) -> bool:
    return a is not None and b is not None and a.is_data and b.is_data and bool(a.value < b.value)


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
    if not isinstance(support, Interval | Paths) and getattr(support, "element", None) is not REAL and event:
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


def free_coordinates(site: Site, sites: Sites) -> Node:
    """A latent variable's coordinates in a target that is not recentred, in terms of the variables."""
    support = site.distribution.support
    if site.known is not None:
        return np.ravel(support.unconstrain(site.value))[np.flatnonzero(np.isnan(site.known))]
    if isinstance(support, Interval):
        support = support.restricted(*walls_of(site, sites))
    return support.unconstrain(site.value)


def _roles(latents: list[Site]) -> tuple[set[Node], set[Node], set[Node]]:
    """The effects that get an offset, the intercepts that may cancel them, and all that sets their scales.

    An intercept is a function of the effects' scales, so it must not be among the variables that set them.
    """
    standard = {s.value: standardise(s.distribution, s.value.size) for s in latents}
    unknown = [site for site in latents if site.known is None]
    candidates = {
        site.value: parts
        for site in unknown
        if type(site.distribution) is Normal and site.value.size > 1 and (parts := standard[site.value])
        if parts[1].size == parts[2].size == 1 and not parts[2].is_data
    }
    if not candidates:
        return set(), set(), set()
    before = set(variables_in([scale for _, _, scale in candidates.values()]))
    for site in reversed(latents):
        before.update(variables_in(site.distribution.nodes()) if site.value in before else ())
    intercepts, room = set(), _MOST_INTERCEPTS
    for site in sorted(unknown, key=lambda site: site.value.size):
        is_plain = site.distribution.support is REAL and not standard[site.value]
        if is_plain and site.value not in before and 0 < site.value.size <= room:
            intercepts.add(site.value)
            room -= site.value.size
    effects = {
        value
        for value, (_, location, _) in candidates.items()
        if intercepts and value not in before and intercepts.issuperset(variables_in([location]))
    }
    return (effects, intercepts, before) if effects else (set(), set(), set())


class _Latents:
    """Gives each latent variable its coordinates and its terms, parents first."""

    def __init__(self, sites: Sites, recentre: bool, target: Target) -> None:
        shrunk = list(shrunk_in(sites)) if recentre else []
        sites = replace(sites, latents=[s for s in sites.latents if not s.distribution.support.discrete])
        self._sites, self._recentre, self._target = sites, recentre, target
        self._substitute = target.in_coordinates
        self.centred: list[Learner] = []
        self.intercepts: list[Intercept] = []
        self._anchors = anchors_of(sites) if recentre else {}
        shrunk = [s for s in shrunk if s.normal.value not in self._anchors]
        # These come after the others, on which their coordinates depend.
        late = dict.fromkeys([*(s.normal.value for s in shrunk), *self._anchors])
        gains = {s.normal.value: plain(s.gain, s.normal.value.shape) for s in shrunk}
        self._gains = {v: gain for v, gain in gains.items() if late.keys().isdisjoint(variables_in([gain]))}
        latents = [site for site in sites.latents if site.value not in late]
        last = [site for value in late for site in sites.latents if site.value is value]
        # An offset would tie a local variable's elements together.
        local = {site for s in shrunk for site in s.local}
        effects, self._cancelling, before = _roles([s for s in latents if recentre and s not in local])
        self._with_offsets: dict[Node, Centred] = {}
        self._levels: list[Node] = []
        for site in (site for site in sites.latents if site.value in before):
            self._add(site)
        for site in (site for site in sites.latents if site.value in effects):
            self._prepare_offset(site)
        for site in (site for site in latents + last if site.value not in before):
            self._add(site)

    def _prepare_offset(self, site: Site) -> None:
        """An effect's distance from its location comes before the intercepts, which may be that location."""
        free, scale = variable(site.name, site.value.shape), self._substitute(site.distribution.sd)
        offset = Offset(free, scale)
        v = self._with_offsets[site.value] = Centred(free, data(0.0), scale, offset)
        self._levels.append(offset.level(scale * v.score))

    def _add(self, original: Site) -> None:
        site = replace(original, distribution=substituted(original.distribution, self._substitute))
        coordinate, terms = self._coordinate(site)
        self._target.coordinates.append(coordinate)
        self._substitute[site.value] = reshape(coordinate.value, site.value.shape, site.value.axes)
        self._target.terms += [(site.item, term) for term in terms + site.penalty()]
        self._target.sites.append(site)

    def _coordinate(self, site: Site) -> tuple[Coordinate, list[Node]]:
        distribution, node = site.distribution, site.value
        if path := path_of(site, self._recentre):
            self.centred += path.learners
            return Coordinate(site, path.free, path.value, path.start, data(1.0)), path.terms
        if site.known is not None:
            coordinate, jacobian = _partly_known(site)
        elif node in self._gains:
            return self._centred(site, Normal(0.0, sd=1.0), distribution.loc, distribution.sd)
        elif self._recentre and (standard := standardise(distribution, node.size)):
            return self._centred(site, *standard)
        elif self._recentre and is_random_normal_vector(distribution):
            return self._centred_vectors(site)
        else:
            coordinate, jacobian = _unconstrained(site, walls_of(site, self._sites))
            if node in self._cancelling:
                self.intercepts.append(intercept(coordinate.free, self._levels))
                coordinate = replace(coordinate, value=self.intercepts[-1].value)
        return coordinate, [distribution.log_kernel(coordinate.value), jacobian]

    def _centred(
        self, site: Site, standard: Distribution, location: Node, scale: Node
    ) -> tuple[Coordinate, list[Node]]:
        # The location and scale of what the data see, which may be a sum or a multiple of the variable.
        seen = location, scale
        if (anchor := self._anchors.get(site.value)) is not None:
            seen = location + self._substitute(anchor), scale
        elif (gain := self._gains.get(site.value)) is not None:
            gain = self._substitute(gain)
            seen = location if location.equals(0) else gain * plain(location), gain * plain(scale)
        free = variable(site.name, standard.support.free_shape(site.value.shape))
        v = self._with_offsets.get(site.value) or Centred(free, *seen)
        self.centred.append(v)
        value, _ = site.distribution.support.constrain(location + scale * v.score)
        # The prior is taken in its standard form, where a tiny scale cannot cost precision.
        standard_value, jacobian = standard.support.constrain(v.score)
        terms = [standard.log_kernel(standard_value), jacobian, *v.log_jacobians]
        return Coordinate(site, v.free, value, data(0.0), data(1.0)), terms

    def _centred_vectors(self, site: Site) -> tuple[Coordinate, list[Node]]:
        value, parts = centre_vectors(site.name, site.value.shape, site.distribution)
        self.centred += parts
        standard = Normal(0.0, sd=1.0)
        terms = [term for v in parts for term in (standard.log_kernel(v.score), *v.log_jacobians)]
        return Coordinate(site, parts[0].free, value, data(0.0), data(1.0)), terms


def target_of(sites: Sites, recentre: bool) -> Target:
    """Discrete variables are left as they are, with no coordinates and no priors."""
    target = Target()
    latents, substitute = _Latents(sites, recentre, target), target.in_coordinates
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
    target.centring = Centring(latents.centred, target.columns, latents.intercepts)
    return target
