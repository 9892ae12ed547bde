"""Tells a thin ridge from separate modes, when chains disagree.

On a ridge an element cannot move unless others move with it, so their steps all but determine its own.
Steps are used, and each chain's by themselves, since a ridge may curve and slow chains drift together.
"""

from collections.abc import Callable, Iterable

import numpy as np

_MOST_PARTNERS = 4
# The share of the variance of its steps that is left. Below the first, the tie is a constraint, such as a
# simplex's, which the sampler's coordinates already follow.
_EXACT, _THIN = 1e-20, 0.2


def _unit_steps(draws: np.ndarray) -> np.ndarray:
    steps = np.diff(draws, axis=1)
    return np.nan_to_num(steps / np.linalg.norm(steps, axis=1, keepdims=True))


def partners_on_ridge(
    at: int, column: Callable[[int], np.ndarray], blocks: Iterable[np.ndarray]
) -> list[int]:
    """The elements that tie this one to a ridge, if any do. Draws are by (chain, draw, element)."""
    own = _unit_steps(column(at))
    likeness = np.hstack([np.abs(np.einsum("cd,cde->ce", own, _unit_steps(b))).mean(axis=0) for b in blocks])
    others = [other for other in np.argsort(-likeness)[: _MOST_PARTNERS + 1].tolist() if other != at]
    for count in range(1, len(others) + 1):
        steps = np.stack([_unit_steps(column(other)) for other in others[:count]], axis=-1)
        explained = steps @ (np.linalg.pinv(steps) @ own[..., None])
        if (left := np.median(((own - explained[..., 0]) ** 2).sum(axis=1))) < _THIN:
            return others[:count] if left > _EXACT else []
    return []
