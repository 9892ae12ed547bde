"""Fitting a formula, and the posterior that comes of it."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError
from credent.fitting.loading import attach
from credent.formula.model import listed_names, model_function
from credent.formula.prepared import Formula
from credent.formula.recipe import Recipe, spelling
from credent.formula.syntax import NO_WEIGHTS
from credent.formula.table import (
    Table,
    columns_in,
    headings_of,
    length_of,
    require_complete,
    rows_of,
)
from credent.inputs.columns import Column, columns_of
from credent.results import summary
from credent.results.draws import Draws, Variable
from credent.results.origin import SavedFormula
from credent.results.posterior import Posterior
from credent.results.predict import summary_columns
from credent.seeds import resolve_seed, seed_sequence

# Predictions are summarised in slabs of this many draws times rows.
_MOST_VALUES = 8_000_000
# What to do about the arguments of lme4, brms and Bambi.
_INSTEAD = {
    "weights": NO_WEIGHTS,
    "offset": "add offset(column) to the formula",
    "subset": "pass only those rows of the table",
    "prior": "write priors=",
    "dropna": 'write missing="drop"',
    "categorical": "write C(column) in the formula",
    "random_seed": "write seed=",
    "cores": "write threads=",
    **dict.fromkeys(("tune", "warmup", "iter"), "the warm-up is automatic, and draws= sets the number kept"),
}


class Regression(Posterior):
    """The posterior of a formula. Its `formula` says what was fitted, and new data come as tables."""

    def __init__(self, post: Posterior, formula: Formula) -> None:
        vars(self).update(vars(post))
        self.formula = formula
        listed = [name for name in listed_names(formula.recipe) if name in post.variables]
        self.variables = {name: post.variables[name] for name in listed}
        for name, variable in post.variables.items():
            if name not in self.variables:
                self.variables[name] = replace(variable, is_summarised=False)

    def __str__(self) -> str:
        coefficients = ["Intercept", "cutpoints", *(term["name"] for term in self.formula.recipe.terms)]
        return summary.text(self, self.formula.description(), coefficients)

    __repr__ = __str__

    @cached_property
    def _spellings(self) -> dict[str, tuple[str, int | None]]:
        """Each variable and each labelled element, by the spelling of its name."""
        found: dict[str, tuple[str, int | None]] = {}
        for name, variable in self.variables.items():
            if variable.shape and variable.is_summarised:
                found |= {spelling(each): (name, at) for at, each in enumerate(variable.element_names())}
        return found | {spelling(name): (name, None) for name in self.variables}

    def _variable(self, name: str) -> Variable:
        """Other tools' spellings of a term are understood, and so is one element, such as `diet[b]`."""
        if name in self.variables or not isinstance(name, str) or spelling(name) not in self._spellings:
            return super()._variable(name)
        own, at = self._spellings[spelling(name)]
        return self.variables[own] if at is None else self.variables[own].element(at)

    def _new_rows(self, table: Any, names: list[str]) -> tuple[Table, int]:
        columns = columns_in(table, names)
        require_complete(columns, names, "A prediction needs them all, so fill or remove those rows.")
        if not (rows := length_of(columns or table)):
            raise DataError("The table has no rows, so there is nothing to predict.")
        return columns, rows

    def predict(
        self,
        inputs: Any = None,
        *,
        given: Mapping[str, Any] | None = None,
        do: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **keywords: Any,
    ) -> Draws:
        """Draws for a new table, or for columns passed by keyword. With neither, replicates of the data."""
        recipe, table = self.formula.recipe, _table_of(inputs, keywords)
        if table is not None:
            columns, rows = self._new_rows(table, recipe.syntax.inputs)
            table = recipe.inputs(columns, rows) | recipe.trials(columns, rows)
        return super().predict(table, given=given, do=do, seed=seed)

    def expected(self, table: Any = None, *, groups: bool = True, seed: int | None = None) -> np.ndarray:
        """Draws of the expected response by (chain, draw, row), for a new table or else the fitted one.

        For a binomial response it is the probability of a success. For an ordinal or categorical one, a last
        axis holds each category's probability. New groups are drawn from the population. With
        `groups=False` every group effect is zero, and the table needs only `formula.predictors`.
        """
        recipe, table = self.formula.recipe, self.formula.columns if table is None else table
        inputs = recipe.inputs(*self._new_rows(table, recipe.syntax.predictors(groups)), groups)
        statement = replace(self.statement("predict"), function=model_function(recipe, inputs, True, groups))
        view = copy.copy(self)
        view.problem = lambda: statement
        return Posterior.predict(view, inputs, seed=seed)[recipe.response]

    def predictions(
        self, table: Any, *, prob: float = 0.95, seed: int | None = None
    ) -> dict[str, np.ndarray]:
        """Columns that summarise the prediction for each row of a table. `pandas.DataFrame` takes them.

        For a response y: y_mean, y_sd, y_lower and y_upper describe a new observation, and expected_mean and
        the like its expectation. For categories: each one's probability, and y_most_probable.
        """
        recipe = self.formula.recipe
        columns, rows = self._new_rows(table, recipe.syntax.inputs)
        # All the rows are checked first, so that an error gives the right one.
        recipe.inputs(columns, rows), recipe.trials(columns, rows)
        step = max(1, _MOST_VALUES // (self.chains * self.draws * len(recipe.categories or [0])))
        rng = np.random.default_rng(seed_sequence(seed, "prediction"))
        # A formula that reads no column still needs to know how many rows there are.
        columns = columns or {"row": Column(np.arange(rows))}
        slabs = (rows_of(columns, slice(start, start + step)) for start in range(0, rows, step))
        parts = [self._summaries(slab, prob, resolve_seed(rng)) for slab in slabs]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _summaries(self, table: Table, prob: float, seed: int) -> dict[str, np.ndarray]:
        name, labels = self.formula.response, self.formula.categories
        expected = self.expected(table, seed=seed)
        if expected.ndim == 3:
            drawn = self.predict(table, seed=seed)[name]
            return summary_columns(name, drawn, prob) | summary_columns("expected", expected, prob)
        columns = {
            f"{name}_most_probable": np.array(labels, object)[expected.mean(axis=(0, 1)).argmax(axis=1)]
        }
        for at, label in enumerate(labels):
            columns |= summary_columns(f"P({label})", expected[..., at], prob)
        return columns

    def update(self, inputs: Any = None, **data: Any) -> "Regression":
        """The posterior after more rows, under the first fit's priors. Options of `fit` may be passed too."""
        keywords = {name: data.pop(name) for name in self.formula.recipe.syntax.columns if name in data}
        longer, (new, observed) = self.formula.extended(_table_of({} if inputs is None else inputs, keywords))
        return Regression(super().update(new | {longer.response: observed}, **data), longer)

    def save(self, path: str | os.PathLike) -> None:
        """Write a netCDF file that holds the formula too, so `cr.load` needs no model."""
        from credent.results.storage import save

        save(self, path, SavedFormula(dataclasses.asdict(self.formula.recipe), self.formula.columns))


def _table_of(table: Any, keywords: Mapping[str, Any]) -> Any:
    if not keywords:
        return table
    found = {} if table is None else columns_of(table, headings_of(table))[0]
    return found | dict(keywords)


def _require_same_inputs(formula: Formula, inputs: Mapping[str, Any]) -> None:
    """The fingerprint checks the model on the saved inputs. This checks the recipe that makes the inputs."""
    for name, again in formula.recipe.inputs(formula.columns, length_of(formula.columns)).items():
        if isinstance(again, np.ndarray):
            saved = inputs[name].values
            if again.shape != saved.shape or np.abs(again - saved).max() > 1e-6 * np.abs(saved).max():
                raise DataError("its formula does not give the columns that were fitted")


def restored(post: Posterior) -> Regression:
    """A loaded posterior with the model that its saved formula describes."""
    import msgspec

    assert post.saved is not None and post.saved.formula is not None
    formula = Formula(msgspec.convert(post.saved.formula.recipe, Recipe), post.saved.formula.columns)
    _require_same_inputs(formula, post.saved.inputs)
    attach(post, model_function(formula.recipe, post.saved.inputs))
    return Regression(post, formula)


def regress(
    formula: str,
    data: Any,
    family: str | None = None,
    *,
    link: str | None = None,
    priors: Mapping[str, Any] | None = None,
    missing: str = "error",
    **options: Any,
) -> Regression:
    """Fit a formula such as "y ~ x + (x | group)" to a table, or to the path of a table file.

    The family is "gaussian" unless the response has trials. `priors` overrides default priors by term.
    `missing="drop"` leaves out rows with missing cells. Other options, such as `seed`, are those of `fit`.

    The result is a posterior with two additions. `post.formula` holds the formula's `text`, its `response`,
    the fitted `table` and the `priors` as text, among more that `Formula` lists.
    `post.expected(table, groups=True)` gives draws of the expected response.
    """
    for name in filter(_INSTEAD.__contains__, options):
        raise ModelError(f"regress has no option {name}=: {_INSTEAD[name]}.")
    prepared = Formula.of(formula, data, family, link=link, priors=priors, missing=missing)
    return Regression(prepared.problem.fit(**options), prepared)
