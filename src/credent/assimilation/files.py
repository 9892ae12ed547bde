"""Saved runs: HDF5 files of numbers and text, with a version and a checksum. Functions are not saved."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import h5py
import msgspec
import numpy as np

from credent.assimilation.cycle import Filter, Moment, Record
from credent.assimilation.parameters import Parameters
from credent.assimilation.run import Assimilation, empty_history
from credent.assimilation.settings import Settings
from credent.assimilation.tracking import Watch
from credent.errors import ModelError, blaming
from credent.language.history import Pieces
from credent.results.checked_file import Contents, interpreting, opened, require_shape, write_atomically

_KIND, FORMAT_VERSION = "credent assimilation", 1
_HISTORY = (*Record._fields, "lost")
_SPARSE = ("data", "indices", "indptr", "shape")
_IN_WORDS = "a run of assimilate"


class _Facts(TypedDict):
    """What is written as JSON."""

    settings: dict[str, Any]
    functions: list[str]
    shape: tuple[int, ...]
    parameters: list[str]
    time: float
    watch: Watch
    seed: int
    random: dict[str, Any]


def _contents(run: Assimilation) -> tuple[_Facts, dict[str, Any]]:
    filter_, parameters = run.filter, run.filter.parameters
    arrays = {f"history/{name}": pieces.whole() for name, pieces in zip(_HISTORY, run.history, strict=True)}
    arrays |= {"ensemble": run.moment.ensemble, "log_weights": run.moment.log_weights}
    arrays |= {"bounds_and_spreads": np.array(parameters[1:]), "random": run.random_state["state"]["state"]}
    plain, functions = {}, []
    for name, value in vars(filter_.settings).items():
        if callable(value):
            functions.append(name)
        elif hasattr(value, "tocsr"):
            rows = value.tocsr()
            arrays |= {f"sparse/{part}": getattr(rows, part) for part in _SPARSE}
        elif isinstance(value, slice):
            arrays[f"settings/{name}"] = np.arange(filter_.size)[value]
        elif isinstance(value, np.ndarray):
            arrays[f"settings/{name}"] = value
        else:
            plain[name] = value
    facts: _Facts = {
        "settings": plain,
        "functions": functions,
        "shape": filter_.shape,
        "parameters": parameters.names.tolist(),
        "time": run.time,
        "watch": run.watch,
        "seed": run.seed,
        "random": run.random_state | {"state": None},
    }
    return facts, arrays


def save(run: Assimilation, path: str | os.PathLike) -> None:
    facts, arrays = _contents(run)

    def write(temporary: Path) -> None:
        with h5py.File(temporary, "w") as file:
            file.attrs.update(kind=_KIND, version=FORMAT_VERSION)
            file.update(arrays | {"facts": json.dumps(facts)})

    write_atomically(path, write)


def _saved_settings(contents: Contents, facts: _Facts) -> dict[str, Any]:
    names = contents.file.get("settings", ())
    saved = facts["settings"] | {name: contents.array(f"settings/{name}") for name in names}
    if "sparse" in contents.file:
        from scipy.sparse import csr_array

        *places, shape = (contents.array(f"sparse/{part}", kinds="i") for part in _SPARSE[1:])
        saved["observe"] = csr_array((contents.array("sparse/data"), *places), shape=tuple(shape))
        # SciPy would follow an index that is out of range.
        saved["observe"].check_format()
    return saved


def _moment(contents: Contents, facts: _Facts) -> Moment:
    members, width = len(contents.file["ensemble"]), math.prod(facts["shape"]) + len(facts["parameters"])
    ensemble = contents.array("ensemble", (members, width), "f")
    return Moment(facts["time"], ensemble, contents.array("log_weights", (members,), "f"))


def load(
    path: str | os.PathLike, step: Callable[..., Any], passed: dict[str, Any]
) -> tuple[Assimilation, dict[str, Any]]:
    """The run, and those of the `passed` settings that are still to be applied to it."""
    with opened(path, _IN_WORDS) as contents:
        if contents.file.attrs.get("kind") != _KIND:
            raise ValueError("it holds none. Open a posterior with cr.load")
        contents.require_version(contents.file.attrs["version"], FORMAT_VERSION)
        facts = msgspec.convert(json.loads(contents.array("facts", (), "O").item()), _Facts)
        saved, moment = _saved_settings(contents, facts), _moment(contents, facts)
        names = np.array(facts["parameters"], str)
        parameters = Parameters(names, *contents.array("bounds_and_spreads", (3, len(names)), "f"))
        history = [
            contents.array(f"history/{name}", kinds="b" if name == "lost" else "iuf") for name in _HISTORY
        ]
        generator = np.random.SFC64(0)
        generator.state = facts["random"] | {"state": {"state": contents.array("random", (4,), "u")}}
    for name in facts["functions"]:
        if name not in passed:
            raise ModelError(f"In {path}, {name} was a function, which no file holds. Pass {name}= again.")
        saved[name] = passed[name]
    with blaming(path):
        filter_ = Filter(step, Settings().changed(saved), facts["shape"], parameters, moment)
    with interpreting(path, _IN_WORDS):
        for name, found, empty in zip(_HISTORY, history, empty_history(filter_), strict=True):
            require_shape(name, found.shape, (len(history[0]), *empty.shape[1:]))
    run = Assimilation(
        filter_, moment, tuple(map(Pieces, history)), facts["watch"], generator.state, facts["seed"]
    )
    return run, {name: value for name, value in passed.items() if name not in facts["functions"]}
