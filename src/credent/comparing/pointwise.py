"""The log likelihood of each observation at each draw, from the very terms that the fit used."""

from collections.abc import Sequence

import numpy as np

from credent.errors import ModelError, unknown_name
from credent.fitting.options import require_memory
from credent.graph.evaluate import evaluate
from credent.graph.node import variables_in
from credent.planning.sites import Site, sites_of
from credent.results.posterior import Posterior

# Smoothing holds about this many arrays of (draw, point) at once.
_COPIES = 6


def _at_each_draw(site: Site, post: Posterior) -> np.ndarray:
    term, count = site.distribution.log_kernel(site.value), post.chains * post.draws
    require_memory(f"The pointwise likelihoods of {site.name}", 8 * _COPIES * count * term.size)
    (found,) = evaluate([term], {node: post.variables[node.attr].flat for node in variables_in([term])})
    found = np.broadcast_to(found, (count, *term.shape)).reshape(count, -1)
    return found if site.weight is None else found[:, site.weight.value.ravel()]


def log_likelihoods(post: Posterior, names: Sequence[str]) -> dict[str, np.ndarray]:
    """By (draw, point), without missing points. By default, of the observations on which no other depends."""
    statement = post.statement("compute pointwise likelihoods")
    sites, joint = sites_of(statement), statement.joint
    observed = {s.name: s for s in sites.latents + sites.likelihoods if s.name in statement.observations}
    counted = [*observed, *(item.name for item, _ in sites.factors)]
    depended_on = joint.ancestors_of({parent for name in counted for parent in joint[name].parents})
    chosen = sorted(set(names) or observed.keys() - depended_on)
    if not chosen:
        raise ModelError(
            "LOO needs an observed random variable on which no other observation or factor depends, and this "
            "model has none. Compare by log_evidence()."
        )
    for name in chosen:
        if name not in observed:
            raise unknown_name(name, list(observed), "observed random variable")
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
    return {name: _at_each_draw(observed[name], post) for name in chosen}
