"""Named draws: what simulations, predictions and posteriors have in common."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from credent import upward
from credent.errors import ModelError, UnknownNameError, blaming, tails_of, unknown_name
from credent.graph.evaluate import evaluate
from credent.graph.node import Node
from credent.language.simulate import Values, keep_shared
from credent.language.statement import Statement
from credent.results.empirical import quantiles

if TYPE_CHECKING:
    import pandas as pd

    from credent.comparing.decisions import Decision, Utility
    from credent.comparing.expectations import Function
    from credent.results.posterior import Estimate

# A derived quantity with more elements than this is left out of summaries unless it is asked for.
_LARGEST_SUMMARISED = 200
# A misspelt element is compared with this many names.
_MOST_SUGGESTED = 1000


@dataclass(frozen=True, eq=False)
class Dimension:
    """An axis as results show it. A plain axis has no name and no labels."""

    name: str | None = None
    labels: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Variable:
    """`role` is "random", "derived", "constant" or "observed". Draws are made when first used."""

    name: str
    role: str
    shape: tuple[int, ...]
    dimensions: tuple[Dimension, ...]
    # Gives (draw, ...) with chains end to end, or (1, ...) for what is the same in every draw.
    compute: Callable[[], np.ndarray]
    is_summarised: bool = True
    # For an observed variable: its values, with NaN where `compute` holds imputations.
    observed: np.ndarray | None = None
    # False for a quantity that was too large to save, in a posterior loaded without its model.
    is_available: bool = True
    # Gives the imputations by (draw, missing element), where that is cheaper than `compute`.
    impute: Callable[[], np.ndarray] | None = None
    # Set only for what is too large to draw unasked, or was not kept. Gives two draws.
    two_draws: Callable[[], np.ndarray] | None = None
    # For an observed variable, the type of its draws.
    dtype: np.dtype | None = None
    # False if `keep=` left it out.
    is_kept: bool = True
    # For one element of an array: the array's name, and the element's flat position.
    part_of: tuple[str, int] | None = None

    @property
    def is_at_hand(self) -> bool:
        """Whether summaries and files may ask for its unknown elements."""
        return self.is_available and self.two_draws is None

    def type_of_draws(self) -> np.dtype:
        return self.flat.dtype if self.observed is None or self.dtype is None else self.dtype

    @cached_property
    def unknown_places(self) -> np.ndarray:
        """The flat positions of the elements that were not observed."""
        if self.observed is None:
            return np.arange(math.prod(self.shape))
        return np.flatnonzero(np.isnan(self.observed))

    def unknown_draws(self) -> np.ndarray:
        """Draws by (draw, unknown element)."""
        if self.impute is not None and len(self.unknown_places):
            return self.impute()
        draws = self.flat.reshape(len(self.flat), -1)
        return draws if self.observed is None else draws[:, self.unknown_places]

    @cached_property
    def flat(self) -> np.ndarray:
        return self.compute()

    def element(self, place: int) -> "Variable":
        """The element at a flat position, as a variable of its own."""
        return Variable(
            self.element_names(np.array([place]))[0],
            self.role,
            (),
            (),
            lambda: self.flat.reshape(len(self.flat), -1)[:, place],
            part_of=(self.name, place),
        )

    def place_of(self, name: str) -> int | None:
        """The flat position of the element with this name, in which spaces after commas are optional."""
        if not (self.shape and name.startswith(f"{self.name}[")):
            return None
        names = self.element_names()
        if name not in names:
            name, names = name.replace(", ", ","), [each.replace(", ", ",") for each in names]
        return names.index(name) if names.count(name) == 1 else None

    def element_names(self, places: np.ndarray | None = None) -> list[str]:
        """The name of each element, or of those at some flat positions."""
        parts = [
            range(size) if d.labels is None else d.labels
            for size, d in zip(self.shape, self.dimensions, strict=True)
        ]
        places = np.arange(math.prod(self.shape)) if places is None else places
        if not (parts and len(places)):
            return [self.name] * len(places)
        keys = [
            [part[at] for at in ats]
            for part, ats in zip(parts, np.unravel_index(places, self.shape), strict=True)
        ]
        return [f"{self.name}[{', '.join(map(str, key))}]" for key in zip(*keys, strict=True)]


def not_kept(name: str) -> NoReturn:
    raise UnknownNameError(
        f"The draws of '{name}' are needed, but they were not kept. Fit again with '{name}' in keep=[...]."
    )


def dropped(variable: Variable, two_draws: Callable[[], np.ndarray] | None) -> Variable:
    """The variable without its draws, so that whatever asks for them is told why."""
    refuse = partial(not_kept, variable.name)
    return replace(
        variable,
        compute=refuse,
        impute=refuse,
        two_draws=two_draws or refuse,
        is_summarised=False,
        is_available=True,
        is_kept=False,
    )


def filled_in(observed: np.ndarray, imputed: np.ndarray) -> np.ndarray:
    """The observations, once for each draw, with that draw's imputations."""
    filled = np.repeat(observed[None], len(imputed), axis=0)
    filled[:, np.isnan(observed)] = imputed
    return filled


