"""The primitive behind `cr.scan`: a loop over a compiled step, and its derivative.

Its arguments are the initial state, the arrays with an entry a step, and what the step closes over.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credent.compiler import calls
from credent.compiler.mapping import RowMap
from credent.compiler.memory import Memory
from credent.dynamics.primitives import program_of
from credent.dynamics.recurrences import linear
from credent.graph.batching import batched
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate
from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import PRIMITIVES, Node, Primitive, Substitution, ancestors, make
from credent.graph.routine import Routine, placeholder_for
from credent.graph.structural import expand, plain

# A Jacobian costs one reverse pass for each element of the state, so a larger state does without.
_LARGEST_WITH_JACOBIAN = 4
# NumPy takes a turn of Python for each step, and takes it again for each batch of draws.
_FEWEST_STEPS_TO_COMPILE = 500


class Step(NamedTuple):
    """The routine's inputs match the arguments. After the state, `varying` of them change with time."""

    routine: Routine
    varying: int


def _is_affine(step: Step) -> bool:
    state = step.routine.inputs[0]
    try:
        linear_part(step.routine.output, {state: state})
    except NoSuchForm:
        return False
    return True


class _AllSteps:
    """Every step at once, from arguments that hold the state before each in place of the initial one."""

    def __init__(self, step: Step, args: Sequence[Node]) -> None:
        routine, count = step.routine, 1 + step.varying
        self._shape = len(args[0]), routine.inputs[0].size
        self.stand_ins = [*map(placeholder_for, args[:count]), *routine.inputs[count:]]
        self.at_arguments = Substitution(dict(zip(self.stand_ins, args, strict=True)))
        varying = dict(zip(routine.inputs[:count], self.stand_ins, strict=False))
        (self.following,) = batched([routine.output], varying)

    def jacobians(self) -> Node:
        """Of each state in the one before it, as `linear` takes them."""
        (length, size), following = self._shape, plain(self.following, self._shape)
        rows = [gradient(following[:, at], self.stand_ins[:1])[0] for at in range(size)]
        stacked = np.stack(rows, axis=1) if size > 1 else rows[0]
        return plain(self.at_arguments(stacked), (length, 1, size, size))


def _lowered(node: Node, _: Sequence[Node]) -> Node | None:
    """An affine step is vectorised but for one product and one sum."""
    step, (initial, *others) = node.attr, map(plain, node.args)
    if len(node) == 1 or initial.size > _LARGEST_WITH_JACOBIAN or not _is_affine(step):
        return None
    shape = len(others[0]), initial.size
    # The first step starts from the initial state, and each later one gives what it adds to a state of zero.
    steps = _AllSteps(step, [np.concatenate([initial[None], np.zeros((shape[0] - 1, shape[1]))]), *others])
    added = expand(plain(steps.at_arguments(steps.following)), shape)
    return plain(linear(steps.jacobians()[1:], added[:, None]), shape)


def states_after(step: Step, args: Sequence[Node]) -> Node:
    return make("scan", args, (len(args[1]), *args[0].shape), attr=step)


def _compiled(node: Node) -> RowMap:
    inputs = [placeholder_for(arg) for arg in node.args]
    return RowMap(inputs, [states_after(node.attr, inputs)], rows=math.inf)


def _value(node: Node, *arrays: np.ndarray) -> np.ndarray:
    routine, varying = node.attr
    # Only NumPy can name an index that is out of range.
    if len(node) >= _FEWEST_STEPS_TO_COMPILE and all(
        n.op != "checked_index" for n in ancestors([routine.output])
    ):
        compiled = routine.once(("states", node.shape), lambda: _compiled(node))
        return compiled(max(map(len, arrays)), *arrays).reshape(-1, *node.shape)
    values = dict(zip(routine.inputs, arrays, strict=True))
    series = {entry: values[entry] for entry in routine.inputs[1 : 1 + varying]}
    states = np.empty((max(map(len, arrays)), *node.shape))
    for time in range(len(node)):
        values |= {entry: array[:, time] for entry, array in series.items()}
        states[:, time] = values[routine.inputs[0]] = evaluate([routine.output], values)[0]
    return states


