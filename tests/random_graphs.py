"""Random expression graphs whose values stay moderate, so that any visible error is the compiler's."""

import numpy as np
from compiler_checks import Point

from credent.graph.elementwise import expit, softplus
from credent.graph.node import data
from credent.graph.structural import reduce, scatter, take


class RandomGraph:
    def __init__(self, seed, rows, columns):
        self.rng = rng = np.random.default_rng(seed)
        self.shapes = [(), (1,), (columns,), (rows,), (rows, 1), (rows, columns), (2, rows, columns)]
        self.point = Point()
        self.nodes = [self.point(rng.normal(size=self.pick(self.shapes))) for _ in range(4)]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def recent(self):
        return self.nodes[-min(len(self.nodes), self.rng.geometric(0.3))]

    def partner(self, x):
        """A node or some data that broadcasts against x."""
        if self.rng.random() < 0.3:
            return data(self.rng.normal(size=x.shape[self.rng.integers(x.ndim + 1) :]))
        fitting = [
            node
            for node in self.nodes
            if all(a == b or 1 in (a, b) for a, b in zip(node.shape[::-1], x.shape[::-1], strict=False))
            and node.size * x.size < 1e6
        ]
        return self.pick(fitting or [x])

    def positions(self, size, shape):
        index = self.rng.integers(self.rng.integers(1, size + 1), size=shape).ravel()
        counting = np.arange(index.size) % size
        return data(self.pick([index, np.sort(index), counting, size - 1 - counting]).reshape(shape))

    def unary(self, x):
        return self.pick(
            [
                lambda: -x,
                lambda: 0.7 * x,
                lambda: x / 3,
                lambda: np.tanh(x) ** 2,
                lambda: np.exp(np.tanh(x)),
                lambda: np.log(1 + x * x),
                lambda: (2 + np.tanh(x)) ** -1.5,
                lambda: np.log(np.exp(np.tanh(x))),
                lambda: np.log(expit(np.tanh(x))),
                lambda: softplus(x),
                lambda: np.where(x > 0.1, np.sqrt(x), x),
            ]
        )()

    def binary(self, x):
        y = self.partner(x)
        return self.pick(
            [
                lambda: x + y,
                lambda: x - 0.3 * y,
                lambda: x * np.tanh(y),
                lambda: x / (1 + y * y),
                lambda: np.maximum(x, y + 0.37),
                lambda: x * (y > 0.23) + (x < 0.41),
            ]
        )()

    def gather(self, x):
        return take(x, self.positions(x.size, self.pick(self.shapes)))

    def random_gather(self, x):
        return take(x, np.trunc(0.49 * x.size * (1.013 + np.tanh(self.recent()))))

    def spread_out(self, x):
        shape = self.pick(self.shapes)
        parts = [x, self.recent()][: self.rng.integers(1, 3)]
        return scatter(
            [
                (part / part.size**0.5, self.positions(np.prod(shape, dtype=int), part.shape))
                for part in parts
            ],
            shape,
        )

    def reduction(self, x):
        over = [axis for axis in range(x.ndim) if self.rng.random() < 0.6]
        if self.rng.random() < 0.3:
            # A tie would make the derivative depend on rounding.
            return reduce("max", x + self.rng.normal(size=x.shape), over)
        return np.mean(x, tuple(over), keepdims=self.rng.random() < 0.5)

    def rearrangement(self, x):
        x = np.atleast_1d(x)
        return self.pick(
            [
                lambda: x.T,
                lambda: x.ravel(),
                lambda: x[..., ::-1],
                lambda: x[..., 1:] - 0.9 * x[..., :-1] if x.shape[-1] > 1 else x,
                lambda: np.cumsum(x, -1) / x.shape[-1],
                lambda: np.concatenate([x, np.tanh(x[..., :1])], -1),
                lambda: np.broadcast_to(x, (2, *x.shape)) if x.ndim < 3 else x[0],
            ]
        )()

    def product(self, x):
        x = x.ravel()[:40] if x.ndim not in (1, 2) else x
        matrix = self.rng.normal(size=(self.pick(self.shapes[1:-1])[0], x.shape[0])) / x.shape[0] ** 0.5
        return data(matrix) @ x if self.rng.random() < 0.7 else x.T @ data(matrix.T)

    def grow(self, steps):
        moves = [self.unary, self.binary, self.binary, self.binary, self.gather, self.random_gather]
        moves += [self.spread_out, self.reduction, self.reduction, self.rearrangement, self.product]
        for _ in range(steps):
            self.nodes.append(self.pick(moves)(self.recent()))
        return [self.nodes[-1], self.recent(), self.recent()]


def repeated_graph(seed, steps):
    """One random graph, mostly of scalars, built many times over from neighbouring and shared variables."""
    point, roots = Point(), []
    shared, *own = map(point, np.random.default_rng(seed).normal(size=20))
    for at in range(1, len(own)):
        graph = RandomGraph(seed, 3, 2)
        graph.shapes, graph.nodes = [(), (1,), (3,), ()], [shared, own[at - 1], own[at]]
        roots += graph.grow(steps)
    return point, [*roots, np.stack([root.sum() for root in roots]) ** 2]
