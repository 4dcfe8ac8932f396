"""The Planktotron tanks at each temperature, predicted by a fit to those at the other two (Ahme et al. 2024)."""

import argparse
import runpy
from pathlib import Path

import planktune as pt


def main():
    parser = argparse.ArgumentParser(prog="planktune example held_out_temperature", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the published workbooks; see the planktotrons example")
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the report")
    options = parser.parse_args()
    path = options.output / "held_out_temperature.html"
    pt.check_outputs(path)

    tanks = runpy.run_path(str(Path(__file__).parents[1] / "planktotrons" / "run.py"))
    # That example weights each variable by its spread in all tanks, which would tell a fold about those it leaves out.
    problem = tanks["build_problem"](options.folder).replace(errors=pt.errors.Normal())
    groups = {}
    for name in problem.data.experiments:
        groups.setdefault(tanks["treatment"](name), []).append(name)
    held_out = pt.cross_validate(problem, by=groups)
    skill = pt.skill.assess(held_out, by="fold")
    print(held_out, skill.scores["nse"].unstack().round(2), held_out.parameters.round(3), sep="\n\n")

    pt.report([held_out, skill], path, title="Does a fit at two temperatures predict the third?")
    print(f"\nWrote {path.resolve()}")


if __name__ == "__main__":
    main()
