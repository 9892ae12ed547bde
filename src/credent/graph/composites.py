"""NumPy's functions that come down to products, sums and picking elements. Each takes NumPy's arguments."""

import operator
import string
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from credent.errors import ModelError, ShapeError
from credent.graph.indexing import getitem
from credent.graph.node import Node, as_node, data
from credent.graph.rarer_functions import RARER_FUNCTIONS
from credent.graph.structural import positions, take


def _aligned(x: Node, own: str, letters: str) -> Node:
    """With an axis for each of `letters`, in their order."""
    for letter in {letter for letter in own if own.count(letter) > 1}:
        while own.count(letter) > 1:
            first, last = own.index(letter), own.rindex(letter)
            x, own = (
                np.diagonal(x, 0, first, last),
                own[:first] + own[first + 1 : last] + own[last + 1 :] + letter,
            )
    x = np.transpose(x, [own.index(letter) for letter in letters if letter in own])
    return getitem(x, tuple(slice(None) if letter in own else None for letter in letters))


def _contracted(operands: Sequence[Node], terms: Sequence[str], output: str) -> Node:
    """From the left, each axis is summed once no later operand has it, which keeps the products small."""
    total, held = data(1), ""
    for at, (operand, term) in enumerate(zip(operands, terms, strict=True)):
        letters, needed = "".join(dict.fromkeys(held + term)), output + "".join(terms[at + 1 :])
        product = _aligned(total, held, letters) * _aligned(operand, term, letters)
        total = np.sum(product, axis=tuple(at for at, letter in enumerate(letters) if letter not in needed))
        held = "".join(letter for letter in letters if letter in needed)
    return _aligned(total, held, output)


def _einsum(subscripts: str, *arrays: Any, optimize: Any = False) -> Node:
    if not isinstance(subscripts, str):
        raise ModelError("np.einsum takes its subscripts as one string here, such as 'ij,j->i'.")
    operands = [as_node(array) for array in arrays]
    try:
        np.einsum_path(subscripts, *(np.broadcast_to(0.0, x.shape) for x in operands), optimize=False)
    except ValueError as error:
        raise ShapeError(f"np.einsum cannot take shapes {[x.shape for x in operands]}: {error}") from None
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    pairs = list(zip(operands, inputs.split(","), strict=True))
    extras = [x.ndim - len(term.replace("...", "")) for x, term in pairs]
    dots = spare[: max(extras)]
    terms = [term.replace("...", dots[len(dots) - n :]) for (_, term), n in zip(pairs, extras, strict=True)]
    lone = sorted(letter for letter, count in Counter(inputs).items() if count == 1 and letter.isalpha())
    return _contracted(operands, terms, output.replace("...", dots) if arrow else dots + "".join(lone))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    a, b = as_node(a), as_node(b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    try:
        for at, other in zip(ours, theirs, strict=True):
            right[other] = left[at]
    except (IndexError, ValueError):
        raise ShapeError(
            f"np.tensordot cannot pair the axes {axes} of shapes {a.shape} and {b.shape}."
        ) from None
    free = "".join(letter for letter in (*left, *right) if (letter in left) != (letter in right))
    return _einsum(f"{left},{''.join(right)}->{free}", a, b)


def _inner(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def _kron(a: Any, b: Any) -> Node:
    a, b = as_node(a), as_node(b)
    first, second = (
        np.kron(positions(a.shape), np.ones(b.shape, int)),
        np.kron(np.ones(a.shape, int), positions(b.shape)),
    )
    return take(a, data(first), None, a.axes) * take(b, data(second), None, b.axes)


def _matrix_power(a: Node, n: int) -> Node:
    if isinstance(n, Node) and not n.is_data:
        raise ModelError(
            "The power in np.linalg.matrix_power must be known. Stack the powers, and index them."
        )
    if (n := operator.index(n)) < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1])
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _convolve(a: Any, v: Any, mode: str = "full") -> Node:
    longer, shorter = sorted((as_node(a), as_node(v)), key=lambda x: -x.size)
    if longer.ndim != 1 or shorter.ndim != 1 or not shorter.size:
        raise ShapeError(f"np.convolve takes two vectors, but got shapes {longer.shape} and {shorter.shape}.")
    size, reach = longer.size, shorter.size - 1
    spans = {"full": (0, size + reach), "same": (reach // 2, reach // 2 + size), "valid": (reach, size)}
    if mode not in spans:
        raise ModelError(f"np.convolve's mode is 'full', 'same' or 'valid', not {mode!r}.")
    places = np.arange(*spans[mode])[:, None] - np.arange(shorter.size)
    window = take(longer, data(np.clip(places, 0, size - 1)), None, longer.axes)
    return np.sum(np.where((places >= 0) & (places < size), window, 0) * shorter, axis=1)


def _by_position(value: Any) -> Node:
    """Without its axes' meanings, and marked so that prediction sees that its entries are combined."""
    x = as_node(value)
    return take(x, data(positions(x.shape)), None, x.axes)


def _interp(x: Any, xp: Any, fp: Any) -> Node:
    x, knots, heights = as_node(x), _by_position(xp), _by_position(fp)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise ShapeError(
            f"np.interp needs xp and fp of one length, but got {knots.shape} and {heights.shape}."
        )
    # Each segment adds the share of its rise that lies below x.
    widths, beyond = np.diff(knots), x[..., None] - knots[:-1]
    shares = np.where(beyond >= widths, 1.0, np.where(beyond > 0, beyond / widths, 0.0))
    return heights[0] + np.sum(shares * np.diff(heights), axis=-1)


def _block(arrays: Any) -> Node:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) and item else 0

    def joined(item: Any) -> Node:
        if not depth(item):
            node = as_node(item)
            return getitem(node, (None,) * max(0, depth(arrays) - node.ndim))
        return np.concatenate([joined(part) for part in item], axis=-depth(item))

    return joined(arrays)


COMPOSITES: dict[str, Callable[..., Any]] = {
    **RARER_FUNCTIONS,
    "einsum": _einsum,
    "tensordot": _tensordot,
    "inner": _inner,
    "kron": _kron,
    "multi_dot": lambda arrays: reduce(operator.matmul, map(as_node, arrays)),
    "matrix_power": _matrix_power,
    "polyval": lambda p, x: reduce(
        lambda total, term: total * x + term, as_node(p), np.zeros_like(as_node(x))
    ),
    "convolve": _convolve,
    "interp": _interp,
    "block": _block,
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, (x > 0) * 1.0),
}
