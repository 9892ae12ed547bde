"""A formula with its table, ready to fit."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from credent.engines.runtime import single_threaded_blas
from credent.errors import DataError, ModelError
from credent.fitting.model import Model
from credent.fitting.problem import Problem
from credent.formula import priors as prior_text
from credent.formula.defaults import complete
from credent.formula.families import family_and_link, link_of
from credent.formula.model import CENTRED, model_function
from credent.formula.recipe import Recipe
from credent.formula.response import REQUIREMENTS, family_for
from credent.formula.syntax import parse, takes_every_column
from credent.formula.table import (
    Table,
    columns_in,
    has_gaps,
    headings_of,
    length_of,
    require_complete,
    rows_of,
    stacked,
)

# A model's inputs, and its observations.
Data = tuple[dict[str, Any], np.ndarray]

_DROP = 'Fill those cells, or leave out incomplete rows with missing="drop" (--drop-missing in the command).'


def read_for(
    text: str, path: str | os.PathLike, family: str | None, sheet: str | None = None
) -> dict[str, Any]:
    """A table file, of which only the columns in a formula have their cells checked."""
    from credent.tables import read_table

    syntax = parse(text)
    is_numeric = family_for(syntax, family_and_link(family, None)[0]).holds in REQUIREMENTS
    labels = syntax.labels.union(() if is_numeric else syntax.response.columns)
    return read_table(path, None if takes_every_column(text) else syntax.columns, sheet, labels)


def on_shared_rows(tables: Mapping[str, Any]) -> dict[str, Table]:
    """From each formula's reading of one table, the rows that are complete for all the formulas."""
    read = {
        text: columns_in(table, parse(text, list(table), "pi" not in table).columns)
        for text, table in tables.items()
    }
    is_dropped = np.any([has_gaps(columns, columns) for columns in read.values()], axis=0)
    return {text: rows_of(columns, ~is_dropped) for text, columns in read.items()}


