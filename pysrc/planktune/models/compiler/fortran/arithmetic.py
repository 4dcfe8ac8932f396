"""Fortran's operators and conversions, on nodes. An integer is a double that holds a whole number."""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import INTEGER, LOGICAL, LONG, REAL, Shape, Type, Value, described, scalar
from planktune.models.compiler.graph import Graph

# Single precision is raised to double.
KINDS = {"real": {4: REAL, 8: REAL}, "integer": {4: INTEGER, 8: LONG}, "logical": {4: LOGICAL}}
LARGEST = {INTEGER: 2**31 - 1, LONG: 2**53 - 1}  # of LONG, what a double holds exactly
ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SYMBOLS = {".LT.": "<", ".LE.": "<=", ".GT.": ">", ".GE.": ">=", ".EQ.": "==", ".NE.": "/="}
RELATIONS: dict[str, Callable[[Graph, int, int], int]] = {
    "<": lambda graph, a, b: graph.apply("less", a, b),
    "<=": lambda graph, a, b: graph.apply("less_equal", a, b),
    ">": lambda graph, a, b: graph.apply("less", b, a),
    ">=": lambda graph, a, b: graph.apply("less_equal", b, a),
    "==": lambda graph, a, b: graph.apply("equal", a, b),
    "/=": lambda graph, a, b: graph.logical_not(graph.apply("equal", a, b)),
}
CONNECTIVES: dict[str, Callable[[Graph, int, int], int]] = {
    ".AND.": Graph.logical_and,
    ".OR.": Graph.logical_or,
    ".EQV.": lambda graph, a, b: graph.where(a, b, graph.logical_not(b)),
    ".NEQV.": lambda graph, a, b: graph.where(a, graph.logical_not(b), b),
}


def of_kind(type_: Type, number: int) -> Type:
    """`type_` is REAL, INTEGER or LOGICAL."""
    if number not in KINDS[type_.name]:
        raise Unsupported(f"the type {type_.name}({number})")
    return KINDS[type_.name][number]


def common_shape(*shapes: Shape) -> Shape:
    """That of the arrays among them, which must agree."""
    arrays = list(dict.fromkeys(shape for shape in shapes if shape))
    if len(arrays) > 1:
        first, second = (", ".join(map(str, shape)) for shape in arrays[:2])
        raise BuildError(f"arrays of the shapes ({first}) and ({second}) do not match")
    return arrays[0] if arrays else ()


def elementwise(machine: Machine, type_: Type, function: Callable[..., int], *values: Value) -> Value:
    """Applies a function of nodes to values of intrinsic types."""
    if not any(value.nodes.ndim for value in values):
        return Value(type_, np.array(function(*[value.nodes.item() for value in values])))
    shape = common_shape(*(value.shape for value in values))
    machine.count_elements(math.prod(shape))
    columns = [np.broadcast_to(value.nodes, shape).ravel().tolist() for value in values]
    return Value(type_, np.array(list(map(function, *columns)), dtype=np.int64).reshape(shape))


def choose(machine: Machine, mask: Value, chosen: Value, other: Value) -> Value:
    """`merge`, for any type."""
    type_ = chosen.type
    shape = common_shape(require(mask, LOGICAL).shape, chosen.shape, other.shape) + type_.axis
    arrays = (mask.nodes[..., None] if type_.axis else mask.nodes, chosen.nodes, other.nodes)
    parts = [Value(REAL, np.broadcast_to(array, shape)) for array in arrays]
    return elementwise(machine, type_, machine.graph.where, *parts)


def require(value: Value, type_: Type) -> Value:
    """INTEGER stands for either kind."""
    if value.type is not type_ and not (type_ is INTEGER and value.type is LONG):
        raise BuildError(f"this needs a value of the type {type_.name}, not {value.type.name}")
    return value


def single(value: Value, type_: Type) -> int:
    """The node of a scalar."""
    if require(value, type_).shape:
        raise BuildError(f"this needs a single value, not {described(value)}")
    return value.nodes.item()


def known_integer(machine: Machine, value: Value, role: str) -> int:
    if value.type is REAL:  # gfortran takes some of these
        raise Unsupported(f"{role} that is real")
    number = machine.graph.value_of(single(value, INTEGER))
    if number is None:
        raise Unsupported(f"{role} that is known only in a run")
    return int(number)


def known_integers(machine: Machine, value: Value, role: str) -> list[int]:
    if len(value.shape) != 1:
        raise BuildError(f"{role} must have one dimension, but is {described(value)}")
    return [known_integer(machine, scalar(value.type, node), role) for node in value.nodes.tolist()]


def whole(graph: Graph, number: float, type_: Type = INTEGER) -> int:
    """The node of an integer constant."""
    if not abs(number) <= LARGEST[type_]:
        raise Unsupported(f"an integer beyond {LARGEST[type_]:,}")
    return graph.constant(int(number))


def checked(graph: Graph, type_: Type, node: int) -> int:
    """The node of an integer result."""
    number = graph.value_of(node)
    return node if number is None else whole(graph, number, type_)


