"""Saving and loading posteriors. The format is described in docs/files.md."""

import dataclasses
import datetime
import inspect
import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import xarray as xr

from credent.errors import CredentError, DataError, ModelError
from credent.graph.evaluate import evaluate_once
from credent.language.density import log_terms
from credent.language.inputs import Column
from credent.language.statement import Statement, input_defaults
from credent.results.checked_file import require_intact, write_atomically
from credent.results.datatree import has_draws_to_store, layout, suits_arviz
from credent.results.diagnostics import Diagnostics
from credent.results.draws import Dimension, Variable, variables_of
from credent.results.posterior import Posterior

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Origin:
    """What a file records of the problem that was fitted: all but the model function itself."""

    model: str
    inputs: dict[str, Any]
    # Inputs such as functions, which a file cannot hold. They must be defaults of the model.
    unsaved: list[str]
    interventions: dict[str, np.ndarray]
    observations: dict[str, np.ndarray]
    fingerprint: dict[str, list[float]]


def _fingerprint(statement: Statement, variables: dict[str, Variable]) -> dict[str, list[float]]:
    """What each declaration computes at the first and the last draw.

    A model is known by its behaviour, not its text or its graph, so that reformatting it or upgrading
    Credent does not orphan a file.
    """
    joint = statement.joint
    marks: dict[str, list[float]] = {name: [] for name in joint.declarations}
    for row in (0, -1):
        values = {name: np.asarray(variables[name].flat[row], float) for name in joint.random}
        terms = log_terms(statement, values)
        for name, item in joint.declarations.items():
            if name not in terms and item.node.kind != "label":
                result = evaluate_once(
                    item.node, {joint[parent].node: values[parent] for parent in item.parents}
                )
                terms[name] = float(np.ravel(result) @ np.linspace(1.0, 2.0, result.size))
            marks[name].append(terms.get(name, 0.0))
    return marks


def _is_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False


def _origin_of(post: Posterior) -> Origin:
    if isinstance(post.origin, Origin):
        return post.origin
    statement = post.origin
    is_plain = {
        name: isinstance(value, Column | np.datetime64 | np.timedelta64 | datetime.date) or _is_json(value)
        for name, value in statement.inputs.items()
    }
    return Origin(
        statement.function.__name__,
        {name: value for name, value in statement.inputs.items() if is_plain[name]},
        [name for name in statement.inputs if not is_plain[name]],
        dict(statement.interventions),
        {name: observation.values for name, observation in statement.observations.items()},
        _fingerprint(statement, post.variables),
    )


