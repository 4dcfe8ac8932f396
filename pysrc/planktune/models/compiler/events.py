"""Writes events into a model's equations, where the schedule cannot hold them.

All experiments share the equations. So each action has a forcing of its own, its gate, which tells it where it happens.
"""

import copy
import math
from dataclasses import dataclass, replace

from planktune.data.events import Above, Addition, Dilution, Event, Number, Threshold, described, effect_of, end_of
from planktune.models.card import Card
from planktune.models.compiler.graph import Equations, Graph, Trigger

NEVER = 1e300
DELAY = 1e-13  # relative; by so much an estimated time is put off, so that a sample at that time comes first


@dataclass
class Action:
    """Events that happen together, in their order.

    | The first one's time | The gate |
    |---|---|
    | a number, which is not read | counts how often the action has happened |
    | a name | is the start of the run, or NEVER |
    | a threshold, or any time with `until` | counts how often the action is listed for the experiment |
    """

    events: list[Event]

    def __hash__(self) -> int:
        return hash(repr(self.events))


def with_actions(equations: Equations, card: Card, actions: tuple[Action, ...]) -> Equations:
    """`card` has the parameters that the actions name, and its last forcings are their gates."""
    graph = copy.copy(equations.graph)
    writer = _Writer(graph, card, equations.observables)
    rates = equations.rates
    triggers = []
    for position, action in enumerate(actions, len(card.forcing) - len(actions)):
        gate = graph.input("f", position)
        first = action.events[0]
        graph.place = described(first)
        if end_of(first) is None:
            triggers.append(writer.trigger(action, gate))
        else:
            rates = writer.fed(rates, first, gate)
    return replace(equations, graph=graph, rates=rates, triggers=triggers)


class _Writer:
    def __init__(self, graph: Graph, card: Card, observables: list[int]) -> None:
        self.graph = graph
        self.parameters = card.layout("parameters")
        self.states = {name: graph.input("x", position) for position, name in enumerate(card.states)}
        self.variables = self.states | dict(zip(card.observables, observables, strict=True))

    def number(self, number: Number) -> int:
        if isinstance(number, str):
            return self.graph.input("p", self.parameters.position(number))
        return self.graph.constant(number)

    def trigger(self, action: Action, gate: int) -> Trigger:
        condition, happens = self._moment(action.events[0].time, gate)
        states = self.states
        for event in action.events:
            states = states | self._changed(event, states)
        return Trigger(condition, [self.graph.where(happens, states[name], old) for name, old in self.states.items()])

    def _moment(self, time: Number | Threshold, gate: int) -> tuple[int, int]:
        """What rises at that time, and whether the action then happens in this run."""
        graph = self.graph
        if isinstance(time, Threshold):
            sides = self.number(time.level), self.variables[time.variable]
            return graph.apply("less", *(sides if isinstance(time, Above) else reversed(sides))), gate
        if not isinstance(time, str):
            return graph.apply("floor", gate), graph.constant(1)
        size = graph.apply("add", graph.apply("magnitude", self.number(time)), graph.apply("magnitude", gate))
        delayed = graph.apply("add", self.number(time), graph.apply("multiply", graph.constant(DELAY), size))
        return graph.apply("less", delayed, graph.input("t")), graph.apply("less_equal", gate, delayed)

    def _by_state(self, event: Event) -> dict[str, int]:
        """No list is left among the numbers, since arrays are named by element."""
        return {name: self.number(value) for name, value in effect_of(event)[1].items()}  # type: ignore[arg-type]

    def _changed(self, event: Event, states: dict[str, int]) -> dict[str, int]:
        graph = self.graph
        given = self._by_state(event)
        if isinstance(event, Addition):
            return {name: graph.apply("add", states[name], amount) for name, amount in given.items()}
        if not isinstance(event, Dilution):
            return given
        fraction = self.number(event.fraction)
        kept = graph.apply("subtract", graph.constant(1), fraction)
        diluted = {name: graph.apply("multiply", kept, old) for name, old in states.items() if name not in event.retain}
        for name, medium in given.items():
            diluted[name] = graph.apply("add", diluted[name], graph.apply("multiply", fraction, medium))
        return diluted

    def fed(self, rates: list[int], event: Event, gate: int) -> list[int]:
        """The rates with a steady addition. One that ends before it begins makes the run fail."""
        graph = self.graph
        until = end_of(event)
        assert until is not None
        assert not isinstance(event.time, Threshold)
        begin, end, now = self.number(event.time), self.number(until), graph.input("t")
        is_on = graph.logical_and(graph.apply("less", begin, now), graph.apply("less", now, end))
        pace = graph.where(is_on, graph.apply("divide", gate, graph.apply("subtract", end, begin)), graph.constant(0))
        pace = graph.where(graph.apply("less", begin, end), pace, graph.constant(math.nan))
        pace = graph.where(gate, pace, graph.constant(0))
        changed = dict(zip(self.states, rates, strict=True))
        for name, amount in self._by_state(event).items():
            changed[name] = graph.apply("add", changed[name], graph.apply("multiply", amount, pace))
        return list(changed.values())
