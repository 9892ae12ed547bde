"""Sets up what chains run on: threads or an executor, with a checkpoint and a scratch file if asked for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from credent.cores import available_cores
from credent.engines.runs import Arrangements
from credent.engines.runtime import Workers
from credent.fitting.blueprint import Blueprint
from credent.fitting.job import Job

# A round trip to another process takes milliseconds, so its turns are longer than a thread's.
_REMOTE_STRETCH = 10


def workers_for(job: Job) -> Workers:
    """Chains on an executor or a GPU spend their time waiting for it, so each has a thread."""
    options = job.options
    if options.device == "gpu":
        return Workers(options.chains, options.progress)
    if options.executor is not None:
        return Workers(options.chains, options.progress, _REMOTE_STRETCH)
    return Workers(min(options.chains, options.threads or available_cores()), options.progress)


@contextmanager
def arranged(job: Job, workers: Workers, blueprint: Blueprint | None) -> Iterator[Arrangements]:
    """Holds the workers open. With no blueprint, the chains stay here whatever the executor."""
    arrangements = Arrangements(journal=job.checkpoint)
    if job.scratch is not None:
        arrangements = arrangements._replace(new_draws=job.scratch.new_draws)
    with ExitStack() as stack:
        if job.options.executor is not None and blueprint is not None:
            with job.stopwatch.running("load"):
                from credent.fitting.remote import crew_for, turn_on

            crew = stack.enter_context(crew_for(job.options.executor, blueprint))
            arrangements = arrangements._replace(take_turn=partial(turn_on, crew, workers.halt))
        with workers:
            yield arrangements
