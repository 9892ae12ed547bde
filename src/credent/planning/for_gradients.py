"""The last rewrites, which no closed form could follow. Each gives cheaper or better gradients."""

from contextlib import suppress
from dataclasses import replace

from credent import distributions as d
from credent.graph.linearity import NoSuchForm
from credent.planning.convolution import summarised
from credent.planning.eigenbasis import diagonalise
from credent.planning.increments import mark_increments
from credent.planning.merging import merged_factor
from credent.planning.penalties import find_priors
from credent.planning.pseudo_distributions import Dense
from credent.planning.sites import Sites

_SHORTEST_DENSE = 20


def _summarise_vectors(sites: Sites) -> None:
    for at, site in enumerate(sites.likelihoods):
        with suppress(NoSuchForm):
            sites.likelihoods[at] = shorter = summarised(site)
            sites.notes.append(
                f"The {len(site.value):,} vectors of {site.name} are reduced to {len(shorter.value):,} with "
                "the same mean and covariance."
            )


def _merge_factors(sites: Sites) -> None:
    for at, (item, term) in enumerate(sites.factors):
        with suppress(NoSuchForm):
            sites.factors[at] = item, merged_factor(term)


def _make_dense(sites: Sites) -> None:
    for at, site in enumerate(sites.likelihoods):
        law = site.distribution
        is_one_vector = type(law) is d.MultivariateNormal and site.value.ndim == 1 and not law.batch()[0]
        is_long = is_one_vector and site.value.size >= _SHORTEST_DENSE
        if is_long and "cov" in law.parameters and not law.cov.is_data:
            sites.likelihoods[at] = replace(site, distribution=Dense(law.loc, cov=law.cov))


def prepare(sites: Sites) -> None:
    _summarise_vectors(sites)
    diagonalise(sites)
    find_priors(sites)
    mark_increments(sites)
    # Gibbs steps read the form of every term.
    if not any(site.distribution.support.discrete for site in sites.latents):
        _make_dense(sites)
        _merge_factors(sites)
