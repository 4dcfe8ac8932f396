"""Times that are spread over several columns, and elapsed times such as 36:15:00."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.data.columns import MAPPING, Column, Table, ending_above, label
from planktune.data.names import DATE, mentions, role_of
from planktune.data.numbers import numbers

TIME_OF_DAY = ("hour", "minute", "second")
CALENDAR = ("year", "month", "doy")  # unlike `day` and `hour`, these are no times of an experiment
PARTS = (*CALENDAR, "day", *TIME_OF_DAY)
MIDNIGHT = r"[T ]00:00:00(\.0+)?$"
ELAPSED = r"(?:(\d+)(?:\.| days?,? ))?(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?"  # days, hours, minutes and seconds
DAY = 86400


def _first(column: Column) -> str:
    return next(filter(None, map(label, column.cells)), "")


def holds_dates(column: Column) -> bool:
    first = _first(column)
    is_number = re.fullmatch(r"[-+−]?[\d.,]*[eE][-+]?\d+", first)
    return bool(re.search(r"\w[-/. ]+\w+[-/., ]+\d", first)) and not is_number and not is_elapsed(column)


def is_elapsed(column: Column) -> bool:
    first = _first(column)
    return ":" in first and bool(re.fullmatch(ELAPSED, first))


def elapsed_seconds(table: Table, name: str) -> Floats:
    """From h:mm:ss. Two numbers alone are hours and minutes or minutes and seconds, as the column's unit says."""
    texts, index = table.labels(name, blanks=True)
    unit = table.columns[name].unit.lower()
    seconds = np.full(len(texts), np.nan)
    for which, text in enumerate(texts):
        if not text:
            continue
        parts = re.fullmatch(ELAPSED, text)
        if parts is None or not (parts[4] or unit.startswith(("h", "m"))):
            raise _not_elapsed(table, name, int(np.argmax(index == which)), is_short=parts is not None)
        seconds[which] = DAY * int(parts[1] or 0) + 3600 * int(parts[2]) + 60 * int(parts[3])
        if parts[4]:
            seconds[which] += float(parts[4].replace(",", "."))
        elif unit.startswith("m"):
            seconds[which] /= 60
    seconds = seconds[index]
    if np.nanmax(seconds) < DAY and (earlier := seconds < seconds[0] - DAY / 2).any():
        raise InputError(
            f"{table.where(int(earlier.argmax()))}: {name} seems to pass midnight, so it is a time of day and not the "
            "time since the start. Add a column 'date'; or, if it is elapsed time, sort the rows by it"
        )
    return seconds


def _not_elapsed(table: Table, name: str, row: int, is_short: bool) -> InputError:
    start = f"{table.where(row)}: {name} is {label(table.columns[name].cells[row])!r:.60}"
    if is_short:
        return InputError(
            f"{start}. For hours and minutes, read the table with units={{'time': 'h'}}; for minutes and seconds, "
            "with units={'time': 'min'}"
        )
    ending = ending_above(table.rows[row]) if table.is_file else ""
    return InputError(f"{start}, and not h:mm:ss like the others. Correct it{ending}")


def joined_times(table: Table, names: list[str]) -> Column:
    """One column of dates: from a date, or a year, a month and a day, and then a time or an hour and so on.

    Two numbers are a year and its day. For a stated `date_format` to read, the parts are only joined by spaces.
    """
    parts = []
    for name in names:
        texts, index = table.labels(name)
        parts.append(np.array([re.sub(MIDNIGHT, "", text) for text in texts], dtype=object)[index])
    if len(names) == 2 and not table.date_format and all(re.fullmatch(r"\d{4}", year) for year in set(parts[0])):
        return _from_day_of_year(table, names)
    size = 1 if holds_dates(table.columns[names[0]]) else 3  # of the date
    if names[size:] and not table.date_format and all(re.fullmatch(r"[\d.,]+", cell) for cell in parts[size][:1]):
        parts[size:] = [_clock_times(table, names[size:])]
    cells = [" ".join(row) for row in zip(*parts, strict=True)]
    return Column(cells, " and ".join(names), DATE)


