"""The log density of a model at given values, evaluated in NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError
from credent.graph.node import Node, Substitution, data
from credent.language.observations import values_for
from credent.language.statement import Statement, substituted
from credent.language.trace import Declaration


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

    terms = {}
    for name, item in joint.declarations.items():
        if item.distribution is not None or item.is_factor or name in statement.observations:
            # Once a value is impossible, what depends on it may not even be defined.
            terms[name] = -np.inf if -np.inf in terms.values() else float(term(item).value.sum())
    return terms


def log_density(statement: Statement, given: Mapping[str, Any]) -> float:
    joint = statement.joint
    values = {name: observation.values for name, observation in statement.observations.items()}
    for name, value in given.items():
        item = joint[name]
        if item.distribution is None:
            raise ModelError(f"{item} is not a random variable, so log_density takes no value for it.")
        array = values_for(name, item.node, value)
        has_children = any(name in other.parents for other in joint.declarations.values())
        if array.shape[0 if has_children else max(0, array.ndim - item.node.ndim) :] != item.node.shape:
            raise ShapeError(f"{item} has shape {item.node.shape}, but its value has shape {array.shape}.")
        values[name] = array
    if absent := [name for name in joint.random if name not in values]:
        raise DataError(
            f"log_density needs a value for {', '.join(absent)}. Pass each by keyword, or use given()."
        )
    for item in joint.declarations.values():
        counts = item.distribution is not None or item.is_factor or item.name in statement.observations
        for parent in item.parents if counts else ():
            if np.isnan(values[parent]).any():
                raise DataError(
                    f"{item} depends on '{parent}', which has missing values. Pass all of '{parent}'."
                )
        if item.distribution is not None and not item.distribution.is_normalised:
            raise ModelError(
                f"The normalising constant of {item} is not known, so log_density cannot include it."
            )
    return sum(log_terms(statement, values).values())
