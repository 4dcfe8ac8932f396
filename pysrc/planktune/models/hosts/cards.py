"""The cards of a biology in each station host."""

from collections.abc import Collection
from dataclasses import replace

from planktune.core.exceptions import InputError
from planktune.core.parameter import Parameter
from planktune.models.card import GEOMETRY, Card, Driver, Needs

HOSTS = ("slab", "column")
STATION_BIOLOGY = "empower"  # that of the built-in slab and column
MIXED_LAYER = {"mixed_layer": Driver(unit="m", about="depth of the mixed layer")}
DEEPENING = {"deepening": Driver(None, "step", "m d-1", "slope of mixed_layer from this time to the next")}
SLAB = {"w_mix": Parameter(0.13, (0.01, 1.0), unit="m d-1", about="mixing across the thermocline")}
COLUMN = {"r_bottom": Parameter(0.1, (0.01, 1.0), unit="d-1", about="restoring of the lowest layer to the water below")}
MIXED_BY_LAYER = {
    "K_mixed": Parameter(8000.0, (500.0, 50000.0), unit="m2 d-1", about="diffusivity in the mixed layer"),
    "K_deep": Parameter(2.0, (0.2, 20.0), unit="m2 d-1", about="diffusivity below the mixed layer"),
}
MIXED_BY_PROFILE = {"K_added": Parameter(0.0, (0.0, 20.0), unit="m2 d-1", about="added to the given diffusivity")}


def _hosted(biology: Card, name: str, place: str, parameters: dict[str, Parameter], forcing: dict[str, Driver]) -> Card:
    """The biology's parameters come first."""
    needs, states = biology.biology or Needs(), biology.variables
    if biology.time_unit != "day":
        raise InputError(f"a station counts time in days, but the rates of {biology.name} are per {biology.time_unit}")
    parameters = parameters | {
        f"lateral_{state}": Parameter(0.0, unit=f"{states[state].unit} d-1".strip(), about=f"lateral supply of {state}")
        for state in biology.states
    }
    for clash in {key.lower() for key in parameters} & {key.lower() for key in biology.parameters}:
        raise InputError(f"the host has a parameter {clash!r} of its own; rename that of {biology.name}")
    forcing = forcing | {key: driver for key, driver in biology.forcing.items() if key not in GEOMETRY}
    for state, key in needs.below.items():
        forcing.setdefault(key, Driver(unit=states[state].unit, about=f"{states[state].about or state} below {place}"))
    derived = {"deepening": "mixed_layer", "light": "latitude", "day_length": "latitude"}
    return replace(
        biology,
        name=name,
        about=f"{biology.about or biology.name} in {place} at an ocean station",
        parameters=biology.parameters | parameters,
        forcing=forcing,
        totals={},
        biology=None,
        derived={key: source for key, source in derived.items() if key in forcing},
    )


def column_card(biology: Card, name: str, profiles: Collection[str]) -> Card:
    """What is given in `profiles` is no longer forcing."""
    own = (MIXED_BY_PROFILE, {}) if "diffusivity" in profiles else (MIXED_BY_LAYER, MIXED_LAYER)
    card = _hosted(biology, name, "a water column", own[0] | COLUMN, own[1])
    forcing = {key: driver for key, driver in card.forcing.items() if key not in profiles}
    return replace(card, forcing=forcing, derived={key: v for key, v in card.derived.items() if key in forcing})


def slab_card(biology: Card, name: str) -> Card:
    return _hosted(biology, name, "a mixed layer", SLAB, MIXED_LAYER | DEEPENING)
