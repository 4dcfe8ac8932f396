"""What is done to an experiment. A sample at the same time is taken before the event.

A name may stand in place of any number. It is that of a parameter, which can be set and estimated like any other.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planktune.core.exceptions import InputError, finite_number

Number = float | str
Amounts = Mapping[str, Number | Sequence[Number]]  # by state; a list has one for each element of an array


@dataclass(frozen=True)
class Threshold:
    """Stands in place of an event's time."""

    variable: str
    level: Number

    def __post_init__(self) -> None:
        if not isinstance(self.variable, str):
            raise InputError(f"a threshold takes the name of a variable and then a level, not {self.variable!r:.60}")
        object.__setattr__(self, "level", _number(self.level, f"the level of {self.variable}"))

    def __str__(self) -> str:
        return f"{self.variable} is {type(self).__name__.lower()} {_text(self.level)}"


class Above(Threshold):
    """Each moment at which a variable rises above a level; also the start, if it is above then.

    Parameters
    ----------
    variable
        A state or an observable.
    level
        A number, or the name of a parameter.

    Examples
    --------
    A turbidostat: ``pt.Dilution(pt.Above("P", 2.0), 0.1, medium={"N": 8.0})``
    """


class Below(Threshold):
    """Each moment at which a variable falls below a level; also the start, if it is below then.

    Parameters
    ----------
    variable
        A state or an observable.
    level
        A number, or the name of a parameter.
    """


Time = Number | Above | Below


@dataclass
class Addition:
    """Raises states, at once or at a steady rate.

    Parameters
    ----------
    time
        A number, the name of a parameter, pt.Above or pt.Below.
    amounts
        By state, a number or the name of a parameter.
    until
        Spreads the amounts evenly from `time` to this time.
    experiment
        The only one in which it happens; by default it happens in all.
    """

    time: Time
    amounts: Amounts
    until: Number | None = None
    experiment: str | None = None

    def __post_init__(self) -> None:
        self.time = _time(self.time, "the time of an addition")
        self.amounts = _amounts(self.amounts, "an addition's amounts")
        if self.until is None:
            return
        self.until = _number(self.until, "the end of an addition")
        if isinstance(self.time, Threshold):
            raise InputError(f"an addition when {self.time} is made at once, so it takes no `until`")
        if isinstance(self.time, float) and isinstance(self.until, float) and self.until <= self.time:
            raise InputError(f"an addition from time {self.time:g} cannot end at {self.until:g}")


@dataclass
class Dilution:
    """Replaces a share of the water with medium.

    Parameters
    ----------
    time
        A number, the name of a parameter, pt.Above or pt.Below.
    fraction
        The share that is replaced, from 0 to 1, or the name of a parameter.
    medium
        By state, a number or the name of a parameter. Other states are 0 in the medium.
    retain
        States that are left as they are.
    experiment
        The only one in which it happens; by default it happens in all.
    """

    time: Time
    fraction: Number
    medium: Amounts = field(default_factory=dict)
    retain: Collection[str] = ()
    experiment: str | None = None

    def __post_init__(self) -> None:
        self.time = _time(self.time, "the time of a dilution")
        self.fraction = _number(self.fraction, "the fraction of a dilution")
        self.medium = _amounts(self.medium, "a dilution's medium")
        self.retain = [self.retain] if isinstance(self.retain, str) else list(self.retain)
        if isinstance(self.fraction, float) and not 0 <= self.fraction <= 1:
            raise InputError(f"the fraction of a dilution must be from 0 to 1, not {self.fraction:g}")
        if both := set(self.retain) & set(self.medium):
            raise InputError(f"a dilution cannot both retain {min(both)} and bring it with the medium")


@dataclass
class Reset:
    """Sets states to values, and leaves the others as they are.

    Parameters
    ----------
    time
        A number, the name of a parameter, pt.Above or pt.Below.
    values
        By state, a number or the name of a parameter.
    experiment
        The only one in which it happens; by default it happens in all.
    """

    time: Time
    values: Amounts
    experiment: str | None = None

    def __post_init__(self) -> None:
        self.time = _time(self.time, "the time of a reset")
        self.values = _amounts(self.values, "a reset's values")


Event = Addition | Dilution | Reset


def as_events(events: Event | Iterable[Event] | None) -> list[Event]:
    """What a user gave as `events`."""
    listed = list(events) if isinstance(events, Iterable) else [events] if events else []
    for event in listed:
        if not isinstance(event, Event):
            raise InputError(f"an event must be a pt.Addition or a pt.Dilution or a pt.Reset, not {event!r}")
    return listed


def end_of(event: Event) -> Number | None:
    """None for an event that happens at once."""
    return event.until if isinstance(event, Addition) else None


def effect_of(event: Event) -> tuple[Number, Amounts]:
    """The share of the water that the event replaces, and its numbers by state."""
    if isinstance(event, Dilution):
        return event.fraction, event.medium
    return 0.0, event.amounts if isinstance(event, Addition) else event.values


def names_in(event: Event) -> list[str]:
    """The parameters that stand in place of its numbers."""
    fraction, by_state = effect_of(event)
    moment = event.time.level if isinstance(event.time, Threshold) else event.time
    numbers: list[object] = [moment, end_of(event), fraction]
    for value in by_state.values():
        numbers += value if isinstance(value, list) else [value]
    return [number for number in numbers if isinstance(number, str)]


def is_fixed(event: Event) -> bool:
    """Whether its time and its effect are known before the run."""
    return not isinstance(event.time, Threshold) and not names_in(event)


def fixed_times(events: Iterable[Event]) -> list[float]:
    """Those of their times that are numbers."""
    return [event.time for event in events if isinstance(event.time, float)]


def described(event: Event) -> str:
    if isinstance(event.time, Threshold):
        return f"the event when {event.time}"
    return f"the event at time {_text(event.time)}"


def _text(number: Number) -> str:
    return number if isinstance(number, str) else f"{number:g}"


def _number(value: Any, what: str) -> Number:
    return value if isinstance(value, str) else finite_number(value, what)


def _time(value: Any, what: str) -> Time:
    return value if isinstance(value, Above | Below) else _number(value, what)


def _amounts(values: Amounts, what: str) -> Amounts:
    if not isinstance(values, Mapping):
        raise InputError(f"{what} must be a dict such as {{'N': 1.0}}, not {values!r}")
    return {name: _amount(value, f"{name} in {what}") for name, value in values.items()}


def _amount(value: Any, what: str) -> Number | list[Number]:
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [_number(number, what) for number in value]
    return _number(value, what)
