"""Figures of a fit."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from planktune.core.exceptions import InputError
from planktune.core.layout import array_of
from planktune.core.text import natural_order
from planktune.ocean.grid import PLACE
from planktune.output.figures import draws
from planktune.output.figures.ocean import boxes
from planktune.output.figures.panels import BLUE, GREEN, MOST_IN_LEGEND, ORANGE, label, palette
from planktune.output.figures.sections import sections

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from planktune.fitting.result import Fit

MOST_ROWS_OF_ARRAY = 5


@draws("Fit", "fit")
def fit(result: "Fit", figure: Figure) -> None:
    """For each variable, the data with the model, and the standardised residuals. Triangles are limits."""
    table = result.residuals
    curves = result.curves
    title = f"{result.model}: J = {result.cost:.6g}"
    figure.suptitle(title if result.converged else f"{title}, not converged")
    if "depth" in curves.dims:
        sections(table, curves, figure)
    elif "depth" in table and table["depth"].max() >= PLACE:
        boxes(table, figure)
    else:
        _time_series(table, curves, figure)


def _time_series(table: "pd.DataFrame", curves: "xr.Dataset", figure: Figure) -> None:
    """A row of two panels for each variable. Colours tell the experiments apart, or else the elements in a row."""
    experiments = sorted(table["experiment"].unique(), key=natural_order)
    colours = [BLUE] if len(experiments) == 1 else palette(len(experiments))
    rows_of_panels = _rows_of_panels(table["variable"].unique())
    figure.set_size_inches(9, 0.7 + 1.9 * len(rows_of_panels))
    panels = figure.subplots(len(rows_of_panels), 2, sharex=True, squeeze=False, width_ratios=(3, 2))
    for (left, right), (name, variables) in zip(panels, rows_of_panels.items(), strict=True):
        by_element = _colours_of_elements(right, name, variables) if len(variables) > 1 else {}
        chosen = table[table["variable"].isin(variables)]
        for (variable, experiment), rows in chosen.groupby(["variable", "experiment"], sort=False):
            colour = by_element.get(variable, colours[experiments.index(experiment)])
            _draw_points(left, rows, "value", colour)
            _draw_points(right, rows, "residual", colour)
            left.plot(*_model_line(curves, rows, variable, experiment), color=colour, lw=1.2)
        units = {curves[variable].attrs.get("units", "") for variable in variables if variable in curves}
        left.set_ylabel(label(name, ", ".join(sorted(units))))
        right.set_ylabel("residual / σ")
        right.axhspan(-2, 2, color="0.93", zorder=0)
        right.axhline(0, color="0.5", lw=0.6, zorder=1)

    time_unit = curves["time"].attrs.get("unit", "") if "time" in curves else ""
    for panel in panels[-1]:
        panel.set_xlabel(label("time", time_unit, " "))
    is_coloured_by_experiment = any(len(variables) == 1 for variables in rows_of_panels.values())
    if is_coloured_by_experiment and 1 < len(experiments) <= MOST_IN_LEGEND:
        handles = [mpl.lines.Line2D([], [], color=colour, marker="o", ms=3) for colour in colours]
        figure.legend(handles, experiments, loc="outside right center")


def _draw_points(panel: Axes, rows: "pd.DataFrame", column: str, colour: Any) -> None:
    """Dots for measurements, and triangles for values below a detection limit."""
    limits = rows.reindex(columns=["limit"])["limit"]  # all NaN if the table has none
    for is_limit, points in rows.groupby(limits.notna()):
        marker = "v" if is_limit else "o"
        size = 5 if is_limit else 3
        panel.plot(points["time"], points[column], marker, ms=size, color=colour, alpha=0.75, mew=0)


def _model_line(curves: "xr.Dataset", rows: "pd.DataFrame", variable: Any, experiment: Any) -> tuple[Any, Any]:
    """Times and values: on the fine grid, or else at the observations."""
    if variable not in curves:
        in_order = rows.sort_values("time")
        return in_order["time"].to_numpy(), in_order["model"].to_numpy()
    curve = curves[variable]
    if "experiment" in curves.dims:
        curve = curve.sel(experiment=experiment)
    return curve["time"], curve


def _rows_of_panels(variables: Iterable[str]) -> dict[str, list[str]]:
    """The variables in each row, by its name. The elements of an array share a row if they are many."""
    arrays: dict[str, list[str]] = {}
    for variable in variables:
        arrays.setdefault(array_of(variable), []).append(variable)
    rows: dict[str, list[str]] = {}
    for array, elements in arrays.items():
        is_crowded = len(elements) > MOST_ROWS_OF_ARRAY and array not in elements
        if is_crowded:
            rows[array] = elements
        else:
            rows |= {element: [element] for element in elements}
    return rows


def _colours_of_elements(panel: Axes, array: str, elements: list[str]) -> dict[Any, Any]:
    """A colour for each element, with their scale beside the panel."""
    numbers = [int(element.removeprefix(array).strip("()")) for element in elements]
    scale = ScalarMappable(Normalize(min(numbers), max(numbers)), "viridis")
    panel.figure.colorbar(scale, ax=panel, label=f"element of {array}", ticks=MaxNLocator(4, integer=True))
    return dict(zip(elements, scale.to_rgba(np.array(numbers)), strict=True))


@draws("Fit", "waterfall")
def waterfall(result: "Fit", figure: Figure) -> None:
    """The cost at which each start ended, in order. A line joins those that found the same minimum."""
    if len(result.ends) < 2:
        raise InputError("a waterfall needs several starts; fit without `start`")
    order = np.lexsort((result.end_costs, result.end_minima, result.end_costs.round(2)))
    rises = np.maximum(result.end_costs[order] - result.cost, 0)
    minima = result.end_minima[order]
    places = np.arange(1, len(order) + 1)
    ran = np.isfinite(rises)
    figure.set_size_inches(6, 3.6)
    panel = figure.subplots()
    for minimum in range(minima.max() + 1):
        at_minimum = minima == minimum
        alternating = GREEN if minimum % 2 else ORANGE
        colour = BLUE if minimum == 0 else alternating
        name = {0: "best minimum", 1: "other minima"}.get(minimum)
        panel.plot(places[at_minimum], rises[at_minimum], "o-", color=colour, ms=5, lw=1.2, label=name, clip_on=False)
    if (astray := (minima < 0) & ran).any():
        panel.plot(places[astray], rises[astray], "o", color="0.5", mfc="none", ms=5, label="not converged")
    if not ran.all():
        top = panel.get_xaxis_transform()
        panel.plot(places[~ran], np.ones((~ran).sum()), "x", color="0.3", transform=top, clip_on=False, label="failed")
    panel.axhspan(0, 3.84, color="0.93", zorder=0, label="fits about as well")
    panel.set_yscale("symlog", linthresh=1, linscale=0.5)
    panel.set(xlabel="starts, in order of cost", ylabel="J above the least", ylim=(-0.3, 2 * rises[ran].max() + 10))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    panel.legend(loc="upper left")
    figure.suptitle(f"{result.model}: {len(order)} starts, least J = {result.cost:.6g}")
