"""One model over many groups or data sets."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from credent.engines import nuts
from credent.errors import FitError, unknown_name
from credent.many import outcomes
from credent.many.dispatch import Worker, dispatch
from credent.many.fits import Fits
from credent.many.groups import By, Group, groups_of, names_in, opened, seed_for
from credent.many.outcomes import Outcome, Request
from credent.many.sampling import evaluated, sample
from credent.many.sharing import Member, Templates
from credent.many.subject import Observe, Subject, sorted_out
from credent.many.template import Template
from credent.memory import require_memory
from credent.options import Options
from credent.results.diagnostics import ConvergenceWarning

# A block of groups holds about this many numbers at once, however many groups there are.
_BLOCK_VALUES = 1 << 20


class _GroupWorker(Worker):
    def __init__(self, subject: Subject, request: Request, options: Options) -> None:
        super().__init__(options)
        self._subject, self._request, self._templates = subject, request, Templates(subject, options)

    def results_for(self, items: Sequence[Group]) -> list[Outcome]:
        seeds = [seed_for(self.options.seed, group.label) for group in items]
        results: dict[int, Outcome | None] = {}
        tables: dict[int, dict[str, Any]] = {}
        members: dict[Template, dict[int, Member]] = defaultdict(dict)
        for at, group in enumerate(items):
            try:
                tables[at] = self._subject.columns(opened(self._subject, group.table))
            except Exception as error:
                results[at] = outcomes.of_error(error)
                continue
            if member := self._templates.member(tables[at]):
                members[member.template][at] = member
        for template, alike in members.items():
            results.update(self._shared(template, alike, seeds))
        return [results.get(at) or self._ordinary(tables[at], seed) for at, seed in enumerate(seeds)]

    def _shared(
        self, template: Template, members: dict[int, Member], seeds: list[int]
    ) -> Iterator[tuple[int, Outcome | None]]:
        options, places = self.options, list(members)
        values_each = (
            options.chains * options.draws * (template.size + template.values.output_size + nuts.STATISTICS)
        )
        # Longer runs gain nothing from sharing, and an ordinary fit checks that they fit in memory.
        length = _BLOCK_VALUES // values_each or int(values_each < 16 * _BLOCK_VALUES)
        for start in range(0, len(places), length) if length else ():
            block = places[start : start + length]
            prepared = template.prepare(np.stack([members[at].slots for at in block]))
            run = sample(template, prepared, [seeds[at] for at in block], options, self.halt)
            values = evaluated(template.values, prepared.data, run.draws)
            listings = [members[at].listing for at in block]
            found = outcomes.of_block(values, run.statistics, listings, options, self._request)
            for at, outcome, is_valid in zip(block, found, prepared.is_valid, strict=True):
                yield at, outcome if is_valid else None

    def _ordinary(self, columns: dict[str, Any], seed: int) -> Outcome:
        try:
            case = self._subject.case(columns)
            return outcomes.of_posterior(case, self.fit(case.statement, seed), self._request)
        except Exception as error:
            # The user's own function runs here, and whatever it raises is this group's failure alone.
            return outcomes.of_error(error)


class _Collector:
    def __init__(self, count: int, request: Request) -> None:
        self.found: dict[int, Outcome] = {}
        self._count, self._request, self._is_first = count, request, True

    def receive(self, at: int, outcome: Outcome) -> None:
        self.found[at] = outcome
        if outcome.method is None or not self._is_first:
            return
        # The first fit shows what the rest will be like, so a request that cannot be met stops here.
        self._is_first, keep = False, self._request.keep
        for name in () if isinstance(keep, bool) else set(keep) - outcome.draws.keys():
            raise unknown_name(name, list(dict.fromkeys(each.partition("[")[0] for each in outcome.elements)))
        size = sum(draws.nbytes for draws in outcome.draws.values())
        require_memory(f"The draws of {self._count:,} groups", size * self._count)


def fit_many(
    model: Any,
    data: Any,
    by: By | None = None,
    observe: Observe = None,
    *,
    keep: bool | str | Sequence[str] | None = False,
    prob: float = 0.95,
    **options: Any,
) -> Fits:
    """Fit a model or a formula separately to each group of a table, or to each of a list or dict of tables.

    `observe` names the columns that hold a model's observations, or maps variables to columns. `keep` names
    the variables whose draws are wanted, or is True for all. Other keywords are inputs that every group
    shares, those of `regress`, or those of `fit`, such as `seed` and `executor`.
    """
    subject, checked = sorted_out(model, observe, options)
    request = Request(prob, [keep] if isinstance(keep, str) else keep or False)
    headings, groups = outcomes.headings(prob), groups_of(subject, data, by)
    order = sorted(range(len(groups)), key=lambda at: -groups[at].rows)
    collector = _Collector(len(groups), request)
    dispatch(
        partial(_GroupWorker, subject, request),
        [groups[at] for at in order],
        checked,
        lambda at, outcome: collector.receive(order[at], outcome),
    )
    by_label = {group.label: collector.found[at] for at, group in enumerate(groups)}
    fits = Fits(by_label, ["group"] if by is None else names_in(by), headings, checked.seed)
    errors = {
        outcome.diagnostics.problems if outcome.method is None else None for outcome in by_label.values()
    }
    if len(groups) > 1 and len(errors) == 1 and (problems := errors.pop()):
        raise FitError(f"Every group failed in the same way. {problems[0]}")
    if not fits.ok:
        warnings.warn(fits.verdict(), ConvergenceWarning, stacklevel=2)
    return fits
