"""The left-hand side as numbers: measurements, counts out of trials, or the codes of categories."""

from collections.abc import Callable

import numpy as np

from credent.errors import DataError, ModelError
from credent.formula.families import Family, family_named
from credent.formula.syntax import Expression, Syntax
from credent.formula.table import Table, as_labels, codes_of, has_gaps, levels_of, place, rows_of
from credent.formula.transforms import Evaluator, States
from credent.inputs.columns import Column

REQUIREMENTS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "numbers": ("numbers", np.isfinite),
    "positive": ("numbers above 0", lambda y: y > 0),
    "fractions": ("numbers strictly between 0 and 1", lambda y: (y > 0) & (y < 1)),
    "counts": ("whole numbers from 0 up", lambda y: (y >= 0) & (y == np.floor(y))),
}
_MOST_CATEGORIES = 100


def family_for(syntax: Syntax, name: str | None) -> Family:
    family = family_named(name or ("binomial" if syntax.trials else "gaussian"))
    if syntax.trials and family.name != "binomial":
        raise ModelError(f'A response with trials needs the family "binomial", not "{family.name}".')
    # As in R, a binomial response with no trials is one trial a row.
    return family_named("bernoulli") if family.name == "binomial" and not syntax.trials else family


def _present(response: Expression, table: Table, states: States, family: Family) -> tuple[np.ndarray, Column]:
    """Which rows have a response, and its values there."""
    is_known = ~has_gaps(table, response.columns)
    evaluate = Evaluator(rows_of(table, is_known), int(is_known.sum()), states, np.flatnonzero(is_known))
    value = evaluate(response, as_they_are=family.holds not in REQUIREMENTS)
    column = value if isinstance(value, Column) else Column(value)
    if column.values.ndim != 1:
        raise ModelError(f"The response {response.name} must be one value a row.")
    return is_known, column


def categories_of(response: Expression, table: Table, states: States, family: Family) -> list[str] | None:
    """The labels that the codes 0, 1, ... stand for, if the family's response is a category."""
    if family.holds in REQUIREMENTS:
        return None
    column = _present(response, table, states, family)[1]
    levels, name = levels_of(column), response.name
    if family.holds == "ordered" and column.categories is not None:
        # A grade that nobody gave is still a possible one.
        levels = as_labels(column.categories).tolist()
    if family.holds == "binary":
        if pair := next((p for p in (["0", "1"], ["False", "True"]) if set(levels) <= set(p)), None):
            return pair
        if len(levels) != 2:
            raise DataError(
                f"A Bernoulli response has two values, but '{name}' has {len(levels):,}: "
                f"{', '.join(levels[:6])}. For counts out of n write {name} | trials(n), and for one label "
                f"against the rest, {name} == 'label'."
            )
    if not 2 <= len(levels) <= _MOST_CATEGORIES:
        raise DataError(
            f"The {family.name} family needs 2 to {_MOST_CATEGORIES} categories, "
            f"but '{name}' has {len(levels):,}."
        )
    if family.holds == "ordered" and column.values.dtype.kind == "O" and column.categories is None:
        raise DataError(
            f"The order of the labels of '{name}' is not known. List them from lowest to highest, as in "
            f"ordered({name}, levels={levels[:8]}) ~ ..., or make the column an ordered categorical."
        )
    return levels


def require(holds: str, subject: str, values: np.ndarray, rows: np.ndarray, remedy: str) -> None:
    description, is_allowed = REQUIREMENTS[holds]
    if (wrong := np.flatnonzero(~is_allowed(values))).size:
        raise DataError(
            f"{subject} must be {description}, but it is {values[wrong[0]]:g} "
            f"in {place(rows[wrong[0]])}. {remedy}"
        )


def observed_values(
    response: Expression, table: Table, states: States, family: Family, categories: list[str] | None
) -> np.ndarray:
    """The response in each row, with NaN where it is missing."""
    is_known, column = _present(response, table, states, family)
    observed = np.full(len(is_known), np.nan)
    if categories is not None:
        observed[is_known] = codes_of(response.name, column, categories, "Fit again to all the rows.")
        return observed
    if column.values.dtype.kind == "O":
        raise DataError(
            f"The response '{response.name}' holds labels, such as {column.values[0]!r}, and the "
            f"{family.name} family needs numbers. Choose the family bernoulli, ordinal or categorical."
        )
    observed[is_known] = column.values
    subject, remedy = f"The {family.name} response '{response.name}'", "Correct it, or choose another family."
    require(family.holds, subject, observed[is_known], np.flatnonzero(is_known), remedy)
    return observed
