"""Integrates out a continuous variable of which only an interval was observed.

That is the latent form of a probit or ordinal regression, `m.y = m.z > 0`, and of interval censoring. The
observation becomes the probability of the interval, and the variable is drawn back from within it.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from credent.distributions.truncated import Truncated
from credent.errors import ModelError
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, data, variables_in
from credent.graph.structural import expand, plain, positions
from credent.planning.elimination import Elimination
from credent.planning.removal import shaped_as
from credent.planning.sites import Site, Sites
from credent.planning.structure import owners

_MOST_CUTS = 50
# Where the interval that is rounded to zero starts.
_ROUNDINGS = {"floor": 0.0, "rint": -0.5}

# A threshold for each element, where the element lies above it, and where it lies below it.
_Side = tuple[Node, np.ndarray, np.ndarray]


def _threshold(comparison: Node, z: Node, rank: int) -> tuple[Node, np.ndarray]:
    """The value of z at which a comparison flips, and if it is true above that. It has `rank` more axes."""
    if comparison.op not in ("less", "less_equal") or comparison.shape[: comparison.ndim - rank] != z.shape:
        raise NoSuchForm
    return _root(comparison.args[1] - comparison.args[0], z)


def _root(excess: Node, z: Node) -> tuple[Node, np.ndarray]:
    """Where an affine function of each element is zero, and if it rises."""
    own = positions(z.shape).reshape(z.shape + (1,) * (excess.ndim - z.ndim))
    slope = linear_part(excess, {z: shaped_as(z, data(1.0))})
    if slope is None or not (slope.is_data and slope.value.all()):
        raise NoSuchForm
    if (owners(excess, {z: positions(z.shape)}) != own).any():
        raise NoSuchForm
    threshold = -Substitution({z: shaped_as(z, data(0.0))})(excess) / slope
    return expand(plain(threshold), excess.shape), slope.value > 0


def _counted(comparisons: Node, z: Node, count: np.ndarray, is_seen: np.ndarray) -> Iterator[_Side]:
    """From the number of cutpoints that lie on one side, which need not be in order."""
    cuts, is_rising = _threshold(comparisons, z, 1)
    width = cuts.shape[-1]
    if width > _MOST_CUTS or is_rising.any() != is_rising.all():
        raise NoSuchForm
    below = count if is_rising.all() else width - count
    if (is_seen & ((below < 0) | (below > width))).any():
        raise NoSuchForm
    ours, theirs = cuts[..., :, None], cuts[..., None, :]
    ranks = np.sum((theirs < ours) | ((theirs == ours) & np.tri(width, k=-1, dtype=bool)), axis=-1)
    for rank, is_lower in ((below - 1, True), (below, False)):
        cut = np.sum(np.where(ranks == rank[..., None], cuts, 0.0), axis=-1)
        exists = is_seen & (rank >= 0) & (rank < width)
        yield cut, exists & is_lower, exists & (not is_lower)


def _sides(node: Node, z: Node, value: np.ndarray, is_seen: np.ndarray) -> Iterator[_Side]:
    """What it says of z that `node` has this value wherever it was seen."""
    if node.shape != z.shape:
        raise NoSuchForm
    if node.op == "sum" and node.attr == (z.ndim,):
        yield from _counted(node.args[0], z, value, is_seen)
    elif node.op in _ROUNDINGS and (value == np.floor(value))[is_seen].all():
        start = np.where(is_seen, value, 0.0) + _ROUNDINGS[node.op]
        for end, is_start in ((start, True), (start + 1.0, False)):
            threshold, is_rising = _root(node.args[0] - end, z)
            yield threshold, is_seen & (is_rising == is_start), is_seen & (is_rising != is_start)
    elif node.kind != "bool" or (is_seen & (value != 0) & (value != 1)).any():
        raise NoSuchForm
    elif node.op == "logical_not":
        yield from _sides(node.args[0], z, 1 - value, is_seen)
    elif node.op == "logical_and" and value[is_seen].all():
        for part in node.args:
            yield from _sides(part, z, value, is_seen)
    else:
        threshold, is_rising = _threshold(node, z, 0)
        is_above = (value == 1) == is_rising
        yield threshold, is_seen & is_above, is_seen & ~is_above


def _observed(factor: Node, z: Node) -> Iterator[_Side]:
    """Reads the factor that `sites_of` writes for an observed derived quantity."""
    if factor.op != "where" or not (factor.args[1].equals(0) and factor.args[2].equals(-np.inf)):
        raise NoSuchForm
    agrees, is_seen = factor.args[0], np.ones(z.shape, bool)
    if agrees.shape != z.shape:
        raise NoSuchForm
    if agrees.op == "logical_or" and agrees.args[1].is_data:
        agrees, is_seen = agrees.args[0], is_seen & (agrees.args[1].value == 0)
    if agrees.op != "equal" or not agrees.args[1].is_data:
        return _sides(agrees, z, np.ones(z.shape), is_seen)
    return _sides(_as_count(agrees.args[0]), z, np.broadcast_to(agrees.args[1].value * 1.0, z.shape), is_seen)


def _as_count(node: Node) -> Node:
    """Without the step that turned truth values into numbers."""
    if node.op == "trunc" and (node.args[0].kind != "float" or node.args[0].op in _ROUNDINGS):
        return node.args[0]
    if node.op == "where" and node.args[1].equals(1) and node.args[2].equals(0):
        return node.args[0]
    if node.op in ("multiply", "divide") and node.args[1].equals(1):
        return node.args[0]
    return node


def _tightest(bounds: list[tuple[Node, np.ndarray]], pick: np.ufunc, absent: float) -> Node | None:
    found = None
    for bound, applies in bounds:
        if applies.any():
            own = bound if applies.all() else np.where(applies, bound, absent)
            found = own if found is None else pick(found, own)
    return found


def _integrate(sites: Sites, site: Site) -> None:
    """Raises NoSuchForm, and changes nothing, unless observed comparisons alone read the variable."""
    z, law = site.value, site.distribution
    factors = sites.factors_of([z])
    if not factors or site.known is not None or sites.users([z]):
        raise NoSuchForm
    if law.support.discrete or law.event()[0] or not (law.is_proper and law.is_normalised):
        raise NoSuchForm
    sides = [side for _, factor in factors for side in _observed(factor, z)]
    lower = _tightest([(cut, is_above) for cut, is_above, _ in sides], np.maximum, -np.inf)
    upper = _tightest([(cut, is_below) for cut, _, is_below in sides], np.minimum, np.inf)
    law = law.map(lambda node, _: plain(node))
    try:
        log_mass = expand(law.log_mass(lower, upper), z.shape)
    except ModelError:
        # A distribution of the user's own may have no cdf, and can still be sampled.
        raise NoSuchForm from None
    if not variables_in([log_mass]) and not np.isfinite(log_mass.value).all():
        raise NoSuchForm
    sites.remove([site], factors)
    sites.factors += [(factors[-1][0], log_mass), *((site.item, term) for term in site.penalty())]
    reason = f"only its interval was observed, through {factors[-1][0].name}"
    sites.eliminated.append(Elimination([z], reason, conditionals={z: lambda: Truncated(law, lower, upper)}))


def integrate_all(sites: Sites) -> None:
    """Only a variable in a factor can be one, so a model without factors costs nothing here."""
    in_factors = {node for _, factor in sites.factors for node in sites.parents_of(factor)}
    for site in [site for site in sites.latents if site.value in in_factors]:
        with suppress(NoSuchForm):
            _integrate(sites, site)
