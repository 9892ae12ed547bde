"""The log likelihood of each observation at each draw, from the very terms that the fit used.

They are computed for a few points at a time and reduced at once, so no array holds them all.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from credent.blocks import VALUES_IN_A_BLOCK, VALUES_IN_CACHE, blocks_of
from credent.comparing.in_arrays import in_arrays, rows_by_member
from credent.comparing.written_out import WrittenOut
from credent.compiler.mapping import RowMap
from credent.cores import on_all_cores
from credent.distributions.multivariate_normal import MultivariateNormal
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.engines.runtime import single_threaded_blas
from credent.errors import ModelError, unknown_name
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.evaluate import evaluate
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data, make, variable, variables_in
from credent.graph.reductions import logsumexp
from credent.graph.structural import expand, plain, positions, take
from credent.language.statement import Statement
from credent.memory import require_memory
from credent.planning import thresholds
from credent.planning.enumeration import guarded
from credent.planning.finite import tabulate, values_of
from credent.planning.rows import identical_rows, row_nodes
from credent.planning.sites import Site, Sites, sites_of
from credent.planning.structure import owners
from credent.results.posterior import Posterior

# Given about how many points there are, it makes a function from their log likelihoods by (point, draw),
# which may be overwritten, to figures by (point, figure).
Reduction = Callable[[int], Callable[[np.ndarray], np.ndarray]]


def _summed_over(term: Node, latent: Site) -> Node:
    """Raises NoSuchForm unless the variable is finite, and each of its elements belongs to one point."""
    z, values = latent.value, values_of(latent)
    if values is None or latent.known is not None:
        raise NoSuchForm
    owner = np.broadcast_to(owners(term, {z: positions(z.shape)}), term.shape)
    if np.bincount(owner[owner >= 0]).max(initial=0) != 1:
        raise NoSuchForm
    weights = tabulate([guarded(own) for own in latent.terms()], [guarded(term)], z, values).log_weights
    totals = logsumexp(weights if isinstance(weights, Node) else np.stack(weights), 0)
    summed = take(totals, data(np.maximum(owner, 0)))
    return summed if owner.min() >= 0 else np.where(owner >= 0, summed, plain(term))


def _each_given_the_rest(law: MultivariateNormal, x: Node) -> Node:
    precision = law.inverse_covariance()
    pull, own = precision @ plain(x - law.loc), np.diagonal(precision)
    return 0.5 * (np.log(own) - pull * pull / own) - LOG_ROOT_TWO_PI


def _pointwise_term(sites: Sites, site: Site) -> Node:
    """A point's own label is summed out. The point all but fixes it, so no weights could set it free."""
    if isinstance(site.distribution, MultivariateNormal) and site.value.ndim == 1 and site.weight is None:
        return _each_given_the_rest(site.distribution, site.value)
    term = site.distribution.log_density(site.value)
    for latent in sites.latents:
        if (
            latent.value in site.parents
            and sites.users([latent.value]) == [site]
            and not sites.factors_of([latent.value])
        ):
            with suppress(NoSuchForm):
                term = _summed_over(term, latent)
    return term


class _ByPoint:
    """A flattened term turned round, so that its vectors run along the draws and its rows are taken in turn.

    What the rows read from, such as a recurrence's states, is computed once.
    """

    def __init__(self, flat: Node, by_row: list[Node], post: Posterior, points: int) -> None:
        count = post.chains * post.draws
        inner = dict.fromkeys(node for node in by_row if node.op in ELEMENTWISE)
        used = dict.fromkeys([flat, *(arg for node in inner for arg in node.args)])
        edge = [node for node in used if node not in inner]
        # The arithmetic starts from scalars, and from leaves: columns of data, gathers and products.
        self._leaves = [node for node in edge if node.shape]
        scalars = [node for node in edge if not node.shape]
        sources = [_source(node) for node in self._leaves if not node.is_data]
        shared = list(dict.fromkeys(scalars + sources))
        require_memory("The pointwise likelihoods", 8 * count * sum(node.size for node in shared))
        draws = {node: post.variables[node.attr].flat for node in variables_in(shared)}
        # By (element, draw), or (element, 1) for what is the same in every draw.
        self._values = {
            node: _by_element(values) for node, values in zip(shared, evaluate(shared, draws), strict=True)
        }
        turned = {node: data(self._values[node].squeeze()) for node in scalars}
        for node in self._leaves:
            shape = () if node.is_data else self._values[_source(node)].shape[1:]
            turned[node] = variable("row", shape, None, node.kind)
        for node in inner:
            args = [turned[arg] for arg in node.args]
            turned[node] = make(node.op, args, max(arg.shape for arg in args), None, node.kind)
        inputs = [turned[node] for node in self._leaves]
        self._terms = RowMap(inputs, [expand(turned[flat] * 1.0, (count,))], points)

    def _leaf(self, node: Node, rows: np.ndarray) -> np.ndarray:
        if node.is_data:
            return node.value[rows]
        if node.op == "matmul":
            return node.args[0].value[rows] @ self._values[node.args[1]]
        return self._values[node.args[0]][node.args[1].value[rows]]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """By (point, draw)."""
        return self._terms(len(rows), *(self._leaf(node, rows) for node in self._leaves))


