"""Ocean Data View's spreadsheets, as SeaDataNet and GEOTRACES publish them.

A station's columns come first, and are filled only in its first row. A column QV:SCHEME rates the one before it.
"""

import re
from itertools import pairwise

from planktune.data.columns import Column, Rating, Table
from planktune.data.flags import SCHEMES
from planktune.data.formats import parts
from planktune.data.names import DATE, split_unit

COMMENTS = ("//", '"//')
HEADER = r'(?i)"?Cruise\b[^\t;,]*[\t;,]"?Station\b.*(yyyy-mm-dd|mon/day/yr|QV:)'
DEPTH = r"(?i)(sampl\w+ )?depth( below.*)?|DEPH\w*|ADEPZZ01"
PRESSURE = r"(?i)pres\w*"
STATION = ("Cruise", "Type", "Bot. Depth")  # of a station's columns, those that all files have and no model uses


def declares(top: list[str]) -> bool:
    # The comments may be longer than what is looked at.
    return any(re.match(HEADER, line) for line in top) or all(line.startswith(COMMENTS) for line in top)


def read(name: str, lines: list[str]) -> Table:
    first = next((line for line in lines if re.match(HEADER, line)), lines[-1])
    separator = parts.separator_of(first)
    headers = [
        re.sub(r":(META|PRIMARY)VAR\b.*|:(FLOAT|DOUBLE)\b.*", "", cell) for cell in parts.split(first, separator)
    ]
    rows = parts.rows_from(lines, lines.index(first) + 1, separator, COMMENTS)
    for _, cells in rows:
        cells += [""] * (len(headers) - len(cells))  # empty cells at the end may be left off
    first_variable = _fill_stations(headers, rows)
    headers, ratings = _name_companions(headers)
    table = parts.table_of(name, headers, rows)
    for flag, rated, scheme in ratings:
        table.ratings.append(Rating(table.require(flag), rated and table.look_up(rated), SCHEMES.get(scheme)))
    of_station = [
        header for header in headers[:first_variable] if not re.match("(?i)station$|latitude|longitude", header)
    ]
    parts.set_aside(table, [*of_station, *STATION])
    _name_time(table)
    _name_depth(table)
    _name_stations(table)
    return table


def _fill_stations(headers: list[str], rows: list[parts.Row]) -> int:
    """Repeat a station's cells in its further rows. Gives the number of columns that belong to stations."""
    further = [cells for _, cells in rows[1:] if not any(cells[:2])]
    starts = [next(index for index, cell in enumerate(cells) if cell) for cells in further]
    rated = [index - 1 for index, header in enumerate(headers) if _is_flag(header)]
    size = min(starts, default=0) or next((index for index in rated if index > 5), 0)
    for (_, above), (_, cells) in pairwise(rows):
        if not any(cells[:2]):
            cells[:size] = above[:size]
    return size


def _is_flag(header: str) -> bool:
    return header.partition(":")[0].upper() in ("QV", "QF")


def _name_companions(headers: list[str]) -> tuple[list[str], list[tuple[str, str | None, str]]]:
    """Headers in which flags and errors name their variable; and each flag, what it rates and its scheme."""
    named = []
    ratings: list[tuple[str, str | None, str]] = []
    variable = ""
    for header in headers:
        if _is_flag(header):
            _, scheme, stated = [*header.split(":", 2), "", ""][:3]
            rated = None if stated.upper() == "SAMPLE" else stated or variable
            named.append(f"{split_unit(rated or 'sample')[0]} flag")
            if named.count(named[-1]) > 1:  # one variable in two units
                named[-1] += f" {len(named)}"
            ratings.append((named[-1], rated, scheme.upper() or "ODV"))
        elif header.upper().startswith("STANDARD_DEV"):
            named.append(f"{split_unit(variable)[0]}_sd")
        elif header.upper().startswith("INFOS"):
            named.append("")
        else:
            variable = header
            named.append(header)
    return named, ratings


def _name_time(table: Table) -> None:
    """A time series has a time for each sample, which goes before its station's."""
    keys = [key for key in table.columns if re.fullmatch(r"(?i)yyyy-mm-dd(.hh\S*)?|time_iso8601", key)]
    if keys:
        parts.set_aside(table, keys)
        table.columns["datetime"] = Column(table.columns[keys[-1]].cells, "datetime", DATE)
    elif date := table.look_up("mon/day/yr"):
        dates = parts.date_column(table, date, "%m/%d/%Y")
        parts.add_times(table, dates, parts.time_of_day(table, table.look_up("hh:mm")), [date, "hh:mm"])


def _name_depth(table: Table) -> None:
    variables = [key for key, column in table.columns.items() if not column.spare]
    if table.find("depth"):
        return
    depths = [key for key in variables if re.fullmatch(DEPTH, key)]
    pressures = [key for key in variables if re.fullmatch(PRESSURE, key) and table.columns[key].unit.startswith("d")]
    if depths:
        table.columns["depth"] = Column(table.columns[depths[0]].cells, depths[0], table.columns[depths[0]].unit)
        parts.set_aside(table, depths[:1])
    elif pressures:
        parts.add_depths(table, pressures[0], table.look_up("Latitude"))
    sources = (depths or pressures)[:1]
    table.ratings += [rating._replace(rated="depth") for rating in table.ratings if rating.rated in sources]


def _name_stations(table: Table) -> None:
    """Each cruise may have a station 1."""
    cruise = table.look_up("Cruise")
    station = table.look_up("Station")
    if not (cruise and station):
        return
    pairs = list(zip(table.columns[cruise].cells, table.columns[station].cells, strict=True))
    if len(set(pairs)) > len(set(table.columns[station].cells)):
        table.columns["experiment"] = Column(["_".join(pair) for pair in pairs], "Cruise and Station")
        table.columns[station].spare = True
