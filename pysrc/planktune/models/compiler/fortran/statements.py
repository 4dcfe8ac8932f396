"""Runs statements and constructs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import (
    arithmetic,
    calls,
    declarations,
    designators,
    expressions,
    refusals,
    scopes,
)
from planktune.models.compiler.fortran.allocation import Allocatable
from planktune.models.compiler.fortran.machine import Machine, Target
from planktune.models.compiler.fortran.outline import outline_of
from planktune.models.compiler.fortran.parsing import Syntax, kind, line_of, listed, name_of, quoted
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import INTEGER, LOGICAL, Access, Value, Variable, scalar

MOST_UNCERTAIN_PASSES = 400  # of a loop that a run may have left already; the graph computes them all
INPUT_AND_OUTPUT = {
    f"{word}_Stmt" for word in ("Print", "Write", "Read", "Open", "Close", "Inquire", "Flush", "Rewind")
}

Clause = tuple[Syntax, list[Syntax]]  # a statement such as `else if`, and the block that follows it


def declare_variables(scope: scopes.Scope) -> None:
    """On entry, since the size of an array may follow from an argument that then changes."""
    for name, declaration in scope.outline.declarations.items():
        if "parameter" not in declaration.attributes:
            scope.find(name)


def execute_all(scope: scopes.Scope, block: list[Syntax]) -> None:
    for statement in block:
        if scope.machine.has_jumped:
            return
        execute(scope, statement)


def execute(scope: scopes.Scope, statement: Syntax) -> None:
    machine = scope.machine
    machine.move_to(line_of(statement))
    machine.count_statement()
    rule = kind(statement)
    if rule in CONSTRUCTS:
        name = _construct_name(statement)
        machine.open("leave", name)
        CONSTRUCTS[rule](scope, statement)
        machine.close()
        return
    match rule:
        case "Assignment_Stmt":
            _assign(scope, statement)
        case "If_Stmt":
            test, action = statement.items
            machine.branch(expressions.condition(scope, test), partial(execute, scope, action), _nothing)
        case "Call_Stmt" if kind(statement.items[0]) == "Name":
            calls.subroutine(scope, name_of(statement.items[0]), listed(statement.items[1]))
        case "Block_Nonlabel_Do_Construct" | "Block_Label_Do_Construct" | "Action_Term_Do_Construct":
            _loop(scope, statement)
        case "Where_Stmt" | "Where_Construct":
            _where(scope, statement, scalar(LOGICAL, machine.true))
        case "Forall_Stmt":
            _forall(scope, statement.items[0], statement.items[1:])
        case "Forall_Construct":
            _forall(scope, statement.content[0].items[1], statement.content[1:-1])
        case "Allocate_Stmt" if statement.items[0] is None and statement.items[2] is None:
            for allocation in listed(statement.items[1]):
                name, dimensions = allocation.items if kind(allocation) == "Allocation" else (statement, None)
                _allocatable(scope, name, is_allocated=False).allocate(*declarations.bounds(scope, dimensions))
        case "Deallocate_Stmt" if statement.items[1] is None:
            for name in listed(statement.items[0]):
                _allocatable(scope, name, is_allocated=True).deallocate()
        case "Exit_Stmt" | "Cycle_Stmt":
            word, name = statement.items
            machine.jump(_target(machine, word.lower(), name and name_of(name)))
        case "Return_Stmt" if statement.items[0] is None:
            machine.jump(_target(machine, "return", None))
        case "Stop_Stmt" | "Error_Stop_Stmt":
            raise refusals.stop()
        case "Continue_Stmt" | "Format_Stmt" | "Data_Stmt":
            pass
        case _:
            raise Unsupported("input or output" if rule in INPUT_AND_OUTPUT else quoted(statement))


def _nothing() -> None:
    pass


def _construct_name(construct: Syntax) -> str | None:
    name = construct.content[0].item.name
    return name and name.lower()


def _target(machine: Machine, jump: str, name: str | None) -> Target:
    for target in reversed(machine.targets):
        if target.jump == jump and name in (None, target.name):
            return target
        if target.jump == "leave" and jump == "exit" and name is not None and name == target.name:
            return target
        if target.jump == "return":
            break
    raise BuildError(f"this `{jump}` is not within {f'`{name}`' if name else 'a loop'}")


def _allocatable(scope: scopes.Scope, name: Syntax, is_allocated: bool) -> Allocatable:
    entity = scope.find(name_of(name))
    if not isinstance(entity, Allocatable) or (entity.current is not None) != is_allocated:
        raise Unsupported(f"this change to the allocation of {quoted(name)}")
    return entity


def _assign(scope: scopes.Scope, assignment: Syntax) -> None:
    machine = scope.machine
    left, _, right = assignment.items
    entity = scope.find(name_of(left)) if kind(left) == "Name" else None
    if isinstance(entity, Allocatable):
        operand = expressions.operand(scope, right)
        if operand.shape and (entity.current is None or entity.current.shape != operand.shape):
            entity.allocate(operand.lower if isinstance(operand, Variable) else (), operand.shape)
        variable = entity.variable
        value = expressions.conformed(machine, machine.load(operand), variable.type, variable.shape)
    else:
        variable, value = _sides(scope, assignment)
    machine.store(variable, value.nodes)


def _sides(scope: scopes.Scope, assignment: Syntax) -> tuple[Variable, Value]:
    left, _, right = assignment.items
    variable = designators.designate(scope, left)
    value = expressions.evaluate(scope, right)
    return variable, expressions.conformed(scope.machine, value, variable.type, variable.shape)


def _clauses(parts: list[Syntax], *heads: str) -> list[Clause]:
    """The first part is a head."""
    clauses: list[Clause] = []
    for part in parts:
        if not clauses or kind(part) in heads:
            clauses.append((part, []))
        else:
            clauses[-1][1].append(part)
    if any(kind(head) in ("Else_Stmt", "Elsewhere_Stmt") for head, _ in clauses[:-1]):
        raise BuildError("the `else` of this construct must be its last branch")
    return clauses


# Branches


def _first_that_holds(scope: scopes.Scope, clauses: list[Clause], test: Callable[[Syntax], int]) -> None:
    if not clauses:
        return
    (head, block), *rest = clauses
    scope.machine.move_to(line_of(head))
    scope.machine.branch(test(head), partial(execute_all, scope, block), partial(_first_that_holds, scope, rest, test))


def _if(scope: scopes.Scope, construct: Syntax) -> None:
    def test(head: Syntax) -> int:
        return scope.machine.true if kind(head) == "Else_Stmt" else expressions.condition(scope, head.items[0])

    _first_that_holds(scope, _clauses(construct.content[:-1], "Else_If_Stmt", "Else_Stmt"), test)


def _select_case(scope: scopes.Scope, construct: Syntax) -> None:
    machine = scope.machine
    graph = machine.graph
    selector = expressions.evaluate(scope, construct.content[0].items[0])
    type_ = LOGICAL if selector.type is LOGICAL else INTEGER
    node = arithmetic.single(selector, type_)

    def limit(expression: Syntax, default: float) -> float:
        if expression is None:
            return default
        number = graph.value_of(arithmetic.single(expressions.evaluate(scope, expression), type_))
        if number is None:
            raise BuildError("a `case` must be a constant")
        return number

    def intervals(head: Syntax) -> list[tuple[float, float]]:
        """There are none for `case default`."""
        ends = [
            case.items if kind(case) == "Case_Value_Range" else (case, case) for case in listed(head.items[0].items[0])
        ]
        return [(limit(low, -math.inf), limit(high, math.inf)) for low, high in ends]

    def lies_within(low: float, high: float) -> int:
        if low == high:
            return graph.apply("equal", node, graph.constant(low))
        above = machine.true if low == -math.inf else graph.apply("less_equal", graph.constant(low), node)
        below = machine.true if high == math.inf else graph.apply("less_equal", node, graph.constant(high))
        return graph.logical_and(above, below)

    def test(head: Syntax) -> int:
        matches = [lies_within(low, high) for low, high in intervals(head)]
        return functools.reduce(graph.logical_or, matches) if matches else machine.true

    clauses = _clauses(construct.content[1:-1], "Case_Stmt")
    if clauses and kind(clauses[0][0]) != "Case_Stmt":
        raise BuildError("`select case` must be followed by `case`")
    cases = [clause for clause in clauses if intervals(clause[0])]
    defaults = [clause for clause in clauses if not intervals(clause[0])]
    ordered = sorted((low, high) for head, _ in cases for low, high in intervals(head) if low <= high)
    if len(defaults) > 1 or any(first[1] >= second[0] for first, second in itertools.pairwise(ordered)):
        raise BuildError("two cases of this `select case` overlap")
    _first_that_holds(scope, cases + defaults, test)


# Loops


def _loop(scope: scopes.Scope, construct: Syntax) -> None:
    machine = scope.machine
    head, *block = (part for part in construct.content if kind(part) != "End_Do_Stmt")
    name = _construct_name(construct)
    control = head.items[-1] if kind(head.items[-1]) == "Loop_Control" else None
    test, counter, _, concurrent = control.items if control else (None,) * 4
    repeats = machine.repeats
    loop = machine.open("exit", name)

    def run_pass(inner: scopes.Scope) -> None:
        if not block:
            machine.count_statement()
        machine.open("cycle", name)
        execute_all(inner, block)
        machine.close()
        machine.move_to(line_of(head))

    if concurrent is not None:
        for inner, mask in _combinations(scope, concurrent):
            machine.branch(mask, partial(run_pass, inner), _nothing)
    else:
        passes = _counted(scope, counter[0], counter[1], len(block)) if counter else _while(scope, test, loop)
        uncertain_passes = 0
        for _ in passes:
            run_pass(scope)
            if machine.has_jumped:
                break
            if not machine.is_certain(loop):
                uncertain_passes += 1
            if uncertain_passes > MOST_UNCERTAIN_PASSES:
                raise Unsupported(f"a loop that only a run can end, and that may pass {MOST_UNCERTAIN_PASSES} times")
    machine.repeats = repeats
    machine.close()


def _counted(scope: scopes.Scope, name: Syntax, limits: list[Syntax], length: int) -> Iterator[None]:
    """Sets the counter before each pass through `length` statements, and after the last."""
    machine = scope.machine
    counter = designators.designate(scope, name)
    if not counter.type.is_integer or counter.shape:
        raise Unsupported("a loop whose counter is not an integer")
    indices = expressions.loop_range(scope, limits)
    machine.repeats *= len(indices)
    machine.expect_statements(machine.repeats * length)
    for index in indices:
        value = arithmetic.integer(machine, index)
        machine.store(counter, value.nodes)
        yield
        if not machine.has_jumped and machine.load(counter).nodes != value.nodes:
            raise BuildError(f"`{counter.name}` counts this loop, and cannot be changed within it")
    machine.store(counter, arithmetic.integer(machine, indices.start + len(indices) * indices.step).nodes)


def _while(scope: scopes.Scope, test: Syntax, loop: Target) -> Iterator[None]:
    machine = scope.machine
    while True:
        if test is not None:
            machine.branch(expressions.condition(scope, test), _nothing, partial(machine.jump, loop))
        if machine.has_jumped:
            return
        yield


def _combinations(scope: scopes.Scope, header: Syntax) -> list[tuple[scopes.Scope, int]]:
    """For each combination of the indices of a `forall` or `do concurrent`, its scope and its mask."""
    machine = scope.machine
    triplets, mask = header.items
    ranges = {name_of(part.items[0]): expressions.loop_range(scope, part.items[1:]) for part in listed(triplets)}
    machine.expect_statements(math.prod(map(len, ranges.values())) * machine.repeats)
    combinations = []
    for indices in itertools.product(*ranges.values()):
        inner = expressions.with_indices(scope, dict(zip(ranges, indices, strict=True)))
        combinations.append((inner, machine.true if mask is None else expressions.condition(inner, mask)))
    return combinations


# Masked assignments


def _store_masked(machine: Machine, variable: Variable, value: Value, mask: Value) -> None:
    if mask.shape and mask.shape != variable.shape:
        raise BuildError(f"the mask does not have the shape of `{variable.name}`")
    machine.store(variable, arithmetic.choose(machine, mask, value, machine.load(variable)).nodes)


def _forall(scope: scopes.Scope, header: Syntax, block: list[Syntax]) -> None:
    machine = scope.machine
    combinations = [(inner, mask) for inner, mask in _combinations(scope, header) if mask != machine.false]
    for statement in block:
        machine.move_to(line_of(statement))
        if kind(statement) != "Assignment_Stmt":
            raise Unsupported(f"{quoted(statement)} within `forall`")
        assignments = []  # all are worked out before any is made
        for inner, mask in combinations:
            machine.path.append(mask)
            assignments.append((*_sides(inner, statement), scalar(LOGICAL, mask)))
            machine.path.pop()
        for assignment in assignments:
            _store_masked(machine, *assignment)


def _where(scope: scopes.Scope, statement: Syntax, mask: Value) -> None:
    """Runs a statement under the mask of the `where` constructs around it."""
    machine = scope.machine
    machine.move_to(line_of(statement))
    if kind(statement) == "Assignment_Stmt":
        _store_masked(machine, *_sides(scope, statement), mask)
        return
    if kind(statement) == "Where_Stmt":
        clauses = [(statement, [statement.items[1]])]
    else:
        clauses = _clauses(statement.content[:-1], "Masked_Elsewhere_Stmt", "Elsewhere_Stmt")
    for head, block in clauses:
        machine.move_to(line_of(head))
        chosen = mask
        if kind(head) != "Elsewhere_Stmt":
            test = expressions.evaluate(scope, head.items[0])
            chosen = arithmetic.binary(machine, ".AND.", mask, test)
            mask = arithmetic.binary(machine, ".AND.", mask, arithmetic.unary(machine, ".NOT.", test))
        for part in block:
            _where(scope, part, chosen)


# Constructs with names of their own


def _associate(scope: scopes.Scope, construct: Syntax) -> None:
    head, *block, _ = construct.content
    inner = scope.inner()
    for association in listed(head.items[1]):
        name = name_of(association.items[0])
        selector = expressions.operand(scope, association.items[2])
        if isinstance(selector, Value):
            selector = scope.machine.hold(selector, name, Access.EXPRESSION)
        elif selector.access is Access.CHOSEN:  # a copy, which would not follow the original
            raise Unsupported(f"a name for a part of `{selector.name}` that is {selector.access.value}")
        inner.entities[name] = selector
    execute_all(inner, block)


def _block(scope: scopes.Scope, construct: Syntax) -> None:
    inner = scope.inner(outline_of(scope.machine, construct))
    declare_variables(inner)
    execute_all(inner, inner.outline.body)
    inner.end()


CONSTRUCTS = {
    "If_Construct": _if,
    "Case_Construct": _select_case,
    "Associate_Construct": _associate,
    "Block_Construct": _block,
}
