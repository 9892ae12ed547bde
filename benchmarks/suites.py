"""The race's two suites, and where each keeps its data and its models."""

import importlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

import datasets
from newcomer_posteriors import NEWCOMERS
from posteriors import POSTERIORS, Arrays

SUITES = {"standard": POSTERIORS, "newcomer": NEWCOMERS}
EVERY_POSTERIOR = POSTERIORS | NEWCOMERS


def load(name: str, folder: Path, peer_python: Callable[[], Path]) -> Arrays:
    posterior = EVERY_POSTERIOR[name]
    if name not in NEWCOMERS:
        return posterior.load(folder)
    table = datasets.read(posterior.table, peer_python) if posterior.table else None
    return {key: np.asarray(values) for key, values in posterior.inputs(table).items()}


def model(name: str, contender: str) -> Callable:
    package = "contenders.newcomer" if name in NEWCOMERS else "contenders"
    return getattr(importlib.import_module(f"{package}.{contender}_models"), EVERY_POSTERIOR[name].model)
