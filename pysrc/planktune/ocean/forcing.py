"""A biology's forcing in each box, through the year."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.data.units import conversion
from planktune.models.card import GEOMETRY, Card
from planktune.ocean.circulation import Circulation
from planktune.ocean.fields import in_boxes, opened

IDEALISED = "idealised"
MOST_TIMES = 720  # in a year, at which idealised light is worked out


class Records(NamedTuple):
    """Values at equal intervals through the year, which are interpolated linearly."""

    values: Any  # an array for each time
    offset: float = 0.5  # the first one's time, in intervals


def forcing_records(
    card: Card, circulation: Circulation, given: Mapping[str, Any] | None, interpolate: bool
) -> list[Records]:
    """In the card's order. `light` is that at the surface, by column; the rest is by box."""
    grid = circulation.grid
    wanted = [name for name in card.forcing if name not in GEOMETRY]
    if not isinstance(given, Mapping | None):
        raise InputError(f"the ocean's forcing is a dict by name, of numbers or gridded values, not {given!r:.60}")
    if unknown_names := set(given or ()) - set(wanted):
        raise unknown("forcing", min(unknown_names), wanted)
    sources = {"light": IDEALISED} if circulation.synthetic else {}
    records = []
    for name, driver in card.forcing.items():
        source = (given or {}).get(name, sources.get(name, driver.value))
        if name in GEOMETRY:  # the host works out the optical depth itself
            records.append(Records([grid.depth if name == "depth" else grid.thickness]))
        elif source is None:
            other = f", or {IDEALISED!r}" if name == "light" else ""
            raise InputError(
                f"{card.name} needs the forcing {name!r} ({driver.unit}): a number, a NetCDF file or a DataArray{other}"
            )
        elif name == "light" and isinstance(source, str) and source == IDEALISED:
            records.append(_idealised_light(circulation))
        else:
            records.append(Records(_values(circulation, name, driver.unit, source, interpolate)))
    return records


def _values(circulation: Circulation, name: str, unit: str, source: Any, interpolate: bool) -> Floats:
    grid = circulation.grid
    boxes = grid.tops if name == "light" else np.arange(grid.size)
    if isinstance(source, Real):
        return np.full((1, len(boxes)), finite_number(source, name))
    dataset = opened(source)
    key = str(next(iter(dataset.data_vars))) if len(dataset.data_vars) == 1 else name
    values = in_boxes(grid, dataset, key, interpolate, flat=True)[:, boxes]
    empty_boxes = boxes[~np.isfinite(values).all(axis=0)]
    if len(empty_boxes):
        raise InputError(f"the forcing {name} has no value in the box {grid.describe(empty_boxes[0])}")
    change = conversion(dataset[key].attrs.get("units", unit), unit)
    return np.ascontiguousarray(values * change.scale + change.offset)


def _idealised_light(circulation: Circulation) -> Records:
    """100 cos φ (1 - sin φ cos 2πt) W m⁻²; its annual mean under a steady circulation."""
    latitude = np.radians(circulation.grid.latitude[circulation.grid.tops])
    count = min(circulation.steps, MOST_TIMES)
    winter = np.cos(2 * np.pi * np.arange(count) / count) if circulation.seasonal else np.zeros(1)
    return Records(100 * np.cos(latitude) * (1 - np.outer(winter, np.sin(latitude))), 0.0)
