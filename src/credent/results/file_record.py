"""The types in a saved posterior's JSON record, which docs/files.md describes key by key.

Reading checks the whole record against them, so that a wrong entry is refused then and there, and does not
surface in a later call.
"""

import json
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec

from credent.results.diagnostics import Diagnostics
from credent.results.posterior import Estimate

# These are checked by `ArrayReader`, which reads them.
Array = dict[str, Any]
Input = dict[str, Any]


class AxisEntry(TypedDict):
    name: str | None
    labels: Array | None


class VariableEntry(TypedDict):
    name: str
    role: Literal["random", "derived", "constant", "observed"]
    shape: tuple[int, ...]
    dimensions: list[AxisEntry]
    summarised: bool
    stored_as: str | None
    kept: NotRequired[bool]
    values: Array | None
    type: str | None


class LawEntry(TypedDict):
    family: str
    parameters: dict[str, Array]
    parts: list["LawEntry"]
    is_stacked: NotRequired[bool]
    values: Array | None


class FormsEntry(TypedDict):
    evidence: float | str
    marginals: dict[str, LawEntry]


class FormulaEntry(TypedDict):
    recipe: dict[str, Any]
    columns: dict[str, Input]


class _LaterKeys(TypedDict, total=False):
    """The first files of version 1 lack these."""

    explanation: str
    evidence: Estimate | None
    standard_errors: dict[str, list[float]] | None
    stand_ins: dict[str, Array]
    first_inputs: dict[str, Input] | None
    options: dict[str, Any]
    extras: dict[str, str | int]
    keep: list[str] | None
    closed_forms: FormsEntry | None
    formula: FormulaEntry | None


class Record(_LaterKeys):
    method: str
    chains: int
    draws: int
    seed: int
    notes: list[str]
    timings: dict[str, float]
    diagnostics: Diagnostics
    variables: list[VariableEntry]
    model: str
    inputs: dict[str, Input]
    unsaved: list[str]
    interventions: dict[str, Array]
    observations: dict[str, Array]
    fingerprint: dict[str, Annotated[list[float], msgspec.Meta(min_length=2, max_length=2)]]


def record_of(text: str) -> Record:
    # msgspec's own parser refuses NaN and Infinity.
    return msgspec.convert(json.loads(text), Record, strict=False)
