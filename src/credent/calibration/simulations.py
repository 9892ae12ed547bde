"""Draws data sets from a model's prior, fits each, and ranks the values that made it among the draws."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credent.calibration.ranks import LIKELIHOOD, TINY, Quantity, ranks_of
from credent.calibration.result import Calibration, Outcome
from credent.errors import CredentError, FitError, ModelError, whole_number
from credent.fitting.keeping import require_names
from credent.fitting.problem import Problem
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, data, variables_in
from credent.language.simulate import Values, simulate
from credent.language.statement import Statement
from credent.many.dispatch import Worker, dispatch
from credent.many.subject import options_from
from credent.options import POINT_ESTIMATES, Options
from credent.planning.sites import sites_of
from credent.results.draws import Variable, variables_of
from credent.results.posterior import Posterior
from credent.seeds import resolve_seed, seed_sequence

_FEWEST_SIMULATIONS = 5
# More draws would hardly sharpen a rank. With fewer, a chain that is stuck would hide behind the thinning.
_FEWEST_DRAWS, _MOST_DRAWS = 15, 199
# Draws are kept this many autocorrelation times apart.
_SPACING = 2


def _require_drawable(statement: Statement) -> None:
    for item in statement.joint.declarations.values():
        if item.is_factor:
            raise ModelError(
                f"{item} is a factor, so no data can be drawn from this model, and calibration needs them. "
                "Write the term as an observed variable. cr.distribution makes one from any density."
            )
        if item.distribution is not None and not item.distribution.is_proper:
            raise ModelError(
                f"{item} has an improper prior, and calibration draws its true values from the prior. "
                "Give it a proper one that covers the values you think possible."
            )


def _gaps(statement: Statement, observe: str | Iterable[str] | None) -> dict[str, np.ndarray]:
    """For each observed variable, where it is missing, in the shape of its observations."""
    is_several = isinstance(observe, Iterable) and not isinstance(observe, str)
    names: list[Any] = [] if observe is None else list(observe) if is_several else [observe]
    if isinstance(observe, Mapping) or not all(isinstance(name, str) for name in names):
        raise ModelError(
            'observe= takes the names of variables, as in observe="y". Values go to .given(...).'
        )
    gaps = {name: np.zeros(statement.joint[name].node.shape, bool) for name in names}
    gaps |= {name: np.isnan(seen.values) for name, seen in statement.observations.items()}
    if not gaps:
        raise ModelError('Say which variables are the data, with observe="y" or with .given(y=...).')
    return gaps


def independent_draws(post: Posterior, most: int = _MOST_DRAWS) -> np.ndarray:
    """The places of draws that are nearly independent. Resampled draws have their weights' effective size."""
    total, effective = post.chains * post.draws, np.fmin(post.diagnostics.ess_bulk, post.diagnostics.ess_tail)
    count = int(np.clip(np.fmin(effective / _SPACING, total), _FEWEST_DRAWS, most))
    return np.unique(np.arange(count) * total // count)


def _log_likelihood(statement: Statement, rows_of: Callable[[str], np.ndarray]) -> np.ndarray:
    """By (row, 1). It depends on the data, so it exposes a fit that ignores them, which no variable does.

    The idea is from Modrák and others, arXiv 2211.02383.
    """
    sites = sites_of(statement)
    observed = [site for site in sites.latents + sites.likelihoods if site.name in statement.observations]
    total: Node = sum((np.sum(term) for site in observed for term in site.terms()), data(0.0))
    return evaluate([total], {node: rows_of(node.attr) for node in variables_in([total])})[0][:, None]


class _Simulator(Worker):
    def __init__(
        self, model: Callable[[], Statement], gaps: Mapping[str, np.ndarray], options: Options
    ) -> None:
        """`model` traces anew, since a graph cannot travel to an executor."""
        super().__init__(replace(options, keep=None))
        statement, self._gaps = model(), gaps
        # NaN throughout passes every check of the data, and still says how often a variable is repeated.
        self._statement = statement.given({name: np.full(gap.shape, np.nan) for name, gap in gaps.items()})
        no_draws: Values = {}
        self._variables = variables_of(self._statement, no_draws.__getitem__, is_posterior=False)
        self._ranked = {
            name: np.flatnonzero(gaps[name]) if name in gaps else variable.unknown_places
            for name, variable in self._variables.items()
            if variable.role != "constant"
            and (name in options.keep if options.keep else variable.is_summarised)
        }
        self._ranked = {name: places for name, places in self._ranked.items() if len(places)}
        if not self._ranked:
            raise ModelError(
                "There is nothing to rank. Leave a variable out of observe=, and name it in any keep=."
            )

    def element_names(self) -> dict[str, list[str]]:
        return {name: self._variables[name].element_names(places) for name, places in self._ranked.items()}

    def _stream(self, number: int) -> np.random.Generator:
        return np.random.default_rng(seed_sequence(self.options.seed, f"simulation {number}"))

    def _fitted(self, rng: np.random.Generator) -> tuple[dict[str, Variable], Posterior]:
        truth = variables_of(self._statement, simulate(self._statement, 1, rng).__getitem__, False)
        observed = {name: np.where(gap, np.nan, truth[name].flat[0]) for name, gap in self._gaps.items()}
        return truth, self.fit(self._statement.given(observed), resolve_seed(rng))

    def repeat(self, number: int) -> tuple[dict[str, np.ndarray], Posterior]:
        truth, post = self._fitted(self._stream(number))
        return {name: variable.flat[0] for name, variable in truth.items()}, post

    def _outcome(self, number: int) -> Outcome:
        rng = self._stream(number)
        truth, post = self._fitted(rng)
        chosen = independent_draws(post)

        def rows_of(name: str) -> np.ndarray:
            draws = post.variables[name].flat
            return np.concatenate([truth[name].flat, draws[chosen % len(draws)]])

        ranks: dict[Quantity, np.ndarray] = {}
        for name, places in self._ranked.items():
            # A derived quantity may be a zero that is only right to within the rounding of its terms.
            unit = 1.0 if truth[name].role == "derived" else TINY
            ranks |= ranks_of(name, rows_of(name).reshape(1 + len(chosen), -1)[:, places], unit, rng)
        ranks |= ranks_of(LIKELIHOOD, _log_likelihood(post.statement("calibrate"), rows_of), 1.0, rng)
        return Outcome(ranks, post.method, post.diagnostics.problems)

    def results_for(self, items: Sequence[int]) -> list[Outcome]:
        outcomes = []
        for number in items:
            try:
                outcomes.append(self._outcome(number))
            except CredentError as error:
                outcomes.append(Outcome({}, None, (str(error),)))
        return outcomes


def calibrate(
    problem: Problem,
    observe: str | Iterable[str] | None = None,
    *,
    simulations: int = 200,
    false_alarm_rate: float = 0.01,
    **options: Any,
) -> Calibration:
    """Check that `fit` gives this model's posterior, on data sets drawn from the model's own prior.

    `observe` names the variables that are data. Any that the problem is given are data too, with the same
    shapes and missing places. A correct fit is found at fault no more often than `false_alarm_rate`. Other
    keywords, such as `seed` and `method`, are those of `fit`, and `keep` chooses the variables to rank.
    """
    if not isinstance(problem, Problem):
        raise ModelError(
            'calibrate takes a model with its inputs, as in cr.calibrate(model(x=x), "y"), but it was '
            f"passed a {type(problem).__name__}. A fitted formula has one in post.formula.problem."
        )
    statement, checked = problem._statement, options_from(options)
    simulations = whole_number("simulations", simulations, _FEWEST_SIMULATIONS)
    if not (isinstance(false_alarm_rate, numbers.Real) and 0 < float(false_alarm_rate) < 1):
        raise FitError(f"false_alarm_rate must lie between 0 and 1, but it is {false_alarm_rate!r}.")
    if checked.method in POINT_ESTIMATES:
        raise FitError(
            f'method="{checked.method}" gives one point, and calibration ranks the truth among draws. '
            'Use method="laplace", which draws around the mode.'
        )
    _require_drawable(statement)
    require_names(statement, checked.keep or ())
    model = partial(Statement.of, statement.function, statement.inputs, statement.interventions)
    make = partial(_Simulator, model, _gaps(statement, observe))
    own, outcomes = make(replace(checked, executor=None)), dict[int, Outcome]()
    dispatch(make, range(simulations), checked, outcomes.__setitem__)
    if sum(outcome.method is not None for outcome in outcomes.values()) < _FEWEST_SIMULATIONS:
        reason = next(o.problems[0] for _, o in sorted(outcomes.items()) if o.method is None)
        raise FitError(f"Too few simulated data sets could be fitted. {reason}")
    ordered = [outcomes[number] for number in range(simulations)]
    return Calibration(ordered, own.element_names(), float(false_alarm_rate), checked.seed, own.repeat)
