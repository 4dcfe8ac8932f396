"""What a study file may call, and the arguments that each takes. All of it is read from the Python API."""

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import planktune
from planktune.core.exceptions import InputError, unknown
from planktune.core.result import Result

NOT_CALLED = ("check_outputs", "report", "set_threads", "using", "writing")  # `planktune run` does these
# The modules in which a short name is looked for first, by the argument that it is given for.
NEAR = {"errors": ("errors", "lag"), "correlation": ("errors",), "prior": ("priors",), "priors": ("priors",)}
NEAR["vary"] = NEAR["free"] = ("vary",)


class Argument(NamedTuple):
    hint: Any
    required: bool


class Signature(NamedTuple):
    arguments: dict[str, Argument]
    open_ended: bool  # it takes keywords that it does not list
    returns: Any


@functools.cache
def public() -> dict[str, Callable[..., Any]]:
    """Functions and classes, by their names after `pt.`."""
    found = {}
    for name in planktune.__all__:
        member = found[name] = getattr(planktune, name)
        if isinstance(member, types.ModuleType):
            inner = getattr(member, "__all__", None) or [
                key for key, each in vars(member).items() if getattr(each, "__module__", "").startswith(member.__name__)
            ]
            found |= {f"{name}.{key}": getattr(member, key) for key in inner}
        elif isinstance(member, type):
            found |= {f"{name}.{key}": each for key, each in vars(member).items() if isinstance(each, type)}
    return {
        name: each
        for name, each in found.items()
        if callable(each) and "._" not in name and name not in NOT_CALLED
        if not (inspect.isabstract(each) or is_kind(each, Result | BaseException))
    }


def find(name: object, argument: str, where: str) -> Callable[..., Any]:
    """What `name` stands for. Its module may be left out, where that is clear from the argument or from the name."""
    known, given = public(), str(name).removeprefix("pt.")
    near = {key.partition(".")[2]: key for module in NEAR.get(argument, ()) for key in known if _in(key, module)}
    if near.get(given, given) in known:
        return known[near.get(given, given)]
    alike = [key for key in known if key.endswith(f".{given}")]
    if len(alike) > 1:
        raise InputError(f"{where}: {given} may mean {' or '.join(alike)}; write one of those")
    if not alike:
        raise unknown("function or class", name, near or known, where)
    return known[alike[0]]


def _in(name: str, module: str) -> bool:
    return name.startswith(f"{module}.")


@functools.cache
def signature(callee: Callable[..., Any]) -> Signature:
    """A class that takes **options hands them to its parent."""
    owners: list[Any] = [callee]
    if isinstance(callee, type):
        owners = [vars(each)["__init__"] for each in callee.__mro__[:-1] if "__init__" in vars(each)]
    arguments: dict[str, Argument] = {}
    open_ended = False
    for owner in owners:
        listed = list(inspect.signature(owner).parameters.values())[owner is not callee :]
        for each in listed:
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                required = each.default is each.empty and owner is owners[0]
                arguments.setdefault(each.name, Argument(_resolved(each.annotation, owner), required))
        if not (open_ended := any(each.kind == each.VAR_KEYWORD for each in listed)):
            break
    returns = callee if isinstance(callee, type) else _resolved(inspect.signature(callee).return_annotation, callee)
    return Signature(arguments, open_ended, returns)


def _resolved(annotation: Any, owner: Any) -> Any:
    """An annotation in quotes may have names that were imported only for the type checker."""
    holder = types.SimpleNamespace(__annotations__={"it": Any if annotation is inspect.Parameter.empty else annotation})
    names: dict[str, Any] = {}
    while True:
        try:
            return typing.get_type_hints(holder, getattr(inspect.unwrap(owner), "__globals__", {}), names)["it"]
        except NameError as error:
            if error.name not in planktune.__all__ or error.name in names:
                return Any
            names[error.name] = getattr(planktune, error.name)


def alternatives(hint: Any) -> list[Any]:
    """The members of a union."""
    return list(typing.get_args(hint)) if typing.get_origin(hint) in (typing.Union, types.UnionType) else [hint]


def is_kind(hint: Any, kind: Any) -> bool:
    """Whether the class of an annotation, such as dict for dict[str, int], derives from `kind`."""
    plain = typing.get_origin(hint) or hint
    return isinstance(plain, type) and issubclass(plain, kind)


def kinds(hint: Any, kind: Any) -> list[Any]:
    """Those of its alternatives that derive from `kind`."""
    return [each for each in alternatives(hint) if is_kind(each, kind)]


def contents(hints: list[Any]) -> Any:
    """The annotation for the items of those lists, or the values of those dicts."""
    inner = [([each for each in typing.get_args(hint) if each is not ...] or [Any])[-1] for hint in hints]
    return typing.Union[tuple(inner)] if inner else Any  # noqa: UP007
