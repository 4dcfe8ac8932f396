"""Reads the bottle data and the physics of BATS and HOT; see README.md."""

from pathlib import Path

import numpy as np
import pandas as pd

import planktune as pt

MONTH = 365 / 12
LATITUDES = {"BATS": 31.67, "HOT": 22.75}
# Each file of profiles, and the days in one unit of its times. BATS_Kv has a year of 360 days.
PROFILES = {
    "temperature": {"BATS": ("temp", MONTH), "HOT": ("temp", MONTH)},
    "diffusivity (m2 s-1)": {"BATS": ("Kv", 365 / 360), "HOT": ("Aks", MONTH)},
}
BOTTOM, BAND, LEAST_BOTTLES = 250, 20, 3
MOST_NITRATE = 6


def _read(folder, station, name):
    path = Path(folder, station, f"{station}_{name}.dat")
    if not path.is_file():
        raise pt.InputError(f"there is no file {path}; the example's README says where to get it")
    return pd.read_csv(path, sep=r"\s+")


def _bottles(folder, station, name):
    return _read(folder, station, name).set_axis(["day", "depth", "value"], axis=1)


def observations(folder="."):
    """The median of the bottles in each month and each 20 m, down to 200 m.

    Nitrate above MOST_NITRATE is left out. Such bottles, most of them from BATS, hold more than the water below.
    """
    tables = []
    for station in LATITUDES:
        for variable, name in ("N", "TIN"), ("Chl", "CHL"):
            bottles = _bottles(folder, station, name).query("depth <= 200 and value <= @MOST_NITRATE")
            month = np.minimum((bottles["day"] - 0.5) // MONTH, 11).rename("month")
            groups = bottles.groupby([month, np.ceil(bottles["depth"] / BAND).clip(lower=1).rename("band")])
            table = groups[["depth", "value"]].median()[groups.size() >= LEAST_BOTTLES]
            start = MONTH * table.index.get_level_values("month")
            tables.append(table.assign(experiment=station, variable=variable, time=start, until=start + MONTH))
    return pd.concat(tables, ignore_index=True)


def forcing(folder="."):
    """The nitrate below the column is the median of the bottles within 15 m of its bottom."""
    deep = {station: _bottles(folder, station, "TIN").query("abs(depth - @BOTTOM) <= 15") for station in LATITUDES}
    return {name: {"latitude": LATITUDES[name], "deep_nitrate": rows["value"].median()} for name, rows in deep.items()}


def profiles(folder="."):
    tables = []
    for variable, files in PROFILES.items():
        for station, (name, days) in files.items():
            wide, times = _read(folder, station, name), _read(folder, station, f"{name}_time").iloc[0] * days
            long = wide.melt("Depth", var_name="column", value_name=variable)
            long = long.assign(experiment=station, time=long.pop("column").map(times), depth=long.pop("Depth").abs())
            tables.append(long)
    return tables


def model(folder="."):
    return pt.load_model(
        "column", levels=25, depth=BOTTOM, step=1 / 8, profiles=profiles(folder), period=365, spin_up=True
    )
