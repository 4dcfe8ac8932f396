"""The CF conventions for NetCDF, as tables and the outputs of programs both follow them.

xarray unpacks values and masks `_FillValue` and `missing_value`; cftime knows the calendars. Sections are those of
CF 1.11.
"""

import re
import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.data.units import conversion

if TYPE_CHECKING:
    import xarray as xr

# What NetCDF holds where nothing was written, by the type that is stored.
DEFAULT_FILLS = {
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
    "int16": -32767,
    "int32": -2147483647,
}
DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366}
SINCE = re.compile(r"(?i)\s*(\S+)\s+since\s+(.*\S)\s*")
VERTICAL_NAMES = ("z", "zi", "depth")


def attribute(array: "xr.DataArray", name: str) -> str:
    """An attribute as text. xarray moves those that it has used to the encoding."""
    return str((array.encoding | array.attrs).get(name, "")).strip()


def masked(array: "xr.DataArray") -> "xr.Variable":
    """The values, with NaN where they are outside the valid range or were never written (section 2.5.1)."""
    variable = array.variable
    if variable.dtype.kind not in "fiu":
        return variable
    values = variable.to_numpy()
    invalid = np.zeros(values.shape, dtype=bool)
    stored = np.dtype(array.encoding.get("dtype", values.dtype)).name
    has_default = array.encoding.get("_FillValue") is None or stored.startswith("float")
    fill = DEFAULT_FILLS.get(stored) if has_default and "_Unsigned" not in array.encoding else None
    valid_range = np.ravel(array.attrs.get("valid_range", []))
    lower, upper = valid_range if len(valid_range) == 2 else map(array.attrs.get, ("valid_min", "valid_max"))
    for limit, is_invalid in (fill, np.equal), (lower, np.less), (upper, np.greater):
        if np.asarray(limit).size == 1 and np.asarray(limit).dtype.kind in "fiu":
            invalid = invalid | is_invalid(*_comparable(values, np.asarray(limit), array.encoding))
    return variable.copy(data=np.where(invalid, np.nan, values)) if invalid.any() else variable


def _comparable(values: Any, limit: Any, encoding: dict[Any, Any]) -> tuple[Any, Any]:
    """Values and a limit in the same terms. A limit of the stored type holds for the packed values (section 8.1)."""
    stored = np.dtype(encoding.get("dtype", values.dtype))
    if stored.kind == "f" and not {"scale_factor", "add_offset"} & encoding.keys():
        return values, limit.astype(values.dtype)
    if stored.kind != "f" and limit.dtype.kind == "f":
        return values, limit
    if encoding.get("_Unsigned") == "true":
        limit = limit.astype(f"u{stored.itemsize}")
    packed = (values.astype(float) - encoding.get("add_offset", 0)) / encoding.get("scale_factor", 1)
    return (packed.astype(stored) if stored.kind == "f" else np.rint(packed)), limit


def counts_from_date(time: "xr.DataArray") -> bool:
    return time.dtype.kind in "fiu" and bool(SINCE.fullmatch(attribute(time, "units")))


def is_time(array: "xr.DataArray") -> bool:
    return counts_from_date(array) or array.dtype.kind == "M" or attribute(array, "axis") == "T"


def dates(values: Any, time: "xr.DataArray", use_cftime: bool | None = None) -> Any:
    """The dates that numbers stand for, in the unit and calendar of `time` (section 4.4).

    They are datetime64 where that can hold them, unless `use_cftime`. Missing ones are NaT or None.
    """
    import xarray as xr

    units = attribute(time, "units")
    calendar = attribute(time, "calendar").lower() or "standard"
    step, reference = SINCE.findall(units)[0]
    if calendar not in DAYS_IN_YEAR and re.fullmatch(r"(?i)(month|year|yr)s?", step):
        raise InputError(
            f"{time.name} is in {units!r}, but the {step} of the {calendar} calendar differ in length; give it in days"
        )
    seconds = np.asarray(values, dtype=float) * _seconds_in(step, calendar)
    known = np.isfinite(seconds)
    encoded = xr.Variable("time", seconds[known], {"units": f"seconds since {_iso(reference)}", "calendar": calendar})
    try:
        with warnings.catch_warnings(action="ignore"):  # of the choice of type for the dates
            decoded = xr.coders.CFDatetimeCoder(use_cftime=use_cftime).decode(encoded).to_numpy()
    except (ValueError, OverflowError):
        raise InputError(f"{time.name} cannot be read as {units!r} in the calendar {calendar!r}") from None
    whole = np.full(seconds.shape, None, dtype=decoded.dtype)
    whole[known] = decoded
    return whole


def _seconds_in(unit: str, calendar: str) -> float:
    """Where all years are equally long, a year is the calendar's own."""
    word = unit.lower().removesuffix("s")
    if calendar in DAYS_IN_YEAR and word in ("year", "yr", "common_year"):
        return 86400.0 * DAYS_IN_YEAR[calendar]
    if calendar in DAYS_IN_YEAR and word == "month":
        if calendar != "360_day":
            raise InputError(f"the months of the {calendar} calendar differ in length; give the times in days")
        return 86400.0 * 30
    return conversion(unit.lower(), "second").scale


