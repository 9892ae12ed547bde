"""The coordinates in which a sampler moves a sequence that was not integrated out."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.support import REAL
from credent.distributions.symmetric import Normal
from credent.dynamics import recurrences
from credent.errors import FitError
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, data, variable, variables_in
from credent.graph.structural import expand, plain, positions
from credent.language.markov import Markov
from credent.language.paths import Paths, Point, constrained
from credent.planning.centring import Learner
from credent.planning.increments import Increments
from credent.planning.pseudo_distributions import Penalised, Rotated
from credent.planning.sequences import forms
from credent.planning.sequences.centring import CentredSequence
from credent.planning.sequences.thinning import Thinned
from credent.planning.sites import Site
from credent.planning.vector_centring import centre_vectors


class Path(NamedTuple):
    """A sequence's value and its terms of the density, in terms of `free`."""

    free: Node
    value: Node
    start: Node
    terms: list[Node]
    learners: list[Learner]


def _solved(first: Node, later: Node, before: Node) -> Node:
    """The path from `first` in which each state is `later`, which is affine in the state `before` it."""
    first = plain(first, (1, first.size))
    with suppress(NoSuchForm):
        links, drifts = forms.elementwise_affine(later, before)
        return recurrences.elementwise_linear(links, np.concatenate([first, drifts]))
    linear_part(later, {before: before})
    later = forms.by_element(later, before)
    forms.require_owners(
        later, {before: positions(before.shape) // first.size}, np.arange(len(before))[:, None]
    )
    links = np.stack([forms.slope(later, step) for step in forms.unit_steps(before)], axis=-1)
    return recurrences.linear(
        links[:, None], np.concatenate([first, forms.at_zero({before: None})(later)])[:, None]
    )


def _by_recurrence(site: Site, support: Paths) -> Path:
    """Each state's support depends on the state before: it has no noise, or bounds that move with it."""
    free = variable(site.name, support.free_shape(site.value.shape))
    first, first_jacobian, later, jacobian = support.parts(free)
    is_noise_free = isinstance(support.later, Point)
    try:
        value = plain(_solved(first, later, support.before), site.value.shape)
    except NoSuchForm:
        what = "has no noise, and" if is_noise_free else "has bounds, and a bound"
        raise FitError(
            f"The step of {site.item} {what} is not affine in the previous state, so the sequence can be "
            "simulated but not fitted. Give the step an unbounded distribution, such as a Normal."
        ) from None
    terms = [
        site.distribution.log_kernel(value),
        first_jacobian,
        Substitution({support.before: value[:-1]})(jacobian),
    ]
    return Path(free, value, _start(support, free.size), terms, [])


def _start(support: Paths, size: int) -> Node:
    """The first state starts near the bulk of its prior, and the other coordinates at zero."""
    typical, count = support.sequence.first.typical(), support.first_size()
    if typical is None or not count:
        return data(0.0)
    own = support.first.unconstrain(expand(plain(typical), support.sequence.state_shape))
    return np.concatenate([np.ravel(own), np.zeros(size - count)])


def _standard(law: Distribution) -> tuple[Distribution, Node, Node]:
    """The standard form, location and scale of a distribution on the whole line."""
    parts = law.location_scale()
    if parts is None or law.support is not REAL or parts[0] is parts[1]:
        raise NoSuchForm
    location, scale = parts
    return (
        law.map(lambda x, _: data(0.0) if x is location else data(1.0) if x is scale else x),
        location,
        scale,
    )


def _step_of(sequence: Markov, before: Node) -> tuple[Distribution, list[Node]]:
    """The standard form of the step, and its coefficients, drifts and scales by (transition, element)."""
    standard, location, scale = _standard(sequence.moves(before))
    if sequence.length == 1 or before in set(variables_in([scale, *standard.nodes()])):
        raise NoSuchForm
    return standard, [*forms.elementwise_affine(location, before), forms.by_element(scale, before)]


def is_recentred(site: Site) -> bool:
    sequence = site.distribution.inner if isinstance(site.distribution, Thinned) else site.distribution
    with suppress(NoSuchForm):
        if isinstance(sequence, Markov) and site.known is None:
            return bool(_step_of(sequence, sequence.support.before))
    return False


def _recentred(site: Site, sequence: Markov) -> Path:
    support, state = sequence.support, sequence.state_shape
    standard, (a, c, s) = _step_of(sequence, support.before)
    free, later = variable(site.name, support.free_shape(site.value.shape)), (standard, support.later_shape)
    try:
        first_standard, *parts = _standard(sequence.first)
    except NoSuchForm:
        # The first state keeps its own coordinates, and the others are centred given it.
        first, jacobian = constrained(support.first, free[: support.first_size()], state)
        row = plain(first, (1, first.size))
        v = CentredSequence(free, a, np.concatenate([a[:1] * row + c[:1], c[1:]]), s, [later])
        value, start = np.concatenate([row, v.value]), _start(support, free.size)
        terms = [sequence.first.log_kernel(first), jacobian]
    else:
        rows = [forms.by_element(part, support.before[:1]) for part in (data(0.0), *parts)]
        a, c, s = (np.concatenate(pair) for pair in zip(rows, (a, c, s), strict=True))
        v = CentredSequence(free, a, c, s, [(first_standard, (1, *state)), later])
        value, start, terms = v.value, data(0.0), []
    return Path(free, plain(value, site.value.shape), start, terms + v.prior_terms + v.log_jacobians, [v])


def _as_a_walk(site: Site, law: Increments) -> Path:
    free, shape = variable(site.name, site.value.shape), (site.value.size, 1)
    a, c, s = (plain(expand(plain(part), free.shape), shape) for part in (data(1.0), law.loc, law.sd))
    v = CentredSequence(free, a, c, s, [(Normal(0.0, sd=1.0), shape)])
    return Path(free, plain(c + s * v.score, free.shape), data(0.0), v.prior_terms + v.log_jacobians, [v])


def _as_its_penalty_suggests(site: Site, normal: Rotated) -> Path:
    """Only the Jacobian is added. A prior that was added here and taken off elsewhere would cost digits."""
    value, (v,) = centre_vectors(site.name, site.value.shape, normal)
    return Path(v.free, value, data(0.0), [np.log(normal.sd), *v.log_jacobians], [v])


def path_of(site: Site, recentre: bool) -> Path | None:
    """None where the support's own change of variables serves."""
    law, support = site.distribution, site.distribution.support
    if isinstance(law, Thinned):
        kept = variable(site.name, law.inner.event()[0])
        path = path_of(replace(site, distribution=law.inner, value=kept), recentre)
        return path and path._replace(value=path.value[law.latest])
    if isinstance(law, Increments) and recentre:
        return _as_a_walk(site, law)
    if isinstance(law, Penalised) and recentre:
        return _as_its_penalty_suggests(site, law.resembles)
    if not isinstance(support, Paths):
        return None
    if site.known is not None:
        if not support.is_elementwise:
            raise FitError(
                f"{site.item} is observed with gaps, which needs states whose bounds are fixed and whose "
                "steps have noise. Observe it through a distribution, as in m.y = cr.Normal(m.x, sd=...)."
            )
        return None
    if recentre and is_recentred(site):
        return _recentred(site, support.sequence)
    return _by_recurrence(site, support) if support.follows_the_state else None
