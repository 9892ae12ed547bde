"""Metropolis-Hastings with the user's proposals, one variable at a time and all chains together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from credent.compiler.program import Program, total_of
from credent.distributions.base import Distribution
from credent.engines.batches import Batched
from credent.errors import FitError
from credent.fitting.job import Job
from credent.fitting.methods.proposals import (
    likelihood_terms,
    own_scale_terms,
    require_no_gaps,
    require_reach,
    require_suitable,
)
from credent.graph.node import Node, Substitution, variable
from credent.language.simulate import Values, draw_from
from credent.language.statement import substituted
from credent.planning.explanation import listed
from credent.planning.sites import Site


@dataclass(frozen=True)
class _Move:
    """`law` draws `proposed` given `current`. `densities` gives the log density there, and back."""

    current: Node
    proposed: Node
    law: Distribution
    densities: Batched


def _move_for(site: Site, proposal: Any) -> _Move:
    current = site.value
    law = proposal(current) if callable(proposal) else proposal
    require_suitable(site, law, may_depend_on=current)
    proposed = variable(site.name, current.shape, current.axes, current.kind)
    reverse = substituted(law, Substitution({current: proposed}))
    outputs = [total_of([law.log_density(proposed)]), total_of([reverse.log_density(current)])]
    return _Move(current, proposed, law, Batched(Program([current, proposed], outputs)))


class Hastings:
    def __init__(self, job: Job, proposals: Mapping[str, Any], rng: np.random.Generator) -> None:
        require_no_gaps(job)
        latents = job.sites.latents
        if lacking := [site.name for site in latents if site.name not in proposals]:
            raise FitError(
                f"proposal= has no entry for {listed(lacking)}. Give every sampled variable one, or leave "
                "proposal= out to have the steps learned."
            )
        with job.stopwatch.running("compile"):
            terms = [term for site in latents for term in own_scale_terms(site)] + likelihood_terms(job.sites)
            self._density = Batched(Program([site.value for site in latents], [total_of(terms)]))
            self._moves = [_move_for(site, proposals[site.name]) for site in latents]
        independent = {name: law for name, law in proposals.items() if not callable(law)}
        require_reach(latents, independent, self._density, rng)
        self._rng = rng

    def _step(self, move: _Move, state: Values, log_density: np.ndarray) -> np.ndarray:
        """Change the state and its log density in place, and say which chains accepted."""
        current, chains = state[move.current], len(log_density)
        proposed = draw_from(move.law, move.current.shape, state, chains, self._rng)
        new = self._density.at(state | {move.current: proposed})[:, 0]
        forth, back = move.densities.at({move.current: current, move.proposed: proposed}).T
        gain = (new - log_density) + (back - forth)
        accepted = (gain > -self._rng.standard_exponential(chains)) & (new < np.inf)
        current[accepted], log_density[accepted] = proposed[accepted], new[accepted]
        return accepted

    @np.errstate(invalid="ignore")
    def run(self, state: Values, draws: int, sweeps: int) -> tuple[Values, np.ndarray, np.ndarray]:
        """Draws by (chain, draw, ...), each after `sweeps` sweeps, with their densities and acceptance."""
        log_density = self._density.at(state)[:, 0]
        chains = len(log_density)
        kept = {node: np.empty((chains, draws, *node.shape), now.dtype) for node, now in state.items()}
        log_densities, accepted = np.empty((chains, draws)), np.zeros((chains, draws))
        for draw in range(draws):
            for move in self._moves * sweeps:
                accepted[:, draw] += self._step(move, state, log_density)
            for node, now in state.items():
                kept[node][:, draw] = now
            log_densities[:, draw] = log_density
        return kept, log_densities, accepted / (sweeps * len(self._moves))
