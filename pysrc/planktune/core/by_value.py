"""Copies of a user's functions, classes and modules that later edits of the originals do not reach.

pickle stores only their names. cloudpickle stores those of a script by value, but not those of an imported file; it
parts a module from its functions' globals; and a class that it loads in the same process overwrites the original.
"""

import builtins
import dis
import functools
import importlib
import io
import pickle
import pkgutil
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from planktune.core.user_code import CodeHolder, is_users, itself

Value = TypeVar("Value")

# A snapshot shares what is larger, since every fit takes one.
MOST_BYTES = 2**22
MOST_ITEMS = 10_000
READ_ANY_GLOBAL = {"eval", "evaluate", "exec", "globals", "query"}  # code that calls these need not name its globals
MODULE_IDENTITY = ("__name__", "__package__", "__file__", "__path__")
CLASS_IDENTITY = ("__module__", "__orig_bases__")
MADE_WITH_CLASS = ("__dict__", "__weakref__", "_abc_impl")
FUNCTION_ATTRIBUTES = ("__module__", "__qualname__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")


def dumps(value: Any) -> bytes:
    """A pickle for another process. A global that cannot be pickled, such as a loaded library, is imported there."""
    return _pickled(value, _Pickler)


def snapshot(value: Value, is_shared: Callable[[Any], bool] = lambda _: False) -> Value:
    """A deep copy for this process. It shares what `is_shared`, what is large, and what cannot be pickled."""
    shared: dict[int, Any] = {}
    pickled = _pickled(value, functools.partial(_SnapshotPickler, shared=shared, is_shared=is_shared))
    return _SnapshotUnpickler(io.BytesIO(pickled), shared).load()


def _pickled(value: Any, pickler: Callable[..., "_Pickler"]) -> bytes:
    """Trying each global by itself takes twice as long, so it is done only once the whole has failed."""
    try:
        pickler(file := io.BytesIO()).dump(value)
    except Exception:  # an object may refuse with any exception
        pickler(file := io.BytesIO(), _Trials(pickler)).dump(value)
    return file.getvalue()


class _Trials:
    """Finds out which values cannot be pickled."""

    def __init__(self, pickler: Callable[..., "_Pickler"]) -> None:
        self.pickler = pickler
        self.refused: dict[int, bool] = {}

    def refuses(self, value: Any) -> bool:
        """The user's code is not tried, since its own variables will be."""
        if type(value) is ModuleType or _is_plain_class(value):
            return False
        if type(value) is FunctionType and _is_users_function(value):
            return False
        if id(value) not in self.refused:
            self.refused[id(value)] = False  # for where it leads back to itself
            try:
                self.pickler(io.BytesIO(), self).dump(value)
            except Exception:
                self.refused[id(value)] = True
        return self.refused[id(value)]


