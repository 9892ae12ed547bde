"""Bayesian inference: write the model once, and get a checked posterior in milliseconds."""

from importlib import import_module
from typing import Any

from credent import distributions, kernels
from credent.distributions import *  # noqa: F403
from credent.distributions.custom import distribution
from credent.errors import CredentError, DataError, FitError, ModelError, ShapeError, UnknownNameError
from credent.fitting.model import Model, model
from credent.fitting.problem import Problem
from credent.graph.node import as_node as constant
from credent.graph.reductions import logsumexp, softmax
from credent.inputs.labels import levels, per, rows
from credent.language.markov import Markov
from credent.language.recurrences import ode, scan
from credent.language.trace import Factor
from credent.loading import load
from credent.results.diagnostics import ConvergenceWarning, Diagnostics
from credent.results.draws import Draws
from credent.results.posterior import Posterior

__version__ = "0.1.0"

# These are imported on first use, so that a program waits only for the parts that it needs.
_HOMES = {
    "InfluenceDiagram": "credent.networks.influence",
    "MarkovChain": "credent.chains",
    "Network": "credent.networks.network",
    "assimilate": "credent.assimilation",
    "calibrate": "credent.calibration",
    "compare": "credent.comparing.ranking",
    "cross_validate": "credent.many",
    "fit_many": "credent.many",
    "learn_structure": "credent.structure",
    "predict_averaged": "credent.comparing.averaging",
    "read_table": "credent.tables",
    "regress": "credent.formula",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'credent' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


__all__ = [
    "ConvergenceWarning",
    "CredentError",
    "DataError",
    "Diagnostics",
    "Draws",
    "Factor",
    "FitError",
    "Markov",
    "Model",
    "ModelError",
    "Posterior",
    "Problem",
    "ShapeError",
    "UnknownNameError",
    "constant",
    "distribution",
    "kernels",
    "levels",
    "load",
    "logsumexp",
    "model",
    "ode",
    "per",
    "rows",
    "scan",
    "softmax",
]
__all__ += [*distributions.__all__, *_HOMES]
