"""Times in a model's unit, from numbers or from dates."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.data import cf
from planktune.data.columns import MAPPING, Column, Table, ending_above, label
from planktune.data.dates import elapsed_seconds, holds_dates, is_elapsed, join_date_and_time
from planktune.data.names import DATE
from planktune.data.numbers import numbers
from planktune.data.units import conversion

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800, "year": 31557600}
ZONE = re.compile(r"(?m):\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$")


@dataclass(frozen=True)
class Clock:
    """`origin` is the date of time 0, and `date_format` a strptime format for dates that can be read two ways."""

    unit: str = "day"
    origin: Any = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        """`Day` and `days` are `day`."""
        singular = str(self.unit).casefold().removesuffix("s")
        if singular in SECONDS:
            object.__setattr__(self, "unit", singular)

    def read(self, table: Table) -> Floats:
        """The times in a table's time column, none of them blank."""
        table.date_format = self.date_format
        join_date_and_time(table)
        name = table.find("time")
        if name is None:
            names = [*table.left_out, *table.columns]
            raise InputError(
                f"{table.name} has no header with a time column, among {names!s:.600}. Name that column "
                f"'time', 'day' or 'date', or {MAPPING}{{'time': NAME}}"
            )
        times = self.read_column(table, name)
        if (is_blank := np.isnan(times)).any():
            row = int(is_blank.argmax())
            ending = ending_above(table.rows[row]) if row and table.is_file else ""
            raise InputError(f"{table.where(row)}: {name} is blank. Fill it in, or remove the row{ending}")
        return times

    def read_ends(self, table: Table, times: Floats) -> Floats | None:
        """The ends of the intervals that start at `times`, with NaN for blanks; or None if there are none."""
        if (name := table.find("until")) is None:
            return None
        table.columns[name].unit = table.columns[name].unit or table.columns[table.find("time") or ""].unit
        ends = self.read_column(table, name)
        if (is_reversed := ends < times).any():
            row = int(is_reversed.argmax())
            raise InputError(f"{table.where(row)}: the interval ends ({name}) before it starts; correct it")
        return None if np.isnan(ends).all() else ends

    def read_column(self, table: Table, name: str) -> Floats:
        """A column of times or dates, with NaN for blanks."""
        column = table.columns[name]
        if column.kind == "m":
            return column.cells / np.timedelta64(self._seconds(), "s")
        if is_elapsed(column) and not self.date_format:
            return elapsed_seconds(table, name) / self._seconds()
        if any(map(label, column.cells)) and self.holds_dates(column):
            return self._from_dates(table, name)
        times = numbers(replace(table, missing=()), name)
        if np.isnan(times).all():
            return times
        if column.unit == DATE:
            raise InputError(
                f"{table.where(0)}: {name} holds numbers. For dates such as 20210601, give date_format='%Y%m%d'; "
                "format a spreadsheet's serial numbers as dates; for times, call the column 'time'"
            )
        try:
            return times * conversion(column.unit.lower(), self.unit).scale
        except InputError as error:
            raise InputError(
                f"{table.name}, {name}: {error}; read the table with units={{'time': {self.unit!r}}}"
            ) from None

    def unit_of(self, table: Table) -> str | None:
        """The unit of the times that were read from a table, or None if they are bare numbers."""
        column = table.columns[table.find("time") or ""]
        has_unit = column.unit or column.kind == "m" or is_elapsed(column) or self.holds_dates(column)
        return self.unit if has_unit else None

    def holds_dates(self, column: Column) -> bool:
        return bool(self.date_format) or holds_dates(column)

    def _seconds(self) -> int:
        if self.unit not in SECONDS:
            raise InputError(f"the model's time unit is {self.unit!r}, so times must be numbers in a column 'time'")
        return SECONDS[self.unit]

    def _from_dates(self, table: Table, name: str) -> Floats:
        import pandas as pd

        column = table.columns[name]
        if self.origin is None:
            raise InputError(
                f"{table.where(0)}: {label(column.cells[0])!r} is a date; say when time 0 is, as origin='2021-06-01'"
            )
        if cf.has_calendar(column.cells[0]):
            return cf.elapsed(column.cells, self.origin, self.unit)
        try:
            origin = pd.to_datetime(str(self.origin), format="ISO8601")
        except ValueError:
            raise InputError(f"the origin must be a date such as '2021-06-01', not {self.origin!r}") from None
        step = pd.Timedelta(seconds=self._seconds())
        if column.kind == "M" and origin.tzinfo is None:
            return np.asarray((pd.DatetimeIndex(column.cells) - origin) / step, dtype=float)
        texts = list(map(str.strip if table.separator else label, column.cells))
        lengths = np.fromiter(map(len, texts), int, len(texts))
        filled = lengths > 0

        def refusal(which: Any, reason: str) -> InputError:
            return InputError(f"{table.where(which)}: {texts[which]!r:.60} {reason}")

        expected_zones = 0 if origin.tzinfo is None else filled.sum()
        if len(ZONE.findall("\n".join(texts))) != expected_zones:
            odd = next(i for i, text in enumerate(texts) if text and bool(ZONE.search(text)) == (origin.tzinfo is None))
            raise refusal(odd, f"and the origin {self.origin} do not both have a time zone; state it for all, or none")
        try:
            forms = self._formats(next(filter(None, texts), ""))
            readings = [pd.to_datetime(texts, format=form, utc=True, errors="coerce") for form in forms]
        except (ValueError, re.error) as error:
            raise InputError(f"the date_format {self.date_format!r} cannot be used: {error}") from None
        # ISO 8601 lets a bare year or month pass for its first day.
        least_length = 8 if forms == ["ISO8601"] else 0
        short = lengths < least_length
        unread = [(dates.isna() | short) & filled for dates in readings]
        complete = [dates for dates, failed in zip(readings, unread, strict=True) if not failed.any()]
        if not complete:
            raise refusal(
                max(failed.argmax() for failed in unread),
                "cannot be read as a date like the others; correct it, or give a date_format such as '%d/%m/%y'",
            )
        if not complete[0].equals(complete[-1]):
            raise refusal(
                ((complete[0] != complete[-1]) & filled).argmax(),
                "may have the day or the month first; read the table with a date_format such as '%d/%m/%Y'",
            )
        elapsed = complete[0] - (origin if origin.tzinfo else origin.tz_localize("UTC"))
        return np.asarray(elapsed / step, dtype=float)

    def _formats(self, first: str) -> list[str]:
        from pandas.tseries.api import guess_datetime_format

        if self.date_format:
            return [self.date_format]
        if re.match(r"\d{4}[-/. ]\d", first):
            return ["ISO8601"]
        if half := re.search(r"(?i)(?<=\d) ?[ap]m$", first):  # pandas guesses only some of these
            forms = self._formats(first[: half.start()])
            return [form if form == "ISO8601" else form.replace("%H", "%I") + half[0][:-2] + "%p" for form in forms]
        with warnings.catch_warnings(action="ignore"):  # it warns where `dayfirst` cannot hold
            guesses = [guess_datetime_format(first, dayfirst=dayfirst) or "ISO8601" for dayfirst in (False, True)]
        # May is both a full and a short name, so the first date does not show which the others have.
        return list(dict.fromkeys(form for guess in guesses for form in (guess, guess.replace("%B", "%b"))))
