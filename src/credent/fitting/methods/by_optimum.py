"""Point estimates: the mode of the posterior or of the likelihood, on the variables' own scales."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from credent.distributions.matrix_support import half_log_determinant
from credent.distributions.multivariate_normal import MultivariateNormal
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.engines.modes import MOST_DENSE_COORDINATES, Mode
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.mode_search import ModeSearch
from credent.graph.linalg import cholesky
from credent.graph.node import Node, data
from credent.language.statement import Statement
from credent.planning.explanation import listed
from credent.planning.gaps import has_gaps
from credent.planning.sites import Site, Sites
from credent.planning.target import Target, target_of
from credent.results.diagnostics import Diagnostics
from credent.results.draws import variables_of

# The delta method's step, in standard errors, and how many numbers it computes at once.
_STEP, _NUMBERS_AT_ONCE = 1e-3, 1 << 22


def _log_volume_of_gaps(site: Site) -> Node:
    """What a normal vector's density gains when its missing elements are integrated, not optimised."""
    law = site.distribution
    assert isinstance(law, MultivariateNormal) and site.known is not None
    missing, precision = np.isnan(site.known), law.inverse_covariance()
    among = np.where(missing[..., None] & missing[..., None, :], precision, np.eye(missing.shape[-1]))
    return LOG_ROOT_TWO_PI * missing.sum(axis=-1) - half_log_determinant(cholesky(among))


def _biases(sites: Sites) -> Iterator[str]:
    for site in sites.latents:
        if site.known is not None and not has_gaps(sites, site):
            yield (
                f"The missing values of {site.name} were optimised as if they were parameters, since other "
                "terms depend on them. That is not the likelihood of what was seen, and it shrinks scales. "
                'Leave those rows out, or use method="auto".'
            )


def _objective(target: Target, has_priors: bool) -> list[Node]:
    """The target's terms with no Jacobians, so that its coordinates only keep values in their supports."""
    latent = {c.site.name for c in target.coordinates}
    terms = [data(0.0), *(term for item, term in target.terms if item.name not in latent)]
    for c in target.coordinates:
        # The density of a variable that is observed in part belongs to the likelihood.
        if has_priors or c.site.known is not None:
            terms.append(c.site.distribution.log_kernel(c.value))
        terms += c.site.penalty()
    return terms


def _drawn(statement: Statement, target: Target) -> list[str]:
    """The variables with unknown elements on which no observation depends."""
    complete = {name for name, seen in statement.observations.items() if seen.missing is None}
    settled = complete | {c.site.name for c in target.coordinates}
    return [name for name in statement.joint.random if name not in settled]


def _standard_errors(statement: Statement, target: Target, mode: Mode) -> Callable[[str], np.ndarray]:
    """The delta method, which at a peak equals the inverse curvature on each variable's own scale."""
    drawn = set(_drawn(statement, target))

    def value_at(name: str, positions: np.ndarray) -> np.ndarray:
        values = target.values(positions)

        def draws_of(node: Node) -> np.ndarray:
            if node in values:
                return values[node]
            return statement.observations[node.attr].values[None].astype(node.dtype)

        return variables_of(statement, draws_of, is_posterior=True)[name].flat

    @cache
    def standard_error(name: str) -> np.ndarray:
        node, item = statement.variable(name), statement.joint[name]
        sources = {name} if item.distribution else set(item.parents)
        if not mode.is_peak or mode.factor is None or node.kind != "float" or sources & drawn:
            return np.full(node.shape, np.nan)
        variance, count = np.zeros(node.shape), max(1, _NUMBERS_AT_ONCE // max(1, node.size))
        for first in range(0, target.size, count):
            steps = _STEP * mode.factor.T[first : first + count]
            change = value_at(name, mode.top.position + steps) - value_at(name, mode.top.position - steps)
            variance += ((change / (2.0 * _STEP)) ** 2).sum(axis=0)
        return np.sqrt(variance)

    return standard_error


def estimate(job: Job) -> Sampled:
    has_priors = job.options.method == "map"
    with job.stopwatch.running("compile"):
        target = target_of(job.sites, recentre=False)
    gappy = {site.name for site in job.sites.latents if has_gaps(job.sites, site)}
    gaps = [_log_volume_of_gaps(c.site) for c in target.coordinates if c.site.name in gappy]
    search = ModeSearch(job, target, _objective(target, has_priors) + gaps)
    best, what = search.best, "joint density" if has_priors else "likelihood"
    notes = [f"The highest log {what} is {best.top.value:.8g}, and {search.agreement()}."]
    if best.factor is None:
        notes.append(
            f"With more than {MOST_DENSE_COORDINATES:,} unknowns there are no standard errors, and a flat "
            "optimum is not detected."
        )
    if drawn := _drawn(job.statement, target):
        notes.append(f"Not optimised, but drawn once given the estimates: unknown values of {listed(drawn)}.")
    return Sampled(
        target.values(best.top.position[None]),
        1,
        Diagnostics((*search.faults(), *(() if has_priors else _biases(job.sites)))),
        {"lp": np.full((1, 1), best.top.value)},
        notes,
        standard_error=_standard_errors(job.statement, target, best),
    )
