"""The land model, calibrated on GPP and latent heat of 2004 at one flux tower and at several, and validated on 2005."""

import argparse
from pathlib import Path

import planktune as pt

LATENT_HEAT = {"LE": "28.36 * ET"}  # W m-2, from mm d-1
# The table, the latitudes and the vegetation. In allsites.csv, a letter names each site.
FITS = {
    "DK-Sor": ("soro.csv", 55.49, "broadleaf"),
    "broadleaf": ("allsites.csv", {"s": 55.49, "c": 41.85}, "broadleaf"),
    "needleleaf": ("allsites.csv", {"h": 61.85, "l": 44.72, "b": 49.50}, "needleleaf"),
}


def main():
    parser = argparse.ArgumentParser(prog="planktune example land", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds soro.csv and allsites.csv; see this example's README")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figures")
    options = parser.parse_args()
    paths = {name: options.output / f"land_{name}.png" for name in FITS}
    parameters_path = options.output / "land_DK-Sor_parameters.png"
    pt.check_outputs(*paths.values(), parameters_path)

    for name, (table, latitude, vegetation) in FITS.items():
        problem = pt.tower_problem(options.folder / table, latitude, vegetation=vegetation, columns=LATENT_HEAT)
        best = pt.adjules(problem, calibration=2004, validation=2005)
        print(f"== {name} ==", best, "", sep="\n")
        with pt.writing(paths[name]) as draft:
            best.plot(draft)
        if name == "DK-Sor":
            with pt.writing(parameters_path) as draft:
                best.plot(draft, kind="parameters")
    print(f"Wrote the figures land_*.png in {options.output.resolve()}")


if __name__ == "__main__":
    main()
