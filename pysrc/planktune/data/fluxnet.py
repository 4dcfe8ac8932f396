"""The CSV layout of FLUXNET2015 (Pastorello et al. 2020), which ICOS and AmeriFlux share.

Its timestamps are bare digits, -9999 is a missing value, units follow from the names and the length of a record, and a
column NAME_QC rates NAME. AmeriFlux adds suffixes to the names: _PI for the tower's team, _F for filled gaps, and
_1_1_1 for a sensor's position.
"""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, finite_number
from planktune.data.columns import Column, Rating, Table, Verdict, label
from planktune.data.names import DATE, mentions
from planktune.data.numbers import numbers

MISSING = -9999.0
QUALITY = 0.8
START = "TIMESTAMP_START"
END = "TIMESTAMP_END"
SINGLE = "TIMESTAMP"
# By the number of digits: the format, and NumPy's unit.
STAMPS = {4: ("%Y", "Y"), 6: ("%Y%m", "M"), 8: ("%Y%m%d", "D"), 12: ("%Y%m%d%H%M", "m")}
# By the start of a name. Those of carbon and rain depend on the length of a record.
UNITS = {
    "TA|TS|T": "°C",
    "SW|LW|NETRAD|LE|H|G": "W m-2",
    "PPFD": "µmol m-2 s-1",
    "VPD": "hPa",
    "PA": "kPa",
    "WS|USTAR": "m s-1",
    "CO2": "ppm",
    "SWC|RH": "%",
    "FC|SC": "µmol CO2 m-2 s-1",
    "FCH4": "nmol m-2 s-1",
    "H2O": "mmol mol-1",
}
CARBON = "NEE|GPP|RECO"
RAIN = "P"
# Names that other tables are unlikely to have. A bare P or TA may be phytoplankton or alkalinity.
_STARTS = "|".join([*UNITS, CARBON, RAIN])
TYPICAL = re.compile(rf"NEE|USTAR|FC|({_STARTS})_(\w+_)?(F|MDS|ERA|IN|CORR|REF|USTAR50|PI|\d+_\d+_(\d+|A))(_\d+)?")
# A count, a test, or a reading in the instrument's own unit
WITHOUT_UNIT = r"_(N|IU|SSITC_TEST)(_|$)"
STATIONARITY = {"0": Verdict.GOOD, "1": Verdict.GOOD, "2": Verdict.POOR, "-9999": Verdict.GOOD}  # Foken et al. (2004)


def is_fluxnet(table: Table) -> bool:
    stamp = table.columns.get(START) or table.columns.get(SINGLE)
    if stamp is None or not len(stamp.cells) or not any(map(TYPICAL.fullmatch, table.columns)):
        return False
    return label(stamp.cells[0]).isdigit() and len(label(stamp.cells[0])) in STAMPS


def interpret(table: Table) -> None:
    """Give each record the dates of its start and end, and each column its unit."""
    first = START if START in table.columns else SINGLE
    start = _dates(table, first)
    if END not in table.columns and _is_subdaily(start):
        raise InputError(f"{table.name}: records of less than a day need the columns {START} and {END}")
    end = _dates(table, END) if END in table.columns else start
    if not _is_subdaily(end):  # the last day, month or year belongs to the record
        end = end + np.ones(1, end.dtype.str.replace("M8", "m8"))
    for name, dates in (first, start), (END, end):
        table.columns[name] = Column(dates.astype("M8[s]"), name, DATE)
    if _is_subdaily(start):
        minutes = np.median((end - start).astype(float))
        units = {CARBON: UNITS["FC|SC"], RAIN: f"mm/({minutes:g} min)"}
    else:
        per = "year-1" if start.dtype == "M8[Y]" else "d-1"
        units = {CARBON: f"g C m-2 {per}", RAIN: f"mm {per}"}
    by_start = {prefix: unit for starts, unit in (UNITS | units).items() for prefix in starts.split("|")}
    for name, column in table.columns.items():
        if name.endswith("_QC"):
            column.spare = True
        elif "_SSITC_TEST" in name:
            table.ratings.append(Rating(name, name.replace("_SSITC_TEST", ""), STATIONARITY))
        elif not re.search(WITHOUT_UNIT, name):
            column.unit = column.unit or by_start.get(name.partition("_")[0], "")


def _is_subdaily(dates: np.ndarray) -> bool:
    return bool(dates.dtype == "M8[m]")


def _dates(table: Table, name: str) -> np.ndarray:
    import pandas as pd

    texts = pd.Series([label(cell) for cell in table.columns[name].cells], dtype=str)
    if texts.empty:
        raise InputError(f"no row of {table.name} is left")
    form, unit = STAMPS.get(len(texts[0]), STAMPS[12])
    dates = pd.to_datetime(texts, format=form, errors="coerce")
    is_unreadable = dates.isna() | (texts.str.len() != len(texts[0]))
    if is_unreadable.any():
        row = int(is_unreadable.argmax())
        raise InputError(f"{table.where(row)}: {name} is {texts[row]!r:.60}, which is no date of the form {form}")
    return dates.to_numpy().astype(f"M8[{unit}]")


def with_suffixes(table: Table, name: str) -> str | None:
    """The one column that gives this variable under AmeriFlux's suffixes; a filled one, if there is such."""
    position = r"(_\d+(_\d+_(\d+|A))?)?"
    for suffix in "(_PI)?_F", "(_PI)?":
        columns = [key for key in table.columns if re.fullmatch(f"{name}{suffix}{position}", key)]
        if columns:
            return columns[0] if len(columns) == 1 else None
    return None


def flag_of(table: Table, name: str) -> str | None:
    """The column that rates this one. Production and respiration are split from NEE, and so share its flag."""
    source = re.sub(r"^(GPP|RECO)_[ND]T_", "NEE_", re.sub(r"^(LE|H)_CORR(_\d+)?$", r"\1_F_MDS", name))
    return next((flag for flag in (f"{name}_QC", f"{source}_QC") if flag in table.columns), None)


def good_share(table: Table, flag: str) -> Floats:
    """How much of each record was measured, or filled with good quality. The table has been interpreted.

    Below a day a flag is a class: 0 measured, and 1 to 3 filled well to poorly. From a day on it is this share.
    """
    flags = numbers(table, flag)
    start = table.columns.get(START) or table.columns[SINGLE]
    is_class = table.columns[END].cells[0] - start.cells[0] < np.timedelta64(1, "D")
    return (flags <= 1).astype(float) if is_class else np.nan_to_num(flags)


def checked_quality(quality: float) -> float:
    if not 0 <= finite_number(quality, "quality") <= 1:
        raise InputError(f"quality is the least share of good data in a record, from 0 to 1, not {quality:g}")
    return float(quality)


def screen(table: Table, quality: float, wanted: Collection[str]) -> None:
    """Blank the values whose flags fall short: in the columns that the texts `wanted` mention, or else in all."""
    text = " ".join(wanted)
    for name, column in table.columns.items():
        if (not wanted or mentions(text, name)) and (flag := flag_of(table, name)):
            values = numbers(table, name)
            poor = (good_share(table, flag) < quality) & ~np.isnan(values)
            if poor.any():
                table.notes.append(f"{poor.sum()} values of {name} count as missing, as {flag} marks them as poor.")
                below = np.zeros(len(values), dtype=bool)
                table.columns[name] = replace(column, cells=np.where(poor, np.nan, values), below=below)
