"""The forward algorithm, on graph values."""

from typing import NamedTuple

import numpy as np

from credent.compiler.calls import Call
from credent.compiler.native import Kernel
from credent.dynamics import forward_kernels
from credent.dynamics.primitives import register, run, stored_gradient
from credent.dynamics.unrolling import unrolled
from credent.graph.axes import Shape
from credent.graph.node import Node


class Chain(NamedTuple):
    """A path's log weight is the sum of those of its moves and of its states."""

    # By (transition, from, to). A single entry serves every transition.
    log_moves: Node
    # By (state, time).
    log_weights: Node

    def log_total(self) -> Node:
        """The log of the sum of the weights of all paths."""
        return run("forward_backward", self, [0])[0][0]

    def shares(self) -> Node:
        """The probability of each state at each time, by (state, time)."""
        return run("forward_backward", self, [2])[0]

    def path(self, levels: Node) -> Node:
        """A draw of the position of the state at each time, from one uniform number a time."""
        return run("sample_backwards", [*self, levels], [0])[0]


def _call(kernel: Kernel, node: Node, results: list[Shape]) -> Call:
    moves, (size, length) = node.args[0].shape, node.args[1].shape

    def grouped(arrays: list[np.ndarray]) -> tuple:
        return *arrays[:-3], forward_kernels.Work(*arrays[-3:])

    shapes = [*(arg.shape for arg in node.args), *results, moves, (length, size), (length, size)]
    return Call(kernel, shapes, (unrolled(size),), 5.0 + size, grouped)


register(
    "forward_backward",
    lambda node: _call(forward_kernels.forward_backward, node, [(1,), *(arg.shape for arg in node.args)]),
    stored_gradient,
)
register("sample_backwards", lambda node: _call(forward_kernels.sample_backwards, node, [node.args[2].shape]))
