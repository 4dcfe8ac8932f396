"""Gridded variables of NetCDF files and Datasets, read in the boxes of a grid."""

import os
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, unknown
from planktune.ocean.grid import Grid
from planktune.skill import coordinates
from planktune.skill.gridded import CODES, FILL, MATCHED, ON_LAND, TOO_FAR, Field

if TYPE_CHECKING:
    import xarray as xr

RECORDS = (1, 4, 12, 360, 365)  # equal parts of a year
SAME = {"latitude": 0.01, "longitude": 0.01, "depth": 0.5}  # degrees and metres


def opened(source: Any) -> "xr.Dataset":
    """Times stay numbers, since climatologies often count months, which no calendar decodes."""
    import xarray as xr

    if isinstance(source, xr.Dataset):
        return source
    if isinstance(source, xr.DataArray):
        return source.to_dataset(name="values" if source.name in (None, *source.coords) else source.name)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"gridded values come from a NetCDF file, a Dataset or a DataArray, not {source!r:.60}")
    try:
        with open(source, "rb") as file:  # the netCDF4 library reads the lost end of a classic file as zeros
            engine = "scipy" if file.read(4) in (b"CDF\x01", b"CDF\x02") else None
        return xr.load_dataset(source, engine=engine, decode_times=False, decode_timedelta=False)
    except (OSError, ValueError, IndexError) as error:
        raise InputError(f"cannot read {source} as NetCDF; it may be truncated ({error})") from None


def in_boxes(grid: Grid, dataset: "xr.Dataset", name: str, interpolate: bool, flat: bool = False) -> Floats:
    """(records, boxes), with NaN where there is no value. Only with `flat` may a variable lack depths."""
    if name not in dataset.data_vars:
        raise unknown("variable", name, map(str, dataset.data_vars))
    array = dataset[name]
    time = coordinates.find(dataset, array, "time")
    dims = [dim for dim in array.dims if dim in ("time", "month", "season") or (time is not None and dim in time.dims)]
    records = [dataset.isel({dims[0]: at}, drop=True) for at in range(array.sizes[dims[0]])] if dims else [dataset]
    if len(records) not in RECORDS:
        raise InputError(f"{name} has {len(records)} times, but must be the mean year, in 1, 4, 12, 360 or 365 parts")
    if len(records) > 1 and dims[0] in dataset.coords and not _in_order(dataset[dims[0]], len(records)):
        raise InputError(
            f"the times of {name} must run through one year, in equal parts from January. Sort them, or drop the "
            "coordinate if they do"
        )
    return np.array([_record(grid, record, name, interpolate, flat) for record in records])


def _in_order(time: "xr.DataArray", count: int) -> bool:
    import xarray as xr

    unit = str(time.attrs.get("units", ""))
    if origin := re.match(r"months since \d+-(\d+)", unit):
        shares = (time.to_numpy() + int(origin[1]) - 1) / 12 % 1
    elif coordinates.is_dated(time) or " since " in unit:
        try:
            dates = xr.decode_cf(xr.Dataset({"dates": ("record", time.to_numpy(), time.attrs)}))["dates"]
        except (ValueError, OverflowError):
            raise InputError(f"times in {unit!r} cannot be read; drop them, if they run from January") from None
        shares = coordinates.day_of_year(coordinates.in_numbers("time", dates, dates)) / coordinates.YEAR
    else:
        return time.dtype.kind in "fiu" and bool((np.diff(time) > 0).all())
    return bool(np.abs(shares - (np.arange(count) + 0.5) / count).max() < 0.5 / count + 0.02)


def _record(grid: Grid, dataset: "xr.Dataset", name: str, interpolate: bool, flat: bool) -> Floats:
    if (by_box := grid.gather(dataset[name])) is not None:
        return np.where((np.abs(by_box) < FILL) & ~np.isin(by_box, CODES), by_box, np.nan)
    field = Field(name, [dataset], climatology=False, land=None)
    points = {"latitude": grid.latitude, "longitude": grid.longitude, "depth": grid.depth}
    for role, values in points.items():
        if role not in field.coordinates and np.ptp(values) > 0 and not flat:
            raise InputError(f"{name} has no {role}, so it does not match the grid, of {grid}")
    values, fates = field.sample(points | {"time": np.zeros(grid.size)}, interpolate, {} if interpolate else SAME, [])
    if (fates == TOO_FAR).any() or not np.isin(fates, (MATCHED, ON_LAND)).any():
        box = int(np.argmax(fates == TOO_FAR))
        advice = "" if interpolate else ". Set interpolate=True to interpolate it"
        raise InputError(f"{name} does not match the grid: it has no point {grid.describe(box)}{advice}")
    return values
