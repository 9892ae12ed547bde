"""What an expert does to the newcomer suite's data before a peer sees it, off that peer's clock."""

import numpy as np


def log_times(data):
    kept = {name: values for name, values in data.items() if name not in ("time", "y")}
    return kept | {"log_time": np.log(data["time"]), "ended": data["ended"].astype(float)}


def caught_only(data):
    return data | {"y": data["y"][data["y"] > 0].astype(float)}


def recapture_cells(data):
    """The m-array: a cell for each year of release and each year of next capture."""
    years, released, seen = len(data["y"]), data["year"][0], data["y"] == 1
    next_caught = np.where(seen.any(axis=0), released + seen.argmax(axis=0), years)
    counts = np.zeros((years, years + 1))
    np.add.at(counts, (released, next_caught), 1)
    first, last = np.triu_indices(years)
    year = np.arange(years)
    return {
        "survived": 1.0 * ((first[:, None] <= year) & (year <= last[:, None])),
        "misses": 1.0 * (last - first),
        "cohort": 1.0 * (year[:, None] == first),
        "recaught": counts[first, last],
        "lost": counts[:, years],
    }


def word_counts(data):
    counts = np.zeros((data["documents"], data["vocabulary"]))
    np.add.at(counts, (data["document"], data["y"]), 1)
    return {"counts": counts}


def sparse_neighbours(data):
    """The edges, and the eigenvalues that give the determinant at any strength of dependence."""
    adjacent = data["adjacent"]
    degree = adjacent.sum(axis=1)
    left, right = np.nonzero(np.triu(adjacent))
    eigenvalues = np.linalg.eigvalsh(adjacent / np.sqrt(np.outer(degree, degree)))
    return {"left": left, "right": right, "degree": degree, "eigenvalues": eigenvalues, "y": data["y"]}


def distances(data):
    return data | {"distance": np.linalg.norm(data["place"][:, None] - data["place"], axis=-1)}


def zeros_apart(data):
    X, y = data["X"], data["y"]
    return {"X_zero": X[y == 0], "X": X[y > 0], "y": y[y > 0].astype(float)}


def moments(data):
    """With the scores integrated out, the likelihood needs only the mean and a root of the scatter matrix."""
    y = data["y"]
    return {
        "pupils": data["pupils"],
        "member": np.eye(data["factor"].max() + 1)[data["factor"]],
        "average": y.mean(axis=0),
        "root": np.linalg.cholesky(len(y) * np.cov(y.T, bias=True)),
    }


def against_last_choice(data):
    """A design matrix with a block of rows for each other choice, and the sum of the chosen rows."""
    income, others = data["income"], data["cost"].shape[1] - 1
    constants = np.repeat(np.eye(others), len(income), axis=0)
    gaps = [(data[name][:, :-1] - data[name][:, -1:]).T.ravel() for name in ("cost", "wait")]
    X = np.column_stack([constants, constants * np.tile(income, others)[:, None], *gaps])
    return {"X": X, "chosen": (np.arange(others)[:, None] == data["y"]).ravel() @ X}


def line_and_wiggles(data):
    """Bases for the coefficients: the lines, which go unpenalised, and one with independent penalties."""
    size = data["basis"].shape[1]
    differences = np.diff(np.eye(size), 2, axis=0)
    return data | {"lines": np.vander(np.linspace(-1, 1, size), 2), "wiggles": np.linalg.pinv(differences)}
