"""Recurrences along the first axis that no elementwise expression can give, each with its derivative."""

import numpy as np

from credent.compiler.calls import Call
from credent.compiler.native import kernel
from credent.dynamics.primitives import register
from credent.graph.node import Node, make
from credent.graph.structural import expand, plain


@kernel
def scalar_recurrence(
    links: np.ndarray, added: np.ndarray, x: np.ndarray, chains: int, backwards: int
) -> None:
    """For states of one number, in flat arrays. Two steps at once wait for the state only once."""
    length = len(x) // chains
    stride, lag = (-chains, chains) if backwards else (chains, 0)
    for chain in range(chains):
        at = chain + (length - 1) * lag
        state = x[at] = added[at]
        for _ in range((length - 1) // 2):
            first, second = np.uint64(at + stride), np.uint64(at + 2 * stride)
            link, next_link = links[np.uint64(at - lag)], links[np.uint64(at + stride - lag)]
            between, last = added[first], added[second]
            x[first] = link * state + between
            state = x[second] = next_link * link * state + (next_link * between + last)
            at += 2 * stride
        if length % 2 == 0:
            x[at + stride] = links[at - lag] * state + added[at + stride]


@kernel
def linear_recurrence(links: np.ndarray, added: np.ndarray, x: np.ndarray, backwards: int) -> None:
    length, chains, size = x.shape
    for chain in range(chains):
        for step in range(length):
            t = length - 1 - step if backwards else step
            for i in range(size):
                total = added[t, chain, i]
                for j in range(size if step else 0):
                    if backwards:
                        total += links[t, chain, j, i] * x[t + 1, chain, j]
                    else:
                        total += links[t - 1, chain, i, j] * x[t - 1, chain, j]
                x[t, chain, i] = total


def linear(links: Node, added: Node, backwards: bool = False) -> Node:
    """x[t] = added[t] + links[t - 1] @ x[t - 1], or backwards x[t] = added[t] + links[t].T @ x[t + 1].

    `added` is by (time, chain, element), and `links` by (transition, chain, element, element).
    """
    length, chains, size = added.shape
    links = expand(plain(links), (length - 1, chains, size, size))
    return make("linear_recurrence", [links, plain(added)], added.shape, attr=backwards)


def elementwise_linear(links: Node, added: Node, backwards: bool = False) -> Node:
    """The same for chains of single numbers, by (time, chain)."""
    return plain(linear(links[..., None, None], added[..., None], backwards), added.shape)


def _linear_pullback(x: Node, cotangent: Node, position: int) -> Node:
    by_added = linear(x.args[0], expand(plain(cotangent), x.shape), not x.attr)
    if position == 1:
        return by_added
    later, earlier = (x, by_added) if x.attr else (by_added, x)
    return later[1:, :, :, None] * earlier[:-1, :, None, :]


@kernel
def information_recurrence(
    own: np.ndarray, weights: np.ndarray, variances: np.ndarray, out: np.ndarray
) -> None:
    """What is known is carried as a fraction, so that no step waits for the division of the one before."""
    length, chains = own.shape
    for chain in range(chains):
        known = out[length - 1, chain] = own[length - 1, chain]
        above, below = known, 1.0
        for back in range(length - 1):
            t = np.uint64(length - 2 - back)
            here, weight, variance = own[t, chain], weights[t, chain], variances[t, chain]
            above, below = (here * variance + weight) * above + here * below, below + variance * above
            if above + below < 1e100:
                known = above / below
            else:
                known = here + weight * known / (1.0 + variance * known)
                above, below = known, 1.0
            out[t, chain] = known


def information(own: Node, weights: Node, variances: Node) -> Node:
    """The precision that each time's and all later readings give a state, by (time, chain).

    `own` is that of each time alone. A transition has a squared coefficient, `weights`, and adds `variances`.
    """
    shape = (len(own) - 1, own.shape[1])
    return make(
        "information", [own, expand(plain(weights), shape), expand(plain(variances), shape)], own.shape
    )


def _information_pullback(known: Node, cotangent: Node, position: int) -> Node:
    _, weights, variances = known.args
    kept = 1.0 / (1.0 + variances * known[1:])
    by_own = elementwise_linear(weights * kept * kept, expand(plain(cotangent), known.shape))
    passed = known[1:] * kept
    return (by_own, by_own[:-1] * passed, -by_own[:-1] * weights * passed * passed)[position]


def _shapes(node: Node) -> list[tuple[int, ...]]:
    return [array.shape for array in (*node.args, node)]


def _linear_call(node: Node) -> Call:
    if node.shape[2] > 1:
        return Call(linear_recurrence, _shapes(node), (node.attr,), 4.0)
    return Call(
        scalar_recurrence, [(array.size,) for array in (*node.args, node)], (node.shape[1], node.attr), 4.0
    )


register("linear_recurrence", _linear_call, _linear_pullback)
register(
    "information", lambda node: Call(information_recurrence, _shapes(node), (), 25.0), _information_pullback
)
