"""The posterior over graphs by Markov chains, with a verdict from their agreement.

Work is counted in steps and never timed, so a seed decides everything.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from credent.cores import on_all_cores
from credent.engines.random import new_stream
from credent.structure.candidates import Families, as_candidates, joined, keys_of, promising_families
from credent.structure.moves import Block, Chain, Graph, Target, run_chain
from credent.structure.prior import GraphPrior
from credent.structure.scores import Scorer, new_stack
from credent.structure.subsets import new_layers, new_runs, new_scaled, scaled

# Small blocks are cheap and settle details. The occasional large one turns a whole cluster round.
_BLOCK_SIZES = (6, 6, 7, 7, 7, 8, 8, 8, 9, 10)
# Chains that are dropped straight into the posterior stick in poor modes, so it is sharpened by degrees.
_WARM_UP_POWERS = (0.02, 0.04, 0.07, 0.1, 0.15, 0.22, 0.33, 0.5, 0.7, 1.0, 1.0)
_COOLING_POWERS = (1.5, 2.5, 5.0, 100.0)
_RECORDS_A_ROUND, _FEWEST_ROUNDS, _PATIENT_ROUNDS, _MOST_ROUNDS = 50, 6, 16, 60
# A round's steps grow with the number of nodes, from this number up.
_SMALLEST_SCALE = 32
_SCORE_SLOTS, _MOST_ADDED_A_NODE, _MOST_DRAWN_CELLS = 2**17, 100, 40_000_000
# Sampling stops when no edge's standard error is above the goal, which eases after the patient rounds.
_GOAL, _LATE_GOAL = 0.008, 0.012
# The checks on each edge: its standard error, the gap between two chains, and that between the run's halves.
_LARGEST_ERROR, _WIDEST_GAP, _LARGEST_DRIFT = 0.025, 0.25, 0.15


class Round(NamedTuple):
    """By chain. `parents` and `log_weights` are then by record and node."""

    edges: np.ndarray
    parents: np.ndarray
    log_weights: np.ndarray


def _edges_of(parents: np.ndarray) -> np.ndarray:
    """Graphs as matrices by parent and child, from lists of parents that are padded with -1."""
    nodes = parents.shape[-2]
    edges = np.zeros((*parents.shape[:-1], nodes + 1), bool)
    np.put_along_axis(edges, parents.astype(np.int64), True, axis=-1)
    return edges[..., :nodes].swapaxes(-1, -2)


class SampledGraphs:
    """`by_chain` has each chain's edge probabilities, `edges` their mean and `errors` its standard error."""

    def __init__(
        self, scorer: Scorer, prior: GraphPrior, chains: int, steps: int | None, seed: np.random.SeedSequence
    ) -> None:
        self._scorer, self._prior, self._nodes = scorer, prior, len(prior.allowed)
        self.usual_draws = min(4000, _MOST_DRAWN_CELLS // self._nodes**2)
        self._tags = np.random.default_rng(seed).integers(2**63, size=(2, self._nodes))
        self._families = promising_families(scorer, prior, self._tags)
        self._candidates = as_candidates(self._families, self._tags)
        self._affinity = np.ones((self._nodes, self._nodes))
        self._chains = [self._new_chain(each) for each in seed.spawn(chains)]
        self._thinning = math.ceil(max(self._nodes, _SMALLEST_SCALE) / 8)
        rounds = _MOST_ROUNDS
        if steps is not None:
            self._thinning = min(self._thinning, math.ceil(steps / _RECORDS_A_ROUND / _FEWEST_ROUNDS))
            rounds = max(2, steps // (self._thinning * _RECORDS_A_ROUND))
        for power in _WARM_UP_POWERS:
            self._adapt(self._run(power), has_edge_moves=power >= 1.0)
        self._sample(rounds)

    def _sample(self, rounds: int) -> None:
        self._rounds: list[Round] = []
        total = np.zeros((len(self._chains), self._nodes, self._nodes))
        for done in range(1, rounds + 1):
            self._rounds.append(self._run(1.0))
            total += self._rounds[-1].edges
            self.by_chain = total / done
            self.errors = self.by_chain.std(axis=0, ddof=1) / math.sqrt(len(total))
            if done >= _FEWEST_ROUNDS and self.errors.max() <= (
                _GOAL if done < _PATIENT_ROUNDS else _LATE_GOAL
            ):
                break
        self.edges, self.steps = self.by_chain.mean(axis=0), done * self._thinning * _RECORDS_A_ROUND

    def problems(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """A sentence for each way in which the chains differ from one another, or from their own past."""
        pooled = np.array([each.edges.mean(axis=0) for each in self._rounds])
        early, late = (half.mean(axis=0) for half in np.array_split(pooled, 2))
        low, high = self.by_chain.min(axis=0), self.by_chain.max(axis=0)
        # An edge fails the first check if either of the two measures is past its limit.
        disagreement = np.maximum((high - low) / _WIDEST_GAP, self.errors / _LARGEST_ERROR)
        found = []
        for excess, first, second, complaint in (
            (disagreement, low, high, "The chains disagree on {} edge(s). For {} they give from {} to {}."),
            (abs(late - early) / _LARGEST_DRIFT, early, late, "{} edge(s) drifted. {} went from {} to {}."),
        ):
            if excess.max() > 1:
                at = np.unravel_index(excess.argmax(), excess.shape)
                edge = f"{names[at[0]]} -> {names[at[1]]}"
                found.append(
                    complaint.format((excess > 1).sum(), edge, f"{first[at]:.2f}", f"{second[at]:.2f}")
                )
        remedy = (
            f"Each chain took {self.steps:,} steps. Raise steps, or narrow the search with max_parents, "
            "tiers, the prior 'sparse' or fewer columns."
        )
        return (*found, remedy) if found else ()

    def _new_chain(self, seed: np.random.SeedSequence) -> Chain:
        """It starts with the required edges alone, which are the first candidate of each node."""
        nodes, width, largest = self._nodes, len(self._prior.by_size), max(_BLOCK_SIZES)
        candidates, start = self._candidates, self._candidates.first[:-1]
        parents = np.full((nodes, width), -1, np.int16)
        parents[:, : candidates.parents.shape[1]] = candidates.parents[start]
        keys = keys_of(self._tags, np.arange(nodes), parents)
        graph = Graph(
            parents,
            candidates.sizes[start],
            self._prior.required.T.copy(),
            keys,
            candidates.log_weights[start],
        )
        block = Block(
            members=np.zeros(largest, np.int64),
            pull=np.zeros(nodes),
            sources=np.zeros(nodes, np.int64),
            masks=np.zeros(0, np.int64),
            chosen=np.zeros(largest, np.int64),
            sums=new_scaled(largest << largest),
            rest=new_scaled(1 << largest),
            runs=new_runs(largest),
            layers=new_layers(largest),
        )
        return Chain(
            graph,
            new_stream(seed),
            block,
            new_stack(self._scorer, width),
            family=np.zeros(width + 1, np.int16),
            seen=np.zeros(nodes, np.uint8),
            queue=np.zeros(nodes, np.int64),
            known_keys=np.zeros(_SCORE_SLOTS, np.int64),
            known_scores=np.zeros(_SCORE_SLOTS),
        )

    def _run(self, power: float) -> Round:
        nodes, candidates = self._nodes, self._candidates
        weights, sizes = scaled(power * candidates.log_weights), np.array(_BLOCK_SIZES)
        target = Target(
            self._scorer, self._prior, candidates, weights, power, self._tags, self._affinity, sizes
        )

        def run(chain: Chain) -> tuple[np.ndarray, ...]:
            chain = chain._replace(
                block=chain.block._replace(masks=np.zeros(len(candidates.sizes), np.int64))
            )
            counts, log_weights = np.zeros((nodes, nodes), np.int64), np.zeros((_RECORDS_A_ROUND, nodes))
            parents = np.zeros((_RECORDS_A_ROUND, *chain.graph.parents.shape), np.int16)
            run_chain(target, chain, self._thinning, counts, parents, log_weights)
            return counts / (self._thinning * _RECORDS_A_ROUND), parents, log_weights

        return Round(*map(np.array, zip(*on_all_cores(run, self._chains), strict=True)))

    def _adapt(self, latest: Round, has_edge_moves: bool) -> None:
        """Let blocks follow the edges that the chains found, and list the families that they visited most."""
        edges = latest.edges.mean(axis=0)
        self._affinity = np.sqrt(edges + edges.T) + 0.1 / self._nodes
        if not has_edge_moves:
            return
        parents = latest.parents.reshape(-1, *latest.parents.shape[2:])
        log_weights, parts = latest.log_weights.reshape(-1, self._nodes), [self._families]
        for node in range(self._nodes):
            keys = keys_of(self._tags, node, parents[:, node])
            keys, first, visits = np.unique(keys, return_index=True, return_counts=True)
            is_new = ~np.isin(keys, self._candidates.sorted_keys, assume_unique=True)
            kept = first[is_new][np.argsort(-visits[is_new], kind="stable")[:_MOST_ADDED_A_NODE]]
            parts.append(Families(np.full(len(kept), node), parents[kept, node], log_weights[kept, node]))
        self._families = joined(parts)
        self._candidates = as_candidates(self._families, self._tags)

    @cached_property
    def _parents(self) -> np.ndarray:
        """One chain after another."""
        by_chain = np.concatenate([each.parents for each in self._rounds], axis=1)
        return by_chain.reshape(-1, *by_chain.shape[2:])

    @cached_property
    def best(self) -> np.ndarray:
        """The best graph seen while sampling, or while the chains then cool."""
        rounds = self._rounds + [self._run(power) for power in _COOLING_POWERS]
        winner = max(rounds, key=lambda each: each.log_weights.sum(axis=2).max())
        totals = winner.log_weights.sum(axis=2)
        return _edges_of(winner.parents[np.unravel_index(totals.argmax(), totals.shape)])

    def draw(self, count: int, seed: np.random.SeedSequence) -> np.ndarray:
        """Recorded graphs, in their order, and none of them twice until all have been used."""
        order = np.random.default_rng(seed).permutation(len(self._parents))
        return _edges_of(self._parents[np.sort(np.resize(order, count))])
