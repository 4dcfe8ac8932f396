"""What is wanted of a scenario's runs: variables, and quantities derived from them, as one vector for each member."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from planktune.core import differences
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure, unknown
from planktune.core.layout import Layout
from planktune.models.elements import data_variables
from planktune.models.interface import Outputs
from planktune.problem.scenario import Scenario

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Derivation = str | Callable[["xr.Dataset"], Any]
Derived = Derivation | Sequence[Derivation] | Mapping[str, Derivation] | None
AXES = ("experiment", "time")
SUMMARIES: dict[str, Callable[[Any], Any]] = {
    "max": lambda series: series.max("time", skipna=False),
    "min": lambda series: series.min("time", skipna=False),
    "mean": lambda series: series.integrate("time") / np.ptp(series["time"].values),
    "integral": lambda series: series.integrate("time"),
    "final": lambda series: series.isel(time=-1, drop=True),
    "time_of_max": lambda series: series.idxmax("time", skipna=False),
}


class Quantity(NamedTuple):
    name: str
    unit: str
    axes: dict[str, Any]  # the coordinates of those of AXES that it has

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))


class Formula:
    """A sum of variables, such as "N + P(2)" or "N + sum(P)", or one of SUMMARIES of it, such as "max(N)"."""

    def __init__(self, formula: str, variables: Layout) -> None:
        is_plain = all(term in variables for term in _terms(formula, variables))
        call = None if is_plain else re.fullmatch(r"\s*(\w+)\((.*)\)\s*", formula)
        if call and call[1] in variables.arrays:  # an element that the array lacks
            call = None
        self.summary, inner = call.groups() if call else ("", formula)
        self.terms = _terms(inner, variables)
        if call and self.summary not in SUMMARIES:
            raise unknown("summary", self.summary, SUMMARIES, formula)
        for term in self.terms:
            if term in variables.arrays:
                raise InputError(f"{formula}: {term} is an array; write sum({term}), or an element such as {term}(1)")
            if term not in variables:
                raise variables.unknown(term)

    def __call__(self, run: "xr.Dataset") -> "xr.DataArray":
        total = sum((run[term] for term in self.terms[1:]), run[self.terms[0]])
        unit, time_unit = run[self.terms[0]].attrs["units"], run["time"].attrs["unit"]
        unit = {"time_of_max": time_unit, "integral": f"{unit} {time_unit}".strip()}.get(self.summary, unit)
        return (SUMMARIES[self.summary](total) if self.summary else total).drop_attrs().assign_attrs(units=unit)


def _terms(formula: str, variables: Layout) -> list[str]:
    """The terms of a sum, with sum(P) written out."""
    if formula in variables:
        return [formula]
    sums = {f"sum({name})": elements for name, elements in variables.arrays.items()}
    terms = [term.strip() for term in formula.split("+")]
    return [element for term in terms for element in sums.get(term, [term])]


def derivations(derived: Derived, variables: Layout) -> dict[str, Callable[["xr.Dataset"], Any]]:
    """Functions of a run, by name."""
    named: Any = derived or {}
    if not isinstance(named, Mapping):
        listed = named if isinstance(named, list | tuple) else [named]
        names = [each if isinstance(each, str) else getattr(each, "__name__", "<lambda>") for each in listed]
        named = dict(zip([name.replace("<lambda>", "derived") for name in names], listed, strict=True))
        if len(named) < len(listed):
            raise InputError("two derived quantities have the same name; give them as a dict by name")
    for name, each in named.items():
        if not (isinstance(each, str) or callable(each)):
            raise InputError(f"{name} must be a formula such as 'max(P)', or a function of the run, not {each!r:.60}")
    return {str(name): Formula(each, variables) if isinstance(each, str) else each for name, each in named.items()}


class Quantities:
    """The variables that are `kept` (None for all), and then the derived ones that are `wanted`.

    The first of the `examples`, rows of x, that runs shows the shape of each derived quantity.
    """

    def __init__(
        self,
        scenario: Scenario,
        kept: Sequence[str] | None,
        wanted: Derived,
        examples: Floats,
    ) -> None:
        layout = scenario.card.layout("variables")
        known = layout.elements
        kept = known if kept is None else list(dict.fromkeys(layout.expand([kept] if isinstance(kept, str) else kept)))
        if strangers := [name for name in kept if name not in layout]:
            raise layout.unknown(strangers[0])
        derived = derivations(wanted, layout)
        # A user's function may read any variable.
        read = [term for each in derived.values() for term in (each.terms if isinstance(each, Formula) else known)]
        scenario.prepare(list(dict.fromkeys([*kept, *read])))
        self.scenario, self.derived = scenario, derived
        has_functions = not all(isinstance(function, Formula) for function in derived.values())
        self.arrays = list(layout.arrays) if has_functions else []  # which they read whole, as from `simulate`
        for name in derived.keys() & {*kept, *AXES, "statistic"}:
            raise InputError(f"{name} is already a variable or an axis; give the derived quantity another name")
        self.axes = {"experiment": scenario.experiments} if any(scenario.experiments) else {}
        self.axes["time"] = scenario.times  # type: ignore[assignment]
        self.count = len(kept) * math.prod(scenario.shape[1:])  # of their values, which come first in the scenario too
        self.each = [Quantity(name, scenario.card.variables[name].unit, self.axes) for name in kept]
        if derived:
            run = self._example(examples)
            self.each += [_described(name, function, run) for name, function in derived.items()]
        self.edges = np.cumsum([0, *(math.prod(quantity.shape) for quantity in self.each)])
        self.footprint = scenario.footprint + int(self.edges[-1])

    def _example(self, examples: Floats) -> "xr.Dataset":
        for row in examples:
            values, failures = self.scenario.run(row[None])
            if not failures:
                return self._dataset(values, row[None]).isel(member=0)
        raise ModelFailure(f"every run failed. The last: {failures[0]}, with {self.scenario.free.describe(row)}")

    def _dataset(self, values: Floats, x: Floats) -> "xr.Dataset":
        """The runs, with the values of the model's free parameters."""
        import xarray as xr

        scenario, card = self.scenario, self.scenario.card
        arrays = values.reshape(len(values), len(scenario.variables), *map(len, self.axes.values())).swapaxes(0, 1)
        wanted = [*scenario.variables, *self.arrays]
        variables, elements = data_variables(card, wanted, scenario.variables, ("member", *self.axes), arrays)
        names = scenario.free.names[: scenario.free.own]
        free: Any = {name: ("member", column) for name, column in zip(names, scenario.with_pinned(x).T, strict=False)}
        variables = {name: each for name, each in free.items() if name not in (*AXES, "member")} | variables
        time = ("time", scenario.times, {"unit": card.time_unit})
        return xr.Dataset(variables, self.axes | elements | {"time": time})

    def run(self, x: Floats) -> Outputs:
        """(members, values), with NaN throughout for a member that failed."""
        outputs, failures = self.scenario.run(x)
        values = self._of(outputs, x, np.setdiff1d(np.arange(len(x)), list(failures)))
        for member in np.flatnonzero(~np.isfinite(values).all(axis=1)).tolist() if self.derived else ():
            which = np.searchsorted(self.edges, np.isfinite(values[member]).argmin(), side="right") - 1
            failures.setdefault(member, f"{self.each[which].name} is not finite")
        values[list(failures)] = np.nan
        return Outputs(values, failures)

    def _of(self, outputs: Floats, x: Floats, sound: Any) -> Floats:
        if not self.derived:
            return outputs
        values = np.full((len(outputs), self.edges[-1]), np.nan)
        values[:, : self.count] = outputs[:, : self.count]
        if len(sound):
            runs = self._dataset(outputs[sound] if len(sound) < len(outputs) else outputs, x[sound])
            for index, function in enumerate(self.derived.values(), len(self.each) - len(self.derived)):
                values[sound, self.edges[index] : self.edges[index + 1]] = _applied(function, runs, self.each[index])
        return values

    def tangents(self, x: Floats) -> tuple[Floats, Floats]:
        """The values for one vector, and their derivatives (the model's free values, values)."""
        outputs, along = self.scenario.tangents(x)
        steps = differences.relative_step() * self.scenario.free.sizes(x)[: len(along), None]
        slopes = along[:, : self.count]
        if not np.isfinite(along).all():
            raise ModelFailure(f"a derivative is not finite, with {self.scenario.free.describe(x)}")
        moved = (
            np.vstack([outputs, outputs + steps * along, outputs - steps * along]) if self.derived else outputs[None]
        )
        shifts = steps * np.eye(len(along), len(x))
        values = self._of(moved, np.vstack([x, x + shifts, x - shifts]), np.arange(len(moved)))
        if not np.isfinite(values).all():
            raise ModelFailure(f"a derived quantity is not finite, with {self.scenario.free.describe(x)}")
        if self.derived:
            above, below = np.split(values[1:, self.count :], 2)
            slopes = np.hstack([slopes, differences.central(above, below, steps)])
        return values[0], slopes