class _Call:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Modules, functions and classes are made empty and filled afterwards, since they refer to each other."""

    def __init__(self, file: io.BytesIO, trials: _Trials | None = None) -> None:
        super().__init__(file)
        self.trials = trials
        self.empties: dict[int, _Call] = {}  # one for each module's globals, and for each cell of a closure

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, CodeHolder):
            return object.__reduce_ex__(value, pickle.HIGHEST_PROTOCOL)
        if kind is FunctionType and _is_users_function(value):
            return NotImplemented if self.goes_by_name(value) else self._function(value)
        if not callable(value) and (name := _name_in_library(value)):
            return pkgutil.resolve_name, (name,)
        if kind is ModuleType and is_users(value.__name__):
            members = self._globals(vars(value), vars(value))
            return itself, (self._module(vars(value)),), members, None, None, _set_attributes
        if _is_plain_class(value):
            return self._class(value)
        return super().reducer_override(value)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        namespace = function.__globals__
        attributes = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES}
        module: Any
        if is_users(namespace.get("__name__")):
            module = self._module(namespace)
            names = _global_names(function.__code__)
            used = self._globals(namespace, namespace if names & READ_ANY_GLOBAL else sorted(names))
        else:  # a library's decorator has wrapped it
            module = importlib.import_module(namespace["__name__"])
            used = {}
        cells = function.__closure__ or ()
        arguments = function.__code__, module, function.__name__, tuple(map(self._cell, cells))
        contents = [self._contents(cell) for cell in cells]
        return _new_function, arguments, (attributes, used, contents), None, None, _fill_function

    def _class(self, kind: type) -> tuple[Any, ...]:
        identity = {name: vars(kind)[name] for name in CLASS_IDENTITY if name in vars(kind)}
        identity["__qualname__"] = kind.__qualname__
        members = {
            name: self._held(member, kind.__module__, f"{kind.__qualname__}.{name}")
            for name, member in vars(kind).items()
            if name not in MADE_WITH_CLASS
        }
        return _new_class, (type(kind), kind.__name__, kind.__bases__, identity), members, None, None, _set_attributes

    def _module(self, namespace: dict[str, Any]) -> _Call:
        identity = {name: namespace[name] for name in MODULE_IDENTITY if name in namespace}
        return self.empties.setdefault(
            id(namespace), _Call(_new_module, identity, _is_importable(identity.get("__name__")))
        )

    def _cell(self, cell: CellType) -> _Call:
        return self.empties.setdefault(id(cell), _Call(_new_cell))

    def _globals(self, namespace: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
        present = [name for name in names if name in namespace and not name.startswith("__")]
        return {name: self._held(namespace[name], namespace.get("__name__"), name) for name in present}

    def _contents(self, cell: CellType) -> dict[str, Any]:
        try:
            return {"cell_contents": self._held(cell.cell_contents, None, "")}
        except ValueError:  # its variable has no value yet
            return {}

    def _held(self, value: Any, module: str | None, name: str) -> Any:
        """The value of a variable, or a reference to it if it cannot be pickled."""
        return self.reference(value, module, name) if self._refuses(value) else value

    def _refuses(self, value: Any) -> bool:
        return self.trials is not None and self.trials.refuses(value)

    def goes_by_name(self, function: FunctionType) -> bool:
        """Whether its closure cannot be pickled, as that of a decorator with a lock, but it can be imported."""
        if "<locals>" in function.__qualname__ or not _is_importable(function.__module__):
            return False
        return any(self._refuses(cell.cell_contents) for cell in function.__closure__ or ())

    def reference(self, value: Any, module: str | None, name: str) -> Any:
        return _Call(pkgutil.resolve_name, f"{module}:{name}") if _is_importable(module) else value


class _SnapshotPickler(_Pickler):
    def __init__(
        self,
        file: io.BytesIO,
        trials: _Trials | None = None,
        *,
        shared: dict[int, Any],
        is_shared: Callable[[Any], bool],
    ) -> None:
        super().__init__(file, trials)
        self.shared = shared
        self.is_shared = is_shared

    def reference(self, value: Any, module: str | None, name: str) -> Any:
        self.shared[id(value)] = value
        return value

    def goes_by_name(self, function: FunctionType) -> bool:
        return False

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in (str, float, int, tuple, bool):
            return None
        if id(value) in self.shared or _needs_no_copy(value) or self.is_shared(value):
            self.shared[id(value)] = value
            return id(value)
        return None


class _SnapshotUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: dict[int, Any]) -> None:
        super().__init__(file)
        self.shared = shared

    def persistent_load(self, key: int) -> Any:
        return self.shared[key]


def _needs_no_copy(value: Any) -> bool:
    kind = type(value)
    if kind in (list, dict, set):
        return len(value) > MOST_ITEMS
    if issubclass(kind, np.ndarray):
        return bool(value.nbytes > MOST_BYTES)
    if issubclass(kind, type):
        return not _is_plain_class(value)
    if kind is FunctionType:
        return not (_is_users_function(value) or value.__closure__)
    # A copy of an object with a finaliser would free what the original holds.
    return kind in (CodeType, object) or hasattr(kind, "__del__")


def _is_users_function(function: FunctionType) -> bool:
    """Either may be a library's: a decorator's wrapper has its own globals, but the wrapped function's module."""
    return is_users(function.__module__) or is_users(function.__globals__.get("__name__"))


def _is_plain_class(value: Any) -> bool:
    """Whether it is a class of the user's that can be made again. An exception must stay the one that is caught."""
    if type(value) not in (type, ABCMeta) or not is_users(value.__module__):
        return False
    return "__slots__" not in vars(value) and not issubclass(value, BaseException)


def _name_in_library(value: Any) -> str | None:
    """Of an object that a library keeps at its top level. It may be a marker, for which a copy will not do."""
    kind = type(value)
    if kind.__module__ == "builtins" and kind is not object:
        return None
    candidates = list(sys.modules) if kind is object else [kind.__module__]
    for module_name in candidates:
        if type(module := sys.modules.get(module_name)) is ModuleType and not is_users(module_name):
            for name, member in vars(module).copy().items():
                if member is value:
                    return f"{module_name}:{name}"
    return None


def _is_importable(module: str | None) -> bool:
    if module is None or module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
        return False
    return getattr(sys.modules.get(module), "__spec__", None) is not None


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> frozenset[str]:
    """Those that the code or its inner functions use, and the methods that it calls among READ_ANY_GLOBAL."""
    instructions = dis.get_instructions(code)
    names = {instruction.argval for instruction in instructions if instruction.opname.endswith(("_GLOBAL", "_NAME"))}
    inner = [_global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(names).union(READ_ANY_GLOBAL.intersection(code.co_names), *inner)


def _new_module(identity: dict[str, Any], importable: bool) -> ModuleType:
    if importable and identity["__name__"] not in sys.modules:
        # Importing it may set a library up, as JAX for double precision. But the file may be gone or broken by now.
        with suppress(Exception):
            importlib.import_module(identity["__name__"])
    module = ModuleType("")
    vars(module).update(identity, __builtins__=vars(builtins))
    return module


def _new_cell() -> CellType:
    return CellType()


def _new_function(code: CodeType, module: ModuleType, name: str, cells: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(code, vars(module), name, None, cells)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any], list[dict[str, Any]]]) -> None:
    attributes, used, contents = state
    _set_attributes(function, attributes)
    function.__globals__.update(used)
    for cell, content in zip(function.__closure__ or (), contents, strict=True):
        _set_attributes(cell, content)


def _new_class(metaclass: type, name: str, bases: tuple[type, ...], identity: dict[str, Any]) -> type:
    return metaclass(name, bases, identity)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)
