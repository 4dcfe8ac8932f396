"""The values in a wide or a long table, with what the table says of each."""

from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.data.columns import MAPPING, Table, codes
from planktune.data.names import DETAILS, KEYS, REMARKS, detail_of, folded, match, role_of, unit_of
from planktune.data.numbers import is_text, measurements, numbers, unstated_limit, with_limits
from planktune.data.reshape import row_units
from planktune.data.units import conversion
from planktune.data.unused import check_measured, check_unused

ONLY_EXPERIMENT = ""
SUMMARIES = ("total", "totals", "sum", "mean", "average")  # of a spreadsheet's last row


class Cells(NamedTuple):
    """One entry for each cell, blank or not. A variable is listed once for each of its units."""

    variables: list[str]
    units: list[str]
    row: Indices
    variable: Indices
    value: Floats
    details: dict[str, Floats]  # sigma, limit and count, where there are any


def read_experiments(table: Table) -> tuple[list[str], Indices]:
    """The names of a table's experiments, and the experiment of each row."""
    column = table.find("experiment")
    names, index = table.labels(column, blanks=True) if column else ([], np.zeros(0, dtype=np.intp))
    if not any(names):
        return [ONLY_EXPERIMENT], np.zeros(len(table.rows), dtype=np.intp)
    if "" in names:
        raise InputError(
            f"{table.where(int(np.argmax(index == names.index(''))))}: {column} is blank. Fill it in; or, for one "
            f"experiment, {MAPPING}{{'experiment': None}}"
        )
    if len(names) > 1 and folded(names[-1]) in SUMMARIES and np.argmax(index == len(names) - 1) == len(index) - 1:
        raise InputError(
            f"{table.where(len(index) - 1)}: {names[-1]!r} seems to sum up the rows above it. Remove the row; or, if "
            "it is an experiment, rename it"
        )
    check_spelling(names, table.name)
    _leave_out(table, [name for name in table.columns if role_of(name) == "experiment" and name != column])
    return names, index


def check_spelling(experiments: list[str], where: str) -> None:
    seen: dict[str, str] = {}
    for name in experiments:
        if (twin := seen.setdefault(folded(name), name)) != name:
            raise InputError(f"{where}: {[twin, name]} differ only in letter case or the like; spell each one way")


def long_cells(table: Table) -> Cells:
    details = {role: name for role in DETAILS if (name := table.find(role))}
    if "count" not in details and (size := match("n", table.columns)):
        details["count"] = size
    _leave_out(table, [name for name in table.columns if not role_of(name) and name not in details.values()])
    (names, named), (units, unit) = table.labels(table.find("variable") or ""), row_units(table)
    pairs, variable = codes((named * len(units) + unit).tolist())
    variables = [names[pair // len(units)] for pair in pairs]
    units = [unit_of(names[pair // len(units)], units[pair % len(units)]) for pair in pairs]
    value, found = _read(table, table.find("value") or "", details, units, variable)
    return Cells(variables, units, np.arange(len(value)), variable, value, found)


def wide_cells(table: Table) -> Cells:
    names = [name for name in table.columns if role_of(name) not in (*KEYS, *DETAILS, "unit")]
    names = names or [name for name in table.columns if role_of(name) == "count"]
    words = [name for name in names if name.casefold() in REMARKS or is_text(table, name)]
    _leave_out(table, words)
    names = [name for name in names if name not in words]
    if not names:
        raise InputError(f"{table.name} holds no observations: it has no column of numbers besides the times")
    if "z" in names and len(names) > 1:  # a depth, which would pass for a model's Z
        check_measured(table, "z")
    if unit := table.find("unit"):
        units = table.labels(unit, blanks=True)[0]
        if len(names) > 1 or len(units) > 1:
            raise InputError(
                f"{table.name}: {unit!r} needs the columns 'variable' and 'value'; or put units in headers"
            )
        table.columns[names[0]].unit = unit_of(names[0], "".join(units)) or table.columns[names[0]].unit
    shared = {role: name for role in DETAILS if (name := table.find(role)) and name not in names}
    own: dict[str, dict[str, str]] = {name: {} for name in names}
    for name in names:
        if detail := detail_of(name, own):
            owner, role = detail
            if (other := own[owner].setdefault(role, name)) != name:
                raise InputError(f"{table.name}: {other!r} and {name!r} both give the {role} of {owner}; ignore one")
            del own[name]
    if "n" in own and len(own) > 1 and "sigma" in shared and not np.any(numbers(table, "n") % 1 > 0):
        raise InputError(f"{table.name}: 'n' may be a variable or the sample size; call it 'N' or 'count'")
    if (name := shared.get("sigma", "sigma")).casefold() != "sigma" and (place := table.columns[name].place):
        sides = {(table.columns[variable].place or 0) > place for variable in own}
        if len(sides) > 1:
            raise InputError(
                f"{table.name}: {name} stands between variables, so it may belong to one of them. Call it NAME_{name}; "
                f"or, if it holds for all, {MAPPING}{{'sigma': {name!r}}}"
            )
    shape = len(table.rows), len(own)
    value, details = np.empty(shape), {}
    for index, name in enumerate(own):
        column = table.columns[name]
        if column.repeats:
            raise InputError(
                f"{table.name}: {name} lacks a dimension of the other variables, so its values would count many times; "
                "give it as a table of its own, in a list of tables"
            )
        value[:, index], found = _read(table, name, shared | own[name], [column.unit], np.zeros(shape[0], np.intp))
        for role, values in found.items():
            if role not in details:
                details[role] = np.full(shape, np.nan)
            details[role][:, index] = values
    row, variable = np.indices(shape).reshape(2, -1)
    units = [table.columns[name].unit for name in own]
    return Cells(list(own), units, row, variable, value.ravel(), {role: each.ravel() for role, each in details.items()})


def _leave_out(table: Table, names: list[str]) -> None:
    if not names:
        return
    table.notes.append(f"Columns of {table.title} that are left out, as they have no use: {', '.join(names)}.")
    check_unused(table, {name: table.columns[name] for name in names})


def _read(
    table: Table, name: str, details: dict[str, str], units: list[str], unit: Indices
) -> tuple[Floats, dict[str, Floats]]:
    """A column's values, with its details in the same unit."""
    value, below = measurements(table, name)
    found = {role: _detail(table, role, column, value, units, unit) for role, column in details.items()}
    if "limit" in found:
        if table.columns[name].flags:  # a flagged value may be the reading, and not the limit
            below = below & ~(value < found["limit"])
        value, below = with_limits(value, below, found.pop("limit"))
    for row in np.flatnonzero(below & np.isnan(value))[:1]:
        raise unstated_limit(table, row, name)
    if below.any():
        found["limit"] = np.where(below, value, np.nan)
    if "count" in found:
        for row in np.flatnonzero((found["count"] < 1) & ~np.isnan(value))[:1]:
            raise InputError(f"{table.where(row)}: the sample size {details['count']} must be 1 or more")
    return value, found


def _detail(table: Table, role: str, name: str, value: Floats, units: list[str], unit: Indices) -> Floats:
    found, own = numbers(table, name), table.columns[name].unit
    if role == "count" or not own:
        return found
    if role == "sigma" and own == "%" and "%" not in units:
        return found * np.abs(value) / 100
    try:
        if not all(units):
            raise InputError(f"it is in {own!r}, but the values have no unit")
        return found * np.array([conversion(own, each).scale for each in units])[unit]
    except InputError as error:
        raise InputError(f"{table.name}, {name}: {error}; give it the unit of its values") from None
