"""What all filters share. Several run side by side, one for each row of `x`, so arrays lead with that axis."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planktune.assimilation.course import Course, Stop, count_levels, settings_at
from planktune.assimilation.noise import Noise
from planktune.assimilation.pilot import BELOW_ZERO
from planktune.assimilation.readings import Reading
from planktune.assimilation.space import Space
from planktune.core.arrays import Floats, Mask
from planktune.core.executor import check_stop, map_units, progress
from planktune.core.transforms import exp_where
from planktune.problem.problem import Problem

BLOCK = 4096  # members with a random stream of their own
LOG_2_PI = float(np.log(2 * np.pi))
FLOOR = 1e-12  # share of a state's scale
FEWEST = 5.0  # particles that count


@dataclass
class Setup:
    """A filter's settings, and all that can be prepared before it runs."""

    problem: Problem
    method: str
    courses: list[Course]
    noise: Noise
    spread: Noise
    logged: Mask  # the entries of the state that are analysed as logarithms
    space: Space
    members: int
    inflation: float = 1.0
    localisation: float | None = None
    jitter: float = 0.0
    smooth: bool = False
    lag: int = 0

    def __post_init__(self) -> None:
        self.readings = [[Reading(self.problem, stop.rows) for stop in course.stops] for course in self.courses]
        self.scale = np.repeat([state.scale for state in self.problem.card.states.values()], count_levels(self.problem))
        self.any_logged = bool(self.logged.any())

    def working(self, states: Floats) -> Floats:
        """NaN for a state that is negative by more than the steps' error, and has no logarithm."""
        if not self.any_logged:
            return states
        logarithms = np.where(states > BELOW_ZERO * self.scale, np.log(np.maximum(states, FLOOR * self.scale)), np.nan)
        return np.where(self.logged, logarithms, states)

    def natural(self, working: Floats) -> Floats:
        return exp_where(working, self.logged) if self.any_logged else working


class Filter(ABC):
    """Every filter writes its likelihood as -2 ln L = Σ (innovation² + 2 log_width + ln 2π) over the observations.

    With `record`, there is one filter, and `moments` gets the mean and sd of the state and parameters at each stop.
    """

    def __init__(self, setup: Setup, x: Floats, seeds: Sequence[np.random.SeedSequence], record: bool = False) -> None:
        problem = setup.problem
        self.setup, self.record, self.count, self.size = setup, record, len(x), len(setup.logged)
        sizes = dict(zip([*setup.noise.free, *setup.spread.free], x[:, len(problem.names) :].T, strict=True))
        self.noise, self.spread = setup.noise.at(sizes, len(x)), setup.spread.at(sizes, len(x))
        self.x, self.others = x[:, : len(problem.names)], x[:, problem.free.own : len(problem.names)]
        self.forecast, self.innovation, self.log_width = np.full((3, len(x), len(problem.data)), np.nan)
        self.dead: dict[int, str] = {}  # the filters that lost all their members, and why
        self.failed, self.last_failure = 0, ""
        self.moments: list[Floats] = []
        self.effective: list[float] = []  # the number of members that count, at each stop
        self.prepare(seeds)

    @property
    def log_likelihood(self) -> Floats:
        return -0.5 * (self.innovation**2 + 2 * self.log_width + LOG_2_PI).sum(axis=1)

    def run(self) -> None:
        total = sum(len(course.stops) for course in self.setup.courses)
        with np.errstate(all="ignore"), progress("Filtering" if self.record else None, total) as show:
            for course, readings in zip(self.setup.courses, self.setup.readings, strict=True):
                check_stop()
                self.course = course
                self.begin()
                for stop, reading in zip(course.stops, readings, strict=True):
                    check_stop()
                    self.advance(stop)
                    self.update(stop, reading)
                    if len(self.dead) == self.count:
                        return
                    show(1)
                if self.record:
                    self.finish()

    def lose(self, filters: Any, stop: Stop) -> None:
        place = f" in {self.course.experiment.name}" * bool(self.course.experiment.name)
        why = self.last_failure or "the observations have a likelihood of zero, or a state in logarithms is negative"
        for index in filters:
            self.dead.setdefault(int(index), f"the filter has no member left at time {stop.time:g}{place}: {why}")

    @abstractmethod
    def prepare(self, seeds: Sequence[np.random.SeedSequence]) -> None:
        """Once. The estimated parameters are carried from one experiment into the next."""

    @abstractmethod
    def begin(self) -> None:
        """Set the state at the start of `course`."""

    @abstractmethod
    def advance(self, stop: Stop) -> None: ...

    @abstractmethod
    def update(self, stop: Stop, reading: Reading) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Complete the course's `moments`."""

    @abstractmethod
    def draws(self) -> Floats:
        """Of the estimated parameters at the end, with equal weights."""


