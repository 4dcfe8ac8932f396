"""Whether time 0 is a plausible start for runs whose start was not given."""

import numpy as np

from planktune.core.arrays import Floats, split_by
from planktune.core.exceptions import InputError
from planktune.data.events import fixed_times
from planktune.data.forcing import TimeSeries
from planktune.data.names import match
from planktune.data.observations import ONLY_EXPERIMENT, Observations
from planktune.models.conditions import Conditions
from planktune.models.model import Model

FAR = 5  # times the span of a run's data
FAR_FROM_A_PAIR = 100  # two samples may well be close together at the end of an experiment
CALENDAR_YEARS = (1500, 2200)
AS_IN_R = "In R, deSolve starts at the first time that is asked for; here a run starts at time 0."


def check_default_start(model: Model, conditions: Conditions, data: Observations) -> None:
    """Refuse a run from time 0 that has all its observations, events and forcing far later, as with calendar years."""
    if not conditions.card.states or conditions.card.spin_up:
        return
    is_from_r = model.is_from_r
    rows_of = split_by(data.experiment, len(data.experiments))
    for name, rows in zip(data.experiments, rows_of, strict=True):
        times = data.time[rows]
        if not len(times) or not _is_far(times, _first_input(conditions, name)):
            continue
        place = f" in {name}" if name else ""
        by_experiment = ", or a dict of starts by experiment" if len(data.experiments) > 1 else ""
        hint = f". {AS_IN_R}" if is_from_r else ""
        raise InputError(
            f"the run{place} would start at time 0, far before its data, which go from {times.min():g} to "
            f"{times.max():g}. Give start={float(times.min())!r} to begin at the first sample{by_experiment}; or "
            f"start=0 if that is meant{hint}"
        )
    if is_from_r and data.time.min() > 0:
        conditions.notes.append(f"{AS_IN_R} To do as R does, give start={float(data.time.min())!r}.")


def _first_input(conditions: Conditions, experiment: str) -> float:
    """The time of the experiment's first event, or from which all its tables of forcing are given."""
    tables = conditions.forcing.experiments
    drivers = tables.get(match(experiment, tables) or ONLY_EXPERIMENT, {}).values()
    starts = [series.times[0] for series in drivers if isinstance(series, TimeSeries) and series.period is None]
    events = fixed_times(event for event in conditions.events if event.experiment in (None, experiment))
    return min([max(starts, default=np.inf), *events])


def _is_far(times: Floats, first_input: float) -> bool:
    first = min(times.min(), first_input)
    span = times.max() - first
    if CALENDAR_YEARS[0] <= first and times.max() <= CALENDAR_YEARS[1]:
        return True
    is_pair = not np.any((first < times) & (times < times.max()))
    return bool(np.ptp(times) > 0 and first > span * (FAR_FROM_A_PAIR if is_pair else FAR))