def estimate_headings(prob: float) -> list[str]:
    return ["mean", "sd", *(f"{100 * tail:g}%" for tail in tails_of(prob))]


@np.errstate(all="ignore")
def estimates(draws: np.ndarray, prob: float) -> list[np.ndarray]:
    """From draws by (draw, element), the figures under `estimate_headings`."""
    sd = draws.std(axis=0, ddof=min(1, len(draws) - 1))
    return [draws.mean(axis=0), sd, *quantiles(draws, tails_of(prob))]


def estimates_of(variable: Variable, prob: float) -> dict[str, np.ndarray]:
    if variable.flat.dtype.kind not in "biuf":
        raise ModelError(f"'{variable.name}' holds labels, and a summary needs numbers. Leave it out.")
    draws = variable.flat.reshape(len(variable.flat), -1).astype(float, copy=False)
    return dict(zip(estimate_headings(prob), estimates(draws, prob), strict=True))


def table_of(parts: list[tuple[list[str], dict[str, np.ndarray]]]) -> "pd.DataFrame":
    """One table from each variable's element names and columns."""
    from credent.results.frames import WholeFrame

    columns = {
        key: np.concatenate([part[key] for _, part in parts]) for key in (parts[0][1] if parts else ())
    }
    return WholeFrame(columns, index=[name for names, _ in parts for name in names])


def variables_of(
    statement: Statement, draws_of: Callable[[Node], np.ndarray], is_posterior: bool
) -> dict[str, Variable]:
    """A model's variables, given the draws of each random variable's node."""
    joint, variables = statement.joint, {}
    values: Values = {}
    for name, item in joint.declarations.items():
        if item.is_factor:
            continue
        node = statement.variable(name)

        def compute(item: Any = item, node: Node = node) -> np.ndarray:
            if item.distribution is not None:
                return draws_of(node)
            with blaming(item):
                parents = (joint[parent].node for parent in item.parents)
                values.update({parent: draws_of(parent) for parent in parents if parent not in values})
                keep_shared(item, values)
                return evaluate([node], values)[0]

        is_observed = is_posterior and name in statement.observations and item.distribution is not None
        is_small = node.size <= _LARGEST_SUMMARISED and not any(map(joint.inputs_along, node.axes))
        variables[name] = Variable(
            name,
            "observed"
            if is_observed
            else "random"
            if item.distribution
            else "constant"
            if node.is_data
            else "derived",
            node.shape,
            tuple(Dimension(a.levels.name, a.levels.labels) if a.levels else Dimension() for a in node.axes),
            compute,
            item.distribution is not None
            or (not node.is_data and node.kind != "label" and (is_small or all(a.levels for a in node.axes))),
            statement.observations[name].values if is_observed else None,
            dtype=node.dtype if is_observed else None,
        )
    return variables


