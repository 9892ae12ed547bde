"""Integrates out the times of a Gaussian sequence on which nothing depends, such as days without a poll.

The sampler moves a shorter sequence, whose steps span the gaps. Until they are drawn back as bridges,
the times between hold the last state that was kept.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.distributions.support import Requirement, Support
from credent.dynamics.recurrences import elementwise_linear
from credent.graph.axes import PLAIN, Axes, Shape
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, ancestors, data, variable, variables_in
from credent.graph.structural import plain
from credent.language.markov import Markov
from credent.planning.elimination import Elimination
from credent.planning.sequences.forms import by_element, elementwise_affine
from credent.planning.sites import Site, Sites

# With more of its times than this in use, a sequence gains too little.
_LARGEST_SHARE_KEPT = 0.7


class Bridges(Elimination):
    """Its sequence is sampled, and these expressions then replace the draws."""


class Thinned(Distribution):
    """Sequences whose states at the `kept` times follow `inner`."""

    def __init__(self, inner: Markov, kept: np.ndarray, length: int) -> None:
        self.inner, self.kept, self.placement = inner, kept, {}
        self.parameters = inner.parameters
        # For each time, the position in `kept` of the last one up to it.
        self.latest = np.searchsorted(kept, np.arange(length), side="right") - 1

    def map(self, function: Callable[[Node, int], Node]) -> Self:
        mapped = copy.copy(self)
        mapped.inner = self.inner.map(function)
        mapped.parameters = mapped.inner.parameters
        return mapped

    def batch(self) -> tuple[Shape, Axes]:
        return (), ()

    def event(self) -> tuple[Shape, Axes]:
        shape = (len(self.latest), *self.inner.state_shape)
        return shape, (PLAIN,) * len(shape)

    @property
    def support(self) -> Support:
        return _HeldPaths(self)

    @property
    def is_proper(self) -> bool:
        return self.inner.is_proper

    def requirements(self) -> list[Requirement]:
        return self.inner.requirements()

    def typical(self) -> Node | None:
        start = self.inner.typical()
        return None if start is None else plain(start)[self.latest]

    def _log_density(self, x: Node) -> Node:
        return self.inner.log_kernel(plain(x)[self.kept])


class _HeldPaths(Support):
    def __init__(self, law: Thinned) -> None:
        self._law, self._inner = law, law.inner.support

    def contains(self, x: Node) -> Node:
        return self._inner.contains(plain(x)[self._law.kept])

    def describe(self) -> str:
        return self._inner.describe()

    def free_shape(self, shape: Shape) -> Shape:
        return self._inner.free_shape(shape)

    def constrain(self, free: Node) -> tuple[Node, Node]:
        value, jacobian = self._inner.constrain(free)
        return value[self._law.latest], jacobian

    def unconstrain(self, x: Node) -> Node:
        return self._inner.unconstrain(plain(x)[self._law.kept])


def _times_in_use(x: Node, users: list[Site]) -> np.ndarray:
    """The first time, and those that are picked by an index. Any other use may need them all."""
    roots = [node for user in users for node in user.distribution.nodes()]
    uses = [node for node in ancestors(roots) if any(arg is x for arg in node.args)]
    if any(root is x for root in roots) or not all(use.op == "take" and use.args[1].is_data for use in uses):
        raise NoSuchForm
    places = np.concatenate([[0], *(use.args[1].value.ravel() for use in uses)])
    return np.unique(places.astype(int) // (x.size // len(x)))


def _bridged(x: Node, law: Thinned, step: tuple[np.ndarray, Node, Node], weights: np.ndarray) -> Bridges:
    """Each gap is simulated forwards, and then corrected by how far that misses the next state kept."""
    (link, drift, sd), noise = step, variable("noise", weights.shape)
    states, moves = plain(x, noise.shape), drift + sd * noise
    is_kept = np.isin(np.arange(len(x)), law.kept)[:, None]
    free = elementwise_linear(data(np.where(is_kept, 0.0, link)[1:]), np.where(is_kept, states, moves))
    following = law.kept[np.minimum(law.latest + 1, len(law.kept) - 1)]
    miss = states[following] - (link * free[following - 1] + moves[following])
    reason = f"at {len(x) - len(law.kept):,} of its {len(x):,} times, on which no observation depends"
    return Bridges([x], reason, {x: plain(free + weights * miss, x.shape)}, normals=[noise])


def thin(sites: Sites, site: Site) -> None:
    """Raises NoSuchForm, and changes nothing, unless the step is normal, affine and always the same."""
    x, sequence, users = site.value, site.distribution, sites.users([site.value])
    assert isinstance(sequence, Markov)
    # A sequence that only normal terms depend on may yet go to the Kalman filter whole.
    may_be_filtered = all(
        type(u.distribution) in (d.Normal, d.LogNormal, d.MultivariateNormal) for u in users
    )
    has_discrete = any(other.distribution.support.discrete for other in sites.latents)
    if may_be_filtered or has_discrete or sequence.inputs or site.known is not None or sites.factors_of([x]):
        raise NoSuchForm
    kept, before = _times_in_use(x, users), variable("previous", (1, *sequence.state_shape))
    moves = sequence.moves(before)
    if not 1 < len(kept) <= _LARGEST_SHARE_KEPT * len(x) or type(moves) is not d.Normal:
        raise NoSuchForm
    (link, drift), sd = elementwise_affine(moves.loc, before), by_element(moves.sd, before)
    if not link.is_data or before in set(variables_in([sd])):
        raise NoSuchForm
    # By the number of steps: the coefficient of the state before, and multiples of the drift and variance.
    gaps = np.diff(kept)
    with np.errstate(over="ignore"):
        powers = link.value ** np.arange(gaps.max() + 1.0)[:, None]
        sums, variances = (
            np.cumsum(np.insert(terms[:-1], 0, 0.0, axis=0), axis=0) for terms in (powers, powers**2)
        )
    if not np.isfinite(variances).all():
        raise NoSuchForm
    spans = (data(powers[gaps]), drift * sums[gaps], sd * np.sqrt(variances[gaps]))
    first = sequence.first
    first.placement = {} if first.event()[0] == sequence.state_shape else {"shape": sequence.state_shape}
    inner = Markov(
        first,
        lambda previous, span: d.Normal(span[0] * previous + span[1], sd=span[2]),
        steps=len(kept),
        inputs=tuple(plain(part, (len(gaps), *sequence.state_shape)) for part in spans),
    )
    law, weights = Thinned(inner, kept, len(x)), np.zeros((len(x), link.size))
    since, gap = np.arange(kept[-1]) - kept[law.latest[: kept[-1]]], np.repeat(gaps, gaps)
    weights[: kept[-1]] = variances[since] * powers[gap - since] / variances[gap]

    sites.latents = [replace(site, distribution=law) if other is site else other for other in sites.latents]
    sites.eliminated.append(_bridged(x, law, (link.value, drift, sd), weights))
