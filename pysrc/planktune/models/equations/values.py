"""Stand-ins for numbers, which record what Python and NumPy do with them."""

import math
import numbers
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from planktune.core.exceptions import InputError
from planktune.models.compiler.graph import COMPARISONS, FUNCTIONS, Graph


class Tape:
    """Records operations in a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def lift(self, thing: Any) -> "Value":
        """A number, a Value or a SymPy expression of Values, as a Value."""
        if isinstance(thing, np.ndarray) and thing.ndim == 0:
            thing = thing.item()
        if hasattr(thing, "free_symbols"):
            thing = self._from_sympy(thing)
        if isinstance(thing, numbers.Real | np.bool_):
            return Value(self, self.graph.constant(float(thing)))
        if not isinstance(thing, Value):
            raise InputError(f"{thing!r:.60} is not one real number")
        if thing.tape is not self:
            raise InputError("a value was kept from another call; compute it again in each function")
        return thing

    def _from_sympy(self, expression: Any) -> Any:
        import sympy  # type: ignore[import-untyped]

        from planktune.models.equations.symbols import Traced

        symbols = list(expression.free_symbols)
        if strangers := [symbol for symbol in symbols if not isinstance(symbol, Traced)]:
            raise InputError(f"the symbol {strangers[0]} is not a state, parameter or forcing")
        known = {"select": _select, "erf": UFUNCS["erf"], "erfc": UFUNCS["erfc"]}
        function = sympy.lambdify(symbols, expression, [known, "numpy"], dummify=True)
        return function(*(symbol.value for symbol in symbols))


class _Recorded:
    """NumPy hands its functions to these two methods."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        result = _apply_ufunc(ufunc, method, inputs, options)
        if not isinstance(out, np.ndarray):
            return _wrapped(result)
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in ARRAY_FUNCTIONS:
            return ARRAY_FUNCTIONS[function](*arguments, **options)
        options = {name: _unwrapped(option) for name, option in options.items()}
        return _wrapped(function(*map(_unwrapped, arguments), **options))


class Value(_Recorded, NDArrayOperatorsMixin):
    """One number that is known only when the model runs."""

    def __init__(self, tape: Tape, index: int) -> None:
        self.tape = tape
        self.index = index

    def __bool__(self) -> NoReturn:
        raise InputError(
            "Python's if, and, or, not, min and max need a value that is known only when the model runs. Write "
            "np.where(condition, a, b), np.minimum(a, b) or np.maximum(a, b), and join conditions with & and |"
        )

    def __float__(self) -> NoReturn:
        raise InputError(
            "a value that is known only when the model runs cannot become a Python number. Write np.exp for "
            "math.exp and so on, and keep such values in lists or dicts, not in arrays of floats"
        )

    __int__ = __index__ = __round__ = __float__

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """On an array of objects, np.exp calls each one's .exp()."""
        if name not in UFUNCS:
            raise AttributeError(f"a traced value has no attribute {name!r}")
        return lambda *others: UFUNCS[name](self, *others)

    def _sympy_(self) -> Any:
        from planktune.models.equations.symbols import Traced

        symbol = Traced(real=True)
        symbol.value = self
        return symbol

    def __repr__(self) -> str:
        return "<traced value>"


class Values(_Recorded, np.ndarray[Any, Any]):
    """An array of them, for which comparisons and np.where work as well."""


def _apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Record one of NumPy's universal functions, or a `method` of it such as "reduce"."""
    if ufunc is np.matmul:
        return np.matmul(*map(_plain, inputs))
    if ufunc.__name__ not in UFUNCS:
        raise InputError(f"{ufunc.__name__} cannot be traced; write it with exp, log, powers or np.where")
    record = UFUNCS[ufunc.__name__]
    all_scalars = all(isinstance(operand, Value | int | float) for operand in inputs)
    if method == "__call__" and not options and all_scalars:
        return record(*inputs)
    elementwise = np.frompyfunc(record, ufunc.nin, 1, identity=None)
    return getattr(elementwise, method)(*map(_plain, inputs), **options)


def _plain(thing: Any) -> Any:
    return np.asarray(thing, dtype=object)


