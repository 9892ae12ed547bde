"""Finds the normal prior in a quadratic penalty, as a smoother's or an intrinsic areal model's is written.

With an unknown weight such a factor makes a funnel, which only a prior can be re-centred out of. So the vector
is given a normal prior like the penalty, and the factors are divided by it. That is exact whatever prior is
chosen, so the penalty's form need only be measured, not proved.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from credent.distributions.support import REAL
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, Substitution, data, variables_in
from credent.graph.structural import plain
from credent.planning.eigenbasis import SHORTEST
from credent.planning.pseudo_distributions import Rotated
from credent.planning.removal import rough_values, shaped_as
from credent.planning.sites import Site, Sites

# The basis is dense, so for a longer vector it would cost more than the funnel does.
_LONGEST = 300
_NEGLIGIBLE = 1e-9


def _curvature(slope: Node, vector: Node) -> np.ndarray:
    """The matrix of a quadratic form, from its gradient."""
    size = vector.size
    trial = np.sqrt(np.arange(size) + np.pi) * (-1.0) ** np.arange(size)
    (slopes,) = evaluate([slope], {vector: np.vstack([np.eye(size), trial, np.zeros(size)])})
    falls = np.broadcast_to(slopes[-1] - slopes, (size + 2, size))
    matrix, largest = falls[:size], np.abs(falls).max()
    if not (0 < largest < np.inf and np.abs(trial @ matrix - falls[size]).max() < _NEGLIGIBLE * largest):
        raise NoSuchForm
    return matrix


def _prior_like(sites: Sites, site: Site) -> Rotated:
    vector = site.value
    penalties = [np.sum(term) for item, term in sites.factors_of([vector]) if item.is_factor]
    if not penalties:
        raise NoSuchForm
    (slope,) = gradient(sum(penalties[1:], penalties[0]), [vector])
    others = [other for other in sites.latents if other is not site]
    sizes, basis = np.linalg.eigh(_curvature(rough_values(others)(slope), vector))
    is_free = sizes < _NEGLIGIBLE * sizes[-1]

    def slope_at(point: np.ndarray) -> Node:
        return plain(Substitution({vector: shaped_as(vector, data(point))})(slope))

    # The penalty's weight, as a multiple of what it was where the curvature was measured.
    stiffest = basis[:, -1]
    weight = np.sum((slope_at(0 * stiffest) - slope_at(stiffest)) * stiffest) / sizes[-1]
    parents = variables_in([weight])
    if is_free.all() or not parents or any(parent.size > 1 or parent.kind != "float" for parent in parents):
        raise NoSuchForm
    precision = np.where(is_free, 1.0, (np.abs(weight) + _NEGLIGIBLE) * np.abs(sizes))
    return Rotated(data(np.zeros(vector.size)), 1.0 / np.sqrt(precision), basis)


def find_priors(sites: Sites) -> None:
    for site in sites.latents.copy():
        vector = site.value
        is_plain = site.distribution.support is REAL and not site.parents and site.known is None
        has_children = any(vector in other.parents for other in sites.latents)
        if not is_plain or has_children or vector.ndim != 1 or not SHORTEST <= vector.size <= _LONGEST:
            continue
        with suppress(NoSuchForm):
            prior = _prior_like(sites, site)
            sites.remove([site])
            sites.latents.append(replace(site, distribution=prior))
            sites.factors += [(site.item, term) for term in [*site.terms(), -prior.log_kernel(vector)]]
            sites.notes.append(f"The quadratic penalty on {site.name} is re-centred as a prior would be.")
