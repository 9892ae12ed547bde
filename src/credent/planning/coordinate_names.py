"""The unconstrained coordinates of a model, in words."""

from credent.distributions.matrix_support import Correlations, PositiveDefinite
from credent.distributions.support import Interval, Support
from credent.distributions.vector_support import Increasing, Simplex, Vectors, ZeroSum
from credent.language.paths import Paths
from credent.planning.centring import standardise
from credent.planning.pseudo_distributions import Penalised
from credent.planning.sequences.coordinates import is_recentred
from credent.planning.shrinkage import shrunk_in
from credent.planning.sites import Site, Sites
from credent.planning.target import walls_of
from credent.planning.vector_centring import is_random_normal_vector

_MOST_NAMED = 12
# A subclass comes before its base.
_PHRASES = {
    Increasing: "the first element and transformed gaps of {}",
    Simplex: "the centred logs of {}",
    ZeroSum: "an orthonormal basis for {}",
    Correlations: "the arctanh partial correlations of {}",
    PositiveDefinite: "the log-Cholesky factor of {}",
    Paths: "the unconstrained states of {}",
}


def _phrase(support: Support) -> str:
    if phrase := next((phrase for kind, phrase in _PHRASES.items() if isinstance(support, kind)), None):
        return phrase
    if isinstance(support, Vectors):
        return _phrase(support.element)
    if not isinstance(support, Interval):
        return "the unconstrained form of {}"
    lower, upper = support.lower, support.upper
    if lower is None:
        return "{}" if upper is None else "log(upper bound - {})"
    if upper is None:
        return "log({})" if lower.equals(0) else "log({} - lower bound)"
    return "logit({})" if lower.equals(0) and upper.equals(1) else "the logit of {} between its bounds"


def _has_scores(site: Site) -> bool:
    law = site.distribution
    return (
        bool(standardise(law, site.value.size)) or is_random_normal_vector(law) or isinstance(law, Penalised)
    )


def standardised(sites: Sites) -> list[str]:
    """The variables that a re-centred target moves by their standard scores."""
    shrunk = {found.normal for found in shrunk_in(sites)}
    unknown = (site for site in sites.latents if site.known is None)
    effects = [site.name for site in unknown if site in shrunk or _has_scores(site)]
    return effects + [site.name for site in sites.latents if is_recentred(site)]


def coordinates_in_words(sites: Sites, recentre: bool = False) -> str:
    phrases, scored = [], standardised(sites) if recentre else []
    for site in sites.latents[:_MOST_NAMED]:
        support = site.distribution.support
        support = support.restricted(*walls_of(site, sites)) if isinstance(support, Interval) else support
        phrases.append(
            _phrase(support).format(
                f"the standard scores of {site.name}" if site.name in scored else site.name
            )
        )
    rest = len(sites.latents) - len(phrases)
    return f"Approximated as normal in: {', '.join(phrases)}{f' and {rest:,} more' if rest else ''}."