def _wrapped(thing: Any) -> Any:
    return thing.view(Values) if isinstance(thing, np.ndarray) and thing.dtype == object else thing


def _unwrapped(thing: Any) -> Any:
    if isinstance(thing, list | tuple):
        return type(thing)(map(_unwrapped, thing))
    return _plain(thing) if isinstance(thing, _Recorded) else thing


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these frames that is in the user's own code."""
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("planktune", "numpy", "scipy", "sympy"):
            return f"{Path(frame.f_code.co_filename)}, line {line}"
    return ""


def _recording(build: Callable[..., int], may_switch: bool = False) -> Callable[..., Any]:
    """A function of values and numbers, from one that takes a graph and nodes."""

    def record(*operands: Any) -> Any:
        # Plain numbers in an array of traced ones are worked out in a graph of their own.
        traced = next((operand.tape for operand in operands if isinstance(operand, Value)), None)
        tape = traced or Tape(Graph())
        if may_switch:
            tape.graph.place = users_line(traceback.walk_stack(sys._getframe()))
        node = build(tape.graph, *(tape.lift(operand).index for operand in operands))
        return Value(tape, node) if traced else tape.graph.value_of(node)

    return record


def _elementary(name: str) -> Callable[..., Any]:
    return _recording(lambda graph, *nodes: graph.apply(name, *nodes), may_switch=name in (*COMPARISONS, "floor"))


ELEMENTARY = {
    name: _elementary(name)
    for name in ("add", "subtract", "multiply", "divide", "negative", "floor", "where", *COMPARISONS, *FUNCTIONS)
}
_where = ELEMENTARY["where"]
_less = ELEMENTARY["less"]
_equal = ELEMENTARY["equal"]
_floor = ELEMENTARY["floor"]
_power = _recording(Graph.power)


def _select(condlist: Any, choicelist: Any, default: Any = 0.0) -> Any:
    """np.select: the first condition that holds wins, so the choices are nested from the last."""
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = np.where(condition, choice, result)
    return result


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, function in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        a = a if limit is None else function(a, limit)
    return a


UFUNCS: dict[str, Callable[..., Any]] = ELEMENTARY | {
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "fabs": abs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "power": _power,
    "float_power": _power,
    "exp2": lambda a: _power(2.0, a),
    "log2": lambda a: np.log(a) / math.log(2),
    "log10": lambda a: np.log(a) / math.log(10),
    "expit": lambda a: 1 / (1 + np.exp(-a)),
    "cbrt": lambda a: np.sign(a) * abs(a) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    **dict.fromkeys(("radians", "deg2rad"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda a: a * (180 / math.pi)),
    "absolute": _recording(Graph.absolute, may_switch=True),
    "minimum": _recording(Graph.minimum, may_switch=True),
    "maximum": _recording(Graph.maximum, may_switch=True),
    "ceil": _recording(Graph.ceiling, may_switch=True),
    "trunc": _recording(Graph.truncate, may_switch=True),
    "floor_divide": lambda a, b: _floor(a / b),
    "remainder": lambda a, b: a - b * _floor(a / b),
    "sign": lambda a: _where(a > 0, 1.0, _where(a < 0, -1.0, a * 0.0)),
    "heaviside": lambda a, b: _where(a > 0, 1.0, _where(a < 0, 0.0, b + a * 0.0)),
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: ELEMENTARY["less_equal"](b, a),
    "not_equal": lambda a, b: 1 - _equal(a, b),
    **dict.fromkeys(("logical_not", "invert"), lambda a: _equal(a, 0)),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: _where(a, b != 0, 0.0)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: _where(a, 1.0, b != 0)),
}
ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: lambda *three: _wrapped(np.frompyfunc(_where, 3, 1)(*map(_plain, three))),
    np.select: _select,
    np.clip: _clip,
    **dict.fromkeys((np.min, np.amin), lambda a, axis=None: np.minimum.reduce(a, axis=axis)),
    **dict.fromkeys((np.max, np.amax), lambda a, axis=None: np.maximum.reduce(a, axis=axis)),
}
