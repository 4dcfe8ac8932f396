"""Figures of a sensitivity analysis."""

from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from planktune.core.exceptions import InputError
from planktune.output.figures import draws
from planktune.output.figures.panels import BLUE, ORANGE, grid, label
from planktune.sensitivities.result import MAIN, TITLES

if TYPE_CHECKING:
    import pandas as pd

    from planktune.sensitivities.result import Sensitivity

BARS = {
    "local": {"relative": "relative sensitivity"},
    "morris": {"mu_star": "μ*, mean size of the effect", "sigma": "σ, its spread"},
    "sobol": {"total": "total", "first": "first order"},
}
AXES = {"local": "relative sensitivity", "morris": "effect", "sobol": "share of variance"}
MOST_BARS = 30
MOST_LINES = 8
MOST_PANELS = 24


def _ranked(table: "pd.DataFrame", main: str) -> list[str]:
    """The parameters, by their greatest importance to any quantity."""
    sizes = table[main].abs()
    sizes /= sizes.groupby(table["quantity"]).transform("max")
    return list(sizes.groupby(table["parameter"], sort=False).max().sort_values(ascending=False, kind="stable").index)


@draws("Sensitivity", "bars")
def bars(result: "Sensitivity", figure: Figure) -> None:
    """The indices of the most influential parameters, over all times. Lines are confidence intervals."""
    if result.by_quantity.empty:
        raise InputError("there is nothing to draw. " + " ".join(result.notes))
    names = _ranked(result.by_quantity.reset_index(), MAIN[result.method])[:MOST_BARS]
    columns = BARS[result.method]
    groups = list(result.by_quantity.groupby("quantity", sort=False))[:MOST_PANELS]
    panels = grid(figure, len(groups), 2.4 if len(groups) > 1 else 5, 0.9 + 0.24 * len(names))
    for panel, (quantity, table) in zip(panels, groups, strict=True):
        indices = table.droplevel("quantity").loc[names]
        height = 0.8 / len(columns)
        for index, (column, meaning) in enumerate(columns.items()):
            places = np.arange(len(names)) + (index + 0.5) * height - 0.4
            panel.barh(places, indices[column], height, color=(BLUE, ORANGE)[index], alpha=0.85, label=meaning)
            if f"{column}_lower" in indices:
                panel.hlines(places, indices[f"{column}_lower"], indices[f"{column}_upper"], color="0.1", lw=1)
        panel.axvline(0, color="0.5", lw=0.6)
        panel.set_yticks(range(len(names)), names)
        panel.tick_params(labelleft=panels.index(panel) % 4 == 0)
        unit = result.units[str(quantity)] if result.method == "morris" else ""
        panel.set(title=quantity, xlabel=label(AXES[result.method], unit, " "), ylim=(len(names) - 0.4, -0.6))
    if len(columns) > 1:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(f"{result.model}: {TITLES[result.method]}")


@draws("Sensitivity", "time")
def time(result: "Sensitivity", figure: Figure) -> None:
    """The main index of the most influential parameters through time. Shades are confidence intervals."""
    course = result.course.dropna(subset="time")
    main = MAIN[result.method]
    if course["time"].nunique() < 2:
        raise InputError('nothing here varies in time; analyse of="outputs"')
    names = _ranked(course, main)[:MOST_LINES]
    colours = dict(zip(names, mpl.color_sequences["tab10"][:7] + mpl.color_sequences["tab10"][9:], strict=False))
    groups = list(course.groupby(["quantity", "experiment"], sort=False))[:MOST_PANELS]
    panels = grid(figure, len(groups), 4.4 if len(groups) > 1 else 6.5, 2.3, across=2 if len(groups) < 9 else 3)
    for panel, ((quantity, experiment), table) in zip(panels, groups, strict=True):
        for name, series in table.groupby("parameter", sort=False):
            panel.plot(
                series["time"], series[main], color=colours.get(str(name), "0.8"), lw=1.2, zorder=2 + (name in colours)
            )
            if name in colours and f"{main}_lower" in series:
                limits = series[f"{main}_lower"], series[f"{main}_upper"]
                panel.fill_between(series["time"], *limits, color=colours[str(name)], alpha=0.18, lw=0)
        meaning = {"morris": label("μ*", result.units[str(quantity)], " "), "sobol": "total index"}
        panel.set(title=f"{quantity} in {experiment}" if experiment else quantity)
        panel.set(xlabel=label("time", result.time_unit, " "), ylabel=meaning.get(result.method, AXES["local"]))
    colours |= {"others": "0.8"} if len(result.varied) > len(names) else {}
    handles = [mpl.lines.Line2D([], [], color=colour) for colour in colours.values()]
    figure.legend(handles, list(colours), loc="outside right center")
    figure.suptitle(f"{result.model}: {TITLES[result.method]} through time")
