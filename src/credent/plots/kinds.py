"""`post.plot()`: the kinds of plot, and the panels that each is made of.

They are drawn here and not by ArviZ, whose 0.8 plots do not import beside Matplotlib 3.11, and whose 1.x
plots would spend a report's whole time allowance on the import and one forest of 400 labels.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from matplotlib.figure import Figure

from credent.errors import ModelError, tails_of, unknown_name
from credent.plots import curves, densities, forests, replicates, traces
from credent.plots.elements import Elements, chosen
from credent.plots.panels import Panel, figure_of
from credent.plots.regressions import regression_of
from credent.results.posterior import Posterior

# How many panels a plot has when no names are given, and how many it may have when some are.
_USUAL_PANELS, _MOST_PANELS = 9, 60
# How many of those an overview keeps for forests.
_KEPT_FOR_FORESTS = 3


@dataclass(frozen=True)
class Request:
    post: Posterior
    names: Sequence[str] = ()
    prob: float = 0.95
    x: str | None = None
    by: str | bool | None = None

    def singly(self) -> Iterable[Elements]:
        """Each element, those of the smallest variables first if none were named."""
        if self.post.standard_error is not None:
            raise ModelError('A point estimate has no draws to show. Use kind="forest", or method="laplace".')
        found = chosen(self.post, self.names)
        return (one for each in (found if self.names else sorted(found, key=len)) for one in each.singly())

    def observed(self) -> list[str]:
        known = replicates.observed_names(self.post)
        for name in self.names:
            if name not in known:
                raise unknown_name(name, known, "observed variable")
        return list(self.names or known[:_USUAL_PANELS])


def density(request: Request) -> Iterable[Panel]:
    return (densities.density_panel(request.post, one) for one in request.singly())


def trace(request: Request) -> Iterable[Panel]:
    return (traces.trace_panel(request.post, one) for one in request.singly())


def forest(request: Request) -> Iterable[Panel]:
    found = chosen(request.post, request.names)
    if scalars := [each for each in found if len(each) == 1]:
        yield forests.scalars_panel(request.post, scalars, request.prob)
    for each in (each for each in found if len(each) > 1):
        yield from forests.forest_panels(request.post, each, request.prob)


def overview(request: Request) -> Iterable[Panel]:
    """A density for each single number, and a forest for each vector."""
    post = request.post
    if post.standard_error is not None:
        yield from forest(request)
        return
    found = chosen(post, request.names)
    vectors = [each for each in found if len(each) > 1]
    room = None if request.names else _USUAL_PANELS - min(len(vectors), _KEPT_FOR_FORESTS)
    yield from (densities.density_panel(post, one) for one in [e for e in found if len(e) == 1][:room])
    yield from (panel for each in vectors for panel in forests.forest_panels(post, each, request.prob))


def predictive(request: Request) -> Iterable[Panel]:
    return replicates.predictive_panels(request.post, request.observed(), request.prob)


def fit(request: Request, as_lines: bool = False) -> Iterable[Panel]:
    post = request.post
    for name in request.observed():
        item = post.statement("plot").joint[name]
        is_a_column = item.node.ndim == len(post.variables[name].shape) == 1
        if is_a_column and item.distribution and not item.distribution.event()[0]:
            plots = curves.CurvePlots(regression_of(post, name), request.prob, as_lines)
            yield from plots.panels(request.x, request.by)


def lines(request: Request) -> Iterable[Panel]:
    return fit(request, as_lines=True)


_KINDS: dict[str, Callable[[Request], Iterable[Panel]]] = {
    **dict.fromkeys(("overview", "auto"), overview),
    **dict.fromkeys(("density", "posterior", "prior", "likelihood", "prior_posterior", "dist"), density),
    **dict.fromkeys(("trace", "traces"), trace),
    "forest": forest,
    **dict.fromkeys(("predictive", "ppc", "predictive_check"), predictive),
    **dict.fromkeys(("fit", "fitted", "curve", "curves"), fit),
    "lines": lines,
}


def plot(
    post: Posterior,
    arguments: Sequence[str | Sequence[str]],
    kind: str | None,
    prob: float,
    x: str | None,
    by: str | bool | None,
) -> Figure:
    from matplotlib import pyplot

    names = [name for given in arguments for name in ([given] if isinstance(given, str) else given)]
    if kind is None and names and names[0] in _KINDS and names[0] not in post.variables:
        kind, *names = names
    kind = kind or ("fit" if x or by else "overview")
    if kind not in _KINDS:
        raise unknown_name(kind, list(_KINDS), "kind of plot")
    if (x or by) and _KINDS[kind] not in (fit, lines):
        raise ModelError(f'x= and by= do not apply to kind="{kind}". They are for "fit" and "lines".')
    tails_of(prob)
    panels = list(
        islice(_KINDS[kind](Request(post, names, prob, x, by)), _MOST_PANELS + 1 if names else _USUAL_PANELS)
    )
    if len(panels) > _MOST_PANELS:
        raise ModelError(f'That is over {_MOST_PANELS} panels. Name fewer elements, or use kind="forest".')
    if not panels:
        needed = "an observed vector" if _KINDS[kind] in (fit, lines) else "a random variable"
        raise ModelError(f'kind="{kind}" has nothing to draw here. It needs {needed}; see docs/plots.md.')
    return figure_of(panels, not post.diagnostics.ok, pyplot.figure)
