"""What warming, mixing and the nitrate supply do to a synthetic station: from twelve runs, and by brute force."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import planktune as pt

sys.path.insert(0, str(Path(__file__).parents[1] / "budget"))
import station

# Invented scenarios: °C of warming, and factors on the mixed layer's depth and on the diffusivity below it.
NORMALS = {"warming": (2.0, 0.7), "mixing": (0.85, 0.07), "diffusion": (0.8, 0.15)}
OUTPUTS = ["summer_chl", "winter_nitrate", "zooplankton"]
MODEL = station.coarse()


def run(warming=0.0, mixing=1.0, diffusion=1.0):
    """Means over the upper 100 m in the third year."""
    parameters = station.TRUTH | {"K_deep": diffusion * station.TRUTH["K_deep"]}
    year = MODEL.simulate(
        range(735, 1096, 10), station.forcing(warming, mixing), parameters, depths=range(5, 100, 10)
    ).mean("depth")
    return [year["Chl"].values[15:24].mean(), year["N"].values[:6].mean(), year["Z"].values.mean()]


def dozen():
    table = pt.emulators.design({name: (m - 2.6 * s, m + 2.6 * s) for name, (m, s) in NORMALS.items()}, runs=12)
    table[OUTPUTS] = [run(*row) for row in table.to_numpy()]
    return table


def propagated(table):
    inputs = {name: pt.priors.Normal(*pair) for name, pair in NORMALS.items()}
    return pt.propagate(table, inputs, reference=dict(zip(OUTPUTS, run(), strict=True)))


def brute_force(points):
    """From 5 × `points` runs: each output's moments, and its total indices."""
    found = []

    def runs(x):
        found.append(np.transpose([run(*row) for row in x.T]))
        return found[-1].copy()

    inputs = [stats.norm(*pair) for pair in NORMALS.values()]
    indices = stats.sobol_indices(func=runs, n=points, dists=inputs, random_state=1)
    values = np.hstack(found)
    table = pd.DataFrame({"mean": values.mean(axis=1), "sd": values.std(axis=1)}, OUTPUTS)
    return table.join(pd.DataFrame(indices.total_order, OUTPUTS, list(NORMALS)))


def compared(result, points):
    ours = result.summary[["mean", "sd"]].join(result.shares["total"].unstack()[list(NORMALS)])
    return pd.concat({"12 runs": ours, f"{5 * points} runs": brute_force(points)})


def main():
    parser = argparse.ArgumentParser(prog="planktune example chesapeake", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the runs and the report")
    output = parser.parse_args().output
    pt.check_outputs(output / "report.html", output / "runs.csv")
    result = propagated(table := dozen())
    print("The station and the scenarios are SYNTHETIC.", result, sep="\n\n")
    print("\nMoments, and total shares of the variance:", compared(result, 512).round(4), sep="\n")
    pt.report([result], output / "report.html", title="A synthetic station under warming and mixing scenarios")
    with pt.writing(output / "runs.csv") as draft:
        table.to_csv(draft, index=False)
    print(f"\nWrote runs.csv and report.html in {output.resolve()}")


if __name__ == "__main__":
    main()
