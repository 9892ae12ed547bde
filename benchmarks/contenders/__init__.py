"""One module per contender, imported only inside that contender's own process.

Each has one function per model and `prepare(model, data, job)`, which does all the compiling and returns
`sample(seed) -> Fit`.
"""

import math
from dataclasses import dataclass, field

import numpy as np

CHAINS = 4
DRAWS = 1000
COMPILE_LIMIT = 300  # Seconds to import and compile.
EFFECT_ERROR = 0.15  # About how closely election88's data fix one group's effect.
# Every contender's Dormand-Prince solver gets these. The tolerance, relative and absolute, is Stan's default.
ODE_TOLERANCE, ODE_STEPS = 1e-6, 10_000
RATE_MEANS, RATE_SDS = (
    np.array([1, 0.05, 1, 0.05]),
    np.array([0.5, 0.05, 0.5, 0.05]),
)  # lotka_volterra's prior.
# The peers start lotka_volterra near its main mode. From their own starts, some chains never reach it.
NEAR_MODE = {
    "theta": np.array([0.55, 0.028, 0.8, 0.024]),
    "z_init": np.array([34.0, 6.0]),
    "sigma": np.full(2, 0.25),
}
METRICS = {
    "credent": ("auto",),
    "nutpie": ("diagonal", "low-rank"),
    "numpyro": ("diagonal", "dense"),
    "stanli": ("diagonal", "dense"),
}
PEERS = tuple(name for name in METRICS if name != "credent")


@dataclass(frozen=True)
class Job:
    """What one process is asked to do: compile one model once, then fit it with each seed in turn."""

    contender: str
    posterior: str
    metric: str
    form: str
    seeds: tuple[int, ...]
    limit: float  # Seconds allowed for each fit.
    budget: float = math.inf  # Seconds for all the fits. The first always runs.
    draws: int = DRAWS
    target_accept: float = 0.8  # The default of every peer.


@dataclass(frozen=True)
class Fit:
    draws: dict[str, np.ndarray]  # Each is (chain, draw, ...).
    seconds: float  # Warm-up plus sampling.
    divergences: int
    timings: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # The checks that failed, by Credent's own verdict.


def forward_step(chance, ratio, enter, stay):
    """The forward algorithm for two states, on scalars: the next step's chance of the second state.

    `chance` is this step's before its observation, and `ratio` is that observation's likelihood under the
    second state over the first. `enter` and `stay` are the chances of moving to the second from each state.
    """
    weight = chance * ratio
    return enter + (stay - enter) * weight / (1 - chance + weight)


def partial_scale(sd):
    """How much to shrink a group's standardised contrasts, so that they are centred only when `sd` is large.

    With four or five groups `sd` ranges from zero to far above the error of each effect, so the centred
    form has a funnel at one end and the non-centred form at the other.
    """
    return (1 + (sd / EFFECT_ERROR) ** 2) ** -0.5
