"""The fine water column, calibrated in a few runs with the help of a coarse one, and without."""

import argparse
from pathlib import Path

import pandas as pd
import station

import planktune as pt


def main():
    parser = argparse.ArgumentParser(prog="planktune example budget", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the report")
    page = parser.parse_args().output / "report.html"
    pt.check_outputs(page)
    problem = station.problem()
    dynamic = pt.calibrate(problem, coarse=station.coarse())
    adaptive = pt.calibrate(problem)
    two_stage = pt.emulate(problem, runs=20, best=dynamic, coarse=station.coarse())
    direct = pt.fit(problem, start=station.TRUTH)
    table = pd.DataFrame({"dynamic": dynamic.values, "adaptive": adaptive.values, "direct": direct.values})
    table["two-stage"] = pt.fit(two_stage.problem, start=dynamic.values).parameters
    table.loc["J"] = problem.cost(table.T.to_numpy())
    print("The data are SYNTHETIC.", dynamic, adaptive.heading(), two_stage, table, sep="\n\n")
    pt.report([dynamic, adaptive, two_stage], page, title="A synthetic station on a budget of runs")
    print(f"\nWrote {page}")


if __name__ == "__main__":
    main()
