"""Sums of products of tables, by variable elimination. Networks, decisions and the planner all use this.

A `Plan` knows its work and its memory before anything large is allocated.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from credent.contraction.backtracking import trace_back
from credent.contraction.buckets import Task, Tree, empty_tree, measure, of_bucket
from credent.contraction.cliques import SHORTEST_BLOCK, Work
from credent.contraction.ordering import greedy_order
from credent.contraction.packing import KEPT, SUMMED, Packed, blank_codes, pack, piece
from credent.contraction.passing import Results, propagate
from credent.errors import FitError

# In bytes.
MEMORY = 1 << 30
_MOST_ATTEMPTS = 60
_NOTHING = np.empty(0)


class Factor(NamedTuple):
    """A table with one axis for each variable of its scope."""

    scope: tuple
    table: np.ndarray


class TooLargeError(FitError):
    """An exact answer would take more memory than is allowed."""


def search_cost(variables: int) -> float:
    """About what it costs to find one order, in the units of `Plan.work`."""
    return 500_000 + 7_000 * variables


class Plan:
    """A task with an order of elimination. It serves any case that observes at least what `codes` does."""

    def __init__(self, packed: Packed, task: Task, codes: np.ndarray, is_ordered: bool = True) -> None:
        self.packed, self.task, self.codes = packed, task, codes
        totals = np.full(3, np.inf)
        if is_ordered:
            measure(packed, task, codes, empty_tree(packed), totals)
        self.work, self._messages, self._clique = totals.tolist()
        self.memory = 8 * (self._messages + 2.1 * self._clique)

    @classmethod
    def greedy(cls, packed: Packed, task: Task, codes: np.ndarray, attempt: int = 0) -> "Plan":
        """With a new order. Of the old one, only the variables that are kept matter."""
        order = greedy_order(packed, task.active, task.roles, codes, attempt)
        if order is None:
            return cls(packed, task, codes, is_ordered=False)
        kept = task.order[task.roles[task.order] == KEPT]
        return cls(packed, task._replace(order=np.concatenate([order, kept])), codes)

    def cliques(self) -> list[np.ndarray]:
        tree = empty_tree(self.packed)
        root = measure(self.packed, self.task, self.codes, tree, np.empty(3))
        return [tree.axes[of_bucket(tree, bucket)] for bucket in range(root)]

    def for_part(self, packed: Packed, task: Task, codes: np.ndarray) -> "Plan":
        """The same order for fewer variables, or more evidence. It is not measured, as it costs no more."""
        part = object.__new__(Plan)
        vars(part).update(vars(self), packed=packed, task=task._replace(order=self.task.order), codes=codes)
        return part

    def cost(self, memory: float) -> float:
        return self.work if self.memory <= memory else math.inf

    def or_better(self, other: "Plan", memory: float) -> "Plan":
        return min(self, other, key=lambda plan: (plan.cost(memory), plan.memory))

    def improved(self, memory: float, uses: float = 1, attempts: int = _MOST_ATTEMPTS) -> "Plan":
        """Try other orders, for as long as the search costs little beside the work that it may save."""
        best, each = self, search_cost(np.count_nonzero(self.task.roles))
        for attempt in range(1, attempts):
            is_hopeless = attempt >= 3 and best.memory > 1e4 * memory
            if is_hopeless or best.cost(memory) * uses < 5 * attempt * each:
                break
            best = best.or_better(Plan.greedy(self.packed, self.task, self.codes, attempt), memory)
        return best

    def within(self, memory: float, remedy: str, results: float = 0) -> "Plan":
        """Refuse unless it fits the budget, along with that many bytes of results."""
        if (total := self.memory + results) > memory:
            needed = f"about {_in_words(total)}" if total < math.inf else "far more than that"
            raise TooLargeError(
                f"The memory budget is {_in_words(memory)}, and an exact answer needs {needed}. {remedy}"
            )
        return self

    def _run(self, cases: np.ndarray, results: Results, in_logs: bool = False) -> tuple[Tree, Work, int]:
        count, clique = len(self.codes), int(self._clique)
        widest_list = min(clique, 8 * SHORTEST_BLOCK * int(self.packed.sizes.max(initial=1)))
        work = Work(
            np.empty(int(self._messages)),
            np.empty(clique),
            np.empty(clique if self.task.wanted.any() else 0),
            np.empty(count),
            np.empty(count),
            np.zeros(count, np.int64),
            np.empty(clique // SHORTEST_BLOCK + 1 + widest_list, np.uint64),
            np.empty(3),
        )
        tree = empty_tree(self.packed)
        return tree, work, propagate(self.packed, self.task, tree, work, cases, results, in_logs)

    def marginals(self, cases: np.ndarray, out: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Each case's log weight. Variable `v`'s marginal is put in `out[case, starts[v]:starts[v + 1]]`."""
        results = Results(np.empty(len(cases)), out, starts, _NOTHING, _NOTHING)
        self._run(cases, results)
        return results.log_totals

    def counts(self, cases: np.ndarray, weights: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Each case's log weight. Its posterior on each table, times its weight, is added to `out`."""
        results = self._blank_results(len(cases))._replace(counts=out, weights=weights)
        self._run(cases, results)
        return results.log_totals

    def _blank_results(self, cases: int = 1) -> Results:
        starts = np.zeros(len(self.codes) + 1, np.int64)
        return Results(np.empty(cases), np.empty((cases, 0)), starts, _NOTHING, _NOTHING)

    def kept_table(self, in_logs: bool = False) -> tuple[np.ndarray, float]:
        """The weights of the kept variables that are not observed, flat, and the log of their scale."""
        results = self._blank_results()
        _, work, ending = self._run(self.codes[None], results, in_logs)
        size = self.packed.sizes[(self.task.roles == KEPT) & (self.codes < 0)].prod()
        table, log_scale = work.clique[:size].copy(), float(results.log_totals[0])
        if log_scale == -math.inf or (ending & 1 and table.max() == -math.inf):
            return np.zeros(size), -math.inf
        if in_logs or not ending & 1:
            return table, log_scale
        return np.exp(table - table.max()), log_scale + table.max()

    def completions(self, count: int, stream: np.ndarray) -> tuple[np.ndarray, float]:
        """Cases with the maximised variables at their best and the summed ones drawn; and the log weight."""
        results, cases = self._blank_results(), np.tile(self.codes, (count, 1))
        tree, work, ending = self._run(self.codes[None], results)
        if results.log_totals[0] > -math.inf:
            trace_back(self.packed, self.task, tree, work, ending, cases, stream)
        return cases, float(results.log_totals[0])


def _in_words(size: float) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 4)
    return f"{size / 1024**power:,.4g} {['bytes', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


