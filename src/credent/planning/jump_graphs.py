"""What jumps need to know of a target: each coefficient's normal prior, and the rest of the density."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np

from credent.distributions.support import REAL
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, data, variable, variables_in
from credent.graph.structural import plain, positions, split_flat
from credent.planning.blankets import unsummed
from credent.planning.gibbs_steps import Step, few_values, steps_for
from credent.planning.mixed_target import MixedTarget
from credent.planning.removal import shaped_as
from credent.planning.shrinkage import Shrunk, jumping, tied_in
from credent.planning.sites import Site, Sites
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


def _noise(likelihoods: Sequence[Site], coefficients: Node) -> Node:
    """The scale of a likelihood whose location the coefficients set, if that is one number, and else 1."""
    for parts in filter(None, (site.distribution.location_scale() for site in likelihoods)):
        if parts[1].size == 1 and coefficients in set(variables_in(parts[:1])) - set(variables_in(parts[1:])):
            return plain(parts[1], ())
    return data(1.0)


def _companions(target: Target, excluded: set[Node]) -> Iterator[Node]:
    excluded, room = excluded | {v.free for v in target.centring.variables}, _MOST_COMPANIONS
    for c in sorted(target.coordinates, key=lambda c: c.free.size):
        if c.site.distribution.support is REAL and c.free not in excluded and c.free.size <= room:
            room -= c.free.size
            yield c.free


def _own_places(target: Target, tied: Sequence[Shrunk], joined: Node) -> tuple[np.ndarray, np.ndarray]:
    """By (member, coefficient): its place, and how many values it has if it is discrete."""
    places, counts = np.zeros((2, max(len(found.members) for found in tied), joined.size), np.int64)
    start = 0
    for found in tied:
        own = slice(start, start := start + found.coefficients.size)
        for row, site in enumerate(found.members):
            places[row, own] = _places(target, _free(target, site.value), joined)
            counts[row, own] = 0 if (values := few_values(site)) is None else len(values)
    return places, counts


def _graphs(mixed: MixedTarget, tied: Sequence[Shrunk]) -> JumpGraphs:
    """Raises NoSuchForm if the coordinates of one array depend on those of another."""
    target, arrays = mixed.target, [mixed.target.in_coordinates(found.coefficients) for found in tied]
    joined = variable("coefficients", (sum(array.size for array in arrays),))
    given = Substitution(dict(zip(arrays, split_flat(joined, arrays), strict=True)))
    members = [{_free(target, site.value) for site in found.members} for found in tied]
    every = set().union(*members)
    rest: list[Node] = []
    with_members: list[Node] = []
    for whole in (given(term) for _, term in mixed.terms):
        for term in [whole] if every.isdisjoint(variables_in([whole])) else unsummed(whole):
            (rest if every.isdisjoint(variables_in([term])) else with_members).append(term)
    priors = [_prior(target, found, with_members) for found in tied]
    noise = _noise([site.with_values(given) for site in target.sites if site.value.is_data], joined)
    for nodes, own in zip([[noise], *priors], [set(), *members], strict=True):
        if not (every - own | {joined}).isdisjoint(variables_in(nodes)):
            raise NoSuchForm
    outputs = [*map(np.concatenate, zip(*priors, strict=True)), noise**-2]
    companions = list(_companions(target, set(variables_in(outputs))))
    moved = np.r_[: joined.size, *(_places(target, free, joined) for free in companions)]
    places, counts = _own_places(target, tied, joined)
    layout = moved, places[0], places[1:], counts[1:]
    return JumpGraphs([joined, *target.columns], outputs, rest, [joined, *companions], layout)


def steps_and_jumps(sites: Sites, mixed: MixedTarget, recentre: bool) -> tuple[list[Step], JumpGraphs | None]:
    """What is done between NUTS transitions. A discrete variable that jumps needs no other step."""
    if recentre and (tied := tied_in(sites)):
        with suppress(NoSuchForm):
            graphs, jumped = _graphs(mixed, tied), jumping(sites)
            others = [site for site in mixed.discrete.latents if site.value not in jumped]
            held = [site for site in mixed.discrete.latents if site.value in jumped]
            priors = [(site.item, term) for site in held for term in site.terms()]
            return steps_for(Sites(others, [], mixed.discrete.factors + priors)), graphs
    return steps_for(mixed.discrete), None
