"""A greedy order of elimination: next is the variable whose neighbours need the fewest new edges.

Neighbours are linked lists, edges a hash set and scores a tournament, so a sparse graph takes nearly linear
time even if it has hubs. No one score suits every graph (Kjærulff, 1990), so attempts take turns with three.
"""

from typing import NamedTuple

import numpy as np

from credent.compiler.native import exact_kernel
from credent.contraction.packing import ABSENT, MAXIMISED, MOST_AXES, SUMMED, Packed, piece

_NONE = -1
_HOPELESS = 1e300
# A triangulated graph with more edges than this for each variable has a table of over 2**32 entries.
_EDGES_EACH = 32
_SCRAMBLE = 0x2545F4914F6CDD1D


class _Graph(NamedTuple):
    sizes: np.ndarray
    # A variable's role, which becomes ABSENT once it is eliminated.
    roles: np.ndarray
    # Each variable's latest link. A link is a neighbour and the link before, and link 0 counts the others.
    latest: np.ndarray
    links: np.ndarray
    degrees: np.ndarray
    edges: np.ndarray


class _Scores(NamedTuple):
    # A missing edge costs the product of its ends' weights, and each entry of a table costs `per_entry`.
    weights: np.ndarray
    per_entry: float
    noise: np.ndarray
    values: np.ndarray
    winners: np.ndarray


def _slot(graph: _Graph, a: int, b: int) -> tuple[int, int]:
    key, mask = min(a, b) * len(graph.sizes) + max(a, b), len(graph.edges) - 1
    slot = (key * _SCRAMBLE >> 32) & mask
    while graph.edges[slot] != 0 and graph.edges[slot] != key:
        slot = (slot + 1) & mask
    return slot, key


def _are_joined(graph: _Graph, a: int, b: int) -> bool:
    return graph.edges[_slot(graph, a, b)[0]] != 0


def _join(graph: _Graph, a: int, b: int) -> bool:
    """Add an edge, and say whether it is new. Once the links are used up, none is."""
    slot, key = _slot(graph, a, b)
    if graph.edges[slot] != 0 or _is_full(graph):
        return False
    graph.edges[slot] = key
    for end, other in ((a, b), (b, a)):
        link = graph.links[0, 0] = graph.links[0, 0] + 1
        graph.links[link, 0], graph.links[link, 1] = other, graph.latest[end]
        graph.latest[end] = link
        graph.degrees[end] += 1
    return True


def _is_full(graph: _Graph) -> bool:
    return graph.links[0, 0] + 2 >= len(graph.links)


def _neighbours(graph: _Graph, variable: int, found: np.ndarray) -> int:
    """List as many as fit in `found`, and drop the links to eliminated variables on the way."""
    count, previous, link = 0, _NONE, graph.latest[variable]
    while link != _NONE and count < len(found):
        other, following = graph.links[link, 0], graph.links[link, 1]
        if graph.roles[other] != ABSENT:
            found[count], previous = other, link
            count += 1
        elif previous == _NONE:
            graph.latest[variable] = following
        else:
            graph.links[previous, 1] = following
        link = following
    return count


def _score(graph: _Graph, scores: _Scores, variable: int, near: np.ndarray) -> float:
    if graph.degrees[variable] >= MOST_AXES:
        return _HOPELESS
    fill, entries = 0.0, float(graph.sizes[variable])
    for at in range(_neighbours(graph, variable, near)):
        entries *= graph.sizes[near[at]]
        for other in near[:at]:
            if not _are_joined(graph, near[at], other):
                fill += scores.weights[near[at]] * scores.weights[other]
    return min((fill + scores.per_entry * entries) * scores.noise[variable], _HOPELESS)


def _enter(scores: _Scores, variable: int, score: float) -> None:
    """Set a score, and replay the matches above it. The overall winner is in place 1."""
    scores.values[variable] = score
    place = (len(scores.values) + variable) >> 1
    while place:
        left, right = scores.winners[2 * place], scores.winners[2 * place + 1]
        scores.winners[place] = left if scores.values[left] <= scores.values[right] else right
        place >>= 1


def _eliminate(graph: _Graph, variable: int, stale: np.ndarray, near: np.ndarray, marks: np.ndarray) -> int:
    """Join a variable's neighbours to each other, and list in `stale` those whose scores change."""
    count = degree = _neighbours(graph, variable, stale)
    graph.roles[variable] = ABSENT
    for other in stale[:degree]:
        graph.degrees[other] -= 1
        marks[other] = variable
    for at in range(degree):
        for other in stale[:at]:
            if _join(graph, stale[at], other):
                for common in near[: _neighbours(graph, other, near)]:
                    if marks[common] != variable and _are_joined(graph, common, stale[at]):
                        stale[count], marks[common] = common, variable
                        count += 1
    return count


@exact_kernel
def _greedy(packed: Packed, active: np.ndarray, graph: _Graph, scores: _Scores, lists: np.ndarray) -> int:
    order, stale, marks, near = lists[0], lists[1], lists[2], lists[3, :MOST_AXES]
    for table in range(len(active)):
        scope = packed.variables[piece(packed.starts, table)]
        for at in range(len(scope) if active[table] else 0):
            for other in scope[:at]:
                if graph.roles[other] != ABSENT and graph.roles[scope[at]] != ABSENT:
                    _join(graph, scope[at], other)
    done = 0
    for role in (SUMMED, MAXIMISED):
        count = 0
        for variable in range(len(graph.roles)):
            stale[count] = variable
            count += graph.roles[variable] == role
        while not _is_full(graph):
            for variable in stale[:count]:
                if graph.roles[variable] == role:
                    _enter(scores, variable, _score(graph, scores, variable, near))
            best = scores.winners[1]
            if scores.values[best] == np.inf:
                break
            if scores.values[best] == _HOPELESS:
                return _NONE
            _enter(scores, best, np.inf)
            order[done] = best
            done += 1
            count = _eliminate(graph, best, stale, near, marks)
    return _NONE if _is_full(graph) else done


def greedy_order(
    packed: Packed, active: np.ndarray, roles: np.ndarray, codes: np.ndarray, attempt: int = 0
) -> np.ndarray | None:
    """The unobserved variables to sum and then those to maximise, or None if the tables would be absurd.

    Each `attempt` gives another order, and the same attempt always gives the same one.
    """
    count, roles = len(roles), np.where(codes < 0, roles, ABSENT)
    most_links = 2 * _EDGES_EACH * int(np.count_nonzero(roles)) + 4
    graph = _Graph(
        packed.sizes,
        roles,
        np.full(count, _NONE),
        np.empty((most_links, 2), np.int64),
        np.zeros(count, np.int64),
        np.zeros(1 << most_links.bit_length(), np.int64),
    )
    graph.links[0] = 0
    weights, per_entry = [(packed.sizes, 1e-9), (np.ones(count), 1e-9), (np.zeros(count), 1.0)][attempt % 3]
    noise = np.ones(count) if attempt < 3 else np.random.default_rng(attempt).uniform(1, 1.6, count)
    # One place more than there are variables, so that an empty tournament has a winner.
    places = 2 << count.bit_length()
    winners = np.full(places, count)
    winners[places // 2 :] = np.arange(places // 2)
    scores = _Scores(weights.astype(float), per_entry, noise, np.full(places // 2, np.inf), winners)
    lists = np.full((4, max(count + 1, MOST_AXES)), _NONE)
    done = _greedy(packed, active, graph, scores, lists)
    return None if done == _NONE else lists[0, :done].copy()
