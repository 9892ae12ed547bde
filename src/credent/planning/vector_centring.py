"""Learned centring for normal vectors, x = m + R z, where R is a triangular root of the covariance."""

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.multivariate_normal import MultivariateNormal
from credent.graph.axes import PLAIN
from credent.graph.linalg import cholesky, solve_lower
from credent.graph.node import Node, data, variable
from credent.graph.structural import reshape
from credent.planning.centring import Centred, Learner, Window, held_pull
from credent.planning.offsets import Settings
from credent.planning.pseudo_distributions import Rotated, times_rows

# The code for a vector that is taken element by element grows as the square of its length.
_LONGEST_UNROLLED = 5


def is_random_normal_vector(distribution: Distribution) -> bool:
    is_normal = type(distribution) in (MultivariateNormal, Rotated)
    return is_normal and not all(node.is_data for node in distribution.nodes())


def _unlabelled(node: Node) -> Node:
    return reshape(node, node.shape, (PLAIN,) * node.ndim)


def _solve(factor: Node, vector: Node, transposed: bool = False) -> Node:
    return solve_lower(factor, vector[:, None], transposed)[:, 0]


class CentredWhole:
    """One long vector, such as a Gaussian process, whose elements all feel each other's data.

    This is the scalar scheme in matrices: z = inv(C)' (u + inv(C) R' (h - q m)), with C C' = I + R' q R.
    It costs a second factorisation a step.
    """

    def __init__(self, free: Node, mean: Node, root: Node) -> None:
        self.free = free
        self.precision, self.pull = self.settings = [
            variable(name, free.shape) for name in ("precision", "pull")
        ]
        self._root = root
        self._factor = cholesky(np.eye(free.size) + root.T @ (self.precision[:, None] * root))
        self._shift = _solve(self._factor, (self.pull - self.precision * mean) @ root)
        self.score = _solve(self._factor, free + self._shift, transposed=True)
        self.value = mean + root @ self.score
        self.log_jacobians = [-np.log(np.diagonal(self._factor))]

    def learn(self, window: Window) -> Settings:
        centring, columns = window.centring, window.centring.columns[self.free]
        given, probes = variable("given", self.free.shape), window.draws[window.probes]

        def at_probes(node: Node, vectors: np.ndarray) -> np.ndarray:
            return centring.at([node], probes, {given: vectors})[0]

        # Given the other variables, x is linear in u, and these two carry steps and gradients between them.
        step_in_u = _solve(self._root, given) @ self._factor
        gradient_in_x = _solve(self._root, self._factor @ given, transposed=True)
        nudges = window.nudges(self.free.size)
        steps = at_probes(step_in_u, nudges)
        change = at_probes(gradient_in_x, window.change_in_gradient(columns, steps) + steps)
        errors = at_probes(gradient_in_x, window.gradients[window.probes, columns] + probes[:, columns])
        value, score = centring.at([self.value, self.score], window.draws)
        old_precision, old_pull = (centring.settings[node] for node in self.settings)
        precision = np.maximum(old_precision - (change / nudges).mean(axis=0), 0.0)
        pull = old_pull + (errors + (precision - old_precision) * value[window.probes]).mean(axis=0)
        learned = {self.precision: precision, self.pull: held_pull(pull, precision, value)}
        new = {node: setting[None] for node, setting in learned.items()}
        moved = centring.at([given @ self._factor - self._shift], window.draws, new | {given: score})[0]
        if not np.isfinite(moved).all():
            return {}
        window.moved[:, columns] = moved
        return learned


def _element_by_element(
    name: str, shape: tuple[int, ...], mean: Node, root: Node, order: range
) -> tuple[Node, list[Learner]]:
    """Each element is normal given those before it, and so is an ordinary effect."""
    free = variable(name, (shape[-1], *shape[:-1]))
    centred: dict[int, Centred] = {}
    values = {}
    for i in order:
        location = sum((root[..., i, j] * v.score for j, v in centred.items()), mean[..., i])
        centred[i] = Centred(free, location, root[..., i, i], row=i)
        values[i] = location + centred[i].scale * centred[i].score
    return np.stack([values[i] for i in sorted(order)], axis=-1), list(centred.values())


def _by_innovations(name: str, shape: tuple[int, ...], mean: Node, root: Node) -> tuple[Node, list[Learner]]:
    """What each element adds to those before it is an effect with mean zero."""
    v = Centred(variable(name, shape), data(0.0), np.diagonal(root, axis1=-2, axis2=-1))
    if root.ndim > 2:
        return mean + (root @ v.score[..., None])[..., 0], [v]
    return mean + (root @ v.score if len(shape) == 1 else v.score @ root.T), [v]


def centre_vectors(name: str, shape: tuple[int, ...], normal: Distribution) -> tuple[Node, list[Learner]]:
    """The value in terms of one new free variable, and the parts whose scores are standard normal."""
    if isinstance(normal, Rotated):
        v = Centred(variable(name, shape), data(0.0), normal.sd)
        return _unlabelled(normal.loc) + times_rows(normal.basis, normal.sd * v.score), [v]
    assert isinstance(normal, MultivariateNormal)
    mean, root, length = _unlabelled(normal.loc), _unlabelled(normal.root()), shape[-1]
    # A precision matrix gives an upper triangle, in which the last element comes first.
    is_upper = "precision" in normal.parameters
    if length <= _LONGEST_UNROLLED:
        return _element_by_element(name, shape, mean, root, range(length)[:: -1 if is_upper else 1])
    if len(shape) > 1 or root.is_data:
        return _by_innovations(name, shape, mean, root)
    whole = CentredWhole(variable(name, shape), mean, cholesky(root @ root.T) if is_upper else root)
    return whole.value, [whole]
