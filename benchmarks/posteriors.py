"""The posteriors in the race: their data, their variables and where their reference draws are."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Posterior:
    model: str  # The name of the function that states it in each contender's module.
    variables: tuple[str, ...]  # What is checked and what the least ESS is taken over.
    inputs: Callable[[Arrays], Arrays]  # From its table to the inputs and the observation `y`.
    table: str | None = None
    reference: str | None = None  # None: a long peer run stands in.
    forms: tuple[str, ...] = ("plain",)  # Parametrisations that peers try. A long run uses the first.
    renamed: dict[str, str] = field(default_factory=dict)  # From the reference's names to ours.
    for_peers: Callable[[Arrays], Arrays] = dict  # What is done to the data by hand, off the peers' clocks.
    left_out: tuple[str, ...] = ()  # The peers that cannot run it.
    also_observed: tuple[str, ...] = ()  # Besides `y`.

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


def series(table):
    return {"N": table["N"], "y": table["y"]}


def election(table):
    black, female = table["black"], table["female"]
    # Two of the 51 states have no respondents. They get no effect, which changes no other marginal.
    codes = {name: np.unique(table[name], return_inverse=True)[1] for name in ELECTION_GROUPS}
    return {
        "X": with_intercept(black, female, table["v_prev_full"], female * black),
        **codes,
        "y": table["y"],
    }


def binomial_cells(data):
    """Merge identical respondents, as anyone tuning a survey model by hand would."""
    inputs = {name: column for name, column in data.items() if name != "y"}
    _, first, cell = np.unique(
        np.column_stack(list(inputs.values())), axis=0, return_index=True, return_inverse=True
    )
    counts = {"trials": np.bincount(cell), "y": np.bincount(cell, weights=data["y"]).astype(int)}
    return {name: column[first] for name, column in inputs.items()} | counts


def item_responses(table):
    return {"items": table["I"], "people": table["J"], "y": table["y"]}


def local_level(_):
    rng, steps = np.random.default_rng(1), 1000
    level = np.cumsum([rng.normal(scale=10), *rng.normal(scale=0.3, size=steps - 1)])
    return {"N": np.array(steps), "y": rng.normal(level, 1)}


def garch(table):
    return {
        "previous": table["y"][:-1],
        "first_variance": np.array(float(table["sigma1"]) ** 2),
        "y": table["y"],
    }


def gaussian_process(table):
    x = table["x"].astype(float)
    return {"x": x, "squared_distance": (x[:, None] - x) ** 2, "y": table["y"]}


def lotka_volterra(table):
    """The first row of `y` is at time 0, and `times` has the rest."""
    return {"times": table["ts"].astype(float), "y": np.vstack([table["y_init"], table["y"]]).astype(float)}


ELECTION_GROUPS = ("age", "edu", "age_edu", "state", "region_full")
ELECTION_VARIABLES = ("beta", *(f"{part}_{group}" for part in ("sigma", "b") for group in ELECTION_GROUPS))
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
    "low_dim_gauss_mix": Posterior(
        "mixture",
        ("mu", "sigma", "theta"),
        series,
        "low_dim_gauss_mix",
        "low_dim_gauss_mix-low_dim_gauss_mix",
    ),
    "hmm_example": Posterior(
        "hidden_markov",
        ("theta", "mu"),
        series,
        "hmm_example",
        "hmm_example-hmm_example",
        renamed={f"theta{i}[{j}]": f"theta[{i},{j}]" for i in (1, 2) for j in (1, 2)},
    ),
    "local_level": Posterior(
        "local_level", ("sigma_level", "sigma_y", "level"), local_level, forms=("centred", "non-centred")
    ),
    # Both forms sample the logit of an average cell in place of the intercept. See `partial_scale`.
    "election88": Posterior(
        "election",
        ELECTION_VARIABLES,
        election,
        "election88",
        forms=("partial", "non-centred"),
        for_peers=binomial_cells,
    ),
    # "mixed" centres only the difficulties, each of which rests on a hundred answers.
    "irt_2pl": Posterior(
        "item_response",
        ("sigma_theta", "sigma_a", "sigma_b", "mu_b", "theta", "a", "b"),
        item_responses,
        "irt_2pl",
        forms=("mixed", "non-centred", "centred"),
    ),
    "garch11": Posterior("garch", ("mu", "alpha0", "alpha1", "beta1"), garch, "garch", "garch-garch11"),
    "gp_regr": Posterior(
        "gaussian_process",
        ("rho", "alpha", "sigma"),
        gaussian_process,
        "gp_pois_regr",
        "gp_pois_regr-gp_regr",
    ),
    "lotka_volterra": Posterior(
        "lotka_volterra",
        ("theta", "z_init", "sigma"),
        lotka_volterra,
        "hudson_lynx_hare",
        "hudson_lynx_hare-lotka_volterra",
        left_out=("nutpie",),
    ),
}
