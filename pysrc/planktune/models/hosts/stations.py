"""Puts a biology into a station's host."""

from typing import Any

from planktune.core.exceptions import InputError, unknown
from planktune.models.hosts.biology import Biology
from planktune.models.hosts.cards import HOSTS, STATION_BIOLOGY
from planktune.models.hosts.column import Column
from planktune.models.hosts.slab import Slab
from planktune.models.model import Model


def at_station(model: Model, host: str, period: float | None, column: dict[str, Any]) -> Model:
    """The arguments are those of `load_model`, with the column's own in `column`."""
    if host not in HOSTS:
        raise unknown("host", str(host), HOSTS)
    if host == "slab" and column:
        raise InputError(f"a slab has no {' or '.join(column)}; use the host 'column'")
    biology = Biology.of(model)
    name = host if biology.origin == STATION_BIOLOGY else f"{biology.card.name[:40]}_{host}"
    return Slab(biology, name) if host == "slab" else Column(biology, name, period=period, **column)
