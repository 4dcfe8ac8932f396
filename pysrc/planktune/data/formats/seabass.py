"""NASA's SeaBASS: lines of /key=value, which give the fields, their units and the codes, and then the rows."""

import re

import numpy as np

from planktune.core.exceptions import InputError, unknown
from planktune.data.columns import Table
from planktune.data.formats import parts
from planktune.data.numbers import numbers

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": None, "space": None}
UNITS = {"none": "", "unitless": "", "degreesc": "°C"}
CENSORED = {"below_detection_limit": "<LOD", "above_detection_limit": ">"}
SECONDS = {"hour": 3600, "minute": 60, "second": 1}
TIME_FIELDS = ("date", "time", "year", "month", "day", "sdy", "jd", *SECONDS)
BOOKKEEPING = ("sample", "bottle", "water_depth")


def declares(top: list[str]) -> bool:
    return top[0].lower().startswith("/begin_header")


def read(name: str, lines: list[str]) -> Table:
    end = next((index for index, line in enumerate(lines) if line.lower().startswith("/end_header")), 0)
    entries = (line[1:].partition("=") for line in lines[:end] if line.startswith("/"))
    header = {key.strip().lower(): value.partition("!")[0].strip("\t, ") for key, _, value in entries}
    if "fields" not in header:
        raise InputError(f"{name}: a SeaBASS header needs the lines /fields= and /end_header")
    delimiter = header.get("delimiter", "space").lower()
    if delimiter not in SEPARATORS:
        raise unknown("delimiter", delimiter, SEPARATORS, name)
    units = [UNITS.get(unit.lower(), unit) for unit in parts.split(header.get("units", ""), ",")]
    rows = parts.rows_from(lines, end + 1, SEPARATORS[delimiter], "!")
    table = parts.table_of(name, parts.split(header["fields"], ","), rows, units)
    _decode(table, header)
    _add_times(table, header)
    _add_depths(table, header)
    parts.set_aside(table, BOOKKEEPING)
    return table


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _decode(table: Table, header: dict[str, str]) -> None:
    """Put what each code means in its place. -9999 and -9999.0 are one code. Where two are the same, it is missing."""
    meanings = {_number(header.get(key, "")): meaning for key, meaning in (CENSORED | {"missing": ""}).items()}
    meanings.pop(None, None)
    for column in table.columns.values():
        decoded = {cell: meanings.get(_number(cell), cell) for cell in set(column.cells)}
        column.cells = [decoded[cell] for cell in column.cells]


def _add_times(table: Table, header: dict[str, str]) -> None:
    """From whichever fields the file has for the time; or else all rows are from the header's start."""
    fields = {field: key for field in TIME_FIELDS if (key := table.look_up(field))}
    if "date" in fields:
        dates = parts.date_column(table, fields["date"], "%Y%m%d")
    elif {"year", "month", "day"} <= fields.keys():
        dates = parts.parse_dates(table, _joined(table, "year", "month", "day"), "%Y %m %d")
    elif {"year", "sdy"} <= fields.keys():
        dates = parts.parse_dates(table, _joined(table, "year", "sdy"), "%Y %j")
    elif "start_date" in header and header.get("end_date", header["start_date"]) == header["start_date"]:
        dates = parts.parse_dates(table, [header["start_date"]] * len(table.rows), "%Y%m%d")
        if not fields.keys() & {"time", "hour"}:
            parts.add_constant(table, "time", header.get("start_time", "").partition("[")[0])
            fields["time"] = "time"
    else:
        return
    if "time" in fields:
        seconds = parts.time_of_day(table, fields["time"])
    else:
        seconds = sum(np.nan_to_num(numbers(table, fields[unit])) * SECONDS[unit] for unit in SECONDS.keys() & fields)
    parts.add_times(table, dates, seconds, fields.values())


def _joined(table: Table, *fields: str) -> list[str]:
    columns = [table.columns[table.require(field)].cells for field in fields]
    return [" ".join(cells) for cells in zip(*columns, strict=True)]


def _add_depths(table: Table, header: dict[str, str]) -> None:
    if table.look_up("depth"):
        return
    if pressure := table.look_up("pressure"):
        parts.add_depths(table, pressure, table.look_up("lat"))
    elif re.fullmatch(r"\d+\.?\d*", header.get("measurement_depth", "")):
        parts.add_constant(table, "depth", header["measurement_depth"], "m")
