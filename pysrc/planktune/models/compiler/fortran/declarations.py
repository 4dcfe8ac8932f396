"""Turns declarations into types and variables."""

from __future__ import annotations

import math

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import arithmetic, expressions, scopes
from planktune.models.compiler.fortran.allocation import Allocatable
from planktune.models.compiler.fortran.outline import ATTRIBUTES, Declaration, outline_of
from planktune.models.compiler.fortran.parsing import Syntax, kind, line_of, listed, name_of, quoted
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import (
    INTEGER,
    LOGICAL,
    REAL,
    Access,
    Component,
    Shape,
    Type,
    Value,
    Variable,
    described,
    in_sequence,
)

DEFAULTS = {"REAL": REAL, "DOUBLE PRECISION": REAL, "INTEGER": INTEGER, "LOGICAL": LOGICAL}


def specified_type(scope: scopes.Scope, specification: Syntax) -> Type:
    if kind(specification) == "Declaration_Type_Spec" and specification.items[0] == "TYPE":
        name = name_of(specification.items[1])
        type_ = scope.find(name)
        if type_ is None:
            raise scope.undeclared(name)
        if isinstance(type_, Type):
            return type_
    if kind(specification) != "Intrinsic_Type_Spec" or specification.items[0] not in DEFAULTS:
        raise Unsupported(f"the type {quoted(specification)}")
    word, selector = specification.items
    if selector is None:
        return DEFAULTS[word]
    return arithmetic.of_kind(DEFAULTS[word], expressions.known(scope, selector.items[1], "a kind"))


def declared_type(scope: scopes.Scope, name: str, declaration: Declaration) -> Type:
    specification = declaration.type or scope.implicit_rule(name)
    if specification is None:
        raise BuildError(f"`{name}` is given no type")
    if isinstance(specification, str):
        return INTEGER if name[0] in "ijklmn" else REAL
    return specified_type(scope, specification)


def rank(declaration: Declaration) -> int:
    if kind(declaration.dimensions) == "Assumed_Size_Spec":
        return len(listed(declaration.dimensions.items[0])) + 1
    return len(listed(declaration.dimensions))


