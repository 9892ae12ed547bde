"""Restates a model that was written with Python loops as the same model in arrays.

Each family of declarations becomes one, and whatever read a member reads its part of that array. A chain
becomes a `Markov` sequence. The planner's rules then see what they would have seen had the user done this.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import groupby, islice
from operator import or_
from typing import NamedTuple

import numpy as np

from credent.distributions.base import Distribution
from credent.graph.accumulations import long_sums, with_array_sums
from credent.graph.axes import Shape
from credent.graph.batching import batched
from credent.graph.node import Node, Substitution, data, dependents, variable
from credent.graph.structural import expand, positions, take
from credent.graph.vectorising import FEWEST_ALIKE, is_long_join, joined, vectorised
from credent.language.markov import Markov
from credent.language.observations import Observation
from credent.language.statement import Statement, substituted
from credent.language.trace import Declaration, Joint
from credent.planning.explanation import listed
from credent.planning.families import (
    Family,
    families_of,
    is_discrete_unknown,
    is_known,
    law_of,
    origins_of,
    parameters_of,
)
from credent.planning.recurrences import recurrences_in, with_scans
from credent.planning.sites import informative_in

# Fewer discrete unknowns are summed out one at a time, however the rest of the model is written.
_FEWEST_IN_A_NETWORK = 6
_MEMBERS_IN_AN_EXCERPT = 3


class Part(NamedTuple):
    """Where a declaration's elements lie in the array that it was stacked into."""

    stack: str
    start: int
    shape: Shape

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


@dataclass(frozen=True)
class Stacking:
    """`statement` has the posterior of `declared`. It holds the stacks in place of the names in `parts`."""

    declared: Statement
    statement: Statement
    parts: dict[str, Part]

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """The names in each stack, in order."""
        by_stack = groupby(self.parts, lambda name: self.parts[name].stack)
        return {stack: list(names) for stack, names in by_stack}

    def draws(self, name: str, draws_of: Callable[[str], np.ndarray]) -> np.ndarray:
        """The draws of a name in the stacked model, from those of the declared names."""
        if name not in self.members:
            return draws_of(name)
        parts = [draws.reshape(len(draws), -1) for draws in map(draws_of, self.members[name])]
        count = max(map(len, parts))
        whole = np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in parts])
        return whole.reshape(count, *self.statement.variable(name).shape)

    def names_for(self, declared: Iterable[str]) -> list[str]:
        """The names in the stacked model that hold these. It has none for a constant."""
        found = dict.fromkeys(self.parts[name].stack if name in self.parts else name for name in declared)
        return [name for name in found if name in self.statement.joint.declarations]

    def excerpt(self, name: str) -> Statement | None:
        """As declared, a variable or a stack's first member, with a few of the observations linked to it."""
        joint, seen = self.declared.joint, self.declared.observations
        linked = _linked_to(self, self.members.get(name, [name])[0])
        for names in self.members.values():
            linked.difference_update([each for each in names if each in linked][_MEMBERS_IN_AN_EXCERPT:])
        if not linked:
            return None
        short, needed = Joint(joint.book, summaries=joint.summaries), joint.ancestors_of(linked)
        for item in (item for item in joint.declarations.values() if item.name in needed):
            short.declare(item)
        return replace(self.declared, joint=short, observations={n: seen[n] for n in seen if n in needed})

    def in_words(self) -> list[str]:
        return [f"Stacked into arrays: {listed(self.members)}."] if self.members else []


def _linked_to(stacking: Stacking, name: str) -> set[str]:
    """The observations and factors that a few unknowns link to a variable. Empty if the unknowns are many.

    A discrete variable outside the loops is no link, as the rest is solved for each of its values.
    """
    statement, joint = stacking.declared, stacking.declared.joint
    informative, bits_of = informative_in(statement), joint.lineage.bits_of
    items = [joint[each] for each in joint.ancestors_of(informative)]
    unknown = [item for item in items if item.distribution and not is_known(statement, item.name)]
    links = [i.node for i in unknown if i.name in stacking.parts or not is_discrete_unknown(statement, i)]
    mask, before, reached = bits_of([*links, joint[name].node]), 0, bits_of([joint[name].node])
    scopes = {item.name: bits_of([item.node, *item.roots]) & mask for item in items}
    while reached != before:
        before, reached = reached, reduce(or_, (scope for scope in scopes.values() if scope & reached))
        if reached.bit_count() >= FEWEST_ALIKE:
            return set()
    return {each for each in informative if scopes[each] & reached}


