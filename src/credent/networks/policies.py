"""The policies with the highest expected utility, for decisions that each see only their parents.

This is the theory of limited-memory influence diagrams (Lauritzen and Nilsson, Management Science 47, 2001).
A decision whose best policy does not depend on the open ones is settled by itself. With perfect recall the
last decision always is such a one, and this is backward induction. If none is, policies are tried in turn.
What follows a settled decision is summed into one utility, so an earlier decision does not go over it again.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from credent.contraction.elimination import Factor, contract
from credent.errors import DataError, FitError
from credent.networks import graphs
from credent.networks.network import Network

MOST_TRIALS = 4096
# Utilities stay apart if their sum would be a table with more entries than this.
_LARGEST_SUM = 4096
_ROUNDING = 1e-14

# For each decision, the position of the chosen state, with an axis for each node that the choice depends on.
Choices = dict[str, Factor]


def as_table(choice: Factor, size: int) -> np.ndarray:
    """A policy as a conditional table of zeros and ones."""
    return np.asarray(choice.table[..., None] == np.arange(size), dtype=float)


class _Stakes(NamedTuple):
    """Utilities with the same expected total as the diagram's, in which the `summed` nodes have no part."""

    utilities: list[Factor]
    summed: frozenset[str] = frozenset()


class Search:
    """`sees` has what each open decision observes, and `observed` the position of each known chance node."""

    def __init__(
        self,
        network: Network,
        utilities: Mapping[str, Factor],
        sees: Mapping[str, Sequence[str]],
        observed: Mapping[str, int],
    ) -> None:
        self.network, self.utilities, self.observed = network, utilities, observed
        self.sizes = {node: len(states) for node, states in network.states.items()}
        self.parents: dict[Any, Sequence[Any]] = {node: network.parents[node] for node in network.tables}
        self.parents |= {node: [] for node in network.nodes if node not in network.tables}
        self.parents |= {node: [seen for seen in sees[node] if seen not in observed] for node in sees}
        self.parents |= {name: utility.scope for name, utility in utilities.items()}
        self.open = [node for node in graphs.parents_first(self.parents) if node in sees]
        self.children = {node: set(below) for node, below in graphs.children_of(self.parents).items()}
        self._place = {node: at for at, node in enumerate(self.parents)}
        # For each open decision, the other open ones whose policies bear on its own.
        self._awaited: dict[str, set[str]] = {}
        self._forget_what_is_useless()

    def _families(self, wanted: Collection[str], known: Collection[str]) -> set[str]:
        """The nodes whose tables bear on the wanted ones, once these and the observed nodes are known.

        They are those whose families can be reached in the moral graph of all their ancestors.
        """
        closed = {*known, *self.observed}
        relevant = graphs.ancestors(self.parents, [*wanted, *closed])
        found, waiting = set[str](), [node for node in wanted if node not in closed]
        closed.update(waiting)
        while waiting:
            node = waiting.pop()
            for child in ({node} | self.children[node] & relevant) - found:
                found.add(child)
                waiting.extend(members := {child, *self.parents[child]} - closed)
                closed |= members
        return found

    def _bearing_on(self, decision: str) -> set[str]:
        """The `_families` of the utilities that a decision affects, given what it sees."""
        at_stake = graphs.ancestors(self.children, [decision]) & self.utilities.keys()
        return self._families(at_stake, [decision, *self.parents[decision]])

    def _forget_what_is_useless(self) -> None:
        """Otherwise a policy's table would grow exponentially with everything seen so far."""
        is_settled = False
        while not is_settled:
            is_settled = True
            for decision in reversed(self.open):
                bearing = self._bearing_on(decision)
                self._awaited[decision] = bearing.intersection(self.open) - {decision}
                useful = bearing.union(*map(self.parents.__getitem__, bearing))
                for useless in set(self.parents[decision]) - useful:
                    is_settled = False
                    self.children[useless].remove(decision)
                self.parents[decision] = [seen for seen in self.parents[decision] if seen in useful]

    def _in_order(self, nodes: Iterable[str]) -> list[str]:
        """Rounding must not depend on the order of a set."""
        return sorted(nodes, key=self._place.__getitem__)

    def _factors(self, choices: Choices, nodes: Iterable[str], others: Iterable[str] = ()) -> list[Factor]:
        """The tables of these nodes, and the evidence on all that they involve and on the others.

        An open decision weighs each of its states by 1, and so do the others.
        """
        tables, involved = [], set(others)
        for node in self._in_order(nodes):
            if node in choices:
                tables.append(Factor((*choices[node].scope, node), as_table(choices[node], self.sizes[node])))
            elif node in self.network.tables:
                tables.append(Factor((*self.network.parents[node], node), self.network.tables[node]))
            else:
                involved.add(node)
        involved.update(node for table in tables for node in table.scope if node in self.observed)
        for node in self._in_order(involved):
            states = np.arange(self.sizes[node])
            tables.append(Factor((node,), 1.0 * (states == self.observed.get(node, states))))
        return tables

    def _expectation(self, choices: Choices, utilities: list[Factor], known: Sequence[str]) -> np.ndarray:
        """The expected sum of these utilities for each setting of `known`, or 0 where it has no meaning."""
        total = np.zeros([self.sizes[node] for node in known])
        for utility in utilities:
            factors = self._factors(choices, self._families(utility.scope, known), [*known, *utility.scope])
            # Open decisions are not normalised, so each utility needs the weights of its own factors.
            weights, log_scale = contract(factors, known)
            weighted, log_weighted = contract([*factors, utility], known)
            if weighted.any():
                total += weighted / np.where(weights > 0, weights, 1.0) * math.exp(log_weighted - log_scale)
        return total

    def _affected(self, decision: str, stakes: _Stakes) -> tuple[set[str], list[Factor], list[Factor]]:
        """The decision and the nodes that follow from it, the utilities of those, and the other utilities."""
        below = graphs.ancestors(self.children, [decision], stakes.summed)
        below = {node for node in below if node not in self.utilities and node not in stakes.summed}
        apart = [utility for utility in stakes.utilities if below.isdisjoint(utility.scope)]
        return below, [utility for utility in stakes.utilities if not below.isdisjoint(utility.scope)], apart

    def _summed_from(self, decision: str, choices: Choices, stakes: _Stakes) -> _Stakes:
        """Sum out a settled decision, what follows from it, and the chance nodes that serve only those."""
        inside, utilities, apart = self._affected(decision, stakes)
        if not inside.isdisjoint(self.observed) or inside.intersection(self.open) - choices.keys():
            return stakes
        needed = {*self.observed, *(node for utility in apart for node in utility.scope)}
        border = {node for utility in utilities for node in utility.scope}
        border.update(parent for node in inside for parent in self.parents[node])
        while private := [
            node
            for node in border - inside - needed
            if node in self.network.tables
            and self.children[node] - stakes.summed - inside <= self.utilities.keys()
        ]:
            inside.update(private)
            border.update(parent for node in private for parent in self.parents[node])
        scope = tuple(self._in_order(border - inside))
        if math.prod(self.sizes[node] for node in scope) > _LARGEST_SUM:
            return stakes
        factors, total = self._factors(choices, inside, scope), np.zeros([self.sizes[n] for n in scope])
        for utility in utilities:
            table, log_scale = contract([*factors, utility], scope)
            total += table * math.exp(log_scale)
        return _Stakes([*apart, Factor(scope, total)] if utilities else apart, stakes.summed | inside)

    def expected_utility(self, choices: Choices) -> float:
        causes = graphs.ancestors(self.parents, self.observed)
        if causes and not contract(self._factors(choices, causes))[0] > 0:
            states = ", ".join(
                f"{node}={self.network.states[node][at]}" for node, at in self.observed.items()
            )
            raise DataError(f"The evidence is impossible in this diagram: {states}. Correct or remove some.")
        stakes = _Stakes(list(self.utilities.values()))
        for decision in reversed(self.open):
            stakes = self._summed_from(decision, choices, stakes)
        return float(self._expectation(choices, stakes.utilities, ()))

    def best(self, settled: Choices, trials: int = 1) -> Choices:
        """The best policies for the open decisions, together with those that are settled."""
        choices, stakes = dict(settled), _Stakes(list(self.utilities.values()))
        while undecided := [decision for decision in reversed(self.open) if decision not in choices]:
            alone = (each for each in undecided if self._awaited[each] <= choices.keys())
            if (decision := next(alone, None)) is None:
                return self._best_by_trial(choices, undecided, trials)
            sees = tuple(self.parents[decision])
            values = self._expectation(choices, self._affected(decision, stakes)[1], [*sees, decision])
            # Of choices that differ only by rounding, the first is taken.
            highest = values.max(axis=-1, keepdims=True)
            is_best = values >= highest - _ROUNDING * np.abs(highest)
            choices[decision] = Factor(sees, np.asarray(is_best.argmax(axis=-1)))
            stakes = self._summed_from(decision, choices, stakes)
        return choices

    def _best_by_trial(self, settled: Choices, undecided: Sequence[str], trials: int) -> Choices:
        def shape(decision: str) -> list[int]:
            return [self.sizes[seen] for seen in self.parents[decision]]

        def policies(decision: str) -> int:
            return self.sizes[decision] ** min(math.prod(shape(decision)), 64)

        decision = min(undecided, key=policies)
        if (trials := trials * policies(decision)) > MOST_TRIALS:
            raise FitError(
                f"The decisions {', '.join(map(str, undecided))} depend on each other but do not see each "
                f"other, and over {MOST_TRIALS} policies would have to be tried. Put them in order: make "
                "each a parent of the next, and leave remember=True."
            )
        candidates = (
            Factor(tuple(self.parents[decision]), np.reshape(picks, shape(decision)))
            for picks in itertools.product(range(self.sizes[decision]), repeat=math.prod(shape(decision)))
        )
        return max(
            (self.best({**settled, decision: c}, trials) for c in candidates), key=self.expected_utility
        )
