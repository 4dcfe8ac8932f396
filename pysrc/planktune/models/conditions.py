"""The conditions that a model runs under, checked against its card and dealt out to experiments."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, finite_array
from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.data.clock import Clock
from planktune.data.columns import label
from planktune.data.events import Dilution, Event, as_events, described, end_of, fixed_times, is_fixed, names_in
from planktune.data.forcing import TimeSeries, converted, load_forcing
from planktune.data.names import folded, match
from planktune.data.observations import ONLY_EXPERIMENT
from planktune.data.units import to_model
from planktune.models import climate
from planktune.models.card import Card, Driver
from planktune.models.elements import event_by_element, is_by_experiment, values_by_element
from planktune.models.interface import Experiment, Inputs, Plan

SLACK = 1e-13  # relative; a time may pass the end of a span by rounding


class Conditions:
    """Forcing, events, the start of the runs, and values for parameters and initial states.

    The start and each value may be a dict by experiment. A value may also be one number for each member of an
    ensemble or, for a parameter, a TimeSeries. What is given for an array is kept by element.
    """

    def __init__(
        self,
        card: Card,
        clock: Clock,
        forcing: Any = None,
        events: Iterable[Event] = (),
        values: Mapping[str, Any] | None = None,
        start: float | Mapping[str, float] = 0.0,
    ) -> None:
        self.card = card
        self.start = start
        self.clock = clock
        self.forcing = load_forcing(forcing, clock)
        self.notes = list(self.forcing.notes)  # `plan` adds the conversions of units
        settings = card.layout("settings")
        self.values = values_by_element(settings, values)
        for name in self.values:
            if name not in settings:
                raise unknown_setting(card, name)
        self.events = [event_by_element(card, event) for event in as_events(events)]
        self._respell(self.forcing.experiments)

    def _respell(self, names: Iterable[str]) -> None:
        """Give each experiment one spelling, whatever its letter case: that of `names`, or else its first."""
        spellings = {folded(name): name for name in names}

        def spelt(name: Any) -> str:
            return spellings.setdefault(folded(label(name)), label(name))

        def by_experiment(value: Any, what: str) -> Any:
            if not is_by_experiment(value):
                return value
            respelt = {spelt(name): share for name, share in value.items()}
            if len(respelt) < len(value):
                raise InputError(f"{what} is given twice for one experiment, among {list(value.keys())!s:.300}")
            return respelt

        self.start = by_experiment(self.start, "the start")
        self.values = {name: by_experiment(value, name) for name, value in self.values.items()}
        self.events = [
            event if event.experiment is None else replace(event, experiment=spelt(event.experiment))
            for event in self.events
        ]

    def with_values(self, values: Mapping[str, Any]) -> "Conditions":
        changed = copy.copy(self)
        changed.values = self.values | dict(values)
        return changed

    def check_experiments(self, names: Sequence[str]) -> None:
        """Adopt the spelling of `names`, and refuse an unknown experiment, whose events or values would be lost."""
        self._respell([*self.forcing.experiments, *names])
        known = {*names, *self.forcing.experiments}
        for name in self.named_experiments():
            if name != ONLY_EXPERIMENT and name not in known:
                raise unknown("experiment", name, filter(None, known))

    def named_experiments(self) -> list[str]:
        """The experiments that the conditions speak of."""
        by_name = [value for value in (self.start, *self.values.values()) if isinstance(value, Mapping)]
        names = [*self.forcing.experiments, *(name for value in by_name for name in value)]
        names += [event.experiment for event in self.events if event.experiment is not None]
        return list(dict.fromkeys(name for name in names if name != ONLY_EXPERIMENT)) or [ONLY_EXPERIMENT]

    def without_own_values(self, names: Sequence[str]) -> list[str]:
        """Those of the experiments that no value is given for by name."""
        named = {name for value in self.values.values() if isinstance(value, Mapping) for name in value}
        return [name for name in names if name not in named]

    def plan(
        self,
        names: Sequence[str],
        experiment: Indices,
        time: Floats,
        variable: Indices,
        free: Collection[str] = (),
        until: Floats | None = None,
    ) -> Plan:
        """The plan for these outputs. `free` are the settings that will be estimated."""
        first = np.full(len(names), np.inf)
        last = np.full(len(names), -np.inf)
        np.minimum.at(first, experiment, time)
        np.maximum.at(last, experiment, time if until is None else np.fmax(time, until))
        experiments = [self._experiment(*name_and_span) for name_and_span in zip(names, first, last, strict=True)]
        for planned in experiments:
            self._check_named_values(planned, free)
        given = [
            [
                f"initial.{state}" in free or _pick(self.values.get(f"initial.{state}"), name) is not None
                for state in self.card.states
            ]
            for name in names
        ]
        return Plan(experiments, experiment, time, variable, np.array(given, dtype=bool), until)

    def _check_named_values(self, experiment: Experiment, free: Collection[str]) -> None:
        """Those of the parameters that the experiment's events name."""
        for event in experiment.events:
            for name in names_in(event):
                value = _pick(self.values.get(name), experiment.name)
                if value is None and name not in free and self.card.parameters[name].start is None:
                    place = f" in {experiment.name}" if experiment.name else ""
                    raise InputError(
                        f"{described(event)} names {name!r}, which has no value{place}. Give it one in `parameters`, "
                        "or estimate it in `free`"
                    )
                if value is not None and isinstance(event, Dilution) and name == event.fraction:
                    shares = finite_array(value.values if isinstance(value, TimeSeries) else value, name)
                    if ((shares < 0) | (shares > 1)).any():
                        raise InputError(f"{name} is the fraction of a dilution, so it must be from 0 to 1")

    def fill(self, plan: Plan, defaults: Inputs) -> Inputs:
        """The model's default inputs, with the values put in."""
        settings = np.concatenate([defaults.parameters, defaults.initial], axis=-1)
        columns = {name: index for index, name in enumerate(self.card.settings)}
        for name, values in self.values.items():
            for index, experiment in enumerate(plan.experiments):
                value = _pick(values, experiment.name)
                if value is None or isinstance(value, TimeSeries):
                    continue
                members = np.atleast_1d(finite_array(value, f"the value of {name}"))
                if len(settings) == 1 and members.ndim == 1 and len(members):
                    settings = np.repeat(settings, len(members), axis=0)
                if members.shape not in ((1,), (len(settings),)):
                    raise InputError(f"{name} has shape {members.shape}; give one number, or one for each member")
                settings[:, index, columns[name]] = members
        parameters, initial = np.split(settings, [len(self.card.parameters)], axis=-1)
        return defaults._replace(parameters=parameters.copy(), initial=initial.copy())

    def _experiment(self, name: str, first: float, last: float) -> Experiment:
        place = f" in {name}" if name else ""
        start = finite_number(_pick(self.start, name), f"the start{place}")
        events = [event for event in self.events if event.experiment in (None, name)]
        # A steady addition within the equations may be under way at the start.
        begun = fixed_times(event for event in events if end_of(event) is None or is_fixed(event))
        for what, time in [("a wanted time", first), *(("an event", time) for time in begun)]:
            if time < start - SLACK * abs(start) and self.card.states:
                remedy = "set `start`, or `earliest` if there are lags" if time == first else "set `start`"
                raise InputError(f"the run{place} starts at time {start:g}, after {what}, {time:g}; {remedy}")
        experiment = Experiment(name, start, self._drivers(name), self._varying(name), events)
        last = max(last, start + self.card.spin_up)
        for variable, series in (experiment.drivers | experiment.varying).items():
            if isinstance(series, TimeSeries) and series.period is None:
                _check_covers(series, start, last, f"{variable}{place}")
        return experiment

    def peaks_of_shares(self, experiments: Sequence[str]) -> dict[str, float]:
        """The greatest value, in these experiments, of each forcing that is a share."""
        peaks = {name: 0.0 for name, driver in self.card.forcing.items() if driver.is_share}
        for drivers in map(self._drivers, experiments):
            for name, peak in peaks.items():
                given = drivers[name]
                peaks[name] = max(peak, float(given.values.max() if isinstance(given, TimeSeries) else given))
        return peaks

    def _drivers(self, name: str) -> dict[str, TimeSeries | float]:
        """All the card's forcing in one experiment: from the table, or what follows from that, or the card's value."""
        accepted = climate.accepted(self.card)
        given, spare_columns = self._read_columns(self._table_key(name), accepted)
        given = climate.completed(self.card, given, self.clock, self.notes)
        # Spare columns do no harm, unless one may be a misspelling of what is missing.
        if spare_columns and (len(given) < len(self.card.forcing) or not accepted):
            raise unknown("forcing", spare_columns[0], accepted, self.forcing.name)
        return {
            variable: _completed_by_card(self.card, variable, given.get(variable)) for variable in self.card.forcing
        }

    def _table_key(self, name: str) -> str:
        """The name under which the forcing holds this experiment."""
        tables = self.forcing.experiments
        if ONLY_EXPERIMENT in tables:
            return ONLY_EXPERIMENT
        key = match(name, tables)
        if key is not None:
            return key
        if name == ONLY_EXPERIMENT:
            raise InputError(f"{self.forcing.name} has experiments, so the observations need an `experiment` column")
        raise unknown("experiment", name, tables, self.forcing.name)

    def _read_columns(self, key: str, accepted: dict[str, Driver]) -> tuple[dict[str, TimeSeries | float], list[str]]:
        """The columns that the model accepts, by its names and in its units; and the names of the others."""
        forcing = self.forcing
        table = forcing.experiments[key]
        given: dict[str, TimeSeries | float] = {}
        spare_columns = []
        for column in dict.fromkeys([*table, *forcing.unreadable]):
            variable = match(column, accepted)
            if variable is None:
                spare_columns.append(column)
                continue
            if column not in table:
                raise forcing.unreadable[column]
            if variable in given:
                raise InputError(f"{forcing.name} has two columns for {variable}")
            unit = forcing.units.get((key, column), "")
            conversion = to_model(column, unit, accepted[variable].unit, forcing.name, self.notes)
            given[variable] = converted(table[column], conversion)
        return given, spare_columns

    def _varying(self, name: str) -> dict[str, TimeSeries | float]:
        """This experiment's values of the parameters that vary in time in any experiment."""
        varying = {}
        for setting, values in self.values.items():
            if not _varies_in_time(values):
                continue
            if setting not in self.card.parameters:
                raise InputError(f"{setting} cannot vary in time")
            value = _pick(values, name)
            if value is None:
                value = self.card.parameters[setting].start
            varying[setting] = value if isinstance(value, TimeSeries) else finite_number(value, setting)
        return varying


