"""A box model, fitted to synthetic data that hold a process which it lacks: without and with a discrepancy term."""

import argparse
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

import planktune as pt

TRUTH = pd.Series({"mu": 0.6, "g": 2.0})
SIGMA = 0.05
TIME = np.arange(731)
DAYS = TIME[2::2]
SEASONS = {
    "time": TIME,
    "light": 70 - 50 * np.cos(2 * np.pi * (TIME + 10) / 365),
    "temperature": 12 - 4 * np.cos(2 * np.pi * (TIME - 50) / 365),
    "mixing": 0.03 + 0.025 * np.cos(2 * np.pi * (TIME - 30) / 365),
}
# Estimating σ does not save the plain fit: the trouble is that its errors persist, not that they are large.
ERRORS = {"ignored": pt.errors.LogNormal(), "included": pt.errors.Discrepancy(pt.errors.LogNormal(SIGMA))}
COLOURS = {"ignored": "#d55e00", "included": "#0072b2"}


def synthetic_data(model, cause, seed):
    """Phytoplankton every other day, and the true discrepancy in its logarithm.

    "eddies" carry richer and poorer water past the station; "storms" change the mixing, and so the dynamics. Both are
    smooth, and so are not of the form that the discrepancy term assumes.
    """
    random = np.random.default_rng(seed)
    weather = gaussian_filter1d(random.standard_normal(len(TIME)), 8, mode="wrap") * np.sqrt(16 * np.sqrt(np.pi))
    box = model.simulate(DAYS, SEASONS, TRUTH.to_dict())["P"].values
    if cause == "eddies":
        real = box * np.exp(0.2 * weather[DAYS])
    else:
        stormy = SEASONS | {"mixing": SEASONS["mixing"] * np.exp(0.4 * weather)}
        real = model.simulate(DAYS, stormy, TRUTH.to_dict())["P"].values
    return {"time": DAYS, "P": real * random.lognormal(0, SIGMA, len(DAYS))}, np.log(real / box)


def fit(model, table, errors):
    return pt.fit(pt.Problem(model, table, SEASONS, list(TRUTH.index), errors), start={})


def intervals(fits, name):
    """The classical ones, which rest on each error model alone."""
    return np.array([(best.curvature.classical or best.curvature).intervals().loc[name] for best in fits]).T


def covers(fits, name):
    lower, upper = intervals(fits, name)
    return (lower < TRUTH[name]) & (TRUTH[name] < upper)


def draw(table, true_discrepancy, fits):
    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplot_mosaic([["run", "ignored"], ["discrepancy", "included"]], width_ratios=[3, 2])
    best = fits["included"][0]
    estimate = pt.errors.Discrepancy.estimate(best.problem, best)

    panel = panels["run"]
    panel.plot(DAYS, table["P"], "o", ms=2, color="0.5", label="samples")
    panel.plot(DAYS, estimate["model"], color=COLOURS["included"], label="fitted model")
    panel.set(ylabel="Phytoplankton (mmol m⁻³)", xlabel="Time (d)", title="The first data set")
    panel.legend(frameon=False)

    panel, mean, half = panels["discrepancy"], estimate["discrepancy"], 2 * estimate["sd"]
    panel.fill_between(DAYS, mean - half, mean + half, color=COLOURS["included"], alpha=0.35, lw=0, label="± 2 sd")
    panel.plot(DAYS, true_discrepancy, color="k", lw=1, label="true")
    panel.set(xlabel="Time (d)", ylabel="Discrepancy in ln P", title="Its discrepancy, given the fitted parameters")
    panel.legend(frameon=False, ncols=2)

    for name, own in fits.items():
        panel, hit = panels[name], covers(own, "g")
        panel.vlines(np.arange(len(own)) + 1, *intervals(own, "g"), colors=np.where(hit, "0.7", COLOURS[name]))
        panel.axhline(TRUTH["g"], color="k", lw=0.8)
        panel.set(xlabel="Data set", ylabel="Grazing rate g (d⁻¹), 95% interval", ylim=(0, 6))
        panel.set_title(f"Discrepancy {name}: {np.count_nonzero(~hit)} of {len(own)} miss the truth")
    figure.suptitle("Synthetic data with eddies, which the model lacks")
    return figure


def main():
    parser = argparse.ArgumentParser(prog="planktune example discrepancy", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figure")
    options = parser.parse_args()
    path = options.output / "discrepancy.png"
    pt.check_outputs(path)

    model = pt.load_model("npzd")
    sets = {cause: [synthetic_data(model, cause, seed) for seed in range(100)] for cause in ("eddies", "storms")}
    fits = {
        cause: {name: [fit(model, table, errors) for table, _ in own] for name, errors in ERRORS.items()}
        for cause, own in sets.items()
    }
    coverage = {
        (cause, name): {key: covers(own, key).sum() for key in TRUTH.index}
        | {"converged": sum(each.converged for each in own)}
        for cause in fits
        for name, own in fits[cause].items()
    }
    print(f"SYNTHETIC data, with the true values {TRUTH.to_dict()}.")
    first = np.argmin(covers(fits["eddies"]["ignored"], "g"))
    print(f"Data set {first + 1} is the first with eddies in which the plain fit misses g.")
    for name, own in fits["eddies"].items():
        print(f"\nDiscrepancy {name}. {own[first]}")
    print("\nOf 100 intervals at 95%, so many hold the truth:\n", pd.DataFrame(coverage).T, sep="\n")

    with mpl.rc_context({"font.size": 9}), pt.writing(path) as draft:
        draw(*sets["eddies"][0], fits["eddies"]).savefig(draft, dpi=200)
    print(f"\nWrote {path.resolve()}")


if __name__ == "__main__":
    main()
