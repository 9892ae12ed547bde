"""The observations beside data that the fitted model would produce."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from credent.errors import ModelError, tails_of
from credent.plots.panels import BLUE, GREY, INK, Panel, label_ticks, legend_above, plain
from credent.results.draws import Variable, filled_in, not_kept
from credent.results.posterior import Posterior

_MOST_VALUES, _FEWEST_DRAWS, _MOST_DRAWS = 2_000_000, 40, 1000
_MOST_BINS = 30
# Fewer observations than this have no histogram to speak of, and are marked one by one.
_FEW = 10


def draws_for(size: int) -> int:
    """How many draws to use of something with this many elements."""
    return int(np.clip(_MOST_VALUES // max(size, 1), _FEWEST_DRAWS, _MOST_DRAWS))


def thinned(post: Posterior, count: int) -> Posterior:
    """A stand-in to predict from, with `count` evenly spaced draws. They repeat if there are fewer."""
    statement = post.statement("be drawn against its data")
    for name in sorted(statement.joint.random.keys() - statement.observations.keys()):
        if not post.variables[name].is_kept:
            not_kept(name)
        if not post.variables[name].is_at_hand:
            raise ModelError(f"'{name}' has too many elements to draw for a plot. Fit with fewer draws.")
    kept = np.linspace(0, post.chains * post.draws - 1, count).round().astype(int)

    def thin(variable: Variable) -> np.ndarray:
        if variable.observed is not None and len(variable.unknown_places):
            return filled_in(variable.observed, variable.unknown_draws()[kept]).astype(
                variable.type_of_draws()
            )
        return variable.flat if len(variable.flat) == 1 else variable.flat[kept]

    some = copy.copy(post)
    some.variables = {n: replace(v, compute=partial(thin, v), impute=None) for n, v in post.variables.items()}
    some.chains, some.draws = some._leading = (1, count)
    return some


def _bins(observed: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """Edges that take in the data and most of the replicates. Counts are not split between bins."""
    sample = replicates.ravel()[:: 1 + replicates.size // 100_000]
    sample = np.append(sample[np.isfinite(sample)], observed[0])
    low, high = np.quantile(sample, [0.002, 0.998], method="nearest")
    span = np.ptp(observed) if len(observed) >= _FEW and np.ptp(observed) else np.inf
    low = np.clip(low, observed.min() - span, observed.min())
    high = np.clip(high, observed.max(), observed.max() + span)
    most = _MOST_BINS if len(observed) < _FEW else int(np.clip(2 * np.sqrt(len(observed)), 10, _MOST_BINS))
    if (sample == np.round(sample)).all():
        width = np.ceil((high - low + 1) / most)
        return low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    return np.histogram_bin_edges([low, high], most)


def _draw(
    observed: np.ndarray, replicates: np.ndarray, name: str, labels: list[str] | None, prob: float, axes: Axes
) -> None:
    edges = _bins(observed, replicates)
    counts = np.array([np.histogram(each, edges)[0] for each in replicates])
    if len(observed) < min(_FEW, len(edges)):
        shares = counts.mean(axis=0) / len(observed)
        axes.stairs(shares, edges, fill=True, color=BLUE, alpha=0.35, label="replicates")
        axes.vlines(observed, 0, shares.max(), color=INK, label="observed")
        axes.set_ylabel("probability")
    else:
        actual, centres = np.histogram(observed, edges)[0], (edges[1:] + edges[:-1]) / 2
        axes.bar(centres, actual, 0.92 * np.diff(edges), color=GREY, alpha=0.45, label="observed")
        low, high, middle = np.quantile(counts, [*tails_of(prob), 0.5], axis=0)
        label = f"replicates, with {100 * prob:g}% intervals"
        axes.errorbar(
            centres, middle, [middle - low, high - middle], fmt="o", ms=3, lw=1, color=BLUE, label=label
        )
        axes.set_ylabel("count")
    if labels and len(labels) <= _FEW:
        label_ticks(axes, range(len(labels)), labels)
    elif edges[1] - edges[0] == 1 and edges[0] % 1 == 0.5:
        axes.locator_params(axis="x", integer=True, nbins=10)
    axes.set_xlabel(plain(name))
    axes.set_ylim(bottom=0)
    legend_above(axes)


def observed_names(post: Posterior) -> list[str]:
    observations = post.statement("be drawn against its data").observations
    return [
        name
        for name, seen in observations.items()
        if post.variables[name].role == "observed" and not np.isnan(seen.values).all()
    ]


def predictive_panels(post: Posterior, names: list[str], prob: float) -> Iterator[Panel]:
    size = sum(np.size(post.variables[name].observed) for name in observed_names(post))
    # A fixed seed, so that the same posterior always gives the same picture.
    drawn = thinned(post, draws_for(size)).predict(seed=0)
    for name in names:
        observed = np.ravel(post.variables[name].observed)
        seen = np.isfinite(observed)
        replicates = drawn[name].reshape(-1, observed.size)[:, seen] * 1.0
        draw = partial(
            _draw, observed[seen], replicates, name, post.formula and post.formula.categories, prob
        )
        yield Panel(f"{name}: data and replicates", draw)
