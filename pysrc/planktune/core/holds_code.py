"""Lets objects that hold a user's Python be copied as they stand."""

import pickle
from typing import Any, Self, SupportsIndex

from planktune.core.user_code import CodeHolder, itself


class HoldsCode(CodeHolder):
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