@contextmanager
def _usable_rows(recipe: Recipe, table: Any) -> Iterator[tuple[Table, int]]:
    """The columns and the number of rows to fit. Rows that are dropped on request are noted in the recipe."""
    columns = columns_in(table, recipe.syntax.columns)
    is_dropped = has_gaps(columns, columns) & recipe.drops_missing
    if dropped := is_dropped.sum():
        recipe.notes.append(f"{dropped:,} of {len(is_dropped):,} rows had missing cells, and were dropped.")
        columns = rows_of(columns, ~is_dropped)
    require_complete(columns, recipe.syntax.inputs, _DROP)
    if not (rows := length_of(columns)):
        raise DataError("The table has no complete rows, so there is nothing to fit.")
    try:
        yield columns, rows
    except DataError as error:
        error.args = (f"{error} The {dropped:,} dropped rows are not counted.",) if dropped else error.args
        raise


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula as it was fitted: `post.formula`.

    text, family, link: as given, with the defaults filled in.
    response: the observed variable's name, so `post.predict()[post.formula.response]` holds replicates.
    categories: the labels for which the response's codes 0, 1, ... stand, or None if it is a number.
    table: the fitted rows of the columns that the formula reads, as a dict of arrays.
    predictors, groups: the names of the columns in the fixed terms and offsets, and of those after a bar.
    factors: the predictors that are categories, each with its levels as text.
    priors: each parameter's prior as text.
    observed: the response in each fitted row, on the scale of `post.expected`, or codes if it has categories.
    problem: the ordinary model with its observations, for `explain()`, `simulate()` and `fit()`.
    """

    recipe: Recipe
    columns: Table
    _known_data: Data | None = None

    @classmethod
    def of(
        cls,
        text: str,
        table: Any,
        family: str | None = None,
        *,
        link: str | None = None,
        priors: Mapping[str, Any] | None = None,
        missing: str = "error",
    ) -> "Formula":
        """Everything that `regress` does before fitting. It takes the same arguments."""
        if missing not in ("error", "drop"):
            raise ModelError(f'missing= is "error" or "drop", not {missing!r}.')
        if not isinstance(priors or {}, Mapping):
            raise ModelError('priors= is a dict by term, such as {"x": cr.Normal(0, sd=1)}.')
        syntax, (family, link) = parse(text), family_and_link(family, link)
        table = read_for(text, table, family) if isinstance(table, str | os.PathLike) else table
        chosen = family_for(syntax, family)
        headings = headings_of(table) if takes_every_column(text) else []
        recipe = Recipe(text, headings, chosen.name, link_of(chosen, link), missing == "drop")
        recipe.knows_pi = "pi" in syntax.columns and "pi" not in headings_of(table)
        with _usable_rows(recipe, table) as (columns, rows), single_threaded_blas:
            complete(recipe, columns, rows, priors or {})
            return cls(recipe, columns, recipe.data(columns, rows))

    def extended(self, table: Any) -> tuple["Formula", Data]:
        """The formula with more rows under the same priors and transforms, and the new rows' data."""
        recipe = replace(self.recipe, notes=list(self.recipe.notes))
        with _usable_rows(recipe, table) as (columns, rows):
            return Formula(recipe, stacked(self.columns, columns)), recipe.data(columns, rows)

    def read_new(self, path: str | os.PathLike, sheet: str | None = None) -> dict[str, Any]:
        """A table file of rows to predict."""
        from credent.tables import read_table

        syntax = self.recipe.syntax
        try:
            table = read_table(path, syntax.inputs, sheet, syntax.labels)
        except DataError:
            # A word among numbered groups is a new group here, and not a stray cell.
            return read_table(path, set(syntax.inputs) - {*self.groups, *self.factors}, sheet, ())
        # What was text in the fit stays text, or a file with only the label 1.10 would give the number 1.1.
        converted = {
            name
            for name in table.keys() & syntax.inputs
            if self.columns[name].values.dtype.kind == "O" and table[name].dtype.kind != "O"
        }
        return read_table(path, set(syntax.inputs) - converted, sheet, ()) if converted else table

    def new_groups(self, table: Any) -> dict[str, int]:
        """For each grouping, how many rows of a table are in groups that the fit did not see."""
        columns, fitted = columns_in(table, self.recipe.syntax.predictors()), self._data[0]
        new = self.recipe.inputs(columns, length_of(columns or table))
        known = {name: set(fitted[name].categories) for name in self.recipe.group_inputs.values()}
        return {
            group: sum(label not in known[name] for label in new[name].values)
            for group, name in self.recipe.group_inputs.items()
        }

    def __repr__(self) -> str:
        return f"<Formula {self.text}>"

    def __str__(self) -> str:
        return self.text

    text = property(lambda self: self.recipe.text)
    family = property(lambda self: self.recipe.family_name)
    link = property(lambda self: self.recipe.link)
    response = property(lambda self: self.recipe.response)
    categories = property(lambda self: self.recipe.categories)
    notes = property(lambda self: self.recipe.notes)
    predictors = property(lambda self: self.recipe.syntax.predictors(with_groups=False))

    @property
    def table(self) -> dict[str, np.ndarray]:
        """The fitted columns, by name."""
        return {name: column.values for name, column in self.columns.items()}

    @property
    def groups(self) -> list[str]:
        factors = (factor for part in self.recipe.syntax.groups for factor in part.group)
        return list(dict.fromkeys(name for factor in factors for name in factor.columns))

    @property
    def factors(self) -> dict[str, list[str]]:
        factors = (factor for term in self.recipe.syntax.terms for factor in term if len(factor.columns) == 1)
        return {f.columns[0]: levels for f in factors if (levels := self.recipe.levels[f.name])}

    @property
    def priors(self) -> dict[str, str]:
        """Each parameter's prior, as text."""
        return {name: repr(prior_text.read(text)) for name, text in self.recipe.priors.items()}

    @property
    def observed(self) -> np.ndarray:
        inputs, observed = self._data
        with np.errstate(invalid="ignore"):
            return observed / inputs.get("trial_counts", 1)

    @cached_property
    def _data(self) -> Data:
        return self._known_data or self.recipe.data(self.columns, length_of(self.columns))

    @cached_property
    def problem(self) -> Problem:
        """The ordinary model that the formula builds, with its inputs and observations."""
        inputs, observed = self._data
        return Model(model_function(self.recipe, inputs))(**inputs).given(**{self.response: observed})

    def description(self) -> list[str]:
        """The lines that a summary prints about the model."""
        lines = [f"Formula: {self.text}", f"Family: {self.family}, with the {self.link} link."]
        if self.categories and self.categories != [str(code) for code in range(len(self.categories))]:
            coding = ", ".join(f"{label} = {code}" for code, label in enumerate(self.categories))
            lines.append(f"Codes of {self.response}: {coding}.")
        is_centred = any(name.endswith(CENTRED) for name in self.recipe.priors)
        lines.append(f"Priors{f' ({CENTRED} means at the mean of the predictors)' * is_centred}:")
        return [*lines, *(f"  {name} ~ {text}" for name, text in self.priors.items()), *self.recipe.notes]
