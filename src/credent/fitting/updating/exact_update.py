"""Updates an exact posterior from the new rows alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credent.errors import CredentError
from credent.fitting.completion import Completion
from credent.fitting.fit import note_on_observation
from credent.fitting.updating.joining import Joined
from credent.fitting.updating.separable import reach_of_declarations
from credent.graph.clock import Stopwatch
from credent.graph.linearity import NoSuchForm
from credent.inputs.columns import Column
from credent.inputs.labels import LabelBook
from credent.language.history import History, Reach
from credent.language.statement import Statement
from credent.language.trace import Joint
from credent.options import Options
from credent.planning.carrying import carried
from credent.planning.closed_forms import ClosedForms
from credent.planning.explanation import Explanation, eliminations
from credent.planning.plan import solve
from credent.planning.sites import Site, Sites, sites_of
from credent.results.diagnostics import Diagnostics
from credent.results.draws import DeferredVariables, Variable
from credent.results.new_inputs import has_same_data
from credent.results.posterior import Posterior

_NOTE = "The earlier posterior served as the prior of the newest data."
_Some = Callable[[set[str]], dict[str, Variable]]


class _CarriedForms(ClosedForms):
    """Solves again from the batch and its prior where it can, so that printing needs no earlier row."""

    def __init__(self, unsolved: Sites, solved: Sites, history: History, unnormalised: str | None) -> None:
        super().__init__(solved, lambda: history.statement, unnormalised)
        self._unsolved, self._history = unsolved, history

    def _problem(self, name: str) -> tuple[Statement, Sites]:
        latest = self._history.latest
        needed = latest.joint.ancestors_of({name}).intersection(latest.joint.random)
        if self._history.reach[name] == Reach.NO_ROW and needed <= {s.name for s in self._unsolved.latents}:
            return latest, self._unsolved.copy()
        return super()._problem(name)


def _in_order_of_one_fit(book: LabelBook, history: History) -> LabelBook:
    """A trace puts new labels after the known ones, and one fit would sort them in."""
    in_order = {levels: levels for levels in book.requests}
    for known, levels in zip(history.latest.joint.book.requests, book.requests, strict=True):
        if len(levels.labels) > len(known.labels):
            columns = [history.inputs.get(name) for name in levels.name.split(", ")]
            if book.per_label or any(not isinstance(c, Column) or c.categories is not None for c in columns):
                raise NoSuchForm
            in_order[levels] = replace(levels, labels=np.sort(levels.labels))
    return LabelBook(None, [in_order[levels] for levels in book.requests])


def _batch_statement(joined: Joined) -> Statement:
    history = joined.history
    statement = replace(history.latest, observations={})
    if joined.inputs:
        statement = history.with_known_labels(joined.inputs)
        sizes = [
            [len(levels.labels) for levels in each.joint.book.requests]
            for each in (history.latest, statement)
        ]
        if len(sizes[0]) != len(sizes[1]):
            raise NoSuchForm
        if sizes[0] != sizes[1]:
            book = _in_order_of_one_fit(statement.joint.book, history)
            statement = history.traced(joined.inputs, Joint(book, summaries=history.frozen.summaries))
    return statement.given(joined.observed)


def sites_of_batch(statement: Statement, solved: set[str]) -> tuple[list[Site], list[Site]]:
    if all(seen.missing_count == seen.values.size for seen in statement.observations.values()):
        items = [item for name, item in statement.joint.random.items() if name in solved]
        return [Site(item, item.distribution, item.node) for item in items if item.distribution], []
    sites = sites_of(statement, solved)
    # Any factors are in the old posterior already, as none of them depends on the rows.
    return sites.latents, sites.likelihoods


def _solved(old: History, forms: ClosedForms, joined: Joined) -> tuple[History, ClosedForms]:
    statement, reach = _batch_statement(joined), reach_of_declarations(old, joined)
    joint, history = statement.joint, joined.history
    solved = {node.attr for record in forms.solved.eliminated for node in record.variables}
    if reach is None or not solved or not solved.issubset(joint.random):
        raise NoSuchForm
    latents, likelihoods = sites_of_batch(statement, solved)
    shared = {site.name for site in latents} | {
        name for name, item in joint.declarations.items() if item.is_factor
    }
    added = [site.distribution for site in latents if site.name not in solved]
    if (
        any(reach[name] != Reach.NO_ROW or name in history.observations for name in shared)
        or any(reach[name] == Reach.OTHER_ROWS or name not in joint.random for name in history.observations)
        or not all(law.is_proper and law.is_normalised for law in added)
        # New labels must leave the priors as they were.
        or not (
            joint is old.latest.joint
            or all(has_same_data(old.latest.joint[name], joint[name]) for name in solved)
        )
    ):
        raise NoSuchForm
    unsolved = carried(forms.solved, forms.log_constant, latents, likelihoods)
    if (sites := solve(unsolved)).latents:
        raise NoSuchForm
    history = replace(history, latest=statement, reach=reach)
    return history, _CarriedForms(unsolved, sites, history, forms.unnormalised)


def _variables(
    history: History, ready_ones: _Some, all_of_them: Callable[[], dict[str, Variable]]
) -> DeferredVariables:
    """What depends on no row of any batch is ready. The rest waits for the joined statement."""
    joint = history.latest.joint
    ready: set[str] = set()
    names = [name for name, item in joint.declarations.items() if not item.is_factor]
    for name in names:
        is_shared = name not in history.observations and history.reach[name] == Reach.NO_ROW
        if is_shared and ready.issuperset(joint[name].parents):
            ready.add(name)
    unlisted = {name for name, seen in history.observations.items() if not seen.missing}
    unlisted |= {
        name
        for name in names
        if name not in joint.random
        and (joint[name].node.is_data or any(map(joint.inputs_along, joint[name].node.axes)))
    }
    return DeferredVariables(names, ready_ones(ready), all_of_them, unlisted)


def may_be_exact(options: Options) -> bool:
    return options.method in ("auto", "exact") and options.rewrite and options.device == "cpu"


def exact_posterior(
    history: History,
    variables: tuple[_Some, Callable[[], dict[str, Variable]]],
    closed_forms: ClosedForms,
    lines: list[str],
    options: Options,
    stopwatch: Stopwatch,
) -> Posterior:
    """`variables` gives some by name from the latest rows alone, and all of them from all the rows."""
    notes = [
        note
        for name, seen in history.observations.items()
        for note in note_on_observation(name, seen.shape, history.latest.joint[name].node.ndim, seen.missing)
    ]
    updated = Posterior(
        _variables(history, *variables),
        options.chains,
        options.draws,
        method="exact",
        diagnostics=Diagnostics(),
        timings=stopwatch.seconds,
        sample_stats={},
        notes=[_NOTE, *lines, *notes],
        options=options,
        problem=lambda: history.statement,
        closed_forms=closed_forms,
        explanation=lambda: Explanation("\n".join([_NOTE, *lines])),
    )
    updated.history = history
    return updated


def updated_exactly(post: Posterior, old: History, joined: Joined, options: Options) -> Posterior | None:
    """None where only a fit of all the data is sure to be right. That fit also reports a faulty batch."""
    forms, stopwatch = post.closed_forms, Stopwatch()
    if not (isinstance(forms, ClosedForms) and may_be_exact(options) and joined.only_appends):
        return None
    with stopwatch.running("sample"):
        try:
            history, closed_forms = _solved(old, forms, joined)
        except (NoSuchForm, CredentError):
            return None
    statement, sites = history.latest, closed_forms.solved
    completion = Completion(statement, {}, sites.eliminated, options.chains * options.draws, options.seed)
    variables = (completion.variables, lambda: completion.about(history.statement).variables())
    return exact_posterior(history, variables, closed_forms, list(eliminations(sites)), options, stopwatch)
