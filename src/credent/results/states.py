"""What is known of a sequence's states: given the readings up to each time, and given all of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from credent import upward
from credent.errors import ModelError, tails_of
from credent.graph.linearity import NoSuchForm
from credent.language.markov import Markov
from credent.planning.closed_forms import ClosedForms
from credent.planning.sequences import choice as sequences
from credent.planning.sequences.records import Filtered
from credent.planning.sites import sites_of
from credent.results.draws import Variable
from credent.results.empirical import from_draws, quantiles

if TYPE_CHECKING:
    from credent.results.posterior import Posterior

# Passes are averaged over every draw if that takes no more states than this, else over evenly spaced ones.
_MOST_STATES_PASSED, _FEWEST_PASSES = 5e6, 200
_MOST_COVARIANCES = 2e8

Pair = tuple[np.ndarray, np.ndarray]


class Beliefs:
    """A distribution for each time's state. Results are by (time, ...), as the sequence is."""

    def mean(self) -> np.ndarray:
        """The mean of each element at each time."""
        raise NotImplementedError

    def var(self) -> np.ndarray:
        """The variance of each element at each time."""
        raise NotImplementedError

    def sd(self) -> np.ndarray:
        """The standard deviation of each element at each time."""
        return np.sqrt(self.var())

    def interval(self, prob: float = 0.95) -> Pair:
        """The ends of the central interval."""
        half = NormalDist().inv_cdf(tails_of(prob)[1]) * self.sd()
        return self.mean() - half, self.mean() + half

    def cov(self) -> np.ndarray:
        """By (time, element, element), for a continuous state laid out flat."""
        raise ModelError("This state is discrete. Use probabilities(), or var() for its variance.")

    def probabilities(self) -> np.ndarray:
        """By (time, ..., value), for a state with finitely many `States.values`."""
        raise ModelError("This state does not have finitely many values. Use mean(), sd() or interval().")


def _require_room_for_covariances(length: int, size: int) -> None:
    if length * size * size > _MOST_COVARIANCES:
        raise ModelError(f"Covariances of {size:,} numbers at {length:,} times are too many. Use var().")


class _Tabulated(Beliefs):
    def __init__(self, values: np.ndarray, probabilities: np.ndarray) -> None:
        self._values, self._probabilities = values, probabilities

    def probabilities(self) -> np.ndarray:
        return self._probabilities.copy()

    def mean(self) -> np.ndarray:
        return self._probabilities @ self._values

    def var(self) -> np.ndarray:
        return (self._probabilities * (self._values - self.mean()[..., None]) ** 2).sum(axis=-1)

    def interval(self, prob: float = 0.95) -> Pair:
        below = np.cumsum(self._probabilities[..., :-1], axis=-1)
        lower, upper = (self._values[(below < tail).sum(axis=-1)] for tail in tails_of(prob))
        return lower, upper


class _Drawn(Beliefs):
    def __init__(self, draws: np.ndarray) -> None:
        self._draws = draws

    def mean(self) -> np.ndarray:
        return self._draws.mean(axis=0)

    def var(self) -> np.ndarray:
        return self._draws.var(axis=0, ddof=min(1, len(self._draws) - 1))

    def interval(self, prob: float = 0.95) -> Pair:
        lower, upper = quantiles(self._draws, tails_of(prob))
        return lower, upper

    def cov(self) -> np.ndarray:
        gaps = (self._draws - self.mean()).reshape(*self._draws.shape[:2], -1)
        _require_room_for_covariances(*gaps.shape[1:])
        return np.einsum("dti,dtk->tik", gaps, gaps) / max(1, len(gaps) - 1)


def _mixed(parts: Iterable[Pair]) -> Pair:
    """The mean and the spread of an equal mixture, whose parts are as a pass gives them."""
    parts = iter(parts)
    (mean, total), count = next(parts), 1
    for means, spreads in parts:
        count, gaps = count + 1, means - mean
        mean = mean + gaps / count
        between = gaps[..., None] * (gaps[:, None] if spreads.shape[-1] > 1 else gaps[..., None])
        total += spreads + between * (1.0 - 1.0 / count)
    return mean, total / count if count > 1 else total


