"""Chooses what shares the work of a large likelihood with the chains' own threads."""

from typing import Any

import numpy as np

from credent.compiler.team import Team
from credent.cores import available_cores
from credent.fitting.job import Job


def offload_for(job: Job, halt: np.ndarray) -> Any:
    """An `Offload` or a `Team` for the compiler, to be held open while the chains run, or None."""
    if job.options.device != "gpu":
        spare = (job.options.threads or available_cores()) - job.options.chains
        return Team(spare) if spare > 0 else None
    with job.stopwatch.running("load"):
        from credent.compiler.gpu.exchange import Exchange

        return Exchange(job.options.chains, halt)
