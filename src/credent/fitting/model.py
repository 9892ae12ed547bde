"""A model function, which gives a problem when it is called with its inputs."""

import os
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from credent import upward
from credent.errors import ModelError, UnknownNameError, require_type
from credent.fitting.problem import Problem
from credent.language.statement import Statement, bind, input_defaults

# Marks the file of a fit to a partitioned table.
PARTITIONED = "_partitioned"


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "map_partitions")


class Model:
    """A model function. Call it with a table, a path to Parquet files, or keywords, to get a `Problem`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        require_type("A model", function, Callable, "a function, as in @cr.model above def line(m, x)")
        self.function = function
        self.name = function.__name__
        self.inputs = tuple(input_defaults(function))
        update_wrapper(self, function)

    def __repr__(self) -> str:
        return f"<Model {self.name}({', '.join(self.inputs)})>"

    def __call__(self, /, *table: Any, **inputs: Any) -> Problem:
        if len(table) > 1:
            raise ModelError(
                f"Pass one table, or each input by keyword: {self.name}({'=..., '.join(self.inputs)}=...)."
            )
        source = table[0] if table else None
        if isinstance(source, str | os.PathLike) or any(map(is_dask, (source, *inputs.values()))):
            return upward.partitioned_problem(self.function, source, inputs)
        return Problem(Statement.of(self.function, bind(self.function, source, inputs)))

    def __getattr__(self, name: str) -> Any:
        if name in ("given", "do", "fit", "simulate", "log_density", "explain", "graph"):
            raise UnknownNameError(
                f"Call the model first, to give it its inputs: {self.name}(...).{name}(...)."
            )
        raise AttributeError(name)


def model(function: Callable[..., Any]) -> Model:
    """Make a model of a function whose first argument, `m`, records what is assigned to it."""
    return Model(function)
