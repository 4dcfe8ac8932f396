"""The rows that the option `keep` chooses: by labels, or by a range of numbers or dates."""

import datetime
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.data.clock import SECONDS, ZONE, Clock
from planktune.data.columns import Table, label
from planktune.data.numbers import numbers

DAY = r"\d{4}-\d\d-\d\d"


def listed(items: Any) -> list[Any]:
    """One item, several or None, as a list."""
    if items is None:
        return []
    return list(items) if isinstance(items, Collection) and not isinstance(items, str) else [items]


def is_range_of_dates(wanted: Any) -> bool:
    return any(map(_is_date, _ends(wanted) or ()))


def kept(table: Table, name: str, wanted: Any) -> Table:
    """The rows in which the column `name` is as wanted."""
    if ends := _ends(wanted):
        low, high = ends
        inside = _within_dates if is_range_of_dates(wanted) else _within_numbers
        chosen = inside(table, name, low, high)
        reason = " ".join(f"{word} {label(end)}" for word, end in (("from", low), ("up to", high)) if end is not None)
    else:
        texts, index = table.labels(name, blanks=True)
        texts = [re.sub(r"T00:00:00(\.0+)?$", "", text) for text in texts]
        choices = [label(choice) for choice in listed(wanted)]
        if absent := set(choices) - set(texts):
            raise unknown(name, min(absent), texts, table.name)
        chosen = np.isin(texts, choices)[index]
        reason = " or ".join(choices)
    if len(chosen) and not chosen.any():
        raise InputError(f"{table.name}: `keep` leaves no row, as {name} is never {reason}")
    if not chosen.all():
        table.notes.append(f"{np.sum(~chosen)} rows of {table.title} are left out, as {name} is not {reason}.")
    return table.take(np.flatnonzero(chosen))


def _ends(wanted: Any) -> tuple[Any, Any] | None:
    """The ends of a range; or None for labels."""
    if isinstance(wanted, tuple) and len(wanted) == 2:
        are_labels = all(isinstance(end, str) for end in wanted) and not all(map(_is_date, wanted))
        return None if are_labels else wanted
    return None


def _is_date(end: Any) -> bool:
    return isinstance(end, datetime.date | np.datetime64) or (isinstance(end, str) and bool(re.match(DAY, end)))


def _within_numbers(table: Table, name: str, low: Any, high: Any) -> Mask:
    what = f"unless it is a date such as '2021-06-01', an end of the range of {name}"
    low = -np.inf if low is None else finite_number(low, what)
    high = np.inf if high is None else finite_number(high, what)
    values = numbers(table, name)
    return (low <= values) & (values <= high)


def _within_dates(table: Table, name: str, low: Any, high: Any) -> Mask:
    """An upper end without a time of day takes in its whole day."""
    if not all(end is None or _is_date(end) for end in (low, high)):
        raise InputError(f"the ends of the range of {name} must both be dates such as '2021-06-01', or None")
    if not Clock(date_format=table.date_format).holds_dates(table.columns[name]):
        raise InputError(
            f"{table.name}: `keep` gives dates for {name}, which holds none. Give a range of numbers; or, for dates "
            "such as 20210601, read the table with date_format='%Y%m%d'"
        )
    zone = ZONE.search("\n".join(table.labels(name, blanks=True)[0][:2]))

    def seconds_after(end: Any) -> Floats:
        """An end without a time zone is in that of the first date."""
        if zone and not ZONE.search(str(end)):
            midnight = "T00:00" if re.fullmatch(DAY, str(end)) else ""
            end = f"{end}{midnight}{re.sub(r'^:[0-9.]+ ?', '', zone[0]).replace('UTC', 'Z').replace('GMT', 'Z')}"
        return Clock("second", end, table.date_format).read_column(table, name)

    chosen = np.ones(len(table.rows), dtype=bool)
    if low is not None:
        chosen &= seconds_after(low) >= 0
    if high is not None:
        chosen &= seconds_after(high) < SECONDS["day"] if re.fullmatch(DAY, str(high)) else seconds_after(high) <= 0
    return chosen
