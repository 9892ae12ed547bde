"""The checks that run after every fit, and their verdict in plain words."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from credent.blocks import blocks_of
from credent.results.draws import Variable
from credent.results.ridges import partners_on_ridge

LARGEST_R_HAT = 1.01
FEWEST_EFFECTIVE_DRAWS_A_CHAIN = 100
_LEAST_ENERGY_FRACTION = 0.3
_MOST_SATURATED = 0.05
# Splitting rough steps keeps an unstable region from showing as divergences: trajectories are blocked there
# instead. Chains that it pens in are blocked about as often as the target lets a move be rejected, or more.
_MOST_BLOCKED_PER_REJECTION = 0.3
# Chains of at least this length whose R-hat is this large differ by more than chance.
_TELLING_LENGTH, _FAR_APART = 100, 1.1
# Mean log densities that differ by less than this share of their sd are alike.
_LEVEL_ENOUGH = 0.5
# A variable with an improper prior is running away if it drifts to the first size, or reaches the second.
_RUNAWAY, _NEAR_OVERFLOW = 1e12, 1e100
# So is one that spreads this widely. Only the wide normal that the Kalman filter takes for flat holds it.
_UNHELD = 1e35
# A positive variable whose draws all lie below this is held up only by underflow.
_COLLAPSED = 1e-100
# With fewer effective draws a chain than this, a variable is drifting.
_ADRIFT = 5
_DRAWS_FOR_RANKS = 100


class ConvergenceWarning(UserWarning):
    """A fit failed its checks."""


@dataclass(frozen=True)
class Diagnostics:
    """`problems` holds a sentence for each check that failed. The numbers are the worst of any variable."""

    problems: tuple[str, ...] = ()
    divergences: int = 0
    r_hat: float = float("nan")
    ess_bulk: float = float("nan")
    ess_tail: float = float("nan")
    # How many draws reached the deepest tree allowed.
    saturated: int = 0
    energy_fraction: float = float("nan")
    interrupted: bool = False
    # Whether the fault is in the model, so that no amount of sampling would mend it.
    is_hopeless: bool = False
    # Where the method has them.
    acceptance_rate: float | None = None
    pareto_k: float | None = None
    elbo: float | None = None
    # Whether too many trajectories ended at a step too rough to retake.
    is_blocked: bool = False

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def __str__(self) -> str:
        if self.problems:
            return "\n".join(
                ["CHECKS FAILED. Do not rely on these results.", *(f"- {p}" for p in self.problems)]
            )
        if np.isnan(self.ess_bulk):
            return "Checks passed."
        agreement = "" if np.isnan(self.r_hat) else f"R-hat at most {self.r_hat:.3f}, "
        least = min(self.ess_bulk, self.ess_tail)
        return f"Checks passed: {agreement}at least {least:,.0f} effective draws, no divergences."


def are_often_blocked(blocked: np.ndarray, target: float) -> np.ndarray:
    """`blocked` is by (..., chain, draw), and the steps were tuned for this acceptance rate."""
    return blocked.mean(axis=(-2, -1)) > _MOST_BLOCKED_PER_REJECTION * (1.0 - target)


class _Elements:
    """The convergence statistics of every sampled element, and the means to name one.

    A variable's draws may be on disk, by (draw, element), so they are reached only through `blocks`.
    """

    def __init__(self, variables: Sequence[Variable], chains: int, discrete: Collection[str]) -> None:
        from credent.results.convergence import convergence

        self._variables, self.chains, self.length = variables, chains, len(variables[0].flat) // chains
        self._owners = [(v, place) for v in variables for place in v.unknown_places.tolist()]
        sizes = [len(v.unknown_places) for v in variables]
        ends = np.cumsum(sizes).tolist()
        self.places = {v.name: range(a, b) for v, a, b in zip(variables, [0, *ends], ends, strict=False)}
        self._whole: np.ndarray | None = None
        if all(isinstance(v.flat, np.ndarray) for v in variables):
            parts = [v.flat.reshape(chains, self.length, -1) for v in variables]
            parts = [
                p if v.observed is None else p[..., v.unknown_places]
                for v, p in zip(variables, parts, strict=True)
            ]
            self._whole = np.concatenate(parts, axis=2, dtype=float)
        self.r_hat, self.bulk, self.tail = map(
            np.concatenate, zip(*map(convergence, self.blocks()), strict=True)
        )
        is_discrete = [v.flat.dtype.kind != "f" or v.name in discrete for v in variables]
        self.is_discrete = np.repeat(is_discrete, sizes)

    def blocks(self) -> Iterator[np.ndarray]:
        """All the draws by (chain, draw, element), some elements at a time."""
        if self._whole is not None:
            yield self._whole
            return
        for variable in self._variables:
            places = variable.unknown_places
            for block in blocks_of(variable.flat.shape[1], len(variable.flat)):
                first, last = np.searchsorted(places, [block.start, block.stop])
                draws = variable.flat[:, block].take(places[first:last] - block.start, axis=1)
                yield draws.astype(float, copy=False).reshape(self.chains, self.length, last - first)

    def column(self, at: int) -> np.ndarray:
        """One element's draws, by (chain, draw)."""
        if self._whole is not None:
            return self._whole[..., at]
        variable, place = self._owners[at]
        return variable.flat[:, place].astype(float).reshape(self.chains, self.length)

    @cached_property
    def ranges(self) -> np.ndarray:
        """Each element's lowest draw, and in a second row its highest."""
        return np.hstack([[draws.min(axis=(0, 1)), draws.max(axis=(0, 1))] for draws in self.blocks()])

    def name(self, at: int) -> str:
        variable, place = self._owners[at]
        return variable.element_names()[place]

    def variable(self, at: int) -> str:
        return self._owners[at][0].name


