"""Starting states for models with discrete variables: possible ones, and as unlike one another as can be."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from credent.engines import gibbs
from credent.engines.random import new_stream
from credent.errors import CredentError, DataError, FitError
from credent.fitting.sweeps import CompiledSweep
from credent.graph.clock import Stopwatch
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, variable
from credent.language.simulate import draw_from
from credent.planning.gibbs_steps import few_values, steps_for
from credent.planning.mixed_target import MixedTarget
from credent.planning.pseudo_distributions import Absorbed
from credent.planning.sites import Site
from credent.planning.softening import softened
from credent.planning.start import first_tolerable, scatter

_RADII = np.array([1.0, 0.05, 1e-3, 1e-6, 1e-9])
# A search cools from loose to strict, and starts again with longer stages if it has found nothing.
_STRICTNESS = 2.0 ** np.arange(-1, 16)
_SWEEPS_A_STAGE = (2, 8, 32, 128)
_MOST_SEARCH_CYCLES = 3e9
# Where some states are impossible, the chains take the most unlike of this many starts.
_CANDIDATES = 24
_FAILURES_TO_GIVE_UP = 4


class Starts:
    def __init__(self, mixed: MixedTarget, rng: np.random.Generator, stopwatch: Stopwatch) -> None:
        self._mixed, self._rng, self._stopwatch = mixed, rng, stopwatch
        self._target, self._terms, self._strictness = mixed.target, mixed.terms, variable("strictness")
        self._first_discrete = sum(node.size for node in mixed.free)
        self._may_be_trapped = False
        # Every possible position that was found, if some that were tried were impossible.
        self.alternatives = np.zeros((0, mixed.target.size))

    def _sums(self, terms: list[Node], positions: np.ndarray) -> np.ndarray:
        """The sum of some terms at each position, or -inf where that is not finite."""
        sums = np.zeros(len(positions))
        try:
            found = evaluate(terms, self._target.centring.bind(positions))
        except (DataError, IndexError):
            # A random index is out of range, which compiled code counts as impossible too.
            return sums - np.inf
        with np.errstate(all="ignore"):
            sums += sum(part.reshape(len(part), -1).sum(axis=1) for part in found)
        return np.where(np.isfinite(sums), sums, -np.inf)

    def _log_densities(self, positions: np.ndarray) -> np.ndarray:
        return self._sums([term for _, term in self._terms], positions)

    def _put(self, groups: np.ndarray, site: Site, values: np.ndarray) -> None:
        values = values if site.known is None else np.where(np.isnan(site.known), values, site.known)
        groups[..., self._target.columns[site.value]] = values.reshape(len(values), 1, -1)

    def _scattered(self, count: int) -> np.ndarray:
        """Groups of positions that share their discrete values, and lie ever closer to the priors' middle."""
        rng, target, counts = self._rng, self._target, []
        groups = _RADII[:, None] * rng.uniform(-1.0, 1.0, (count, len(_RADII), target.size))
        for site in self._mixed.discrete.latents:
            values = few_values(site)
            counts += [site] if values is None else []
            self._put(
                groups, site, rng.choice([0.0] if values is None else values, (count, *site.value.shape))
            )
        with suppress(DataError, IndexError):
            scatter(target, groups.reshape(-1, target.size))
        for site in counts:
            law = site.distribution.like if isinstance(site.distribution, Absorbed) else site.distribution
            with suppress(CredentError, IndexError, ValueError):
                parents = target.centring.bind(groups[:, 0])
                self._put(groups, site, draw_from(law, site.value.shape, parents, count, rng))
        return groups

    @cached_property
    def _searcher(self) -> tuple[CompiledSweep, dict[Node, Node]]:
        with self._stopwatch.running("compile"):
            sites, anchors = softened(self._mixed, self._strictness)
            return CompiledSweep(steps_for(sites), list(self._target.columns)), anchors

    def _search(self, position: np.ndarray) -> bool:
        """Move a position, in place, by sampling a density that punishes what is impossible ever harder."""
        (searcher, anchors), self._may_be_trapped = self._searcher, bool(self._mixed.discrete.latents)
        values = self._target.centring.bind(position[None])
        walker = searcher.new_walker(values | {anchor: values[node] for node, anchor in anchors.items()})
        stream, halt = new_stream(np.random.SeedSequence(self._rng.integers(2**63))), np.zeros(1, np.int64)
        for sweeps in _SWEEPS_A_STAGE:
            for strictness in _STRICTNESS:
                searcher.put(walker, self._strictness, strictness)
                gibbs.run(searcher.sweep, walker, stream, True, sweeps, 0, 1, position[None], halt)
                if self._log_densities(position[None])[0] > -np.inf:
                    return True
            if sweeps * len(_STRICTNESS) * searcher.cycles > _MOST_SEARCH_CYCLES:
                break
        return False

    def _one(self) -> tuple[np.ndarray, bool]:
        positions = self._scattered(1)[0]
        values = self._log_densities(positions)
        if values.max() > -np.inf:
            return positions[first_tolerable(values)], True
        return positions[0], self._search(positions[0])

    def _most_unlike(self, found: np.ndarray, chains: int) -> np.ndarray:
        discrete, chosen = found[:, self._first_discrete :], [0]
        nearest = np.full(len(found), np.inf)
        while len(chosen) < chains:
            nearest = np.minimum(nearest, (discrete != discrete[chosen[-1]]).sum(axis=1))
            nearest[chosen[-1]] = -1
            chosen.append(int(nearest.argmax()))
        return found[chosen]

    def positions(self, chains: int) -> np.ndarray:
        found: list[np.ndarray] = []
        failures = 0
        # With no discrete values to make one group fail where another would not, all are tried at once.
        if not self._mixed.discrete.latents:
            groups = self._scattered(chains)
            values = self._log_densities(groups.reshape(-1, self._target.size)).reshape(chains, -1)
            found = [
                group[first_tolerable(own)]
                for group, own in zip(groups, values, strict=True)
                if own.max() > -np.inf
            ]
        while len(found) < max(chains, _CANDIDATES * self._may_be_trapped):
            position, is_possible = self._one()
            found += [position] * is_possible
            failures += not is_possible
            if not found and failures == _FAILURES_TO_GIVE_UP:
                raise FitError(self._why_not(position))
            if failures == _CANDIDATES:
                break
        if self._may_be_trapped:
            self.alternatives = np.array(found)
        return self._most_unlike(np.array(found), chains)

    def _why_not(self, position: np.ndarray) -> str:
        failing = (item for item, term in self._terms if self._sums([term], position[None])[0] == -np.inf)
        return (
            f"No starting state is possible: {next(failing, 'the model')} had probability zero at the best "
            "that was found. Check that the observations are possible under the priors, and that every "
            "random index can stay within its array."
        )
