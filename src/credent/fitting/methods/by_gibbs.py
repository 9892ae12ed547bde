"""Fits what the planner left by Gibbs sampling, alone or in turns with NUTS."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credent.blocks import blocks_of
from credent.compiler.program import value_and_gradient
from credent.engines.gibbs_chains import GibbsChains
from credent.engines.runs import Run
from credent.errors import FitError
from credent.fitting.arranging import arranged, workers_for
from credent.fitting.blueprint import Blueprint
from credent.fitting.interleaving import Interleaving
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.gibbs_start import Starts
from credent.fitting.repair import Repairable, sample_and_repair
from credent.fitting.sweeps import CompiledSweep
from credent.graph.evaluate import evaluate
from credent.graph.node import settle
from credent.language.simulate import Values
from credent.planning.centring import Centring
from credent.planning.explanation import listed
from credent.planning.gibbs_steps import steps_for
from credent.planning.jump_graphs import steps_and_jumps
from credent.planning.mixed_target import MixedTarget, mixed_target
from credent.results.diagnostics import Diagnostics
from credent.seeds import seed_sequence


def _starts(job: Job, mixed: MixedTarget) -> tuple[np.ndarray, Values]:
    """A position for each chain, and the discrete variables at other positions that are possible."""
    starts = Starts(mixed, np.random.default_rng(seed_sequence(job.options.seed, "starts")), job.stopwatch)
    positions = starts.positions(job.options.chains)
    others = starts.alternatives
    bound = mixed.target.centring.bind(others)
    return positions, {site.value: bound[site.value] for site in mixed.discrete.latents if len(others)}


def _is_trapped(draws: np.ndarray, others: np.ndarray) -> bool:
    first, count = draws[0].ravel(), len(draws)
    is_still = (others.reshape(len(others), -1) != first).any(axis=0)
    for block in blocks_of(count, first.size):
        is_still &= (draws[block].reshape(block.stop - block.start, -1) == first).all(axis=0)
    return bool(is_still.any())


def _lone_chain_problems(values: Values, alternatives: Values) -> tuple[str, ...]:
    """With several chains, R-hat shows one that is trapped. A lone chain has only its starts to go by."""
    trapped = [node.attr for node, others in alternatives.items() if _is_trapped(values[node], others)]
    problem = "never changed in places where other values are possible, so the chain may be trapped"
    return (f"{listed(trapped)} {problem}. Run several chains.",) if trapped else ()


def _sampled(
    job: Job,
    chains: Repairable,
    centring: Centring | None,
    read: Callable[[Run], tuple[Values, dict[str, np.ndarray]]],
    alternatives: Values,
) -> Sampled:
    latest: list[Sampled] = []

    def check(run: Run) -> Diagnostics:
        values, statistics = read(run)
        latest[:] = [job.checked(values, run.draws.shape[1], statistics, run.interrupted)]
        return latest[0].diagnostics

    notes = sample_and_repair(chains, centring, job.options, check)
    sampled, verdict = latest[0], latest[0].diagnostics
    if job.options.chains == 1:
        verdict = replace(
            verdict, problems=verdict.problems + _lone_chain_problems(sampled.values, alternatives)
        )
    return replace(sampled, diagnostics=verdict, notes=sampled.notes + notes)


def sample(job: Job) -> Sampled:
    options, nodes = job.options, [site.value for site in job.sites.latents]
    with job.stopwatch.running("compile"):
        steps, mixed = steps_for(job.sites), mixed_target(job.sites, recentre=False)
        sweeper = CompiledSweep(steps, nodes)
    positions, alternatives = _starts(job, mixed)
    start, free = mixed.values(positions), {node: at for step in steps for node, at in step.free.items()}
    start |= zip(free, evaluate(list(free.values()), start), strict=True)
    walkers = [
        sweeper.new_walker({node: values[chain % len(values)] for node, values in start.items()})
        for chain in range(options.chains)
    ]
    edges = np.cumsum([node.size for node in nodes])

    def values_at(rows: np.ndarray) -> Values:
        parts = zip(nodes, np.split(rows, edges[:-1], axis=1), strict=True)
        return {node: settle(part, node.kind).reshape(len(rows), *node.shape) for node, part in parts}

    workers = workers_for(job)
    with arranged(job, workers, Blueprint(nodes, steps=steps)) as arrangements:
        seeds = seed_sequence(options.seed, "chains").spawn(options.chains)
        chains = GibbsChains(sweeper, walkers, int(edges[-1]), seeds, workers, arrangements)
        return _sampled(job, chains, None, lambda run: (job.values_in(run, values_at), {}), alternatives)


def sample_with_nuts(job: Job) -> Sampled:
    options = job.options
    if options.device == "gpu":
        names = listed(site.name for site in job.sites.latents if site.distribution.support.discrete)
        raise FitError(f'device="gpu" runs NUTS, which cannot move {names}. Use device="cpu".')
    with job.stopwatch.running("compile"):
        mixed = mixed_target(job.sites, recentre=options.rewrite)
        inputs, centring = list(mixed.target.columns), mixed.target.centring
        outputs = value_and_gradient([term for _, term in mixed.terms], mixed.free)
        steps, jumps = steps_and_jumps(job.sites, mixed, options.rewrite)
        blueprint = Blueprint(inputs, outputs, list(centring.settings), steps, jumps=jumps)
        compiled = Interleaving(blueprint)
    positions, alternatives = _starts(job, mixed)

    def read(run: Run) -> tuple[Values, dict[str, np.ndarray]]:
        return job.values_in(run, mixed.values), run.sample_stats()

    workers = workers_for(job)
    with arranged(job, workers, blueprint) as arrangements:
        seeds = seed_sequence(options.seed, "chains").spawn(options.chains + 1)
        starts = [centring.bind(row[None]) for row in positions]
        chains = compiled.chains(starts, seeds, workers, options.max_depth, arrangements)
        chains.start_at(positions, np.nan_to_num(chains.evaluate(positions)[1]))
        return _sampled(job, chains, centring if centring.variables else None, read, alternatives)
