"""Independent draws from the priors or the user's distributions, weighed against the posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from credent.compiler.program import Program, total_of
from credent.distributions.base import Distribution
from credent.distributions.symmetric import Cauchy
from credent.engines.batches import Batched
from credent.errors import FitError, ModelError, blaming
from credent.fitting.job import Job
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, data, variables_in
from credent.language.simulate import Values, draw_from
from credent.planning.explanation import listed
from credent.planning.sites import Site, Sites

# How many draws from the priors look for a part of the posterior that a proposal cannot reach.
_PROBES = 4000


def own_scale_terms(site: Site) -> list[Node]:
    """A latent variable's log prior at any value, where no change of variables keeps it in its support."""
    return [*site.terms(), np.where(site.distribution.support.contains(site.value), 0.0, -np.inf)]


def likelihood_terms(sites: Sites) -> list[Node]:
    return [term for site in sites.likelihoods for term in site.terms()] + [term for _, term in sites.factors]


def has_evidence(sites: Sites) -> bool:
    """Whether the mean likelihood under the prior is the probability of the observations."""
    return all(site.distribution.is_proper for site in sites.latents) and all(
        site.distribution.is_normalised for site in sites.likelihoods
    )


def require_no_gaps(job: Job) -> None:
    for site in (site for site in job.sites.latents if site.known is not None):
        raise FitError(
            f"{site.item} has missing values on which other terms depend, and this way of sampling cannot "
            'propose them. Use method="auto", or method="metropolis" with no proposal.'
        )


def chosen_proposals(job: Job) -> Mapping[str, Any]:
    """What the user passed as `proposal=`, once its names are checked."""
    chosen = job.options.extras.get("proposal")
    names = [site.name for site in job.sites.latents]
    if chosen is None:
        return {}
    if not isinstance(chosen, Mapping):
        raise FitError(f'proposal= takes an entry for each variable by name, as in {{"{names[0]}": ...}}.')
    for name in (name for name in chosen if name not in names):
        raise FitError(f"proposal= names {name!r}, which is not sampled. Choose from {listed(names)}.")
    return chosen


def require_suitable(site: Site, law: Any, may_depend_on: Node | None = None) -> None:
    """That a distribution can propose values for this variable, with a density that matches its prior's."""
    subject = f"The proposal for {site.item}"
    if not isinstance(law, Distribution):
        raise FitError(f"{subject} must be a distribution, such as cr.Normal(0, sd=1), but it is {law!r}.")
    if not (law.is_proper and law.is_normalised) or law.has_point_masses:
        raise FitError(f"{subject} must have a density that integrates to one, and {law!r} has none.")
    if any(node is not may_depend_on for node in variables_in(law.nodes())):
        raise FitError(f"{subject} depends on other variables. Give it plain numbers.")
    if law.support.discrete != site.distribution.support.discrete:
        kind = "discrete" if site.distribution.support.discrete else "continuous"
        raise FitError(f"{subject} must be {kind}, as the variable is, but it is {law!r}.")
    shape, event, whole = site.value.shape, law.event()[0], law.batch()[0] + law.event()[0]
    broadcasts = all(own in (1, size) for own, size in zip(whole[::-1], shape[::-1], strict=False))
    if len(whole) > len(shape) or not broadcasts or shape[len(shape) - len(event) :] != event:
        raise FitError(f"{subject} gives values of shape {whole}, but the variable has shape {shape}.")


class Proposals:
    """Each variable is drawn from its entry in `proposal=`, or else from its prior given its parents."""

    def __init__(self, job: Job, rng: np.random.Generator) -> None:
        require_no_gaps(job)
        self._latents, self._laws = job.sites.latents, chosen_proposals(job)
        self.size = sum(site.value.size for site in self._latents)
        self.source = f"the proposal for {listed(self._laws)}" if self._laws else "the prior"
        # The prior of a variable that is drawn from it cancels.
        target, proposed = likelihood_terms(job.sites), [data(0.0)]
        for site in self._latents:
            if site.name in self._laws:
                require_suitable(site, self._laws[site.name])
                target += own_scale_terms(site)
                proposed.append(self._laws[site.name].log_density(site.value))
            elif not site.distribution.is_proper:
                raise FitError(
                    f"{site.item} has an improper prior, from which nothing can be drawn. Give it a proper "
                    f'prior, or pass proposal={{"{site.name}": a distribution}}.'
                )
        with job.stopwatch.running("compile"):
            inputs = [site.value for site in self._latents]
            self._densities = Batched(Program(inputs, [total_of(target), total_of(proposed)]))
        require_reach(self._latents, self._laws, self._densities, rng)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Values, np.ndarray]:
        """Of `count` proposals, those that are possible, and the log of posterior over proposal at each."""
        values = ancestral_draws(self._latents, self._laws, count, rng)
        target, proposed = self._densities.at(values).T
        is_possible = (target > -np.inf) & (proposed > -np.inf)
        for at in np.flatnonzero(is_possible & (target == np.inf))[:1]:
            raise FitError(
                f"The density is infinite at {describe(values, at)}, so that draw cannot be weighed. "
                'Use a prior that keeps away from there, or method="auto".'
            )
        return selected(values, is_possible), target[is_possible] - proposed[is_possible]


def describe(values: Values, at: int) -> str:
    return listed(
        f"{node.attr} = {np.array2string(np.asarray(draws[at]), precision=4, threshold=6)}"
        for node, draws in values.items()
    )


def require_reach(
    latents: list[Site], laws: Mapping[str, Distribution], target: Batched, rng: np.random.Generator
) -> None:
    """No check of the draws can show what `laws` never propose, so draws from elsewhere look for it.

    The first output of `target` is -inf where the posterior has no mass.
    """
    if not laws:
        return
    wide = {site.name: Cauchy(0.0, scale=1.0) for site in latents if not site.distribution.is_proper}
    try:
        values = ancestral_draws(latents, wide, _PROBES, rng)
    except ModelError:
        # These priors can give a child a parameter that is not valid, which a proposal may well avoid.
        return
    values = selected(values, target.at(values)[:, 0] > -np.inf)
    for site in (site for site in latents if site.name in laws and len(values[site.value])):
        densities = evaluate([laws[site.name].log_density(site.value)], values)[0]
        for at in np.flatnonzero(np.isneginf(densities).reshape(len(densities), -1).any(axis=1))[:1]:
            raise FitError(
                f"The posterior allows {describe({site.value: values[site.value]}, at)}, which its proposal "
                "never gives. Use a proposal that covers every possible value."
            )


def selected(values: Values, rows: np.ndarray) -> Values:
    return {node: draws[rows] for node, draws in values.items()}


def ancestral_draws(
    latents: list[Site], laws: Mapping[str, Distribution], count: int, rng: np.random.Generator
) -> Values:
    """Draws from `laws` or else the priors. Those outside a support are dropped before children see them."""
    values: Values = {}
    for site in latents:
        node = site.value
        if not count:
            values[node] = np.empty((0, *node.shape))
            continue
        with blaming(site.item):
            values[node] = draw_from(laws.get(site.name, site.distribution), node.shape, values, count, rng)
        if site.name in laws:
            inside = evaluate([site.distribution.support.contains(node)], values)[0]
            values = selected(values, np.broadcast_to(inside.reshape(len(inside), -1).all(axis=1), count))
            values[node] = values[node].astype(np.int64 if node.kind == "int" else float)
            count = len(values[node])
    return values
