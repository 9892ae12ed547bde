"""The Kalman filter and smoother, on graph values."""

import math

import numpy as np

from credent.compiler.calls import Call
from credent.dynamics import kalman_scalar, kalman_vector
from credent.dynamics.primitives import register, run, stored_gradient
from credent.dynamics.system import System
from credent.dynamics.unrolling import unrolled
from credent.graph.axes import Shape
from credent.graph.node import Node, data
from credent.graph.structural import plain

_FIELDS = len(System._fields)


def path_shape(system: System) -> Shape:
    return len(system.ends), len(system.first_mean)


def log_likelihood(system: System) -> Node:
    """The log density of the readings, with the states integrated out."""
    return run("kalman_likelihood", system, [0])[0][0]


def draw(system: System, noise: Node) -> Node:
    """The states given the readings, by (time, element), from standard normal noise of that shape."""
    return plain(run("kalman_smoother", [*system, noise], [0], attr=False)[0], noise.shape)


def moments(system: System) -> tuple[Node, Node]:
    """The mean and the variance of each element of each state, given all the readings."""
    shape = path_shape(system)
    means, variances = run("kalman_smoother", [*system, data(np.zeros(shape))], [0, 1], attr=True)
    return plain(means, shape), plain(variances, shape)


def _is_uniform(system: System) -> bool:
    """Whether each time has one reading, and one set of parameters serves all."""
    shared = system.coefficients, system.drifts, system.roots, system.loadings, system.sds
    return all(len(part) == 1 for part in shared) and np.array_equal(
        system.ends.value, np.arange(len(system.ends)) + 1
    )


def _call(node: Node) -> Call:
    system, is_likelihood = System(*node.args[:_FIELDS]), node.op == "kalman_likelihood"
    (length, size), rows = path_shape(system), len(system.readings)
    shapes, path = [arg.shape for arg in node.args], (length, size)
    if is_likelihood:
        shapes += [(1,), *shapes[:-1], (0,)]
    else:
        shapes += [path, path if node.attr or size == 1 else (0, size)]
    work: type
    if size == 1:
        kernel = kalman_scalar.scalar_likelihood if is_likelihood else kalman_scalar.scalar_smoother
        work, option = kalman_scalar.Work, (0,) * _is_uniform(system)
        shapes = [(math.prod(shape),) for shape in shapes]
        scratch: list[Shape] = [(length, 2), (rows, 3)]
    else:
        kernel = kalman_vector.vector_likelihood if is_likelihood else kalman_vector.vector_smoother
        work, option = kalman_vector.Work, unrolled(size)
        scratch = [
            path,
            (length, size, size),
            (length, size, 2 * size),
            (rows, size),
            (rows, size),
            (rows, 3),
        ]
        scratch += [(4, 2 * size), (4, size, 2 * size)]

    def grouped(arrays: list[np.ndarray]) -> tuple:
        rest = arrays[_FIELDS : len(shapes)]
        middle = (rest[0], System(*rest[1:])) if is_likelihood else rest
        return System(*arrays[:_FIELDS]), *middle, work(*arrays[len(shapes) :])

    return Call(kernel, shapes + scratch, (option,), 3.0 * size, grouped)


register("kalman_likelihood", _call, stored_gradient)
register("kalman_smoother", _call)
