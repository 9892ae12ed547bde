"""What a file records of the problem that was fitted, and the check that a model is that problem's."""

import datetime
import inspect
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credent.errors import ModelError
from credent.graph.evaluate import evaluate
from credent.inputs.columns import Column
from credent.language.lengths import without_additions
from credent.language.statement import Statement, input_defaults
from credent.results.draws import Variable, filled_in, variables_of
from credent.results.posterior import Posterior


@dataclass(frozen=True)
class SavedFormula:
    """Plain data from which a formula's model is built again, and the columns that it was fitted to."""

    recipe: dict[str, Any]
    columns: dict[str, Column]


@dataclass(frozen=True)
class Origin:
    """All but the model function itself."""

    model: str
    inputs: dict[str, Any]
    # Inputs such as functions, which a file cannot hold. They must be defaults of the model.
    unsaved: list[str]
    interventions: dict[str, np.ndarray]
    observations: dict[str, np.ndarray]
    fingerprint: dict[str, list[float]]
    # For the fingerprint, two draws of each random variable that is too large to save.
    stand_ins: dict[str, np.ndarray]
    # After an update, the inputs that the first fit had instead.
    first_inputs: dict[str, Any] | None
    formula: SavedFormula | None = None


def _first_and_last(variable: Variable) -> np.ndarray:
    if variable.observed is None or not len(variable.unknown_places):
        return variable.flat[[0, -1]]
    return filled_in(variable.observed, variable.unknown_draws()[[0, -1]])


def _fingerprint(
    statement: Statement, variables: Mapping[str, Variable], stand_ins: Mapping[str, np.ndarray]
) -> dict[str, list[float]]:
    """What each declaration computes at the first and the last draw.

    A model is known by its behaviour, not its text or its graph, so that reformatting it or upgrading
    Credent does not orphan a file.
    """
    joint = statement.joint
    values = {
        statement.variable(name): np.asarray(
            stand_ins[name] if name in stand_ins else _first_and_last(variables[name]), float
        )
        for name in joint.random
    }
    # An observed quantity equals its observations at every draw, and text has no sum.
    marked = [
        item
        for name, item in joint.declarations.items()
        if item.distribution or (name not in statement.observations and item.node.kind != "label")
    ]
    terms = [
        item.distribution.log_density(statement.variable(item.name)) if item.distribution else item.node
        for item in marked
    ]
    marks = {name: [0.0, 0.0] for name in joint.declarations}
    for item, result in zip(marked, evaluate(terms, values), strict=True):
        rows = result.reshape(len(result), -1)[[0, -1]]
        is_density = item.distribution is not None or item.is_factor
        sums = rows.sum(axis=1) if is_density else rows @ np.linspace(1.0, 2.0, rows.shape[1])
        marks[item.name] = list(map(float, sums))
    return marks


def _can_be_saved(value: Any) -> bool:
    if isinstance(value, Column | np.datetime64 | np.timedelta64 | datetime.date):
        return True
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False


def origin_of(post: Posterior) -> Origin:
    if post.saved is not None:
        return post.saved
    statement = post.statement("be saved")
    inputs = {name: value for name, value in statement.inputs.items() if _can_be_saved(value)}
    variables = [post.variables[name] for name in statement.joint.random]
    stand_ins = {v.name: v.two_draws() for v in variables if v.two_draws is not None}
    first = statement.first_inputs
    if first is not None:
        # The first rows are needed only to compute their summaries again.
        first = {
            name: value
            for name, value in first.items()
            if name in inputs and (statement.joint.summaries or not isinstance(value, Column))
        }
    return Origin(
        statement.function.__name__,
        inputs,
        [name for name in statement.inputs if name not in inputs],
        dict(statement.interventions),
        {name: observation.values for name, observation in statement.observations.items()},
        _fingerprint(statement, post.variables, stand_ins),
        stand_ins,
        first,
    )


def _rebuilt(origin: Origin, function: Callable) -> Statement:
    defaults = input_defaults(function)
    for name in origin.unsaved:
        if defaults[name] is inspect.Parameter.empty:
            raise ModelError(
                f"the input '{name}' was a Python object, which a file cannot hold. Make it a default."
            )
    inputs = {name: defaults[name] for name in origin.unsaved} | origin.inputs
    if origin.first_inputs is None:
        return Statement.of(function, inputs, origin.interventions).given(origin.observations)
    first, frozen = without_additions(inputs) | origin.first_inputs, None
    if any(isinstance(value, Column) for value in origin.first_inputs.values()):
        frozen = Statement.of(function, first, origin.interventions).joint.summaries_alone()
    statement = Statement.of(function, inputs, origin.interventions, frozen)
    return replace(statement, first_inputs=first).given(origin.observations)


def _agree(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))


@contextmanager
def _rebuilding(mismatch: str) -> Iterator[None]:
    """The model's own code runs on the file's inputs and draws, and may fail on them in any way."""
    try:
        yield
    except Exception as error:
        raise ModelError(f"{mismatch}, or cannot be rebuilt from the file: {error}") from error


def checked_statement(post: Posterior, function: Callable) -> Statement:
    """Trace a model on a loaded posterior's inputs, and check that it is the one that was fitted."""
    origin = post.saved
    assert origin is not None
    mismatch = (
        f"The model {function.__name__} is not the one that this posterior was fitted with ({origin.model})"
    )
    if set(input_defaults(function)) != set(taken := [*without_additions(origin.inputs), *origin.unsaved]):
        raise ModelError(f"{mismatch}: that took the inputs {', '.join(taken) or 'none'}.")
    with _rebuilding(mismatch):
        statement = _rebuilt(origin, function)
    variables = variables_of(statement, lambda node: post.variables[node.attr].flat, is_posterior=True)
    for name in {**origin.fingerprint, **statement.joint.declarations}:
        old, new = post.variables.get(name), variables.get(name)
        if name not in origin.fingerprint or name not in statement.joint.declarations:
            raise ModelError(f"{mismatch}: only one of them has '{name}'.")
        if (old and (old.shape, old.role)) != (new and (new.shape, new.role)):
            raise ModelError(f"{mismatch}: '{name}' has another shape or kind.")
    with _rebuilding(mismatch):
        fingerprint = _fingerprint(statement, post.variables, origin.stand_ins)
    for name, marks in fingerprint.items():
        if not all(_agree(a, b) for a, b in zip(marks, origin.fingerprint[name], strict=True)):
            raise ModelError(f"{mismatch}: '{name}' is defined differently.")
    return statement
