"""The way a model travels: graph, plan, machine code, engine, posterior."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

# NumPy would import these at first use, in the middle of a timed run.
import numpy.ma
import numpy.random  # noqa: F401

from credent.blocks import rows_in_a_block
from credent.engines.runtime import single_threaded_blas
from credent.fitting import unstacking
from credent.fitting.completion import Completion
from credent.fitting.job import Job, Sampled
from credent.fitting.keeping import Keeping, require_names
from credent.fitting.methods import (
    by_gaussian,
    by_gibbs,
    by_grid,
    by_importance,
    by_metropolis,
    by_nuts,
    by_optimum,
    by_rejection,
    by_smc,
)
from credent.fitting.scratch import Scratch
from credent.fitting.strategy import Strategy, strategy_of
from credent.fitting.warm_start import Tuning
from credent.graph.clock import Stopwatch
from credent.language.statement import Statement
from credent.options import POINT_ESTIMATES, Options
from credent.planning.closed_forms import ClosedForms
from credent.planning.explanation import eliminations, listed
from credent.results.diagnostics import ConvergenceWarning
from credent.results.draws import Variable
from credent.results.posterior import Posterior

_MOST_NOTES = 8
_ENGINES = {
    "nuts": by_nuts.sample,
    "gibbs": by_gibbs.sample,
    "nuts+gibbs": by_gibbs.sample_with_nuts,
    "metropolis": by_metropolis.sample,
    "rejection": by_rejection.sample,
    "importance": by_importance.sample,
    "smc": by_smc.sample,
    "laplace": by_gaussian.laplace,
    "vi": by_gaussian.vi,
    **dict.fromkeys(POINT_ESTIMATES, by_optimum.estimate),
}


def note_on_observation(name: str, shape: tuple[int, ...], rank: int, missing: int) -> Iterator[str]:
    """`shape` is that of the observed values, and `rank` counts the variable's own axes."""
    if repeats := shape[: len(shape) - rank]:
        count = math.prod(repeats)
        yield f"'{name}' is repeated {count:,} times to match its observations, with its parents shared."
    if missing:
        yield f"{missing:,} of the {math.prod(shape):,} values of '{name}' are missing, and were imputed."


def _notes_on_observations(statement: Statement) -> list[str]:
    observations = statement.observations.items()
    notes = [
        note
        for name, seen in observations
        for note in note_on_observation(
            name, seen.values.shape, statement.joint[name].node.ndim, seen.missing_count
        )
    ]
    if len(notes) <= _MOST_NOTES:
        return notes
    notes = []
    if repeated := [name for name, seen in observations if seen.repeats]:
        notes.append(f"Repeated to match their observations, with parents shared: {listed(repeated)}.")
    if gappy := [name for name, seen in observations if seen.missing_count]:
        notes.append(f"Have missing values, which were imputed: {listed(gappy)}.")
    return notes


def _runs_in_turns(strategy: Strategy, options: Options) -> bool:
    """Only turns can be saved, sent to an executor or written to disk."""
    if strategy.method == "metropolis":
        return strategy.one_number is None and not options.extras.get("proposal")
    return strategy.method in ("nuts", "gibbs", "nuts+gibbs")


def _with_files(job: Job, strategy: Strategy, files: ExitStack) -> Job:
    """Refuses a job that is too large, and only then opens its checkpoint and its scratch file."""
    options, in_turns = job.options, _runs_in_turns(strategy, job.options)
    count = options.chains * options.draws
    drops = options.keep is not None and any(site.name not in options.keep for site in job.sites.latents)
    spills = in_turns and drops and count > rows_in_a_block(job.size)
    job.require_memory(in_turns, spills)
    if spills:
        job = replace(job, scratch=files.enter_context(Scratch(count * job.size)))
    if options.checkpoint is None:
        return job
    with job.stopwatch.running("load"):
        from credent.fitting.checkpoint import Checkpoint
        from credent.fitting.identity import identity_of

    checkpoint = files.enter_context(Checkpoint(options.checkpoint))
    checkpoint.claim(identity_of(strategy.stacking.declared if strategy.stacking else job.statement, options))
    if not (in_turns or strategy.method == "exact" or strategy.one_number):
        saved = f'This fit by method="{strategy.method}" saves only its seed, so if stopped it starts again.'
        warnings.warn(saved, stacklevel=4)
    return replace(job, checkpoint=checkpoint)


def _variables(job: Job, sampled: Sampled, count: int) -> dict[str, Variable]:
    statement, options = job.statement, job.options
    draws = {node.attr: values for node, values in sampled.values.items()}
    parts = statement, draws, job.sites.eliminated, count, options.seed
    if options.keep is not None:
        return Keeping(*parts).variables(options.keep, job.stopwatch)
    completion = Completion(*parts)
    completion.draw_back(statement.joint.random.keys() - completion.large_eliminated(), job.stopwatch)
    return completion.variables()


def _sample(job: Job, strategy: Strategy) -> tuple[Sampled, Strategy]:
    if strategy.method == "exact":
        return Sampled({}, job.options.draws), strategy
    if strategy.one_number is not None:
        if (sampled := by_grid.sample(job, strategy.one_number)) is not None:
            return sampled, strategy
        strategy = replace(strategy, method="nuts")
    return _ENGINES[strategy.method](job), strategy


def _closed_forms(statement: Statement, strategy: Strategy) -> ClosedForms:
    priors = ((site.item, site.distribution) for site in strategy.original.latents)
    unnormalised = next(
        (str(item) for item, law in priors if not (law.is_proper and law.is_normalised)), None
    )
    return ClosedForms(strategy.sites, lambda: statement, unnormalised)


def fit(
    statement: Statement,
    options: Options,
    stopwatch: Stopwatch,
    tuning: Tuning | None = None,
    warn: bool = True,
) -> Posterior:
    require_names(statement, options.keep or ())
    with stopwatch.running("sample"), single_threaded_blas, ExitStack() as files:
        with stopwatch.running("compile"):
            strategy = strategy_of(statement, options)
        planned, stacking = strategy.planned(statement), strategy.stacking
        closed_forms = _closed_forms(planned, strategy) if strategy.method == "exact" else None
        own = options if stacking is None else unstacking.options_for(stacking, options)
        job = _with_files(Job(planned, strategy.sites, own, stopwatch, tuning), strategy, files)
        sampled, strategy = _sample(job, strategy)
        chains = 1 if strategy.method in POINT_ESTIMATES else options.chains
        variables = _variables(job, sampled, chains * sampled.length)
        if stacking is not None:
            variables = unstacking.declared_variables(stacking, variables, options.keep)
            sampled = unstacking.in_declared_terms(stacking, sampled)
    if warn and not sampled.diagnostics.ok:
        is_update = statement.first_inputs is not None
        warnings.warn(str(sampled.diagnostics), ConvergenceWarning, stacklevel=3 + is_update)
    return Posterior(
        variables,
        chains,
        sampled.length,
        method=strategy.method,
        diagnostics=sampled.diagnostics,
        timings=stopwatch.seconds,
        sample_stats=sampled.statistics,
        notes=[*eliminations(strategy.sites), *_notes_on_observations(statement), *sampled.notes],
        options=replace(options, executor=None, checkpoint=None),
        problem=lambda: statement,
        closed_forms=unstacking.declared_forms(stacking, closed_forms),
        tuning=sampled.tuning,
        evidence=sampled.evidence,
        standard_error=sampled.standard_error,
        explanation=lambda: strategy.explain(statement),
    )
