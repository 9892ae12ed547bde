"""Saving and loading posteriors. The format is described in docs/files.md."""

import dataclasses
import json
import math
import os
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from credent.errors import ModelError
from credent.options import Options
from credent.results import netcdf
from credent.results.checked_file import Contents, opened, require_shape, write_atomically
from credent.results.datatree import has_draws_to_store, layout, suits_arviz
from credent.results.draws import Dimension, Variable, dropped, filled_in
from credent.results.file_arrays import ArrayReader, ArrayWriter, restored
from credent.results.file_forms import get_forms, put_forms
from credent.results.file_record import Record, VariableEntry, record_of
from credent.results.origin import Origin, SavedFormula, origin_of
from credent.results.posterior import Posterior
from credent.results.summary import summarised

FORMAT_VERSION = 1
# For a posterior with dropped variables, which a reader of version 1 would draw afresh from their priors.
NEWEST_VERSION = 2
# The options that are about the fit, and not about the machine that ran it.
_SAVED_OPTIONS = ("method", "draws", "rewrite", "repair", "target_accept", "max_depth")
# The methods' own options that are plain data, and their types. A proposal is code.
_SAVED_EXTRAS = {"family": str, "starts": int, "particles": int}


def _is_outside_the_posterior_group(post: Posterior, variable: Variable) -> bool:
    return variable.role == "constant" or (has_draws_to_store(post, variable) and not suits_arviz(variable))


def save(post: Posterior, path: str | os.PathLike, formula: SavedFormula | None = None) -> None:
    # Loading needs neither xarray nor the pandas that it imports.
    import xarray as xr

    (groups, stored), arrays, origin = layout(post), ArrayWriter(), origin_of(post)
    record = {
        "method": post.method,
        "chains": post.chains,
        "draws": post.draws,
        "seed": post.seed,
        "notes": post.notes,
        "explanation": str(post.explain()),
        "timings": post.timings,
        "evidence": None if post.evidence is None else dataclasses.asdict(post.evidence),
        "standard_errors": post.standard_error
        and {v.name: np.ravel(post.sd(v.name)).tolist() for v in summarised(post)},
        "diagnostics": dataclasses.asdict(post.diagnostics),
        "variables": [
            {
                "name": name,
                "role": v.role,
                "shape": v.shape,
                "dimensions": [{"name": d.name, "labels": arrays.put(d.labels)} for d in v.dimensions],
                "summarised": v.is_summarised,
                "stored_as": stored.get(name),
                **({} if v.is_kept else {"kept": False}),
                "values": arrays.put(v.flat) if _is_outside_the_posterior_group(post, v) else None,
                "type": v.type_of_draws().str if v.role == "observed" or name in stored else None,
            }
            for name, v in post.variables.items()
        ],
        "model": origin.model,
        "inputs": {name: arrays.put_input(value) for name, value in origin.inputs.items()},
        "unsaved": origin.unsaved,
        "interventions": {
            name: arrays.put(np.asarray(value)) for name, value in origin.interventions.items()
        },
        "observations": {name: arrays.put(values) for name, values in origin.observations.items()},
        "fingerprint": origin.fingerprint,
        "stand_ins": {name: arrays.put(values) for name, values in origin.stand_ins.items()},
        "first_inputs": origin.first_inputs
        and {name: arrays.put_input(value) for name, value in origin.first_inputs.items()},
        "options": {name: getattr(post.options, name) for name in _SAVED_OPTIONS},
        "extras": {k: _SAVED_EXTRAS[k](v) for k, v in post.options.extras.items() if k in _SAVED_EXTRAS},
        "keep": post.options.keep,
        "closed_forms": put_forms(post, arrays),
        "formula": formula
        and {
            "recipe": formula.recipe,
            "columns": {k: arrays.put_input(v) for k, v in formula.columns.items()},
        },
    }
    text = json.dumps(record, default=lambda number: number.item())
    version = FORMAT_VERSION if len(post) == len(post.variables) else NEWEST_VERSION
    own = xr.Dataset(arrays.dataset, attrs={"format_version": version, "record": text})
    write_atomically(path, lambda temporary: netcdf.write({**groups, "credent": own}, temporary))


def _saved_draws(
    entry: VariableEntry, observed: Any, runs: tuple[int, int], contents: Contents, arrays: ArrayReader
) -> Any:
    """By (draw, ...), or None. Those of an observed variable are its imputations."""
    shape, count = entry["shape"], math.prod(runs)
    if entry["stored_as"] is not None:
        shape = shape if observed is None else (int(np.isnan(observed).sum()),)
        draws = contents.array(f"posterior/{entry['stored_as']}", (*runs, *shape))
        return restored(draws.reshape(count, *shape), entry["type"])
    draws = arrays.get(entry["values"])
    if draws is not None:
        require_shape(f"'{entry['name']}'", draws.shape, (1 if len(draws) == 1 else count, *shape))
    return draws


