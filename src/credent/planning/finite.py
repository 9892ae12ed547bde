"""Sums out discrete variables that have finitely many values.

A variable whose elements never meet in one term, as labels of rows do not, costs one term for each value
of each element. A threshold on data, as a change point is, costs two passes and a cumulative sum.
Anything else is summed over all its joint values, if there are few enough. A web of finite scalars that no
other unknown touches goes to the engine of `networks` as a whole.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from credent import distributions as d
from credent.distributions.support import REAL
from credent.graph import structural
from credent.graph.batching import batched
from credent.graph.clock import data_work
from credent.graph.elementwise import expit, hold, softplus
from credent.graph.evaluate import evaluate
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, ancestors, data, variable, variables_in, with_args
from credent.graph.reductions import logsumexp
from credent.graph.structural import expand, plain, positions, take
from credent.planning.elimination import Elimination
from credent.planning.enumeration import MOST_ELEMENTS, guarded, values_in
from credent.planning.finite_networks import sum_out_web
from credent.planning.pseudo_distributions import Absorbed
from credent.planning.ranges import is_defined
from credent.planning.removal import rough_values
from credent.planning.sites import Site, Sites
from credent.planning.structure import owners, sum_by_owner
from credent.planning.thinning import sum_out_total

_MOST_UNROLLED_VALUES = 8
_MOST_UNROLLED_NODES = 4_000
_MOST_JOINT_VALUES = 1 << 12


def values_of(site: Site, follow_bounds: bool = False) -> np.ndarray | None:
    """With `follow_bounds`, bounds may depend on finite variables, and some values are then out of them."""
    support = site.distribution.support
    if not support.discrete or site.distribution.event()[0]:
        return None
    return values_in(support, site.supports if follow_bounds else {})


def _dependents(roots: Sequence[Node], source: Node) -> list[Node]:
    found = {source: None}
    for node in ancestors(roots, {source}):
        if any(arg in found for arg in node.args):
            found[node] = None
    return list(found)


def _at_constants(roots: Sequence[Node], constants: dict[Node, object]) -> list[Node]:
    """The roots with each of these nodes equal to one number throughout."""
    done = {node: data(np.broadcast_to(value, node.shape), node.axes) for node, value in constants.items()}
    for node in ancestors(roots, constants):
        args = [done[arg] for arg in node.args]
        index = args[1] if node.op == "take" and args[1] is not node.args[1] else None
        with data_work:
            is_uniform = index is not None and index.is_data and index.size > 1 and np.ptp(index.value) == 0
        # Picking one element for every row is a scalar, which then stays out of the loop over rows.
        if index is not None and is_uniform:
            done[node] = expand(take(args[0], data(index.value.flat[0])), node.shape, node.axes)
        else:
            done[node] = with_args(node, args)
    return [done[root] for root in roots]


@dataclass
class _Table:
    """Log weights by value: a list of nodes, or one node with the values on its first axis."""

    log_weights: list[Node] | Node
    # What each entry stands for: a number for each element alone, or a joint value of the whole variable.
    values: np.ndarray


def _unrolled(terms: Sequence[Node], owned: Sequence[Node], z: Node, values: np.ndarray) -> _Table:
    rows = []
    for value in values:
        parts = [
            sum_by_owner(t, owner, z.size)
            for t, owner in zip(_at_constants(terms, {z: value}), owned, strict=True)
        ]
        rows.append(reduce(np.add, parts))
    return _Table(rows, values)


def _stacked(terms: Sequence[Node], owned: Sequence[Node], z: Node, values: np.ndarray, count: int) -> _Table:
    choices = data(
        np.broadcast_to(
            values.reshape(len(values), *(z.shape if values.ndim > 1 else (1,) * z.ndim)),
            (len(values), *z.shape),
        )
    )
    parts = []
    for term, owner in zip(batched(terms, {z: choices}), owned, strict=True):
        if count == 1:
            parts.append(structural.reduce("sum", term, range(1, term.ndim)))
        else:
            shifted = owner + count * np.arange(len(values)).reshape((-1,) + (1,) * owner.ndim)
            parts.append(sum_by_owner(term, shifted, count * len(values)))
    return _Table(plain(reduce(np.add, parts), (len(values), count)), values)


def _switches(comparison: Node, z: Node, values: np.ndarray) -> tuple[np.ndarray, bool]:
    """Where among the values each element of a comparison with data flips, and what it is before."""
    side = int(comparison.args[0].is_data)
    threshold, column = comparison.args[side], comparison.args[1 - side]
    if not column.is_data or threshold.size != 1:
        raise NoSuchForm
    with data_work:
        levels = evaluate([threshold], {z: values.reshape(-1, *z.shape)})[0].ravel()
        if not (np.diff(levels) >= 0).all():
            raise NoSuchForm
        ties_flip = (comparison.op == "less_equal") == bool(side)
        return np.searchsorted(
            levels, np.broadcast_to(column.value, comparison.shape), "left" if ties_flip else "right"
        ), not side


def _change_point(terms: Sequence[Node], z: Node, values: np.ndarray) -> Node:
    """The sum of some terms at each value of a scalar that they only compare with data."""
    comparisons = [
        node
        for node in _dependents(terms, z)
        if node.op in ("less", "less_equal") and node.size > 1 and len(variables_in([node])) == 1
    ]
    found = {node: _switches(node, z, values) for node in comparisons}
    before, after = (
        _at_constants(terms, {node: was != flipped for node, (_, was) in found.items()})
        for flipped in (False, True)
    )
    if not found or z in set(variables_in(before)):
        raise NoSuchForm
    # Terms are grouped by the value at which they switch, so each may depend on only one such value.
    owned = [
        data(np.maximum(owners(term, {node: at for node, (at, _) in found.items()}), 0)) for term in terms
    ]
    early, late = (
        reduce(
            np.add,
            [sum_by_owner(term, owner, len(values) + 1) for term, owner in zip(side, owned, strict=True)],
        )
        for side in (before, after)
    )
    return structural.cumsum(early, 0, backwards=True)[1:] + structural.cumsum(late, 0)[:-1]


def _owner(term: Node, z: Node) -> Node:
    """The element of z that each element of a term bears on.

    One that bears on none may go to any. It goes to its own row, to keep the next variable's rows apart.
    """
    found = owners(term, {z: positions(z.shape)})
    is_by_row = term.shape[: z.ndim] == z.shape
    rows = positions(z.shape).reshape(z.shape + (1,) * (term.ndim - z.ndim)) if is_by_row else 0
    return data(np.where(found < 0, rows, found))


def tabulate(own: list[Node], others: list[Node], z: Node, values: np.ndarray) -> _Table:
    terms = own + others
    dependents = _dependents(terms, z)
    largest = max(node.size for node in dependents)
    try:
        owned = [_owner(term, z) for term in terms]
    except NoSuchForm:
        if z.size * np.log2(len(values)) > np.log2(min(_MOST_JOINT_VALUES, MOST_ELEMENTS / largest)):
            raise
        return _stacked(terms, terms, z, np.array(list(product(values, repeat=z.size))), 1)
    if len(values) <= _MOST_UNROLLED_VALUES and len(values) * len(dependents) <= _MOST_UNROLLED_NODES:
        return _unrolled(terms, owned, z, values)
    if z.size == 1 and others:
        try:
            switching = _change_point(others, z, values)
        except NoSuchForm:
            pass
        else:
            return _Table(_stacked(own, own, z, values, 1).log_weights + switching[:, None], values)
    if len(values) * largest > max(MOST_ELEMENTS, 32 * largest * (largest == z.size)):
        raise NoSuchForm
    return _stacked(terms, owned, z, values, z.size)


def _log_total(log_weights: list[Node] | Node, may_be_impossible: bool) -> Node:
    if isinstance(log_weights, Node):
        return logsumexp(log_weights, 0)
    if len(log_weights) == 2 and not may_be_impossible:
        return log_weights[0] + softplus(log_weights[1] - log_weights[0])
    largest = hold(reduce(np.maximum, log_weights, data(-1e300)))
    return largest + np.log(reduce(np.add, [np.exp(row - largest) for row in log_weights]))


def _chosen(table: _Table, log_total: Node, level: Node, z: Node) -> Node:
    """The value at which the cumulative probability passes a uniform level."""
    if isinstance(table.log_weights, Node):
        cumulative = structural.cumsum(np.exp(table.log_weights - log_total), 0)
        position = np.sum(cumulative[:-1] <= level * cumulative[-1], axis=0)
        return plain(data(table.values)[position], z.shape)
    if len(table.values) == 2:
        first, second = table.log_weights
        return plain(np.where(expit(first - second) <= level, table.values[1], table.values[0]), z.shape)
    chosen, passed = expand(data(table.values[0]), level.shape), data(0.0)
    for row, value in zip(table.log_weights, table.values[1:], strict=False):
        passed = passed + np.exp(row - log_total)
        chosen = np.where(passed <= level, value, chosen)
    return plain(chosen, z.shape)


def _marginal(table: _Table, log_total: Node, z: Node) -> d.Finite:
    weights = table.log_weights
    shares = np.exp((weights if isinstance(weights, Node) else np.stack(weights)) - log_total)
    values = table.values
    if values.ndim > 1:
        values = np.unique(table.values)
        shares = np.stack([shares[:, 0] @ (table.values == value).astype(float) for value in values])
    return d.Finite.over(values, plain(shares.T, (*z.shape, len(values))))


def known_terms(site: Site) -> list[Node]:
    """For a variable that is observed in part, a term that rules out any other values there."""
    if site.known is None:
        return []
    return [np.where((site.value == site.known) | np.isnan(site.known), 0.0, -np.inf)]


def _shares_an_index(sites: Sites, z: Node) -> bool:
    """Whether it forms an index with other variables, which it could put out of range when out of bounds."""
    roots = [node for user in sites.users([z]) for node in user.distribution.nodes()]
    roots += [factor for _, factor in sites.factors_of([z])]
    return any(
        node.op == "checked_index" and node.args[0].kind != "bool" and len(variables_in([node])) > 1
        for node in _dependents(roots, z)
    )


def sum_out(sites: Sites, site: Site) -> None:
    """Raises NoSuchForm, and changes nothing, if the sum would be too large."""
    for special_case in (sum_out_total, sum_out_web):
        with suppress(NoSuchForm):
            special_case(sites, site)
            return
    z, values = site.value, values_of(site, follow_bounds=not _shares_an_index(sites, site.value))
    users, factors = sites.users([z]), sites.factors_of([z])
    children = [user for user in users if not user.value.is_data]
    if values is None or not z.size or any(bounded_by(child, z) for child in children):
        raise NoSuchForm
    own = site.terms() + known_terms(site)
    others = [guarded(factor) for _, factor in factors]
    is_smooth = not factors and site.known is None
    for user in users:
        terms = user.terms()
        is_finite = user.distribution.support is REAL and len(terms) == 1
        is_finite = is_finite and is_defined(user.distribution.nodes(), user.supports)
        others += terms if is_finite else map(guarded, terms)
        is_smooth &= is_finite
    table = tabulate([guarded(term) for term in own], others, z, values)
    is_smooth = is_smooth and isinstance(table.log_weights, list) and _is_possible(site, values[0])
    log_total = _log_total(table.log_weights, not is_smooth)
    level = variable("level", log_total.shape)

    sites.remove([site], factors)
    sites.absorb(users, rough_values([site]))
    sites.factors.append(((users or [site])[-1].item if not factors else factors[-1][0], log_total))
    scope = "element by element" if z.size > 1 and table.values.ndim == 1 else ""
    sites.eliminated.append(
        Elimination(
            [z],
            f"{len(table.values):,} possible values{', ' + scope if scope else ''}",
            expressions={z: _chosen(table, log_total, level, z)},
            uniforms=[level],
            conditionals={z: lambda: _marginal(table, log_total, z)},
            as_prior=None if table.values.ndim > 1 else lambda: _as_prior(site, table, log_total),
            verb="summed out",
        )
    )


def _is_possible(site: Site, value: object) -> bool:
    """Whether the prior surely gives a value some probability, for every element."""
    terms = _at_constants(site.terms(), {site.value: value})
    if all(term.is_data for term in terms):
        return all(np.isfinite(term.value).all() for term in terms)
    parameters = site.distribution.nodes()
    return len(parameters) == 1 and not parameters[0].args and not site.supports[parameters[0]].discrete


def bounded_by(child: Site, z: Node) -> bool:
    return z in set(variables_in([child.distribution.support.contains(child.value)]))


def _as_prior(site: Site, table: _Table, log_total: Node) -> Sites:
    """The weights stay in logs, since later data may revive a value whose probability underflows."""
    z, weights = site.value, table.log_weights
    stacked = (weights if isinstance(weights, Node) else np.stack(weights)) - log_total
    order = (
        np.sum(plain(z, (z.size,)) > table.values[:, None], axis=0)
        if z.kind != "int" or np.ptp(table.values) >= len(table.values)
        else plain(z, (z.size,)) - table.values[0]
    )
    factor = take(stacked, order * z.size + np.arange(z.size))
    return Sites(
        [replace(site, distribution=Absorbed(site.distribution), known=None)], [], [(site.item, factor)]
    )
