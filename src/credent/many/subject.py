"""A model or a formula, with all that it needs but a table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, unknown_name
from credent.fitting.model import Model
from credent.formula.model import listed_names
from credent.formula.prepared import Formula, read_for
from credent.formula.syntax import parse, takes_every_column
from credent.formula.table import headings_of
from credent.inputs.columns import Column, as_input, columns_of
from credent.language.statement import Statement, bind
from credent.options import Options
from credent.results.draws import Variable
from credent.seeds import resolve_seed
from credent.tables import read_table

Observe = str | Sequence[str] | Mapping[str, str] | None

_FORMULA_KEYWORDS = ("family", "link", "priors", "missing")
_OPTIONS = [option.name for option in fields(Options) if option.name != "extras"]


@dataclass(frozen=True)
class Case:
    """A subject with one table. A formula knows which of its variables to show, and in what order."""

    statement: Statement
    order: list[str] | None = None

    def shown(self, variables: Mapping[str, Variable]) -> list[Variable]:
        names = [name for name in self.order or self.statement.joint.declarations if name in variables]
        found = (variables[name] for name in names if name not in self.statement.observations)
        return [v for v in found if v.is_at_hand and (self.order or v.is_summarised)]


def _unwrapped(value: Any) -> Any:
    return value.values if isinstance(value, Column) else value


def _checked(value: Any, name: str) -> Any:
    """A model takes a Column on trust, and these were cut from a table that may have gaps."""
    if isinstance(value, Column):
        return replace(value, values=as_input(value.values, name).values)
    return value


@dataclass(frozen=True)
class ModelSubject:
    model: Model
    # The column for each observed variable.
    observed: dict[str, str]
    # Inputs that are the same for every table.
    shared: dict[str, Any]

    def read(self, path: str | os.PathLike, labels: Sequence[str]) -> Any:
        return read_table(path, [*self.model.inputs, *self.observed.values()], labels=labels)

    def columns(self, table: Any) -> dict[str, Any]:
        """The columns that it uses, unconverted."""
        inputs = [name for name in self.model.inputs if name not in self.shared]
        found, headings = columns_of(table, [*inputs, *self.observed.values()])
        for heading in self.observed.values():
            if heading not in found:
                raise unknown_name(heading, headings, "column")
        return found

    def data(self, columns: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's inputs, checked, and its observations."""
        own = {name: _checked(columns[name], name) for name in self.model.inputs if name in columns}
        observed = {name: _unwrapped(columns[heading]) for name, heading in self.observed.items()}
        return bind(self.model.function, own, self.shared), observed

    def case(self, columns: Mapping[str, Any]) -> Case:
        inputs, observed = self.data(columns)
        return Case(Statement.of(self.model.function, inputs).given(observed))


@dataclass(frozen=True)
class FormulaSubject:
    text: str
    keywords: dict[str, Any]

    def read(self, path: str | os.PathLike, labels: Sequence[str]) -> Any:
        table = read_for(self.text, path, self.keywords.get("family"))
        # As numbers, the labels 1.1 and 1.10 would be one group.
        numeric = [name for name in labels if name in table and np.asarray(table[name]).dtype.kind in "if"]
        again = read_table(path, numeric, labels=numeric) if numeric else {}
        return table | {name: again[name] for name in numeric}

    def columns(self, table: Any) -> dict[str, Any]:
        wanted = headings_of(table) if takes_every_column(self.text) else parse(self.text).columns
        found, headings = columns_of(table, wanted)
        for name in wanted:
            if name not in found:
                raise unknown_name(name, headings, "column")
        return found

    def case(self, columns: Mapping[str, Any]) -> Case:
        formula = Formula.of(self.text, columns, **self.keywords)
        return Case(formula.problem._statement, listed_names(formula.recipe))


Subject = ModelSubject | FormulaSubject


def _observed_columns(observe: Observe) -> dict[str, str]:
    if isinstance(observe, Mapping):
        return dict(observe)
    if observe is None:
        return {}
    names = [observe] if isinstance(observe, str) else list(observe)
    if not all(isinstance(name, str) for name in names):
        raise DataError('observe= takes the names of columns, as in observe="y", and not their values.')
    return {name: name for name in names}


def options_from(keywords: dict[str, Any]) -> Options:
    known = {name: keywords.pop(name) for name in _OPTIONS if name in keywords}
    known["seed"] = resolve_seed(known.get("seed"))
    return Options(**known, extras=keywords)


def sorted_out(model: Any, observe: Observe, keywords: Mapping[str, Any]) -> tuple[Subject, Options]:
    """Keywords belong to the formula or name the model's inputs, and the rest are options of `fit`."""
    rest = dict(keywords)
    if isinstance(model, str):
        if observe is not None and list(_observed_columns(observe)) != [parse(model).response.name]:
            raise ModelError("A formula names its own response, so leave out observe=.")
        own = {name: rest.pop(name) for name in _FORMULA_KEYWORDS if name in rest}
        return FormulaSubject(model, own), options_from(rest)
    if not isinstance(model, Model):
        raise ModelError(
            f'Pass a formula such as "y ~ x", or the function that @cr.model decorates, but not {model!r}.'
        )
    shared = {name: as_input(rest.pop(name), name) for name in model.inputs if name in rest}
    return ModelSubject(model, _observed_columns(observe), shared), options_from(rest)
