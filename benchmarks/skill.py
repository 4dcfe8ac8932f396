"""Matching a million observations to a grid, and how often model selection finds the model behind synthetic data."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["PLANKTUNE_THREADS"] = "1"

import runpy
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import planktune as pt
from timing import timed

POINTS = 10**6
TWINS = 10


def matching(folder):
    """A 1° grid from 0 to 360° E, with 20 levels, 24 months and a continent; observations from -180 to 180°."""
    random = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2020-01-01", periods=24, freq="MS"),
        "depth": np.geomspace(5, 2000, 20),
        "lat": np.arange(-89.5, 90),
        "lon": np.arange(0.5, 360),
    }
    field = xr.DataArray(random.random([len(each) for each in coords.values()], np.float32), coords, name="chl")
    field[..., 60:120, 20:60] = np.nan
    field.to_netcdf(path := folder / "model.nc", engine="h5netcdf")
    points = {
        "time": coords["time"][0] + pd.to_timedelta(random.integers(0, 720 * 86400, POINTS), "s"),
        "depth": random.uniform(5, 2000, POINTS).round(1),
        "lat": random.uniform(-89, 89, POINTS).round(3),
        "lon": random.uniform(-180, 180, POINTS).round(3),
    }
    table = pd.DataFrame(points | {"chl": random.random(POINTS).round(4)})
    table.to_csv(folder / "observations.csv", index=False)

    def with_xarray():
        with xr.open_dataarray(path) as model:
            closed = model.pad(lon=1, mode="wrap").assign_coords(lon=np.arange(-0.5, 361))
            wanted = points | {"lon": points["lon"] % 360}
            return closed.interp({key: ("point", values) for key, values in wanted.items()}).to_numpy()

    pt.skill.match(path, table[:10])
    reference, peer = timed(with_xarray)
    pairs, ours = timed(lambda: pt.skill.match(path, table.assign(chl=np.arange(POINTS))))
    error = np.nanmax(np.abs(pairs["model"] - reference[pairs["value"].astype(int)]))
    assert error < 1e-6
    print(f"{POINTS:,} observations, {path.stat().st_size / 1e6:.0f} MB of NetCDF: {pairs.attrs['counts']['chl']}")
    print(f"from a DataFrame  {ours:5.2f} s (target: under 10); xarray's interp {peer:.2f} s, {peer / ours:.1f}×")
    _, ours = timed(lambda: pt.skill.match(path, folder / "observations.csv"))
    print(f"from a CSV file   {ours:5.2f} s (target: under 10)")


def selection():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "model_selection" / "run.py"))
    latitudes = {site: latitude for site, (latitude, _) in example["SITES"].items()}
    groups, found = {"group 1": ["A", "B"], "group 2": ["C", "D"]}, np.zeros(3, dtype=int)
    for seed in range(TWINS):
        problem = example["build_problem"](seed)
        grouped = problem.replace(free=dict.fromkeys(problem.names, None) | {"g": pt.vary.ByGroup(groups)})
        reduced = pt.reduce_model(grouped, pt.fit(grouped, starts=1))
        true = problem.replace(free={"g": pt.vary.ByGroup(groups), "alpha": None})
        loose = problem.replace(free=dict.fromkeys(problem.names, pt.vary.ByExperiment()))
        costs = [pt.cross_validate(each, blocks=4, starts=1).cost for each in (true, loose)]
        found += [
            pt.split_domain(problem, latitudes, starts=1).groups == groups,
            reduced.free == true.names,
            costs[0] < costs[1],
        ]
    for count, what in zip(
        found, ("true groups of sites", "true free parameters", "overfitted model exposed"), strict=True
    ):
        print(f"{what:<26}{count} of {TWINS} twins (target: most)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        matching(Path(scratch))
    selection()
