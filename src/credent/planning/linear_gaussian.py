"""Integrates out a block of jointly Gaussian variables whose coefficients are data.

The block's priors and likelihoods are rows, A u - b, each with a scale. If the scales are of at most two
kinds, say a fixed prior and an unknown noise, one basis makes both kinds' precisions diagonal. The
marginal likelihood then costs one term a variable, whatever the scales are. With one kind of scale it is
a sum of squares, which a conjugate prior can take in turn: that is Normal-inverse-gamma regression.

Everything is done by QR and SVD of the rows. Their squares would lose the answer when x is a timestamp.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from credent import distributions as d
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.graph.clock import data_work
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, Substitution, data, variable, variables_in
from credent.graph.structural import plain, take
from credent.planning.elimination import Elimination
from credent.planning.gaussian_rows import deviation, residuals
from credent.planning.pseudo_distributions import Residuals
from credent.planning.sites import Site, Sites
from credent.planning.structure import NoSuchForm, linear_part, monomial

# The most unknowns in a block, with one kind of scale and with two, and the most entries in its rows.
_MOST_UNKNOWNS = (1500, 300)
_MOST_ENTRIES = 2e7
_NEGLIGIBLE = 1e-13


@dataclass
class _Kind:
    """Sites whose spread is data times one scalar, `scale`, with that scalar taken as 1."""

    scale: Node
    sites: list[Site]


def _split_scale(site: Site) -> tuple[Hashable, Node, Site]:
    """A key that equal scales share, the scale, and the site with the scale set to 1."""
    (spread,) = deviation(site)[1]
    parents = variables_in([spread])
    if not parents:
        return None, data(1.0), site
    is_vector = type(site.distribution) is d.MultivariateNormal
    try:
        link = monomial(spread, parents[0]) if len(parents) == 1 else None
    except NoSuchForm:
        link = None
    if link is not None and link.owner.is_data and link.owner.value.min() == link.owner.value.max() >= 0:
        (parent,), at = parents, int(link.owner.value.max())
        exponent = {"cov": 0.5, "precision": -0.5}.get(next(reversed(site.distribution.parameters)), 1.0)
        unit = site.with_values(Substitution({parent: data(np.ones(parent.shape), parent.axes)}))
        element, power = take(parent, data(at)), link.power * exponent
        return (id(parent), at, power), element if power == 1 else element**power, unit
    if spread.size == 1 and not is_vector:
        return (
            id(spread),
            plain(spread, ()),
            replace(
                site,
                distribution=site.distribution.map(lambda node, _: data(1.0) if node is spread else node),
            ),
        )
    raise NoSuchForm


def _is_usable(site: Site, block: set[Node]) -> bool:
    """Whether a site is Gaussian, with a mean that is affine in the block and depends on nothing else."""
    if type(site.distribution) is d.Flat:
        return True
    try:
        difference, spread = deviation(site)
        if not block.issuperset(variables_in([difference])) or not block.isdisjoint(variables_in(spread)):
            return False
        linear_part(difference, {node: node for node in variables_in([difference])})
        _split_scale(site)
    except NoSuchForm:
        return False
    return True


def blocks(sites: Sites) -> Iterator[list[Site]]:
    """The largest connected sets of variables that occur only in usable sites."""
    kinds = (d.Normal, d.Flat, d.MultivariateNormal)
    block = {
        s.value for s in sites.latents if type(s.distribution) in kinds and s.known is None and s.value.size
    }
    block -= {node for _, factor in sites.factors for node in sites.parents_of(factor)}
    touched = {site: site.parents | {site.value} for site in sites.latents + sites.likelihoods}
    while spoiled := [
        nodes for s, nodes in touched.items() if not block.isdisjoint(nodes) and not _is_usable(s, block)
    ]:
        block = block.difference(*spoiled)
    leader = {node: node for node in block}

    def root(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = node = leader[leader[node]]
        return node

    for nodes in touched.values():
        roots = [root(node) for node in nodes & block]
        leader.update((other, roots[0]) for other in roots)
    components: dict[Node, list[Site]] = {}
    for site in sites.latents:
        if site.value in block:
            components.setdefault(root(site.value), []).append(site)
    yield from components.values()


def _matrix(kind: _Kind, columns: dict[Node, slice], size: int) -> tuple[np.ndarray, np.ndarray, float]:
    """A and b, and the log density of the sites at zero residual."""
    parts, constant = [], 0.0
    for site in kind.sites:
        rows = residuals(site)
        used = variables_in([rows])
        table = np.zeros((rows.size, size + 1))
        for node in used:
            slope = linear_part(rows, {node: node})
            assert slope is not None
            with data_work:
                table[:, columns[node]] = evaluate(
                    [slope], {node: np.eye(node.size).reshape(-1, *node.shape)}
                )[0].T
        with data_work:
            table[:, size] = -evaluate([rows], {node: np.zeros((1, *node.shape)) for node in used})[0][0]
        parts.append(table)
        constant += _log_peak(site)
    stacked = np.concatenate(parts)
    return stacked[:, :size], stacked[:, size], constant


def _log_peak(site: Site) -> float:
    """The log density of a site whose spread is data, when its mean equals its value."""
    law, value = site.distribution, site.value if site.value.is_data else data(np.zeros(site.value.shape))
    name = "mu" if type(law) is d.LogNormal else "loc"
    centred = law.map(lambda node, _: node)
    centred.parameters[name] = np.log(value) if name == "mu" else value
    return float(site.weighted(centred.log_kernel(value)).value.sum())


def _count(kind: _Kind) -> float:
    """How many times the scale divides the density."""
    return sum(
        site.value.size * (1.0 if site.weight is None else float(site.weight.value.mean()))
        for site in kind.sites
    )


@dataclass
class _Basis:
    """u = centre + to_variables @ v, and kind k's squares are |stretch[k] v - target[k]|² + rest[k]."""

    centre: np.ndarray
    to_variables: np.ndarray
    triangle: np.ndarray
    stretch: list[np.ndarray]
    target: list[np.ndarray]
    rest: list[float]


