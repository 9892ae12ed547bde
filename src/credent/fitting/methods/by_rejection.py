"""Fits by rejection sampling."""

import math
import numbers

import numpy as np

from credent.errors import FitError
from credent.fitting.job import Job, Sampled
from credent.fitting.methods.proposals import Proposals, describe, selected
from credent.language.simulate import Values
from credent.results.diagnostics import Diagnostics
from credent.seeds import seed_sequence

_LARGEST_BATCH, _NUMBERS_IN_A_BATCH = 100_000, 4_000_000
_HOPELESS_RATE = 1e-4
# With none accepted, the rate is very likely below this many in all that were tried.
_BENEFIT_OF_THE_DOUBT = 3
# A bound that is found by looking misses about one part of the posterior in as many as were accepted.
_FEWEST_TO_FIND_A_BOUND = 1000
_ROUNDING = 1e-9


def _given_bound(job: Job) -> float | None:
    bound = job.options.extras.get("log_bound")
    if bound is not None and not (isinstance(bound, numbers.Real) and math.isfinite(bound)):
        raise FitError(f"log_bound must be a finite number, but it is {bound!r}.")
    return None if bound is None else float(bound)


def _require_hope(accepted: int, tried: int, source: str, is_given: bool) -> None:
    if accepted + _BENEFIT_OF_THE_DOUBT < _HOPELESS_RATE * tried:
        raise FitError(
            f"Only {accepted:,} of {tried:,} draws from {source} were accepted, so the rate is hopeless. "
            f"{'Lower log_bound, pass' if is_given else 'Pass'} a proposal= that is closer to the posterior "
            'and has heavier tails, or use method="smc".'
        )


def sample(job: Job) -> Sampled:
    options, given = job.options, _given_bound(job)
    wanted, rng = options.chains * options.draws, np.random.default_rng(seed_sequence(options.seed, "chains"))
    proposals = Proposals(job, rng)
    batch = max(1, min(_LARGEST_BATCH, _NUMBERS_IN_A_BATCH // proposals.size))
    bound, needed = (-math.inf, max(wanted, _FEWEST_TO_FIND_A_BOUND)) if given is None else (given, wanted)
    # A draw's height is the highest bound that accepts it, so a bound that rises can take draws back.
    batches: list[tuple[Values, np.ndarray]] = []
    tried = accepted = 0
    while accepted < needed:
        values, log_ratios = proposals.draw(batch, rng)
        tried += batch
        highest = float(log_ratios.max(initial=-np.inf))
        if given is None:
            bound = max(bound, highest)
        elif highest > given + _ROUNDING * max(1.0, abs(given)):
            raise FitError(
                f"The envelope is violated at {describe(values, int(log_ratios.argmax()))}: the log "
                f"of the target over {proposals.source} is {highest:.6g} there, and log_bound is "
                f"{given:.6g}. Raise log_bound, or leave it out to have it found."
            )
        heights = log_ratios + rng.standard_exponential(len(log_ratios))
        batches.append((selected(values, heights > bound), heights[heights > bound]))
        accepted = sum(int((heights > bound).sum()) for _, heights in batches)
        _require_hope(accepted, tried, proposals.source, given is not None)
    kept = [selected(values, heights > bound) for values, heights in batches if len(heights)]
    origin = "the highest ratio seen" if given is None else "as given"
    note = (
        f"Accepted {accepted:,} of {tried:,} draws from {proposals.source} ({100 * accepted / tried:.3g}%), "
        f"with log_bound {bound:.6g}, {origin}."
    )
    return Sampled(
        {node: np.concatenate([part[node] for part in kept])[:wanted] for node in kept[0]},
        options.draws,
        Diagnostics(ess_bulk=float(wanted), ess_tail=float(wanted), acceptance_rate=accepted / tried),
        notes=[note],
    )
