"""Whether ranks are uniform, and if not, how they fail.

The normal scores of uniform ranks are independent standard normals, so their mean and their variance have
exact tests. A third test, of the ranks' distribution function, catches other shapes. Bonferroni's bound,
which holds under any dependence, shares the false-alarm rate equally among quantities, then among their
elements, then among the three tests.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from credent.calibration.ranks import ELEMENTS, LEVEL, SPREAD, Quantity

BIASED, TOO_NARROW, TOO_WIDE, MISSHAPEN = "biased", "too narrow", "too wide", "misshapen"
# Where the distribution function is tested.
LEVELS = np.linspace(0.05, 0.95, 19)
INTERVAL = 0.9
_TESTS = 3


def counts_below(ranks: np.ndarray) -> np.ndarray:
    """By (level, element), from ranks by (simulation, element)."""
    return np.stack([(ranks <= level).sum(axis=0) for level in LEVELS])


def _p_values_of_counts(simulations: int) -> np.ndarray:
    """By (level, count). They allow for there being many levels."""
    counts, levels = np.arange(simulations + 1), LEVELS[:, None]
    tails = special.bdtr(counts, simulations, levels), special.bdtrc(counts - 1, simulations, levels)
    return 2 * len(LEVELS) * np.minimum(*tails)


@dataclass(frozen=True)
class Finding:
    """What one quantity's ranks show. `ranks` is by (simulation, element), and other arrays by element."""

    ranks: np.ndarray
    # How far the draws lie above the truth, in standard deviations.
    bias: np.ndarray
    # The draws' standard deviation over what it should be.
    width: np.ndarray
    # The least false-alarm rate of the whole calibration at which an element would fail. It may exceed 1.
    bounds: np.ndarray
    # Empty where an element passes.
    faults: np.ndarray
    # The false-alarm rate that falls to one test of one element.
    share: float

    @property
    def worst(self) -> int:
        """The element with the strongest evidence of a fault."""
        return int(self.bounds.argmin())

    @property
    def fault(self) -> str:
        return str(self.faults[self.worst])

    @property
    def p_values(self) -> np.ndarray:
        return np.minimum(self.bounds, 1.0)

    @property
    def coverage(self) -> np.ndarray:
        return (np.abs(self.ranks - 0.5) < INTERVAL / 2).mean(axis=0)

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest count that passes, at each level."""
        passes = _p_values_of_counts(len(self.ranks)) >= self.share
        return passes.argmax(axis=1), len(self.ranks) - passes[:, ::-1].argmax(axis=1)


def _finding(quantity: Quantity, ranks: np.ndarray, multiplicity: int, false_alarm_rate: float) -> Finding:
    count, scores = len(ranks), special.ndtri(ranks.clip(1e-15, 1 - 1e-15))
    mean, variance = scores.mean(axis=0), scores.var(axis=0, ddof=1)
    squares = (count - 1) * variance
    p_values = multiplicity * np.stack(
        [
            2 * special.ndtr(-np.abs(mean) * math.sqrt(count)),
            2 * np.minimum(special.chdtr(count - 1, squares), special.chdtrc(count - 1, squares)),
            np.take_along_axis(_p_values_of_counts(count), counts_below(ranks), axis=1).min(axis=0),
        ]
    )
    if quantity.kind in (ELEMENTS, LEVEL):
        kinds = np.where(p_values[0] <= p_values[1], BIASED, np.where(variance > 1, TOO_NARROW, TOO_WIDE))
        is_explained = p_values[:2].min(axis=0) < false_alarm_rate
    else:
        # Draws that are too narrow have less spread than the truth, and a higher likelihood.
        kinds = np.where((mean > 0) == (quantity.kind == SPREAD), TOO_NARROW, TOO_WIDE)
        is_explained = p_values[0] < false_alarm_rate
    least = p_values.min(axis=0)
    faults = np.where(is_explained, kinds, np.where(least < false_alarm_rate, MISSHAPEN, ""))
    return Finding(ranks, -mean, variance**-0.5, least, faults, false_alarm_rate / multiplicity)


def findings_of(ranks: Mapping[Quantity, np.ndarray], false_alarm_rate: float) -> dict[Quantity, Finding]:
    """From ranks by (simulation, element). Uniform ones show any fault at no more than this rate."""
    return {
        quantity: _finding(quantity, own, _TESTS * len(ranks) * own.shape[1], false_alarm_rate)
        for quantity, own in ranks.items()
    }


def least_visible(finding: Finding) -> tuple[float, float]:
    """About the least bias, and the least factor of error in width, that would fail four times in five."""
    errors = float(special.ndtri(0.8) - special.ndtri(finding.share / 2)) / math.sqrt(len(finding.ranks))
    return errors, math.exp(errors / math.sqrt(2))
