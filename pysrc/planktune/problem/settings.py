"""The numbers of an error model, such as σ: stated, read from a table, or estimated with the rest."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask, finite_array
from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.core.layout import array_of
from planktune.core.parameter import Parameter
from planktune.data.columns import occurring
from planktune.data.observations import Observations
from planktune.problem.dual import Dual, partials

Number = float | Parameter
Setting = Number | Mapping[str, Number]
REACH = 100.0  # where an estimated number has no bounds, it may move by this factor either way


def is_table(value: Any) -> bool:
    return (
        isinstance(value, str | os.PathLike | Observations) or hasattr(value, "columns") or hasattr(value, "data_vars")
    )


def positive(value: Any, what: str) -> float:
    if np.ndim(value) and finite_array(value, what).size:
        raise InputError(f"{what} is an array; put it in the observations as a column 'sigma', or NAME_sigma")
    if finite_number(value, what) <= 0:
        raise InputError(f"{what} must be positive, not {value:g}")
    return float(value)


def positive_number(value: Any, what: str) -> Number:
    """A positive number, or a Parameter with a start and positive bounds."""
    if not isinstance(value, Parameter):
        return positive(value, what)
    if value.vary is not None:
        raise InputError(f"{what} cannot vary; only the model's parameters, initial values and forcing can")
    if value.bounds is not None and value.bounds[0] <= 0:
        raise InputError(f"the lower bound of {what} must be above 0, not {value.bounds[0]:g}")
    if value.start is None and (value.bounds is None or value.bounds[1] == np.inf):
        raise InputError(f"to estimate {what}, give it a start or finite bounds, as in pt.Parameter(0.1)")
    start = positive(np.sqrt(np.prod(value.bounds or ())) if value.start is None else value.start, what)
    return replace(value, start=start, bounds=value.bounds or (start / REACH, start * REACH))


def checked(value: Any, what: str) -> Any:
    """A Setting, or None."""
    if hasattr(value, "items"):
        if not all(isinstance(name, str) for name, _ in value.items()):
            raise InputError(
                f"{what} must be one number, or a dict by variable. For a σ of each row, give the observations a "
                "column 'sigma', or NAME_sigma"
            )
        return {name: positive_number(each, f"{what} for {name}") for name, each in value.items()}
    return None if value is None else positive_number(value, what)


def describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return "by variable"
    return "estimated" if isinstance(value, Parameter) else f"= {value:g}"


class Settings:
    """An error model's numbers for some rows. Those that are estimated follow the rows in a term's values."""

    def __init__(self, data: Observations, rows: Indices) -> None:
        self.names, self.variable = data.variables, data.variable[rows]
        self.parameters: dict[str, Parameter] = {}
        self.stated: dict[str, Floats] = {}
        self.columns: dict[str, Indices] = {}  # for each row, the place in the values; -1 where it is stated

    def add(self, kind: str, setting: Any, stated: Floats | None = None, common: str = "") -> None:
        """`setting` holds where `stated` is NaN. A Parameter is estimated for each variable, or once as `common`."""
        stated = np.full(len(self.variable), np.nan) if stated is None else stated.copy()
        columns = np.full(len(stated), -1)
        for variable in occurring(self.variable[np.isnan(stated)]):
            name, own = self.names[variable], self.variable == variable
            value = setting.get(name, setting.get(array_of(name))) if isinstance(setting, Mapping) else setting
            if isinstance(setting, Mapping) and value is None:
                raise unknown("entry for", name, setting, kind)
            if isinstance(value, Parameter):
                self.parameters[key := common or f"{kind}.{name}"] = value
                columns[own] = len(stated) + list(self.parameters).index(key)
            else:
                stated[own] = value
        self.stated[kind] = stated
        if (columns >= 0).any():
            self.columns[kind] = columns

    def take(self, chosen: Mask) -> "Settings":
        """For some of the rows. All parameters stay, so that their order does not depend on the choice."""
        other, dropped = copy.copy(self), np.count_nonzero(~chosen)
        other.variable, other.parameters = self.variable[chosen], dict(self.parameters)
        other.stated = {kind: stated[chosen] for kind, stated in self.stated.items()}
        other.columns = {kind: np.where(at >= 0, at - dropped, -1)[chosen] for kind, at in self.columns.items()}
        return other

    def at(self, values: Floats, dual: bool = False) -> dict[str, Any]:
        """The "model" and each number, for every row."""
        model = values[..., : len(self.variable)]
        found: dict[str, Any] = {"model": Dual(model, {"model": 1.0}) if dual else model, **self.stated}
        for kind, columns in self.columns.items():
            number = np.where(columns >= 0, values.take(columns, axis=-1), self.stated[kind])
            found[kind] = Dual(number, {kind: 1.0 * (columns >= 0)}) if dual else number
        return found

    def pull(self, costs: Dual, values: Floats) -> Floats:
        """The slopes of the rows' summed `costs`, for the values."""
        slopes = np.zeros_like(values)
        for kind, partial in costs.partials.items():
            if kind == "model":
                slopes[:, : len(self.variable)] = partial
                continue
            partial = np.broadcast_to(partial, (len(values), len(self.variable)))
            for column in range(len(self.variable), values.shape[1]):
                slopes[:, column] += partial[:, self.columns[kind] == column].sum(axis=1)
        return slopes

    def push_few(self, quantity: Any, residuals: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """Residuals with the tangents of `push`; but fewer, to the same effect, if the model has no part in them."""
        if "model" in partials(quantity):
            return residuals, self.push(quantity, tangents)
        moving = tangents[:, len(self.variable) :].any(axis=1)
        basis, triangle = np.linalg.qr(self.push(quantity, tangents[moving]).T)
        changes = np.zeros((len(tangents), len(triangle)))
        changes[moving] = triangle.T
        return residuals @ basis, changes

    def push(self, quantity: Any, tangents: Floats) -> Floats:
        """The tangents (directions, rows) of a quantity of each row, from those of the values."""
        count = len(self.variable)
        changes = tangents[:, :count] * partials(quantity).get("model", 0.0)
        moving = np.flatnonzero(tangents[:, count:].any(axis=1))
        for kind, partial in partials(quantity).items():
            if kind != "model":
                changes[moving] += tangents[moving][:, self.columns[kind]] * partial
        return changes
