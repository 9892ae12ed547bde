"""What is left of a sequence that was summed or integrated out, so that its filter can be run again."""

from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.graph.evaluate import BATCH_ELEMENTS, evaluate
from credent.graph.node import Node, data, variables_in
from credent.planning.elimination import Elimination


def normal(means: Node, variances: Node) -> Distribution:
    # A state that is known has no spread, which the constructor would refuse.
    law = d.Normal(0.0, sd=1.0)
    law.parameters.update(loc=means, sd=np.sqrt(variances))
    return law


@dataclass(eq=False, kw_only=True)
class Filtered(Elimination):
    # A `System` or a `Chain` of graph values, and what makes a pass of the same as arrays.
    arrays: Any
    pass_of: Callable[[Any], Any]
    # The pass itself, if the arrays depend on no other variable.
    known: Any
    # For a variable, the flat place of each element in a pass's results by (time, element of the state).
    places: Callable[[Node], np.ndarray]
    # The names of those variables that are sequences. Any others are constants, which follow them.
    sequences: list[str]
    # The values that a finite state can take.
    values: np.ndarray | None = None
    # This record's part of the log evidence, if `known`.
    log_total: float = 0.0
    _last_places: dict[Node, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def parents(self) -> list[Node]:
        return variables_in(self.arrays)

    def is_laid_out_as(self, other: "Filtered") -> bool:
        """Whether two known passes have states that mean the same, whatever their numbers of times."""
        mine, theirs = (
            (
                [(node.attr, node.shape[node.attr in each.sequences :]) for node in each.variables],
                each.known.lanes,
                None if each.values is None else each.values.tolist(),
            )
            for each in (self, other)
        )
        return mine == theirs

    def _at_the_end(self, node: Node, size: int) -> tuple[np.ndarray, np.ndarray]:
        """For each element of a last state or a constant, its lane and its place in a state of this size."""
        if node not in self._last_places:
            self._last_places[node] = self.places(node)[-1 if node.attr in self.sequences else ...]
        times, elements = np.divmod(self._last_places[node], size)
        return times // len(self.variables[0]), elements

    def final(self, node: Node, last: Any) -> Distribution:
        """A sequence's last state, or a constant, from `last` in a pass's outcome."""
        if self.values is not None:
            return d.Finite.over(self.values, data(np.exp(last[self._at_the_end(node, 1)[0]])))
        means, roots = last
        at = self._at_the_end(node, means.shape[1])
        return normal(data(means[at]), data(np.square(roots[at]).sum(axis=-1)))

    def final_draws(self, last: Any, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Joint draws of what `final` describes one by one. A sequence keeps an axis for its one time."""
        if self.values is not None:
            (node,) = self.variables
            return {node.attr: self.final(node, last).draw(rng, (count, 1, *node.shape[1:]))}
        (means, roots), found = last, {}
        states = means + np.einsum("lik,dlk->dli", roots, rng.standard_normal((count, *means.shape)))
        for node in self.variables:
            draws = states[:, *self._at_the_end(node, means.shape[1])]
            found[node.attr] = draws[:, None] if node.attr in self.sequences else draws
        return found

    def passes(self, draws: Mapping[Node, np.ndarray]) -> Iterator[Any]:
        """One for each draw of its parents."""
        if self.known is not None:
            yield self.known
            return
        batch = max(1, BATCH_ELEMENTS // sum(part.size for part in self.arrays))
        for start in range(0, max(map(len, draws.values())), batch):
            parts = evaluate(self.arrays, {node: x[start : start + batch] for node, x in draws.items()})
            for at in range(max(map(len, parts))):
                yield self.pass_of(self.arrays._make(part[at % len(part)] for part in parts))


class _Deferred(UserDict):
    def __init__(self, make: Callable[[], dict]) -> None:
        self._make = make

    @cached_property
    def data(self) -> dict:  # type: ignore[override]
        return self._make()


def deferred(make: Callable[[], dict]) -> Any:
    """A dict that is made when first read. Most uses of a long exact sequence never draw it."""
    return _Deferred(make)


def known_pass(arrays: Any, pass_of: Callable[[Any], Any]) -> Any:
    is_known = all(part.is_data for part in arrays)
    return pass_of(arrays._make(part.value for part in arrays)) if is_known else None
