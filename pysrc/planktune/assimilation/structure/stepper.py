"""Runs of a model whose doubtful parameters are corrected anew in each step: free, or filtered."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from planktune.assimilation.filters.particle import effective_size, reweigh, systematic_resample
from planktune.assimilation.state_space.errors import ObservationErrors
from planktune.assimilation.state_space.noise import Noise
from planktune.assimilation.state_space.trajectory import Interval, Trajectory, settings_at
from planktune.assimilation.structure.corrections import Correction
from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import ModelFailure
from planktune.core.executor import check_stop
from planktune.problem.problem import Problem

Law = Callable[[Floats], Floats]  # gives each member its r, from the variables (members, on) of a correction


class Samples(NamedTuple):
    """Of one correction, in steps in which it acted."""

    variables: Floats  # (samples, on)
    r: Floats


@dataclass
class Filtered:
    """A particle filter's run. `records` and `parents` have an entry for each step; the others, for observed times."""

    records: list[Floats] = field(default_factory=list)
    parents: list[Indices] = field(default_factory=list)
    log_evidence: list[float] = field(default_factory=list)
    effective_members: list[float] = field(default_factory=list)


class Stepper:
    """One experiment, in steps.

    `settings` are its parameters and then its initial values, with one row or a row for each member. A step's record
    has a row for each member, and for each correction the columns of its variables, of r, and of whether it acted.
    Steps are learnt from if they begin after `spin_up` and end by `until`.
    """

    def __init__(
        self,
        problem: Problem,
        index: int,
        step: float,
        x: Floats,
        corrections: Sequence[Correction],
        spread: Noise,
        forcing_noise: Mapping[str, float],
        spin_up: float,
        until: float,
    ) -> None:
        card = problem.card
        rows = np.flatnonzero(problem.data.experiment == index)
        start = problem.plan.experiments[index].start
        self.problem = problem
        self.corrections = corrections
        self.spread = spread
        self.trajectory = Trajectory(problem, index, rows, None, _times_between(start, problem.data.time[rows], step))
        self.given_settings = np.hstack(settings_at(problem, x[None], index))
        self.error_parameters = x[None, problem.free.own :]
        self.positions = card.layout("parameters").positions(correction.name for correction in corrections)
        forcing_names = [*card.forcing, *self.trajectory.experiment.varying]
        self.forcing_sd = np.array([forcing_noise.get(name, 0.0) for name in forcing_names])

        stops = self.trajectory.stops
        begins = [start, *(stop.time for stop in stops[:-1])]
        self.training_steps = sum(stop.time <= until for stop in stops)
        self.errors = [ObservationErrors(problem, stop.rows) for stop in stops[: self.training_steps]]
        self.learnt_steps = [
            number
            for number in range(self.training_steps)
            if stops[number].intervals and begins[number] >= start + spin_up
        ]

        # The variables that the corrections read at the start of a step. Observables need a run of no length.
        needed = [
            [*correction.on, correction.where] if correction.where else correction.on for correction in corrections
        ]
        names = list(dict.fromkeys(name for group in needed for name in group))
        self._needed = [[names.index(name) for name in group] for group in needed]
        self._variables = np.array(card.layout("variables").positions(names))
        self._observers = None
        if self._variables.max() >= len(card.states):
            self._observers = [self.trajectory.interval(time, time, self._variables, None) for time in begins]
        edges = np.cumsum([0, *(len(correction.on) + 2 for correction in corrections)])
        self._record_columns = [slice(first, last) for first, last in pairwise(edges)]
        self._record_width = edges[-1]

    @np.errstate(all="ignore")
    def simulate(
        self,
        settings: Floats,
        laws: Sequence[Law],
        predicted: Floats,
        random: np.random.Generator | None = None,
        training_only: bool = False,
    ) -> Floats:
        """Fill in this experiment's columns of `predicted`, (members, observations), by a free run.

        Without `random`, there is no spread and no noise in the forcing. Returns the first member's records.
        """
        stops = self.trajectory.stops[: self.training_steps if training_only else None]
        parameters, states = self._start(settings, len(predicted), random)
        records = np.empty((len(stops), self._record_width))
        for number, stop in enumerate(stops):
            states, predicted[:, stop.rows], record = self._step(number, parameters, states, laws, random)
            records[number] = record[0]
        return records[self.learnt_steps]

    @np.errstate(all="ignore")
    def filter(self, settings: Floats, laws: Sequence[Law], members: int, random: np.random.Generator) -> Filtered:
        """A bootstrap filter that resamples in every step."""
        parameters, states = self._start(settings, members, random)
        equal_weights = np.full(members, 1 / members)
        run = Filtered()
        for number, errors in enumerate(self.errors):
            stop = self.trajectory.stops[number]
            states, predicted, record = self._step(number, parameters, states, laws, random)
            log_densities = errors.log_density(predicted, self.error_parameters) if len(stop.rows) else 0.0
            log_densities = np.where(np.isfinite(states.sum(axis=1)), log_densities, -np.inf)
            weights, log_evidence = reweigh(equal_weights, log_densities)
            if np.isnan(log_evidence):
                raise ModelFailure(f"every member fails, or has a likelihood of zero, at time {stop.time:g}")
            parents = systematic_resample(weights, random)
            states = states[parents]
            run.records.append(record)
            run.parents.append(parents)
            if len(stop.rows):
                run.log_evidence.append(float(log_evidence))
                run.effective_members.append(effective_size(weights))
        return run

    def smooth(self, run: Filtered, lag: int, samples: int, random: np.random.Generator) -> Floats:
        """For each step that is learnt from: the records of the ancestors of some members, from `lag` steps later."""
        count = len(run.parents)
        if not count:
            return np.empty((0, self._record_width))
        parents = np.array(run.parents)
        ancestors = random.integers(parents.shape[1], size=(count, samples))
        for ahead in range(min(lag, count - 1), -1, -1):
            ancestors[: count - ahead] = np.take_along_axis(parents[ahead:], ancestors[: count - ahead], axis=1)
        records = [run.records[number][ancestors[number]] for number in self.learnt_steps]
        return np.array(records, float).reshape(-1, self._record_width)

    def samples(self, records: Floats) -> list[Samples]:
        """For each correction."""
        samples = []
        for columns in self._record_columns:
            part = records[:, columns]
            acted = part[:, -1] > 0
            samples.append(Samples(part[acted, :-2], part[acted, -2]))
        return samples

    def _start(self, settings: Floats, members: int, random: np.random.Generator | None) -> tuple[Floats, Floats]:
        """The parameters and the first state, with a row for each member."""
        parameters, initial = np.hsplit(settings, [len(self.problem.card.parameters)])
        states = self.trajectory.origin.run(parameters, initial).values
        states = np.broadcast_to(states, (members, states.shape[1])).copy()
        if self.spread and random is not None:
            deviates = random.standard_normal((1, members, len(self.spread.columns)))
            self.spread.apply(states, self.spread.increments(deviates, 1.0)[0])
        return np.broadcast_to(parameters, (members, parameters.shape[1])), states

    def _step(
        self, number: int, parameters: Floats, states: Floats, laws: Sequence[Law], random: np.random.Generator | None
    ) -> tuple[Floats, Floats, Floats]:
        """The new states, the values for the stop's rows, and the record. A correction sees the earlier ones."""
        check_stop()
        parameters = parameters.copy()
        forcing_factors = self._forcing_factors(len(states), random)
        record = np.ones((len(states), self._record_width), dtype=np.float32)
        for index, correction in enumerate(self.corrections):
            if self._observers is None:
                values = states[:, self._variables]
            else:
                values = _run(self._observers[number], parameters, states, forcing_factors)
            values = values[:, self._needed[index]]
            variables = values[:, : len(correction.on)]
            r = laws[index](variables)
            part = record[:, self._record_columns[index]]
            part[:, :-2] = variables
            part[:, -2] = r
            if correction.where:
                part[:, -1] = values[:, -1] > 0
            position = self.positions[index]
            parameters[:, position] = correction.applied(parameters[:, position], r * part[:, -1])
        stop = self.trajectory.stops[number]
        for interval in stop.intervals:
            states = _run(interval, parameters, states, forcing_factors)
        return states, stop.observe(parameters, states), record

    def _forcing_factors(self, members: int, random: np.random.Generator | None) -> Floats | None:
        """Lognormal, with a mean of 1."""
        if random is None or not self.forcing_sd.any():
            return None
        is_noisy = self.forcing_sd > 0
        sd = self.forcing_sd[is_noisy]
        factors = np.ones((members, 1, 1, len(is_noisy)))
        factors[:, 0, 0, is_noisy] = np.exp(sd * random.standard_normal((members, len(sd))) - sd**2 / 2)
        return factors


def _run(interval: Interval, parameters: Floats, states: Floats, forcing_factors: Floats | None) -> Floats:
    inputs = interval.inputs(parameters, states)
    if forcing_factors is not None:
        inputs = inputs._replace(forcing=inputs.forcing * forcing_factors)
    return interval.prepared.run(inputs).values


def _times_between(start: float, observed_times: Floats, step: float) -> Floats:
    """They divide each gap evenly, into parts no longer than `step`."""
    times: list[float] = []
    for begin, end in pairwise(np.union1d(observed_times, start).tolist()):
        parts = math.ceil((end - begin) / step - 1e-6)
        times.extend(np.linspace(begin, end, parts + 1)[1:-1])
    return np.array(times)
