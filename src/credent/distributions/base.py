"""What every distribution shares. A subclass gives its parameters, support, density and draws."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypedDict, Unpack

import numpy as np

from credent.errors import ModelError
from credent.graph.axes import Axes, Shape, broadcast
from credent.graph.clock import data_work
from credent.graph.node import Node, as_node
from credent.graph.structural import expand
from credent.distributions.support import REAL, Requirement, Support


class Placement(TypedDict, total=False):
    """Keywords that every distribution takes, to set the axes of a variable in a model."""

    shape: int | tuple[int, ...]
    over: Any


class Distribution:
    """A distribution whose parameters are graph values: plain numbers, or expressions in a model."""

    # The set that each parameter must lie in. Parameters become attributes of the same names.
    domains: ClassVar[dict[str, Support]] = {}
    # How many trailing axes of a parameter belong to one distribution; 0 where not listed.
    parameter_ranks: ClassVar[dict[str, int]] = {}
    is_proper = True

    def __init__(self, parameters: dict[str, Any], placement: Placement) -> None:
        self.placement = placement
        self.parameters = {name: as_node(value) for name, value in parameters.items()}
        self.batch()
        self.check()

    def __getattr__(self, name: str) -> Node:
        try:
            return self.__dict__["parameters"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'") from None

    # What a subclass defines

    @property
    def support(self) -> Support:
        return REAL

    def _log_density(self, x: Node) -> Node:
        """The normalised log density or mass, given that x is in the support and the parameters are valid."""
        raise NotImplementedError

    def _draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        """Draws of shape `size + event`. The parameters are data here."""
        raise NotImplementedError

    def event(self) -> tuple[Shape, Axes]:
        """The shape of one draw of one distribution: () for a number, (k,) for a vector."""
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

    def requirements(self) -> list[Requirement]:
        return [
            Requirement(
                name,
                self.domains[name].describe(),
                self.domains[name].contains(node),
                node,
                self.domains[name],
            )
            for name, node in self.parameters.items()
        ]

    def check(self) -> None:
        """Raise an error if a parameter that is known breaks a requirement."""
        for requirement in self.requirements():
            with data_work:
                if not requirement.holds.is_data or requirement.holds.value.all():
                    continue
            where = tuple(np.argwhere(~requirement.holds.value)[0]) if requirement.holds.shape else ()
            found = requirement.value.value
            shown = found[where] if found.shape[: len(where)] == requirement.holds.shape else found
            place = f" at position {', '.join(map(str, where))}" if where else ""
            raise ModelError(
                f"{type(self).__name__}'s {requirement.subject} must be {requirement.phrase}, "
                f"but it is {shown}{place}."
            )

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
            valid = valid if requirement.holds.is_data else valid & requirement.holds
        return np.where(
            valid, self.log_kernel(x), np.where(_has_nan(x, len(self.event()[0])), np.nan, -np.inf)
        )

    def draw(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return self._draw(rng, size)


def _has_nan(x: Node, rank: int) -> Node:
    return np.any(np.isnan(x), tuple(range(-rank, 0)))
