"""The checks that run after every fit, and their verdict in plain words."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from credent.results.draws import Variable

LARGEST_R_HAT = 1.01
FEWEST_EFFECTIVE_DRAWS_A_CHAIN = 100
_LEAST_ENERGY_FRACTION = 0.3
_MOST_SATURATED = 0.05
# A variable with an improper prior whose draws reach this size is taken to be running away.
_RUNAWAY = 1e12


class ConvergenceWarning(UserWarning):
    """A fit failed its checks."""


@dataclass(frozen=True)
class Diagnostics:
    """`problems` holds a sentence for each check that failed. The numbers are the worst over all variables."""

    problems: tuple[str, ...] = ()
    divergences: int = 0
    r_hat: float = float("nan")
    ess_bulk: float = float("nan")
    ess_tail: float = float("nan")
    # How many draws reached the deepest tree allowed.
    saturated: int = 0
    energy_fraction: float = float("nan")
    interrupted: bool = False

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        if self.problems:
            return "\n".join(
                ["CHECKS FAILED. Do not rely on these results.", *(f"- {p}" for p in self.problems)]
            )
        if np.isnan(self.ess_bulk):
            return "Checks passed."
        agreement = "" if np.isnan(self.r_hat) else f"R-hat at most {self.r_hat:.3f}, "
        return f"Checks passed: {agreement}at least {min(self.ess_bulk, self.ess_tail):,.0f} effective draws, no divergences."


def sampled_elements(variable: Variable, chains: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws by (chain, draw, element), without the elements that were observed, and their flat positions."""
    draws = variable.flat.reshape(len(variable.flat), -1)
    if variable.observed is None:
        return draws.reshape(chains, len(draws) // chains, -1), np.arange(draws.shape[1])
    places = np.flatnonzero(np.isnan(variable.observed))
    return draws[:, places].reshape(chains, len(draws) // chains, -1), places


class _Elements:
    """The convergence statistics of every sampled element, and the means to name one."""

    def __init__(self, variables: Sequence[Variable], chains: int) -> None:
        from credent.results.convergence import convergence

        parts = [sampled_elements(variable, chains) for variable in variables]
        self._owners = [
            (v, place) for v, (_, places) in zip(variables, parts, strict=True) for place in places.tolist()
        ]
        self.draws = np.concatenate([draws for draws, _ in parts], axis=2, dtype=float)
        self.r_hat, self.bulk, self.tail = convergence(self.draws)
        self.is_discrete = np.repeat(
            [draws.dtype.kind != "f" for draws, _ in parts], [len(p) for _, p in parts]
        )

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


def _most_telling_of_divergences(elements: _Elements, diverged: np.ndarray) -> str:
    """The element whose values at divergent draws are most unlike its other values."""
    draws = elements.draws.reshape(diverged.size, -1)
    below = (draws[diverged.ravel()] < np.median(draws, axis=0)).mean(axis=0)
    return elements.name(int(np.argmax(np.abs(below - 0.5) * ~elements.is_discrete)))


def diagnose(
    variables: Sequence[Variable],
    chains: int,
    statistics: dict[str, np.ndarray],
    max_depth: int,
    improper: Collection[str],
    interrupted: bool,
) -> Diagnostics:
    """Check the draws of the sampled variables. `improper` names those whose priors are."""
    from credent.results.convergence import energy_fraction

    elements = _Elements(variables, chains)
    length = elements.draws.shape[1]
    problems = [
        f"Sampling was interrupted after {length} draws a chain. Run the fit again to finish."
    ] * interrupted
    (r_hat_at, r_hat), (bulk_at, bulk), (tail_at, tail) = (
        _worst(values, values is elements.r_hat) for values in (elements.r_hat, elements.bulk, elements.tail)
    )

    def remedy(at: int, usual: str) -> str:
        name = elements.variable(at)
        return (
            f"'{name}' has an improper prior, and its posterior may be improper too: give it a proper prior."
            if name in improper
            else usual
        )

    suspects = [
        at for at in np.flatnonzero(~(elements.r_hat < LARGEST_R_HAT)) if elements.variable(at) in improper
    ]
    runaways = [at for at in suspects if not np.abs(elements.draws[..., at]).max() < _RUNAWAY]
    stuck = np.flatnonzero(np.isnan(elements.bulk) & ~elements.is_discrete)
    if length < 4:
        problems.append(f"{length} draws a chain are too few to check. Ask for at least several hundred.")
    elif runaways and r_hat > LARGEST_R_HAT:
        at = runaways[0]
        problems.append(
            f"{elements.name(at)} runs away, to {np.abs(elements.draws[..., at]).max():.1e}. {remedy(at, '')}"
        )
    elif stuck.size and (
        len(stuck) == len(elements.bulk) or not np.isfinite(elements.draws[..., stuck]).all()
    ):
        problems.append(
            f"{elements.name(stuck[0])} never moved, or is not finite. {remedy(stuck[0], 'Check its prior and the scale of the data.')}"
        )
    if r_hat > LARGEST_R_HAT:
        usual = (
            "Ask for more draws."
            if r_hat < 1.1
            else "There may be several modes, or parameters that the data cannot tell apart: constrain them, or use tighter priors."
        )
        problems.append(
            f"The chains disagree about {elements.name(r_hat_at)} (R-hat {r_hat:.3f}). {remedy(r_hat_at, usual)}"
        )
    least_at, least = (tail_at, tail) if tail < bulk else (bulk_at, bulk)
    if least < FEWEST_EFFECTIVE_DRAWS_A_CHAIN * chains:
        problems.append(
            f"{elements.name(least_at)} has only {least:.0f} effective draws, of the "
            f"{FEWEST_EFFECTIVE_DRAWS_A_CHAIN * chains} needed. {remedy(least_at, 'Ask for more draws.')}"
        )
    if "diverging" not in statistics:
        return Diagnostics(tuple(problems), 0, r_hat, bulk, tail, interrupted=interrupted)

    divergences, saturated = (
        int(statistics["diverging"].sum()),
        int((statistics["tree_depth"] >= max_depth).sum()),
    )
    if divergences:
        problems.append(
            f"{divergences} of {chains * length} draws diverged, so part of the posterior may be missing; see "
            f"{_most_telling_of_divergences(elements, statistics['diverging'])}. Use a tighter prior on a scale, keep "
            "parameters inside their range by their priors, or raise target_accept."
        )
    if saturated > _MOST_SATURATED * chains * length:
        problems.append(
            f"{saturated} of {chains * length} draws reached the deepest tree allowed; {elements.name(bulk_at)} moved "
            f"slowest. {remedy(bulk_at, 'Use tighter priors, or raise max_depth.')}"
        )
    fraction = _worst(energy_fraction(statistics["energy"]), largest=False)[1]
    if fraction < _LEAST_ENERGY_FRACTION:
        problems.append(
            f"The sampler moves poorly between energy levels (E-BFMI {fraction:.2f}); see {elements.name(bulk_at)}. "
            f"{remedy(bulk_at, 'The likely cause is a heavy tail or a funnel: use a tighter prior on its scale.')}"
        )
    return Diagnostics(tuple(problems), divergences, r_hat, bulk, tail, saturated, fraction, interrupted)
