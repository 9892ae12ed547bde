"""How far the answer depends on the priors.

Raise one prior to a power (Kallioinen and others, arXiv 2107.14054). The derivative of any posterior mean by
that power is its covariance with the log prior, so one set of draws gives it with no weights to go wrong.
The likelihood is not scaled too, which would take a pass over the data for each draw: a conflict shows
more directly, as a posterior in the tail of its prior.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from credent.comparing.prior_bounds import Exclusion, exclusions
from credent.comparing.priors import Place, is_per_row, place_in_prior, top_level_priors
from credent.comparing.trust import require_trusted
from credent.errors import ModelError
from credent.graph.evaluate import evaluate
from credent.graph.structural import total
from credent.options import APPROXIMATIONS, POINT_ESTIMATES
from credent.planning.explanation import listed
from credent.planning.sites import Site, Sites, sites_of
from credent.results import summary
from credent.results.draws import Variable
from credent.results.posterior import Posterior
from credent.seeds import seed_sequence

if TYPE_CHECKING:
    import pandas as pd

CONFLICT, WEAK, RULED_OUT = "prior-data conflict", "weak likelihood", "prior rules out the data"
# A shift or a share above this counts, if it is also this many Monte Carlo errors from zero.
_NOTABLE, _SIGNIFICANT = 0.5, 4.0
# How often a prior that is right may be said to conflict with the data.
_FALSE_CONFLICTS = 0.01
# The prior's own draws cannot place a value further out than this.
_FURTHEST_SURPRISE = 3.4
_BATCHES, _FEWEST_DRAWS = 40, 200
# A variable with so few values is not ranked, and has no precision to share out.
_FEW_VALUES = 30
_ELEMENTS_AT_ONCE, _MOST_PRINTED_ROWS = 256, 10


class Row(NamedTuple):
    """One element, and the prior that matters most to it. `diagnosis` is empty if all is well."""

    name: str
    prior: str
    shift: float
    share: float
    error: float
    diagnosis: str

    @property
    def size(self) -> float:
        return float(np.fmax(abs(self.shift), self.share))


@dataclass(frozen=True, eq=False, repr=False)
class PriorCheck:
    """`problems` has a sentence for each prior at fault, and `notes` one for each limit of the check."""

    rows: list[Row]
    problems: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether no prior is at fault."""
        return not self.problems

    @property
    def verdict(self) -> str:
        """`ok`, as a sentence."""
        return "The data outweigh the priors." if self.ok else "The answer depends on the prior."

    @cached_property
    def table(self) -> "pd.DataFrame":
        """`rows` as a pandas table, indexed by element."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=Row._fields).set_index("name").rename_axis(None)

    def most_sensitive(self, count: int = _MOST_PRINTED_ROWS) -> list[Row]:
        """At most this many rows, in the model's order."""
        ranked = sorted(self.rows, key=lambda row: (not row.diagnosis, -row.size))
        names = {row.name for row in ranked[:count]}
        return [row for row in self.rows if row.name in names]

    def __repr__(self) -> str:
        lines = [self.verdict, *(f"- {problem}" for problem in self.problems), *self.notes]
        if shown := self.most_sensitive():
            cells = [
                [*map(summary.printable, (row.name, row.prior)), f"{row.shift:+z.2f}", _percent(row.share)]
                for row in shown
            ]
            heading, *body = summary.aligned([["", "prior", "shift", "share"], *cells])
            lines += [
                "",
                heading,
                *(f"{a}  {b.diagnosis}".rstrip() for a, b in zip(body, shown, strict=True)),
            ]
            if len(self.rows) > len(shown):
                lines.append(f"... and {len(self.rows) - len(shown):,} less sensitive; see .table")
            lines.append("Shift: the prior's pull, in posterior sds. Share: its part of the precision.")
        return "\n".join(lines)


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{min(max(share, 0.0), 1.0):z.0%}"


