"""Runs with events that name parameters or wait for a threshold. Those become part of the model's equations."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.core.executor import waiting
from planktune.core.parameter import Parameter
from planktune.data.events import Dilution, Event, Threshold, described, end_of, is_fixed, names_in
from planktune.data.forcing import TimeSeries
from planktune.models.card import Card, Driver
from planktune.models.compiler.events import NEVER, Action, with_actions
from planktune.models.compiler.graph import Equations
from planktune.models.hosts.schedule import SAME_TIME
from planktune.models.interface import (
    Derivatives,
    Experiment,
    Inputs,
    Outputs,
    Plan,
    Prepared,
    Pullback,
    Seeds,
    Segments,
    Wanted,
)
from planktune.models.kernels.graph import GraphKernels
from planktune.models.kernels.libraries import BuiltInKernels, installed
from planktune.models.kernels.table import Kernels, Sizes
from planktune.models.model import refusal_of_events

Gate = TimeSeries | float
MOST_ACTIONS = 200  # each is watched in every step
MOST_KEPT = 32  # compiled variants of models


def new_parameters(card: Card, events: list[Event]) -> dict[str, Parameter]:
    """Those that the events name and the card lacks. They have no values yet."""
    fractions = {event.fraction for event in events if isinstance(event, Dilution)}
    parameters = {}
    for event in events:
        for name in names_in(event):
            if name in card.parameters:
                continue
            is_taken = any(name in card.layout(kind) for kind in ("parameters", "variables", "forcing"))
            if is_taken or not name.isidentifier():
                raise InputError(f"{described(event)} takes a number or the name of one parameter, not {name!r}")
            parameters[name] = Parameter(bounds=(0, 1) if name in fractions else None, about=f"of {described(event)}")
    return parameters


def rewritten(
    card: Card, kernels: Kernels, parameters: dict[str, Parameter], actions: tuple[Action, ...]
) -> tuple[Card, Kernels]:
    """A model with more parameters, and with these actions and their gates."""
    if not isinstance(kernels, GraphKernels | BuiltInKernels):
        raise refusal_of_events(card, "planktune cannot read its equations")
    if isinstance(kernels, GraphKernels) and not parameters and not actions:
        return card, kernels
    gates = {_gate_name(number): Driver() for number in range(len(actions))}
    larger = replace(card, parameters=card.parameters | parameters, forcing=card.forcing | gates)
    variants = _variants(kernels)
    key = (tuple(larger.parameters), actions)
    if (variant := variants.get(key)) is None:
        if len(variants) >= MOST_KEPT:
            variants.clear()
        equations = kernels.equations if isinstance(kernels, GraphKernels) else _read_built_in(kernels.name, card)
        variant = variants[key] = GraphKernels(with_actions(equations, larger, actions), Sizes.of(larger))
    return larger, variant


@functools.lru_cache(MOST_KEPT)
def _variants(kernels: Kernels) -> dict[Any, Kernels]:
    """They are kept, since a filter or a loop over `simulate` asks for the same ones again and again."""
    return {}


def _read_built_in(name: str, card: Card) -> Equations:
    from planktune.models.compiler.fortran import read_fortran
    from planktune.models.source import read_source

    with waiting("Compiling the model"):
        return read_fortran(card, read_source(installed("share", "fortran", "models", name, card.source)))


def _gate_name(number: int) -> str:
    return f"gate of event {number + 1}"


def split_events(plan: Plan) -> tuple[tuple[Action, ...], Plan]:
    """The actions of all experiments; and the plan with their gates, and with only the events that are left."""
    parts = [_split(experiment) for experiment in plan.experiments]
    actions = tuple(dict.fromkeys(action for _, gates in parts for action in gates))
    if len(actions) > MOST_ACTIONS:
        raise InputError(f"at most {MOST_ACTIONS} different events may name parameters or wait for a threshold")
    experiments = []
    for experiment, (scheduled, gates) in zip(plan.experiments, parts, strict=True):
        drivers = {_gate_name(number): gates.get(action, _closed(action)) for number, action in enumerate(actions)}
        experiments.append(replace(experiment, events=scheduled, drivers=experiment.drivers | drivers))
    return actions, replace(plan, experiments=experiments)


def _closed(action: Action) -> float:
    first = action.events[0]
    return NEVER if isinstance(first.time, str) and end_of(first) is None else 0.0


def _split(experiment: Experiment) -> tuple[list[Event], dict[Action, Gate]]:
    """The events that the schedule can hold, and the gates of the others, as `Action` describes them."""
    events = [replace(event, experiment=None) for event in experiment.events]
    feeds = [event for event in events if end_of(event) is not None]
    scheduled = [feed for feed in feeds if is_fixed(feed)]
    gates: dict[Action, Gate] = {Action([feed]): float(feeds.count(feed)) for feed in feeds if not is_fixed(feed)}
    times: dict[Action, list[float]] = {}
    for time, together in _by_time([event for event in events if end_of(event) is None]).items():
        if all(map(is_fixed, together)):
            scheduled += together
        elif isinstance(time, Threshold):
            gates[Action(together)] = 1.0
        elif isinstance(time, str):
            gates[Action(together)] = experiment.start
        else:
            times.setdefault(Action([replace(event, time=0.0) for event in together]), []).append(time)
    for action, moments in times.items():
        gates[action] = TimeSeries([-1e100, *sorted(moments)], np.arange(len(moments) + 1), "step")
    return scheduled, gates


def _by_time(events: list[Event]) -> dict[Any, list[Event]]:
    """Times that differ only by rounding are one."""
    numbers = sorted({event.time for event in events if isinstance(event.time, float)})
    earliest: dict[Any, float] = {}
    for before, time in zip([-np.inf, *numbers], numbers, strict=False):
        earliest[time] = earliest[before] if time - before <= SAME_TIME * abs(time) else time
    grouped: dict[Any, list[Event]] = {}
    for event in events:
        grouped.setdefault(earliest.get(event.time, event.time), []).append(event)
    return grouped


class Gated(Prepared):
    """Hides the gates among the forcing of `inner`, whose model has `card`. `plan` has all the events."""

    def __init__(self, inner: Prepared, card: Card, count: int, plan: Plan) -> None:
        self.inner = inner
        self.plan = plan
        self.capabilities = inner.capabilities
        forcing = inner.defaults.forcing
        gates = [list(card.forcing).index(_gate_name(number)) for number in range(count)]
        self.shown = np.delete(np.arange(forcing.shape[-1]), gates)
        self.defaults = inner.defaults._replace(forcing=forcing.take(self.shown, axis=-1))

    @property
    def segments(self) -> Segments:
        return self.inner.segments

    def _among(self, shown: Floats, hidden: Floats) -> Floats:
        whole = np.broadcast_to(hidden, (*shown.shape[:-3], *hidden.shape)).copy()
        whole[..., self.shown] = shown
        return whole

    def _inputs(self, inputs: Inputs) -> Inputs:
        if inputs.forcing is self.defaults.forcing:
            return inputs._replace(forcing=self.inner.defaults.forcing)
        return inputs._replace(forcing=self._among(inputs.forcing, self.inner.defaults.forcing[0]))

    def run(self, inputs: Inputs, follow: bool = False) -> Outputs:
        return self.inner.run(self._inputs(inputs), follow)

    def jacobian(self, inputs: Inputs, seeds: Seeds) -> tuple[Outputs, Floats]:
        if seeds.forcing is not None:
            seeds = seeds._replace(forcing=self._among(seeds.forcing, np.zeros_like(self.inner.defaults.forcing[0])))
        return self.inner.jacobian(self._inputs(inputs), seeds)

    def pullback(self, inputs: Inputs, follow: bool = False) -> tuple[Outputs, Pullback]:
        outputs, inner_pull = self.inner.pullback(self._inputs(inputs), follow)

        def pull(weights: Floats, wanted: Wanted) -> Derivatives:
            derivatives = inner_pull(weights, wanted)
            if derivatives.forcing is None:
                return derivatives
            return derivatives._replace(forcing=derivatives.forcing.take(self.shown, axis=-1))

        return outputs, pull
