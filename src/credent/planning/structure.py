"""How an expression depends on some variables: affinely, as a power, or element by element.

These read the graph, so a rule applies however the user spelled the expression.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from credent.distributions.last_axis import rows_picked
from credent.graph.clock import data_work
from credent.graph.elementwise import ELEMENTWISE
from credent.graph.evaluate import evaluate
from credent.graph.linearity import NoSuchForm, linear_part, same_op
from credent.graph.lu import LU_OPS
from credent.graph.node import Node, ancestors, data
from credent.graph.structural import expand, plain, positions, scatter, scatter_parts


def slopes(root: Node, variable: Node) -> np.ndarray:
    """An affine expression's coefficients, which must be data, with the variable along a first axis."""
    slope = linear_part(root, {variable: variable})
    assert slope is not None
    with data_work:
        return evaluate([slope], {variable: np.eye(variable.size).reshape(-1, *variable.shape)})[0]


class Monomial(NamedTuple):
    """Each element is `factor * variable.flat[owner] ** power`, or is free of it and has owner -1."""

    owner: Node
    power: float
    # None where the factor is 1 throughout.
    factor: Node | None = None

    def scale(self) -> Node:
        return expand(data(1.0), self.owner.shape) if self.factor is None else self.factor


def _same_owners(a: Monomial, b: Monomial) -> bool:
    return a.owner is b.owner or (
        a.owner.is_data and b.owner.is_data and bool((a.owner.value == b.owner.value).all())
    )


def _moved(node: Node, parts: list[Monomial | None]) -> Monomial:
    """The result of a primitive that only picks among the elements of its arguments."""
    present = [part for part in parts if part is not None]
    carried = {"where": (1, 2), "scatter": range(0, len(parts), 2)}.get(node.op, (0,))
    if len({part.power for part in present}) > 1 or any(
        part and at not in carried for at, part in enumerate(parts)
    ):
        raise NoSuchForm

    def move(pick: Callable[[Monomial], Node], filler: float, kind: str) -> Node:
        args = [
            arg if at not in carried else pick(part) if part else expand(data(filler), arg.shape)
            for at, (arg, part) in enumerate(zip(node.args, parts, strict=True))
        ]
        return same_op(node, args, kind)

    factor = move(Monomial.scale, 1.0, "float") if any(part.factor is not None for part in present) else None
    owner = (
        move(lambda part: part.owner + 1, 0, "int") - 1
        if node.op == "scatter"
        else move(lambda part: part.owner, -1, "int")
    )
    return Monomial(owner, present[0].power, factor)


def _monomial_step(node: Node, parts: list[Monomial | None]) -> Monomial:
    op, first = node.op, next(part for part in parts if part is not None)
    if _only_moves(node):
        return _moved(node, parts)
    if op == "sqrt" or (op == "power" and node.args[1].is_data and not node.args[1].shape):
        exponent = 0.5 if op == "sqrt" else float(node.args[1].value)
        return Monomial(
            first.owner, first.power * exponent, None if first.factor is None else first.factor**exponent
        )
    if op == "add" and all(
        part and part.power == first.power and _same_owners(part, first) for part in parts
    ):
        factor = same_op(node, [part.scale() for part in parts if part])
        return Monomial(expand(first.owner, node.shape), first.power, factor)
    if op in ("multiply", "divide") and all(part is None or _same_owners(part, first) for part in parts):
        left, right = (0.0 if part is None else part.power for part in parts)
        factor = same_op(
            node, [arg if part is None else part.scale() for arg, part in zip(node.args, parts, strict=True)]
        )
        return Monomial(
            expand(first.owner, node.shape), left + right if op == "multiply" else left - right, factor
        )
    raise NoSuchForm


def _only_moves(node: Node) -> bool:
    if node.op != "scatter":
        return node.op in ("take", "reshape", "expand", "where")
    indices = [index for _, index in scatter_parts(node)]
    return (
        all(i.is_data for i in indices)
        and np.bincount(np.concatenate([i.value.ravel() for i in indices])).max() == 1
    )


def monomial(root: Node, variable: Node) -> Monomial | None:
    """None if the expression is free of the variable."""
    found = {variable: Monomial(data(positions(variable.shape)), 1.0)}
    # Nodes that are the log of a monomial, as a log rate with an offset is.
    logs: dict[Node, Monomial] = {}
    for node in ancestors([root], found):
        parts, log_parts = (
            [found.get(arg) for arg in node.args],
            [logs[arg] for arg in node.args if arg in logs],
        )
        if log_parts and not any(parts) and _only_moves(node):
            logs[node] = _moved(node, [logs.get(arg) for arg in node.args])
        elif log_parts:
            is_shifted = node.op == "add" or (node.op == "subtract" and node.args[0] in logs)
            if any(parts) or len(log_parts) > 1 or not (is_shifted or node.op == "exp"):
                raise NoSuchForm
            (inner,) = log_parts
            shift = (
                same_op(node, [expand(data(0.0), arg.shape) if arg in logs else arg for arg in node.args])
                if is_shifted
                else None
            )
            factor = inner.factor if shift is None else inner.scale() * np.exp(shift)
            (logs if is_shifted else found)[node] = Monomial(
                expand(inner.owner, node.shape), inner.power, factor
            )
        elif node.op == "log" and parts[0]:
            logs[node] = parts[0]
        elif any(parts):
            found[node] = _monomial_step(node, parts)
    if root in logs:
        raise NoSuchForm
    return found.get(root)