class _Stack:
    """One family as an array: first the expressions that it needs, then its declaration from their values."""

    def __init__(self, statement: Statement, family: Family) -> None:
        self.family, self.first = family, family.members[0]
        self.name = f"{self.first.name}..{family.members[-1].name}"
        self.shapes = [statement.variable(item.name).shape for item in family.members]
        law = self.first.distribution
        self.event = () if law is None else law.event()[0]
        count, size = len(self.shapes), sum(map(math.prod, self.shapes))
        if family.strands > 1:
            self.shape: Shape = (count // family.strands, family.strands)
        elif len(set(self.shapes)) == 1:
            self.shape = (count, *self.shapes[0])
        else:
            self.shape = (size // math.prod(self.event), *self.event)
        kinds = {item.node.kind for item in family.members}
        self.variable = variable(self.name, self.shape, None, "float" if "float" in kinds else kinds.pop())

    def parts(self) -> Iterator[tuple[Declaration, Part]]:
        start = 0
        for item, shape in zip(self.family.members, self.shapes, strict=True):
            yield item, Part(self.name, start, shape)
            start += math.prod(shape)

    def _parameters(
        self, members: Sequence[Declaration], shape: Shape, substitute: Substitution
    ) -> Iterator[Node]:
        batches = [own[: len(own) - len(self.event)] for own in self.shapes[: len(members)]]
        laws = (parameters_of(law_of(item)) for item in members)
        for column in zip(*laws, strict=True):
            nodes, (first, rank) = [substitute(node) for node, _ in column], column[0]
            own = first.shape[first.ndim - rank :]
            is_shared = first.ndim == rank and len(set(nodes)) == 1
            batch = shape[: len(shape) - len(self.event)]
            if is_shared:
                yield joined(nodes[:1], [own], own)
            else:
                yield joined(nodes, [each + own for each in batches], batch + own)

    def roots(self, substitute: Substitution) -> list[Node]:
        family = self.family
        if self.first.distribution is None:
            return [joined([substitute(item.node) for item in family.members], self.shapes, self.shape)]
        if family.step is None:
            return list(self._parameters(family.members, self.shape, substitute))
        leading = (self.shape[0] - 1, family.strands)
        inputs = [
            joined([*map(substitute, column)], [column[0].shape] * len(column), leading + column[0].shape)
            for column in zip(*family.inputs, strict=True)
        ]
        return [*self._parameters(family.members[: family.strands], self.shape[1:], substitute), *inputs]

    def declaration(self, values: Iterator[Node]) -> Declaration:
        first = self.first
        if first.distribution is None:
            node = expand(next(values), self.shape)
            return Declaration(self.name, node, first.line, is_factor=first.is_factor)
        law = _with_parameters(first.distribution, values)
        return Declaration(
            self.name, self.variable, first.line, self._chain(law, values) if self.family.step else law
        )

    def _chain(self, first: Distribution, values: Iterator[Node]) -> Markov:
        family, length = self.family, self.shape[0]
        second, shapes = family.members[family.strands], [node.shape for node in family.inputs[0]]
        strands = (family.strands,) if family.strands > 1 else ()
        # An input that is the same at all times has lost that axis, and likewise that of the strands.
        inputs = list(zip(islice(values, len(shapes)), shapes, strict=True))
        series = tuple(
            expand(value, (length - 1, family.strands, *shape)).reshape(length - 1, *strands, *shape)
            for value, shape in inputs
            if value.ndim == len(shape) + 2
        )

        def step(previous: Node, entries: tuple[Node, ...] = ()) -> Distribution:
            assert family.step is not None
            waiting, by_strand = iter(entries), {}

            def of_one_strand(value: Node, shape: Shape) -> Node:
                if value.ndim <= len(shape):
                    return expand(value, shape)
                stand_in = variable("strand", shape, None, value.kind)
                by_strand[stand_in] = expand(value, strands + shape)
                return stand_in

            now = [of_one_strand(next(waiting) if v.ndim == len(s) + 2 else v, s) for v, s in inputs]
            nodes = family.step(of_one_strand(previous, self.shapes[0]), now)
            inside = dependents(nodes, list(by_strand))
            nodes = [batched([node], by_strand)[0] if node in inside else node for node in nodes]
            return _with_parameters(law_of(second), iter(nodes))

        first.placement = {"shape": self.shape[1:]} if self.shape[1:] != self.event else {}
        return Markov(first, step, steps=length, inputs=series or None)

    def observation(self, statement: Statement) -> Observation:
        seen = [statement.observations[item.name].values.ravel() for item in self.family.members]
        values = np.concatenate(seen).reshape(self.shape)
        count = int(np.count_nonzero(missing := np.isnan(values)))
        return Observation(values, (), missing if count else None, count)


def _with_parameters(law: Distribution, values: Iterator[Node]) -> Distribution:
    def parameter(old: Node, rank: int) -> Node:
        new = next(values)
        return (
            expand(new, new.shape[: max(0, new.ndim - rank)] + old.shape[old.ndim - rank :]) if rank else new
        )

    changed = law.map(parameter)
    changed.placement = {}
    return changed


def _has_a_long_loop(joint: Joint) -> bool:
    if len(joint.nodes) < 2 * FEWEST_ALIKE:
        return False
    items = list(joint.declarations.values())
    return (
        max(Counter(origins_of(items).values()).values()) >= FEWEST_ALIKE
        or any(map(is_long_join, joint.nodes))
        or bool(long_sums([root for item in items for root in item.roots], joint.nodes))
        or bool(recurrences_in(joint.nodes))
    )


def _has_a_finite_network(statement: Statement, names: Iterable[str]) -> bool:
    """Linked discrete unknowns that no other touches, which a junction tree solves as they were declared."""
    items, bits_of = [statement.joint[name] for name in names], statement.joint.lineage.bits_of
    discrete = bits_of([item.node for item in items if is_discrete_unknown(statement, item)])
    if discrete.bit_count() < _FEWEST_IN_A_NETWORK:
        return False
    unknown = bits_of([i.node for i in items if i.distribution and not is_known(statement, i.name)])
    scopes = [scope for item in items if (scope := bits_of([item.node, *item.roots]) & unknown) & discrete]
    return not any(scope & ~discrete for scope in scopes) and any(scope.bit_count() > 1 for scope in scopes)


def _restated(statement: Statement, families: list[Family]) -> Stacking:
    stacks = {family: _Stack(statement, family) for family in families if len(family.members) > 1}
    substitute, parts = statement.known_values(), {}
    for stack in stacks.values():
        places = positions(stack.shape).ravel()
        for item, part in stack.parts():
            parts[item.name], seen = part, statement.observations.get(item.name)
            if item.distribution and (seen is None or (seen.missing is not None and not seen.repeats)):
                index = data(places[part.span].reshape(part.shape))
                substitute[item.node] = take(stack.variable, index, item.node.axes)
    roots: list[Node] = []
    for family in families:
        roots += (
            stacks[family].roots(substitute) if family in stacks else map(substitute, family.members[0].roots)
        )
    values = iter(vectorised(with_scans(with_array_sums(roots))))
    joint = Joint(statement.joint.book, summaries=statement.joint.summaries)
    observations = {name: seen for name, seen in statement.observations.items() if name not in parts}
    for family in families:
        item = family.members[0]
        if family in stacks:
            if item.name in statement.observations:
                observations[stacks[family].name] = stacks[family].observation(statement)
            item = stacks[family].declaration(values)
        elif item.distribution is None:
            item = replace(item, node=next(values))
        else:
            new = Substitution(dict(zip(item.roots, values, strict=False)))
            item = replace(item, distribution=substituted(item.distribution, new))
        joint.declare(item)
    return Stacking(statement, replace(statement, joint=joint, observations=observations), parts)


def stacked(statement: Statement) -> Stacking | None:
    """None for a model that is best left as it is, such as one with no long loop."""
    if not _has_a_long_loop(joint := statement.joint):
        return None
    # The marginals of what is drawn afterwards come from the network too.
    parts = joint.ancestors_of(informative_in(statement)), joint.random
    if any(_has_a_finite_network(statement, names) for names in parts):
        return None
    return _restated(statement, families_of(statement))