def _diagonalise(matrices: Sequence[np.ndarray], rights: Sequence[np.ndarray]) -> _Basis:
    stacked, right = np.concatenate(matrices), np.concatenate(rights)
    size = stacked.shape[1]
    # Householder's method is accurate row by row if the largest rows come first.
    order = np.argsort(-np.abs(stacked).max(axis=1), kind="stable")
    sorted_q, triangle = np.linalg.qr(stacked[order])
    if (
        len(triangle) < size
        or not (np.abs(np.diag(triangle)) > _NEGLIGIBLE * np.linalg.norm(stacked, axis=0)).all()
    ):
        raise NoSuchForm
    q = np.empty_like(sorted_q)
    q[order] = sorted_q
    inverse = np.linalg.inv(triangle)
    centre = inverse @ (q.T @ right)
    centre += inverse @ (q.T @ (right - stacked @ centre))
    errors = np.split(right - stacked @ centre, [len(rights[0])])[: len(rights)]
    parts = np.split(q, [len(rights[0])])[: len(rights)]
    turn = np.eye(size)
    if len(parts) == 2:
        # The smaller part's singular values are the ones that rounding would otherwise swamp.
        smaller = min(parts, key=np.linalg.norm)
        turn = np.linalg.svd(smaller, full_matrices=len(smaller) < size)[2].T
    basis = _Basis(centre, inverse @ turn, triangle, [], [], [])
    for part, error in zip(parts, errors, strict=True):
        turned = part @ turn
        lengths = np.linalg.norm(turned, axis=0)
        is_real = lengths > 4e-16 * np.sqrt(size)
        units = turned * np.divide(1.0, lengths, out=np.zeros(size), where=is_real)
        target = units.T @ error
        basis.stretch.append(lengths * is_real)
        basis.target.append(target)
        basis.rest.append(float(np.sum((error - units @ target) ** 2)) if len(error) > is_real.sum() else 0.0)
    return basis