def _scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draws by (element, draw) as normal scores, which heavy tails cannot upset, and which were ranked."""
    from scipy.special import ndtri

    order = np.argsort(draws, axis=1)
    is_ranked = (np.diff(np.take_along_axis(draws, order, 1), axis=1) > 0).sum(axis=1) >= _FEW_VALUES
    scores = np.empty(draws.shape)
    np.put_along_axis(scores, order, ndtri((np.arange(draws.shape[1]) + 0.5) / draws.shape[1]), 1)
    few = np.nan_to_num(draws[~is_ranked] - draws[~is_ranked, :1], posinf=0.0, neginf=0.0)
    scores[~is_ranked] = (few - few.mean(1, keepdims=True)) / np.maximum(few.std(1, keepdims=True), 1e-300)
    return scores, is_ranked


def _covariances(centred: np.ndarray, log_priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By (element, prior), with Monte Carlo errors from batch means."""
    length = len(log_priors) // _BATCHES
    left = centred[:, : length * _BATCHES].reshape(-1, _BATCHES, length).swapaxes(0, 1)
    batches = left @ log_priors[: length * _BATCHES].reshape(_BATCHES, length, -1) / length
    return batches.mean(axis=0), batches.std(axis=0, ddof=1) / math.sqrt(_BATCHES)


def _strongest_influences(draws: np.ndarray, log_priors: np.ndarray) -> np.ndarray:
    """For draws by (element, draw): each element's prior, shift, share, and the errors of those two."""
    scores, is_ranked = _scores(draws)
    shift, shift_error = _covariances(scores, log_priors)
    share, share_error = _covariances(np.where(is_ranked[:, None], 1.0 - scores**2, np.nan), log_priors)
    sure = np.fmax(abs(shift) - _SIGNIFICANT * shift_error, share - _SIGNIFICANT * share_error)
    strongest = sure.argmax(axis=1)
    found = np.array([shift, share, shift_error, share_error])[:, np.arange(len(draws)), strongest]
    return np.vstack([strongest, found])


class _Scaling:
    """The log density of each prior at each draw, and where the posterior lies within it."""

    def __init__(self, post: Posterior, priors: list[Site]) -> None:
        rng = np.random.default_rng(seed_sequence(post.seed, "prior check"))
        draws = {site.value: post.variables[site.name].flat for site in priors}
        count = post.chains * post.draws
        terms = evaluate([total(site.distribution.log_kernel(site.value)) for site in priors], draws)
        logs = np.column_stack([np.broadcast_to(term, count) for term in terms])
        # A draw that was rounded to the edge of its support may have an infinite density.
        logs = np.where(np.isfinite(logs), logs, np.median(logs, axis=0))
        self._log_priors = np.nan_to_num(logs - logs.mean(axis=0))
        self._names = [site.name for site in priors]
        self._places = {site.name: place_in_prior(site, draws[site.value], rng) for site in priors}
        self._conflicting = {name for name, place in self._places.items() if _is_surprising(place)}

    def rows(self, variable: Variable) -> list[Row]:
        draws, names = variable.unknown_draws(), variable.element_names(variable.unknown_places)
        draws = np.broadcast_to(draws, (len(self._log_priors), len(names)))
        blocks = (draws[:, at : at + _ELEMENTS_AT_ONCE] for at in range(0, len(names), _ELEMENTS_AT_ONCE))
        found = np.hstack(
            [_strongest_influences(np.array(block.T, float, order="C"), self._log_priors) for block in blocks]
        )
        place = self._places.get(variable.name)
        rows = []
        for at, (which, shift, share, shift_error, share_error) in enumerate(found.T.tolist()):
            prior = self._names[int(which)]
            is_pulled = abs(shift) > max(_NOTABLE, _SIGNIFICANT * shift_error)
            is_held = share > max(_NOTABLE, _SIGNIFICANT * share_error)
            # No power changes a uniform prior, yet a posterior that still fills it has learned little.
            if place and not (is_pulled or is_held or math.isnan(share)) and place.variance[at] > _NOTABLE:
                shift = shift if prior == variable.name else 0.0
                prior, share, is_held = variable.name, min(float(place.variance[at]), 1.0), True
            is_conflict = is_pulled and prior in self._conflicting
            diagnosis = CONFLICT if is_conflict else WEAK if is_pulled or is_held else ""
            rows.append(
                Row(names[at], prior, shift, share, float(np.fmax(shift_error, share_error)), diagnosis)
            )
        return rows


def _is_surprising(place: Place) -> bool:
    limit = -NormalDist().inv_cdf(0.5 * _FALSE_CONFLICTS / len(place.centre))
    return bool((place.surprise() > min(limit, _FURTHEST_SURPRISE)).any())


