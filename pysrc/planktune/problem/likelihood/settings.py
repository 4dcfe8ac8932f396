"""The numbers of an error model, such as σ, for each row of a term: stated, or estimated with the rest."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import unknown
from planktune.core.layout import array_of
from planktune.core.parameter import Parameter
from planktune.data.columns import occurring
from planktune.data.observations import Observations
from planktune.problem.dual import Dual, partials

STATED = -1  # in place of a column


class Settings:
    """Each kind of number, for some rows. In a term's values, those that are estimated follow the rows."""

    def __init__(self, data: Observations, rows: Indices) -> None:
        self.variable_names = data.variables
        self.variable = data.variable[rows]
        self.parameters: dict[str, Parameter] = {}
        self.stated: dict[str, Floats] = {}  # NaN where it is estimated
        self.columns: dict[str, Indices] = {}  # of the kinds that some row estimates: each row's place in the values

    def __len__(self) -> int:
        return len(self.variable)

    def add(
        self,
        kind: str,
        setting: Any,
        stated: Floats | None = None,
        common: str = "",
        groups: Mapping[str, Mask] | None = None,
    ) -> None:
        """`setting` holds for the rows where `stated` is NaN.

        A Parameter is estimated for each variable, or else once, under the name `common`. With `groups`, which gives
        the rows of each by its name, it is estimated so within each group.
        """
        stated = np.full(len(self), np.nan) if stated is None else stated.copy()
        columns = np.full(len(self), STATED)
        for variable in occurring(self.variable[np.isnan(stated)]):
            variable_name = self.variable_names[variable]
            of_variable = self.variable == variable
            value = _for_variable(setting, variable_name, kind)
            name = common or f"{kind}.{variable_name}"
            if not isinstance(value, Parameter):
                stated[of_variable] = value
            elif groups is None:
                columns[of_variable] = self._estimate(name, value)
            else:
                for group, in_group in groups.items():
                    if (chosen := of_variable & in_group).any():
                        columns[chosen] = self._estimate(f"{name}[{group}]", value)
        self.stated[kind] = stated
        if (columns != STATED).any():
            self.columns[kind] = columns

    def _estimate(self, name: str, parameter: Parameter) -> int:
        """The parameter's place in the values."""
        self.parameters[name] = parameter
        return len(self) + list(self.parameters).index(name)

    def take(self, chosen: Mask) -> "Settings":
        """For some of the rows. All parameters stay, so that their order does not depend on the choice."""
        dropped = np.count_nonzero(~chosen)
        other = copy.copy(self)
        other.variable = self.variable[chosen]
        other.parameters = dict(self.parameters)
        other.stated = {kind: stated[chosen] for kind, stated in self.stated.items()}
        other.columns = {
            kind: np.where(columns != STATED, columns - dropped, STATED)[chosen]
            for kind, columns in self.columns.items()
        }
        return other

    def at(self, values: Floats, dual: bool = False) -> dict[str, Any]:
        """The "model" and each number, for every row. With `dual`, those that can change carry their derivatives."""
        model = values[..., : len(self.variable)]
        numbers: dict[str, Any] = {"model": Dual(model, {"model": 1.0}) if dual else model, **self.stated}
        for kind, columns in self.columns.items():
            is_estimated = columns != STATED
            number = np.where(is_estimated, values.take(columns, axis=-1), self.stated[kind])
            numbers[kind] = Dual(number, {kind: is_estimated.astype(float)}) if dual else number
        return numbers

    def pull(self, costs: Dual, values: Floats) -> Floats:
        """The slopes of the rows' summed `costs`, for the values."""
        slopes = np.zeros_like(values)
        for kind, partial in costs.partials.items():
            if kind == "model":
                slopes[:, : len(self)] = partial
                continue
            partial = np.broadcast_to(partial, (len(values), len(self)))
            for column in range(len(self), values.shape[1]):
                slopes[:, column] += partial[:, self.columns[kind] == column].sum(axis=1)
        return slopes

    def push(self, quantity: Any, tangents: Floats) -> Floats:
        """The tangents (directions, rows) of a quantity of each row, from those of the values."""
        changes = tangents[:, : len(self)] * partials(quantity).get("model", 0.0)
        moving = np.flatnonzero(tangents[:, len(self) :].any(axis=1))
        for kind, partial in partials(quantity).items():
            if kind != "model":
                changes[moving] += tangents[moving][:, self.columns[kind]] * partial
        return changes

    def push_few(self, quantity: Any, residuals: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """Residuals with the tangents of `push`; but fewer, to the same effect, if the model has no part in them."""
        if "model" in partials(quantity):
            return residuals, self.push(quantity, tangents)
        moving = tangents[:, len(self) :].any(axis=1)
        basis, triangle = np.linalg.qr(self.push(quantity, tangents[moving]).T)
        changes = np.zeros((len(tangents), len(triangle)))
        changes[moving] = triangle.T
        return residuals @ basis, changes


def _for_variable(setting: Any, name: str, kind: str) -> Any:
    """In a dict, an element's own entry goes before its array's."""
    if not isinstance(setting, Mapping):
        return setting
    value = setting.get(name, setting.get(array_of(name)))
    if value is None:
        raise unknown("entry for", name, setting, kind)
    return value
