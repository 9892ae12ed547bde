"""Integrates out linear-Gaussian sequences, by the Kalman filter.

Sequences that feed each other, or that the same readings depend on, share one state. So do a few Gaussian
constants, such as a drift, if that leaves nothing unknown: they are states that never change. Sequences
that run side by side without meeting are laid end to end instead, as one long sequence of single numbers.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.distributions.matrix_support import half_log_determinant
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.dynamics import kalman
from credent.dynamics.system import System
from credent.graph.clock import data_work
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data, variable, variables_in
from credent.graph.structural import expand, plain, positions, scatter
from credent.language.markov import Markov
from credent.language.paths import Exactly
from credent.planning.gaussian_rows import deviation
from credent.planning.sequences.forms import (
    at_zero,
    by_element,
    elementwise_affine,
    require_owners,
)
from credent.planning.sequences.layout import Layout
from credent.planning.sequences.records import Filtered, deferred, known_pass, normal
from credent.planning.sites import Site, Sites
from credent.planning.structure import owners

_MOST_ELEMENTS_IN_A_STATE = 32
_MOST_MATRIX_ENTRIES = 2e7
# Under a normal prior this wide, a single number has the posterior of a flat prior to the last digit.
_FLAT_SD = 1e40


def _mean_and_spread(law: Distribution) -> tuple[Node, Node]:
    """The spread is standard deviations, or for a MultivariateNormal a root of the covariance."""
    if type(law) is Exactly:
        return plain(law.loc), data(0.0)
    if type(law) is d.Normal:
        return plain(law.loc), plain(law.sd)
    if type(law) is d.MultivariateNormal:
        return plain(law.loc), plain(law.root())
    if type(law) is d.Flat:
        return data(0.0), data(_FLAT_SD)
    raise NoSuchForm


def _as_matrices(law: Distribution, count: int, state: tuple[int, ...]) -> tuple[Node, Node]:
    """Means by (count, element), and roots of the covariances by (count, element, element)."""
    (mean, spread), width = _mean_and_spread(law), math.prod(state)
    block = math.prod(law.event()[0])
    spread = expand(spread, (count, *state, *law.event()[0]))
    rows = positions((count, width))[..., None]
    places = rows * width + rows % width // block * block + np.arange(block)
    root = scatter([(plain(spread, places.shape), data(places))], (count, width, width))
    return plain(expand(mean, (count, *state)), (count, width)), root


def _shared(values: Node) -> Node:
    """One entry in place of many, if they are known to be equal."""
    with data_work:
        is_same = len(values) > 1 and values.is_data and (values.value == values.value[:1]).all()
        return data(values.value[:1]) if is_same else values


def _stacked(parts: Sequence[Node], axis: int) -> Node:
    """Join along an axis, after repeating those parts that have one entry for all times."""
    count = max((len(part) for part in parts if len(part) != 1), default=1)
    whole = [expand(part, (count, *part.shape[1:])) for part in parts]
    return whole[0] if len(whole) == 1 else np.concatenate(whole, axis)


class _Readings(NamedTuple):
    """Rows of a `System`, and the time of each. `loadings` and `sds` may have fewer entries, in turn."""

    times: np.ndarray
    values: Node
    loadings: Node
    sds: Node

    def rows(self, chosen: np.ndarray) -> "_Readings":
        loadings, sds = (part if len(part) == 1 else _in_turn(part, chosen) for part in self[2:])
        return _Readings(self.times[chosen], _in_turn(self.values, chosen), loadings, sds)


def _in_turn(entries: Node, rows: np.ndarray) -> Node:
    with data_work:
        rows = rows % len(entries)
        return data(entries.value[rows]) if entries.is_data else entries[rows]


def _sequence_of(site: Site) -> Markov:
    assert isinstance(site.distribution, Markov)
    return site.distribution


def _end_to_end(site: Site) -> list[Node]:
    """The first five fields of a `System`. Each sequence starts with a transition that forgets the last."""
    sequence = _sequence_of(site)
    before, first = sequence.support.before, sequence.first
    if first.event()[0]:
        raise NoSuchForm
    moves = sequence.moves(before)
    (mean, sd), start = _mean_and_spread(moves), variable("start", (1, *sequence.state_shape))
    if moves.event()[0] or before in set(variables_in([sd])):
        raise NoSuchForm
    later = (*elementwise_affine(mean, before), by_element(sd, before))
    starts = [by_element(part, start) for part in (data(0.0), *_mean_and_spread(first))]
    coefficients, drifts, roots = (
        np.ravel(np.concatenate(pair).T) for pair in zip(starts, later, strict=True)
    )
    return [
        drifts[:1],
        roots[:1, None],
        coefficients[1:, None, None],
        drifts[1:, None],
        roots[1:, None, None],
    ]


def _side_by_side(layout: Layout) -> list[Node]:
    """The first five fields of a `System` whose state holds every member."""
    size, start, nodes = layout.size, 0, {site.value for site in layout.members}
    parts: list[list[Node]] = []
    for site in layout.members:
        stand_ins: dict[Node, Node] = {}
        if site in layout.sequences:
            sequence = _sequence_of(site)
            first, state = sequence.first, sequence.state_shape
            if sequence.inputs or not site.parents.isdisjoint(layout.times):
                previous = plain(site.value)[:-1]
                mean, root = _as_matrices(sequence.moves(previous), len(previous), state)
                require_owners(mean, layout.times, np.arange(len(previous))[:, None])
            else:
                # The step is the same at every time, so one transition stands for all.
                previous = stand_ins[site.value] = variable("previous", (1, *state))
                mean, root = _as_matrices(sequence.moves(previous), 1, state)
        else:
            first, state = site.distribution, site.value.shape
            mean = plain(site.value, (1, site.value.size))
            root = data(np.zeros((1, mean.size, mean.size)))
        first_mean, first_root = _as_matrices(first, 1, state)
        is_tied = not set(variables_in([first_mean])).isdisjoint(layout.times)
        if is_tied or not {*nodes, *stand_ins.values()}.isdisjoint(variables_in([root, first_root])):
            raise NoSuchForm
        placed = np.eye(size)[start : start + math.prod(state)]
        first_root, root = (part if size == len(placed) else part @ placed for part in (first_root, root))
        parts.append(
            [*layout.affine(first_mean), first_root, *layout.affine(mean, stand_ins=stand_ins), root]
        )
        start += len(placed)
    first_mean, links, first_root, drifts, coefficients, roots = (
        _stacked([_shared(part) for part in field], 1) for field in zip(*parts, strict=True)
    )
    first_mean, first_root = first_mean[0], first_root[0]
    if layout.constants:
        first_mean, first_root = first_mean + links[0] @ first_mean, first_root + links[0] @ first_root
    return [first_mean, first_root, coefficients, drifts, roots]


def _readings(layout: Layout, residuals: Node, sds: Node, is_present: np.ndarray) -> _Readings:
    """From residuals that are independent, normal and centred on zero."""
    with data_work:
        times = np.maximum(owners(residuals, layout.times), 0).ravel()
        period = _period(times, layout.length) if layout.size > 1 else 0
    values, slopes = layout.affine(plain(residuals, (residuals.size,)), period)
    sds = plain(sds, (1,)) if sds.size == 1 else np.ravel(expand(plain(sds), residuals.shape))
    readings = _Readings(times, values, -_shared(slopes), _shared(sds))
    if is_present.all():
        return readings
    return readings.rows(np.flatnonzero(np.broadcast_to(is_present, residuals.shape)))


def _period(times: np.ndarray, length: int) -> int:
    """How many rows each time has, if they run in order to the last with equally many. Otherwise 0."""
    span = np.arange(times[0] if len(times) else length, length)
    is_even = (
        len(span) and len(times) % len(span) == 0 and np.equal(times.reshape(len(span), -1).T, span).all()
    )
    return len(times) // len(span) if is_even else 0


def _readings_of(layout: Layout, site: Site) -> tuple[_Readings, list[Node]]:
    """A likelihood's rows, and the terms of its density that the filter leaves out."""
    (difference, (spread,)), law = deviation(site), site.distribution
    nodes = {member.value: None for member in layout.members}
    is_weighted = site.weight is not None and site.weight.kind != "bool"
    if is_weighted or not set(variables_in([spread])).isdisjoint(nodes):
        raise NoSuchForm
    is_present = np.array(True) if site.weight is None else site.weight.value
    # Known spreads, and the values themselves, were checked when they were given.
    terms = [] if spread.is_data else list(map(at_zero(nodes), site.penalty()))
    if type(law) is d.LogNormal:
        terms.append(site.weighted(-np.log(site.value)))
    if isinstance(law, d.MultivariateNormal):
        log_volume = plain(half_log_determinant(plain(law.root())))
        terms.append(site.weighted(expand(-log_volume, site.value.shape[:-1])))
        if spread.is_data and spread.ndim == 2:
            # One product costs less than a solve, and this expression is evaluated several times.
            difference = plain(difference) @ plain(law.whitened(data(np.eye(len(spread)))))
        else:
            difference = law.whitened(difference)
        spread, is_present = data(1.0), is_present[..., None]
    return _readings(layout, expand(plain(difference), site.value.shape), spread, is_present), terms


