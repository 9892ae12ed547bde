"""Leave-one-out cross-validation by Pareto-smoothed importance sampling."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from credent.comparing.pointwise import reduced_likelihoods
from credent.comparing.trust import require_trusted
from credent.compiler.mapping import RowMap
from credent.engines.pareto import LARGEST_K, smoothed_tail, tail_length
from credent.errors import ModelError
from credent.graph.node import Node, variable
from credent.phrases import first_few
from credent.results.posterior import Posterior

# Raw weights are trusted if they are worth this many draws.
_FEWEST_EFFECTIVE_DRAWS = 100
_FEWEST_DRAWS = 100


def error_of_sum(terms: np.ndarray) -> float:
    return math.sqrt(len(terms) * terms.var())


@dataclass(frozen=True, eq=False)
class Loo:
    """The names are ArviZ's. Arrays have an entry for each point of each variable in `names`, in order."""

    names: tuple[str, ...]
    elpd_i: np.ndarray
    # The effective number of parameters.
    p: float
    pareto_k: np.ndarray
    unreliable: np.ndarray

    @property
    def elpd(self) -> float:
        """The expected log predictive density of a new data set. `value` is the same."""
        return float(self.elpd_i.sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`, over points. `error` is the same."""
        return error_of_sum(self.elpd_i)

    value, error = elpd, se

    @property
    def warning(self) -> str:
        """Empty if every point is reliable."""
        if not self.unreliable.any():
            return ""
        return (
            f"LOO is unreliable for {self.unreliable.sum():,} of {len(self.elpd_i):,} points, each of "
            "which moves the posterior too far. Refit without them, or compare by evidence."
        )

    def __repr__(self) -> str:
        return (
            f"elpd_loo {self.elpd:.2f} ± {self.se:.2f} over {len(self.elpd_i):,} points of "
            f"{first_few(self.names, 5)}; {self.p:.1f} effective parameters. {self.warning}"
        ).strip()


def _figures(terms: Node, length: int) -> list[Node]:
    """A point's elpd, its log predictive density when it is not left out, k, and if it is reliable.

    A draw's weight is one over its likelihood. `terms` begins with its `length + 1` smallest, in order.
    """
    count, least, most = len(terms), terms[0], terms.max()
    fitted = most + np.log(np.exp(terms - most).mean())
    logs = least - terms[length - 1 :: -1]
    raw, cutoff, body = np.exp(logs), np.exp(least - terms[length]), np.exp(least - terms[length:])
    worth = (raw.sum() + body.sum()) ** 2 / ((raw * raw).sum() + (body * body).sum())
    # There is no tail to smooth if the largest weights take few values, as under a finite posterior.
    smallest = terms[: tail_length(count)]
    has_a_tail = (smallest[1:] > smallest[:-1]).sum() >= len(smallest) / 10
    quantiles, pareto_k = smoothed_tail(raw - cutoff)
    pareto_k = np.where(has_a_tail, pareto_k, np.nan)
    is_smoothed = pareto_k < np.inf
    tail = np.where(is_smoothed, np.minimum(cutoff + quantiles, 1.0), raw)
    # Weight times likelihood is the same at every draw whose weight is unchanged.
    changes = np.where(is_smoothed, np.log(tail) - logs, 0.0)
    top = np.maximum(changes.max(), 0.0)
    weighted = top + np.log((count - length) * np.exp(-top) + np.exp(changes - top).sum())
    largest_k = min(1.0 - 1.0 / math.log10(count), LARGEST_K)
    is_reliable = np.where(has_a_tail, pareto_k <= largest_k, worth > _FEWEST_EFFECTIVE_DRAWS * (1 - 1e-6))
    return [least + weighted - np.log(body.sum() + tail.sum()), fitted, pareto_k, is_reliable * 1.0]


def leaving_out(count: int, efficiency: float, points: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from log likelihoods by (point, draw) to their `_figures`, which are ArviZ's."""
    terms, length = variable("terms", (count,)), tail_length(count, efficiency)
    figures = RowMap([terms], _figures(terms, length), points)

    def reduce(block: np.ndarray) -> np.ndarray:
        block.partition(length)
        block[:, :length].sort()
        return figures(len(block), block)

    return reduce


def loo(post: Posterior, names: Sequence[str] = ()) -> Loo:
    require_trusted(post, "LOO")
    count = post.chains * post.draws
    if count < _FEWEST_DRAWS:
        raise ModelError(f"LOO needs at least {_FEWEST_DRAWS} draws. Fit with more.")
    efficiency = float(np.fmin(post.diagnostics.ess_bulk / count, 1.0))
    by_name = reduced_likelihoods(post, names, partial(leaving_out, count, efficiency))
    elpd, fitted, pareto_k, is_reliable = np.concatenate(list(by_name.values())).T.copy()
    if len(elpd) < 2:
        raise ModelError(
            f"LOO needs at least two points, and {', '.join(by_name)} has one: a sequence, or a vector that "
            "is not normal, counts as a single point. Compare by log_evidence()."
        )
    return Loo(tuple(by_name), elpd, float((fitted - elpd).sum()), pareto_k, is_reliable == 0)
