"""Arrays and inputs as a file's JSON record refers to them."""

import datetime
from typing import Any

import numpy as np

from credent.language.inputs import Column

# Arrays of up to this many numbers go in the record itself, since a netCDF variable takes milliseconds.
_LARGEST_INLINE = 64


class Arrays:
    """Arrays kept exactly, whatever their type, under numbered names."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self._known: dict[Any, Any] = {}

    def put(self, array: np.ndarray | None) -> dict[str, Any] | None:
        if array is not None and id(array) not in self._known:
            name = f"array_{len(self._known)}"
            plain = array.astype(np.int64) if array.dtype.kind in "Mmb" else array
            reference: dict[str, Any] = {"array": name, "type": array.dtype.str}
            if plain.dtype.kind in "iuf" and 0 < plain.size <= _LARGEST_INLINE:
                reference["values"] = plain.tolist()
            else:
                self.dataset[name] = ([f"{name}_{at}" for at in range(array.ndim)], plain)
            self._known[id(array)] = (array, reference)
        return None if array is None else self._known[id(array)][1]

    def get(self, reference: dict[str, Any] | None) -> Any:
        if reference is None:
            return None
        name = reference["array"]
        if name not in self._known:
            plain = np.array(reference["values"]) if "values" in reference else self.dataset[name].to_numpy()
            self._known[name] = plain.astype(reference["type"])
        return self._known[name]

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
