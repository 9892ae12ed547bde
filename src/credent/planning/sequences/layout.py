"""How Gaussian sequences and constants make up one state, and an expression's coefficients in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from credent.graph.clock import data_work
from credent.graph.evaluate import evaluate, evaluate_once
from credent.graph.node import Node, data, variables_in
from credent.graph.structural import plain, positions, take
from credent.planning.sequences.forms import at_zero, slope
from credent.planning.sites import Site

# Relative. Products of the same numbers may round differently from row to row.
_ROUNDING = 1e-14


@dataclass
class Layout:
    """Where each element of each member lies in the state, and at what time."""

    sequences: list[Site]
    constants: list[Site]
    is_end_to_end: bool

    @cached_property
    def members(self) -> list[Site]:
        return self.sequences + self.constants

    @cached_property
    def times(self) -> dict[Node, np.ndarray]:
        found = {}
        for node in (site.value for site in self.sequences):
            if self.is_end_to_end:
                found[node] = positions((node.size // len(node), len(node))).T.reshape(node.shape)
            else:
                column = np.arange(len(node), dtype=np.int32).reshape(-1, *(1,) * (node.ndim - 1))
                # Time runs fastest in memory, as NumPy is slow to reduce along a short inner axis.
                found[node] = np.asfortranarray(np.broadcast_to(column, node.shape))
        return found

    @cached_property
    def _elements(self) -> dict[Node, np.ndarray]:
        """For each member, the element of the state that each of its own is, at any one time."""
        found, start = {}, 0
        for node in (site.value for site in self.members):
            shape = (1, *node.shape[1:]) if node in self.times else node.shape
            found[node] = np.zeros(shape, int) if self.is_end_to_end else start + positions(shape)
            start += math.prod(shape)
        return found

    @cached_property
    def size(self) -> int:
        return 1 if self.is_end_to_end else sum(elements.size for elements in self._elements.values())

    @property
    def length(self) -> int:
        node = self.sequences[0].value
        return node.size if self.is_end_to_end else len(node)

    def _spread(self, states: np.ndarray, stand_ins: Mapping[Node, Node]) -> dict[Node, np.ndarray]:
        """The members' values where the state is the same at every time, for each of these states."""
        pairs = [(stand_ins.get(node, node), at) for node, at in self._elements.items()]
        return {node: np.broadcast_to(states[:, at], (len(states), *node.shape)) for node, at in pairs}

    def _repeating_slopes(self, linear: Node, period: int) -> np.ndarray | None:
        """The slopes of the first rows, if each later time's rows repeat them.

        One evaluation finds them, by moving a different element at each time, and one in a direction with no
        pattern confirms them at all times. Without this a long series would need one for each element.
        """
        size, path = self.size, np.zeros((self.length, self.size))
        # Not the first times, as the rows may start a little late.
        path[size : 2 * size] = np.eye(size)

        def moved() -> dict[Node, np.ndarray]:
            spans = {node: slice(at.min(), at.max() + 1) for node, at in self._elements.items()}
            return {node: path[:, span].reshape(node.shape) for node, span in spans.items()}

        start = self.length - linear.size // period
        slopes = evaluate_once(linear, moved()).reshape(-1, period)[size - start : 2 * size - start].T.copy()
        scales = np.abs(slopes).max(axis=0)
        direction = np.sqrt(np.arange(size) + math.pi) / np.where(scales > 0, scales, 1e-100)
        path[:] = direction
        found = evaluate_once(linear, moved()).reshape(-1, period)
        misses = np.array(
            [np.abs(column - own).max() for column, own in zip(found.T, slopes @ direction, strict=True)]
        )
        return slopes if (misses <= _ROUNDING * (np.abs(slopes) @ direction)).all() else None

    def affine(
        self, root: Node, period: int = 0, stand_ins: Mapping[Node, Node] | None = None
    ) -> tuple[Node, Node]:
        """An expression's value at zero, and its slope in each element of the state along a last axis.

        A flat expression whose rows run through the last times, `period` to each, may get one time's slopes.
        `stand_ins` gives variables of fewer times that take the place of sequences.
        """
        units = self._spread(np.eye(self.size), stand_ins or {})
        nodes = {node: node for node in variables_in([root]) if node in units}
        if not nodes:
            return root, data(np.zeros((*root.shape, self.size)))
        linear, zero = slope(root, nodes), at_zero(nodes)
        if not set(variables_in([linear])) <= nodes.keys():
            steps = ({node: data(units[node][at]) for node in nodes} for at in range(self.size))
            slopes = [zero(slope(root, step))[..., None] for step in steps]
            return zero(root), slopes[0] if len(slopes) == 1 else np.concatenate(slopes, -1)
        with data_work:
            is_long = period and self.size > 2 and self.length > 2 * self.size and not self.constants
            is_long = is_long and self.length - root.size // period <= self.size
            if is_long and (repeating := self._repeating_slopes(linear, period)) is not None:
                return zero(root), data(repeating)
            found = np.broadcast_to(evaluate([linear], units)[0], (self.size, *root.shape))
            return zero(root), data(np.moveaxis(found, 0, -1))

    def places(self, node: Node) -> np.ndarray:
        """Where a member's elements lie in an array by (time, element), laid out flat."""
        return np.int64(self.size) * self.times.get(node, 0) + self._elements[node]

    def part(self, path: Node, node: Node) -> Node:
        """A member's part of such an array."""
        is_all = len(self.members) == 1 and not self.is_end_to_end
        return plain(path, node.shape) if is_all else take(path, data(self.places(node)))