class _Arrays:
    """Arrays kept exactly, whatever their type, under numbered names that the JSON record refers to."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self._known: dict[Any, Any] = {}

    def put(self, array: np.ndarray | None) -> dict[str, str] | None:
        if array is not None and id(array) not in self._known:
            name = f"array_{len(self._known)}"
            plain = array.astype(np.int64) if array.dtype.kind in "Mmb" else array
            self.dataset[name] = ([f"{name}_{at}" for at in range(array.ndim)], plain)
            self._known[id(array)] = (array, {"array": name, "type": array.dtype.str})
        return None if array is None else self._known[id(array)][1]

    def get(self, reference: dict[str, str] | None) -> Any:
        if reference is not None and reference["array"] not in self._known:
            self._known[reference["array"]] = (
                self.dataset[reference["array"]].to_numpy().astype(reference["type"])
            )
        return None if reference is None else self._known[reference["array"]]

    def put_input(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Column):
            return {
                "column": self.put(value.values),
                "categories": self.put(value.categories),
                "headings": value.headings,
            }
        if isinstance(value, datetime.date):
            return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
        return {"moment": self.put(np.asarray(value))} if isinstance(value, np.generic) else {"value": value}

    def get_input(self, entry: dict[str, Any]) -> Any:
        if "column" in entry:
            return Column(self.get(entry["column"]), self.get(entry["categories"]), tuple(entry["headings"]))
        for kind in (datetime.datetime, datetime.date):
            if kind.__name__ in entry:
                return kind.fromisoformat(entry[kind.__name__])
        return self.get(entry["moment"])[()] if "moment" in entry else entry["value"]


def _is_outside_the_posterior_group(post: Posterior, variable: Variable) -> bool:
    return variable.role == "constant" or (has_draws_to_store(post, variable) and not suits_arviz(variable))


def save(post: Posterior, path: str | os.PathLike) -> None:
    (groups, stored), arrays, origin = layout(post), _Arrays({}), _origin_of(post)
    record = {
        "method": post.method,
        "chains": post.chains,
        "draws": post.draws,
        "seed": post.seed,
        "notes": post.notes,
        "explanation": str(post.explain()),
        "timings": post.timings,
        "diagnostics": dataclasses.asdict(post.diagnostics),
        "variables": [
            {
                "name": name,
                "role": v.role,
                "shape": v.shape,
                "dimensions": [{"name": d.name, "labels": arrays.put(d.labels)} for d in v.dimensions],
                "summarised": v.is_summarised,
                "stored_as": stored.get(name),
                "values": arrays.put(v.flat) if _is_outside_the_posterior_group(post, v) else None,
                "type": v.flat.dtype.str if v.role == "observed" or name in stored else None,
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
    }
    text = json.dumps(record, default=lambda number: number.item())
    own = xr.Dataset(arrays.dataset, attrs={"format_version": FORMAT_VERSION, "record": text})
    tree = xr.DataTree.from_dict({**groups, "credent": own})
    write_atomically(Path(path), lambda temporary: tree.to_netcdf(temporary, engine="h5netcdf"))


def _read_variable(entry: dict[str, Any], posterior: xr.Dataset, arrays: _Arrays, origin: Origin) -> Variable:
    name, shape = entry["name"], tuple(entry["shape"])
    observed = origin.observations[name] if entry["role"] == "observed" else None
    draws = arrays.get(entry["values"])
    if entry["stored_as"] is not None:
        draws = posterior[entry["stored_as"]].to_numpy()
        elements = shape if observed is None else (int(np.isnan(observed).sum()),)
        draws = draws.reshape(draws.shape[0] * draws.shape[1], *elements).astype(entry["type"], copy=False)

    def compute() -> np.ndarray:
        if observed is not None:
            filled = np.repeat(observed[None], 1 if draws is None else len(draws), axis=0)
            filled[:, np.isnan(observed)] = 0.0 if draws is None else draws
            return filled.astype(entry["type"])
        return draws if draws is not None else too_large()

    def too_large() -> NoReturn:
        raise ModelError(
            f"'{name}' was too large to save. Load the file with model=... and it is computed again."
        )

    dimensions = tuple(Dimension(d["name"], arrays.get(d["labels"])) for d in entry["dimensions"])
    is_available = draws is not None or observed is not None
    return Variable(
        name,
        entry["role"],
        shape,
        dimensions,
        compute,
        entry["summarised"] and is_available,
        observed,
        is_available,
    )


def _read(path: Path) -> Posterior:
    with xr.open_datatree(path, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
        version = int(tree["credent"].attrs["format_version"])
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path} has format version {version}, and this Credent reads up to {FORMAT_VERSION}. "
                "Upgrade it."
            )
        record, arrays = json.loads(tree["credent"].attrs["record"]), _Arrays(tree["credent"].to_dataset())
        origin = Origin(
            record["model"],
            {name: arrays.get_input(entry) for name, entry in record["inputs"].items()},
            record["unsaved"],
            {name: arrays.get(entry) for name, entry in record["interventions"].items()},
            {name: arrays.get(entry) for name, entry in record["observations"].items()},
            record["fingerprint"],
        )
        posterior = tree["posterior"].to_dataset()
        statistics = tree["sample_stats"].data_vars if "sample_stats" in tree.children else {}
        return Posterior(
            {
                entry["name"]: _read_variable(entry, posterior, arrays, origin)
                for entry in record["variables"]
            },
            record["chains"],
            record["draws"],
            method=record["method"],
            diagnostics=Diagnostics(
                **{**record["diagnostics"], "problems": tuple(record["diagnostics"]["problems"])}
            ),
            timings=record["timings"],
            sample_stats={str(name): values.to_numpy() for name, values in statistics.items()},
            notes=record["notes"],
            seed=record["seed"],
            origin=origin,
            explanation=lambda: record.get("explanation", "The file does not record the plan."),
        )


def _attach(post: Posterior, function: Callable) -> None:
    """Trace a model on the saved inputs, check that it is the one that was fitted, and let it serve."""
    origin, defaults = post.origin, input_defaults(function)
    assert isinstance(origin, Origin)
    mismatch = (
        f"The model {function.__name__} is not the one that this posterior was fitted with ({origin.model})"
    )
    if set(defaults) != {*origin.inputs, *origin.unsaved}:
        raise ModelError(
            f"{mismatch}: that took the inputs {', '.join([*origin.inputs, *origin.unsaved]) or 'none'}."
        )
    try:
        inputs = {**_defaults_for(function, origin.unsaved), **origin.inputs}
        statement = Statement.of(function, inputs, origin.interventions).given(origin.observations)
    except CredentError as error:
        raise ModelError(f"{mismatch}, or cannot be rebuilt from the file: {error}") from error
    variables = variables_of(statement, lambda node: post.variables[node.attr].flat, is_posterior=True)
    for name in {**origin.fingerprint, **statement.joint.declarations}:
        old, new = post.variables.get(name), variables.get(name)
        if name not in origin.fingerprint or name not in statement.joint.declarations:
            raise ModelError(f"{mismatch}: only one of them has '{name}'.")
        if (old and (old.shape, old.role)) != (new and (new.shape, new.role)):
            raise ModelError(f"{mismatch}: '{name}' has another shape or kind.")
    for name, marks in _fingerprint(statement, post.variables).items():
        if not all(_agree(a, b) for a, b in zip(marks, origin.fingerprint[name], strict=True)):
            raise ModelError(f"{mismatch}: '{name}' is defined differently.")
    post.variables |= {name: variables[name] for name, old in post.variables.items() if not old.is_available}
    post.origin = statement


def _defaults_for(function: Callable, names: list[str]) -> dict[str, Any]:
    defaults = input_defaults(function)
    for name in names:
        if defaults[name] is inspect.Parameter.empty:
            raise ModelError(
                f"the input '{name}' was a Python object, which a file cannot hold. Make it a default."
            )
    return {name: defaults[name] for name in names}


def _agree(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))


def load(path: str | os.PathLike, function: Callable | None) -> Posterior:
    path = Path(path)
    require_intact(path)
    try:
        post = _read(path)
    except CredentError:
        raise
    except Exception as error:
        # The netCDF libraries raise many kinds of error.
        raise DataError(f"{path} cannot be read as a posterior: {error!r}") from error
    if function is not None:
        _attach(post, function)
    return post
