"""The result of a filter or smoother, and the checks that it must pass."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from planktune.assimilation.filtering import FEWEST, Filter
from planktune.assimilation.procedures import TITLES, describe_filter
from planktune.assimilation.tables import as_states, noise_table, summary
from planktune.core import text
from planktune.core.arrays import Floats, Mask
from planktune.core.notes import Note
from planktune.core.result import Procedure, Record
from planktune.problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

WINDOW, SHORTEST = 15, 5  # innovations in a row
ASTRAY = 2.0  # their median size; it is 0.67 if the spread is right
SIGNIFICANT = 3.5
Z_95 = 1.959964


@dataclass(repr=False, eq=False)
class Assimilation(Record):
    """`states` holds the means. `sd` and the 95% limits are NaN where the filter had collapsed."""

    model: str
    method: str
    members: int
    smoothed: bool
    log_likelihood: float
    collapsed: bool
    states: "xr.Dataset"
    sd: "xr.Dataset"
    lower: "xr.Dataset"
    upper: "xr.Dataset"
    parameters: "pd.DataFrame"  # those that were estimated, given all observations
    tracks: Floats  # their mean and sd at each row of `stops`: (stops, 2, parameters)
    innovations: "pd.DataFrame"  # each observation with its `forecast`, and its miss in sd of the forecast
    stops: "pd.DataFrame"  # experiment, time, effective_members, collapsed
    noise: "pd.DataFrame"
    failed_members: int
    notes: list[Note]
    problem: Problem = field(init=False)

    @classmethod
    def of(cls, done: Filter, at_start: bool) -> Self:
        import pandas as pd

        setup, problem, effective = done.setup, done.setup.problem, np.array(done.effective)
        places = [(course.experiment.name, stop.time) for course in setup.courses for stop in course.stops]
        few = effective < (min(FEWEST, 0.9 * setup.members) if setup.method == "particle" else setup.members / 2)
        astray = _astray(done)
        lost = few | astray
        stops = pd.DataFrame(places, columns=["experiment", "time"]).assign(effective_members=effective, collapsed=lost)
        moments = np.array(done.moments)
        moments[lost, 1, : done.size] = moments[np.cumsum(lost) > 0, 1, done.size :] = np.nan
        mean, sd = moments[:, 0, : done.size], moments[:, 1, : done.size]
        states, sds, lower, upper = (
            as_states(setup.courses, each) for each in (mean, sd, *_limits(mean, sd, setup.logged))
        )
        innovations = problem.data.columns() | {"forecast": done.forecast[0], "innovation": done.innovation[0]}
        result = cls(
            problem.card.name,
            setup.method,
            setup.members,
            setup.smooth,
            float(done.log_likelihood[0]),
            bool(lost.any()),
            states,
            sds,
            lower,
            upper,
            summary(problem, setup.space.names, done.draws(), not lost.any()),
            moments[:, :, done.size :],
            pd.DataFrame(innovations),
            stops,
            noise_table(setup.noise, setup.spread),
            int(done.failed),
            [],
        )
        result.problem, result.notes = problem, result._collapses(few, astray) + result._doubts(done, at_start)
        return result

    def _collapses(self, few: Mask, astray: Mask) -> list[Note]:
        def when(lost: Mask) -> str:
            experiment, time = self.stops.iloc[int(lost.argmax()), :2]
            return f"at {lost.sum()} of {len(lost)} times, first at {time:g}" + f" in {experiment}" * bool(experiment)

        notes = []
        if few.any() and self.method == "particle":
            notes.append(
                Note.error(
                    "collapsed",
                    f"The filter collapsed onto fewer than {FEWEST:g} particles {when(few)}. No spread is given there, "
                    "and the likelihood is unreliable. Use more members, more noise, errors with heavier tails"
                    + ", `jitter` for states that have a spread and no noise"
                    * bool(self.noise["kind"].eq("spread").any())
                    + ", a shorter `lag`" * self.smoothed
                    + ' or method="enkf".',
                )
            )
        elif few.any():
            notes.append(
                Note.error(
                    "collapsed", f"The filter collapsed {when(few)}, where more than half of its members failed."
                )
            )
        if astray.any():
            notes.append(
                Note.error(
                    "collapsed",
                    f"The filter collapsed {when(astray)}: its forecasts miss by far more than their spread, so that "
                    "is not given. It needs more noise or inflation, or better parameters.",
                )
            )
        return notes

    def _doubts(self, done: Filter, at_start: bool) -> list[Note]:
        setup, notes = done.setup, []
        for name, row in self.consistency.iterrows() if not self.collapsed else ():
            reach = SIGNIFICANT / np.sqrt(row["n"])
            if abs(np.log(row["rms"] + 1e-300)) > max(reach / np.sqrt(2), 0.2) and row["n"] >= SHORTEST:
                size = "small" if row["rms"] > 1 else "large"
                notes.append(
                    Note.warning(
                        "forecast_spread",
                        f"The forecasts of {name} miss by {row['rms']:.2g} sd, so the noise or σ is too {size}.",
                    )
                )
            elif abs(row["mean"]) > max(reach, 0.3):
                notes.append(
                    Note.warning(
                        "forecast_bias",
                        f"The forecasts of {name} are too {'low' if row['mean'] > 0 else 'high'} on average.",
                    )
                )
        if not (setup.noise or setup.spread or setup.space.names):
            notes.append(
                Note.warning(
                    "no_noise",
                    "With no noise, spread or estimate, the state is certain and the observations cannot move it.",
                )
            )
        if setup.method == "particle" and setup.space.names and not self.collapsed:
            notes.append(
                Note.warning(
                    "rough_parameters",
                    "Particles give rough parameters, which may move by one sd with the seed; see pt.filter_problem.",
                )
            )
        if at_start and (held := [name for name in setup.problem.names if name not in setup.space.names]):
            notes.append(
                Note.info(
                    "held_at_start",
                    f"Held at the start: {text.listing(held)}. Give other values as `x`, or use `estimate`.",
                )
            )
        if done.failed:
            why = done.last_failure or "a value that must be positive was not"
            notes.append(
                Note.warning(
                    "runs_failed",
                    f"Members failed {done.failed:,} times, and copies of others took their place. One reason: {why}.",
                )
            )
        return notes

    @property
    def consistency(self) -> "pd.DataFrame":
        """By variable: the `mean` and `rms` of the innovations, which should be 0 and 1."""
        by_variable = self.innovations.groupby("variable", sort=False)["innovation"]
        return by_variable.agg(n="size", mean="mean", rms=lambda own: np.sqrt(np.mean(own**2)))  # type: ignore[return-value]

    def heading(self) -> str:
        size = f", {self.members:,} members" * (self.method != "ekf")
        kind = "smoother" if self.smoothed else "filter"
        state = ", COLLAPSED and UNRELIABLE" * self.collapsed
        return f"{TITLES[self.method]} {kind} of {self.model}{size}: ln L = {self.log_likelihood:.6g}{state}"

    def findings(self) -> list[str]:
        size = np.sqrt(np.mean(self.innovations["innovation"] ** 2))
        found = [f"The forecasts miss the observations by {size:.2f} of their standard deviation; 1 is right."]
        if self.method == "particle":
            observed = self.stops[self.stops["time"].isin(self.innovations["time"])]
            median, least = observed["effective_members"].agg(["median", "min"])
            found.append(f"Typically {median:,.0f} particles count, and at worst {least:,.0f}.")
        return found

    def tables(self) -> dict[str, "pd.DataFrame"]:
        states = self.states.to_dataframe().join(self.sd.to_dataframe().add_suffix(" sd")).dropna(how="all")
        return ({"parameters": self.parameters} if len(self.parameters) else {}) | {
            "consistency": self.consistency,
            "noise": self.noise,
            "states": states,
            "innovations": self.innovations,
            "stops": self.stops,
        }

    def procedure(self) -> Procedure:
        return describe_filter(self.method, self.members, self.smoothed, bool(len(self.parameters)))


def _astray(done: Filter) -> Mask:
    """The stops around which most forecasts of some variable miss by far. One outlier does not make it so."""
    from scipy.ndimage import median_filter

    variable, found = done.setup.problem.data.variable, []
    for course in done.setup.courses:
        rows = np.concatenate([stop.rows for stop in course.stops])
        stop = np.repeat(np.arange(len(course.stops)), [len(stop.rows) for stop in course.stops])
        astray = np.zeros(len(course.stops), dtype=bool)
        for own in (variable[rows] == each for each in np.unique(variable[rows])):
            # Values of one time share their forecast's error, so they count as one.
            times, at = np.unique(stop[own], return_inverse=True)
            sizes = np.sqrt(np.bincount(at, done.innovation[0, rows[own]] ** 2) / np.bincount(at))
            if len(times) >= SHORTEST:
                astray[times] |= median_filter(sizes, min(WINDOW, len(times)), mode="reflect") > ASTRAY
        found.append(astray)
    return np.concatenate(found)


def _limits(mean: Floats, sd: Floats, logged: Mask) -> list[Floats]:
    """Of a normal or lognormal distribution with these moments."""
    with np.errstate(all="ignore"):
        variance = np.log1p((sd / mean) ** 2)
        return [np.where(logged, mean * np.exp(z * variance**0.5 - variance / 2), mean + z * sd) for z in (-Z_95, Z_95)]
