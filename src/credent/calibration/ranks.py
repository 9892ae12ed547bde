"""Where a true value lies among draws.

If the draws are independent and come from the right posterior, the value that made the data is one more such
draw, so its rank is uniform (Talts and others, arXiv 1804.06788). That holds for any quantity which is
computed in the same way for the truth and for each draw.

Arrays here are by (..., row, element). Row 0 is the truth, and the others are draws.
"""

from typing import NamedTuple

import numpy as np

# The truth and the draws are computed by different routes, so values this close, relatively, are equal.
_ROUNDING = 1e-12
# Samplers stop short of underflow, and simulation does not.
TINY = 1e-280

ELEMENTS, LEVEL, SPREAD, LIKELIHOOD = "elements", "level", "spread", "log likelihood"


class Quantity(NamedTuple):
    """A variable's elements, one of the two numbers that pool them, or the log likelihood."""

    variable: str
    kind: str

    def __str__(self) -> str:
        return f"{self.variable} ({self.kind})" if self.kind in (LEVEL, SPREAD) else self.variable


def _margin(rows: np.ndarray, unit: float) -> np.ndarray:
    return _ROUNDING * np.maximum(np.abs(rows[..., :1, :]), unit)


@np.errstate(over="ignore")
def fractional_ranks(rows: np.ndarray, unit: float, rng: np.random.Generator) -> np.ndarray:
    """By (..., element). The truth falls at random within its rank and ties, to be uniform on 0 to 1.

    Rounding errors are taken to be relative to a value, or to `unit` if that is larger.
    """
    truth, margin = rows[..., :1, :], _margin(rows, unit)
    below, not_above = (rows < truth - margin).sum(axis=-2), (rows <= truth + margin).sum(axis=-2)
    return (below + (1.0 - rng.random(below.shape)) * (not_above - below)) / rows.shape[-2]


@np.errstate(all="ignore")
def _pooled(rows: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each row's standard scores, and of their squares.

    Ranks of elements that depend on each other cannot be counted as separate evidence. These two numbers
    gather the evidence whatever the dependence, as the truth is standardised along with the draws.
    """
    scores = rows - rows.mean(axis=-2, keepdims=True)
    sd = np.sqrt(np.einsum("...ij,...ij->...j", scores, scores) / rows.shape[-2])[..., None, :]
    varies = (sd > _margin(rows, unit)) & (sd < np.inf)
    np.divide(scores, sd, out=scores)
    np.copyto(scores, 0.0, where=~varies)
    return scores.sum(axis=-1, keepdims=True), np.einsum("...j,...j->...", scores, scores)[..., None]


def ranks_of(
    name: str, rows: np.ndarray, unit: float, rng: np.random.Generator
) -> dict[Quantity, np.ndarray]:
    """The ranks of a variable's elements, and of their level and spread if there are several."""
    rows = rows.astype(float, copy=False) if np.isfinite(rows).all() else np.nan_to_num(rows)
    found = {
        Quantity(name, LIKELIHOOD if name == LIKELIHOOD else ELEMENTS): fractional_ranks(rows, unit, rng)
    }
    for kind, pooled in zip((LEVEL, SPREAD), _pooled(rows, unit), strict=True) if rows.shape[-1] > 1 else ():
        found[Quantity(name, kind)] = fractional_ranks(pooled, 1.0, rng)
    return found
