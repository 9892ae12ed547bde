"""Everything that a formula's model is built from, as plain data. The fitted rows settle it, once."""

import keyword
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError
from credent.formula.design import Block, Levels, blocks_of, group_labels, joined
from credent.formula.families import FAMILIES, Family
from credent.formula.response import observed_values, require
from credent.formula.syntax import CATEGORY_MAKERS, Expression, Syntax, name_of, parse
from credent.formula.table import Table, place
from credent.formula.transforms import Evaluator, States
from credent.inputs.columns import Column

_OWN_INPUTS = ("m", "offsets", "fixed_columns", "varying_columns", "trial_counts", "steps", "chain", "draw")
_SYNONYMS = {
    "^": "**",
    '"': "'",
    "[T.": "[",
    "%in%": "in",
    "as.": "as_",
    "TRUE)": "True)",
    "FALSE)": "False)",
}
# Spaces, backticks and np. stand for nothing.
_SYNONYM = re.compile("|".join([r"[\s`]|np\.", *map(re.escape, _SYNONYMS)]))


def variable_name(name: str, family: Family | None = None) -> str:
    """A term's name, changed if a variable may not have it. I(x) is the same term as x."""
    name, taken = name.replace("/", "÷"), ("Intercept", "cutpoints", *family.priors) if family else ()
    return f"I({name})" if name in ("chain", "draw", *taken) or name.startswith("_") else name


def spelling(name: str) -> str:
    """What all the usual ways to write a name have in common, lme4's, Bambi's and patsy's among them."""
    name = _SYNONYM.sub(lambda word: _SYNONYMS.get(word[0], ""), variable_name(name))
    name = re.sub(r"^(.*\|.*)_sigma$", r"sd(\1)", name)
    return re.sub(r"^\((Intercept|[^()]*\|[^()]*)\)$", r"\1", name)


@dataclass
class Recipe:
    text: str
    # The columns for which a dot in the formula stands.
    headings: list[str]
    family_name: str
    link: str
    drops_missing: bool
    states: States = field(default_factory=dict)
    levels: Levels = field(default_factory=dict)
    categories: list[str] | None = None
    # For each fixed term: its `name` and the `labels` of its columns.
    terms: list[dict[str, Any]] = field(default_factory=list)
    # What is subtracted from each fixed column.
    centres: list[float] = field(default_factory=list)
    # For each group term: its `group`, its `effects`, the `centres` of their columns, and `is_correlated`.
    groups: list[dict[str, Any]] = field(default_factory=list)
    # By variable, as `priors.read` takes them.
    priors: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Whether the formula says pi of a table that has no such column.
    knows_pi: bool = False

    @cached_property
    def syntax(self) -> Syntax:
        return parse(self.text, self.headings, self.knows_pi)

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    @property
    def response(self) -> str:
        """The name of the observed variable."""
        response = self.syntax.response
        wrapped = response.argument_of(*CATEGORY_MAKERS)
        return variable_name((wrapped[0] if wrapped else response).name, self.family)

    @property
    def outputs(self) -> list[str]:
        """What marks the names of each linear predictor's group effects. Only categories need several."""
        is_several = self.family.holds == "labels" and self.categories
        return [f"[{label}]" for label in (self.categories or ())[1:]] if is_several else [""]

    @cached_property
    def group_inputs(self) -> dict[str, str]:
        """For each grouping, the name of the model's input that holds its labels."""
        names: dict[str, str] = {}
        taken = {*_OWN_INPUTS, *keyword.kwlist, self.response, *(term["name"] for term in self.terms)}
        for group in dict.fromkeys(name_of(part.group) for part in self.syntax.groups):
            name = re.sub(r"\W+", "_", group)
            name = name if name.isidentifier() else "group"
            while name in taken or name in names.values():
                name += "_"
            names[group] = name
        return names

    def observed(self, table: Table) -> np.ndarray:
        return observed_values(self.syntax.response, table, self.states, self.family, self.categories)

    def slopes(self, evaluate: Evaluator) -> list[list[Block]]:
        return [blocks_of(part.terms, evaluate, self.levels) for part in self.syntax.groups]

    def offset(self, evaluate: Evaluator) -> np.ndarray:
        return sum((_numbers(part, evaluate) for part in self.syntax.offsets), np.zeros(evaluate.rows))

    def inputs(self, table: Table, rows: int, with_groups: bool = True) -> dict[str, Any]:
        """The inputs that the linear predictor needs. Every model has `offsets`, for its rows."""
        evaluate = Evaluator(table, rows, self.states)
        inputs: dict[str, Any] = {"offsets": self.offset(evaluate)}
        if self.terms:
            inputs["fixed_columns"] = joined(blocks_of(self.syntax.terms, evaluate, self.levels), rows)
            inputs["fixed_columns"] -= self.centres
        if with_groups:
            if slopes := [block for blocks in self.slopes(evaluate) for block in blocks]:
                centres = [centre for part in self.groups for centre in part["centres"]]
                inputs["varying_columns"] = joined(slopes, rows) - centres
            groupings = {name_of(part.group): part.group for part in self.syntax.groups}
            inputs |= {self.group_inputs[name]: group_labels(by, evaluate) for name, by in groupings.items()}
        return inputs

    def trials(self, table: Table, rows: int) -> dict[str, np.ndarray]:
        if self.syntax.trials is None:
            return {}
        counts = _numbers(self.syntax.trials, Evaluator(table, rows, self.states))
        subject = f"The number of trials, {self.syntax.trials.name},"
        require("counts", subject, counts, np.arange(rows), "Correct it.")
        return {"trial_counts": counts.astype(np.int64)}

    def data(self, table: Table, rows: int) -> tuple[dict[str, Any], np.ndarray]:
        """All the model's inputs, and its observations."""
        inputs, observed = self.inputs(table, rows) | self.trials(table, rows), self.observed(table)
        if (over := np.flatnonzero(observed > inputs.get("trial_counts", np.inf))).size:
            raise DataError(
                f"'{self.response}' is {observed[over[0]]:g} in {place(over[0])}, which has only "
                f"{inputs['trial_counts'][over[0]]} trials. Correct it."
            )
        return inputs, observed


def _numbers(expression: Expression, evaluate: Evaluator) -> np.ndarray:
    value = evaluate(expression)
    if isinstance(value, Column) or value.ndim != 1:
        raise ModelError(f"An offset or a count of trials is one number a row, and {expression.name} is not.")
    return value * 1.0
