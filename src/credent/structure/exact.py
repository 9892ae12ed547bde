"""The exact posterior over graphs: evidence, edges, ancestors, blankets, the best graph and draws.

Matrices over nodes are by parent and child, and a graph is such a matrix of truth values.
"""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np

from credent.compiler.native import kernel
from credent.cores import on_all_cores
from credent.engines.random import new_stream
from credent.structure.prior import GraphPrior
from credent.structure.scores import Scorer, score_sets
from credent.structure.subsets import (
    NOTHING,
    Layers,
    Scaled,
    accumulate,
    draw_layers,
    draw_parents,
    new_layers,
    new_runs,
    new_scaled,
    scaled,
    sum_backward,
    sum_features,
    sum_forward,
)

_accumulate, _sum_features = kernel(accumulate), kernel(sum_features)
_sum_backward, _sum_forward = kernel(sum_backward), kernel(sum_forward)
# Time triples with each node, and mantissas would leave their range soon after this.
MOST_NODES = 25
# Measured: four tables of 8 bytes stay in memory, and the rest is for those that come and go.
_BYTES_AN_ENTRY = 48
_SETS_A_JOB, _SETS_A_SUM, _DRAWS_A_JOB = 2**12, 2**10, 50
_NO_SHARES = np.zeros(0)
# Log weights are compared to this many binary places in the search for the best graph.
_PLACES = 24
# A parent set this much lighter than its own subsets together is in no draw.
_LOG_NEVER = -45.0


def bytes_needed(nodes: int) -> int:
    return _BYTES_AN_ENTRY * nodes * 2**nodes


def _bits(masks: np.ndarray, nodes: int) -> np.ndarray:
    return (masks[..., None] >> np.arange(nodes) & 1).astype(bool)


def _pieces(count: int, size: int = _SETS_A_JOB) -> list[tuple[int, int]]:
    return list(pairwise([*range(0, count, size), count]))


def _log_prior(prior: GraphPrior) -> np.ndarray:
    """By parent set and node."""
    nodes = len(prior.allowed)
    masks, values = np.arange(2**nodes), 1 << np.arange(nodes)
    by_size = np.pad(prior.by_size, (0, nodes + 1), constant_values=-np.inf)[np.bitwise_count(masks)]
    table = np.empty((2**nodes, nodes))
    for node, (allowed, required) in enumerate(
        zip(values @ prior.allowed, values @ prior.required, strict=True)
    ):
        table[:, node] = np.where(masks & (~allowed | required) == required, by_size, -np.inf)
    return table


def _log_weights(scorer: Scorer, prior: GraphPrior) -> np.ndarray:
    nodes, table = len(prior.allowed), _log_prior(prior)
    masks = np.flatnonzero(np.bitwise_count(np.arange(2**nodes)) <= len(prior.by_size))

    def score(job: tuple[int, tuple[int, int]]) -> np.ndarray:
        # With the highest node first, each set starts like one just before it.
        members = np.where(_bits(masks[slice(*job[1])], nodes), np.arange(nodes, dtype=np.int16), -1)
        return score_sets(scorer, job[0], -np.sort(-members, axis=1))

    for group in range(len(scorer.rows)):
        joint = np.zeros(2**nodes)
        joint[masks] = np.concatenate(on_all_cores(score, [(group, part) for part in _pieces(len(masks))]))
        for node in np.flatnonzero(scorer.group == group):
            table[masks, node] += joint[masks | 1 << node] - joint[masks]
    return table


class _Sums:
    """The tables A and B of `subsets` for some log weights. It fills in `shares`, unless that is empty."""

    def __init__(self, log_weights: np.ndarray, shares: np.ndarray = _NO_SHARES) -> None:
        self.nodes = nodes = log_weights.shape[1]
        self.within, self.rest = new_scaled(log_weights.size), new_scaled(len(log_weights))
        for start, stop in _pieces(log_weights.size, 2**16):
            part = scaled(log_weights.ravel()[start:stop])
            self.within.mantissa[start:stop], self.within.exponent[start:stop] = part
        _accumulate(self.within, self.rest, nodes)
        self.pieces = _pieces(2**nodes - 1, _SETS_A_SUM)
        # B(U) needs only supersets of U, so pieces that start at sets of one size need nothing of each other.
        for size in reversed(range(len(self.pieces).bit_length())):
            on_all_cores(
                lambda piece: _sum_backward(self.within, self.rest, nodes, piece, new_runs(nodes), shares),
                [piece for piece in self.pieces if piece[0].bit_count() == size],
            )
        mantissa, exponent = self.rest.mantissa[0], self.rest.exponent[0]
        self.log_total = float(math.log(mantissa) + exponent * math.log(2)) if mantissa > 0 else -math.inf

    def reach(self) -> np.ndarray:
        reach, runs = np.zeros(2**self.nodes), new_runs(self.nodes)
        reach[0] = 1 / self.rest.mantissa[0]
        for piece in self.pieces:
            _sum_forward(self.within, self.rest, self.nodes, piece, runs, reach)
        return reach


