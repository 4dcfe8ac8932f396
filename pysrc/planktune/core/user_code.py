"""Tells a user's own Python from that of libraries."""

import os
import sys
from typing import Any

LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def is_users(module_name: str | None) -> bool:
    """Whether the module of that name is a script, a notebook, or Python source that is not installed."""
    name = module_name or ""
    package = name.partition(".")[0]
    if package == "planktune" or package in sys.stdlib_module_names:
        return False
    if name == "__main__" or name not in sys.modules:
        return True
    members = getattr(sys.modules[name], "__dict__", {})
    if file := members.get("__file__"):
        return file.endswith(".py") and LIBRARY_FOLDERS.isdisjoint(file.split(os.sep))
    return any(LIBRARY_FOLDERS.isdisjoint(folder.split(os.sep)) for folder in members.get("__path__", ()))


class CodeHolder:
    """Marks the objects that pickle themselves by value, so that a pickler by value takes them as plain ones."""


def itself(value: Any) -> Any:
    """For a pickle whose object is one of its own arguments."""
    return value
