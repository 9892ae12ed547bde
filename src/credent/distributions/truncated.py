"""A distribution, given that its value lies between two bounds."""

from typing import Any, ClassVar

import numpy as np

from credent.distributions.base import Distribution, Moments
from credent.distributions.compound import Compound, draw_by_rejection
from credent.distributions.flat import Uniform
from credent.distributions.inversion import find_quantile, inverted_draws
from credent.distributions.logspace import Tails, known_false, select, sharpen
from credent.distributions.mixture import Mixture, pooled_moments
from credent.distributions.moments import moments_by_quadrature, moments_by_summing
from credent.distributions.showing import show_keywords
from credent.distributions.support import Interval, Requirement, as_bound, bounds_in_order, tighter
from credent.errors import ModelError
from credent.graph.axes import Shape
from credent.graph.node import Node, as_node, data


def read_bounds(method: str, base: Distribution, lower: Any, upper: Any) -> tuple[Node | None, Node | None]:
    if lower is None and upper is None:
        raise ModelError(
            f"{method}() needs a bound. Write .{method}(lower=..., upper=...), with one or both."
        )
    return (
        as_bound(None if lower is None else base._numeric("lower bound", lower), -np.inf),
        as_bound(None if upper is None else base._numeric("upper bound", upper), np.inf),
    )


def truncate(base: Distribution, lower: Any, upper: Any) -> Distribution:
    lower, upper = read_bounds("truncated", base, lower, upper)
    if isinstance(base, Truncated):
        earlier_lower, earlier_upper = base.bounds()
        lower, upper = tighter(np.maximum, earlier_lower, lower), tighter(np.minimum, earlier_upper, upper)
        base = base.base
    truncated = Truncated(base, lower, upper)
    if not base.is_proper and truncated.support.is_bounded():
        return Uniform(*truncated.support.ends(), **base.placement)
    if truncated.support.discrete and all(node.is_data for node in truncated.nodes()):
        # The bounds can be in order and still fall between two values.
        truncated.log_normaliser()
    return truncated if truncated.parameters else base


class Bounded(Compound):
    """What `base.method(lower=, upper=)` gives. Its parameters are the bounds that it has."""

    method: ClassVar[str]

    def __init__(self, base: Distribution, lower: Node | None, upper: Node | None) -> None:
        bounds = {name: bound for name, bound in (("lower", lower), ("upper", upper)) if bound is not None}
        super().__init__([base], bounds, base.placement, absorbs_axis=False)

    def __repr__(self) -> str:
        return f"{self.base!r}.{self.method}({show_keywords(self.parameters)})"

    def _title(self) -> str:
        return f"{type(self).__name__} {self.base._title()}"

    @property
    def base(self) -> Distribution:
        return self.parts[0]

    def bounds(self) -> tuple[Node | None, Node | None]:
        return self.parameters.get("lower"), self.parameters.get("upper")


class Truncated(Bounded):
    """What `distribution.truncated(lower=, upper=)` gives."""

    method = "truncated"

    @property
    def support(self) -> Interval:
        return self.base.interval().restricted(*self.bounds())

    @property
    def is_proper(self) -> bool:
        return self.base.is_proper

    def requirements(self) -> list[Requirement]:
        support = self.support
        in_order = bounds_in_order(*support.ends(), may_meet=support.discrete)
        can_fail = in_order.holds.is_data or (support.lower is not None and support.upper is not None)
        return super().requirements() + [in_order] * can_fail

    def _cuts(self) -> tuple[Node | None, Node | None]:
        """The points between which the base's cdf rises by the mass that is kept."""
        lower, upper = self.bounds()
        return None if lower is None else self.base.interval().before(lower), upper

    def log_normaliser(self) -> Node:
        """The log of the base's probability between the bounds."""
        log_mass = self.base.log_mass(*self._cuts()) if self.is_proper else data(0.0)
        if log_mass.is_data and not known_false(log_mass == -np.inf):
            raise ModelError(f"{self!r} has no probability between its bounds. Widen them.")
        return log_mass

    def _log_density(self, x: Node) -> Node:
        return self.base._log_density(x) - self.log_normaliser()

    def _log_tails(self, x: Node) -> Tails:
        (start, end), log_mass = self._cuts(), self.log_normaliser()
        return sharpen(self.base.log_mass(start, x) - log_mass, self.base.log_mass(x, end) - log_mass)

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        (start, end), log_mass, support = self._cuts(), self.log_normaliser(), self.support
        below, above = sharpen(
            np.logaddexp(log_below + log_mass, -np.inf if start is None else self.base.log_tails(start)[0]),
            np.logaddexp(log_above + log_mass, -np.inf if end is None else self.base.log_tails(end)[1]),
        )
        if support.discrete:
            return find_quantile(self.base, below, above, support)
        x = np.clip(self.base._quantile(below, above), support.lower, support.upper)
        is_out_of_reach = np.minimum(below, above) < self.base.quantile_reach
        if not is_out_of_reach.is_data or known_false(is_out_of_reach):
            return x
        # The other elements get an interval of one point, so they cost the search nothing.
        within = Interval(*(select(is_out_of_reach, bound, x) for bound in support.ends()))
        return find_quantile(self.base, below, above, within)

    def _moments(self) -> Moments:
        if self.support.discrete:
            return moments_by_summing(self)
        if isinstance(self.base, Mixture):
            return self._mixture_moments(self.base)
        mean, variance = moments_by_quadrature(self)
        # A moment that the base lacks is still lacking while one of its tails remains.
        lacks_mean, lacks_variance = (~np.isfinite(as_node(moment)) for moment in self.base._moments())
        lower, upper = self.support.ends()
        pull = select(upper == np.inf, np.inf, 0.0) + select(lower == -np.inf, -np.inf, 0.0)
        has_tail = pull != 0
        return select(lacks_mean & has_tail, pull, mean), select(
            lacks_variance & has_tail, abs(pull), variance
        )

    def _mixture_moments(self, mixture: Mixture) -> Moments:
        """Component by component, because the quantile function leaps across the gaps between them."""
        shares, moments = [], []
        for weight, component in zip(mixture.shares(), mixture.components(), strict=True):
            share = weight * np.exp(component.log_mass(*self._cuts()) - self.log_normaliser())
            if not known_false(share > 0):
                shares.append(share)
                moments.append(truncate(component, *self.bounds())._moments())
        return pooled_moments(shares, moments)

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return draw_by_rejection(
            self,
            size,
            lambda remaining, shape: remaining.base.draw(rng, shape),
            lambda remaining, count: inverted_draws(remaining, rng, (count,)),
        )

    def typical(self) -> Node | None:
        support, centre = self.support, self.base.typical()
        nearest = np.clip(data(0.0) if centre is None else centre, support.lower, support.upper)
        if support.discrete:
            return nearest if not known_false(support.contains(nearest)) else None
        # The reciprocal of the density is the length over which the mass is spread, in a far tail too.
        lower, upper = support.ends()
        margin = 0.5 * np.minimum(np.exp(-self._log_density(nearest)), upper - lower)
        return np.clip(nearest, lower + margin, upper - margin)
