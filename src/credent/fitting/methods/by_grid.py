"""Fits a posterior of which the planner left only one number."""

import numpy as np

from credent.compiler.program import Program, total_of
from credent.engines import line, nuts
from credent.engines.batches import density_of
from credent.fitting.job import Job, Sampled
from credent.graph.evaluate import evaluate, evaluate_once
from credent.planning.one_number import OneNumber
from credent.planning.target import target_of
from credent.seeds import seed_sequence


def sample(job: Job, form: OneNumber) -> Sampled | None:
    """None if the density does not suit a grid, or the draws fail their checks."""
    options = job.options
    with job.stopwatch.running("compile"):
        target = target_of(form.sites, recentre=False)
        program = Program([*target.columns, *form.scores], [total_of([term for _, term in target.terms])])
    density = density_of(program)

    def log_density(points: np.ndarray) -> np.ndarray:
        results = np.empty((len(points), 1))
        nuts.evaluate(density, points, results)
        return results[:, 0]

    start = np.nan_to_num(evaluate_once(target.coordinates[0].start, {}), posinf=0.0, neginf=0.0).item()
    seeds = seed_sequence(options.seed, "chains").spawn(options.chains)
    found = line.sample(log_density, start, len(form.scores), options.draws, seeds)
    if found is None:
        return None
    points, statistics = found
    values = target.values(points[:, :1])
    scores = {score: points[:, 1 + at, None] for at, score in enumerate(form.scores)}
    values |= zip(form.locations, evaluate(list(form.locations.values()), values | scores), strict=True)
    sampled = job.checked(values, options.draws, statistics)
    return sampled if sampled.diagnostics.ok else None