def bounds(scope: scopes.Scope, dimensions: Syntax, given: Shape | None = None) -> tuple[Shape, Shape]:
    """The lower bounds and the shape. What is left open follows from the `given` shape."""

    def bound(expression: Syntax) -> int:
        return 1 if expression is None else expressions.known(scope, expression, "a bound of an array")

    is_assumed_size = kind(dimensions) == "Assumed_Size_Spec"
    specifications = listed(dimensions.items[0] if is_assumed_size else dimensions)
    lower = [bound(specification.items[0]) for specification in specifications]
    is_explicit = all(kind(axis) in ("Explicit_Shape_Spec", "Allocate_Shape_Spec") for axis in specifications)
    if given is None and (is_assumed_size or not is_explicit):
        raise BuildError("this array needs its size")
    if given is not None and not is_explicit:
        return tuple(lower), given
    shape = [max(bound(axis.items[1]) - low + 1, 0) for axis, low in zip(specifications, lower, strict=True)]
    if given is not None and is_assumed_size:
        lower.append(bound(dimensions.items[1]))
        shape.append(math.prod(given) // max(math.prod(shape), 1))
    return tuple(lower), tuple(shape)


def declare(scope: scopes.Scope, name: str, declaration: Declaration) -> scopes.Entity:
    machine = scope.machine
    attributes = declaration.attributes
    argument = scope.arguments.get(name)
    call_line = machine.line
    machine.move_to(declaration.line)
    if "intrinsic" in attributes:
        return scopes.Intrinsic(name)
    if isinstance(argument, scopes.Absent):
        return scopes.Absent(name)
    if isinstance(argument, scopes.Procedure) and "external" in attributes:
        return argument
    if "enumerator" in attributes:
        return machine.hold(_enumerator(scope, declaration), name, Access.CONSTANT)
    if "external" in attributes:
        return scopes.Foreign(f"the external routine `{name}`")
    if others := attributes - ATTRIBUTES:
        raise Unsupported(f"the {min(others)} variable `{name}`")
    if argument is None and declaration.type is not None and declaration.type.items[0] == "CHARACTER":
        return scopes.Foreign(f"the text `{name}`")
    type_ = declared_type(scope, name, declaration)
    is_saved = scope.host is None or "save" in attributes or (scope.outline.saves_all and name != scope.outline.result)
    if "allocatable" in attributes:
        if argument is not None or is_saved or not rank(declaration):
            raise Unsupported(f"the allocatable `{name}`, which is not a local array")
        number = machine.hold(arithmetic.integer(machine, 0), name, Access.FREE)
        scope.cells.append(number.cells)
        return Allocatable(machine, type_, rank(declaration), number, scope.cells)
    if isinstance(argument, Value | Variable):
        lower, shape = bounds(scope, declaration.dimensions, argument.shape)
        machine.move_to(call_line)
        return _dummy(scope, name, declaration, argument, type_, shape)._replace(lower=lower)
    if argument is not None:
        raise Unsupported(f"what is passed as `{name}`")

    if declaration.initial is not None:
        value, lower = _initial(scope, type_, declaration)
        access = Access.CONSTANT if "parameter" in attributes else Access.SAVED
        return machine.hold(value, name, access)._replace(lower=lower)
    lower, shape = bounds(scope, declaration.dimensions)
    cells = machine.allocate(type_, shape, name)
    scope.cells.append(cells)
    return Variable(type_, cells, name, Access.SAVED if is_saved else Access.FREE, lower)


def _enumerator(scope: scopes.Scope, declaration: Declaration) -> Value:
    start, distance = declaration.initial
    return arithmetic.integer(scope.machine, distance + (expressions.known(scope, start, "a value") if start else 0))


def _initial(scope: scopes.Scope, type_: Type, declaration: Declaration) -> tuple[Value, Shape]:
    """The value and its lower bounds."""
    machine = scope.machine
    if isinstance(declaration.initial, list):
        lower, shape = bounds(scope, declaration.dimensions)
        nodes = expressions.sequence(scope, declaration.initial, type_).nodes
        if len(nodes) != math.prod(shape):
            raise Unsupported("DATA with more or fewer values than its variable has")
        value = Value(type_, nodes.reshape(shape + type_.axis, order="F"))
    else:
        value = expressions.evaluate(scope, declaration.initial)
        lower, shape = bounds(scope, declaration.dimensions, value.shape)
    value = expressions.conformed(machine, value, type_, shape)
    if not type_.axis and any(machine.graph.value_of(node) is None for node in value.nodes.ravel().tolist()):
        raise BuildError("a value that is given in a declaration must be a constant")
    return value, lower


def _dummy(
    scope: scopes.Scope, name: str, declaration: Declaration, argument: Value | Variable, type_: Type, shape: Shape
) -> Variable:
    """The dummy argument, in the cells of the actual one."""
    machine = scope.machine
    attributes = declaration.attributes
    role = f"the argument `{name}` of `{scope.outline.name}`"
    if argument.type is not type_:
        raise BuildError(f"{role} must be of the type {type_.name}, not {argument.type.name}")
    if shape and not argument.shape and isinstance(argument, Variable) and argument.is_element:
        raise Unsupported(f"one element of an array as {role}, which is an array")
    if bool(shape) != bool(argument.shape) or len(shape) != rank(declaration):
        expected = f"an array of rank {rank(declaration)}" if rank(declaration) else "a single value"
        raise BuildError(f"{role} must be {expected}, not {described(argument)}")
    if math.prod(shape) > math.prod(argument.shape):
        raise BuildError(f"{role} needs {math.prod(shape)} elements, but is given {math.prod(argument.shape)}")

    if isinstance(argument, Value) or "value" in attributes:
        access = Access.FREE if "value" in attributes else Access.EXPRESSION
        argument = machine.hold(machine.load(argument), name, access)
        scope.cells.append(argument.cells)
    is_fixed = argument.access in (Access.INPUT, Access.CONSTANT, Access.EXPRESSION)
    if is_fixed and attributes & {"intent(out)", "intent(inout)"}:
        raise BuildError(f"{role} may be changed, so it cannot be {argument.access.value}")
    cells = argument.cells
    if shape != argument.shape:
        cells = in_sequence(cells, type_)[: math.prod(shape)].reshape(shape + type_.axis, order="F")
    if "intent(in)" in attributes:
        return Variable(type_, cells, name, Access.INPUT)
    return Variable(type_, cells, name if argument.access is Access.FREE else argument.name, argument.access)


def derived_type(scope: scopes.Scope, name: str, definition: Syntax) -> Type:
    machine = scope.machine
    head = definition.content[0]
    machine.move_to(line_of(head))
    if head.items[2] is not None or any(kind(attribute) != "Access_Spec" for attribute in listed(head.items[0])):
        raise Unsupported(quoted(head))
    components = {}
    defaults: list[int | None] = []
    for component, declaration in outline_of(machine, definition).declarations.items():
        machine.move_to(declaration.line)
        if declaration.attributes:
            raise Unsupported(f"the {min(declaration.attributes)} component `{component}`")
        type_ = specified_type(scope, declaration.type)
        lower, shape = bounds(scope, declaration.dimensions)
        machine.count_elements(math.prod(shape + type_.axis))
        start = len(defaults)
        if declaration.initial is None:
            defaults += (type_.defaults or (None,)) * math.prod(shape)
        else:
            defaults += _initial(scope, type_, declaration)[0].nodes.ravel().tolist()
        components[component] = Component(type_, np.arange(start, len(defaults)).reshape(shape + type_.axis), lower)
    if not defaults:
        raise Unsupported(f"the empty type `{name}`")
    return Type(f"type({name})", components=components, defaults=tuple(defaults), axis=(len(defaults),))
