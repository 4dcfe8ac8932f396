"""Fits the card in this folder to synthetic observations, made with known parameters."""

import argparse
from pathlib import Path

import numpy as np

import planktune as pt

TRUTH = {"mu": 0.45, "g": 0.6, "m_Z": 0.12}
NOISE = 0.1


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    model = pt.load_model(Path(__file__).with_name("model.toml"))

    # In place of these two lines, give the path of your own table.
    exact = model.simulate(range(2, 41, 2), parameters=TRUTH, variables=["Chl", "Z"])
    observations = exact.map(lambda values, rng: values * rng.lognormal(0, NOISE, 20), rng=np.random.default_rng(1))

    problem = pt.Problem(model, observations, free=list(TRUTH), errors=pt.errors.LogNormal(sigma=NOISE))
    best = pt.fit(problem, seed=1)
    print(f"{best}\n\nThe observations are synthetic, made with {TRUTH}.")
    with pt.writing("fit.png") as draft:  # never over a file of yours
        best.plot(draft)
    print("The figure is in fit.png.")


if __name__ == "__main__":
    main()
