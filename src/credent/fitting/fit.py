"""The way a model travels: graph, plan, machine code, engine, posterior."""

import math
import warnings
from dataclasses import replace

# NumPy would import these at first use, in the middle of a timed run.
import numpy.ma
import numpy.random  # noqa: F401

from credent.engines.runtime import single_threaded_blas
from credent.fitting import by_grid, by_nuts
from credent.fitting.completion import Completion
from credent.fitting.job import Job, Sampled
from credent.fitting.options import Options
from credent.fitting.strategy import Strategy, strategy_for
from credent.graph.clock import Stopwatch
from credent.language.statement import Statement
from credent.planning.closed_forms import ClosedForms
from credent.planning.explanation import eliminations
from credent.results.diagnostics import ConvergenceWarning
from credent.results.draws import variables_of
from credent.results.posterior import Posterior

_ENGINES = {"nuts": by_nuts.sample}


def _notes_on_observations(statement: Statement) -> list[str]:
    notes = []
    for name, seen in statement.observations.items():
        if seen.repeats:
            count = math.prod(seen.repeats)
            notes.append(
                f"'{name}' is repeated {count:,} times to match its observations, with its parents shared."
            )
        if seen.missing is not None:
            share = f"{seen.missing.sum():,} of the {seen.missing.size:,}"
            notes.append(f"{share} values of '{name}' are missing, and were imputed.")
    return notes


def _sample(job: Job, strategy: Strategy) -> tuple[Sampled, Strategy]:
    if strategy.method == "exact":
        return Sampled({}, job.options.draws), strategy
    job.require_memory()
    if strategy.method == "metropolis":
        if (sampled := by_grid.sample(job)) is not None:
            return sampled, strategy
        strategy = replace(strategy, method="nuts")
    return _ENGINES[strategy.method](job), strategy


def _closed_forms(statement: Statement, strategy: Strategy) -> ClosedForms:
    priors = ((site.item, site.distribution) for site in strategy.original.latents)
    unnormalised = next(
        (str(item) for item, law in priors if not (law.is_proper and law.is_normalised)), None
    )
    return ClosedForms(strategy.sites, lambda: statement, unnormalised)


def fit(statement: Statement, options: Options, stopwatch: Stopwatch) -> Posterior:
    with stopwatch.running("sample"), single_threaded_blas:
        with stopwatch.running("compile"):
            strategy = strategy_for(statement, options.method, options.rewrite, options.device)
        closed_forms = _closed_forms(statement, strategy) if strategy.method == "exact" else None
        sampled, strategy = _sample(Job(statement, strategy.sites, options, stopwatch), strategy)
        eliminated = strategy.sites.eliminated
        completion = Completion(
            statement, sampled.values, eliminated, options.chains * sampled.length, options.seed
        )
        deferred = {node for record in eliminated if completion.is_large(record) for node in record.variables}
        completion.draw_back(
            {node for record in eliminated for node in record.variables} - deferred, stopwatch
        )
    variables = variables_of(statement, completion, is_posterior=True)
    variables |= {node.attr: replace(variables[node.attr], is_summarised=False) for node in deferred}
    if not sampled.diagnostics.ok:
        warnings.warn(str(sampled.diagnostics), ConvergenceWarning, stacklevel=3)
    return Posterior(
        variables,
        options.chains,
        sampled.length,
        method=strategy.method,
        diagnostics=sampled.diagnostics,
        timings=stopwatch.seconds,
        sample_stats=sampled.statistics,
        notes=[*eliminations(strategy.sites), *_notes_on_observations(statement), *sampled.notes],
        seed=options.seed,
        origin=statement,
        closed_forms=closed_forms,
        explanation=lambda: strategy.explain(statement),
    )
