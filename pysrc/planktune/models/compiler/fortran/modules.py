"""The modules that a source may use without holding them."""

import numpy as np

from planktune.models.card import Card
from planktune.models.compiler.fortran import arithmetic
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.outline import Outline
from planktune.models.compiler.fortran.scopes import Entity, Intrinsic, Scope
from planktune.models.compiler.fortran.values import REAL, Access, Component, Type

SECTIONS = {"state": "states", "parameters": "parameters", "forcing": "forcing", "observables": "observables"}
STANDARD_KINDS = {
    "iso_fortran_env": {"real32": 4, "real64": 8, "int32": 4, "int64": 8},
    "iso_c_binding": {"c_float": 4, "c_double": 8, "c_int": 4, "c_int32_t": 4, "c_int64_t": 8},
}


def card_types(card: Card) -> dict[str, Type]:
    """Each holds its elements in the card's order."""
    types = {}
    for name, section in SECTIONS.items():
        layout = card.layout(section)
        positions = np.arange(len(layout))
        components = {
            key.lower(): Component(REAL, positions[place, ...], (1,) if isinstance(place, slice) else ())
            for key, place in layout.entries.items()
        }
        size = max(len(positions), 1)  # as in the module that a compiler is given
        types[name] = Type(f"type({name})", components=components, defaults=(None,) * size, axis=(size,))
    return types


def given_modules(machine: Machine, name: str, types: dict[str, Type]) -> dict[str, Scope]:
    """`name` is that of the module of the card's types."""

    def constants(numbers: dict[str, int]) -> dict[str, Entity]:
        return {
            key: machine.hold(arithmetic.integer(machine, number), key, Access.CONSTANT)
            for key, number in numbers.items()
        }

    def module(entities: dict[str, Entity], is_partial: bool = False) -> Scope:
        scope = Scope(machine, Outline(), None, {})
        scope.entities.update(entities)
        scope.is_partial = is_partial
        return scope

    math = constants({"dp": 8}) | {"exp": Intrinsic("exp")}
    tests: dict[str, Entity] = {key: Intrinsic(f"ieee_arithmetic.{key}") for key in ("ieee_is_nan", "ieee_is_finite")}
    return {
        "pt_math": module(math),
        name: module(math | types),
        "ieee_arithmetic": module(tests, is_partial=True),
        **{key: module(constants(kinds), is_partial=True) for key, kinds in STANDARD_KINDS.items()},
    }
