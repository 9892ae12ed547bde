"""Finds the normal prior in a quadratic penalty, as a smoother's or an intrinsic areal model's is written.

With an unknown weight such a factor makes a funnel. So the vector takes the coordinates that a normal prior
like the penalty would have. Any coordinates give the same posterior, so the penalty's form need only be
measured, not proved.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from credent.distributions.support import REAL
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate, evaluate_once
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, Substitution, ancestors, data, variables_in
from credent.graph.structural import plain
from credent.planning.eigenbasis import SHORTEST
from credent.planning.pseudo_distributions import Penalised, Rotated
from credent.planning.removal import rough_values, shaped_as
from credent.planning.sites import Site, Sites

# The basis is dense, so for a longer vector it would cost more than the funnel does.
_LONGEST = 300
# A factor with more terms than this is a likelihood written by hand, which makes no funnel.
_MOST_TERMS_AN_ELEMENT = 10
_NEGLIGIBLE = 1e-9


def _is_cheap(penalty: Node, vector: Node) -> bool:
    """Its weight will be worked out at every step, by a further derivative."""
    reached = {vector}
    for node in ancestors([penalty]):
        if not reached.isdisjoint(node.args):
            reached.add(node)
    return all(node.size <= _MOST_TERMS_AN_ELEMENT * vector.size and node.op != "ode" for node in reached)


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
    # One with no unknown weight, such as a soft constraint on the sum, is learned as a likelihood is.
    weighted = (each for each in sites.factors_of([vector]) if len(sites.parents_of(each[1])) > 1)
    penalties = [np.sum(term) for item, term in weighted if item.is_factor and _is_cheap(term, vector)]
    if not penalties:
        raise NoSuchForm
    (slope,) = gradient(sum(penalties[1:], penalties[0]), [vector])
    rough = rough_values([other for other in sites.latents if other is not site])(slope)
    sizes, basis = np.linalg.eigh(_curvature(rough, vector))
    is_free = sizes < _NEGLIGIBLE * sizes[-1]

    def slope_at(point: np.ndarray) -> Node:
        return plain(Substitution({vector: shaped_as(vector, data(point))})(slope))

    # The penalty's weight, as a multiple of what it was where the curvature was measured.
    middle = (np.count_nonzero(is_free) + vector.size - 1) // 2
    direction = basis[:, middle]
    weight = np.sum((slope_at(0 * direction) - slope_at(direction)) * direction) / sizes[middle]
    parents = variables_in([weight])
    if is_free.all() or not parents or any(parent.size > 1 or parent.kind != "float" for parent in parents):
        raise NoSuchForm
    precision = np.where(is_free, 1.0, (np.abs(weight) + _NEGLIGIBLE) * np.abs(sizes))
    # Where the penalty is least. Along the directions that it leaves free, the vector's own prior decides.
    typical = rough_values([site])
    here, pull = (basis.T @ evaluate_once(typical(node), {}) for node in (vector, rough))
    centre = basis @ (here + np.where(is_free, 0.0, pull / np.where(is_free, 1.0, sizes)))
    return Rotated(data(centre), 1.0 / np.sqrt(precision), basis)


def find_priors(sites: Sites) -> None:
    for site in sites.latents.copy():
        vector = site.value
        is_plain = site.distribution.support is REAL and not site.parents and site.known is None
        has_children = any(vector in other.parents for other in sites.latents)
        if not is_plain or has_children or vector.ndim != 1 or not SHORTEST <= vector.size <= _LONGEST:
            continue
        with suppress(NoSuchForm):
            law = Penalised(site.distribution, _prior_like(sites, site))
            sites.remove([site])
            sites.latents.append(replace(site, distribution=law))
            sites.factors += [(site.item, term) for term in site.terms()]
            sites.notes.append(f"The quadratic penalty on {site.name} is re-centred as a prior would be.")
