"""The numbers behind fitted curves.

A curve is the expected response as one input varies, averaged over the values that the other inputs have in
the data. So it runs through the data whatever else the model holds, and needs no typical row.
"""

from dataclasses import dataclass

import numpy as np

from credent.errors import tails_of
from credent.inputs.columns import Column
from credent.plots.regressions import Regression
from credent.plots.replicates import draws_for
from credent.results.empirical import quantiles

# A panel's curves are averaged over this many rows in all. Points and draws are cut to limit the product.
_ROWS, _MOST_VALUES = 200, 1_000_000
_POINTS, _DRAWS = (30, 100), (200, 1000)


@dataclass(frozen=True)
class Curve:
    """About some `rows`. `expected` is by (draw, point), and the `spread` of new data by (end, point)."""

    x: np.ndarray
    expected: np.ndarray
    spread: np.ndarray | None
    rows: np.ndarray
    label: str = ""


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def levels(column: Column) -> list:
    """The values that occur, in a categorical's own order or else sorted."""
    present = set(column.values.tolist())
    declared = [] if column.categories is None else column.categories.tolist()
    return list(dict.fromkeys([*(label for label in declared if label in present), *sorted(present)]))


def codes(values: np.ndarray, labels: list) -> np.ndarray:
    places = {label: at for at, label in enumerate(labels)}
    return np.array([places[value] for value in values.tolist()], int)


def _typical(regression: Regression, rows: np.ndarray, count: int) -> np.ndarray:
    """Rows at even quantiles of the response, whose average is steadier than a random sample's."""
    if len(rows) <= count:
        return rows
    shuffled = np.random.default_rng(0).permutation(rows)
    ranked = shuffled[np.argsort(regression.observed[shuffled], kind="stable")]
    return ranked[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]


def _grid(values: np.ndarray, is_labelled: bool, points: int) -> np.ndarray:
    """Only labels that occur, and only whole numbers for a column of them, which may be an index."""
    if is_labelled or values.dtype.kind not in "if" or len(np.unique(values)) <= 2:
        return evenly(np.unique(values), _POINTS[1])
    grid = np.linspace(values.min(), values.max(), points)
    return np.unique(grid.round()).astype(values.dtype) if values.dtype.kind == "i" else grid


def _curves(regression: Regression, x: str, parts: dict[str, np.ndarray], prob: float) -> list[Curve]:
    """A curve for each set of rows, all from one prediction."""
    samples = [_typical(regression, rows, _ROWS // len(parts)) for rows in parts.values()]
    points = int(np.clip(_MOST_VALUES // (sum(map(len, samples)) * _DRAWS[1]), *_POINTS))
    values = regression.columns[x].values
    grids = [_grid(values[rows], x in regression.labelled, points) for rows in parts.values()]
    rows = [np.tile(some, len(grid)) for some, grid in zip(samples, grids, strict=True)]
    changed = np.concatenate([np.repeat(grid, len(some)) for some, grid in zip(samples, grids, strict=True)])
    count = int(np.clip(_MOST_VALUES // len(changed), *_DRAWS))
    expected, replicated = regression.at(np.concatenate(rows), {x: changed}, count)
    curves, ends = [], np.cumsum([0, *map(len, rows)])
    for at, (label, grid) in enumerate(zip(parts, grids, strict=True)):
        own, shape, spread = slice(*ends[at : at + 2]), (count, len(grid), -1), None
        if replicated is not None and len(parts) == 1:
            spread = np.quantile(replicated.reshape(shape) * 1.0, tails_of(prob), axis=(0, 2))
        mean = expected[:, own].reshape(shape + expected.shape[2:]).mean(axis=2)
        curves.append(Curve(grid, mean, spread, parts[label], label))
    return curves


def curves_against(regression: Regression, x: str, by: str | None, prob: float) -> list[Curve]:
    """One curve, or one for each label of `by`, or one for each category of the response."""
    if by is not None:
        labels = levels(regression.columns[by])
        places = codes(regression.columns[by].values, labels)
        parts = {str(label): np.flatnonzero(places == at) for at, label in enumerate(labels)}
        return _curves(regression, x, parts, prob)
    (whole,) = _curves(regression, x, {"": np.arange(len(regression.observed))}, prob)
    each = enumerate(regression.categories or ())
    return [Curve(whole.x, whole.expected[..., at], None, whole.rows[:0], name) for at, name in each] or [
        whole
    ]


def curve_at_the_data(regression: Regression, x: np.ndarray, prob: float) -> Curve:
    """For a model whose rows cannot be made up. Rows that share a value of x are averaged."""
    order = np.argsort(x, kind="stable")
    values, starts, counts = np.unique(x[order], return_index=True, return_counts=True)
    expected, replicated = regression.fitted(draws_for(len(x)))
    spread = None
    if replicated is not None and len(values) == len(x):
        spread = quantiles(replicated, tails_of(prob))[:, order]
    return Curve(values, np.add.reduceat(expected[:, order], starts, axis=1) / counts, spread, order)