def labels(quantities: Sequence[Quantity]) -> "pd.DataFrame":
    """The `quantity`, `experiment` and `time` of each value; "" and NaN where it has none."""
    import pandas as pd

    grids = [([each.name], each.axes.get("experiment", [""]), each.axes.get("time", [np.nan])) for each in quantities]
    frames = [pd.MultiIndex.from_product(grid, names=["quantity", *AXES]).to_frame(index=False) for grid in grids]
    return pd.concat(frames, ignore_index=True)


def _described(name: str, function: Callable[["xr.Dataset"], Any], run: "xr.Dataset") -> Quantity:
    with np.errstate(all="ignore"):
        value = function(run)
    dimensions = getattr(value, "dims", ())
    if np.asarray(value if np.ndim(value) == len(dimensions) else None).dtype.kind not in "fiub":
        raise InputError(f"{name} must return a number or an xarray.DataArray, not {value!r:.60}")
    for other in set(dimensions) - set(AXES):
        raise InputError(f"{name} may vary by experiment and time, but not by {other}")
    axes = {axis: value[axis].values.tolist() for axis in AXES if axis in dimensions}
    # xarray hands a variable's unit on to whatever is computed from it, so only a Formula's can be believed.
    return Quantity(name, value.attrs["units"] if isinstance(function, Formula) else "", axes)


def _applied(function: Callable[["xr.Dataset"], Any], runs: "xr.Dataset", quantity: Quantity) -> Floats:
    """`function` is written for one run. Where it gives the same for many at once, that far quicker way is taken."""

    def flat(value: Any, *first: str) -> Floats:
        array = np.asarray(value.transpose(*first, *quantity.axes) if quantity.axes or first else value, dtype=float)
        if array.shape[len(first) :] != quantity.shape:
            raise InputError(f"{quantity.name} must have the same shape for every run")
        return array.reshape(*array.shape[: len(first)], -1)

    def alone(members: Sequence[int]) -> Floats:
        return np.array([flat(function(runs.isel(member=member))) for member in members])

    count = runs.sizes["member"]
    with np.errstate(all="ignore"):
        if isinstance(function, Formula):
            return flat(function(runs), "member")
        checked = [0, count // 2, count - 1]
        try:
            together = flat(function(runs), "member")
            if len(together) == count and np.allclose(together[checked], alone(checked), 1e-12, 0, equal_nan=True):
                return together
        except Exception:  # whatever is wrong with the function itself is raised again below
            pass
        return alone(range(count))