def _worst(values: np.ndarray, largest: bool) -> tuple[int, float]:
    if np.isnan(values).all():
        return 0, float("nan")
    at = int(np.nanargmax(values) if largest else np.nanargmin(values))
    return at, float(values[at])


def _most_telling_of_divergences(elements: _Elements, diverged: np.ndarray) -> int:
    """The element whose values at divergent draws lie furthest to one side of its other values."""
    ranks = []
    for block in elements.blocks():
        draws = block.reshape(diverged.size, block.shape[2])
        sample = draws[:: max(1, len(draws) // _DRAWS_FOR_RANKS)]
        found = draws[np.flatnonzero(diverged)[:_DRAWS_FOR_RANKS]]
        ranks.append(np.mean([np.sign(draw - sample).mean(axis=0) for draw in found], axis=0))
    return int(np.argmax(np.nan_to_num(np.abs(np.concatenate(ranks))) * ~elements.is_discrete))


class _Checks:
    """Each method gives a sentence for each fault that it finds, with the variable and the remedy."""

    def __init__(self, elements: _Elements, improper: Collection[str]) -> None:
        self.elements, self.improper = elements, improper
        self.chains, self.length = elements.chains, elements.length
        self.needed = FEWEST_EFFECTIVE_DRAWS_A_CHAIN * self.chains
        self.r_hat_at, self.r_hat = _worst(elements.r_hat, largest=True)
        self.bulk_at, self.bulk = _worst(elements.bulk, largest=False)
        self.tail_at, self.tail = _worst(elements.tail, largest=False)
        self.are_far_apart = self.length >= _TELLING_LENGTH and self.r_hat > _FAR_APART

    def _is_adrift(self, at: int) -> bool:
        """Whether an element is too far from converging for chance or a short run to be the reason."""
        is_far = self.elements.r_hat[at] > _FAR_APART or self.elements.bulk[at] < _ADRIFT * self.chains
        return self.length >= _TELLING_LENGTH and bool(is_far)

    def _remedy(self, at: int, usual: str) -> str:
        name = self.elements.variable(at)
        if name not in self.improper or not self._is_adrift(at):
            return usual
        return f"'{name}' has an improper prior, so its posterior may be improper: give it a proper prior."

    def _each_chain_mixes(self, at: int) -> bool:
        from credent.results.convergence import convergence

        alone = convergence(self.elements.column(at).T[None]).ess_bulk
        return bool(np.median(alone) > max(20.0, self.length / 20))

    def _partners(self, at: int) -> list[int]:
        elements = self.elements
        is_proper = elements.variable(at) not in self.improper
        return partners_on_ridge(at, elements.column, elements.blocks()) if is_proper else []

    def runaways(self) -> Iterator[str]:
        elements = self.elements
        for name in (name for name in elements.places if name in self.improper):
            for at in elements.places[name]:
                size, width = np.abs(elements.ranges[:, at]).max(), np.ptp(elements.ranges[:, at])
                if not size < (_RUNAWAY if self._is_adrift(at) else _NEAR_OVERFLOW) or width > _UNHELD:
                    yield (
                        f"{elements.name(at)} runs away, to {size:.1e}. '{name}' has an improper prior "
                        "that the data do not hold in: give it a proper prior."
                    )
                    break

    def collapses(self) -> Iterator[str]:
        lowest, highest = self.elements.ranges
        for at in np.flatnonzero((lowest > 0.0) & (highest < _COLLAPSED))[:1].tolist():
            yield (
                f"{self.elements.name(at)} collapses to zero ({highest[at]:.1e}), so the posterior is "
                "probably improper. A scale does this when the model fits some data exactly: give it a prior "
                "that keeps away from zero, such as an InverseGamma."
            )

    def movement(self) -> Iterator[str]:
        elements = self.elements
        if self.length < 4:
            yield f"{self.length} draws a chain are too few to check. Ask for at least several hundred."
            return
        stuck = np.flatnonzero(np.isnan(elements.bulk) & ~elements.is_discrete)
        overflowed = stuck[~np.isfinite(elements.ranges[:, stuck]).all(axis=0)] if stuck.size else stuck
        if overflowed.size:
            yield f"{elements.name(overflowed[0])} has draws that are not finite. Give it a tighter prior."
        elif stuck.size and stuck.size == np.count_nonzero(~elements.is_discrete):
            yield f"{elements.name(stuck[0])} never moved. Check its prior and the scale of the data."

    def are_in_twin_modes(self, log_densities: np.ndarray) -> bool:
        """Whether each chain is steady in a mode as high as the others', as when labels can be swapped."""
        levels, spreads = log_densities.mean(axis=1), log_densities.std(axis=1)
        are_level = np.ptp(levels) < _LEVEL_ENOUGH * spreads.min()
        return bool(self.are_far_apart and are_level and self._each_chain_mixes(self.r_hat_at))

    def agreement(self, is_struggling: bool) -> Iterator[str]:
        """Elements that move together show a ridge only if trajectories have trouble following them."""
        at = self.r_hat_at
        if not self.r_hat > LARGEST_R_HAT:
            return
        if not self.are_far_apart:
            remedy = "Ask for more draws."
        elif is_struggling and (partners := self._partners(at)):
            remedy = (
                f"It moves only along with {', '.join(map(self.elements.name, partners))}, on a thin ridge: "
                "the data fix a combination of them, and not each. Make that combination a variable of its "
                "own, such as a total beside a share, and derive these from it."
            )
        elif self._each_chain_mixes(at):
            remedy = (
                "Each is steady by itself, so there are probably several modes. If they differ only in "
                "labels or signs, keep one with .ordered() or .truncated(); if not, use priors that choose."
            )
        else:
            usual = "There may be several modes, or parameters that the data confuse: use tighter priors."
            remedy = self._remedy(at, usual)
        yield f"The chains disagree about {self.elements.name(at)} (R-hat {self.r_hat:.3f}). {remedy}"

    def precision(self) -> Iterator[str]:
        at, least = (self.tail_at, self.tail) if self.tail < self.bulk else (self.bulk_at, self.bulk)
        # When chains are far apart, this number only says so again, and more draws would not help.
        if least < self.needed and not self.are_far_apart:
            yield (
                f"{self.elements.name(at)} has only {least:.0f} effective draws, of the {self.needed} "
                f"needed. {self._remedy(at, 'Ask for more draws.')}"
            )

    def blockage(self, blocked: np.ndarray) -> str:
        suspect = self.elements.name(_most_telling_of_divergences(self.elements, blocked))
        return (
            f"{blocked.mean():.1%} of trajectories were blocked where the posterior bends too sharply, so "
            f"part of it may be missing; see {suspect}. Raise target_accept. If the data fix only a "
            "combination of some variables, make that combination a variable of its own."
        )

    def trajectories(self, diverged: np.ndarray, saturated: int, fraction: float) -> Iterator[str]:
        name, slowest = self.elements.name, self.bulk_at
        if diverged.any():
            suspect = name(_most_telling_of_divergences(self.elements, diverged))
            yield (
                f"{diverged.sum()} of {diverged.size} draws diverged, so part of the posterior may be "
                f"missing; see {suspect}. If it is the scale of other variables, fit with rewrite=True or "
                "give it a tighter prior. If it can leave its valid range, give it a prior that cannot. "
                "Otherwise raise target_accept."
            )
        if saturated > _MOST_SATURATED * diverged.size:
            yield (
                f"{saturated} of {diverged.size} draws reached the deepest tree allowed; {name(slowest)} "
                f"moved slowest. {self._remedy(slowest, 'Use tighter priors, or raise max_depth.')}"
            )
        if fraction < _LEAST_ENERGY_FRACTION:
            usual = (
                "The likely cause is a heavy tail, or a funnel. Leave rewrite=True, the default. If it is "
                "on, tighten a prior, or write the effects as their scale times standard normals."
            )
            yield (
                f"The sampler moves poorly between energy levels (E-BFMI {fraction:.2f}); see "
                f"{name(slowest)}. {self._remedy(slowest, usual)}"
            )


@np.errstate(all="ignore")
def diagnose(
    variables: Sequence[Variable],
    chains: int,
    statistics: dict[str, np.ndarray],
    max_depth: int,
    improper: Collection[str],
    interrupted: bool,
    discrete: Collection[str] = (),
) -> Diagnostics:
    """Check the draws of the sampled variables. `improper` names those whose priors are."""
    from credent.results.convergence import energy_fraction

    checks = _Checks(_Elements(variables, chains, discrete), improper)
    divergences, saturated, fraction = 0, 0, float("nan")
    troubles: list[str] = []
    if "diverging" in statistics:
        divergences = int(statistics["diverging"].sum())
        saturated = int((statistics["tree_depth"] >= max_depth).sum())
        fraction = _worst(energy_fraction(statistics["energy"]), largest=False)[1]
        troubles += checks.trajectories(statistics["diverging"], saturated, fraction)
    blocked = statistics.get("blocked")
    is_blocked = blocked is not None and bool(are_often_blocked(blocked, statistics["target_accept"].max()))
    if is_blocked and not divergences:
        troubles.append(checks.blockage(statistics["blocked"]))
    problems = [*checks.movement(), *checks.agreement(bool(troubles)), *checks.precision(), *troubles]
    # Whatever else fails is then only a consequence.
    runaways = [*checks.runaways(), *(checks.collapses() if divergences else ())]
    are_twins = "diverging" in statistics and not troubles and checks.are_in_twin_modes(statistics["lp"])
    told = f"Sampling was interrupted after {checks.length} draws a chain. Run the fit again to finish."
    return Diagnostics(
        (*[told] * interrupted, *(runaways or problems)),
        divergences,
        checks.r_hat,
        checks.bulk,
        checks.tail,
        saturated,
        fraction,
        interrupted,
        is_hopeless=bool(runaways) or are_twins,
        is_blocked=is_blocked,
    )
