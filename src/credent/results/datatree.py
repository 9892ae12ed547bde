"""A posterior in ArviZ's layout. xarray is imported on first use, since loading a file needs none of it."""

from __future__ import annotations

import math
import re
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.inputs.columns import Column
from credent.results.draws import Variable
from credent.results.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr

# A derived quantity with more values than this, over all draws, is left out: 1 GiB of numbers.
MOST_DERIVED_VALUES = 1 << 27


class _Dimensions:
    """Gives each axis a name that no variable and no different axis has."""

    def __init__(self, taken: set[str]) -> None:
        # ArviZ calls its chains and draws, stacked, "sample".
        self._taken = taken | {"chain", "draw", "sample"}
        self.labels: dict[str, np.ndarray] = {}
        self._names_of: dict[tuple[str, int], list[str]] = {}

    def unused(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def of(self, variable: Variable) -> list[str]:
        names: list[str] = []
        for at, (size, dimension) in enumerate(zip(variable.shape, variable.dimensions, strict=True)):
            if dimension.labels is None:
                names.append(self.add(f"{variable.name}_dim_{at}", np.arange(size)))
                continue
            stem = re.sub(r"\W+", "_", dimension.name or "")
            known = self._names_of.setdefault((stem, id(dimension.labels)), [])
            if set(known) <= set(names):
                known.append(self.add(stem, dimension.labels))
            names.append(next(name for name in known if name not in names))
        return names

    def add(self, name: str, labels: np.ndarray) -> str:
        name = self.unused(name)
        self.labels[name] = labels
        return name

    def dataset(self, arrays: dict[str, tuple[list[str], Any]], attributes: dict[str, str]) -> xr.Dataset:
        import xarray as xr

        used = {name for names, _ in arrays.values() for name in names}
        return xr.Dataset(
            arrays, {name: labels for name, labels in self.labels.items() if name in used}, attributes
        )


def has_draws_to_store(post: Posterior, variable: Variable) -> bool:
    is_small = post.chains * post.draws * math.prod(variable.shape) <= MOST_DERIVED_VALUES
    return variable.is_at_hand and (variable.role == "random" or (variable.role == "derived" and is_small))


def suits_arviz(variable: Variable) -> bool:
    """ArviZ fails on a posterior group that holds text, dates or an empty variable."""
    return variable.flat.dtype.kind in "biuf" and 0 not in variable.shape


def layout(post: Posterior) -> tuple[dict[str, xr.Dataset], dict[str, str]]:
    """The groups, and for each variable with draws in the posterior group, its name there."""
    dimensions, leading = _Dimensions(set(post.variables)), ["chain", "draw"]
    dimensions.labels |= {"chain": np.arange(post.chains), "draw": np.arange(post.draws)}
    groups: dict[str, dict[str, tuple[list[str], Any]]] = {
        "posterior": {},
        "observed_data": {},
        "constant_data": {},
    }
    stored = {}
    for name, variable in post.variables.items():
        if variable.observed is not None:
            groups["observed_data"][name] = (dimensions.of(variable), variable.observed)
            if variable.is_at_hand and len(places := variable.unknown_places):
                draws = variable.unknown_draws().reshape(post.chains, post.draws, -1)
                stored[name] = dimensions.unused(f"{name}_missing")
                groups["posterior"][stored[name]] = (
                    [*leading, dimensions.add(f"{name}_position", places)],
                    draws,
                )
        elif variable.role == "constant":
            groups["constant_data"][name] = (dimensions.of(variable), variable.flat[0])
        elif has_draws_to_store(post, variable) and suits_arviz(variable):
            stored[name] = name
            # ArviZ cannot take quantiles of truth values.
            draws = post[name].view(np.int8) if variable.flat.dtype == bool else post[name]
            groups["posterior"][name] = ([*leading, *dimensions.of(variable)], draws)
    for name, value in (post.saved or post.statement("be laid out")).inputs.items():
        if isinstance(value, Column) and name not in groups["constant_data"]:
            shape = value.values.shape
            axes = [dimensions.add(f"{name}_dim_{at}", np.arange(size)) for at, size in enumerate(shape)]
            # A column of labels leaves its own name to the axis that it labels.
            key = dimensions.unused(f"{name}_column") if name in dimensions.labels else name
            groups["constant_data"][key] = (axes, value.values)
    groups["sample_stats"] = {name: (leading, values) for name, values in post.sample_stats.items()}
    attributes = {
        "inference_library": "credent",
        "inference_library_version": version("credent"),
        "verdict": str(post.diagnostics),
    }
    return {
        name: dimensions.dataset(arrays, attributes)
        for name, arrays in groups.items()
        if arrays or name == "posterior"
    }, stored


def to_datatree(post: Posterior) -> xr.DataTree:
    import xarray as xr

    return xr.DataTree.from_dict(layout(post)[0]).copy(deep=True)
