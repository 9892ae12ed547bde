"""A small model with a way to fit it, and its two checks: simulation-based calibration and Geweke's test."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
from geweke import (
    Redrawing,
    Sharing,
    findings_among,
    fit_together,
    geweke,
    log_likelihood,
)

import credent as cr
from credent.calibration.ranks import LIKELIHOOD
from credent.fitting.methods import by_metropolis

# At a scale of 1: simulations, Geweke's chains where each step needs a fit, and where fits are shared.
SIMULATIONS, CHAINS, CHEAP_CHAINS = 5, 2, 200
# The checks ask nothing of a fit's own verdict, so short fits serve.
SHORT = {"chains": 2, "draws": 200, "repair": False, "threads": 1}

# The user's proposals are drawn in NumPy, and a small model forgets its start long before this.
_shorter_warm_up = mock.patch.object(by_metropolis, "_WARM_UP_SWEEPS", 30)


@dataclass(frozen=True)
class Case:
    model: Callable
    # Phrases of `explain()`, which show that the case runs what it is meant to.
    plan: tuple[str, ...]
    transition: type
    has_few_outcomes: bool
    options: dict
    inputs: dict = field(default_factory=dict)
    # Which elements of y are missing.
    gaps: tuple = ()
    # What else a fit must show, where `explain()` is silent.
    shows: Callable = lambda post: True

    def problem(self, seed=0):
        problem = cr.model(self.model)(**self.inputs)
        y = problem.simulate(1, seed=seed)["y"][0].astype(float)
        y.flat[list(self.gaps)] = np.nan
        return problem.given(y=y)

    @_shorter_warm_up
    def assert_plan(self):
        post = self.problem().fit(**self.options, seed=0)
        for phrase in self.plan:
            assert phrase in post.explain(), post.explain()
        assert self.shows(post)

    @_shorter_warm_up
    def calibration(self, scale, false_alarm_rate, seed):
        """Findings by quantity."""
        count = round(SIMULATIONS * scale)
        if self.transition is Sharing:
            return self._calibration_together(5 * count, false_alarm_rate, seed)
        result = cr.calibrate(
            self.problem(), simulations=count, false_alarm_rate=false_alarm_rate, seed=seed, **self.options
        )
        assert not result.errors, result
        return result.findings

    def _calibration_together(self, count, false_alarm_rate, seed):
        problem = self.problem()
        truth, options = problem.simulate(count, seed=seed), self.options
        fits = fit_together([problem.given(y=y)._statement for y in truth["y"]], options, seed)
        # Ten draws apart, those of a posterior this small are as good as independent.
        draws = {name: np.stack([each[name][:, ::10] for each in fits]) for name in fits[0]}
        rows = {
            name: np.concatenate([truth[name][:, None], own.reshape(count, -1, *own.shape[3:])], axis=1)
            for name, own in draws.items()
        }
        flat = {name: np.concatenate(own) for name, own in rows.items()}
        flat["y"] = np.repeat(truth["y"], len(next(iter(flat.values()))) // count, axis=0)
        rows[LIKELIHOOD] = log_likelihood(problem._statement, flat).reshape(count, -1)
        return findings_among(rows, false_alarm_rate, np.random.default_rng(seed))

    @_shorter_warm_up
    def geweke(self, scale, false_alarm_rate, seed):
        """Findings by quantity."""
        chains, steps = (CHEAP_CHAINS, 4) if self.has_few_outcomes else (CHAINS, 2)
        # Where a fit's draws are the transitions, a long fit serves more chains.
        is_pooled = self.has_few_outcomes and self.transition is Redrawing
        options = self.options | ({"draws": 2000} if is_pooled else {})

        def transition_for(problem, rng):
            return self.transition(problem, options, rng)

        with warnings.catch_warnings(action="ignore", category=cr.ConvergenceWarning):
            return geweke(
                self.problem(), transition_for, round(chains * scale), steps, false_alarm_rate, seed
            )


def faults_in(findings):
    return {str(quantity): found.fault for quantity, found in findings.items() if found.fault}
