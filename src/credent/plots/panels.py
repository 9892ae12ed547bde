"""A panel is one set of axes. `post.plot()` puts panels in a grid, and the report gives each a figure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from credent.plots.markup import any_script, shortened, showable

BLUE, ORANGE, GREY, INK, RED = "#2563a8", "#d9730d", "#8793a0", "#1f2933", "#c62f2f"
# Where several chains or groups share a panel.
COLOURS = (
    BLUE,
    ORANGE,
    "#1f8a4c",
    "#b5338a",
    "#00a0b0",
    "#7a5cc7",
    "#8c564b",
    "#b8a000",
    "#52606d",
    "#ef6f6c",
)
# In inches.
_WIDTH, HEIGHT = 4.6, 2.8
_STYLE: Any = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": True,
    "text.usetex": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 8),
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    # A fixed place spares Matplotlib a search that costs as much as the drawing.
    "axes.titley": 1.0,
    "date.converter": "concise",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 1.4,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], None]
    height: float = HEIGHT


def plain(text: object, length: int = 48) -> str:
    """Users' text as Matplotlib must be given it: short, and with no dollar sign to start a formula."""
    return shortened(str(text), length).replace("$", r"\$")


def legend_above(axes: Axes) -> None:
    """One row of labels, in room made for it above what is drawn."""
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.13 * (high - low))
    axes.legend(loc="upper right", ncols=3, borderaxespad=0, columnspacing=1)


def label_ticks(axes: Axes, places: Any, labels: Sequence[object]) -> None:
    """Labels along the x axis, tilted if they would touch."""
    names = [plain(label, 14) for label in labels]
    is_crowded = len(names) * max(map(len, names)) > 45
    axes.set_xticks(places, names, rotation=35 * is_crowded, ha="right" if is_crowded else "center")


def figure_of(panels: Sequence[Panel], has_failed: bool, new: Callable[..., Figure] = Figure) -> Figure:
    """The panels in a grid, on a figure that `new` makes."""
    columns = min(len(panels), 2 if len(panels) <= 4 else 3)
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(panel.height for panel in row) for row in rows]
    # Made outside our style, since a notebook's first figure changes settings that must last.
    with any_script():
        figure = new(figsize=(_WIDTH * columns, math.fsum(heights) + 0.25 * has_failed), layout="none")
    figure.set_label(", ".join(showable(panel.title) for panel in panels))
    with any_script(), matplotlib.rc_context(_STYLE), np.errstate(all="ignore"):
        grid = figure.add_gridspec(len(rows), columns, height_ratios=heights)
        for at, panel in enumerate(panels):
            axes = figure.add_subplot(grid[at])
            axes.set_title(plain(panel.title, 40))
            axes.locator_params(nbins=5)
            panel.draw(axes)
        if has_failed:
            figure.suptitle("CHECKS FAILED. Do not rely on this.", color=RED, fontweight="bold", fontsize=9)
        # Laid out once, since a figure that keeps a layout engine is drawn twice whenever it is saved.
        figure.tight_layout(pad=0.6, h_pad=1.5, w_pad=1.5)
        figure.set_layout_engine(None)
    return figure
