"""The water column, fitted to nitrate and chlorophyll at BATS and HOT with one set of parameters."""

import argparse
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import tables
from matplotlib.figure import Figure

import planktune as pt

FREE = {name: pt.Parameter() for name in ("V_0", "alpha", "k_N", "g", "w_D", "theta", "K_added")}
FREE["k_w"] = pt.Parameter(bounds=(0.02, 0.06))
FREE["factor.deep_nitrate"] = pt.Parameter(bounds=(0.3, 3), vary=pt.vary.ByExperiment())


def draw(residuals):
    """Means over the months that have data."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    band = np.ceil(residuals["depth"] / tables.BAND)
    series = residuals.groupby(["experiment", "variable"], sort=False)
    for panel, ((station, variable), rows) in zip(figure.subplots(1, 4, sharey=True), series, strict=True):
        mean = rows.groupby(band)[["depth", "value", "untuned", "model"]].mean()
        panel.plot(rows["value"], rows["depth"], ".", color="0.8", ms=3, label="monthly medians")
        panel.plot(mean["value"], mean["depth"], "ko", ms=4, label="their mean")
        panel.plot(mean["untuned"], mean["depth"], ":", color="0.4", label="untuned")
        panel.plot(mean["model"], mean["depth"], color="#1f5fa8", label="fitted")
        label = {"N": "Nitrate (mmol N m⁻³)", "Chl": "Chlorophyll (mg m⁻³)"}[variable]
        panel.set(title=station, xlabel=label, ylim=(205, 0))
    figure.axes[0].set_ylabel("Depth (m)")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("Mean profiles of the repeating year")
    return figure


def efficiency(rows, column):
    return 1 - (rows["value"] - rows[column]).pow(2).mean() / rows["value"].var(ddof=0)


def main():
    parser = argparse.ArgumentParser(prog="planktune example bats_hot", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the folders BATS and HOT; see this example's README")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figures")
    options = parser.parse_args()
    profiles_path = options.output / "bats_hot_profiles.png"
    fit_path = options.output / "bats_hot_fit.png"
    pt.check_outputs(profiles_path, fit_path)

    folder = options.folder
    problem = pt.Problem(tables.model(folder), tables.observations(folder), tables.forcing(folder), FREE)
    best = pt.fit(problem, start={}, method="bfgs")
    residuals = best.residuals.assign(untuned=problem.predict(problem.free.start))
    scores = {
        key: {"untuned": efficiency(rows, "untuned"), "fitted": efficiency(rows, "model")}
        for key, rows in residuals.groupby(["experiment", "variable"])
    }
    print(problem, best, "Nash-Sutcliffe efficiency:", pd.DataFrame(scores).T.round(2), sep="\n\n")

    with mpl.rc_context({"font.size": 9}), pt.writing(profiles_path) as draft:
        draw(residuals).savefig(draft, dpi=200)
    with pt.writing(fit_path) as draft:
        best.plot(draft)
    print(f"\nWrote bats_hot_profiles.png and bats_hot_fit.png in {options.output.resolve()}")


if __name__ == "__main__":
    main()
