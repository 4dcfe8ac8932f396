"""A user's replicate tanks, as the daily means, errors and correlations that the paper's analysis takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import gammaln

import planktune as pt
from planktune.problem.errors.replicates import shrunk_correlation

LINE_FREEDOM = 4  # the degrees of freedom with which the line through all days counts against one day's own spread
SAME_TEMPERATURE = 2.0  # K, between the means of replicate tanks
SAME_LIGHT = 0.25  # relative


def observations(source: Any, origin: str | None, chosen: Sequence[str] = ()) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The daily means with their σ, and the tanks behind them: all, or those `chosen`."""
    tanks = pt.read_observations(source, origin=origin, model=pt.load_model("mesocosm"))
    for column, what in {"limit": "detection limits", "until": "intervals", "depth": "depths"}.items():
        if column in tanks:
            raise pt.InputError(
                f"the observations have {what}, which daily means cannot hold. Fit them with pt.Problem"
            )
    if chosen:
        names = tanks["experiment"].unique()
        if absent := set(chosen) - set(names):
            raise pt.InputError(f"there is no tank {min(absent)!r}; the observations have {', '.join(names)}")
        tanks = tanks[tanks["experiment"].isin(chosen)]
    tanks = _replicates(tanks)
    means = [_daily_means(name, rows) for name, rows in tanks.groupby("variable", sort=False)]
    return pd.concat(means, ignore_index=True), tanks


def _replicates(table: pd.DataFrame) -> pd.DataFrame:
    """One value for each tank, time and variable. Repeated samples are the replicates only if there is one tank."""
    if table["experiment"].nunique() == 1 and "replicate" in table:
        # A long table need not say which values belong together. Each is then a sample of its own.
        unpaired = table.duplicated(["replicate", "time", "variable"], keep=False)
        labels = "replicate " + table["replicate"].astype(str)
        table = table.assign(experiment=labels.mask(unpaired, "row " + table.index.astype(str).to_series(table.index)))
    if "sigma" not in table:
        table = table.assign(sigma=np.nan)
    visits = table.groupby(["experiment", "time", "variable"], sort=False, dropna=False)
    return pd.DataFrame({"value": visits["value"].mean(), "sigma": visits["sigma"].agg(_error_of_mean)}).reset_index()


def _error_of_mean(errors: pd.Series) -> float:
    return np.linalg.norm(errors) / len(errors)


def _daily_means(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """σ comes from the spread of the tanks, or else from the table."""
    by_day = rows.groupby("time")
    days = by_day["value"].agg(value="mean", spread="std", tanks="count")
    stated = by_day["sigma"].agg(_error_of_mean)
    is_stated = stated.notna().all()
    has_spread = (days["spread"] > 1e-12 * days["value"].abs()).any()
    if has_spread:
        days["sigma"] = _moderated_spread(days) / np.sqrt(days["tanks"])
    elif is_stated:
        days["sigma"] = stated
    else:
        raise pt.InputError(
            f"{name} has no standard error, and no replicates to estimate one from. Give a column {name}_sigma, or "
            "two or more tanks that were sampled at the same times"
        )
    return days.assign(variable=name).reset_index()[["time", "variable", "value", "sigma"]]


def _moderated_spread(days: pd.DataFrame) -> pd.Series:
    """Each day's variance, pooled with that of the line: few tanks agree by chance, and would give a day all weight."""
    freedom = days["tanks"] - 1
    squares = freedom * days["spread"].fillna(0) ** 2 + LINE_FREEDOM * _spread_line(days) ** 2
    return np.sqrt(squares / (freedom + LINE_FREEDOM))


def _spread_line(days: pd.DataFrame) -> np.ndarray:
    """a + b·|mean|, fitted to the daily standard deviations."""
    known = (days["tanks"] > 1).to_numpy()
    half = days["tanks"][known] / 2
    unbiased = days["spread"][known] * np.sqrt(half - 0.5) * np.exp(gammaln(half - 0.5) - gammaln(half))
    design = np.column_stack([np.ones(len(days)), days["value"].abs()])
    line = np.ones(len(days))
    for _ in range(5):  # a spread's own error is in proportion to it
        coefficients, _ = nnls(design[known] / line[known, None], unbiased / line[known])
        line = np.maximum(design @ coefficients, 0.01 * unbiased.mean())
    return line


def bloom_peak(means: pd.DataFrame) -> float:
    """The day with the most chlorophyll, or else PON or POC. Without any of them, all days are one phase."""
    for name in "Chl", "PON", "POC":
        series = means[means["variable"] == name].set_index("time")["value"]
        if len(series):
            return series.idxmax()
    return means["time"].max()


def phases(means: pd.DataFrame, tanks: pd.DataFrame, bloom_ends: float) -> list[pt.errors.Correlation]:
    """The correlations of the tanks' deviations from the daily means, during growth and after it.

    The list is empty if no two variables have replicates on the same day.
    """
    values = tanks.pivot(index=["time", "experiment"], columns="variable", values="value")
    sigma = means.pivot(index="time", columns="variable", values="sigma")
    counts = values.groupby("time").count()
    scaled = values.where(counts.reindex(values.index, level="time") > 1).div(sigma * np.sqrt(counts), level="time")
    scaled = scaled[means["variable"].unique()]
    time = scaled.index.get_level_values("time")
    correlations = []
    for in_phase, until in (time <= bloom_ends, bloom_ends), (time > bloom_ends, None):
        phase = scaled[in_phase]
        paired = phase[phase.count(axis="columns") > 1].dropna(axis="columns", how="all").columns
        if len(paired):
            day = pd.factorize(time[in_phase])[0]
            correlations.append(pt.errors.Correlation(paired, shrunk_correlation(phase[paired].to_numpy(), day), until))
        elif len(phase):
            correlations.append(pt.errors.Correlation(scaled.columns[:1], [[1.0]], until))
    return correlations if any(len(phase.variables) > 1 for phase in correlations) else []


def forcing(source: Any, origin: str | None, tanks: Sequence[str] = ()) -> pd.DataFrame:
    """The mean over the `tanks`, if each has its own forcing."""
    table = pt.read_observations(source, origin=origin)
    observed = table["experiment"].str.casefold().isin([str(name).casefold() for name in tanks])
    if observed.any():
        table = table[observed]
    _check_one_treatment(table)
    if "unit" in table:
        table = table.assign(variable=table["variable"] + (" [" + table["unit"] + "]").where(table["unit"] != "", ""))
    return table.pivot_table("value", "time", "variable").reset_index()


def _check_one_treatment(forcing: pd.DataFrame) -> None:
    for name, rows in forcing.groupby("variable"):
        levels = rows.pivot_table("value", "time", "experiment").dropna().mean()
        tolerances = {"temperature": SAME_TEMPERATURE, "light": SAME_LIGHT * levels.max()}
        if levels.max() - levels.min() > tolerances.get(name.casefold(), np.inf):
            raise pt.InputError(
                f"the tanks are not replicates: the mean {name} is {levels.min():.3g} in {levels.idxmin()} and "
                f"{levels.max():.3g} in {levels.idxmax()}. Choose those of one treatment with --tanks"
            )
