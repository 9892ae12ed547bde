"""Learned centring for a sequence x[t] = a x[t - 1] + c + s z[t], in which z has a standard form.

As for group effects, suppose that the rest of the model pulls on each state as exp(h x - q x² / 2) would.
Passing those pulls backwards gives each state the precision Q and the pull H of its own and all later
times, and the coordinate u is its standard score given the state before, whose step has mean m:

    z = w (u + w s (H - Q m)),    w = 1 / sqrt(1 + Q s²).

So where the pulls are right, the coordinates are independent standard normals whatever s is.
"""

import numpy as np

from credent.distributions.base import Distribution
from credent.dynamics.recurrences import elementwise_linear, information
from credent.graph.axes import Shape
from credent.graph.derivative import gradient
from credent.graph.node import Node, variable
from credent.graph.structural import plain
from credent.planning.centring import Window, held_pull
from credent.planning.offsets import Settings


def _delayed(x: Node) -> Node:
    return np.concatenate([np.zeros((1, x.shape[1])), x[:-1]])


def _advanced(x: Node) -> Node:
    return np.concatenate([x[1:], np.zeros((1, x.shape[1]))])


class CentredSequence:
    """The coordinates are the last elements of `free`. Arrays are by (time, chain), and a[0] plays no part.

    `standards` gives, for each stretch of times in turn, the standard form of z and the states' shape.
    """

    def __init__(
        self, free: Node, a: Node, c: Node, s: Node, standards: list[tuple[Distribution, Shape]]
    ) -> None:
        self.free, self._shape = free, c.shape
        u = plain(free[free.size - c.size :], c.shape)
        self.precision, self.pull = self.settings = [
            variable(name, c.shape) for name in ("precision", "pull")
        ]
        known = information(self.precision, (a * a)[1:], (s * s)[1:])
        kept = 1.0 / (1.0 + known * s * s)
        self._links, self._spread = a * kept, s * np.sqrt(kept)
        pulls = elementwise_linear(
            self._links[1:], self.pull - _advanced(self._links * known * c), backwards=True
        )
        self._shift = kept * (c + s * s * pulls)
        self.value = elementwise_linear(self._links[1:], self._shift + self._spread * u)
        self.score = np.sqrt(kept) * u + kept * s * (pulls - known * (a * _delayed(self.value) + c))
        self.log_jacobians = [0.5 * np.log(kept)]
        self.prior_terms, start = [], 0
        for standard, shape in standards:
            self.prior_terms.append(standard.log_kernel(plain(self.score[start : start + shape[0]], shape)))
            start += shape[0]

    def learn(self, window: Window) -> Settings:
        centring, stop = window.centring, window.centring.columns[self.free].stop
        size, probes = self.precision.size, window.draws[window.probes]
        columns, given = slice(stop - size, stop), variable("given", self._shape)

        def at(
            node: Node, draws: np.ndarray, vectors: np.ndarray, settings: Settings | None = None
        ) -> np.ndarray:
            return centring.at([node], draws, {given: vectors.reshape(-1, *self._shape)} | (settings or {}))[
                0
            ]

        # Given the other variables, x is linear in u, and these two carry steps and gradients between them.
        step_in_u = (given - self._links * _delayed(given)) / self._spread
        gradient_in_x = given / self._spread - _advanced(self._links * given / self._spread)
        (of_prior,) = gradient(sum(map(np.sum, self.prior_terms)), [self.free])

        def slopes_of_the_rest(draws: np.ndarray) -> np.ndarray:
            rest = (
                window.sampler.evaluate(draws)[1][:, columns] - centring.at([of_prior], draws)[0][:, -size:]
            )
            return at(gradient_in_x, draws, rest)

        nudges, stepped = window.nudges(size), probes.copy()
        stepped[:, columns] += at(step_in_u, probes, nudges)
        slopes, (value,) = slopes_of_the_rest(probes), centring.at([self.value], window.draws)
        precision = np.maximum(((slopes - slopes_of_the_rest(stepped)) / nudges).mean(axis=0), 0.0)
        pull = held_pull((slopes + precision * value[window.probes]).mean(axis=0), precision, value)
        learned = {self.precision: precision.reshape(self._shape), self.pull: pull.reshape(self._shape)}
        new = {node: setting[None] for node, setting in learned.items()}
        moved = at(step_in_u - self._shift / self._spread, window.draws, value, new)
        if not np.isfinite(moved).all():
            return {}
        window.moved[:, columns] = moved
        return learned
