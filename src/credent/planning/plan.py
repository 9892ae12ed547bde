"""Decides which rewrites to apply, and in what order. Each one keeps the posterior exactly."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data, variables_in
from credent.planning import (
    conjugate,
    convolution,
    finite,
    for_gradients,
    groups,
    linear_gaussian,
    thresholds,
)
from credent.planning.centring import standardise
from credent.planning.enumeration import MOST_ELEMENTS
from credent.planning.merging import merged
from credent.planning.sequences import choice as sequences
from credent.planning.sites import Site, Sites
from credent.planning.statistics import compressed

# A rule removes at least one variable and returns True, or changes nothing and returns False.
Rule = Callable[[Sites], bool]

_MANY_GROUPS = 200
_MOST_EFFECTS_IN_A_BLOCK = 300


def _rows_of(site: Site) -> str:
    return f"The {site.value.size:,} rows of {site.name}"


def compress(sites: Sites) -> None:
    """Shrink each likelihood to sufficient statistics, where it has them."""
    for site in sites.likelihoods.copy():
        with suppress(NoSuchForm):
            smaller, constant = compressed(site)
            sites.remove([site])
            sites.likelihoods += smaller
            sites.factors.append((site.item, data(constant)))
            rows = sum(part.value.size for part in smaller[:-1])
            sites.notes.append(f"{_rows_of(site)} are reduced to {rows:,} by sufficient statistics.")


def merge(sites: Sites) -> None:
    for at, site in enumerate(sites.likelihoods):
        with suppress(NoSuchForm):
            if site.parents:
                sites.likelihoods[at] = shorter = merged(site)
                sites.notes.append(f"{_rows_of(site)} are merged into {shorter.value.size:,} distinct ones.")


def _ready_for_gradients(sites: Sites) -> None:
    """Rewrites that no closed form could follow."""
    merge(sites)
    for_gradients.prepare(sites)


def _is_discrete(site: Site) -> bool:
    return site.distribution.support.discrete


def _each_latent(sites: Sites, order: Callable[[Site], float], attempt: Callable[[Site], bool]) -> bool:
    """Try a rule on each variable, from the highest `order` down, and children first among equals."""
    succeeded = False
    current = {site.value: site for site in sites.latents}
    for node in [site.value for site in sorted(sites.latents, key=order)[::-1]]:
        with suppress(NoSuchForm):
            if node in current and attempt(current[node]):
                succeeded, current = True, {site.value: site for site in sites.latents}
    return succeeded


def _closed_form(
    sites: Sites,
    site: Site,
    allows: Callable[[Iterable[Node]], bool],
    may_be_one_group: bool,
    partners: Collection[Node] = (),
) -> bool:
    """Integrate a variable out by conjugacy, if `allows` the variables on which the result depends.

    A parent or child among `partners` is no obstacle, as it may go along with the variable.
    """
    children = (other.value for other in sites.latents if site.value in other.parents)
    if not allows(node for node in chain(site.parents, children) if node not in partners):
        return False
    posterior = conjugate.conditional(sites, site)
    if posterior is not None:
        is_safe = site.distribution.is_proper or all(node.is_data for node in posterior.nodes())
        if is_safe and allows(variables_in(posterior.nodes())):
            conjugate.integrate(sites, site, posterior)
            return True
        return False
    found = groups.find(sites, site, may_be_one_group)
    if found is not None and allows(found.parents):
        groups.integrate(sites, found)
        return True
    return False


def _is_cheaper_by_group(sites: Sites, effects: Site) -> bool:
    """With two scales a block still needs a sampler, so it must not cost a large matrix as well."""
    with suppress(NoSuchForm):
        return (
            effects.value.size > _MOST_EFFECTS_IN_A_BLOCK and groups.find(sites, effects, False) is not None
        )
    return False


def solve_gaussian_blocks(sites: Sites) -> bool:
    before = len(sites.latents)
    for members in list(linear_gaussian.blocks(sites)):
        largest, inside = max(members, key=lambda site: site.value.size), {site.value for site in members}
        # Under known scales, what many groups leave behind is a small block, with no large matrix to invert.
        with suppress(NoSuchForm):
            if largest.value.size > _MANY_GROUPS and _closed_form(sites, largest, inside.issuperset, False):
                continue
        # Independent elements need no matrix, however many they are.
        if (
            len(members) > 1
            or members[0].value.size < 2
            or not _closed_form(sites, members[0], _is_empty, False)
        ):
            with suppress(NoSuchForm):
                linear_gaussian.integrate(sites, members, 1 if _is_cheaper_by_group(sites, largest) else 2)
    return len(sites.latents) < before


def solve_largest_coefficients(sites: Sites) -> bool:
    """The largest member alone of a block with too many scales, such as a ridge regression's."""
    for members in linear_gaussian.blocks(sites):
        largest = max(members, key=lambda site: site.value.size)
        if 2 * largest.value.size > sum(site.value.size for site in members) and not any(
            largest.value in site.parents for site in sites.latents
        ):
            with suppress(NoSuchForm):
                linear_gaussian.integrate(sites, [largest])
                return True
    return False


def _is_empty(parents: Iterable[Node]) -> bool:
    return next(iter(parents), None) is None


def solve_isolated(sites: Sites) -> bool:
    """Closed forms that depend on no other variable."""
    return _each_latent(sites, lambda _: 0, lambda site: _closed_form(sites, site, _is_empty, True))


