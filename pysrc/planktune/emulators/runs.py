"""Runs to learn from: those of a problem's model, or those in a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError, unknown
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.core.parameter import Parameter
from planktune.core.transforms import log_where
from planktune.data.clock import Clock
from planktune.data.names import match
from planktune.data.numbers import is_text, numbers
from planktune.data.table import read_table
from planktune.emulators.designs import Box
from planktune.emulators.model import KEYS
from planktune.models.model import Model
from planktune.problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

Bounds = Mapping[str, Sequence[float]] | None
LABELS = ("run", "member", "id", "case", "scenario")  # columns that are no outputs, unless they are asked for
MOST_VALUES = 10**8
REACH = 8.0  # standard errors about an estimate


@dataclass
class Runs:
    """Outputs are logarithms where they are `logged`. A failed run has NaN."""

    name: str
    time_unit: str
    box: Box
    settings: dict[str, tuple[float | None, str]]  # each input's start and unit
    outputs: "pd.DataFrame"  # KEYS, unit and logged
    x: Floats
    y: Floats
    last_failure: str = ""
    notes: list[Note] = field(default_factory=list)

    @property
    def logged(self) -> Mask:
        return self.outputs["logged"].to_numpy(dtype=bool)

    @property
    def good(self) -> Mask:
        return np.asarray(np.isfinite(self.y).all(axis=1))

    def take(self, rows: Any) -> "Runs":
        return replace(self, x=self.x[rows], y=self.y[rows])

    def extend(self, problem: Problem, x: Floats, at_once: int = 1) -> Floats:
        """Run the model at rows of its free values. Each run of an expensive one is a unit of work."""
        count, logged = len(problem.data), self.logged
        if (len(self.x) + len(x)) * count > MOST_VALUES:
            raise InputError(f"runs × observations may be at most {MOST_VALUES:,}")

        def run(rows: Floats) -> tuple[Floats, str]:
            values, failures = problem.outputs(rows)
            values[list(failures)] = np.nan
            y = log_where(values[:, :count], logged)
            lost = np.flatnonzero(~np.isfinite(y).all(axis=1)).tolist()
            reason = "an output is not finite, or has no logarithm"
            return y, "".join(f"{failures.get(m, reason)}, with {self.describe(rows[m])}" for m in lost[-1:])

        units = [x[first : first + at_once] for first in range(0, len(x), at_once)]
        parts, reasons = zip(*map_units(run, units, parallel=problem.prepared.threadsafe, label="Running"), strict=True)
        self.x, self.y = np.vstack([self.x, x]), np.vstack([self.y, *parts])
        self.last_failure = next(filter(None, reversed(reasons)), self.last_failure)
        return self.y[-len(x) :]

    def describe(self, x: Floats) -> str:
        return ", ".join(f"{name} = {value:.6g}" for name, value in zip(self.box.names, x, strict=True))

    def failure_notes(self) -> list[Note]:
        lost = np.count_nonzero(~self.good)
        return [
            Note.warning(
                "runs_failed", f"{lost} of {len(self.x)} runs failed, and were left out. The last: {self.last_failure}."
            )
        ] * bool(lost)


def no_runs(problem: Problem, bounds: Bounds = None, best: Any = None) -> Runs:
    """The inputs are the model's free values, and the outputs the observed ones, on the scale of their errors."""
    import pandas as pd

    if not isinstance(problem, Problem):
        raise InputError(f"this takes a pt.Problem, not {problem!r:.60}")
    if problem.likelihood.approximate:
        raise InputError(
            f"{problem.card.name} is an emulator already, and a second one would drop its error; it is quick enough "
            "for pt.fit and pt.sample"
        )
    if problem.free.random or problem.likelihood.rescale or len(problem.likelihood.extra.time):
        raise InputError("a problem with random values, lags or `rescale` cannot be emulated")
    own = dict(list(problem.free.parameters.items())[: problem.free.own])
    ranges = {
        name: parameter.bounds if best is None else _about(best, name, parameter) for name, parameter in own.items()
    }
    box = Box.of(ranges, bounds)
    outputs = pd.DataFrame(problem.data.columns()).reindex(columns=list(KEYS))
    outputs["unit"] = [problem.card.variables[name].unit for name in outputs["variable"]]
    outputs["logged"] = problem.likelihood.relative
    settings = {name: (parameter.start, parameter.unit) for name, parameter in own.items()}
    x, y = np.empty((0, len(own))), np.empty((0, len(outputs)))
    note = Note.warning(
        "local_design",
        f"The runs keep within {REACH:g} standard errors of one estimate, so other minima and far tails are left out.",
    )
    return Runs(
        problem.card.name, problem.card.time_unit, box, settings, outputs, x, y, notes=[note] * (best is not None)
    )


def check_bounds(problem: Problem, bounds: Bounds) -> None:
    """Only those that are given, since an estimate may yet supply the others."""
    names = problem.names[: problem.free.own]
    Box.of(dict.fromkeys(names, (0.0, 1.0)), bounds)


