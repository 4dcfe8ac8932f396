"""NetCDF files and xarray's Datasets, as tables."""

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.exceptions import InputError
from planktune.data import cf
from planktune.data.columns import MAPPING, MOST_CELLS, Table, named_columns
from planktune.data.elements import split_arrays
from planktune.data.names import mentions, role_of

if TYPE_CHECKING:
    import xarray as xr

NETCDF = (".nc", ".nc4", ".cdf", ".netcdf")
MOST_LISTED = 10  # of the variables that are left out


@contextmanager
def open_netcdf(path: Path, name: str) -> Iterator["xr.Dataset"]:
    """Values are read when they are used, so a fault of the file can show anywhere in the block.

    Times stay numbers, for `cf` to read.
    """
    import xarray as xr

    try:
        with xr.open_dataset(path, decode_times=False, decode_timedelta=False) as dataset:
            yield dataset
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except Exception as error:  # damaged bytes and odd attributes raise errors of every kind
        reason = str(error).partition(". ")[0] or type(error).__name__
        raise InputError(f"{name} cannot be read as NetCDF: {reason}") from error


def spread(variable: "xr.Variable", sizes: Mapping[Any, int]) -> Any:
    """The values as an array with these dimensions, repeated along those that the variable lacks."""
    return variable.to_base_variable().set_dims(sizes).to_numpy()  # type: ignore[no-untyped-call]


def from_dataset(dataset: "xr.Dataset", name: str, hints: str = "") -> Table:
    """A row for each cell of the variables. `hints` is text with the names of those that are wanted."""
    import xarray as xr

    dataset = split_arrays(xr.decode_cf(dataset, decode_times=False, decode_timedelta=False))
    time = _time(dataset)
    wanted = _wanted(dataset, name, hints)
    part = dataset[wanted]
    if not part.sizes or np.prod([len(part), *part.sizes.values()], dtype=float) > MOST_CELLS:
        raise InputError(f"{name} must have from 1 to {MOST_CELLS:,} cells; select a part of it with xarray")
    dimensions = {key for key, size in part.sizes.items() if size > 1}
    for key in dimensions - set(part.variables):
        if role_of(str(key)) in ("time", "depth"):
            raise InputError(f"{name}: the dimension {key} has no coordinate; give it one")
    try:
        variables, units = _decoded(part)
        methods = {key: cf.time_method(part[key], part[time]) for key in wanted if time in part.variables}
        edges = _edges(dataset, time) if any(methods.values()) or _has_bounds(part, time) else {}
        levels = _levels(dataset, part, time)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    variables |= dict(edges.values())
    units |= {key: units[time] for key, _ in edges.values()}
    replaced = [levels]  # by a column with the name of its part
    if time in variables and not any(role_of(str(key)) == "time" for key in variables):
        variables["time"] = variables[time]
        units["time"] = units[time]
        replaced.append(time)
    if levels is not None:
        variables["depth"] = cf.depths(dataset, levels, time)
        units["depth"] = "m"
    table = _rows(name, variables, units, dict(part.sizes))
    table.bounds = {role: table.require(key) for role, (key, _) in edges.items()}
    for key, column in zip(variables, table.columns.values(), strict=False):
        if key in wanted:
            column.repeats = not dimensions <= set(part[key].dims)
            column.method = methods.get(key, "")
        else:
            column.spare = key in replaced or not (role_of(str(key)) or key in dimensions)
    bounds = [cf.attribute(array, "bounds") for array in dataset.coords.values()]
    if unused := [str(key) for key in dataset.data_vars if key not in wanted and key not in bounds]:
        listed = ", ".join(unused) if len(unused) <= MOST_LISTED else f"{len(unused)} variables"
        table.notes.append(f"Left out of {name}, as constant or not asked for: {listed}.")
    return table


