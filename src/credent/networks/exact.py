"""Exact answers under one body of evidence: prune the network, then take the cheapest plan for what is left.

A node that is not an ancestor of a target or of the evidence sums to 1, and is pruned. For many targets there
is a choice. One junction tree shares all the work, but must hold every target's ancestors at once. A tree for
each lowest target repeats the evidence's part, but may be smaller by orders of magnitude.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from credent.contraction.buckets import Task
from credent.contraction.elimination import MEMORY, Plan, search_cost
from credent.contraction.packing import ABSENT, KEPT, MAXIMISED, SUMMED, joined, pack
from credent.errors import DataError
from credent.networks import graphs
from credent.networks.layout import Evidence, Layout
from credent.phrases import first_few

_REMEDY = (
    "Ask about fewer nodes, raise memory=, or estimate marginals with standard errors: "
    "method='weighting' for likelihood weighting, or method='gibbs'."
)
_MOST_NAMED = 12
# Here the nodes are numbers, not names.
ancestors = cast(Callable[..., set[int]], graphs.ancestors)
_NO_ORDER = np.empty(0, np.int64)


class Question:
    """`sometimes` lists nodes that are not in the evidence, but that some cases will observe."""

    def __init__(
        self, layout: Layout, evidence: Evidence, memory: float = MEMORY, sometimes: Collection[int] = ()
    ) -> None:
        self.layout, self.evidence, self.memory = layout, evidence, memory
        self.packed, self.codes = layout.packed, layout.blank.copy()
        for node, code in (evidence.seen | evidence.fixed).items():
            self.codes[node] = code
        if evidence.soft:
            likelihoods = pack(
                self.packed.sizes, [[node] for node in evidence.soft], [*evidence.soft.values()]
            )
            self.packed = joined(self.packed, likelihoods)
        self.parents = (
            {**layout.parents, **dict.fromkeys(evidence.fixed, ())} if evidence.fixed else layout.parents
        )
        self._informative = [*evidence.seen, *evidence.soft, *layout.weighted, *sometimes]

    @cached_property
    def core(self) -> set[int]:
        """The nodes that no pruning can remove."""
        return ancestors(self.parents, self._informative)

    def task(self, members: Collection[int] | None, wanted: Collection[int] | None = ()) -> Task:
        """To sum over these nodes and find the marginals of those. None stands for every node."""
        count = len(self.codes)
        active = np.ones(len(self.packed.spans), np.int8)
        active[:count] = _flags(members, count)
        roles = np.where(active[:count], SUMMED, ABSENT)
        for node in self.evidence.fixed:
            active[node] = False
        return Task(active, roles, _flags(wanted, count), _NO_ORDER)

    def _with_ancestors(self, nodes: Collection[int]) -> set[int] | None:
        return (
            None if len(nodes) == len(self.codes) else ancestors(self.parents, [*nodes, *self._informative])
        )

    def _plan(self, task: Task, uses: int = 1) -> Plan:
        """With the whole network's order if that is cheap, else with the better of it and a new one."""
        whole = self.layout.whole
        if whole.work == math.inf:
            return Plan.greedy(self.packed, task, self.codes)
        order, only_sums = whole.task.order, task.roles.max(initial=0) <= SUMMED
        if only_sums and whole.cost(self.memory) * uses < search_cost(0):
            return whole.for_part(self.packed, task, self.codes)
        if not only_sums:
            order = np.concatenate(
                [*(order[task.roles[order] == role] for role in (SUMMED, MAXIMISED)), task.order]
            )
        plan = Plan(self.packed, task._replace(order=order), self.codes)
        if plan.cost(self.memory) * uses < 4 * search_cost(np.count_nonzero(task.roles)):
            return plan
        return plan.or_better(Plan.greedy(self.packed, task, self.codes), self.memory)

    def _settled(self, plan: Plan, uses: int = 1) -> Plan:
        return plan.improved(self.memory, uses).within(self.memory, _REMEDY)

    def plan(self, task: Task, uses: int = 1) -> Plan:
        return self._settled(self._plan(task, uses), uses)

    def _groups(self, targets: Collection[int]) -> Iterator[tuple[set[int], set[int]]]:
        """Sets of nodes that hold their own ancestors, each with the targets that it is to answer."""
        hidden = (self.codes < 0).tolist()
        left = {node for node in targets if hidden[node]}
        above_core = {**self.parents, **dict.fromkeys(self.core, ())}
        for node in reversed(self.layout.order):
            if node not in left:
                continue
            found = list(ancestors(above_core, [node]))
            members = self.core.union(found)
            # A child with no other unknown parent hangs on the tree without making any clique larger.
            for member in filter(hidden.__getitem__, found):
                for child in left.intersection(self.layout.children[member]) - members:
                    if [parent for parent in self.parents[child] if hidden[parent]] == [member]:
                        members.add(child)
                        found.append(child)
            yield members, members & left
            left -= members

    def _whole(self, targets: Collection[int], uses: int = 1) -> Plan:
        members = self._with_ancestors(targets)
        return self._plan(self.task(members, None if members is None else targets), uses)

    def is_cheaper_than(self, work: float, targets: Collection[int]) -> bool:
        return self._whole(targets).cost(self.memory) < work

    def plans(self, targets: Collection[int], uses: int = 1) -> list[Plan]:
        """Plans that between them give each target's marginal. `uses` is the number of cases."""
        whole = self._whole(targets, uses)
        to_beat, each = whole.cost(self.memory), search_cost(len(self.codes) // 8) / uses
        if len(targets) < 2 or to_beat < each * min(len(targets), self.layout.leaves):
            return [self._settled(whole, uses)]
        parts = []
        for members, wanted in self._groups(targets):
            part = self._plan(self.task(members, wanted), uses)
            # If the whole does not fit there is nothing to fall back on, so a part may refuse at once.
            parts.append(self._settled(part, uses) if to_beat == math.inf else part)
            to_beat -= parts[-1].work
            if to_beat < 0:
                return [self._settled(whole, uses)]
        return parts if parts and to_beat == math.inf else [self._settled(p, uses) for p in parts or [whole]]

    def marginals(self, targets: Collection[int]) -> tuple[np.ndarray, float]:
        """The targets' marginals, laid out by `layout.starts`, and the log probability of the evidence."""
        starts = self.layout.starts
        out = np.zeros((1, starts[-1]))
        for plan in self.plans(targets):
            log_evidence = self.require_possible(plan.marginals(self.codes[None], out, starts)[0])
        known = np.flatnonzero(self.codes >= 0)
        out[0, starts[known] + self.codes[known]] = 1.0
        return out[0], log_evidence

    def log_evidence(self) -> float:
        _, log_total = self.plan(self.task(self.core)).kept_table()
        return log_total

    def probability(self, event: Evidence) -> float:
        """The event's share of the evidence's weight."""
        seen, soft, fixed = self.evidence
        likelihoods = event.soft | {
            n: np.arange(self.packed.sizes[n]) == code for n, code in event.seen.items()
        }
        likelihoods = {node: likelihood * soft.get(node, 1.0) for node, likelihood in likelihoods.items()}
        # Observing a node, where that is allowed, makes the plan smaller than a likelihood would.
        observed = {node: code for node, code in event.seen.items() if node not in fixed} | seen
        both = Question(self.layout, Evidence(observed, soft | likelihoods, fixed), self.memory)
        return min(1.0, math.exp(both.log_evidence() - self.require_possible(self.log_evidence())))

    def joint(self, targets: Sequence[int]) -> tuple[np.ndarray, float]:
        """The targets' joint table, and the log probability of the evidence."""
        hidden = np.array([node for node in targets if self.codes[node] < 0], np.int64)
        task = self.task(self._with_ancestors(targets))._replace(order=hidden)
        task.roles[hidden] = KEPT
        shape = self.packed.sizes[list(targets)].tolist()
        weights, log_scale = self.plan(task).within(self.memory, _REMEDY, 8 * math.prod(shape)).kept_table()
        self.require_possible(log_scale if weights.any() else -math.inf)
        table, total = np.zeros(shape), weights.sum()
        place = tuple(slice(None) if self.codes[node] < 0 else self.codes[node] for node in targets)
        table[place] = weights.reshape(self.packed.sizes[hidden]) / total
        return table, math.log(total) + log_scale

    def most_probable(self, targets: Sequence[int]) -> tuple[np.ndarray, float]:
        """A case with the targets at their best, and its log weight with the other nodes summed out."""
        task = self.task(self._with_ancestors(targets))
        task.roles[list(targets)] = MAXIMISED
        # What is drawn for the summed nodes is not used, so any stream will do.
        cases, log_weight = self.plan(task).completions(1, np.zeros(4, np.uint64))
        return cases[0], self.require_possible(log_weight)

    def draws_of_core(self, count: int, stream: np.ndarray) -> np.ndarray:
        cases, log_weight = self.plan(self.task(self.core)).completions(count, stream)
        self.require_possible(log_weight)
        return cases

    def require_possible(self, log_weight: float) -> float:
        if log_weight == -math.inf:
            raise DataError(self.explain_conflict())
        return float(log_weight)

    def explain_conflict(self) -> str:
        conflict = self._conflict()
        if not (conflict.seen or conflict.soft):
            return "The network's factors give every case a weight of zero. Check them."
        named = self.layout.describe(conflict)
        listed = first_few(named, _MOST_NAMED)
        fault = "has probability zero" if len(named) == 1 else "cannot all hold"
        return f"The evidence is impossible: {listed} {fault}. Correct it, or give it some probability."

    def _conflict(self) -> Evidence:
        """Impossible evidence from which nothing can be left out, found by bisection."""
        seen, soft, fixed = self.evidence

        def only(nodes: list[int]) -> Evidence:
            return Evidence(
                {n: seen[n] for n in nodes if n in seen}, {n: soft[n] for n in nodes if n in soft}, fixed
            )

        def is_impossible(nodes: list[int]) -> bool:
            question = Question(self.layout, only(nodes), self.memory)
            plan = question._plan(question.task(question.core))
            # With less evidence a plan may not fit, and then the conflict is only longer than it need be.
            return plan.memory <= self.memory and plan.kept_table()[1] == -math.inf

        suspects, found = [*seen, *soft], list[int]()
        while suspects and not is_impossible(found):
            needed = bisect_left(
                range(len(suspects) - 1), True, key=lambda at: is_impossible(found + suspects[: at + 1])
            )
            found, suspects = [suspects[needed], *found], suspects[:needed]
        return only(found)


def _flags(nodes: Collection[int] | None, count: int) -> np.ndarray:
    if nodes is None:
        return np.ones(count, np.int8)
    flags = np.zeros(count, np.int8)
    flags[list(nodes)] = True
    return flags