def _from_day_of_year(table: Table, names: list[str]) -> Column:
    """The first of January is day 1, and its noon 1.5."""
    years, days = (numbers(table, name) for name in names)
    if "month" in names[1].casefold() or not np.all((days >= 1) & (days < 367)):
        raise InputError(
            f"{table.name}: beside {names[0]} alone, {names[1]} must be the day of the year, from 1 to 366"
        )
    dates = (years - 1970).astype(int).astype("M8[Y]") + np.round((days - 1) * DAY).astype("m8[s]")
    return Column(dates, " and ".join(names), DATE)


def _clock_times(table: Table, names: list[str]) -> Any:
    """As hh:mm:ss, from hours, minutes and seconds; or from one column of hhmm, which has numbers above 24."""
    values = [numbers(table, name) for name in names[:3]]
    if len(values) == 1 and values[0].max() > 24 and np.all(values[0] % 100 < 60):
        values = list(np.divmod(values[0], 100))
    seconds = np.round(sum(part * size for part, size in zip(values, (3600, 60, 1), strict=False)))
    if (outside := ~((seconds >= 0) & (seconds < DAY))).any():
        raise InputError(f"{table.where(int(outside.argmax()))}: {' and '.join(names)} is no time from 0:00 to 23:59")
    return np.array(
        [f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}" for second in seconds.astype(int)], object
    )


def join_date_and_time(table: Table) -> None:
    """Make one column of a `date` and a `time` of day."""
    date = table.look_up("date")
    time = table.look_up("time")
    if not (date and time and len(table.rows)) or table.columns[date].spare:
        return
    if re.match(r"\d\d?:\d\d", label(table.columns[time].cells[0])):
        table.columns[date].cells = joined_times(table, [date, time]).cells
        del table.columns[time]


def _parts(table: Table, taken: Collection[str]) -> dict[str, str]:
    """The columns for the year, the month and so on, but for those that the texts `taken` put to another use."""
    parts = {part: name for part in PARTS if (name := table.look_up(part)) and not table.columns[name].spare}
    return {part: name for part, name in parts.items() if not any(mentions(text, name) for text in taken)}


def set_aside_date_parts(table: Table, taken: Collection[str]) -> None:
    """Where the time is mapped to a full date, its year and month are no variables."""
    for part, name in _parts(table, taken).items():
        if part in CALENDAR:
            table.columns[name].spare = True


def settle_date_parts(table: Table, taken: Collection[str]) -> None:
    """Where a full date stands beside its year, month and day, the date counts. It gains the hour if it has none.

    `taken` are texts that name the columns which the user has put to another use.
    """
    parts = _parts(table, taken)
    if not parts.keys() & CALENDAR:
        return
    times = [name for name, column in table.columns.items() if role_of(name) == "time" and not column.spare]
    dates = [name for name in times if name not in parts.values() and holds_dates(table.columns[name])]
    dates = dates or [name for name in times if table.columns[name].unit == DATE]
    time_of_day = [parts[part] for part in TIME_OF_DAY if part in parts and "hour" in parts]
    if not dates and {"month", "day"} <= parts.keys():
        spec = [parts.get("year", "year"), parts["month"], parts["day"], *time_of_day]
        raise InputError(
            f"{table.name}: 'day' may be the day of the month. If so, {MAPPING}{{'time': {spec}}} and an origin; if "
            "not, with columns={'time': 'day'}"
        )
    if not dates:
        return
    date = table.columns[dates[0]]
    has_time = any(":" in re.sub(MIDNIGHT, "", text) for text in table.labels(dates[0], blanks=True)[0])
    if time_of_day and not has_time and len(times) == 2 + ("day" in parts):
        date.cells = joined_times(table, [dates[0], *time_of_day]).cells
    for name in parts.values():
        table.columns[name].spare = True


def refuse_lost_date(table: Table, unused: Mapping[str, Column]) -> None:
    """A time such as 06:30:00 beside a date that is left out is a time of day."""
    if not unused or (time := table.find("time")) is None or not is_elapsed(table.columns[time]):
        return
    for name, column in unused.items():
        if holds_dates(column) and len(set(map(label, column.cells))) > 1:
            mapping = {"time": [name, table.columns[time].header]}
            raise InputError(
                f"{table.name}: {time} may be the time of day on {name}. If so, {MAPPING}{mapping}; if it is the time "
                f"since the start, with ignore=[{name!r}]"
            )
