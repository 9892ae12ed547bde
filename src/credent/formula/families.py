"""Response distributions and their links. Adding a family is one row."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.errors import ModelError
from credent.graph.elementwise import apply, expit
from credent.graph.node import Node, data
from credent.graph.reductions import softmax


def _probit_odds(eta: Node) -> Node:
    return apply("log_ndtr", eta) - apply("log_ndtr", -eta)


def _cloglog_odds(eta: Node) -> Node:
    return np.log(-np.expm1(-np.exp(eta))) + np.exp(eta)


# A link to a probability gives the log odds, in which neither tail is lost to rounding.
_LOG_ODDS: dict[str, Callable[[Node], Node]] = {
    "logit": lambda eta: eta,
    "probit": _probit_odds,
    "cloglog": _cloglog_odds,
}
# The others give the mean. With each is the link itself, which places the intercept's prior.
_MEANS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "identity": (lambda eta: eta, lambda mean: mean),
    "log": (np.exp, np.log),
    "inverse": (np.reciprocal, np.reciprocal),
    "sqrt": (np.square, np.sqrt),
}


@dataclass(frozen=True)
class Likelihood:
    """What a family's distribution is made of. `own` holds its parameters, such as sigma."""

    eta: Node
    link: str
    trials: Any
    own: Mapping[str, Node]

    @property
    def logit(self) -> Node:
        return _LOG_ODDS[self.link](self.eta)

    @property
    def mean(self) -> Node:
        return expit(self.logit) if self.link in _LOG_ODDS else _MEANS[self.link][0](self.eta)


def _ordinal_probabilities(p: Likelihood) -> Node:
    below = expit(p.own["cutpoints"] - p.eta[:, None])
    ends = data(np.zeros((len(p.eta), 1)))
    return np.concatenate([below, ends + 1.0], axis=1) - np.concatenate([ends, below], axis=1)


@dataclass(frozen=True)
class Family:
    name: str
    # The first is the default.
    links: tuple[str, ...]
    # What the response holds: a key of `response.REQUIREMENTS`, "binary", "ordered" or "labels".
    holds: str
    law: Callable[[Likelihood], Distribution]
    # Each own parameter's default prior, in which {spread} stands for the sd of the response.
    priors: Mapping[str, str] = field(default_factory=dict)
    expected: Callable[[Likelihood], Node] = lambda p: p.mean


_SIGMA = {"sigma": "Exponential(scale={spread})"}
# A heavy tail on each side, since these are anywhere from 0.1 to many thousands in practice.
_CONCENTRATION = "LogNormal(2, sd=2.5)"
_REAL_LINKS, _PROBABILITY_LINKS = ("identity", "log", "inverse"), tuple(_LOG_ODDS)

