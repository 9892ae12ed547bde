"""A model with its inputs, and all that can be asked of it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.errors import require_choice, whole_number
from credent.graph.clock import Stopwatch
from credent.language.density import log_density
from credent.language.simulate import simulate
from credent.language.statement import Statement
from credent.options import METHODS, Options
from credent.phrases import first_few
from credent.results.draws import Draws, variables_of
from credent.seeds import resolve_seed, seed_sequence

if TYPE_CHECKING:
    from credent.comparing.predictive import PredictiveCheck, Statistic
    from credent.plots.diagram import Diagram
    from credent.results.posterior import Posterior


class Problem:
    """A model with its inputs. It never changes: `given` and `do` return new problems."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement

    def __repr__(self) -> str:
        statement = self._statement
        states = dict.fromkeys(statement.observations, " (observed)") | dict.fromkeys(
            statement.interventions, " (set)"
        )
        listed = first_few((f"{name}{states.get(name, '')}" for name in statement.joint.declarations), 30)
        return f"<Problem {statement.function.__name__}: {listed}>"

    def _repr_html_(self) -> str:
        from credent.plots.notebook import problem_html

        return problem_html(self._statement)

    def given(self, /, **observed: Any) -> "Problem":
        """Condition on observations. NaN or null marks one that is missing."""
        return Problem(self._statement.given(observed))

    def do(self, /, **values: Any) -> "Problem":
        """Set variables by intervention: their children see the values, and their parents learn nothing."""
        return Problem(self._statement.do(values))

    def simulate(self, draws: int = 1000, *, seed: int | None = None) -> Draws:
        """Draw every variable from the prior, parents first. `result[name]` has shape (draws, ...)."""
        draws = whole_number("draws", draws)
        values = simulate(self._statement, draws, np.random.default_rng(seed_sequence(seed, "simulation")))
        return Draws(variables_of(self._statement, values.__getitem__, is_posterior=False), (draws,))

    def predictive_check(
        self, name: str, statistic: "Statistic", draws: int = 1000, *, seed: int | None = None
    ) -> "PredictiveCheck":
        """`statistic(data)` of an observed variable, beside the same for data simulated from the prior."""
        from credent.comparing.predictive import predictive_check

        return predictive_check(self._statement, lambda: self.simulate(draws, seed=seed), name, statistic)

    def log_density(self, /, **values: Any) -> float:
        """The normalised log joint of these values and the observations, on their own scales."""
        return log_density(self._statement, values)

    def explain(self, method: str = "auto", rewrite: bool = True) -> str:
        """What `fit` would solve exactly, integrate out and sample, and why."""
        from credent.fitting.strategy import strategy_for

        require_choice("method", method, METHODS)
        return strategy_for(self._statement, method, rewrite, may_stack=True).explain(self._statement)

    def graph(self) -> "Diagram":
        """The plate diagram. It shows itself in a notebook, and `.save("model.svg")` writes it."""
        from credent.plots.plates import plate_diagram

        return plate_diagram(self._statement)

    def fit(
        self,
        method: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        seed: int | None = None,
        rewrite: bool = True,
        *,
        repair: bool = True,
        target_accept: float = 0.8,
        max_depth: int = 10,
        threads: int | None = None,
        progress: bool | None = None,
        device: str = "cpu",
        executor: Any = None,
        checkpoint: str | os.PathLike | None = None,
        keep: str | Iterable[str] | None = None,
        **extras: Any,
    ) -> "Posterior":
        """The posterior, with a verdict on whether to trust it. docs/fitting.md describes each option."""
        options = Options(
            method,
            draws,
            chains,
            resolve_seed(seed),
            rewrite,
            repair,
            target_accept,
            max_depth,
            threads,
            progress,
            device,
            extras,
            executor,
            checkpoint,
            keep,  # type: ignore[arg-type]
        )
        stopwatch = Stopwatch(self._statement.stopwatch)
        # Imported now, so that `import credent` does not wait for LLVM.
        with stopwatch.running("load"):
            from credent.fitting.fit import fit

        if seed is None and checkpoint is not None:
            from credent.fitting.checkpoint import saved_seed

            saved = saved_seed(checkpoint)
            options = options if saved is None else replace(options, seed=saved)
        return fit(self._statement, options, stopwatch)
