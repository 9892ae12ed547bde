"""The parent sets that the block move chooses among. They decide how well chains mix, never what they sample.

Wherever a set of parents makes no cycle, neither do its subsets. A set that weighs far less than one of its
subsets is therefore rare in the posterior, and is not worth listing. The lists are grown a parent at a time
from the most promising sets, and warm-up adds the sets that the chains turn out to visit.
"""

from typing import NamedTuple

import numpy as np

from credent.cores import on_all_cores
from credent.structure.prior import GraphPrior
from credent.structure.scores import Scorer, score_families

# How far, in log weight, a listed set may fall below the best of its subsets.
_SLACK = 6.0
# Each block move reads its nodes' lists whole, so there is less room for each size past the usual ones.
_MOST_OF_A_SIZE, _USUAL_SIZE, _TAPER = 300, 4, 0.6
# The rows that may be visited in extending all nodes' sets by a parent, and bounds on how many sets are.
_ROW_VISITS, _NARROWEST, _WIDEST = 6e7, 12, 100
# Scoring a set costs about this many rows, whatever the data.
_OVERHEAD_ROWS = 200


class Families(NamedTuple):
    """Parent sets, each of some child."""

    children: np.ndarray
    parents: np.ndarray  # Padded with -1.
    log_weights: np.ndarray


class Candidates(NamedTuple):
    """Families without repeats, by child and then by size. Those of node v start at `first[v]`."""

    first: np.ndarray
    parents: np.ndarray
    sizes: np.ndarray
    log_weights: np.ndarray
    sorted_keys: np.ndarray


def keys_of(tags: np.ndarray, children: np.ndarray | int, parents: np.ndarray) -> np.ndarray:
    """A random 64-bit name for each family, whatever the order of its parents."""
    return tags[0, children] ^ np.bitwise_xor.reduce(np.append(tags[1], 0)[parents], axis=-1)


def joined(parts: list[Families]) -> Families:
    width = max(part.parents.shape[1] for part in parts)
    parents = [
        np.pad(p.parents, ((0, 0), (0, width - p.parents.shape[1])), constant_values=-1) for p in parts
    ]
    children, _, log_weights = zip(*parts, strict=True)
    return Families(np.concatenate(children), np.concatenate(parents), np.concatenate(log_weights))


def as_candidates(families: Families, tags: np.ndarray) -> Candidates:
    keys, distinct = np.unique(keys_of(tags, families.children, families.parents), return_index=True)
    sizes = (families.parents >= 0).sum(axis=1)
    order = distinct[np.lexsort((sizes[distinct], families.children[distinct]))]
    first = np.searchsorted(families.children[order], np.arange(tags.shape[1] + 1))
    parents = np.ascontiguousarray(families.parents[order, : sizes.max()])
    return Candidates(first, parents, sizes[order], families.log_weights[order], keys)


def promising_families(scorer: Scorer, prior: GraphPrior, tags: np.ndarray) -> Families:
    nodes = len(prior.allowed)
    width = int(
        np.clip(_ROW_VISITS / nodes**2 / (scorer.codes.shape[1] + _OVERHEAD_ROWS), _NARROWEST, _WIDEST)
    )
    return joined(on_all_cores(lambda node: _grow(scorer, prior, tags, node, width), range(nodes)))


def _most_promising(log_weights: np.ndarray, gains: np.ndarray, count: int) -> np.ndarray:
    """Half by weight, and half by gain over subsets, for graphs in which the best parents are children."""
    ranks = np.minimum(*(np.argsort(np.argsort(-merit)) for merit in (log_weights, gains)))
    return np.sort(np.argsort(ranks, kind="stable")[:count])


def _grow(scorer: Scorer, prior: GraphPrior, tags: np.ndarray, node: int, width: int) -> Families:
    def weigh(sets: np.ndarray) -> np.ndarray:
        return score_families(scorer, node, sets) + prior.by_size[sets.shape[1]]

    options = np.flatnonzero(prior.allowed[:, node] & ~prior.required[:, node]).astype(np.int16)
    beam = np.flatnonzero(prior.required[:, node]).astype(np.int16)[None]
    # For the sets of the last size that were scored: their keys, and the best weight of each or a subset.
    keys, best = keys_of(tags, node, beam), weigh(beam)
    found = [Families(np.array([node]), beam, best)]
    while len(beam) and beam.shape[1] + 1 < len(prior.by_size):
        sets = np.column_stack([np.repeat(beam, len(options), axis=0), np.tile(options, len(beam))])
        sets = sets[(sets[:, :-1] != sets[:, -1:]).all(axis=1)]
        # Their order is kept, since neighbours share most of the work of scoring.
        sets = sets[np.sort(np.unique(keys_of(tags, node, sets), return_index=True)[1])]
        log_weights, new_keys = weigh(sets), keys_of(tags, node, sets)
        smaller, order = new_keys[:, None] ^ tags[1, sets], np.argsort(keys)
        places = order[np.searchsorted(keys[order], smaller).clip(max=len(keys) - 1)]
        below = np.where(keys[places] == smaller, best[places], -np.inf).max(axis=1)
        keys, best, gains = new_keys, np.maximum(below, log_weights), log_weights - below
        kept = np.flatnonzero(gains > -_SLACK)
        room = int(_MOST_OF_A_SIZE * _TAPER ** max(sets.shape[1] - _USUAL_SIZE, 0))
        kept = kept[_most_promising(log_weights[kept], gains[kept], room)]
        found.append(Families(np.full(len(kept), node), sets[kept], log_weights[kept]))
        # Two parents can matter together though neither does alone, so single ones are always extended.
        extended = np.arange(len(sets)) if len(found) == 2 else kept
        beam = sets[extended[_most_promising(log_weights[extended], gains[extended], width)]]
    return joined(found)