def _by_element(values: np.ndarray) -> np.ndarray:
    """A small array is copied, since many rows read each element. A large one is read in place."""
    turned = values.reshape(len(values), -1).T
    return turned if turned.size > VALUES_IN_A_BLOCK else np.ascontiguousarray(turned)


def _source(leaf: Node) -> Node:
    """What a gather or a product reads from."""
    return leaf.args[1] if leaf.op == "matmul" else leaf.args[0]


def _reduced(sites: Sites, site: Site, post: Posterior, reduction: Reduction) -> np.ndarray:
    term = _pointwise_term(sites, site)
    places = np.arange(term.size) if site.weight is None else np.flatnonzero(site.weight.value)
    return _reduced_at(term, places, post, reduction)


def _reduced_at(term: Node, places: np.ndarray, post: Posterior, reduction: Reduction) -> np.ndarray:
    count = post.chains * post.draws
    if not len(places):
        return reduction(1)(np.zeros((1, count)))[:0]
    try:
        flat = WrittenOut(term.shape)(term, places)
    except NoSuchForm:
        flat = take(plain(term), data(places))
    by_row = row_nodes([flat])
    try:
        cell, distinct = identical_rows(by_row, len(places))
    except NoSuchForm:
        cell = distinct = np.arange(len(places))
    terms, reduce = _ByPoint(flat, by_row, post, len(distinct)), reduction(len(distinct))

    @np.errstate(all="ignore")
    def reduce_block(block: slice) -> np.ndarray:
        return reduce(terms(distinct[block]))

    blocks = blocks_of(len(distinct), count, VALUES_IN_CACHE)
    return np.concatenate(on_all_cores(reduce_block, blocks, post.options.threads))[cell]


def _reduced_as_arrays(post: Posterior, names: list[str], reduction: Reduction) -> dict[str, np.ndarray]:
    """The scalars of a Python loop are taken as one array, whose points are then shared out."""
    view, stacking = in_arrays(post, "compute pointwise likelihoods")
    if stacking is None:
        return {}
    found: dict[str, np.ndarray] = {}
    sites, wanted = sites_of(stacking.statement), set(stacking.names_for(names))
    for site in sites.likelihoods:
        if site.name in wanted and not site.distribution.event()[0]:
            rows = _reduced(sites, site, view, reduction)
            is_stacked = site.name in stacking.members
            found |= rows_by_member(stacking, site.name, rows) if is_stacked else {site.name: rows}
    return found


def _other_terms(statement: Statement, sites: Sites) -> dict[str, tuple[Node, np.ndarray]]:
    """Each factor, and each observed interval of a latent variable, with the places of its points."""
    found = {item.name: (term, np.arange(term.size)) for item, term in sites.factors if item.is_factor}
    integrated, before = sites.copy(), {term for _, term in sites.factors}
    thresholds.integrate_all(integrated)
    for item, term in integrated.factors:
        if term not in before and item.name in statement.observations:
            found[item.name] = term, np.flatnonzero(~np.isnan(statement.observations[item.name].values))
    return found


def reduced_likelihoods(post: Posterior, names: Sequence[str], reduction: Reduction) -> dict[str, np.ndarray]:
    """For each point that is not missing. By default, of the observations on which no other depends."""
    statement = post.statement("compute pointwise likelihoods")
    sites, joint = sites_of(statement), statement.joint
    observed = {s.name: s for s in sites.latents + sites.likelihoods if s.name in statement.observations}
    counted = [*observed, *(item.name for item, _ in sites.factors)]
    depended_on = joint.ancestors_of(joint.parents_of(counted))
    others = _other_terms(statement, sites)
    # A factor may as well be a prior, so it counts only if it is named.
    usual = (observed.keys() - depended_on) | (others.keys() & statement.observations.keys())
    if not (chosen := sorted(set(names) or usual)):
        hint = f" If a factor has an element for each point, name it: loo({min(others)!r})." if others else ""
        raise ModelError(
            "LOO needs an observed random variable on which no other observation or factor depends, and this "
            f"model has none. Compare by log_evidence().{hint}"
        )
    for name in (name for name in chosen if name not in others):
        if name not in observed:
            raise unknown_name(name, [*observed, *others], "observed random variable")
        if name in depended_on:
            raise ModelError(
                f"Other observations depend on {joint[name]}, so its points cannot be left out singly. "
                "Call loo() with no names, which takes it as given."
            )
        if observed[name].known is not None:
            raise ModelError(
                f"{joint[name]} has vectors with only some elements missing, which have no pointwise "
                "likelihood. Mark those rows as missing in full, or compare by log_evidence()."
            )
    with single_threaded_blas:
        found = _reduced_as_arrays(post, [name for name in chosen if name in observed], reduction)
        found |= {name: _reduced_at(*others[name], post, reduction) for name in chosen if name in others}
        return {n: found[n] if n in found else _reduced(sites, observed[n], post, reduction) for n in chosen}
