"""Sums out a count with no upper limit that is seen only through binomial counts, as in an N-mixture model.

The sum over all counts equals a finite one (Dennis, Morgan and Ridout, Biometrics 71, 2015). The product of
the binomial coefficients is a polynomial in the count, with a term for each possible number of individuals
that were counted at least once. Given that number, those never counted are Poisson or negative binomial.
"""

from typing import NamedTuple

import numpy as np

from credent import distributions as d
from credent.distributions.base import Moments
from credent.distributions.compound import Compound
from credent.distributions.last_axis import leading
from credent.distributions.logspace import Tails, log_complement, log_of
from credent.distributions.support import COUNT, Support
from credent.graph.axes import Shape
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data, variables_in
from credent.graph.reductions import logsumexp
from credent.graph.structural import cumsum, expand, plain
from credent.planning.elimination import Elimination
from credent.planning.enumeration import MOST_ELEMENTS
from credent.planning.removal import fix_at
from credent.planning.sites import Site, Sites
from credent.planning.structure import monomial, sum_by_owner

# The coefficients take a pass over the table for each of its rows.
_MOST_WORK = 3e7
# Stands for the log of zero, and stays finite when a count multiplies it.
_LOG_NOTHING = -1e280


class _Shifted(Compound):
    """A count plus a known one."""

    def __init__(self, count: d.Distribution, shift: Node) -> None:
        super().__init__([count], {"shift": shift}, {}, absorbs_axis=False)

    @property
    def support(self) -> Support:
        return COUNT

    def _log_density(self, x: Node) -> Node:
        return self.parts[0].log_density(x - self.shift)

    def _log_tails(self, x: Node) -> Tails:
        return self.parts[0].log_tails(x - self.shift)

    def _moments(self) -> Moments:
        mean, variance = self.parts[0]._moments()
        return mean + self.shift, variance

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self.parts[0].draw(rng, size) + self.shift.value


class _Total(d.Mixture):
    """It may have thousands of components, too many to draw from one after another."""

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        cumulative = np.cumsum(self.weights.value, axis=-1)
        levels = rng.random((*size, 1)) * cumulative[..., -1:]
        chosen = (cumulative[..., :-1] <= levels).sum(axis=-1, keepdims=True)

        def picked(node: Node, _: int) -> Node:
            table = np.broadcast_to(node.value, (*size, cumulative.shape[-1]))
            return data(np.take_along_axis(table, chosen, -1)[..., 0])

        return self.parts[0].map(picked).draw(rng, size)


class _Visits(NamedTuple):
    """Binomial counts, the element of the total that each is from, and for each total log P(never seen)."""

    counts: np.ndarray
    owners: np.ndarray
    log_missed: Node


def _visits(user: Site, total: Node) -> _Visits:
    law, shape = user.distribution, user.value.shape
    if type(law) is not d.Binomial or not user.value.is_data:
        raise NoSuchForm
    link, present = monomial(law.n, total), np.ones(shape, bool) if user.weight is None else user.weight.value
    if link is None or link.power != 1 or link.factor is not None or not link.owner.is_data:
        raise NoSuchForm
    if present.dtype != bool or total in set(variables_in([law.p])):
        raise NoSuchForm
    owners = np.where(present, np.broadcast_to(link.owner.value, shape), -1)
    log_missed = sum_by_owner(np.maximum(log_complement(law.p), _LOG_NOTHING), data(owners), total.size)
    return _Visits(user.value.value[owners >= 0].astype(np.int64), owners[owners >= 0], log_missed)


def _coefficients(counts: np.ndarray, owners: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each total's largest count, and by (extra, total) the log coefficients of its polynomial.

    The polynomial is in the falling factorials of the total, from the order of the largest count upwards,
    and its first coefficient is 1. Multiplying the one of order k by (total - i) gives the next, and k - i
    times itself, so nothing is subtracted.
    """
    order = np.lexsort((counts, owners))
    counts, owners = counts[order], owners[order]
    is_largest = np.diff(owners, append=size) > 0
    largest = np.zeros(size, np.int64)
    largest[owners[is_largest]] = counts[is_largest]
    counts, owners = counts[~is_largest], owners[~is_largest]
    degrees = np.bincount(owners, counts, size).astype(np.int64)
    rows = int(degrees.max()) + 1
    if rows * size > MOST_ELEMENTS or rows * int(degrees.sum()) > _MOST_WORK:
        raise NoSuchForm
    roots = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    starts, logs = np.cumsum(degrees) - degrees, np.full((rows, size), -np.inf)
    logs[0] = 0.0
    for step in range(rows - 1):
        going = np.flatnonzero(degrees > step)
        before = logs[: step + 2, going]
        after = before + np.log(np.arange(step + 2)[:, None] + largest[going] - roots[starts[going] + step])
        after[1:] = np.logaddexp(after[1:], before[:-1])
        logs[: step + 2, going] = after
    return largest, logs - logs[0]


def _never_seen(
    law: d.Distribution, log_missed: Node, seen: Node, extra: Node
) -> tuple[Node, d.Distribution]:
    """By (extra, total): log weights, and the distribution of those never counted when `seen` were."""
    if isinstance(law, d.Poisson):
        log_rate = np.maximum(log_of(law.rate), _LOG_NOTHING) + log_missed
        return extra * log_rate + np.exp(log_rate), d.Poisson(np.exp(log_rate)[:, None])
    mean, dispersion = law.mu, law.dispersion
    log_ratio = np.maximum(log_of(mean), _LOG_NOTHING) - np.log(mean + dispersion) + log_missed
    log_rest, size = np.log(-np.expm1(log_ratio)), dispersion + seen
    rising = cumsum(np.log(np.where(extra > 0, dispersion + (seen - 1), 1.0)), 0)
    unseen = d.NegativeBinomial((size * np.exp(log_ratio - log_rest)).T, dispersion=size.T)
    return rising + extra * log_ratio - size * log_rest, unseen


def sum_out_total(sites: Sites, site: Site) -> None:
    """Raises NoSuchForm, and changes nothing, unless observed binomials alone read such a count."""
    total, users = site.value, sites.users([site.value])
    if type(site.distribution) not in (d.Poisson, d.NegativeBinomial) or site.known is not None:
        raise NoSuchForm
    if not (users and total.size) or sites.factors_of([total]):
        raise NoSuchForm
    counts, owners, logs_missed = zip(*(_visits(user, total) for user in users), strict=True)
    largest, coefficients = _coefficients(np.concatenate(counts), np.concatenate(owners), total.size)
    law = site.distribution.map(lambda node, _: plain(expand(plain(node), total.shape), (total.size,)))
    extra = leading(np.arange(len(coefficients)), 1)
    seen = extra + largest
    log_weights, unseen = _never_seen(law, sum(logs_missed[1:], logs_missed[0]), seen, extra)
    log_weights = log_weights + coefficients
    log_total = logsumexp(log_weights, 0)

    def conditional() -> d.Distribution:
        flat = _Total(np.exp(log_weights - log_total).T, _Shifted(unseen, seen.T))
        return flat.map(lambda node, _: plain(node, (*total.shape, node.shape[-1])))

    # The weights are relative to the density at the least possible total.
    fix_at(sites, [site], {total: data(largest.reshape(total.shape))})
    sites.factors.append((site.item, log_total))
    reason = f"a {law._title()} count seen through Binomial counts, by an exact finite sum"
    sites.eliminated.append(
        Elimination([total], reason, conditionals={total: conditional}, verb="summed out")
    )
