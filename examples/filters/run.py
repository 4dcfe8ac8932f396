"""Write a synthetic year with errors of the model, and run study.toml on it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import planktune as pt
from planktune.study.cli import main

NOISE, SIGMA = 0.05, 0.1

if __name__ == "__main__":
    folder, days, random = Path("filters"), np.arange(365), np.random.default_rng(1)
    pt.check_outputs(folder / "forcing.csv", folder / "observations.csv", folder / "study.toml")
    season = np.cos(2 * np.pi * days / 365)
    table = {"time": days, "light": 85 - 65 * season, "temperature": 12 - 4 * season, "mixing": 0.055 + 0.045 * season}
    with pt.writing(folder / "forcing.csv") as draft:
        pd.DataFrame(table).to_csv(draft, index=False)
    model, forcing, state, rows = pt.load_model("npzd"), pt.read_forcing(table), np.array([[8, 0.1, 0.05, 0.05]]), []
    for day in days[1:]:
        state = model.advance(state, day - 1, day, forcing) * np.exp(random.normal(-(NOISE**2) / 2, NOISE, 4))
        rows.append([day, *state[0, :3] * np.exp(random.normal(0, SIGMA, 3))])
    with pt.writing(folder / "observations.csv") as draft:
        pd.DataFrame(rows[6::7], columns=["time", *"NPZ"]).to_csv(draft, index=False)
    with pt.writing(folder / "study.toml") as draft:
        shutil.copyfile(Path(__file__).with_name("study.toml"), draft)
    print(f"Synthetic data, from mu = 0.6, epsilon = 1, m_Z = 0.2 and a relative noise of {NOISE} per √day.")
    raise SystemExit(main(["run", str(folder)]))
