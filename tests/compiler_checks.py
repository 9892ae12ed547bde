"""What every test of the compiler asks: NumPy's value of the graph as written, and no stray write."""

import dataclasses

import numpy as np

from credent.compiler import jit
from credent.compiler.program import Program, value_and_gradient
from credent.graph import variable
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate
from credent.graph.structural import total

PROCESSORS = {
    2: dataclasses.replace(jit.host(("avx", "fma")), width=2),
    4: dataclasses.replace(jit.host(("avx512",)), width=4),
    8: dataclasses.replace(jit.host(), width=8),
}
_GUARD_LENGTH = 64


class Point(dict):
    """Variables and their values. Calling it makes a variable that has the value given."""

    def __call__(self, value, kind="float"):
        node = variable(f"x{len(self)}", np.shape(value), kind=kind)
        self[node] = np.asarray(value, float)
        return node

    def flat(self):
        return np.concatenate([np.zeros(0), *(value.ravel() for value in self.values())])


def numpy_values(outputs, point):
    return [value[0] for value in evaluate(outputs, {node: value[None] for node, value in point.items()})]


def compiled_values(outputs, point, width=None):
    """The outputs, from a workspace that lies between guards and has been used before."""
    program = Program(list(point), outputs, processor=PROCESSORS.get(width))
    size = len(program.new_workspace())
    # Adding zero to -0.0 changes its bits, so even a masked addition would show.
    guarded = np.full(size + 2 * _GUARD_LENGTH, -0.0)
    workspace = guarded[_GUARD_LENGTH:-_GUARD_LENGTH]
    workspace[:] = 0.0
    program.run(workspace, np.full(program.input_size, np.nan))
    program.run(workspace, point.flat())
    guards = np.concatenate([guarded[:_GUARD_LENGTH], guarded[-_GUARD_LENGTH:]])
    assert guards.tobytes() == np.full(len(guards), -0.0).tobytes()
    assert workspace[: program.input_size].tobytes() == point.flat().tobytes()
    return [program.view(workspace, node) for node in program.outputs]


def assert_all_close(actual, expected, rtol=1e-11, atol=1e-11):
    for at, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol, err_msg=f"output {at}")


def check(outputs, point, width=None, **tolerances):
    assert_all_close(compiled_values(outputs, point, width), numpy_values(outputs, point), **tolerances)


def check_gradient(terms, point, width=None, also=(), **tolerances):
    """The compiled sum and gradient, and any other outputs, against those of the unsimplified graph."""
    value = sum(total(term) for term in terms)
    ours = compiled_values([*value_and_gradient(terms, list(point)), *also], point, width)
    theirs = numpy_values([value, *gradient(value, list(point)), *also], point)
    assert_all_close(ours, theirs, **tolerances)


def check_derivative(output, point):
    """The derivative rules, against differences along a random direction in each input."""
    rng, step = np.random.default_rng(0), 1e-4
    value = total(output * rng.normal(size=output.shape))
    for node, slope in zip(point, numpy_values(gradient(value, list(point)), point), strict=True):
        direction = rng.normal(size=node.shape)
        far_left, left, right, far_right = (
            numpy_values([value], point | {node: point[node] + steps * step * direction})[0]
            for steps in (-2, -1, 1, 2)
        )
        difference = (8 * (right - left) - (far_right - far_left)) / (12 * step)
        np.testing.assert_allclose(np.sum(slope * direction), difference, rtol=1e-6, atol=1e-8)
