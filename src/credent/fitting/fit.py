"""The way a model travels: graph, plan, machine code, engine, posterior."""

import math
import os
import warnings
from contextlib import nullcontext

import numpy as np

# NumPy would import these at first use, in the middle of a timed run.
import numpy.ma  # noqa: F401
import numpy.random

from credent.compiler.program import Program, value_and_gradient
from credent.engines.chains import Chains, Run
from credent.engines.runtime import Workers, available_cores, single_threaded_blas
from credent.errors import FitError
from credent.fitting.completion import Completion
from credent.fitting.options import Options
from credent.fitting.repair import sample_and_repair
from credent.graph.clock import Stopwatch
from credent.language.simulate import Values
from credent.language.statement import Statement
from credent.planning.sites import Sites, sites_of
from credent.planning.start import starting_points
from credent.planning.target import target_of
from credent.results.diagnostics import ConvergenceWarning, Diagnostics, diagnose
from credent.results.draws import Variable, variables_of
from credent.results.posterior import Posterior
from credent.seeds import seed_sequence

# Draws exist in up to this many copies at once: free, constrained, and while they are checked.
_COPIES_OF_THE_DRAWS = 3


def _require_memory(size: int, options: Options) -> None:
    needed = 8 * _COPIES_OF_THE_DRAWS * size * options.draws * options.chains
    available = (
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    )
    if needed > available:
        raise FitError(
            f"{options.chains} chains of {options.draws:,} draws of {size:,} numbers need about {needed / 1e9:,.0f} GB, "
            f"and this machine has {available / 1e9:,.0f} GB. Ask for fewer draws or chains."
        )


def _notes_on_observations(statement: Statement) -> list[str]:
    notes = []
    for name, seen in statement.observations.items():
        if seen.repeats:
            notes.append(
                f"'{name}' is repeated {math.prod(seen.repeats):,} times to match its observations, with its parents shared."
            )
        if seen.missing is not None:
            notes.append(
                f"{seen.missing.sum():,} of the {seen.missing.size:,} values of '{name}' are missing, and were imputed."
            )
    return notes


class _Fit:
    def __init__(self, statement: Statement, options: Options, stopwatch: Stopwatch) -> None:
        self.statement, self.options = statement, options
        self.stopwatch = stopwatch
        self.notes = _notes_on_observations(statement)
        self.variables: dict[str, Variable] = {}
        self.statistics: dict[str, np.ndarray] = {}
        self.diagnostics = Diagnostics()
        self.length = options.draws

    def keep(self, values: Values) -> None:
        completion = Completion(self.statement, values, self.options.chains * self.length, self.options.seed)
        self.variables = variables_of(self.statement, completion, is_posterior=True)

    def sample(self, sites: Sites) -> None:
        options = self.options
        # Chains on the GPU spend their time waiting for it, and must all be there to share a pass.
        threads = (
            options.chains
            if options.device == "gpu"
            else min(options.chains, options.threads or available_cores())
        )
        workers, exchange = Workers(threads, options.progress), None
        if options.device == "gpu":
            from credent.compiler.gpu.exchange import Exchange

            exchange = Exchange(options.chains, workers.halt)
        with self.stopwatch.running("sample"), single_threaded_blas:
            with self.stopwatch.running("compile"):
                target = target_of(sites, recentre=options.rewrite)
                _require_memory(target.size, options)
                inputs = list(target.columns)
                outputs = value_and_gradient([term for _, term in target.terms], inputs)
                program = Program(inputs, outputs, list(target.centring.settings), offload=exchange)
            improper = {site.name for site in sites.latents if not site.distribution.is_proper}

            def check(run: Run) -> Diagnostics:
                self.length, self.statistics = run.draws.shape[1], run.sample_stats()
                self.keep(target.values(run.draws.reshape(-1, target.size)))
                sampled = [self.variables[site.name] for site in sites.latents]
                with self.stopwatch.running("diagnose"):
                    self.diagnostics = diagnose(
                        sampled, options.chains, self.statistics, options.max_depth, improper, run.interrupted
                    )
                return self.diagnostics

            with exchange or nullcontext(), workers:
                seeds = seed_sequence(options.seed, "chains").spawn(options.chains + 1)
                chains = Chains(program, seeds, workers, options.max_depth)
                chains.start_at(*starting_points(target, chains.evaluate, options.chains, chains.rng))
                self.notes += sample_and_repair(
                    chains, target.centring if target.centring.variables else None, options, check
                )

    def posterior(self, method: str) -> Posterior:
        return Posterior(
            self.variables,
            self.options.chains,
            self.length,
            method=method,
            diagnostics=self.diagnostics,
            timings=self.stopwatch.seconds,
            sample_stats=self.statistics,
            notes=self.notes,
            seed=self.options.seed,
            origin=self.statement,
        )


def _require_possible(statement: Statement, sites: Sites) -> None:
    for item, term in [
        *sites.factors,
        *((s.item, s.weighted(s.distribution.log_kernel(s.value))) for s in sites.likelihoods),
    ]:
        if not np.isfinite(term.value).all():
            raise FitError(
                f"The observations are impossible: {item} has probability zero. Check them against the model."
            )


def fit(statement: Statement, options: Options, stopwatch: Stopwatch) -> Posterior:
    run = _Fit(statement, options, stopwatch)
    with run.stopwatch.running("compile"):
        sites = sites_of(statement)
    for site in sites.latents:
        if site.distribution.support.discrete:
            raise FitError(
                f"{site.item} is discrete and not observed, and NUTS needs continuous variables. Observe it, or sum it out with cr.Factor."
            )
    if sum(site.value.size for site in sites.latents):
        run.sample(sites)
    else:
        _require_possible(statement, sites)
        run.keep({})
    post = run.posterior("nuts" if sites.latents else "exact")
    if not post.diagnostics.ok:
        warnings.warn(str(post.diagnostics), ConvergenceWarning, stacklevel=3)
    return post
