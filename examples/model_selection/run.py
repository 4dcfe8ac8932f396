"""How many parameters do four SYNTHETIC sites support, and which sites should share them?"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import planktune as pt

# The latitude of each site, and the true grazing rate there.
SITES = {"A": (35, 1.0), "B": (42, 1.0), "C": (53, 2.0), "D": (60, 2.0)}
ALPHA = 0.035  # everywhere; all other parameters have the card's values
FREE = ["mu", "g", "k_N", "alpha", "m_P", "m_Z"]


def forcing_at(latitude):
    days = np.arange(0, 366, 5)
    winter = np.cos(2 * np.pi * days / 365)
    light, temperature = 130 - latitude - latitude * winter, 30 - 0.4 * latitude - 4 * winter
    return pd.DataFrame({"time": days, "light": light, "temperature": temperature, "mixing": 0.05 + 0.04 * winter})


def build_problem(seed=2):
    """Fortnightly N, P and Z for a year, with 10% noise."""
    model = pt.load_model("npzd")
    forcing = {site: forcing_at(latitude) for site, (latitude, _) in SITES.items()}
    truth = {"alpha": ALPHA, "g": {site: grazing for site, (_, grazing) in SITES.items()}}
    run = model.simulate(np.arange(14, 365, 14), forcing, truth, variables=["N", "P", "Z"]).to_dataframe()
    observations = run * np.random.default_rng(seed).lognormal(0, 0.1, run.shape)
    return pt.Problem(model, observations.reset_index(), forcing, FREE, pt.errors.LogNormal())


def main():
    parser = argparse.ArgumentParser(prog="planktune example model_selection", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for figures")
    options = parser.parse_args()
    analyses = "portability", "domains", "reduction", "cross_validation", "comparison"
    paths = {name: options.output / f"selection_{name}.png" for name in analyses}
    pt.check_outputs(*paths.values())

    problem, search = build_problem(), {"starts": 2}
    results = {"portability": pt.portability(problem, **search)}
    results["domains"] = pt.split_domain(problem, {site: latitude for site, (latitude, _) in SITES.items()}, **search)
    grouped = problem.replace(free=dict.fromkeys(FREE, pt.vary.ByGroup(results["domains"].groups)))
    results["reduction"] = pt.reduce_model(grouped, pt.fit(grouped, **search))
    problems = {
        "all common": problem,
        "reduced": results["reduction"].best.problem,
        "all by site": problem.replace(free=dict.fromkeys(FREE, pt.vary.ByExperiment())),
    }
    crossed = {name: pt.cross_validate(each, "time", blocks=4, **search) for name, each in problems.items()}
    results["cross_validation"] = crossed["all by site"]
    results["comparison"] = pt.compare({name: [pt.fit(problems[name], **search), crossed[name]] for name in problems})

    print(f"SYNTHETIC data, made with alpha = {ALPHA}, and with g = 1 at A and B, but 2 at C and D")
    for name, result in results.items():
        print(f"\n{result}")
        with pt.writing(paths[name]) as draft:
            result.plot(draft)
    print(f"\nWrote {len(results)} figures, selection_*.png, in {options.output.resolve()}")


if __name__ == "__main__":
    main()
