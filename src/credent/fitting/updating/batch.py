"""Sorts what `update` is passed into inputs, observations and options."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from credent.errors import DataError, unknown_name
from credent.inputs.columns import Column, as_input, columns_of
from credent.language.history import History
from credent.options import EXTRAS, NAMES, Options

_EXTRAS = sorted({name for names in EXTRAS.values() for name in names})
_OPTIONS = NAMES + _EXTRAS


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]
    # As the user gave them, since a dict or an index is matched by label.
    observed: dict[str, Any]
    options: dict[str, Any]
    # The columns of the table, for error messages.
    headings: list[str]

    def applied_to(self, old: Options) -> Options:
        """A method's own options carry over only to the same method."""
        changes = {name: value for name, value in self.options.items() if name not in _EXTRAS}
        kept = old.extras if changes.get("method", old.method) == old.method else {}
        extras = {name: value for name, value in self.options.items() if name in _EXTRAS}
        return replace(old, **changes, extras={**kept, **extras})


def _conformed(history: History, name: str, value: Any) -> Any:
    """A new value of an input, in the form of the old. An array with one axis too few is a single row."""
    value, old = as_input(value, name), history.inputs[name]
    if not isinstance(old, Column) or not isinstance(history.first_inputs[name], Column):
        return value
    if not isinstance(value, Column):
        value = as_input([value], name)
    elif value.values.ndim == old.values.ndim - 1:
        value = replace(value, values=value.values[None])
    return value.like(old, name)


def sorted_out(history: History, table: Any, keywords: Mapping[str, Any]) -> Batch:
    """The model's own names come before those of options. A series may be both an input and observed."""
    declared = history.latest.joint.declarations
    for name in keywords:
        if name not in history.inputs and name not in declared and name not in _OPTIONS:
            raise unknown_name(name, [*history.inputs, *declared, *_OPTIONS], "input, variable or option")
    wanted = list(dict.fromkeys([*history.inputs, *history.observations]))
    found, headings = ({}, []) if table is None else columns_of(table, wanted)
    inputs = {name: value for name, value in {**found, **keywords}.items() if name in history.inputs}
    observed = {name: value for name, value in keywords.items() if name in declared and name not in inputs}
    if not observed:
        observed = {name: value for name, value in found.items() if name in history.observations}
    observed |= {name: value for name, value in inputs.items() if name in history.observations}
    if not observed and not (inputs and any(item.is_factor for item in declared.values())):
        example = next(iter(history.observations), "name")
        where = f" The table has {', '.join(headings[:30])}." if headings else ""
        raise DataError(
            f"update needs new observations, as in update({example}=values).{where} For new inputs alone, "
            "use predict."
        )
    return Batch(
        {name: _conformed(history, name, value) for name, value in inputs.items()},
        observed,
        {
            name: value
            for name, value in keywords.items()
            if name not in history.inputs and name not in declared
        },
        headings,
    )
