"""What is done to an experiment at given times. A sample at the same time is taken before the event."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from planktune.core.exceptions import InputError, finite_number

Amounts = Mapping[str, Any]  # by state: a number, or a list with one for each element of an array


def _amounts(values: Amounts, what: str) -> Amounts:
    if not isinstance(values, Mapping):
        raise InputError(f"{what} must be a dict such as {{'N': 1.0}}, not {values!r}")
    return {name: _amount(value, f"{name} in {what}") for name, value in values.items()}


def _amount(value: Any, what: str) -> float | list[float]:
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [finite_number(number, what) for number in value]
    return finite_number(value, what)


@dataclass
class Addition:
    """Raises states by `amounts`: at once, or at a steady rate from `time` to `until`.

    Without `experiment`, it happens in all of them.
    """

    time: float
    amounts: Amounts
    until: float | None = None
    experiment: str | None = None

    def __post_init__(self) -> None:
        self.time = finite_number(self.time, "the time of an addition")
        self.amounts = _amounts(self.amounts, "an addition's amounts")
        if self.until is not None and finite_number(self.until, "the end of an addition") <= self.time:
            raise InputError(f"an addition from time {self.time:g} cannot end at {self.until:g}")


@dataclass
class Dilution:
    """Replaces a `fraction` of the water with `medium`, whose states are 0 unless given.

    States in `retain` are left as they are. Without `experiment`, it happens in all of them.
    """

    time: float
    fraction: float
    medium: Amounts = field(default_factory=dict)
    retain: Collection[str] = ()
    experiment: str | None = None

    def __post_init__(self) -> None:
        self.time = finite_number(self.time, "the time of a dilution")
        self.medium = _amounts(self.medium, "a dilution's medium")
        self.retain = [self.retain] if isinstance(self.retain, str) else list(self.retain)
        if not 0 <= finite_number(self.fraction, "the fraction of a dilution") <= 1:
            raise InputError(f"the fraction of a dilution must be from 0 to 1, not {self.fraction:g}")
        for name in set(self.retain) & set(self.medium):
            raise InputError(f"a dilution cannot both retain {name} and bring it with the medium")


Event = Addition | Dilution
