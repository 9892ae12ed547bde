"""Race `map` and mean-field `vi` against PyMC and NumPyro, with compilation left out."""

import argparse
import inspect
import json
import subprocess
import warnings
from pathlib import Path

import numpy as np

import credent as cr
import processes
from answers import scalars
from contenders import credent_models
from posteriors import POSTERIORS
from references import reference
from report import number, table

MODELS, PEERS, METHODS, TARGET = ("kidiq", "wells", "logistic"), ("PyMC", "NumPyro"), ("map", "vi"), 2


def by_credent(problem: cr.Problem, method: str, variables: tuple[str, ...]) -> tuple[dict, float]:
    # As for the peers, the second run counts. A mean-field fit of correlated variables rightly warns.
    with warnings.catch_warnings(action="ignore", category=cr.ConvergenceWarning):
        post = [problem.fit(method=method, seed=1) for _ in range(2)][-1]
    return {name: post.mean(name) for name in variables}, post.timings["sample"]


def rows_of(name: str, folder: Path, peer_python: Path) -> list[dict]:
    posterior = POSTERIORS[name]
    data, model = posterior.load(folder), getattr(credent_models, posterior.model)
    _, *inputs = inspect.signature(model).parameters
    problem = cr.model(model)(**{key: data[key] for key in inputs}).given(y=data["y"])
    truth = reference(name, data, folder, lambda: peer_python)
    results = {"Credent": {method: by_credent(problem, method, posterior.variables) for method in METHODS}}
    for peer in PEERS:
        command = [peer_python, "-m", "contenders.approximations", peer, name, folder.resolve()]
        output = subprocess.run(
            command, cwd=processes.HERE, check=True, stdout=subprocess.PIPE, text=True
        ).stdout
        results[peer] = json.loads(output.splitlines()[-1])

    def shortfall(point: dict) -> float:
        return max(
            problem.log_density(**found["map"][0]) for found in results.values()
        ) - problem.log_density(**point)

    def distance(point: dict) -> float:
        means = scalars({key: np.asarray(values)[None, None] for key, values in point.items()})
        return max(abs(mean.item() - truth[key]["mean"]) / truth[key]["sd"] for key, mean in means.items())

    rows = []
    for method, error in zip(METHODS, (shortfall, distance), strict=True):
        fits = {who: found[method] for who, found in results.items()}
        cells = {
            who: f"{number(1000 * took, ' ms')} ({error(point):.1g})" for who, (point, took) in fits.items()
        }
        ratio = min(fits[peer][1] for peer in PEERS) / fits["Credent"][1]
        rows.append(
            {"Model": name, "Method": method, **cells, "Ratio": number(ratio, "×"), "Target": f"{TARGET}×"}
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posteriordb", type=Path)
    parser.add_argument("--peer-python", type=Path)
    arguments = parser.parse_args()
    peer_python = arguments.peer_python or processes.peers_environment()
    print(table([row for name in MODELS for row in rows_of(name, arguments.posteriordb, peer_python)]))


if __name__ == "__main__":
    main()