_FAMILIES = [
    Family("gaussian", _REAL_LINKS, "numbers", lambda p: d.Normal(p.mean, sd=p.own["sigma"]), _SIGMA),
    Family(
        "student",
        _REAL_LINKS,
        "numbers",
        lambda p: d.StudentT(p.own["nu"], p.mean, scale=p.own["sigma"]),
        _SIGMA | {"nu": "Gamma(2, rate=0.1)"},
    ),
    Family(
        "lognormal",
        ("log",),
        "positive",
        lambda p: d.LogNormal(p.eta, sd=p.own["sigma"]),
        {"sigma": "Exponential(scale=1)"},
        lambda p: np.exp(p.eta + 0.5 * p.own["sigma"] ** 2),
    ),
    Family("bernoulli", _PROBABILITY_LINKS, "binary", lambda p: d.Bernoulli(logit=p.logit)),
    Family("binomial", _PROBABILITY_LINKS, "counts", lambda p: d.Binomial(p.trials, logit=p.logit)),
    Family(
        "poisson",
        ("log", "identity", "sqrt"),
        "counts",
        lambda p: d.Poisson(log_rate=p.eta) if p.link == "log" else d.Poisson(p.mean),
    ),
    Family(
        "negative_binomial",
        ("log", "identity", "sqrt"),
        "counts",
        lambda p: d.NegativeBinomial(p.mean, dispersion=p.own["dispersion"]),
        {"dispersion": _CONCENTRATION},
    ),
    Family(
        "gamma",
        ("log", "inverse", "identity"),
        "positive",
        lambda p: d.Gamma(p.own["shape"], rate=p.own["shape"] / p.mean),
        {"shape": _CONCENTRATION},
    ),
    Family(
        "beta",
        _PROBABILITY_LINKS,
        "fractions",
        lambda p: d.Beta(p.own["precision"] * p.mean, p.own["precision"] * expit(-p.logit)),
        {"precision": _CONCENTRATION},
    ),
    Family(
        "ordinal",
        ("logit",),
        "ordered",
        lambda p: d.OrderedLogistic(p.eta, p.own["cutpoints"]),
        expected=_ordinal_probabilities,
    ),
    Family(
        "categorical",
        ("logit",),
        "labels",
        lambda p: d.Categorical(logit=p.eta),
        expected=lambda p: softmax(p.eta),
    ),
]
FAMILIES = {family.name: family for family in _FAMILIES}
_SPELLINGS = {name.replace("_", ""): name for name in FAMILIES} | {
    "normal": "gaussian",
    **dict.fromkeys(("t", "studentt"), "student"),
    **dict.fromkeys(("logistic", "binary"), "bernoulli"),
    **dict.fromkeys(("negbinomial", "negbinom", "negbin", "nbinom", "nb"), "negative_binomial"),
    **dict.fromkeys(("cumulative", "ordered", "orderedlogistic"), "ordinal"),
    **dict.fromkeys(("multinomial", "softmax"), "categorical"),
}
_WITH_LINK = re.compile(
    r"""(?P<family>[\w.]+) \s*\(\s* (?:link\s*=\s*)? ["']?(?P<link>\w+)["']? \s*\)
    | (?P<alone>logit|probit)""",
    re.VERBOSE,
)


def family_and_link(name: Any, link: str | None) -> tuple[Any, str | None]:
    """Takes apart R's binomial(link = "probit"), and a family that is named by its link."""
    if (found := _WITH_LINK.fullmatch(str(name).strip().lower())) is None:
        return name, link
    own = found["link"] or found["alone"]
    if link is not None and str(link).lower() != own:
        raise ModelError(f"The family {name!r} and the link {link!r} disagree. Name the link once.")
    return found["family"] or "binomial", own


def family_named(name: Any) -> Family:
    key = "".join(filter(str.isalpha, str(name).lower()))
    if key not in _SPELLINGS:
        raise ModelError(f"There is no family {name!r}. Choose from {', '.join(FAMILIES)}.")
    return FAMILIES[_SPELLINGS[key]]


def link_of(family: Family, name: str | None) -> str:
    link = family.links[0] if name is None else str(name).lower()
    if link not in family.links:
        raise ModelError(
            f"The {family.name} family has no link {name!r}. Choose from {', '.join(family.links)}."
        )
    return link


def level_and_unit(link: str, values: np.ndarray, offset: np.ndarray) -> tuple[float, float]:
    """Where the linear predictor should lie without its offset, and the size of a large change in it."""
    if link in _LOG_ODDS or not values.size:
        return -float(offset.mean()) if offset.size else 0.0, 1.0
    if link == "identity":
        rest = values - offset
        return float(rest.mean()), spread_of(rest)
    # Counts that are all zero still place the rate: under one event in all the rows.
    mean = float(np.abs(values).mean()) or 0.5 / values.size
    level = float(_MEANS[link][1](mean))
    if link == "log":
        return level - float(np.logaddexp.reduce(offset) - np.log(offset.size)), 1.0
    return level - float(offset.mean()), level


def spread_of(values: np.ndarray) -> float:
    """The sd, or for values that are all alike some positive size in their units."""
    return float(values.std()) or float(np.abs(values).max()) or 1.0