def _iso(date: str) -> str:
    """cftime passes over a zone such as -6:00, which CF allows, unless its hour has two digits."""
    return re.sub(r"(:[\d.]+ ?[-+])(\d(?::\d\d)?)$", r"\g<1>0\2", date)


def has_calendar(cell: Any) -> bool:
    """Whether it is one of cftime's dates."""
    return hasattr(cell, "calendar")


def elapsed(cells: Any, origin: Any, unit: str) -> Floats:
    """The time from `origin` to each of cftime's dates, in their calendar; NaN for a missing one."""
    import cftime

    known = np.array([has_calendar(cell) for cell in np.ravel(cells)], dtype=bool).reshape(np.shape(cells))
    given = np.asarray(cells)[known]
    times = np.full(known.shape, np.nan)
    if not len(given):
        return times
    calendar = given[0].calendar
    if origin is None:
        raise InputError(f"its times are dates, so give the `origin`: the date of time 0, as origin='{given[0]}'")
    try:
        with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
            seconds = cftime.date2num(given, f"seconds since {_iso(str(origin))}", calendar)
    except (ValueError, TypeError):
        raise InputError(
            f"the origin must be a date of the {calendar} calendar, such as '2021-06-01', not {origin!r}"
        ) from None
    times[known] = seconds / _seconds_in(unit, calendar)
    return times


def times(values: Any, time: "xr.DataArray", origin: Any, unit: str) -> Floats:
    """Numbers of the variable `time`, or of its bounds, in a model's unit. Without a unit they are in the model's."""
    if counts_from_date(time):
        return elapsed(dates(values, time, use_cftime=True), origin, unit)
    return np.asarray(values, dtype=float) * time_scale(attribute(time, "units"), unit)


def time_scale(stated: str, unit: str) -> float:
    """The size of a stated unit of time in a model's unit."""
    if stated in ("1", "-"):
        return 1.0
    try:
        return conversion(stated.lower(), unit.lower()).scale
    except InputError as error:
        raise InputError(f"{error}; to take the times as they are, give the model time_unit={stated!r}") from None


def time_method(array: "xr.DataArray", time: "xr.DataArray") -> str:
    """What a variable is of its interval of time, such as "mean" or "point"; "" if it does not say (section 7.3)."""
    methods = re.sub(r"\([^()]*\)", "", attribute(array, "cell_methods"))
    names = "|".join(re.escape(str(name)) for name in ("time", time.name, *time.dims))
    stated = re.findall(rf"\b(?:{names}): *(?:\w+: *)*(\w+)", methods)
    return stated[-1].lower() if stated else ""


def time_bounds(dataset: "xr.Dataset", time: Hashable) -> tuple["xr.Variable", "xr.Variable"] | None:
    """The starts and ends of the intervals of a time coordinate, in its unit; None if it has none (section 7.1)."""
    name = attribute(dataset[time], "bounds")
    if name in dataset.variables:
        edges = masked(dataset[name])
        across = set(edges.dims) - set(dataset[time].dims)
        return edges.min(across), edges.max(across)
    ends = dataset.variables[time].to_base_variable()
    if is_from_gotm(dataset) and ends.ndim == 1:
        # GOTM writes a mean when its interval ends, and the initial values as the first record.
        return ends.isel({ends.dims[0]: np.maximum(np.arange(ends.size) - 1, 0)}), ends
    return None


def is_from_gotm(dataset: "xr.Dataset") -> bool:
    """Whether GOTM's library for output wrote it, as it does for GETM and FABM's drivers too."""
    return bool(re.match(r"file created by (flexout|the GOTM output_manager)", str(dataset.attrs.get("comment", ""))))


def is_vertical(array: "xr.DataArray") -> bool:
    return bool(attribute(array, "positive")) or attribute(array, "axis") == "Z" or array.name in VERTICAL_NAMES


def depths(dataset: "xr.Dataset", name: Hashable, time: Hashable | None) -> "xr.Variable":
    """A vertical coordinate as distances below the surface: in metres, if it has a unit of length (section 4.3).

    GOTM's heights count from the mean level, and move with the surface. That is the top of `zi`, or `zeta`.
    """
    coordinate = dataset[name]
    levels = masked(coordinate).to_base_variable().astype(float)
    moves = time is not None and bool(set(dataset[time].dims) & set(levels.dims))
    if name in ("z", "zi") and moves and attribute(coordinate, "positive").lower() != "down":
        if "zi" in dataset.dims and "zi" in dataset.variables:
            levels = levels - masked(dataset["zi"]).max("zi")
        elif "zeta" in dataset.variables:
            levels = levels - masked(dataset["zeta"])
        elif is_from_gotm(dataset) and (levels != levels[{dataset[time].dims[0]: 0}]).any():
            raise InputError("its levels move, but it does not say where the surface is; have GOTM write zeta too")
    usual = "up" if (levels < 0).sum() > (levels > 0).sum() else "down"
    upward = (attribute(coordinate, "positive").lower() or usual) == "up"
    return (0 - levels if upward else levels) * (metres_in(coordinate) or 1.0)


def metres_in(coordinate: "xr.DataArray") -> float | None:
    """The size of its unit; None if that is no length."""
    try:
        return conversion(attribute(coordinate, "units").lower(), "m").scale
    except InputError:
        return None