def solve_given_choices(sites: Sites) -> bool:
    """Closed forms that depend only on a few finite scalars, which can then be summed over."""
    counts = {
        s.value: len(v)
        for s in sites.latents
        if s.value.size == 1 and (v := finite.values_of(s, follow_bounds=True)) is not None
    }
    # Each scalar's own terms are computed at every joint value too.
    rows = max([1, len(counts), *(site.value.size for site in sites.likelihoods)])

    def allows(parents: Iterable[Node]) -> bool:
        return math.prod(counts.get(parent, math.inf) for parent in parents) * rows <= MOST_ELEMENTS

    gaussian = {site.value for site in sites.latents if groups.may_join(site)}
    partners = gaussian if len(gaussian) <= groups.MOST_EFFECTS_IN_A_GROUP else set()
    return _each_latent(sites, lambda _: 0, lambda site: _closed_form(sites, site, allows, True, partners))


def integrate_effects(sites: Sites, kept: Collection[Node] = ()) -> bool:
    """Arrays of conjugate or Gaussian effects, largest first, given their hyperparameters."""
    discrete = {site.value for site in sites.latents if _is_discrete(site)}

    def attempt(site: Site) -> bool:
        if site.value.size < 2 or site.value in kept:
            return False
        # A child that stays would lose its prior to a factor, and with it its re-centring.
        children = (child for child in sites.latents if site.value in child.parents)
        if any(standardise(child.distribution, child.value.size) for child in children):
            return False
        with suppress(NoSuchForm):
            convolution.integrate(sites, site)
            return True
        # Integrating would tie together discrete variables that are left for Gibbs steps.
        return _closed_form(sites, site, discrete.isdisjoint, False)

    return _each_latent(sites, lambda site: site.value.size, attempt)


def sum_out(sites: Sites, last: str | None = None, kept: Collection[Node] = ()) -> bool:
    """Finite variables, those with the fewest finite neighbours first, which keeps the sums small."""
    candidates = [site for site in reversed(sites.latents) if _is_discrete(site)]
    discrete = {site.value for site in candidates}
    neighbours: dict[Node, set[Node]] = {node: set() for node in discrete}
    scopes = [site.parents | {site.value} for site in sites.latents + sites.likelihoods]
    for scope in scopes + [sites.parents_of(factor) for _, factor in sites.factors] if discrete else ():
        for node in scope & discrete:
            neighbours[node] |= scope & discrete

    def cost(site: Site) -> tuple[bool, int]:
        return site.name == last, sum(node.size for node in neighbours[site.value] if node is not site.value)

    for site in sorted((site for site in candidates if site.value not in kept), key=cost):
        with suppress(NoSuchForm):
            finite.sum_out(sites, site)
            return True
    return False


def _exhaust(sites: Sites, rules: list[Rule]) -> None:
    while sites.latents and any(rule(sites) for rule in rules):
        pass


def solve(original: Sites, last: str | None = None, kept: Collection[Node] = ()) -> Sites:
    """Remove all the variables that can be removed, but for the arrays that are `kept` for the sampler.

    `last` names a finite one to leave until the end.
    """
    sites = original.copy()
    sequences.split_observed(sites)
    thresholds.integrate_all(sites)
    _exhaust(sites, [sequences.remove_one])
    compress(sites)
    summing: Rule = partial(sum_out, last=last, kept=kept)
    _exhaust(sites, [solve_gaussian_blocks, solve_isolated])
    discrete = [site for site in sites.latents if _is_discrete(site)]
    if len(sites.latents) > len(discrete) > 0 and all(site.value.size == 1 for site in discrete):
        # This order is costly for a sampler, so it is kept only if it leaves nothing to sample.
        attempt = sites.copy()
        _exhaust(attempt, [solve_given_choices, summing])
        if not attempt.latents:
            return attempt
    _exhaust(
        sites,
        [
            sequences.remove_one,
            summing,
            solve_gaussian_blocks,
            solve_isolated,
            partial(integrate_effects, kept=kept),
            solve_largest_coefficients,
        ],
    )
    if sites.latents:
        _ready_for_gradients(sites)
    return sites


def prepare_for_nuts(original: Sites) -> Sites:
    """The rewrites that help a sampler, stopping short of any that would leave it nothing to sample."""
    sites = original.copy()
    sequences.split_observed(sites)
    thresholds.integrate_all(sites)
    attempt = sites.copy()
    _exhaust(attempt, [partial(sequences.remove_one, may_take_constants=False)])
    sites = attempt if attempt.latents else sites
    compress(sites)
    _exhaust(sites, [partial(sequences.remove_one, finite_only=True), sum_out])
    attempt = sites.copy()
    _exhaust(attempt, [integrate_effects])
    sites = attempt if attempt.latents else sites
    _ready_for_gradients(sites)
    return sites


def prepare_for_gibbs(original: Sites) -> Sites:
    sites = original.copy()
    compress(sites)
    merge(sites)
    return sites


def prepare_for_smc(original: Sites) -> Sites:
    """A walk would visit each label of an array in turn. Other variables stay, with their own priors."""
    sites = original.copy()
    compress(sites)
    for labels in reversed([site for site in sites.latents if _is_discrete(site) and site.value.size > 1]):
        is_leaf = not any(labels.value in site.parents for site in sites.latents)
        if is_leaf and not all(map(_is_discrete, sites.latents)):
            with suppress(NoSuchForm):
                finite.sum_out(sites, next(site for site in sites.latents if site.value is labels.value))
    merge(sites)
    return sites


def prepare_for_gpu(original: Sites) -> Sites:
    """The card is there to take the rows, so only what a sampler cannot move is removed."""
    sites = original.copy()
    _exhaust(sites, [sum_out])
    return sites
