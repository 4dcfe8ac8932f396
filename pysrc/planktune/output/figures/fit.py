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
    from planktune.fitting.result import Fit

MOST_ROWS_OF_ARRAY = 5


@draws("Fit", "fit")
def fit(result: "Fit", figure: Figure) -> None:
    """For each variable, the data with the model, and the standardised residuals. Triangles are limits."""
    table = result.residuals
    curves = result.curves
    figure.suptitle(f"{result.model}: J = {result.cost:.6g}" + ("" if result.converged else ", not converged"))
    if "depth" in curves.dims:
        sections(table, curves, figure)
        return
    if "depth" in table and table["depth"].max() >= PLACE:
        boxes(table, figure)
        return
    variables = table["variable"].unique()
    experiments = sorted(table["experiment"].unique(), key=natural_order)
    colours = [BLUE] if len(experiments) == 1 else palette(len(experiments))
    rows_of_panels = _rows_of_panels(variables)
    figure.set_size_inches(9, 0.7 + 1.9 * len(rows_of_panels))
    panels = figure.subplots(len(rows_of_panels), 2, sharex=True, squeeze=False, width_ratios=(3, 2))
    for (left, right), (name, shown) in zip(panels, rows_of_panels.items(), strict=True):
        by_element = _colours_of_elements(right, name, shown) if len(shown) > 1 else {}
        chosen = table[table["variable"].isin(shown)]
        for (variable, experiment), rows in chosen.groupby(["variable", "experiment"], sort=False):
            colour = by_element.get(variable, colours[experiments.index(experiment)])
            for panel, column in (left, "value"), (right, "residual"):
                for below, observations in rows.groupby(rows.reindex(columns=["limit"])["limit"].notna()):
                    marker, size = ("v", 5) if below else ("o", 3)
                    panel.plot(
                        observations["time"], observations[column], marker, ms=size, color=colour, alpha=0.75, mew=0
                    )
            if variable in curves:
                curve = curves[variable].sel(experiment=experiment) if "experiment" in curves.dims else curves[variable]
                left.plot(curve["time"], curve, color=colour, lw=1.2)
            else:
                left.plot(*rows.sort_values("time")[["time", "model"]].to_numpy().T, color=colour, lw=1.2)
        units = {curves[variable].attrs.get("units", "") for variable in shown if variable in curves}
        left.set_ylabel(label(name, ", ".join(sorted(units))))
        right.set_ylabel("residual / σ")
        right.axhspan(-2, 2, color="0.93", zorder=0)
        right.axhline(0, color="0.5", lw=0.6, zorder=1)
    for panel in panels[-1]:
        panel.set_xlabel(label("time", curves["time"].attrs.get("unit", "") if "time" in curves else "", " "))
    if 1 < len(experiments) <= MOST_IN_LEGEND and any(len(shown) == 1 for shown in rows_of_panels.values()):
        handles = [mpl.lines.Line2D([], [], color=colour, marker="o", ms=3) for colour in colours]
        figure.legend(handles, experiments, loc="outside right center")


def _rows_of_panels(variables: Iterable[str]) -> dict[str, list[str]]:
    """The variables in each row, by its name. The elements of an array share a row if they are many."""
    arrays: dict[str, list[str]] = {}
    for variable in variables:
        arrays.setdefault(array_of(variable), []).append(variable)
    rows: dict[str, list[str]] = {}
    for array, elements in arrays.items():
        is_crowded = len(elements) > MOST_ROWS_OF_ARRAY and array not in elements
        rows |= {array: elements} if is_crowded else {element: [element] for element in elements}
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
        colour = (ORANGE, GREEN)[minimum % 2] if minimum else BLUE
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
