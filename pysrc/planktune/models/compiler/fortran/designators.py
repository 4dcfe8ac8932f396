"""Parts of variables: components, elements and sections."""

from __future__ import annotations

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import arithmetic, expressions, scopes
from planktune.models.compiler.fortran.parsing import Syntax, kind, listed, name_of, quoted
from planktune.models.compiler.fortran.refusals import Unsupported, no_such
from planktune.models.compiler.fortran.unset import Gap
from planktune.models.compiler.fortran.values import INTEGER, LOGICAL, REAL, Access, Value, Variable, scalar

MOST_CHOICES = 1000  # elements, among which an index that is known only in a run may choose


def designate(scope: scopes.Scope, node: Syntax) -> Variable:
    """The variable that is written as `a`, `a(i)` or `a(i)%b(:)`."""
    first, *rest = _parts(node)
    name, subscripts = _split(first)
    variable = scope.resolve(name)
    if not isinstance(variable, Variable):
        raise expressions.not_data(name, variable)
    if subscripts is not None:
        if not variable.shape:
            raise Unsupported(f"{quoted(first)}, where `{name}` is neither an array nor a function of the source")
        variable = _subscripted(scope, variable, variable.lower_bounds, subscripts)
    for part in rest:
        variable = _component(scope, variable, *_split(part))
    return variable


def _parts(node: Syntax) -> list[Syntax]:
    if kind(node) == "Data_Ref":
        return list(node.items)
    if kind(node) in expressions.COMPONENTS:
        parent, _, name = node.items
        return [*_parts(parent), name]
    return [node]


def _split(part: Syntax) -> tuple[str, list[Syntax] | None]:
    if kind(part) == "Name":
        return part.string.lower(), None
    if kind(part) not in expressions.REFERENCES or kind(part.items[0]) in expressions.COMPONENTS:
        raise Unsupported(quoted(part))
    return name_of(part.items[0]), listed(part.items[1])


def _component(scope: scopes.Scope, parent: Variable, name: str, subscripts: list[Syntax] | None) -> Variable:
    components = parent.type.components
    if name not in components:
        raise no_such(f"`{parent.name}`, of the type {parent.type.name}, has no component `{name}`", name, components)
    type_, offsets, lower = components[name]
    variable = Variable(type_, parent.cells[..., offsets], f"{parent.name}%{name}", parent.access)
    if subscripts is not None:
        variable = _subscripted(scope, variable, lower, subscripts)
    elif not parent.shape:
        return variable._replace(lower=lower)
    if parent.shape and len(variable.shape) > len(parent.shape):
        raise BuildError(f"only one part of `{variable.name}` may be an array")
    return variable


def _subscripted(scope: scopes.Scope, array: Variable, lower: tuple[int, ...], subscripts: list[Syntax]) -> Variable:
    """The subscripts apply to the last dimensions, which have these lower bounds."""
    if len(subscripts) != len(lower):
        raise BuildError(f"`{array.name}` has {len(lower)} dimensions, but is given {len(subscripts)} indices")
    machine = scope.machine
    first_axis = len(array.shape) - len(lower)
    for dimension in reversed(range(len(lower))):  # so that earlier axes keep their numbers
        axis = first_axis + dimension
        bounds = range(lower[dimension], lower[dimension] + array.shape[axis])
        subscript = subscripts[dimension]
        key: int | slice | list[int]
        if kind(subscript) == "Subscript_Triplet":
            indices = _triplet(scope, subscript, bounds)
            for index in (*indices[:1], *indices[-1:]):
                _position(scope, array, dimension, bounds, index)
            key = [index - bounds.start for index in indices]
        else:
            value = expressions.evaluate(scope, subscript)
            if value.shape:
                vector = arithmetic.known_integers(machine, value, "an array of indices")
                key = [_position(scope, array, dimension, bounds, index) for index in vector]
            elif value.type is not REAL and machine.graph.value_of(arithmetic.single(value, INTEGER)) is None:
                array = _chosen(scope, array, axis, bounds, value)
                continue
            else:
                key = _position(scope, array, dimension, bounds, arithmetic.known_integer(machine, value, "an index"))
        cells = array.cells[(*[slice(None)] * axis, key, ...)]
        array = Variable(array.type, cells, array.name, array.access, is_element=True)
    return array


def _triplet(scope: scopes.Scope, triplet: Syntax, bounds: range) -> range:
    first, last, stride = (
        default if part is None else expressions.known(scope, part, "a bound of a section")
        for part, default in zip(triplet.items, (bounds.start, bounds.stop - 1, 1), strict=True)
    )
    return expressions.steps(first, last, stride)


def _position(scope: scopes.Scope, array: Variable, dimension: int, bounds: range, index: int) -> int:
    if index not in bounds:
        side = (
            f"below lower bound of {bounds.start}"
            if index < bounds.start
            else f"above upper bound of {bounds.stop - 1}"
        )
        raise scope.machine.fault(f"the index {index} of dimension {dimension + 1} of `{array.name}` is {side}")
    return index - bounds.start


def _chosen(scope: scopes.Scope, array: Variable, axis: int, bounds: range, index: Value) -> Variable:
    """A copy of what an index that is known only in a run picks along an axis."""
    machine = scope.machine
    graph = machine.graph
    if len(bounds) > MOST_CHOICES:
        raise Unsupported(f"an index that is known only in a run, among more than {MOST_CHOICES:,} elements")
    candidates = np.moveaxis(machine.load(array).nodes, axis, 0)
    picked = Value(array.type, np.full(candidates.shape[1:], machine.gap(Gap(array.name, machine.line))))
    for position, number in enumerate(bounds):
        matches = scalar(LOGICAL, graph.apply("equal", index.nodes.item(), graph.constant(number)))
        picked = arithmetic.choose(machine, matches, Value(array.type, candidates[position, ...]), picked)
    access = Access.CHOSEN if array.access is Access.FREE else array.access
    return machine.hold(picked, array.name, access)._replace(is_element=True)
