"""Normal approximations in unconstrained coordinates: Laplace's, and the variational ones."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from credent.engines import pareto, variational
from credent.engines.modes import MOST_DENSE_COORDINATES
from credent.engines.variational import Gaussian
from credent.errors import FitError, require_choice
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.mode_search import ModeSearch
from credent.planning.coordinate_names import coordinates_in_words, standardised
from credent.planning.target import target_of
from credent.results.diagnostics import Diagnostics

_FAMILIES = ("meanfield", "fullrank")
_MOST_FULL_RANK_COORDINATES = 300
# The check has draws of its own, so that asking for few does not weaken it.
_CHECKED_BATCHES, _DRAWS_IN_A_BATCH = 16, 250
# Shares of the draws that are effective. Above the first, the weights are too even for their tail to matter.
_NEARLY_ALL, _TOO_FEW = 0.99, 0.1
_MOST_IMPOSSIBLE = 0.01
# By how many sds a mean may be out, and by what factor an sd.
_MOST_SHIFT, _MOST_STRETCH = 0.5, 1.5
# The sinh of these is a distance in sds, out to 45.
_ALONG_A_LINE, _MOST_LINES = np.linspace(-4.5, 4.5, 19), 32


def _search(job: Job, most_coordinates: float, subject: str, recentre: bool = False) -> ModeSearch:
    with job.stopwatch.running("compile"):
        target = target_of(job.sites, recentre)
    if target.size > most_coordinates:
        raise FitError(
            f"{subject} takes at most {most_coordinates:,} coordinates, and this model has {target.size:,}. "
            'Use method="vi" with family="meanfield", or method="auto".'
        )
    search = ModeSearch(job, target, [term for _, term in target.terms])
    # Effects that the data say little about shrink with their scale for ever, but their scores have a peak.
    if not (search.best.is_peak or recentre) and job.options.rewrite and standardised(job.sites):
        return _search(job, most_coordinates, subject, recentre=True)
    return search


def _trial(search: ModeSearch, gaussian: Gaussian) -> tuple[np.ndarray, np.ndarray]:
    """Fresh draws, and the log of the posterior's density over the approximation's at each."""
    ratios = []
    positions = np.empty((_CHECKED_BATCHES, _DRAWS_IN_A_BATCH, len(gaussian.mean)))
    for batch in positions:
        scores = search.rng.standard_normal(batch.shape)
        batch[:] = gaussian.at(scores)
        ratios.append(search.density(batch)[0] - gaussian.log_density(scores))
    return positions.reshape(-1, len(gaussian.mean)), np.fmax(np.concatenate(ratios), -np.inf)


def _wrong_moments(
    search: ModeSearch, positions: np.ndarray, weights: np.ndarray, remedy: str
) -> Iterator[str]:
    """Weights that can be trusted may still show that the draws, which are not weighted, are far out."""
    for node, values in search.target.values(positions).items():
        centred = values.reshape(len(values), -1) - values.mean(axis=0).ravel()
        shift, squares = weights @ centred, centred**2
        sd, true_sd = np.sqrt(squares.mean(axis=0)), np.sqrt(weights @ squares - shift**2)
        is_out = (np.abs(shift) > _MOST_SHIFT * true_sd) | (
            np.maximum(sd / true_sd, true_sd / sd) > _MOST_STRETCH
        )
        # Elements that are fixed, as a correlation matrix's diagonal is, vary by rounding alone.
        for at in np.flatnonzero(is_out & (sd > 1e-12 * np.abs(values[0]).ravel()))[:1]:
            yield (
                f"The approximation is poor: weighted to the posterior, a mean in {node.attr} moves by "
                f"{shift[at]:.2g}, and its sd from {sd[at]:.2g} to {true_sd[at]:.2g}. {remedy}"
            )
            return


def _ignored_correlations(search: ModeSearch, remedy: str) -> Iterator[str]:
    """A mean field's draws may never reach the mass that it misses, but the curvature shows it."""
    if search.best.is_peak and (factor := search.best.factor) is not None:
        stretches = np.linalg.norm(factor, axis=1) * np.linalg.norm(np.linalg.inv(factor), axis=0)
        if (largest := stretches.max()) > _MOST_STRETCH:
            yield (
                f"The approximation is poor: it ignores correlations that make the sd of "
                f"{search.name(int(stretches.argmax()))} about {largest:.2g} times as large. {remedy}"
            )


