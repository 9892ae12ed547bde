"""What every distribution shares. A subclass gives its parameters, support, density, tails and draws."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypedDict

import numpy as np

from credent import upward
from credent.distributions.inversion import find_quantile
from credent.distributions.last_axis import all_last
from credent.distributions.logspace import LOG_HALF, Tails, known_false, known_true, select
from credent.distributions.showing import show, show_keywords
from credent.distributions.support import REAL, Integers, Interval, Requirement, Support
from credent.distributions.usage import explaining
from credent.errors import DataError, ModelError, ShapeError
from credent.graph.axes import PLAIN, Axes, Shape, broadcast
from credent.graph.node import Node, as_node, data
from credent.graph.structural import expand
from credent.seeds import resolve_seed

# A mean and a variance, as numbers or graph values.
Moments = tuple[Any, Any]
# A cdf near 1 may have been rounded up, which must not push quantile(cdf(k)) on to k + 1.
_JUST_UNDER_ONE = 1.0 - 2.0**-52


class Placement(TypedDict, total=False):
    """Keywords that every distribution takes, to set the axes of a variable in a model."""

    shape: int | tuple[int, ...]
    over: Any


class Distribution:
    """A distribution whose parameters are graph values: plain numbers, or expressions in a model."""

    # How to call the constructor, for error messages.
    usage: ClassVar[str]
    # The set that each parameter must lie in. Parameters become attributes of the same names.
    domains: ClassVar[dict[str, Support]] = {}
    # How many trailing axes of a parameter belong to one distribution; 0 where not listed.
    parameter_ranks: ClassVar[dict[str, int]] = {}
    # The user's word for a parameter, where a method already has that name.
    spelled: ClassVar[dict[str, str]] = {}
    # The smallest log probability that `_quantile` can invert.
    quantile_reach: ClassVar[float] = -np.inf
    # Whether `shape=` was given before the last axis became the distribution's own, and so ends with it.
    event_is_placed: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "usage" in vars(cls):
            cls.__init__ = explaining(cls, cls.__init__)  # type: ignore[method-assign]

    # Whether a draw is made entry by entry in Python, so that it pays to make many together.
    is_drawn_in_steps = False

    def __init__(self, parameters: dict[str, Any], placement: Placement) -> None:
        self.placement = placement
        self.parameters = {name: self._numeric(name, value) for name, value in parameters.items()}
        self.batch()
        self.check()

    def __getattr__(self, name: str) -> Node:
        try:
            return self.__dict__["parameters"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'") from None

    def __repr__(self) -> str:
        shown = {self.spelled.get(name, name): node for name, node in self.parameters.items()}
        return f"{type(self).__name__}({show_keywords(shown | dict(self.placement))})"

    # What a subclass defines

    @property
    def support(self) -> Support:
        return REAL

    @property
    def is_proper(self) -> bool:
        return True

    @property
    def is_normalised(self) -> bool:
        """False where the density of a proper distribution leaves out a constant that cannot be had."""
        return True

    @property
    def has_point_masses(self) -> bool:
        """Whether a continuous distribution gives some single values a probability of their own."""
        return False

    def _log_density(self, x: Node) -> Node:
        """The normalised log density or mass, given that x is in the support and the parameters are valid."""
        raise NotImplementedError

    def _log_tails(self, x: Node) -> Tails:
        """log P(X <= x) and log P(X > x), given that neither is decided by the bounds of the support."""
        raise NotImplementedError

    def _quantile(self, log_below: Node, log_above: Node) -> Node:
        """The least x that leaves these two tails. Without a closed form it is searched for."""
        return find_quantile(self, log_below, log_above, self.interval())

    def _moments(self) -> Moments:
        """The mean and the variance: infinite where they diverge, NaN where they are undefined."""
        raise NotImplementedError

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        """Draws of shape `size + event`. The parameters are data here."""
        raise NotImplementedError

    def event(self) -> tuple[Shape, Axes]:
        """The shape of one draw of one distribution: a number's (), a vector's (k,), a matrix's (k, k)."""
        return (), ()

    def typical(self) -> Node | None:
        """A point well inside the support and near the bulk of the mass, from which sampling starts."""
        return None

    def location_scale(self) -> tuple[Node, Node] | None:
        """Where the unconstrained coordinate has a location and a scale that are parameters, those two."""
        return None

    # What the rest of the library calls

    def batch(self) -> tuple[Shape, Axes]:
        """The shape to which the parameters broadcast."""
        kept = [
            (node, node.ndim - self.parameter_ranks.get(name, 0)) for name, node in self.parameters.items()
        ]
        return broadcast([(node.shape[:rank], node.axes[:rank]) for node, rank in kept])

    def nodes(self) -> list[Node]:
        """Every graph value that the distribution depends on."""
        return list(self.parameters.values())

    def map(self, function: Callable[[Node, int], Node]) -> Self:
        """The same distribution with each parameter replaced by `function(parameter, its own rank)`."""
        mapped = copy.copy(self)
        mapped.parameters = {
            name: function(node, self.parameter_ranks.get(name, 0)) for name, node in self.parameters.items()
        }
        return mapped

    def up_to_a_constant(self) -> Self:
        """The same distribution, free to leave a costly constant out of its density, as a sampler allows."""
        return self

    def requirements(self) -> list[Requirement]:
        """The conditions on the parameters. Each holds or fails for every element of the batch."""
        return [
            Requirement.within(self.spelled.get(name, name), node, self.domains[name])
            for name, node in self.parameters.items()
            if name in self.domains
        ]

    def check(self) -> None:
        """Raise an error if a parameter that is known breaks a requirement."""
        for requirement in self.requirements():
            requirement.enforce(self._title())

    def log_kernel(self, x: Node) -> Node:
        """The log density with no check of x or of the parameters, one term for each value in x."""
        term, rank = as_node(self._log_density(x)), x.ndim - len(self.event()[0])
        return expand(
            term, *broadcast([(term.shape, term.axes), (x.shape[:rank], x.axes[:rank]), self.batch()])
        )

    def log_density(self, x: Node) -> Node:
        """The log density, which is -inf outside the support and where a parameter is not valid."""
        valid = self.support.contains(x)
        for requirement in self.requirements():
            valid = valid if known_true(requirement.holds) else valid & requirement.holds
        is_number = x == x
        for _ in self.event()[0]:
            is_number = all_last(is_number)
        return np.where(valid, self.log_kernel(x), np.where(is_number, -np.inf, np.nan))

    def interval(self) -> Interval:
        """The support of a distribution over single numbers."""
        if self.event()[0] or not isinstance(self.support, Interval):
            raise ModelError(
                f"{self._title()} is a distribution over vectors or matrices, so it has no cdf, quantile or "
                "truncation. Draw from it with sample(n) and summarise the draws."
            )
        return self.support

    def log_tails(self, x: Node) -> Tails:
        """log P(X <= x) and log P(X > x), for any x."""
        support = self.interval()
        x = np.floor(x) if isinstance(support, Integers) else x
        lower, upper = support.ends()
        # A random x is finite, so it needs no test against a bound that is absent.
        is_under = is_over = data(False)
        if x.is_data or support.lower is not None:
            is_under = x < lower if support.discrete or self.has_point_masses else x <= lower
        if x.is_data or support.upper is not None:
            is_over = x >= upper
        below, above = self._log_tails(x)
        return (
            select(is_under, -np.inf, select(is_over, 0.0, below)),
            select(is_under, 0.0, select(is_over, -np.inf, above)),
        )

    def log_mass(self, lower: Node | None, upper: Node | None) -> Node:
        """log P(lower < X <= upper), as a difference within whichever tail keeps its precision."""
        if lower is None:
            return data(0.0) if upper is None else self.log_tails(upper)[0]
        below_start, above_start = self.log_tails(lower)
        if upper is None:
            return above_start
        below_end, above_end = self.log_tails(upper)
        is_high = below_start > LOG_HALF
        larger, smaller = select(is_high, above_start, below_end), select(is_high, above_end, below_start)
        return select(larger <= smaller, -np.inf, larger + np.log(-np.expm1(smaller - larger)))

    def draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        """Draws of shape `size + event`. The parameters must be data that broadcast to `size`."""
        self._require_proper("cannot be drawn from")
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            draws = np.asarray(self._draw(rng, size))
        return draws.astype(np.int64 if self.support.kind == "int" else float, copy=False)

    # What users call. Plain numbers give NumPy values, and the values of a model give graph values.

    def truncated(self, lower: Any = None, upper: Any = None) -> Distribution:
        """This distribution, given that its value lies between the bounds, both included."""
        return upward.truncate(self, lower, upper)

    def censored(self, lower: Any = None, upper: Any = None) -> Distribution:
        """This distribution's value, recorded as the bound wherever it lies beyond one."""
        return upward.censor(self, lower, upper)

    def ordered(self) -> Distribution:
        """This distribution, given that its values increase along the last axis."""
        return upward.order(self)

    def logpdf(self, x: Any) -> Any:
        """The log density, or for a discrete distribution the log mass."""
        point, event = as_node(x), self.event()[0]
        if not self.is_normalised:
            raise ModelError(
                f"The normalising constant of {self!r} cannot be computed, so it has no logpdf. "
                "It can still be a prior in a model."
            )
        if point.shape[point.ndim - len(event) :] != event:
            values = f"vectors of length {event[0]}" if len(event) == 1 else f"matrices of shape {event}"
            raise ShapeError(f"{self._title()} is over {values}, but x has shape {point.shape}.")
        if self.support.kind == "int" and point.is_data and not known_false(cut := point > np.floor(point)):
            raise DataError(
                f"{self._title()} gives whole numbers, but x holds {point.value[cut.value][0]}. "
                "Round the value if it is a count, or use a continuous distribution."
            )
        return self._answer(self.log_density(point), x)

    def logcdf(self, x: Any) -> Any:
        """log P(X <= x)."""
        return self._answer(self._tail(x, 0), x)

    def logsf(self, x: Any) -> Any:
        """log P(X > x)."""
        return self._answer(self._tail(x, 1), x)

    def cdf(self, x: Any) -> Any:
        """P(X <= x)."""
        return self._answer(np.exp(self._tail(x, 0)), x)

    def quantile(self, p: Any) -> Any:
        """The least x with P(X <= x) >= p. At 0 and 1 it is the bounds of the support."""
        self._require_proper("has no quantiles")
        level, (lower, upper) = as_node(p), self.interval().ends()
        if level.is_data and not known_false(wrong := (level < 0) | (level > 1)):
            raise DataError(f"quantile takes probabilities from 0 to 1, not {level.value[wrong.value][0]}.")
        # The ends are known, and searching for them would be slow.
        inner = select((level > 0) & (level < 1), level, 0.5) if level.is_data else level
        if self.support.discrete:
            inner = inner * _JUST_UNDER_ONE
        x = self._quantile(np.log(inner), np.log1p(-inner))
        if level.is_data:
            x = select(level == 0, lower, select(level == 1, upper, x))
        return self._answer(self._at_each(level, x), p)

    def mean(self) -> Any:
        """The mean: infinite where it diverges, NaN where it is undefined."""
        return self._moment(0)

    def var(self) -> Any:
        """The variance, of each element if the values are vectors."""
        return self._moment(1)

    def sample(self, n: int | Shape = (), seed: Any = None) -> Any:
        """n independent draws, along a new first axis. Without n, one draw."""
        if not all(node.is_data for node in self.nodes()) or "over" in self.placement:
            raise ModelError(
                f"This {self._title()} belongs to a model, so it cannot be sampled alone. "
                "Assign it (m.x = ...) and call simulate() on the problem."
            )
        declared, event = as_shape(self.placement.get("shape", ()), "shape="), self.event()[0]
        if event and declared[-len(event) :] == event and (self.event_is_placed or declared != event):
            declared = declared[: -len(event)]
        batch, _ = broadcast([self.batch(), (declared, (PLAIN,) * len(declared))])
        seed = resolve_seed(seed) if isinstance(seed, str | float | int) else seed
        draws = self.draw(np.random.default_rng(seed), as_shape(n, "The number of draws") + batch)
        return draws if draws.shape else draws.item()

    def _title(self) -> str:
        return type(self).__name__

    def _numeric(self, name: str, value: Any) -> Node:
        node, rank = as_node(value), self.parameter_ranks.get(name, 0)
        subject = f"{self._title()}'s {self.spelled.get(name, name)}"
        if node.kind == "label":
            raise ModelError(f"{subject} must be numbers, but it is {show(node)}.")
        if node.ndim < rank or 0 in node.shape[node.ndim - rank :]:
            needed = "a vector" if rank == 1 else "a matrix"
            raise ShapeError(f"{subject} must be {needed}, but it has shape {node.shape}.")
        return node

    def _checked(self, name: str, value: Any, domain: Support) -> Node:
        """A parameter that is about to be converted, checked while it still has the user's name."""
        node = self._numeric(name, value)
        if node.is_data:
            Requirement.within(name, node, domain).enforce(self._title())
        return node

    def _require_proper(self, consequence: str) -> None:
        if not self.is_proper:
            raise ModelError(
                f"{self!r} is improper, so it {consequence}. Use a proper distribution, "
                "such as a wide Normal, or give it both bounds with .truncated(lower, upper)."
            )

    def _tail(self, x: Any, side: int) -> Node:
        self._require_proper("has no cdf")
        point = as_node(x)
        return self._at_each(point, self.log_tails(point)[side])

    def _at_each(self, argument: Node, result: Node) -> Node:
        """A result with one float for each argument and distribution, and NaN where the argument is."""
        result = select(argument != argument, np.nan, result) if argument.is_data else result
        shape, axes = broadcast([(argument.shape, argument.axes), self.batch()])
        return expand(result if result.kind == "float" else result * 1.0, shape, axes)

    def _moment(self, order: int) -> Any:
        self._require_proper("has no mean or variance")
        (batch, batch_axes), (event, event_axes) = self.batch(), self.event()
        return self._answer(
            expand(as_node(self._moments()[order]) * 1.0, batch + event, batch_axes + event_axes)
        )

    def _answer(self, result: Node, argument: Any = None) -> Any:
        is_plain = all(node.is_data and not node.attr.inputs for node in (result, *self.nodes()))
        if isinstance(argument, Node) or not is_plain:
            return result
        return result.value.copy() if result.shape else float(result.value)


def as_shape(sizes: Any, subject: str) -> Shape:
    """A length or a tuple of lengths, as a tuple."""
    shape = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    if not all(hasattr(size, "__index__") and int(size) >= 0 for size in shape):
        raise ModelError(f"{subject} must be a whole number that is not negative, but it is {sizes!r}.")
    return tuple(map(int, shape))
