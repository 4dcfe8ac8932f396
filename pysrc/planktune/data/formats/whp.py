"""WHP-Exchange, the bottle and CTD files of CCHDO: a stamp, comments, names, units, rows and END_DATA."""

import re

from planktune.core.exceptions import InputError
from planktune.data.columns import Rating, Table, Verdict
from planktune.data.flags import WOCE
from planktune.data.formats import parts

MISSING = -999.0
UNITS = {"ITS-90": "°C", "IPTS-68": "°C", "DEG C": "°C", "METERS": "m"}
FLAG = "_FLAG_W"
BOTTLE = dict.fromkeys("1259", Verdict.GOOD) | dict.fromkeys("34678", Verdict.POOR)  # it leaked, or closed wrongly
BOOKKEEPING = ("EXPOCODE", "SECT_ID", "CASTNO", "SAMPNO", "BTLNBR", "CTDRAW", "CTDNOBS")


def declares(top: list[str]) -> bool:
    below = [line for line in top[1:] if not line.lstrip('"').startswith("#")]  # comments may fill all of `top`
    has_station = not below or any("STNNBR" in line.upper() for line in below)
    return bool(re.match(r'"?(BOTTLE|CTD)\b\W*(\d{8}|[^,;\t]*[,;\t]*$)', top[0])) and has_station


def read(name: str, lines: list[str]) -> Table:
    end = next((index for index, line in enumerate(lines) if line.lstrip(' "').startswith("END_DATA")), len(lines))
    rows = parts.rows_from(lines[:end], 1, parts.separator_of(lines[0]), ("#", '"#'))
    constants = {}  # a CTD file states its station, date and position once
    while rows and "=" in rows[0][1][0]:
        key, _, value = rows.pop(0)[1][0].partition("=")
        constants[key.strip()] = value.strip()
    if len(rows) < 2:
        raise InputError(f"{name}: a WHP-Exchange file needs a line of names, a line of units and its rows")
    number, names = rows.pop(0)
    units = rows.pop(0)[1] if rows[0][0] == number + 1 else []  # a line with no unit at all is an empty row
    table = parts.table_of(name, [key.upper() for key in names], rows, [UNITS.get(unit, unit) for unit in units])
    table.missing = [MISSING]
    table.declares_samples = True
    for key in constants.keys() - {"NUMBER_HEADERS"}:
        parts.add_constant(table, key, constants[key])
    _name_parts(table)
    _rate(table)
    return table


def _name_parts(table: Table) -> None:
    """DEPTH is that of the sea floor. The sample's follows from the pressure."""
    parts.rename(table, "DEPTH", "bottom depth")
    parts.rename(table, "STNNBR", "station")
    parts.set_aside(table, ["bottom depth", *BOOKKEEPING])
    if "CTDPRS" in table.columns:
        parts.add_depths(table, "CTDPRS", table.look_up("LATITUDE"))
    if "DATE" in table.columns:
        dates = parts.date_column(table, "DATE", "%Y%m%d")
        parts.add_times(table, dates, parts.time_of_day(table, table.look_up("TIME")), ["DATE", "TIME"])


def _rate(table: Table) -> None:
    for flag in table.columns:
        rated = flag.removesuffix(FLAG)
        if flag == f"BTLNBR{FLAG}":
            samples = [key for key in table.columns if f"{key}{FLAG}" in table.columns and not key.startswith("CTD")]
            table.ratings += [Rating(flag, key, BOTTLE) for key in {*samples, "BTLNBR"}]
        elif flag != rated:
            table.ratings.append(Rating(flag, "depth" if rated == "CTDPRS" else rated, WOCE))