class _Gaussian(Beliefs):
    """`moments(in_full)` gives each pass's means and spreads, in which the sequence lies at `places`."""

    def __init__(self, moments: Callable[[bool], Iterable[Pair]], places: np.ndarray) -> None:
        self._moments, self._places = moments, places

    @cached_property
    def _brief(self) -> Pair:
        return _mixed(self._moments(False))

    def mean(self) -> np.ndarray:
        return self._brief[0].take(self._places)

    def var(self) -> np.ndarray:
        return self._brief[1].take(self._places)

    def cov(self) -> np.ndarray:
        places, size = self._places.reshape(len(self._places), -1), self._brief[0].shape[1]
        _require_room_for_covariances(*places.shape)
        if size > 1:
            elements = places[0] % size
            return _mixed(self._moments(True))[1][:, elements[:, None], elements]
        # Sequences laid end to end are independent within a pass, but move together from one to another.
        unit = np.eye(places.shape[1])
        return _mixed(
            (mean.take(places), x.take(places)[..., None] * unit) for mean, x in self._moments(False)
        )[1]


class States:
    """`filtered` and `smoothed` describe each time's state, given the readings so far and given them all.

    They are exact where every parameter is known. Otherwise they are averaged over the posterior's draws of
    the parameters, so that `filtered` too uses what all the readings say of those.
    """

    def __init__(self, post: "Posterior", name: str) -> None:
        self.post, self.name = post, name
        joint = (post.history.latest if post.history else post.statement("give states")).joint
        law = joint[name].distribution
        if not isinstance(law, Markov):
            others = [other for other, item in joint.random.items() if isinstance(item.distribution, Markov)]
            remedy = f"Choose from {', '.join(others)}" if others else "This model has none"
            raise ModelError(f"'{name}' is not a cr.Markov sequence, so it has no states. {remedy}.")
        self._is_discrete = law.is_discrete

    def __repr__(self) -> str:
        return f"<States of {self.name}: filtered, smoothed, current, most_probable(), plot()>"

    @property
    def times(self) -> np.ndarray:
        """The labels of the times, or their positions from 0."""
        variable = self.post.variables[self.name]
        labels = variable.dimensions[0].labels
        return np.arange(variable.shape[0]) if labels is None else labels

    @cached_property
    def _record(self) -> Filtered | None:
        """The sequence's filter given all other variables, if it has one."""
        forms = self.post.closed_forms
        records = forms.whole().solved.eliminated if isinstance(forms, ClosedForms) else []
        if not any(isinstance(each, Filtered) and self.name in each.sequences for each in records):
            sites = sites_of(self.post.statement("give states"), [self.name])
            try:
                site = next(site for site in sites.latents if site.name == self.name)
                sequences.remove(sites, site, may_take_constants=forms is not None)
            except (StopIteration, NoSuchForm):
                return None
            records = sites.eliminated
        return next(each for each in records if isinstance(each, Filtered) and self.name in each.sequences)

    def _filter(self, purpose: str) -> Filtered:
        if self._record is None:
            raise ModelError(
                f"{purpose} needs a sequence that is not observed in full, and is finite or linear and "
                f"Gaussian with its readings, which '{self.name}' is not. Use smoothed, or run a particle "
                "filter with cr.assimilate."
            )
        return self._record

    def _passes(self, record: Filtered) -> Iterator[Any]:
        count, size = self.post.chains * self.post.draws, sum(node.size for node in record.variables)
        spacing = math.ceil(count / max(_FEWEST_PASSES, _MOST_STATES_PASSED / size))
        return record.passes(
            {node: self.post.variables[node.attr].flat[::spacing] for node in record.parents}
        )

    def _places(self, record: Filtered) -> np.ndarray:
        return record.places(next(node for node in record.variables if node.attr == self.name))

    def _beliefs(self, record: Filtered, estimates: Callable[..., Any]) -> Beliefs:
        if record.values is None:
            return _Gaussian(
                lambda in_full: (estimates(x, in_full) for x in self._passes(record)), self._places(record)
            )
        total = reduce(np.add, map(estimates, self._passes(record)))
        return _Tabulated(record.values, (total / total.sum(axis=1, keepdims=True))[self._places(record)])

    @cached_property
    def values(self) -> np.ndarray | None:
        """Those that a discrete state takes, in the order of `probabilities()`."""
        if not self._is_discrete:
            return None
        return np.unique(self.post[self.name]) if self._record is None else self._record.values

    @cached_property
    def filtered(self) -> Beliefs:
        """Each time's state, given the readings up to that time."""
        return self._beliefs(self._filter("Filtering"), lambda each, *in_full: each.filtered(*in_full))

    @cached_property
    def smoothed(self) -> Beliefs:
        """Each time's state, given all the readings."""
        if self._record is not None:
            return self._beliefs(self._record, lambda each, *in_full: each.smoothed(*in_full))
        draws = self.post.variables[self.name].flat
        if self.values is None:
            return _Drawn(draws)
        return _Tabulated(self.values, np.stack([(draws == x).mean(axis=0) for x in self.values], axis=-1))

    @property
    def current(self) -> Any:
        """The distribution of the last state. After an exact `update` it needs no earlier time."""
        post, forms = self.post, self.post.closed_forms
        observed = (post.history or post.statement("give states")).observations
        frontier = forms.frontier(observed) if isinstance(forms, ClosedForms) else None
        law = frontier and frontier.final(self.name)
        return from_draws(post.variables[self.name].flat[:, -1], self._is_discrete) if law is None else law

    def most_probable(self) -> np.ndarray:
        """The most probable whole path. With unknown parameters, that of highest average log probability."""
        record = self._filter("The most probable path")
        if record.values is None:
            return self.smoothed.mean()
        moves = weights = np.zeros(())
        for each in self._passes(record):
            moves, weights = moves + each.chain.log_moves, weights + each.chain.log_weights
        path = record.pass_of(record.arrays._make([moves, weights])).most_probable()
        return record.values[path[self._places(record)]]

    def plot(
        self, elements: Any = None, *, filtered: bool = False, readings: Any = None, prob: float = 0.95
    ) -> Any:
        """A figure of means with bands, or of probabilities, for some flat positions in the state.

        `readings` names an observed variable to show as dots, or gives (times, values).
        """
        return upward.plot_states(self, elements, filtered, readings, prob)


def last_states(
    post: "Posterior", kept: Mapping[str, Variable], names: list[str], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draws of these sequences' last states, by (draw, 1, ...), from which a forecast goes on.

    They are the posterior's own, unless its paths are too large to draw unasked. Then they come afresh from
    the filter, together with any constants in its state, provided that no other `kept` variable needs a path.
    """
    large = {name for name, variable in kept.items() if variable.two_draws is not None}
    filters: list[Filtered] = []
    members: list[str] = []
    for name in (name for name in names if name in large and name not in members):
        record = States(post, name)._record
        if record is not None and all(post.variables[node.attr].is_at_hand for node in record.parents):
            filters.append(record)
            members += [node.attr for node in record.variables]
    found, count = dict[str, np.ndarray](), post.chains * post.draws
    if large.issubset(members) and len(set(members)) == len(members):
        for record in filters:
            passes = record.passes({node: post.variables[node.attr].flat for node in record.parents})
            parts = [record.final_draws(x.outcome[1], 1 if record.parents else count, rng) for x in passes]
            found |= {
                name: np.concatenate([part[name] for part in parts]) for name in parts[0] if name in kept
            }
    return found | {name: kept[name].flat[:, -1:] for name in names if name not in found}
