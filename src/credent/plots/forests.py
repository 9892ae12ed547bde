"""Many estimates with their intervals: one to a label, or as a band along a long sequence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from credent.errors import tails_of
from credent.plots.elements import Elements
from credent.plots.panels import BLUE, GREY, HEIGHT, Panel, legend_above, plain
from credent.results.draws import Dimension
from credent.results.empirical import quantiles
from credent.results.posterior import Posterior

# With more rows than this, only some are labelled.
_MOST_LABELLED, _SOME_LABELS = 40, 15
_FEW = 6
# Draws are thinned to about this many values, though never to fewer draws than the second number.
_MOST_VALUES, _FEWEST_DRAWS = 2_000_000, 500


class Intervals(NamedTuple):
    """`outer` and `inner` are (end, element), and the inner one holds half the probability."""

    centre: np.ndarray
    outer: np.ndarray
    inner: np.ndarray


@np.errstate(all="ignore")
def intervals_of(post: Posterior, elements: Elements, prob: float) -> Intervals:
    """For a point estimate, these are the intervals of a normal distribution with its standard error."""
    levels = [*tails_of(prob), *tails_of(0.5)]
    draws = elements.draws(
        max(1, post.chains * post.draws // max(_FEWEST_DRAWS, _MOST_VALUES // len(elements)))
    )
    if post.standard_error is None:
        ends = quantiles(draws, levels)
    else:
        errors = np.ravel(post.sd(elements.variable.name))[elements.places]
        ends = draws[0] + np.outer([NormalDist().inv_cdf(level) for level in levels], errors)
    return Intervals(draws.mean(axis=0), ends[:2], ends[2:])


def _meaning(post: Posterior, prob: float) -> str:
    if post.standard_error is None:
        return f"mean, with 50% and {100 * prob:g}% intervals"
    return f"estimate ± {NormalDist().inv_cdf(tails_of(prob)[1]):.3g} standard errors"


def _draw_rows(
    found: Intervals, labels: Sequence[object], order: np.ndarray, meaning: str, axes: Axes
) -> None:
    count, rows = len(order), np.arange(len(order))
    is_dense = count > _MOST_LABELLED
    thin = min(1.1, 160 / count)
    line = partial(axes.hlines, rows, color=BLUE, rasterized=is_dense)
    line(*found.outer[:, order], linewidth=max(thin, 0.1), alpha=0.4 if is_dense else 1)
    line(*found.inner[:, order], linewidth=max(thin, 0.1) if is_dense else 3, alpha=0.7 if is_dense else 1)
    dots = (
        {"markersize": 1.2, "color": "#12355b"}
        if is_dense
        else {"markersize": 4.5, "color": BLUE, "mfc": "w"}
    )
    axes.plot(found.centre[order], rows, "o", rasterized=is_dense, **dots)  # type: ignore[arg-type]
    if np.prod(np.sign(axes.get_xlim())) < 0:
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ticks = np.linspace(0, count - 1, _SOME_LABELS).round().astype(int) if is_dense else rows
    axes.set_yticks(ticks, [plain(labels[at], 24) for at in order[ticks]])
    margin = max(0.7, 0.02 * count)
    axes.set_ylim(count - 1 + margin, -margin)
    axes.set_xlabel(meaning + (f"\n{len(ticks)} of the {count:,} rows are labelled" if is_dense else ""))


def _draw_band(found: Intervals, along: str, x: np.ndarray, meaning: str, axes: Axes) -> None:
    order = np.argsort(x)
    for ends in (found.outer, found.inner):
        axes.fill_between(x[order], *ends[:, order], color=BLUE, alpha=0.2, linewidth=0, rasterized=True)
    axes.plot(x[order], found.centre[order], color=BLUE, linewidth=1.2, rasterized=True, label=meaning)
    axes.set_xlabel(plain(along))
    legend_above(axes)


def _rows_panel(
    title: str, found: Intervals, labels: Sequence[object], is_ranked: bool, meaning: str
) -> Panel:
    order = np.argsort(-found.centre, kind="stable") if is_ranked else np.arange(len(labels))
    height = HEIGHT + 0.6 if len(labels) > _MOST_LABELLED else max(1.6, 0.95 + 0.18 * len(labels))
    return Panel(title, partial(_draw_rows, found, labels, order, meaning), height)


def _sequence(post: Posterior, elements: Elements) -> tuple[str, np.ndarray] | None:
    """What a long vector runs along, if its order means something: times, an input, or steps."""
    variable = elements.variable
    if len(variable.shape) != 1 or len(elements) <= _MOST_LABELLED or variable.observed is not None:
        return None
    (axis,), is_tied = variable.dimensions, False
    if post.problem:
        statement = post.problem()
        item = statement.joint[variable.name]
        is_tied = bool(item.distribution and item.distribution.event()[0])
        inputs = {
            name: statement.inputs[name].values for name in statement.joint.inputs_along(item.node.axes[0])
        }
        for name, values in inputs.items() if len(inputs) == 1 else ():
            if values.dtype.kind != "O" and values.shape == np.unique(values).shape == variable.shape:
                return name, values
    if axis.labels is None:
        return ("position", elements.places) if is_tied or variable.role == "derived" else None
    return (axis.name or "", axis.labels) if axis.labels.dtype.kind in "Mmf" + "i" * is_tied else None


def forest_panels(post: Posterior, elements: Elements, prob: float) -> list[Panel]:
    """One panel for a variable, or one for each column of a table of groups by a few effects."""
    variable, found, meaning = elements.variable, intervals_of(post, elements, prob), _meaning(post, prob)
    if sequence := _sequence(post, elements):
        return [Panel(variable.name, partial(_draw_band, found, *sequence, meaning))]
    labels = variable.dimensions[0].labels
    if (
        labels is None
        or variable.observed is not None
        or len(labels) <= _FEW
        or np.prod(variable.shape[1:]) > _FEW
    ):
        # A few labels are easiest to find in their own order, which may be that of a scale.
        keys = [name[len(variable.name) + 1 : -1] for name in elements.names]
        return [_rows_panel(variable.name, found, keys, False, meaning)]
    count, is_ranked = len(elements) // len(labels), labels.dtype.kind not in "Mmf"
    # With ":" for the one label of the first axis, the elements' names are those of the columns.
    every = Dimension(labels=np.array([":"]))
    columns = replace(variable, shape=(1, *variable.shape[1:]), dimensions=(every, *variable.dimensions[1:]))
    titles = columns.element_names() if len(variable.shape) > 1 else [variable.name]
    return [
        _rows_panel(title, Intervals(*(part[..., at::count] for part in found)), labels, is_ranked, meaning)
        for at, title in enumerate(titles)
    ]


def scalars_panel(post: Posterior, scalars: Sequence[Elements], prob: float) -> Panel:
    parts = zip(*(intervals_of(post, each, prob) for each in scalars), strict=True)
    found = Intervals(*(np.concatenate(part, axis=-1) for part in parts))
    return _rows_panel("Estimates", found, [each.names[0] for each in scalars], False, _meaning(post, prob))
