"""Tells a user's own Python from that of libraries, and lets objects that hold some be copied as they stand."""

import os
import pickle
import sys
from typing import Any, Self, SupportsIndex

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


class HoldsCode:
    """A pickle or deep copy takes the user's code along, with the present values of its globals and closures."""

    @property
    def holds_code(self) -> bool:
        return True

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (itself, (_Parcel(self),)) if self.holds_code else super().__reduce_ex__(protocol)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def itself(value: Any) -> Any:
    """For a pickle whose object is one of its own arguments."""
    return value


class _Parcel:
    """Is pickled or copied as its content, by value."""

    def __init__(self, content: HoldsCode) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        from planktune.core.by_value import dumps

        return pickle.loads, (dumps(self.content),)

    def __deepcopy__(self, _: dict[int, Any]) -> Any:
        from planktune.core.by_value import snapshot

        return snapshot(self.content)
