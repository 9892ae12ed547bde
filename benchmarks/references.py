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
from datasets import CACHE
from posteriors import Arrays, read_zipped_json
from suites import EVERY_POSTERIOR

LONG_RUN = {"contender": "nutpie", "metric": "diagonal", "draws": 5000, "target_accept": 0.9}
# Unless it is soft, each gives its slowest variable an ESS of about a thousand or more, with no divergences.
ADJUSTMENTS = {
    "local_level": {"draws": 10_000, "target_accept": 0.8},
    "election88": {"metric": "low-rank", "draws": 3000, "target_accept": 0.95},
    "irt_2pl": {"target_accept": 0.95},
    "weibull": {"contender": "stanli"},
    "frailty": {"contender": "stanli", "target_accept": 0.95},
    "ordinal": {"contender": "stanli", "target_accept": 0.95},
    "measurement_error": {"contender": "stanli"},
    "capture": {"contender": "stanli"},
    "jolly_seber": {"contender": "stanli"},
    "horseshoe": {"contender": "stanli", "draws": 1500},
    "horseshoe_logistic": {"contender": "stanli", "draws": 2000},
    "volatility": {"contender": "stanli", "draws": 2500},
    "topics": {"contender": "stanli", "draws": 3000},
    "car": {"contender": "stanli", "target_accept": 0.95},
    "latent_gp": {"contender": "stanli", "draws": 2500},
    "network": {"metric": "low-rank", "draws": 2000, "target_accept": 0.9},
    "loop": {"contender": "stanli", "draws": 3000},
    "zero_inflated": {"contender": "stanli", "metric": "dense", "draws": 2500},
    "robust": {"contender": "stanli", "metric": "dense"},
    "kinetics": {"contender": "stanli", "target_accept": 0.95},
    "factors": {"contender": "stanli"},
    "choice": {"contender": "stanli", "metric": "dense"},
    "spline": {"contender": "stanli", "metric": "dense", "target_accept": 0.98},
}
# No peer samples these cleanly at a bearable cost, so their long runs count in spite of divergences.
SOFT = ("horseshoe", "volatility", "network")


class NoReferenceError(Exception):
    pass


def reference(name: str, data: Arrays, folder: Path, peer_python: Callable[[], Path]) -> Summary:
    posterior = EVERY_POSTERIOR[name]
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
    settings = LONG_RUN | {"form": EVERY_POSTERIOR[name].forms[0]} | ADJUSTMENTS.get(name, {})
    # Seed 0 is never raced, so no contender shares its random numbers with the reference.
    job = Job(posterior=name, seeds=(0,), limit=3600, **settings)
    print(f"{name}: making the reference with a long run of {job.contender}, once.", file=sys.stderr)
    outcome = processes.run(job, data, peer_python)
    if outcome.problem:
        raise NoReferenceError(f"The reference run for {name} {outcome.problem}")
    [(facts, draws)] = outcome.fits
    summary = summarise(draws)
    rhat = np.max([row["rhat"] for row in summary.values()])
    health = f"R-hat {rhat:.3f}, {facts['divergences']} divergent"
    if (facts["divergences"] and name not in SOFT) or not rhat < RHAT_LIMIT:
        raise NoReferenceError(f"The reference run for {name} is unsound: {health}.")
    ess = min(row["ess"] for row in summary.values())
    print(f"{name}: the reference has {health}, and a least ESS of {ess:,.0f}.", file=sys.stderr)
    return summary
