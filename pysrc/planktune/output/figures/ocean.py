"""Figures of a global ocean."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.ocean.grid import PLACE
from planktune.output.figures import draws
from planktune.output.figures.panels import BLUE, grid, label

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from planktune.ocean.result import Equilibrium

BANDS = 45  # of latitude, for a grid that has no rows


def section(panel: Axes, field: "xr.DataArray", **style: Any) -> Any:
    """Draws the zonal mean by volume, on a scale of depth that gives the upper ocean room."""
    latitudes, mean = _zonal_mean(field)
    depths = field["depth"].to_numpy()
    mesh = panel.pcolormesh(latitudes, depths, mean, shading="nearest", rasterized=True, **style)
    floor = max(panel.get_ylim())
    panel.set_yscale("function", functions=(_signed_root, _signed_square))
    panel.set_yticks([tick for tick in (0, 100, 500, 1000, 2000, 4000) if tick <= floor])
    panel.set(ylim=(floor, 0), xlabel="latitude (°N)", ylabel="depth (m)", facecolor="0.85")
    return mesh


def _zonal_mean(field: "xr.DataArray") -> tuple[Floats, "xr.DataArray"]:
    """The latitudes, and the mean by depth and latitude."""
    amount = (field * field["volume"]).fillna(0)
    volume = field["volume"].where(field.notnull(), 0)
    if "column" in field.dims:
        amount = amount.groupby_bins("latitude", BANDS).sum()
        volume = volume.groupby_bins("latitude", BANDS).sum()
        latitudes = np.array([band.mid for band in volume["latitude_bins"].to_numpy()])
    else:
        zonal_dimensions = {"longitude"} & set(field.dims)
        amount = amount.sum(zonal_dimensions)
        volume = volume.sum(zonal_dimensions)
        latitudes = field["latitude"].to_numpy()
    mean = amount / volume.where(volume > 0)
    return latitudes, mean.transpose("depth", ...)


def _signed_root(depth: Any) -> Any:
    return np.sign(depth) * np.sqrt(np.abs(depth))


def _signed_square(root: Any) -> Any:
    return root * np.abs(root)


def chart(panel: Axes, field: "xr.DataArray", **style: Any) -> Any:
    """Draws one level as a map."""
    east = field["longitude"]
    north = field["latitude"]
    panel.set(xlabel="longitude (°E)", ylabel="latitude (°N)", facecolor="0.85")
    if "column" in field.dims:
        return panel.scatter(east, north, c=field, s=min(40, 4e4 / field.size), lw=0, rasterized=True, **style)
    return panel.pcolormesh(east, north, field, shading="nearest", rasterized=True, **style)


def boxes(table: "pd.DataFrame", figure: Figure) -> None:
    """A fit to the boxes of an ocean: the model against the data, and the standardised residuals by depth."""
    groups = table.groupby("variable", sort=False)
    panels = iter(grid(figure, 2 * len(groups), 4.0, 3.0, across=2))
    for name, rows in groups:
        left = next(panels)
        right = next(panels)
        style: Any = {"ms": 3, "mew": 0, "color": BLUE, "alpha": 0.6, "rasterized": True}
        left.plot(rows["value"], rows["model"], "o", **style)
        mean = rows["value"].mean()
        left.axline((mean, mean), slope=1, color="0.5", lw=0.6)
        left.set(xlabel=f"observed {name}", ylabel=f"modelled {name}")
        right.plot(rows["residual"], rows["depth"] % PLACE, "o", **style)
        right.axvspan(-2, 2, color="0.93", zorder=0)
        right.set(xlabel="residual / σ", ylabel="depth (m)")
        right.invert_yaxis()


def _fields(result: "Equilibrium", figure: Figure) -> list[tuple[Axes, str, "xr.DataArray"]]:
    panels = grid(figure, len(result.mean), 3.7, 2.6, across=3)
    circulation = result.circulation.partition(" (")[0]  # without the details in brackets
    title = f"{result.model} on {circulation}"
    figure.suptitle(title if result.converged else f"{title}, not converged")
    return [(panel, str(name), field) for panel, (name, field) in zip(panels, result.mean.items(), strict=True)]


@draws("Equilibrium", "sections")
def sections(result: "Equilibrium", figure: Figure) -> None:
    """Annual and zonal means, weighted by volume."""
    for panel, name, field in _fields(result, figure):
        figure.colorbar(section(panel, field), label=label(name, field.attrs["units"], " "))


@draws("Equilibrium", "maps")
def maps(result: "Equilibrium", figure: Figure) -> None:
    """Annual means in the top layer, and the export through the base of the lit layers."""
    if not result.mean["longitude"].ndim:
        raise InputError("this grid has one longitude, and so no map")
    for panel, name, field in _fields(result, figure):
        is_export = name.removeprefix("export_") in result.export and name not in result.state
        level = int(result.mean.attrs["lit_levels"]) - 1 if is_export else 0
        image = chart(panel, field.isel(depth=level))
        figure.colorbar(image, label=label(name, field.attrs["units"], " "))
