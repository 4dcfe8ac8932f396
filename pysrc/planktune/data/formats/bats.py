"""The text files of the Bermuda Atlantic Time-series Study: sections that start with /, of which /Variables is last."""

import re

from planktune.core.exceptions import InputError
from planktune.data.columns import Rating, Table, Verdict
from planktune.data.formats import parts

MISSING = -999.0
BOTTLE = {"-3": Verdict.POOR, "1": Verdict.GOOD, "2": Verdict.GOOD}  # suspect, unverified and verified
BOOKKEEPING = ("Id", "decy")
_UNIT = r"\s*(\S+)\s*=.*[( ]([munµ]?(?:g|mol|mole)[CNP]?/[^\s()]+) ?\)"  # as in: Chl = pig16 (Chlorophyll a ug/kg)


def declares(top: list[str]) -> bool:
    return top[0].startswith("/") and any(map(_starts_table, top))


def _starts_table(line: str) -> bool:
    return line.strip("\t,; ").lower() == "/variables"


def read(name: str, lines: list[str]) -> Table:
    start = next(index for index, line in enumerate(lines) if _starts_table(line))
    rows = parts.rows_from(lines, start + 1, None, "/")
    if not rows:
        raise InputError(f"{name}: no names follow /Variables")
    names = " ".join(rows.pop(0)[1]).replace(",", " ").split()
    units = {entry[1]: entry[2] for line in lines[:start] if (entry := re.match(_UNIT, line))}
    units["lonW"] = "degrees west"
    table = parts.table_of(name, names, rows, [units.get(key, "") for key in names])
    table.missing = [MISSING]
    table.declares_samples = True
    if any(re.match(r"(?i)\s*0\s*=.*detection limit", line) for line in lines[:start]):
        table.notes.append(
            f"In {table.title}, 0 is below the detection limit. It counts as 0 until NAME_limit is mapped."
        )
    if date := next((key for key in table.columns if re.fullmatch(r"y+m+d+", key)), None):
        dates = parts.date_column(table, date, "%Y%m%d")
        parts.add_times(table, dates, parts.time_of_day(table, table.look_up("time")), [date, "time"])
    if "QF" in table.columns:
        table.ratings.append(Rating("QF", None, BOTTLE))
    parts.set_aside(table, BOOKKEEPING)
    return table
