"""The ranks' distribution function less the uniform one, inside the band that its test allows."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from credent.calibration.ranks import Quantity
from credent.calibration.uniformity import LEVELS, Finding, counts_below
from credent.plots.panels import BLUE, GREY, RED, Panel, figure_of

_MOST_CURVES = 30


def _draw(finding: Finding, axes: Axes) -> None:
    def curve(counts: np.ndarray) -> np.ndarray:
        return np.pad(counts / len(finding.ranks) - LEVELS, 1)

    levels, shown = np.r_[0.0, LEVELS, 1.0], np.argsort(finding.bounds)[:_MOST_CURVES]
    axes.fill_between(levels, *map(curve, finding.band()), color=GREY, alpha=0.2, linewidth=0)
    axes.axhline(0.0, color=GREY, linewidth=0.6)
    for at in shown[::-1]:
        counts, colour = counts_below(finding.ranks[:, at]), RED if finding.faults[at] else BLUE
        axes.plot(levels, curve(counts), color=colour, alpha=1.0 if at == finding.worst else 0.25)
    axes.set(xlim=(0, 1), xlabel="rank of the truth", ylabel="ECDF less uniform")


def figure(findings: Mapping[Quantity, Finding]) -> Figure:
    panels = [
        Panel(f"{quantity}: {finding.fault}" if finding.fault else str(quantity), partial(_draw, finding))
        for quantity, finding in findings.items()
    ]
    return figure_of(panels, has_failed=False, new=pyplot.figure)
