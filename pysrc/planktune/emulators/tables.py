"""Runs that were made already, from a table of their inputs and outputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import InputError, unknown
from planktune.core.notes import Note
from planktune.core.transforms import log_where
from planktune.data.clock import Clock
from planktune.data.columns import Table
from planktune.data.names import match
from planktune.data.numbers import is_text, numbers
from planktune.data.table import read_table
from planktune.emulators.designs import Box
from planktune.emulators.runs import Bounds, Runs

if TYPE_CHECKING:
    import pandas as pd

LABELS = ("run", "member", "id", "case", "scenario")  # columns that are no outputs, unless they are asked for
ROLES = ("time", "experiment", "depth")  # columns that give an output's place


def read_runs(
    source: Any, inputs: Sequence[str] | None, outputs: Sequence[str] | None, log: Sequence[str], bounds: Bounds
) -> Runs:
    """A row for each run; or, with a time, experiment or depth, the rows that have the same inputs are one run."""
    import pandas as pd

    table = read_table(source, "the runs", " ".join(_listed(inputs)))
    inputs, outputs, roles = _choose_columns(table, _listed(inputs), _listed(outputs))
    log = [table.require(name) for name in _listed(log)]
    if unknown_names := set(log) - {*inputs, *outputs}:
        raise unknown("input or output", min(unknown_names), inputs + outputs, "log")
    x, y = _values(table, inputs, outputs, log)

    places = _places(table, roles)
    run = _group_numbers(pd.DataFrame(x)) if roles else np.arange(len(x))
    y = _one_row_a_run(table, y, run, _group_numbers(places), list(roles))
    first_rows = np.unique(run, return_index=True)[1]
    variables = {
        "variable": outputs,
        "unit": [table.columns[name].unit for name in outputs],
        "logged": np.isin(outputs, log),
    }
    runs = Runs(
        name=table.title,
        time_unit="day",
        box=_box(table, inputs, x, np.isin(inputs, log), bounds),
        settings={name: (None, table.columns[name].unit) for name in inputs},
        outputs=pd.DataFrame(variables).merge(places.drop_duplicates(), how="cross").assign(until=np.nan),
        x=x[first_rows],
        y=y,
        notes=[Note.info("reading", note) for note in table.notes],
    )
    if not runs.good.all():
        runs.last_failure = f"{table.where(first_rows[~runs.good][-1])} lacks an output"
    return runs


def _listed(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _choose_columns(table: Table, inputs: list[str], outputs: list[str]) -> tuple[list[str], list[str], dict[str, str]]:
    """The inputs, the outputs, and the column for each of the ROLES that has one, all as the table spells them."""
    if not inputs:
        raise InputError(f"say which columns of {table.name} are the `inputs`; it has {', '.join(table.columns)}")
    inputs = [table.require(name) for name in inputs]
    outputs = [table.require(name) for name in outputs]
    if len({*inputs, *outputs}) < len(inputs + outputs):
        raise InputError("a column is named twice among the inputs and outputs")
    roles = {}
    for role in ROLES:
        name = match(role, table.columns)
        if name and name not in inputs + outputs:
            roles[role] = name
    if not outputs:
        others = [name for name in table.columns if name not in (*inputs, *roles.values())]
        outputs = [name for name in others if name.casefold() not in LABELS and not is_text(table, name)]
    if not outputs or not len(table.rows):
        raise InputError(f"{table.name} needs some rows, and a column of numbers beside the inputs")
    return inputs, outputs, roles


def _values(table: Table, inputs: list[str], outputs: list[str], log: list[str]) -> tuple[Floats, Floats]:
    """Each row's inputs, and its outputs, of which those in `log` are logarithms."""
    names = inputs + outputs
    cells = np.column_stack([numbers(table, name) for name in names])
    x = cells[:, : len(inputs)]
    if not np.isfinite(x).all():
        row, column = np.argwhere(~np.isfinite(x))[0]
        raise InputError(f"{table.where(row)}: the input {inputs[column]} is missing")
    logged = np.isin(names, log)
    without_logarithm = (cells <= 0) & logged
    if without_logarithm.any():
        row, column = np.argwhere(without_logarithm)[0]
        raise InputError(f"{table.where(row)}: {names[column]} has no logarithm")
    return x, log_where(cells, logged)[:, len(inputs) :]


def _places(table: Table, roles: dict[str, str]) -> "pd.DataFrame":
    """The experiment, time and depth of each row."""
    import pandas as pd

    places = pd.DataFrame({"experiment": "", "time": np.nan, "depth": np.nan}, index=range(len(table.rows)))
    if "time" in roles:
        places["time"] = Clock().read_column(table, roles["time"])
    if "experiment" in roles:
        places["experiment"] = np.take(*table.labels(roles["experiment"]))
    if "depth" in roles:
        places["depth"] = numbers(table, roles["depth"])
    return places


def _group_numbers(rows: "pd.DataFrame") -> Indices:
    """The same number for equal rows, in the order in which they first appear."""
    return np.asarray(rows.groupby(list(rows), sort=False, dropna=False).ngroup(), dtype=np.intp)


def _one_row_a_run(table: Table, y: Floats, run: Indices, place: Indices, roles: list[str]) -> Floats:
    """(runs, outputs × places), from the `run` and the `place` of each of the table's rows."""
    runs = int(run.max()) + 1
    places = int(place.max()) + 1
    if runs * places > 2 * len(y):
        raise InputError(f"{table.name}: all runs must have the same {text.listing(roles)}; or call it an output")
    grid = np.full((runs, y.shape[1], places), np.nan)
    grid[run, :, place] = y
    overwritten = ~np.isclose(grid[run, :, place], y, rtol=1e-9, atol=0, equal_nan=True).all(axis=1)
    if overwritten.any():
        where = table.where(int(overwritten.argmax()))
        raise InputError(f"{where}: a later row has the same inputs and {', '.join(roles)}, but other outputs")
    return grid.reshape(runs, -1)


def _box(table: Table, inputs: list[str], x: Floats, logged: Mask, bounds: Bounds) -> Box:
    """The range of the runs, unless `bounds` give another."""
    ranges = {}
    for name, values in zip(inputs, x.T, strict=True):
        if np.ptp(values) == 0:
            raise InputError(f"{table.name}: {name} is the same in all runs, so its effect cannot be learnt")
        ranges[name] = values.min(), values.max()
    box = Box.of(ranges, bounds)
    if (logged & ~box.logarithmic).any():
        raise InputError("the bounds of an input in `log` must be positive")
    box.logarithmic = logged
    return box
