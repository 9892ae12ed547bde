"""The posteriors in the race: their data, their variables and where their reference draws are."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Posterior:
    model: str  # The name of the function that states it in each contender's module.
    variables: tuple[str, ...]  # What is checked and what the least ESS is taken over.
    inputs: Callable[[Arrays], Arrays]  # From posteriordb's table to the inputs and the observation `y`.
    table: str | None = None
    reference: str | None = None  # None: a long peer run stands in.
    forms: tuple[str, ...] = ("plain",)  # Parametrisations that peers try. A long run uses the first.

    def load(self, folder: Path) -> Arrays:
        table = read_zipped_json(folder, f"data/data/{self.table}") if self.table else {}
        return self.inputs({name: np.asarray(column) for name, column in table.items()})


def read_zipped_json(folder: Path, stem: str):
    with zipfile.ZipFile(folder / "posterior_database" / f"{stem}.json.zip") as archive:
        return json.loads(archive.read(f"{Path(stem).name}.json"))


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def kidiq(table):
    return {"mom_iq": table["mom_iq"], "y": table["kid_score"].astype(float)}


def earnings(table):
    height, male = table["height"], table["male"]
    return {"X": with_intercept(height, male, height * male), "y": np.log(table["earn"])}


def sblrc(table):
    return {"X": table["X"], "y": table["y"]}


def diamonds(table):
    predictors = table["X"][:, 1:]
    return {"X": predictors - predictors.mean(axis=0), "y": table["Y"]}


def autoregression(table):
    series, order = table["y"], int(table["K"])
    lags = [series[order - lag : -lag] for lag in range(1, order + 1)]
    return {"X": np.column_stack(lags), "y": series[order:]}


def wells(table):
    predictors = with_intercept(table["dist"] / 100, table["arsenic"], table["educ"] / 4)
    return {"X": predictors, "y": table["switched"]}


def radon(table):
    floor = table["floor_measure"].astype(float)
    return {"county": table["county_idx"] - 1, "floor_measure": floor, "y": table["log_radon"]}


def eight_schools(table):
    return {"sigma": table["sigma"].astype(float), "y": table["y"].astype(float)}


def logistic(_):
    rng = np.random.default_rng(1)
    predictors = rng.normal(size=(10_000, 25))
    logit = predictors @ rng.normal(scale=0.3, size=25)
    return {"X": predictors, "y": (rng.logistic(size=len(logit)) < logit).astype(int)}


RADON_VARIABLES = ("mu_alpha", "mu_beta", "sigma_alpha", "sigma_beta", "sigma_y", "alpha", "beta")
# "mixed" centres the intercepts, which the data pin down, but not the slopes, which they do not.
RADON_FORMS = ("non-centred", "mixed", "centred")

POSTERIORS = {
    "kidiq": Posterior("kidiq", ("beta", "sigma"), kidiq, "kidiq", "kidiq-kidscore_momiq"),
    "earnings": Posterior(
        "earnings", ("beta", "sigma"), earnings, "earnings", "earnings-logearn_interaction"
    ),
    "sblrc": Posterior("sblrc", ("beta", "sigma"), sblrc, "sblrc", "sblrc-blr"),
    "diamonds": Posterior("diamonds", ("b", "Intercept", "sigma"), diamonds, "diamonds", "diamonds-diamonds"),
    "arK": Posterior("autoregression", ("alpha", "beta", "sigma"), autoregression, "arK", "arK-arK"),
    "wells": Posterior("wells", ("beta",), wells, "wells_data"),
    "radon_mn": Posterior("radon", RADON_VARIABLES, radon, "radon_mn", forms=RADON_FORMS),
    "radon_all": Posterior("radon", RADON_VARIABLES, radon, "radon_all", forms=RADON_FORMS),
    "eight_schools": Posterior(
        "eight_schools",
        ("mu", "tau", "theta"),
        eight_schools,
        "eight_schools",
        "eight_schools-eight_schools_noncentered",
        forms=("non-centred", "centred"),
    ),
    "logistic": Posterior("logistic", ("beta",), logistic),
}
