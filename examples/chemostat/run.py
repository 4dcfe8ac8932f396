"""The chemostat model, fitted to nine predator-prey cycles of rotifers and algae."""

import argparse
from pathlib import Path

import numpy as np
import tables

import planktune as pt

FREE = ["mu", "b", "K_B", "epsilon", "lambda", "cells_per_A", "animals_per_B", "initial.A", "initial.R", "initial.B"]


def period(problem, x, first):
    """Of the rotifers, from their peaks in 60 days."""
    run = problem.simulate(x, first + np.arange(0, 60, 0.02))["rotifers"]
    peaks = run["time"].values[1:-1][np.diff(np.sign(np.diff(run))) < 0]
    return f"{np.median(np.diff(peaks)):.1f} d" if len(peaks) > 2 else "no cycle"


def main():
    parser = argparse.ArgumentParser(prog="planktune example chemostat", description=__doc__)
    parser.add_argument("table", type=Path, help="C1.csv as published; see this example's README")
    parser.add_argument("--days", type=float, nargs=2, default=(150, 215), metavar=("FIRST", "LAST"))
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figure")
    options = parser.parse_args()
    path = options.output / "chemostat_fit.png"
    pt.check_outputs(path)

    seen, first = tables.observations(options.table, *options.days), options.days[0]
    problem = pt.Problem(pt.load_model("chemostat"), seen, free=FREE, errors=pt.errors.LogNormal(), start=first)
    best = pt.fit(problem)
    periods = (period(problem, x, first) for x in (problem.free.start, best.x))
    print(problem, best, "The period is {} untuned, and {} fitted.".format(*periods), sep="\n\n")
    with pt.writing(path) as draft:
        best.plot(draft)
    print(f"\nWrote {path.resolve()}")


if __name__ == "__main__":
    main()