def _varies_in_time(value: Any) -> bool:
    shares = value.values() if isinstance(value, Mapping) else [value]
    return any(isinstance(share, TimeSeries) for share in shares)


def _completed_by_card(card: Card, variable: str, given: TimeSeries | float | None) -> TimeSeries | float:
    """A forcing, with the card's value if none is given, and the card's interpolation if it states none."""
    driver = card.forcing[variable]
    if given is None:
        given = driver.value
    if given is None:
        alternative = f" or {card.derived[variable]!r}" if variable in card.derived else ""
        raise InputError(f"{card.name} needs the forcing {variable!r} ({driver.unit}){alternative}, and has none")
    if isinstance(given, TimeSeries) and given.interpolation is None and driver.interpolation != "linear":
        return TimeSeries(given.times, given.values, driver.interpolation, given.period)
    return given


def _check_covers(series: TimeSeries, start: float, end: float, what: str) -> None:
    """Refuse a series that would have to be extrapolated."""
    low, high = series.times[[0, -1]]
    slack = SLACK * max(abs(low), abs(high))
    if start < low - slack or end > high + slack:
        raise InputError(
            f"{what} is given from time {low:g} to {high:g}, but the run goes from {start:g} to {end:g}. "
            "Extend the table, or give it a period"
        )


def unknown_setting(card: Card, name: str) -> InputError:
    if name in card.layout("states"):
        return InputError(f"{name} is a state; its initial value is called 'initial.{name}'")
    return card.layout("settings").unknown(name)


def _pick(value: Any, experiment: str) -> Any:
    """One experiment's share of something that may be given by experiment."""
    return value.get(experiment) if isinstance(value, Mapping) else value
