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
    members = {}
    for name in planktune.__all__:
        member = getattr(planktune, name)
        members[name] = member
        members |= {f"{name}.{key}": inner for key, inner in _inner_names(member).items()}
    return {name: member for name, member in members.items() if _may_be_called(name, member)}


def _inner_names(member: Any) -> dict[str, Any]:
    """The public names of a module, or the classes within a class."""
    if isinstance(member, types.ModuleType):
        return {name: getattr(member, name) for name in member.__all__}
    if isinstance(member, type):
        return {name: inner for name, inner in vars(member).items() if isinstance(inner, type)}
    return {}


def _may_be_called(name: str, member: Any) -> bool:
    if not callable(member) or "._" in name or name in NOT_CALLED:
        return False
    return not (inspect.isabstract(member) or is_kind(member, Result | BaseException))


def find(name: object, argument: str, where: str) -> Callable[..., Any]:
    """What `name` stands for. Its module may be left out, where that is clear from the argument or from the name."""
    known = public()
    given = str(name).removeprefix("pt.")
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
        owners = [vars(cls)["__init__"] for cls in callee.__mro__[:-1] if "__init__" in vars(cls)]
    arguments: dict[str, Argument] = {}
    open_ended = False
    for owner in owners:
        parameters = list(inspect.signature(owner).parameters.values())
        if owner is not callee:
            parameters = parameters[1:]  # without self
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                required = parameter.default is parameter.empty and owner is owners[0]
                arguments.setdefault(parameter.name, Argument(_resolved(parameter.annotation, owner), required))
        open_ended = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
        if not open_ended:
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
    return [option for option in alternatives(hint) if is_kind(option, kind)]


def contents(hints: list[Any]) -> Any:
    """The annotation for the items of those lists, or the values of those dicts."""
    inner = []
    for hint in hints:
        arguments = [argument for argument in typing.get_args(hint) if argument is not ...]
        inner.append(arguments[-1] if arguments else Any)
    return typing.Union[tuple(inner)] if inner else Any  # noqa: UP007
