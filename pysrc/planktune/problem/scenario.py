"""A model under stated conditions, run for many parameter sets. It needs no observations."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure, finite_number, unknown
from planktune.core.executor import check_stop
from planktune.data.clock import Clock
from planktune.data.forcing import TimeSeries
from planktune.models.conditions import Conditions
from planktune.models.elements import values_by_element
from planktune.models.interface import Outputs, count_members
from planktune.models.model import Model, wanted_times
from planktune.problem.free import Free, FreeParameters, free_elements
from planktune.problem.inputs import InputMap, VaryingMap
from planktune.problem.problem import Problem

CONDITIONS = ("forcing", "events", "parameters", "start", "origin")
MOST_TIMES = 400  # by default
MOST_OUTPUTS = 80_000  # of one run


class Scenario:
    """Every variable in every experiment at every time, in that order, as a function of `x`.

    `subject` is a Problem, whose conditions hold except where `changes` gives others, or a model with `free`.
    A new value for a free parameter overrules `x`; for a model it does so only with `pin`, and is else the start.
    """

    def __init__(
        self,
        subject: Problem | Model,
        changes: Mapping[str, Any],
        times: Any = None,
        free: Free = (),
        pin: bool = False,
    ) -> None:
        if not isinstance(subject, Problem | Model):
            raise InputError(f"the first argument must be a pt.Problem or a model, not {subject!r:.60}")
        for name in changes.keys() - set(CONDITIONS):
            raise unknown("condition", name, CONDITIONS)
        changes = {name: value for name, value in changes.items() if value is not None}
        problem = subject if isinstance(subject, Problem) else None
        self.model = subject.model if isinstance(subject, Problem) else subject
        old = problem.description if problem else {"forcing": None, "events": (), "parameters": {}, "start": 0.0}
        given = old | changes
        clock = Clock(self.model.card.time_unit, given.get("origin"))
        times = None if times is None else wanted_times(times, clock)
        self.card = problem.card if problem else self.model.card_for(np.zeros(1) if times is None else times)
        settings = self.card.layout("settings")
        changed = values_by_element(settings, changes.get("parameters"))
        values = old["parameters"] | changed
        freed = problem.free.links if problem else free_elements(settings, free) if pin else ()
        pins = {name: values.pop(name) for name in changed if name in freed}
        self.conditions = Conditions(self.card, clock, given["forcing"], given["events"], values, given["start"])
        self.experiments = self._experiments(problem, "forcing" in changes)
        self.free = problem.free if problem else FreeParameters(self.card, free, values, self.experiments)
        if not problem:
            self.free.finish({})
        self.pinned = {  # by place in x
            column: finite_number(value, f"the new value of {name}, which is free,")
            for name, value in pins.items()
            for column in self.free.links[name].columns.ravel().tolist()
        }
        self.times = self._default_times(problem, "forcing" in changes) if times is None else times
        if self.times.ndim != 1 or len(np.unique(self.times)) < len(self.times):
            raise InputError("`times` must be a list in which no time stands twice")
        self.times = np.sort(self.times)

    def _experiments(self, problem: Problem | None, new_forcing: bool) -> list[str]:
        named = [name for name in self.conditions.forcing.experiments if name]
        if not problem:
            return self.conditions.named_experiments()
        own = list(problem.data.experiments)
        if new_forcing and named and set(named) != set(own):
            if not problem.free.shared:
                raise InputError(f"the free values are not all shared, so the forcing must be for {text.listing(own)}")
            own = named
        self.conditions.check_experiments(own)
        return own

    def _default_times(self, problem: Problem | None, new_forcing: bool) -> Floats:
        """Round steps to the last observation or the end of the forcing; for a model with no state, those observed."""
        if problem and not self.card.states:
            return np.unique(problem.data.time)
        start = self.conditions.start
        first = max(finite_number(t, "the start") for t in (start.values() if isinstance(start, Mapping) else [start]))
        tables = [series for own in self.conditions.forcing.experiments.values() for series in own.values()]
        ends = [series.times[-1] for series in tables if isinstance(series, TimeSeries) and series.period is None]
        if problem and not (new_forcing and ends):
            ends.append(problem.data.time.max())
        if not ends or min(ends) <= first:
            raise InputError("give the `times` at which the model's outputs are wanted")
        least = (min(ends) - first) / MOST_TIMES
        step = next(size for factor in (1, 2, 5, 10) if (size := factor * 10 ** math.floor(math.log10(least))) >= least)
        step = self.card.step * math.ceil(least / self.card.step) if self.card.step else step
        times = np.minimum(first + step * np.arange(math.floor((min(ends) - first) / step + 1e-9) + 1), min(ends))
        return times if self.card.step or min(ends) - times[-1] < 1e-6 * step else np.append(times, min(ends))

    def prepare(self, variables: Sequence[str]) -> None:
        """Choose the variables that runs give."""
        self.variables, self.shape = variables, (len(variables), len(self.experiments), len(self.times))
        if not 0 < math.prod(self.shape) <= MOST_OUTPUTS:
            raise InputError(
                f"variables × experiments × times must be 1 to {MOST_OUTPUTS:,}, not {math.prod(self.shape):,}; "
                "give other `times` or `variables`"
            )
        variable, experiment, time = np.indices(self.shape).reshape(3, -1)
        positions = np.array(self.card.layout("variables").positions(self.variables))
        plan = self.conditions.plan(
            self.experiments, experiment, self.times[time], positions[variable], self.free.links
        )
        plan.bounds = {name: link.bounds for name, link in self.free.links.items()}
        self._map: InputMap | VaryingMap
        if self.free.shared:
            self.prepared = self.model.prepare(plan)
            self._map = InputMap(self.card, list(self.free.links), self.conditions.fill(plan, self.prepared.defaults))
        else:
            self._map = VaryingMap(self.model, self.conditions, self.free, plan)
            self.prepared = self._map.prepared
        if count_members(self._map.base) > 1:
            raise InputError("here `parameters` takes one number for each name, or a dict by experiment")
        self.footprint = len(time) + sum(array.size for array in self._map.base[:2])  # numbers held for a member
        self.footprint += self._map.base.forcing.size * (self._map.seeds.forcing is not None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("prepared", "_map")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.prepare(self.variables)

    def with_pinned(self, x: Floats) -> Floats:
        x = x.copy()
        x[:, list(self.pinned)] = list(self.pinned.values())
        return x

    def run(self, x: Floats) -> Outputs:
        """For rows of `x`. Any value that is not finite makes its member a failure."""
        check_stop()
        return self._judged(self.prepared.run(self._map.inputs(self.with_pinned(x))))

    def tangents(self, x: Floats) -> tuple[Floats, Floats]:
        """The outputs for one vector, and their derivatives (the model's free values, outputs)."""
        check_stop()
        outputs, tangents = self.prepared.jacobian(self._map.inputs(self.with_pinned(x[None])), self._map.seeds)
        for reason in self._judged(outputs).failures.values():
            raise ModelFailure(f"{reason}, with {self.free.describe(x)}")
        along = self._map.tangents(tangents[0])
        along[list(self.pinned)] = 0
        return outputs.values[0], along

    def _judged(self, outputs: Outputs) -> Outputs:
        finite = np.isfinite(outputs.values)
        for member in np.flatnonzero(~finite.all(axis=1)).tolist():
            variable, _, time = np.unravel_index(finite[member].argmin(), self.shape)
            reason = f"{self.variables[variable]} is not finite at time {self.times[time]:g}"
            outputs.failures.setdefault(member, reason)
        return outputs
