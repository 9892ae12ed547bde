"""A distribution whose values beyond a bound are recorded as that bound."""

from typing import Any

import numpy as np

from credent.distributions.base import Distribution, Moments
from credent.distributions.logspace import Tails, select
from credent.distributions.mixture import pooled_moments
from credent.distributions.moments import moments_by_summing
from credent.distributions.support import Integers, Interval, Requirement, bounds_in_order, tighter
from credent.distributions.truncated import Bounded, read_bounds, truncate
from credent.errors import ModelError
from credent.graph.axes import Shape
from credent.graph.node import Node, data


def censor(base: Distribution, lower: Any, upper: Any) -> Distribution:
    bounds = read_bounds("censored", base, lower, upper)
    base._require_proper("has no tails to censor")
    if base.interval().discrete and not isinstance(base.support, Integers):
        raise ModelError(f"{base!r} cannot be censored. Give a Finite the summed probabilities instead.")
    # Bounds that are all infinite still make a Censored, so that the family does not depend on the data.
    return Censored(base, *bounds)


class Censored(Bounded):
    """What `distribution.censored(lower=, upper=)` gives: the base's value, clipped to the bounds."""

    method = "censored"

    @property
    def support(self) -> Interval:
        (lower, upper), whole = self.bounds(), self.base.interval()
        support = whole.restricted(lower, upper)
        # Where a bound lies past the base's far end, every value is recorded as that bound.
        if whole.lower is not None:
            support.lower = tighter(np.minimum, support.lower, upper)
        if whole.upper is not None:
            support.upper = tighter(np.maximum, support.upper, lower)
        return support

    @property
    def has_point_masses(self) -> bool:
        return not self.base.support.discrete

    def requirements(self) -> list[Requirement]:
        own = [bounds_in_order(*Interval(*self.bounds()).ends(), may_meet=False)]
        if self.base.support.discrete:
            own += [
                Requirement(f"{side} bound", "a whole number", bound == np.floor(bound), bound)
                for side, bound in self.parameters.items()
            ]
        return super().requirements() + own

    def _log_mass_from(self, x: Node) -> Node:
        """log P(X >= x), for the base."""
        return self.base.log_tails(self.base.interval().before(x))[1]

    def _log_density(self, x: Node) -> Node:
        (lower, upper), term = self.bounds(), self.base._log_density(x)
        # The tails are taken at x, which is finite in the rows where a bound is not.
        if lower is not None:
            term = select(x <= lower, self.base.log_tails(x)[0], term)
        if upper is not None:
            term = select(x >= upper, self._log_mass_from(x), term)
        return term

    def _log_tails(self, x: Node) -> Tails:
        return self.base.log_tails(x)

    def _clipped(self, x: Node) -> Node:
        return np.clip(x, *self.bounds()) if self.parameters else x

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        return self._clipped(self.base._quantile(log_below, log_above))

    def _moments(self) -> Moments:
        if not self.parameters:
            return self.base._moments()
        if self.support.discrete:
            return moments_by_summing(self)
        lower, upper = Interval(*self.bounds()).ends()
        log_shares = (
            self.base.log_tails(lower)[0],
            self.base.log_mass(lower, upper),
            self._log_mass_from(upper),
        )
        between = truncate(self.base, *self.bounds())._moments()
        return pooled_moments([np.exp(each) for each in log_shares], [(lower, 0.0), between, (upper, 0.0)])

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self._clipped(data(self.base.draw(rng, size))).value.copy()

    def typical(self) -> Node | None:
        centre = self.base.typical()
        return None if centre is None else self._clipped(centre)
