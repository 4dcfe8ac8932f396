"""Fortran's types, values and variables.

A value is an array of nodes, and a variable is an array of memory cells. Their axes are Fortran's dimensions. For a
derived type there is one more axis, the last, along all the numbers that one element holds.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Type:
    """An intrinsic type, or a derived one with its components and the nodes that an element starts with."""

    name: str
    kind: int = 0
    components: dict[str, "Component"] = field(default_factory=dict)
    defaults: tuple[int | None, ...] = ()
    axis: Shape = ()  # the extra axis of a derived type

    @property
    def is_integer(self) -> bool:
        return self is INTEGER or self is LONG

    @property
    def is_number(self) -> bool:
        return self is REAL or self is INTEGER or self is LONG


class Component(NamedTuple):
    """`offsets` lie along the last axis of the parent."""

    type: Type
    offsets: Positions
    lower: Shape


REAL = Type("real", 8)
INTEGER = Type("integer", 4)
LONG = Type("integer(8)", 8)
LOGICAL = Type("logical", 4)


class Value(NamedTuple):
    """What an expression gives."""

    type: Type
    nodes: Positions

    @property
    def shape(self) -> Shape:
        return self.nodes.shape[:-1] if self.type.axis else self.nodes.shape


class Access(Enum):
    """Whether a variable may be changed, or else what it is."""

    FREE = "free"
    INPUT = "intent(in)"
    CONSTANT = "a parameter"
    EXPRESSION = "the value of an expression"
    SAVED = "saved"
    CHOSEN = "chosen by an index that is known only in a run"


class Variable(NamedTuple):
    """A variable or a part of one. `lower` holds the lower bounds, and is empty where they are all 1."""

    type: Type
    cells: Positions
    name: str
    access: Access = Access.FREE
    lower: Shape = ()
    is_element: bool = False  # of an array

    @property
    def shape(self) -> Shape:
        return self.cells.shape[:-1] if self.type.axis else self.cells.shape

    @property
    def lower_bounds(self) -> Shape:
        return self.lower or (1,) * len(self.shape)


def scalar(type_: Type, node: int) -> Value:
    return Value(type_, np.array(node))


def in_sequence(positions: Positions, type_: Type) -> Positions:
    """The elements along one axis, in Fortran's order."""
    return positions.reshape((-1, *type_.axis), order="F")


def described(operand: Value | Variable) -> str:
    if operand.shape:
        return f"{operand.type.name} of shape ({', '.join(map(str, operand.shape))})"
    return operand.type.name
