"""The intrinsic functions of whole arrays."""

import functools
import math
import sys
from collections.abc import Callable

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import arithmetic
from planktune.models.compiler.fortran.arithmetic import known_integer, known_integers, require
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import (
    INTEGER,
    LOGICAL,
    REAL,
    Shape,
    Type,
    Value,
    Variable,
    described,
    in_sequence,
    scalar,
)


def _axis(machine: Machine, dim: Value | Variable, rank: int) -> int:
    number = known_integer(machine, machine.load(dim), "a `dim`")
    if not 1 <= number <= rank:
        raise BuildError(f"`dim` must be from 1 to {rank}, not {number}")
    return number - 1


def _rank(array: Value | Variable, *allowed: int) -> int:
    """Any but 0, if none is named."""
    rank = len(array.shape)
    if rank == 0 or (allowed and rank not in allowed):
        wanted = f" of rank {' or '.join(map(str, allowed))}" if allowed else ""
        raise BuildError(f"this needs an array{wanted}, not {described(array)}")
    return rank


def _along(machine: Machine, type_: Type, function: Callable[..., int], dim: Value | None, *arrays: Value) -> Value:
    """Applies a function of lists of nodes to whole arrays, or to their rows along a dimension."""
    rank = _rank(arrays[0])
    shape = arithmetic.common_shape(*(array.shape for array in arrays))
    machine.count_elements(math.prod(shape))
    nodes = [np.broadcast_to(array.nodes, shape) for array in arrays]
    if dim is None:
        return scalar(type_, function(*(part.ravel(order="F").tolist() for part in nodes)))
    axis = _axis(machine, dim, rank)
    rest = shape[:axis] + shape[axis + 1 :]
    rows = [np.moveaxis(part, axis, -1).reshape(math.prod(rest), shape[axis]).tolist() for part in nodes]
    return Value(type_, np.array(list(map(function, *rows)), dtype=np.int64).reshape(rest))


def _dim_and_mask(machine: Machine, dim: Value | None, mask: Value | None) -> tuple[Value | None, Value]:
    """A mask may stand in the place of `dim`."""
    if dim is not None and dim.type is LOGICAL and mask is None:
        return None, dim
    return dim, scalar(LOGICAL, machine.true) if mask is None else require(mask, LOGICAL)


def _reduce(
    machine: Machine,
    combine: Callable[[int, int], int],
    neutral: float,
    array: Value,
    dim: Value | None,
    mask: Value | None,
) -> Value:
    graph = machine.graph
    dim, mask = _dim_and_mask(machine, dim, mask)
    nothing = graph.constant(neutral)

    def of_row(nodes: list[int], flags: list[int]) -> int:
        terms = [
            node if flag == machine.true else graph.where(flag, node, nothing)
            for node, flag in zip(nodes, flags, strict=True)
            if flag != machine.false
        ]
        return functools.reduce(combine, terms) if terms else nothing

    return _along(machine, array.type, of_row, dim, array, mask)


def total(machine: Machine, array: Value, dim: Value | None = None, mask: Value | None = None) -> Value:
    return _reduce(machine, arithmetic.operation(machine.graph, "+", arithmetic.wider(array)), 0, array, dim, mask)


def product(machine: Machine, array: Value, dim: Value | None, mask: Value | None) -> Value:
    return _reduce(machine, arithmetic.operation(machine.graph, "*", arithmetic.wider(array)), 1, array, dim, mask)


def _extremes(array: Value) -> tuple[float, float]:
    """The least and the greatest number of its type."""
    if arithmetic.wider(array) is REAL:
        return -sys.float_info.max, sys.float_info.max
    if array.type is not INTEGER:
        raise Unsupported("the extreme of an array of long integers")
    return -(2**31), 2**31 - 1


def minval(machine: Machine, array: Value, dim: Value | None, mask: Value | None) -> Value:
    return _reduce(machine, machine.graph.minimum, _extremes(array)[1], array, dim, mask)