def integer(machine: Machine, number: int) -> Value:
    return scalar(INTEGER, whole(machine.graph, number))


def integers(machine: Machine, numbers: Shape) -> Value:
    return Value(INTEGER, np.array([whole(machine.graph, number) for number in numbers], dtype=np.int64))


def wider(*values: Value) -> Type:
    """The type of arithmetic on these values."""
    types = [value.type for value in values]
    for type_ in types:
        if not type_.is_number:
            raise BuildError(f"this needs a number, not a value of the type {type_.name}")
    if REAL in types:
        return REAL
    return LONG if LONG in types else INTEGER


def convert(machine: Machine, value: Value, type_: Type) -> Value:
    """As an assignment does."""
    graph = machine.graph
    if value.type is type_:
        return value
    if not (value.type.is_number and type_.is_number):
        refusal = Unsupported if {value.type, type_} <= {LOGICAL, INTEGER, LONG} else BuildError  # gfortran mixes these
        raise refusal(f"a value of the type {value.type.name} where {type_.name} is needed")
    if type_ is REAL:
        return elementwise(machine, REAL, partial(_as_real, graph), value)
    if value.type is REAL:
        value = elementwise(machine, type_, graph.truncate, value)
    return elementwise(machine, type_, partial(checked, graph, type_), value)


def _as_real(graph: Graph, node: int) -> int:
    """An integer has no negative zero, which adding 0 removes."""
    return node if graph.value_of(node) is not None else graph.apply("add", node, graph.constant(0))


def unary(machine: Machine, symbol: str, value: Value) -> Value:
    graph = machine.graph
    if symbol == ".NOT.":
        return elementwise(machine, LOGICAL, graph.logical_not, require(value, LOGICAL))
    if symbol not in ("+", "-"):
        raise Unsupported(f"the operator {symbol}")
    if wider(value).is_integer:
        return binary(machine, symbol, integer(machine, 0), value)
    return value if symbol == "+" else elementwise(machine, REAL, partial(graph.apply, "negative"), value)


def binary(machine: Machine, symbol: str, left: Value, right: Value) -> Value:
    graph = machine.graph
    symbol = SYMBOLS.get(symbol, symbol)
    if symbol in CONNECTIVES:
        connective = partial(CONNECTIVES[symbol], graph)
        return elementwise(machine, LOGICAL, connective, require(left, LOGICAL), require(right, LOGICAL))
    if symbol not in ARITHMETIC and symbol not in RELATIONS and symbol != "**":
        raise Unsupported(f"the operator {symbol}")
    type_ = wider(left, right)
    if symbol in RELATIONS:
        return elementwise(machine, LOGICAL, partial(RELATIONS[symbol], graph), left, right)
    if type_ is REAL:
        left = convert(machine, left, REAL)
        right = convert(machine, right, REAL)
    return elementwise(machine, type_, operation(graph, symbol, type_), left, right)


def operation(graph: Graph, symbol: str, type_: Type) -> Callable[[int, int], int]:
    """An arithmetic operator on the nodes of two numbers of this type."""
    if type_ is REAL:
        return graph.power if symbol == "**" else partial(graph.apply, ARITHMETIC[symbol])
    if symbol == "**":
        return partial(_integer_power, graph, type_)
    if symbol == "/":
        return partial(_quotient, graph, type_)
    return partial(_exact, graph, type_, symbol)


def _exact(graph: Graph, type_: Type, symbol: str, a: int, b: int) -> int:
    first = graph.value_of(a)
    second = graph.value_of(b)
    if first is None or second is None:
        if symbol == "*":
            _refuse_if_long(type_)
        return graph.apply(ARITHMETIC[symbol], a, b)
    return whole(graph, EXACT[symbol](first, second), type_)


def _refuse_if_long(type_: Type) -> None:
    """A double might not hold the result exactly."""
    if type_ is LONG:
        raise Unsupported("a product of long integers that is known only in a run")


def _quotient(graph: Graph, type_: Type, a: int, b: int) -> int:
    if graph.value_of(b) == 0:
        raise Unsupported("an integer division by 0")
    return checked(graph, type_, graph.truncate(graph.apply("divide", a, b)))


def _integer_power(graph: Graph, type_: Type, base: int, exponent: int) -> int:
    count = graph.value_of(exponent)
    number = graph.value_of(base)
    if number == 0 and count is not None and count < 0:
        raise Unsupported("an integer division by 0")
    if number is None or count is None:
        _refuse_if_long(type_)
    power = graph.power(base, exponent)
    if count is not None and count >= 0:
        return checked(graph, type_, power)
    # A negative power of a base beyond 1 is at most 1/2, and gives 0. The rest is rounded, as powers are inexact.
    size = graph.apply("floor", graph.apply("add", graph.absolute(power), graph.constant(0.25)))
    negative = graph.apply("less", power, graph.constant(0))
    return checked(graph, type_, graph.where(negative, graph.apply("negative", size), size))
