"""Where declared names lie in a flat vector. The build imports this module, so it needs no NumPy."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from planktune.core.exceptions import InputError, unknown


def element_names(array: str, size: int) -> list[str]:
    """P(1) to P(size): as Fortran writes them, so that they are not taken for Python's indices."""
    return [f"{array}({number})" for number in range(1, size + 1)]


class Layout:
    """The places of scalars and arrays among their flat elements.

    Parameters
    ----------
    elements
        The name of each element, in order. Those of an array follow each other, as `element_names` gives them.
    arrays
        The names that were declared as arrays.
    noun
        What an element is called in errors.

    Attributes
    ----------
    entries
        For each declared name, a scalar's position or an array's slice. Both count from 0.
    elements
        The name of each element.
    arrays
        For each array, the names of its elements.
    """

    def __init__(self, elements: Iterable[str], arrays: Collection[str] = (), noun: str = "name") -> None:
        self.elements = list(elements)
        self.noun = noun
        self.entries: dict[str, int | slice] = {}
        self.arrays: dict[str, list[str]] = {}
        self._positions = {element: position for position, element in enumerate(self.elements)}
        for position, element in enumerate(self.elements):
            name = element.rpartition("(")[0]
            if name in arrays:
                self.arrays.setdefault(name, []).append(element)
                end = position + 1
                self.entries[name] = slice(end - len(self.arrays[name]), end)
            else:
                self.entries[element] = position

    def __len__(self) -> int:
        return len(self.elements)

    def __contains__(self, name: object) -> bool:
        """Whether `name` is a scalar, an array or one of its elements."""
        return name in self._positions or name in self.arrays

    def position(self, element: str, where: str = "") -> int:
        """The position of a scalar or of one element. `where` says, in an error, where the name stood."""
        if element not in self._positions:
            raise self.unknown(element, where)
        return self._positions[element]

    def positions(self, names: Iterable[str], where: str = "") -> list[int]:
        """The positions of all the elements that `names` stand for."""
        return [self._positions[element] for name in names for element in self.expand(name, where)]

    def expand(self, name: str, where: str = "") -> list[str]:
        """The elements that a name stands for: all those of an array, or itself."""
        if name not in self:
            raise self.unknown(name, where)
        return list(self.arrays.get(name, [name]))

    def spread(self, values: Mapping[str, Any], where: str = "") -> dict[str, Any]:
        """Values by element. An array takes a list, or one value for all; an element's own value goes before that."""
        spread: dict[str, Any] = {}
        for name, value in values.items():
            elements = self.expand(name, where)
            if isinstance(value, list) and name not in self.arrays:
                raise InputError(f"{where}: {name} is one number, not an array")
            shares = value if isinstance(value, list) else [value] * len(elements)
            if len(shares) != len(elements):
                raise InputError(f"{where}: {name} has {len(elements)} elements, but is given {len(shares)} values")
            for element, share in zip(elements, shares, strict=True):
                spread[element] = values.get(element, share)
        return spread

    def unknown(self, name: object, where: str = "") -> InputError:
        """The error for a name that is not that of an element."""
        stem = str(name).replace("[", "(").partition("(")[0]
        if stem not in self.arrays:
            return unknown(self.noun, name, self.entries, where)
        elements = self.arrays[stem]
        place = f"{where}: " if where else ""
        fault = f"{name!r} is an array" if name == stem else f"no {self.noun} {name!r}"
        return InputError(f"{place}{fault}; the elements of {stem} are called {elements[0]!r} to {elements[-1]!r}")
