"""Samples, checks the draws, and if they fail, tries again within a budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from credent.engines import nuts
from credent.engines.chains import Reparametrisation
from credent.engines.runs import Arrangements, Run, thinned
from credent.options import Options
from credent.results.diagnostics import (
    FEWEST_EFFECTIVE_DRAWS_A_CHAIN,
    LARGEST_R_HAT,
    Diagnostics,
)

_MOST_REPAIRS = 6
_MOST_THINNING = 16
# Repairs may cost this many times the first run, or this many processor cycles if that is more.
_BUDGET_IN_FIRST_RUNS = 4
_BUDGET_IN_CYCLES = 2e10
_HOPELESS_R_HAT = 1.5
# Among a thousand elements that all mix well, the largest R-hat is often over its limit by chance, though
# seldom over this. Its tail is that of a chi-square, so a quarter more draws make that some ten times rarer.
_CHANCE_R_HAT, _TOP_UP = 1.013, 0.25
_TARGETS = (0.93, 0.98, 0.995)


class Repairable(Protocol):
    """Chains that count their work in steps of about `step_cycles` processor cycles."""

    gradient_count: int
    step_cycles: float
    arrangements: Arrangements

    def warm_up(
        self, target: float, reparametrisation: Reparametrisation | None, effort: int = 1
    ) -> None: ...

    def sample(self, count: int, thin: int = 1, label: str = "Sampling") -> Run: ...


@dataclass(frozen=True)
class _Effort:
    """How a run is made. A repair tops it up, doubles `thin`, or tunes again and starts the draws afresh."""

    target: float
    thin: int = 1
    is_retuned: bool = False
    is_topped_up: bool = False

    def note(self, options: Options) -> str:
        changes = {
            "a longer warm-up": self.is_retuned,
            f"smaller steps (target_accept {self.target})": self.target != options.target_accept,
            f"{self.thin} times as many draws, thinned": self.thin > 1,
            "a quarter more draws, thinned": self.is_topped_up,
        }
        made = " and ".join(change for change, was_made in changes.items() if was_made)
        return f"The first run failed its checks, so it was repeated with {made}."


def _next_effort(effort: _Effort, verdict: Diagnostics, chains: int) -> _Effort | None:
    """What to try after a failed verdict, or None if nothing is likely to help."""
    if verdict.is_hopeless or (effort.is_retuned and verdict.r_hat > _HOPELESS_R_HAT):
        return None
    was_topped_up, effort = effort.is_topped_up, replace(effort, is_topped_up=False)
    if verdict.divergences or verdict.is_blocked:
        higher = [target for target in _TARGETS if target > effort.target]
        return replace(effort, target=higher[0], is_retuned=True) if higher else None
    margin = min(verdict.ess_bulk, verdict.ess_tail) / (FEWEST_EFFECTIVE_DRAWS_A_CHAIN * chains)
    is_by_chance = margin > 2 and len(verdict.problems) == 1 and LARGEST_R_HAT < verdict.r_hat < _CHANCE_R_HAT
    if is_by_chance and not was_topped_up:
        return replace(effort, is_topped_up=True)
    if not effort.is_retuned and (verdict.saturated or not margin > 0.5):
        return replace(effort, is_retuned=True)
    return replace(effort, thin=2 * effort.thin) if effort.thin < _MOST_THINNING else None


def sample_and_repair(
    chains: Repairable,
    reparametrisation: Reparametrisation | None,
    options: Options,
    check: Callable[[Run], Diagnostics],
) -> list[str]:
    """Run until `check` is content or the budget is spent. The last run checked is the result.

    Returns a note on what repair did, if it did anything.
    """
    effort = _Effort(options.target_accept)
    chains.warm_up(effort.target, reparametrisation)
    run = chains.sample(options.draws)
    verdict = check(replace(run, target=effort.target))
    allowance = max(_BUDGET_IN_FIRST_RUNS * chains.gradient_count, _BUDGET_IN_CYCLES / chains.step_cycles)
    budget = chains.gradient_count + allowance
    # So few draws could not pass however long the chains ran between them.
    can_pass = options.draws >= 1.5 * FEWEST_EFFECTIVE_DRAWS_A_CHAIN
    notes: list[str] = []
    for _ in range(_MOST_REPAIRS if options.repair and can_pass else 0):
        wanted = None if verdict.ok or run.interrupted else _next_effort(effort, verdict, options.chains)
        if wanted is None:
            break
        is_extension = wanted.thin > effort.thin or wanted.is_topped_up
        share = _TOP_UP if wanted.is_topped_up else 1
        # Warm-up and smaller steps about double the cost of a run.
        cost = run.statistics[..., nuts.STEPS].sum() * (share if is_extension else 2)
        if chains.gradient_count + cost > budget:
            break
        try:
            if not is_extension:
                chains.warm_up(wanted.target, reparametrisation, effort=2)
            more = chains.sample(int(share * options.draws), effort.thin, "Repairing")
        except KeyboardInterrupt:
            more = None
        if more is None or more.interrupted:
            return [*notes, "A repair was interrupted, so these are the draws from before it."]
        run, effort = thinned(run, more, chains.arrangements) if is_extension else more, wanted
        verdict, notes = check(replace(run, target=effort.target)), [effort.note(options)]
    return notes
