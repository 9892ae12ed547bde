"""Samples, checks the draws, and if they fail, tries again within a budget."""

import math
from collections.abc import Callable

import numpy as np

from credent.engines import nuts
from credent.engines.chains import Chains, Reparametrisation, Run
from credent.fitting.options import Options
from credent.results.diagnostics import FEWEST_EFFECTIVE_DRAWS_A_CHAIN, Diagnostics

_MOST_REPAIRS = 4
_MOST_THINNING = 16
# Repairs may cost this many times the first run, or this many processor cycles if that is more.
_BUDGET_IN_FIRST_RUNS = 4
_BUDGET_IN_CYCLES = 6e10
_HOPELESS_R_HAT = 1.5
_TARGETS = (0.93, 0.98, 0.995)


def _thinned(first: Run, second: Run) -> Run:
    """Every other draw of two runs end to end. Trouble in a draw that is dropped stays on record."""
    draws, statistics = (
        np.concatenate([getattr(run, part) for run in (first, second)], axis=1)
        for part in ("draws", "statistics")
    )
    dropped, kept = statistics[:, ::2], statistics[:, 1::2].copy()
    kept[..., [nuts.STEPS, nuts.DIVERGED]] += dropped[..., [nuts.STEPS, nuts.DIVERGED]]
    kept[..., nuts.DEPTH] = np.maximum(kept[..., nuts.DEPTH], dropped[..., nuts.DEPTH])
    return Run(np.ascontiguousarray(draws[:, 1::2]), first.gradients, kept)


def sample_and_repair(
    chains: Chains,
    reparametrisation: Reparametrisation | None,
    options: Options,
    check: Callable[[Run], Diagnostics],
) -> list[str]:
    """Run until `check` is content or the budget is spent. The last run checked is the result.

    Returns a note on what repair did, if it did anything.
    """
    target, thin, retuned = options.target_accept, 1, False
    chains.warm_up(target, reparametrisation)
    run = chains.sample(options.draws)
    verdict = check(run)
    budget = chains.gradient_count + max(
        _BUDGET_IN_FIRST_RUNS * chains.gradient_count, _BUDGET_IN_CYCLES / chains.step_cycles
    )
    # So few draws could not pass however long the chains ran between them.
    can_pass = options.draws >= 1.5 * FEWEST_EFFECTIVE_DRAWS_A_CHAIN
    notes: list[str] = []
    for _ in range(_MOST_REPAIRS if options.repair and can_pass else 0):
        if verdict.ok or run.interrupted or (retuned and verdict.r_hat > _HOPELESS_R_HAT):
            break
        shortfall = (
            2.5
            * FEWEST_EFFECTIVE_DRAWS_A_CHAIN
            * options.chains
            / np.fmin(verdict.ess_bulk, verdict.ess_tail)
        )
        needs_tuning = verdict.divergences > 0 or (
            not retuned and (not shortfall < 5 or verdict.saturated > 0)
        )
        next_target = next((t for t in _TARGETS if t > target), target) if verdict.divergences else target
        next_thin = thin if needs_tuning and (not retuned or shortfall < 2.5) else 2 * thin
        if not needs_tuning and shortfall > 2:
            next_thin = thin * 2 ** math.ceil(math.log2(shortfall))
        next_thin = min(next_thin, _MOST_THINNING)
        cost = run.statistics[..., nuts.STEPS].sum() * (next_thin / thin) * (2.0 if needs_tuning else 1.0)
        if chains.gradient_count + cost > budget or (next_thin == thin and next_target == target and retuned):
            break
        try:
            if needs_tuning:
                chains.warm_up(next_target, reparametrisation, effort=2)
            more = chains.sample(
                options.draws, thin if next_thin == 2 * thin and not needs_tuning else next_thin, "Repairing"
            )
        except KeyboardInterrupt:
            more = None
        if more is None or more.interrupted:
            return [*notes, "A repair was interrupted, so these are the draws from before it."]
        run = _thinned(run, more) if next_thin == 2 * thin and not needs_tuning else more
        target, thin, retuned = next_target, next_thin, retuned or needs_tuning
        verdict = check(run)
        changes = ["a longer warm-up"] * retuned + [f"smaller steps (target_accept {target})"] * (
            target != options.target_accept
        )
        changes += [f"{thin} times as many draws, thinned"] * (thin > 1)
        notes = [f"The first run failed its checks, so it was repeated with {' and '.join(changes)}."]
    return notes
