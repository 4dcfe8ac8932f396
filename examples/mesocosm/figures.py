"""The paper's contour figure and its fit figure."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from analysis import LOSSES, PAIRS, Analysis
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

import planktune as pt

mpl.rcParams.update({"font.size": 8.5, "axes.linewidth": 0.6, "pdf.fonttype": 42, "legend.frameon": False})

LABELS = {
    "g_m": r"Maximum grazing, $g_\mathrm{m}$ (d$^{-1}$)",
    "gamma_C": r"Exudation, $\gamma_\mathrm{C}$ (d$^{-1}$)",
    "Phi_agg": r"Aggregation, $\Phi_\mathrm{agg}$ (m$^3$ mmol$^{-1}$ d$^{-1}$)",
    "DIN": r"DIN (mmol N m$^{-3}$)",
    "DIC": r"DIC (mmol C m$^{-3}$)",
    "PON": r"PON (mmol N m$^{-3}$)",
    "POC": r"POC (mmol C m$^{-3}$)",
    "Chl": r"Chl $a$ (mg m$^{-3}$)",
}
CYAN = "#9fe8ee"
RED = "#d1262d"
BLUE = "#14479e"
GREY = "0.45"
MARKERS = {
    "with covariances": {"marker": ".", "ms": 2.6, "mew": 0},
    "variances only": {"marker": (6, 2, 0), "ms": 3.2, "mew": 0.35},
}
OPTIMUM = {"ls": "", "marker": "o", "mfc": "w", "mec": RED, "ms": 4.5}
LEVELS = np.outer(10.0 ** np.arange(9), [1, 3]).ravel()
MOST_LEVELS = 5
GRID = 101
DOTS = 500


def save(figure: Figure, stem: Path) -> None:
    for suffix, dpi in (".png", 200), (".pdf", 400):
        with pt.writing(stem.with_suffix(suffix)) as draft:
            figure.savefig(draft, dpi=dpi)


def contours(analyses: dict[str, Analysis], source: str, random: np.random.Generator) -> Figure:
    """A row for each pair of loss parameters, and a column for each cost."""
    figure = Figure(figsize=(7.1 if len(analyses) == 2 else 5.2, 8.9), layout="constrained")
    panels = figure.subplots(len(PAIRS), len(analyses), sharey="row", squeeze=False)
    spans = {name: _span(list(analyses.values()), name) for name in LOSSES}
    for column, (label, analysis) in enumerate(analyses.items()):
        draws = analysis.posterior.samples.sample(DOTS, random_state=random)
        for row, (across, up) in enumerate(PAIRS):
            panel = panels[row, column]
            _draw_slice(panel, analysis, {name: spans[name] for name in (across, up)})
            panel.plot(draws[across], draws[up], ls="", color="k", alpha=0.7, **MARKERS[label])
            panel.set(xlim=spans[across], ylim=spans[up], xlabel=LABELS[across], ylabel="" if column else LABELS[up])
            _draw_optimum(panel, analysis, (across, up))
            panel.xaxis.set_major_locator(MaxNLocator(5))
            panel.set_title(f"({row + 1}{'ab'[column]})", loc="left", fontweight="bold", fontsize=8.5)
        panels[0, column].set_title(_title(label, analysis), fontsize=9)
    legend = _legend(analyses)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(analyses) + 1, fontsize=7.5)
    figure.suptitle(f"Phytoplankton loss parameters ({source})", parse_math=False, wrap=True)
    return figure


def _span(analyses: list[Analysis], name: str) -> tuple[float, float]:
    """Limits that hold the posteriors and ellipses of all costs, and stay inside the bounds."""
    ends = []
    for analysis in analyses:
        centre = analysis.best.values[name]
        ends += [centre, *analysis.posterior.samples[name].quantile([0.001, 0.999])]
        if np.isfinite(reach := 2.6 * analysis.curvature.standard_errors[name]):
            ends += [centre - reach, centre + reach]
    lower, upper = analyses[0].problem.free.parameters[name].bounds
    margin = 0.15 * np.ptp(ends)
    return max(lower, min(ends) - margin), min(upper, max(ends) + margin)


def _draw_slice(panel: Axes, analysis: Analysis, spans: dict[str, tuple[float, float]]) -> None:
    best = analysis.best
    grids = np.meshgrid(*(np.linspace(*span, GRID) for span in spans.values()))
    points = best.values | {name: grid.ravel() for name, grid in zip(spans, grids, strict=True)}
    rise = np.ma.masked_invalid(best.problem.cost(points).reshape(GRID, GRID) - best.cost)
    panel.contourf(*grids, rise, [-np.inf, analysis.threshold], colors=[CYAN])
    # Lower levels would lie under the draws, unless the whole slice is that flat.
    lowest = min(analysis.threshold, rise.max() / 10)
    lines = panel.contour(*grids, rise, LEVELS[lowest < LEVELS][:MOST_LEVELS], colors=GREY, linewidths=0.5)
    for number in panel.clabel(lines, fmt="%d", fontsize=6.5, zorder=3):
        number.set_path_effects([withStroke(linewidth=2, foreground="w")])


def _draw_optimum(panel: Axes, analysis: Analysis, pair: tuple[str, str]) -> None:
    if ellipse := analysis.ellipses.get(pair):
        (line,) = panel.plot(*ellipse.outline().T, color=RED, lw=1.4)
        if not line.get_path().intersects_bbox(panel.viewLim, filled=False):
            _remark(panel, "The ellipse holds the whole panel")
    else:
        _remark(panel, "No ellipse")
    panel.plot(*analysis.best.parameters[list(pair)], clip_on=False, zorder=4, **OPTIMUM)


def _remark(panel: Axes, text: str) -> None:
    box = {"color": "w", "alpha": 0.85, "pad": 2}
    panel.text(0.97, 0.96, text, color=RED, ha="right", va="top", bbox=box, transform=panel.transAxes)


def _title(label: str, analysis: Analysis) -> str:
    title = rf"$J$ {label}, $\Delta J^*$ = {analysis.threshold:.0f}"
    if analysis.widening > 1:
        title += f"\nσ widened ×{analysis.widening:.1f} for the misfit"
    if not analysis.posterior.converged:
        title += "\nMCMC NOT CONVERGED"
    return title


def _legend(analyses: dict[str, Analysis]) -> dict[str, Line2D | Patch]:
    legend = {
        r"$J - J(\hat\Theta)$, other parameters fixed": Line2D([], [], color=GREY, lw=0.5),
        r"$J - J(\hat\Theta) \leq \Delta J^*$": Patch(color=CYAN),
        "95% ellipse, from the Hessian": Line2D([], [], color=RED, lw=1.4),
        r"Optimum, $\hat\Theta$": Line2D([], [], **OPTIMUM),
    }
    for label in analyses:
        legend[f"MCMC draws, {label}"] = Line2D([], [], ls="", color="k", **MARKERS[label] | {"ms": 5})
    return legend


def fit(label: str, analysis: Analysis, tanks: pd.DataFrame, source: str, seed: int) -> Figure:
    """Each variable against time: the tanks, resampled data and the optimised run."""
    problem, best = analysis.problem, analysis.best
    table = problem.residuals(best.x)
    resampled = problem.resample(best.x, size=60, seed=seed)
    names = sorted(best.curves, key=lambda name: [*LABELS, name].index(name))
    height = len(names) // 2 + 1  # leaves a panel for the legend
    figure = Figure(figsize=(7.1, 2.3 * height + 0.3), layout="constrained")
    panels = figure.subplots(height, 2).ravel()
    for index, (name, panel) in enumerate(zip(names, panels, strict=False)):
        rows = (table["variable"] == name).to_numpy()
        measured = tanks[tanks["variable"] == name]
        times = np.tile(table["time"][rows], len(resampled))
        handles = [
            *panel.plot(times, resampled[:, rows].ravel(), "o", color="0.78", ms=4.5, mew=0, rasterized=True),
            *panel.plot(measured["time"], measured["value"], ls="", marker=(6, 2, 0), color=RED, ms=3.8, mew=0.5),
            *panel.plot(best.curves["time"], best.curves[name], color=BLUE, lw=1.5),
        ]
        panel.set(xlabel="Time (d)", ylabel=LABELS.get(name, f"{name} ({best.curves[name].units})"))
        panel.set_ylim(bottom=max(panel.get_ylim()[0], min(measured["value"].min(), 0) - 0.03 * panel.get_ylim()[1]))
        panel.set_title(f"({chr(ord('a') + index)})", loc="left", fontweight="bold", fontsize=8.5)
    for panel in panels[len(names) :]:
        panel.axis("off")
    resampling = "Resampled means" if analysis.widening == 1 else f"Resampled means, σ widened ×{analysis.widening:.1f}"
    panels[len(names)].legend(handles, [resampling, "Tanks", f"Optimised run, $J$ {label}"], loc="center")
    figure.suptitle(f"The mesocosm model and its data ({source})", parse_math=False, wrap=True)
    return figure