class DeferredVariables(Mapping[str, Variable]):
    """Variables of which only some are `ready`. The first use of any other calls for `all_of_them`."""

    def __init__(
        self,
        names: list[str],
        ready: dict[str, Variable],
        all_of_them: Callable[[], dict[str, Variable]],
        unlisted: Collection[str],
    ) -> None:
        self._names, self._ready, self._unlisted = dict.fromkeys(names), ready, unlisted
        self._all_of_them = cache(all_of_them)

    def __getitem__(self, name: str) -> Variable:
        return self._ready[name] if name in self._ready else self._all_of_them()[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def worth_listing(self) -> list[str]:
        """Leaves out those that no summary would show, so that printing need not call for them."""
        return [name for name in self._names if name not in self._unlisted]


class Draws(Mapping[str, np.ndarray]):
    """`draws[name]` is an array whose leading axes count the draws."""

    def __init__(self, variables: Mapping[str, Variable], leading: tuple[int, ...]) -> None:
        self.variables = variables
        self._leading = leading
        # Looking through deferred variables would compute them, and none of those is ever dropped.
        listed = () if isinstance(variables, DeferredVariables) else variables.values()
        self._dropped = frozenset(variable.name for variable in listed if not variable.is_kept)

    def _variable(self, name: str) -> Variable:
        """A variable, or one element under the name that summaries give it."""
        if not isinstance(name, str):
            raise unknown_name(name, list(self))
        if name in self._dropped:
            not_kept(name)
        if name in self.variables:
            return self.variables[name]
        for owner in (self._variable(each) for each in self.variables if name.startswith(f"{each}[")):
            if (place := owner.place_of(name)) is not None:
                return owner.element(place)
            if owner.shape:
                raise unknown_name(name, owner.element_names()[:_MOST_SUGGESTED], "element")
        raise unknown_name(name, list(self))

    def __getitem__(self, name: str) -> np.ndarray:
        variable = self._variable(name)
        flat = variable.flat
        if len(flat) == 1:
            return np.broadcast_to(flat[0], self._leading + variable.shape)
        # Read-only, because summaries, predictions and saved files are made from the same memory.
        draws = flat.reshape(self._leading + variable.shape)
        draws.flags.writeable = False
        return draws

    def __contains__(self, name: object) -> bool:
        return name in self.variables and name not in self._dropped

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.variables if name not in self._dropped)

    def __len__(self) -> int:
        return len(self.variables) - len(self._dropped)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        listed = ", ".join(f"{name} {variable.shape}" for name, variable in self.variables.items())
        return f"<{' x '.join(map(str, self._leading))} draws of {listed}>"

    def labels(self, name: str) -> Any:
        """The labels along a variable's labelled axis, in order. With several such axes, a list for each."""
        found = [d.labels for d in self._variable(name).dimensions if d.labels is not None]
        if not found:
            raise ModelError(f"'{name}' has no labelled axis. Declare it with over= to give it one.")
        lists = [list(labels) if labels.dtype.kind == "M" else labels.tolist() for labels in found]
        return lists[0] if len(lists) == 1 else tuple(lists)

    def mean(self, name: str) -> Any:
        """The mean of each element of a variable."""
        return self._variable(name).flat.mean(axis=0)

    def sd(self, name: str) -> Any:
        """The standard deviation of each element of a variable."""
        flat = self._variable(name).flat
        return flat.std(axis=0, ddof=min(1, len(flat) - 1))

    def interval(self, name: str, prob: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds this much probability."""
        lower, upper = quantiles(self._variable(name).flat, tails_of(prob))
        return lower, upper

    def summary(self, *names: str, prob: float = 0.95) -> "pd.DataFrame":
        """A table with a row for each element of these variables, or by default of the random ones."""
        variables = [self._variable(name) for name in names]
        variables = variables or [v for v in self.variables.values() if v.is_summarised and v.is_at_hand]
        return table_of([(v.element_names(), estimates_of(v, prob)) for v in variables])

    def expectation(self, function: "Function") -> "Estimate":
        """The mean of `function(values)` and its Monte Carlo error. `values[name]` is (draw, ...)."""
        return upward.expectation(self, function)

    def probability(self, event: "Function") -> "Estimate":
        """How probable it is that `event(values)` is true, and the Monte Carlo error of that."""
        return upward.probability(self, event)

    def decide(self, actions: Iterable[Hashable], utility: "Utility") -> "Decision":
        """The best action on average. In `utility(action, values)`, `values[name]` is (draw, ...)."""
        return upward.decide(self, actions, utility)
