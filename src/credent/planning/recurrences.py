"""Finds a value that a loop carries, as in `level = level + step`, and writes it as a cumsum or a scan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from credent.graph.linearity import NoSuchForm, linear_part
from credent.graph.node import Node, Substitution, ancestors, data, variable, variables_in
from credent.graph.steps import Step, cut
from credent.graph.structural import cumsum, expand, plain, positions, take
from credent.graph.vectorising import FEWEST_ALIKE, side_by_side
from credent.language.recurrences import scan

# The most operations in a row between one state and the next.
_LONGEST_STEP = 24
# Up to this length a linear recurrence stays as written, since the rule for such blocks cannot read a scan.
LARGEST_GAUSSIAN_BLOCK = 1500


class _Recurrence(NamedTuple):
    """`states` begins with the one from which the first step is taken."""

    step: Step
    states: list[Node]
    inputs: list[list[Node]]


def _paths(order: Sequence[Node], depths: dict[Node, int]) -> Iterator[list[Node]]:
    """Long lines of descent that share no node, each from its earliest."""
    seen: set[Node] = set()
    for node in sorted(order, key=depths.__getitem__, reverse=True):
        path = []
        while node not in seen and node.args:
            seen.add(node)
            path.append(node)
            node = max(node.args, key=depths.__getitem__)
        if len(path) > FEWEST_ALIKE:
            yield path[::-1]


def _along(states: list[Node], depths: dict[Node, int]) -> _Recurrence | None:
    """The equal steps around the middle one, if they are many and carry nothing but these states."""

    def step_to(at: int) -> tuple[Step, list[Node]]:
        return cut([states[at]], states[at - 1], lambda node: depths[node] > depths[states[at - 1]])

    start = stop = len(states) // 2
    (step, first), before, after = step_to(start), [], []
    while start > 1 and (earlier := step_to(start - 1))[0] == step:
        start -= 1
        before.append(earlier[1])
    while stop + 1 < len(states) and (later := step_to(stop + 1))[0] == step:
        stop += 1
        after.append(later[1])
    found = _Recurrence(step, states[start - 1 : stop + 1], [*before[::-1], first, *after])
    if len(found.inputs) < FEWEST_ALIKE or not set(found.states[1:]).isdisjoint(
        ancestors(_read_by(found)[1:])
    ):
        return None
    return found if all(state.kind == "float" for state in found.states) else None


def _read_by(found: _Recurrence) -> list[Node]:
    return [found.states[0], *(node for inputs in found.inputs for node in inputs)]


def _recurrence_in(path: list[Node], depths: dict[Node, int]) -> _Recurrence | None:
    middle = [(node.op, node.shape) for node in path[len(path) // 4 : -len(path) // 4]]
    for period in range(1, min(_LONGEST_STEP, len(path) // FEWEST_ALIKE) + 1):
        if middle[period:] == middle[:-period]:
            return next(filter(None, (_along(path[at::period], depths) for at in range(period))), None)
    return None


def _is_same(nodes: Sequence[Node]) -> bool:
    first = nodes[0]
    return all(
        node is first or (node.is_data and first.is_data and np.array_equal(node.value, first.value))
        for node in nodes
    )


def _is_linear(step: Step, state: Node, columns: list[list[Node]]) -> bool:
    """Whether the step is affine, with known coefficients."""
    inputs = [
        data(np.ones(column[0].shape))
        if all(node.is_data for node in column)
        else variable("x", column[0].shape)
        for column in columns
    ]
    (result,) = step(variable("state", state.shape), inputs)
    try:
        linear_part(result, {node: node for node in variables_in([result])})
    except NoSuchForm:
        return False
    return True


def _only_adds(step: Step) -> bool:
    return [operation.op for operation in step.operations[1:]] == ["input", "add"]


def _states_after(step: Step, initial: Node, columns: list[list[Node]]) -> Node | None:
    count = len(columns[0]) if columns else 0
    if _only_adds(step):
        terms = side_by_side([expand(plain(node), initial.shape) for node in columns[0]])
        return plain(initial) + cumsum(terms, 0)
    if not count or (count <= LARGEST_GAUSSIAN_BLOCK and _is_linear(step, initial, columns)):
        return None
    varies = [not _is_same(column) for column in columns]
    series = [side_by_side(column) for column, is_varying in zip(columns, varies, strict=True) if is_varying]

    def following(state: Node, entries: tuple[Node, ...]) -> Node:
        waiting = iter(entries)
        inputs = [next(waiting) if own else column[0] for column, own in zip(columns, varies, strict=True)]
        return step(state, inputs)[0]

    return scan(following, plain(initial), tuple(series) or (np.zeros(count),))


def recurrences_in(order: Sequence[Node]) -> list[_Recurrence]:
    depths: dict[Node, int] = {}
    for node in order:
        depths[node] = 1 + max([depths[arg] for arg in node.args], default=0)
    found = list(filter(None, (_recurrence_in(path, depths) for path in _paths(order, depths))))
    # Each scan is compiled by itself, so many alike are better taken side by side, a pass at a time.
    counts = Counter(each.step for each in found)
    worth = [r for r in found if _only_adds(r.step) or FEWEST_ALIKE * counts[r.step] <= len(r.inputs)]
    return sorted(worth, key=lambda each: depths[each.states[-1]])


def with_scans(roots: Sequence[Node]) -> list[Node]:
    """The same values, ready to be `vectorised`."""
    recurrences, substitute = recurrences_in(ancestors(roots)), Substitution()
    later = {state for found in recurrences for state in found.states[1:]}
    for found in recurrences:
        later.difference_update(found.states[1:])
        # Of two that feed each other, only one can be computed first.
        if not later.isdisjoint(ancestors(_read_by(found))):
            continue
        columns = [[substitute(node) for node in column] for column in zip(*found.inputs, strict=True)]
        if (states := _states_after(found.step, substitute(found.states[0]), columns)) is not None:
            for state, places in zip(found.states[1:], positions(states.shape), strict=True):
                substitute[state] = take(states, data(places), state.axes)
    return [substitute(root) for root in roots] if recurrences else list(roots)
