"""A model's card as text: its parameters in a table, and the names of its variables and forcing."""

from collections.abc import Sequence
from typing import Any

from planktune.core import text
from planktune.core.layout import Layout
from planktune.core.parameter import Parameter
from planktune.models.card import Card


def describe(card: Card) -> str:
    """What printing a model shows."""
    heading = f"Model {card.name}: {card.about}" if card.about else f"Model {card.name}"
    listings = []
    for title, kind in (("Variables", "variables"), ("Forcing", "forcing")):
        if layout := card.layout(kind):
            names = ", ".join(_declared(layout, name) for name in layout.entries)
            listings.append(f"{title}: {names}")
    return text.paragraphs(heading, _table_of_settings(card), "\n".join(listings))


def _table_of_settings(card: Card) -> str:
    settings = card.settings
    layout = card.layout("settings")
    rows = []
    for name in layout.entries:
        cells_by_element = [_cells(settings[element]) for element in layout.expand([name])]
        columns = zip(*cells_by_element, strict=True)
        rows.append((_declared(layout, name), *map(_summary, columns)))
    return text.table(("parameter", "value", "range", "unit", "meaning"), rows)


def _declared(layout: Layout, name: str) -> str:
    """A name, with the numbers of its elements if it is an array."""
    return f"{name}(1:{len(layout.arrays[name])})" if name in layout.arrays else name


def _cells(parameter: Parameter) -> tuple[object, ...]:
    bounds = "{:g} to {:g}".format(*parameter.bounds) if parameter.bounds else ""
    return parameter.start, bounds, parameter.unit, parameter.about


def _summary(cells: Sequence[Any]) -> Any:
    """One cell for all the elements of an array. Where they differ, it shows the first and the last."""
    if len(set(cells)) == 1:
        return cells[0]
    ends = (cells[0], cells[-1])
    return " ... ".join(f"{end:g}" if isinstance(end, float) else end for end in ends)
