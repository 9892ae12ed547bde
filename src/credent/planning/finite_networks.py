"""Hands a web of finite scalars to `contraction`, if no other unknown touches it.

Such sums need no gradient, so they are done in numbers, in a good order, and give every marginal at once.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from credent import distributions as d
from credent.graph.evaluate import evaluate
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, ancestors, data, variable
from credent.graph.structural import plain
from credent.planning.elimination import Elimination
from credent.planning.enumeration import MOST_ELEMENTS, guarded, joint_values, values_in
from credent.planning.pseudo_distributions import Absorbed
from credent.planning.sites import Site, Sites

# Fewer are summed as quickly in the graph, with no kernels to load.
_FEWEST_VARIABLES = 6

Values = dict[Node, np.ndarray]


def _scope(site: Site) -> frozenset[Node]:
    return site.parents if site.value.is_data else site.parents | {site.value}


def _web(sites: Sites, start: Node) -> Values:
    """The values of each variable that terms link to this one. They must all be finite scalars."""
    latents = {site.value: site for site in sites.latents}
    scopes = [
        *map(_scope, sites.latents + sites.likelihoods),
        *(sites.parents_of(f) for _, f in sites.factors),
    ]
    linked: dict[Node, set[Node]] = {}
    for scope in scopes:
        for node in scope:
            linked.setdefault(node, set()).update(scope)
    found, waiting = {start}, [start]
    for node in waiting:
        site = latents.get(node)
        if site is None or node.size != 1 or site.known is not None or not site.distribution.support.discrete:
            raise NoSuchForm
        waiting += linked[node] - found
        found |= linked[node]
    if len(found) < _FEWEST_VARIABLES:
        raise NoSuchForm
    web = {}
    for node, site in latents.items():
        if node in found:
            if site.distribution.event()[0] or (values := values_in(site.distribution.support, {})) is None:
                raise NoSuchForm
            web[node] = values
    return web


def _log_table(terms: list[Node], scope: tuple[Node, ...], web: Values) -> np.ndarray:
    """The sum of some terms at each joint value."""
    grid = joint_values({node: web[node] for node in scope}, max(node.size for node in ancestors(terms)))
    shape = [len(web[node]) for node in scope]
    total = np.zeros(math.prod(shape))
    for part in evaluate(terms, grid):
        total += part.reshape(len(part), -1).sum(axis=1)
    if not (total < np.inf).all():
        raise NoSuchForm
    return total.reshape(shape)


def _drawn(cliques: list, web: Values, levels: dict[Node, Node]) -> dict[Node, Node]:
    """Each variable's value: where its level falls in its distribution given those drawn before it."""
    positions: dict[Node, Node] = {}
    for (node, *others), table in reversed(cliques):
        cumulative = np.cumsum(np.moveaxis(table, 0, -1), axis=-1)
        thresholds = cumulative / np.where(cumulative[..., -1:] > 0, cumulative[..., -1:], 1.0)
        row = data(thresholds)[tuple(positions[other] for other in others)]
        positions[node] = np.sum(row[:-1] <= levels[node])
    return {node: plain(data(values)[positions.get(node, 0)], node.shape) for node, values in web.items()}


def _marginal(node: Node, values: np.ndarray, posterior: np.ndarray) -> d.Finite:
    shares = posterior.reshape(len(values), -1).sum(axis=1)
    return d.Finite.over(values, (shares / shares.sum()).reshape(*node.shape, -1))


def _lookups(log_tables: list, web: Values) -> list[Node]:
    """One term for each distinct scope, so that a stream of updates does not pile them up."""
    merged: dict[tuple, np.ndarray] = {}
    for scope, table in log_tables:
        merged[scope] = merged.get(scope, 0.0) + table
    positions = {node: np.sum(plain(node, ()) > values) for node, values in web.items()}
    return [data(table)[tuple(map(positions.get, scope))] for scope, table in merged.items()]


def sum_out_web(sites: Sites, site: Site) -> None:
    """Raises NoSuchForm, and changes nothing, unless the variable is in such a web of a size that fits."""
    web = _web(sites, site.value)
    from credent.contraction.elimination import Factor, cliques_of, posteriors

    members = [other for other in sites.latents + sites.likelihoods if not _scope(other).isdisjoint(web)]
    factors, rank = sites.factors_of(web), {node: at for at, node in enumerate(web)}
    unordered = [*map(_scope, members), *(sites.parents_of(factor) for _, factor in factors)]
    scopes = [tuple(sorted(scope, key=rank.__getitem__)) for scope in unordered]
    sizes = {node: len(values) for node, values in web.items()}
    if (cliques := cliques_of(sizes, scopes, MOST_ELEMENTS)) is None:
        raise NoSuchForm
    parts = [(m.item, list(map(guarded, m.terms()))) for m in members] + [
        (i, [guarded(f)]) for i, f in factors
    ]
    tables = [Factor(s, _log_table(terms, s, web)) for (_, terms), s in zip(parts, scopes, strict=True)]
    found, log_total = posteriors(sizes, tables, cliques)
    own, last_item = {scope[0]: table for scope, table in found}, parts[-1][0]
    levels = {node: variable("level", ()) for node in web}

    def as_prior() -> Sites:
        latents = [replace(m, distribution=Absorbed(m.distribution)) for m in members if m.value in web]
        lookups = _lookups([*tables, Factor((), np.array(-log_total))], web)
        return Sites(latents, [], [(last_item, lookup) for lookup in lookups])

    sites.remove(members, factors)
    sites.factors.append((last_item, data(log_total)))
    sites.eliminated.append(
        Elimination(
            list(web),
            f"a junction tree of {sum(table.size for table in own.values()):,} entries",
            expressions=_drawn(found, web, levels),
            uniforms=list(levels.values()),
            conditionals={
                node: partial(_marginal, node, web[node], own.get(node, np.ones(1))) for node in web
            },
            as_prior=as_prior,
            verb="summed out",
        )
    )
