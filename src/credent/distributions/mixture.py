"""A random choice among distributions, with the choice summed out."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Unpack

import numpy as np

from credent.distributions.base import Distribution, Moments, Placement, as_shape
from credent.distributions.compound import Compound
from credent.distributions.inversion import elements, find_quantile
from credent.distributions.last_axis import last_of, max_last, part_last, sum_last
from credent.distributions.logspace import Tails, log_of, select, sharpen, weighted
from credent.distributions.showing import show, show_keywords
from credent.distributions.support import Integers, Interval, Support, Values
from credent.distributions.tabulated import draw_positions
from credent.distributions.usage import refuse
from credent.distributions.vector_support import SIMPLEX
from credent.errors import ModelError, ShapeError
from credent.graph.axes import Axes, Shape, broadcast
from credent.graph.elementwise import hold
from credent.graph.node import Node, as_node
from credent.graph.reductions import logsumexp
from credent.graph.shaping import along

# Up to this many components are written out one by one, which fuses into a single loop over rows.
_MOST_UNROLLED = 8


def pooled_moments(shares: Sequence[Node], moments: Sequence[Moments]) -> Moments:
    """The mean and variance of a mixture, from those of its components."""
    mean = sum(weighted(share, as_node(own)) for share, (own, _) in zip(shares, moments, strict=True))
    spreads = [
        variance + np.where(np.isinf(as_node(own)), 0.0, (own - mean) ** 2) for own, variance in moments
    ]
    return mean, sum(map(weighted, shares, spreads))


def _hull(intervals: list[Interval]) -> Interval:
    """The least set of the same kind that holds them all."""
    lowers, uppers = [each.lower for each in intervals], [each.upper for each in intervals]
    lower = None if any(bound is None for bound in lowers) else reduce(np.minimum, lowers)
    upper = None if any(bound is None for bound in uppers) else reduce(np.maximum, uppers)
    listed = [each.values for each in intervals if isinstance(each, Values)]
    if len(listed) == len(intervals):
        return Values(np.unique(np.concatenate(listed))).restricted(lower, upper)
    if all(each.kind == "int" for each in intervals):
        return Integers(lower, upper)
    if any(each.discrete for each in intervals):
        raise ModelError(
            "A Mixture's components must be all continuous, all counts or all Finite, because masses and "
            "densities cannot be added. Model the choice as a variable of its own."
        )
    return Interval(lower, upper, open_below=all(each.open_below for each in intervals))


class Mixture(Compound):
    """Component k with probability `weights[..., k]`.

    The components are a list of distributions, or one distribution whose last batch axis runs over them.
    """

    usage = "Mixture(weights, [first, second, ...]) or Mixture(weights, Normal(means, sd=sds))"
    domains = {"weights": SIMPLEX}
    parameter_ranks = {"weights": 1}

    def __init__(
        self, weights: Any, components: Distribution | Sequence[Distribution], **placement: Unpack[Placement]
    ) -> None:
        parts = list(components) if isinstance(components, list | tuple) else [components]
        distributions = [part for part in parts if isinstance(part, Distribution)]
        if not parts or len(distributions) < len(parts):
            refuse(Mixture, "takes distributions as components, not values or variables of the model")
        weights, is_stacked = self._numeric("weights", weights), isinstance(components, Distribution)
        _check_components(weights, distributions, is_stacked)
        super().__init__(distributions, {"weights": weights}, placement, absorbs_axis=is_stacked)
        self._find_support()

    def __repr__(self) -> str:
        components = self.parts[0] if self.absorbs_axis else self.parts
        placement = f", {show_keywords(dict(self.placement))}" if self.placement else ""
        return f"Mixture({show(self.weights)}, {components!r}{placement})"

    def components(self) -> list[Distribution]:
        """One distribution for each weight, however they were given."""
        if not self.absorbs_axis:
            return self.parts

        def component(position: int) -> Distribution:
            def pick(node: Node, rank: int) -> Node:
                axis = node.ndim - rank - 1
                return along(node, axis, min(position, node.shape[axis] - 1))

            return self.parts[0].map(pick)

        return [component(position) for position in range(self.weights.shape[-1])]

    def shares(self) -> list[Node]:
        """Each component's weight, ready to multiply its values."""
        spare = (..., *[None] * len(self.event()[0]))
        return [part_last(self.weights, position)[spare] for position in range(self.weights.shape[-1])]

    @property
    def support(self) -> Support:
        return self._find_support()

    def _find_support(self) -> Support:
        first = self.parts[0].support
        # Only a support that no parameter moves is the same object each time.
        if all(part.support is first for part in self.parts):
            return first
        if self.event()[0]:
            raise ModelError(
                "A Mixture of vectors needs components with one fixed support, such as MultivariateNormal or "
                "Dirichlet. Model the choice as a Categorical variable of its own."
            )
        return _hull([component.interval() for component in self.components()])

    def event(self) -> tuple[Shape, Axes]:
        return self.parts[0].event()

    def _is_known(self) -> bool:
        return all(node.is_data for node in self.nodes())

    def _log_average(self, log_term: Callable[[Distribution, Node], Node], x: Node) -> Node:
        """The log of the weighted sum of exp(log_term), over the components."""
        log_weights = log_of(self.weights)
        if self.absorbs_axis and (self.weights.shape[-1] > _MOST_UNROLLED or self._is_known()):
            by_component = x[(..., None, *[slice(None)] * len(self.event()[0]))]
            return logsumexp(log_weights + log_term(self.parts[0], by_component), -1)
        terms = [
            part_last(log_weights, position) + log_term(component, x)
            for position, component in enumerate(self.components())
        ]
        # The floor keeps a point that no component can give at -inf, and not NaN.
        largest = hold(np.maximum(reduce(np.maximum, terms), -1e300))
        return largest + np.log(reduce(operator.add, [np.exp(term - largest) for term in terms]))

    def _log_density(self, x: Node) -> Node:
        support = self.support

        def log_term(component: Distribution, at: Node) -> Node:
            term, own = component._log_density(at), component.support
            return term if own is support else select(own.contains(at), term, -np.inf)

        return self._log_average(log_term, x)

    def _log_tails(self, x: Node) -> Tails:
        return sharpen(
            self._log_average(lambda component, at: component.log_tails(at)[0], x),
            self._log_average(lambda component, at: component.log_tails(at)[1], x),
        )

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        if self.support.discrete or not (self.absorbs_axis and self._is_known() and log_below.is_data):
            return super()._quantile(log_below, log_above)
        # It lies among the components' own quantiles, which spares the search their costly far tails.
        own = self.parts[0]._quantile(log_below[..., None], log_above[..., None])
        return find_quantile(self, log_below, log_above, Interval(-max_last(-own), max_last(own)))

    def _moments(self) -> Moments:
        if self.absorbs_axis and not self.event()[0]:
            means, variances = map(as_node, self.parts[0]._moments())
            mean = sum_last(weighted(self.weights, means))
            spreads = variances + np.where(np.isinf(means), 0.0, (means - mean[..., None]) ** 2)
            return mean, sum_last(weighted(self.weights, spreads))
        return pooled_moments(self.shares(), [component._moments() for component in self.components()])

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        choices, event = np.ravel(draw_positions(rng, self.weights.value, size)), self.event()[0]
        draws = np.empty((choices.size, *event), np.int64 if self.support.kind == "int" else float)
        for position, component in enumerate(self.components()):
            chosen = np.flatnonzero(choices == position)
            draws[chosen] = elements(component, size, chosen).draw(rng, chosen.shape)
        return draws.reshape(size + event)

    def typical(self) -> Node | None:
        """That of the heaviest component, since the mean may fall in a gap."""
        heaviest = max_last(self.weights)[(..., *[None] * len(self.event()[0]))]
        point = None
        for share, component in zip(self.shares(), self.components(), strict=True):
            if (own := component.typical()) is not None:
                point = own if point is None else select(share == heaviest, own, point)
        return point


def _check_components(weights: Node, parts: list[Distribution], is_stacked: bool) -> None:
    count = weights.shape[-1]
    batch, axes = parts[0].batch()
    if is_stacked and batch[-1:] in ((), (1,), (count,)):
        broadcast([last_of(weights), (batch[-1:], axes[-1:])])
    elif is_stacked or len(parts) != count:
        raise ShapeError(
            f"Mixture has {count} weights for {batch[-1] if is_stacked else len(parts)} components. "
            "The last axis of the weights, and of a single distribution's parameters, runs over components."
        )
    if len({part.event()[0] for part in parts}) > 1:
        shapes = " and ".join(str(part.event()[0]) for part in parts)
        raise ShapeError(f"A Mixture's components must give values of one shape, but they give {shapes}.")
    for part in parts:
        if not part.is_proper or not part.is_normalised:
            raise ModelError(
                f"{part!r} is not normalised, so a weight on it means nothing. Use a proper component."
            )
        declared = as_shape(part.placement.get("shape", ()), "shape=")
        if "over" in part.placement or declared not in ((), (count,) * is_stacked):
            raise ModelError("Give shape= or over= to the Mixture, not to its components.")
