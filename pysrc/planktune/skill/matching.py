"""`pt.skill.match`: the model's value for each of a table's scattered observations."""

import glob
import os
import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices, split_by
from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.core.notes import Note
from planktune.data.clock import SECONDS, Clock
from planktune.data.columns import Column, Table
from planktune.data.elements import split_arrays
from planktune.data.formula import UNKNOWN, evaluate
from planktune.data.mapping import Options
from planktune.data.names import tidy
from planktune.data.observations import Observations
from planktune.data.units import conversion
from planktune.skill import coordinates, samples
from planktune.skill.gridded import FATES, MATCHED, Field

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

METHODS = ("linear", "nearest")


def match(
    output: Any,
    observations: Any,
    variables: Mapping[str, str] | None = None,
    *,
    method: str = "linear",
    tolerance: Mapping[str, float] | None = None,
    climatology: bool = False,
    land: float | None = None,
    origin: Any = None,
    date_format: str | None = None,
    **reading: Any,
) -> "pd.DataFrame":
    """The observations that lie in the model's water, each with its `value` and the `model` at its time and place.

    `output` is a Dataset, or NetCDF files: a path, a pattern or a list. `observations` is a table as for
    pt.read_observations, whose options go into `reading`, with columns for latitude and longitude. Variables are
    paired by name, or by `variables`, as in {"chl": "diatom_chl + other_chl"}. `method` is "linear" or "nearest".
    `tolerance` limits the distance to the nearest node, as in {"time": 1, "depth": 10}: in days, metres and degrees.
    A `climatology` is one year, which serves for all. `land` is the model's value on land, if its files do not say.
    `attrs["counts"]` says how many observations were left out, and why.
    """
    import pandas as pd

    if method not in METHODS:
        raise unknown("method", method, METHODS)
    for name in reading.keys() - Options.__dataclass_fields__.keys():
        raise unknown("option", name, Options.__dataclass_fields__)
    for role in (tolerance := dict(tolerance or {})):
        if role not in coordinates.NAMES:
            raise unknown("tolerance for", role, coordinates.NAMES)
        tolerance[role] = finite_number(tolerance[role], f"the tolerance for {role}")
    land = None if land is None else finite_number(land, "land")
    with ExitStack() as stack:
        datasets = [split_arrays(dataset) for dataset in _opened(output, stack)]
        modelled = list(dict.fromkeys(str(name) for dataset in datasets for name in dataset.data_vars))
        table, positions = samples.read_table(
            observations, Options(**{k: v for k, v in reading.items() if v is not None})
        )
        observed = samples.variables_in(table)
        if not (specs := samples.chosen(observed, modelled, variables)):
            raise InputError(
                f"none of the observed variables, {observed!s:.300}, is among the model's, {modelled!s:.300}; pair "
                "them as in variables={OBSERVED: MODELLED}"
            )
        used = {name: _used_by(spec, modelled) for name, spec in specs.items()}
        fields = {
            name: Field(name, [dataset for dataset in datasets if name in dataset], climatology, land)
            for name in dict.fromkeys(name for names in used.values() for name in names)
        }
        dated = any(field.dated for field in fields.values())
        clock, shift = _clock(list(fields.values()), table, origin, date_format)
        data, rows = samples.observations_of(table, specs, clock)
        if dated and origin is None and data.time_unit is None:
            raise InputError(
                "the model has dates, but the observations have numbers of days; give the `origin` of those"
            )
        columns = (
            data.columns() | {"value": data.value.copy()} | {role: values[rows] for role, values in positions.items()}
        )
        middle = data.time if data.until is None else np.fmax(data.time, (data.time + data.until) / 2)
        points = {role: columns[role] for role in ("experiment", *coordinates.NAMES) if role in columns}
        points["time"] = middle + shift

        notes = [
            *(Note.info("reading", note) for note in data.notes),
            *[Note.info("interval_middles", "Means over intervals are matched at their middles.")]
            * (data.until is not None),
        ]
        if skipped := [name for name in observed if name not in specs]:
            notes.append(
                Note.warning("not_matched", f"Not matched with a variable of the model: {text.listing(skipped)}.")
            )
        model, fates = np.empty(len(data)), np.empty(len(data), dtype=np.intp)
        units: dict[str, str] = {}
        for index, own in enumerate(split_by(data.variable, len(data.variables))):
            if not len(own):
                continue
            name, some = data.variables[index], {role: values[own] for role, values in points.items()}
            found = {key: fields[key].sample(some, method == "linear", tolerance, notes) for key in used[name]}
            fates[own] = np.max([fate for _, fate in found.values()], axis=0)
            values, unit = _evaluated(specs[name], {key: Column(found[key][0], key, fields[key].unit) for key in found})
            wanted = units.setdefault(name, data.units[index] or unit)
            model[own] = _converted(values, unit, wanted, f"The model's {name}", notes)
            columns["value"][own] = _converted(
                data.value[own], data.units[index], wanted, f"Some observed {name}", notes
            )
        if MATCHED not in fates:
            notes += _spans(next(iter(fields.values())), points)

    if dated:
        columns["time"] = coordinates.as_dates(points["time"])
    pairs = pd.DataFrame(columns | {"model": model}).drop(
        columns=["until"] + ["experiment"] * (not any(data.experiments)), errors="ignore"
    )
    pairs = pairs[fates == MATCHED].reset_index(drop=True)
    pairs.attrs = {
        "counts": _counts(data, fates),
        "units": units,
        "method": method,
        "notes": list(dict.fromkeys(notes)),
    }
    return pairs


