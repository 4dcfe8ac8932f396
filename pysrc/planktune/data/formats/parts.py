"""What the readers of formats share."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from planktune.core.exceptions import InputError
from planktune.data.columns import Column, Table, named_columns
from planktune.data.depths import MIDDLE_LATITUDE, depth_at
from planktune.data.names import DATE
from planktune.data.numbers import numbers

Row = tuple[int, list[str]]  # a line's number, and its cells


def separator_of(header: str) -> str:
    """A tab, unless a spreadsheet has saved the file with another separator."""
    return "\t" if "\t" in header else max(",;", key=header.count)


def split(line: str, separator: str | None) -> list[str]:
    """The cells of a line. Without a separator, any white space is one."""
    cells = line.split(separator)
    if separator and (line.startswith('"') or f'{separator}"' in line) and line.count('"') % 2 == 0:
        cells = next(csv.reader([line], delimiter=separator))
    return [cell.strip() for cell in cells]


def rows_from(
    lines: Sequence[str], first: int, separator: str | None, comment: str | tuple[str, ...] = ()
) -> list[Row]:
    """The rows from the index `first` on, without empty ones and comments."""
    numbered = enumerate(lines[first:], first + 1)
    rows = ((number, split(line, separator)) for number, line in numbered if not line.startswith(comment))
    return [(number, cells) for number, cells in rows if any(cells)]


def table_of(name: str, headers: Sequence[str], rows: Sequence[Row], units: Sequence[str] = ()) -> Table:
    """A table with a column for each header that is not empty."""
    width = max((index + 1 for index, header in enumerate(headers) if header), default=0)
    for number, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{name}, line {number}: the row has {len(cells)} cells, but the table has {width} columns"
            )
    columns = (
        (header, [cells[index] for _, cells in rows], units[index] if index < len(units) else "")
        for index, header in enumerate(headers)
        if header
    )
    return Table(name, named_columns(name, columns), [number for number, _ in rows], "line", "\t")


def set_aside(table: Table, names: Iterable[str]) -> None:
    """Those of these columns that the table has are read only if they are asked for."""
    for name in names:
        if key := table.look_up(name):
            table.columns[key].spare = True


def rename(table: Table, old: str, new: str) -> None:
    """The column still answers to its header."""
    table.columns = {new if key == old else key: column for key, column in table.columns.items()}


def add_constant(table: Table, name: str, text: str, unit: str = "") -> None:
    table.columns[name] = Column([text] * len(table.rows), name, unit)


def parse_dates(table: Table, texts: Sequence[str], form: str) -> Any:
    """One date a row, by a strptime format."""
    import pandas as pd

    dates = pd.to_datetime(list(texts), format=form, errors="coerce")
    if dates.hasnans:
        row = int(dates.isna().argmax())
        raise InputError(f"{table.where(row)}: {texts[row]!r:.60} is no date of the form {form}; correct it")
    return dates.to_numpy().astype("M8[s]")


def date_column(table: Table, name: str, form: str) -> Any:
    """Turn a column's texts into dates, and give them."""
    column = table.columns[name]
    column.cells = parse_dates(table, column.cells, form)
    column.unit = DATE
    return column.cells


def time_of_day(table: Table, name: str | None) -> Any:
    """Seconds since midnight, from hhmm or hh:mm:ss. Where a row has no such time, its date stands alone."""
    if name is None:
        return np.zeros(len(table.rows))
    texts, index = table.labels(name, blanks=True)
    seconds = np.array([_seconds(text) for text in texts], dtype=float)[index]
    if len(unknown := np.flatnonzero(np.isnan(seconds))):
        table.notes.append(
            f"{name} is no time of day in {len(unknown)} rows ({table.some_rows(unknown)}), which get the date alone."
        )
    return np.nan_to_num(seconds)


def _seconds(text: str) -> float:
    if parts := re.fullmatch(r"([01]?\d|2[0-4]):?([0-5]\d)(?::([0-5]\d(?:\.\d*)?))?", text.zfill(4)):
        return 3600 * int(parts[1]) + 60 * int(parts[2]) + float(parts[3] or 0)
    return np.nan


def add_times(table: Table, dates: Any, seconds: Any, sources: Iterable[str]) -> None:
    """Give the table its time, as the column `datetime`, in place of the columns that it is made from."""
    set_aside(table, sources)
    times = dates + np.round(1000 * np.asarray(seconds)).astype("m8[ms]")
    table.columns["datetime"] = Column(times, "datetime", DATE)


def add_depths(table: Table, pressure: str, latitude: str | None) -> None:
    """Give the table the column `depth`, from its pressures in decibars."""
    degrees = np.nan_to_num(numbers(table, latitude), nan=MIDDLE_LATITUDE) if latitude else MIDDLE_LATITUDE
    depths = depth_at(numbers(table, pressure), degrees)
    table.columns["depth"] = Column(depths, "depth", "m")
    table.columns[pressure].spare = True
    table.notes.append(f"The depths of {table.title} are worked out from {pressure}.")
