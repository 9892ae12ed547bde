"""Writes groups of arrays as netCDF-4, quickly also when a model has thousands of variables.

The netCDF library takes milliseconds to declare a variable. So it declares one of each form, and those that
have the same axes and type are written as HDF5 datasets with that one's attributes.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

if TYPE_CHECKING:
    import xarray as xr

_MOST_DECLARED = 50


def _followers(dataset: xr.Dataset) -> dict[str, str]:
    """For each variable with the form of an earlier one, that one. The first few keep the model's order."""
    followers: dict[str, str] = {}
    leaders: dict[tuple, str] = {}
    for name in list(map(str, dataset.data_vars))[_MOST_DECLARED:]:
        variable = dataset.variables[name]
        if variable.dtype.kind in "if" and variable.size and name.isprintable() and name != ".":
            leader = leaders.setdefault((variable.dims, variable.dtype), name)
            followers |= {} if leader == name else {name: leader}
    return followers


def _add(group: h5py.Group, dataset: xr.Dataset, followers: dict[str, str]) -> None:
    attached: dict[str, list[tuple[h5py.Reference, int]]] = {}
    for name, leader in followers.items():
        variable = dataset.variables[name]
        group.copy(leader, name)
        copy = group[name]
        copy[...] = variable.to_numpy()
        for at, axis in enumerate(map(str, variable.dims)):
            attached.setdefault(axis, []).append((copy.ref, at))
    # Each axis lists the variables that use it. Adding them one by one would rewrite the list each time.
    for axis, users in attached.items():
        known = group[axis].attrs["REFERENCE_LIST"]
        group[axis].attrs.create("REFERENCE_LIST", np.array([*known.tolist(), *users], known.dtype))


def write(groups: dict[str, xr.Dataset], path: Path) -> None:
    import xarray as xr

    followers = {name: _followers(dataset) for name, dataset in groups.items()}
    leaders = {name: dataset.drop_vars(followers[name]) for name, dataset in groups.items()}
    xr.DataTree.from_dict(leaders).to_netcdf(path, engine="h5netcdf")
    with h5py.File(path, "r+") as file:
        for name, dataset in groups.items():
            _add(file[name], dataset, followers[name])
