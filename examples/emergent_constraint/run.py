"""From the optimum temperature of photosynthesis to the rise of CO2 by 2100, through an ensemble of climate runs."""

import argparse
from pathlib import Path

import planktune as pt

NAMES = ["T_opt [°C]", "ΔCO2 [ppmv]"]
ADJULES = 35.392, 0.922  # T_opt of broadleaf trees, in the analysis script of Raoult et al. (2023)


def main():
    parser = argparse.ArgumentParser(prog="planktune example emergent_constraint", description=__doc__)
    parser.add_argument("ensemble", type=Path, help="Booth_2012.csv as published; see this example's README")
    parser.add_argument("--tower", type=Path, help="soro.csv, to take T_opt from a fit of the land model too")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the figure")
    options = parser.parse_args()
    path = options.output / "emergent_constraint.png"
    pt.check_outputs(path)

    constraint = pt.emergent_constraint("x", "y", ADJULES, ensemble=options.ensemble, names=NAMES)
    beside = f"Here: {constraint.mean:.1f} ± {constraint.sd:.1f} ppmv. Published: 497 ± 91 ppmv (Raoult et al. 2023)."
    print(constraint, beside, sep="\n\n")
    if options.tower:
        problem = pt.tower_problem(options.tower, latitude=55.49, years=2004)
        optimum = pt.project(problem, pt.adjules(problem), [0], variables=[], derived={"T_opt": "final(T_opt)"})
        own = pt.emergent_constraint("x", "y", optimum, ensemble=options.ensemble, names=NAMES)
        print("\nWith T_opt from the land model at DK-Sor:", own, sep="\n\n")
    with pt.writing(path) as draft:
        constraint.plot(draft)
    print(f"\nWrote {path.resolve()}")


if __name__ == "__main__":
    main()
