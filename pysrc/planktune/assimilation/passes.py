"""Runs of a model whose doubtful parameters are drawn anew in each step: filtered, or free."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from planktune.assimilation.corrections import Correction
from planktune.assimilation.course import Course, Leg, Stop, settings_at
from planktune.assimilation.density import Density
from planktune.assimilation.noise import Noise
from planktune.assimilation.particle import reweigh, systematic
from planktune.assimilation.readings import Reading
from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import ModelFailure
from planktune.core.executor import check_stop
from planktune.problem.problem import Problem


@dataclass
class Pass:
    """Lists have an entry for each step."""

    predicted: Floats  # (members, observations), of a free run
    seen: list[Floats] = field(default_factory=list)  # (members, columns): see `Stepper.layout`
    parents: list[Indices] = field(default_factory=list)
    evidence: list[float] = field(default_factory=list)  # for the steps that end in observations
    effective: list[float] = field(default_factory=list)


class Stepper:
    """One experiment, in steps. For each correction, `layout` has the columns of its variables, r, and `where`."""

    def __init__(
        self,
        problem: Problem,
        index: int,
        step: float,
        x: Floats,
        corrections: Sequence[Correction],
        spread: Noise,
        forcing: Mapping[str, float],
    ) -> None:
        rows, self.start = np.flatnonzero(problem.data.experiment == index), problem.plan.experiments[index].start
        ends = np.union1d(problem.data.time[rows], self.start).tolist()
        between = [np.linspace(a, b, math.ceil((b - a) / step - 1e-6) + 1)[1:-1] for a, b in pairwise(ends)]
        self.course = course = Course(problem, index, rows, None, np.concatenate([[], *between]))
        self.problem, self.corrections, self.spread, card = problem, corrections, spread, problem.card
        self.parameters, self.initial = settings_at(problem, x[None], index)
        self.others, self.readings = x[None, problem.free.own :], [Reading(problem, stop.rows) for stop in course.stops]
        self.places = card.layout("parameters").positions(correction.name for correction in corrections)
        names = list(dict.fromkeys(name for each in corrections for name in [*each.on, each.where] if name))
        self.wanted = [[names.index(name) for name in [*each.on, each.where] if name] for each in corrections]
        self.variables = variables = np.array(card.layout("variables").positions(names))
        self.begins = np.array([self.start, *(stop.time for stop in course.stops[:-1])])
        direct = variables.max() < len(card.states)
        self.lookouts = [None if direct else course.leg(time, time, variables, None) for time in self.begins]
        first = np.cumsum([0, *(len(each.on) + 2 for each in corrections)])
        self.layout = [slice(a, b) for a, b in pairwise(first)]
        self.forcing = np.array([forcing.get(name, 0.0) for name in [*card.forcing, *course.experiment.varying]])

    def _run(self, leg: Leg, parameters: Floats, states: Floats, factors: Floats | None) -> Floats:
        inputs = leg.inputs(parameters, states)
        return leg.prepared.run(inputs if factors is None else inputs._replace(forcing=inputs.forcing * factors)).values

    def _step(
        self, number: int, stop: Stop, states: Floats, densities: Sequence[Density], random: np.random.Generator | None
    ) -> tuple[Floats, Floats, Floats]:
        """The new states, the values for the stop's rows, and what was seen. A correction sees the earlier ones."""
        parameters, factors = self.parameters.repeat(len(states), axis=0), None
        seen, lookout = np.ones((len(states), self.layout[-1].stop), dtype=np.float32), self.lookouts[number]
        if random is not None and self.forcing.any():
            factors, own = np.ones((len(states), 1, 1, len(self.forcing))), self.forcing[self.forcing > 0]
            factors[:, 0, 0, self.forcing > 0] = np.exp(
                own * random.standard_normal((len(states), len(own))) - own**2 / 2
            )
        for each, density, place, wanted, columns in zip(
            self.corrections, densities, self.places, self.wanted, self.layout, strict=True
        ):
            values = (
                states[:, self.variables] if lookout is None else self._run(lookout, parameters, states, factors)
            )[:, wanted]
            count, kept = len(each.on), seen[:, columns]
            z = each.scaled(values[:, :count]) if len(density.variances) else values[:, :count]
            r = density.moments(z)[0] if random is None else density.draw(z, random)
            kept[:, :count], kept[:, count] = values[:, :count], r
            if each.where:
                kept[:, -1] = values[:, -1] > 0
            parameters[:, place] = each.applied(parameters[:, place], r * kept[:, -1])
        for leg in stop.legs:
            states = self._run(leg, parameters, states, factors)
        return states, stop.read(parameters, states), seen

    @np.errstate(all="ignore")
    def run(
        self, densities: Sequence[Density], members: int, random: np.random.Generator | None, until: float | None = None
    ) -> Pass:
        """Without `random`, r is its mean. With `until`, the members are filtered, up to that time."""
        found = Pass(np.full((members * (until is None), len(self.problem.data)), np.nan))
        states = self.course.origin.run(self.parameters, self.initial).values.repeat(members, axis=0)
        if self.spread and random is not None:
            deviates = random.standard_normal((1, members, len(self.spread.columns)))
            self.spread.apply(states, self.spread.shocks(deviates, 1.0)[0])
        even = np.full(members, 1 / members)
        for number, (stop, reading) in enumerate(zip(self.course.stops, self.readings, strict=True)):
            check_stop()
            if until is not None and stop.time > until:
                break
            states, predicted, seen = self._step(number, stop, states, densities, random)
            if until is not None or random is None:
                found.seen.append(seen)
            if until is None or random is None:
                found.predicted[:, stop.rows] = predicted
                continue
            heights = reading.log_density(predicted, self.others) if len(stop.rows) else 0.0
            weights, evidence = reweigh(even, np.where(np.isfinite(states.sum(axis=1)), heights, -np.inf))
            if np.isnan(evidence):
                raise ModelFailure(f"every member fails, or has a likelihood of zero, at time {stop.time:g}")
            found.parents.append(systematic(weights, random))
            states = states[found.parents[-1]]
            if len(stop.rows):
                found.evidence.append(float(evidence))
                found.effective.append(1 / float(weights @ weights))
        return found

    def smoothed(self, done: Pass, lag: int, samples: int, spin_up: float, random: np.random.Generator) -> Floats:
        """What the ancestors of some members saw, `lag` steps before: (samples of all steps, columns)."""
        if not (count := len(done.parents)):
            return np.empty((0, self.layout[-1].stop))
        parents, steps = np.array(done.parents), np.arange(count)
        lines = random.integers(parents.shape[1], size=(count, samples))
        for ahead in range(min(lag, count - 1), -1, -1):
            lines[: count - ahead] = np.take_along_axis(parents[ahead:], lines[: count - ahead], axis=1)
        moving = np.array([bool(stop.legs) for stop in self.course.stops[:count]])
        kept = steps[moving & (self.begins[:count] >= self.start + spin_up)]
        return np.array([done.seen[step][lines[step]] for step in kept], float).reshape(-1, self.layout[-1].stop)
