"""Arrays and inputs as a file's JSON record refers to them."""

import datetime
from typing import Any

import numpy as np

from credent.inputs.columns import Column
from credent.results.checked_file import Contents, require_shape

# Arrays of up to this many numbers go in the record itself, since a netCDF variable takes milliseconds.
_LARGEST_INLINE = 64


def restored(plain: np.ndarray, type_: str | None) -> np.ndarray:
    """An array as it was before it was stored. A type that would change a value is refused."""
    dtype = np.dtype(type_)
    if dtype.kind not in ("OU" if plain.dtype.kind == "O" else "biufMmOU" if not plain.size else "biufMmO"):
        raise ValueError(f"{plain.dtype} values cannot have the type {dtype}")
    # The width of text comes from the text, so that a wrong one neither cuts it nor fills the memory.
    array = plain.astype(str if dtype.kind == "U" else dtype, copy=False)
    if array is not plain and not np.array_equal(array.astype(plain.dtype), plain, plain.dtype.kind == "f"):
        raise ValueError(f"the type {dtype} would change some values")
    return array


class ArrayWriter:
    """Keeps arrays exactly, whatever their type, under numbered names."""

    def __init__(self) -> None:
        self.dataset: dict[str, Any] = {}
        self._known: dict[int, Any] = {}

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


class ArrayReader:
    """An array that is referred to twice is read once, so that axes which shared their labels still do."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._known: dict[str, np.ndarray] = {}

    def get(self, reference: dict[str, Any] | None, shape: tuple[int, ...] | None = None) -> Any:
        if reference is None:
            return None
        name = reference["array"]
        if name not in self._known:
            if "values" in reference:
                is_unsigned = np.dtype(reference["type"]) == np.uint64
                plain = np.array(reference["values"], np.uint64 if is_unsigned else None)
                if plain.dtype.kind not in "iuf":
                    raise ValueError(f"{name} holds more than numbers")
            else:
                plain = self._contents.array(f"credent/{name}", kinds="iufO")
            self._known[name] = restored(plain, reference["type"])
        require_shape(name, self._known[name].shape, shape)
        return self._known[name]

    def get_input(self, entry: dict[str, Any]) -> Any:
        if "column" in entry:
            values = self.get(dict(entry["column"]))
            return Column(values, self.get(entry["categories"]), tuple(entry["headings"]))
        for kind in (datetime.datetime, datetime.date):
            if kind.__name__ in entry:
                return kind.fromisoformat(entry[kind.__name__])
        return self.get(entry["moment"])[()] if "moment" in entry else entry["value"]
