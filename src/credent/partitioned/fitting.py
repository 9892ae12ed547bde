"""Chooses what stands for a table's rows, and fits the model with that in their place.

What stands for them is an ordinary declaration, so the planner and the engines need no knowledge of tables.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credent.cores import available_cores
from credent.engines.runtime import single_threaded_blas
from credent.errors import DataError, FitError
from credent.fitting.problem import Problem
from credent.fitting.strategy import strategy_for
from credent.graph.clock import Stopwatch
from credent.graph.node import variable, variables_in
from credent.language.observations import Observation
from credent.language.statement import Statement
from credent.language.trace import Declaration, Joint
from credent.memory import require_memory
from credent.options import Options
from credent.partitioned.additivity import require_additive, terms_of
from credent.partitioned.binding import Binding, refuse
from credent.partitioned.posterior import PartitionedPosterior
from credent.partitioned.reducing import Reduction, reduced
from credent.partitioned.remote import RemoteLikelihood
from credent.partitioned.rows import Rows, joined, length_of
from credent.partitioned.survey import survey
from credent.partitioned.tables import Partition, Table, Task
from credent.partitioned.workers import holding
from credent.planning.explanation import Explanation
from credent.planning.sites import sites_of
from credent.results.diagnostics import ConvergenceWarning
from credent.results.posterior import Posterior

# Each thread holds a batch in several forms, and more would seldom read a disk faster.
_MOST_READING_THREADS = 6
# A fit in memory holds its columns up to this many times over.
COPIES_IN_MEMORY = 8


def _all_rows(binding: Binding, partition: Partition) -> list[Rows]:
    return [rows for _, rows in binding.batches(partition)]


def _plan(problem: Problem, sample: Statement, method: str, rewrite: bool) -> str:
    """The plan in words. Its reasons speak of the model as written, not of what stands for the rows."""
    statement = problem._statement
    strategy = strategy_for(statement, method, rewrite)
    return replace(strategy, original=sites_of(sample), sites=replace(strategy.sites, notes=[])).explain(
        statement
    )


class TableFit:
    def __init__(self, table: Table, binding: Binding, options: Mapping[str, Any]) -> None:
        # Mistakes in the options should not wait for a pass over the table.
        self._table, self._options = table, Options.of({**options, "seed": 0})
        self._local_options: dict[str, Any] = {**options, "executor": None}
        if not binding.headings:
            raise DataError('The model reads no column of the table. Name one to observe: given(y="y").')
        self._stopwatch = Stopwatch()
        with self._stopwatch.running("sample"), single_threaded_blas:
            self._binding, self._rows, self._sample = survey(table, binding, self._pass)
            self._by_row = self._binding.names_by_row(self._sample)
            require_additive(self._binding, self._rows, self._by_row)
            may_reduce = self._options.rewrite and binding.observed_columns
            self._reduction = (
                reduced(self._binding, self._sample, self._by_row, self._pass) if may_reduce else None
            )

    def _pass(self, task: Task, binding: Binding) -> Iterator[Any]:
        threads = min(self._options.threads or available_cores(), _MOST_READING_THREADS)
        return self._table.map(task, binding, binding.headings, self._options.executor, threads)

    def _without_rows(self, stand_ins: list[Declaration]) -> Problem:
        sample, by_row = self._sample, self._by_row
        kept = {name: item for name, item in sample.joint.declarations.items() if name not in by_row}
        joint = Joint(sample.joint.book, kept | {item.name: item for item in stand_ins})
        observations = {name: seen for name, seen in sample.observations.items() if name not in by_row}
        observations |= {
            item.name: Observation(np.zeros(()), (), None) for item in stand_ins if item.distribution
        }
        return Problem(replace(sample, joint=joint, observations=observations, stopwatch=self._stopwatch))

    def _summarised(self, reduction: Reduction) -> Problem:
        return self._without_rows(
            [
                Declaration(name, variable(name), self._sample.joint[name].line, law)
                for name, law in reduction.likelihoods.items()
            ]
        )

    def _result(self, post: Posterior, count: int, fate: str, plan: Callable[[], str]) -> Posterior:
        assert self._binding.known is not None
        note, summaries = f"The table's {count:,} observed rows were {fate}.", self._binding.known.summaries
        return PartitionedPosterior.of(
            post, self._sample, self._by_row, summaries, note, lambda: Explanation(f"{note}\n{plan()}")
        )

    def explain(self) -> str:
        method, rewrite, reduction = self._options.method, self._options.rewrite, self._reduction
        if reduction is None:
            return Explanation(
                "The rows do not reduce. With executor= they stay on its workers, and what they depend on "
                "is sampled. Otherwise they are read into memory."
            )
        plan = _plan(self._summarised(reduction), self._sample, method, rewrite)
        return Explanation(f"The table's {reduction.count:,} observed rows are {reduction.note}.\n{plan}")

    def posterior(self) -> Posterior:
        if (reduction := self._reduction) is not None:
            problem, options = self._summarised(reduction), self._options
            plan = partial(_plan, problem, self._sample, options.method, options.rewrite)
            return self._result(problem.fit(**self._local_options), reduction.count, reduction.note, plan)
        return self._in_memory() if self._options.executor is None else self._on_workers()

    def _in_memory(self) -> Posterior:
        binding, count = self._binding, len(self._table)
        size = count * sum(column.values.nbytes for column in self._rows.values()) / length_of(self._rows)
        require_memory(
            f"The table's {count:,} rows do not reduce for this model, and",
            COPIES_IN_MEMORY * size,
            "Pass executor=, such as a Dask client, whose workers will hold them.",
        )
        with self._stopwatch.running("sample"):
            rows = joined([rows for part in self._pass(_all_rows, binding) for rows in part])
            statement = binding.given(binding.traced(rows, binding.function), rows)
        return Problem(replace(statement, stopwatch=self._stopwatch)).fit(**self._local_options)

    def _on_workers(self) -> Posterior:
        options, sample = self._options, self._sample
        if options.checkpoint is not None or options.device != "cpu":
            raise FitError("checkpoint= and device= are not available while the rows stay on workers.")
        terms = [(name, term) for name, term in terms_of(sites_of(sample)) if name in self._by_row]
        unknowns = variables_in([term for _, term in terms])
        if not unknowns:
            raise FitError("No unknown depends on the table's rows, so there is nothing to learn from them.")
        for node in unknowns:
            if node.kind != "float":
                refuse(f"{sample.joint[node.attr]} is discrete, and workers give gradients. Use Mixture")
        names, partitions = [node.attr for node in unknowns], self._table.partitions(self._binding.headings)
        with (
            holding(options.executor, self._binding, names, partitions) as evaluate,
            RemoteLikelihood(evaluate, unknowns) as likelihood,
            # A worker's failure spoils the chains, and is raised at the end. It is no fault of convergence.
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            first = sample.joint[terms[0][0]]
            problem = self._without_rows(
                [Declaration(first.name, likelihood.term, first.line, is_factor=True)]
            )
            # Chains spend their time waiting, so each has a thread.
            self._local_options["threads"] = options.threads or options.chains
            post = problem.fit(**self._local_options)
        if not post.diagnostics.ok:
            warnings.warn(str(post.diagnostics), ConvergenceWarning, stacklevel=4)
        return self._result(
            post, likelihood.count, f"held by the workers, in {len(partitions):,} partitions", post.explain
        )
