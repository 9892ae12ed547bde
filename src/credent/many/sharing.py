"""Decides which template, if any, fits a group. The answer depends on that group's data alone."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credent.distributions import LogNormal, MultivariateNormal, Normal
from credent.fitting.methods.scouting import may_oscillate
from credent.fitting.strategy import strategy_for
from credent.inputs.columns import Column, as_column
from credent.language.simulate import Values
from credent.language.statement import Statement
from credent.many.forms import form_of, lifted, signature_of, traced_without_data
from credent.many.subject import Case, ModelSubject, Subject
from credent.many.template import Template
from credent.options import Options
from credent.planning.sites import Sites, sites_of
from credent.planning.target import target_of
from credent.results.draws import variables_of

# A short warm-up can learn a dense metric in this many dimensions.
_MOST_COORDINATES = 32
_MOST_REMEMBERED = 256


@dataclass(frozen=True)
class Listing:
    """What a template's outputs are. The variables that are shown come first."""

    # The shape and the kind of each variable that is shown.
    variables: dict[str, tuple[tuple[int, ...], str]]
    elements: list[str]
    outputs: list[str]
    # For each number in the outputs, whether it is sampled, and not derived.
    is_sampled: np.ndarray


class Member(NamedTuple):
    template: Template
    slots: np.ndarray
    listing: Listing


def _listing(case: Case, sites: Sites) -> Listing:
    statement, sampled = case.statement, [site.name for site in sites.latents]
    no_draws: Values = {}
    shown = case.shown(variables_of(statement, no_draws.__getitem__, is_posterior=True))
    outputs = list(dict.fromkeys([*(v.name for v in shown), *sampled]))
    return Listing(
        {v.name: (v.shape, statement.joint[v.name].node.kind) for v in shown},
        [element for v in shown for element in v.element_names()],
        outputs,
        np.repeat([name in sampled for name in outputs], [statement.joint[n].node.size for n in outputs]),
    )


def _has_only_continuous_unknowns(statement: Statement, sites: Sites) -> bool:
    """A variable that is drawn after the fit, or is observed in part, is no coordinate either."""
    plain = {s.name for s in sites.latents if s.known is None and not s.distribution.support.discrete}
    return bool(plain) and statement.joint.random.keys() == plain | {s.name for s in sites.likelihoods}


def _suits_plain_nuts(statement: Statement, sites: Sites, options: Options) -> bool:
    """Not if there is an exact answer, a funnel that needs recentring, or modes that need scouting.

    The answer is kept for all groups of one structure, so it must not depend on this group's numbers.
    """
    is_normal = all(
        type(s.distribution) in (Normal, LogNormal, MultivariateNormal) for s in sites.likelihoods
    )
    # Under flat priors, whether a regression has an exact answer depends on its columns.
    if sites.likelihoods and is_normal and not all(site.distribution.is_proper for site in sites.latents):
        return False
    if strategy_for(statement, options.method, options.rewrite).method == "exact":
        return False
    target = target_of(sites, recentre=options.rewrite)
    return target.size <= _MOST_COORDINATES and not target.centring.variables and not may_oscillate(target)


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)], dtype=float)


def _is_ordinary(array: np.ndarray) -> bool:
    """Numbers with no gaps. A constant column may give the model a closed form that it lacks elsewhere."""
    return (
        array.dtype.kind in "bif" and array.size > 0 and -np.inf < array.min() * 1 < array.max() * 1 < np.inf
    )


class Templates:
    """What has been compiled so far. Threads share it."""

    def __init__(self, subject: Subject, options: Options) -> None:
        self._subject, self._options = subject, options
        self._known: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def member(self, columns: Mapping[str, Any]) -> Member | None:
        options = self._options
        if options.method in ("auto", "nuts") and options.device == "cpu":
            # If the fault is in the model or the data, the ordinary fit will meet it too, and explain it.
            with suppress(Exception):
                return self._without_a_trace(columns) or self._from_a_trace(self._subject.case(columns))
        return None

    def _remembered(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._known:
                self._known[key] = make()
                if len(self._known) > _MOST_REMEMBERED:
                    del self._known[next(iter(self._known))]
            return self._known[key]

    def _from_a_trace(self, case: Case) -> Member | None:
        statement, sites = case.statement, sites_of(case.statement)
        if not _has_only_continuous_unknowns(statement, sites):
            return None
        listing, known = _listing(case, sites), statement.known_values()
        form = form_of(sites, [known(statement.joint[name].node) for name in listing.outputs])
        signature, varying = signature_of(form)

        def compiled() -> Template | None:
            is_suited = _suits_plain_nuts(statement, sites, self._options)
            return Template(lifted(form, varying)) if is_suited else None

        template = self._remembered(signature, compiled)
        return template and Member(template, _joined(node.value for node in varying), listing)

    def _without_a_trace(self, columns: Mapping[str, Any]) -> Member | None:
        subject = self._subject
        if not isinstance(subject, ModelSubject):
            return None
        inputs, observed = subject.data(columns)
        arrays = [value.values for value in inputs.values() if isinstance(value, Column)]
        arrays += [as_column(values, name).values for name, values in observed.items()]
        settings = [value for value in inputs.values() if not isinstance(value, Column)]
        if not (
            all(map(_is_ordinary, arrays)) and all(isinstance(v, int | float | str | None) for v in settings)
        ):
            return None
        key = (*((array.shape, array.dtype) for array in arrays), *map(repr, inputs), *map(repr, settings))
        found = self._remembered(key, lambda: self._traced_once(subject.case(columns)))
        return found and found._replace(slots=_joined(arrays))

    def _traced_once(self, example: Case) -> Member | None:
        """An error that may be due to the example's data is raised, so the next group is tried instead."""
        statement, sites = example.statement, sites_of(example.statement)
        if not (
            _has_only_continuous_unknowns(statement, sites)
            and _suits_plain_nuts(statement, sites, self._options)
        ):
            return None
        # The user's own function runs here, and may raise anything on inputs that have no values.
        with suppress(Exception):
            listing = _listing(example, sites)
            form = traced_without_data(statement, sites, listing.outputs)
            # This refuses what is too large, and steps such as a scan, whose insides are hidden.
            signature_of(form)
            return Member(Template(form), np.zeros(0), listing)
        return None
