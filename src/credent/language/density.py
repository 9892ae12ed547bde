"""The log density of a model at given values, evaluated in NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError, blaming
from credent.graph.node import Node, Substitution, data
from credent.language.observations import is_partly_missing, values_for
from credent.language.statement import Statement, substituted
from credent.language.trace import Declaration
from credent.phrases import first_few


def log_terms(statement: Statement, values: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Each declaration's part of the log joint. NaN marks an element that adds nothing."""
    joint = statement.joint
    substitute = Substitution({item.node: data(values[name]) for name, item in joint.random.items()})

    def term(item: Declaration) -> Node:
        if item.distribution is not None:
            distribution, value = substituted(item.distribution, substitute), data(values[item.name])
            valid = all(requirement.holds.value.all() for requirement in distribution.requirements())
            density = distribution.log_density(value) if valid else data(-np.inf)
            absent = np.isnan(value.value).any(axis=tuple(range(-len(distribution.event()[0]), 0)))
            return data(np.where(absent, 0.0, density.value))
        if item.is_factor:
            return substitute(item.node)
        observed = statement.observations[item.name].values
        return data(np.where(np.isnan(observed) | (substitute(item.node).value == observed), 0.0, -np.inf))

    terms, is_possible = {}, True
    for name, item in joint.declarations.items():
        if _counts(statement, item):
            # Once a value is impossible, what depends on it may not even be defined.
            with blaming(item):
                terms[name] = float(term(item).value.sum()) if is_possible else -np.inf
            is_possible = terms[name] != -np.inf
    return terms


def _counts(statement: Statement, item: Declaration) -> bool:
    return item.distribution is not None or item.is_factor or item.name in statement.observations


def _checked_value(item: Declaration, value: Any, may_repeat: bool) -> np.ndarray:
    if item.distribution is None:
        raise ModelError(f"{item} is not a random variable, so log_density takes no value for it.")
    array = values_for(item.name, item.node, value)
    if array.shape[max(0, array.ndim - item.node.ndim) if may_repeat else 0 :] != item.node.shape:
        raise ShapeError(f"{item} has shape {item.node.shape}, but its value has shape {array.shape}.")
    if np.isnan(array).any():
        raise DataError(f"The value of {item} holds NaN. Pass numbers, or pass missing data to given().")
    if item.node.kind == "int" and (cut := array != np.floor(array)).any():
        raise DataError(f"{item} takes whole numbers, but its value holds {array[cut][0]}. Round it.")
    return array


def log_density(statement: Statement, given: Mapping[str, Any]) -> float:
    joint = statement.joint
    parents = joint.parents_of(name for name, item in joint.declarations.items() if _counts(statement, item))
    values = {name: observation.values for name, observation in statement.observations.items()}
    for name, value in given.items():
        values[name] = _checked_value(joint[name], value, may_repeat=name not in parents)
    if absent := [name for name in joint.random if name not in values]:
        raise DataError(
            f"log_density needs a value for {first_few(absent, 10)}. Pass each by keyword, or use given()."
        )
    for name, item in joint.random.items():
        assert item.distribution is not None
        missing = np.isnan(values[name])
        if (name in parents and missing.any()) or is_partly_missing(item.distribution, missing):
            raise DataError(
                f"{item} has missing values on which the density of others depends. Pass all of '{name}'."
            )
        if not item.distribution.is_normalised:
            raise ModelError(
                f"The normalising constant of {item} is not known, so log_density cannot include it."
            )
    return sum(log_terms(statement, values).values())