def maxval(machine: Machine, array: Value, dim: Value | None, mask: Value | None) -> Value:
    return _reduce(machine, machine.graph.maximum, _extremes(array)[0], array, dim, mask)


def any_true(machine: Machine, mask: Value, dim: Value | None) -> Value:
    return _reduce(machine, machine.graph.logical_or, 0, require(mask, LOGICAL), dim, None)


def all_true(machine: Machine, mask: Value, dim: Value | None) -> Value:
    return _reduce(machine, machine.graph.logical_and, 1, require(mask, LOGICAL), dim, None)


def count(machine: Machine, mask: Value, dim: Value | None) -> Value:
    ones = arithmetic.choose(machine, mask, arithmetic.integer(machine, 1), arithmetic.integer(machine, 0))
    return total(machine, ones, dim)


def location(symbol: str, machine: Machine, array: Value, dim: Value | None, mask: Value | None) -> Value:
    """`minloc` with "<", and `maxloc` with ">"."""
    graph = machine.graph
    arithmetic.wider(array)
    dim, mask = _dim_and_mask(machine, dim, mask)
    if dim is None and _rank(array) > 1:
        raise Unsupported("the place of an extreme in more than one dimension")

    def of_row(nodes: list[int], flags: list[int]) -> int:
        place = best = graph.constant(0)
        has_any = machine.false
        for index, (node, flag) in enumerate(zip(nodes, flags, strict=True), 1):
            is_better = graph.where(has_any, arithmetic.RELATIONS[symbol](graph, node, best), machine.true)
            is_taken = graph.logical_and(flag, is_better)
            place = graph.where(is_taken, graph.constant(index), place)
            best = graph.where(is_taken, node, best)
            has_any = graph.logical_or(has_any, flag)
        return place

    places = _along(machine, INTEGER, of_row, dim, array, mask)
    return Value(INTEGER, places.nodes.reshape(1)) if dim is None else places


def norm2(machine: Machine, x: Value, dim: Value | None) -> Value:
    squares = total(machine, arithmetic.binary(machine, "*", require(x, REAL), x), dim)
    return arithmetic.elementwise(machine, REAL, functools.partial(machine.graph.apply, "sqrt"), squares)


def dot_product(machine: Machine, a: Value, b: Value) -> Value:
    _rank(a, 1)
    _rank(b, 1)
    return _contract(machine, a, b)


def matmul(machine: Machine, a: Value, b: Value) -> Value:
    if _rank(a, 1, 2) == _rank(b, 1, 2) == 1:
        raise BuildError("`matmul` needs a matrix; two vectors take `dot_product`")
    return _contract(machine, a, b)


def _contract(machine: Machine, a: Value, b: Value) -> Value:
    if LOGICAL in (a.type, b.type):
        raise Unsupported("a product of logical arrays")
    if a.shape[-1] != b.shape[0]:
        raise BuildError(f"{described(a)} cannot be multiplied by {described(b)}")
    left = a.nodes[..., None] if len(b.shape) == 2 else a.nodes
    left, right = np.broadcast_arrays(left, b.nodes)
    terms = arithmetic.binary(machine, "*", Value(a.type, left), Value(b.type, right))
    return total(machine, terms, arithmetic.integer(machine, len(a.shape)))


def transpose(machine: Machine, matrix: Value) -> Value:
    _rank(matrix, 2)
    return Value(matrix.type, matrix.nodes.swapaxes(0, 1))


def reshape(machine: Machine, source: Value, shape: Value, pad: Value | None, order: Value | None) -> Value:
    _rank(source)
    type_ = source.type
    extents = known_integers(machine, shape, "a shape")
    axes = list(range(len(extents)))
    if order is not None:
        axes = [number - 1 for number in known_integers(machine, order, "an `order`")]
    if not extents or min(extents) < 0 or sorted(axes) != list(range(len(extents))):
        raise BuildError("`reshape` is given an impossible shape or order")
    size = math.prod(extents)
    machine.count_elements(size)
    elements = in_sequence(source.nodes, type_)
    if pad is not None and pad.nodes.size:
        elements = np.concatenate(
            [elements, np.resize(in_sequence(require(pad, type_).nodes, type_), (size, *type_.axis))]
        )
    if len(elements) < size:
        raise BuildError(f"`reshape` needs {size} elements, but is given {len(elements)}")
    permuted = elements[:size].reshape((*(extents[axis] for axis in axes), *type_.axis), order="F")
    return Value(type_, np.moveaxis(permuted, range(len(axes)), axes))


