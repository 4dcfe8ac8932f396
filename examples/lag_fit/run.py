"""Synthetic samples whose timing is off, fitted without lags, and with the published and marginal lag fits."""

import argparse
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import twin
from matplotlib.figure import Figure

import planktune as pt

FORMS = {"no lags": None, "published": pt.lag.Published, "marginal": pt.lag.Marginal}
COLOURS = {"no lags": "#777777", "published": "#e69f00", "marginal": "#0072b2"}
TRUTH = twin.TRUTH | {f"sigma.{name}": sigma for name, sigma in twin.SIGMA.items()} | {"lag_spread": twin.SPREAD}


def draw(table, true_lags, fits, estimates):
    """Nitrate before and after the shift, the lags against the true ones, and the estimates from all data sets."""
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    panels = figure.subplot_mosaic([["run", "run"], ["lags", "estimates"]], width_ratios=[1, 2])
    best, colour = fits["marginal"], COLOURS["marginal"]
    lags = pt.lag.lags(best.problem, best)

    run = best.problem.simulate(best.x, times=range(380, 1100))
    shown, panel = table["time"] < 1080, panels["run"]
    time, shifted, nitrate = table["time"][shown], (table["time"] + lags["lag"])[shown], table["N"][shown]
    panel.plot(run["time"], run["N"], color="k", lw=1, label="fitted model")
    panel.hlines(nitrate, time, shifted, color="0.7", lw=0.8)
    panel.plot(time, nitrate, "o", ms=4, mfc="w", color="0.4", label="sample")
    panel.plot(shifted, nitrate, "o", ms=3, color=colour, label="moved by its lag")
    panel.set(yscale="log", xlabel="Time (d)", ylabel="Nitrate (mmol N m⁻³)", title="The marginal form, data set 1")
    panel.legend(loc="lower left", frameon=False)

    panel = panels["lags"]
    panel.axline((0, 0), slope=1, color="k", lw=0.6)
    panel.errorbar(true_lags, lags["lag"], lags["sd"], fmt="o", ms=3, color=colour, ecolor="0.85", elinewidth=0.7)
    panel.set(xlabel="True lag (d)", ylabel="Estimated lag ± sd (d)", title="Its lags")

    panel, places = panels["estimates"], np.arange(len(TRUTH))
    for shift, (name, found) in zip((-0.25, 0, 0.25), estimates.items(), strict=True):
        ratios = (found / pd.Series(TRUTH))[list(TRUTH)].to_numpy()
        across = places + shift + np.linspace(-0.07, 0.07, len(ratios))[:, None]
        panel.plot(across.ravel(), ratios.ravel(), "o", ms=3, color=COLOURS[name], label=name)
    panel.axhline(1, color="k", lw=0.6)
    panel.set_xticks(places, list(TRUTH))
    panel.set(ylabel="Estimate / truth (bounds: 0.5 and 1.5)", title="Estimates from each data set")
    panel.legend(loc="lower left", frameon=False)
    figure.suptitle("The variable lag fit on synthetic data")
    return figure


def summarise(values):
    """The mean and sd of one parameter's estimates. Those on a bound say only that the best value lies beyond it."""
    values = values.dropna()
    for side, bound in zip(("lower", "upper"), twin.about(TRUTH[values.name]).bounds, strict=True):
        if count := np.isclose(values, bound, rtol=1e-6).sum():
            return f"{count} of {len(values)} on the {side} bound, {bound:g}"
    return f"{values.mean():.3f} ± {values.std():.3f}"


def main():
    parser = argparse.ArgumentParser(prog="planktune example lag_fit", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figure")
    options = parser.parse_args()
    path = options.output / "lag_fit.png"
    pt.check_outputs(path)

    model = pt.load_model("slab")
    sets = [twin.synthetic_data(model, seed) for seed in range(1, 21)]
    fits = {
        name: [pt.fit(twin.problem(model, table, form), starts=4) for table, _ in sets] for name, form in FORMS.items()
    }
    estimates = {name: pd.DataFrame([fit.values for fit in own]) for name, own in fits.items()}
    summary = {name: found.apply(summarise) for name, found in estimates.items()}
    converged = sum(fit.converged for own in fits.values() for fit in own)
    print(
        "SYNTHETIC data: three years of weekly samples, each taken at the wrong time.",
        fits["marginal"][0].problem,
        fits["marginal"][0],
        f"Mean ± sd over {len(sets)} data sets ({converged} of {len(sets) * len(fits)} fits converged):",
        pd.DataFrame({"truth": TRUTH} | summary).loc[list(TRUTH)].fillna("-").to_string(),
        sep="\n\n",
    )
    with mpl.rc_context({"font.size": 9}), pt.writing(path) as draft:
        figure = draw(*sets[0], {name: own[0] for name, own in fits.items()}, estimates)
        figure.savefig(draft, dpi=200)
    print(f"\nWrote {path.resolve()}")


if __name__ == "__main__":
    main()
