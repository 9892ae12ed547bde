"""The result of a fit."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from credent import upward
from credent.distributions import Beta, Dirichlet
from credent.distributions.base import Distribution
from credent.engines.runtime import single_threaded_blas
from credent.errors import ModelError, require_type, tails_of
from credent.graph.node import Node, data
from credent.language.statement import Statement
from credent.results import predict, summary
from credent.results.diagnostics import Diagnostics
from credent.results.draws import Draws, Variable, not_kept, table_of
from credent.results.empirical import from_draws
from credent.seeds import seed_sequence

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from credent.comparing.loo import Loo
    from credent.comparing.predictive import PredictiveCheck, Statistic
    from credent.comparing.sensitivity import PriorCheck
    from credent.fitting.warm_start import Tuning
    from credent.language.history import History
    from credent.options import Options
    from credent.planning.closed_forms import ClosedForms
    from credent.results.file_forms import SavedForms
    from credent.results.origin import Origin
    from credent.results.states import States


@dataclass(frozen=True)
class Estimate:
    """A number and its standard error, which is 0 if it is exact."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if self.error == 0:
            return f"{self.value:.10g} (exact)"
        return f"{summary.rounded(self.value, self.error)} (error {self.error:.2g})"

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)


def _by_element(law: Any) -> Distribution | None:
    """The exact distribution of each element by itself, if a closed form gives that."""
    if isinstance(law, Dirichlet):
        return Beta(law.alpha, law.alpha.sum(-1, keepdims=True) - law.alpha)
    return law if isinstance(law, Distribution) and not law.event()[0] else None


def one_element(law: Distribution, shape: tuple[int, ...], place: int) -> Distribution:
    """From a distribution of arrays of this shape, that of the element at a flat position."""
    at = np.unravel_index(place, shape)

    def picked(node: Node, own_rank: int) -> Node:
        return data(np.broadcast_to(node.value, shape + node.shape[node.ndim - own_rank :])[at])

    return law.map(picked)


