"""What jumps need to know of a target: each coefficient's normal prior, and the rest of the density."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np

from credent.distributions.support import REAL
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, data, variable, variables_in
from credent.graph.structural import plain, positions
from credent.planning.blankets import unsummed
from credent.planning.gibbs_steps import Step, few_values, steps_for
from credent.planning.mixed_target import MixedTarget
from credent.planning.removal import shaped_as
from credent.planning.shrinkage import Shrunk, jumping, tied_in
from credent.planning.sites import Sites
from credent.planning.structure import owners, sum_by_owner
from credent.planning.target import Target

# Each companion adds a row to the work of every jump.
_MOST_COMPANIONS = 40


@dataclass(frozen=True)
class JumpGraphs:
    """Two functions of `inputs`, which are all the coefficients and then a position of the target."""

    inputs: list[Node]
    # By coefficient: its prior's mean and sd, the log prior of its local variables, its standard score, and
    # that score's slope in its coordinate. Last comes one number, to which the data's precision is in ratio.
    priors: list[Node]
    # The terms that hold no local variable, given the coefficients.
    rest: list[Node]
    # The coefficients, and then their companions: variables such as an intercept, which move along with them.
    moved: list[Node]
    # The first four fields of the engine's `Layout`.
    places: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def _free(target: Target, variable: Node) -> Node:
    """A discrete variable is its own coordinate."""
    return next((c.free for c in target.coordinates if c.site.value is variable), variable)


def _places(target: Target, free: Node, coefficients: Node) -> np.ndarray:
    return coefficients.size + target.columns[free].start + np.arange(free.size)


def _prior(target: Target, found: Shrunk, terms: Sequence[Node]) -> list[Node]:
    """Raises NoSuchForm if the coordinates tie the elements together."""
    coefficients, size = target.in_coordinates(found.coefficients), found.coefficients.size
    members = [_free(target, site.value) for site in found.members]
    marks = {free: positions(free.shape) for free in members}
    score = next((v.score for v in target.centring.variables if v.free is members[0]), None)
    if score is None:
        raise NoSuchForm
    ones = data(np.ones(score.shape))
    sd, slope = linear_part(coefficients, {score: ones}), linear_part(score, {members[0]: ones})
    assert sd is not None and slope is not None
    owners(coefficients, marks)
    own = [term for term in terms if not marks.keys().isdisjoint(variables_in([term]))]
    # The coefficient's own density is taken out again, since a jump accounts for it.
    own.append(0.5 * score * score - np.log(slope))
    log_prior = reduce(np.add, [sum_by_owner(part, data(owners(part, marks)), size) for part in own])
    mean = Substitution({score: shaped_as(score, data(0.0))})(coefficients)
    return [plain(part, (size,)) for part in (mean, sd, log_prior, score, slope)]


def _companions(target: Target, excluded: set[Node]) -> Iterator[Node]:
    excluded, room = excluded | {v.free for v in target.centring.variables}, _MOST_COMPANIONS
    for c in sorted(target.coordinates, key=lambda c: c.free.size):
        if c.site.distribution.support is REAL and c.free not in excluded and c.free.size <= room:
            room -= c.free.size
            yield c.free


def _graphs(mixed: MixedTarget, tied: Sequence[Shrunk]) -> JumpGraphs:
    """Raises NoSuchForm if the coordinates of one array depend on those of another."""
    target, sizes = mixed.target, [found.coefficients.size for found in tied]
    joined, edges = variable("coefficients", (sum(sizes),)), np.cumsum([0, *sizes]).tolist()
    given = Substitution()
    coordinates = np.zeros(joined.size, np.int64)
    local = np.zeros((max(len(found.local) for found in tied), joined.size), np.int64)
    counts = np.zeros_like(local)
    for found, start, stop in zip(tied, edges, edges[1:], strict=False):
        node = target.in_coordinates(found.coefficients)
        given[node] = shaped_as(node, plain(joined[start:stop], node.shape))
        for row, site in zip((coordinates, *local), found.members, strict=False):
            row[start:stop] = _places(target, _free(target, site.value), joined)
        for row, site in zip(counts, found.local, strict=False):
            row[start:stop] = len(few_values(site)) if site.distribution.support.discrete else 0

    members = [{_free(target, site.value) for site in found.members} for found in tied]
    every = set().union(*members)
    rest, terms = [], []
    for whole in (given(term) for _, term in mixed.terms):
        for term in [whole] if every.isdisjoint(variables_in([whole])) else unsummed(whole):
            (rest if every.isdisjoint(variables_in([term])) else terms).append(term)
    priors = [_prior(target, found, terms) for found in tied]
    for prior, own in zip(priors, members, strict=True):
        if not (every - own | {joined}).isdisjoint(variables_in(prior)):
            raise NoSuchForm
    columns = [np.concatenate(parts) for parts in zip(*priors, strict=True)]
    columns.append(target.in_coordinates(tied[0].noise) ** -2)
    companions = list(_companions(target, set(variables_in(columns))))
    moved = np.r_[: joined.size, *(_places(target, free, joined) for free in companions)]
    places = moved, coordinates, local, counts
    return JumpGraphs([joined, *target.columns], columns, rest, [joined, *companions], places)


def steps_and_jumps(sites: Sites, mixed: MixedTarget, recentre: bool) -> tuple[list[Step], JumpGraphs | None]:
    """What is done between NUTS transitions. A discrete variable that jumps needs no other step."""
    if recentre and (tied := tied_in(sites)):
        with suppress(NoSuchForm):
            graphs, jumped = _graphs(mixed, tied), jumping(sites)
            others = [site for site in mixed.discrete.latents if site.value not in jumped]
            priors = [
                (site.item, t)
                for site in mixed.discrete.latents
                if site.value in jumped
                for t in site.terms()
            ]
            return steps_for(Sites(others, [], mixed.discrete.factors + priors)), graphs
    return steps_for(mixed.discrete), None
