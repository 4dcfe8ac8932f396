"""Figures of a global ocean."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
    amount = (field * field["volume"]).fillna(0)
    volume = field["volume"].where(field.notnull(), 0)
    if "column" in field.dims:
        amount, volume = (array.groupby_bins("latitude", BANDS).sum() for array in (amount, volume))
        north = np.array([band.mid for band in volume["latitude_bins"].to_numpy()])
    else:
        amount, volume = (array.sum({"longitude"} & set(field.dims)) for array in (amount, volume))
        north = field["latitude"].to_numpy()
    mean = (amount / volume.where(volume > 0)).transpose("depth", ...)
    depth = field["depth"].to_numpy()
    mesh = panel.pcolormesh(north, depth, mean, shading="nearest", rasterized=True, **style)
    floor = max(panel.get_ylim())
    panel.set_yscale("function", functions=(lambda z: np.sign(z) * np.sqrt(np.abs(z)), lambda s: s * np.abs(s)))
    panel.set_yticks([tick for tick in (0, 100, 500, 1000, 2000, 4000) if tick <= floor])
    panel.set(ylim=(floor, 0), xlabel="latitude (°N)", ylabel="depth (m)", facecolor="0.85")
    return mesh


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
        left.axline((rows["value"].mean(),) * 2, slope=1, color="0.5", lw=0.6)
        left.set(xlabel=f"observed {name}", ylabel=f"modelled {name}")
        right.plot(rows["residual"], rows["depth"] % PLACE, "o", **style)
        right.axvspan(-2, 2, color="0.93", zorder=0)
        right.set(xlabel="residual / σ", ylabel="depth (m)")
        right.invert_yaxis()


def _fields(result: "Equilibrium", figure: Figure) -> list[tuple[Axes, str, "xr.DataArray"]]:
    panels = grid(figure, len(result.mean), 3.7, 2.6, across=3)
    figure.suptitle(
        f"{result.model} on {result.circulation.split(' (')[0]}{(', not converged' if not result.converged else '')}"
    )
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
        level = field.isel(depth=int(result.mean.attrs["lit_levels"]) - 1 if is_export else 0)
        figure.colorbar(chart(panel, level), label=label(name, field.attrs["units"], " "))
