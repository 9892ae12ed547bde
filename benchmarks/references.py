"""The answer that each fit is held to: posteriordb's draws, or else a long run of a peer, cached."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import processes
from answers import RHAT_LIMIT, Summary, summarise
from contenders import Job
from posteriors import POSTERIORS, Arrays, read_zipped_json

CACHE = processes.HERE / ".cache"
LONG_RUN = {"metric": "diagonal", "draws": 5000, "target_accept": 0.9}
# Each of these gives its slowest variable an ESS of about a thousand or more, with no divergences.
ADJUSTMENTS = {
    "local_level": {"draws": 10_000, "target_accept": 0.8},
    "election88": {"metric": "low-rank", "draws": 3000, "target_accept": 0.95},
    "irt_2pl": {"target_accept": 0.95},
}


def reference(name: str, data: Arrays, folder: Path, peer_python: Callable[[], Path]) -> Summary:
    posterior = POSTERIORS[name]
    if posterior.reference:
        chains = read_zipped_json(folder, f"reference_posteriors/draws/draws/{posterior.reference}")
        draws = {key: np.array([chain[key] for chain in chains]) for key in chains[0]}
        return summarise({posterior.renamed.get(key, key): values for key, values in draws.items()})
    digest = hashlib.sha256(b"".join(value.tobytes() for value in data.values())).hexdigest()
    path = CACHE / f"{name}-{digest[:12]}.json"
    if not path.exists():
        summary = long_run(name, data, peer_python())
        CACHE.mkdir(exist_ok=True)
        path.write_text(json.dumps(summary))
    return json.loads(path.read_text())


def long_run(name: str, data: Arrays, peer_python: Path) -> Summary:
    print(f"{name}: making the reference with a long run of nutpie, once.", file=sys.stderr)
    form = POSTERIORS[name].forms[0]
    # Seed 0 is never raced, so no contender shares its random numbers with the reference.
    job = Job("nutpie", name, form=form, seeds=(0,), limit=3600, **LONG_RUN | ADJUSTMENTS.get(name, {}))
    outcome = processes.run(job, data, peer_python)
    if outcome.problem:
        sys.exit(f"The reference run for {name} {outcome.problem}")
    [(facts, draws)] = outcome.fits
    summary = summarise(draws)
    rhat = np.max([row["rhat"] for row in summary.values()])
    if facts["divergences"] or not rhat < RHAT_LIMIT:
        sys.exit(
            f"The reference run for {name} is unsound: R-hat {rhat:.3f}, {facts['divergences']} divergent."
        )
    return summary
