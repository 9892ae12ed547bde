"""Lets each variable see only the readings near it, so that a few members can track many variables."""

import math
from typing import Any

import numpy as np

from credent.assimilation import analyses
from credent.assimilation.checks import finite, numbers
from credent.assimilation.local_kernel import Neighbours, analyse_locally, work_for
from credent.assimilation.readings import Instrument
from credent.assimilation.settings import Settings
from credent.cores import on_all_cores
from credent.errors import DataError, ModelError, ShapeError

MOST_PAIRS = 10**8
_VARIABLES_A_BLOCK = 2048


def gaspari_cohn(distance: np.ndarray) -> np.ndarray:
    """A bell that is 1 at 0, and 0 from 2 on."""
    near, far = np.minimum(distance, 1.0), np.clip(distance, 1.0, 2.0)
    inner = 1.0 + near**2 * (-5 / 3 + near * (5 / 8 + near * (1 / 2 - near / 4)))
    return np.where(distance < 1.0, inner, (2.0 - far) ** 4 * (far * (2.0 * far + 4.0) - 1.0) / (24.0 * far))


def _points(value: Any, shape: tuple[int, ...], subject: str) -> np.ndarray:
    points, count = finite(value, subject), math.prod(shape)
    if not {points.shape, points.shape[:-1]} & {shape, (count,)}:
        raise ShapeError(f"{subject} has shape {points.shape}. Give the coordinates of each of {count:,}.")
    return points.reshape(count, -1)


def _positions(settings: Settings, shape: tuple[int, ...], instrument: Instrument) -> list[np.ndarray]:
    """Of the variables and of the readings, by (point, coordinate)."""
    if settings.positions is None:
        variables = np.indices(shape or (1,), float).reshape(max(len(shape), 1), -1).T
    else:
        variables = _points(settings.positions, shape, "positions=")
    if settings.reading_positions is not None:
        readings = _points(settings.reading_positions, instrument.shape, "reading_positions=")
    elif instrument.places is not None:
        readings = variables[instrument.places]
    else:
        raise ModelError("When observe= is a function or a matrix, localisation needs reading_positions=.")
    if readings.shape[1] != variables.shape[1]:
        raise ShapeError(
            f"The variables have {variables.shape[1]} coordinates each, but reading_positions= has "
            f"{readings.shape[1]}. Give both the same."
        )
    return [variables, readings]


def _neighbours(variables: np.ndarray, readings: np.ndarray, radius: float, period: Any) -> Neighbours:
    from scipy.spatial import KDTree

    periods = numbers(np.nan if period is None else period, "period=")
    if periods.shape not in ((), variables.shape[1:]) or (periods <= 0).any():
        raise DataError(
            "period= takes a positive length for each coordinate, or None where it does not wrap."
        )
    # To the tree, a period of 0 is none.
    periods = np.broadcast_to(np.where(np.isfinite(periods), periods, 0.0), variables.shape[1:])

    def tree(points: np.ndarray) -> KDTree:
        lengths = np.where(periods > 0, periods, 1.0)
        # Twice, as the remainder of a tiny negative number rounds up to the period.
        return KDTree(np.where(periods > 0, points % lengths % lengths, points), boxsize=periods)

    of_readings, counts, links, tapers = tree(readings), [np.zeros(1, int)], [], []
    if (pairs := tree(variables).count_neighbors(of_readings, 2.0 * radius)) > MOST_PAIRS:
        raise ModelError(
            f"radius={radius:g} pairs variables with readings {pairs:,} times, and the limit is "
            f"{MOST_PAIRS:,}. Lower it, or thin the readings."
        )
    for start in range(0, len(variables), _VARIABLES_A_BLOCK):
        block = variables[start : start + _VARIABLES_A_BLOCK]
        found = tree(block).sparse_distance_matrix(of_readings, 2.0 * radius, output_type="ndarray")
        order = np.argsort(found["i"] * len(readings) + found["j"])
        counts.append(np.bincount(found["i"], minlength=len(block)))
        links.append(found["j"][order].astype(np.int32))
        tapers.append(gaspari_cohn(found["v"][order] / radius))
    return Neighbours(np.cumsum(np.concatenate(counts)), np.concatenate(links), np.concatenate(tapers))


class Localisation:
    def __init__(self, settings: Settings, shape: tuple[int, ...], instrument: Instrument) -> None:
        assert settings.radius is not None
        if instrument.cov is not None:
            raise ModelError(
                "Localisation needs readings with independent noise. Pass sd= or var=, not cov=."
            )
        variables, readings = _positions(settings, shape, instrument)
        self._size = len(variables)
        self._near = near = _neighbours(variables, readings, settings.radius, settings.period)
        self._mean_tapers = np.bincount(near.readings, near.tapers, len(readings)) / self._size

    def analysis(self, ensemble: np.ndarray, misses: np.ndarray, present: np.ndarray) -> np.ndarray:
        members, size = len(ensemble), self._size
        predictions, miss = np.zeros((len(present), members)), np.zeros(len(present))
        predictions.T[:, present], miss[present] = analyses.in_ensemble_units(misses)
        states = ensemble[:, :size].T.copy()

        def analyse(start: int) -> None:
            stop = min(start + _VARIABLES_A_BLOCK, size)
            analyse_locally(states, predictions, miss, self._near, start, stop, work_for(members))

        if size <= _VARIABLES_A_BLOCK:
            analyse(0)
        else:
            on_all_cores(analyse, range(0, size, _VARIABLES_A_BLOCK))
        updated = np.empty_like(ensemble)
        updated[:, :size] = states.T
        if ensemble.shape[1] > size:
            # Parameters have no place. At full weight, chance correlations with many readings would collapse
            # them, so they learn what an average variable's neighbourhood tells.
            tapered = misses * np.sqrt(self._mean_tapers[present])
            updated[:, size:] = analyses.square_root(ensemble[:, size:], tapered)
        return updated
