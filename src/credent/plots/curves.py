"""Fitted curves over the data: which to show, and how they are drawn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from credent.errors import CredentError, ModelError, tails_of, unknown_name
from credent.inputs.columns import Column
from credent.plots.fitted import Curve, codes, curve_at_the_data, curves_against, evenly, levels
from credent.plots.panels import BLUE, COLOURS, GREY, INK, Panel, label_ticks, legend_above, plain
from credent.plots.regressions import Regression
from credent.plots.replicates import draws_for

_LINES, _MOST_CATEGORIES, _MOST_PANELS = 60, 12, 4
# More dots than the first number are drawn small, and no more than the second are drawn at all.
_MANY_DOTS, _MOST_DOTS = 300, 3000


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str, total: int) -> None:
    # At random, since an even stride can keep step with the design.
    shown = np.random.default_rng(0).random(len(x)) < _MOST_DOTS / total
    are_many = total > _MANY_DOTS
    size, alpha = (2.0, 0.3) if are_many else (3.2, 0.75)
    axes.plot(
        x[shown], y[shown], "o", color=colour, ms=size, mew=0, alpha=alpha, rasterized=are_many, zorder=1
    )


def _legend_beside(axes: Axes, title: str, handles: list[Any], curves: list[Curve]) -> None:
    labels = [plain(curve.label, 14) for curve in curves]
    place: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "borderaxespad": 0.2}
    axes.legend(handles, labels, title=plain(title, 14), handlelength=1, **place)


@dataclass(frozen=True)
class CurvePlots:
    regression: Regression
    prob: float
    as_lines: bool

    @property
    def _has_bands(self) -> bool:
        return self.regression.post.standard_error is None

    @property
    def _meaning(self) -> str:
        centre = self.regression.centre
        return f"{centre}, {100 * self.prob:g}% interval" if self._has_bands else f"fitted {centre}"

    def _draw_curves(self, x: np.ndarray, curves: list[Curve], by: str | None, axes: Axes) -> None:
        y, handles = self.regression.observed, []
        for curve, colour in zip(curves, COLOURS, strict=False):
            _dots(axes, x[curve.rows], y[curve.rows], colour if by else INK, len(y))
            is_long = len(curve.x) > _MANY_DOTS
            band = partial(axes.fill_between, curve.x, color=colour, linewidth=0, rasterized=is_long)
            handles += axes.plot(
                curve.x, curve.expected.mean(axis=0), color=colour, lw=1.4, rasterized=is_long
            )
            if self.as_lines:
                lines = evenly(curve.expected, max(_LINES // len(curves), 10)).T
                axes.plot(curve.x, lines, color=colour, linewidth=0.7, alpha=0.22, rasterized=True)
                continue
            band(
                *np.quantile(curve.expected, tails_of(self.prob), axis=0),
                alpha=0.2 if by else 0.35,
                label=self._meaning if self._has_bands else None,
            )
            if curve.spread is not None:
                band(*curve.spread, alpha=0.12, zorder=0, label=f"{100 * self.prob:g}% of new data")
        if by:
            _legend_beside(axes, by, handles, curves)
        elif axes.get_legend_handles_labels()[0]:
            legend_above(axes)

    def _draw_categories(self, x: Column, curves: list[Curve], by: str | None, axes: Axes) -> None:
        y, labels, width, handles = self.regression.observed, levels(x), 0.7 / len(curves), []
        for at, (curve, colour) in enumerate(zip(curves, COLOURS, strict=False)):
            shift = width * (at - (len(curves) - 1) / 2)
            jitter = np.random.default_rng(1).uniform(-0.3, 0.3, len(curve.rows)) * width
            _dots(
                axes,
                codes(x.values[curve.rows], labels) + shift + jitter,
                y[curve.rows],
                colour if by else GREY,
                len(y),
            )
            places, ends = (
                codes(curve.x, labels) + shift,
                np.quantile(curve.expected, tails_of(self.prob), axis=0),
            )
            axes.vlines(places, *ends, color=colour, linewidth=2.2)
            means = curve.expected.mean(axis=0)
            handles += axes.plot(
                places, means, "o", color=colour, mfc="w", ms=5, mew=1.5, label=self._meaning
            )
        ticks = evenly(np.arange(len(labels)), _MOST_CATEGORIES)
        label_ticks(axes, ticks, [labels[at] for at in ticks])
        if by:
            _legend_beside(axes, by, handles, curves)
        else:
            legend_above(axes)

    def _draw_against_fitted(self, axes: Axes) -> None:
        y = self.regression.observed
        fitted = self.regression.fitted(draws_for(len(y))).expected.mean(axis=0)
        _dots(axes, fitted, y, INK, len(y))
        axes.plot(*[[fitted.min(), fitted.max()]] * 2, color=BLUE, linewidth=1.2)

    def _panel(self, x: str, draw: Callable[[Axes], None]) -> Panel:
        def labelled(axes: Axes) -> None:
            draw(axes)
            axes.set(xlabel=plain(x), ylabel=plain(self.regression.measure, 32))

        return Panel(f"{self.regression.name} by {x}", labelled)

    def _at_the_data(self, x: str | None) -> Panel:
        """Along time, where there is such a thing, and else against the fitted values."""
        regression, count = self.regression, len(self.regression.observed)
        axis = regression.post.variables[regression.name].dimensions[0]
        along = {axis.name or "position": np.arange(count) if axis.labels is None else axis.labels}
        along = {name: column.values for name, column in regression.columns.items()} or along
        ordered = {name: v for name, v in along.items() if v.dtype.kind != "O" and len(np.unique(v)) == count}
        x = x or next(
            (name for name, v in ordered.items() if len(along) == 1 or (v[1:] > v[:-1]).all()), None
        )
        if x is None or along[x].dtype.kind == "O":
            return self._panel("fitted value", self._draw_against_fitted)
        curve = curve_at_the_data(regression, along[x], self.prob)
        return self._panel(x, partial(self._draw_curves, along[x], [curve], None))

    def _against(self, x: str, by: str | None, is_categorical: bool) -> Iterator[Panel]:
        """Nothing if the expected response does not depend on x."""
        regression, column = self.regression, self.regression.columns[x]
        curves = curves_against(regression, x, by, self.prob)
        by = regression.name if regression.categories else by
        if is_categorical:
            draw = partial(self._draw_categories, column, curves, by)
        else:
            draw = partial(self._draw_curves, column.values, curves, by)
        if any(np.ptp(curve.expected, axis=1).any() for curve in curves):
            yield self._panel(x, draw)

    def _against_each(
        self, names: list[str], by: str | bool | None, counts: dict[str, int]
    ) -> Iterator[Panel]:
        regression = self.regression
        is_few = {name: 1 < count <= len(COLOURS) for name, count in counts.items()}
        few = next(
            (name for name in regression.columns if name in regression.labelled and is_few[name]), None
        )
        for x in names:
            is_label = x in regression.labelled and (
                counts[x] <= _MOST_CATEGORIES or regression.columns[x].values.dtype.kind == "O"
            )
            is_categorical = is_label or counts[x] <= 2
            colouring = by if isinstance(by, str) else None if by is False or is_categorical else few
            try:
                yield from self._against(
                    x, None if colouring == x or regression.categories else colouring, is_categorical
                )
            except CredentError:
                # An input cannot always vary alone: one read by cr.per must be constant within a group.
                continue

    def panels(self, x: str | None, by: str | bool | None) -> list[Panel]:
        """By default one for each of the first few inputs, coloured by a column that has few labels."""
        regression, columns = self.regression, self.regression.columns
        for name in (x, by):
            if isinstance(name, str) and name not in columns:
                raise unknown_name(name, list(columns), f"input along the rows of '{regression.name}'")
        if not regression.is_row_by_row:
            return [self._at_the_data(x)]
        counts = {name: len(set(column.values.tolist())) for name, column in columns.items()}
        name, count = (
            (by, counts[by]) if isinstance(by, str) else (regression.name, len(regression.categories or ()))
        )
        if count > len(COLOURS):
            raise ModelError(f"'{name}' has {count:,} values, and a plot has colours for {len(COLOURS)}.")
        predictors = [name for name in columns if name not in regression.groups and counts[name] > 1]
        groups = [name for name in columns if name in regression.groups and counts[name] <= _MOST_CATEGORIES]
        panels = list(
            islice(self._against_each([x] if x else predictors or groups, by, counts), _MOST_PANELS)
        )
        return panels or ([] if regression.categories else [self._at_the_data(x)])
