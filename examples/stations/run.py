"""The slab model at four ocean stations: fitted to each alone, and to all with one set of parameters."""

import argparse
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import tables
from matplotlib.figure import Figure

import planktune as pt

FREE = ["V_0", "alpha", "m_P2", "g", "k_Z", "m_Z2", "w_mix"]
ERRORS = {"N": pt.errors.Normal(sigma=1.0), "Chl": pt.errors.LogNormal(sigma=0.25)}  # assumed; the tables have none
STYLES = {"untuned": ("0.6", ":"), "all together": ("#d9730d", "-"), "each alone": ("#1f5fa8", "-")}


def draw(seen, runs):
    figure = Figure(figsize=(11, 5), layout="constrained")
    panels = figure.subplots(2, len(runs), sharex=True)
    for column, (station, own) in zip(panels.T, runs.items(), strict=True):
        rows = seen[seen["experiment"] == station]
        for panel, variable in zip(column, ERRORS, strict=True):
            for name, (colour, style) in STYLES.items():
                panel.plot(own[name]["time"], own[name][variable].squeeze(), style, color=colour, label=name)
            panel.plot((rows["time"] + rows["until"]) / 2, rows[variable], "ko", ms=3.5, label="monthly climatology")
            panel.set_ylim(0)
        column[0].set_title(station)
        column[1].set_xlabel("Day of the year")
    panels[0, 0].set_ylabel("Nitrate (mmol N m⁻³)")
    panels[1, 0].set_ylabel("Chlorophyll (mg m⁻³)")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("The slab model in its repeating year, at the stations of Anderson et al. (2015)")
    return figure


def main():
    parser = argparse.ArgumentParser(prog="planktune example stations", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the two published tables; see this example's README")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figure")
    parser.add_argument("--starts", type=int, default=4, help="local fits in each search")
    options = parser.parse_args()
    path = options.output / "stations.png"
    pt.check_outputs(path)

    seen = tables.observations(options.folder)
    problem = pt.Problem(pt.load_model("slab", spin_up=True), seen, tables.forcing(options.folder), FREE, ERRORS)
    together = pt.fit(problem, starts=options.starts)
    fits, costs, runs = {"all together": together}, {}, {}
    for station in tables.STATIONS:
        site = problem.replace(observations=seen[seen["experiment"] == station])
        fits[station] = pt.fit(site, starts=options.starts)
        points = dict(zip(STYLES, [site.free.start, together.x, fits[station].x], strict=True))
        costs[station] = {"values": len(site.data)} | {name: site.cost(x) for name, x in points.items()}
        runs[station] = {name: site.simulate(x, np.arange(366)) for name, x in points.items()}
    print(
        problem,
        together,
        "The cost at each station:",
        pd.DataFrame(costs).T.round(1).astype({"values": int}),
        f"The estimates ({sum(fit.converged for fit in fits.values())} of {len(fits)} fits converged):",
        pd.DataFrame({name: fit.parameters for name, fit in fits.items()}).round(3),
        sep="\n\n",
    )
    with mpl.rc_context({"font.size": 9}), pt.writing(path) as draft:
        draw(seen, runs).savefig(draft, dpi=200)
    print(f"\nWrote {path.resolve()}")


if __name__ == "__main__":
    main()
