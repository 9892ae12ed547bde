"""Finds normal coefficients that each have a scale of their own, however the prior was spelled.

A horseshoe may be `Normal(0, sd=tau * lam)` or `z * lam * tau`, and a spike and slab `included * b`. In
each, the rest of the model sees one array of coefficients, and every element of it is normal given a few
local variables that no other element shares.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from credent.distributions.support import Interval
from credent.distributions.symmetric import Normal
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, ancestors, data, variables_in
from credent.graph.structural import positions
from credent.planning.gibbs_steps import few_values
from credent.planning.sites import Site, Sites
from credent.planning.structure import owners

_SCALINGS = ("multiply", "divide", "negative", "where", "reshape", "expand")
# Jumps keep a matrix with an entry for each pair of coefficients.
_MOST_TIED = 2000


@dataclass(frozen=True)
class Shrunk:
    """The `coefficients` change by `gain` times any change in the `normal` variable, element by element."""

    normal: Site
    local: list[Site]
    coefficients: Node
    gain: Node
    # Whether some term depends on several coefficients, as a regression's rows do.
    is_tied: bool

    @property
    def members(self) -> list[Site]:
        return [self.normal, *self.local]


def _scaled(node: Node, readers: dict[Node, list[Node]], roots: Collection[Node]) -> tuple[Node, Node]:
    """The last product through which alone a variable is used, and its slope in that variable."""
    gain = data(np.ones(node.shape))
    with suppress(NoSuchForm):
        while node not in roots and len(readers[node]) == 1:
            (reader,) = readers[node]
            if reader.op not in _SCALINGS or reader.size != node.size:
                break
            slope = linear_part(reader, {node: gain})
            assert slope is not None
            node, gain = reader, slope
    return node, gain


def _can_be_proposed(site: Site) -> bool:
    law = site.distribution
    if law.support.discrete:
        values = few_values(site)
        return values is not None and np.array_equal(values, np.arange(len(values)))
    return isinstance(law.support, Interval) and not law.event()[0]


def _shrunk(sites: Sites, normal: Site, coefficients: Node, gain: Node, roots: Collection[Node]) -> Shrunk:
    """Raises NoSuchForm if no variable is local, or if one reaches beyond its own element."""
    elsewhere, within = set(ancestors(roots, {coefficients})), set(variables_in([coefficients]))
    members = []
    for site in reversed(sites.latents):
        is_own = site.value in within and site.value not in elsewhere
        if is_own and site.value.size == coefficients.size and site.known is None and _can_be_proposed(site):
            members.append(site)
            within |= site.parents
        else:
            elsewhere |= site.parents
    if normal not in members or len(members) < 2 or any(normal.value in s.parents for s in sites.latents):
        raise NoSuchForm
    marks = {site.value: positions(site.value.shape) for site in members}
    for node in (coefficients, *(term for site in members for term in site.terms())):
        owners(node, marks)
    try:
        for root in roots:
            owners(root, {coefficients: positions(coefficients.shape)})
    except NoSuchForm:
        is_tied = True
    else:
        is_tied = False
    return Shrunk(normal, [site for site in members if site is not normal], coefficients, gain, is_tied)


def shrunk_in(sites: Sites) -> Iterator[Shrunk]:
    arrays: dict[int, list[Site]] = defaultdict(list)
    for site in sites.latents:
        arrays[site.value.size].append(site)
    normals = [
        site
        for size, alike in arrays.items()
        for site in alike
        if size > 1 and len(alike) > 1 and type(site.distribution) is Normal
    ]
    if not normals:
        return
    roots = dict.fromkeys(node for site in sites.likelihoods for node in site.distribution.nodes())
    roots |= dict.fromkeys(factor for _, factor in sites.factors)
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in ancestors(roots):
        for arg in node.args:
            readers[arg].append(node)
    taken: set[Site] = set()
    for normal in normals:
        with suppress(NoSuchForm):
            found = _shrunk(sites, normal, *_scaled(normal.value, readers, roots), roots)
            if taken.isdisjoint(found.members):
                taken.update(found.members)
                yield found


def tied_in(sites: Sites) -> list[Shrunk]:
    """The arrays whose coefficients compete for the data, which NUTS alone moves between too slowly."""
    tied = [found for found in shrunk_in(sites) if found.is_tied]
    return tied if sum(found.coefficients.size for found in tied) <= _MOST_TIED else []


def jumping(sites: Sites) -> set[Node]:
    """The variables that jumps move."""
    return {site.value for found in tied_in(sites) for site in found.members}


def best_sampled(sites: Sites) -> set[Node]:
    """What no rule should remove. Summing out a choice of scale would leave a spike, too narrow for NUTS."""
    choices = {
        site.value
        for found in shrunk_in(sites)
        for site in found.local
        if site.distribution.support.discrete
        and site.value in found.normal.parents - set(variables_in([found.normal.distribution.loc]))
    }
    return choices | jumping(sites)
