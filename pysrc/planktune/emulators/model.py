"""A surface as a model, which every method accepts."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.core.parameter import Parameter
from planktune.core.transforms import exp_where
from planktune.emulators.surface import Surface
from planktune.models.capabilities import Capabilities
from planktune.models.card import Card, Variable
from planktune.models.interface import Derivatives, Each, Inputs, Outputs, Plan, Prepared, Pullback, Seeds, Wanted
from planktune.models.model import Model, default_settings
from planktune.problem.likelihood.approximate import SIZE, Approximation
from planktune.problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

KEYS = ("experiment", "variable", "time", "until", "depth")  # of an output; "" or NaN where it has none
SLACK = 1e-3  # of the box's width, so that differences can be taken on its edge


def _keys(experiment: Any, variable: Any, *numbers: Any) -> list[tuple[str, ...]]:
    texts = ([f"{number:.12g}" for number in np.broadcast_to(column, len(variable))] for column in numbers)
    return list(zip(experiment, variable, *texts, strict=True))


class StandIn(Model):
    """`outputs` has the KEYS and the `unit` of each of the surface's outputs. A run outside its box fails."""

    # Its gradient is exact but for rounding, which kriging magnifies.
    capabilities = Capabilities(gradient_noise=1e-11, may_read_files=False)

    def __init__(
        self, name: str, surface: Surface, outputs: "pd.DataFrame", inputs: dict[str, Parameter], time_unit: str
    ) -> None:
        self.surface = surface
        box = surface.box
        self.places = {key: place for place, key in enumerate(_keys(*(outputs[key].to_numpy() for key in KEYS)))}
        variables = {name: Variable(unit) for name, unit in zip(outputs["variable"], outputs["unit"], strict=True)}
        self.card = Card(name, within(inputs, surface), observables=variables, time_unit=time_unit)
        self.depths = np.unique(outputs["depth"]) if outputs["depth"].notna().all() else None
        self.middle = box.outward(np.full(len(box.names), 0.5))

    def find(self, experiment: Any, variable: Any, time: Floats, until: Any, depth: Any) -> Indices:
        """The place of each among the outputs."""
        until = np.nan if until is None else until
        depth = np.nan if depth is None else depth
        return np.array([self._place(key) for key in _keys(experiment, variable, time, until, depth)], dtype=np.intp)

    def _place(self, key: tuple[str, ...]) -> int:
        """An output that has no experiment, or no time, serves for any."""
        experiment, variable, time, until, depth = key
        for some_experiment, some_time in itertools.product((experiment, ""), (time, "nan")):
            place = self.places.get((some_experiment, variable, some_time, until, depth))
            if place is not None:
                return place
        where = ", ".join(f"{name} {text}" for name, text in zip(KEYS, key, strict=True) if text not in ("", "nan"))
        unnamed = not experiment and all(known[0] for known in self.places)
        advice = "name an experiment, as in start={NAME: 0}" if unnamed else "use the model itself for that"
        raise InputError(
            f"{self.card.name} has only the outputs that it was trained on, and none for {where}; {advice}"
        )

    def approximation(self, data: Any) -> Approximation | None:
        if self.surface.shapes is None:
            return None
        columns = data.columns()
        places = self.find(columns["experiment"], columns["variable"], data.time, data.until, data.depth)
        return Approximation(self.surface.shapes[:, places], self.surface.logged[places], self.surface.runs)

    def prepare(self, plan: Plan) -> Prepared:
        if any(experiment.events or experiment.varying for experiment in plan.experiments):
            raise InputError("an emulator has no events, and no parameters that vary in time")
        return _Evaluations(self, plan)


class _Evaluations(Prepared):
    capabilities = StandIn.capabilities

    def __init__(self, model: StandIn, plan: Plan) -> None:
        self.surface = model.surface
        self.plan = plan
        self.defaults = Each(*default_settings(model.card, plan), np.empty((1, 0, 2, 0)), np.empty((1, 0, 0)))
        real = plan.variable != SIZE
        experiments = np.array([experiment.name for experiment in plan.experiments], dtype=object)[
            plan.experiment[real]
        ]
        variables = np.array(list(model.card.variables), dtype=object)[plan.variable[real]]
        until = None if plan.until is None else plan.until[real]
        depth = None if plan.place is None else plan.place[real]
        self.places = np.full(len(real), -1)  # the size comes after the surface's outputs
        self.places[real] = model.find(experiments, variables, plan.time[real], until, depth)
        self.logged = self.surface.logged[self.places] & real
        self.middle = model.middle

    def _rows(self, inputs: Inputs) -> tuple[Floats, dict[int, str]]:
        x = inputs.parameters[:, 0]
        box = self.surface.box
        if (np.ptp(inputs.parameters, axis=1) > 0).any():
            raise InputError("an emulator has one value of each input for all experiments; emulate the varying problem")
        beyond = box.beyond(x, SLACK)
        failures = {
            member: f"{box.names[i]} is outside the emulator's design, {box.lower[i]:.6g} to {box.upper[i]:.6g}"
            for member, i in np.argwhere(beyond).tolist()
        }
        return np.where(beyond, self.middle, x), failures

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        x, failures = self._rows(inputs)
        values = exp_where(np.column_stack(self.surface.evaluate(x)).take(self.places, axis=1), self.logged)
        values[list(failures)] = np.nan
        return Outputs(values, failures)

    def _slopes(self, inputs: Inputs) -> tuple[Outputs, Floats]:
        outputs = self.run(inputs)
        (mean, size) = self.surface.slopes(self._rows(inputs)[0])
        slopes = np.dstack([mean, size]).take(self.places, axis=2)
        return outputs, slopes * np.where(self.logged, outputs.values, 1.0)[:, None]

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        outputs, slopes = self._slopes(inputs)
        assert seeds.parameters is not None
        return outputs, seeds.parameters[:, :, 0] @ slopes

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        outputs, slopes = self._slopes(inputs)

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            derivatives = np.zeros(inputs.parameters.shape)
            derivatives[:, 0] = np.vecdot(slopes, weights[:, None])
            return Each(derivatives, None, None, None)

        return outputs, pull


def within(parameters: dict[str, Parameter], surface: Surface) -> dict[str, Parameter]:
    """With bounds and starts inside the surface's box."""
    box = surface.box
    narrowed = {}
    for name, low, high, middle in zip(box.names, box.lower, box.upper, box.outward(np.array(0.5)), strict=True):
        parameter = parameters[name]
        lower, upper = parameter.bounds or (low, high)
        lower = max(lower, low)
        upper = min(upper, high)
        if not lower < upper:
            raise InputError(f"the bounds of {name} are outside the emulator's design, {low:.6g} to {high:.6g}")
        start = (
            parameter.start
            if parameter.start is not None and lower <= parameter.start <= upper
            else np.clip(middle, lower, upper)
        )
        narrowed[name] = replace(parameter, start=start, bounds=(lower, upper))
    return narrowed


def standing_in(problem: Problem, model: StandIn) -> Problem:
    """The problem with this model for its own, and with bounds no wider than the model's box."""
    parameters = dict(list(problem.free.parameters.items())[: problem.free.own])
    if set(parameters) != set(model.card.parameters):
        raise InputError(
            f"the emulator's inputs are {', '.join(model.card.parameters)}, but free are {', '.join(parameters)}"
        )
    free = parameters | within(parameters, model.surface)
    return problem.replace(model=model, free=free, forcing=None, events=(), parameters=None, start=0.0)