def _emit(node: Node, memory: Memory) -> float:
    (routine, varying), function = node.attr, memory.function
    program = program_of(routine)
    address, workspace, _, table = calls.inner_program(program, memory)
    starts = np.cumsum([0] + [entry.size for entry in routine.inputs[:-1]]).tolist()
    *slots, result = (
        function.offset(workspace, memory.entry(start).name) for start in (*starts, program.output_start)
    )
    sources, states = [memory.pointer(arg) for arg in node.args], memory.pointer(node)
    run = function.let(f"inttoptr i64 {address} to ptr")
    table = function.let(f"inttoptr i64 {table} to ptr")

    def copy(target: str, source: str, byte_count: int | str) -> None:
        arguments = [("ptr", target), ("ptr", source), ("i64", str(byte_count)), ("i1", "0")]
        function.call("llvm.memcpy.p0.p0.i64", "void", arguments)

    for at in (0, *range(1 + varying, len(slots))):
        copy(slots[at], sources[at], memory.entry(8 * routine.inputs[at].size).name)
    with function.count(0, memory.entry(len(node)), 1) as time:

        def row(array: str, size: int) -> str:
            return function.offset(array, function.let(f"mul i64 {time.name}, {size}"))

        # Sizes that LLVM can see turn each copy into a few moves.
        for at in range(1, 1 + varying):
            copy(slots[at], row(sources[at], routine.inputs[at].size), 8 * routine.inputs[at].size)
        function.do(f"call void {run}(ptr {workspace}, ptr {table})")
        for target in (slots[0], row(states, routine.output.size)):
            copy(target, result, 8 * routine.output.size)
    return len(node) * (20.0 + program.cycles)


def _reverse_step(step: Step) -> Step:
    """Carries a cotangent back through one step, given that step's own cotangent and its arguments."""
    inputs, output = step.routine.inputs, step.routine.output
    carried, own, both = (placeholder_for(inputs[0]) for _ in range(3))
    earlier = Substitution({both: carried + own})(gradient(output * both, inputs[:1])[0])
    return Step(Routine([carried, own, *inputs], earlier), step.varying + 2)


def _adjoints_by_scan(step: Step, own: Node, args: Sequence[Node]) -> Node:
    """`args` holds the state before each step in place of the initial one."""
    backwards = [array[:0:-1] for array in (own, *args[: 1 + step.varying])]
    reverse = step.routine.once("reverse", lambda: _reverse_step(step))
    nothing = np.zeros_like(own[:1])
    carried = states_after(reverse, [nothing[0], *backwards, *args[1 + step.varying :]])
    return own + np.concatenate([carried[::-1], nothing])


def _pullback(node: Node, cotangent: Node, position: int) -> Node:
    """Once all the states are known the steps are independent, so only the adjoints need a loop."""
    step, length, size = node.attr, len(node), node.args[0].size
    initial, *others = map(plain, node.args)
    args = [np.concatenate([initial[None], plain(node)[:-1]]), *others]
    steps, adjoints = _AllSteps(step, args), expand(plain(cotangent), node.shape)
    if length > 1 and size > _LARGEST_WITH_JACOBIAN:
        adjoints = _adjoints_by_scan(step, adjoints, args)
    elif length > 1:
        own = plain(adjoints, (length, 1, size))
        adjoints = plain(linear(steps.jacobians()[1:], own, backwards=True), node.shape)
    weights = placeholder_for(node)
    steps.at_arguments[weights] = adjoints
    part = steps.at_arguments(gradient(steps.following * weights, [steps.stand_ins[position]])[0])
    return part if position else part[0]


PRIMITIVES["scan"], calls.EMITTERS["scan"] = Primitive(_value, _pullback, _lowered), _emit