def _time(dataset: "xr.Dataset") -> Hashable | None:
    """The coordinate of time: by its name, or else by its attributes."""
    by_name = [key for key in dataset.coords if role_of(str(key)) == "time"]
    by_attributes = [key for key in dataset.dims if key in dataset.coords and cf.is_time(dataset[key])]
    return next(iter(by_name + by_attributes), None)


def _wanted(dataset: "xr.Dataset", name: str, hints: str) -> list[Hashable]:
    """The variables that become columns. GOTM has a hundred, on two kinds of levels, so there they must be named."""
    bounds = [cf.attribute(array, "bounds") for array in dataset.coords.values()]
    variables = [key for key, array in dataset.data_vars.items() if array.ndim and key not in bounds]
    has_two_grids = {"z", "zi"} <= set(dataset.dims)
    if not (has_two_grids or cf.is_from_gotm(dataset)):
        return variables
    named = [key for key in variables if re.search(rf"(?<!\w){re.escape(str(key))}(?!\w)", hints)]
    named = named or [key for key in variables if mentions(hints, str(key))]
    if {"z", "zi"} <= set(dataset[named or variables].dims):
        example = next(key for key in named or variables if "z" in dataset[key].dims)
        raise InputError(
            f"{name} has variables on the levels z and on the interfaces zi. Choose among one kind: "
            f"{MAPPING}{{{example!r}: {example!r}}}"
        )
    return named or variables


def _decoded(dataset: "xr.Dataset") -> tuple[dict[Any, "xr.Variable"], dict[Any, str]]:
    """All variables, the coordinates first, with their missing values and dates; and their units."""
    variables = {}
    units = {}
    for key in [*dataset.coords, *dataset.data_vars]:
        variables[key] = _with_dates(cf.masked(dataset[key]), dataset[key])
        units[key] = "" if cf.counts_from_date(dataset[key]) else str(dataset[key].attrs.get("units", ""))
    return variables, units


def _with_dates(variable: "xr.Variable", time: "xr.DataArray") -> "xr.Variable":
    if not cf.counts_from_date(time):
        return variable
    return variable.to_base_variable().copy(data=cf.dates(variable.to_numpy(), time))


def _has_bounds(dataset: "xr.Dataset", time: Hashable) -> bool:
    return time in dataset.variables and bool(cf.attribute(dataset[time], "bounds"))


def _edges(dataset: "xr.Dataset", time: Hashable) -> dict[str, tuple[str, "xr.Variable"]]:
    """For the start and the end of the intervals of time: a name, and the values."""
    bounds = cf.time_bounds(dataset, time)
    if bounds is None:
        return {}
    stem = cf.attribute(dataset[time], "bounds") or f"{time}_bounds"
    start, end = (_with_dates(edge, dataset[time]) for edge in bounds)
    return {"time": (f"{stem}_start", start), "until": (f"{stem}_end", end)}


def _levels(dataset: "xr.Dataset", part: "xr.Dataset", time: Hashable | None) -> Hashable | None:
    """The vertical coordinate under water, unless a variable gives the depth by its name already."""
    if any(role_of(str(key)) == "depth" for key in part.variables):
        return None
    for key, size in part.sizes.items():
        is_length = key in part.variables and cf.is_vertical(part[key]) and cf.metres_in(part[key])
        if size > 1 and is_length and not (cf.depths(dataset, key, time) < 0).any():
            return key
    return None


def _rows(name: str, variables: dict[Any, "xr.Variable"], units: dict[Any, str], sizes: dict[Any, int]) -> Table:
    """A dimension without a coordinate is numbered from 0."""
    import xarray as xr

    numbered = {key: xr.Variable([key], np.arange(size)) for key, size in sizes.items() if key not in variables}
    columns = (
        (key, spread(variable, sizes).ravel(), units.get(key, "")) for key, variable in (variables | numbered).items()
    )
    table = Table(name, named_columns(name, columns), range(int(np.prod(list(sizes.values())))))
    for key in numbered:
        table.columns[table.require(key)].spare = sizes[key] == 1
    return table
