"""Reads a card's Fortran into a graph, by running it on nodes in place of numbers.

Calls are inlined, loops are unrolled, and both sides of a branch are run and then merged. What is not fully understood
raises `Unsupported`, and is left to a compiler.
"""

from planktune.models.compiler.fortran.reader import read_fortran
from planktune.models.compiler.fortran.refusals import Unsupported

__all__ = ["Unsupported", "read_fortran"]
