"""What an engine is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from credent.engines.runs import Journal, Run
from credent.fitting.scratch import Scratch
from credent.fitting.warm_start import Tuning
from credent.graph.clock import Stopwatch
from credent.language.simulate import Values
from credent.language.statement import Statement
from credent.memory import require_memory
from credent.options import POINT_ESTIMATES, Options
from credent.planning.sites import Sites
from credent.results.diagnostics import Diagnostics, diagnose
from credent.results.draws import variables_of
from credent.results.posterior import Estimate

# Draws exist in up to this many copies at once: free, constrained, and while they are checked.
_COPIES_OF_THE_DRAWS = 3
# A short window of warm-up, its gradients and what is learned from them take as much as this many draws.
_DRAWS_FOR_WARM_UP = 400


@dataclass
class Sampled:
    """Draws of the variables that the planner left, by (draw, ...), with chains end to end."""

    values: Values
    length: int
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tuning: Tuning | None = None
    evidence: Estimate | None = None
    standard_error: Callable[[str], np.ndarray] | None = None


@dataclass(frozen=True)
class Job:
    statement: Statement
    sites: Sites
    options: Options
    stopwatch: Stopwatch
    # What the fit that is being updated had learned.
    tuning: Tuning | None = None
    checkpoint: Journal | None = None
    # Where the draws wait to be checked, if most of them are not to be kept.
    scratch: Scratch | None = None

    @property
    def size(self) -> int:
        """How many numbers are sampled in each draw."""
        return sum(site.value.size for site in self.sites.latents)

    def require_memory(self, can_spill: bool = False, spills: bool = False) -> None:
        """Chains that `can_spill` hold their draws on disk when not all of them are kept."""
        options, statement = self.options, self.statement
        if options.method in POINT_ESTIMATES:
            return
        seen = statement.observations
        kept = sum(
            seen[n].missing_count if n in seen else statement.variable(n).size for n in options.keep or ()
        )
        # With nothing to sample, large variables wait until they are asked for, but one number must fit.
        size = max(1, kept, 0 if spills else self.size)
        subject = f"{options.chains} chains of {options.draws:,} draws of {size:,} number{'s' * (size > 1)}"
        remedy = "Ask for fewer draws or chains"
        if options.keep and size == kept:
            remedy += ", or name fewer variables in keep="
        elif can_spill:
            remedy += ", or name the variables that you need in keep=[...]"
        require_memory(
            subject, 8 * _COPIES_OF_THE_DRAWS * size * options.draws * options.chains, f"{remedy}."
        )
        if spills:
            subject = f"In warm-up, {options.chains} chains of {self.size:,} numbers"
            require_memory(
                subject, 8 * _DRAWS_FOR_WARM_UP * self.size * options.chains, "Ask for fewer chains."
            )

    def values_in(self, run: Run, values_at: Callable[[np.ndarray], Values]) -> Values:
        """The variables at a run's draws. `values_at` takes positions by (draw, coordinate)."""
        if self.scratch is not None:
            return self.scratch.values(run.draws, values_at)
        chains, length, width = run.draws.shape
        return values_at(run.draws.reshape(chains * length, width))

    def checked(
        self, values: Values, length: int, statistics: dict[str, np.ndarray], interrupted: bool = False
    ) -> Sampled:
        """Diagnose the sampled variables. The others are drawn independently given these."""
        with self.stopwatch.running("diagnose"):
            latents, options = self.sites.latents, self.options
            variables = variables_of(self.statement, values.__getitem__, is_posterior=True)
            improper = {site.name for site in latents if not site.distribution.is_proper}
            of_nuts = statistics if "energy" in statistics else {}
            sampled = [variables[site.name] for site in latents]
            discrete = {site.name for site in latents if site.distribution.support.discrete}
            diagnostics = diagnose(
                sampled, options.chains, of_nuts, options.max_depth, improper, interrupted, discrete
            )
        return Sampled(values, length, diagnostics, statistics)
