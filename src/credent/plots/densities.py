"""The prior, the likelihood and the posterior of one unknown number, on one set of axes.

With other unknowns integrated out, the likelihood is the posterior divided by the prior. From draws that
is known only where there are draws. A model with a single unknown has it evaluated directly, which also
shows what the data say of values that the prior rules out.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from credent.distributions.base import Distribution
from credent.errors import CredentError
from credent.graph.evaluate import evaluate
from credent.graph.node import data
from credent.language.simulate import Values, draw
from credent.planning.sites import sites_of
from credent.plots.elements import Elements
from credent.plots.panels import BLUE, GREY, ORANGE, Panel, legend_above
from credent.results.posterior import Posterior, one_element

Curve = Callable[[np.ndarray], np.ndarray]

_POINTS, _MOST_BARS = 200, 40
_PRIOR_DRAWS, _CELLS_A_WIDTH = 4000, 8
# Limits on the work for one panel, in array elements.
_MOST_PRIOR_VALUES, _MOST_LIKELIHOOD_TERMS = 2_000_000, 20_000
# The likelihood's peak is looked for this many posterior ranges away, and shown down to this many nats.
_SEARCH = np.concatenate([-np.geomspace(50, 0.02, 60), np.geomspace(0.02, 50, 60)])
_DEPTH = 4.0
_BULK = (0.02, 0.98)


def _is_of_numbers(law: object) -> bool:
    return isinstance(law, Distribution) and not law.event()[0] and not law.has_point_masses


def _density_of(law: Distribution, element: Elements) -> Curve:
    own = one_element(law, element.variable.shape, element.places[0])
    return lambda x: np.exp(own.log_density(data(x)).value)


def _frequencies(draws: np.ndarray) -> Curve:
    return lambda x: (draws == x[:, None]).mean(axis=1)


def _smoothed(draws: np.ndarray) -> Curve:
    """A kernel estimate, folded back at the extreme draws since they may be at bounds."""
    low, high = draws.min(), draws.max()
    # Silverman's rule. Ties can leave no quartile range, and then the sd alone sets the width.
    spread = min(draws.std(), np.ptp(np.quantile(draws, [0.25, 0.75])) / 1.34 or np.inf)
    width = 1.06 * spread * len(draws) ** -0.2
    # Draws that are close share one kernel, so the cost does not grow with their number.
    cells, counts = np.unique(np.round(_CELLS_A_WIDTH * (draws - low) / width), return_counts=True)

    def unfolded(x: np.ndarray) -> np.ndarray:
        kernels = np.exp(-0.5 * ((x[:, None] - low) / width - cells / _CELLS_A_WIDTH) ** 2)
        return kernels @ counts / (len(draws) * width * np.sqrt(2 * np.pi))

    def curve(x: np.ndarray) -> np.ndarray:
        mirrored = np.where(x - low < high - x, 2 * low - x, 2 * high - x)
        return np.where((x >= low) & (x <= high), unfolded(x) + unfolded(mirrored), 0.0)

    return curve


def _stated_prior(post: Posterior, element: Elements) -> Distribution | None:
    """The prior, if it depends on no other variable."""
    item = post.problem().joint[element.variable.name] if post.problem else None
    is_stated = item and not item.parents and _is_of_numbers(item.distribution)
    return item.distribution if item and is_stated else None


def _prior_draws(post: Posterior, element: Elements) -> np.ndarray | None:
    """None if the model is not at hand, or the prior is improper or too large to draw from."""
    if post.problem is None:
        return None
    statement, name = post.problem(), element.variable.name
    lineage = statement.joint.ancestors_of({name})
    items = [item for item in statement.joint.random.values() if item.name in lineage]
    size = sum(statement.variable(item.name).size for item in items) + statement.variable(name).size
    if size * _PRIOR_DRAWS > _MOST_PRIOR_VALUES:
        return None
    values: Values = {}
    rng = np.random.default_rng(0)
    try:
        for item in items:
            node = statement.variable(item.name)
            values[node] = draw(item, node.shape, values, _PRIOR_DRAWS, rng)
    except CredentError:
        return None
    (drawn,) = evaluate([statement.variable(name)], values)
    drawn = drawn.reshape(len(drawn), -1)[:, element.places[0]] * 1.0
    return drawn[np.isfinite(drawn)] if np.isfinite(drawn).any() else None


def _log_likelihood(post: Posterior, element: Elements) -> Curve | None:
    """The log likelihood itself, if the element is the only unknown."""
    sites = sites_of(post.statement("plot a likelihood"))
    if [(site.name, site.value.size) for site in sites.latents] != [(element.variable.name, 1)]:
        return None
    node = sites.latents[0].value
    # Without the prior's support, a value that the data's distribution does not allow is still refused.
    terms = [term for site in sites.likelihoods for term in replace(site, supports={}).terms()]
    terms += [term for _, term in sites.factors]
    if sum(term.size for term in terms) > _MOST_LIKELIHOOD_TERMS:
        return None

    def curve(x: np.ndarray) -> np.ndarray:
        parts = evaluate(terms, {node: x.astype(node.dtype).reshape(-1, *node.shape)})
        total = sum((part.reshape(len(part), -1).sum(axis=1) for part in parts), np.zeros(len(x)))
        return np.where(total < np.inf, total, -np.inf)

    return curve


class Densities:
    """The three curves at the points `x`. A curve that cannot be had is None, and is NaN where unknown."""

    def __init__(self, post: Posterior, element: Elements) -> None:
        draws = element.draws()[:, 0]
        self.draws = draws = draws[np.isfinite(draws)]
        self.is_discrete = _is_discrete(post, element, draws)
        stated, prior_draws = _stated_prior(post, element), _prior_draws(post, element)
        log_likelihood = _log_likelihood(post, element) if stated else None
        self.x = x = (
            self._values(prior_draws) if self.is_discrete else self._grid(prior_draws, log_likelihood)
        )
        self.are_bars = self.is_discrete and len(x) <= _MOST_BARS
        exact = post.closed_form(element.variable.name)
        is_exact = _is_of_numbers(exact)
        self.posterior = _density_of(exact, element)(x) if is_exact else self._estimated(draws)
        self.prior = self.likelihood = None
        if stated is None:
            self.prior = None if prior_draws is None else self._estimated(prior_draws)
            return
        prior = _density_of(stated, element)(x)
        self.prior = prior if stated.is_proper else None
        if log_likelihood:
            logs = log_likelihood(x)
            shape = np.exp(logs - logs.max())
        else:
            # In the far tails a smoothed posterior is too rough to divide.
            low, high = (x[0], x[-1]) if is_exact or self.are_bars else np.quantile(draws, [0.005, 0.995])
            shape = np.where((x >= low) & (x <= high) & (prior > 0), self.posterior / prior, np.nan)
        self.likelihood = shape * _peak(self.posterior) / _peak(shape)

    def _estimated(self, draws: np.ndarray) -> np.ndarray:
        if self.are_bars:
            return _frequencies(draws)(self.x)
        # A density times the step between values is a probability.
        return _smoothed(draws)(self.x) * (np.diff(self.x).min() if self.is_discrete else 1.0)

    def _values(self, prior_draws: np.ndarray | None) -> np.ndarray:
        values = np.unique(self.draws if prior_draws is None else np.append(self.draws, prior_draws))
        return values if len(values) <= _MOST_BARS else np.unique(self.draws)

    def _grid(self, prior_draws: np.ndarray | None, log_likelihood: Curve | None) -> np.ndarray:
        """Points across the posterior, and across the bulk of the other two where that is not far off."""
        low, high = np.quantile(self.draws, [0.001, 0.999])
        span = high - low
        ends = [low - 0.15 * span, high + 0.15 * span]
        if prior_draws is not None and np.ptp(bulk := np.quantile(prior_draws, _BULK)) < 7 * np.ptp(
            np.quantile(self.draws, _BULK)
        ):
            ends += list(bulk)
        if log_likelihood:
            tried = (low + high) / 2 + span * _SEARCH
            logs = log_likelihood(tried)
            near = tried[logs >= logs.max() - _DEPTH]
            ends += [] if near[0] == tried[0] or near[-1] == tried[-1] else [near[0], near[-1]]
        return np.union1d(
            np.linspace(min(ends), max(ends), _POINTS // 2), np.linspace(low, high, _POINTS // 2)
        )


def _peak(values: np.ndarray) -> float:
    return np.max(values, where=np.isfinite(values), initial=0.0)


def _is_discrete(post: Posterior, element: Elements, draws: np.ndarray) -> bool:
    """Whether the draws repeat a few values, and not merely because a chain was stuck."""
    item = post.problem().joint[element.variable.name] if post.problem else None
    if item and item.distribution:
        return item.distribution.support.discrete or np.ptp(draws) == 0
    return element.variable.type_of_draws().kind != "f" or len(np.unique(draws)) <= _MOST_BARS


def _draw_bars(axes: Axes, found: Densities) -> None:
    x = found.x
    width = 0.38 * (np.diff(x).min() if len(x) > 1 else 1.0)
    if found.prior is not None:
        axes.bar(x - width / 2, found.prior, width, color=GREY, alpha=0.6, label="prior")
    if found.likelihood is not None:
        axes.plot(x, found.likelihood, "D", color=ORANGE, markersize=4, label="likelihood")
    axes.bar(x + width / 2 * (found.prior is not None), found.posterior, width, color=BLUE, label="posterior")
    if len(x) <= 10:
        axes.set_xticks(x, [f"{value:.4g}" for value in x])
    axes.set_ylabel("probability")


def _draw_curves(axes: Axes, found: Densities) -> None:
    if found.prior is not None:
        axes.plot(found.x, found.prior, color=GREY, linewidth=1.6, label="prior", zorder=3)
    if found.likelihood is not None:
        axes.plot(found.x, found.likelihood, "--", color=ORANGE, linewidth=1.4, label="likelihood", zorder=4)
    axes.plot(found.x, found.posterior, color=BLUE, linewidth=1.6, label="posterior")
    axes.fill_between(found.x, found.posterior, color=BLUE, alpha=0.15, linewidth=0)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


@np.errstate(all="ignore")
def _draw(post: Posterior, element: Elements, axes: Axes) -> None:
    if not np.isfinite(element.draws()).any():
        axes.text(0.5, 0.5, "No draw is finite.", ha="center", transform=axes.transAxes)
        return
    found = Densities(post, element)
    (_draw_bars if found.are_bars else _draw_curves)(axes, found)
    top = _peak(found.posterior)
    top = top if found.prior is None else np.clip(_peak(found.prior), top, 3 * top)
    axes.set_ylim(0, 1.06 * top or 1.0)
    legend_above(axes)


def density_panel(post: Posterior, element: Elements) -> Panel:
    return Panel(element.names[0], partial(_draw, post, element), 2.2)
