"""The coordinates in which random walks move, with the prior and the likelihood compiled apart."""

from dataclasses import replace

import numpy as np

from credent.compiler.program import Program, total_of
from credent.engines.batches import Batched, rows_of
from credent.engines.walk import Discrete
from credent.fitting.job import Job
from credent.graph.evaluate import evaluate
from credent.graph.node import data
from credent.language.simulate import Values
from credent.planning.gibbs_steps import few_values
from credent.planning.mixed_target import MixedTarget, mixed_target
from credent.planning.sites import Sites

# Where a draw was rounded onto a bound of its support: coordinates that round to the same value.
_AT_THE_TOP, _AT_THE_BOTTOM = 40.0, -700.0


def _discrete_elements(mixed: MixedTarget) -> Discrete:
    elements: list[tuple[int, int, int]] = []
    choices: list[float] = []
    for site in mixed.discrete.latents:
        values = few_values(site)
        own = [] if values is None else values.tolist()
        unknown = range(site.value.size) if site.known is None else np.flatnonzero(np.isnan(site.known))
        elements += [(mixed.target.columns[site.value].start + at, len(choices), len(own)) for at in unknown]
        choices += own
    columns, starts, counts = np.array(elements, np.int64).reshape(-1, 3).T.copy()
    return Discrete(columns, starts, counts, np.array(choices, float))


def _with_likelihoods_as_factors(sites: Sites) -> Sites:
    """Coordinates then follow from the priors alone, and not from bounds that the data set."""
    factors = [(site.item, term) for site in sites.likelihoods for term in site.terms()]
    return replace(sites, likelihoods=[], factors=sites.factors + factors)


class WalkSpace:
    def __init__(self, job: Job, covers_the_prior: bool) -> None:
        self._latents = job.sites.latents
        with job.stopwatch.running("compile"):
            sites = _with_likelihoods_as_factors(job.sites) if covers_the_prior else job.sites
            self.mixed = mixed = mixed_target(sites, recentre=False)
            names = {site.name for site in self._latents}
            priors = [term for item, term in mixed.terms if item.name in names]
            others = [term for item, term in mixed.terms if item.name not in names]
            self.program = Program(
                list(mixed.target.columns), [total_of(priors), total_of([data(0.0), *others])]
            )
        self.scores = Batched(self.program)
        self.size, self.continuous = mixed.target.size, sum(node.size for node in mixed.free)
        self.discrete = _discrete_elements(mixed)

    def positions_of(self, values: Values) -> np.ndarray:
        supports = {site.value: site.distribution.support for site in self._latents}
        coordinates = self.mixed.target.coordinates
        found = evaluate([supports[c.site.value].unconstrain(c.site.value) for c in coordinates], values)
        free = {
            c.free: np.nan_to_num(part, nan=_AT_THE_BOTTOM, posinf=_AT_THE_TOP, neginf=_AT_THE_BOTTOM)
            for c, part in zip(coordinates, found, strict=True)
        }
        return rows_of(values | free, self.program.inputs)
