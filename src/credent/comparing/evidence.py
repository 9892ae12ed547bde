"""The evidence of a fitted model, by the best means that the fit allows."""

from dataclasses import replace

import numpy as np

from credent.comparing.bridge import bridge_sampling
from credent.comparing.free_density import FreeDensity
from credent.comparing.in_arrays import in_arrays
from credent.comparing.missed_modes import require_every_mode
from credent.comparing.trust import require_trusted
from credent.engines.runtime import single_threaded_blas
from credent.errors import FitError, ModelError
from credent.language.statement import Statement, substituted
from credent.planning import plan
from credent.planning.sites import Site, Sites, sites_of
from credent.results.posterior import Estimate, Posterior
from credent.seeds import seed_sequence

# Their draws repeat one another in no order, so autocorrelation cannot tell how much they are worth.
_RESAMPLED = ("importance", "smc")


def _normalised_sites(statement: Statement) -> Sites:
    """The sites, with the constants that a sampler may leave out put back."""
    sites, substitute = sites_of(statement), statement.known_values()

    def normalised(site: Site) -> Site:
        assert site.item.distribution is not None
        law = substituted(site.item.distribution, substitute)
        if not (law.is_proper and law.is_normalised):
            raise ModelError(
                f"The distribution of {site.item} is improper or has no known normalising constant, so "
                "the model has no evidence. Give it a proper prior, or compare models by loo()."
            )
        return replace(site, distribution=law)

    sites.latents = [normalised(site) for site in sites.latents]
    sites.likelihoods = [normalised(site) for site in sites.likelihoods]
    return sites


def log_evidence(post: Posterior) -> Estimate:
    require_trusted(post, "The evidence")
    if post.closed_forms is not None:
        return Estimate(post.closed_forms.log_evidence(), 0.0)
    if post.evidence is not None:
        return post.evidence
    post = in_arrays(post, "estimate its evidence")[0] if post.options.rewrite else post
    statement = post.statement("estimate its evidence")
    sites = _normalised_sites(statement)
    with single_threaded_blas:
        sites = plan.solve(sites) if post.options.rewrite else sites
        if not sites.latents:
            return Estimate(sites.log_constant(), 0.0)
        if post.method in _RESAMPLED:
            raise FitError(
                f'The draws of method="{post.method}" are resampled, so bridge sampling could not state its '
                'error. Fit with method="auto".'
            )
        density = FreeDensity(sites)
        draws = density.positions_of({site.value: post.variables[site.name].flat for site in sites.latents})
        rng = np.random.default_rng(seed_sequence(post.seed, "bridge sampling"))
        by_chain = draws.reshape(post.chains, post.draws, -1)
        estimate = bridge_sampling(density, by_chain, density.continuous_size, rng)
        if draws.shape[1] == density.continuous_size:
            require_every_mode(density.target, draws, estimate.value, statement, rng)
        return estimate