def _as_prior(members: list[Site], basis: _Basis, scale: Node) -> Sites:
    """Flat priors, and a normal observation of R u that carries all that is known."""
    joined = np.concatenate([plain(site.value, (site.value.size,)) for site in members])
    law = d.Normal(basis.triangle @ (joined - basis.centre), sd=scale)
    observed = replace(members[0], distribution=law, value=data(np.zeros(len(basis.centre))))
    volume = data(np.log(np.abs(np.diag(basis.triangle))).sum())
    return Sites(
        [replace(site, distribution=d.Flat()) for site in members], [observed], [(members[0].item, volume)]
    )


def integrate(sites: Sites, members: list[Site]) -> None:
    """Raises NoSuchForm, and changes nothing, if the block is too large or its posterior is improper."""
    involved = [
        s
        for s in dict.fromkeys(members + sites.users({s.value for s in members}))
        if type(s.distribution) is not d.Flat
    ]
    by_key: dict[Hashable, _Kind] = {}
    for site in involved:
        key, scale, unit = _split_scale(site)
        by_key.setdefault(key, _Kind(scale, [])).sites.append(unit)
    kinds, edges = list(by_key.values()), np.cumsum([0, *(site.value.size for site in members)]).tolist()
    size, columns = edges[-1], {site.value: slice(*edges[at : at + 2]) for at, site in enumerate(members)}
    if not 0 < len(kinds) <= 2 or size > _MOST_UNKNOWNS[len(kinds) - 1]:
        raise NoSuchForm
    if size * sum(site.value.size for site in involved) > _MOST_ENTRIES:
        raise NoSuchForm
    matrices, rights, peaks = zip(*(_matrix(kind, columns, size) for kind in kinds), strict=True)
    with data_work:
        basis = _diagonalise(matrices, rights)

    first, counts = members[0], [_count(kind) for kind in kinds]
    constant = sum(peaks) + sum(counts) * LOG_ROOT_TWO_PI - np.log(np.abs(np.diag(basis.triangle))).sum()
    sites.remove(members + involved)
    if len(kinds) == 1:
        counts[0] -= size
        mode, spread = data(np.zeros(size)), kinds[0].scale * np.ones(size)
    else:
        (c, s), (target_c, target_s) = basis.stretch, basis.target
        first_weight, second_weight = (1.0 / (kind.scale * kind.scale) for kind in kinds)
        precision = first_weight * c**2 + second_weight * s**2
        mode = (first_weight * (c * target_c) + second_weight * (s * target_s)) / precision
        conflict = (first_weight * second_weight) * (s * target_c - c * target_s) ** 2 / precision
        spread, constant = 1.0 / np.sqrt(precision), constant + size * LOG_ROOT_TWO_PI
        sites.factors.append((first.item, -0.5 * (conflict + np.log(precision))))
    sites.factors.append((first.item, data(constant)))
    for kind, count, rest in zip(kinds, counts, basis.rest, strict=True):
        sites.likelihoods.append(
            replace(kind.sites[-1], distribution=Residuals(kind.scale, count), value=data(rest), weight=None)
        )

    def part_of(values: Node, node: Node) -> Node:
        return plain(values[columns[node]], node.shape)

    def marginal(node: Node) -> d.Normal:
        sds = (
            np.sqrt(basis.to_variables**2 @ (spread * spread))
            if len(kinds) == 2
            else kinds[0].scale * np.linalg.norm(basis.to_variables, axis=1)
        )
        mean = data(basis.centre) if len(kinds) == 1 else basis.centre + basis.to_variables @ mode
        return d.Normal(part_of(mean, node), sd=part_of(sds, node))

    noise = variable("noise", (size,))
    drawn = basis.centre + basis.to_variables @ (mode + spread * noise)
    sites.eliminated.append(
        Elimination(
            list(columns),
            "jointly Gaussian" if size > 1 else "Gaussian",
            expressions={node: part_of(drawn, node) for node in columns},
            normals=[noise],
            conditionals={node: partial(marginal, node) for node in columns},
            as_prior=partial(_as_prior, members, basis, kinds[0].scale) if len(kinds) == 1 else None,
        )
    )
