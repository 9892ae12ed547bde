"""Summarising draws with ArviZ, and deciding whether they match a reference."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from arviz_stats.base import array_stats

from posteriors import Arrays

RHAT_LIMIT = 1.01
STANDARD_ERRORS = 4

# For each scalar quantity, named as Stan would: its mean, sd, their Monte Carlo errors, bulk ESS and R-hat.
Summary = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Verdict:
    ess: float  # The least bulk ESS.
    rhat: float  # The greatest.
    error: float  # The greatest distance from the reference, in combined standard errors.
    faults: list[str]  # Empty when the fit matches.


def scalars(draws: Arrays) -> Arrays:
    """Split each variable into (chain, draw) arrays named `beta[1]`, `beta[2]` and so on."""
    split = {}
    for name, values in draws.items():
        for index in np.ndindex(values.shape[2:]):
            suffix = f"[{','.join(str(i + 1) for i in index)}]" if index else ""
            split[name + suffix] = values[:, :, *index]
    return split


def summarise(draws: Arrays) -> Summary:
    return {
        name: {
            "mean": float(values.mean()),
            "sd": float(values.std(ddof=1)),
            "mcse_mean": float(array_stats.mcse(values, method="mean")),
            "mcse_sd": mcse_of_sd(values),
            "ess": float(array_stats.ess(values, method="bulk")),
            "rhat": float(array_stats.rhat(values, method="rank")),
        }
        for name, values in scalars(draws).items()
    }


def mcse_of_sd(values: np.ndarray) -> float:
    """The error of the mean squared deviation, carried through the square root.

    arviz-stats 0.8 uses the ESS of the draws here, not of their squares. NUTS makes the first much the
    larger, so that error is too small and right answers fail.
    """
    squares = (values - values.mean()) ** 2
    return float(array_stats.mcse(squares, method="mean") / (2 * np.sqrt(squares.mean())))


def tolerance(comparisons: int) -> float:
    """The distance that so many comparisons together pass as rarely as one passes four standard errors."""
    normal = NormalDist()
    return -normal.inv_cdf(normal.cdf(-STANDARD_ERRORS) / comparisons)


def judge(summary: Summary, divergences: int, reference: Summary) -> Verdict:
    """Compare with the reference. Every test is written so that NaN fails it."""
    if differing := sorted(summary.keys() ^ reference.keys()):
        return Verdict(0.0, np.nan, np.nan, [f"only one of fit and reference has {differing[0]}"])
    errors = {
        f"{moment} of {name}": abs(ours[moment] - reference[name][moment])
        / np.hypot(ours[f"mcse_{moment}"], reference[name][f"mcse_{moment}"])
        for name, ours in summary.items()
        for moment in ("mean", "sd")
    }
    worst = list(errors)[np.argmax(list(errors.values()))]
    rhat = float(np.max([row["rhat"] for row in summary.values()]))
    ess = float(np.min(np.nan_to_num([row["ess"] for row in summary.values()])))
    faults = []
    if not errors[worst] <= tolerance(len(errors)):
        faults.append(f"{worst} off by {errors[worst]:.1f} MCSE")
    if not rhat < RHAT_LIMIT:
        faults.append(f"R-hat {rhat:.3f}")
    if divergences:
        faults.append(f"{divergences} divergent")
    return Verdict(ess, rhat, float(errors[worst]), faults)