class Posterior(Draws):
    """`post[name]` is an array of shape (chain, draw, ...). Printing it gives the verdict and estimates."""

    # What `cr.regress` fitted. Other posteriors have none.
    formula: Any = None

    def __init__(
        self,
        variables: Mapping[str, Variable],
        chains: int,
        draws: int,
        *,
        method: str,
        diagnostics: Diagnostics,
        timings: dict[str, float],
        sample_stats: dict[str, np.ndarray],
        notes: Sequence[str],
        options: "Options",
        explanation: Callable[[], str],
        problem: Callable[[], Statement] | None = None,
        saved: "Origin | None" = None,
        closed_forms: "ClosedForms | SavedForms | None" = None,
        tuning: "Tuning | None" = None,
        evidence: Estimate | None = None,
        standard_error: Callable[[str], np.ndarray] | None = None,
    ) -> None:
        """`problem` gives the model with all its data. A file gives `saved`, and perhaps no model."""
        super().__init__(variables, (chains, draws))
        self.chains, self.draws = chains, draws
        self.method, self.diagnostics, self.timings = method, diagnostics, timings
        self.sample_stats = sample_stats
        self.notes = tuple(notes)
        # Passing this to fit() repeats the run, also when no seed was given.
        self.seed = options.seed
        self.options, self.problem, self.saved = options, problem, saved
        # What an update can start from: the data as they arrived, and where warm-up left the sampler.
        self.history: History | None = None
        self.tuning = tuning
        self.closed_forms = closed_forms
        # The log evidence, where the sampler estimated it along the way.
        self.evidence = evidence
        # Gives the standard errors of a variable, if the fit is a point estimate.
        self.standard_error = standard_error
        self._explanation = explanation
        self._prediction_seeds = seed_sequence(self.seed, "later predictions")

    def __str__(self) -> str:
        return summary.text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return upward.posterior_html(self)

    def explain(self) -> str:
        """What this fit solved exactly, integrated out and sampled, and why."""
        return self._explanation()

    def closed_form(self, name: str) -> Any:
        """A variable's exact marginal distribution, or None."""
        variable = self._variable(name)
        if variable.part_of:
            whole, place = variable.part_of
            law = _by_element(self.closed_form(whole))
            return None if law is None else one_element(law, self.variables[whole].shape, place)
        is_unknown = variable.role in ("random", "derived")
        return self.closed_forms.marginal(variable.name) if self.closed_forms and is_unknown else None

    def marginal(self, name: str) -> Any:
        """The distribution of each element: in closed form where the fit has one, else from the draws."""
        law = self.closed_form(name)
        if isinstance(law, Distribution):
            return law
        variable = self._variable(name)
        draws, (whole, _) = variable.flat, variable.part_of or (variable.name, 0)
        item = self.problem().joint[whole] if self.problem else None
        is_discrete = bool(item and item.distribution and item.distribution.support.discrete)
        return from_draws(draws, is_discrete or draws.dtype.kind != "f")

    def mean(self, name: str) -> Any:
        law = self.closed_form(name)
        return super().mean(name) if law is None else law.mean()

    def sd(self, name: str) -> Any:
        if self.standard_error is not None:
            variable = self._variable(name)
            if variable.part_of:
                return np.ravel(self.standard_error(variable.part_of[0]))[variable.part_of[1]]
            return self.standard_error(variable.name)[()]
        law = self.closed_form(name)
        return super().sd(name) if law is None else np.sqrt(law.var())

    def interval(self, name: str, prob: float = 0.95) -> tuple[Any, Any]:
        if self.standard_error is not None:
            raise ModelError('A point estimate has no intervals. Use sd(), or fit with method="laplace".')
        law = _by_element(self.closed_form(name))
        if law is None:
            return super().interval(name, prob)
        lower, upper = map(law.quantile, tails_of(prob))
        return lower, upper

    def log_evidence(self) -> Estimate:
        """The log probability of the observations under the model: exact where it can be, else estimated."""
        return upward.log_evidence(self)

    def loo(self, *names: str) -> "Loo":
        """PSIS-LOO over these observations or factors. By default, observations on which no other depends."""
        return upward.loo(self, names)

    def summary(self, *names: str, prob: float = 0.95) -> "pd.DataFrame":
        """A table with a row for each element of these variables, or by default of all but the observed."""
        variables = [self._variable(name) for name in names] or summary.summarised(self)
        table = table_of([summary.columns_of(self, variable, prob) for variable in variables])
        table.columns.name = None if self.diagnostics.ok else "CHECKS FAILED"
        table.attrs["verdict"] = summary.verdict(self)
        return table

    def statement(self, purpose: str) -> Statement:
        if self.problem is None:
            raise ModelError(
                f"A loaded posterior needs its model to {purpose}. Load it with cr.load(path, model=...)."
            )
        return self.problem()

    def predict(
        self,
        inputs: Any = None,
        *,
        given: Mapping[str, Any] | None = None,
        do: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **keywords: Any,
    ) -> Draws:
        """Draws for new inputs, passed as a table or by keyword. With none, replicates of the observed data.

        `given` supplies the values of variables in the new data, and `do` intervenes on variables.
        """
        seeds = self._prediction_seeds.spawn(1)[0] if seed is None else seed_sequence(seed, "prediction")
        statement = self.statement("predict")
        given, do = ({} if values is None else values for values in (given, do))
        require_type("given=", given, Mapping, "a dict by variable")
        require_type("do=", do, Mapping, "a dict by variable")
        with single_threaded_blas:
            variables = predict.predict(
                statement, self, inputs, keywords, given, do, np.random.default_rng(seeds)
            )
        return Draws(variables, self._leading)

    def predictive_check(
        self, name: str, statistic: "Statistic", *, seed: int | None = None
    ) -> "PredictiveCheck":
        """`statistic(data)` of an observed variable, beside the same for replicates from the posterior."""
        return upward.predictive_check(
            self.statement("check"), lambda: self.predict(seed=seed), name, statistic
        )

    def update(self, inputs: Any = None, **data: Any) -> "Posterior":
        """The posterior after more data, as one fit of all the data would give it. This one is unchanged.

        Pass new inputs as a table or by keyword, and new observations by keyword or in the table. The options
        of `fit` keep their values unless they are passed too. docs/updating.md says how batches are joined.
        """
        return upward.update(self, inputs, data)

    def states(self, name: str) -> "States":
        """The filtered and smoothed states of a `cr.Markov` sequence, and its most probable path."""
        from credent.results.states import States

        return States(self, name)

    def prior_check(self, *names: str) -> "PriorCheck":
        """How far these variables depend on the prior, and whether a prior rules out what the data say."""
        # It would pass over a variable that it cannot reach, and could then miss a prior that matters.
        for name in (name for name in self.variables if name in self._dropped):
            if self.variables[name].role == "random":
                not_kept(name)
        return upward.prior_check(self, names)

    def plot(
        self,
        *names: str | Sequence[str],
        kind: str | None = None,
        prob: float = 0.95,
        x: str | None = None,
        by: str | bool | None = None,
    ) -> "Figure":
        """A Matplotlib figure of these variables or elements, or by default of the first few.

        `kind`, which may also come first among the names, is "overview", "density" (prior, likelihood and
        posterior), "trace", "forest", "predictive", "fit" (curves with bands over the data) or "lines".
        The last two draw against the input `x`, with a colour for each label of `by`.
        """
        return upward.plot(self, names, kind, prob, x, by)

    def report(self, path: str | os.PathLike, *, title: str | None = None) -> None:
        """Write one self-contained HTML page about this fit. An old file is replaced only on success."""
        upward.report(self, title).save(path)

    def to_datatree(self) -> "xr.DataTree":
        """The draws in ArviZ's layout."""
        return upward.to_datatree(self)

    def save(self, path: str | os.PathLike) -> None:
        """Write a netCDF file that `cr.load` and ArviZ can open. An old file is replaced only on success."""
        upward.save_posterior(self, path)
