"""The mesocosm's posterior from a few hundred runs, beside the one from the model itself."""

import argparse
import sys
from pathlib import Path

import pandas as pd

import planktune as pt

sys.path.insert(0, str(Path(__file__).parents[1] / "mesocosm"))
import twin

FREE = ["g_m", "gamma_C", "Phi_agg", "P_m", "theta_N", "PhyN0"]


def mesocosm():
    model, errors = pt.load_model("mesocosm"), pt.errors.Normal(correlation=twin.phases())
    return pt.Problem(model, twin.synthetic_data()[0], twin.forcing(), FREE, errors)


def analyse(seed=1):
    problem = mesocosm()
    best = pt.calibrate(problem, seed=seed)
    match = pt.history_match(problem, waves=5, best=best, seed=seed)
    emulated = pt.sample(match.problem, start=best.values, seed=seed)
    direct = pt.sample(problem, start=best.values, seed=seed)
    table = pd.concat({"direct": direct.summary(), "emulated": emulated.summary()}, axis=1)
    return best, match, emulated, table.loc[:, (slice(None), ["mean", "sd"])]


def main():
    parser = argparse.ArgumentParser(prog="planktune example emulator", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the report")
    page = parser.parse_args().output / "report.html"
    pt.check_outputs(page)
    best, match, emulated, table = analyse()
    print("The data are SYNTHETIC.", best, match, match.waves, table, sep="\n\n")
    pt.report([best, match, emulated], page, title="The synthetic mesocosm through an emulator")
    print(f"\nWrote {page}")


if __name__ == "__main__":
    main()
