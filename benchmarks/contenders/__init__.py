"""One module per contender, imported only inside that contender's own process.

Each has one function per model and `prepare(model, data, job)`, which does all the compiling and returns
`sample(seed) -> Fit`.
"""

from dataclasses import dataclass, field

import numpy as np

CHAINS = 4
DRAWS = 1000
COMPILE_LIMIT = 300  # Seconds to import and compile.
METRICS = {
    "credent": ("auto",),
    "nutpie": ("diagonal", "low-rank"),
    "numpyro": ("diagonal", "dense"),
    "stanli": ("diagonal", "dense"),
}
PEERS = tuple(name for name in METRICS if name != "credent")


@dataclass(frozen=True)
class Job:
    """What one process is asked to do: compile one model once, then fit it with each seed."""

    contender: str
    posterior: str
    metric: str
    form: str
    seeds: tuple[int, ...]
    limit: float  # Seconds allowed for each fit.
    draws: int = DRAWS
    target_accept: float = 0.8  # The default of every peer.


@dataclass(frozen=True)
class Fit:
    draws: dict[str, np.ndarray]  # Each is (chain, draw, ...).
    seconds: float  # Warm-up plus sampling.
    divergences: int
    timings: dict[str, float] = field(default_factory=dict)