def _heavy_tails(search: ModeSearch, gaussian: Gaussian) -> Iterator[str]:
    """No draw reaches a heavy tail, so follow the density far out, on the line along which each varies."""
    size, factor = len(gaussian.mean), gaussian.factor
    for column in search.rng.permutation(size)[:_MOST_LINES].tolist():
        line = factor @ factor[column] if factor.ndim == 2 else factor**2 * (np.arange(size) == column)
        points = gaussian.mean + np.outer(np.sinh(_ALONG_A_LINE), line / gaussian.sd[column])
        levels = np.fmax(search.density(points)[0], -np.inf)
        weights = np.exp(levels - levels.max()) * np.cosh(_ALONG_A_LINE)
        stretch = np.sqrt(weights @ np.sinh(_ALONG_A_LINE) ** 2 / weights.sum())
        if stretch > _MOST_STRETCH:
            yield (
                f"The approximation is poor: {search.name(column)} has a heavy tail, which makes its sd at "
                f'least {stretch:.2g} times as large. Use method="auto".'
            )
            return


def _misfits(ratios: np.ndarray, k: float, share: float, remedy: str) -> Iterator[str]:
    if (impossible := np.isneginf(ratios).mean()) > _MOST_IMPOSSIBLE:
        yield f"The approximation is poor: {impossible:.0%} of its draws have no posterior density. {remedy}"
    elif k > pareto.LARGEST_K and not share > _NEARLY_ALL:
        yield (
            f"The approximation is poor: Pareto k is {k:.2f}, above {pareto.LARGEST_K}, so the posterior has "
            f"mass where the approximation has little. {remedy}"
        )
    elif not share >= _TOO_FEW:
        yield (
            f"The approximation is poor: weighted to the posterior, only {share:.1%} of its draws would be "
            f"effective (Pareto k is {k:.2f}). {remedy}"
        )


@np.errstate(all="ignore")
def _judged(job: Job, search: ModeSearch, gaussian: Gaussian, faults: list[str], remedy: str) -> Sampled:
    options = job.options
    scores = search.rng.standard_normal((options.chains * options.draws, len(gaussian.mean)))
    values = search.target.values(gaussian.at(scores))
    with job.stopwatch.running("diagnose"):
        positions, ratios = _trial(search, gaussian)
        (log_weights, k), share = pareto.smoothed(ratios), pareto.effective_size(ratios) / len(ratios)
        # A normal posterior leaves only the optimiser's error in the ratios, and its tail means nothing.
        k = -math.inf if np.ptp(ratios) < 1.0 - _NEARLY_ALL else k
        elbo, error = float(ratios.mean()), ratios.std() / math.sqrt(len(ratios))
        problems = tuple(faults or _misfits(ratios, k, share, remedy))
        if not (problems or share > _NEARLY_ALL):
            problems = tuple(_wrong_moments(search, positions, np.exp(log_weights), remedy))
        problems = problems or tuple(_heavy_tails(search, gaussian))
    notes = [
        coordinates_in_words(job.sites, bool(search.target.centring.variables)),
        f"ELBO {elbo:.3f} (error {error:.3f}), Pareto k {k:.2f}.",
        f"Weighted to the posterior, {share:.0%} of draws would count.",
    ]
    return Sampled(values, options.draws, Diagnostics(problems, pareto_k=k, elbo=elbo), notes=notes)


def laplace(job: Job) -> Sampled:
    search = _search(job, MOST_DENSE_COORDINATES, "Laplace's approximation")
    best, faults = search.best, list(search.faults())
    if not best.is_peak or best.factor is None:
        raise FitError(f"Laplace's approximation needs a peak, and none was found. {faults[0]}")
    return _judged(job, search, Gaussian(best.top.position, best.factor), faults, 'Use method="auto".')


def vi(job: Job) -> Sampled:
    family = job.options.extras.get("family", _FAMILIES[0])
    require_choice("family", family, _FAMILIES)
    is_full = family == "fullrank"
    search = _search(job, _MOST_FULL_RANK_COORDINATES if is_full else math.inf, 'family="fullrank"')
    found = variational.solve(search.density, search.best, is_full, search.rng)
    faults = list(search.rivals())
    if not found.is_level:
        faults.append(
            "The ELBO did not converge. The posterior may be improper, or have a corner or a cliff: give "
            'every variable a proper prior, or use method="auto".'
        )
    elif not found.moves.max() < variational.LARGEST_MOVE:
        faults.append(
            f"{search.name(int(np.argmax(found.moves)))} still moved by {found.moves.max():.2f} sd when the "
            f'fixed sample grew to {found.sample_size:,} draws. Use method="auto".'
        )
    could_correlate = not is_full and 1 < search.target.size <= _MOST_FULL_RANK_COORDINATES
    remedy = 'Try family="fullrank", or use method="auto".' if could_correlate else 'Use method="auto".'
    sampled = _judged(job, search, found.gaussian, faults, remedy)
    if sampled.diagnostics.ok and not is_full:
        problems = tuple(_ignored_correlations(search, remedy))
        sampled.diagnostics = replace(sampled.diagnostics, problems=problems)
    kind = "Full-rank" if is_full else "Mean-field"
    return replace(sampled, notes=[f"{kind}, on a fixed sample of {found.sample_size:,}.", *sampled.notes])
