"""Figures of emulators, and of what is done with them."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from planktune.core.exceptions import InputError
from planktune.output.figures import draws
from planktune.output.figures.panels import BLUE, GREEN, MOST_IN_CORNER, ORANGE, grid, label, triangle

if TYPE_CHECKING:
    from planktune.emulators.calibration import Calibration
    from planktune.emulators.history import HistoryMatch
    from planktune.emulators.propagation import Propagation
    from planktune.emulators.result import Emulator

MOST_PANELS = 16
MOST_POINTS = 1500


@draws("HistoryMatch", "region")
def region(result: "HistoryMatch", figure: Figure) -> None:
    """What is not ruled out, within the first bounds. Points are even in the logarithms of positive parameters."""
    if result.points.empty:
        raise InputError("everything is ruled out, so there is no region to draw")
    names = list(map(str, result.points))[:MOST_IN_CORNER]
    for (row, column), panel in triangle(figure, names, names).items():
        across = result.points[names[column]]
        up = result.points[names[row]]
        if row == column:
            panel.hist(across, 20, color=BLUE, alpha=0.7)
            panel.set(yticks=[], ylabel="")
        else:
            panel.plot(across, up, ".", ms=1.5, color=BLUE, alpha=0.3, rasterized=True)
            panel.set_ylim(*result.ranges.loc[names[row]][["lower_before", "upper_before"]])
        panel.set_xlim(*result.ranges.loc[names[column]][["lower_before", "upper_before"]])
    figure.suptitle(f"{result.name}: not ruled out after {len(result.waves)} waves")


@draws("HistoryMatch", "check")
@draws("Emulator", "check")
def check(result: "Emulator", figure: Figure) -> None:
    """Each run against its prediction from the other runs. Orange values lie outside their 95% intervals."""
    (errors, sd) = result.left_out
    table = result.check.head(MOST_PANELS)
    panels = grid(figure, len(table), 2.6, 2.5, across=3)
    for panel, (name, row) in zip(panels, table.iterrows(), strict=True):
        of_variable = (result.outputs["variable"] == name).to_numpy()
        some = np.random.default_rng(0).permutation(len(errors) * of_variable.sum())[:MOST_POINTS]
        run, error, half = (array[:, of_variable].ravel()[some] for array in (result.y, errors, 1.96 * sd))
        few = len(run) <= 200
        if few:
            panel.vlines(run, run - error - half, run - error + half, color="0.6", lw=0.8)
        colours = np.where(np.abs(error) > half + 1e-9 * np.abs(run), ORANGE, BLUE)
        panel.scatter(run, run - error, s=12 if few else 3, c=colours, lw=0, zorder=3)
        panel.axline((run[0], run[0]), slope=1, color="0.5", lw=0.6)
        title = f"{name}: constant" if np.isnan(row["q2"]) else f"{name}: Q² = {row['q2']:.4f}"
        panel.set(title=title, xlabel=label("run", row["unit"], " "), ylabel="emulated without it")
    figure.suptitle(f"{result.name}: leave-one-out check of {len(result.x)} runs")


@draws("Calibration", "progress")
def progress(result: "Calibration", figure: Figure) -> None:
    """The cost of each run of the expensive model, above the least, and the best so far."""
    rises = result.history["cost"] - result.history["cost"].min()
    figure.set_size_inches(6, 3.6)
    panel = figure.subplots()
    panel.step(rises.index, rises.cummin(), where="post", color="0.4", lw=1, label="best so far")
    for purpose, purpose_rises in rises.groupby(result.history["purpose"], sort=False):
        colour = {"step": BLUE, "difference": GREEN}.get(str(purpose), ORANGE)
        panel.plot(purpose_rises.index, purpose_rises, "o", ms=4, color=colour, label=purpose, clip_on=False)
    panel.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    panel.set(xlabel="run", ylabel="J above the least", ylim=(0, 2 * rises[np.isfinite(rises)].max() + 1))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    panel.yaxis.set_minor_formatter(NullFormatter())
    panel.legend()
    figure.suptitle(f"{result.model}: J = {result.cost:.6g}" + ("" if result.converged else ", not converged"))


@draws("Propagation", "outputs")
def outputs(result: "Propagation", figure: Figure) -> None:
    """Each output's distribution, 90% interval and dashed reference; and each input's share of its variance."""
    table = result.summary.head(MOST_PANELS)
    panels = grid(figure, 2 * len(table), 3.6, max(1.9, 0.6 + 0.22 * len(result.inputs)), across=2)
    for left, right, (name, row) in zip(panels[::2], panels[1::2], table.iterrows(), strict=True):
        left.axvspan(row["5%"], row["95%"], color="0.92")
        left.hist(result.draws[name], 40, color=BLUE, alpha=0.85)
        if not np.isnan(row.get("reference", np.nan)):
            left.axvline(row["reference"], color="0.1", ls="--", lw=1)
        left.set(xlabel=label(str(name), row["unit"], " "), yticks=[])
        shares = result.shares.loc[str(name)]
        places = np.arange(len(shares))
        right.barh(places - 0.2, shares["total"], 0.4, color=BLUE, alpha=0.85, label="total")
        right.barh(places + 0.2, shares["first"], 0.4, color=ORANGE, alpha=0.85, label="first order")
        right.set_yticks(places, list(shares.index))
        right.set(xlabel="share of variance", xlim=(0, 1), ylim=(len(shares) - 0.4, -0.6))
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower right", ncols=2)
    figure.suptitle(f"Uncertain inputs, through emulators of {result.runs} runs")
