"""Race Gibbs sampling against JAGS on a straight line with unknown noise, on one thread each."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import credent as cr
from answers import judge, summarise
from report import number, table

CHAINS, JAGS_WARM_UP, TARGET = 4, 100, 2
NAMES = ("a", "b", "precision")
X = np.linspace(0, 1, 21)
Y = np.random.default_rng(0).normal(6 * X + 2, 2)
BUGS = """model {
  a ~ dnorm(0, 0.01)
  b ~ dnorm(0, 0.01)
  precision ~ dgamma(0.1, 0.1)
  for (i in 1:length(x)) { y[i] ~ dnorm(a * x[i] + b, precision) }
}"""

Run = tuple[dict[str, np.ndarray], float]


@cr.model
def line(m, x):
    m.a = cr.Normal(0, var=100)
    m.b = cr.Normal(0, var=100)
    m.precision = cr.Gamma(0.1, rate=0.1)
    m.y = cr.Normal(m.a * x + m.b, var=1 / m.precision)


def run_credent(draws: int, seed: int) -> Run:
    post = line(x=X).given(y=Y).fit(method="gibbs", draws=draws, chains=CHAINS, threads=1, seed=seed)
    start = time.perf_counter()
    found = {name: post[name] for name in NAMES}
    return found, post.timings["sample"] + time.perf_counter() - start


def run_jags(program: str, modules: list[str], draws: int, seed: int) -> Run:
    """JAGS has no clock, so its time is that of a script that samples, less one that only compiles."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.bug").write_text(BUGS)
        (folder / "data.R").write_text(f"x <- c{tuple(X.tolist())}\ny <- c{tuple(Y.tolist())}\n")
        setup = [*(f"load {module}" for module in modules), "model in model.bug", "data in data.R"]
        setup.append(f"compile, nchains({CHAINS})")
        for chain in range(1, CHAINS + 1):
            state = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {seed * CHAINS + chain}\n'
            (folder / f"chain{chain}.R").write_text(state)
            setup.append(f"parameters in chain{chain}.R, chain({chain})")
        setup.append("initialize")
        sample = [f"update {JAGS_WARM_UP}", *(f"monitor {name}" for name in NAMES), f"update {draws}"]

        def seconds(commands: list[str]) -> float:
            (folder / "script").write_text("\n".join([*commands, "exit\n"]))
            start = time.perf_counter()
            subprocess.run([program, "script"], cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - start

        seconds([*setup, *sample, "coda *"])
        idle, busy = (min(seconds(script) for _ in range(3)) for script in (setup, setup + sample))
        columns = [np.loadtxt(folder / f"CODAchain{at + 1}.txt")[:, 1] for at in range(CHAINS)]
    by_name = np.reshape(columns, (CHAINS, len(NAMES), draws)).swapaxes(0, 1)
    return dict(zip(NAMES, by_name, strict=True)), busy - idle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jags", default="jags", help="the JAGS program")
    program = parser.parse_args().jags
    rows, all_match = [], True
    for draws in (1000, 50_000):
        seeds = (1, 2, 3)
        runs = {
            "Credent": [run_credent(draws, seed) for seed in seeds],
            "JAGS": [run_jags(program, [], draws, seed) for seed in seeds],
            "JAGS with glm": [run_jags(program, ["glm"], draws, seed) for seed in seeds],
        }
        summaries = {name: [summarise(found) for found, _ in three] for name, three in runs.items()}
        verdicts = [
            judge(ours, 0, theirs)
            for ours, theirs in zip(summaries["Credent"], summaries["JAGS with glm"], strict=True)
        ]
        all_match &= not any(verdict.faults for verdict in verdicts)
        rates = {
            name: statistics.median(
                min(row["ess"] for row in summary.values()) / seconds
                for summary, (_, seconds) in zip(summaries[name], runs[name], strict=True)
            )
            for name in runs
        }
        ratio = rates["Credent"] / max(rates["JAGS"], rates["JAGS with glm"])
        cells = {name: number(rate) for name, rate in rates.items()}
        rows.append({"Draws": f"{draws:,}", **cells, "Ratio": number(ratio, "×"), "Target": f"{TARGET}×"})
    print(table(rows))
    print("The answers match." if all_match else "The answers differ.")
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
