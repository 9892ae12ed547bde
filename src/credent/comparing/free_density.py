"""A compiled log joint density, with every constant and Jacobian, that can be integrated over its columns."""

from dataclasses import replace

import numpy as np

from credent.compiler.program import Program, total_of
from credent.errors import FitError
from credent.graph.evaluate import evaluate
from credent.language.simulate import Values
from credent.planning.sites import Sites
from credent.planning.target import free_coordinates, target_of


class FreeDensity:
    """A position holds the continuous variables' free coordinates, then the discrete values."""

    def __init__(self, sites: Sites) -> None:
        discrete = [site for site in sites.latents if site.distribution.support.discrete]
        self._discrete = [site.value for site in discrete]
        self._continuous = replace(
            sites,
            latents=[site for site in sites.latents if site not in discrete],
            factors=sites.factors + [(site.item, term) for site in discrete for term in site.terms()],
        )
        self.target = target_of(self._continuous, recentre=False)
        self.continuous_size = self.target.size
        total = total_of([term for _, term in self.target.terms])
        self._program = Program([*self.target.columns, *self._discrete], [total])

    def positions_of(self, values: Values) -> np.ndarray:
        """From each variable's draws to an array by (draw, column)."""
        count = max(map(len, values.values()))
        free = {c.site.value: c.free for c in self.target.coordinates}
        columns = np.empty((count, self.continuous_size))
        for site in self._continuous.latents:
            (found,) = evaluate([free_coordinates(site, self._continuous)], values)
            if not np.isfinite(found).all():
                raise FitError(
                    f"Some draws of {site.item} were rounded to the edge of its support, where bridge "
                    'sampling cannot use them. Fit with method="smc", which estimates the evidence itself.'
                )
            columns[:, self.target.columns[free[site.value]]] = found.reshape(len(found), -1)
        return np.hstack([columns, *(values[node].reshape(count, -1) for node in self._discrete)])

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        workspace = self._program.new_workspace()
        found = np.array([self._program.run(workspace, position)[0] for position in positions])
        # A sampler rejects a point at which the density is not a number, so it has no mass here either.
        return np.where(np.isnan(found), -np.inf, found)
