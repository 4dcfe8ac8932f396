"""What each method of analysis hands to the result."""

from typing import NamedTuple

from planktune.core.arrays import Floats, Mask
from planktune.core.notes import Note


class Estimate(NamedTuple):
    """By column of the tables: (parameters, values + quantities). The last entries pool each quantity's values."""

    columns: dict[str, Floats]
    constant: Mask  # the values, and then the quantities, that no parameter changes
    runs: int
    notes: list[Note]
