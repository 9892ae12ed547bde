"""What is kept of one group's fit: a few figures for each element, a verdict, and draws on request."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from credent.engines import nuts
from credent.errors import CredentError, tails_of
from credent.graph.node import settle
from credent.many.sharing import Listing
from credent.many.subject import Case
from credent.options import Options
from credent.results import summary
from credent.results.convergence import convergence, energy_fraction
from credent.results.diagnostics import (
    FEWEST_EFFECTIVE_DRAWS_A_CHAIN,
    LARGEST_R_HAT,
    Diagnostics,
    are_often_blocked,
)
from credent.results.posterior import Posterior

# These are stricter than an ordinary fit's limits, so that a doubtful case gets that fit's full verdict.
_LEAST_ENERGY_FRACTION, _LARGEST_VALUE = 0.4, 1e12
_FIGURES = 7


def headings(prob: float) -> list[str]:
    ends = [f"{100 * tail:g}%" for tail in tails_of(prob)]
    return ["mean", "sd", *ends, "ess_bulk", "ess_tail", "r_hat"]


@dataclass(frozen=True)
class Request:
    prob: float
    # The variables whose draws are kept, or True for all that are shown.
    keep: Collection[str] | bool

    def keeps(self, name: str) -> bool:
        return self.keep if isinstance(self.keep, bool) else name in self.keep


@dataclass(frozen=True)
class Outcome:
    """`figures` is by (element, heading). A fit that raised has no `method`."""

    diagnostics: Diagnostics
    method: str | None = None
    is_shared: bool = False
    elements: Sequence[str] = ()
    figures: np.ndarray = field(default_factory=lambda: np.zeros((0, _FIGURES)))
    draws: dict[str, np.ndarray] = field(default_factory=dict)


def of_error(error: Exception) -> Outcome:
    text = str(error) if isinstance(error, CredentError) else f"{type(error).__name__}: {error}"
    return Outcome(Diagnostics((text,)))


def of_posterior(case: Case, post: Posterior, request: Request) -> Outcome:
    shown, elements, figures = case.shown(post.variables), [], [np.zeros((0, _FIGURES))]
    for variable in shown:
        names, columns = summary.columns_of(post, variable, request.prob)
        elements += names
        absent = np.full(len(names), np.nan)
        figures.append(np.column_stack([columns.get(key, absent) for key in headings(request.prob)]))
    draws = {v.name: np.array(post[v.name]) for v in shown if request.keeps(v.name)}
    return Outcome(post.diagnostics, post.method, False, elements, np.vstack(figures), draws)


def _figures(columns: np.ndarray, prob: float) -> np.ndarray:
    """By (column, heading), from draws by (column, chain, draw)."""
    pooled, draws = columns.reshape(len(columns), -1), columns.transpose(1, 2, 0)
    r_hat, bulk, tail = convergence(draws)
    # Sorting is vectorised, and quicker than the partitions that a quantile would make of unsorted draws.
    ends = np.quantile(np.sort(pooled), tails_of(prob), axis=1, overwrite_input=True)
    moments = pooled.mean(axis=1), pooled.std(axis=1, ddof=min(1, pooled.shape[1] - 1))
    return np.column_stack([*moments, *ends, bulk, tail, r_hat])


def _kept(columns: np.ndarray, listing: Listing, request: Request) -> dict[str, np.ndarray]:
    kept, start = {}, 0
    for name, (shape, kind) in listing.variables.items() if request.keep else ():
        own = columns[start : start + math.prod(shape)]
        start += len(own)
        if request.keeps(name):
            kept[name] = settle(np.moveaxis(own, 0, 2).reshape(own.shape[1:] + shape).copy(), kind)
    return kept


def of_block(
    values: np.ndarray,
    statistics: np.ndarray,
    listings: Sequence[Listing],
    options: Options,
    request: Request,
) -> Iterator[Outcome | None]:
    """From arrays by (group, chain, draw, ...). A group that does not clearly pass its checks gives None."""
    groups, chains, length, width = values.shape
    columns = np.ascontiguousarray(values.transpose(0, 3, 1, 2))
    with np.errstate(all="ignore"):
        figures = _figures(columns.reshape(-1, chains, length), request.prob).reshape(groups, width, -1)
    sampled = listings[0].is_sampled
    # An element that cannot vary, such as a correlation matrix's diagonal, has NaN.
    bulk, tail = (np.fmin.reduce(figures[:, sampled, at], axis=1) for at in (-3, -2))
    r_hat = np.fmax.reduce(figures[:, sampled, -1], axis=1)
    energies = statistics[..., nuts.ENERGY].reshape(-1, length)
    fraction = energy_fraction(np.ascontiguousarray(energies)).reshape(groups, chains).min(axis=1)
    passes = (
        (np.minimum(bulk, tail) >= FEWEST_EFFECTIVE_DRAWS_A_CHAIN * chains)
        & ~(r_hat > LARGEST_R_HAT)
        & (fraction >= _LEAST_ENERGY_FRACTION)
        & ~statistics[..., nuts.DIVERGED].any(axis=(1, 2))
        & ~are_often_blocked(statistics[..., nuts.STEP_SIZE] < 0, options.target_accept)
        & (statistics[..., nuts.DEPTH].max(axis=(1, 2)) < options.max_depth)
        & (np.abs(figures[:, sampled, :2]).max(axis=(1, 2)) < _LARGEST_VALUE)
    )
    for at, listing in enumerate(listings):
        if not passes[at]:
            yield None
            continue
        verdict = Diagnostics((), 0, r_hat[at], bulk[at], tail[at], energy_fraction=fraction[at])
        own = figures[at, : len(listing.elements)]
        yield Outcome(verdict, "nuts", True, listing.elements, own, _kept(columns[at], listing, request))