def _in_order(parts: list[_Readings], length: int, size: int) -> list[Node]:
    """The last four fields of a `System`."""
    if not parts:
        return [data(np.zeros(0)), data(np.zeros((1, size))), data(np.ones(1)), data(np.zeros(length, int))]
    whole = parts[0]
    if len(parts) > 1:
        fields = [[_in_turn(x, np.arange(len(part.times))) for x in part[1:]] for part in parts]
        times = np.concatenate([part.times for part in parts])
        whole = _Readings(times, *map(np.concatenate, zip(*fields, strict=True)))
    with data_work:
        if (whole.times[1:] < whole.times[:-1]).any():
            whole = whole.rows(np.argsort(whole.times, kind="stable"))
        counts = np.bincount(whole.times, minlength=length)
        return [*whole[1:], data(np.cumsum(counts, out=counts))]


def _marginal(layout: Layout, moments: Callable[[], Sequence[Node]], node: Node) -> Distribution:
    return normal(*(layout.part(each, node) for each in moments()))


def _flat_elements(layout: Layout) -> int:
    flat = [site for site in layout.sequences if type(_sequence_of(site).first) is d.Flat]
    return sum(site.value.size // len(site.value) for site in flat)


def _integrate(sites: Sites, layout: Layout) -> None:
    members, size = layout.members, layout.size
    nodes = {site.value: None for site in members}
    users = [user for user in sites.users(nodes) if user not in members]
    is_too_large = size > _MOST_ELEMENTS_IN_A_STATE or layout.length * size * size > _MOST_MATRIX_ENTRIES
    if is_too_large or sites.factors_of(nodes) or any(not user.value.is_data for user in users):
        raise NoSuchForm
    dynamics = _end_to_end(members[0]) if layout.is_end_to_end else _side_by_side(layout)
    parts, terms = [], [(site.item, at_zero(nodes)(term)) for site in members for term in site.penalty()]
    for user in users:
        readings, rest = _readings_of(layout, user)
        parts.append(readings)
        terms += [(user.item, term) for term in rest]
    for site in (site for site in members if site.known is not None):
        known = data(site.known)
        parts.append(
            _readings(layout, np.nan_to_num(known) - plain(site.value), data(0.0), known.value == known.value)
        )
    system = System(*dynamics, *_in_order(parts, layout.length, size))
    if flat := _flat_elements(layout):
        # Only single numbers keep their precision under so wide a prior, and each needs a reading.
        span = len(members[0].value)
        ends, loadings = system.ends.value, system.loadings
        tells = np.resize(loadings.value.any(axis=1) if loadings.is_data else True, ends[-1])
        if size > 1 or not np.diff(np.append(0, np.cumsum(tells))[ends[span - 1 :: span]], prepend=0).all():
            raise NoSuchForm
    pass_of = partial(kalman.GaussianPass, lanes=layout.length // len(members[0].value))
    fixed, noise = known_pass(system, pass_of), variable("noise", kalman.path_shape(system))
    log_total = kalman.log_likelihood(system) if fixed is None else data(fixed.outcome[0])
    log_total = log_total + flat * (math.log(_FLAT_SD) + LOG_ROOT_TWO_PI) if flat else log_total
    moments = cache(lambda: kalman.moments(system) if fixed is None else list(map(data, fixed.smoothed())))

    def expressions() -> dict[Node, Node]:
        path = kalman.draw(system, noise)
        return {node: layout.part(path, node) for node in nodes}

    sites.remove(members + users)
    sites.factors += [*terms, ((users or members)[-1].item, log_total)]
    sites.eliminated.append(
        Filtered(
            list(nodes),
            f"linear and Gaussian at {len(members[0].value):,} times, by the Kalman filter",
            expressions=deferred(expressions),
            normals=[noise],
            conditionals={node: partial(_marginal, layout, moments, node) for node in nodes},
            arrays=system,
            pass_of=pass_of,
            known=fixed,
            places=layout.places,
            sequences=[site.name for site in layout.sequences],
            log_total=0.0 if fixed is None else float(log_total.value),
        )
    )


def _linked(sites: Sites, site: Site) -> list[Site]:
    """The sequences that share a term with this one, directly or through each other."""
    alike = [
        other
        for other in sites.latents
        if isinstance(other.distribution, Markov) and len(other.value) == len(site.value)
    ]
    found, scopes = (
        {site.value},
        [other.parents | {other.value} for other in sites.latents + sites.likelihoods],
    )
    for _ in alike:
        near = found.union(*(scope for scope in scopes if not found.isdisjoint(scope)))
        found = {other.value for other in alike if other.value in near}
    return [other for other in alike if other.value in found]


def _constants(sites: Sites, sequences: list[Site]) -> list[Site]:
    """All the other variables that these sequences meet, if every one is Gaussian with a known prior."""
    nodes = {site.value for site in sequences}
    near = nodes.union(*(site.parents for site in sequences + sites.users(nodes)))
    others = [site for site in sites.latents if site.value in near and site not in sequences]
    kinds = (d.Normal, d.MultivariateNormal)
    is_plain = all(type(s.distribution) in kinds and not s.parents and s.known is None for s in others)
    return others if is_plain and sum(site.value.size for site in others) < _MOST_ELEMENTS_IN_A_STATE else []


def integrate(sites: Sites, site: Site, may_take_constants: bool) -> None:
    """Raises NoSuchForm, and changes nothing, unless the sequence and its users are linear-Gaussian."""
    sequences = _linked(sites, site)
    layouts = []
    if may_take_constants and (constants := _constants(sites, sequences)):
        layouts.append(Layout(sequences, constants, False))
    if len(sequences) == 1 and site.value.size > len(site.value):
        layouts.append(Layout(sequences, [], True))
    layouts.append(Layout(sequences, [], False))
    if len(sequences) > 1:
        layouts.append(Layout([site], [], False))
    for layout in layouts:
        with suppress(NoSuchForm):
            return _integrate(sites, layout)
    raise NoSuchForm
