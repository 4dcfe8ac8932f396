"""Puts a biology into a station's host."""

from typing import Any

from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.models.climate import YEAR
from planktune.models.hosts.biology import Biology
from planktune.models.hosts.cards import HOSTS, STATION_BIOLOGY
from planktune.models.hosts.column import Column
from planktune.models.hosts.slab import Slab
from planktune.models.hosts.spin_up import SpunUp
from planktune.models.model import Model


def at_station(model: Model, host: str, spin_up: bool, period: float | None, column: dict[str, Any]) -> Model:
    """The arguments are those of `load_model`, with the column's own in `column`."""
    if host not in HOSTS:
        raise unknown("host", str(host), HOSTS)
    if not isinstance(spin_up, bool):
        raise InputError(f"spin_up is True or False, not {spin_up!r}; it takes as many years as it needs")
    if period is not None and (finite_number(period, "the period") <= 0 or not (spin_up or "profiles" in column)):
        raise InputError("`period` is a positive number of days, for spin_up or profiles; pt.read_forcing has its own")
    if host == "slab" and column:
        raise InputError(f"a slab has no {' or '.join(column)}; use the host 'column'")
    biology = Biology.of(model)
    title = host if biology.origin == STATION_BIOLOGY else f"{biology.card.name[:40]}_{host}"
    station = Slab(biology, title) if host == "slab" else Column(biology, title, period=period, **column)
    return SpunUp(station, period or YEAR) if spin_up else station