def spread(machine: Machine, source: Value, dim: Value, ncopies: Value) -> Value:
    axis = _axis(machine, dim, len(source.shape) + 1)
    copies = max(known_integer(machine, ncopies, "a number of copies"), 0)
    machine.count_elements(source.nodes.size * copies)
    return Value(source.type, np.repeat(np.expand_dims(source.nodes, axis), copies, axis))


def cshift(machine: Machine, array: Value, shift: Value, dim: Value | None) -> Value:
    axis = _axis(machine, dim or arithmetic.integer(machine, 1), _rank(array))
    return Value(array.type, np.roll(array.nodes, -_shift(machine, shift), axis))


def eoshift(machine: Machine, array: Value, shift: Value, boundary: Value | None, dim: Value | None) -> Value:
    axis = _axis(machine, dim or arithmetic.integer(machine, 1), _rank(array))
    if array.type.axis or (boundary is not None and boundary.shape):
        raise Unsupported("`eoshift` of a derived type, or with an array as its boundary")
    filling = machine.false if boundary is None else arithmetic.single(boundary, array.type)
    rows = np.moveaxis(array.nodes, axis, -1)
    origins = np.arange(rows.shape[-1]) + _shift(machine, shift)
    is_inside = (origins >= 0) & (origins < rows.shape[-1])
    shifted = np.full(rows.shape, filling)
    shifted[..., is_inside] = rows[..., origins[is_inside]]
    return Value(array.type, np.moveaxis(shifted, -1, axis))


def _shift(machine: Machine, shift: Value) -> int:
    if shift.shape:
        raise Unsupported("an array of shifts")
    return known_integer(machine, shift, "a shift")


def pack(machine: Machine, array: Value, mask: Value, vector: Value | None) -> Value:
    _rank(array)
    shape = arithmetic.common_shape(array.shape, require(mask, LOGICAL).shape)
    flags = np.broadcast_to(mask.nodes, shape).ravel(order="F")
    if vector is not None or not np.isin(flags, (machine.true, machine.false)).all():
        raise Unsupported("`pack` with a `vector`, or with a mask that is known only in a run")
    return Value(array.type, in_sequence(array.nodes, array.type)[flags == machine.true])


# Inquiries


def _by_dimension(machine: Machine, numbers: Shape, dim: Value | Variable | None) -> Value:
    if dim is None:
        return arithmetic.integers(machine, numbers)
    return arithmetic.integer(machine, numbers[_axis(machine, dim, len(numbers))])


def size(machine: Machine, array: Value | Variable, dim: Value | Variable | None) -> Value:
    _rank(array)
    if dim is None:
        return arithmetic.integer(machine, math.prod(array.shape))
    return _by_dimension(machine, array.shape, dim)


def shape_of(machine: Machine, source: Value | Variable) -> Value:
    return arithmetic.integers(machine, source.shape)


def _lower_bounds(array: Value | Variable) -> Shape:
    lower = array.lower_bounds if isinstance(array, Variable) else (1,) * _rank(array)
    return tuple(bound if extent else 1 for bound, extent in zip(lower, array.shape, strict=True))


def lbound(machine: Machine, array: Value | Variable, dim: Value | Variable | None) -> Value:
    return _by_dimension(machine, _lower_bounds(array), dim)


def ubound(machine: Machine, array: Value | Variable, dim: Value | Variable | None) -> Value:
    upper = tuple(bound + extent - 1 for bound, extent in zip(_lower_bounds(array), array.shape, strict=True))
    return _by_dimension(machine, upper, dim)
