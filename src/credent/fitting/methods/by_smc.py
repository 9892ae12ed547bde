"""Fits by sequential Monte Carlo. Each chain is an independent run, so their agreement is the check."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from credent.cores import available_cores
from credent.engines.batches import density_of
from credent.engines.runtime import Workers
from credent.engines.tempering import Population
from credent.errors import FitError, whole_number
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.proposals import ancestral_draws, has_evidence, require_no_gaps
from credent.fitting.methods.walk_space import WalkSpace
from credent.language.paths import Paths
from credent.memory import require_memory
from credent.results.posterior import Estimate
from credent.seeds import seed_sequence

_PARTICLES_A_DRAW, _FEWEST_PARTICLES = 4, 2000
_MOST_STAGES = 1000
# Runs whose log evidences have a larger standard deviation have not followed the same path.
_WIDEST_DISAGREEMENT = 1.0


def _require_drawable_priors(job: Job) -> None:
    require_no_gaps(job)
    for site in job.sites.latents:
        support = site.distribution.support
        if not site.distribution.is_proper:
            raise FitError(
                f"{site.item} has an improper prior, and SMC starts from draws of the prior. "
                'Give it a proper prior, or use method="auto".'
            )
        if isinstance(support, Paths) and not support.discrete and support.follows_the_state:
            raise FitError(
                f"The states of {site.item} are bounded or fixed by those before them, which SMC cannot "
                'move. Use method="auto".'
            )


def _population(job: Job, space: WalkSpace, count: int, seed: np.random.SeedSequence) -> Population:
    positions = space.positions_of(ancestral_draws(job.sites.latents, {}, count, np.random.default_rng(seed)))
    scores = space.scores(positions)
    is_possible = np.isfinite(scores).all(axis=1)
    if not is_possible.any():
        raise FitError(
            f"None of {count:,} draws from the prior is possible given the observations. Check them against "
            "the model, or raise particles=."
        )
    start = positions[is_possible], scores[is_possible]
    return Population(density_of(space.program), space.discrete, space.continuous, *start, count, seed)


def _temper(job: Job, runs: list[Population]) -> None:
    def stage(chain: int, start: int, stop: int) -> int:
        run = runs[chain]
        run.advance()
        return 100 if run.power == 1.0 or run.stages == _MOST_STAGES else int(99 * run.power)

    options = job.options
    with Workers(min(options.chains, options.threads or available_cores()), options.progress) as workers:
        workers.advance(stage, [0] * len(runs), 100, "Tempering", 1)
    if (reached := min(run.power for run in runs)) < 1.0:
        raise FitError(
            f"After {_MOST_STAGES:,} stages the likelihood's power is only {reached:.2g}. Check that the "
            'priors allow the observations, or use method="auto".'
        )


def _evidence(runs: list[Population]) -> Estimate:
    """The log of the runs' mean evidence. A few runs can agree by luck, so the error has a floor."""
    logs = np.array([run.log_evidence for run in runs])
    variance = max(logs.var(ddof=min(1, len(runs) - 1)), np.mean([run.least_variance for run in runs]))
    return Estimate(float(np.logaddexp.reduce(logs)) - math.log(len(runs)), math.sqrt(variance / len(runs)))


def _problems(runs: list[Population]) -> Iterator[str]:
    logs = np.array([run.log_evidence for run in runs])
    if len(runs) == 1:
        yield "SMC is checked by comparing independent runs, and there is only one. Ask for more chains."
    elif logs.std(ddof=1) > _WIDEST_DISAGREEMENT:
        yield (
            f"The runs disagree about the log evidence, from {logs.min():.1f} to {logs.max():.1f}. "
            "Raise particles=, or use tighter priors."
        )


def sample(job: Job) -> Sampled:
    options = job.options
    count = options.extras.get("particles", max(_PARTICLES_A_DRAW * options.draws, _FEWEST_PARTICLES))
    count = whole_number("particles", count)
    if count < options.draws:
        raise FitError(
            f"Draws are chosen among the particles, so particles must be at least {options.draws}."
        )
    _require_drawable_priors(job)
    space = WalkSpace(job, covers_the_prior=True)
    require_memory(f"{options.chains} runs of {count:,} particles", 32 * options.chains * count * space.size)
    seeds = seed_sequence(options.seed, "chains").spawn(options.chains)
    runs = [_population(job, space, count, seed) for seed in seeds]
    _temper(job, runs)
    chosen = [(run, run.choose(options.draws)) for run in runs]
    values = space.mixed.values(np.concatenate([run.positions[rows] for run, rows in chosen]))
    statistics = {"lp": np.stack([run.scores[rows].sum(axis=1) for run, rows in chosen])}
    sampled = job.checked(values, options.draws, statistics)
    checks = sampled.diagnostics
    sampled.diagnostics = replace(checks, problems=(*checks.problems, *_problems(runs)))
    stages = max(run.stages for run in runs)
    sampled.notes.append(f"Each chain is a run of {count:,} particles, tempered in up to {stages} stages.")
    sampled.evidence = _evidence(runs) if has_evidence(job.sites) else None
    return sampled
