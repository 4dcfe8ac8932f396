"""Works out expressions."""

from __future__ import annotations

import math

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import arithmetic, calls, declarations, designators, scopes
from planktune.models.compiler.fortran.allocation import Allocatable
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.parsing import Syntax, kind, listed, name_of, quoted
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import (
    INTEGER,
    LOGICAL,
    REAL,
    Access,
    Shape,
    Type,
    Value,
    Variable,
    described,
    in_sequence,
    scalar,
)

BINARY = {"Mult_Operand", "Add_Operand", "Level_2_Expr", "Level_4_Expr", "Or_Operand", "Equiv_Operand", "Level_5_Expr"}
UNARY = {"Level_2_Unary_Expr", "And_Operand"}
# `name(...)`. Without the declarations, fparser cannot tell these apart.
REFERENCES = {"Part_Ref", "Function_Reference", "Intrinsic_Function_Reference", "Structure_Constructor"}
COMPONENTS = {"Data_Ref", "Proc_Component_Ref", "Procedure_Designator"}  # `a%b`, likewise
LITERALS = {
    **dict.fromkeys(("Real_Literal_Constant", "Signed_Real_Literal_Constant"), REAL),
    **dict.fromkeys(("Int_Literal_Constant", "Signed_Int_Literal_Constant"), INTEGER),
    "Logical_Literal_Constant": LOGICAL,
}


def evaluate(scope: scopes.Scope, node: Syntax) -> Value:
    return scope.machine.load(operand(scope, node))


def operand(scope: scopes.Scope, node: Syntax) -> Value | Variable:
    """The variable, if the expression is one, and else its value."""
    rule = kind(node)
    if rule == "Name" or rule in COMPONENTS:
        return designators.designate(scope, node)
    if rule in BINARY:
        left, symbol, right = node.items
        return arithmetic.binary(scope.machine, symbol, evaluate(scope, left), evaluate(scope, right))
    if rule in LITERALS:
        return _literal(scope, LITERALS[rule], *node.items)
    if rule in REFERENCES and kind(node.items[0]) != "Procedure_Designator":
        name = name_of(node.items[0])
        if isinstance(scope.find(name), Variable | Allocatable):
            return designators.designate(scope, node)
        return calls.function(scope, name, listed(node.items[1]))
    if rule == "Parenthesis":
        return evaluate(scope, node.items[1])
    if rule in UNARY:
        return arithmetic.unary(scope.machine, node.items[0], evaluate(scope, node.items[1]))
    if rule == "Array_Constructor":
        contents = node.items[1]
        if kind(contents) == "Ac_Spec":
            return sequence(scope, listed(contents.items[1]), declarations.specified_type(scope, contents.items[0]))
        return sequence(scope, listed(contents))
    raise Unsupported(quoted(node))


def known(scope: scopes.Scope, node: Syntax, role: str) -> int:
    """An integer that does not depend on the run."""
    return arithmetic.known_integer(scope.machine, evaluate(scope, node), role)


def condition(scope: scopes.Scope, node: Syntax) -> int:
    return arithmetic.single(evaluate(scope, node), LOGICAL)


def steps(first: int, last: int, stride: int = 1) -> range:
    if stride == 0:
        raise BuildError("a step may not be 0")
    return range(first, last + (1 if stride > 0 else -1), stride)


def loop_range(scope: scopes.Scope, limits: list[Syntax]) -> range:
    indices = steps(*(known(scope, limit, "a limit of a loop") for limit in limits if limit is not None))
    scope.machine.expect_statements(len(indices))
    return indices


def with_indices(scope: scopes.Scope, indices: dict[str, int]) -> scopes.Scope:
    """The scope of one pass of an implied do, a `forall` or a `do concurrent`."""
    machine = scope.machine
    machine.count_statement()
    inner = scope.inner()
    for name, index in indices.items():
        outer = scope.find(name)
        type_ = outer.type if isinstance(outer, Variable) and outer.type.is_integer else INTEGER
        inner.entities[name] = machine.hold(scalar(type_, machine.graph.constant(index)), name, Access.CONSTANT)
    return inner


def conformed(machine: Machine, value: Value, type_: Type, shape: Shape) -> Value:
    """The value as it is assigned to a variable of this type and shape."""
    if value.type is type_ and value.shape == shape:
        return value
    if value.shape and value.shape != shape:
        expected = f"an array of shape ({', '.join(map(str, shape))})" if shape else "a single value"
        raise machine.fault(f"{expected} is given {described(value)}")
    machine.count_elements(math.prod(shape))
    return Value(type_, np.broadcast_to(arithmetic.convert(machine, value, type_).nodes, shape + type_.axis))


def not_data(name: str, entity: scopes.Entity) -> BuildError:
    if isinstance(entity, scopes.Foreign):
        return Unsupported(entity.description)
    if isinstance(entity, scopes.Absent):
        return Unsupported(f"a use of the optional argument `{name}`, where it is absent")
    return BuildError(f"`{name}` is not a variable")


def _literal(scope: scopes.Scope, type_: Type, text: str, kind_: str | None) -> Value:
    graph = scope.machine.graph
    if kind_ is not None and kind_.isdigit():
        type_ = arithmetic.of_kind(type_, int(kind_))
    elif kind_ is not None:
        variable = scope.resolve(kind_.lower())
        if not isinstance(variable, Variable):
            raise not_data(kind_, variable)
        type_ = arithmetic.of_kind(
            type_, arithmetic.known_integer(scope.machine, scope.machine.load(variable), "a kind")
        )
    if type_ is LOGICAL:
        return scalar(LOGICAL, graph.constant(text.upper() == ".TRUE."))
    number = float(text.upper().replace("D", "E").replace(" ", ""))
    if math.isinf(number):
        raise BuildError(f"the number {text} is too large")
    return scalar(type_, graph.constant(number) if type_ is REAL else arithmetic.whole(graph, number, type_))


def sequence(scope: scopes.Scope, items: list[Syntax], type_: Type | None = None) -> Value:
    """The items of an array constructor or a DATA statement, as one array."""
    values = _items(scope, items)
    if type_ is not None:
        values = [arithmetic.convert(scope.machine, value, type_) for value in values]
    elif values:
        type_ = values[0].type
    else:
        raise Unsupported("an empty array with no type")
    for value in values:
        if value.type is not type_:
            raise BuildError(f"the elements of an array must have one type, not {type_.name} and {value.type.name}")
    empty = np.empty((0, *type_.axis), dtype=np.int64)
    return Value(type_, np.concatenate([empty, *(in_sequence(value.nodes, type_) for value in values)]))


def _items(scope: scopes.Scope, items: list[Syntax]) -> list[Value]:
    values = []
    for item in items:
        if kind(item) == "Ac_Implied_Do":
            name, limits = item.items[1].items
            for index in loop_range(scope, limits):
                values += _items(with_indices(scope, {name_of(name): index}), listed(item.items[0]))
        elif kind(item) == "Data_Stmt_Value":
            count = known(scope, item.items[0], "a count")
            scope.machine.count_elements(count)
            values += [evaluate(scope, item.items[1])] * count
        else:
            values.append(evaluate(scope, item))
    return values