def _about(best: Any, name: str, parameter: Parameter) -> tuple[float, float]:
    """So many standard errors to each side, on whichever scale reaches farther. Without one, the whole range."""
    if name not in getattr(best, "standard_errors", ()):
        raise InputError(f"`best` must be a Fit or a Calibration that estimates {name}")
    lower, upper = parameter.bounds or (-np.inf, np.inf)
    centre, reach = best.parameters[name], REACH * best.standard_errors[name]
    if not np.isfinite(reach):
        return lower, upper
    above = centre * np.exp(min(reach / centre, 100)) if lower > 0 else centre + reach
    return max(lower, centre - reach), min(upper, above)


def coarse_problem(problem: Problem, coarse: Model | Problem) -> Problem:
    if isinstance(coarse, Model):
        return problem.replace(model=coarse)
    same = isinstance(coarse, Problem) and coarse.names == problem.names
    if not (same and np.array_equal(coarse.data.value, problem.data.value)):
        raise InputError("`coarse` must be a model, or a problem with the same observations and free parameters")
    return coarse


def read_runs(
    source: Any, inputs: Sequence[str] | None, outputs: Sequence[str] | None, log: Sequence[str], bounds: Bounds
) -> Runs:
    """A row for each run; or, with a time, experiment or depth, the rows that have the same inputs are one run."""
    import pandas as pd

    inputs, outputs, log = ([each] if isinstance(each, str) else list(each or ()) for each in (inputs, outputs, log))
    table = read_table(source, "the runs", " ".join(inputs))
    if not inputs:
        raise InputError(f"say which columns of {table.name} are the `inputs`; it has {', '.join(table.columns)}")
    inputs, outputs = ([table.require(name) for name in names] for names in (inputs, outputs))
    if len({*inputs, *outputs}) < len(inputs + outputs):
        raise InputError("a column is named twice among the inputs and outputs")
    roles = {key: name for key in ("time", "experiment", "depth") if (name := match(key, table.columns))}
    roles = {key: name for key, name in roles.items() if name not in inputs + outputs}
    others = [name for name in table.columns if name not in (*inputs, *roles.values())]
    outputs = outputs or [name for name in others if name.casefold() not in LABELS and not is_text(table, name)]
    if not outputs or not len(table.rows):
        raise InputError(f"{table.name} needs some rows, and a column of numbers beside the inputs")
    for name in {table.require(name) for name in log} - {*inputs, *outputs}:
        raise unknown("input or output", name, inputs + outputs, "log")
    logged = np.isin(inputs + outputs, [table.require(name) for name in log])
    cells = np.column_stack([numbers(table, name) for name in inputs + outputs])
    for row, column in np.argwhere(~np.isfinite(cells[:, : len(inputs)]))[:1]:
        raise InputError(f"{table.where(row)}: the input {inputs[column]} is missing")
    for row, column in np.argwhere((cells <= 0) & logged)[:1]:
        raise InputError(f"{table.where(row)}: {(inputs + outputs)[column]} has no logarithm")
    x, y = cells[:, : len(inputs)], log_where(cells, logged)[:, len(inputs) :]

    keys = pd.DataFrame({"experiment": "", "time": np.nan, "depth": np.nan}, index=range(len(x)))
    for key, name in roles.items():
        read = Clock().read_column if key == "time" else numbers
        keys[key] = np.take(*table.labels(name)) if key == "experiment" else read(table, name)
    place = keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
    run = (
        pd.DataFrame(x).groupby(list(range(len(inputs))), sort=False).ngroup().to_numpy()
        if roles
        else np.arange(len(x))
    )
    if (run.max() + 1.0) * (place.max() + 1) > 2 * len(x):
        raise InputError(f"{table.name}: all runs must have the same {text.listing(list(roles))}; or call it an output")
    grid = np.full((run.max() + 1, len(outputs), place.max() + 1), np.nan)
    grid[run, :, place] = y
    for row in np.flatnonzero(~np.isclose(grid[run, :, place], y, rtol=1e-9, atol=0, equal_nan=True).all(axis=1))[:1]:
        raise InputError(
            f"{table.where(row)}: a later row has the same inputs and {', '.join(roles)}, but other outputs"
        )
    first = np.unique(run, return_index=True)[1]
    described = {
        "variable": outputs,
        "unit": [table.columns[name].unit for name in outputs],
        "logged": logged[len(inputs) :],
    }
    keys = pd.DataFrame(described).merge(keys.drop_duplicates(), how="cross").assign(until=np.nan)

    for name in np.array(inputs)[np.ptp(x, axis=0) == 0][:1]:
        raise InputError(f"{table.name}: {name} is the same in all runs, so its effect cannot be learnt")
    box = Box.of({name: (own.min(), own.max()) for name, own in zip(inputs, x.T, strict=True)}, bounds)
    if (logged[: len(inputs)] & ~box.logarithmic).any():
        raise InputError("the bounds of an input in `log` must be positive")
    box.logarithmic = logged[: len(inputs)]
    settings: Any = {name: (None, table.columns[name].unit) for name in inputs}
    runs = Runs(
        table.title,
        "day",
        box,
        settings,
        keys,
        x[first],
        grid.reshape(len(grid), -1),
        notes=[Note.info("reading", note) for note in table.notes],
    )
    runs.last_failure = "".join(f"{table.where(row)} lacks an output" for row in first[~runs.good][-1:])
    return runs
