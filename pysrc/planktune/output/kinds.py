"""How a stored file names the class of its result.

A file is data: it can choose among the classes of result that exist already, but it never has a module imported.
"""

import sys
from collections.abc import Iterator

import planktune
from planktune.core.exceptions import InputError
from planktune.core.result import Result


def kind_of(result: Result) -> str:
    """The name of a public class, or MODULE:NAME of any other."""
    cls = type(result)
    if _public_class(cls.__name__) is cls:
        return cls.__name__
    return f"{cls.__module__}:{cls.__name__}"


def class_of(kind: str) -> type[Result] | None:
    """None for a plain name that this release does not know."""
    module, _, name = kind.rpartition(":")
    if not module and (public := _public_class(name)):
        return public
    classes = _subclasses(Result)  # type: ignore[type-abstract]
    namesakes = [cls for cls in classes if cls.__name__ == name and cls is not _public_class(name)]
    # A script's class is in __main__ when it is run, and in a module of its own when it is imported.
    candidates = [cls for cls in namesakes if cls.__module__ == module] or namesakes
    if len(modules := sorted({cls.__module__ for cls in candidates})) > 1:
        raise InputError(f"it holds a {name}, and there is a class of that name in each of {', '.join(modules)}")
    if candidates:
        return next((cls for cls in candidates if _is_current(cls)), candidates[-1])
    if module:
        raise InputError(f"it holds a {name}, which was defined in {module}; define or import that class first")
    return None


def _public_class(name: str) -> type[Result] | None:
    member = getattr(planktune, name) if name in planktune.__all__ else None
    return member if isinstance(member, type) and issubclass(member, Result) else None


def _subclasses(base: type[Result]) -> Iterator[type[Result]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)


def _is_current(cls: type) -> bool:
    """A notebook keeps the earlier definitions of a class alive."""
    module = sys.modules.get(cls.__module__)
    return module is not None and vars(module).get(cls.__name__) is cls
