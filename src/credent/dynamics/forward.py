"""The forward algorithm, on graph values, and on numbers where every parameter is known."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from credent.compiler.calls import Call
from credent.compiler.native import Kernel
from credent.dynamics import forward_kernels
from credent.dynamics.primitives import register, run, stored_gradient
from credent.dynamics.unrolling import unrolled
from credent.graph.axes import Shape
from credent.graph.node import Node, data


class Chain(NamedTuple):
    """A path's log weight is the sum of those of its moves and of its states.

    The methods take `kinds`, which gives each transition's place in `log_moves`.
    """

    # By (kind, from, to).
    log_moves: Any
    # By (state, time).
    log_weights: Any

    def _with_route(self, kinds: np.ndarray, repeats: np.ndarray | None = None) -> list[Node]:
        return [*self, *map(data, _route(kinds, repeats))]

    def log_total(self, kinds: np.ndarray, repeats: np.ndarray | None = None) -> Node:
        """The log of the sum of the weights of all paths.

        Where sequences lie end to end, `repeats` says for each time how often its sequence counts.
        """
        return run("forward_backward", self._with_route(kinds, repeats), [0])[0][0]

    def shares(self, kinds: np.ndarray) -> Node:
        """The probability of each state at each time, by (state, time)."""
        return run("forward_backward", self._with_route(kinds), [2])[0]

    def path(self, kinds: np.ndarray, levels: Node) -> Node:
        """A draw of the position of the state at each time, from one uniform number a time."""
        return run("sample_backwards", [*self._with_route(kinds), levels], [0])[0]


def _route(kinds: np.ndarray, repeats: np.ndarray | None = None) -> forward_kernels.Route:
    return forward_kernels.Route(kinds * 1.0, np.ones(len(kinds) + 1) if repeats is None else repeats * 1.0)


def _call(kernel: Kernel, node: Node, results: list[Shape]) -> Call:
    moves, (size, length) = node.args[0].shape, node.args[1].shape

    def grouped(arrays: list[np.ndarray]) -> tuple:
        route, work = forward_kernels.Route(*arrays[2:4]), forward_kernels.Work(*arrays[-3:])
        return *arrays[:2], route, *arrays[4:-3], work

    shapes = [*(arg.shape for arg in node.args), *results, moves, (length, size), (length, size)]
    return Call(kernel, shapes, (unrolled(size),), 5.0 + size, grouped)


register(
    "forward_backward",
    lambda node: _call(forward_kernels.forward_backward, node, [(1,), *(arg.shape for arg in node.args[:2])]),
    stored_gradient,
)
register(
    "sample_backwards", lambda node: _call(forward_kernels.sample_backwards, node, [node.args[-1].shape])
)


class FinitePass:
    """A chain of plain arrays, which holds `lanes` sequences of equal length laid end to end."""

    def __init__(self, chain: Chain, kinds: np.ndarray, lanes: int = 1) -> None:
        self.chain, self.lanes = Chain(*(np.ascontiguousarray(part, float) for part in chain)), lanes
        self._route, (self._size, self._length) = _route(kinds), chain.log_weights.shape

    @cached_property
    def _run(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The log total, then by (time, state) filtered log probabilities and smoothed probabilities."""
        (moves, weights), total = self.chain, np.empty(1)
        work = forward_kernels.Work(np.empty_like(moves), *np.empty((2, self._length, self._size)))
        counts, shares = np.empty_like(moves), np.empty_like(weights)
        in_logs = forward_kernels.forward_backward(
            *self.chain, self._route, total, counts, shares, work, unrolled(self._size)
        )
        with np.errstate(all="ignore"):
            logs = work.filtered if in_logs else np.log(work.filtered)
            return float(total[0]), logs - np.logaddexp.reduce(logs, axis=1, keepdims=True), shares.T

    @property
    def outcome(self) -> tuple[float, np.ndarray]:
        """The log total, and the log probabilities of each lane's last state."""
        span = self._length // self.lanes
        return self._run[0], self._run[1][span - 1 :: span]

    def filtered(self) -> np.ndarray:
        return np.exp(self._run[1])

    def smoothed(self) -> np.ndarray:
        return self._run[2]

    def most_probable(self) -> np.ndarray:
        """The position of the state at each time."""
        scores, path = self.chain.log_weights.T.copy(), np.empty(self._length, np.int64)
        choices = np.empty(scores.shape, np.int32)
        forward_kernels.viterbi(self.chain.log_moves, self._route.kinds, scores, choices, path)
        return path

    def restarted(self, last: np.ndarray, time: int) -> "FinitePass":
        """From this time on, which is not the first, with another outcome's `last` as each lane's state."""
        size, lanes = self._size, self.lanes
        weights = self.chain.log_weights.reshape(size, lanes, -1)[..., time:].copy()
        weights[..., 0] += last.T
        kinds = np.append(self._route.kinds, 0).reshape(lanes, -1)[:, time:].ravel()[:-1]
        return FinitePass(Chain(self.chain.log_moves, weights.reshape(size, -1)), kinds, lanes)