def _read_variable(entry: VariableEntry, draws: Any, observed: Any, arrays: ArrayReader) -> Variable:
    name, shape = entry["name"], entry["shape"]
    dtype = None if entry["type"] is None else np.dtype(entry["type"])
    if min(shape, default=0) < 0 or (dtype and dtype.kind not in "biuf"):
        raise ValueError(f"'{name}' has the shape {shape} and the type {dtype}")
    is_complete = observed is not None and not np.isnan(observed).any()
    if observed is not None:
        require_shape(f"'{name}'", observed.shape, shape)
        restored(observed[~np.isnan(observed)], entry["type"])

    def unknown() -> np.ndarray:
        return draws if draws is not None else too_large()

    def compute() -> np.ndarray:
        if observed is None:
            return unknown()
        return (observed[None] if is_complete else filled_in(observed, unknown())).astype(dtype)

    def too_large() -> NoReturn:
        raise ModelError(
            f"'{name}' was too large to save. Load the file with model=... and it is computed again."
        )

    dimensions = tuple(
        Dimension(axis["name"], arrays.get(axis["labels"], (size,)))
        for axis, size in zip(entry["dimensions"], shape, strict=True)
    )
    is_available = draws is not None or is_complete
    variable = Variable(
        name,
        entry["role"],
        shape,
        dimensions,
        compute,
        entry["summarised"],
        observed,
        is_available,
        impute=None if observed is None else unknown,
        dtype=dtype,
    )
    return variable if entry.get("kept", True) else dropped(variable, None)


def _origin(record: Record, arrays: ArrayReader) -> Origin:
    def each(read: Callable[[Any], Any], entries: Any) -> Any:
        return None if entries is None else {name: read(entry) for name, entry in entries.items()}

    formula = record.get("formula")
    return Origin(
        record["model"],
        each(arrays.get_input, record["inputs"]),
        record["unsaved"],
        each(arrays.get, record["interventions"]),
        each(arrays.get, record["observations"]),
        record["fingerprint"],
        each(arrays.get, record.get("stand_ins", {})),
        each(arrays.get_input, record.get("first_inputs")),
        SavedFormula(formula["recipe"], each(arrays.get_input, formula["columns"])) if formula else None,
    )


def _statistics(contents: Contents, runs: tuple[int, int]) -> dict[str, np.ndarray]:
    statistics = {}
    for name, stored in contents.file.get("sample_stats", {}).items():
        if name not in ("chain", "draw"):
            values = contents.array(stored.name, runs)
            # netCDF has no truth values, so xarray marks the integers that stand for them.
            statistics[name] = values.astype(bool) if str(stored.attrs.get("dtype")) == "bool" else values
    return statistics


def _standard_errors(record: Record) -> Callable[[str], np.ndarray] | None:
    if (saved := record.get("standard_errors")) is None:
        return None
    shapes = {entry["name"]: entry["shape"] for entry in record["variables"]}
    errors = {name: np.reshape(values, shapes[name]) for name, values in saved.items()}
    return lambda name: errors[name].copy() if name in errors else np.full(shapes[name], np.nan)


def _read(contents: Contents) -> Posterior:
    if "credent" not in contents.file:
        raise ValueError("it holds none. For a saved run of assimilate, use its resume=")
    attributes, arrays = contents.file["credent"].attrs, ArrayReader(contents)
    contents.require_version(attributes["format_version"], NEWEST_VERSION)
    record = record_of(attributes["record"])
    origin, runs, variables = _origin(record, arrays), (record["chains"], record["draws"]), {}
    for entry in record["variables"]:
        observed = origin.observations[entry["name"]] if entry["role"] == "observed" else None
        draws = _saved_draws(entry, observed, runs, contents, arrays)
        variables[entry["name"]] = _read_variable(entry, draws, observed, arrays)
    options: dict[str, Any] = {"draws": record["draws"]} | record.get("options", {})
    return Posterior(
        variables,
        *runs,
        method=record["method"],
        diagnostics=record["diagnostics"],
        timings=record["timings"],
        sample_stats=_statistics(contents, runs),
        notes=record["notes"],
        options=Options(
            **{name: options[name] for name in _SAVED_OPTIONS if name in options},
            chains=record["chains"],
            seed=record["seed"],
            extras=record.get("extras", {}),
            keep=record.get("keep"),
        ),
        saved=origin,
        evidence=record.get("evidence"),
        standard_error=_standard_errors(record),
        closed_forms=get_forms(record.get("closed_forms"), arrays, variables),
        explanation=lambda: record.get("explanation", "The file does not record the plan."),
    )


def load(path: str | os.PathLike) -> Posterior:
    with opened(path, "a posterior") as contents:
        return _read(contents)
