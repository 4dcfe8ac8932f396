"""The depths of samples, in metres below the surface."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.data.columns import MAPPING, Table
from planktune.data.numbers import is_text, numbers
from planktune.data.units import conversion

MIDDLE_LATITUDE = 45.0  # at any other, a depth differs by less than 0.3%
DECIBARS = r"(?i)db|dbars?|decibars?(=.*)?"
SEA_FLOOR = r"(?i)bot(tom|\.)?|(sea ?)?(floor|bed)"
OF_SAMPLE = r"(?i)(sampl\w*|bottle|ctd|niskin)[_. ]?depth|depth[_. ]?(of )?sampl\w*|ctdprs|press?(ure)?"


def depth_at(pressure: Floats, latitude: Any = MIDDLE_LATITUDE) -> Floats:
    """From the sea's pressure in decibars, by Fofonoff and Millard (1983). A sensor's offset above 0 is the surface."""
    pressure = np.where((pressure < 0) & (pressure > -5), 0.0, pressure)
    sine_squared = np.sin(np.radians(latitude)) ** 2
    gravity = 9.780318 * (1 + (5.2788e-3 + 2.36e-5 * sine_squared) * sine_squared) + 1.092e-6 * pressure
    return np.polyval([-1.82e-15, 2.279e-10, -2.2512e-5, 9.72659, 0], pressure) / gravity


def depths(table: Table, name: str) -> Floats:
    """A column of lengths or of decibars, in metres below the surface."""
    column = table.columns[name]
    if re.fullmatch(SEA_FLOOR, column.unit):
        raise InputError(
            f"{table.name}: {column.header} is that of the sea floor. Map 'depth' to the sample's; or, if there is "
            f"none, {MAPPING}{{'depth': None}}"
        )
    values = numbers(replace(table, missing=[code for code in table.missing if code != 0]), name)
    if re.fullmatch(DECIBARS, column.unit):
        values = depth_at(values)
    else:
        try:
            values = values * conversion(column.unit.lower(), "m").scale
        except InputError as error:
            raise InputError(f"{table.name}, {name}: {error}; read the table with units={{'depth': 'm'}}") from None
    if (values < 0).any():
        where = table.where(int(np.argmax(values < 0)))
        if np.sum(values > 0) > np.sum(values < 0):
            raise InputError(
                f"{where}: this depth is above the surface. Correct it, or leave such rows out by a range of their "
                "column, as in keep={'depth': (0, None)}"
            )
        raise InputError(f"{where}: depths count downward; {MAPPING}{{'depth': {f'-({column.header})'!r}}}")
    return values


def refuse_sea_floor(table: Table) -> None:
    """Refuse a column `depth` that lies well below another one that is named as the sample's depth or pressure."""
    for other in [name for name in table.columns if re.fullmatch(OF_SAMPLE, name) and not is_text(table, name)]:
        if (name := table.find("depth")) is None or table.columns[other].spare:
            continue
        try:
            floor = depths(table, name)
            sample = depths(table, other)
        except InputError:  # the air's pressure, say. A fault in the depths themselves is raised when they are read
            continue
        known = ~np.isnan(floor + sample)
        if 2 * np.sum(floor[known] > 1.2 * sample[known] + 2) > known.sum():
            raise InputError(
                f"{table.name}: {name} lies well below {other}, so it may be the sea floor. If so, "
                f"{MAPPING}{{'depth': {other!r}}}; if not, with columns={{'depth': {name!r}}}"
            )
