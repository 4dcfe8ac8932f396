"""The coordinates of model output, recognised by the CF conventions or by their usual names."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.data.units import conversion

if TYPE_CHECKING:
    import xarray as xr

EPOCH = np.datetime64("1970-01-01")
DAY = np.timedelta64(1, "D")
YEAR = 365.0
MONTH_STARTS = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365)
NAMES = {
    "time": r"t|(\w+_)?time(_counter|_centered|\d)?",
    "depth": r"z|z_[tl]|zt|lev|olevel|st_ocean|depth\w?",
    "latitude": r"(nav_|[tu])?lat(itude)?(_rho)?|yt_ocean",
    "longitude": r"(nav_|[tu])?lon(g|gitude)?(_rho)?|xt_ocean",
}
TERRAIN = r"ocean_(double_)?s(igma)?_"
UNITS = {"latitude": r"degrees?_?(north|n)", "longitude": r"degrees?_?(east|e)"}


def find(dataset: "xr.Dataset", array: "xr.DataArray", role: str) -> "xr.DataArray | None":
    """The coordinate of `array` that has this role. One that the variable names goes before others in the file."""
    named = str(array.encoding.get("coordinates") or array.attrs.get("coordinates", "")).split()
    for key in [*named, *array.dims, *array.coords, *dataset.variables]:
        if key not in dataset.variables or key == array.name or not set(dataset[key].dims) <= set(array.dims):
            continue
        candidate = dataset[key]
        if role == "depth" and (key not in array.coords or candidate.ndim > 1):
            continue  # the depth of the sea floor, or that of the mixed layer
        if role == "time" and key not in (*array.coords, "time") and not is_dated(candidate):
            continue  # such as T, the temperature
        if _has_role(candidate, role, is_dimension=key in array.dims):
            return candidate
    return None


def _has_role(candidate: "xr.DataArray", role: str, is_dimension: bool) -> bool:
    """By its name, or by the attributes of chapter 4 of the CF conventions."""
    attrs = candidate.attrs
    if re.fullmatch(NAMES[role], str(candidate.name), re.IGNORECASE) or attrs.get("standard_name") == role:
        return True
    if role == "depth":
        return attrs.get("axis") == "Z" or "positive" in attrs
    if role == "time":
        return is_dimension and (attrs.get("axis") == "T" or is_dated(candidate))
    return bool(re.fullmatch(UNITS[role], str(attrs.get("units", "")), re.IGNORECASE))


def is_dated(time: "xr.DataArray") -> bool:
    """Whether it holds NumPy's dates, or those of cftime, which have a model's own calendar."""
    return time.dtype.kind == "M" or hasattr(next(iter(time.to_numpy().flat), None), "calendar")


def in_numbers(role: str, values: "xr.DataArray", coordinate: "xr.DataArray") -> Floats:
    """The values of a coordinate, or of its bounds. Dates become days since 1970, and depths metres downward."""
    if role == "time" and is_dated(values):
        return _days(values)
    if values.dtype.kind not in "fiu":
        raise InputError(f"the model's {role}, {coordinate.name}, must be numbers")
    numbers = values.to_numpy().astype(float)
    if role != "depth":
        return numbers
    unit = str(coordinate.attrs.get("units", "m"))
    try:
        if "formula_terms" in coordinate.attrs or re.match(TERRAIN, str(coordinate.attrs.get("standard_name"))):
            raise InputError("they follow the terrain")
        scale = conversion(unit.lower() or "1", "m").scale
    except InputError as error:
        raise InputError(
            f"the levels {coordinate.name} are not depths ({error}); interpolate the output to depths"
        ) from None
    points_upward = coordinate.min() < 0 and coordinate.max() <= -coordinate.min()
    return -numbers * scale if points_upward else numbers * scale


def _days(dates: "xr.DataArray") -> Floats:
    """In a model's own calendar, a date keeps its month, and the share of that month which has passed."""
    if dates.dtype.kind == "M":
        return (dates.to_numpy() - EPOCH) / DAY
    parts = dates.dt
    month = ((parts.year - 1970) * 12 + parts.month - 1).to_numpy().astype("datetime64[M]")
    first, last = _month_edges(month)
    passed = parts.day - 1 + (parts.hour + (parts.minute + parts.second / 60) / 60) / 24
    return first + (last - first) * (passed / parts.days_in_month).to_numpy()


def _month_edges(month: Any) -> tuple[Floats, Floats]:
    """The start of each month and of the next, in days since 1970."""
    start = month.astype("datetime64[D]")
    end = (month + 1).astype("datetime64[D]")
    return (start - EPOCH) / DAY, (end - EPOCH) / DAY


def as_dates(days: Floats) -> Any:
    return EPOCH + np.round(days * 86400).astype("timedelta64[s]")


def day_of_year(days: Floats) -> Floats:
    """In a year of 365 days, so that every month starts at the same number in all years."""
    month = as_dates(days).astype("datetime64[M]")
    first, last = _month_edges(month)
    return np.interp(month.astype(int) % 12 + (days - first) / (last - first), np.arange(13), MONTH_STARTS)