def _packed(sizes: Mapping[Any, int], factors: Sequence[Factor], in_logs: bool) -> Packed:
    number = {variable: at for at, variable in enumerate(sizes)}
    scopes = [[number[variable] for variable in scope] for scope, _ in factors]
    return pack(list(sizes.values()), scopes, [np.asarray(table) for _, table in factors], in_logs)


def _task(sizes: Mapping[Any, int], tables: int, order: Sequence[Hashable], role: int) -> Task:
    """To sum over everything, but for the variables of `order`, which come last and have this role."""
    number = {variable: at for at, variable in enumerate(sizes)}
    last, roles = np.array([number[variable] for variable in order], np.int64), np.full(len(sizes), SUMMED)
    roles[last] = role
    return Task(np.ones(tables, np.int8), roles, np.zeros(len(sizes), np.int8), last)


def _contract(factors: Sequence[Factor], keep: Sequence[Hashable], in_logs: bool) -> tuple[np.ndarray, float]:
    sizes = {v: n for scope, table in factors for v, n in zip(scope, np.shape(table), strict=True)}
    packed, task = _packed(sizes, factors, in_logs), _task(sizes, len(factors), keep, KEPT)
    plan = Plan.greedy(packed, task, blank_codes(packed.sizes)).improved(MEMORY)
    table, log_scale = plan.within(MEMORY, "Make the problem smaller.").kept_table(in_logs)
    return table.reshape([sizes[variable] for variable in keep]), log_scale


def contract(factors: Iterable[Factor], keep: Sequence[Hashable] = ()) -> tuple[np.ndarray, float]:
    """Multiply the factors, and sum out every variable that is not in `keep`.

    The result is `table * exp(log_scale)`, with the axes of `keep` in that order, so it does not underflow.
    Entries may be negative, as utilities are. Each variable in `keep` must be in some factor.
    """
    parts, signs = [], []
    for scope, table in factors:
        # The engine takes no negative numbers, so an extra axis holds the two signs apart until the end.
        if np.min(table) < 0:
            signs.append(object())
            scope, table = (signs[-1], *scope), np.maximum(np.stack([table, -table]), 0)
        parts.append(Factor(scope, table))
    table, log_scale = _contract(parts, [*signs, *keep], False)
    for _ in signs:
        table = np.asarray(table[0] - table[1])
    return table, log_scale if log_scale > -math.inf else 0.0


def contract_logs(factors: Iterable[Factor], keep: Sequence[Hashable]) -> np.ndarray:
    """As `contract`, with logs in the factors and in the result, whose entries may differ by any amount."""
    table, log_scale = _contract(list(factors), keep, True)
    return table + log_scale


def cliques_of(
    sizes: Mapping[Any, int], scopes: Iterable[Sequence], most_entries: float
) -> list[tuple] | None:
    """In a good order, each variable with the later ones that it then depends on. None if they are too large.

    A variable with one state is in no clique.
    """
    shapes = [Factor(tuple(scope), np.ones(1)) for scope in scopes]
    packed, variables = _packed(sizes, shapes, False), list(sizes)
    plan = Plan.greedy(packed, _task(sizes, len(shapes), (), SUMMED), blank_codes(packed.sizes)).improved(
        MEMORY, attempts=6
    )
    if plan.memory > 16 * most_entries:
        return None
    cliques = [tuple(variables[at] for at in axes) for axes in plan.cliques()]
    return cliques if sum(math.prod(sizes[v] for v in clique) for clique in cliques) <= most_entries else None


def posteriors(
    sizes: Mapping[Any, int], log_factors: Sequence[Factor], cliques: Sequence[tuple]
) -> tuple[list[Factor], float]:
    """The normalised product of the factors on each of their `cliques_of`, and the log of its total."""
    blanks = [Factor(clique, np.zeros([sizes[variable] for variable in clique])) for clique in cliques]
    packed = _packed(sizes, [*blanks, *log_factors], True)
    task = _task(sizes, len(packed.spans), [clique[0] for clique in cliques], SUMMED)
    task.wanted[:] = True
    codes, counts = blank_codes(packed.sizes), np.zeros_like(packed.values)
    (log_total,) = Plan(packed, task, codes).counts(codes[None], np.ones(1), counts).tolist()
    tables = (counts[piece(packed.offsets, at)].reshape(blank.table.shape) for at, blank in enumerate(blanks))
    return list(map(Factor, cliques, tables)), log_total
