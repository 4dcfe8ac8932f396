"""The intrinsic functions that work on each element by itself."""

import functools
import math
from collections.abc import Callable
from functools import partial

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran.arithmetic import (
    checked,
    choose,
    convert,
    elementwise,
    known_integer,
    of_kind,
    require,
    wider,
)
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import REAL, Type, Value
from planktune.models.compiler.graph import Graph

OnNodes = Callable[..., int]  # takes the graph, then nodes
BELOW_HALF = math.nextafter(0.5, 0)  # adding 0.5 would round this number up to 1


def of_reals(function: OnNodes, type_: Type = REAL) -> Callable[..., Value]:
    def intrinsic(machine: Machine, *values: Value) -> Value:
        return elementwise(
            machine, type_, partial(function, machine.graph), *(require(value, REAL) for value in values)
        )

    return intrinsic


def of_numbers(on_reals: OnNodes, on_integers: OnNodes | None = None) -> Callable[..., Value]:
    """For arguments that are all real or all integer."""

    def intrinsic(machine: Machine, *values: Value) -> Value:
        graph = machine.graph
        type_ = wider(*values)
        if type_ is not REAL:
            function = on_integers or on_reals
            return elementwise(machine, type_, lambda *nodes: checked(graph, type_, function(graph, *nodes)), *values)
        if any(value.type is not REAL for value in values):
            raise BuildError("the arguments of this function must be all real or all integer; write 0.0 for 0")
        return elementwise(machine, REAL, partial(on_reals, graph), *values)

    return intrinsic


def rounding(function: OnNodes, default: Type) -> Callable[..., Value]:
    def intrinsic(machine: Machine, value: Value, kind: Value | None = None) -> Value:
        graph = machine.graph
        type_ = type_of_kind(machine, default, kind)
        rounded = elementwise(machine, type_, partial(function, graph), require(value, REAL))
        return rounded if type_ is REAL else elementwise(machine, type_, partial(checked, graph, type_), rounded)

    return intrinsic


def conversion(default: Type) -> Callable[..., Value]:
    def intrinsic(machine: Machine, value: Value, kind: Value | None = None) -> Value:
        wider(value)
        return convert(machine, value, type_of_kind(machine, default, kind))

    return intrinsic


def type_of_kind(machine: Machine, default: Type, kind: Value | None) -> Type:
    return default if kind is None else of_kind(default, known_integer(machine, kind, "a kind"))


def operation(name: str) -> OnNodes:
    return lambda graph, *nodes: graph.apply(name, *nodes)


def of_constants(name: str, function: Callable[[float], float]) -> OnNodes:
    """For a function that the graph lacks."""

    def on_nodes(graph: Graph, x: int) -> int:
        number = graph.value_of(x)
        if number is None:
            raise Unsupported(f"`{name}` of a value that is known only in a run")
        try:
            return graph.constant(function(number))
        except (ValueError, OverflowError):
            raise Unsupported(f"`{name}` of {number:g}") from None

    return on_nodes


def log10(graph: Graph, x: int) -> int:
    if (number := graph.value_of(x)) is not None and number > 0:
        return graph.constant(math.log10(number))  # exact at powers of 10
    return graph.apply("divide", graph.apply("log", x), graph.constant(math.log(10)))


def hypot(graph: Graph, x: int, y: int) -> int:
    return graph.apply("sqrt", graph.apply("add", graph.apply("multiply", x, x), graph.apply("multiply", y, y)))


def is_nan(graph: Graph, x: int) -> int:
    return graph.logical_not(graph.apply("equal", x, x))


def is_finite(graph: Graph, x: int) -> int:
    return graph.apply("equal", graph.apply("subtract", x, x), graph.constant(0))


def nearest_whole(graph: Graph, x: int) -> int:
    """Halves go away from zero."""
    half = graph.constant(BELOW_HALF)
    upward = graph.apply("floor", graph.apply("add", x, half))
    downward = graph.ceiling(graph.apply("subtract", x, half))
    return graph.where(graph.apply("less", x, graph.constant(0)), downward, upward)


def least(graph: Graph, *nodes: int) -> int:
    return functools.reduce(graph.minimum, nodes)


def greatest(graph: Graph, *nodes: int) -> int:
    return functools.reduce(graph.maximum, nodes)


def positive_difference(graph: Graph, x: int, y: int) -> int:
    return graph.maximum(graph.apply("subtract", x, y), graph.constant(0))


def integer_sign(graph: Graph, a: int, b: int) -> int:
    size = graph.absolute(a)
    return graph.where(graph.apply("less", b, graph.constant(0)), graph.apply("negative", size), size)


def real_sign(graph: Graph, a: int, b: int) -> int:
    """A negative zero counts as negative."""
    is_negative_zero = graph.apply("equal", graph.apply("divide", graph.constant(1), b), graph.constant(-math.inf))
    is_negative = graph.logical_or(graph.apply("less", b, graph.constant(0)), is_negative_zero)
    size = graph.absolute(a)
    return graph.where(is_negative, graph.apply("negative", size), size)


def _remainder(graph: Graph, a: int, p: int, is_negative: int) -> int:
    """What is left of a by multiples of p, on the side of 0 that `is_negative` names. A zero has that sign too."""
    if graph.value_of(p) == 0:
        raise Unsupported("the remainder of a division by 0")
    size = graph.absolute(p)

    def above_zero(dividend: int) -> int:
        number = graph.value_of(dividend)
        divisor = graph.value_of(size)
        if number is not None and divisor is not None:
            return graph.constant(number % divisor)  # exact
        multiple = graph.apply("floor", graph.apply("divide", dividend, size))
        return graph.apply("subtract", dividend, graph.apply("multiply", multiple, size))

    return graph.where(is_negative, graph.apply("negative", above_zero(graph.apply("negative", a))), above_zero(a))


def mod(graph: Graph, a: int, p: int) -> int:
    """Has the sign of a."""
    return _remainder(graph, a, p, graph.apply("less", a, graph.constant(0)))


def modulo(graph: Graph, a: int, p: int) -> int:
    """Has the sign of p."""
    return _remainder(graph, a, p, graph.apply("less", p, graph.constant(0)))


def merge(machine: Machine, tsource: Value, fsource: Value, mask: Value) -> Value:
    if tsource.type is not fsource.type:
        raise BuildError(f"`merge` needs two values of one type, not {tsource.type.name} and {fsource.type.name}")
    return choose(machine, mask, tsource, fsource)
