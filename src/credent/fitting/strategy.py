"""Chooses the rewrites and the engine for a problem."""

from dataclasses import dataclass

from credent.errors import FitError
from credent.fitting.options import APPROXIMATIONS, POINT_ESTIMATES
from credent.language.statement import Statement
from credent.planning import plan
from credent.planning.explanation import Explanation, explain, listed, why_sampled
from credent.planning.one_number import OneNumber, as_one_number
from credent.planning.shrinkage import jumping
from credent.planning.sites import Site, Sites, sites_of


@dataclass(frozen=True)
class Strategy:
    original: Sites
    sites: Sites
    method: str
    rewrite: bool
    is_chosen: bool
    one_number: OneNumber | None = None

    def explain(self, statement: Statement) -> Explanation:
        return explain(statement, self.original, self.sites, self.method, self.rewrite, self.is_chosen)


def _is_far_from_normal(site: Site) -> bool:
    """Discrete, or an array of effects that makes a funnel with their unknown scale."""
    parts = site.distribution.location_scale() if site.value.size > 1 else None
    return site.distribution.support.discrete or (parts is not None and not parts[1].is_data)


def _rewritten(original: Sites, method: str, rewrite: bool, device: str) -> Sites:
    if method == "exact" and not rewrite:
        raise FitError('method="exact" works by rewriting the model, so it cannot have rewrite=False.')
    if not rewrite:
        return original
    if method in APPROXIMATIONS and any(map(_is_far_from_normal, original.latents)):
        return plan.prepare_for_nuts(original)
    if method == "smc":
        return plan.prepare_for_smc(original)
    if method in ("metropolis", "rejection", "importance", *APPROXIMATIONS, *POINT_ESTIMATES):
        # Likelihoods shrink, but every variable stays, with its own prior.
        return plan.prepare_for_gibbs(original)
    if device == "gpu":
        return plan.prepare_for_gpu(original)
    if method == "auto":
        return plan.solve(original, kept=jumping(original))
    return {"nuts": plan.prepare_for_nuts, "gibbs": plan.prepare_for_gibbs}.get(method, plan.solve)(original)


def strategy_for(statement: Statement, method: str, rewrite: bool, device: str = "cpu") -> Strategy:
    if device == "gpu" and method not in ("auto", "nuts"):
        raise FitError(f'device="gpu" runs NUTS, so it cannot have method="{method}".')
    original = sites_of(statement)
    sites = _rewritten(original, method, rewrite, device)
    discrete = [site for site in sites.latents if site.distribution.support.discrete]
    if method == "exact" and sites.latents:
        name = sites.latents[0].name
        raise FitError(
            f"There is no exact posterior for {listed(site.name for site in sites.latents)}. For {name}: "
            f'{why_sampled(original, name)}. Use method="auto", which samples what it cannot solve.'
        )
    if method in ("nuts", *APPROXIMATIONS, *POINT_ESTIMATES) and (discrete or not sites.latents):
        reason = (
            f"{discrete[0].item} is discrete and was not summed out" if discrete else "this model has none"
        )
        engine = "NUTS" if method == "nuts" else f'method="{method}"'
        raise FitError(f'{engine} moves continuous variables only, and {reason}. Use method="auto".')
    one_number = None
    if not sites.latents:
        chosen = "exact"
    elif method != "auto":
        chosen = method
    elif discrete:
        chosen = "gibbs" if len(discrete) == len(sites.latents) else "nuts+gibbs"
    elif rewrite and device == "cpu" and jumping(sites):
        chosen = "nuts+gibbs"
    else:
        one_number = as_one_number(sites) if device == "cpu" else None
        chosen = "nuts" if one_number is None else "metropolis"
    return Strategy(original, sites, chosen, rewrite, method != "auto", one_number)