def _exclusion_in_words(worst: Exclusion, element: str) -> str:
    name, _, bound, favoured, gain = worst
    # Enough digits to tell the two values apart.
    digits = 2 + max(0, round(math.log10(max(abs(favoured), abs(bound)) / abs(favoured - bound))))
    side = "above" if favoured > bound else "below"
    claim = "rules out what the data say" if worst.is_decisive else "holds the answer back"
    return (
        f"The prior of {summary.printable(name)} {claim}. It gives no weight {side} "
        f"{bound:g}, but the log likelihood is {gain:,.1f} higher with {summary.printable(element)} near "
        f"{float(f'{favoured:.{digits}g}'):g}. No amount of data can cross that bound: widen the prior, "
        "unless the bound is certain."
    )


def _dependence_in_words(prior: str, diagnosis: str, rows: list[Row]) -> str:
    rows = sorted(rows, key=lambda row: -row.size)
    names, prior = listed(summary.printable(row.name) for row in rows), summary.printable(prior)
    if diagnosis == CONFLICT:
        return (
            f"The prior of {prior} conflicts with the data, and pulls {names} by up to "
            f"{max(abs(row.shift) for row in rows):.1f} sd. Check its location and units, or widen it."
        )
    return (
        f"The data say too little about {names} to outweigh the prior of {prior}. Make sure that you "
        "believe that prior, or get more data."
    )


def _bounds_at_fault(
    post: Posterior, priors: list[Site], sites: Sites
) -> tuple[list[str], dict[str, Exclusion]]:
    """A sentence for each prior whose bounds hold elements back, and those elements by name."""
    draws = {site.value: post.variables[site.name].flat for site in sites.latents}
    sentences = []
    held_back: dict[str, Exclusion] = {}
    for prior in priors:
        if found := sorted(exclusions(prior, sites, draws), key=lambda exclusion: -exclusion.gain):
            elements = post.variables[prior.name].element_names(np.array([each.at for each in found]))
            sentences.append(_exclusion_in_words(found[0], elements[0]))
            held_back.update(zip(elements, found, strict=True))
    return sentences, held_back


def _held_back(row: Row, exclusion: Exclusion) -> Row:
    return row._replace(prior=exclusion.name, diagnosis=RULED_OUT if exclusion.is_decisive else WEAK)


def _cautions(post: Posterior) -> list[str]:
    if post.method in POINT_ESTIMATES:
        require_trusted(post, "The prior check")
    if post.chains * post.draws < _FEWEST_DRAWS:
        raise ModelError(f"The prior check needs at least {_FEWEST_DRAWS} draws. Fit with more.")
    if not post.diagnostics.ok:
        return ["The fit failed its own checks, so this one may be wrong too."]
    return ["The draws are from an approximation, and so is this check."] * (post.method in APPROXIMATIONS)


def prior_check(post: Posterior, names: Sequence[str] = ()) -> PriorCheck:
    """By default, of what a summary shows, without imputations, values of rows and standard scores."""
    notes, statement = _cautions(post), post.statement("check its priors")
    joint = statement.joint
    unconditional = [
        n for n, item in joint.random.items() if not item.parents and n not in statement.observations
    ]
    sites = sites_of(statement, unconditional)
    priors, scores = top_level_priors(joint, sites)
    priors = [site for site in priors if site.value.size and post.variables[site.name].is_at_hand]
    variables = [post._variable(name) for name in names] or [
        v
        for v in summary.summarised(post)
        if v.is_at_hand
        and not (v.name in statement.observations or v.name in scores or is_per_row(joint, v.name))
    ]
    for variable in variables:
        if variable.role == "constant" or (
            variable.observed is not None and not len(variable.unknown_places)
        ):
            raise ModelError(f"'{variable.name}' is known, so no prior moves it. Name unknown variables.")
    if not priors:
        return PriorCheck([], [], [*notes, "The model has no top-level prior to check."])

    scaling = _Scaling(post, priors)
    rows = [row for variable in variables if len(variable.unknown_places) for row in scaling.rows(variable)]
    if large := [site.name for site in sites.latents if not post.variables[site.name].is_at_hand]:
        notes.append(f"The bounds of priors were not checked, since {large[0]} is too large to draw.")
    problems, held_back = ([], {}) if large else _bounds_at_fault(post, priors, sites)
    flagged = [row for row in rows if row.diagnosis and row.name not in held_back]
    for diagnosis, site in product((CONFLICT, WEAK), priors):
        if affected := [row for row in flagged if (row.prior, row.diagnosis) == (site.name, diagnosis)]:
            problems.append(_dependence_in_words(site.name, diagnosis, affected))
    rows = [_held_back(row, held_back[row.name]) if row.name in held_back else row for row in rows]
    return PriorCheck(rows, problems, notes)
