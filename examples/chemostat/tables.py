"""Reads a culture of Blasius et al. (2020); see README.md."""

from pathlib import Path

import pandas as pd

import planktune as pt


def observations(path="C1.csv", first=150, last=215):
    """The counts in a window of days."""
    if not Path(path).is_file():
        raise pt.InputError(f"there is no file {path}; the example's README says where to get it")
    counts = pd.read_csv(path, usecols=range(3), header=0, names=["time", "algae", "rotifers"])
    return counts[counts["time"].between(first, last)]
