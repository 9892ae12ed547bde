"""Chooses the rule for each `cr.Markov` sequence."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from credent.errors import FitError
from credent.graph.linearity import NoSuchForm
from credent.graph.node import data
from credent.language.markov import Markov
from credent.planning import finite, gaps
from credent.planning.sequences import finite as sequence_finite
from credent.planning.sequences import gaussian as sequence_gaussian
from credent.planning.sequences import thinning as sequence_thinning
from credent.planning.sites import Site, Sites

# A sequence's pass is repeated for each joint value of the discrete variables that it depends on.
_MOST_REPEATED_PASSES = 128


def split_observed(sites: Sites) -> None:
    """A sequence that is observed in full is two ordinary likelihoods, to which all other rules apply."""
    for site in sites.likelihoods.copy():
        sequence = site.distribution
        if isinstance(sequence, Markov):
            if sequence.is_noise_free:
                raise FitError(
                    f"{site.item} has a step with no noise, so it cannot be observed exactly. Observe it "
                    "through a distribution, as in m.y = cr.Normal(m.x, sd=...)."
                )
            whole = site.value if site.weight is None else data(site.value.value[site.weight.value > 0])
            start, previous, following = sequence.split(whole)
            pairs = [(sequence.first, start), (sequence.moves(previous), following)]
            sites.remove([site])
            sites.likelihoods += [
                replace(site, distribution=law, value=value, weight=None)
                for law, value in pairs
                if value.size
            ]


def _passes(sites: Sites, site: Site) -> float:
    near = site.parents.union(
        *(user.parents | {user.value} for user in sites.users([site.value])),
        *(sites.parents_of(factor) for _, factor in sites.factors_of([site.value])),
    )
    others = [
        s for s in sites.latents if s is not site and s.value in near and s.distribution.support.discrete
    ]
    choices = [finite.values_of(other) if other.value.size == 1 else None for other in others]
    return math.prod(np.inf if values is None else len(values) for values in choices)


def remove(sites: Sites, site: Site, may_take_constants: bool) -> None:
    if site.distribution.support.discrete:
        return sequence_finite.sum_out(sites, site)
    attempt = sites.copy()
    for user in sites.users([site.value]):
        if gaps.has_gaps(attempt, user):
            gaps.close_gaps(attempt, user)
    sequence_gaussian.integrate(attempt, site, may_take_constants)
    vars(sites).update(vars(attempt))
    return None


def remove_one(sites: Sites, *, finite_only: bool = False, may_take_constants: bool = True) -> bool:
    """Sum or integrate out a sequence, or else some of its times, if one allows it."""
    for site in reversed(sites.latents):
        law = site.distribution
        is_wanted = isinstance(law, Markov) and (law.is_discrete or not finite_only)
        if is_wanted and _passes(sites, site) <= _MOST_REPEATED_PASSES:
            with suppress(NoSuchForm):
                remove(sites, site, may_take_constants)
                return True
    for site in () if finite_only else sites.latents:
        if isinstance(site.distribution, Markov):
            with suppress(NoSuchForm):
                sequence_thinning.thin(sites, site)
                return True
    return False
