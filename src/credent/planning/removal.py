"""Steps that the rules share when they take variables out of a density."""

from dataclasses import replace

import numpy as np

from credent import distributions as d
from credent.graph.node import Node, Substitution, data
from credent.graph.structural import expand, plain
from credent.planning.pseudo_distributions import Residuals
from credent.planning.sites import Site, Sites


def pairing(sites: Sites, site: Site) -> str:
    """A phrase such as "a Beta prior with a Binomial likelihood"."""
    kinds = {type(user.distribution) for user in sites.users([site.value]) if user is not site}
    names = sorted({"Normal" if kind is Residuals else kind.__name__ for kind in kinds})
    return f"{site.distribution._title()} prior with {' and '.join(names)} likelihood"


def _as_observation(site: Site) -> Site:
    """A normal prior as the likelihood of a residual of zero, which is the same function of everything."""
    law = site.distribution.map(lambda node, _: node)
    law.parameters["loc"] = site.value - law.loc
    return replace(site, distribution=law, value=data(np.zeros(site.value.shape), site.value.axes))


def fix_at(sites: Sites, gone: list[Site], values: dict[Node, Node], stay_gaussian: bool = False) -> None:
    """Remove variables by putting these values for them, wherever they occur, their own priors included.

    With `stay_gaussian` their normal priors become likelihoods, which later rules can read, and not factors.
    """
    substitute = Substitution({node: shaped_as(node, value) for node, value in values.items()})
    users = sites.users(values)
    children = [user for user in users if not user.value.is_data and user not in gone]
    kept = [s for s in gone if stay_gaussian and type(s.distribution) in (d.Normal, d.MultivariateNormal)]
    sites.factors += [
        (s.item, substitute(term)) for s in gone + children if s not in kept for term in s.terms()
    ]
    sites.likelihoods += [_as_observation(site).with_values(substitute) for site in kept]
    sites.likelihoods = [s.with_values(substitute) if s in users else s for s in sites.likelihoods]
    sites.remove(gone)
    sites.absorb(children, rough_values(gone))


def shaped_as(variable: Node, value: Node) -> Node:
    return expand(plain(value), variable.shape, variable.axes)


def rough_values(gone: list[Site]) -> Substitution:
    """Puts the middle of its prior for each of these variables."""
    substitute = Substitution()
    for site in gone:
        law = site.with_values(substitute).distribution
        typical, support = law.typical(), law.support
        if typical is None and support.discrete:
            values = support.enumerate()
            typical = data(0 if values is None else values[0])
        elif typical is None:
            typical = support.constrain(data(np.zeros(support.free_shape(site.value.shape))))[0]
        substitute[site.value] = shaped_as(site.value, typical)
    return substitute
