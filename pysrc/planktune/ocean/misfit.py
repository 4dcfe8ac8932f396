"""Gridded observations, weighted by volume."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.data.names import match
from planktune.data.units import conversion
from planktune.ocean.fields import in_boxes, opened
from planktune.ocean.model import Ocean

if TYPE_CHECKING:
    import pandas as pd


def observations(
    model: Ocean,
    source: Any,
    sigma: float | Mapping[str, float],
    columns: Mapping[str, str] | None = None,
    *,
    units: Mapping[str, str] | None = None,
    interpolate: bool = False,
) -> "pd.DataFrame":
    """The table of observations for a pt.Problem, from annual, seasonal or monthly means in a NetCDF file or Dataset.

    `sigma`, by variable or for all, is the error in a box of the mean volume; a box of n times that volume weighs n
    times as much. `columns` maps the model's variables to those of the file, and `units` overrules the file's units.
    The file must have a point at each box's centre, unless it is to be interpolated. Gaps are left out.
    """
    import pandas as pd

    if not isinstance(model, Ocean):
        raise InputError(f"the model must be a pt.ocean.Ocean, not {model!r:.60}")
    dataset = opened(source)
    grid = model.circulation.grid
    known = model.card.variables
    if columns is None:
        columns = {matched: str(name) for name in dataset.data_vars if (matched := match(str(name), known))}
    if not columns:
        raise InputError(
            f"none of {list(dataset.data_vars)!s:.300} is a variable of the model; name one, as in "
            f"columns={{{next(iter(known))!r}: NAME}}"
        )
    named = {*columns, *(units or ()), *(sigma if isinstance(sigma, Mapping) else ())}
    if unknown_names := named - set(known):
        raise unknown("variable", min(unknown_names), known)
    parts = []
    for variable, name in columns.items():
        error = finite_number(sigma.get(variable) if isinstance(sigma, Mapping) else sigma, f"sigma of {variable}")
        if error <= 0:
            raise InputError(f"sigma of {variable} must be positive, not {error:g}")
        values = in_boxes(grid, dataset, name, interpolate)
        unit = (units or {}).get(variable, dataset[name].attrs.get("units", ""))
        try:
            conversion(unit, known[variable].unit)
        except InputError as fault:
            raise InputError(
                f"{name}: {fault}. State its unit with units={{{variable!r}: UNIT}}; µmol/kg of seawater is about "
                "'1.025 mmol m-3'"
            ) from None
        record, box = np.nonzero(~np.isnan(values))
        if not len(box):
            raise InputError(f"{name} has no value in any box of the grid")
        length = model.host.year / len(values)
        table = {
            "time": record * length,
            "until": (record + 1) * length,
            "depth": grid.places[box],
            "variable": variable,
            "value": values[record, box],
            "sigma": error * np.sqrt(grid.volume[box].mean() / grid.volume[box]),
            "unit": unit,
        }
        parts.append(pd.DataFrame(table))
    return pd.concat(parts, ignore_index=True)
