"""A card from Python's dicts and lists."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from planktune.core import text
from planktune.core.exceptions import InputError
from planktune.core.layout import Layout, array_of
from planktune.core.parameter import Parameter
from planktune.models import card as cards
from planktune.models.card import KEYS, Card

Declared = Mapping[str, Any] | Iterable[str]


@runtime_checkable
class _ArrayLike(Protocol):
    """An array or a number of NumPy, or a column of pandas."""

    def tolist(self) -> Any: ...


def with_inputs(card: Card, states: Declared, parameters: Declared, forcing: Declared) -> Card:
    """The card with what the equations read."""
    declared = _by_name("parameters", parameters)
    declared_states = _by_name("states", states)
    card = _with_section(card, "parameters", declared)
    card = _with_section(card, "states", declared_states)
    card = _with_section(card, "forcing", _by_name("forcing", forcing))
    for name in declared:
        if name.startswith("initial."):
            raise InputError(f"{name!r} cannot name a parameter: such names are kept for initial states")
    _check_apart(declared, card.layout("parameters"))
    _check_apart(declared_states, card.layout("states"))
    given = card.layout("parameters").spread(declared)
    with_priors = {name: parameter for name, parameter in given.items() if isinstance(parameter, Parameter)}
    with_priors_of_states = {
        name: replace(card.states[name], initial=_with_statistics(card.states[name].initial, initial))
        for name, initial in card.layout("states").spread(declared_states).items()
        if isinstance(initial, Parameter)
    }
    return replace(card, parameters=card.parameters | with_priors, states=card.states | with_priors_of_states)


def _with_statistics(initial: Parameter, given: Parameter) -> Parameter:
    """An initial value with the `prior` and `vary` that were given for it, which a card's entry cannot hold."""
    return replace(initial, prior=given.prior, vary=given.vary)


def with_observables(card: Card, labels: Declared, results: Mapping[str, Any]) -> Card:
    """The card with an observable for each of the `results` of `observe`, where a list stands for an array."""
    labels = _by_name("observables", labels)
    if missing := [name for name in labels if name not in results]:
        raise InputError(f"observe gives no value for {text.listing(missing)}")
    states = card.layout("states")
    entries = {}
    for name, result in _by_name("observables", results).items():
        if name in states:
            raise InputError(f"observe returns {name}, which is a state, and so observable as it is")
        size = {"size": len(result)} if isinstance(result, list) else {}
        entries[name] = size | _entry("observables", name, labels.get(name))
    card = cards.with_section(card, "observables", entries)
    _check_apart([*states.entries, *entries], card.layout("variables"))
    return card


def _check_apart(names: Iterable[str], layout: Layout) -> None:
    """Any text can be a name, unless it reads as an element of an array."""
    for name in names:
        array = array_of(name)
        if array != name and array in layout.arrays:
            raise InputError(f"{name!r} would be taken for an element of the array {array}; rename it")


def _by_name(section: str, declared: Declared) -> dict[str, Any]:
    if not isinstance(declared, Iterable):
        raise InputError(f"{section} must be a dict by name, not {declared!r:.60}")
    if not isinstance(declared, Mapping):
        declared = dict.fromkeys([declared] if isinstance(declared, str) else declared)
    for name in declared:
        if not isinstance(name, str) or not name:
            raise InputError(f"{section}: a name must be text, not {name!r}")
    return dict(declared)


def _with_section(card: Card, section: str, declared: Mapping[str, Any]) -> Card:
    return cards.with_section(card, section, {name: _entry(section, name, given) for name, given in declared.items()})


def _entry(section: str, name: str, given: Any) -> dict[str, Any]:
    """A card's entry from a number, a pt.Parameter, an array of either, or a dict with such an entry's keys."""
    value_key = KEYS[section][0]
    if isinstance(given, tuple):  # it could be meant as bounds
        raise InputError(f"{section}.{name} is a tuple; give an array as a list, and bounds in a pt.Parameter")
    if isinstance(given, Parameter):
        given = {value_key: given.start, "range": given.bounds, "unit": given.unit, "about": given.about}
    elif isinstance(given, list) and any(isinstance(element, Parameter) for element in given):
        elements = [element if isinstance(element, Parameter) else Parameter(element) for element in given]
        given = {
            value_key: [element.start for element in elements],
            "range": [element.bounds for element in elements],
            "unit": [element.unit for element in elements],
            "about": [element.about for element in elements],
        }
    elif not isinstance(given, Mapping):
        given = {value_key: given}
    return {key: _plain(value) for key, value in given.items() if value is not None}


def _plain(value: Any) -> Any:
    """NumPy's arrays as the lists that a card would hold."""
    return value.tolist() if isinstance(value, _ArrayLike) else value
