"""Lets traced values pass through a user's SymPy functions. It is imported only by a user who has SymPy."""

import sympy  # type: ignore[import-untyped]


class Traced(sympy.Dummy):  # type: ignore[misc]
    """A traced value, as a symbol."""
