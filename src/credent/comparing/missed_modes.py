"""Looks for mass that no chain reached, which bridge sampling would leave out of the evidence.

Every chain of a mixture can settle on the same labelling. The draws then pass their checks, and serve for
anything that does not depend on labels, but they cover only a share of the integral.
"""

import math

import numpy as np

from credent.compiler.program import Program, value_and_gradient
from credent.distributions.symmetric import LOG_ROOT_TWO_PI
from credent.engines.batches import Surface
from credent.engines.modes import Mode, modes_from
from credent.errors import FitError
from credent.language.statement import Statement
from credent.planning.start import starting_points
from credent.planning.target import Target

_STARTS = 16
# Each new peak costs two gradients a coordinate, several times over.
_MOST_COORDINATES = 100
# A peak with less than this share of the evidence moves it by less than its error.
_NEGLIGIBLE_SHARE = 0.02


def _log_mass(peak: Mode) -> float:
    return peak.top.value + np.linalg.slogdet(peak.factor)[1] + len(peak.start) * LOG_ROOT_TWO_PI


def _is_reached(peak: Mode, draws: np.ndarray) -> bool:
    """A peak's own draws lie at a squared distance of about one a coordinate."""
    scores = np.linalg.solve(peak.factor, (draws - peak.top.position).T)
    return bool((scores**2).sum(axis=0).min() < 2 * len(scores) + 9)


def require_every_mode(
    target: Target, draws: np.ndarray, log_evidence: float, statement: Statement, rng: np.random.Generator
) -> None:
    """`draws` is by (draw, coordinate), and `log_evidence` was estimated from them.

    Peaks are weighed against that and not against each other, as the highest may be a funnel's empty neck.
    """
    if target.size > _MOST_COORDINATES:
        return
    inputs = list(target.columns)
    surface = Surface(Program(inputs, value_and_gradient([term for _, term in target.terms], inputs)))
    least = log_evidence + math.log(_NEGLIGIBLE_SHARE)
    starts, _ = starting_points(target, surface, _STARTS, rng, statement)
    for mode in modes_from(surface, starts):
        if mode.is_peak and _log_mass(mode) > least and not _is_reached(mode, draws):
            apart = np.abs(mode.top.position - draws.mean(axis=0)) / draws.std(axis=0)
            name = max(target.coordinates, key=lambda c: apart[target.columns[c.free]].max()).site.name
            raise FitError(
                f"The posterior of {name} has a mode that no chain reached, so the evidence would come out "
                "too low. If the modes differ only in labels or signs, keep one with .ordered() or "
                '.truncated(). Otherwise fit with method="smc", which estimates the evidence itself.'
            )
