"""Text formats that declare themselves, one module a format.

A module has `declares(top)`, which says whether a file's first lines are of its format, and `read(name, lines)`, which
gives the table.
"""

from importlib import import_module
from types import ModuleType

FORMATS = ("bats", "gen5", "gotm", "odv", "pangaea", "seabass", "whp")


def format_of(top: list[str]) -> ModuleType | None:
    """The format that these first lines of a file declare, if any."""
    modules = (import_module(f"{__name__}.{name}") for name in FORMATS)
    return next((module for module in modules if top and module.declares(top)), None)
