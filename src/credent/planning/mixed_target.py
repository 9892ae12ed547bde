"""A density of the continuous variables' unconstrained coordinates, and of the discrete ones as they are."""

from dataclasses import dataclass, replace

import numpy as np

from credent.graph.node import Node, Substitution, settle
from credent.language.trace import Declaration
from credent.planning.blankets import bounds_of
from credent.planning.removal import shaped_as
from credent.planning.sites import Site, Sites
from credent.planning.target import Target, target_of


@dataclass(frozen=True)
class MixedTarget:
    """A position is a row of the target's columns, which end with those of the discrete variables."""

    target: Target
    # The discrete variables, with all other terms as factors. Coordinates and settings are their parents,
    # so steps on them stay right even where those coordinates depend on the discrete values.
    discrete: Sites

    @property
    def free(self) -> list[Node]:
        return list(self.target.columns)[: len(self.target.columns) - len(self.discrete.latents)]

    @property
    def terms(self) -> list[tuple[Declaration, Node]]:
        own = [(site.item, term) for site in self.discrete.latents for term in site.terms()]
        return own + self.discrete.factors

    def values(self, positions: np.ndarray) -> dict[Node, np.ndarray]:
        bound = self.target.centring.bind(positions)
        found = {site.value: settle(bound[site.value], site.value.kind) for site in self.discrete.latents}
        return found | self.target.values(positions)


def mixed_target(sites: Sites, recentre: bool) -> MixedTarget:
    continuous: list[Site] = []
    discrete: list[Site] = []
    for site in sites.latents:
        (discrete if site.distribution.support.discrete else continuous).append(site)
    bounds = [(site.item, term) for site in continuous if site.known is not None for term in bounds_of(site)]
    target = target_of(replace(sites, factors=sites.factors + bounds), recentre)
    for site in discrete:
        target.columns[site.value] = slice(target.size, target.size + site.value.size)
    substitute = Substitution({c.site.value: shaped_as(c.site.value, c.value) for c in target.coordinates})
    return MixedTarget(target, Sites([site.with_values(substitute) for site in discrete], [], target.terms))
