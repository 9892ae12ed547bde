"""Time a Gaussian mixed model of a million rows in a fresh process, and measure its peak memory."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import credent as cr

ROWS, GROUPS = 1_000_000, 1000
SECONDS_TARGET, GIGABYTES_TARGET = 5, 1
TRUTH = {"mu_alpha": 1.0, "mu_beta": -0.5, "sigma_alpha": 0.7, "sigma_beta": 0.3, "sigma_y": 1.0}
STANDARD_DEVIATIONS = 4  # How far a posterior mean may lie from the value that made the data.


@cr.model
def mixed(m, group, x):
    m.mu_alpha = cr.Normal(0, sd=10)
    m.mu_beta = cr.Normal(0, sd=10)
    m.sigma_alpha = cr.HalfNormal(sd=1)
    m.sigma_beta = cr.HalfNormal(sd=1)
    m.sigma_y = cr.HalfNormal(sd=1)
    m.alpha = cr.Normal(m.mu_alpha, sd=m.sigma_alpha, over=group)
    m.beta = cr.Normal(m.mu_beta, sd=m.sigma_beta, over=group)
    m.y = cr.Normal(m.alpha[group] + m.beta[group] * x, sd=m.sigma_y)


def simulate(rows: int, groups: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(1)
    alpha = rng.normal(TRUTH["mu_alpha"], TRUTH["sigma_alpha"], size=groups)
    beta = rng.normal(TRUTH["mu_beta"], TRUTH["sigma_beta"], size=groups)
    group, x = rng.integers(groups, size=rows), rng.normal(size=rows)
    return {"group": group, "x": x, "y": rng.normal(alpha[group] + beta[group] * x, TRUTH["sigma_y"])}


def fit(path: Path) -> dict:
    """What the fresh process does."""
    data = np.load(path)
    post = mixed(group=data["group"], x=data["x"]).given(y=data["y"]).fit(seed=1)
    draws = {name: post[name] for name in (*TRUTH, "alpha", "beta")}
    finished, peak = time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    errors = [abs(draws[name].mean() - value) / draws[name].std() for name, value in TRUTH.items()]
    return {
        "finished": finished,
        "gigabytes": peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "timings": dict(post.timings),
        "sound": bool(post.diagnostics.ok and np.max(errors) < STANDARD_DEVIATIONS),
    }


def in_fresh_process(rows: int, groups: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.npz"
        np.savez(path, **simulate(rows, groups))
        started = time.time()
        process = subprocess.run([sys.executable, __file__, "--fit", path], stdout=subprocess.PIPE)
    if process.returncode:
        sys.exit(f"The fit failed with exit status {process.returncode}.")
    facts = json.loads(process.stdout)
    return facts | {"seconds": facts["finished"] - started}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", type=Path, help=argparse.SUPPRESS)
    if path := parser.parse_args().fit:
        print(json.dumps(fit(path)))
        return 0
    in_fresh_process(1000, 10)  # Credent builds its kernels once after installing.
    facts = in_fresh_process(ROWS, GROUPS)
    parts = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in facts["timings"].items())
    print(f"{ROWS:,} rows in {GROUPS:,} groups, with random intercepts and slopes")
    print(f"Process start to draws: {against(facts['seconds'], SECONDS_TARGET, 's')}; {parts}")
    print(f"Peak memory: {against(facts['gigabytes'], GIGABYTES_TARGET, 'GB')}")
    print(f"Passes its checks and recovers the true values: {'yes' if facts['sound'] else 'NO'}")
    return 0 if facts["sound"] else 1


def against(value: float, target: float, unit: str) -> str:
    return f"{value:.2f} {unit} (under {target} {unit}: {'met' if value < target else 'MISSED'})"


if __name__ == "__main__":
    sys.exit(main())