def _opened(output: Any, stack: ExitStack) -> list["xr.Dataset"]:
    import xarray as xr

    if isinstance(output, xr.DataArray) and output.name is not None:
        return [output.to_dataset()]
    if isinstance(output, xr.Dataset):
        return [output]
    if isinstance(output, list | tuple) and output:
        return [dataset for each in output for dataset in _opened(each, stack)]
    if not isinstance(output, str | os.PathLike):
        raise InputError(f"the model's output must be a Dataset or NetCDF files, not {output!r:.60}")
    pattern, datasets = os.path.expanduser(output), []
    paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern))
    if not paths:
        raise InputError(f"there is no file {output}")
    for path in paths:
        try:
            datasets.append(stack.enter_context(xr.open_dataset(path, cache=False, decode_timedelta=False)))
        except (OSError, ValueError, IndexError, KeyError) as error:
            raise InputError(f"{path} cannot be read as NetCDF: {str(error).partition('. ')[0]}") from None
    return datasets


def _used_by(spec: str, modelled: Collection[str]) -> list[str]:
    if spec in modelled:
        return [spec]
    words = re.findall(r"(?<![\w.])[^\W\d]\w*", spec) or [spec]
    for word in set(words) - set(modelled):
        raise unknown("variable", word, modelled, "the model's output")
    return words


def _clock(fields: list[Field], table: Table, origin: Any, date_format: str | None) -> tuple[Clock, float]:
    """The clock for the observations, and what must be added to their times to give the model's."""
    import pandas as pd

    times = [field.coordinates["time"] for field in fields if "time" in field.coordinates]
    epoch = "1970-01-01" + "T00:00Z" * samples.has_zone(table)
    if times and not any(field.dated for field in fields):
        stated = str(times[0].attrs.get("units", times[0].attrs.get("unit", "day")))
        unit = next((unit for unit in SECONDS if stated.lower() in (unit, f"{unit}s", unit[0])), stated)
        return Clock(unit, origin, date_format), 0.0
    clock = Clock("day", epoch if origin is None else origin, date_format)
    try:
        return clock, pd.Timestamp(str(clock.origin)).timestamp() / SECONDS["day"]
    except ValueError:
        raise InputError(f"the origin must be a date such as '2021-06-01', not {origin!r}") from None


def _evaluated(spec: str, columns: dict[str, Column]) -> tuple[Floats, str]:
    """A product's unit is not known, so it is taken to be that of the observations."""
    found = (
        columns.get(spec)
        or evaluate(Table("the model's output", columns, range(len(next(iter(columns.values())).cells))), spec)[0]
    )
    return found.cells, "" if found.unit == UNKNOWN else found.unit


def _converted(values: Floats, unit: str, wanted: str, what: str, notes: list[Note]) -> Floats:
    if not unit or tidy(unit).casefold() == tidy(wanted).casefold():
        return values
    try:
        change = conversion(unit, wanted)
    except InputError as error:
        raise InputError(
            f"{what}: {error}. State the observations' unit, as in units={{NAME: {unit!r}}}, or convert the model "
            "yourself, as in variables={NAME: 'VARIABLE * FACTOR'}"
        ) from None
    notes.append(Note.info("unit_converted", f"{what} is {change.describe(unit, wanted)}."))
    return values * change.scale + change.offset


def _spans(field: Field, points: Mapping[str, Any]) -> list[Note]:
    """What the two sides cover, to show why nothing was matched."""

    def span(role: str, values: Floats) -> str:
        ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        is_date = role == "time" and field.dated
        return " to ".join(map(str, coordinates.as_dates(ends).astype("datetime64[D]") if is_date else ends.round(3)))

    return [
        Note.warning(
            "spans",
            f"The model's {role} runs from {span(role, axis.nodes)}, and that of the observations from "
            f"{span(role, points[role])}.",
        )
        for role, axis in field.axes.items()
        if role in points and not (role == "time" and field.climatology)
    ]


def _counts(data: Observations, fates: Indices) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {}
    for name, own in zip(data.variables, split_by(data.variable, len(data.variables)), strict=True):
        row = counts.setdefault(name, dict.fromkeys(FATES, 0))
        for fate, count in zip(FATES, np.bincount(fates[own], minlength=len(FATES)).tolist(), strict=True):
            row[fate] += count
    return counts