@kernel
def _draw(
    sums: Scaled,
    rest: Scaled,
    layers: Layers,
    families: tuple[np.ndarray, np.ndarray, Scaled],
    stream: np.ndarray,
    out: np.ndarray,
) -> None:
    (first, masks, weights), nodes, done = families, out.shape[1], 0
    while done < len(out):
        draw_layers(sums, rest, nodes, layers, stream)
        is_whole = True
        for node in range(nodes):
            start, stop = first[node], first[node + 1]
            own = Scaled(weights.mantissa[start:stop], weights.exponent[start:stop])
            at = draw_parents(sums, nodes, node, layers, masks[start:stop], own, stream)
            out[done, node], is_whole = masks[start + at], is_whole and at >= 0
        done += is_whole


class ExactGraphs:
    def __init__(self, scorer: Scorer, prior: GraphPrior) -> None:
        self._prior, self._log_weights = prior, _log_weights(scorer, prior)
        # The cost of a draw doubles with each node.
        self.usual_draws = 4000 if len(prior.allowed) <= 14 else 1000
        shares = np.zeros(self._log_weights.shape)
        self._sums = _Sums(self._log_weights, shares.ravel())
        # Now the probability that U is the set of all other nodes that do not descend from v.
        shares *= self._sums.reach()[:, None]
        features = np.zeros((2, *prior.allowed.shape))
        _sum_features(self._sums.within, shares, *features)
        self.edges, self.ancestors = features.clip(0, 1)

    @cached_property
    def log_evidence(self) -> float:
        return self._sums.log_total - _Sums(_log_prior(self._prior)).log_total

    def blanket(self, first: int, second: int) -> float:
        """Two nodes are outside each other's blankets when no family holds both."""
        masks, apart = np.arange(len(self._log_weights)), self._log_weights.copy()
        both = 1 << first | 1 << second
        for node in range(self._sums.nodes):
            apart[(masks | 1 << node) & both == both, node] = -np.inf
        return max(0.0, -math.expm1(_Sums(apart).log_total - self._sums.log_total))

    @cached_property
    def best(self) -> np.ndarray:
        """The exponents of A and B are maxima, so with log weights for exponents they find the best graph."""
        nodes, table = self._sums.nodes, self._log_weights
        within, rest = new_scaled(table.size), new_scaled(len(table))
        for start, stop in _pieces(table.size, 2**16):
            within.exponent[start:stop] = np.maximum(table.ravel()[start:stop] * 2**_PLACES, NOTHING)
        _accumulate(within, rest, nodes)
        masks, parents, placed = np.arange(len(table)), np.zeros(nodes, np.int64), 0
        for _ in range(nodes):
            totals = (
                within.exponent.reshape(table.shape)[placed] + rest.exponent[placed | 1 << np.arange(nodes)]
            )
            node = int(np.flatnonzero((totals == rest.exponent[placed]) & ~_bits(masks[placed], nodes))[0])
            inside = masks[masks & ~placed == 0]
            parents[node], placed = inside[table[inside, node].argmax()], placed | 1 << node
        return _bits(parents, nodes).T

    @cached_property
    def _families(self) -> tuple[np.ndarray, np.ndarray, Scaled]:
        """Each node's parent sets with the heaviest first, so that a draw seldom reads far."""
        nodes, masks, weights = self._sums.nodes, [], []
        for node, column in enumerate(self._log_weights.T):
            kept = np.flatnonzero(column > self._sums.within.exponent[node::nodes] * math.log(2) + _LOG_NEVER)
            masks.append(kept[np.argsort(-column[kept])])
            weights.append(column[masks[-1]])
        return np.cumsum([0, *map(len, masks)]), np.concatenate(masks), scaled(np.concatenate(weights))

    def draw(self, count: int, seed: np.random.SeedSequence) -> np.ndarray:
        sums, families, pieces = self._sums, self._families, _pieces(count, _DRAWS_A_JOB)
        parents = np.zeros((count, sums.nodes), np.int64)

        def draw_some(job: tuple[tuple[int, int], np.random.SeedSequence]) -> None:
            layers, out = new_layers(sums.nodes), parents[slice(*job[0])]
            _draw(sums.within, sums.rest, layers, families, new_stream(job[1]), out)

        on_all_cores(draw_some, zip(pieces, seed.spawn(len(pieces)), strict=True))
        return _bits(parents, sums.nodes).swapaxes(1, 2)
