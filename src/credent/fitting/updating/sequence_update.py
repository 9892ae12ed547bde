"""Updates a sequence whose parameters are known, by running its filter on from the last state."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

import numpy as np

from credent.distributions.base import Distribution
from credent.errors import CredentError
from credent.fitting.fit import fit
from credent.fitting.updating.batch import Batch
from credent.fitting.updating.exact_update import exact_posterior, may_be_exact, sites_of_batch
from credent.fitting.updating.growth import is_sequence
from credent.fitting.updating.joining import joined
from credent.fitting.updating.windows import Window, window_of
from credent.graph.clock import Stopwatch
from credent.graph.linearity import NoSuchForm
from credent.graph.node import data
from credent.graph.structural import positions
from credent.language.history import History, Reach
from credent.options import Options
from credent.planning.closed_forms import ClosedForms, Frontier
from credent.planning.sequences import choice as sequences
from credent.planning.sites import Sites
from credent.planning.structure import owners
from credent.results.draws import Variable, variables_of
from credent.results.posterior import Posterior


class _ContinuedForms(ClosedForms):
    """Knows the evidence, the last state and the constants. Earlier states need a pass over all the times."""

    def __init__(
        self, window: ClosedForms, frontier: Frontier, log_constant: float, refit: Callable[[], Posterior]
    ) -> None:
        vars(self).update(vars(window), log_constant=log_constant)
        self._frontier, self._refit = frontier, refit

    def whole(self) -> ClosedForms:
        forms = self._refit().closed_forms
        assert isinstance(forms, ClosedForms)
        return forms

    def frontier(self, observed: Collection[str]) -> Frontier:
        return self._frontier

    def marginal(self, name: str) -> Distribution | None:
        law = None if name in self._frontier.record.sequences else self._frontier.final(name)
        return self.whole().marginal(name) if law is None else law


def _require_no_earlier_state_is_read(window: Window, names: list[str]) -> None:
    joint = window.statement.joint
    times = {
        node: positions(node.shape) // (node.size // len(node)) for node in (joint[n].node for n in names)
    }
    for name, seen in window.statement.observations.items():
        law = joint[name].distribution
        if law is not None and not is_sequence(joint, name):
            read = owners(law.log_kernel(data(np.nan_to_num(seen.values))), times)
            is_present = ~np.isnan(seen.values).reshape(*read.shape, -1).all(axis=-1)
            if (is_present & (read >= 0) & (read < window.old_times - 1)).any():
                raise NoSuchForm


def _solved(
    window: Window, before: Frontier, unnormalised: str | None
) -> tuple[ClosedForms, Frontier, float]:
    """The window's forms, its filter run on from the last state, and the log evidence of the new readings."""
    statement, names = window.statement, [node.attr for node in before.record.variables]
    _require_no_earlier_state_is_read(window, before.record.sequences)
    sites = Sites(*sites_of_batch(statement, set(names)))
    if not sequences.remove_one(sites) or sites.latents:
        raise NoSuchForm
    forms = ClosedForms(sites, lambda: statement, unnormalised)
    own = forms.frontier(statement.observations)
    if own is None or not own.record.is_laid_out_as(before.record):
        raise NoSuchForm
    log_total, last = own.record.known.restarted(before.last, window.old_times - 1).outcome
    if not np.isfinite(log_total):
        raise NoSuchForm
    return forms, Frontier(own.record, last), forms.log_constant - own.record.log_total + log_total


def filtered_on(post: Posterior, old: History, batch: Batch, options: Options) -> Posterior | None:
    """None where only a fit of all the data is sure to be right. That fit also reports a faulty batch."""
    forms, stopwatch = post.closed_forms, Stopwatch()
    if not (isinstance(forms, ClosedForms) and may_be_exact(options)):
        return None
    if (
        before := forms.frontier(old.observations)
    ) is None or batch.observed.keys() - old.observations.keys():
        return None
    with stopwatch.running("sample"):
        try:
            both = joined(old, batch)
            window = window_of(old, both)
            own, frontier, gained = _solved(window, before, forms.unnormalised)
        except (NoSuchForm, CredentError):
            return None
    joint, constants = window.statement.joint, {node.attr for node in frontier.record.variables}
    constants -= set(frontier.record.sequences)
    reach = {name: Reach.NO_ROW if name in constants else Reach.OTHER_ROWS for name in joint.declarations}
    history = replace(both.history, latest=window.statement, reach=reach, is_window=True)
    refit = cache(lambda: fit(history.statement, options, Stopwatch()))

    def ready(names: set[str]) -> dict[str, Variable]:
        found = variables_of(
            window.statement, lambda node: refit().variables[node.attr].flat, is_posterior=True
        )
        return {name: found[name] for name in names}

    method = "Kalman filter" if frontier.record.values is None else "forward algorithm"
    lines = [f"The {method} ran on from the last state of {', '.join(frontier.record.sequences)}."]
    continued = _ContinuedForms(own, frontier, forms.log_constant + gained, refit)
    return exact_posterior(
        history, (ready, lambda: dict(refit().variables)), continued, lines, options, stopwatch
    )
