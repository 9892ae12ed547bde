"""Fits by importance sampling, with Pareto smoothing."""

import math
from collections.abc import Iterator

import numpy as np

from credent.engines.pareto import LARGEST_K, effective_size, normalised, smoothed, tail_length
from credent.engines.resampling import resampled
from credent.errors import FitError, whole_number
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.proposals import Proposals, has_evidence, selected
from credent.memory import require_memory
from credent.results.diagnostics import FEWEST_EFFECTIVE_DRAWS_A_CHAIN, Diagnostics
from credent.results.posterior import Estimate
from credent.seeds import seed_sequence

_PARTICLES_A_DRAW, _FEWEST_PARTICLES = 25, 100_000
# Over this many weights, a Pareto tail that is too heavy spans a factor of 25 or more.
_SHORTEST_CEILING, _LOG_OF_ALIKE = 100, math.log(2)
_REMEDY = 'Pass a proposal= that is closer to the posterior and has heavier tails, or use method="smc".'


def _problems(k: float, effective: float, needed: int) -> Iterator[str]:
    if k > LARGEST_K:
        yield f"A few weights dominate the rest (Pareto k {k:.2f}, above {LARGEST_K}). {_REMEDY}"
    if effective < needed:
        yield (
            f"The weights leave only {effective:.0f} effective draws, of the {needed} needed. "
            f"Raise particles=. {_REMEDY}"
        )


def _have_a_ceiling(log_weights: np.ndarray) -> bool:
    """Whether the largest weights are all alike. Steps among them, from a discrete variable, inflate k."""
    length = tail_length(len(log_weights))
    return length >= _SHORTEST_CEILING and np.ptp(np.sort(log_weights)[-length:]) < _LOG_OF_ALIKE


def _evidence(log_weights: np.ndarray, count: int) -> Estimate:
    """The log of the mean weight, where the proposals that are not listed have none."""
    log_total = log_weights.max() - normalised(log_weights).max()
    variance = 1.0 / effective_size(log_weights) - 1.0 / count
    return Estimate(float(log_total) - math.log(count), math.sqrt(max(variance, 0.0)))


def sample(job: Job) -> Sampled:
    options = job.options
    wanted, rng = options.chains * options.draws, np.random.default_rng(seed_sequence(options.seed, "chains"))
    count = options.extras.get("particles", max(_PARTICLES_A_DRAW * wanted, _FEWEST_PARTICLES))
    count = whole_number("particles", count)
    proposals = Proposals(job, rng)
    require_memory(f"{count:,} particles of {proposals.size:,} numbers", 8 * count * (3 * proposals.size + 4))
    values, raw = proposals.draw(count, rng)
    if not len(raw):
        raise FitError(
            f"None of {count:,} draws from {proposals.source} is possible given the observations. Check "
            "them against the model, or pass a proposal= that is closer to the posterior."
        )
    log_weights, k = smoothed(raw)
    if k > LARGEST_K and _have_a_ceiling(raw):
        log_weights, k = normalised(raw), -math.inf
    effective = effective_size(log_weights)
    held = min(effective, wanted)
    problems = tuple(_problems(k, held, FEWEST_EFFECTIVE_DRAWS_A_CHAIN * options.chains))
    tail = "bounded weights" if k == -math.inf else f"Pareto k {k:.2f}"
    return Sampled(
        selected(values, resampled(log_weights, wanted, rng)),
        options.draws,
        Diagnostics(problems, ess_bulk=held, ess_tail=held, pareto_k=k),
        notes=[f"Resampled from {count:,} draws of {proposals.source}: {effective:,.0f} effective, {tail}."],
        evidence=_evidence(raw, count) if has_evidence(job.sites) else None,
    )
