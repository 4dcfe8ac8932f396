"""Where declared names lie in a flat vector. The build imports this module, so it needs no NumPy."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from planktune.core.exceptions import InputError, unknown


def element_name(array: str, number: int) -> str:
    """P(1) is the first: it is written as in Fortran, so that it is not taken for an index of Python's."""
    return f"{array}({number})"


def array_of(element: str) -> str:
    """P for P(3). A name of any other form is returned as it is."""
    array, _, number = element.rpartition("(")
    return array if array and number.endswith(")") and number[:-1].isdecimal() else element


class Layout:
    """The places of scalars and arrays among their flat elements.

    Parameters
    ----------
    elements
        The name of each element, in order. Those of an array follow each other, from P(1) on.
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
            name = array_of(element)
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
        return [self.position(element, where) for element in self.expand(names)]

    def expand(self, names: Iterable[str]) -> list[str]:
        """The names, with each array replaced by its elements. Others are left for the caller to judge."""
        return [element for name in names for element in self.arrays.get(name, [name])]

    def spread(self, values: Mapping[str, Any], where: str = "") -> dict[str, Any]:
        """Values by element. An array takes a list, or one value for all; an element's own value goes before that."""
        spread: dict[str, Any] = {}
        for name, value in values.items():
            if name not in self:
                raise self.unknown(name, where)
            elements = self.expand([name])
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
        return unknown(self.noun, name, self.elements, where)
