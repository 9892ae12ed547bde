"""Fits what the planner left by NUTS."""

from contextlib import nullcontext
from dataclasses import replace

from credent.compiler.program import Program, value_and_gradient
from credent.engines.chains import Chains
from credent.engines.runs import Run
from credent.fitting.arranging import arranged, workers_for
from credent.fitting.blueprint import Blueprint
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.offloading import offload_for
from credent.fitting.methods.scouting import Scouting, may_oscillate
from credent.fitting.repair import sample_and_repair
from credent.fitting.warm_start import resume, tuning_of
from credent.planning.start import starting_points
from credent.planning.target import target_of
from credent.results.diagnostics import Diagnostics
from credent.seeds import seed_sequence


def sample(job: Job) -> Sampled:
    options, scouting, workers = job.options, None, workers_for(job)
    exchange = offload_for(job, workers.halt)
    with job.stopwatch.running("compile"):
        target = target_of(job.sites, recentre=options.rewrite)
        inputs, settings = list(target.columns), list(target.centring.settings)
        outputs = value_and_gradient([term for _, term in target.terms], inputs)
        program = Program(inputs, outputs, settings, offload=exchange)
    blueprint = Blueprint(inputs, outputs, settings) if options.device == "cpu" else None
    latest: list[Sampled] = []

    def check(run: Run) -> Diagnostics:
        values = job.values_in(run, target.values)
        latest[:] = [job.checked(values, run.draws.shape[1], run.sample_stats(), run.interrupted)]
        if latest[0].diagnostics.ok:
            latest[0].tuning = tuning_of(target, chains, run.draws, latest[0].statistics)
        return latest[0].diagnostics

    with exchange or nullcontext(), arranged(job, workers, blueprint) as arrangements:
        seeds = seed_sequence(options.seed, "chains").spawn(options.chains + 1)
        chains = Chains(program, seeds, workers, options.max_depth, settings, arrangements)
        if job.tuning is None or not resume(target, chains, job.tuning, options.target_accept):
            if options.device == "cpu" and may_oscillate(target):
                scouting = Scouting(job, target, chains)
                chains.start_at(scouting.starts, chains.evaluate(scouting.starts)[1])
            else:
                chains.start_at(
                    *starting_points(target, chains.evaluate, options.chains, chains.rng, job.statement)
                )
        notes = sample_and_repair(
            chains, target.centring if target.centring.variables else None, options, check
        )
    sampled = latest[0]
    sampled.notes += notes
    if scouting is not None:
        problems = (*sampled.diagnostics.problems, *scouting.doubts(sampled.values, sampled.statistics["lp"]))
        sampled.diagnostics = replace(sampled.diagnostics, problems=problems)
    return sampled
