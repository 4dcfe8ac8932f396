"""Inlines calls of functions and subroutines."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import (
    arithmetic,
    declarations,
    expressions,
    intrinsics,
    refusals,
    scopes,
    statements,
)
from planktune.models.compiler.fortran.allocation import Allocatable
from planktune.models.compiler.fortran.outline import Outline, outline_of
from planktune.models.compiler.fortran.parsing import Syntax, kind, name_of
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import LOGICAL, Shape, Type, Value, Variable, scalar

MOST_DEPTH = 40  # of calls within calls
RANDOM = {"random_number", "random_seed", "random_init", "rand", "ran", "irand", "srand"}


class Actuals(NamedTuple):
    """The arguments of a call, as they are written."""

    positional: list[scopes.Argument]
    keywords: dict[str, scopes.Argument]

    def matched(self, routine: str, names: list[str], optional: set[str]) -> dict[str, scopes.Argument]:
        """By the names of the dummies, without those that are absent."""
        if len(self.positional) > len(names):
            raise BuildError(f"`{routine}` is given {len(self.positional)} arguments, but takes {len(names)}")
        arguments = dict(zip(names, self.positional, strict=False))
        for name, argument in self.keywords.items():
            if name not in names:
                raise refusals.no_such(f"`{routine}` has no argument `{name}`", name, names)
            if name in arguments:
                raise BuildError(f"the argument `{name}` of `{routine}` is given twice")
            arguments[name] = argument
        for name in names:
            if name not in arguments and name not in optional:
                raise BuildError(f"`{routine}` needs its argument `{name}`")
            if name not in optional and isinstance(absent := arguments[name], scopes.Absent):
                raise expressions.not_data(absent.name, absent)
        return {name: argument for name, argument in arguments.items() if not isinstance(argument, scopes.Absent)}

    def for_procedure(self, outline: Outline) -> dict[str, scopes.Argument]:
        optional = {name for name in outline.dummies if "optional" in outline.declarations[name].attributes}
        return self.matched(outline.name, outline.dummies, optional)


def _actuals(scope: scopes.Scope, nodes: list[Syntax]) -> Actuals:
    actuals = Actuals([], {})
    for node in nodes:
        if kind(node) in ("Actual_Arg_Spec", "Component_Spec"):
            keyword = name_of(node.items[0])
            if keyword in actuals.keywords:
                raise BuildError(f"the argument `{keyword}` is given twice")
            actuals.keywords[keyword] = _actual(scope, node.items[1])
        elif actuals.keywords:
            raise BuildError("an argument with no keyword follows one that has one")
        else:
            actuals.positional.append(_actual(scope, node))
    return actuals


def _actual(scope: scopes.Scope, node: Syntax) -> scopes.Argument:
    return scope.resolve(name_of(node)) if kind(node) == "Name" else expressions.operand(scope, node)


def data(name: str, argument: scopes.Argument) -> Value | Variable:
    if not isinstance(argument, Value | Variable):
        raise expressions.not_data(name, argument)
    return argument


def function(scope: scopes.Scope, name: str, nodes: list[Syntax]) -> Value:
    """The value of `name(...)`, where that is no array."""
    callee = scope.find(name)
    if callee is None or isinstance(callee, scopes.Intrinsic):
        return _intrinsic(scope, callee.name if callee else name, nodes)
    if isinstance(callee, Type):
        return _construct(scope, callee, _actuals(scope, nodes))
    if not isinstance(callee, scopes.Procedure | scopes.Generic):
        raise expressions.not_data(name, callee)
    result = _call(scope, callee, _actuals(scope, nodes))
    if result is None:
        raise BuildError(f"`{name}` is a subroutine, and needs `call`")
    return result


def subroutine(scope: scopes.Scope, name: str, nodes: list[Syntax]) -> None:
    callee = scope.find(name)
    if callee is None and name in RANDOM:
        raise refusals.random_numbers(name)
    if callee is None and name in ("abort", "exit"):
        raise refusals.stop()
    if not isinstance(callee, scopes.Procedure | scopes.Generic):
        raise Unsupported(f"a call of the external routine `{name}`")
    if _call(scope, callee, _actuals(scope, nodes)) is not None:
        raise BuildError(f"`{name}` is a function, and cannot follow `call`")


def _intrinsic(scope: scopes.Scope, name: str, nodes: list[Syntax]) -> Value:
    machine = scope.machine
    if name in RANDOM:
        raise refusals.random_numbers(name)
    subject = scope.find(name_of(nodes[0])) if len(nodes) == 1 and kind(nodes[0]) == "Name" else None
    if name == "present" and subject is not None:
        return scalar(LOGICAL, machine.graph.constant(not isinstance(subject, scopes.Absent)))
    if name == "allocated" and isinstance(subject, Allocatable):
        return scalar(LOGICAL, machine.graph.constant(subject.current is not None))
    if name not in intrinsics.FUNCTIONS:
        if intrinsics.exists(name) or scope.implicit_rule(name) is not None:
            raise Unsupported(f"the function `{name}`")
        raise scope.undeclared(name)
    actuals = _actuals(scope, nodes)
    intrinsic = intrinsics.FUNCTIONS[name]
    names = intrinsic.names(len(nodes))
    if extra := actuals.keywords.keys() & {"kind", "back", "radix"} - set(names):
        raise Unsupported(f"`{name}` with the argument `{min(extra)}`")
    arguments = actuals.matched(name, names, set(names[intrinsic.required :]))
    operands = [data(dummy, arguments[dummy]) if dummy in arguments else None for dummy in names]
    if not intrinsic.is_inquiry:
        operands = [None if operand is None else machine.load(operand) for operand in operands]
    return intrinsic.function(machine, *operands)


def _construct(scope: scopes.Scope, type_: Type, actuals: Actuals) -> Value:
    machine = scope.machine
    nodes = np.array(type_.defaults, dtype=object)
    components = type_.components
    optional = {name for name, component in components.items() if None not in nodes[component.offsets.ravel()]}
    for name, argument in actuals.matched(type_.name, list(components), optional).items():
        component = components[name]
        shape = component.offsets.shape[: len(component.lower)]
        value = expressions.conformed(machine, machine.load(data(name, argument)), component.type, shape)
        nodes[component.offsets.ravel()] = value.nodes.ravel()
    return Value(type_, nodes.astype(np.int64))


def _call(scope: scopes.Scope, callee: scopes.Procedure | scopes.Generic, actuals: Actuals) -> Value | None:
    procedure = _specific(callee, actuals) if isinstance(callee, scopes.Generic) else callee
    outline = outline_of(scope.machine, procedure.unit)
    arguments = actuals.for_procedure(outline)
    if outline.elemental:
        shape = arithmetic.common_shape(*(data(name, argument).shape for name, argument in arguments.items()))
        if shape:
            return _on_elements(procedure, arguments, shape)
    return inline(procedure, arguments)


def _specific(generic: scopes.Generic, actuals: Actuals) -> scopes.Procedure:
    """The one that takes these arguments. An elemental procedure yields to another."""
    host = generic.host
    candidates: dict[bool, list[scopes.Procedure]] = {False: [], True: []}
    for name in generic.specifics:
        procedure = scopes.Procedure(host.outline.procedures[name], host) if name == generic.name else host.find(name)
        if not isinstance(procedure, scopes.Procedure):
            raise Unsupported(f"the external routine `{name}`")
        outline = outline_of(host.machine, procedure.unit)
        if _accepts(procedure.host.inner(outline), actuals):
            candidates[outline.elemental].append(procedure)
    fitting = candidates[False] or candidates[True]
    if len(fitting) != 1:
        raise Unsupported(f"a call of `{generic.name}` that does not fit exactly one of its procedures")
    return fitting[0]


def _accepts(scope: scopes.Scope, actuals: Actuals) -> bool:
    outline = scope.outline
    try:
        arguments = actuals.for_procedure(outline)
    except Unsupported:
        raise
    except BuildError:
        return False
    for name, argument in arguments.items():
        declaration = outline.declarations[name]
        operand = data(name, argument)
        if operand.type is not declarations.declared_type(scope, name, declaration):
            return False
        if not outline.elemental and len(operand.shape) != declarations.rank(declaration):
            return False
    return True


def _on_elements(procedure: scopes.Procedure, arguments: dict[str, scopes.Argument], shape: Shape) -> Value | None:
    if not math.prod(shape):
        raise Unsupported("an elemental procedure on an empty array")
    procedure.host.machine.expect_statements(math.prod(shape))
    results = []
    for index in np.ndindex(*reversed(shape)):
        elements = {name: _element(data(name, argument), index[::-1]) for name, argument in arguments.items()}
        if (result := inline(procedure, dict(elements))) is not None:
            results.append(result)
    if not results:
        return None
    type_ = results[0].type
    return Value(type_, np.array([result.nodes for result in results]).reshape(shape + type_.axis, order="F"))


def _element(operand: Value | Variable, index: Shape) -> Value | Variable:
    if not operand.shape:
        return operand
    if isinstance(operand, Value):
        return Value(operand.type, np.asarray(operand.nodes[index]))
    return operand._replace(cells=np.asarray(operand.cells[index]), lower=())


def enter(procedure: scopes.Procedure, arguments: dict[str, scopes.Argument]) -> scopes.Scope:
    """The scope of one call, with its variables in place. `arguments` lacks those that are absent."""
    machine = procedure.host.machine
    outline = outline_of(machine, procedure.unit)
    scope = procedure.host.inner(outline)
    scope.arguments = {name: arguments.get(name, scopes.Absent(name)) for name in outline.dummies}
    statements.declare_variables(scope)
    dummies = {name: dummy for name in outline.dummies if isinstance(dummy := scope.find(name), Variable)}
    for name, dummy in dummies.items():
        if "intent(out)" in outline.declarations[name].attributes:
            cells = set(dummy.cells.ravel().tolist())
            for other in dummies.values():
                if other is not dummy and not cells.isdisjoint(other.cells.ravel().tolist()):
                    raise Unsupported(f"one variable as both `{name}` and `{other.name}` of `{outline.name}`")
            machine.clear(dummy)
    return scope


def inline(procedure: scopes.Procedure, arguments: dict[str, scopes.Argument]) -> Value | None:
    """Runs it, and gives a function's result."""
    machine = procedure.host.machine
    if sum(target.jump == "return" for target in machine.targets) >= MOST_DEPTH:
        raise Unsupported(f"calls within calls, more than {MOST_DEPTH} deep")
    machine.count_statement()
    return run(enter(procedure, arguments))


def run(scope: scopes.Scope) -> Value | None:
    """Runs a procedure that has been entered."""
    machine = scope.machine
    line = machine.line
    machine.open("return")
    statements.execute_all(scope, scope.outline.body)
    machine.close()
    machine.move_to(line)
    name = scope.outline.result
    result = machine.load(data(name, scope.resolve(name))) if name else None
    scope.end()
    return result
