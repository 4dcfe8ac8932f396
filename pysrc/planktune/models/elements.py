"""What users give for whole arrays, dealt out to the elements; and the elements' outputs, joined again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, finite_array
from planktune.core.exceptions import InputError
from planktune.core.layout import Layout
from planktune.data.elements import dimension_names
from planktune.data.events import Addition, Event, Reset, Threshold, described
from planktune.data.forcing import TimeSeries
from planktune.models.card import Card


def is_by_experiment(value: Any) -> bool:
    """Whether a value is a dict, or something else with text for labels."""
    if isinstance(value, Mapping):
        return True
    return hasattr(value, "items") and all(isinstance(name, str) for name, _ in value.items())


def values_by_element(settings: Layout, values: Mapping[str, Any] | None) -> dict[str, Any]:
    """Values of parameters and initial states, with none left under an array's name.

    For an array, the last axis runs over its elements, and an axis before that over the members of an ensemble.
    An element's own value goes before its array's.
    """
    given = dict({} if values is None else values)
    dealt: dict[str, Any] = {}
    for name, value in given.items():
        if name not in settings.arrays:
            dealt.setdefault(name, value)
            continue
        for element, share in _shares(name, settings.arrays[name], value).items():
            dealt[element] = _overruled(element, share, given[element]) if element in given else share
    return dealt


def _shares(name: str, elements: list[str], value: Any) -> dict[str, Any]:
    """Each element's share of the value of an array."""
    if is_by_experiment(value):
        labelled = dict(value.items())
        if labelled.keys() <= set(elements):  # a row or the columns of a result's table
            return labelled
        by_experiment = {experiment: _shares(name, elements, part) for experiment, part in labelled.items()}
        return {
            element: {experiment: shares.get(element) for experiment, shares in by_experiment.items()}
            for element in elements
        }
    if value is None or isinstance(value, TimeSeries):
        return dict.fromkeys(elements, value)
    if isinstance(value, list | tuple) and any(isinstance(part, TimeSeries) for part in value):
        if len(value) != len(elements):
            raise InputError(f"{name} has {len(elements)} elements, but is given {len(value)} values")
        return dict(zip(elements, value, strict=True))
    return dict(zip(elements, _numbers(name, len(elements), value), strict=True))


def _numbers(name: str, size: int, value: Any) -> list[Any]:
    """For each element, a number, or an array over the members."""
    if "member" in getattr(value, "dims", ()):  # a DataArray says which axis is which
        value = value.transpose("member", ...).to_numpy().reshape(value.sizes["member"], -1)
    numbers = finite_array(value, f"the value of {name}")
    if numbers.ndim == 0:
        return [float(numbers)] * size
    if numbers.shape == (size,):
        return numbers.tolist()
    if numbers.ndim == 2 and numbers.shape[1] in (1, size):
        return list(np.broadcast_to(numbers, (len(numbers), size)).T)
    raise InputError(
        f"{name} has {size} elements, but its value has shape {numbers.shape}. Give one number for all, or {size} "
        f"numbers; for an ensemble, give shape (members, {size}) or (members, 1)"
    )


def _overruled(element: str, share: Any, value: Any) -> Any:
    """An element's own `value`, and in the experiments that this leaves out, its `share` of its array's."""
    if not is_by_experiment(value):
        return value
    if not isinstance(share, Mapping):
        raise InputError(f"{element} is given by experiment, so its array must be given by experiment too")
    return {**share, **dict(value.items())}


def event_by_element(card: Card, event: Event) -> Event:
    """The same event, with only scalars and elements named in it."""
    where = described(event)
    states = card.layout("states")
    if isinstance(event.time, Threshold) and event.time.variable not in card.variables:
        raise card.layout("variables").unknown(event.time.variable, where)
    if isinstance(event, Addition):
        return replace(event, amounts=states.spread(event.amounts, where))
    if isinstance(event, Reset):
        return replace(event, values=states.spread(event.values, where))
    retained = [states.elements[position] for position in states.positions(event.retain, where)]
    return replace(event, medium=states.spread(event.medium, where), retain=retained)


def data_variables(
    card: Card, names: Iterable[str], elements: Sequence[str], dimensions: tuple[str, ...], values: Floats
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A Dataset's variables for `names`, and the coordinates of their elements.

    `values` has an axis for `elements`, and then those of `dimensions`. An array gets a last dimension of its own.
    """
    layout = card.layout("variables")
    meaning_of = card.variables
    dimension_by_size = dimension_names(map(len, layout.arrays.values()))
    row_of = {element: row for row, element in enumerate(elements)}
    variables: dict[str, Any] = {}
    coordinates: dict[str, Any] = {}
    for name in names:
        parts = layout.expand([name])
        units = {meaning_of[part].unit for part in parts}
        meanings = {meaning_of[part].about for part in parts}
        attributes = {"units": _common(units), "long_name": _common(meanings) or name}
        if name in layout.arrays:
            dimension = dimension_by_size[len(parts)]
            coordinates[dimension] = np.arange(1, len(parts) + 1)
            stacked = np.moveaxis(values[_rows([row_of[part] for part in parts])], 0, -1)
            variables[name] = ((*dimensions, dimension), stacked, attributes)
        else:
            variables[name] = (dimensions, values[row_of[name]], attributes)
    return variables, coordinates


def _rows(rows: list[int]) -> slice | list[int]:
    """A slice where that will do, which spares copying an ensemble."""
    first = rows[0]
    return slice(first, first + len(rows)) if rows == list(range(first, first + len(rows))) else rows


def _common(texts: set[str]) -> str:
    return min(texts) if len(texts) == 1 else ""
