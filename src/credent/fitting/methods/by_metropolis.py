"""Fits by Metropolis: a random walk that adapts, or the user's own proposals."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from credent.engines import nuts
from credent.engines.adaptive_walk import WINDOWS, AdaptiveChain, AdaptiveChains
from credent.engines.batches import density_of
from credent.engines.runs import filled
from credent.engines.runtime import CYCLES_IN_A_TURN
from credent.fitting.arranging import arranged, workers_for
from credent.fitting.blueprint import Blueprint
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.gibbs_start import Starts
from credent.fitting.methods.hastings import Hastings
from credent.fitting.methods.proposals import chosen_proposals
from credent.fitting.methods.walk_space import WalkSpace
from credent.planning.mixed_target import mixed_target
from credent.seeds import seed_sequence

# How many times the first run's work each attempt takes.
_EFFORTS = (1, 4, 16)
_WARM_UP_SWEEPS = 500
# A well-tuned walk takes about three sweeps a dimension to give an independent draw.
_SWEEPS_A_DIMENSION, _FEWEST_SWEEPS = 3, 5


def _until_it_passes(job: Job, attempt: Callable[[int], Sampled]) -> Sampled:
    for effort in _EFFORTS if job.options.repair else _EFFORTS[:1]:
        sampled = attempt(effort)
        if sampled.diagnostics.ok or sampled.diagnostics.is_hopeless or sampled.diagnostics.interrupted:
            break
    if effort > 1:
        sampled.notes.append(f"The first run failed its checks, so this one is {effort} times as long.")
    return sampled


def _with_acceptance(sampled: Sampled, rate: float, sweeps: int) -> Sampled:
    sampled.diagnostics = replace(sampled.diagnostics, acceptance_rate=rate)
    thinning = f", and each draw follows {sweeps:,} sweeps" * (sweeps > 1)
    sampled.notes.append(f"{100 * rate:.3g}% of the proposals were accepted{thinning}.")
    return sampled


def _adaptively(job: Job) -> Sampled:
    options, space = job.options, WalkSpace(job, covers_the_prior=False)
    *seeds, for_starts = seed_sequence(options.seed, "chains").spawn(options.chains + 1)
    starts = Starts(space.mixed, np.random.default_rng(for_starts), job.stopwatch).positions(options.chains)
    program, workers = space.program, workers_for(job)
    chains = AdaptiveChains(
        [
            AdaptiveChain(density_of(program), space.discrete, space.continuous, start, scores, seed)
            for start, scores, seed in zip(starts, space.scores(starts), seeds, strict=True)
        ]
    )

    def attempt(effort: int) -> Sampled:
        sweeps = effort * (_FEWEST_SWEEPS + _SWEEPS_A_DIMENSION * space.continuous)
        warm_up, sampling = (
            nuts.Settings(nuts.TUNE_STEP, 0.0, 0, effort),
            nuts.Settings(nuts.TUNE_NOTHING, 0.0, 0, sweeps),
        )
        filled(chains, warm_up, WINDOWS, workers, arrangements, "Warming up", CYCLES_IN_A_TURN)
        run = filled(chains, sampling, options.draws, workers, arrangements, "Sampling", CYCLES_IN_A_TURN)
        length, statistics = run.draws.shape[1], {"lp": run.statistics[..., nuts.LOG_DENSITY].copy()}
        sampled = job.checked(job.values_in(run, space.mixed.values), length, statistics, run.interrupted)
        if run.interrupted:
            return sampled
        steps = sweeps * length * options.chains * (bool(space.continuous) + len(space.discrete.columns))
        return _with_acceptance(sampled, chains.accepted() / steps, sweeps)

    blueprint = Blueprint(program.inputs, program.outputs, walk=(space.discrete, space.continuous))
    with arranged(job, workers, blueprint) as arrangements:
        return _until_it_passes(job, attempt)


def _with_proposals(job: Job, proposals: Mapping[str, Any]) -> Sampled:
    options, rng = job.options, np.random.default_rng(seed_sequence(job.options.seed, "chains"))
    sampler, mixed = Hastings(job, proposals, rng), mixed_target(job.sites, recentre=False)
    starts = mixed.values(Starts(mixed, rng, job.stopwatch).positions(options.chains))
    state = {node: np.array(values) for node, values in starts.items()}
    sampler.run(state, 1, _WARM_UP_SWEEPS)

    def attempt(sweeps: int) -> Sampled:
        draws, log_densities, accepted = sampler.run(state, options.draws, sweeps)
        values = {node: values.reshape(-1, *node.shape) for node, values in draws.items()}
        sampled = job.checked(values, options.draws, {"lp": log_densities, "acceptance_rate": accepted})
        return _with_acceptance(sampled, float(accepted.mean()), sweeps)

    return _until_it_passes(job, attempt)


def sample(job: Job) -> Sampled:
    proposals = chosen_proposals(job)
    return _with_proposals(job, proposals) if proposals else _adaptively(job)
