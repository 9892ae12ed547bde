"""The inputs that a fitted model is given anew, and the model traced on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from credent.errors import CredentError, DataError, unknown_name
from credent.graph.axes import Axis
from credent.graph.node import Node, ancestors
from credent.inputs.columns import Column, as_input, columns_of
from credent.language.statement import Statement, input_defaults, missing_input
from credent.language.trace import Declaration, Joint


def inputs_along_observations(fitted: Statement) -> frozenset[str]:
    joint = fitted.joint
    items = [
        item for name, item in joint.declarations.items() if item.is_factor or name in fitted.observations
    ]
    return frozenset().union(*(joint.inputs_along(axis) for item in items for axis in item.node.axes))


def data_in(item: Declaration) -> list[Node]:
    """The known values that a declaration is made of."""
    return [node for node in ancestors(item.roots) if node.is_data]


def has_same_data(first: Declaration, second: Declaration) -> bool:
    before, after = data_in(first), data_in(second)
    return len(before) == len(after) and all(
        np.array_equal(a.value, b.value) for a, b in zip(before, after, strict=True)
    )


def sharing_rows(joint: Joint, columns: frozenset[str]) -> frozenset[str]:
    mates = columns.union(*(group for group in joint.book.row_mates if group & columns))
    wider = joint.inputs_along(Axis(mates))
    return columns if wider == columns else sharing_rows(joint, wider)


def new_inputs(fitted: Statement, table: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs that were supplied anew. Any that share their rows must come too."""
    names = list(input_defaults(fitted.function))
    for name in [*keywords, *(table if isinstance(table, Mapping) and not names else ())]:
        if name not in names:
            error = unknown_name(name, names, f"input of {fitted.function.__name__}")
            error.args = (f"{error} The values of variables go in given={{...}} or do={{...}}.",)
            raise error
    found, headings = ({}, []) if table is None else columns_of(table, names)
    supplied = {name: as_input(value, name) for name, value in {**found, **keywords}.items()}
    for name, value in supplied.items():
        old = fitted.inputs[name]
        if not isinstance(value, Column) and fitted.first_inputs:
            # A number that differed between updates was made a column.
            old = fitted.first_inputs[name]
        if isinstance(old, Column) != isinstance(value, Column):
            form = "an array: pass a list, even for one row" if isinstance(old, Column) else "a single value"
            raise DataError(f"In the fit the input '{name}' was {form}.")
        supplied[name] = value.like(old, name) if isinstance(value, Column) else value
    columns = frozenset(name for name, value in supplied.items() if isinstance(value, Column))
    needed = sharing_rows(fitted.joint, columns)
    observed = inputs_along_observations(fitted)
    if len(headings) > len(found) and not columns & observed:
        # The columns that went unused are likely to be misspelt, so the fitted rows must not stand in.
        needed |= observed if supplied else observed or frozenset(names)
    for name in names:
        if name in needed and name not in supplied:
            raise missing_input(fitted.function, name, headings)
    return supplied


def with_new_scalars(fitted: Statement, supplied: Mapping[str, Any]) -> Joint:
    """The trace of the fitted rows under the new scalars, so that `x.mean() + shift` follows `shift`."""
    lengths = {
        (len(fitted.inputs[name].values), len(value.values))
        for name, value in supplied.items()
        if isinstance(value, Column)
    }
    # A count of the rows belongs with the rows.
    scalars = {
        name: value
        for name, value in supplied.items()
        if not isinstance(value, Column)
        and not np.array_equal(value, fitted.inputs[name])
        and not (isinstance(value, int) and (fitted.inputs[name], value) in lengths)
    }
    if not scalars:
        return fitted.joint
    try:
        return Statement.of(
            fitted.function, {**fitted.inputs, **scalars}, fitted.interventions, fitted.fitted
        ).joint
    except CredentError:
        # These scalars describe the new rows alone. If they are at fault, tracing on those will say so.
        return fitted.joint