# The mark of an element that is in no group. As a 32-bit integer it is its own negative.
NOBODY = np.iinfo(np.int32).min


def _spread_largest(node: Node, parts: list[np.ndarray | None]) -> np.ndarray:
    """For each element of a node, the largest mark among the elements that it is computed from."""
    op, present = node.op, [part for part in parts if part is not None]
    if op in ELEMENTWISE or op in ("expand", "checked_index"):
        return np.maximum.reduce([np.broadcast_to(part, node.shape) for part in present])
    if op == "reshape":
        return present[0].reshape(node.shape)
    if op == "take" and node.args[1].is_data:
        return present[0].ravel()[node.args[1].value]
    if op == "take" and parts[0] is not None and (rows := rows_picked(node)) is not None:
        return np.maximum(parts[0].max(axis=-1).ravel()[rows], NOBODY if parts[1] is None else parts[1])
    if op == "take" and parts[1] is not None:
        return parts[1] if parts[0] is None else np.maximum(parts[1], parts[0].max())
    if op == "scatter" and all(index.is_data for index in node.args[1::2]):
        marks = np.full(node.size, NOBODY)
        for part, index in zip(parts[::2], node.args[1::2], strict=True):
            if part is not None:
                np.maximum.at(marks, index.value.ravel(), part.ravel())
        return marks.reshape(node.shape)
    if op in ("sum", "max"):
        return present[0].max(axis=node.attr, initial=NOBODY)
    if op == "cumsum":
        return np.broadcast_to(present[0].max(axis=node.attr[0], keepdims=True), node.shape)
    if op == "solve_lower" and parts[0] is None:
        return np.broadcast_to(present[0].max(axis=-2, keepdims=True), node.shape)
    if op in ("cholesky", "solve_lower", *LU_OPS):
        # Each matrix of a stack is worked on apart from the others.
        marks = np.maximum.reduce([part.max(axis=(-2, -1)) for part in present])
        return np.broadcast_to(marks if op == "log_abs_det" else marks[..., None, None], node.shape)
    if op == "matmul" and node.ndim == 2:
        (a, b), (flip_a, flip_b) = parts, node.attr
        rows = NOBODY if a is None else a.max(axis=int(not flip_a))[:, None]
        return np.broadcast_to(np.maximum(rows, NOBODY if b is None else b.max(axis=int(flip_b))), node.shape)
    if op == "matmul" and parts[1] is None:
        return present[0].max(axis=int(not node.attr[0]))
    return np.full(node.shape, max(part.max() for part in present))


def owners(root: Node, groups: Mapping[Node, np.ndarray]) -> np.ndarray:
    """For each element of an expression, the one group that it depends on, or -1 for none.

    `groups` gives the group of each element of some nodes. No element may depend on two groups.
    """
    with data_work:
        highest = {node: np.asarray(marks, np.int32) for node, marks in groups.items()}
        lowest_negated = {node: -marks for node, marks in highest.items()}
        for node in ancestors([root], groups):
            for found in (highest, lowest_negated):
                parts = [found.get(arg) for arg in node.args]
                if any(part is not None for part in parts):
                    found[node] = np.asarray(_spread_largest(node, parts))
        if root not in highest:
            return np.full(root.shape, -1)
        if ((highest[root] != NOBODY) & (highest[root] != -lowest_negated[root])).any():
            raise NoSuchForm
        return np.asarray(np.maximum(highest[root], -1), np.int64)


def sum_by_owner(values: Node, owner: Node, count: int) -> Node:
    """For each of `count` owners, the sum of its elements. Elements with owner -1 are left out."""
    shape = np.broadcast_shapes(values.shape, owner.shape)
    values, owner = expand(plain(values), shape), expand(plain(owner), shape)
    with data_work:
        if not owner.is_data or (owner.value < 0).any():
            values, owner = np.where(owner >= 0, values, 0.0), np.maximum(owner, 0)
        if count == 1:
            return plain(np.sum(values), (1,))
        if owner.is_data and owner.size == count and np.array_equal(owner.value.ravel(), np.arange(count)):
            return plain(values, (count,))
    return scatter([(values, owner)], (count,))
