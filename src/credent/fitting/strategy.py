"""Chooses the rewrites and the engine for a problem."""

from dataclasses import dataclass

from credent.distributions import Normal
from credent.errors import FitError
from credent.graph.node import variables_in
from credent.language.markov import Markov
from credent.language.statement import Statement
from credent.options import APPROXIMATIONS, POINT_ESTIMATES, Options
from credent.planning import plan
from credent.planning.explanation import Explanation, explain, listed, why_sampled
from credent.planning.one_number import OneNumber, as_one_number
from credent.planning.recurrences import LARGEST_GAUSSIAN_BLOCK
from credent.planning.shrinkage import best_sampled, jumping
from credent.planning.sites import Site, Sites, sites_of
from credent.planning.stacking import Stacking, stacked

_BY_GRADIENTS = ("nuts", *APPROXIMATIONS, *POINT_ESTIMATES)


@dataclass(frozen=True)
class Strategy:
    original: Sites
    sites: Sites
    method: str
    rewrite: bool
    is_chosen: bool
    one_number: OneNumber | None = None
    # Where the model has loops, the sites are those of this restatement.
    stacking: Stacking | None = None

    def planned(self, declared: Statement) -> Statement:
        """The statement from which the sites came."""
        return declared if self.stacking is None else self.stacking.statement

    def explain(self, statement: Statement) -> Explanation:
        plan = explain(
            self.planned(statement), self.original, self.sites, self.method, self.rewrite, self.is_chosen
        )
        return Explanation("\n".join([*(self.stacking.in_words() if self.stacking else ()), plan]))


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
        return plan.solve(original, kept=best_sampled(original))
    return {"nuts": plan.prepare_for_nuts, "gibbs": plan.prepare_for_gibbs}.get(method, plan.solve)(original)


def _is_gaussian_chain(site: Site, sites: Sites) -> bool:
    """If the Kalman filter could not take it, its scalars may still make one Gaussian block."""
    if not isinstance(law := site.distribution, Markov) or site.value.size > LARGEST_GAUSSIAN_BLOCK:
        return False
    laws = [law.moves(site.value[:-1]), *(user.distribution for user in sites.users([site.value]))]
    return all(type(each) is Normal for each in laws) and site.value not in set(
        variables_in(each.sd for each in laws)
    )


def _obstacles(sites: Sites, method: str) -> list[Site]:
    """The variables that are left, and that a method cannot take."""
    if method == "exact":
        return sites.latents
    return [site for site in sites.latents if site.distribution.support.discrete and method in _BY_GRADIENTS]


def _may_be_exact_as_declared(stacking: Stacking, sites: Sites) -> bool:
    """Some rules take only scalars. They are slow on many, so each variable is first tried in an excerpt."""
    excerpts = (stacking.excerpt(site.name) for site in sites.latents)
    return all(each is not None and not plan.solve(sites_of(each)).latents for each in excerpts)


def _planned(
    statement: Statement, method: str, rewrite: bool, device: str, may_stack: bool
) -> tuple[Sites, Sites, Stacking | None]:
    """Loops are stacked, unless that costs a closed form or rules out the method."""
    stacking = stacked(statement) if rewrite and may_stack else None
    original = sites_of(statement if stacking is None else stacking.statement)
    sites = _rewritten(original, method, rewrite, device)
    if stacking is None or not sites.latents:
        return original, sites, stacking
    is_free, members = method == "auto" and device == "cpu", stacking.members
    chains = [s.name for s in sites.latents if is_free and s.name in members and _is_gaussian_chain(s, sites)]
    is_blocked = bool(_obstacles(sites, "nuts" if device == "gpu" else method))
    if is_blocked or chains or (is_free and _may_be_exact_as_declared(stacking, sites)):
        as_declared = _planned(statement, method, rewrite, device, may_stack=False)
        left = {site.name for site in as_declared[1].latents}
        if is_blocked or not left or (chains and all(left.isdisjoint(members[name]) for name in chains)):
            return as_declared
    return original, sites, stacking


def strategy_for(
    statement: Statement, method: str, rewrite: bool, device: str = "cpu", may_stack: bool = False
) -> Strategy:
    if device == "gpu" and method not in ("auto", "nuts"):
        raise FitError(f'device="gpu" runs NUTS, so it cannot have method="{method}".')
    original, sites, stacking = _planned(statement, method, rewrite, device, may_stack)
    discrete = [site for site in sites.latents if site.distribution.support.discrete]
    if method == "exact" and sites.latents:
        name = sites.latents[0].name
        raise FitError(
            f"There is no exact posterior for {listed(site.name for site in sites.latents)}. For {name}: "
            f'{why_sampled(original, name)}. Use method="auto", which samples what it cannot solve.'
        )
    if method in _BY_GRADIENTS and (discrete or not sites.latents):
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
    return Strategy(original, sites, chosen, rewrite, method != "auto", one_number, stacking)


def strategy_of(statement: Statement, options: Options) -> Strategy:
    """The strategy of a fit. Proposals are for the variables as they were declared."""
    may_stack = not options.extras.get("proposal")
    return strategy_for(statement, options.method, options.rewrite, options.device, may_stack)
