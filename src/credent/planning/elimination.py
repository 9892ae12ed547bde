"""The record that a rule leaves when it removes variables: how to draw them back, and what it did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from credent.distributions.base import Distribution
from credent.graph.node import Node, variables_in

if TYPE_CHECKING:
    from credent.planning.sites import Sites


@dataclass(eq=False)
class Elimination:
    """Some variables' joint distribution, given the data and the variables that were still there.

    They are drawn from `expressions` in those variables and in independent noise, which can be compiled.
    One with no expression is drawn from its entry in `conditionals`.
    """

    variables: Sequence[Node]
    # How it was done, as a phrase such as "a Beta prior with a Binomial likelihood".
    reason: str
    expressions: dict[Node, Node] = field(default_factory=dict)
    uniforms: Sequence[Node] = ()
    normals: Sequence[Node] = ()
    # For a variable, what gives its own distribution, element by element, given the variables that were left.
    conditionals: dict[Node, Callable[[], Distribution]] = field(default_factory=dict)
    # Sites and factors that multiply to the normalised joint distribution. `update` uses them as a prior.
    as_prior: Callable[[], "Sites"] | None = None
    verb: str = "integrated out"

    @cached_property
    def parents(self) -> list[Node]:
        roots = [*self.expressions.values()]
        roots += [
            n for v in self.variables if v not in self.expressions for n in self.conditionals[v]().nodes()
        ]
        noise = {*self.uniforms, *self.normals}
        return [node for node in variables_in(roots) if node not in noise]
