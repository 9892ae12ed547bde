"""A user's own distribution over single numbers, from a function that gives its log density."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np

from credent.distributions.base import Distribution, Placement
from credent.distributions.support import Integers, Interval, Support
from credent.errors import ModelError
from credent.graph.axes import Shape
from credent.graph.node import Node, as_node


class Custom(Distribution):
    """`distribution` makes a subclass of this for each function."""

    function: ClassVar[Callable[..., Any]]
    ends: ClassVar[tuple[Any, Any]]
    is_discrete: ClassVar[bool]
    sampler: ClassVar[Callable[..., Any] | None]

    def __init__(self, *args: Any, **keywords: Any) -> None:
        placement: Any = {key: keywords.pop(key) for key in Placement.__annotations__ if key in keywords}
        try:
            bound = inspect.signature(type(self).function).bind(None, *args, **keywords)
        except TypeError as error:
            raise ModelError(f"{self._title()} cannot take these parameters: {error}.") from None
        bound.apply_defaults()
        super().__init__(dict(list(bound.arguments.items())[1:]), placement)

    @property
    def support(self) -> Support:
        lower, upper = (end(**self.parameters) if callable(end) else end for end in self.ends)
        return (Integers if self.is_discrete else Interval)(lower, upper)

    def _log_density(self, x: Node) -> Node:
        return as_node(type(self).function(x, **self.parameters))

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        sampler = type(self).sampler
        if sampler is None:
            raise ModelError(
                f"{self._title()} cannot be drawn from. Define it with draw=lambda rng, size, "
                f"{', '.join(self.parameters)}: ..."
            )
        draws = np.asarray(sampler(rng, size, **{name: node.value for name, node in self.parameters.items()}))
        if draws.shape != size:
            raise ModelError(
                f"{self._title()}'s draw= gave shape {draws.shape}, but was asked for size {size}."
            )
        return draws

    def _only_a_density(self, *args: Any, **keywords: Any) -> NoReturn:
        raise ModelError(
            f"{self._title()} is defined by its density alone, so it has no cdf, quantile, moments, "
            "truncation or censoring. Estimate them from sample(n), or put the bounds in its definition."
        )

    _log_tails = _quantile = _moments = _only_a_density


def distribution(
    *, lower: Any = None, upper: Any = None, discrete: bool = False, draw: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], type[Distribution]]:
    """Make a distribution of a function `(x, parameters...)` that gives its normalised log density.

    A bound is a number, or a function of the parameters. `draw(rng, size, parameters...)` works on arrays.
    """

    def define(function: Callable[..., Any]) -> type[Distribution]:
        traits = {"function": function, "ends": (lower, upper), "is_discrete": discrete, "sampler": draw}
        return type(function.__name__, (Custom,), traits | {"__doc__": function.__doc__})

    return define