class Crowd(Filter):
    """A filter with members: `states` is (filters, members, state), and `u` holds their estimated parameters."""

    def prepare(self, seeds: Sequence[np.random.SeedSequence]) -> None:
        self.members = members = self.setup.members
        self.blocks = [slice(first, min(first + BLOCK, members)) for first in range(0, members, BLOCK)]
        children = zip(*(seed.spawn(len(self.blocks) + 1) for seed in seeds), strict=True)
        self.streams = [[np.random.Generator(np.random.SFC64(seed)) for seed in each] for each in children]
        self.random = self.streams[-1]  # one for each filter
        self.u = np.array([self.setup.space.draw(members, random) for random in self.random])
        self.each_others = self.others if self.count == 1 else self.others.repeat(members, axis=0)

    def settle(self) -> Floats:
        """Make `parameters` follow `u`; it has one row, or one for each member. Returns the initial values."""
        x = self.setup.space.filled(self.x[0], self.u[0]) if self.u.size else self.x
        parameters, initial = settings_at(self.setup.problem, x, self.course.index)
        self.parameters = parameters if self.count == 1 else parameters.repeat(self.members, axis=0)
        return initial

    def begin(self) -> None:
        initial, self.lost = self.settle(), np.zeros(self.count)  # -ln(share of members left) since an observation
        outputs = self.course.origin.run(self.parameters[:: len(self.parameters) // len(initial)], initial)
        first = outputs.values.reshape(self.count, -1, self.size)
        self.states = np.broadcast_to(first, (self.count, self.members, self.size)).copy()
        if self.spread:
            deviates = normals(self.random, self.members, len(self.spread.columns))
            self.spread.apply(self.states, self.spread.shocks(deviates, 1.0))

    def advance(self, stop: Stop) -> None:
        def carry(index: int) -> str:
            block, parameters, reason = self.blocks[index], self.parameters, ""
            if len(parameters) > 1:
                parameters = parameters.reshape(self.count, self.members, -1)[:, block]
                parameters = parameters.reshape(self.count * (block.stop - block.start), -1)
            states = self.states[:, block]
            if stop.kicks:
                deviates = normals(self.streams[index], stop.kicks, states.shape[1], len(self.noise.columns))
                shocks = self.noise.shocks(deviates.swapaxes(0, 1), stop.duration)
            for number, leg in enumerate(stop.legs):
                outputs = leg.run(parameters, states.reshape(-1, self.size))
                states, reason = (
                    outputs.values.reshape(states.shape),
                    reason or next(iter(outputs.failures.values()), ""),
                )
                if number < stop.kicks:
                    self.noise.apply(states, shocks[number])
            self.states[:, block] = states
            return reason

        threadsafe = self.setup.problem.prepared.threadsafe
        for reason in map_units(carry, range(len(self.blocks)), parallel=threadsafe):
            self.last_failure = reason or self.last_failure

    def predicted(self, stop: Stop) -> Floats:
        """(filters × members, rows)"""
        return stop.read(self.parameters, self.states.reshape(-1, self.size))

    def cloud(self) -> Floats:
        """The first filter's states and parameters, in natural units."""
        return np.hstack([self.states[0], self.setup.space.outward(self.u[0])]) if self.u.size else self.states[0]


def normals(streams: Sequence[np.random.Generator], *shape: int) -> Floats:
    """(filters, ...), each from its own stream."""
    deviates = np.empty((len(streams), *shape))
    for random, own in zip(streams, deviates, strict=True):
        random.standard_normal(out=own)
    return deviates


def weighted_moments(cloud: Floats, weights: Floats) -> Floats:
    """The mean and the sd."""
    mean = weights @ cloud
    centred = cloud - mean
    return np.array([mean, np.sqrt(weights @ (centred * centred) / max(1 - float(weights @ weights), 1e-300))])
