"""An observed column as a function of the inputs beside it: what fitted curves are computed from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from credent.distributions.base import Distribution
from credent.distributions.truncated import Bounded
from credent.errors import CredentError
from credent.inputs.columns import Column
from credent.language.simulate import bound
from credent.language.statement import Statement
from credent.plots.replicates import thinned
from credent.results.new_inputs import sharing_rows
from credent.results.posterior import Posterior

_CHECKED_ROWS = 7


class Response(NamedTuple):
    """Each by (draw, row): the mean of the observation, and a replicate of it where that says more.

    For a response with `categories`, the mean has a last axis of their probabilities.
    """

    expected: np.ndarray
    replicated: np.ndarray | None


class Regression(ABC):
    post: Posterior
    name: str
    observed: np.ndarray
    # The inputs with a value for each observation, those among them that are labels, and those among the
    # labels that have effects drawn from a population.
    columns: Mapping[str, Column]
    labelled: set[str]
    groups: set[str]
    # What the y axis measures, and the labels of a response that has more than two.
    measure: str
    categories: list[str] | None = None
    centre = "mean"

    @abstractmethod
    def fitted(self, count: int) -> Response:
        """This many draws at the rows that were fitted."""

    @abstractmethod
    def at(self, rows: np.ndarray, changes: Mapping[str, np.ndarray], count: int) -> Response:
        """This many draws at copies of some fitted rows, with other values in some columns."""

    @cached_property
    def is_row_by_row(self) -> bool:
        """Whether a row's mean follows from that row alone, so that rows can be made up."""
        return True


def _copies(
    columns: Mapping[str, Column], rows: np.ndarray, changes: Mapping[str, np.ndarray]
) -> dict[str, Column]:
    return {name: replace(c, values=changes.get(name, c.values[rows])) for name, c in columns.items()}


def _is_cut(law: Distribution) -> bool:
    return isinstance(law, Bounded) or any(map(_is_cut, getattr(law, "parts", ())))


class _OfModel(Regression):
    def __init__(self, post: Posterior, name: str) -> None:
        self.post, self.name, self.measure = post, name, name
        self._statement = statement = post.statement("be drawn against its data")
        self.observed, joint = statement.observations[name].values, statement.joint
        along = sharing_rows(joint, joint.inputs_along(joint[name].node.axes[0]))
        self._inputs = {n: v for n, v in statement.inputs.items() if n in along and isinstance(v, Column)}
        self.columns = {n: c for n, c in self._inputs.items() if c.values.shape == self.observed.shape}
        self.groups = {part for levels in joint.book.requests for part in levels.name.split(", ")}
        self.labelled = self.groups | {n for n, c in self.columns.items() if c.values.dtype.kind in "Ob"}

    def _response(self, statement: Statement, count: int) -> Response:
        item, some = statement.joint[self.name], thinned(self.post, count)
        assert item.distribution is not None
        values = {statement.joint[parent].node: some.variables[parent].flat for parent in item.parents}
        law, shape = bound(item.distribution, values, 1), (count, item.node.size)
        # The mean of a distribution with bounds takes hundreds of quantiles, and a Cauchy has none at all.
        if self.centre == "median" or _is_cut(law) or not np.isfinite(expected := law.mean()).all():
            self.centre, expected = "median", law.quantile(0.5)
        is_binary = law.support.discrete and np.nanmax(self.observed) <= 1
        replicated = None if is_binary else law.draw(np.random.default_rng(0), shape)
        return Response(np.broadcast_to(expected, shape), replicated)

    def fitted(self, count: int) -> Response:
        return self._response(self._statement, count)

    def at(self, rows: np.ndarray, changes: Mapping[str, np.ndarray], count: int) -> Response:
        old = self._statement
        inputs = {**old.inputs, **_copies(self._inputs, rows, changes)}
        return self._response(Statement.of(old.function, inputs, old.interventions, old.joint), count)

    @cached_property
    def is_row_by_row(self) -> bool:
        """It is not with a latent value for each row, or a recurrence down the rows."""
        joint = self._statement.joint
        axes = (axis for parent in joint[self.name].parents for axis in joint[parent].node.axes)
        if not self.columns or any(joint.inputs_along(axis) & self._inputs.keys() for axis in axes):
            return False
        rows = np.linspace(len(self.observed) - 1, 0, _CHECKED_ROWS).astype(int)
        try:
            alone = self.at(rows, {}, 2).expected
        except (CredentError, ValueError, IndexError):
            # A model may count on the length or the order of its inputs in any way that it likes.
            return False
        return alone.shape[1] == len(rows) and np.allclose(alone, self.fitted(2).expected[:, rows], atol=0)


class _OfFormula(Regression):
    """In terms of the table's own columns, where the formula's model knows only design matrices."""

    def __init__(self, post: Posterior, formula: Any) -> None:
        self.post, self.name, self.observed = post, formula.response, formula.observed
        self._table = formula.columns
        self.columns = {name: self._table[name] for name in (*formula.predictors, *formula.groups)}
        self.groups = set(formula.groups) - set(formula.predictors)
        self.labelled = self.groups | formula.factors.keys()
        self._is_probability = formula.family == "binomial" or bool(formula.categories)
        self.measure = "probability" if self._is_probability else self.name
        if formula.family == "bernoulli":
            self.measure = f"probability of {formula.categories[1]}"
        elif formula.categories:
            self.categories = formula.categories

    def fitted(self, count: int) -> Response:
        return self.at(np.arange(len(self.observed)), {}, count)

    def at(self, rows: np.ndarray, changes: Mapping[str, np.ndarray], count: int) -> Response:
        some: Any = thinned(self.post, count)
        table = _copies(self._table, rows, changes)
        replicated = None if self._is_probability else some.predict(table, seed=0)[self.name][0]
        return Response(some.expected(table, seed=0)[0], replicated)


def regression_of(post: Posterior, name: str) -> Regression:
    return _OfModel(post, name) if post.formula is None else _OfFormula(post, post.formula)
